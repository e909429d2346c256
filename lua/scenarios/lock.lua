-- Clients try for a lock picked at random, and release it if they got it.
local DAY = 86400000 -- no lock lapses during a run
local mine -- the keys of the lock that this client holds

return {
  recipe = 'lock',

  setup = function(run)
    redis.batch(run.keys, function(n)
      return 'SET', key('fence', n), 0
    end)
  end,

  request = function(run)
    if mine then
      return mine, { 'release', run.client }
    end
    local n = math.random(run.keys)
    return { key('lock', n), key('fence', n) }, { 'acquire', run.client, DAY }
  end,

  tally = function(token, keys)
    if mine then
      count('taken away', token == 0 and 1 or 0)
      mine = nil
    elseif token > 0 then
      count('acquired')
      mine = keys
    end
  end,

  invariant = function(run)
    if run.counts['taken away'] > 0 then
      return false, string.format('a lock had two owners %d times', run.counts['taken away'])
    end
    local tokens = sum(redis.batch(run.keys, function(n)
      return 'GET', key('fence', n)
    end))
    return tokens == run.counts.acquired,
      string.format('%d owners shared %d fencing tokens', run.counts.acquired, tokens)
  end,
}
