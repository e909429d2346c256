//! Moving in by following a real server, and out by letting one follow.

use crate::files::{NEWEST, SOURCES, assert_same_data, fill, fit_for};
use crate::peer::PeerServer;
use crate::support::replication::*;
use crate::support::{Expect, TestServer};

pub const QUIET: [&str; 4] =
    ["--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "3600"];

#[test]
fn we_follow_any_version_with_or_without_its_disk() {
    for (peer, diskless) in SOURCES.into_iter().flat_map(|peer| [(peer, "yes"), (peer, "no")]) {
        let flags = [&QUIET[..], &["--repl-diskless-sync", diskless, "--requirepass", "word"]];
        let source = PeerServer::start(peer, &flags.concat());
        let server = TestServer::start_durable(&["--masterauth", "word"]);
        let (mut theirs, mut ours) = (source.connect(), server.connect());
        theirs.run("AUTH word").assert_ok();
        let has_functions = fill(&mut theirs, 6);
        point_at(&mut ours, source.address);
        wait_for_field(&mut ours, "master_link_status", "up");
        // Redis does not send everything, so the judge is a replica of its own kind.
        let judge = PeerServer::start(peer, &["--masterauth", "word"]);
        follow(&mut judge.connect(), source.address);
        ours.run("CLIENT KILL TYPE master").assert_is("1");
        write_at_random(&mut theirs, 8, 1500);
        theirs.call(&["SCRIPT", "LOAD", "return 1"]);
        // Redis 6.2 can be made to send the script, not its effects.
        theirs.run("DEBUG LUA-ALWAYS-REPLICATE-COMMANDS 0");
        theirs.call(&["EVAL", "redis.call('INCR', 'a') return redis.call('INCR', 'b')", "0"]);
        theirs.run("PUBLISH news x");
        theirs.run("WAIT 2 30000").assert_is("2");
        assert_same_data(&mut ours, &mut judge.connect(), peer);
        assert_eq!(ours.run("FCALL_RO answer 0") != ours.run("FCALL_RO missing 0"), has_functions);
        assert_eq!([theirs.info("sync_full"), theirs.info("sync_partial_ok")], ["2", "1"]);
    }
}

#[test]
fn the_real_servers_follow_us() {
    for peer in ["redis-7.2", "redis", "valkey"] {
        let (server, target) = (TestServer::start_durable(&[]), PeerServer::start(peer, &[]));
        let (mut ours, mut theirs) = (server.connect(), target.connect());
        fill(&mut ours, 9);
        fit_for(peer, &mut ours);
        point_at(&mut theirs, server.address);
        // Redis 7.2 cannot load a snapshot with fields that expire, which RESTORE can bring too.
        write_at_random_without(&[NEWEST, &["FIELDS", "RESTORE"]].concat(), &mut ours, 10, 300);
        catch_up(&mut theirs, &mut ours);
        ours.run("CLIENT KILL TYPE replica").assert_is("1");
        write_at_random_without(
            if peer == "redis" { &[] } else { &["XNACK"] },
            &mut ours,
            11,
            1500,
        );
        let script = ours.call(&["SCRIPT", "LOAD", "return 7"]).text();
        ours.run("WAIT 1 30000").assert_is("1");
        let errors = theirs.run("INFO commandstats errorstats").text();
        assert_eq!(theirs.info("unexpected_error_replies"), "0", "{peer}: {errors}");
        assert_same_data(&mut ours, &mut theirs, peer);
        assert_eq!([ours.info("sync_full"), ours.info("sync_partial_ok")], ["1", "1"]);
        theirs.run("REPLICAOF NO ONE").assert_ok();
        theirs.call(&["EVALSHA", &script, "0"]).assert_is("7");
    }
}

#[test]
fn moving_in_and_back_out_needs_only_one_full_sync() {
    let (source, server) = (PeerServer::start("redis", &QUIET), TestServer::start_durable(&QUIET));
    let (mut theirs, mut ours) = (source.connect(), server.connect());
    follow(&mut ours, source.address);
    // Redis does not pass on a consumer that is made by a claim of nothing.
    let claims = ["XCLAIM", "XAUTOCLAIM"];
    write_at_random_without(&claims, &mut theirs, 12, 200);
    catch_up(&mut ours, &mut theirs);
    ours.run("REPLICAOF NO ONE").assert_ok();
    write_at_random(&mut ours, 13, 200);
    follow(&mut theirs, server.address);
    assert_in_step(&mut theirs, &mut ours);
    theirs.run("REPLICAOF NO ONE").assert_ok();
    write_at_random_without(&claims, &mut theirs, 14, 200);
    follow(&mut ours, source.address);
    assert_in_step(&mut ours, &mut theirs);
    assert_eq!([theirs.info("sync_full"), ours.info("sync_full")], ["1", "0"]);
}

#[test]
fn a_command_that_we_lack_stops_the_link_until_its_key_is_gone() {
    let (source, server) = (PeerServer::start("redis", &QUIET), TestServer::start(&[]));
    let (mut theirs, mut ours) = (source.connect(), server.connect());
    follow(&mut ours, source.address);
    for line in ["MULTI", "HSET cart item 1", "ARSET seats 0 ann", "EXEC", "SET k v"] {
        theirs.run(line);
    }
    wait_for_field(&mut ours, "master_link_stopped", "1");
    assert!(ours.info("master_link_error").contains("ARSET seats"));
    ours.run("DBSIZE").assert_is("0");
    theirs.run("DEL seats").assert_is("1");
    follow(&mut ours, source.address);
    assert_in_step(&mut ours, &mut theirs);
}
