-- Add to a counter by reading, adding and writing.
--
-- KEYS[1]  the counter; a missing one is 0, and its expiry is kept
-- ARGV[1]  what to add, a whole number that may be negative (default 1)
-- Replies  the new value, or an error if it would pass 2^53 - 1 either way
--
--   redis-cli --eval lua/counter.lua visits , 5
--
-- INCRBY does this alone. Start from here when the new value needs a rule of your own.

-- Lua's numbers are doubles, which hold whole numbers exactly up to here.
local MAX_EXACT = 2 ^ 53 - 1

local function whole(text)
  local number = (text == '0' or string.find(text, '^%-?[1-9]%d*$')) and tonumber(text)
  return number and math.abs(number) <= MAX_EXACT and number
end

if #KEYS ~= 1 or #ARGV > 1 then
  return redis.error_reply('ERR usage: COUNTER , [STEP]')
end
local step = whole(ARGV[1] or '1')
if not step then
  return redis.error_reply('ERR the step must be a whole number within 2^53 - 1 of zero')
end
local value = whole(redis.call('GET', KEYS[1]) or '0')
if not value then
  return redis.error_reply('ERR the counter is not a whole number within 2^53 - 1 of zero')
end
value = value + step
if math.abs(value) > MAX_EXACT then
  return redis.error_reply('ERR the counter would overflow')
end

redis.call('SET', KEYS[1], string.format('%d', value), 'KEEPTTL')
return value
