//! Every write reaches the real servers as replicas, whole, and reaches tidelock through them.

use tidelock::resp::Frame;

use crate::peer::PeerServer;
use crate::streams::{episode, seeds};
use crate::support::dump::{Order, assert_same, dump};
use crate::support::generator::DATABASES;
use crate::support::replication::*;
use crate::support::{Client, Expect, TestServer};

/// tidelock, a real server that follows it, and a tidelock that follows that.
struct Chain {
    peer: &'static str,
    clients: [Client; 3],
    _servers: (TestServer, PeerServer, TestServer),
}

impl Chain {
    fn start(peer: &'static str) -> Self {
        let middle = PeerServer::start(peer, &["--repl-diskless-sync-delay", "0"]);
        let servers = (TestServer::start(&[]), middle, TestServer::start(&[]));
        let mut clients = [servers.0.connect(), servers.1.connect(), servers.2.connect()];
        follow(&mut clients[1], servers.0.address);
        follow(&mut clients[2], servers.1.address);
        Self { peer, clients, _servers: servers }
    }

    #[track_caller]
    fn assert_in_step(&mut self, context: &str) {
        let [primary, middle, last] = &mut self.clients;
        let context = format!("{}, {context}", self.peer);
        catch_up(middle, primary);
        let errors = middle.run("INFO errorstats").text();
        assert_eq!(middle.info("unexpected_error_replies"), "0", "{context}: {errors}");
        assert_eq!(middle.info("total_error_replies"), "0", "{context}: {errors}");
        let read = |client: &mut Client| match self.peer {
            "redis" => all_data(client),
            peer => older_data(client, peer == "valkey"),
        };
        assert_same(&read(primary), &read(middle), &context);
        catch_up(last, primary);
        assert_same(&all_data(primary), &all_data(last), &context);
        assert_eq!([primary.info("sync_full"), middle.info("sync_full")], ["1", "1"]);
    }
}

/// All that Redis 7.2 and Valkey can hold.
fn older_data(client: &mut Client, has_field_expiry: bool) -> Vec<String> {
    dump(DATABASES, Order::Sorted, |args| match args {
        [b"XINFO", _, key, ..] => older_stream(client, key),
        [b"HPEXPIRETIME", ..] if !has_field_expiry => Frame::Null,
        _ => client.call(args),
    })
}

fn older_stream(client: &mut Client, key: &[u8]) -> Frame {
    let list = |frame: &Frame| frame.items().unwrap().to_vec();
    let field = |frame: &Frame, name: &str| {
        let items = list(frame);
        items.chunks(2).find(|pair| pair[0].text() == name).unwrap()[1].clone()
    };
    let stream = client.call(&[b"XINFO", &b"STREAM"[..], key, b"FULL", b"COUNT", b"0"]);
    let mut parts =
        ["entries", "last-generated-id", "entries-added"].map(|name| field(&stream, name)).to_vec();
    let ids: Vec<_> = list(&parts[0]).iter().map(|entry| list(entry).remove(0)).collect();
    for group in list(&field(&stream, "groups")) {
        parts.extend(["name", "last-delivered-id"].map(|name| field(&group, name)));
        // There a released entry belongs to the consumer "", or is dropped if it has been deleted.
        let pending = list(&field(&group, "pending"));
        parts.extend(pending.into_iter().filter(|entry| ids.contains(&list(entry)[0])));
        let consumers = list(&field(&group, "consumers"));
        parts.extend(
            consumers.iter().map(|it| field(it, "name")).filter(|name| !name.text().is_empty()),
        );
    }
    Frame::Array(parts)
}

const PEERS: [&str; 3] = ["redis-7.2", "redis", "valkey"];

#[test]
fn random_writes_of_every_kind_arrive() {
    for peer in PEERS {
        let mut chain = Chain::start(peer);
        for seed in seeds().step_by(5) {
            write_at_random(&mut chain.clients[0], seed, 800);
            chain.assert_in_step(&format!("seed {seed}"));
        }
    }
}

#[test]
fn stream_writes_arrive_with_the_rest_of_their_transaction() {
    for peer in PEERS {
        let mut chain = Chain::start(peer);
        for seed in seeds() {
            let primary = &mut chain.clients[0];
            for unit in episode(seed).chunks(3) {
                primary.run("MULTI").assert_ok();
                primary.run("INCR units");
                unit.iter().for_each(|request| drop(primary.call(request)));
                primary.run("EXEC");
            }
            chain.assert_in_step(&format!("seed {seed}"));
        }
    }
}

#[test]
fn each_write_that_older_servers_lack_arrives() {
    let mut lines = Vec::from(
        [
            "SCRIPT LOAD \"#!lua flags=rollback\\nreturn 1\"",
            "MSET a abcdef b xyz c 0123456789",
            "ZADD y 1 one 2 two",
            "ZADD z 5 two 6 six",
            "ZUNIONSTORE union 2 y z WEIGHTS 0.1 0.2 AGGREGATE COUNT",
            "ZINTERSTORE y 2 y z AGGREGATE COUNT",
            "XADD s 1-1 f v",
            "XADD s 2-1 f v",
            "XADD s 3-1 f v",
            "XGROUP CREATE s g 0",
            "XREADGROUP GROUP g ann STREAMS s >",
            "XNACK s g FAIL IDS 1 1-1",
            "XACK s g 2-1 3-1",
            "XTRIM s MAXLEN 0 ACKED",
            "XSETID s 2-0",
            "XADD s 2-5 f v",
            "XCFGSET s IDMP-MAXSIZE 5",
            "XADD s IDMP producer message * f v",
            "XADD s IDMPAUTO producer * f v",
        ]
        .map(String::from),
    );
    for operator in ["DIFF", "DIFF1", "ANDOR", "ONE"] {
        for sources in ["a b", "b a c", "a none", "none a", "c none b", "d a", "a d b"] {
            lines.push(format!("BITOP {operator} d {sources}"));
            lines.push(format!("COPY d d{}", lines.len()));
        }
    }
    for peer in PEERS {
        let mut chain = Chain::start(peer);
        for line in &lines {
            assert!(!matches!(chain.clients[0].run(line), Frame::Error(_)), "{line}");
        }
        chain.assert_in_step("fixed writes");
    }
}
