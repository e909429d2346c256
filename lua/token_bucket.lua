-- Rate limit: allow bursts up to a capacity, refilled at a steady rate.
--
-- KEYS[1]  the caller's bucket, a hash; a missing one is full, and it expires once full again
-- ARGV[1]  the capacity in tokens, a whole number above 0
-- ARGV[2]  the tokens added each second, such as 10 or 0.5
-- ARGV[3]  the cost of this request, a whole number from 1 to the capacity (default 1)
-- Replies  {1, whole tokens left, 0} if allowed, or {0, whole tokens left, milliseconds to wait}
--
--   redis-cli --eval lua/token_bucket.lua bucket:alice , 20 5

local MAX_SECONDS_TO_FILL = 1e12

local function positive(text)
  return #text <= 12 and string.find(text, '^[1-9]%d*$') and tonumber(text)
end

local function finite(text)
  local number = tonumber(text)
  return number and number >= 0 and number < math.huge and number
end

if #KEYS ~= 1 or #ARGV < 2 or #ARGV > 3 then
  return redis.error_reply('ERR usage: BUCKET , CAPACITY TOKENS_PER_SECOND [COST]')
end
local capacity, rate, cost = positive(ARGV[1]), finite(ARGV[2]), positive(ARGV[3] or '1')
if not capacity then
  return redis.error_reply('ERR the capacity must be a whole number above 0, of up to 12 digits')
elseif not rate or rate * MAX_SECONDS_TO_FILL < capacity then
  return redis.error_reply('ERR the rate must be a number that fills the bucket in 10^12 seconds')
elseif not cost or cost > capacity then
  return redis.error_reply('ERR the cost must be a whole number from 1 to the capacity')
end

local bucket = redis.call('HMGET', KEYS[1], 'tokens', 'at')
-- The server's clock in microseconds, so that callers need not agree on the time.
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local tokens, at = finite(bucket[1] or capacity), finite(bucket[2] or now)
if not tokens or not at or at >= 2 ^ 53 then
  return redis.error_reply('ERR the key does not hold a token bucket')
end
-- A clock that was set back must not take tokens away, nor pay for the same time twice.
now = math.max(now, at)
tokens = math.min(capacity, tokens + (now - at) / 1e6 * rate)
if tokens < cost then
  return { 0, math.floor(tokens), math.ceil((cost - tokens) / rate * 1000) }
end
tokens = tokens - cost
local full_in = math.ceil((capacity - tokens) / rate * 1000) + 1

redis.call('HSET', KEYS[1], 'tokens', tokens, 'at', string.format('%d', now))
redis.call('PEXPIRE', KEYS[1], string.format('%d', full_in))
return { 1, math.floor(tokens), 0 }
