//! Starting a log while clients go on: `CONFIG SET appendonly yes`, and a replica's full sync.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::crash_simulated::{
    Model, assert_unanswered, config, recover, serve, serve_with, what_is_synced,
};
use crate::support::disk::{Image, SimulatedDisk};
use crate::support::replication::{follow, wait_for_field};
use crate::support::{Client, Expect, TestServer, show, wait_until};
use fastrand::Rng;
use parking_lot::Mutex;
use tidelock::clock::Clock;
use tidelock::config::AppendFsync;
use tidelock::{Config, Server};

const TURN_ON: [&str; 4] = ["CONFIG", "SET", "appendonly", "yes"];
const SNAPSHOT_SYNC: &str = "sync tidelock.snapshot.tmp";

fn serve_without_log(disk: &SimulatedDisk) -> (Server, Client, Client) {
    let config = Config { appendonly: false, ..config(AppendFsync::Always) };
    let (server, client) = serve_with(disk, config, &Clock::system());
    let other = Client::connect(server.address().unwrap());
    (server, client, other)
}

fn model(pairs: &[(&str, &str)]) -> Model {
    pairs.iter().map(|(key, value)| (key.as_bytes().into(), value.as_bytes().into())).collect()
}

/// Collects what power loss could leave before each change to the disk from now on.
fn record_power_losses(disk: &SimulatedDisk) -> Arc<Mutex<Vec<Image>>> {
    let images = Arc::new(Mutex::new(Vec::new()));
    let (found, mut rng) = (images.clone(), Rng::with_seed(6));
    disk.observe(move |platters, _| {
        found
            .lock()
            .extend([0.0, 0.5, 1.0].map(|chance| platters.after_power_loss(chance, &mut rng)));
        Ok(())
    });
    images
}

#[track_caller]
fn assert_each_is_among(images: &Mutex<Vec<Image>>, allowed: &[Model]) {
    let mut images = images.lock().clone();
    images.sort();
    images.dedup();
    let models: Vec<_> = images.iter().map(|image| recover(image, "power loss")).collect();
    assert!(models.iter().all(|model| allowed.contains(model)));
    assert!(models.contains(&allowed[0]) && models.contains(allowed.last().unwrap()));
}

#[test]
fn others_go_on_while_the_log_turns_on_and_its_caller_waits_for_all_their_writes() {
    for has_old_data in [false, true] {
        let disk = SimulatedDisk::default();
        let (server, mut caller, mut other) = serve_without_log(&disk);
        if has_old_data {
            other.run("SET k old").assert_ok();
            other.run("SAVE").assert_ok();
        }
        other.run("SET k before").assert_ok();
        let (images, stall) = (record_power_losses(&disk), disk.stall(SNAPSHOT_SYNC));
        caller.send(&TURN_ON);
        stall.wait_until_reached();
        other.run("SET k during").assert_ok();
        other.run("GET k").assert_is("\"during\"");
        assert_eq!(other.info("aof_rewrite_in_progress"), "1");
        let [mut second, mut waiter] = [0; 2].map(|_| Client::connect(server.address().unwrap()));
        second.send(&TURN_ON);
        waiter.send(&["WAITAOF", "1", "0", "0"]);
        [&caller, &second, &waiter].iter().for_each(|it| assert_unanswered(it, &mut other));
        drop(stall);
        caller.read().assert_ok();
        assert_eq!(recover(&what_is_synced(&disk), "answered"), model(&[("k", "during")]));
        second.read().assert_ok();
        waiter.read().assert_is("[1, 0]");
        let old = model(&[("k", "old")][..usize::from(has_old_data)]);
        assert_each_is_among(&images, &[old, model(&[("k", "before")]), model(&[("k", "during")])]);

        let stall = disk.stall("sync");
        caller.send(&["SET", "k", "after"]);
        stall.wait_until_reached();
        assert_unanswered(&caller, &mut other);
    }
}

#[test]
fn a_failure_at_any_step_leaves_the_log_off_or_on_and_says_which() {
    for failing in 0.. {
        let disk = SimulatedDisk::default();
        let (_server, mut caller, mut other) = serve_without_log(&disk);
        let steps = Arc::new(AtomicUsize::new(0));
        let counter = steps.clone();
        disk.observe(move |_, _| match counter.fetch_add(1, SeqCst) == failing {
            true => Err(io::Error::other("broken")),
            false => Ok(()),
        });
        caller.send(&[&TURN_ON[..], &["timeout", "500"]].concat());
        let has_written =
            other.try_call(&["SET", "k", "1"]).is_ok_and(|reply| show(&reply) == "OK");
        let reply = caller.try_read_raw().map_or("closed".into(), |(reply, _)| show(&reply));
        let has_failed = steps.load(SeqCst) > failing;
        disk.observe(|_, _| Ok(()));
        if reply.starts_with("-ERR") {
            assert!(reply.contains("broken"), "{reply}");
            other.run("CONFIG GET appendonly").assert_is(r#"["appendonly", "no"]"#);
            other.run("CONFIG GET timeout").assert_is(r#"["timeout", "0"]"#);
            other.run("GET k").assert_is("\"1\"");
            recover(&what_is_synced(&disk), "after the failure");
            other.call(&TURN_ON).assert_ok();
        }
        let stored = recover(&what_is_synced(&disk), &format!("step {failing}"));
        assert!(!has_written || stored == model(&[("k", "1")]), "step {failing}: {reply}");
        if !has_failed {
            return assert!(failing > 15 && reply == "OK");
        }
    }
}

#[test]
fn turning_the_log_off_meanwhile_fails_those_who_wait_for_it() {
    let disk = SimulatedDisk::default();
    let (server, mut caller, mut other) = serve_without_log(&disk);
    let stall = disk.stall(SNAPSHOT_SYNC);
    caller.send(&TURN_ON);
    stall.wait_until_reached();
    let mut waiter = Client::connect(server.address().unwrap());
    waiter.send(&["WAITAOF", "1", "0", "0"]);
    wait_until("it waits", || other.run("CLIENT LIST").text().contains("cmd=waitaof"));
    other.run("CONFIG SET appendonly no").assert_ok();
    caller.read().assert_error_contains("turned off meanwhile");
    waiter.assert_closed();
    other.run("SET k 1").assert_ok();
    drop(stall);
    caller.call(&TURN_ON).assert_ok();
    assert_eq!(recover(&what_is_synced(&disk), "on again"), model(&[("k", "1")]));
}

#[test]
fn a_transaction_that_turns_the_log_on_is_answered_once_it_is_stored() {
    let disk = SimulatedDisk::default();
    let (_server, mut client, mut other) = serve_without_log(&disk);
    for line in ["SET a 1", "MULTI", "CONFIG SET appendonly yes", "SET b 2"] {
        client.run(line);
    }
    let stall = disk.stall(SNAPSHOT_SYNC);
    client.send(&["EXEC"]);
    stall.wait_until_reached();
    other.run("GET a").assert_is("\"1\"");
    assert_unanswered(&client, &mut other);
    drop(stall);
    client.read().assert_is("[OK, OK]");
    assert_eq!(recover(&what_is_synced(&disk), "on"), model(&[("a", "1"), ("b", "2")]));
}

#[test]
fn a_transaction_that_fails_to_turn_the_log_on_is_never_told_that_it_did() {
    let disk = SimulatedDisk::default();
    let (_server, mut client, mut other) = serve_without_log(&disk);
    disk.observe(|_, _| Err(io::Error::other("broken")));
    client.run("MULTI").assert_ok();
    client.run("CONFIG SET appendonly yes timeout 500").assert_is("QUEUED");
    client.send(&["EXEC"]);
    client.assert_closed();
    other.run("CONFIG GET appendonly").assert_is(r#"["appendonly", "no"]"#);
    other.run("CONFIG GET timeout").assert_is(r#"["timeout", "0"]"#);
}

#[test]
fn writers_pause_once_they_are_far_ahead_of_a_log_that_is_turning_on() {
    let disk = SimulatedDisk::default();
    let (server, mut caller, mut other) = serve_without_log(&disk);
    let mut writer = Client::connect(server.address().unwrap());
    let snapshot = disk.stall(SNAPSHOT_SYNC);
    caller.send(&TURN_ON);
    snapshot.wait_until_reached();
    let log = disk.stall("write tidelock-0");
    writer.run("SET first 1").assert_ok();
    wait_until("the log is stuck too", || log.blocked_calls() == 2);
    writer.call(&["SET", "large", &"x".repeat(17 << 20)]).assert_ok();
    writer.send(&["SET", "next", "1"]);
    assert_unanswered(&writer, &mut other);
    other.run("EXISTS large next").assert_is("1");
    drop((snapshot, log));
    writer.read().assert_ok();
    caller.read().assert_ok();
}

#[test]
fn a_replica_serves_a_full_sync_while_saving_it_and_acknowledges_it_only_then() {
    let (disk, primary_server) = (SimulatedDisk::default(), TestServer::start(&[]));
    let ((_server, mut replica), mut primary) =
        (serve(&disk, AppendFsync::Always), primary_server.connect());
    replica.run("SET old 1").assert_ok();
    primary.run("SET new 1").assert_ok();
    let (images, stall) = (record_power_losses(&disk), disk.stall(SNAPSHOT_SYNC));
    follow(&mut replica, primary_server.address);
    stall.wait_until_reached();
    replica.run("MGET old new").assert_is(r#"[nil, "1"]"#);
    primary.run("WAIT 1 100").assert_is("0");
    primary.run("SET later 1").assert_ok();
    drop(stall);
    primary.run("WAIT 1 0").assert_is("1");
    let all = model(&[("new", "1"), ("later", "1")]);
    assert_eq!(recover(&what_is_synced(&disk), "acknowledged"), all);
    assert_each_is_among(&images, &[model(&[("old", "1")]), model(&[("new", "1")]), all]);
}

#[test]
fn a_replica_that_is_promoted_while_saving_acknowledges_no_write_before_that_ends() {
    for step in ["create tidelock.snapshot.tmp", SNAPSHOT_SYNC] {
        let (disk, primary) = (SimulatedDisk::default(), TestServer::start(&[]));
        let (server, mut replica) = serve(&disk, AppendFsync::Always);
        let mut other = Client::connect(server.address().unwrap());
        primary.connect().run("SET new 1").assert_ok();
        let stall = disk.stall(step);
        follow(&mut replica, primary.address);
        stall.wait_until_reached();
        replica.run("REPLICAOF NO ONE").assert_ok();
        replica.send(&["SET", "own", "1"]);
        wait_until("it has run", || other.run("CLIENT LIST").text().contains("cmd=set"));
        assert_unanswered(&replica, &mut other);
        drop(stall);
        replica.read().assert_ok();
        assert_eq!(recover(&what_is_synced(&disk), step), model(&[("new", "1"), ("own", "1")]));
    }
}

#[test]
fn a_replica_that_fails_to_save_a_full_sync_acknowledges_it_after_a_later_try() {
    let (disk, clock, primary_server) =
        (SimulatedDisk::default(), Clock::stopped(), TestServer::start(&[]));
    let (_server, mut replica) = serve_with(&disk, config(AppendFsync::Always), &clock);
    let mut primary = primary_server.connect();
    replica.run("SET old 1").assert_ok();
    primary.run("SET new 1").assert_ok();
    disk.observe(
        |_, step| if step == SNAPSHOT_SYNC { Err(io::Error::other("broken")) } else { Ok(()) },
    );
    replica.run(&format!("REPLICAOF 127.0.0.1 {}", primary_server.address.port())).assert_ok();
    wait_for_field(&mut replica, "aof_last_write_status", "err");
    primary.run("WAIT 1 100").assert_is("0");
    assert_eq!(recover(&what_is_synced(&disk), "failed"), model(&[("old", "1")]));
    disk.observe(|_, _| Ok(()));
    clock.jump(Duration::from_secs(10));
    primary.run("WAIT 1 0").assert_is("1");
    assert_eq!(recover(&what_is_synced(&disk), "saved"), model(&[("new", "1")]));
}
