-- Count a page view and keep the ranking of pages in step.
--
-- KEYS[1]  the page's view counter
-- KEYS[2]  the ranking, a sorted set of pages by views
-- ARGV[1]  the page's name in the ranking
-- Replies  {views, rank}; the most viewed page has rank 1, and ties share a rank
--
--   redis-cli --eval lua/page_view.lua views:home ranking , home

if #KEYS ~= 2 or #ARGV ~= 1 then
  return redis.error_reply('ERR usage: COUNTER RANKING , PAGE')
elseif KEYS[1] == KEYS[2] then
  return redis.error_reply('ERR the counter and the ranking are the same key')
end
local page = ARGV[1]

-- Scores are doubles, which are exact to 15 digits.
local stored = redis.call('GET', KEYS[1]) or '0'
if stored ~= '0' and not string.find(stored, '^[1-9]%d*$') or tonumber(stored) >= 1e15 - 1 then
  return redis.error_reply('ERR the counter is not a whole number from 0 to 10^15 - 2')
end
local views = tonumber(stored) + 1
local score = string.format('%d', views)

local ahead = redis.call('ZCOUNT', KEYS[2], '(' .. score, '+inf')
-- After the counter was reset or expired, the page's own old score may be among those ahead.
if views == 1 and ahead > 0 and tonumber(redis.call('ZSCORE', KEYS[2], page) or 0) > views then
  ahead = ahead - 1
end

redis.call('SET', KEYS[1], score, 'KEEPTTL')
redis.call('ZADD', KEYS[2], score, page)
return { views, ahead + 1 }
