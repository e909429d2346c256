#!/usr/bin/env bash
# Puts twemproxy at FOLDER/bin/nutcracker: the one that is installed, or else Debian's package,
# unpacked there. It needs no root.
set -euo pipefail

mkdir -p "$1/bin"
cd "$1"
[[ -x bin/nutcracker ]] && exit

if installed="$(PATH="$PATH:/usr/sbin" command -v nutcracker)"; then
  ln -sf "$installed" bin/nutcracker
  exit
fi
if ! command -v apt-get > /dev/null; then
  echo "Install twemproxy, so that nutcracker is on PATH" >&2
  exit 1
fi

mkdir -p lists/partial cache
options=(-qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
apt-get "${options[@]}" update
apt-get "${options[@]}" download nutcracker libyaml-0-2
for package in ./*.deb; do
  dpkg --extract "$package" root
done
rm -r lists cache ./*.deb

library="$(find "$PWD/root" -name 'libyaml-0.so.2')"
printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
  "$(dirname "$library")" "$PWD/root/usr/sbin/nutcracker" > bin/nutcracker
chmod +x bin/nutcracker
