//! Whatever the CONFIG REWRITE of a real server has written starts tidelock.

use tidelock::config::{Meaning, Setting};
use tidelock::resp::Frame;

use crate::peer::PeerServer;
use crate::support::from_file::start_from_file;
use crate::support::{Client, Expect, TestServer, show};

const PEERS: [&str; 4] = ["redis-6.2", "redis-7.2", "redis", "valkey"];

/// Values that people often change. Each server takes those that it knows.
#[rustfmt::skip]
const CHANGES: &[(&str, &str)] = &[
    ("maxmemory", "3gb"), ("maxmemory-policy", "volatile-lru"), ("maxmemory-samples", "10"),
    ("maxmemory-clients", "10%"), ("lfu-decay-time", "5"), ("active-defrag-cycle-max", "50"),
    ("appendfsync", "no"), ("save", "900 1 60 1000"), ("aof-timestamp-enabled", "yes"),
    ("aof-load-truncated", "no"), ("auto-aof-rewrite-min-size", "1gb"), ("rdbcompression", "no"),
    ("timeout", "300"), ("tcp-keepalive", "60"), ("maxclients", "500"), ("hz", "100"),
    ("client-output-buffer-limit", "normal 100mb 50mb 30 pubsub 0 0 0"), ("proto-max-bulk-len", "1gb"),
    ("notify-keyspace-events", "Ex"), ("latency-monitor-threshold", "100"),
    ("latency-tracking-info-percentiles", "90 99.99"), ("slowlog-log-slower-than", "-1"),
    ("slowlog-max-len", "1024"), ("slowlog-entry-max-argc", "64"), ("lua-time-limit", "100"),
    ("hash-max-ziplist-entries", "64"), ("zset-max-ziplist-value", "128"), ("list-compress-depth", "2"),
    ("hll-sparse-max-bytes", "12000"), ("stream-idmp-duration", "600"), ("lazyfree-lazy-user-del", "yes"),
    ("masterauth", "two \"words\""), ("masteruser", "replica"), ("replica-read-only", "no"),
    ("replica-serve-stale-data", "no"), ("replica-priority", "10"), ("replica-announced", "no"),
    ("replica-announce-ip", "store-1.internal"), ("repl-backlog-size", "64mb"),
    ("repl-diskless-load", "swapdb"), ("min-replicas-max-lag", "5"), ("bind-source-addr", "127.0.0.1"),
    ("oom-score-adj-values", "100 300 900"), ("oom-score-adj", "yes"), ("shutdown-timeout", "3"),
    ("shutdown-on-sigterm", "nosave now"), ("sanitize-dump-payload", "clients"),
    ("acl-pubsub-default", "allchannels"), ("hide-user-data-from-log", "yes"),
    ("availability-zone", "west-1b"), ("cluster-node-timeout", "5000"), ("requirepass", "s3cret"),
];

fn start(peer: &str) -> PeerServer {
    let flags: &[_] = if peer == "redis-6.2" { &[] } else { &["--enable-debug-command", "yes"] };
    PeerServer::start_with_file(peer, flags)
}

fn value(client: &mut Client, name: &str) -> String {
    show(&client.call(&["CONFIG", "GET", name]))
}

#[test]
fn rewritten_files_start_and_give_the_same_values() {
    for peer in PEERS {
        let source = start(peer);
        let (mut theirs, file) = (source.connect(), source.dir.path().join("redis.conf"));
        let start = || start_from_file(&file).unwrap_or_else(|said| panic!("{peer}: {said}"));
        theirs.run("CONFIG REWRITE").assert_ok();
        start().0.connect().run("SET key value").assert_ok();

        // A value that is the server's own default is not written.
        let takes = |(name, new): &&(&str, &str)| {
            let before = value(&mut theirs, name);
            theirs.call(&["CONFIG", "SET", name, new]);
            value(&mut theirs, name) != before
        };
        let changed = Vec::from_iter(CHANGES.iter().filter(takes));
        assert!(changed.len() > 35, "{peer} took {changed:?}");
        let rules = "on >one ~shop:* resetchannels &orders +@read +@geo -keys +client|id";
        theirs.run(&format!("ACL SETUSER shop {rules}")).assert_ok();
        // The second of these writes every setting, the hidden ones too.
        for rewrite in ["CONFIG REWRITE", "DEBUG CONFIG-REWRITE-FORCE-ALL"] {
            theirs.run(rewrite).assert_ok();
            let (server, _dir) = start();
            let mut ours = server.connect();
            ours.run("AUTH s3cret").assert_ok();
            for (name, _) in changed.iter().filter(|(name, _)| *name != "requirepass") {
                assert_eq!(value(&mut ours, name), value(&mut theirs, name), "{peer}");
            }
            ours.run("AUTH shop one").assert_ok();
            ours.run("GET other").assert_error_contains("NOPERM");
        }
    }
}

#[test]
fn every_name_that_a_server_lists_is_a_setting_here() {
    for peer in PEERS {
        let listed = start(peer).connect().run("CONFIG GET *");
        for [name, value] in listed.items().unwrap().as_chunks().0 {
            let (name, value) = (name.text(), value.as_bytes().unwrap_or_default());
            let setting =
                Setting::find(name.as_bytes()).unwrap_or_else(|| panic!("{peer}: {name}"));
            assert_eq!(setting.set(&mut Default::default(), value), Ok(()), "{peer}: {name}");
            if let (Meaning::Hint { default, .. }, "redis") = (setting.meaning, peer) {
                assert_eq!(default.as_bytes(), value, "{name}");
            }
        }
    }
}

#[test]
fn a_user_line_may_name_any_command_of_any_server() {
    let (server, mut unknown) = (TestServer::start(&[]), Vec::new());
    let mut ours = server.connect();
    for peer in PEERS {
        let source = start(peer);
        let mut theirs = source.connect();
        let mut rules = Vec::new();
        for category in theirs.run("ACL CAT").items().unwrap().iter().map(Frame::text) {
            let commands = theirs.call(&["ACL", "CAT", &category]);
            rules.extend(commands.items().unwrap().iter().map(|name| format!("-{}", name.text())));
            rules.push(format!("-@{category}"));
        }
        let is_refused =
            |rule: &String| show(&ours.call(&["ACL", "SETUSER", "u", "reset", rule])) != "OK";
        unknown.extend(rules.into_iter().filter(is_refused));
    }
    unknown.sort();
    unknown.dedup();
    assert!(unknown.is_empty(), "{unknown:?}");
}
