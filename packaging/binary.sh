# shellcheck shell=bash disable=SC2034 # The scripts that source this file use its variables.
# What the build scripts share. Their one argument is BINARY; with none, this makes a release build.
# Sets here, source, binary, version and glibc, and root to an empty folder that is removed at exit.

here="$(cd "$(dirname "$0")" && pwd)"
source="$(dirname "$here")"
if (($# > 1)) || [[ $# == 1 && ! (-f "$1" && -x "$1") ]]; then
  echo "Usage: $0 [BINARY], where BINARY is a tidelock that was built for this machine" >&2
  exit 2
elif (($# == 0)); then
  (cd "$source" && cargo build --locked --release --bin tidelock --target-dir target)
fi
binary="$(realpath "${1:-$source/target/release/tidelock}")"

read -r _ version _ < <("$binary" --version)
# The newest version of glibc that any of its symbols names. A static binary names none.
glibc="$( (grep -aoE 'GLIBC_2\.[0-9]+' "$binary" || echo GLIBC_2.17) | sort -V | tail -1)"
glibc="${glibc#GLIBC_}"

root="$(mktemp -d)"
trap 'rm -rf "$root"' EXIT
umask 022
