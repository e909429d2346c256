-- Move an item from the market into a buyer's inventory, if it is still there.
--
-- KEYS[1]  the market, a set of items
-- KEYS[2]  the buyer's inventory, a set of items
-- ARGV[1]  the item
-- Replies  1 if it was bought, 0 if it is not on the market, -1 if the buyer has one already
--
--   redis-cli --eval lua/buy_item.lua market inventory:alice , sword

if #KEYS ~= 2 or #ARGV ~= 1 then
  return redis.error_reply('ERR usage: MARKET INVENTORY , ITEM')
elseif KEYS[1] == KEYS[2] then
  return redis.error_reply('ERR the market and the inventory are the same key')
end
local item = ARGV[1]

if redis.call('SISMEMBER', KEYS[1], item) == 0 then
  return 0
end
-- A set holds an item once, so a second one would vanish. This also checks the key's type.
if redis.call('SISMEMBER', KEYS[2], item) == 1 then
  return -1
end

redis.call('SADD', KEYS[2], item)
redis.call('SREM', KEYS[1], item)
return 1
