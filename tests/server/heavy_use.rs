//! Ordinary but heavy use brings no refusal, stall or leak.

use std::io::Write;

use rustix::process::Signal;
use tidelock::resp::write_request;

use crate::support::replication::{catch_up, follow};
use crate::support::{Client, Expect, TestServer, show, wait_until};

const MIB: usize = 1 << 20;

fn used_memory(client: &mut Client) -> usize {
    client.info("used_memory").parse().unwrap()
}

#[test]
fn a_pipeline_of_large_reads_and_writes_may_be_sent_before_any_reply_is_read() {
    let server = TestServer::start(&[]);
    let (mut client, value) = (server.connect(), "x".repeat(MIB));
    client.call(&["SET", "k", &value]).assert_ok();
    let mut pair = Vec::new();
    write_request(&mut pair, &["GET", "k"]);
    write_request(&mut pair, &["SET", "k", &value]);
    (0..200).for_each(|_| client.stream().write_all(&pair).unwrap());
    for _ in 0..200 {
        assert_eq!(client.read().as_bytes().unwrap().len(), MIB);
        client.read().assert_ok();
    }
}

#[test]
fn what_waits_for_a_paused_replica_or_a_slow_client_is_not_held_against_maxmemory() {
    let (primary, replica) = (TestServer::start(&["--maxmemory", "8mb"]), TestServer::start(&[]));
    let [mut client, mut subscriber, mut queueing] = [(); 3].map(|()| primary.connect());
    follow(&mut replica.connect(), primary.address);
    replica.signal(Signal::STOP);
    subscriber.run("SUBSCRIBE news");
    queueing.run("MULTI").assert_ok();
    let value = "x".repeat(50_000);
    for _ in 0..400 {
        client.call(&["SET", "k", &value]).assert_ok();
        client.call(&["PUBLISH", "news", &value]).assert_is("1");
        assert_eq!(queueing.call(&["SET", "k", &value]).text(), "QUEUED");
    }
    assert!(used_memory(&mut client) > 40 * MIB);
    replica.signal(Signal::CONT);
    catch_up(&mut replica.connect(), &mut client);

    // Data is still judged, even while a client that does not read shares it.
    client.call(&["SET", "big", &"x".repeat(5 * MIB)]).assert_ok();
    let mut reader = primary.connect();
    (0..20).for_each(|_| reader.send(&["GET", "big"]));
    client.call(&["SET", "bigger", &"x".repeat(5 * MIB)]).assert_ok();
    client.run("SET more 1").assert_error_contains("OOM");
}

#[test]
fn a_setting_changed_in_a_transaction_lets_no_script_past_maxmemory() {
    let server = TestServer::start(&["--maxmemory", "1"]);
    let mut client = server.connect();
    client.run("MULTI").assert_ok();
    client.run("CONFIG SET slowlog-max-len 10");
    client.call(&["EVAL", "return redis.call('SET', 'k', 1)", "0"]);
    assert!(show(&client.run("EXEC")).contains("OOM"));
    client.run("DBSIZE").assert_is("0");
}

#[test]
fn snapshots_leave_no_trace_in_used_memory() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    (0..200).for_each(|key| client.call(&["SET", &key.to_string(), &"x".repeat(100)]).assert_ok());
    let mut after_saves = |count| {
        (0..count).for_each(|_| client.run("SAVE").assert_ok());
        used_memory(&mut client)
    };
    let (first, later) = (after_saves(5), after_saves(100));
    assert!(later.abs_diff(first) < 200_000, "{first} became {later}");
}

#[test]
fn the_memory_of_dropped_subscribers_comes_back_with_several_threads() {
    let server = TestServer::start(&["--io-threads", "4"]);
    let mut subscribers: Vec<_> = (0..20).map(|_| server.connect()).collect();
    subscribers.iter_mut().for_each(|client| _ = client.run("SUBSCRIBE news"));
    let mut requests = Vec::new();
    (0..100).for_each(|_| write_request(&mut requests, &["PUBLISH", "news", &"x".repeat(1000)]));
    let publish = |mut client: Client| {
        wait_until("all are dropped", || {
            client.send_bytes(&requests);
            (0..100).map(|_| client.read().int()).min() == Some(0)
        });
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| publish(server.connect()))));
    wait_until("the memory is back", || server.resident_bytes() < 120 * MIB);
}

#[test]
fn a_hangup_does_not_end_the_server() {
    let mut server = TestServer::start_durable(&["--appendonly", "no"]);
    let mut client = server.connect();
    client.run("SET k v").assert_ok();
    for signal in [Signal::HUP, Signal::USR1, Signal::USR2, Signal::TERM] {
        server.signal(signal);
    }
    assert!(server.wait_for_exit().success());
    server.crash_and_restart().connect().run("GET k").assert_is(r#""v""#);
}

#[test]
fn pushes_arrive_while_replies_are_off_and_a_blocked_commands_reply_does_not() {
    let server = TestServer::start(&[]);
    let (mut client, mut other) = (server.connect(), server.connect());
    client.run("HELLO 3");
    client.send_bytes(b"CLIENT REPLY OFF\r\nSUBSCRIBE news\r\nPING\r\nBLPOP jobs 0\r\n");
    assert!(show(&client.read()).contains(r#""subscribe", "news", 1"#));
    wait_until("it is blocked", || other.info("blocked_clients") == "1");
    other.run("RPUSH jobs 1");
    other.run("PUBLISH news hello").assert_is("1");
    assert!(show(&client.read()).contains(r#""message", "news", "hello""#));
    client.send_bytes(b"UNSUBSCRIBE\r\nCLIENT REPLY ON\r\n");
    assert!(show(&client.read()).contains(r#""unsubscribe", "news", 0"#));
    client.read().assert_ok();
}

#[test]
fn sentinels_transaction_runs_to_its_end_under_rollback_on_error() {
    let server = TestServer::start(&["--rollback-on-error", "yes"]);
    let (mut sentinel, mut client) = (server.connect(), server.connect());
    client.run("PING");
    for line in ["MULTI", "SLAVEOF NO ONE", "CONFIG REWRITE", "CLIENT KILL TYPE normal"] {
        sentinel.run(line);
    }
    assert_eq!(sentinel.run("EXEC").items().unwrap().len(), 3);
    client.assert_closed();
}

#[test]
fn what_follows_a_wait_for_the_disk_still_runs_when_the_client_has_closed_its_side() {
    for waiting in ["SAVE", "CONFIG SET appendonly yes"] {
        let server = TestServer::start(&[]);
        let mut client = server.connect();
        client.send_bytes(format!("{waiting}\r\nSET k 1\r\n").as_bytes());
        client.stream().shutdown(std::net::Shutdown::Write).unwrap();
        (0..2).for_each(|_| client.read().assert_ok());
        client.assert_closed();
    }
}

#[test]
fn stopping_while_the_log_is_being_turned_on_keeps_the_data() {
    let mut server = TestServer::start(&[]);
    let (mut client, mut other, value) = (server.connect(), server.connect(), "x".repeat(50_000));
    (0..600).for_each(|key| client.call(&["SET", &key.to_string(), &value]).assert_ok());
    client.send(&["CONFIG", "SET", "appendonly", "yes"]);
    wait_until("it is turned on", || show(&other.run("CONFIG GET appendonly")).contains("yes"));
    other.send(&["SHUTDOWN"]);
    assert!(server.wait_for_exit().success());
    server.crash_and_restart().connect().run("DBSIZE").assert_is("600");
}
