-- Twenty reads in a loop.
local total = 0
for i = 1, 20 do
  total = total + tonumber(redis.call('GET', 'account:' .. (ARGV[1] + i)))
end
return total
