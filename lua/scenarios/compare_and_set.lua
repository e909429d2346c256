-- Clients flip switches, each flip guessing which way its switch stands.
return {
  recipe = 'compare_and_set',

  setup = function(run)
    redis.batch(run.keys, function(n)
      return 'SET', key('switch', n), 0
    end)
  end,

  request = function(run)
    local expected = math.random(0, 1)
    return { key('switch', math.random(run.keys)) }, { expected, 1 - expected }
  end,

  tally = function(reply, keys, args)
    count(keys[1], reply * (args[2] - args[1]))
  end,

  invariant = function(run)
    local switches = redis.batch(run.keys, function(n)
      return 'GET', key('switch', n)
    end)
    for n, state in ipairs(switches) do
      if tonumber(state) ~= run.counts[key('switch', n)] then
        return false, 'two clients both won the same swap'
      end
    end
    return true
  end,
}
