-- The balance of a loan after 360 payments.
local balance, rate = tonumber(ARGV[1]) * 1000, 0.004
for month = 1, 360 do
  balance = balance * (1 + rate) - 500 - month % 12
end
return math.floor(balance)
