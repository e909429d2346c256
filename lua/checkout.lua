-- Take a whole cart out of stock, or nothing if any line is short.
--
-- KEYS[n]  the stock of line n; a missing one is 0, and a product may be on several lines
-- ARGV[n]  the quantity of line n, a whole number above 0; at most 1,000 lines
-- Replies  {1} if every line was taken, or {0, line, available} for the first short line
--
--   redis-cli --eval lua/checkout.lua stock:tea stock:mug , 2 1

local MAX_LINES = 1000

-- Lua's numbers are doubles, which are exact to 15 digits.
local function whole(text)
  local number = (text == '0' or string.find(text, '^%-?[1-9]%d*$')) and tonumber(text)
  return number and math.abs(number) < 1e15 and number
end

if #KEYS == 0 or #KEYS ~= #ARGV then
  return redis.error_reply('ERR usage: STOCK [STOCK ...] , QUANTITY [QUANTITY ...]')
elseif #KEYS > MAX_LINES then
  return redis.error_reply('ERR a cart has at most ' .. MAX_LINES .. ' lines')
end
local quantities = {}
for line = 1, #KEYS do
  quantities[line] = whole(ARGV[line])
  if not quantities[line] or quantities[line] < 1 then
    return redis.error_reply(
      'ERR line ' .. line .. ': the quantity must be a whole number above 0, of up to 15 digits'
    )
  end
end

-- MGET passes over a key of another type as if it were missing. GET raises WRONGTYPE.
local stored = redis.call('MGET', unpack(KEYS))
local left = {}
for line, key in ipairs(KEYS) do
  local available = left[key] or whole(stored[line] or redis.call('GET', key) or '0')
  if not available then
    return redis.error_reply(
      'ERR line ' .. line .. ': the stock is not a whole number of up to 15 digits'
    )
  elseif available < quantities[line] then
    return { 0, line, available }
  end
  left[key] = available - quantities[line]
end

for _, key in ipairs(KEYS) do
  redis.call('SET', key, string.format('%d', left[key]), 'KEEPTTL')
end
return { 1 }
