//! The real binary on damaged folders, other people's files and a disk that fills up.

use std::fs;
use std::path::Path;

use crate::crash_simulated::SYNC_MARK;
use crate::support::folder::{contents, stop};
use crate::support::{Expect, TestServer, show, wait_until};
use rustix::process::{Resource, Rlimit, prlimit};
use tidelock::durability::rdb::Checksum;

const LOG: &str = "tidelock-000001.log";

/// A killed server whose log has three writes, and the log without its unused room. The sync mark
/// is as it was before the writes.
fn crashed_with_three_writes() -> (TestServer, Vec<u8>) {
    let mut server = TestServer::start_durable(&[]);
    let start = fs::read(server.dir().join(LOG)).unwrap();
    for value in ["first", "second", "third"] {
        server.connect().call(&["RPUSH", "list", value]);
    }
    server.crash();
    let mut log = fs::read(server.dir().join(LOG)).unwrap();
    log.truncate(log.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    log[SYNC_MARK].copy_from_slice(&start[SYNC_MARK]);
    fs::write(server.dir().join(LOG), &log).unwrap();
    (server, log)
}

fn find(bytes: &[u8], part: &str) -> usize {
    memchr::memmem::find(bytes, part.as_bytes()).unwrap()
}

/// Whether `tidelock check` passed, and all that it printed.
pub fn check(dir: &Path, flags: &[&str]) -> (bool, String) {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tidelock"));
    let output = command.arg("check").args(flags).arg(dir).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
pub fn assert_refused(server: &TestServer, parts: &[&str]) {
    let before = contents(&server.dir());
    let output = server.try_start_again(&[]).err().expect("the start is refused");
    let (is_sound, report) = check(&server.dir(), &[]);
    for part in parts {
        assert!(output.contains(part) && report.contains(part), "{part}\n{output}\n{report}");
    }
    assert!(!is_sound && before == contents(&server.dir()));
}

/// An RDB file as Redis writes it, with one string.
fn redis_dump(value: u8) -> Vec<u8> {
    let body = [&b"REDIS0011\xfe\x00\x00\x03old\x01"[..], &[value]].concat();
    let mut checksum = Checksum::default();
    checksum.update(&body);
    [&body[..], &checksum.trailer()].concat()
}

#[test]
fn a_torn_tail_is_dropped_logged_and_never_comes_back() {
    let (mut server, log) = crashed_with_three_writes();
    let torn = &log[..log.len() - 4];
    for (bytes, kept) in
        [(torn.to_vec(), 2), ([torn, &[0; 999]].concat(), 2), ([&log[..], b"junk"].concat(), 3)]
    {
        fs::write(server.dir().join(LOG), bytes).unwrap();
        let (is_sound, report) = check(&server.dir(), &[]);
        assert!(is_sound && report.contains("torn tail"), "{report}");
        server = server.crash_and_restart();
        assert!(server.log().contains("torn tail"));
        assert_eq!(server.connect().run("RPUSH list x").int(), kept + 1);
        server = server.crash_and_restart();
        assert_eq!(server.connect().run("LLEN list").int(), kept + 1);
        assert!(!server.log().contains("torn tail"));
        server.crash();
    }
}

#[test]
fn records_within_a_value_do_not_make_a_torn_tail_look_like_damage() {
    let (server, log) = crashed_with_three_writes();
    let mut server = server.crash_and_restart();
    server.connect().call(&[&b"SET"[..], b"copy", &log.repeat(20)]).assert_ok();
    server.crash();
    let mut bytes = fs::read(server.dir().join(LOG)).unwrap();
    bytes[SYNC_MARK].copy_from_slice(&log[SYNC_MARK]);
    bytes[log.len()..512].fill(0);
    fs::write(server.dir().join(LOG), bytes).unwrap();
    let server = server.crash_and_restart();
    server.connect().run("KEYS *").assert_is("[\"list\"]");
    server.connect().run("LLEN list").assert_is("3");
}

#[test]
fn damage_is_refused_even_in_the_last_write_and_repair_says_what_it_gives_up() {
    for (value, kept, intact) in [("second", "1", "and 1 intact"), ("third", "2", "and 0 intact")] {
        let (server, mut log) = crashed_with_three_writes();
        let at = find(&log, value);
        log[at] ^= 2;
        fs::write(server.dir().join(LOG), &log).unwrap();
        assert_refused(&server, &[LOG, "damaged at byte"]);
        let (is_sound, report) = check(&server.dir(), &["--repair"]);
        assert!(is_sound && report.contains(intact), "{report}");
        assert_eq!(contents(&server.dir())[&format!("{LOG}.damaged-1")], log);
        server.crash_and_restart().connect().run("LLEN list").assert_is(kept);
    }
}

#[test]
fn a_missing_file_is_refused_by_name() {
    for (name, after_repair) in
        [("dump.rdb", None), ("tidelock-000002.log", Some("1")), ("tidelock.manifest", Some("2"))]
    {
        let mut server = TestServer::start_durable(&[]);
        server.connect().run("INCR count").assert_is("1");
        server.connect().run("SAVE").assert_ok();
        server.connect().run("INCR count").assert_is("2");
        server.crash();
        fs::remove_file(server.dir().join(name)).unwrap();
        assert_refused(&server, &[name, "missing"]);
        assert_eq!(check(&server.dir(), &["--repair"]).0, after_repair.is_some());
        if let Some(count) = after_repair {
            server.crash_and_restart().connect().run("INCRBY count 0").assert_is(count);
        }
    }
}

#[test]
fn redis_s_dump_stays_untouched_and_is_not_loaded_twice() {
    let dump = redis_dump(b'1');
    let mut server =
        TestServer::try_start(&[], |dir| fs::write(dir.join("dump.rdb"), &dump).unwrap()).unwrap();
    for (count, saves) in [(2, false), (3, true), (4, false)] {
        let mut client = server.connect();
        assert_eq!(client.run("INCR old").int(), count);
        client.run("CONFIG GET dbfilename").assert_is("[\"dbfilename\", \"tidelock-dump.rdb\"]");
        if saves {
            stop(&mut server);
        }
        server = server.crash_and_restart();
        assert_eq!(contents(&server.dir())["dump.rdb"], dump);
    }
    server.crash();
    fs::write(server.dir().join("dump.rdb"), redis_dump(b'7')).unwrap();
    assert_refused(&server, &["/dump.rdb", "added, replaced"]);
    fs::remove_file(server.dir().join("dump.rdb")).unwrap();
    let server = server.crash_and_restart();
    server.connect().run("SAVE").assert_ok();
    server.connect().run("GET old").assert_is("\"4\"");
    assert_eq!(
        contents(&server.dir()).keys().filter(|name| name.ends_with(".rdb")).collect::<Vec<_>>(),
        ["dump.rdb"]
    );
}

#[test]
fn redis_s_dump_can_be_taken_away_as_soon_as_the_server_is_up() {
    for appendonly in ["yes", "no"] {
        let put = |dir: &Path| fs::write(dir.join("dump.rdb"), redis_dump(b'1')).unwrap();
        let server = TestServer::try_start(&["--appendonly", appendonly], put).unwrap();
        fs::remove_file(server.dir().join("dump.rdb")).unwrap();
        server.crash_and_restart().connect().run("INCR old").assert_is("2");
    }
}

#[test]
fn redis_s_append_only_file_is_loaded_once() {
    let write = |dir: &Path, count| {
        let commands = "*2\r\n$4\r\nINCR\r\n$3\r\nold\r\n".repeat(count);
        fs::write(dir.join("appendonly.aof"), commands).unwrap();
    };
    let server = TestServer::try_start(&[], |dir| write(dir, 2)).unwrap();
    server.connect().run("INCR old").assert_is("3");
    let mut server = server.crash_and_restart();
    server.connect().run("INCR old").assert_is("4");
    server.crash();
    write(&server.dir(), 3);
    assert_refused(&server, &["appendonly.aof", "added, replaced"]);
}

#[test]
fn a_backup_put_into_a_used_folder_is_loaded_or_refused_but_never_ignored() {
    let mut server = TestServer::start_durable(&[]);
    let snapshot = server.dir().join("dump.rdb");
    server.connect().run("SET state backed-up").assert_ok();
    server.connect().run("SAVE").assert_ok();
    let backup = fs::read(&snapshot).unwrap();
    server.connect().run("SET state later").assert_ok();
    stop(&mut server);
    fs::write(&snapshot, &backup).unwrap();
    let mut server = server.crash_and_restart();
    server.connect().run("SET state logged GET").assert_is("\"backed-up\"");
    server.crash();
    fs::write(&snapshot, redis_dump(b'1')).unwrap();
    assert_refused(&server, &["dump.rdb", "added, replaced"]);
    fs::write(&snapshot, &backup).unwrap();
    let server = server.crash_and_restart();
    server.connect().run("GET state").assert_is("\"logged\"");
    // One that comes while the server runs is not overwritten.
    fs::write(&snapshot, redis_dump(b'2')).unwrap();
    server.connect().run("SAVE").assert_ok();
    assert!(contents(&server.dir()).values().any(|bytes| *bytes == redis_dump(b'2')));
}

fn limit_file_size(server: &TestServer, bytes: Option<u64>) {
    prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

#[test]
fn a_full_disk_refuses_writes_serves_what_is_durable_and_recovers() {
    // The second limit falls within room that is already reserved, so a write itself fails.
    for (policy, limit) in
        [("always", 100_000), ("always", 20_000), ("everysec", 100_000), ("everysec", 20_000)]
    {
        let server = TestServer::start_durable(&["--appendfsync", policy]);
        let mut client = server.connect();
        client.run("SET brief 1 PX 1").assert_ok();
        limit_file_size(&server, Some(limit));
        let push = "redis.call('INCR', 'count') return redis.call('RPUSH', 'list', ARGV[1])";
        let (value, mut taken) = ("x".repeat(3000), 0);
        let refusal = loop {
            match client.call(&["EVAL", push, "0", &value]) {
                reply if reply.as_int().is_some() => taken += 1,
                reply => break reply,
            }
        };
        refusal.assert_error_contains("MISCONF");
        assert!(taken * 3000 > limit as i64 / 2);
        client.call(&["RPUSH", "list", &value]).assert_error_contains("File too large");
        client.call(&["SCRIPT", "LOAD", "return 1"]).assert_error_contains("MISCONF");
        client.run("PING").assert_is("PONG");
        client.run("GET brief").assert_is("nil");
        assert_eq!(client.info("aof_last_write_status"), "err");
        assert_eq!(
            (client.run("LLEN list").int(), client.run("GET count").text()),
            (taken, taken.to_string())
        );
        limit_file_size(&server, None);
        wait_until("writes resume", || show(&client.run("SET again 1")) == "OK");
        let server = server.crash_and_restart();
        assert_eq!(server.connect().run("LLEN list").int(), taken);
        server.connect().run("EXISTS again").assert_is("1");
    }
}

#[test]
fn pfcount_answers_when_the_log_has_no_room_for_the_count() {
    for sparse_bytes in ["3000", "0"] {
        let server = TestServer::start_durable(&["--hll-sparse-max-bytes", sparse_bytes]);
        let mut client = server.connect();
        // The log has room for one effect with this name, and not for two.
        let key = "k".repeat(60_000);
        limit_file_size(&server, Some(100_000));
        client.call(&["PFADD", &key, "a", "b", "c"]).assert_is("1");
        let stored = show(&client.call(&["GET", &key]));
        client.call(&["PFCOUNT", &key]).assert_is("3");
        assert_eq!(client.info("aof_last_write_status"), "err");
        assert_eq!(show(&client.call(&["GET", &key])), stored);
    }
}

#[test]
fn without_a_log_a_failed_snapshot_stops_writes_and_shutdown() {
    let mut server = TestServer::start_durable(&["--appendonly", "no"]);
    let mut client = server.connect();
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(50_000).collect();
    client.call(&[&b"SET"[..], b"wide", &noise]).assert_ok();
    limit_file_size(&server, Some(20_000));
    client.run("SAVE").assert_error_contains("File too large");
    client.run("SET more 1").assert_error_contains("MISCONF");
    client.run("SHUTDOWN").assert_error_contains("Errors trying to SHUTDOWN");
    server.signal(rustix::process::Signal::TERM);
    wait_until("it has declined twice", || server.log().matches("Not stopping").count() == 2);
    client.run("CONFIG SET stop-writes-on-bgsave-error no").assert_ok();
    client.run("SET more 1").assert_ok();
    limit_file_size(&server, None);
    stop(&mut server);
    server.crash_and_restart().connect().run("DBSIZE").assert_is("2");
}

#[test]
fn the_manifest_of_a_restored_backup_can_be_rebuilt() {
    let source = TestServer::start_durable(&[]);
    for line in ["SET saved 1", "SAVE"] {
        source.connect().run(line).assert_ok();
    }
    let restore = |dir: &Path| {
        fs::create_dir_all(dir).unwrap();
        fs::copy(source.dir().join("dump.rdb"), dir.join("dump.rdb")).unwrap();
    };
    let mut server = TestServer::try_start(&[], restore).unwrap();
    server.connect().run("SET logged 1").assert_ok();
    server.crash();
    fs::remove_file(server.dir().join("tidelock.manifest")).unwrap();
    assert!(check(&server.dir(), &["--repair"]).0);
    server.crash_and_restart().connect().run("DBSIZE").assert_is("2");
}
