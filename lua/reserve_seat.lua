-- Hold a seat for a while, then confirm it or let it go.
--
-- KEYS[1]  the seat: missing when free, else "held:CUSTOMER" or "sold:CUSTOMER"
-- ARGV[1]  hold, confirm or release
-- ARGV[2]  the customer
-- ARGV[3]  for hold: milliseconds until the hold lapses; holding again starts them anew
-- Replies  1 if it was done, 0 if the seat is sold, someone else's, or no longer held;
--          confirming one's own sold seat again is 1, so a retry is safe
--
--   redis-cli --eval lua/reserve_seat.lua seat:12A , hold alice 300000

local action, customer, milliseconds = string.lower(ARGV[1] or ''), ARGV[2], ARGV[3]
local argument_counts = { hold = 3, confirm = 2, release = 2 }
if #KEYS ~= 1 or #ARGV ~= argument_counts[action] or customer == '' then
  return redis.error_reply(
    'ERR usage: SEAT , hold CUSTOMER MILLISECONDS | confirm CUSTOMER | release CUSTOMER'
  )
elseif milliseconds and not (string.find(milliseconds, '^[1-9]%d*$') and #milliseconds <= 15) then
  return redis.error_reply('ERR the milliseconds must be a whole number from 1 to 10^15 - 1')
end

local seat = redis.call('GET', KEYS[1])
local held, sold = 'held:' .. customer, 'sold:' .. customer

if action == 'hold' and (not seat or seat == held) then
  redis.call('SET', KEYS[1], held, 'PX', milliseconds)
elseif action == 'confirm' and (seat == held or seat == sold) then
  redis.call('SET', KEYS[1], sold)
elseif action == 'release' and seat == held then
  redis.call('DEL', KEYS[1])
else
  return 0
end
return 1
