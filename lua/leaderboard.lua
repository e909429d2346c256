-- Keep a player's best score, and tell their rank.
--
-- KEYS[1]  the board, a sorted set of players by score
-- ARGV[1]  the player
-- ARGV[2]  the score, such as 1200, -3 or 9.58, within 2^53 - 1 of zero; higher is better
-- Replies  {best score as a string, rank, 1 if this is a new best or else 0};
--          the leader has rank 1, and ties share a rank
--
--   redis-cli --eval lua/leaderboard.lua scores , alice 1200

if #KEYS ~= 1 or #ARGV ~= 2 then
  return redis.error_reply('ERR usage: BOARD , PLAYER SCORE')
end
local player, score = ARGV[1], ARGV[2]
local is_decimal = string.find(score, '^%-?%d+$') or string.find(score, '^%-?%d+%.%d+$')
if not is_decimal or #score > 40 or math.abs(tonumber(score)) >= 2 ^ 53 then
  return redis.error_reply('ERR the score must be a decimal number within 2^53 - 1 of zero')
end

local best = redis.call('ZSCORE', KEYS[1], player)
local improved = not best or tonumber(score) > tonumber(best)
if improved then
  best = score
end
-- Counting those ahead gives the rank without reading the board again after the write.
local ahead = redis.call('ZCOUNT', KEYS[1], '(' .. best, '+inf')

if improved then
  redis.call('ZADD', KEYS[1], score, player)
end
return { best, ahead + 1, improved and 1 or 0 }
