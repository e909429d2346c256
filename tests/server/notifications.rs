//! Keyspace notifications, where they depend on units, time or users. The differential test and
//! tests/cases/notifications.cases compare each command's events with Redis's.

use std::time::Duration;

use crate::support::events::{events, listen};
use crate::support::replication::wait_for_field;
use crate::support::{ClockedServer, Expect, TestServer};

#[test]
fn a_unit_that_is_rolled_back_sends_nothing() {
    let server = TestServer::start(&[]);
    let (mut client, mut listener) = (server.connect(), listen(server.connect(), "EAnoc"));
    let failing =
        "redis.call('SET', 'a', 'x') redis.call('HSET', 'h', 'f', 1) redis.call('INCR', 'a')";
    let rolls_back = format!("#!lua flags=rollback\n{failing}");
    client.call(&["EVAL", &rolls_back, "0"]).assert_error_contains("not an integer");
    for line in ["MULTI ROLLBACK", "SET a x", "INCR a"] {
        client.run(line);
    }
    client.run("EXEC").assert_error_contains("rolled back");
    assert_eq!(events(&mut listener), "");

    // Only the part that is rolled back goes missing.
    client.run("MULTI");
    client.run("RPUSH list x");
    client.call(&["EVAL", &rolls_back, "0"]);
    client.run("LMOVE list other LEFT LEFT");
    client.run("EXEC");
    assert_eq!(
        events(&mut listener),
        "new list, rpush list, new other, lpush other, lpop list, del list"
    );
    client.call(&["EVAL", failing, "0"]).assert_error_contains("not an integer");
    assert_eq!(events(&mut listener), "new a, set a, new h, hset h");
}

#[test]
fn a_key_that_nobody_asks_for_is_reported_when_it_expires() {
    let server = ClockedServer::start();
    let (mut client, mut listener) = (server.connect(), listen(server.connect(), "Ex"));
    client.run("SELECT 2").assert_ok();
    client.run("SET session 1 EX 1000").assert_ok();
    server.clock.jump(Duration::from_secs(1001));
    listener.read().assert_is(r#"["pmessage", "*", "__keyevent@2__:expired", "session"]"#);
}

#[test]
fn a_served_client_s_events_follow_those_of_the_write_that_woke_it() {
    let server = TestServer::start(&[]);
    let (mut client, mut waiting) = (server.connect(), server.connect());
    let mut listener = listen(server.connect(), "EAn");
    for (wait, write, expected) in [
        ("BLMOVE a b LEFT RIGHT 0", "RPUSH a x", "new a, rpush a, new b, rpush b, lpop a, del a"),
        ("BRPOP c 0", "LPUSH c x y", "new c, lpush c, rpop c"),
        ("BZPOPMAX z 0", "ZADD z 1 x", "new z, zadd z, zpopmax z, del z"),
    ] {
        waiting.send(&Vec::from_iter(wait.split(' ')));
        wait_for_field(&mut client, "blocked_clients", "1");
        client.run(write);
        waiting.read();
        assert_eq!(events(&mut listener), expected);
    }
}

#[test]
fn a_subscriber_hears_only_of_keys_that_its_user_may_read() {
    let server = TestServer::start(&[]);
    let mut admin = server.connect();
    admin.run("ACL SETUSER shop on nopass +@all &* %R~stock:* %W~log:*").assert_ok();
    let mut listener = listen(server.connect(), "EA");
    listener.run("AUTH shop any").assert_ok();
    admin.run("MSET wallet:1 5 stock:1 5 log:1 5").assert_ok();
    admin.run("RENAME stock:1 secret").assert_ok();
    assert_eq!(events(&mut listener), "set stock:1, rename_from stock:1");
}

#[test]
fn the_setting_reads_back_whole() {
    let server = TestServer::start(&["--notify-keyspace-events", "KEAnocm"]);
    let shown = server.connect().run("CONFIG GET notify-keyspace-events");
    shown.assert_is(r#"["notify-keyspace-events", "AnocKEm"]"#);
}

#[test]
fn a_message_finds_just_its_patterns_among_many_that_come_and_go() {
    let server = TestServer::start(&[]);
    let (mut client, mut listener, mut twin) =
        (server.connect(), server.connect(), server.connect());
    for number in 0..1000 {
        listener.call(&["PSUBSCRIBE", &format!("t{number}:*")]);
    }
    let matching = ["*", "t*", "t7:a*", "t7:a?", "t7:ab", "t7:ab*", "t[0-9]:ab", "t7\\:ab"];
    for pattern in matching.iter().chain(&["", "t7:", "t7:abc*", "t7:a[^b]", "t7:\\*"]) {
        listener.call(&["PSUBSCRIBE", pattern]);
    }
    twin.call(&["PSUBSCRIBE", "t7:*"]);
    client.run("PUBLISH t7:ab x").assert_is("10");
    client.run("PUBLISH t999: x").assert_is("3");
    twin.read().assert_is(r#"["pmessage", "t7:*", "t7:ab", "x"]"#);
    for _ in 0..9 + 3 {
        listener.read();
    }

    // Others share its start or its text.
    for pattern in ["t7:a*", "t7:*"] {
        listener.call(&["PUNSUBSCRIBE", pattern]);
    }
    client.run("PUBLISH t7:ab y").assert_is("8");
    twin.read().assert_is(r#"["pmessage", "t7:*", "t7:ab", "y"]"#);
    twin.run("PUNSUBSCRIBE");
    client.run("PUBLISH t7:ab z").assert_is("7");
}
