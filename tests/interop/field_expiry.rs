//! The expiry times of hash fields, to and from Redis and Valkey.

use crate::files::start_on_copy;
use crate::peer::PeerServer;
use crate::replication::QUIET;
use crate::support::dump::assert_same;
use crate::support::replication::*;
use crate::support::{Client, Expect, TestServer, wait_until};

const PEERS: [&str; 2] = ["redis", "valkey"];

/// Hashes in each form, under names that start with `prefix`.
fn write_fields(client: &mut Client, prefix: &str) {
    let long = "x".repeat(20_000);
    for (form, len, value) in [("small", 5, "7"), ("many", 1500, "7"), ("long", 5, &long)] {
        let key = format!("{prefix}:{form}");
        let pairs = String::from_iter((0..len).map(|field| format!(" f{field} {value}")));
        client.run(&format!("HSETEX {key} EX 9000 FIELDS {len}{pairs}")).assert_is("1");
        client
            .run(&format!("HPEXPIREAT {key} 9000000000000 GT FIELDS 2 f1 f2"))
            .assert_is("[1, 1]");
        client.run(&format!("HGETEX {key} PERSIST FIELDS 1 f2"));
        client.run(&format!("HSET {key} f3 1")).assert_is("0");
        client.run(&format!("HSETEX {key} KEEPTTL FIELDS 1 f4 1")).assert_is("1");
        client.run(&format!("HINCRBY {key} f4 1")).assert_is("2");
        client.run(&format!("HINCRBYFLOAT {key} f4 0.5")).assert_is(r#""2.5""#);
    }
}

/// A full sync, then the stream, then a field and a whole hash that expire on the primary.
fn assert_replicates(primary: &mut Client, replica: &mut Client, address: std::net::SocketAddr) {
    write_fields(primary, "synced");
    follow(replica, address);
    assert_in_step(replica, primary);
    write_fields(primary, "streamed");
    primary.run("HPEXPIRE streamed:many 1 FIELDS 1 f9").assert_is("[1]");
    primary.run("HSETEX brief PX 20 FIELDS 1 a 1").assert_is("1");
    wait_until("both have gone", || {
        let lens =
            [primary.run("DBSIZE"), replica.run("DBSIZE"), replica.run("HLEN streamed:many")];
        lens.map(|len| len.int()) == [6, 6, 1499]
    });
    assert_in_step(replica, primary);
}

#[test]
fn times_are_replicated_both_ways() {
    for peer in PEERS {
        let (ours, theirs) = (TestServer::start(&[]), PeerServer::start(peer, &QUIET));
        assert_replicates(&mut ours.connect(), &mut theirs.connect(), ours.address);
        assert_eq!(theirs.connect().info("unexpected_error_replies"), "0", "{peer}");
        let (ours, theirs) = (TestServer::start(&[]), PeerServer::start(peer, &QUIET));
        assert_replicates(&mut theirs.connect(), &mut ours.connect(), theirs.address);
    }
}

#[test]
fn their_files_and_payloads_keep_their_times() {
    for peer in PEERS {
        let source = PeerServer::start(peer, &[]);
        let mut theirs = source.connect();
        write_fields(&mut theirs, "h");
        theirs.run("SAVE").assert_ok();
        let (expected, server) = (all_data(&mut theirs), start_on_copy(&source).unwrap());
        let mut ours = server.connect();
        assert_same(&expected, &all_data(&mut ours), peer);
        let copy = |from: &mut Client, to: &mut Client| {
            for key in [&b"h:small"[..], b"h:many", b"h:long"] {
                let payload = from.call(&[b"DUMP", key]);
                to.call(&[b"RESTORE", key, b"0", payload.as_bytes().unwrap(), b"REPLACE"])
                    .assert_ok();
            }
            assert_same(&expected, &all_data(to), peer);
        };
        copy(&mut theirs, &mut ours);
        if peer == "redis" {
            copy(&mut ours, &mut theirs);
        }
    }
}

#[test]
fn a_time_that_only_valkey_takes_becomes_the_latest_there_is() {
    let (ours, source) = (TestServer::start(&[]), PeerServer::start("valkey", &QUIET));
    let (mut ours, mut theirs) = (ours.connect(), source.connect());
    theirs.run(&format!("HSETEX h PXAT {} FIELDS 1 synced 1", i64::MAX)).assert_is("1");
    follow(&mut ours, source.address);
    theirs.run(&format!("HSETEX h PXAT {} FIELDS 1 streamed 1", i64::MAX)).assert_is("1");
    catch_up(&mut ours, &mut theirs);
    ours.run("HPEXPIRETIME h FIELDS 2 synced streamed")
        .assert_is("[70368744177663, 70368744177663]");
}
