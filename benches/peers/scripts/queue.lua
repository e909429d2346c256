-- Adds a job and finishes the oldest, through a list, hashes and a stream.
local id = redis.call('INCR', KEYS[1] .. ':id')
redis.call('HSET', KEYS[1] .. ':' .. id, 'name', ARGV[1], 'data', ARGV[2], 'attempts', 0)
if redis.call('LPUSH', KEYS[1], id) > 50 then
  local oldest = redis.call('RPOP', KEYS[1])
  local job = redis.call('HGETALL', KEYS[1] .. ':' .. oldest)
  redis.call('DEL', KEYS[1] .. ':' .. oldest)
  redis.call('XADD', KEYS[1] .. ':events', 'MAXLEN', '~', 1000, '*', 'event', 'done', 'job', oldest)
  return job
end
return id
