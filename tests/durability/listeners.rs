//! Notifications and invalidations leave only once their write is durable.

use rustix::process::{Resource, Rlimit, prlimit};
use tidelock::config::AppendFsync;

use crate::crash_simulated::{assert_unanswered, serve};
use crate::support::disk::SimulatedDisk;
use crate::support::events::{listen, track};
use crate::support::{Client, Expect, TestServer, show};

#[test]
fn nobody_hears_of_a_write_before_it_is_synced() {
    let disk = SimulatedDisk::default();
    let (server, mut writer) = serve(&disk, AppendFsync::Always);
    let connect = || Client::connect(server.address().unwrap());
    let (mut subscriber, mut tracker) = (listen(connect(), "E$"), track(connect(), "BCAST"));
    let stall = disk.stall("sync");
    writer.send(&["SET", "a", "1"]);
    stall.wait_until_reached();
    assert_unanswered(&subscriber, &mut connect());
    assert_unanswered(&tracker, &mut connect());
    drop(stall);
    subscriber.read().assert_is(r#"["pmessage", "*", "__keyevent@0__:set", "a"]"#);
    tracker.read().assert_is(r#"["invalidate", ["a"]]"#);
}

#[test]
fn a_write_that_the_log_loses_is_never_announced_and_leaves_no_cache_behind() {
    let server = TestServer::start_durable(&[]);
    let mut writer = server.connect();
    writer.run("SET lost old").assert_ok();
    let (mut subscriber, mut tracker) =
        (listen(server.connect(), "E$"), track(server.connect(), ""));
    tracker.run("GET lost").assert_is("\"old\"");
    // The limit falls within room that the log has reserved, so the unit commits and its write fails.
    prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current: Some(20_000), maximum: None })
        .unwrap();
    let refusal = show(&writer.call(&["SET", "lost", &"x".repeat(30_000)]));
    assert!(refusal.contains("taken back"), "{refusal}");
    subscriber.assert_closed();
    tracker.assert_closed();
}
