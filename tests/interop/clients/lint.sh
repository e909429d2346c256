#!/usr/bin/env bash
# Lints the client tests, and every shell script in the repository.
set -euo pipefail
cd "$(dirname "$0")"

environment="$(./install.sh)"
eval "$environment"

(cd "$TIDELOCK_CLIENTS/node" && node_modules/.bin/eslint --max-warnings 0 ./*.js)
(cd python && ruff check --no-cache --quiet && ruff format --no-cache --check --quiet)
(cd ruby && ruby -S rubocop --cache false --format quiet)

cd ../../..
find . -name target -prune -o -name '*.sh' -print0 | xargs -0 shellcheck .ci/run
