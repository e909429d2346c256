#!/usr/bin/env bash
# Stands in for `ruby`: it finds the interpreter and its libraries among the unpacked Debian
# packages, or else on the machine. install.sh copies it to bin/ruby beside their usr/.
set -euo pipefail
shopt -s nullglob

usr="$(cd "$(dirname "$0")/../usr" && pwd)"
join() { (IFS=: && echo "$*"); }

LD_LIBRARY_PATH="$(join "$usr"/lib/*-linux-gnu "$usr/lib")"
RUBYLIB="$(join "$usr"/lib/ruby/{vendor_ruby,[0-9]*} "$usr"/lib/*-linux-gnu/ruby/[0-9]*)"
GEM_PATH="$(join {"$usr",/usr}/{share/rubygems-integration,lib/ruby/gems}/*)"
RUBYPATH="$usr/bin"
export LD_LIBRARY_PATH RUBYLIB GEM_PATH RUBYPATH

exec "$(PATH="$usr/bin:/usr/bin" command -v ruby)" "$@"
