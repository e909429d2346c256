-- Clients view pages picked at random. Every page shares one ranking, so that key is always hot.
return {
  recipe = 'page_view',

  request = function(run)
    local page = math.random(run.keys)
    return { key('views', page), key('ranking') }, { page }
  end,

  invariant = function(run)
    local views = redis.batch(run.keys, function(page)
      return 'GET', key('views', page)
    end)
    local scores = redis.batch(run.keys, function(page)
      return 'ZSCORE', key('ranking'), page
    end)
    local lost = run.completed - sum(views)
    if lost ~= 0 then
      return false, string.format('%d of %d views were lost', lost, run.completed)
    end
    for page = 1, run.keys do
      if tonumber(views[page]) ~= tonumber(scores[page]) then
        return false, string.format('the ranking is out of step for page %d', page)
      end
    end
    return true
  end,
}
