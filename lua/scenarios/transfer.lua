-- Clients move points between accounts picked at random (two accounts at the least).
local OPENING_BALANCE = 1000000

local function accounts(run)
  return math.max(run.keys, 2)
end

return {
  recipe = 'transfer',

  setup = function(run)
    redis.batch(accounts(run), function(n)
      return 'SET', key('account', n), OPENING_BALANCE
    end)
  end,

  request = function(run)
    local from = math.random(accounts(run))
    local to = (from + math.random(accounts(run) - 1) - 1) % accounts(run) + 1
    return { key('account', from), key('account', to) }, { math.random(100) }
  end,

  tally = function(moved, keys, args)
    count(keys[1], -moved * args[1])
    count(keys[2], moved * args[1])
  end,

  -- Each balance must be what its transfers add up to, so the total is unchanged too.
  invariant = function(run)
    local balances = redis.batch(accounts(run), function(n)
      return 'GET', key('account', n)
    end)
    local wrong, drift = 0, 0
    for n, balance in ipairs(balances) do
      local off_by = math.abs(balance - OPENING_BALANCE - run.counts[key('account', n)])
      if off_by > 0 or tonumber(balance) < 0 then
        wrong, drift = wrong + 1, drift + off_by
      end
    end
    return wrong == 0,
      string.format('%d of %d balances were wrong, by %d points in all', wrong, #balances, drift)
  end,
}
