#!/usr/bin/env bash
# Installs the client libraries and the linters under target/clients, and prints the lines that
# set up a shell to use them: eval "$(tests/interop/clients/install.sh)".
# It needs Node.js 20, Python 3.11, micromamba and Debian's apt, and changes nothing outside target/.
set -euo pipefail

here="$(cd "$(dirname "$0")" && pwd)"
root="$(cd "$here/../../.." && pwd)/target/clients"

for program in node npm python3 micromamba apt-get; do
  if ! command -v "$program" > /dev/null; then
    echo "The client tests need $program on PATH." >&2
    exit 1
  fi
done

# once FOLDER FILE...: runs install_FOLDER in a new folder, unless those files are as they were.
once() {
  local folder="$root/$1" stamp
  stamp="$(cat "${@:2}" | cksum)"
  [[ -f "$folder/.stamp" && "$(< "$folder/.stamp")" == "$stamp" ]] && return
  rm -rf "$folder"
  mkdir -p "$folder"
  (cd "$folder" && "install_$1" "$1") >&2
  echo "$stamp" > "$folder/.stamp"
}

install_node() {
  cp "$here/$1"/package{,-lock}.json .
  npm ci --ignore-scripts --loglevel error
}

install_python() {
  python3 -m venv .
  bin/pip install --quiet --disable-pip-version-check --requirement "$here/$1/requirements.txt"
}

# What builds, tests and type-checks the wheel, the npm package and the Lua annotations.
install_packages() {
  install_node packages
  install_python packages
  micromamba create --yes --quiet --prefix "$PWD/lua" --channel conda-forge lua-language-server=3.17.1
}

# Sets `apt` to a command with package lists of its own, in the current folder.
prepare_apt() {
  apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache"
    -o "Dir::Cache::Archives=$PWD/cache/archives" -o Debug::NoLocking=1)
  mkdir -p lists/partial cache/archives/partial
  "${apt[@]}" update
}

# Takes only promtool and redis_exporter, which need nothing else.
install_prometheus() {
  prepare_apt
  (cd cache/archives && xargs "${apt[@]}" download < "$here/prometheus.txt")
  for package in cache/archives/*.deb; do
    dpkg-deb --extract "$package" cache/unpacked
  done
  mv cache/unpacked/usr/bin/{promtool,prometheus-redis-exporter} .
  rm -rf lists cache
}

# Unpacks the packages, and whatever they need that the machine lacks. The release fixes versions.
install_debian() {
  prepare_apt
  xargs "${apt[@]}" install --download-only --reinstall --no-install-recommends < "$here/debian.txt"
  # Debian 13 has a later Sidekiq. It and its gems are plain Ruby, so they run on Debian 12 too.
  local mirror
  # shellcheck disable=SC2016 # The format is apt's own.
  mirror="$("${apt[@]}" indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" > cache/13.list
  apt+=(-o "Dir::Etc::SourceList=$PWD/cache/13.list" -o "Dir::Etc::SourceParts=$PWD/lists/partial")
  "${apt[@]}" update
  (cd cache/archives && "${apt[@]}" download ruby-{sidekiq,redis-client,connection-pool,rack,concurrent})
  for package in cache/archives/*.deb; do
    dpkg-deb --extract "$package" .
  done
  rm -rf lists cache
  # One of RuboCop's libraries looks here for its data when it is not installed under /usr.
  ln -s ../../share/ruby-unicode-display-width usr/lib/ruby/data
  mkdir -p bin
  ln -s ../usr/bin/shellcheck bin/shellcheck
  cp "$here/ruby/unpacked.sh" bin/ruby
}

once node "$here"/node/package{,-lock}.json
once python "$here/python/requirements.txt"
once packages "$here"/packages/{package{,-lock}.json,requirements.txt}
once debian "$here"/{debian.txt,ruby/unpacked.sh}
once prometheus "$here/prometheus.txt"

# Node.js looks for packages only in the folders above a module.
rm -f "$root"/node/*.js
cp "$here"/node/*.js "$root/node"

printf 'export %s=%q\n' TIDELOCK_CLIENTS "$root" PATH "$root/python/bin:$root/debian/bin:$PATH"
