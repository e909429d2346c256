//! The counts that tools read from INFO, beside Redis's after the same requests.

use std::net::SocketAddr;

use crate::peer::PeerServer;
use crate::support::{Client, Expect, TestServer, wait_until};

const FIELDS: [&str; 7] = [
    "blocked_clients",
    "clients_in_timeout_table",
    "total_blocking_keys",
    "total_watched_keys",
    "total_error_replies",
    "errorstat_",
    "cmdstat_",
];

/// INFO is called as often as it takes. Redis also counts a blocked client's error as a failure of
/// the CLIENT UNBLOCK that caused it, though that has succeeded.
const LEFT_OUT: [&str; 2] = ["cmdstat_info", "cmdstat_client|unblock"];

/// Without times.
fn counts(client: &mut Client) -> Vec<String> {
    let info = client.run("INFO everything").text();
    let is_wanted = |line: &&str| {
        let is_among = |fields: &[&str]| fields.iter().any(|field| line.starts_with(field));
        is_among(&FIELDS) && !is_among(&LEFT_OUT)
    };
    let without_times = |line: &str| {
        let is_count = |part: &&str| !part.starts_with("usec") && !part.starts_with("slowlog");
        Vec::from_iter(line.split(',').filter(is_count)).join(",")
    };
    let mut lines = Vec::from_iter(info.lines().filter(is_wanted).map(without_times));
    lines.sort();
    lines
}

/// Gives what `story` gives on each server, once they are seen to agree.
#[track_caller]
fn on_both(story: impl Fn(SocketAddr) -> Vec<Vec<String>>) -> Vec<Vec<String>> {
    let (ours, theirs) = (TestServer::start(&[]), PeerServer::start("redis", &[]));
    let [ours, theirs] = [ours.address, theirs.address].map(|address| {
        Client::connect(address).run("CONFIG RESETSTAT").assert_ok();
        story(address)
    });
    for (step, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
        assert_eq!(ours, theirs, "step {step}");
    }
    ours
}

#[test]
fn a_blocked_command_is_counted_when_its_wait_ends() {
    let seen = on_both(|address| {
        let (mut other, mut seen) = (Client::connect(address), Vec::new());
        other.run("XGROUP CREATE stream group $ MKSTREAM").assert_ok();
        other.run("ACL SETUSER app on nopass ~* +@all").assert_ok();
        for (blocking, ending) in [
            ("BLPOP a b a 0", "RPUSH a 1"),
            ("BLPOP a 1000", "CLIENT UNBLOCK {id}"),
            ("BZPOPMIN a b 0", "CLIENT UNBLOCK {id} ERROR"),
            ("WAIT 1 1000000", "CLIENT UNBLOCK {id}"),
            ("BLMOVE from text LEFT LEFT 0", "SET text x; RPUSH from 1"),
            (
                "XREAD BLOCK 0 STREAMS stream 5-5",
                "XADD stream 1-1 a b; XADD stream 6-6 a b; XGROUP SETID stream group $",
            ),
            ("XREADGROUP GROUP group c BLOCK 0 STREAMS stream >", "DEL stream"),
            ("BLPOP a 0", "CLIENT KILL ID {id}"),
            ("BRPOP a 0", "ACL SETUSER app -brpop; RPUSH a 1"),
        ] {
            let mut client = Client::connect(address);
            client.run("AUTH app any").assert_ok();
            let id = client.run("CLIENT ID").int().to_string();
            client.send_bytes(format!("{blocking}\r\n").as_bytes());
            wait_until("it is blocked", || other.info("blocked_clients") == "1");
            seen.push(counts(&mut other));
            ending.replace("{id}", &id).split(';').for_each(|line| _ = other.run(line));
            wait_until("its wait is over", || other.info("blocked_clients") == "0");
            seen.push(counts(&mut other));
        }
        other.run("BLPOP none 0.001").assert_is("nil");
        seen.push(counts(&mut other));
        seen
    });
    assert!(seen[0].contains(&"total_blocking_keys:2".into()));
    assert!(seen[5].contains(&"cmdstat_bzpopmin:calls=1,rejected_calls=0,failed_calls=1".into()));
}

#[test]
fn watched_keys_are_counted_once_each() {
    let seen = on_both(|address| {
        let mut clients = [(); 2].map(|()| Client::connect(address));
        let steps =
            [(0, "WATCH a b a"), (1, "WATCH b c"), (0, "UNWATCH"), (1, "MULTI"), (1, "EXEC")];
        Vec::from(steps.map(|(at, line)| {
            clients[at].run(line);
            counts(&mut clients[0])
        }))
    });
    assert!(seen[1].contains(&"total_watched_keys:3".into()));
}

#[test]
fn a_script_s_error_is_counted_again_only_if_the_script_made_it() {
    on_both(|address| {
        let mut client = Client::connect(address);
        client.run("SET k v").assert_ok();
        let scripts = [
            "redis.call('LPOP', 'k')",
            "return redis.pcall('LPOP', 'k')",
            "error(redis.pcall('LPOP', 'k'))",
            "redis.pcall('LPOP', 'k') return 1",
            "return {err = redis.pcall('LPOP', 'k').err}",
            "local _, text = pcall(redis.call, 'LPOP', 'k') error(text)",
            "local first = redis.pcall('LPOP', 'k') redis.pcall('INCR', 'k') return first",
            "return redis.pcall('INCR')",
            "redis.call('NOTHING')",
            "redis.call()",
        ];
        Vec::from(scripts.map(|script| {
            client.call(&["EVAL", script, "0"]);
            counts(&mut client)
        }))
    });
}
