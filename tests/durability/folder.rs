//! What the real binary keeps across restarts, in each mode.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use tidelock::Config;
use tidelock::clock::Clock;
use tidelock::config::AppendFsync;

use crate::crash_simulated::{config, serve, serve_with, what_is_synced};
use crate::support::disk::SimulatedDisk;
use crate::support::dump::{Order, assert_same, dump};
use crate::support::folder::{contents, stop};
use crate::support::{Client, Expect, TestServer, wait_until};

const LIBRARY: &str = "#!lua name=bank\nredis.register_function('seven', function() return 7 end)";
const MEMORY_ONLY: [&str; 4] = ["--appendonly", "no", "--save", ""];

fn everything(client: &mut Client) -> Vec<String> {
    dump(3, Order::Sorted, |args| client.call(args))
}

fn fill(client: &mut Client) {
    for line in [
        "SET plain text",
        "SET timed soon EX 5000",
        "INCRBYFLOAT price 10.25",
        "HSET account balance 100 owner ann",
        "RPUSH jobs a b c",
        "SADD tags x y z",
        "SPOP tags",
        "ZADD board 1 one 2 two",
        "XADD events * kind paid",
        "XGROUP CREATE events workers 0",
        "XREADGROUP GROUP workers first STREAMS events >",
        "EVAL \"redis.call('SET', 'drawn', math.random(1e9))\" 0",
        "SELECT 2",
        "SET elsewhere 1",
        "SELECT 0",
    ] {
        assert!(!crate::support::show(&client.run(line)).starts_with('-'), "{line}");
    }
}

#[test]
fn acknowledged_writes_survive_kill_under_every_fsync_policy() {
    for policy in ["always", "everysec", "no"] {
        let server = TestServer::start_durable(&["--appendfsync", policy]);
        fill(&mut server.connect());
        let before = everything(&mut server.connect());
        let server = server.crash_and_restart();
        assert_same(&before, &everything(&mut server.connect()), policy);
    }
}

#[test]
fn loaded_scripts_and_functions_survive_in_the_log_and_in_snapshots() {
    let mut server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    let sha = client.call(&["SCRIPT", "LOAD", "return 42"]).text();
    client.call(&["FUNCTION", "LOAD", LIBRARY]).assert_is("\"bank\"");
    for _ in ["from the log", "from the snapshot"] {
        server = server.crash_and_restart();
        let mut client = server.connect();
        client.call(&["EVALSHA", &sha, "0"]).assert_is("42");
        client.run("FCALL seven 0").assert_is("7");
        client.run("SAVE").assert_ok();
    }
    let mut client = server.connect();
    client.run("SCRIPT FLUSH").assert_ok();
    client.run("FUNCTION DELETE bank").assert_ok();
    let server = server.crash_and_restart();
    server.connect().call(&["EVALSHA", &sha, "0"]).assert_error_contains("NOSCRIPT");
    server.connect().run("FCALL seven 0").assert_error_contains("not found");
}

#[test]
fn rolled_back_units_leave_nothing_in_the_log() {
    let server = TestServer::start_durable(&["--script-timeout", "50"]);
    let mut client = server.connect();
    client.run("SET stock 10").assert_ok();
    let runaway = "redis.call('DECR', KEYS[1]) while true do end";
    client.call(&["EVAL", runaway, "1", "stock"]).assert_error_contains("rolled back");
    for line in ["MULTI ROLLBACK", "DECR stock", "LPUSH stock x"] {
        client.run(line);
    }
    client.run("EXEC").assert_error_contains("rolled back");
    server.crash_and_restart().connect().run("GET stock").assert_is("\"10\"");
}

#[test]
fn replay_does_not_depend_on_the_clock() {
    let server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    let mut transaction = |lines: &[&str]| {
        client.run("MULTI").assert_ok();
        lines.iter().for_each(|line| client.run(line).assert_is("QUEUED"));
        client.run("EXEC");
    };
    transaction(&["SET kept 1 PX 1", "INCR kept", "PERSIST kept"]);
    transaction(&["HSET gone old 1", "PEXPIRE gone 1", "HSET gone more 1"]);
    transaction(&["SET reborn 5 PX 1", "SET later 1 PXAT 99999999999999"]);
    wait_until("the key expires", || client.run("EXISTS reborn").int() == 0);
    client.run("INCR reborn").assert_is("1");
    let server = server.crash_and_restart();
    let mut client = server.connect();
    client.run("MGET kept reborn").assert_is("[\"2\", \"1\"]");
    client.run("EXISTS gone").assert_is("0");
    client.run("PTTL reborn").assert_is("-1");
    client.run("PEXPIRETIME later").assert_is("99999999999999");
}

#[test]
fn replay_ignores_limits_that_were_lowered() {
    let mut server = TestServer::start_durable(&[]);
    server.connect().run("SETRANGE wide 3000000 x").assert_is("3000001");
    server.crash();
    let server = server.try_start_again(&["--proto-max-bulk-len", "1mb", "--maxmemory", "1"]);
    server.unwrap().connect().run("STRLEN wide").assert_is("3000001");
}

#[test]
fn data_in_a_database_that_is_no_longer_there_stops_the_start() {
    let mut server = TestServer::start_durable(&[]);
    fill(&mut server.connect());
    server.crash();
    let output = server.try_start_again(&["--databases", "1"]).err().unwrap();
    assert!(output.contains("tidelock-000001.log") && output.contains("DB index"), "{output}");
}

#[test]
fn a_clean_stop_leaves_a_snapshot_that_is_a_whole_backup() {
    let mut server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    fill(&mut client);
    let before = everything(&mut client);
    let mut setting = |name| client.call(&["CONFIG", "GET", name]).items().unwrap()[1].text();
    let snapshot = std::path::Path::new(&setting("dir")).join(setting("dbfilename"));
    assert_eq!(snapshot, server.dir().join("dump.rdb"));
    stop(&mut server);
    let restored = TestServer::try_start(&[], |dir| _ = fs::copy(snapshot, dir.join("dump.rdb")));
    let restored = restored.unwrap();
    restored.connect().run("DEL plain").assert_is("1");
    restored.connect().run("SET plain text").assert_ok();
    assert_same(&before, &everything(&mut restored.crash_and_restart().connect()), "the backup");
}

#[test]
fn bgsave_holds_the_moment_of_its_reply() {
    let server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    fill(&mut client);
    client.run("EVAL \"for i = 1, 5000 do redis.call('SET', i, i) end\" 0");
    client.run("DBSIZE").assert_is("5009");
    client.send_bytes(b"BGSAVE\r\nSWAPDB 0 2\r\nFLUSHALL\r\nSET after 1\r\n");
    client.read().assert_is("Background saving started");
    (0..3).for_each(|_| client.read().assert_ok());
    wait_until("it is saved", || client.info("rdb_bgsave_in_progress") == "0");
    assert_eq!(client.info("rdb_last_bgsave_status"), "ok");
    let copy =
        |dir: &std::path::Path| _ = fs::copy(server.dir().join("dump.rdb"), dir.join("dump.rdb"));
    TestServer::try_start(&[], copy).unwrap().connect().run("DBSIZE").assert_is("5009");
    server.crash_and_restart().connect().run("KEYS *").assert_is("[\"after\"]");
}

#[test]
fn the_log_is_compacted_by_itself_and_on_request() {
    let server = TestServer::start_durable(&["--auto-aof-rewrite-min-size", "100kb"]);
    let mut client = server.connect();
    for _ in 0..20 {
        client.call(&["SET", "same", &"x".repeat(10_000)]).assert_ok();
    }
    wait_until("it is compacted", || client.info("aof_rewrites") != "0");
    client.run("BGREWRITEAOF");
    wait_until("that is done", || client.info("aof_rewrite_in_progress") == "0");
    let files = contents(&server.dir());
    assert_eq!(files.len(), 3, "{:?}", files.keys());
    assert!(files.values().map(Vec::len).sum::<usize>() < 20_000);
    server.crash_and_restart().connect().run("STRLEN same").assert_is("10000");
}

#[test]
fn save_rules_work_without_a_log_and_save_scripts_and_functions() {
    let (disk, clock) = (SimulatedDisk::default(), Clock::stopped());
    let mut config = Config { appendonly: false, ..config(AppendFsync::Always) };
    config.set("save", "100 4").unwrap();
    let (_server, mut client) = serve_with(&disk, config, &clock);
    let started = client.run("LASTSAVE").int();
    client.run("MSET a 1 b 2 a 3").assert_ok();
    let sha = client.call(&["SCRIPT", "LOAD", "return 7"]).text();
    client.call(&["FUNCTION", "LOAD", LIBRARY]);
    assert_eq!(client.info("rdb_changes_since_last_save"), "4");
    clock.jump(Duration::from_secs(100));
    wait_until("the rule is met", || client.run("LASTSAVE").int() == started + 100);
    assert_eq!(client.info("rdb_changes_since_last_save"), "0");

    let restarted = SimulatedDisk::holding(&what_is_synced(&disk));
    let (_server, mut client) = serve(&restarted, AppendFsync::Always);
    client.run("DBSIZE").assert_is("2");
    client.call(&["EVALSHA", &sha, "0"]).assert_is("7");
    client.run("FCALL seven 0").assert_is("7");
}

#[test]
fn shutdown_saves_as_it_is_told() {
    let rules = ["--appendonly", "no"];
    for (flags, line, kept) in [
        (&rules[..], "SHUTDOWN", "1"),
        (&rules, "SHUTDOWN NOSAVE", "0"),
        (&MEMORY_ONLY, "SHUTDOWN", "0"),
        (&MEMORY_ONLY, "SHUTDOWN SAVE", "1"),
        (&[], "SHUTDOWN NOSAVE", "1"),
    ] {
        let mut server = TestServer::start_durable(flags);
        let mut client = server.connect();
        client.run("SET key 1").assert_ok();
        client.send_bytes(format!("{line}\r\n").as_bytes());
        assert!(server.wait_for_exit().success());
        server.crash_and_restart().connect().run("DBSIZE").assert_is(kept);
    }
}

#[test]
fn the_caller_of_shutdown_can_take_the_snapshot_and_the_folder_at_once() {
    let server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    client.run("SETRANGE large 8000000 x");
    client.send(&["SHUTDOWN"]);
    client.assert_closed();
    assert!(std::fs::metadata(server.dir().join("dump.rdb")).unwrap().len() > 8_000_000);
    server.try_start_again(&[]).unwrap().connect().run("DBSIZE").assert_is("1");
}

#[test]
fn a_log_cannot_start_on_functions_that_may_yet_be_rolled_back() {
    let server = TestServer::start(&["--rollback-on-error", "yes"]);
    let mut client = server.connect();
    client.call(&["FUNCTION", "LOAD", crate::support::replication::LIBRARY]);
    for line in ["MULTI", "FUNCTION FLUSH", "CONFIG SET appendonly yes", "INCRBY a b"] {
        client.run(line);
    }
    client.run("EXEC").assert_error_contains("already written");
    assert_eq!(client.info("aof_enabled"), "0");
}

#[test]
fn switching_modes_at_start_loses_nothing() {
    let mut server = TestServer::start_durable(&[]);
    let modes: [&[&str]; 3] = [&["--save", ""], &["--appendonly", "no"], &[]];
    for (count, mode) in [0, 1, 0, 2, 1, 1, 2, 0].into_iter().enumerate() {
        stop(&mut server);
        server = server.try_start_again(modes[mode]).unwrap();
        assert_eq!(server.connect().run("RPUSH starts x").int(), count as i64 + 1);
    }
    server.crash();
    let files = contents(&server.dir());
    let mut server = server.try_start_again(&MEMORY_ONLY).unwrap();
    server.connect().run("RPUSH starts x").assert_is("9");
    stop(&mut server);
    assert!(files == contents(&server.dir()));
}

#[test]
fn switching_modes_while_running_loses_nothing() {
    let mut server = TestServer::start(&[]);
    let mut client = server.connect();
    for line in [
        "CONFIG SET appendonly yes",
        "CONFIG SET appendonly no",
        "CONFIG SET appendonly yes",
        "CONFIG SET appendfsync no",
    ] {
        client.run("RPUSH steps x");
        client.run(line).assert_ok();
    }
    client.run("RPUSH steps x").assert_is("5");
    client.run("WAITAOF 1 0 0").assert_is("[1, 0]");
    server.crash();
    server.try_start_again(&[]).unwrap().connect().run("LLEN steps").assert_is("5");
}

#[test]
fn memory_only_servers_write_nothing_and_share_a_folder() {
    let mut first = TestServer::start(&[]);
    let mut second = first.try_start_again(&MEMORY_ONLY).unwrap();
    for server in [&mut first, &mut second] {
        let mut client = server.connect();
        client.run("SET key 1").assert_ok();
        client.run("WAITAOF 1 0 0").assert_error_contains("appendonly is disabled");
        client.run("WAITAOF 0 0 0").assert_is("[0, 0]");
        stop(server);
    }
    assert!(contents(&first.dir()).is_empty());
}

#[test]
fn a_memory_only_server_does_not_save_over_data_that_came_later() {
    let first = TestServer::start(&[]);
    let mut second = first.try_start_again(&[]).unwrap();
    second.connect().run("SET precious 1").assert_ok();
    first.connect().run("SAVE").assert_error_contains("in use by another server");
    stop(&mut second);
    first.connect().run("SAVE").assert_error_contains("another server has used this folder");
    first.connect().run("CONFIG SET appendonly yes").assert_error_contains("another server");
    second.crash_and_restart().connect().run("EXISTS precious").assert_is("1");
}

#[test]
fn the_folder_is_locked_and_private() {
    let home = tempfile::tempdir().unwrap();
    let dir = home.path().join("made/by/us");
    let flags = ["--dir", dir.to_str().unwrap()];
    let server = TestServer::start_durable(&flags);
    server.connect().run("SAVE").assert_ok();
    assert!(server.log().contains(&format!("{}; every write is synced", dir.display())));
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(&dir), 0o700);
    contents(&dir).keys().for_each(|name| assert_eq!(mode(&dir.join(name)), 0o600, "{name}"));
    for more in [&[][..], &MEMORY_ONLY] {
        let output = TestServer::try_start(&[&flags, more].concat(), |_| {}).err().unwrap();
        assert!(output.contains("in use by another server"), "{output}");
    }
}

fn start_on_fixture(name: &str) -> TestServer {
    let fixture =
        std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    let copy = |dir: &std::path::Path| {
        contents(&fixture)
            .iter()
            .for_each(|(name, bytes)| fs::write(dir.join(name), bytes).unwrap());
    };
    TestServer::try_start(&[], copy).unwrap()
}

#[test]
fn the_fixture_of_each_format_opens_and_takes_more_writes() {
    for name in ["format-1", "format-2"] {
        let server = start_on_fixture(name);
        server.connect().run("SET added 1").assert_ok();
        // Versions that know only format 1 go by this line.
        assert!(contents(&server.dir())["tidelock.manifest"].starts_with(b"format 2\n"));
        let server = server.crash_and_restart();
        server.connect().run("DEL added").assert_is("1");
        assert_has_fixture_data(&mut server.connect());
    }
}

fn assert_has_fixture_data(client: &mut Client) {
    for (line, expected) in [
        ("DBSIZE", "7"),
        ("GET plain", r#""texts""#),
        ("PEXPIRETIME timed", "99999999999999"),
        ("HMGET account balance owner", r#"["70", "ann"]"#),
        ("LRANGE jobs 0 -1", r#"["b", "c"]"#),
        ("SMEMBERS tags", r#"["x"]"#),
        ("ZRANGE board 1 -1 WITHSCORES", r#"["two", "2.5", "three", "3"]"#),
        ("XLEN events", "2"),
        ("XGROUP DESTROY events workers", "1"),
        ("SELECT 2", "OK"),
        ("GET elsewhere", r#""\x00\xff""#),
    ] {
        client.run(line).assert_is(expected);
    }
    client.run("FCALL seven 0").assert_is("7");
    client.run("EVALSHA 1fa00e76656cc152ad327c13fe365858fd7be306 0").assert_is("42");
}
