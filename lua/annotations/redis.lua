---@meta
-- The globals of a script, for the Lua language server. codecs.lua has the other libraries.

---The keys that the caller declared. A function gets them as its first parameter instead.
---@type string[]
KEYS = {}

---The other arguments. Each is a string, so use `tonumber` before comparing one with a number.
---@type string[]
ARGV = {}

---@class redis
---@field LOG_DEBUG 0
---@field LOG_VERBOSE 1
---@field LOG_NOTICE 2
---@field LOG_WARNING 3
---@field REPL_NONE 0
---@field REPL_AOF 1
---@field REPL_REPLICA 2
---@field REPL_SLAVE 2
---@field REPL_ALL 3
---@field REDIS_VERSION string
---@field REDIS_VERSION_NUM integer One byte each for the major, minor and patch numbers.
---@field SERVER_NAME string
---@field VALKEY_VERSION string
---@field VALKEY_VERSION_NUM integer
redis = {}

---Valkey's name for `redis`.
---@type redis
server = redis

---Runs a command, and raises its error. A nil reply is `false`, and a status is `{ok = text}`.
---@param command string
---@param ... string|number
---@return any
function redis.call(command, ...) end

---Runs a command, and returns its error as `{err = text}`.
---@param command string
---@param ... string|number
---@return any
function redis.pcall(command, ...) end

---Makes an error reply, for the script to return. Its first word is the error's code.
---@param text string
---@return {err: string}
---@nodiscard
function redis.error_reply(text) end

---Makes a status reply, for the script to return.
---@param text string
---@return {ok: string}
---@nodiscard
function redis.status_reply(text) end

---@param text string|number
---@return string digest 40 hexadecimal digits
---@nodiscard
function redis.sha1hex(text) end

---Writes a line to the server's log.
---@param level integer One of `redis.LOG_*`.
---@param message string|number
---@param ... string|number
function redis.log(level, message, ...) end

---Chooses the protocol whose types `redis.call` returns, for the rest of this run.
---@param version 2|3
function redis.setresp(version) end

---Has no effect here: every write is logged and replicated.
---@param targets integer One of `redis.REPL_*`.
function redis.set_repl(targets) end

---Has no effect: a script's writes are always replicated as commands.
---@return true
function redis.replicate_commands() end

---Says whether the current user may run this command.
---@param command string
---@param ... string|number
---@return boolean
---@nodiscard
function redis.acl_check_cmd(command, ...) end

---Makes the debugger stop at the next line.
---@return boolean is_debugging
function redis.breakpoint() end

---Shows its arguments in the debugger and in `tidelock trace`. Otherwise it does nothing.
---@param ... any
function redis.debug(...) end

---@alias redis.Callback fun(keys: string[], args: string[]): any

---@alias redis.Flag
---| 'rollback' # Undoes all writes if the run fails. Only tidelock has it.
---| 'no-writes' # May run through FCALL_RO, on a replica and past `maxmemory`.
---| 'allow-oom' # May write past `maxmemory`.
---| 'allow-stale' # May start on a replica that refuses stale reads.
---| 'no-cluster'
---| 'allow-cross-slot-keys'

---@class redis.Registration
---@field function_name string
---@field callback redis.Callback
---@field flags? redis.Flag[]
---@field description? string

---Adds a function to the library that FUNCTION LOAD is loading. It exists only then.
---@param name string
---@param callback redis.Callback
---@overload fun(registration: redis.Registration)
function redis.register_function(name, callback) end
