#!/usr/bin/env bash
# Makes tidelock_VERSION_ARCH.deb in the working folder: packaging/build-deb.sh [BINARY]
# With no BINARY, it makes a release build first.
set -euo pipefail
# shellcheck source=packaging/binary.sh
. "$(dirname "$0")/binary.sh"

chmod 755 "$root"
install -D -m 755 "$binary" "$root/usr/bin/tidelock"
install -D -m 640 -t "$root/etc/tidelock" "$here/tidelock.conf"
install -D -m 644 -t "$root/lib/systemd/system" "$here/tidelock.service"
install -D -m 644 -t "$root/usr/share/doc/tidelock" "$source"/{CHANGELOG.md,docs/*.{md,svg}} "$here/alerts.yml"
install -D -m 644 -t "$root/usr/share/tidelock/annotations" "$source"/lua/annotations/*.lua
install -D -m 755 -t "$root/DEBIAN" "$here"/debian/{postinst,prerm,postrm}
echo /etc/tidelock/tidelock.conf > "$root/DEBIAN/conffiles"

architecture="$(dpkg --print-architecture)"
sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@GLIBC@/$glibc/" \
  -e "s/@SIZE@/$(du -sk "$root" | cut -f1)/" "$here/debian/control" > "$root/DEBIAN/control"

dpkg-deb --root-owner-group --build "$root" "tidelock_${version}_$architecture.deb"
