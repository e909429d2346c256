//! Which keys are evicted, when, and who hears of it.

use crate::support::metrics::MetricsPort;
use crate::support::replication::{assert_in_step, catch_up, follow, wait_for_field};
use crate::support::{Client, Expect, TestServer, show, wait_until};

const KIB: usize = 1024;

/// Runs `command` for each `i` from 1 to `count`, in one script. `value` is a string of 1 KiB.
fn for_each(client: &mut Client, count: usize, command: &str) -> i64 {
    let script = format!(
        "local value, sum = string.rep('x', 1024), 0
        for i = 1, {count} do sum = sum + (tonumber(redis.call({command})) or 0) end return sum"
    );
    client.call(&["EVAL", &script, "0"]).int()
}

fn existing(client: &mut Client, prefix: &str, count: usize) -> i64 {
    for_each(client, count, &format!("'EXISTS', '{prefix}' .. i"))
}

fn number(client: &mut Client, field: &str) -> usize {
    client.info(field).parse().unwrap()
}

fn data_bytes(client: &mut Client) -> usize {
    let info = client.run("INFO memory").text();
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<usize>().ok());
    field("used_memory:").unwrap() - field("mem_not_counted_for_evict:").unwrap()
}

fn set_limit(client: &mut Client, policy: &str, bytes: usize) {
    client.run(&format!("CONFIG SET maxmemory-policy {policy} maxmemory {bytes}")).assert_ok();
}

/// Lowers `maxmemory` to that much below the data, and waits until eviction has caught up.
fn squeeze(client: &mut Client, policy: &str, by: usize) {
    let limit = data_bytes(client) - by;
    set_limit(client, policy, limit);
    wait_until("the data fits", || data_bytes(client) < limit + 32 * KIB);
    client.run("CONFIG SET maxmemory 0").assert_ok();
}

#[test]
fn each_policy_evicts_the_keys_that_it_ranks_worst_and_the_volatile_ones_spare_all_others() {
    let server = TestServer::start(&["--lfu-log-factor", "0", "--lfu-decay-time", "0"]);
    let mut client = server.connect();
    for scope in ["allkeys", "volatile"] {
        for (order, use_of_hot_keys) in [
            ("lru", "'GET', 'hot' .. i"),
            ("lfu", "'GET', 'hot' .. i"),
            ("lrm", "'EXPIRE', 'hot' .. i, 9000"),
        ] {
            let policy = format!("{scope}-{order}");
            client.run("FLUSHALL").assert_ok();
            set_limit(&mut client, &policy, 0);
            // The hot keys are the older ones, and are in a database of their own.
            client.run("SELECT 3").assert_ok();
            for_each(&mut client, 1000, "'SET', 'hot' .. i, value, 'EX', 9000");
            client.run("SELECT 0").assert_ok();
            let lasting = if scope == "volatile" { 500 } else { 0 };
            for_each(&mut client, lasting, "'SET', 'lasting' .. i, value");
            for_each(&mut client, 2000, "'SET', 'cold' .. i, value, 'EX', 9000");
            let time = |client: &mut Client| {
                let time = client.run("TIME").items().unwrap().to_vec();
                time[0].int() * 1000 + time[1].int() / 1000
            };
            let written = time(&mut client);
            wait_until("the keys' clock has ticked", || time(&mut client) > written + 125);
            if order == "lrm" {
                for_each(&mut client, 2000, "'GET', 'cold' .. i");
            }
            client.run("SELECT 3").assert_ok();
            for_each(&mut client, 1000, use_of_hot_keys);

            squeeze(&mut client, &policy, 1000 * KIB);
            assert_eq!(existing(&mut client, "hot", 1000), 1000, "{policy}");
            client.run("SELECT 0").assert_ok();
            assert_eq!(existing(&mut client, "lasting", lasting), lasting as i64, "{policy}");
            let cold = existing(&mut client, "cold", 2000);
            assert!((900..1300).contains(&cold), "{policy} left {cold}");
        }
    }
}

#[test]
fn lru_keeps_keys_that_were_used_over_new_ones_even_if_no_time_has_passed() {
    let server = TestServer::start(&["--test-clock", "yes", "--maxmemory-policy", "allkeys-lru"]);
    let mut client = server.connect();
    for_each(&mut client, 1000, "'SET', 'used:' .. i, value");
    for_each(&mut client, 1000, "'STRLEN', 'used:' .. i");
    for_each(&mut client, 3000, "'SET', 'new:' .. i, value");
    squeeze(&mut client, "allkeys-lru", 1000 * KIB);
    assert!(existing(&mut client, "new:", 3000) < 2500);
    assert!(existing(&mut client, "used:", 1000) > 980);
}

#[test]
fn volatile_ttl_goes_by_expiry_time_and_the_random_policies_by_nothing() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    for policy in ["volatile-ttl", "volatile-random", "allkeys-random"] {
        for_each(&mut client, 1000, "'SET', 'soon' .. i, value, 'EX', 1000");
        for_each(&mut client, 1000, "'SET', 'late' .. i, value, 'EX', 9000");
        for_each(&mut client, 1000, "'SET', 'lasting' .. i, value");
        squeeze(&mut client, policy, 600 * KIB);
        let has_lost = ["soon", "late", "lasting"].map(|it| existing(&mut client, it, 1000) < 1000);
        let expected = [true, policy != "volatile-ttl", policy == "allkeys-random"];
        assert_eq!(has_lost, expected, "{policy}");
    }
}

#[test]
fn writes_are_refused_and_the_server_is_not_ready_only_once_no_key_is_left_to_evict() {
    let (server, port) = MetricsPort::start(&["--appendonly", "no"]);
    let mut client = server.connect();
    for_each(&mut client, 20_000, "'SET', 'lasting' .. i, 1");
    // Keys that once had an expiry time must not hide the few that still have one.
    for_each(&mut client, 10_000, "'EXPIRE', 'lasting' .. i, 9000");
    for_each(&mut client, 10_000, "'PERSIST', 'lasting' .. i");
    for_each(
        &mut client,
        3,
        "'SET', 'volatile' .. i, value:rep(500), 'PXAT', '9223372036854775807'",
    );

    let limit = data_bytes(&mut client) - 750 * KIB;
    set_limit(&mut client, "volatile-lru", limit);
    assert_eq!(port.readiness(), "ready");
    client.run("SET more 1").assert_ok();
    wait_for_field(&mut client, "evicted_keys", "2");

    set_limit(&mut client, "volatile-lru", 1);
    wait_for_field(&mut client, "evicted_keys", "3");
    client.run("SET more 2").assert_error_contains("OOM");
    assert_eq!(port.readiness(), "OOM");
    client.run("DBSIZE").assert_is("20001");
    assert_eq!(client.info("maxmemory_policy"), "volatile-lru");
    assert_eq!(client.info("current_eviction_exceeded_time"), "0");
    client.run("CONFIG RESETSTAT").assert_ok();
    assert_eq!(client.info("evicted_keys"), "0");
}

#[test]
fn nothing_is_evicted_inside_a_unit_and_an_eviction_is_logged_replicated_and_announced() {
    let server = TestServer::start_durable(&["--notify-keyspace-events", "Ee"]);
    let replica = TestServer::start(&["--maxmemory", "1", "--maxmemory-policy", "allkeys-lru"]);
    let [mut client, mut watcher, mut listener] = [(); 3].map(|()| server.connect());
    follow(&mut replica.connect(), server.address);
    listener.run("SUBSCRIBE __keyevent@0__:evicted");
    client.run("SET watched 1 EX 100").assert_ok();
    watcher.run("WATCH watched").assert_ok();
    let limit = data_bytes(&mut client) + 1024 * KIB;
    set_limit(&mut client, "volatile-ttl", limit);

    let script = "for i = 1, 3000 do redis.call('SET', i, string.rep('x', 1024), 'EX', 9000) end
        return redis.call('DBSIZE')";
    client.call(&["EVAL", script, "0"]).assert_is("3001");
    wait_until("the data fits", || data_bytes(&mut client) < limit + 32 * KIB);
    client.run("CONFIG SET maxmemory 0").assert_ok();
    watcher.run("MULTI").assert_ok();
    watcher.run("EXEC").assert_is("nil");
    let (left, evicted) = (client.run("DBSIZE").int(), number(&mut client, "evicted_keys"));
    assert!(left > 0 && left as usize + evicted == 3001, "{left} and {evicted}");
    let messages: Vec<_> = (0..evicted).map(|_| show(&listener.read())).collect();
    assert!(messages.iter().any(|message| message.ends_with(r#""watched"]"#)));

    // By default a replica leaves eviction to its primary.
    assert_in_step(&mut replica.connect(), &mut client);
    replica.connect().run("SET k v").assert_error_contains("READONLY");
    assert_eq!(server.crash_and_restart().connect().run("DBSIZE").int(), left);
}

#[test]
fn a_replica_that_heeds_maxmemory_evicts_and_goes_on_following() {
    let primary = TestServer::start(&[]);
    let replica = TestServer::start(&["--replica-ignore-maxmemory", "no"]);
    let (mut client, mut copy) = (primary.connect(), replica.connect());
    client.run("RPUSH list a b").assert_is("2");
    client.run("SET old 1").assert_ok();
    follow(&mut copy, primary.address);
    set_limit(&mut copy, "allkeys-lru", 1);
    wait_for_field(&mut copy, "evicted_keys", "2");
    copy.run("CONFIG SET replica-ignore-maxmemory yes").assert_ok();
    for write in ["LSET list 0 c", "RENAME old new", "SET later 1"] {
        client.run(write).assert_ok();
    }
    catch_up(&mut copy, &mut client);
    copy.run("KEYS *").assert_is(r#"["later"]"#);
}

#[test]
fn a_far_lower_limit_is_reached_in_steps_while_writes_go_on_and_expired_keys_go_first() {
    let server = TestServer::start(&["--maxmemory-eviction-tenacity", "0"]);
    let mut client = server.connect();
    let empty = data_bytes(&mut client);
    for_each(&mut client, 10_000, "'SET', i, value");
    let limit = empty + 4096 * KIB;
    for command in
        [&format!("CONFIG SET maxmemory-policy allkeys-lru maxmemory {limit}"), "SET k v"]
    {
        client.run(command).assert_ok();
    }
    wait_until("the data fits", || data_bytes(&mut client) < limit + 32 * KIB);
    assert!(number(&mut client, "total_eviction_exceeded_time") > 0);
    assert!((3000..4000).contains(&client.run("DBSIZE").int()));

    client.run("CONFIG SET maxmemory 0").assert_ok();
    let evicted = client.info("evicted_keys");
    let limit = data_bytes(&mut client) + 512 * KIB;
    client.run("MULTI").assert_ok();
    client.call(&[
        "EVAL",
        "for i = 1, 2000 do redis.call('SET', -i, string.rep('x', 1024), 'PX', 1) end",
        "0",
    ]);
    client.run(&format!("CONFIG SET maxmemory {limit}"));
    client.run(r#"EVAL "for i = 1, 20000 do redis.sha1hex('') end" 0"#);
    client.run("EXEC");
    wait_for_field(&mut client, "expired_keys", "2000");
    assert_eq!(client.info("evicted_keys"), evicted);
}

#[test]
fn no_key_is_evicted_for_buffers_for_a_snapshot_or_for_a_value_that_is_being_freed() {
    let server = TestServer::start(&[]);
    let (mut client, mut queueing) = (server.connect(), server.connect());
    for_each(&mut client, 2000, "'SET', i, value");
    let big_list = "'RPUSH', 'big', value";
    for_each(&mut client, 8000, big_list);
    let limit = data_bytes(&mut client) + 1024 * KIB;
    set_limit(&mut client, "allkeys-random", limit);

    queueing.run("MULTI").assert_ok();
    (0..100).for_each(|_| drop(queueing.call(&["SET", "k", &"x".repeat(50 * KIB)])));
    // Each round is past the limit until the old list has been freed or saved.
    for round in 0..6 {
        if round == 3 {
            client.run("BGSAVE");
        }
        let script = "redis.call('DEL', 'big') local value = string.rep('x', 1024)
            for i = 1, 8000 do redis.call('RPUSH', 'big', value) end";
        client.send(&["EVAL", script, "0"]);
        client.send(&["SET", "1", "1"]);
        client.read().assert_is("nil");
        client.read().assert_ok();
    }
    assert_eq!(client.info("evicted_keys"), "0");
}

/// A server with 2,000 keys that it would evict at once, if it had over 1 MiB more than `prepare` leaves.
fn nearly_full(prepare: impl FnOnce(&mut Client)) -> (TestServer, Client) {
    let server = TestServer::start(&["--maxmemory-eviction-tenacity", "100"]);
    let mut client = server.connect();
    for_each(&mut client, 2000, "'SET', i, value, 'EX', 9000");
    prepare(&mut client);
    let limit = data_bytes(&mut client) + 1024 * KIB;
    set_limit(&mut client, "volatile-lru", limit);
    (server, client)
}

#[test]
fn no_key_is_evicted_for_a_long_request_or_for_the_reply_to_a_blocked_command() {
    let (server, mut client) = nearly_full(|_| {});
    client.call(&[vec!["EXISTS"], vec!["none"; 100_000]].concat()).assert_is("0");

    let (mut waiting, job) = (server.connect(), "x".repeat(4096 * KIB));
    waiting.send_bytes(b"BLPOP jobs 0\r\nGET none\r\n");
    wait_for_field(&mut client, "blocked_clients", "1");
    client.call(&["RPUSH", "jobs", &job]).assert_is("1");
    assert!(waiting.read().items().unwrap()[1].text() == job);
    waiting.read().assert_is("nil");
    assert_eq!(client.info("evicted_keys"), "0");
}

#[test]
fn no_key_is_evicted_for_an_old_value_that_a_slow_client_is_still_reading() {
    let page = "x".repeat(16_384 * KIB);
    for change in [&["SET", "page", &page][..], &["SETRANGE", "page", "0", "y"]] {
        let (server, mut client) = nearly_full(|it| it.call(&["SET", "page", &page]).assert_ok());
        let mut slow = server.connect();
        slow.send(&["GET", "page"]);
        wait_for_field(&mut client, "keyspace_hits", "1");
        client.call(change);
        assert_eq!(client.info("evicted_keys"), "0");
        assert!(slow.read().text() == page);
    }
}

#[test]
fn no_key_is_evicted_while_a_deleted_value_that_a_snapshot_has_saved_is_being_freed() {
    let fill = "'HSET', 'big', i, value";
    let (_server, mut client) = nearly_full(|client| _ = for_each(client, 20_000, fill));
    client.run("BGSAVE");
    client.run("DEL big").assert_is("1");
    client.run("SETRANGE other 20000000 x");
    while client.info("rdb_bgsave_in_progress") == "1" {}
    assert_eq!(client.info("evicted_keys"), "0");
}

#[test]
fn the_largest_clients_are_closed_past_maxmemory_clients_unless_they_are_exempt() {
    let server = TestServer::start(&["--maxmemory", "100mb", "--maxmemory-clients", "1%"]);
    let [mut operator, mut small, mut large, mut exempt, mut sender, mut listener] =
        [(); 6].map(|()| server.connect());
    let queue = |client: &mut Client, kib: usize| {
        client.run("MULTI").assert_ok();
        client.call(&["SET", "k", &"x".repeat(kib * KIB)]).assert_is("QUEUED");
    };
    exempt.run("CLIENT NO-EVICT on").assert_ok();
    queue(&mut exempt, 3000);
    queue(&mut large, 800);
    queue(&mut small, 400);
    large.assert_closed();
    exempt.run("EXEC").assert_is("[OK]");

    // A request that is too large never runs.
    assert!(sender.try_call(&["SET", "huge", &"x".repeat(2000 * KIB)]).is_err());
    operator.run("EXISTS huge").assert_is("0");
    assert_eq!(operator.info("evicted_clients"), "2");

    listener.run("SUBSCRIBE news");
    let message = "x".repeat(100 * KIB);
    wait_until("the listener is closed", || {
        operator.call(&["PUBLISH", "news", &message]).int() == 0
    });
    assert_eq!(operator.info("evicted_clients"), "3");

    // A lower limit also reaches a client that is silent.
    operator.run("CONFIG SET maxmemory-clients 0").assert_ok();
    operator.run("CONFIG SET maxmemory-clients 200kb").assert_ok();
    small.assert_closed();
}
