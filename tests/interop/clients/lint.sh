#!/usr/bin/env bash
# Lints the client tests and the packages, and every shell script and Lua file in the repository.
set -euo pipefail
cd "$(dirname "$0")"

environment="$(./install.sh)"
eval "$environment"

(cd "$TIDELOCK_CLIENTS/node" && node_modules/.bin/eslint --max-warnings 0 ./*.js)
for folder in python packages ../../../packaging/python; do
  ruff=(--config "$PWD/python/ruff.toml" --no-cache --quiet)
  (cd "$folder" && ruff check "${ruff[@]}" && ruff format --check "${ruff[@]}")
done
(cd ruby && ruby -S rubocop --cache false --format quiet)

cd ../../..
find . -name target -prune -o -name '*.sh' -print0 | xargs -0 shellcheck .ci/run packaging/debian/p*

tools="$TIDELOCK_CLIENTS/packages"
"$TIDELOCK_CLIENTS/node/node_modules/.bin/eslint" --config "$TIDELOCK_CLIENTS/node/eslint.config.js" \
  --max-warnings 0 packaging/npm/*.cjs tests/interop/clients/packages/*.mjs
"$tools/node_modules/.bin/tsc" --noEmit --strict --allowJs --checkJs --module nodenext \
  --typeRoots "$tools/node_modules/@types" --types node packaging/npm/index.{cjs,d.cts}
"$tools/bin/mypy" --strict --python-version 3.10 --cache-dir "$tools/mypy-cache" packaging/python
"$tools/lua/bin/lua-language-server" --check lua --checklevel Warning --logpath "$tools/lua/log"

usr="$TIDELOCK_CLIENTS/debian/usr"
libraries=("$usr"/lib/*-linux-gnu)
LD_LIBRARY_PATH="${libraries[0]}" LUA_CPATH="${libraries[0]}/lua/5.1/?.so" \
  LUA_PATH="$usr/share/lua/5.1/?.lua;$usr/share/lua/5.1/?/init.lua" \
  "$usr/bin/lua5.1" "$usr/bin/luacheck" --quiet --no-color benches lua src tests
