-- Clients post rising scores for ten players on a board picked at random.
local PLAYERS = 10
local told = {} -- the best score that this client was last told, by board and player

return {
  recipe = 'leaderboard',

  request = function(run)
    local score = run.serial + math.random(20)
    return { key('board', math.random(run.keys)) }, { math.random(PLAYERS), score }
  end,

  tally = function(reply, keys, args)
    local entry, best = keys[1] .. ' ' .. args[1], tonumber(reply[1])
    count('fell', best < (told[entry] or 0) and 1 or 0)
    told[entry] = best
    highest(entry, args[2])
  end,

  invariant = function(run)
    local boards = redis.batch(run.keys, function(n)
      return 'ZRANGE', key('board', n), 0, -1, 'WITHSCORES'
    end)
    local lost = run.counts.fell
    for n, board in ipairs(boards) do
      for at = 1, #board, 2 do
        if tonumber(board[at + 1]) ~= run.highest[key('board', n) .. ' ' .. board[at]] then
          lost = lost + 1
        end
      end
    end
    return lost == 0, string.format('a best score was replaced by a lower one %d times', lost)
  end,
}
