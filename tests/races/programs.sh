#!/usr/bin/env bash
# Small programs for `tidelock explore`: programs.sh NAME [VARIANT]. Each client is a child process.
# shellcheck disable=SC2317 # The functions are called by name.

variant="${2-}"

connect() {
  exec 3<> "/dev/tcp/$REDIS_HOST/$REDIS_PORT"
  call CLIENT SETNAME "$1"
}

# Sets $reply to the next reply, or to the last item of an array. Fails if the connection is gone.
receive() {
  local line count
  read -r line <&3 || return
  line="${line%$'\r'}"
  reply="${line:1}"
  case "$line" in
    '$-1' | '*-1') reply=nil ;;
    '$'*) read -r reply <&3 && reply="${reply%$'\r'}" ;;
    '*'*) for ((count = ${line:1}; count > 0; count--)); do receive; done ;;
  esac
}

call() {
  printf '%s\r\n' "$*" >&3 && receive
}

# Runs `$1 NAME` for each name at once, and fails if one of them does.
clients() {
  local name pid pids=() status=0
  for name in "${@:2}"; do
    (connect "$name" && "$1" "$name") &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || status=1; done
  return $status
}

expect() {
  connect judge && call "${@:2}"
  [[ "$reply" == "$1" ]] || { echo "${*:2} gave $reply" && exit 1; }
}

add_unprotected() { call GET n && call SET n $((${reply/nil/0} + 1)); }
add_late() { [[ $1 == a ]] || sleep 0.03; add_unprotected; }
add_watched() {
  reply=nil
  while [[ $reply == nil ]]; do
    call WATCH n && call GET n
    printf 'MULTI\r\nSET n %d\r\nEXEC\r\n' $((${reply/nil/0} + 1)) >&3
    receive && receive && receive
  done
}
add_locked() {
  until call SET lock "$1" NX && [[ $reply == OK ]]; do :; done
  add_unprotected && call DEL lock
}
add_in_two_scripts() {
  call EVAL "\"return redis.call('GET','n')\"" 0
  call EVAL "\"redis.call('SET','n',ARGV[1])\"" 0 $((${reply/nil/0} + 1))
}
counter() { clients "add_$variant" a b && expect 2 GET n; }

own_keys() { call INCR "own:$1" && call HSET shared "$1" 1 && call GET constant; }
append() { call APPEND order "$1"; }
independent() { echo run >> runs && clients own_keys a b c; }
orders() { clients append a b c && connect judge && call GET order && echo "$reply" >> runs; }

book() { call SCARD seats && { ((reply >= 2)) || call SADD seats "$1"; }; }
three_clients() { clients book a b c && expect 2 SCARD seats; }

write_or_read() {
  if [[ $1 == reader ]]; then
    call MGET x y x && local x=$reply && call MGET y && [[ $x == "$reply" || $x == nil ]]
  else
    printf 'SET x 1\r\nSET y 1\r\n' >&3 && receive && receive
  fi
}
pipeline() { clients write_or_read a reader; }

pop_or_push() {
  if [[ $1 == a ]]; then
    call BLPOP jobs 0 && call GET job && [[ $reply == ready ]]
  elif [[ $variant == early ]]; then
    call RPUSH jobs 1 && call SET job ready
  else
    call SET job ready && call RPUSH jobs 1
  fi
}
queue() { clients pop_or_push a b; }

listen_or_tell() {
  if [[ $1 == b ]]; then
    call SET sent 1 && call PUBLISH news sent
  elif [[ $variant == late ]]; then
    call GET sent
    [[ $reply == 1 ]] || { call SUBSCRIBE news && receive; }
  else
    exec 4<&3 && call SUBSCRIBE news && connect a2 && call GET sent
    [[ $reply == 1 ]] || { receive 3<&4 && [[ $reply == sent ]]; }
  fi
}
news() { clients listen_or_tell a b; }

background() { call GET constant && call SET flag 1; }
ends_early() { clients background b & connect a && call GET flag && [[ $reply == nil ]]; }

incr_expire() {
  connect a && call INCR hits && call EXPIRE hits 60
  connect judge && call TTL hits && [[ $reply != -1 ]]
}
retry() {
  until connect a && call INCRBY paid 30; do :; done
  expect 30 GET paid
}
lock_or_unlock() {
  if [[ $1 == b ]]; then
    call SET lock b NX && [[ $reply == nil ]] || echo held > held
  elif call SET lock a NX PX 5000 && [[ $reply == OK && $variant == delex ]]; then
    call DELEX lock IFEQ a
  elif [[ $reply == OK ]] && call GET lock && [[ $reply == a ]]; then
    call DEL lock
  fi
}
unlock() {
  rm -f held && clients lock_or_unlock a b
  [[ ! -f held ]] || expect b GET lock
}
short_lease() { connect a && call SET k 1 PX 1000 && call GET j && expect 1 GET k; }
sleeps_past_expiry() { connect a && call SET k 1 PX 20 && sleep 0.05 && expect nil GET k; }

fails() { clients append a b && echo "always wrong" && exit 3; }
fails_once() { clients append a b && echo run >> runs && [[ $(wc -l < runs) != 2 ]]; }
leaves_children() {
  sleep 600 &
  echo $! >> pids
  setsid sleep 600 &
  echo $! >> pids
  connect a && call GET k
}
hangs() { echo $$ >> pids && sleep 600 & echo $! >> pids; connect a && call BLPOP nothing 0; }

"$@"
