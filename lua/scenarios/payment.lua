-- Clients work in pairs that both send every payment, as an impatient retry would.
local OPENING_BALANCE, AMOUNT = 1e12, 25
local pair
local answered = 0

return {
  recipe = 'payment',

  setup = function(run)
    redis.batch(run.keys, function(n)
      return 'MSET', key('payer', n), OPENING_BALANCE, key('payee', n), 0
    end)
  end,

  request = function(run)
    pair = math.ceil(run.client / 2)
    -- Both clients of a pair must pick the same accounts, so these are not left to chance.
    local n = (pair * 7919 + answered * (2 * pair + 104729)) % run.keys + 1
    return { key('payer', n), key('payee', n), key('receipt', pair, answered) }, { AMOUNT }
  end,

  tally = function()
    answered = answered + 1
    highest(pair, answered)
  end,

  invariant = function(run)
    local payments = 0
    for _, sent in pairs(run.highest) do
      payments = payments + sent
    end
    local balances = redis.batch(run.keys, function(n)
      return 'MGET', key('payer', n), key('payee', n)
    end)
    local charges = 0
    for n, both in ipairs(balances) do
      if sum(both) ~= OPENING_BALANCE then
        return false, string.format('payer and payee %d do not add up', n)
      end
      charges = charges + both[2] / AMOUNT
    end
    return charges == payments,
      string.format('%d payments were charged %d times', payments, charges)
  end,
}
