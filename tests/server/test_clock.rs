//! `test-clock`: the data's time moves only when told to, and the server's own work never waits for it.

use std::time::{Duration, UNIX_EPOCH};

use tidelock::test_clock::ClockError;
use tidelock::{Config, Server};

use crate::support::{Client, Expect, TestServer, show, wait_until};

const ON: &[&str] = &["--test-clock", "yes"];

fn start() -> (TestServer, Client) {
    let server = TestServer::start(ON);
    let client = server.connect();
    (server, client)
}

/// A new client, once it waits in `command`.
fn blocked(server: &TestServer, command: &str) -> Client {
    let (mut client, mut observer) = (server.connect(), server.connect());
    let before = observer.info("blocked_clients");
    client.send(&Vec::from_iter(command.split(' ')));
    wait_until("it blocks", || observer.info("blocked_clients") != before);
    client
}

/// Returns after 20 ms of real time.
fn let_real_time_pass(client: &mut Client) {
    client.run("CLIENT PAUSE 20").assert_ok();
    client.run("PING").assert_is("PONG");
}

#[test]
fn time_and_stream_ids_move_only_with_the_clock() {
    let (_server, mut client) = start();
    let first = client.run("TIME");
    let_real_time_pass(&mut client);
    assert_eq!(client.run("TIME"), first);

    client.run("CLOCK SET 1000000000123").assert_ok();
    client.run("XADD s * f v").assert_is(r#""1000000000123-0""#);
    client.run("XADD s * f v").assert_is(r#""1000000000123-1""#);
    client.run("clock advance 1000").assert_ok();
    client.run("XADD s * f v").assert_is(r#""1000000001123-0""#);
    client.run("EVAL 'return redis.call(\"TIME\")' 0").assert_is(r#"["1000000001", "123000"]"#);
    assert_eq!(client.info("server_time_usec"), "1000000001123000");

    client.run("CLOCK SET 0").assert_ok();
    client.run("XADD s * f v").assert_is(r#""1000000001123-1""#);
    client.run("XADD new * f v").assert_is(r#""0-1""#);
    client.run("SET k v PX 5").assert_ok();
    client.run("PEXPIRETIME k").assert_is("5");
}

#[test]
fn keys_and_fields_are_gone_and_announced_when_the_move_is_answered() {
    let (server, mut client) = start();
    client.run("CONFIG SET notify-keyspace-events Exh").assert_ok();
    client.run("CLOCK SET 1000000").assert_ok();
    let fill = "for i = 1, 5000 do
        redis.call('SET', i, 'v', 'PX', 1000 + i % 500)
        redis.call('HSETEX', 'h', 'PX', 1000 + i % 500, 'FIELDS', 1, i, 'v')
      end
      redis.call('HSET', 'h', 'stays', 'v')
      redis.call('SELECT', 9)
      redis.call('SET', 'last', 'v', 'PX', 2000)";
    client.call(&["EVAL", fill, "0"]).assert_is("nil");
    client.run("CLOCK ADVANCE 1000").assert_ok();
    client.run("PTTL 500").assert_is("0");
    client.run("CLOCK ADVANCE 500").assert_ok();
    assert_eq!([client.info("expired_keys"), client.info("expired_subkeys")], ["5000"; 2]);
    client.run("HGETALL h").assert_is(r#"["stays", "v"]"#);

    // A message that came after the reply would be read in the wrong place.
    let mut listener = server.connect();
    listener.run("HELLO 3");
    listener.run("SUBSCRIBE __keyevent@9__:expired");
    listener.run("CLOCK ADVANCE 501").assert_is(r#"["message", "__keyevent@9__:expired", "last"]"#);
    listener.read().assert_ok();
}

#[test]
fn a_pipelines_later_commands_see_the_move() {
    let (_server, mut client) = start();
    client
        .send_bytes(b"SET k v PX 9\r\nCLOCK ADVANCE 4\r\nPTTL k\r\nCLOCK ADVANCE 6\r\nDBSIZE\r\n");
    assert_eq!([(); 5].map(|()| show(&client.read())), ["OK", "OK", "5", "OK", "0"]);
}

#[test]
fn blocking_commands_time_out_by_the_clock_alone() {
    let (server, mut client) = start();
    for (command, reply) in [
        ("BLPOP k 0.005", "nil"),
        ("BZPOPMIN k 0.005", "nil"),
        ("XREAD BLOCK 5 STREAMS k $", "nil"),
        ("WAIT 1 5", "0"),
    ] {
        let mut waiter = blocked(&server, command);
        let_real_time_pass(&mut client);
        // Going back takes no time, and gives none back.
        client.run("CLOCK SET 1000").assert_ok();
        client.run("CLOCK ADVANCE 4").assert_ok();
        assert_eq!(client.info("blocked_clients"), "1", "{command}");
        client.run("CLOCK SET 1005").assert_ok();
        assert_eq!(client.info("blocked_clients"), "0", "{command}");
        waiter.read().assert_is(reply);
    }
}

#[test]
fn one_long_move_ends_each_wait_as_the_passing_time_would() {
    let (server, mut client) = start();
    for command in
        ["XGROUP CREATE s g $ MKSTREAM", "XADD s 1-1 f v", "XREADGROUP GROUP g a STREAMS s >"]
    {
        client.run(command);
    }
    let mut too_early = blocked(&server, "XREADGROUP GROUP g b BLOCK 999 CLAIM 1000 STREAMS s >");
    let mut in_time = blocked(&server, "XREADGROUP GROUP g c BLOCK 1001 CLAIM 1000 STREAMS s >");
    let _for_ever = blocked(&server, "BLPOP k 0");
    client.run("CLOCK ADVANCE 1000000").assert_ok();
    assert_eq!(client.info("blocked_clients"), "1");
    too_early.read().assert_is("nil");
    assert!(show(&in_time.read()).contains("1-1"));
}

#[test]
fn the_servers_own_work_keeps_to_real_time() {
    let flags = [ON, &["--script-timeout", "20", "--slowlog-log-slower-than", "1000"]].concat();
    let mut server = TestServer::start_durable(&flags);
    let (mut client, mut other) = (server.connect(), server.connect());
    client.run("EVAL 'while true do end' 0").assert_error_contains("rolled back");
    assert!(client.run("SLOWLOG LEN").int() > 0);

    client.run("CONFIG SET timeout 3600").assert_ok();
    client.run("CLOCK ADVANCE 31536000000").assert_ok();
    assert!(!client.run("CLIENT LIST").text().contains("age=315"));

    // These aborts make the key take turns. The turn that is then never given up must lapse.
    for _ in 0..20 {
        client.run("WATCH hot").assert_ok();
        other.run("INCR hot");
        client.run("MULTI").assert_ok();
        client.run("EXEC").assert_is("nil");
    }
    client.run("WATCH hot").assert_ok();
    other.run("WATCH hot").assert_ok();

    client.run("SAVE").assert_ok();
    client.run("CONFIG SET appendfsync everysec").assert_ok();
    client.run("SET k v").assert_ok();
    client.run("WAITAOF 1 0 0").assert_is("[1, 0]");
    client.send(&["SHUTDOWN"]);
    assert!(server.wait_for_exit().success());
}

#[test]
fn a_move_that_cannot_be_made_is_refused_and_changes_nothing() {
    let without = TestServer::start(&[]);
    let mut plain = without.connect();
    plain.run("CLOCK ADVANCE 1").assert_error_contains("--test-clock yes");
    plain.run("CLOCK SET 1").assert_error_contains("--test-clock yes");
    plain.run("CONFIG SET test-clock yes").assert_error_contains("test-clock");

    let (_server, mut client) = start();
    let before = client.run("TIME");
    for (command, error) in [
        ("CLOCK ADVANCE -1", "negative"),
        ("CLOCK ADVANCE 1.5", "not an integer"),
        ("CLOCK ADVANCE", "wrong number"),
        ("CLOCK ADVANCE 9223372036854775807", "must be from 0 to"),
        ("CLOCK SET 10000000000000", "must be from 0 to"),
        ("EVAL 'return redis.call(\"CLOCK\", \"ADVANCE\", 1)' 0", "not allowed from script"),
    ] {
        client.run(command).assert_error_contains(error);
    }
    client.run("MULTI").assert_ok();
    client.run("CLOCK ADVANCE 1").assert_error_contains("inside a transaction");
    client.run("DISCARD").assert_ok();
    assert_eq!(client.run("TIME"), before);
    client.run("CLOCK SET 9999999999999").assert_ok();
    client.run("TIME").assert_is(r#"["9999999999", "999000"]"#);
}

#[test]
fn an_embedded_server_has_the_same_clock() {
    let server = Server::start(Config { test_clock: true, ..Config::in_memory() }).unwrap();
    let mut client = Client::connect(server.address().unwrap());
    server.set_clock(UNIX_EPOCH + Duration::from_secs(100)).unwrap();
    client.run("SET k v EX 10").assert_ok();
    assert_eq!(server.next_expiry(), Some(110_000));
    server.advance_clock(Duration::from_secs(11)).unwrap();
    assert_eq!(client.info("expired_keys"), "1");
    client.run("CLOCK ADVANCE 1000").assert_ok();
    client.run("TIME").assert_is(r#"["112", "0"]"#);
    assert_eq!(server.advance_clock(Duration::MAX), Err(ClockError::OutOfRange));

    let plain = Server::start(Config::in_memory()).unwrap();
    assert_eq!(plain.advance_clock(Duration::ZERO), Err(ClockError::NoTestClock));
}
