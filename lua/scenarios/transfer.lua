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

  invariant = function(run)
    local balances = redis.batch(accounts(run), function(n)
      return 'GET', key('account', n)
    end)
    for n, balance in ipairs(balances) do
      if tonumber(balance) < 0 then
        return false, string.format('account %d is overdrawn', n)
      end
    end
    local extra = sum(balances) - accounts(run) * OPENING_BALANCE
    local fate = extra > 0 and 'appeared from nowhere' or 'vanished'
    return extra == 0, string.format('%d points %s', math.abs(extra), fate)
  end,
}
