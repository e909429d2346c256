#!/usr/bin/env bash
# Installs the real programs that tidelock is tested against, and runs those tests on loopback.
# Arguments go to the test binary, so `tests/interop/run.sh differential` runs one group.
set -euo pipefail
cd "$(dirname "$0")/../.."

TIDELOCK_PEERS="$(benches/install-peers.sh redis-6.2=redis-server=6.2 redis-7.2=redis-server=7.2)"
export TIDELOCK_PEERS
clients="$(tests/interop/clients/install.sh)"
eval "$clients"
tests/interop/install-twemproxy.sh "$TIDELOCK_PEERS/twemproxy"

cargo test --locked --features interop --test interop -- "$@"
