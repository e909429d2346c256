#!/usr/bin/env bash
# Makes tidelock-VERSION.tgz in the working folder: packaging/build-npm.sh [BINARY]
# With no BINARY, it makes a release build first.
set -euo pipefail
# shellcheck source=packaging/binary.sh
. "$(dirname "$0")/binary.sh"

install -m 644 -t "$root" "$here"/npm/{README.md,index.cjs,index.d.cts}
install -D -m 644 -t "$root/annotations" "$source"/lua/annotations/*.lua
install -D -m 755 "$binary" "$root/bin/tidelock"
sed "s/@VERSION@/$version/; s/@CPU@/$(node --print process.arch)/" "$here/npm/package.json" \
  > "$root/package.json"

npm pack --loglevel error "$root"
