//! Client tracking, beyond the conversations in tests/cases/tracking.cases.

use std::time::Duration;

use tidelock::commands::Args;
use tidelock::commands::flags::{BLOCKING, READONLY, WRITE};
use tidelock::executor::table::{CommandEntry, Handler, table};
use tidelock::resp::Frame;

use crate::support::events::{events, invalidations, listen, pushes, track};
use crate::support::generator::{Generator, Request};
use crate::support::replication::wait_for_field;
use crate::support::{Client, ClockedServer, Expect, TestServer, setting, show, wait_until};

/// A client that keeps each reply to a read until one of its keys is invalidated.
struct CachingClient {
    client: Client,
    cached: Vec<(Request, Vec<Vec<u8>>, Frame)>,
}

impl CachingClient {
    fn call(&mut self, request: &[impl AsRef<[u8]>]) -> Frame {
        self.client.send(request);
        loop {
            let frame = self.client.read();
            let Frame::Push(parts) = frame else { return frame };
            let Some(stale) = parts[1].items() else {
                self.cached.clear();
                continue;
            };
            let is_stale = |key: &Vec<u8>| stale.iter().any(|it| it.as_bytes() == Some(key));
            self.cached.retain(|(_, keys, _)| !keys.iter().any(is_stale));
        }
    }

    fn keep(&mut self, command: &CommandEntry, request: Request, reply: Frame) {
        let args = Vec::from_iter(request.iter().map(Vec::as_slice));
        let positions = command.spec.keys.positions(Args(&args));
        // The others depend on chance, on how a value is stored, or on keys that they do not name.
        let is_repeatable =
            !["rand", "object", "scan", "dump"].iter().any(|it| command.spec.name.contains(it))
                && command.spec.option_reading_any_key(Args(&args)).is_none();
        if command.spec.flags.contains(READONLY)
            && is_repeatable
            && !positions.is_empty()
            && !matches!(reply, Frame::Error(_))
        {
            let keys = positions.iter().map(|&at| request[at].clone()).collect();
            self.cached.push((request, keys, reply));
        }
    }
}

/// The parts of a reply, in an order that does not depend on the server's.
fn contents(reply: &Frame) -> Vec<String> {
    let shown = show(reply);
    let mut parts = Vec::from_iter(shown.split([' ', ',', '[', ']', '{', '}']).map(String::from));
    parts.sort();
    parts
}

#[test]
fn no_cached_reply_goes_stale_under_random_commands() {
    let is_fit = |command: &&CommandEntry| {
        let flags = command.spec.flags;
        matches!(command.handler, Handler::Data(_))
            && flags.intersects(READONLY | WRITE)
            && !flags.contains(BLOCKING)
    };
    let (commands, mut checked) = (Vec::from_iter(table().all().filter(is_fit)), 0);
    let server = ClockedServer::stopped();
    for seed in 0..setting("TIDELOCK_STEPS", 3000) / 100 {
        let mut generator = Generator::new(seed, server.clock.now_millis());
        generator.mistake_odds = 0;
        let group = generator.rng.choice(&commands).unwrap().group;
        let (options, max_keys) = [("", "0"), ("BCAST", "0"), ("OPTOUT", "2")][seed as usize % 3];
        let (mut other, client) = (server.connect(), track(server.connect(), options));
        other.run("HELLO 3");
        other.call(&["CONFIG", "SET", "tracking-table-max-keys", max_keys]).assert_ok();
        let mut caching = CachingClient { client, cached: Vec::new() };
        for _ in 0..100 {
            let mut pick = || loop {
                let command = *generator.rng.choice(&commands).unwrap();
                if command.group == group || generator.rng.u32(..40) == 0 {
                    break (command, generator.request_in(command, group));
                }
            };
            let (written, unit) = (pick().1, [pick(), pick(), pick()]);
            other.call(&written);
            caching.call([&["MULTI"][..], &["MULTI", "ROLLBACK"]][generator.rng.usize(..2)]);
            unit.iter().for_each(|(_, request)| drop(caching.call(request)));
            let replies = caching.call(&["EXEC"]);
            for ((command, request), reply) in
                unit.into_iter().zip(replies.items().unwrap_or_default())
            {
                caching.keep(command, request, reply.clone());
            }
            caching.call(&["PING"]);
            for (request, _, reply) in caching.cached.iter().rev().take(8) {
                let line = request.join(&b' ').escape_ascii().to_string();
                assert_eq!(contents(reply), contents(&other.call(request)), "seed {seed}: {line}");
                checked += 1;
            }
        }
    }
    assert!(checked > 1000, "only {checked} replies stayed in the cache");
}

#[test]
fn a_rolled_back_write_invalidates_nothing_and_the_key_stays_tracked() {
    let server = TestServer::start(&[]);
    let (mut writer, mut reader) = (server.connect(), track(server.connect(), ""));
    let mut broadcast = track(server.connect(), "BCAST");
    reader.run("GET a");
    let script = "#!lua flags=rollback\nredis.call('SET', 'a', 1) redis.call('FLUSHALL') error()";
    writer.call(&["EVAL", script, "0"]).assert_error_contains("script");
    assert_eq!([invalidations(&mut reader), invalidations(&mut broadcast)], ["", ""]);
    writer.run("SET a 1");
    assert_eq!([invalidations(&mut reader), invalidations(&mut broadcast)], [r#"["a"]"#; 2]);
}

#[test]
fn a_rolled_back_transaction_leaves_tracking_as_it_was() {
    let server = TestServer::start(&[]);
    let mut client = track(server.connect(), "BCAST PREFIX a");
    for line in ["MULTI ROLLBACK", "CLIENT TRACKING OFF", "SET x y", "INCR x"] {
        client.run(line);
    }
    client.run("EXEC").assert_error_contains("rolled back");
    server.connect().run("MSET a 1 b 1");
    assert_eq!(invalidations(&mut client), r#"nil ["a"]"#);
}

#[test]
fn a_pipeline_gets_each_invalidation_after_the_reply_that_it_is_about() {
    let server = TestServer::start(&["--tracking-table-max-keys", "1"]);
    let mut client = server.connect();
    client.send_bytes(b"HELLO 3\r\nCLIENT TRACKING ON\r\nGET a\r\nSET a 1\r\nMGET b c\r\nPING\r\n");
    client.read();
    let shown = Vec::from_iter((0..7).map(|_| show(&client.read()))).join(" ");
    let expected = r#"OK nil OK ["invalidate", ["a"]] [nil, nil] ["invalidate", ["b"]] PONG"#;
    assert_eq!(shown.replace("\"c\"", "\"b\""), expected);
}

#[test]
fn swapdb_and_a_change_to_a_consumer_group_invalidate_too() {
    let server = TestServer::start(&[]);
    let (mut writer, mut reader) = (server.connect(), track(server.connect(), ""));
    writer.run("XADD s 1-1 a b");
    writer.run("XGROUP CREATE s g 0");
    reader.run("XPENDING s g");
    writer.run("XREADGROUP GROUP g c STREAMS s >");
    writer.run("SWAPDB 0 1");
    assert_eq!(invalidations(&mut reader), r#"["s"] nil"#);
}

#[test]
fn noloop_does_not_hide_an_expiry_that_the_client_s_own_command_found() {
    let server = ClockedServer::stopped();
    for options in ["NOLOOP", "NOLOOP BCAST"] {
        let mut client = track(server.connect(), options);
        client.run("SET a 1 PX 1").assert_ok();
        client.run("GET a");
        server.clock.jump(Duration::from_millis(2));
        client.send(&["EXISTS", "a"]);
        // Active expiry may have been first.
        let mut frames = [show(&client.read()), show(&client.read())];
        frames.sort();
        assert_eq!(frames, ["0", r#"["invalidate", ["a"]]"#]);
    }
}

#[test]
fn expired_fields_and_evicted_keys_are_invalidated_and_reported() {
    let server = ClockedServer::stopped();
    let (mut client, mut listener) =
        (track(server.connect(), "NOLOOP"), listen(server.connect(), "Ehe"));
    client.run("HSET h kept 1");
    client.run("HSETEX h PX 1 FIELDS 1 brief 1");
    client.run("HGET h brief");
    server.clock.jump(Duration::from_millis(2));
    client.send(&["HEXISTS", "h", "brief"]);
    let mut frames = [show(&client.read()), show(&client.read())];
    frames.sort();
    assert_eq!(frames, ["0", r#"["invalidate", ["h"]]"#]);

    client.run("HGET h kept");
    let mut admin = server.connect();
    admin.run("CONFIG SET maxmemory-policy allkeys-random maxmemory 1").assert_ok();
    admin.run("SET a 1").assert_error_contains("OOM");
    admin.run("CONFIG SET maxmemory 0").assert_ok();
    assert_eq!(invalidations(&mut client), r#"["h"]"#);
    assert_eq!(events(&mut listener), "hset h, hset h, hexpire h, hexpired h, evicted h");
}

#[test]
fn a_key_is_invalidated_by_a_write_after_a_read_in_the_same_unit() {
    let server = TestServer::start(&[]);
    let mut client = track(server.connect(), "");
    let script = "local k = KEYS[1] redis.call('RPUSH', k, 1) redis.call('LLEN', k) redis.call('RPUSH', k, 1)";
    for key in ["list", ""] {
        client.call(&["RPUSH", key, "1"]);
        client.call(&["EVAL", script, "1", key]);
        assert_eq!(invalidations(&mut client), format!("[{key:?}]"));
    }
}

#[test]
fn a_read_that_had_to_wait_is_tracked() {
    let server = TestServer::start(&[]);
    let (mut writer, mut reader) = (server.connect(), track(server.connect(), ""));
    reader.send(&["XREAD", "BLOCK", "0", "STREAMS", "s", "0"]);
    wait_for_field(&mut writer, "blocked_clients", "1");
    writer.run("XADD s 1-1 a b");
    reader.read().assert_is(r#"["invalidate", ["s"]]"#);
    reader.read().assert_is(r#"{"s": [["1-1", ["a", "b"]]]}"#);
    writer.run("XADD s 2-1 a b");
    assert_eq!(invalidations(&mut reader), r#"["s"]"#);
}

#[test]
fn invalidations_can_go_to_another_connection_until_it_leaves() {
    let server = TestServer::start(&[]);
    let (mut writer, mut target) = (server.connect(), server.connect());
    let id = target.run("CLIENT ID").int();
    target.run("SUBSCRIBE __redis__:invalidate");
    let mut reader = track(server.connect(), &format!("REDIRECT {id}"));
    assert_eq!(reader.run("CLIENT GETREDIR").int(), id);
    reader.run("GET a");
    writer.run("SET a 1");
    writer.run("FLUSHALL");
    target.read().assert_is(r#"["message", "__redis__:invalidate", ["a"]]"#);
    target.read().assert_is(r#"["message", "__redis__:invalidate", nil]"#);
    assert!(pushes(&mut reader).is_empty());

    target.run("QUIT");
    target.assert_closed();
    wait_until("the server has forgotten the target", || {
        writer.run("PUBSUB NUMSUB __redis__:invalidate").items().unwrap()[1].int() == 0
    });
    reader.run("GET a");
    writer.run("SET a 2");
    reader.read().assert_is(&format!(r#"["tracking-redir-broken", {id}]"#));
    assert!(show(&reader.run("CLIENT TRACKINGINFO")).contains(r#"["on", "broken_redirect"]"#));
    let line = reader.run("CLIENT INFO").text();
    assert!(line.contains(" flags=tR ") && line.contains(&format!(" redir={id} ")), "{line}");
}

#[test]
fn no_invalidation_names_a_key_that_the_user_may_not_read() {
    let server = TestServer::start(&[]);
    let mut admin = server.connect();
    admin.run("ACL SETUSER shop on nopass +@all &* ~stock:* ~cart:* %W~log:*").assert_ok();
    let as_shop = || {
        let mut client = server.connect();
        client.run("HELLO 3 AUTH shop any");
        client
    };
    let (mut broadcast, mut reader, mut target) =
        (track(as_shop(), "BCAST"), track(as_shop(), ""), as_shop());
    admin.run("MSET wallet:1 1 stock:1 1 log:1 1");
    admin.run("DEL wallet:1");
    assert_eq!(invalidations(&mut broadcast), r#"["stock:1"]"#);

    // A key that was cached while it could be read goes with the whole cache.
    reader.run("GET cart:1");
    admin.run("ACL SETUSER shop resetkeys ~stock:*").assert_ok();
    admin.run("SET cart:1 1");
    admin.run("SET cart:1 2");
    assert_eq!([invalidations(&mut broadcast), invalidations(&mut reader)], ["nil"; 2]);

    let id = target.run("CLIENT ID").int();
    let _redirecting = track(server.connect(), &format!("BCAST REDIRECT {id}"));
    admin.run("SET wallet:1 1");
    admin.run("SET stock:1 1");
    assert_eq!(invalidations(&mut target), r#"nil ["stock:1"]"#);
}

#[test]
fn the_table_keeps_within_its_limits_and_tells_of_each_key_that_it_drops() {
    let server = TestServer::start(&["--tracking-table-max-keys", "100"]);
    let (mut admin, mut reader) = (server.connect(), track(server.connect(), ""));
    let script = "for i = 1, 300 do redis.call('GET', i) end";
    reader.call(&["EVAL", script, "0"]);
    assert_eq!(pushes(&mut reader).len(), 200);
    let counts = ["tracking_clients", "tracking_total_keys", "tracking_total_items"];
    assert_eq!(counts.map(|field| admin.info(field)), ["1", "100", "100"]);
    admin.run("CONFIG SET tracking-table-max-keys 10").assert_ok();
    wait_for_field(&mut admin, "tracking_total_keys", "10");
    assert_eq!(pushes(&mut reader).len(), 90);

    // Clients that come and go do not pile up under a key that never changes.
    reader.run("FLUSHALL");
    for _ in 0..50 {
        let mut visitor = track(server.connect(), "");
        visitor.run("GET constant");
        visitor.run("CLIENT TRACKING OFF");
    }
    assert!(admin.info("tracking_total_items").parse::<u32>().unwrap() <= 2);
    drop(reader);
    wait_for_field(&mut admin, "tracking_total_keys", "0");
}

#[test]
fn prefixes_are_counted_limited_and_dropped_with_their_client() {
    let server = TestServer::start(&[]);
    let (mut admin, mut client) =
        (server.connect(), track(server.connect(), "BCAST PREFIX a PREFIX b"));
    let mut other = track(server.connect(), "BCAST PREFIX a PREFIX c1");
    assert_eq!(admin.info("tracking_total_prefixes"), "3");
    assert!(client.run("CLIENT INFO").text().contains(" flags=tB "));
    let many = String::from_iter((1000..2023).map(|number| format!(" PREFIX {number}")));
    for prefixes in [many, format!(" PREFIX {}", "x".repeat(4097))] {
        client.run(&format!("CLIENT TRACKING ON BCAST{prefixes}")).assert_error_contains("at most");
    }
    drop(client);
    wait_for_field(&mut admin, "tracking_total_prefixes", "2");
    admin.run("MSET a1 1 b1 1 c 1 c12 1");
    assert_eq!(invalidations(&mut other), r#"["a1"] ["c12"]"#);
}
