-- Pay once, however often the request is sent again.
--
-- KEYS[1]  the payer's balance
-- KEYS[2]  the payee's balance; a missing balance is 0
-- KEYS[3]  the receipt, named after the request's idempotency key
-- ARGV[1]  the amount, a whole number above 0
-- ARGV[2]  seconds to keep the receipt, which must outlast every retry (default 86400)
-- Replies  1 if it was paid now, 2 if it was paid before, 0 if the payer has too little (which
--          leaves no receipt), or an error that changed nothing, as when the receipt is for
--          another amount or other accounts
--
--   redis-cli --eval lua/payment.lua alice shop receipt:order-7 , 25

-- Lua's numbers are doubles and round above 2^53. So the server does the sums, and the checks
-- work on two parts of each number: high * 10^9 + low, both with the number's sign.
local function at_least(high, low, other_high, other_low)
  return (high - other_high) * 1e9 + (low - other_low) >= 0
end

local function fits_64_bits(high, low)
  return at_least(9223372036, 854775807, high, low) and at_least(high, low, -9223372036, -854775808)
end

local function parse(text)
  local sign, digits = string.match(text, '^(%-?)([1-9]%d*)$')
  if not digits then
    return text == '0' and 0, 0
  end
  local high, low = tonumber(string.sub(digits, 1, -10)) or 0, tonumber(string.sub(digits, -9))
  if sign == '-' then
    high, low = -high, -low
  end
  return fits_64_bits(high, low) and high, low
end

if #KEYS ~= 3 or #ARGV < 1 or #ARGV > 2 then
  return redis.error_reply('ERR usage: PAYER PAYEE RECEIPT , AMOUNT [SECONDS]')
elseif KEYS[1] == KEYS[2] or KEYS[1] == KEYS[3] or KEYS[2] == KEYS[3] then
  return redis.error_reply('ERR the payer, the payee and the receipt must be three different keys')
end
local amount, seconds = ARGV[1], ARGV[2] or '86400'
local amount_high, amount_low = parse(amount)
if not amount_high or not at_least(amount_high, amount_low, 0, 1) then
  return redis.error_reply('ERR the amount must be a whole number from 1 to 2^63 - 1')
elseif not string.find(seconds, '^[1-9]%d*$') or #seconds > 12 then
  return redis.error_reply('ERR the seconds must be a whole number above 0, of up to 12 digits')
end

-- The length keeps accounts with spaces in their names from being mistaken for each other.
local terms = amount .. ' ' .. #KEYS[1] .. ' ' .. KEYS[1] .. ' ' .. KEYS[2]
local receipt = redis.call('GET', KEYS[3])
if receipt == terms then
  return 2
elseif receipt then
  return redis.error_reply('ERR the receipt is for a different payment')
end

-- MGET passes over a key of another type as if it were missing. GET raises WRONGTYPE.
local balances = redis.call('MGET', KEYS[1], KEYS[2])
local payer_high, payer_low = parse(balances[1] or redis.call('GET', KEYS[1]) or '0')
local payee_high, payee_low = parse(balances[2] or redis.call('GET', KEYS[2]) or '0')
if not payer_high or not payee_high then
  local whose = payer_high and 'payee' or 'payer'
  return redis.error_reply('ERR the ' .. whose .. "'s balance is not a 64-bit whole number")
elseif not at_least(payer_high, payer_low, amount_high, amount_low) then
  return 0
elseif not fits_64_bits(payee_high + amount_high, payee_low + amount_low) then
  return redis.error_reply("ERR the payee's balance would overflow")
end

redis.call('SET', KEYS[3], terms, 'EX', seconds)
redis.call('DECRBY', KEYS[1], amount)
redis.call('INCRBY', KEYS[2], amount)
return 1
