-- Move points between two accounts, only if the sender has them.
--
-- KEYS[1]  the sender's balance
-- KEYS[2]  the receiver's balance; a missing balance is 0, and expiries are kept
-- ARGV[1]  the amount, a whole number above 0
-- Replies  1 if it moved, 0 if the sender has too little, or an error that changed nothing
--
--   redis-cli --eval lua/transfer.lua alice bob , 30

-- Lua's numbers are doubles and round above 2^53. To be exact for every 64-bit balance, a number
-- is kept in two parts here: high * BASE + low, with low from 0 to BASE - 1.
local BASE = 1e9

local function carry(high, low)
  return high + math.floor(low / BASE), low % BASE
end

local function fits_64_bits(high, low)
  return (high - 9223372036) * BASE + low <= 854775807
    and (high + 9223372036) * BASE + low >= -854775808
end

local function parse(text)
  if text ~= '0' and not string.find(text, '^%-?[1-9]%d*$') then
    return nil
  elseif #text < 16 then
    return carry(0, tonumber(text))
  end
  local high, low = tonumber(string.sub(text, 1, -10)), tonumber(string.sub(text, -9))
  high, low = carry(high, high < 0 and -low or low)
  return fits_64_bits(high, low) and high, low
end

local function spell(high, low)
  if high < 0 then
    return '-' .. spell(carry(-high, -low))
  end
  return high == 0 and string.format('%d', low) or string.format('%d%09d', high, low)
end

if #KEYS ~= 2 or #ARGV ~= 1 then
  return redis.error_reply('ERR usage: FROM TO , AMOUNT')
elseif KEYS[1] == KEYS[2] then
  return redis.error_reply('ERR the sender and the receiver are the same account')
end
local amount_high, amount_low = parse(ARGV[1])
if not amount_high or amount_high < 0 or ARGV[1] == '0' then
  return redis.error_reply('ERR the amount must be a whole number from 1 to 2^63 - 1')
end

-- MGET passes over a key of another type as if it were missing. GET raises WRONGTYPE.
local balances = redis.call('MGET', KEYS[1], KEYS[2])
local from_high, from_low = parse(balances[1] or redis.call('GET', KEYS[1]) or '0')
local to_high, to_low = parse(balances[2] or redis.call('GET', KEYS[2]) or '0')
if not from_high or not to_high then
  local whose = from_high and 'receiver' or 'sender'
  return redis.error_reply('ERR the ' .. whose .. "'s balance is not a 64-bit whole number")
end

from_high, from_low = carry(from_high - amount_high, from_low - amount_low)
to_high, to_low = carry(to_high + amount_high, to_low + amount_low)
if from_high < 0 then
  return 0
elseif not fits_64_bits(to_high, to_low) then
  return redis.error_reply("ERR the receiver's balance would overflow")
end

redis.call('SET', KEYS[1], spell(from_high, from_low), 'KEEPTTL')
redis.call('SET', KEYS[2], spell(to_high, to_low), 'KEEPTTL')
return 1
