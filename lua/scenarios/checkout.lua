-- Clients check out carts of one to three products picked at random.
local OPENING_STOCK = 1e9 -- enough to last, so that every run does the same work throughout

return {
  recipe = 'checkout',

  setup = function(run)
    redis.batch(run.keys, function(n)
      return 'SET', key('stock', n), OPENING_STOCK
    end)
  end,

  request = function(run)
    local products, quantities = {}, {}
    for line = 1, math.random(3) do
      products[line], quantities[line] = key('stock', math.random(run.keys)), math.random(3)
    end
    return products, quantities
  end,

  tally = function(reply, _, quantities)
    count('sold', reply[1] * sum(quantities))
  end,

  invariant = function(run)
    local taken = run.keys * OPENING_STOCK - sum(redis.batch(run.keys, function(n)
      return 'GET', key('stock', n)
    end))
    return taken == run.counts.sold,
      string.format('%d units were sold, but the stock fell by %d', run.counts.sold, taken)
  end,
}
