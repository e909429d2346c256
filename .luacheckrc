std = 'lua51'
max_line_length = 100
read_globals = { 'redis', 'KEYS', 'ARGV', 'cjson', 'cmsgpack' }

files['lua/scenarios'] = { read_globals = { 'key', 'count', 'highest', 'sum' } }
-- Declarations for the language server, whose functions have no bodies.
files['lua/annotations'] = {
  globals = { 'redis', 'server', 'KEYS', 'ARGV', 'cjson', 'cmsgpack', 'struct', 'bit' },
  unused_args = false,
}
files['lua/examples'] = files['lua/scenarios']
files['src/tools/scenario/transfer.lua'] = { ignore = { '211/transfer' } }
files['src/tools/scenario/prelude.lua'] = {
  globals = {
    'key', 'count', 'highest', 'sum', 'redis', 'print', 'cjson', 'cmsgpack',
    'dofile', 'loadfile', 'load', 'loadstring', 'newproxy',
  },
}
-- Its locals are for the script that follows it, and guard.rs fills in the names in capitals.
files['src/tools/strategy/guard.lua'] = {
  read_globals = { 'KEY_POSITIONS', 'PREFIX', 'DERIVED_KEYS' },
  ignore = { '211/server', '211/_G', '211/getfenv', '211/load', '211/loadstring' },
}
