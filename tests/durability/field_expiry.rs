//! The expiry times of hash fields in the log, in snapshots and in the history.

use std::fs;
use std::path::Path;

use crate::history::{next_number, server_on, tool};
use crate::support::dump::{Order, assert_same, dump};
use crate::support::folder::contents;
use crate::support::{Client, Expect, TestServer};

fn data(client: &mut Client, order: Order) -> Vec<String> {
    dump(1, order, |args| client.call(args))
}

fn version_of_snapshot(server: &TestServer) -> Vec<u8> {
    server.connect().run("SAVE").assert_ok();
    contents(&server.dir())["dump.rdb"][..9].into()
}

#[test]
fn times_outlast_a_crash_in_the_log_and_in_a_snapshot() {
    let mut server = TestServer::start_durable(&["--save", ""]);
    let mut client = server.connect();
    let pairs = String::from_iter((0..1100).map(|field| format!(" f{field} v")));
    client.run(&format!("HSETEX large EX 9000 FIELDS 1100{pairs}")).assert_is("1");
    for line in [
        "HPERSIST large FIELDS 1 f7",
        "HSET small a 1 b 2 c 3 d 4",
        "HEXPIRE small 9000 FIELDS 3 a c d",
        "HGETEX small EX 8000 FIELDS 1 c",
        "HINCRBY small c 5",
        "HSETEX small KEEPTTL FIELDS 1 c x",
        "COPY small copy",
    ] {
        client.run(line);
    }
    let payload = client.run("DUMP small");
    client.call(&[&b"RESTORE"[..], b"restored", b"0", payload.as_bytes().unwrap()]).assert_ok();
    let expected = data(&mut client, Order::Exact);
    for source in ["the log", "a snapshot"] {
        server = server.crash_and_restart();
        assert_same(&expected, &data(&mut server.connect(), Order::Exact), source);
        assert_eq!(version_of_snapshot(&server), b"REDIS0012");
    }
}

#[test]
fn a_snapshot_or_a_payload_without_times_is_of_version_11() {
    let server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    let version_of_payload = |client: &mut Client| {
        client.run("DUMP h").as_bytes().unwrap().iter().rev().nth(9).copied().unwrap()
    };
    client.run("HSETEX h EX 9000 FIELDS 1 a 1").assert_is("1");
    assert_eq!(version_of_payload(&mut client), 12);
    client.run("HPERSIST h FIELDS 1 a").assert_is("[1]");
    assert_eq!(version_of_payload(&mut client), 11);
    assert_eq!(version_of_snapshot(&server), b"REDIS0011");
}

#[test]
fn the_history_shows_times_and_restore_keeps_them() {
    let server = TestServer::start_durable(&["--save", ""]);
    let mut client = server.connect();
    client.run("HSETEX cart PXAT 9000000000000 FIELDS 1 item 1").assert_is("1");
    let before_mistake = next_number(&server.dir());
    client.run("HPERSIST cart FIELDS 1 item").assert_is("[1]");
    let listed = tool("history", &server.dir(), &["--key", "cart"]).unwrap();
    assert!(listed.contains("db0 HPEXPIREAT cart 9000000000000 FIELDS 1 item\n"), "{listed}");
    assert!(listed.contains("db0 HPERSIST cart FIELDS 1 item\n"), "{listed}");
    let restored = server_on("restore", &server.dir(), &["--before", &before_mistake]);
    restored.connect().run("HPEXPIRETIME cart FIELDS 1 item").assert_is("[9000000000000]");
}

#[test]
fn the_fixture_with_expiring_fields_opens_whole() {
    let fixture =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2-field-expiry");
    let copy = |dir: &Path| {
        contents(&fixture)
            .iter()
            .for_each(|(name, bytes)| fs::write(dir.join(name), bytes).unwrap());
    };
    let server = TestServer::try_start(&[], copy).unwrap();
    let mut client = server.connect();
    for (line, expected) in [
        ("HGETALL cart", r#"["pear", "2", "apple", "6", "owner", "ann"]"#),
        (
            "HPEXPIRETIME cart FIELDS 4 apple pear owner gone",
            "[9000000000002, 9000000000001, -1, -2]",
        ),
        ("HLEN sessions", "600"),
        ("HPEXPIRETIME sessions FIELDS 3 s0 s1 s599", "[-1, 9000000000001, 9000000000599]"),
        ("HPEXPIRETIME logged FIELDS 1 a", "[9000000000003]"),
        ("EXISTS lapsed", "0"),
    ] {
        client.run(line).assert_is(expected);
    }
}
