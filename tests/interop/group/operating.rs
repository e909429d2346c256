//! Founding a group, switching on purpose, and the commands for when too little survives.

use std::process::Command;

use rustix::process::Signal;

use super::cluster::{Cluster, FULL_SYNC, NAME, eventually};
use super::promises::patient_cluster;
use super::resuming::restored_after;
use crate::support::{Client, Expect, TestServer, show};

/// Gives the exit code and the output, with its lines joined.
fn tool(cluster: &Cluster, at: usize, action: &str) -> (i32, String) {
    let url = format!("redis://{}", cluster.members[at].address);
    let output = Command::new(env!("CARGO_BIN_EXE_tidelock"))
        .args(["group", action, "--url", &url])
        .output()
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn give_data(cluster: &mut Cluster, at: usize, line: &str) {
    let mut alone = TestServer::start_durable(&[]);
    alone.connect().run(line).assert_ok();
    alone.crash();
    cluster.members[at].server = Some(alone);
}

#[test]
fn a_server_with_data_founds_the_group_even_if_empty_ones_came_first() {
    let mut cluster = Cluster::prepare(3, &[]);
    give_data(&mut cluster, 2, "SET wallet 100");
    (0..2).for_each(|at| cluster.run(at));
    cluster.until_in_sync(2);
    cluster.run(2);
    cluster.until_in_sync(3);
    (0..3).for_each(|at| _ = cluster.until_reply(at, "GET wallet", r#""100""#));
}

#[test]
fn other_data_is_given_up_only_on_an_explicit_command() {
    let mut cluster = Cluster::prepare(2, &[]);
    give_data(&mut cluster, 0, "SET wallet 100");
    give_data(&mut cluster, 1, "SET wallet 7");
    cluster.run(0);
    cluster.until_reply(0, "GET wallet", r#""100""#);
    cluster.until_reply(
        0,
        "SET k 1",
        "-NOREPLICAS Writes are refused: the group has 1 of the 2 copies",
    );
    cluster.run(1);
    cluster.until_reply(
        1,
        "GET wallet",
        "-MASTERDOWN Reads and writes are refused: this server holds data",
    );
    let (code, text) = tool(&cluster, 1, "status");
    assert!(code == 1 && text.contains("tidelock group join"), "{text}");
    tool(&cluster, 1, "join");
    cluster.until_in_sync(2);
    cluster.until_reply(1, "GET wallet", r#""100""#);

    assert!(cluster.server(1).log().contains(FULL_SYNC));
    let restored = restored_after(&cluster.server(1).dir(), "wallet");
    restored.connect().run("GET wallet").assert_is(r#""7""#);
}

#[test]
fn failover_switches_to_the_member_that_is_named_and_tells_sentinel_clients() {
    let cluster = patient_cluster(3);
    cluster.on_primary("SET before 1");
    let old = cluster.primary();
    let [new, witness] = cluster.others(old)[..] else { unreachable!() };
    let [from, to] = [old, new].map(|at| cluster.members[at].public.to_string().replace(':', " "));
    let mut listener = Client::connect(cluster.members[witness].sentinel);
    listener.run("SUBSCRIBE +switch-master").assert_is(r#"["subscribe", "+switch-master", 1]"#);
    let mut client = cluster.connect(old);
    client.run("FAILOVER TO 127.0.0.1 1").assert_error_contains("not an in-sync member");
    client.run("REPLICAOF NO ONE").assert_error_contains("not allowed in a group");
    client.run("CONFIG SET appendfsync everysec").assert_error_contains("must sync every write");
    client.run(&format!("FAILOVER TO {to}")).assert_ok();
    client.assert_closed();

    assert_eq!(listener.read().items().unwrap()[2].text(), format!("{NAME} {from} {to}"));
    assert_eq!(cluster.until_in_sync(3), new);
    let mut asker = Client::connect(cluster.members[witness].sentinel);
    let address = asker.run(&format!("SENTINEL get-master-addr-by-name {NAME}"));
    assert_eq!(show(&address).replace(['[', ']', '"', ','], ""), to);
    asker.run("SENTINEL master other").assert_error_contains("No such master");
    asker.run("GET before").assert_error_contains("unknown command");
    cluster.on_primary("GET before").assert_is(r#""1""#);
    assert_eq!(cluster.field(new, "sync_full"), "0");

    let (code, text) = tool(&cluster, new, "status");
    assert_eq!(code, 0);
    assert!(text.contains("epoch 2") && text.contains("Writes are accepted"), "{text}");
    assert!(
        cluster.members.iter().all(|member| text.contains(&member.public.to_string())),
        "{text}"
    );
}

#[test]
fn a_rolling_restart_needs_no_timeout_and_no_full_sync() {
    let mut cluster = patient_cluster(3);
    cluster.on_primary("SET first 1");
    for at in 0..3 {
        cluster.server(at).signal(Signal::TERM);
        assert!(cluster.server(at).wait_for_exit().success());
        cluster.kill(at);
        cluster.on_primary(&format!("SET without{at} 1"));
        cluster.run(at);
        cluster.until_in_sync(3);
        assert!(!cluster.server(at).log().contains(FULL_SYNC));
    }
    cluster.on_primary("DBSIZE").assert_is("4");
}

#[test]
fn a_member_that_is_out_of_sync_takes_over_only_by_force_and_says_what_is_lost() {
    let mut cluster = Cluster::start(3);
    cluster.on_primary("SET early 1");
    let stale = cluster.others(cluster.until_in_sync(3))[0];
    cluster.until_reply(stale, "GET early", r#""1""#);
    assert_eq!(tool(&cluster, cluster.primary(), "force").0, 2);
    cluster.kill(stale);
    cluster.on_primary("SET late 1");
    cluster.others(stale).into_iter().for_each(|at| cluster.lose_disk(at));
    cluster.run(stale);
    eventually("it explains", || {
        tool(&cluster, stale, "status").1.contains("may take over, unless").then_some(())
    });
    cluster.until_reply(stale, "GET early", "-MASTERDOWN");

    let (_, text) = tool(&cluster, stale, "force");
    assert!(text.contains("not in sync") && text.contains("is lost"), "{text}");
    cluster.on_primary("SET forced 1");
    cluster.on_primary("MGET early late").assert_is(r#"["1", nil]"#);
    (0..3).for_each(|at| cluster.run(at));
    assert_eq!(cluster.field(cluster.until_in_sync(3), "group_forced"), "0");
}

#[test]
fn failover_works_right_after_the_record_is_deleted() {
    let cluster = patient_cluster(2);
    // In most rounds the primary has not noticed yet.
    for _ in 0..3 {
        let primary = cluster.until_in_sync(2);
        cluster.etcd.control(&["del", &format!("/tidelock/{NAME}")]);
        eventually("the other member takes writes", || {
            cluster.try_run(primary, "FAILOVER");
            (cluster.primary() != primary).then_some(())
        });
    }
}

#[test]
fn a_member_that_knows_a_later_epoch_joins_a_forced_group_on_command() {
    let mut cluster = Cluster::prepare(2, &["--group-copies", "1"]);
    (0..2).for_each(|at| cluster.run(at));
    cluster.until_in_sync(2);
    cluster.on_primary("SET k early");
    cluster.kill(0);
    for _ in 0..3 {
        cluster.on_primary("SET k late");
        cluster.kill(1);
        cluster.run(1);
    }
    cluster.on_primary("SET k last");
    cluster.kill(1);
    cluster.etcd.control(&["del", &format!("/tidelock/{NAME}")]);
    cluster.run(0);
    cluster.until_reply(0, "GET k", "-MASTERDOWN Reads and writes are refused: etcd has lost");
    tool(&cluster, 0, "force");
    cluster.run(1);
    cluster.until_reply(1, "GET k", "-MASTERDOWN Reads and writes are refused: etcd's record");
    tool(&cluster, 1, "join");
    cluster.until_in_sync(2);
    cluster.until_reply(1, "GET k", r#""early""#);
}

#[test]
fn a_running_primary_restores_a_deleted_record_and_a_restarted_group_waits_for_force() {
    let mut cluster = Cluster::start(2);
    let (key, primary) = (format!("/tidelock/{NAME}"), cluster.primary());
    cluster.on_primary("SET kept 1");
    cluster.etcd.control(&["del", &key]);
    cluster.etcd.until_key_exists(&key);
    eventually("FAILOVER works again", || {
        cluster.try_run(primary, "FAILOVER");
        (cluster.primary() != primary).then_some(())
    });

    (0..2).for_each(|at| cluster.kill(at));
    cluster.etcd.control(&["del", &key]);
    (0..2).for_each(|at| cluster.run(at));
    cluster.until_reply(
        0,
        "GET kept",
        "-MASTERDOWN Reads and writes are refused: etcd has lost the record",
    );
    tool(&cluster, 0, "force");
    cluster.until_in_sync(2);
    cluster.on_primary("GET kept").assert_is(r#""1""#);
}
