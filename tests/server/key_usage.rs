//! Idle times and frequencies as time passes. tests/cases/key_usage.cases has what counts as a use.

use std::time::Duration;

use crate::support::replication::{catch_up, follow};
use crate::support::{Client, ClockedServer, Expect, TestServer};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn idle_time_is_kept_under_the_default_policy_and_under_lrm_goes_by_committed_writes() {
    let server = ClockedServer::stopped();
    let mut client = server.connect();
    let mut idle_after = |commands: &[&str], key: &str| {
        server.clock.jump(MINUTE);
        commands.iter().for_each(|command| drop(client.run(command)));
        client.run(&format!("OBJECT IDLETIME {key}")).int()
    };
    assert_eq!(idle_after(&["SET a 1", "HSET h f 1"], "a"), 0);
    assert_eq!(idle_after(&[], "a"), 60);
    assert_eq!(idle_after(&["GET a"], "a"), 0);
    assert_eq!(idle_after(&["CLIENT NO-TOUCH on", "SET a longer", "GET a"], "a"), 60);
    assert_eq!(idle_after(&["CONFIG SET maxmemory-policy allkeys-lrm"], "h"), 240);
    assert_eq!(
        idle_after(&["HDEL h none", "MULTI ROLLBACK", "HSET h f 2", "INCR h", "EXEC"], "h"),
        300
    );
    for write in ["HSET h f 3", "EXPIRE h 999", "SET h 1", "INCR h"] {
        assert_eq!(idle_after(&[write], "h"), 0, "{write}");
    }
}

#[test]
fn frequency_grows_ever_more_slowly_and_decays_and_the_policy_can_change_at_any_time() {
    let server = ClockedServer::stopped();
    let mut client = server.connect();
    client.run("MSET hot 1 cold 1").assert_ok();
    client.run("CONFIG SET maxmemory-policy allkeys-lfu").assert_ok();
    client.run("OBJECT FREQ cold").assert_is("5");
    // A thousand uses give 19.4 on average, give or take 2.2, where Redis's manual shows 18.
    let frequencies = [(); 50].map(|()| {
        client.run("DEL hot").assert_is("1");
        client.run("SET hot 1").assert_ok();
        client.run(r#"EVAL "for i = 1, 1000 do redis.call('GET', 'hot') end" 0"#);
        client.run("OBJECT FREQ hot").int()
    });
    assert!((17..22).contains(&(frequencies.iter().sum::<i64>() / 50)), "{frequencies:?}");
    let frequency = frequencies[49];

    server.clock.jump(10 * MINUTE);
    assert_eq!(client.run("OBJECT FREQ hot").int(), frequency - 10);
    client.run("OBJECT FREQ cold").assert_is("0");
    client.run("CONFIG SET lfu-decay-time 5").assert_ok();
    assert_eq!(client.run("OBJECT FREQ hot").int(), frequency - 2);
    client.run("CONFIG SET maxmemory-policy allkeys-lru").assert_ok();
    client.run("OBJECT IDLETIME hot").assert_is("600");
}

/// Stores `key` with RESTORE and this option.
fn restore_with(client: &mut Client, key: &str, option: &str, number: &str) {
    let payload = client.call(&["DUMP", key]).as_bytes().unwrap().to_vec();
    let words = ["RESTORE", key, "0", "", "REPLACE", option, number];
    let mut args = words.map(str::as_bytes);
    args[3] = &payload;
    client.call(&args).assert_ok();
}

#[test]
fn usage_is_kept_by_snapshots_by_the_log_and_by_replicas() {
    for (policy, option, number) in [("allkeys-lru", "IDLETIME", 5000), ("allkeys-lfu", "FREQ", 99)]
    {
        let flags = ["--maxmemory-policy", policy, "--lfu-decay-time", "0"];
        let (server, replica) = (TestServer::start_durable(&flags), TestServer::start(&flags));
        let (mut client, mut copy) = (server.connect(), replica.connect());
        client.call(&["MSET", "small", "1", "large", &"x".repeat(100_000), "logged", "1"]);
        let store =
            |client: &mut Client, key| restore_with(client, key, option, &number.to_string());
        ["small", "large"].into_iter().for_each(|key| store(&mut client, key));
        client.run("SAVE").assert_ok();
        follow(&mut copy, server.address);
        store(&mut client, "logged");
        catch_up(&mut copy, &mut client);

        let server = server.crash_and_restart();
        for client in [&mut server.connect(), &mut copy] {
            for key in ["small", "large", "logged"] {
                let found = client.call(&["OBJECT", option, key]).int();
                let slack = if option == "FREQ" { 1 } else { 120 };
                assert!((number..number + slack).contains(&found), "{policy}: {key} has {found}");
            }
        }
    }
}
