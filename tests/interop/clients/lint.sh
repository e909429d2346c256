#!/usr/bin/env bash
# Lints the client tests, and every shell script and Lua file in the repository.
set -euo pipefail
cd "$(dirname "$0")"

environment="$(./install.sh)"
eval "$environment"

(cd "$TIDELOCK_CLIENTS/node" && node_modules/.bin/eslint --max-warnings 0 ./*.js)
(cd python && ruff check --no-cache --quiet && ruff format --no-cache --check --quiet)
(cd ruby && ruby -S rubocop --cache false --format quiet)

cd ../../..
find . -name target -prune -o -name '*.sh' -print0 | xargs -0 shellcheck .ci/run packaging/debian/p*

usr="$TIDELOCK_CLIENTS/debian/usr"
libraries=("$usr"/lib/*-linux-gnu)
LD_LIBRARY_PATH="${libraries[0]}" LUA_CPATH="${libraries[0]}/lua/5.1/?.so" \
  LUA_PATH="$usr/share/lua/5.1/?.lua;$usr/share/lua/5.1/?/init.lua" \
  "$usr/bin/lua5.1" "$usr/bin/luacheck" --quiet --no-color benches lua src tests
