-- Updates one JSON document.
local stored = redis.call('GET', KEYS[1])
local cart = stored and cjson.decode(stored) or {
  owner = KEYS[1], currency = 'EUR', version = 0, tags = { 'web', 'gift', 'express' },
  lines = {
    { sku = 'lamp-0042', count = 1, price = 39.95 },
    { sku = 'bulb-0007', count = 4, price = 2.5 },
    { sku = 'cord-0013', count = 2, price = 7.25 },
  },
}
cart.version = cart.version + 1
cart.lines[2].count = tonumber(ARGV[1])
redis.call('SET', KEYS[1], cjson.encode(cart))
return cart.version
