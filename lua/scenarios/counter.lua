-- Clients add 1 to a counter picked at random.
return {
  recipe = 'counter',

  request = function(run)
    return { key('counter', math.random(run.keys)) }, { 1 }
  end,

  invariant = function(run)
    local total = sum(redis.batch(run.keys, function(n)
      return 'GET', key('counter', n)
    end))
    return total == run.completed,
      string.format('%d of %d increments were lost', run.completed - total, run.completed)
  end,
}
