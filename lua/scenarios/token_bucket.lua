-- Clients take a token from the bucket of a caller picked at random.
-- No bucket runs dry or regains a whole token, so that every token can be accounted for.
local CAPACITY, TOKENS_PER_SECOND = 5e8, 0.001

return {
  recipe = 'token_bucket',

  request = function(run)
    return { key('bucket', math.random(run.keys)) }, { CAPACITY, TOKENS_PER_SECOND }
  end,

  tally = function(reply)
    count('allowed', reply[1])
  end,

  invariant = function(run)
    local buckets = redis.batch(run.keys, function(n)
      return 'HGET', key('bucket', n), 'tokens'
    end)
    local spent = 0
    for _, tokens in ipairs(buckets) do
      spent = spent + CAPACITY - math.floor(tokens or CAPACITY)
    end
    return spent == run.counts.allowed,
      string.format('%d requests were allowed on %d tokens', run.counts.allowed, spent)
  end,
}
