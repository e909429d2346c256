//! The history, and `tidelock history`, `restore` and `backup`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use rustix::io::Errno;
use serde_json::{Value, json};
use tempfile::TempDir;
use tidelock::clock::Clock;
use tidelock::config::AppendFsync;
use tidelock::durability::RealDisk;
use tidelock::{Config, Server};

use crate::crash_simulated::{config, serve_with};
use crate::support::disk::SimulatedDisk;
use crate::support::dump::assert_same;
use crate::support::folder::{contents, stop};
use crate::support::replication::{all_data, follow, write_at_random_without};
use crate::support::{Client, Expect, TestServer, wait_until};

/// Gives its stdout, or its stderr if it fails.
pub fn tool(name: &str, dir: &Path, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidelock"));
    let output = command.arg(name).arg(dir).args(args).env("TZ", "UTC").output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn units(dir: &Path, args: &[&str]) -> Vec<Value> {
    let lines = tool("history", dir, &[&["--json"], args].concat()).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The number that the next unit will have, as `--before` takes it.
pub fn next_number(dir: &Path) -> String {
    (units(dir, &[]).last().unwrap()["number"].as_u64().unwrap() + 1).to_string()
}

/// A server on the folder that `restore` or `backup` makes.
pub fn server_on(name: &str, dir: &Path, args: &[&str]) -> TestServer {
    let make = |new: &Path| {
        tool(name, dir, &[args, &["--into", new.to_str().unwrap()]].concat()).unwrap();
    };
    TestServer::try_start(&[], make).unwrap()
}

fn refusal(dir: &Path, point: &[&str]) -> String {
    let home = TempDir::new().unwrap();
    let new = home.path().join("new");
    let error = tool("restore", dir, &[point, &["--into", new.to_str().unwrap()]].concat());
    assert!(!new.exists());
    error.unwrap_err()
}

/// The present, in RFC 3339. No unit before or after the call has that time.
fn moment() -> String {
    let tick = || {
        let start = Clock::system().now_millis();
        wait_until("the clock moves", || Clock::system().now_millis() > start);
        start + 1
    };
    let time = tick();
    tick();
    jiff::Timestamp::from_millisecond(time).unwrap().to_string()
}

fn segments(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir.join("history")).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|it| it.unwrap().path()).filter(|it| it.is_dir()).collect();
    paths.sort();
    paths
}

fn run_all(client: &mut Client, lines: &[&str]) {
    for line in lines {
        assert!(!crate::support::show(&client.run(line)).starts_with('-'), "{line}");
    }
}

#[test]
fn every_point_comes_back_exactly_across_snapshots_a_shutdown_and_a_crash() {
    let mut server = TestServer::start_durable(&["--appendfsync", "everysec"]);
    let (dir, mut points) = (server.dir(), Vec::new());
    // It makes each snapshot larger than the logs, so that the history keeps only logs.
    run_all(&mut server.connect(), &["SELECT 15", "SETRANGE ballast 500000 x", "SAVE"]);
    for round in 0..5 {
        let mut client = server.connect();
        write_at_random_without(&["FLUSHALL", "FLUSHDB", "SWAPDB"], &mut client, round, 30);
        client.run(&format!("SET round {round} EX 9000")).assert_ok();
        points.push((next_number(&dir), moment(), all_data(&mut client)));
        client.run("SET after 1").assert_ok();
        client.run("DEL after round").assert_is("2");
        match round {
            1 => {
                stop(&mut server);
                server = server.crash_and_restart();
            }
            3 => server = server.crash_and_restart(),
            _ => client.run("SAVE").assert_ok(),
        }
    }
    server.connect().run("FLUSHALL").assert_ok();
    let with_snapshot = segments(&dir).iter().filter(|it| it.join("dump.rdb").exists()).count();
    assert_eq!((segments(&dir).len(), with_snapshot), (5, 0));
    for (number, time, data) in &points {
        for point in [["--before", number], ["--until", time]] {
            let restored = server_on("restore", &dir, &point);
            assert_same(data, &all_data(&mut restored.connect()), &point.join(" "));
        }
    }
}

#[test]
fn a_restore_splits_a_group_keeps_expiry_times_and_functions_and_changes_nothing() {
    let mut server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    let library = "#!lua name=bank\nredis.register_function('seven', function() return 7 end)";
    client.call(&["FUNCTION", "LOAD", library]).assert_is("\"bank\"");
    run_all(&mut client, &["SET lock me PXAT 99999999999999", "SAVE"]);
    client.send_bytes(b"INCR count\r\nINCR count\r\nFLUSHALL\r\n");
    (0..3).for_each(|_| _ = client.read());
    stop(&mut server);
    let dir = server.dir();
    let files = || segments(&dir).iter().chain([&dir]).map(|it| contents(it)).collect::<Vec<_>>();
    let before = files();

    let second = units(&dir, &["--key", "count"])[1]["number"].to_string();
    let restored = server_on("restore", &dir, &["--before", &second]);
    let mut client = restored.connect();
    client.run("GET count").assert_is("\"1\"");
    client.run("PEXPIRETIME lock").assert_is("99999999999999");
    client.run("FCALL seven 0").assert_is("7");

    assert!(refusal(&dir, &["--until", "2 days ago"]).contains("--before 1 to 6, or --until 2"));
    assert!(refusal(&dir, &["--before", "7"]).contains("does not have"));
    assert!(refusal(&dir, &["--until", "soon"]).contains("10m ago"));
    for (into, cause) in [(dir.join("new"), "outside"), (restored.dir(), "not empty")] {
        let error = tool("restore", &dir, &["--before", "2", "--into", into.to_str().unwrap()]);
        assert!(error.unwrap_err().contains(cause));
    }
    assert_eq!(before, files());
}

#[test]
fn history_says_what_happened_to_a_key() {
    let server = TestServer::start_durable(&[]);
    let (mut client, dir) = (server.connect(), server.dir());
    run_all(&mut client, &["SET wallet 10", "SET note wallet", "SAVE"]);
    let time = moment();
    run_all(&mut client, &["SELECT 2", "MULTI", r#"MSET a "\xff\n" wallet 7"#, "SET b 1", "EXEC"]);
    client.run("FLUSHALL").assert_ok();

    let numbers = |args| units(&dir, args).iter().map(|it| it["number"].clone()).collect::<Value>();
    let (until, since) = (["--until", &time], ["--since", &time]);
    assert_eq!(numbers(&["--key", "wallet"]), json!([1, 3, 4]));
    assert_eq!(numbers(&until), json!([1, 2]));
    assert_eq!(numbers(&since), json!([3, 4]));
    assert_eq!(numbers(&["--since", "10m ago"]), json!([1, 2, 3, 4]));
    let effect = json!({"db": 2, "command": ["SET", "b", "1"]});
    assert_eq!(units(&dir, &[])[2]["effects"].as_array().unwrap().last(), Some(&effect));
    assert!(units(&dir, &[])[2].to_string().contains(r#"{"hex":"ff0a"}"#));
    let text = tool("history", &dir, &["--key", "a"]).unwrap();
    assert!(text.starts_with("3 2") && text.contains(r#" a "\xff\n""#), "{text}");
    assert!(tool("history", &dir.join("absent"), &[]).unwrap_err().contains("absent"));
}

#[test]
fn a_key_s_history_leaves_out_the_units_that_only_read_it() {
    let server = TestServer::start_durable(&[]);
    let (mut client, dir) = (server.connect(), server.dir());
    run_all(&mut client, &["SADD a 1", "SUNIONSTORE b a", "COPY a c", "SUNIONSTORE a a b"]);
    run_all(&mut client, &["RENAME a d", "PFADD a 1", "PFMERGE e a"]);
    let numbers =
        |key| Value::from_iter(units(&dir, &["--key", key]).iter().map(|it| it["number"].clone()));
    assert_eq!(numbers("a"), json!([1, 4, 5, 6]));
    assert_eq!(["b", "c", "d", "e"].map(numbers), [[2], [3], [5], [7]].map(|it| json!(it)));
}

#[test]
fn a_snapshot_s_time_is_not_given_as_that_of_its_last_unit() {
    let server = TestServer::start_durable(&[]);
    let (mut client, dir) = (server.connect(), server.dir());
    let report = |name, args: &[&str]| {
        let new = TempDir::new().unwrap();
        tool(name, &dir, &[args, &["--into", new.path().to_str().unwrap()]].concat()).unwrap()
    };
    let assert_reports = |number: u64, ending: &str| {
        let next = (number + 1).to_string();
        for said in [report("restore", &["--before", &next]), report("backup", &[])] {
            assert!(said.contains(&format!("as of unit {number} ({ending}")), "{said}");
        }
    };
    run_all(&mut client, &["SET a 1", "SAVE"]);
    assert_reports(1, "the last in the snapshot of 2");
    run_all(&mut client, &["SET a 2"]);
    assert_reports(2, units(&dir, &[])[1]["time"].as_str().unwrap());
}

#[test]
fn what_a_full_sync_replaces_can_be_restored() {
    let (primary, replica) = (TestServer::start(&[]), TestServer::start_durable(&[]));
    let mut client = replica.connect();
    client.run("SET wallet 100").assert_ok();
    let (number, time) = (next_number(&replica.dir()), moment());
    follow(&mut client, primary.address);
    run_all(&mut client, &["REPLICAOF NO ONE", "SET other 1"]);
    client.run("EXISTS wallet").assert_is("0");
    for point in [["--before", &number], ["--until", &time]] {
        let restored = server_on("restore", &replica.dir(), &point);
        restored.connect().run("MGET wallet other").assert_is("[\"100\", nil]");
    }
}

#[test]
fn a_time_when_the_log_was_off_is_refused() {
    let server = TestServer::start_durable(&[]);
    let (mut client, dir) = (server.connect(), server.dir());
    client.run("SET state logged").assert_ok();
    let logged = moment();
    run_all(&mut client, &["CONFIG SET appendonly no", "SET state unlogged"]);
    let unlogged = moment();
    assert!(refusal(&dir, &["--until", &unlogged]).contains("does not have"));
    run_all(&mut client, &["SET state later", "CONFIG SET appendonly yes", "SET other 1"]);
    assert!(refusal(&dir, &["--until", &unlogged]).contains("gaps"));
    assert!(refusal(&dir, &["--before", "3"]).contains("gaps"));
    for (time, state) in [(&logged[..], "\"logged\""), ("now", "\"later\"")] {
        server_on("restore", &dir, &["--until", time]).connect().run("GET state").assert_is(state);
    }
}

#[test]
fn a_folder_of_format_1_is_restored_by_number_and_backed_up() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let number = next_number(&fixture);
    assert!(refusal(&fixture, &["--until", "now"]).contains("--before 1 to"));
    let server = server_on("backup", &fixture, &[]);
    let mut client = server.connect();
    let data = all_data(&mut client);
    assert!(!data.is_empty());
    run_all(&mut client, &["FLUSHALL", "SAVE"]);
    let restored = server_on("restore", &server.dir(), &["--before", &number]);
    assert_same(&data, &all_data(&mut restored.connect()), "format 1");
}

#[test]
fn damage_in_the_history_leaves_a_gap_and_stops_nothing() {
    let server = TestServer::start_durable(&[]);
    let dir = server.dir();
    run_all(&mut server.connect(), &["SET a 1", "SET a 2", "SAVE", "SET a 3"]);
    let log = segments(&dir)[0].join("tidelock-000001.log");
    let mut bytes = fs::read(&log).unwrap();
    bytes[150] ^= 1;
    fs::write(&log, bytes).unwrap();
    assert!(refusal(&dir, &["--before", "2"]).contains("damaged"));
    assert!(tool("history", &dir, &[]).unwrap_err().contains("incomplete"));
    server_on("restore", &dir, &["--before", "3"]).connect().run("GET a").assert_is("\"2\"");

    fs::remove_dir_all(dir.join("history")).unwrap();
    fs::write(dir.join("history"), "not a folder").unwrap();
    let server = server.crash_and_restart();
    run_all(&mut server.connect(), &["INCR a", "SAVE"]);
    server.crash_and_restart().connect().run("GET a").assert_is("\"4\"");
}

#[test]
fn history_ends_at_its_age_at_its_size_and_when_turned_off() {
    let (home, clock) = (TempDir::new().unwrap(), Clock::stopped());
    let dir = home.path();
    let config = Config { dir: dir.into(), ..config(AppendFsync::No) };
    let server = Server::start_with(config, Arc::new(RealDisk::new(dir)), clock.clone()).unwrap();
    let mut client = Client::connect(server.address().unwrap());
    let write = format!("SET wallet {}", "x".repeat(1000));
    for _ in 0..5 {
        clock.jump(Duration::from_secs(7 * 3600));
        run_all(&mut client, &[&write, "SAVE"]);
    }
    assert_eq!(units(dir, &[])[0]["number"], 2);
    clock.jump(Duration::from_secs(25 * 3600));
    wait_until("an idle server's history has aged", || segments(dir).is_empty());

    client.run("CONFIG SET history-max-size 100kb").assert_ok();
    (0..8).for_each(|_| run_all(&mut client, &[&write, "SAVE"]));
    let files: Vec<BTreeMap<_, _>> = segments(dir).iter().map(|it| contents(it)).collect();
    let size: usize = files.iter().flat_map(BTreeMap::values).map(Vec::len).sum();
    assert!((1..=100 << 10).contains(&size), "{size}");

    run_all(&mut client, &["CONFIG SET history-retention 0", "DEL wallet", "SAVE"]);
    assert!(segments(dir).is_empty() && units(dir, &[]).is_empty());
}

#[test]
fn a_full_disk_costs_history_and_no_write() {
    let (home, disk) = (TempDir::new().unwrap(), SimulatedDisk::default());
    let segment = |number| {
        home.path().join(format!("history/00000{number}-{}", Clock::system().now_millis()))
    };
    let [oldest, older, newest] = [1, 2, 3].map(segment);
    [&oldest, &older, &newest].iter().for_each(|path| fs::create_dir_all(path).unwrap());
    let config = Config { dir: home.path().into(), ..config(AppendFsync::Always) };
    let (_server, mut client) = serve_with(&disk, config, &Clock::system());
    disk.observe(move |_, what| {
        if older.exists() && !what.starts_with("sync") { Err(Errno::NOSPC.into()) } else { Ok(()) }
    });
    client.run("SET wallet 1").assert_ok();
    assert_eq!(segments(home.path()), [newest]);
}

#[test]
fn backups_and_restores_of_a_busy_server_are_whole() {
    let server = TestServer::start_durable(&["--appendfsync", "everysec"]);
    let (dir, is_done, acknowledged) = (server.dir(), AtomicBool::new(false), AtomicI64::new(0));
    let (mut writer, mut saver) = (server.connect(), server.connect());
    run_all(&mut writer, &["MSET from 0 to 0", "SAVE"]);
    let copy = |round: usize| {
        let at_least = acknowledged.load(SeqCst);
        let copy = match round % 3 {
            0 => server_on("restore", &dir, &["--until", &moment()]),
            _ => server_on("backup", &dir, &[]),
        };
        let mut client = copy.connect();
        let [from, to] = ["from", "to"].map(|key| client.call(&["INCRBY", key, "0"]).as_int());
        assert!(from.map(|from| -from) == to && to >= Some(at_least), "{from:?} {to:?} {at_least}");
        copy
    };
    let last = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                let transfer = "redis.call('DECR', 'from') return redis.call('INCR', 'to')";
                acknowledged.store(writer.call(&["EVAL", transfer, "0"]).as_int().unwrap(), SeqCst);
            }
        });
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                saver.run("SAVE").assert_ok();
            }
        });
        let last = scope.spawn(|| (0..6).map(copy).reduce(|_, later| later)).join();
        is_done.store(true, SeqCst);
        last.unwrap().unwrap()
    });
    let from_its_history = server_on("restore", &last.dir(), &["--before", "2"]);
    from_its_history.connect().run("GET to").assert_is("\"0\"");
}
