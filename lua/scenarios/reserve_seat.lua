-- Clients try to hold a seat picked at random, and release it if they got it.
local DAY = 86400000 -- no hold lapses during a run
local my_seat

return {
  recipe = 'reserve_seat',

  request = function(run)
    if my_seat then
      return { my_seat }, { 'release', run.client }
    end
    return { key('seat', math.random(run.keys)) }, { 'hold', run.client, DAY }
  end,

  tally = function(reply, keys)
    if my_seat then
      count('held', -1)
      count('taken away', 1 - reply)
      my_seat = nil
    elseif reply == 1 then
      count('held')
      my_seat = keys[1]
    end
  end,

  invariant = function(run)
    if run.counts['taken away'] > 0 then
      return false, string.format('%d seats were held twice', run.counts['taken away'])
    end
    local held = sum(redis.batch(run.keys, function(n)
      return 'EXISTS', key('seat', n)
    end))
    return held == run.counts.held,
      string.format('%d customers hold %d seats', run.counts.held, held)
  end,
}
