# shellcheck shell=bash
# Stands in for the machine of docs/production.md, whose files are all under $ROOT.
# As root, the package is really installed there and the server runs as its user.
set -euo pipefail
export PATH="$ROOT/usr/bin:$PATH:/usr/sbin:/sbin" DPKG_DEB_COMPRESSOR_TYPE=none

mkdir -p "$ROOT"/{etc,var/lib/dpkg}
touch "$ROOT"/etc/{passwd,group}
as_user=()
server=
trap '[[ -z $server ]] || kill -KILL "$server"' EXIT

package_tool() {
  dpkg --root "$ROOT" --log /dev/null --force-script-chrootless --force-depends --force-confold "$@"
}

# apt install FILE
apt() {
  local conf="$ROOT/etc/tidelock/tidelock.conf" user group
  if ((EUID == 0)); then
    package_tool --install "$2"
    IFS=: read -r _ _ user group _ < "$ROOT/etc/passwd"
    as_user=(setpriv --reuid "$user" --regid "$group" --clear-groups)
  else
    dpkg-deb --fsys-tarfile "$2" | tar -x --skip-old-files -C "$ROOT"
    mkdir -p "$ROOT/var/lib/tidelock"
  fi
  sed -i "s|^dir /var|dir $ROOT/var|" "$conf"
  sed "s|=/usr/bin/|=$ROOT/usr/bin/|; s| /etc/| $ROOT/etc/|" \
    "$ROOT/lib/systemd/system/tidelock.service" > tidelock.service
}

# sudo -u tidelock COMMAND...
sudo() {
  "${as_user[@]}" "${@:3}"
}

# Runs the unit's own commands.
systemctl() {
  case "$1" in
    start | enable)
      local command
      read -ra command < <(sed -n 's/^ExecStart=//p' tidelock.service)
      "${as_user[@]}" "${command[@]}" > journal 2>&1 &
      server=$!
      wait_for_line 'Ready to accept connections'
      ;;
    stop)
      kill "$server"
      wait "$server"
      server=
      rm journal
      ;;
    restart)
      systemctl stop
      systemctl start
      ;;
    reload)
      MAINPID=$server bash -c "$(sed -n 's/^ExecReload=//p' tidelock.service)"
      wait_for_line 'Reloaded the TLS certificates'
      ;;
    *) return 1 ;;
  esac
}

wait_for_line() {
  local deadline=$((SECONDS + 60))
  until grep -qs "$1" journal; do
    if ((SECONDS > deadline)) || ! kill -0 "$server"; then
      cat journal
      return 1
    fi
    sleep 0.02
  done
}
