-- Replace a value only if it is still the one you last saw.
--
-- KEYS[1]  the key; its expiry is kept, and a missing key matches nothing
-- ARGV[1]  the value you expect
-- ARGV[2]  the new value
-- Replies  1 if it was replaced, 0 if it was something else
--
--   redis-cli --eval lua/compare_and_set.lua order:7:state , packed shipped

if #KEYS ~= 1 or #ARGV ~= 2 then
  return redis.error_reply('ERR usage: KEY , EXPECTED NEW')
end
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
end

redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
return 1
