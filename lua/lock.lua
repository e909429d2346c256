-- A lock that expires, knows its owner, and hands out rising fencing tokens.
--
-- KEYS[1]  the lock: missing when free, else "TOKEN:OWNER"
-- KEYS[2]  the last token handed out; never delete it or let it expire
-- ARGV[1]  acquire, extend or release
-- ARGV[2]  the owner, a name that no other process uses
-- ARGV[3]  for acquire and extend: milliseconds until the lock lapses
-- Replies  the owner's fencing token (1 or more) if it was done, 0 if the lock is not theirs;
--          acquiring one's own lock again extends it and gives the same token
--
--   redis-cli --eval lua/lock.lua lock:report lock:report:fence , acquire worker-1 30000
--
-- Send the token with each write to what the lock guards, and have that refuse a token lower than
-- one it has seen. That stops an owner who paused for longer than the lock lasted.

local action, owner, milliseconds = string.lower(ARGV[1] or ''), ARGV[2], ARGV[3]
local argument_counts = { acquire = 3, extend = 3, release = 2 }
if #KEYS ~= 2 or #ARGV ~= argument_counts[action] or owner == '' then
  return redis.error_reply(
    'ERR usage: LOCK FENCE , acquire OWNER MILLISECONDS | extend OWNER MILLISECONDS | release OWNER'
  )
elseif KEYS[1] == KEYS[2] then
  return redis.error_reply('ERR the lock and the fence are the same key')
elseif milliseconds and not (string.find(milliseconds, '^[1-9]%d*$') and #milliseconds <= 15) then
  return redis.error_reply('ERR the milliseconds must be a whole number from 1 to 10^15 - 1')
end

-- MGET passes over a key of another type as if it were missing. GET raises WRONGTYPE.
local stored = redis.call('MGET', KEYS[1], KEYS[2])
local lock = stored[1] or redis.call('GET', KEYS[1])

if lock then
  local token, holder = string.match(lock, '^(%d+):(.*)$')
  if holder ~= owner then
    return 0
  elseif action == 'release' then
    redis.call('DEL', KEYS[1])
  else
    redis.call('PEXPIRE', KEYS[1], milliseconds)
  end
  return tonumber(token)
elseif action ~= 'acquire' then
  return 0
end

-- Lua's numbers are doubles, which hold whole numbers exactly below 2^53.
local last = stored[2] or redis.call('GET', KEYS[2]) or '0'
if not string.find(last, '^%d+$') or tonumber(last) >= 2 ^ 53 - 1 then
  return redis.error_reply('ERR the fence is not a whole number from 0 to 2^53 - 2')
end
local token = tonumber(last) + 1

redis.call('SET', KEYS[2], string.format('%d', token))
redis.call('SET', KEYS[1], string.format('%d:', token) .. owner, 'PX', milliseconds)
return token
