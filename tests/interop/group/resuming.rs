//! A member that comes back resumes from the logs, with no full sync.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use rustix::process::Signal;
use tidelock::resp::Frame;

use super::cluster::{CAUGHT_UP, Cluster, DROPPED_TAIL, FULL_SYNC, eventually};
use super::faults::Stopper;
use crate::support::dump::assert_same;
use crate::support::replication::{LIBRARY, all_data, wait_for_field, write_at_random};
use crate::support::{Client, Expect, TestServer};

/// A server on what the history of `dir` had right after the last unit that wrote `key`.
pub fn restored_after(dir: &Path, key: &str) -> TestServer {
    let tool = |name: &str, args: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidelock"));
        let output = command.arg(name).arg(dir).args(args).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let units = tool("history", &["--json", "--key", key]);
    let last: serde_json::Value = serde_json::from_str(units.lines().last().unwrap()).unwrap();
    let next = (last["number"].as_u64().unwrap() + 1).to_string();
    let restore =
        |new: &Path| drop(tool("restore", &["--before", &next, "--into", new.to_str().unwrap()]));
    TestServer::try_start(&[], restore).unwrap()
}

/// Members that do not fail over until [`set_timeout`] lets them, or they restart.
fn start(flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::prepare(3, flags);
    (0..3).for_each(|at| cluster.run(at));
    cluster.until_in_sync(3);
    set_timeout(&cluster, 600_000);
    cluster
}

fn set_timeout(cluster: &Cluster, millis: u64) {
    for at in (0..3).filter(|at| cluster.is_running(*at)) {
        cluster.until_reply(at, &format!("CONFIG SET group-timeout {millis}"), "OK");
    }
}

fn stop(cluster: &mut Cluster, at: usize) {
    cluster.server(at).signal(Signal::TERM);
    assert!(cluster.server(at).wait_for_exit().success());
    cluster.kill(at);
}

/// Each member then shows what the primary does.
fn assert_all_equal(cluster: &Cluster) {
    cluster.until_in_sync(3);
    set_timeout(cluster, 600_000);
    let primary = cluster.until_in_sync(3);
    let mark = cluster.on_primary("INCR mark").int();
    let expected = all_data(&mut cluster.connect(primary));
    for at in cluster.others(primary) {
        cluster.until_reply(at, "GET mark", &format!(r#""{mark}""#));
        assert_same(&expected, &all_data(&mut cluster.connect(at)), "a member's data");
    }
}

/// Leaves a dead primary whose log ends with a write that no other member has. With `saves`, its
/// snapshot holds that write too.
fn kill_primary_with_a_tail(cluster: &mut Cluster, saves: bool) -> usize {
    let old = cluster.until_in_sync(3);
    let mut writer = cluster.connect(old);
    write_at_random(&mut writer, 1, 60);
    writer.call(&["FUNCTION", "LOAD", LIBRARY]).text();
    writer.run("SET stock confirmed").assert_ok();
    let others = cluster.others(old);
    others.iter().for_each(|other| cluster.network.cut(old, *other));
    writer.send(&["MSET", "stock", "unconfirmed", "tail", "1"]);
    let dir = cluster.server(old).dir();
    let has_write = |extension: &str| {
        let mut files = std::fs::read_dir(&dir).unwrap().flatten().map(|file| file.path());
        files.any(|path| {
            path.extension().is_some_and(|it| it == extension)
                && String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default())
                    .contains("unconfirmed")
        })
    };
    eventually("its log has the write", || has_write("log").then_some(()));
    if saves {
        let mut saver = cluster.connect(old);
        saver.send(&["BGSAVE"]);
        eventually("its snapshot has it", || has_write("rdb").then_some(()));
    }
    cluster.kill(old);
    set_timeout(cluster, 1000);
    cluster.primary();
    cluster.network.repair();
    old
}

#[test]
fn a_member_drops_its_unconfirmed_tail_and_the_history_keeps_that() {
    let mut cluster = start(&[]);
    for saves in [false, true] {
        let old = kill_primary_with_a_tail(&mut cluster, saves);
        cluster.on_primary("SET later 1");
        cluster.run(old);
        assert_all_equal(&cluster);
        cluster.until_reply(old, "MGET stock tail later", r#"["confirmed", nil, "1"]"#);
        cluster.until_reply(old, "FUNCTION LIST", r#"[["library_name", "shop""#);
        let log = cluster.server(old).log();
        assert!(log.contains(DROPPED_TAIL) && !log.contains(FULL_SYNC), "{log}");
        let restored = restored_after(&cluster.server(old).dir(), "tail");
        restored.connect().run("GET stock").assert_is(r#""unconfirmed""#);
        cluster.on_primary("FUNCTION FLUSH");
    }
}

#[test]
fn members_resume_from_each_other_when_nothing_was_written_since_a_tail_was_dropped() {
    let mut cluster = start(&[]);
    let old = kill_primary_with_a_tail(&mut cluster, false);
    let first_joinings = cluster.count_logged(FULL_SYNC);
    cluster.run(old);
    cluster.until_in_sync(3);
    (0..3).for_each(|at| cluster.kill(at));
    (0..3).for_each(|at| cluster.run(at));
    assert_all_equal(&cluster);
    assert_eq!(cluster.count_logged(FULL_SYNC), first_joinings);
}

#[test]
fn a_tail_that_only_a_snapshot_holds_is_replaced_by_a_full_sync() {
    let mut cluster = start(&["--history-retention", "0"]);
    let old = kill_primary_with_a_tail(&mut cluster, true);
    cluster.run(old);
    assert_all_equal(&cluster);
    cluster.until_reply(old, "MGET stock tail", r#"["confirmed", nil]"#);
    assert!(cluster.server(old).log().contains(FULL_SYNC));
}

#[test]
fn a_member_catches_up_from_the_log_and_history_of_a_primary_that_has_restarted() {
    let mut cluster = start(&[]);
    let away = cluster.others(cluster.until_in_sync(3))[0];
    let others = cluster.others(away);
    write_at_random(&mut cluster.connect(cluster.primary()), 1, 40);
    set_timeout(&cluster, 1000);
    cluster.kill(away);
    for (seed, is_crash) in [(2, true), (3, false), (4, true)] {
        cluster.until_in_sync(2);
        set_timeout(&cluster, 600_000);
        let mut writer = cluster.connect(cluster.until_in_sync(2));
        write_at_random(&mut writer, seed, 40);
        // The stream has more bytes than the log, and ends in another database.
        for line in ["PUBLISH news old", "WAIT 1 0", "SELECT 1", "INCR rounds"] {
            writer.run(line);
        }
        for &at in &others {
            // A clean stop saves a snapshot, which moves the log into the history.
            if is_crash { cluster.kill(at) } else { stop(&mut cluster, at) }
        }
        others.iter().for_each(|at| cluster.run(*at));
    }
    cluster.until_in_sync(2);
    cluster.run(away);
    assert_all_equal(&cluster);
    let log = cluster.server(away).log();
    assert!(log.contains(CAUGHT_UP) && !log.contains(FULL_SYNC), "{log}");
    assert_eq!(cluster.field(cluster.primary(), "sync_full"), "0");

    // What it was sent is in its own log, with the right offsets.
    (0..3).for_each(|at| cluster.kill(at));
    (0..3).for_each(|at| cluster.run(at));
    assert_all_equal(&cluster);
    assert!((0..3).all(|at| !cluster.server(at).log().contains(FULL_SYNC)));
}

#[test]
fn a_damaged_log_on_the_primary_leads_to_a_full_sync_and_never_to_a_gap() {
    let mut cluster = start(&["--group-backlog-size", "0", "--repl-backlog-size", "64kb"]);
    let primary = cluster.until_in_sync(3);
    let away = cluster.others(primary)[0];
    cluster.on_primary("SET early 1");
    stop(&mut cluster, away);
    // While its link is open, the primary keeps in memory all that the member lacks.
    wait_for_field(&mut cluster.connect(primary), "connected_slaves", "1");
    cluster.on_primary("SET missed damaged-here");
    // The backlog is trimmed as it grows, so the second of these pushes out what came before the first.
    let mut client = cluster.connect(primary);
    (0..2).for_each(|_| client.call(&["SET", "filler", &"x".repeat(200_000)]).assert_ok());
    assert!(client.info("repl_backlog_first_byte_offset").parse::<u64>().unwrap() > 1000);
    for file in std::fs::read_dir(cluster.server(primary).dir()).unwrap().flatten() {
        let bytes = std::fs::read(file.path()).unwrap_or_default();
        if let Some(at) = memchr::memmem::find(&bytes, b"damaged-here") {
            let file = std::fs::File::options().write(true).open(file.path()).unwrap();
            std::os::unix::fs::FileExt::write_all_at(&file, b"D", at as u64).unwrap();
        }
    }
    cluster.run(away);
    assert_all_equal(&cluster);
    assert!(cluster.server(primary).log().contains("the log breaks off"));
}

/// Sends pipelines of increments to whichever member takes them, and notes the highest reply.
fn write_until(stop: &AtomicBool, members: &[std::net::SocketAddr], acknowledged: &AtomicI64) {
    const SCRIPT: &str = "local n = redis.call('INCR', 'count') redis.call('RPUSH', 'all', n) \
        redis.call('PUBLISH', 'news', n) return n";
    let write = |client: &mut Client| -> std::io::Result<()> {
        while !stop.load(Relaxed) {
            (0..8).try_for_each(|_| client.try_send(&["EVAL", SCRIPT, "0"]))?;
            for _ in 0..8 {
                let Frame::Int(count) = client.try_read_raw()?.0 else { return Ok(()) };
                acknowledged.fetch_max(count, Relaxed);
            }
        }
        Ok(())
    };
    for member in members.iter().cycle().take_while(|_| !stop.load(Relaxed)) {
        let _ = Client::try_connect(*member).and_then(|mut client| write(&mut client));
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

#[test]
fn members_that_are_killed_under_load_resume_with_no_full_sync() {
    let mut cluster = Cluster::start(3);
    let addresses: Vec<_> = cluster.members.iter().map(|member| member.address).collect();
    let (stop, acknowledged) = (AtomicBool::new(false), AtomicI64::new(0));
    let until_writes_go_on = || {
        let before = acknowledged.load(Relaxed);
        eventually("writes go on", || (acknowledged.load(Relaxed) > before + 100).then_some(()));
    };
    let first_joinings = cluster.count_logged(FULL_SYNC);
    std::thread::scope(|threads| {
        let _stopper = Stopper(&stop);
        (0..3).for_each(|_| drop(threads.spawn(|| write_until(&stop, &addresses, &acknowledged))));
        for restarts_the_others in [false, true] {
            let old = cluster.until_in_sync(3);
            until_writes_go_on();
            // Otherwise the others mostly have all that its log does.
            cluster.others(old).iter().for_each(|other| cluster.network.cut(old, *other));
            cluster.try_run(old, "SET tail 1");
            cluster.kill(old);
            until_writes_go_on();
            cluster.network.repair();
            if restarts_the_others {
                cluster.others(old).into_iter().for_each(|at| cluster.kill(at));
                cluster.others(old).into_iter().for_each(|at| cluster.run(at));
                until_writes_go_on();
            }
            cluster.run(old);
        }
        cluster.until_in_sync(3);
        until_writes_go_on();
        (0..3).for_each(|at| cluster.kill(at));
        (0..3).for_each(|at| cluster.run(at));
        until_writes_go_on();
    });
    assert_all_equal(&cluster);
    let count = cluster.on_primary("LLEN all").int();
    assert!(count >= acknowledged.load(Relaxed));
    cluster.on_primary("GET count").assert_is(&format!(r#""{count}""#));
    assert!(cluster.count_logged(DROPPED_TAIL) > 0);
    assert_eq!(cluster.count_logged(FULL_SYNC), first_joinings);
}
