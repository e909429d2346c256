-- Clients pass the rate limiter of a caller picked at random.
-- The limit is never reached, so that every run does the same work throughout.
local LIMIT, DAY = 1e9, 86400000

return {
  recipe = 'sliding_window',

  request = function(run)
    return { key('log', math.random(run.keys)) }, { LIMIT, DAY }
  end,

  tally = function(reply, keys)
    count(keys[1], reply[1])
    count('places', (LIMIT - reply[2]) % 1000)
  end,

  -- Each request must have had a place of its own in its window: 1, 2, 3 and so on.
  -- They are added up modulo 1000, which keeps the sum exact in a long run.
  invariant = function(run)
    local logged = redis.batch(run.keys, function(n)
      return 'ZCARD', key('log', n)
    end)
    local places = 0
    for n = 1, run.keys do
      for place = 1, run.counts[key('log', n)] do
        places = places + place % 1000
      end
    end
    return sum(logged) == run.completed and run.counts.places == places,
      'several requests were let in on the same place in the window'
  end,
}
