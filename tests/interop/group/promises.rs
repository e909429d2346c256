//! What a group promises, one fault at a time.

use rustix::process::Signal;

use super::cluster::{Cluster, FULL_SYNC, eventually};
use super::faults::limit_file_size;
use super::network::ETCD;
use crate::etcd::Etcd;
use crate::peer::PeerServer;
use crate::support::replication::{assert_in_step, follow, write_at_random};
use crate::support::{Expect, TestServer, show};

/// Members that suspect nobody during a test, however slow the machine.
pub fn patient_cluster(count: usize) -> Cluster {
    let mut cluster = Cluster::prepare(count, &["--group-timeout", "600000"]);
    (0..count).for_each(|at| cluster.run(at));
    cluster.until_in_sync(count);
    cluster
}

#[test]
fn a_dead_primary_is_replaced_and_resumes_from_its_log() {
    let mut cluster = Cluster::start(3);
    cluster.on_primary("SET before 1");
    let old = cluster.until_in_sync(3);
    cluster.kill(old);
    cluster.on_primary("SET after 2");
    cluster.on_primary("GET before").assert_is(r#""1""#);

    cluster.run(old);
    cluster.until_in_sync(3);
    cluster.until_reply(old, "MGET before after", r#"["1", "2"]"#);
    let log = cluster.server(old).log();
    assert!(log.contains("Resumed from the primary") && !log.contains(FULL_SYNC), "{log}");
}

#[test]
fn the_whole_group_restarts_after_a_crash_with_every_kind_of_write() {
    let mut cluster = patient_cluster(3);
    let primary = cluster.primary();
    write_at_random(&mut cluster.connect(primary), 1, 150);
    let data = crate::support::replication::all_data(&mut cluster.connect(primary));
    for at in 0..3 {
        cluster.kill(at);
        cluster.members[at].flags.extend(["--group-timeout".into(), "2000".into()]);
    }
    cluster.lose_disk(primary);
    (0..3).for_each(|at| cluster.run(at));
    cluster.until_in_sync(3);
    (0..3).for_each(|at| _ = cluster.until_reply(at, "CONFIG SET group-timeout 600000", "OK"));
    let next = cluster.until_in_sync(3);
    assert_eq!(crate::support::replication::all_data(&mut cluster.connect(next)), data);
    assert_in_step(&mut cluster.connect(primary), &mut cluster.connect(next));
}

#[test]
fn a_primary_that_was_paused_shows_nothing_stale_and_closes_its_clients() {
    let mut cluster = Cluster::start(3);
    cluster.on_primary("SET lock ann");
    let (old, mut reader, mut idle) = eventually("two clients are on the primary", || {
        let at = cluster.until_in_sync(3);
        let (mut reader, mut idle) = (cluster.connect(at), cluster.connect(at));
        let is_primary = |it: &mut crate::support::Client| {
            it.try_call(&["ROLE"]).is_ok_and(|it| show(&it).contains("master"))
        };
        (is_primary(&mut reader) && is_primary(&mut idle)).then_some((at, reader, idle))
    });
    cluster.server(old).signal(Signal::STOP);
    eventually("another takes a write", || {
        let reply = cluster.try_run(cluster.primary_among(&cluster.others(old)), "SET lock bob")?;
        (show(&reply) == "OK").then_some(())
    });
    cluster.network.cut_both_ways(old, ETCD);
    let _ = reader.try_send(&["GET", "lock"]);
    cluster.server(old).signal(Signal::CONT);
    if let Ok((reply, _)) = reader.try_read_raw() {
        reply.assert_error_contains("MASTERDOWN");
    }
    cluster.network.repair();
    idle.assert_closed();
}

#[test]
fn an_unconfirmed_write_is_hidden_everywhere_and_its_client_gets_no_error() {
    let cluster = patient_cluster(3);
    cluster.on_primary("SET stock 1");
    let primary = cluster.primary();
    let [near, far] = cluster.others(primary)[..] else { unreachable!() };
    cluster.until_reply(near, "GET stock", r#""1""#);
    let mut listeners = Vec::new();
    for at in [primary, near] {
        let [mut subscriber, mut blocked, mut monitor] = [(); 3].map(|()| cluster.connect(at));
        subscriber.run("SUBSCRIBE news");
        blocked.send(&["XREAD", "BLOCK", "0", "STREAMS", "orders", "0"]);
        listeners.extend([subscriber, blocked]);
        if at == primary {
            eventually("it blocks", || (monitor.info("blocked_clients") == "1").then_some(()));
            monitor.run("MONITOR").assert_ok();
            listeners.push(monitor);
        }
    }
    let follower = TestServer::start(&[]);
    follow(&mut follower.connect(), cluster.members[primary].address);
    let before = cluster.field(near, "group_data_offset");
    cluster.network.cut(primary, far);
    let mut writer = cluster.connect(primary);
    let script = "redis.call('SET', 'stock', 2) redis.call('XADD', 'orders', '*', 'new', 1) \
        redis.call('PUBLISH', 'news', 'new')";
    writer.send(&["EVAL", script, "0"]);
    eventually("one replica has it", || {
        (cluster.field(near, "group_data_offset") != before).then_some(())
    });
    for at in [primary, near] {
        assert_ne!(cluster.try_run(at, "GET stock").as_ref().map(show).as_deref(), Some(r#""2""#));
    }
    follower.connect().run("GET stock").assert_is(r#""1""#);
    for listener in &listeners {
        listener.stream().set_nonblocking(true).unwrap();
        let mut arrived = [0; 4096];
        let len = listener.stream().peek(&mut arrived).unwrap_or(0);
        assert!(!String::from_utf8_lossy(&arrived[..len]).contains("new"));
        listener.stream().set_nonblocking(false).unwrap();
    }
    cluster.network.repair();
    writer.read().assert_is("nil");
    for listener in &mut listeners {
        while !show(&listener.read()).contains("new") {}
    }
    cluster.until_reply(near, "GET stock", r#""2""#);
}

#[test]
fn with_too_few_copies_writes_are_refused_with_the_reason_and_reads_go_on() {
    let mut cluster = Cluster::start(2);
    cluster.on_primary("SET kept 1");
    let primary = cluster.until_in_sync(2);
    let replica = 1 - primary;
    cluster.kill(replica);
    let reason = cluster.field(primary, "group_writes_refused_reason");
    assert!(reason.contains("1 of the 2 copies"), "{reason}");
    cluster.until_reply(primary, "SET refused 1", "-NOREPLICAS Writes are refused: the member");
    cluster.until_reply(primary, "SCRIPT LOAD \"return 7\"", "-NOREPLICAS");
    cluster.until_reply(primary, "MGET kept refused", r#"["1", nil]"#);

    // The member that was away has every acknowledged write, so it needs no force.
    cluster.lose_disk(primary);
    (0..2).for_each(|at| cluster.run(at));
    cluster.on_primary("SET later 1");
    cluster.on_primary("MGET kept refused").assert_is(r#"["1", nil]"#);
}

#[test]
fn etcd_may_be_down_while_all_members_answer() {
    let mut cluster = Cluster::start(3);
    cluster.etcd.kill();
    let primary = cluster.primary();
    cluster.field(primary, "group_etcd_error");
    cluster.on_primary("SET without-etcd 1");
    cluster.until_reply(primary, "FAILOVER", "-ERR FAILOVER needs etcd");

    cluster.kill(cluster.others(primary)[0]);
    let refusal = cluster.until_reply(primary, "SET k 1", "-NOREPLICAS");
    assert!(refusal.contains("etcd cannot be used"), "{refusal}");
    cluster.etcd.restart();
    cluster.on_primary("SET k 1");
    cluster.on_primary("GET without-etcd").assert_is(r#""1""#);
}

#[test]
fn a_group_fails_over_while_any_one_of_three_etcd_nodes_is_dead_or_paused() {
    let mut nodes = Etcd::start_cluster(3);
    let urls = Vec::from_iter(nodes.iter().map(|node| &node.url[..])).join(",");
    let mut cluster = Cluster::prepare(3, &["--etcd", &urls]);
    cluster.etcd.kill();
    (0..3).for_each(|at| cluster.run(at));
    for (round, node) in nodes.iter_mut().enumerate() {
        let old = cluster.until_in_sync(3);
        if round == 1 {
            node.signal(Signal::STOP)
        } else {
            node.kill()
        }
        cluster.on_primary(&format!("SET before{round} 1"));
        cluster.kill(old);
        cluster.on_primary(&format!("SET after{round} 1"));
        cluster.run(old);
        cluster.until_in_sync(3);
        node.signal(Signal::CONT);
        node.restart();
    }
    cluster.on_primary("DBSIZE").assert_is("6");
}

#[test]
fn a_primary_that_may_not_take_over_from_others_takes_its_own_place_back() {
    let mut cluster = Cluster::prepare(2, &["--replica-priority", "0"]);
    (0..2).for_each(|at| cluster.run(at));
    let primary = cluster.until_in_sync(2);
    cluster.on_primary("SET kept 1");
    cluster.kill(primary);
    cluster.run(primary);
    assert_eq!(cluster.until_in_sync(2), primary);
    cluster.on_primary("GET kept").assert_is(r#""1""#);
}

#[test]
fn a_member_whose_folder_was_repaired_or_given_an_old_snapshot_does_not_take_over() {
    let mut cluster = Cluster::start(2);
    let dir = cluster.server(0).dir();
    cluster.on_primary("SET early 1");
    cluster.until_reply(0, "SAVE", "OK");
    let old_snapshot = std::fs::read(dir.join("dump.rdb")).unwrap();
    let restore = || {
        std::fs::read_dir(&dir).unwrap().flatten().for_each(|file| {
            if file.file_name() != "tidelock.member" {
                let _ = std::fs::remove_file(file.path());
            }
        });
        std::fs::write(dir.join("dump.rdb"), &old_snapshot).unwrap();
    };
    let repair = || {
        let files = std::fs::read_dir(&dir).unwrap().flatten().map(|file| file.path());
        let log = files.filter(|path| path.extension().is_some_and(|it| it == "log")).max();
        // It ends within the file's sync mark, so this is damage and no torn tail.
        std::fs::File::options().write(true).open(log.unwrap()).unwrap().set_len(40).unwrap();
        let mut check = std::process::Command::new(env!("CARGO_BIN_EXE_tidelock"));
        assert!(check.args(["check", "--repair"]).arg(&dir).output().unwrap().status.success());
    };
    for (round, lose_writes) in [&repair as &dyn Fn(), &restore].into_iter().enumerate() {
        cluster.on_primary(&format!("SET late {round}"));
        (0..2).for_each(|at| cluster.kill(at));
        lose_writes();
        cluster.run(0);
        eventually("it waits for the other", || {
            cluster.field(0, "group_writes_refused_reason").contains("unless").then_some(())
        });
        cluster.run(1);
        cluster.until_in_sync(2);
        cluster.until_reply(0, "GET late", &format!(r#""{round}""#));
    }
}

#[test]
fn a_primary_that_cannot_write_its_log_steps_down() {
    let mut cluster = Cluster::start(3);
    cluster.on_primary("SET before 1");
    let old = cluster.until_in_sync(3);
    limit_file_size(&mut cluster, old, Some(0));
    cluster.on_primary("SET after 2");
    assert_ne!(cluster.primary(), old);
    limit_file_size(&mut cluster, old, None);
    cluster.until_in_sync(3);
    cluster.until_reply(old, "MGET before after", r#"["1", "2"]"#);
}

#[test]
fn redis_can_follow_a_member() {
    let (cluster, redis) = (patient_cluster(2), PeerServer::start("redis", &[]));
    let (primary, mut outside) = (cluster.primary(), redis.connect());
    cluster.on_primary("SET early 1");
    follow(&mut outside, cluster.members[1 - primary].address);
    cluster.on_primary("SET late 2");
    eventually("Redis has both", || {
        (show(&outside.run("MGET early late")) == r#"["1", "2"]"#).then_some(())
    });
}
