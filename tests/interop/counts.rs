//! The counts that tools read from INFO, beside Redis's after the same requests.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::SocketAddr;

use crate::differential::{converse, start_servers};
use crate::peer::PeerServer;
use crate::support::{Client, Expect, TestServer, wait_until};

const FIELDS: [&str; 8] = [
    "blocked_clients",
    "clients_in_timeout_table",
    "total_blocking_keys",
    "total_watched_keys",
    "total_error_replies",
    "rdb_changes_since_last_save",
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

fn change_count(client: &mut Client) -> u64 {
    let info = client.run("INFO persistence").text();
    let (_, rest) = info.split_once("rdb_changes_since_last_save:").unwrap();
    rest.lines().next().unwrap().parse().unwrap()
}

#[test]
fn each_random_command_counts_as_many_changes_as_on_redis() {
    let (mut before, mut differences) = ([0; 2], BTreeMap::new());
    let (ours, theirs) = start_servers();
    // A flush counts the expired keys that are still there, which is a matter of timing. Each
    // conversation starts with one, and any EXEC after a request for one may run it.
    let (is_first_step, mut may_have_queued_flush) = (Cell::new(true), false);
    let compare = |clients: &mut [Client; 2], request: &str| {
        let after = clients.each_mut().map(change_count);
        let [ours, theirs] = [0, 1].map(|at| after[at] - before[at]);
        let (is_first, flushes) = (is_first_step.take(), request.contains("\"flush"));
        may_have_queued_flush = flushes || may_have_queued_flush && !is_first;
        let may_flush =
            is_first || flushes || may_have_queued_flush && request.ends_with("\"EXEC\"");
        if ours != theirs && !may_flush {
            let report = format!("{ours} here and {theirs} on Redis: {request:.300}");
            differences.entry(format!("{:.10}", &request[3..])).or_insert(report);
        }
        before = after;
    };
    let start_conversation = |_| {
        is_first_step.set(true);
        None
    };
    converse(12_000, || [ours.connect(), theirs.connect()], start_conversation, compare);
    assert!(before[1] > 1000, "the commands hardly changed anything");
    assert!(differences.is_empty(), "{}", Vec::from_iter(differences.into_values()).join("\n"));
}

#[test]
fn scripts_libraries_and_expired_keys_count_as_many_changes_as_on_redis() {
    on_both(|address| {
        let mut client = Client::connect(address);
        let library = "#!lua name=shop\nredis.register_function('pay', function() return 1 end)";
        client.call(&["FUNCTION", "LOAD", library]).assert_is("\"shop\"");
        let payload = client.run("FUNCTION DUMP");
        let mut seen = vec![change_count(&mut client)];
        for policy in ["FLUSH", "REPLACE"] {
            let payload = payload.as_bytes().unwrap();
            client.call(&[&b"FUNCTION"[..], b"RESTORE", payload, policy.as_bytes()]).assert_ok();
            seen.push(change_count(&mut client));
        }
        let lines = "FUNCTION DELETE shop; FUNCTION FLUSH; SCRIPT LOAD return; SCRIPT FLUSH; \
            MSET a 1 b 2; FLUSHDB; SET a 1; SWAPDB 0 1; SET a 1; FLUSHALL; \
            SET brief 1 PX 1; HSETEX fields PX 1 FIELDS 2 a 1 b 2";
        for line in lines.split(';') {
            client.run(line);
            seen.push(change_count(&mut client));
        }
        wait_until("they have expired", || client.run("DBSIZE").int() == 0);
        seen.push(change_count(&mut client));
        seen.iter().map(|count| vec![count.to_string()]).collect()
    });
}
