//! `redis-cli --ldb` shows the same here as with Redis, and `tidelock trace` leaves Redis alone.

use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use crate::peer::{PeerServer, program};
use crate::support::{Expect, TestServer};

const SCRIPT: &str = "local limits = {1, 2.5, {name = 'x\\n'}, on = true}
local key = KEYS[1]
local function add(amount)
  local total = redis.call('INCRBY', key, amount)
  redis.debug('total', total, limits)
  return total
end

local sum = 0
for i = 1, 2 do
  sum = sum + add(i * tonumber(ARGV[1])) + math.max(i, 1)
end
repeat
  sum = sum - 1
until sum % 2 == 0
local failed = redis.pcall('LPUSH', key, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
local refused = {redis.pcall('nosuch'), redis.pcall({}), redis.status_reply(1)}
if redis.breakpoint() then
  local text = string.gsub('ab', '.', function(letter)
    return letter:upper()
  end)
  redis.call('SET', 'long', text:rep(200))
  redis.call('GET', 'long')
end
return {sum, redis.call('GET', key), redis.error_reply('MY error')}
";

const SESSIONS: [&str; 2] = [
    "list; list 12 1; whole; break; break 5 14 5 99 x; break; break -14 -7; continue; trace; print; \
     print limits; print KEYS; print ARGV; print nothing; redis get n; redis set n 100; redis nosuch; \
     eval KEYS; eval redis.call('get','n'); eval error('no'); eval key; continue; print total; \
     break 0; maxlen; maxlen 10; unknown; continue; print failed; print refused; continue",
    "step; step; step; step; step; step; abort",
];

fn transcript(address: SocketAddr, mode: &str, script: &std::path::Path, input: &str) -> String {
    let mut child = Command::new(program("redis", "redis-cli"))
        .args(["-p", &address.port().to_string(), mode, "--eval"])
        .arg(script)
        .args(["n", ",", "5"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn sessions_show_what_they_show_on_redis() {
    let (ours, theirs) = (TestServer::start(&[]), PeerServer::start("redis", &[]));
    let script = theirs.dir.path().join("script.lua");
    std::fs::write(&script, SCRIPT).unwrap();
    let steps = "step; ".repeat(32);
    let inputs = [SESSIONS[0], SESSIONS[1], &steps].map(|it| it.replace("; ", "\n") + "\n");
    let sessions = inputs.iter().map(|input| ("--ldb", input));
    for (mode, input) in sessions.chain([("--ldb-sync-mode", &inputs[0])]) {
        let shown = transcript(ours.address, mode, &script, input);
        assert!(shown.contains("Lua debugging session ended"), "{shown}");
        assert_eq!(shown, transcript(theirs.address, mode, &script, input));
        assert_eq!(ours.connect().run("MGET n long"), theirs.connect().run("MGET n long"));
    }
    ours.connect().run("GET n").assert_is(r#""110""#);
}

#[test]
fn trace_refuses_a_server_that_cannot_take_a_run_back() {
    for peer in ["redis", "valkey", "redis-6.2"] {
        let server = PeerServer::start(peer, &[]);
        let script = server.dir.path().join("script.lua");
        std::fs::write(&script, "redis.call('SET', 'k', 1)").unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidelock"));
        let url = format!("redis://{}", server.address);
        let output = command.arg("trace").arg(script).args(["--url", &url]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains("the script was not run"));
        server.connect().run("DBSIZE").assert_is("0");
    }
}
