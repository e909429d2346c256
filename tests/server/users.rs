//! ACL users on a running server. Replies that Redis gives too are in tests/cases/acl.cases.

use crate::support::{Client, Expect, TestServer, show, wait_until};

/// A server with the user `app`, an operator's connection and one of `app`.
pub fn start(rules: &str) -> (TestServer, Client, Client) {
    let server = TestServer::start(&[]);
    let mut admin = server.connect();
    admin.run(&format!("ACL SETUSER app on >hunter2 {rules}")).assert_ok();
    let app = log_in(&server);
    (server, admin, app)
}

pub fn log_in(server: &TestServer) -> Client {
    let mut client = server.connect();
    client.run("AUTH app hunter2").assert_ok();
    client
}

#[test]
fn exec_checks_each_key_again() {
    let (_server, mut admin, mut app) = start("~a ~b +@all");
    for (multi, reply, a) in
        [("MULTI ROLLBACK", "-EXECABORT", "nil"), ("MULTI", "[OK, -NOPERM", "\"1\"")]
    {
        admin.run("ACL SETUSER app ~b").assert_ok();
        [multi, "SET a 1", "SET b 1"].iter().for_each(|line| _ = app.run(line));
        admin.run("ACL SETUSER app resetkeys ~a").assert_ok();
        let got = show(&app.run("EXEC"));
        assert!(got.starts_with(reply) && got.contains("touch the specified keys"), "{got}");
        admin.run("MGET a b").assert_is(&format!("[{a}, nil]"));
    }
}

#[test]
fn a_login_is_undone_with_its_transaction() {
    let (_server, _admin, mut app) = start("~a +@all");
    for line in ["MULTI ROLLBACK", "AUTH default any", "SET a x", "INCR a"] {
        app.run(line);
    }
    app.run("EXEC").assert_error_contains("rolled back");
    app.run("GET b").assert_error_contains("NOPERM");
    assert!(show(&app.run("CLIENT INFO")).contains("user=app"));
}

#[test]
fn a_blocked_client_takes_nothing_once_it_has_lost_the_key() {
    let (_server, mut admin, mut app) = start("~jobs +@all");
    app.send(&["BLPOP", "jobs", "0"]);
    wait_until("it blocks", || admin.info("blocked_clients") == "1");
    admin.run("ACL SETUSER app resetkeys").assert_ok();
    admin.run("RPUSH jobs one").assert_is("1");
    app.read().assert_error_contains("NOPERM No permissions to access a key");
    admin.run("LLEN jobs").assert_is("1");
}

#[test]
fn deleting_a_user_or_killing_by_user_closes_only_its_clients() {
    let (server, mut admin, mut app) = start("~* +@all");
    assert!(show(&admin.run("CLIENT LIST")).contains("cmd=auth user=app"));
    admin.run("CLIENT KILL USER app").assert_is("1");
    app.assert_closed();
    let (mut blocked, mut deleter) = (log_in(&server), log_in(&server));
    blocked.send(&["BLPOP", "jobs", "0"]);
    wait_until("it blocks", || admin.info("blocked_clients") == "1");
    deleter.run("ACL DELUSER app nobody").assert_is("1");
    admin.run("RPUSH jobs one").assert_is("1");
    deleter.assert_closed();
    blocked.assert_closed();
    admin.run("LLEN jobs").assert_is("1");
}

#[test]
fn a_subscriber_is_closed_when_it_loses_its_channel() {
    let (server, mut admin, mut kept) = start("&a* &b* +@all");
    kept.run("SUBSCRIBE a1");
    let lost = ["SUBSCRIBE b1", "PSUBSCRIBE a*", "SSUBSCRIBE b1"].map(|line| {
        let mut client = log_in(&server);
        assert!(show(&client.run(line)).ends_with("1]"));
        client
    });
    admin.run("ACL SETUSER app resetchannels (&a?)").assert_ok();
    lost.into_iter().for_each(|mut client| client.assert_closed());
    admin.run("PUBLISH a1 hello");
    kept.read().assert_is(r#"["message", "a1", "hello"]"#);
}

#[test]
fn the_rules_hold_while_a_script_is_slow() {
    let (_server, mut admin, mut app) = start("~own +@all -function|kill -shutdown");
    admin.run("CONFIG SET busy-reply-threshold 1").assert_ok();
    let library = "#!lua name=l\nredis.register_function('spin', function() while true do end end)";
    admin.call(&["FUNCTION", "LOAD", library]);
    admin.send(&["FCALL", "spin", "1", "secret"]);
    wait_until("it is busy", || show(&app.run("PING")).contains("BUSY"));
    app.run("FUNCTION KILL").assert_error_contains("NOPERM");
    app.run("SHUTDOWN NOSAVE").assert_error_contains("NOPERM");
    let stats = show(&app.run("FUNCTION STATS"));
    assert!(stats.contains("spin") && !stats.contains("secret"), "{stats}");
    app.run("AUTH default any").assert_ok();
    assert!(show(&app.run("FUNCTION STATS")).contains("secret"));
    app.run("FUNCTION KILL").assert_ok();
}

#[test]
fn monitor_and_the_slow_log_show_only_readable_keys_and_channels() {
    let (server, mut admin, mut app) = start("%R~own* %W~secret* &own +@all");
    admin.run("CONFIG SET slowlog-log-slower-than 0").assert_ok();
    let mut monitor = log_in(&server);
    monitor.run("MONITOR").assert_ok();
    for line in [
        "SET own 1",
        "SET secret 1",
        "MSET own 2 secret 2",
        "KEYS secret*",
        "SORT own:list GET secret*",
        r#"EVAL "redis.call('set', ARGV[1], 3) redis.call('get', 'own')" 1 own secret"#,
        "PUBLISH secret 1",
        "PUBLISH own 1",
        &format!("MGET {}secret", "own ".repeat(40)),
        "ACL SETUSER other >secret",
        "DBSIZE",
    ] {
        admin.run(line);
    }
    for wanted in [r#""SET" "own" "1""#, r#""get" "own""#, r#""PUBLISH" "own" "1""#, r#""DBSIZE""#]
    {
        let (_, line) = monitor.try_read_raw().unwrap();
        let line = String::from_utf8(line).unwrap();
        assert!(line.trim_end().ends_with(wanted), "{line}");
    }
    let log = show(&app.run("SLOWLOG GET -1"));
    assert!(log.contains(r#"["SET", "own", "1"]"#) && !log.contains("secret"), "{log}");
    assert!(log.contains(r#"["MGET", "(redacted)"]"#), "{log}");
    assert!(show(&admin.run("SLOWLOG GET -1")).contains(r#"["SET", "secret", "1"]"#));
}

#[test]
fn conflicts_show_only_readable_keys() {
    let (_server, mut admin, mut app) = start("~own:* ~secret:? +@all");
    for key in ["secret:11", "secret:11", "own:1"] {
        for line in [&format!("WATCH {key}"), &format!("INCR {key}"), "MULTI", "EXEC"] {
            admin.run(line);
        }
    }
    for line in ["CONFLICTS 1", "CONFLICTS 1 BYPATTERN"] {
        let seen = show(&app.run(line));
        assert!(seen.contains("own:") && !seen.contains("secret"), "{seen}");
        assert!(show(&admin.run(line)).contains("secret"));
    }
}

#[test]
fn the_acl_log_merges_repeats_and_is_bounded() {
    let (server, mut admin, mut app) = start("~own +@all -flushall");
    server.connect().run("AUTH app wrong");
    for line in
        ["GET secret", "FLUSHALL", "GET secret", "EVAL \"redis.pcall('publish', 'c', 1)\" 0"]
    {
        app.run(line);
    }
    let log = admin.run("ACL LOG");
    let entries = log.items().unwrap().iter().map(|entry| {
        let fields = entry.items().unwrap();
        assert_eq!(fields.len(), 20);
        [1, 3, 5, 7, 9, 15].map(|at| show(&fields[at]).replace('"', "")).join(" ")
    });
    let wanted = [
        "1 channel lua c app 3",
        "2 key toplevel secret app 1",
        "1 command toplevel flushall app 2",
        "1 auth toplevel AUTH app 0",
    ];
    assert_eq!(Vec::from_iter(entries), wanted);
    assert!(show(&log).contains("cmd=flushall user=app"));
    let counts =
        ["auth", "cmd", "key", "channel"].map(|it| admin.info(&format!("acl_access_denied_{it}")));
    assert_eq!(counts, ["1", "1", "2", "1"]);

    admin.run("ACL SETUSER auditor on nopass +acl|log").assert_ok();
    let mut auditor = server.connect();
    auditor.run("AUTH auditor any").assert_ok();
    let seen = show(&auditor.run("ACL LOG"));
    assert!(seen.contains("(redacted)") && !seen.contains("secret"), "{seen}");

    admin.run("CONFIG SET acllog-max-len 2").assert_ok();
    app.run("GET other");
    assert_eq!(admin.run("ACL LOG").items().unwrap().len(), 2);
    admin.run("CONFIG RESETSTAT").assert_ok();
    assert_eq!(admin.info("acl_access_denied_key"), "0");
}

#[test]
fn the_log_says_who_did_what_and_no_password_is_shown() {
    let (server, mut admin, mut app) = start("~* +@all");
    let mut shown = String::new();
    for line in [
        "AUTH app hunter3",
        "FLUSHALL",
        "EVAL \"redis.call('flushdb')\" 0",
        "CONFIG SET timeout 7 requirepass hunter4 masterauth hunter5",
        "CONFIG GET requirepass",
        "ACL SETUSER app <hunter6",
        "ACL SETUSER app (>hunter7 +get)",
        "ACL LIST",
        "ACL LOG",
        "REPLICAOF NO ONE",
    ] {
        shown += &show(&app.run(line));
    }
    admin.run("ACL DELUSER nobody");
    let (log, from) =
        (server.log(), format!("user=app from={}", app.stream().local_addr().unwrap()));
    for what in [
        "Failed login",
        "Ran FLUSHALL",
        "Ran FLUSHDB",
        "Ran CONFIG SET \"timeout\" \"7\"",
        "Ran REPLICAOF",
    ] {
        assert!(
            log.lines().any(|line| line.contains(what) && line.contains(&from)),
            "{what}: {log}"
        );
    }
    assert!(
        log.contains("Ran ACL SETUSER \"app\" \"on\" \">(redacted)\"")
            && log.contains("Ran ACL DELUSER")
    );
    assert!(!(log + &shown).contains("hunter"), "{shown}");
}

#[test]
fn the_right_to_read_every_key_shows_no_other_channel_in_monitor_or_the_slow_log() {
    let (server, mut admin, mut app) = start("~* &own +@all");
    admin.run("CONFIG SET slowlog-log-slower-than 0").assert_ok();
    let (mut monitor, long) = (log_in(&server), "x".repeat(200));
    monitor.run("MONITOR").assert_ok();
    for line in ["UNSUBSCRIBE secret", "PUNSUBSCRIBE secret*", "SUNSUBSCRIBE secret"] {
        admin.run(line);
    }
    admin.call(&["PUBLISH", "secret", &long]);
    admin.call(&["SET", "long", &long]);
    assert!(monitor.read().text().contains(r#""SET" "long""#));
    let log = show(&app.run("SLOWLOG GET -1"));
    assert!(log.contains(r#"["SET", "long", "xxx"#) && !log.contains("secret"), "{log}");
    assert!(show(&admin.run("SLOWLOG GET -1")).contains(r#"["PUBLISH", "secret", "xxx"#));
    app.run("UNSUBSCRIBE secret").assert_is(r#"["unsubscribe", "secret", 0]"#);
}

#[test]
fn monitor_and_the_slow_log_show_no_password_in_a_command_that_is_only_asked_about() {
    let server = TestServer::start(&["--slowlog-log-slower-than 0"]);
    let (mut client, mut monitor) = (server.connect(), server.connect());
    monitor.run("MONITOR").assert_ok();
    for question in ["COMMAND GETKEYS", "COMMAND GETKEYSANDFLAGS", "ACL DRYRUN default"] {
        client.run(&format!("{question} AUTH hunter2"));
    }
    client.run("GET last");
    let line = monitor.read().text();
    assert!(line.ends_with(r#""GET" "last""#), "{line}");
    let log = show(&client.run("SLOWLOG GET -1"));
    assert!(log.contains("last") && !log.contains("hunter2"), "{log}");
}

#[test]
fn the_hash_that_config_get_gives_stands_for_the_password() {
    let server = TestServer::start(&["--requirepass", "hunter2"]);
    let mut client = server.connect();
    client.run("AUTH hunter2").assert_ok();
    let hash = "#f52fbd32b2b3b86ff88ef6c490628285f482af15ddcb29541f94bcf526a3f6c7";
    client.run("CONFIG GET requirepass").assert_is(&format!("[\"requirepass\", \"{hash}\"]"));
    client.run("CONFIG SET requirepass other").assert_ok();
    client.call(&["CONFIG", "SET", "requirepass", hash]).assert_ok();
    client.call(&["AUTH", hash]).assert_error_contains("WRONGPASS");
    client.run("AUTH hunter2").assert_ok();
}

#[test]
fn recovery_and_replicas_are_bound_by_no_rule_and_no_new_name() {
    let flags = [
        "--user default on nopass +ping +info +get +subscribe ~* &*",
        "--user app on >hunter2 ~* &* +@all",
        "--user replica on >word +psync +replconf +ping",
    ];
    let renames = ["--rename-command set put", "--rename-command publish tell"];
    let primary = TestServer::start_durable(&[&flags[..], &renames].concat());
    let follow = format!("--replicaof 127.0.0.1 {}", primary.address.port());
    let replica =
        TestServer::start(&[flags[0], &follow, "--masteruser replica", "--masterauth word"]);
    let (mut app, mut reader, mut listener) =
        (log_in(&primary), replica.connect(), replica.connect());
    wait_until("it follows", || reader.info("master_link_status") == "up");
    listener.run("SUBSCRIBE news");
    app.run("PUT k v").assert_ok();
    app.run("TELL news hello");
    listener.read().assert_is(r#"["message", "news", "hello"]"#);
    reader.run("GET k").assert_is("\"v\"");
    drop(replica);
    primary.crash_and_restart().connect().run("GET k").assert_is("\"v\"");
}

#[test]
fn a_renamed_command_answers_only_to_its_new_name() {
    let server = TestServer::start(&[
        "--rename-command FLUSHALL ''",
        "--rename-command debug ''",
        "--rename-command config b840fc02d524045429941cc15f59e41cb7be6c52",
        "--rename-command script lua",
        "--rename-command get fetch",
        "--busy-reply-threshold 1",
    ]);
    let mut client = server.connect();
    for line in [
        "FLUSHALL",
        "GET k",
        "CONFIG GET port",
        "b840fc02d5XXXXXXXXXXXXXXXXXXXX1cb7be6c52 GET port",
    ] {
        client.run(line).assert_error_contains("unknown command");
    }
    client.run("B840FC02d524045429941cc15f59e41cb7be6c52 SET timeout 9").assert_ok();
    assert!(!server.log().to_lowercase().contains("b840fc02"));
    client.run("COMMAND INFO flushall get").assert_is("[nil, nil]");
    assert!(!show(&client.run("COMMAND LIST")).contains("flushall"));
    client
        .run("EVAL \"return redis.call('flushall')\" 0")
        .assert_error_contains("Unknown Redis command");
    client.run("EVAL \"return redis.call('fetch', 'k')\" 0").assert_is("nil");
    client.run("ACL SETUSER app +get ~k").assert_ok();
    client.run("ACL DRYRUN app fetch k").assert_ok();

    let mut other = server.connect();
    client.send(&["EVAL", "while true do end", "0"]);
    wait_until("it is busy", || show(&other.run("PING")).contains("BUSY"));
    other.run("SCRIPT KILL").assert_error_contains("unknown command");
    other.run("LUA KILL").assert_ok();
}

#[test]
fn names_and_rules_are_bounded_and_fit_on_a_line() {
    let (_server, mut admin, _app) = start("");
    for (name, rule, complaint) in [
        ("", "on", "1 to 1024 bytes"),
        (&"n".repeat(1025), "on", "1 to 1024 bytes"),
        ("a\nb", "on", "can't contain spaces"),
        ("app", "+select|0\nuser", "Syntax error"),
        ("app", "-debug|\nuser", "Unknown command"),
        ("app", "(~a) +get)", "Syntax error"),
        ("app", &"~".repeat(70_000), "at most 65536 bytes"),
    ] {
        admin.call(&["ACL", "SETUSER", name, rule]).assert_error_contains(complaint);
    }
}
