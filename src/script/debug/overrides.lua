-- Stands in for some of the globals while a run is observed. Returns the function that swaps them.
--
-- The debugger runs a script more than once, and each run must go the same way. So what could
-- vary is passed through `native.remember`, and what cannot be remembered is reported.

-- luacheck: std luajit, max line length 100

local native, globals = ...
local redis, os = getmetatable(globals.redis).__index, getmetatable(globals.os).__index
local swaps = { traced = {}, stepped = {} }

local function override(mode, library, name, make)
  local original = library[name]
  table.insert(swaps[mode], { library, name, original = original, stand_in = make(original) })
end

for mode in pairs(swaps) do
  override(mode, redis, 'debug', function() return native.debug end)
end
override('stepped', redis, 'breakpoint', function() return native.breakpoint end)

local function remembering(measure)
  return function()
    return tonumber(native.remember(('%.17g'):format(measure())))
  end
end

override('stepped', os, 'clock', remembering)
override('stepped', globals, 'gcinfo', remembering)

override('stepped', globals, 'collectgarbage', function(collectgarbage)
  local count = remembering(function() return collectgarbage('count') end)
  return function(...)
    if ... == 'count' then
      return count()
    end
    return collectgarbage(...)
  end
end)

local HAS_ADDRESS = { table = true, ['function'] = true, thread = true }

override('stepped', globals, 'tostring', function(tostring)
  return function(...)
    if not HAS_ADDRESS[type((...))] then
      return tostring(...)
    end
    local text = tostring(...)
    return type(text) == 'string' and native.remember(text) or text
  end
end)

local plain_next = globals.next

-- Keys that have addresses come in the order of those.
local function checked_next(...)
  if type((...)) ~= 'table' then
    return plain_next(...)
  end
  local key, value = plain_next(...)
  if key == nil then
    return nil
  elseif HAS_ADDRESS[type(key)] then
    native.unrepeatable()
  end
  return key, value
end

override('stepped', globals, 'next', function() return checked_next end)

override('stepped', globals, 'pairs', function(pairs)
  return function(...)
    if type((...)) ~= 'table' then
      return pairs(...)
    end
    return checked_next, (...), nil
  end
end)

-- What a weak table holds depends on when the collector runs.
override('stepped', globals, 'setmetatable', function(setmetatable)
  return function(...)
    local _, metatable = ...
    if type(metatable) == 'table' and rawget(metatable, '__mode') then
      native.unrepeatable()
    end
    return setmetatable(...)
  end
end)

return function(mode, which)
  for _, swap in ipairs(swaps[mode]) do
    swap[1][swap[2]] = swap[which]
  end
end
