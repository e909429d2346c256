-- Rate limit: allow so many requests in any window of time.
--
-- KEYS[1]  the caller's log, a sorted set of request times; it expires when idle
-- ARGV[1]  the limit, a whole number above 0
-- ARGV[2]  the window in milliseconds
-- Replies  {1, requests left, 0} if allowed, or {0, 0, milliseconds to wait} if not;
--          a refused request does not count against the limit
--
--   redis-cli --eval lua/sliding_window.lua rate:alice , 100 60000

local function positive(text)
  return #text <= 12 and string.find(text, '^[1-9]%d*$') and tonumber(text)
end

if #KEYS ~= 1 or #ARGV ~= 2 then
  return redis.error_reply('ERR usage: LOG , LIMIT MILLISECONDS')
end
local limit, window = positive(ARGV[1]), positive(ARGV[2])
if not limit or not window then
  return redis.error_reply(
    'ERR the limit and the window must be whole numbers above 0, of up to 12 digits'
  )
end

-- The window is full for as long as the limit-th newest request is inside it.
local deciding = redis.call('ZRANGE', KEYS[1], '-' .. ARGV[1], '-' .. ARGV[1], 'WITHSCORES')[2]
-- The server's clock in microseconds, so that callers need not agree on the time.
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local opens = now - window * 1000
if deciding and tonumber(deciding) > opens then
  return { 0, 0, math.ceil((tonumber(deciding) - opens) / 1000) }
end
local used = redis.call('ZCOUNT', KEYS[1], string.format('(%d', opens), '+inf')

-- The count tells apart requests that arrive in the same microsecond.
redis.call('ZADD', KEYS[1], string.format('%d', now), string.format('%d:%d', now, used))
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', opens))
redis.call('PEXPIRE', KEYS[1], string.format('%d', window + 1))
return { 1, limit - used - 1, 0 }
