//! CLIENT PAUSE and FAILOVER outside a group, and the settings that a group needs.

use rustix::process::Signal;

use crate::support::replication::{
    follow, switch_under_load, wait_for_field, wait_for_online_replica,
};
use crate::support::{Client, Expect, TestServer, wait_until};

fn until_waiting(operator: &mut Client, count: usize) {
    wait_until("the clients wait", || {
        let list = operator.run("CLIENT LIST").text();
        list.split(' ').filter(|word| word.starts_with("flags=") && word.contains('b')).count()
            == count
    });
}

#[test]
fn a_pause_of_writes_holds_whatever_could_write_and_lets_the_rest_run() {
    let server = TestServer::start(&[]);
    let (mut operator, mut in_transaction) = (server.connect(), server.connect());
    in_transaction.run("MULTI").assert_ok();
    in_transaction.run("INCR n").assert_is("QUEUED");
    operator.run("CLIENT PAUSE 600000 WRITE").assert_ok();
    in_transaction.send(&["EXEC"]);
    let held =
        [&["INCR", "n"][..], &["EVAL", "return 1", "0"], &["PUBLISH", "c", "m"]].map(|request| {
            let mut client = server.connect();
            client.send(request);
            client
        });
    until_waiting(&mut operator, 4);
    operator.run("GET n").assert_is("nil");
    operator.call(&["EVAL", "#!lua flags=no-writes\nreturn 5", "0"]).assert_is("5");
    operator.run("EVAL_RO \"return 6\" 0").assert_is("6");

    operator.run("CLIENT UNPAUSE").assert_ok();
    in_transaction.read();
    held.into_iter().for_each(|mut client| _ = client.read().int());
    operator.run("GET n").assert_is(r#""2""#);
}

#[test]
fn a_pause_ends_by_itself_and_removes_no_expired_key_meanwhile() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.send_bytes(b"MULTI\r\nSET brief 1 PX 1\r\nCLIENT PAUSE 600000 WRITE\r\nEXEC\r\n");
    (0..4).for_each(|_| _ = client.read());
    wait_until("the key is hidden", || client.run("EXISTS brief").int() == 0);
    assert_eq!(client.info("expired_keys"), "0");
    client.run("CLIENT UNPAUSE").assert_ok();
    client.run("CLIENT PAUSE 30").assert_ok();
    client.run("PING").assert_is("PONG");
    wait_for_field(&mut client, "expired_keys", "1");
}

#[test]
fn failover_loses_no_write_and_needs_no_full_sync() {
    let [first, second] = [(); 2].map(|()| TestServer::start_durable(&[]));
    follow(&mut second.connect(), first.address);
    switch_under_load(first.address, second.address);
    switch_under_load(second.address, first.address);
    assert_eq!([&first, &second].map(|it| it.connect().info("sync_full")), ["1", "0"]);
}

#[test]
fn a_failover_to_a_replica_that_does_not_answer_times_out_or_is_aborted() {
    let [primary, replica] = [(); 2].map(|()| TestServer::start(&[]));
    follow(&mut replica.connect(), primary.address);
    let mut client = primary.connect();
    wait_for_online_replica(&mut client);
    replica.signal(Signal::STOP);
    client.run("SET k 1").assert_ok();
    client.run("FAILOVER TIMEOUT 20").assert_ok();
    client.run("SET k 2").assert_ok();
    client
        .run(&format!("FAILOVER TO 127.0.0.1 {} FORCE TIMEOUT 1", replica.address.port()))
        .assert_ok();
    wait_for_field(&mut client, "master_failover_state", "failover-in-progress");
    client.run("FAILOVER ABORT").assert_ok();
    client.run("SET k 3").assert_ok();
    assert_eq!(client.info("role"), "master");
}

#[test]
fn settings_that_would_break_a_groups_promise_are_refused() {
    for (flags, reason) in [
        ("--group shop", "needs `etcd`"),
        ("--etcd http://127.0.0.1:1", "needs `group`"),
        ("--sentinel-port 1", "needs `group`"),
        ("--group a/b", "letters, digits"),
        ("--group shop --etcd ftp://127.0.0.1:1", "http://host:2379"),
        ("--group shop --etcd http://ann:secret@127.0.0.1:1", "etcd-password"),
        ("--group shop --etcd 127.0.0.1:1 --appendonly no", "keep its log"),
        ("--group shop --etcd 127.0.0.1:1 --appendfsync everysec", "sync every write"),
        ("--group shop --etcd 127.0.0.1:1 --replicaof 127.0.0.1 1", "its own primary"),
    ] {
        let output =
            TestServer::try_start(&Vec::from_iter(flags.split(' ')), |_| {}).err().unwrap();
        assert!(output.contains(reason) && !output.contains("secret"), "{flags}: {output}");
    }
    TestServer::start(&[]).connect().run("GROUP FORCE").assert_error_contains("not in a group");
}
