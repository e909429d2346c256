#!/usr/bin/env bash
# Makes tidelock_VERSION_ARCH.deb in the working folder: packaging/build-deb.sh [BINARY]
# With no BINARY, it makes a release build first.
set -euo pipefail

here="$(cd "$(dirname "$0")" && pwd)"
source="$(dirname "$here")"
if (($# > 1)) || [[ $# == 1 && ! (-f "$1" && -x "$1") ]]; then
  echo "Usage: $0 [BINARY], where BINARY is a tidelock that was built for this machine" >&2
  exit 2
elif (($# == 0)); then
  (cd "$source" && cargo build --locked --release --bin tidelock --target-dir target)
fi
binary="$(realpath "${1:-$source/target/release/tidelock}")"

root="$(mktemp -d)"
trap 'rm -rf "$root"' EXIT
umask 022
chmod 755 "$root"
install -D -m 755 "$binary" "$root/usr/bin/tidelock"
install -D -m 640 -t "$root/etc/tidelock" "$here/tidelock.conf"
install -D -m 644 -t "$root/lib/systemd/system" "$here/tidelock.service"
install -D -m 644 -t "$root/usr/share/doc/tidelock" "$source"/{CHANGELOG.md,docs/*.{md,svg}} "$here/alerts.yml"
install -D -m 755 -t "$root/DEBIAN" "$here"/debian/{postinst,prerm,postrm}
echo /etc/tidelock/tidelock.conf > "$root/DEBIAN/conffiles"

read -r _ version _ < <("$binary" --version)
architecture="$(dpkg --print-architecture)"
# The newest version of glibc that any of its symbols names. A static binary names none.
glibc="$( (grep -aoE 'GLIBC_2\.[0-9]+' "$binary" || echo GLIBC_2.17) | sort -V | tail -1)"
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@GLIBC@/${glibc#GLIBC_}/" \
  -e "s/@SIZE@/$(du -sk "$root" | cut -f1)/" "$here/debian/control" > "$root/DEBIAN/control"

dpkg-deb --root-owner-group --build "$root" "tidelock_${version}_$architecture.deb"
