#!/usr/bin/env bash
# Installs Redis, Valkey and BullMQ, and measures tidelock beside them.
# Arguments go to the benchmark: `benches/peers.sh scripts/` runs one section; see --help.
set -euo pipefail
cd "$(dirname "$0")/.."

TIDELOCK_PEERS="$(benches/install-peers.sh)"
export TIDELOCK_PEERS
clients="$(tests/interop/clients/install.sh)"
eval "$clients"

cargo bench --locked --bench peers -- "$@"
