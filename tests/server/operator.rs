//! CLIENT, COMMAND, INFO, SLOWLOG, MONITOR, MEMORY and SHUTDOWN.

use crate::support::{Client, Expect, TestServer, show, wait_until};
use tidelock::executor::table::table;

fn start() -> (TestServer, Client) {
    let server = TestServer::start(&[]);
    let client = server.connect();
    (server, client)
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in {text}"));
}

/// A field of the client's own CLIENT INFO.
fn own(client: &mut Client, field: &str) -> String {
    let info = client.run("CLIENT INFO").text();
    let value = info.split(' ').find_map(|pair| pair.strip_prefix(field)?.strip_prefix('='));
    value.unwrap().into()
}

/// A monitor's lines without their times and with `client` for an address, up to an ECHO.
fn lines_until_echo(monitor: &mut Client) -> Vec<String> {
    let lines = std::iter::repeat_with(|| {
        let line = show(&monitor.read());
        let (source, command) = line.split_once(" [").unwrap().1.split_once("] ").unwrap();
        let (db, source) = source.split_once(' ').unwrap();
        format!("{db} {} {command}", if source == "lua" { source } else { "client" })
    });
    lines.take_while(|line| !line.contains("\"ECHO\"")).collect()
}

#[test]
fn client_list_shows_what_each_connection_is_doing() {
    let (server, mut client) = start();
    let (mut queueing, mut subscriber) = (server.connect(), server.connect());
    let id = queueing.run("CLIENT ID").int();
    for line in
        ["CLIENT SETNAME ann", "CLIENT SETINFO lib-name x", "CLIENT NO-TOUCH on", "SELECT 2"]
    {
        queueing.run(line).assert_ok();
    }
    for line in ["WATCH a b", "MULTI", "GET a"] {
        queueing.run(line);
    }
    subscriber.run("PSUBSCRIBE *");
    let line = client.run(&format!("CLIENT LIST ID {id} 999")).text();
    assert_contains(
        &line,
        &["name=ann ", "flags=xT db=2 ", "multi=1 watch=2 ", "cmd=get ", "lib-name=x "],
    );
    assert_contains(&client.run("CLIENT LIST TYPE pubsub").text(), &["flags=P ", "psub=1 "]);
    assert_eq!(client.run("CLIENT LIST TYPE normal").text().lines().count(), 2);
    client.run("CLIENT GETNAME").assert_is("nil");
    client.run("CLIENT SETNAME 'a b'").assert_error_contains("cannot contain spaces");
    client.run("CLIENT SETINFO lib-ver \"1\\n\"").assert_error_contains("lib-ver cannot contain");
    client.call(&["CLIENT", "SETNAME", &"x".repeat(5000)]).assert_error_contains("at most 4096");
}

#[test]
fn client_kill_closes_those_that_match_every_filter() {
    let (server, mut client) = start();
    let [mut by_id, mut by_address, mut subscriber, mut last] = [(); 4].map(|()| server.connect());
    let (id, address) = (own(&mut by_id, "id"), own(&mut by_address, "addr"));
    subscriber.run("SUBSCRIBE news");
    last.run("PING");
    client.run(&format!("CLIENT KILL ID {id} TYPE pubsub")).assert_is("0");
    client.run("CLIENT KILL MAXAGE 3600").assert_is("0");
    client.run(&format!("CLIENT KILL ID {id} USER default")).assert_is("1");
    client.run(&format!("CLIENT KILL {address}")).assert_ok();
    client.run(&format!("CLIENT KILL {address}")).assert_error_contains("No such client");
    client.run("CLIENT KILL TYPE pubsub").assert_is("1");
    client.run(&format!("CLIENT KILL LADDR {}", server.address)).assert_is("1");
    client.run("CLIENT KILL TYPE normal SKIPME no").assert_is("1");
    for mut killed in [by_id, by_address, subscriber, last, client] {
        killed.assert_closed();
    }
}

#[test]
fn a_waiting_client_can_be_unblocked_and_a_killed_one_takes_nothing() {
    let (server, mut client) = start();
    let mut waiter = server.connect();
    let id = waiter.run("CLIENT ID").int();
    let mut block = |waiter: &mut Client, then: &str| {
        waiter.send(&["BLPOP", "jobs", "0"]);
        wait_until("it waits", || client.info("blocked_clients") == "1");
        client.run("MULTI");
        client.run(then);
        client.run("RPUSH jobs job");
        client.run("EXEC").assert_is("[1, 1]");
        client.run("LPOP jobs").assert_is("\"job\"");
    };
    block(&mut waiter, &format!("CLIENT UNBLOCK {id}"));
    waiter.read().assert_is("nil");
    block(&mut waiter, &format!("CLIENT UNBLOCK {id} ERROR"));
    waiter.read().assert_error_contains("UNBLOCKED");
    block(&mut waiter, &format!("CLIENT KILL ID {id}"));
    waiter.assert_closed();
}

#[test]
fn client_reply_drops_replies_but_not_their_commands() {
    let (_server, mut client) = start();
    client.send_bytes(b"CLIENT REPLY SKIP\nINCR n\nINCR n\nCLIENT REPLY OFF\nINCR n\nCLIENT REPLY SKIP\nINCR n\nINCR n\n");
    client.read().assert_is("2");
    client.run("CLIENT REPLY ON").assert_ok();
    client.run("GET n").assert_is("\"5\"");
}

#[test]
fn command_describes_the_whole_table() {
    let (_server, mut client) = start();
    let count = table().commands().len();
    assert_eq!(client.run("COMMAND COUNT").int() as usize, count);
    assert_eq!(client.run("COMMAND").items().unwrap().len(), count);
    assert_eq!(client.run("COMMAND DOCS").items().unwrap().len(), 2 * count);
    assert_eq!(client.run("COMMAND LIST").items().unwrap().len(), table().all().count());
    client.run("HELLO 3");
    client.run("COMMAND INFO GET nothing").assert_is(
        r#"[["get", 2, [readonly, fast], 1, 1, 1, [@read, @string, @fast], [], [{"flags": [RO, access], "begin_search": {"type": "index", "spec": {"index": 1}}, "find_keys": {"type": "range", "spec": {"lastkey": 0, "keystep": 1, "limit": 0}}}], []], nil]"#,
    );
    assert_contains(
        &show(&client.run("COMMAND DOCS memory|usage")),
        &[r#"{"name": "count", "type": "string", "token": "SAMPLES", "flags": [optional]}"#],
    );
    client
        .run("COMMAND LIST FILTERBY PATTERN slowlog|[gl]*")
        .assert_is(r#"["slowlog|get", "slowlog|len"]"#);
    assert_contains(&show(&client.run("COMMAND LIST FILTERBY ACLCAT blocking")), &["blpop"]);
}

#[test]
fn command_getkeys_finds_keys_wherever_they_are() {
    let (_server, mut client) = start();
    for line in ["MSET a 1 b 2", "ZUNIONSTORE a 1 b", "EVAL x 2 a b c", "XREAD STREAMS a b 0 0"] {
        client.run(&format!("COMMAND GETKEYS {line}")).assert_is(r#"["a", "b"]"#);
    }
    client.run("COMMAND GETKEYSANDFLAGS GET a").assert_is(r#"[["a", [RO, access]]]"#);
    client.run("COMMAND GETKEYS EVAL x 0").assert_is("[]");
    client.run("COMMAND GETKEYS PING").assert_error_contains("no key arguments");
    client.run("COMMAND GETKEYS ZUNION 9 a").assert_error_contains("Invalid arguments");
}

#[test]
fn info_gives_the_sections_asked_for_in_any_case() {
    let (_server, mut client) = start();
    let mut titles = |line| -> Vec<String> {
        client.run(line).text().lines().filter_map(|l| Some(l.strip_prefix("# ")?.into())).collect()
    };
    assert_eq!(titles("INFO keyspace CPU cpu nothing"), ["CPU", "Keyspace"]);
    assert_eq!(titles("INFO all").len(), titles("INFO").len() + 2);
    assert_eq!(client.info("run_id").len(), 40);
    assert_eq!(client.info("redis_version"), "8.8.0");
    assert_eq!(client.info("loading"), "0");
}

#[test]
fn info_counts_what_happened_until_resetstat() {
    let (_server, mut client) = start();
    let script = "SET k v EX 1000; GET k; GET none; INCR k; GET; MULTI; EXEC; WATCH w; SET w 1; MULTI; \
        EXEC; MULTI; NOPE; EXEC; MULTI ROLLBACK; INCR k; EXEC";
    script.split(';').for_each(|line| _ = client.run(line));
    assert_contains(
        &client.run("INFO all").text(),
        &[
            "keyspace_hits:1\r",
            "keyspace_misses:1\r",
            "tx_commits:1\r\ntx_watch_aborts:1\r\ntx_queue_aborts:1\r\ntx_rollbacks:1\r",
            "cmdstat_get:calls=2,",
            "rejected_calls=1,failed_calls=0",
            "errorstat_EXECABORT:count=2\r",
            "db0:keys=2,expires=1,avg_ttl=",
            "rdb_changes_since_last_save:2\r",
        ],
    );
    client.run("CONFIG RESETSTAT").assert_ok();
    for field in
        ["keyspace_hits", "tx_commits", "total_error_replies", "total_connections_received"]
    {
        assert_eq!(client.info(field), "0", "{field}");
    }
}

#[test]
fn memory_figures_follow_the_data() {
    let (_server, mut client) = start();
    let before: i64 = client.info("used_memory").parse().unwrap();
    client.run("SETRANGE big 4000000 x");
    assert!((4_000_000..9_000_000).contains(&client.run("MEMORY USAGE big SAMPLES 0").int()));
    assert!(client.info("used_memory").parse::<i64>().unwrap() > before + 3_000_000);
    client.run("MEMORY USAGE none").assert_is("nil");
    client.run("MEMORY PURGE").assert_ok();
}

#[test]
fn the_slow_log_is_bounded_and_holds_no_password() {
    let (_server, mut client) = start();
    client.run("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 3").assert_ok();
    (0..5).for_each(|_| _ = client.run("PING"));
    let long = "k".repeat(130);
    client.call(&[&["MGET", &long][..], &["k"; 40]].concat());
    for line in ["CONFIG SET requirepass hunter2", "AUTH hunter2", "HELLO 2 AUTH default hunter2"] {
        client.run(line);
    }
    let log = client.run("SLOWLOG GET -1");
    assert_eq!(log.items().unwrap().len(), 3);
    assert_contains(&show(&log), &["k... (2 more bytes)", "... (11 more arguments)"]);
    assert!(!show(&log).contains("hunter2"));
    client.run("CONFIG SET slowlog-log-slower-than -1").assert_ok();
    client.run("SLOWLOG RESET").assert_ok();
    client.run("SLOWLOG LEN").assert_is("0");
}

#[test]
fn a_monitor_sees_committed_commands_in_order_and_no_password() {
    let (server, mut client) = start();
    let mut monitor = server.connect();
    monitor.run("HELLO 3");
    monitor.run("MONITOR").assert_ok();
    for line in [
        "CONFIG SET requirepass hunter2",
        "AUTH hunter2",
        "HELLO 2 AUTH default hunter2",
        "SELECT 1",
        "MULTI",
        r#"SET k "\r\n""#,
        r#"EVAL "redis.call('get', 'k')" 0"#,
        "EXEC",
        "MULTI ROLLBACK",
        "SET undone a",
        "INCR undone",
        "EXEC",
        r##"EVAL "#!lua flags=rollback\nredis.call('set', 'undone', 1) error('no')" 0"##,
        "ECHO end",
    ] {
        client.run(line);
    }
    assert_eq!(
        lines_until_echo(&mut monitor),
        [
            r#"1 client "SELECT" "1""#,
            r#"1 client "MULTI""#,
            r#"1 client "SET" "k" "\r\n""#,
            r#"1 client "EVAL" "redis.call('get', 'k')" "0""#,
            r#"1 lua "get" "k""#,
            r#"1 client "EXEC""#,
            r#"1 client "MULTI" "ROLLBACK""#,
            r#"1 client "EXEC""#,
        ]
    );
    monitor.run("RESET").assert_is("RESET");
    client.run("PING");
    monitor.run("AUTH hunter2").assert_ok();
}

#[test]
fn a_unit_too_large_to_show_closes_the_monitor_and_still_commits() {
    let (server, mut client) = start();
    let mut monitor = server.connect();
    monitor.run("MONITOR").assert_ok();
    client.run(r#"EVAL "return redis.call('set', 'big', ('x'):rep(40e6))" 0"#).assert_ok();
    monitor.assert_closed();
    client.run("STRLEN big").assert_is("40000000");
}

#[test]
fn shutdown_ends_the_server_without_a_reply() {
    let (mut server, mut client) = start();
    client.run("SHUTDOWN SAVE NOSAVE").assert_error_contains("syntax");
    client.run("SHUTDOWN ABORT").assert_error_contains("No shutdown in progress");
    client.send(&["SHUTDOWN"]);
    client.assert_closed();
    assert!(server.wait_for_exit().success());
}

#[test]
fn during_a_late_script_a_client_can_introduce_itself_and_shut_down_without_saving() {
    let mut server = TestServer::start(&["--busy-reply-threshold", "10", "--script-timeout", "0"]);
    let mut runaway = server.connect();
    runaway.send(&["EVAL", "while true do end", "0"]);
    let mut client = server.connect();
    wait_until("the script is late", || show(&client.run("PING")).starts_with("-BUSY"));
    client.run("CLIENT SETINFO LIB-NAME x").assert_ok();
    client.run("CLIENT SETNAME rescuer").assert_ok();
    client.run("SHUTDOWN").assert_error_contains("BUSY");
    client.send(&["SHUTDOWN", "NOSAVE"]);
    assert!(server.wait_for_exit().success());
}

#[test]
fn a_command_that_is_missing_names_its_feature() {
    let (_server, mut client) = start();
    for (line, feature) in [
        ("CLUSTER INFO", "cluster support disabled"),
        ("MODULE LOAD x", "modules"),
        ("JSON.GET k", "modules"),
        ("ARSET k 0 v", "arrays"),
        ("VADD k", "vector sets"),
        ("DEBUG SLEEP 0", "DEBUG"),
        ("EVAL \"redis.call('vadd', 'k')\" 0", "vector sets"),
    ] {
        client.run(line).assert_error_contains(feature);
    }
}
