#!/usr/bin/env bash
# Makes tidelock-VERSION-py3-none-PLATFORM.whl in the working folder: packaging/build-wheel.sh [BINARY]
# With no BINARY, it makes a release build first.
set -euo pipefail
if ! python3 -c 'import hatchling' 2> /dev/null; then
  echo "Building the wheel needs hatchling: python3 -m pip install hatchling" >&2
  exit 1
fi
# shellcheck source=packaging/binary.sh
. "$(dirname "$0")/binary.sh"

install -m 644 -t "$root" "$here"/python/{README.md,hatch_build.py,pyproject.toml}
install -D -m 644 -t "$root/tidelock" "$here"/python/tidelock/{*.py,py.typed}
install -D -m 644 -t "$root/tidelock/annotations" "$source"/lua/annotations/*.lua
install -D -m 755 "$binary" "$root/tidelock/bin/tidelock"

destination="$PWD"
cd "$root"
TIDELOCK_VERSION="$version" TIDELOCK_PLATFORM="manylinux_${glibc/./_}_$(uname -m)" \
  python3 -m hatchling build --target wheel --directory "$destination"
