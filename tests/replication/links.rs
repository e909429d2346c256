//! Replication between tidelock servers, and against stand-ins that speak the protocol by hand.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::replication::*;
use crate::support::{Client, Expect, PATIENCE, TestServer, show, wait_until};
use rustix::process::Signal;
use tidelock::durability::rdb::{self, Checksum};
use tidelock::resp::{Frame, words, write_request};
use tidelock::store::Tx;

fn start(flags: &[&str]) -> (TestServer, Client) {
    let server = TestServer::start(flags);
    let client = server.connect();
    (server, client)
}

fn start_replica(primary: &TestServer) -> (TestServer, Client) {
    let (server, mut client) = start(&[]);
    follow(&mut client, primary.address);
    (server, client)
}

/// How many full and partial syncs it has served.
fn syncs(primary: &mut Client) -> [u32; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| primary.info(field).parse().unwrap())
}

/// One end of a replication link, worked by hand.
struct Wire(BufReader<TcpStream>);

impl Wire {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Takes a replica's handshake, and gives its PSYNC.
    fn accept(listener: &TcpListener) -> (Self, String) {
        let mut wire = Self::new(listener.accept().unwrap().0);
        loop {
            match wire.request() {
                request if request.starts_with("PSYNC") => return (wire, request),
                _ => wire.write(b"+OK\r\n"),
            }
        }
    }

    /// Plays a replica up to the end of its snapshot, which it gives.
    fn attach(server: &TestServer) -> (Self, Tx) {
        let mut wire = Self::new(TcpStream::connect(server.address).unwrap());
        wire.send(&["PSYNC ? -1"]);
        assert!(wire.line().starts_with("+FULLRESYNC "));
        let (len, mut tx) = (wire.line()[1..].parse().unwrap(), Tx::new(16, 0));
        assert_eq!(rdb::load((&mut wire.0).take(len), &mut tx).unwrap().len, len);
        (wire, tx)
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    /// Gives how many bytes that was.
    fn send(&mut self, lines: &[&str]) -> usize {
        let mut bytes = Vec::new();
        for line in lines {
            write_request(&mut bytes, &words::split(line.as_bytes()).unwrap());
        }
        self.write(&bytes);
        bytes.len()
    }

    fn line(&mut self) -> String {
        self.0.by_ref().lines().map(Result::unwrap).find(|line| !line.is_empty()).unwrap()
    }

    fn request(&mut self) -> String {
        while self.0.fill_buf().unwrap().first() == Some(&b'\n') {
            self.0.consume(1);
        }
        let request = Frame::read(&mut self.0).unwrap();
        request.items().unwrap().iter().map(Expect::text).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn expect(&mut self, requests: &[&str]) {
        requests.iter().for_each(|expected| assert_eq!(self.request(), *expected));
    }

    /// A full sync at offset 100, with its end marked, one byte at a time.
    fn send_snapshot(&mut self, file: &[u8]) {
        let mark = "m".repeat(40);
        let start = format!("\n\n+FULLRESYNC {} 100\r\n\n$EOF:{mark}\r\n", "a".repeat(40));
        self.0.get_ref().set_nodelay(true).unwrap();
        for byte in [start.as_bytes(), file, mark.as_bytes()].concat() {
            // A replica hangs up as soon as it sees that it cannot load the file.
            let _ = self.0.get_mut().write_all(&[byte]);
        }
    }
}

fn file_of(records: &[u8]) -> Vec<u8> {
    let (file, mut checksum) = ([b"REDIS0011", records].concat(), Checksum::default());
    checksum.update(&file);
    [&file[..], &checksum.trailer()].concat()
}

/// A server that follows a primary which the test plays.
fn start_following_by_hand() -> (TestServer, Client, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (server, mut client) = start(&[]);
    client.run("SET k old").assert_ok();
    point_at(&mut client, listener.local_addr().unwrap());
    (server, client, listener)
}

#[test]
fn a_chain_of_replicas_holds_what_the_primary_holds() {
    let servers = [(); 3].map(|()| TestServer::start_durable(&[]));
    let [mut primary, mut middle, mut last] = servers.each_ref().map(TestServer::connect);
    middle.run("SET doomed 1").assert_ok();
    write_at_random(&mut primary, 1, 200);
    point_at(&mut middle, servers[0].address);
    write_at_random(&mut primary, 2, 300);
    // The last one joins while the stream is in another database.
    ["SELECT 2", "SET far 1"].iter().for_each(|line| primary.run(line).assert_ok());
    catch_up(&mut middle, &mut primary);
    follow(&mut last, servers[1].address);
    write_at_random(&mut primary, 3, 300);
    assert_in_step(&mut middle, &mut primary);
    assert_in_step(&mut last, &mut primary);
    assert_eq!((syncs(&mut primary), syncs(&mut middle)), ([1, 0], [1, 0]));
}

#[test]
fn the_stream_carries_whole_units_and_none_that_was_rolled_back() {
    let (server, mut client) = start(&["--repl-ping-replica-period", "3600"]);
    client.run("SET before 1").assert_ok();
    let (mut wire, snapshot) = Wire::attach(&server);
    assert!(snapshot.peek(b"before").is_some());
    for line in ["MULTI ROLLBACK", "SET lost 1", "PUBLISH news lost", "LPUSH lost x", "EXEC"] {
        client.run(line);
    }
    client.run("INCR n");
    client.call(&[
        "EVAL",
        "redis.call('SELECT', 1) redis.call('SET', 'a', 1) redis.call('PUBLISH', 'news', 'x')",
        "0",
    ]);
    client.run("DEL n");
    client.run("PUBLISH news alone");
    wire.expect(&["SELECT 0", "SET n 1", "MULTI", "SELECT 1", "SET a 1", "PUBLISH news x", "EXEC"]);
    wire.expect(&["SELECT 0", "DEL n", "PUBLISH news alone"]);
}

#[test]
fn a_replica_refuses_writes_and_says_what_it_is() {
    let (server, mut primary) = start(&["--repl-ping-replica-period", "3600"]);
    let (replica_server, mut replica) = start_replica(&server);
    primary.run("SET k v").assert_ok();
    primary.run("WAIT 1 0").assert_is("1");
    replica.run("SET k w").assert_error_contains("READONLY");
    replica.call(&["EVAL", "return redis.call('DEL', 'k')", "0"]).assert_error_contains("READONLY");
    replica.call(&["EVAL", "#!lua\nreturn 1", "0"]).assert_error_contains("READONLY");
    replica.call(&["EVAL", "return redis.call('GET', 'k')", "0"]).assert_is(r#""v""#);
    replica.run("WAIT 0 0").assert_error_contains("replica instances");
    assert!(show(&replica.run("HELLO 2")).contains(r#""role", "replica""#));
    catch_up(&mut replica, &mut primary);
    let (port, offset) = (server.address.port(), primary.info("master_repl_offset"));
    replica
        .run("ROLE")
        .assert_is(&format!(r#"["slave", "127.0.0.1", {port}, "connected", {offset}]"#));
    let listed = format!(r#"[["127.0.0.1", "{}", "#, replica_server.address.port());
    assert!(show(&primary.run("ROLE")).contains(&listed));
}

#[test]
fn scripts_functions_and_messages_reach_a_replica() {
    let (server, mut primary) = start(&[]);
    let early = primary.call(&["SCRIPT", "LOAD", "return 1"]).text();
    let (replica_server, mut replica) = start_replica(&server);
    let mut listener = replica_server.connect();
    listener.run("SUBSCRIBE news");
    let late = primary.call(&["SCRIPT", "LOAD", "return 2"]).text();
    primary.call(&["FUNCTION", "LOAD", LIBRARY]);
    primary.run("PUBLISH news hello").assert_is("0");
    listener.read().assert_is(r#"["message", "news", "hello"]"#);
    replica.run("REPLICAOF NO ONE").assert_ok();
    replica.call(&["EVALSHA", &early, "0"]).assert_is("1");
    replica.call(&["EVALSHA", &late, "0"]).assert_is("2");
    replica.run("FCALL answer 0").assert_is("42");
}

#[test]
fn a_link_that_breaks_resumes_while_the_backlog_reaches_back() {
    let (server, mut primary) = start(&["--repl-backlog-size", "16kb"]);
    let (_server, mut replica) = start_replica(&server);
    ["SELECT 1", "SET k 1"].iter().for_each(|line| primary.run(line).assert_ok());
    catch_up(&mut replica, &mut primary);
    replica.run("CLIENT KILL TYPE master").assert_is("1");
    primary.run("INCR k").assert_is("2");
    assert_in_step(&mut replica, &mut primary);
    assert_eq!(syncs(&mut primary), [1, 1]);

    for line in
        ["MULTI", "CLIENT KILL TYPE replica", &format!("SET big {}", "x".repeat(200_000)), "EXEC"]
    {
        primary.run(line);
    }
    assert_in_step(&mut replica, &mut primary);
    assert_eq!(syncs(&mut primary), [2, 1]);
    assert!(primary.info("repl_backlog_histlen").parse::<u32>().unwrap() <= (16 + 64) << 10);
}

#[test]
fn after_a_switch_only_those_with_the_same_history_resume() {
    let (old_server, mut old) = start(&["--repl-ping-replica-period", "3600"]);
    let (new_server, mut new) = start_replica(&old_server);
    let (_server, mut other) = start_replica(&old_server);
    write_at_random(&mut old, 4, 50);
    old.run("WAIT 2 0").assert_is("2");
    [&mut new, &mut other].into_iter().for_each(|replica| catch_up(replica, &mut old));
    new.run("REPLICAOF NO ONE").assert_ok();
    write_at_random(&mut new, 5, 50);
    for client in [&mut other, &mut old] {
        follow(client, new_server.address);
        assert_in_step(client, &mut new);
    }
    assert_eq!(syncs(&mut new), [0, 2]);

    // A write in the very transaction that makes it a replica is one that the other lacks.
    old.run("REPLICAOF NO ONE").assert_ok();
    old.run("SET only-on-old 1").assert_ok();
    let demote = format!("REPLICAOF 127.0.0.1 {}", old_server.address.port());
    ["MULTI", &demote, "SET only-on-new 1", "EXEC"].iter().for_each(|line| drop(new.run(line)));
    assert_in_step(&mut new, &mut old);
    assert_eq!(syncs(&mut old), [3, 0]);
}

#[test]
fn a_restarted_primary_starts_a_new_history() {
    let mut server = TestServer::start_durable(&[]);
    let (_server, mut replica) = start_replica(&server);
    server.connect().run("SET k 1").assert_ok();
    catch_up(&mut replica, &mut server.connect());
    server.crash();
    let server = server.try_start_again(&[]).unwrap();
    server.connect().run("SET k 2").assert_ok();
    follow(&mut replica, server.address);
    replica.run("GET k").assert_is(r#""2""#);
    assert_eq!(syncs(&mut server.connect()), [1, 0]);
}

#[test]
fn what_wait_confirmed_survives_a_crash_of_the_replica() {
    let (server, mut primary) = start(&[]);
    let replica = TestServer::start_durable(&[]);
    replica.connect().run("SET own 1").assert_ok();
    primary.run("SET synced 1").assert_ok();
    follow(&mut replica.connect(), server.address);
    primary.run("SET streamed 1").assert_ok();
    primary.run("WAIT 1 0").assert_is("1");
    replica
        .crash_and_restart()
        .connect()
        .run("MGET own synced streamed")
        .assert_is(r#"[nil, "1", "1"]"#);
}

#[test]
fn wait_counts_only_replicas_that_have_acknowledged() {
    let (server, mut client) = start(&["--repl-ping-replica-period", "3600"]);
    client.run("WAIT 1 5").assert_is("0");
    let (mut wire, _) = Wire::attach(&server);
    client.run("SET k v").assert_ok();
    let offset: u64 = client.info("master_repl_offset").parse().unwrap();
    wire.send(&[&format!("REPLCONF ACK {}", offset - 1)]);
    client.run("WAIT 1 20").assert_is("0");
    wire.expect(&["SELECT 0", "SET k v", "REPLCONF GETACK *"]);
    ["MULTI", "WAIT 1 0"].iter().for_each(|line| drop(client.run(line)));
    client.run("EXEC").assert_is("[0]");
    client.send(&["WAIT", "1", "0"]);
    wire.send(&[&format!("REPLCONF ACK {offset}")]);
    client.read().assert_is("1");
}

#[test]
fn min_replicas_to_write_refuses_writes_until_there_are_enough() {
    let (server, mut primary) = start(&["--min-replicas-to-write", "1"]);
    primary.run("SET k v").assert_error_contains("NOREPLICAS");
    primary
        .call(&["EVAL", "return redis.call('SET', 'k', 'v')", "0"])
        .assert_error_contains("NOREPLICAS");
    let replica = start_replica(&server);
    wait_for_field(&mut primary, "min_slaves_good_slaves", "1");
    primary.run("SET k v").assert_ok();
    drop(replica);
    wait_for_field(&mut primary, "connected_slaves", "0");
    primary.run("SET k v").assert_error_contains("NOREPLICAS");
    primary.run("CONFIG SET min-replicas-to-write 0").assert_ok();
    primary.run("SET k v").assert_ok();
}

#[test]
fn a_replica_needs_the_password_and_never_shows_it() {
    let (server, mut primary) = start(&["--requirepass", "right-secret"]);
    primary.run("PSYNC ? -1").assert_error_contains("NOAUTH");
    let (replica_server, mut replica) = start(&["--masterauth", "wrong-secret"]);
    point_at(&mut replica, server.address);
    wait_until("it is refused", || replica.run("INFO replication").text().contains("WRONGPASS"));
    replica.run("CONFIG SET masterauth right-secret").assert_ok();
    wait_for_field(&mut replica, "master_link_status", "up");
    assert!(!replica_server.log().contains("secret"));
}

#[test]
fn becoming_a_replica_ends_waits_and_can_stop_stale_reads() {
    let (server, mut client) = start(&["--replica-serve-stale-data", "no"]);
    let [mut popping, mut waiting] = [server.connect(), server.connect()];
    popping.send(&["BLPOP", "jobs", "0"]);
    waiting.send(&["WAIT", "1", "0"]);
    wait_until("both wait", || client.run("CLIENT LIST").text().matches("flags=b").count() == 2);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    point_at(&mut client, silent.local_addr().unwrap());
    popping.read().assert_error_contains("UNBLOCKED");
    waiting.read().assert_error_contains("UNBLOCKED");
    client.run("GET k").assert_error_contains("MASTERDOWN");
    let stale = |code| format!("#!lua flags=no-writes,allow-stale\n{code}");
    client.call(&["EVAL", "return 1", "0"]).assert_error_contains("MASTERDOWN");
    client.call(&["EVAL", &stale("return 1"), "0"]).assert_is("1");
    client
        .call(&["EVAL", &stale("redis.call('GET', 'k')"), "0"])
        .assert_error_contains("MASTERDOWN");
    client.run("PSYNC ? -1").assert_error_contains("MASTERDOWN");
    client.run("CONFIG SET replica-serve-stale-data yes").assert_ok();
    client.run("PSYNC ? -1").assert_error_contains("NOMASTERLINK");
    client.run("REPLICAOF NO ONE").assert_ok();
    client.run("SET k v").assert_ok();
}

#[test]
fn a_replica_hides_an_expired_key_and_leaves_its_removal_to_the_primary() {
    let (_server, mut client, listener) = start_following_by_hand();
    let (mut wire, _) = Wire::accept(&listener);
    wire.send_snapshot(&file_of(b"\xfc\x01\0\0\0\0\0\0\0\x00\x01n\x015"));
    wire.expect(&["REPLCONF ACK 100"]);
    client.run("GET n").assert_is("nil");
    client.run("DBSIZE").assert_is("1");
    wire.send(&["INCR n", "PERSIST n", "SET gone 1 PXAT 1"]);
    wait_until("the key is back", || show(&client.run("GET n")) == r#""6""#);
    wait_until("all has come", || client.run("DBSIZE").int() == 2);
    client.run("REPLICAOF NO ONE").assert_ok();
    wait_until("the new primary removes the key", || client.run("DBSIZE").int() == 1);
}

#[test]
fn a_broken_full_sync_leaves_the_old_data() {
    let (_server, mut client, listener) = start_following_by_hand();
    let file = file_of(b"\x00\x01k\x03new");
    let (mut wire, _) = Wire::accept(&listener);
    wire.write(format!("+FULLRESYNC {} 0\r\n${}\r\n", "a".repeat(40), file.len()).as_bytes());
    wire.write(&file[..file.len() - 1]);
    drop(wire);
    let (mut wire, _) = Wire::accept(&listener);
    client.run("GET k").assert_is(r#""old""#);
    wire.send_snapshot(&[&file[..14], b"N", &file[15..]].concat());
    let (mut wire, request) = Wire::accept(&listener);
    assert_eq!(request, "PSYNC ? -1");
    assert!(client.info("master_link_error").contains("checksum"));
    wire.send_snapshot(&file_of(
        b"\x00\x01k\x03new\x07\x04cart\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03",
    ));
    wait_for_field(&mut client, "master_link_stopped", "1");
    assert!(client.info("master_link_error").contains("key \"cart\""));
    client.run("GET k").assert_is(r#""old""#);
}

#[test]
fn half_a_transaction_is_neither_applied_nor_counted() {
    let (_server, mut client, listener) = start_following_by_hand();
    let (mut wire, _) = Wire::accept(&listener);
    wire.send_snapshot(&file_of(b""));
    wire.expect(&["REPLCONF ACK 100"]);
    let whole = 100 + wire.send(&["PING", "SELECT 1", "SET a 1", "REPLCONF GETACK *"]);
    while wire.request() != format!("REPLCONF ACK {whole}") {}
    wire.send(&["MULTI", "SELECT 2", "INCR a"]);
    drop(wire);
    let (mut wire, request) = Wire::accept(&listener);
    assert_eq!(request, format!("PSYNC {} {}", "a".repeat(40), whole + 1));
    wire.write(b"+CONTINUE\r\n");
    let script = "EVAL \"return redis.call('INCR', KEYS[1])\" 1 a";
    let end = whole + wire.send(&[script, "REPLCONF GETACK *"]);
    while wire.request() != format!("REPLCONF ACK {end}") {}
    assert_eq!(all_data(&mut client), [r#"db1 "a" string expires -1: "2""#]);
}

#[test]
fn a_unit_that_cannot_be_applied_stops_the_link_and_leaves_nothing() {
    let (server, mut client, listener) = start_following_by_hand();
    let (mut wire, _) = Wire::accept(&listener);
    wire.send_snapshot(&file_of(b""));
    wire.expect(&["REPLCONF ACK 100"]);
    let good = 100 + wire.send(&["SET a 1"]);
    wire.send(&["MULTI", "INCR a", "ARSET visitors 0 x", "EXEC", "SET later 1"]);
    wait_for_field(&mut client, "master_link_stopped", "1");
    client.run("MGET a later").assert_is(r#"["1", nil]"#);
    assert!(client.info("master_link_error").contains("ARSET visitors"));
    client.run("ACL SETUSER watcher on nopass +info ~a").assert_ok();
    let mut watcher = server.connect();
    watcher.run("AUTH watcher any").assert_ok();
    assert_eq!(watcher.info("master_link_error"), "(redacted)");
    assert_eq!(client.info("unexpected_error_replies"), "1");
    assert_eq!(client.info("master_link_status"), "down");
    assert_eq!(client.info("slave_repl_offset"), good.to_string());
    assert_eq!(client.info("slave_priority"), "0");
    wait_until("it is logged", || server.log().contains("ARSET visitors"));
    point_at(&mut client, listener.local_addr().unwrap());
    assert_eq!(Wire::accept(&listener).1, "PSYNC ? -1");
}

#[test]
fn a_replica_that_does_not_read_is_dropped() {
    let (server, mut client) = start(&["--client-output-buffer-limit", "replica 2mb 0 0"]);
    let _wire = Wire::attach(&server);
    let value = "x".repeat(1 << 20);
    wait_until("it is dropped", || {
        client.call(&["SET", "k", &value]).assert_ok();
        client.info("connected_slaves") == "0"
    });
    assert!(server.log().contains("client-output-buffer-limit"));
}

#[test]
fn timeout_spares_links_and_repl_timeout_ends_silent_ones() {
    let (server, _) = start(&["--timeout", "1", "--repl-timeout", "3"]);
    let (_server, mut replica) = start_replica(&server);
    replica.run("CONFIG SET timeout 1").assert_ok();
    let (mut silent, _) = Wire::attach(&server);
    silent.0.read_to_end(&mut Vec::new()).unwrap();
    assert!(server.log().contains("repl-timeout"));
    assert_eq!(server.connect().info("connected_slaves"), "1");
    assert_eq!(syncs(&mut server.connect()), [2, 0]);
}

#[test]
fn stopping_waits_for_a_replica_to_acknowledge_every_write() {
    let (mut server, mut primary) = start(&[]);
    let (mut wire, _) = Wire::attach(&server);
    primary.run("SET k 1").assert_ok();
    let offset = primary.info("master_repl_offset");
    server.signal(Signal::TERM);
    primary.assert_closed();
    wire.expect(&["SELECT 0", "SET k 1", "REPLCONF GETACK *"]);
    wire.send(&[&format!("REPLCONF ACK {offset}")]);
    assert!(server.wait_for_exit().success());
    assert!(!server.log().contains("lacks the latest writes"));
}

#[test]
fn stopping_gives_up_on_a_replica_when_told_to() {
    for (seconds, line) in [("1", "SHUTDOWN\r\n"), ("1000", "SHUTDOWN NOW\r\n")] {
        let (mut server, mut primary) = start(&["--shutdown-timeout", seconds]);
        let _silent = Wire::attach(&server);
        primary.run("SET k 1").assert_ok();
        primary.send_bytes(line.as_bytes());
        assert!(server.wait_for_exit().success());
        assert!(server.log().contains("lacks the latest writes"));
    }
}

#[test]
fn a_script_that_a_client_gave_a_replica_is_stored() {
    let (server, _) = start(&[]);
    let replica_server = TestServer::start_durable(&[]);
    let mut replica = replica_server.connect();
    follow(&mut replica, server.address);
    let sha = replica.call(&["SCRIPT", "LOAD", "return 7"]).text();
    replica_server.crash_and_restart().connect().call(&["EVALSHA", &sha, "0"]).assert_is("7");
}
