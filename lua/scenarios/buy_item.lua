-- Clients buy an item from a market picked at random, then put it back.
local bought -- this client's item and its market, until it is put back

local function items_per_market(run)
  return math.ceil(2 * run.clients / run.keys) + 1
end

return {
  recipe = 'buy_item',

  setup = function(run)
    local items = items_per_market(run)
    redis.batch(run.keys * items, function(item)
      return 'SADD', key('market', math.ceil(item / items)), item
    end)
  end,

  request = function(run)
    local inventory = key('inventory', run.client)
    if bought then
      return { inventory, bought.market }, { bought.item }
    end
    local items = items_per_market(run)
    local item = math.random(run.keys * items)
    return { key('market', math.ceil(item / items)), inventory }, { item }
  end,

  tally = function(reply, keys, args)
    if bought then
      count('sold twice', reply == 1 and 0 or 1)
      bought = nil
    elseif reply == 1 then
      bought = { market = keys[1], item = args[1] }
    end
  end,

  invariant = function(run)
    if run.counts['sold twice'] > 0 then
      return false, string.format('%d items were sold twice', run.counts['sold twice'])
    end
    local items = sum(redis.batch(run.keys + run.clients, function(n)
      return 'SCARD', n <= run.keys and key('market', n) or key('inventory', n - run.keys)
    end))
    local stocked = run.keys * items_per_market(run)
    return items == stocked, string.format('%d items became %d', stocked, items)
  end,
}
