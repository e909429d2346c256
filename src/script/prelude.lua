-- Builds the globals of scripts and functions from LuaJIT's libraries and our native ones.
--
-- There are two kinds. Plain globals hold the real libraries, and go to code that the source pass
-- has shown to do nothing with them but read fields. Guarded globals hold read-only views.
--
-- `builtin` holds LuaJIT's functions, and `exact` our native ones with Lua 5.1's exact behaviour.
-- A wrapper handles the common case and passes any other on with a tail call, so that an error
-- names the script's line and not a line of this file.

-- luacheck: std luajit, max line length 100

local native = ...
local base = native.base

local error, getmetatable, next, pairs = error, getmetatable, next, pairs
local rawget, select, setmetatable, type, xpcall = rawget, select, setmetatable, type, xpcall

jit.opt.start('maxtrace=8000', 'maxmcode=8192', 'sizemcode=256')

local function merge(into, from, ...)
  if from == nil then
    return into
  end
  for name, value in pairs(from) do
    into[name] = value
  end
  return merge(into, ...)
end

local function pick(from, names)
  local picked = {}
  for name in names:gmatch('%S+') do
    picked[name] = assert(from[name], name)
  end
  return picked
end

-- Lua 5.1's libraries -----------------------------------------------------------------------------

local builtin = merge({}, string, table, math, coroutine, { tonumber = tonumber })
local byte, sub, insert, tonumber = builtin.byte, builtin.sub, builtin.insert, builtin.tonumber
local exact = merge({}, native.string, native.table, native.math, { tonumber = base.tonumber })

local shared = pick(_G, [[_VERSION assert error gcinfo ipairs next pairs rawequal rawget rawset
  select setmetatable tostring type unpack]])
merge(shared, pick(base, 'collectgarbage tonumber'), pick(native, 'cjson cmsgpack struct'))
shared.bit = merge(bit, pick(base, 'tohex'))
shared.os = pick(base, 'clock')
shared.coroutine = pick(coroutine, 'create running status yield')
shared.table = merge(pick(table, 'concat foreach foreachi getn maxn remove'), native.table)
shared.math = merge(pick(math, [[abs acos asin atan atan2 ceil cos cosh exp floor fmod frexp
  huge ldexp log10 modf pi pow rad sin sinh sqrt tan tanh]]), native.math, { mod = math.fmod })
shared.string = merge(pick(string, 'char dump len lower reverse upper'), native.string)
shared.string.gfind = shared.string.gmatch

-- LuaJIT reads positions as 32-bit integers.
local LARGE = 2 ^ 30
local exact_sub, exact_byte = exact.sub, exact.byte

function shared.string.sub(text, from, to)
  if type(text) == 'string' and type(from) == 'number' and from < LARGE and from > -LARGE then
    if to == nil then
      return (sub(text, from))
    elseif type(to) == 'number' and to < LARGE and to > -LARGE then
      return (sub(text, from, to))
    end
  end
  return exact_sub(text, from, to)
end

function shared.string.byte(text, from, to)
  if to == nil and type(text) == 'string' and type(from) == 'number' then
    if from >= 1 and from <= #text then
      return (byte(text, from))
    end
  end
  return exact_byte(text, from, to)
end

-- These two take one more argument in LuaJIT.
function shared.string.rep(...)
  if select('#', ...) > 2 then
    return builtin.rep((...), (select(2, ...)))
  end
  return builtin.rep(...)
end

function shared.math.log(...)
  if select('#', ...) > 1 then
    return builtin.log((...))
  end
  return builtin.log(...)
end

-- LuaJIT multiplies by the reciprocal, which rounds differently.
local RADIANS_PER_DEGREE = math.pi / 180

function shared.math.deg(angle)
  if type(angle) == 'number' then
    return angle / RADIANS_PER_DEGREE
  end
  return exact.deg(angle)
end

-- In Redis, pcall gives the text of an error table.
local function error_text(problem)
  local text = type(problem) == 'table' and problem.err
  if type(text) == 'string' or type(text) == 'number' then
    return text
  end
  return problem
end

function shared.pcall(action, ...)
  return xpcall(action, error_text, ...)
end

-- The error that stops a script is raised inside the hook, where no further hook can fire.
-- A handler that ran there could loop for ever, so it is skipped.
function shared.xpcall(action, handler)
  return xpcall(action, function(problem)
    if base.may_handle_errors() then
      return handler(problem)
    end
    return problem
  end)
end

-- Each coroutine that is resumed from another takes some of the thread's own stack.
function shared.coroutine.resume(...)
  if base.is_too_deep_to_resume() then
    return false, 'C stack overflow'
  end
  return builtin.resume(...)
end

function shared.coroutine.wrap(body)
  if type(body) ~= 'function' then
    return builtin.wrap(body)
  end
  local resume = builtin.wrap(body)
  return function(...)
    if base.is_too_deep_to_resume() then
      error('C stack overflow', 0)
    end
    return resume(...)
  end
end

-- Helpers that the source pass inserts calls to ---------------------------------------------------

local HELPERS = '\128'
-- LuaJIT's own tonumber is the quicker one for a number, and ours for a string. It is a global and
-- a helper, since the source pass may also have moved the same call to the helpers.
local for_numbers = { ['tonumber' .. HELPERS] = tonumber }
local helpers = merge({ select = select }, native.redis_for_tonumber, for_numbers)

local function is_number(value)
  return type(value) == 'number' and value == value
end

-- Lua versions of native functions, for use in loops: a trace can inline these.
function helpers.max(...)
  local a, b = ...
  if select('#', ...) == 2 and is_number(a) and is_number(b) then
    return a == b and a or builtin.max(a, b)
  end
  return exact.max(...)
end

function helpers.min(...)
  local a, b = ...
  if select('#', ...) == 2 and is_number(a) and is_number(b) then
    return a == b and a or builtin.min(a, b)
  end
  return exact.min(...)
end

function helpers.insert(...)
  if select('#', ...) == 2 then
    return insert(...)
  end
  return exact.insert(...)
end

function helpers.tonumber(...)
  local value, radix = ...
  if radix == nil and value ~= nil then
    return (tonumber(value))
  end
  return exact.tonumber(...)
end

-- Read-only views ---------------------------------------------------------------------------------

local behind = {} -- the table that each view shows
local metatable_of = {} -- what getmetatable gives for a view

local VIEWED_TABLE = '\128viewed' -- where the codecs find the real table

local function view(contents)
  local proxy = setmetatable({}, {
    __index = contents,
    __newindex = base.refuse_assignment,
    [VIEWED_TABLE] = contents,
  })
  behind[proxy] = contents
  return proxy
end

local STRICT = { __index = base.refuse_missing_global, __newindex = base.refuse_assignment }
local strict_view = view({ __index = STRICT.__index })

local guarded = merge({}, shared)
for name, library in pairs(shared) do
  if type(library) == 'table' then
    guarded[name] = view(library)
  end
end

local function refusing_views(change)
  return function(...)
    if behind[(...)] then
      error('Attempt to modify a readonly table', 0)
    end
    return change(...)
  end
end

local function seeing_through_views(read)
  return function(...)
    local contents = behind[(...)]
    if contents then
      return read(contents, select(2, ...))
    end
    return read(...)
  end
end

guarded.rawset = refusing_views(rawset)
guarded.rawget = seeing_through_views(rawget)
guarded.next = seeing_through_views(next)
guarded.table = view(merge({}, shared.table, {
  insert = refusing_views(exact.insert),
  foreach = seeing_through_views(table.foreach),
}))

function guarded.pairs(...)
  if behind[(...)] then
    return guarded.next, (...), nil
  end
  return pairs(...)
end

local json_array_metatable = { __is_cjson_array = true }
local string_metatable = getmetatable('')
local shown_for = {
  [json_array_metatable] = view(json_array_metatable),
  [string_metatable] = view({ __index = guarded.string }),
}

guarded.setmetatable = refusing_views(function(...)
  local object, metatable = ...
  if metatable == shown_for[json_array_metatable] then
    return setmetatable(object, json_array_metatable)
  end
  return setmetatable(...)
end)

function guarded.getmetatable(...)
  if behind[(...)] then
    return metatable_of[(...)]
  elseif select('#', ...) == 0 then
    return getmetatable()
  end
  local metatable = getmetatable((...))
  return shown_for[metatable] or metatable
end

-- The globals -------------------------------------------------------------------------------------

local function strict(globals)
  return setmetatable(globals, STRICT)
end

local function environment_showing(globals)
  local rules = { __index = globals, __newindex = STRICT.__newindex }
  return setmetatable(merge({ [HELPERS] = helpers }, for_numbers), rules)
end

local function plain_globals(redis, inputs)
  return merge({ redis = redis, server = redis, [HELPERS] = helpers }, shared, for_numbers, inputs)
end

local function guarded_globals(redis, inputs)
  local redis_view = view(redis)
  local globals = merge({ redis = redis_view, server = redis_view }, guarded, inputs)
  local environment = environment_showing(globals)
  globals._G = view(globals)
  metatable_of[globals._G] = strict_view
  globals.load, globals.loadstring = base.loaders(environment)
  return strict(globals), environment
end

local script_redis = merge({}, native.redis, {
  breakpoint = function() return false end,
  debug = function() end,
  replicate_commands = function() return true end,
})
local inputs = { KEYS = {}, ARGV = {} }

local loading_redis = strict(merge(pick(native, 'register_function'), pick(native.redis, [[log
  LOG_DEBUG LOG_VERBOSE LOG_NOTICE LOG_WARNING REDIS_VERSION REDIS_VERSION_NUM
  SERVER_NAME VALKEY_VERSION VALKEY_VERSION_NUM]])))
-- A library has no standard functions while it loads, so it has no helpers in their place either.
local global_behind = { max = 'math', min = 'math', insert = 'table' }
local loading_helpers = setmetatable({ select = select }, {
  __index = function(globals, name)
    return base.refuse_missing_global(globals, global_behind[name] or name)
  end,
})
local loading_view = view(loading_redis)
local guarded_loading_globals = strict({ redis = loading_view, server = loading_view })
local plain_function_globals = plain_globals(native.redis)
local guarded_function_globals = guarded_globals(native.redis)

local exports = { json_array_metatable = json_array_metatable, drop_machine_code = jit.flush }
exports.VIEWED_TABLE = VIEWED_TABLE
exports.plain_globals = strict(plain_globals(script_redis, inputs))
exports.guarded_globals, exports.guarded_environment = guarded_globals(script_redis, inputs)

function exports.new_library_environment(needs_guards)
  if needs_guards then
    return environment_showing(guarded_loading_globals)
  end
  return strict({ redis = loading_redis, server = loading_redis, [HELPERS] = loading_helpers })
end

function exports.open_library_environment(environment, needs_guards)
  if needs_guards then
    getmetatable(environment).__index = guarded_function_globals
  else
    strict(merge(setmetatable(environment, nil), plain_function_globals))
  end
end

string_metatable.__index = shared.string
return exports
