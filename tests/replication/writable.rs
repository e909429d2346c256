//! A replica with `replica-read-only no`.

use crate::support::replication::{catch_up, follow};
use crate::support::{Expect, TestServer, wait_until};

#[test]
fn its_own_writes_stay_with_it_and_survive_a_crash() {
    let source = TestServer::start(&[]);
    let servers =
        [TestServer::start_durable(&["--replica-read-only", "no"]), TestServer::start(&[])];
    let (mut primary, [mut replica, mut last]) =
        (source.connect(), servers.each_ref().map(TestServer::connect));
    follow(&mut replica, source.address);
    follow(&mut last, servers[0].address);
    primary.run("SADD shared a b");
    catch_up(&mut replica, &mut primary);
    assert_eq!(replica.info("slave_read_only"), "0");
    replica.run("SUNIONSTORE own shared").assert_is("2");
    replica.run("EVAL \"return redis.call('SADD', 'own', 'z')\" 0").assert_is("1");
    primary.run("SADD shared c");
    catch_up(&mut last, &mut primary);
    replica.run("SCARD shared").assert_is("3");
    for other in [&mut primary, &mut last] {
        other.run("KEYS *").assert_is(r#"["shared"]"#);
    }
    replica.run("CONFIG SET replica-read-only yes").assert_ok();
    replica.run("DEL own").assert_error_contains("READONLY");
    let [server, _] = servers;
    server.crash_and_restart().connect().run("SCARD own").assert_is("3");
}

#[test]
fn it_removes_its_own_expired_keys_and_leaves_the_others_to_its_primary() {
    let servers = [TestServer::start(&[]), TestServer::start(&["--slave-read-only", "no"])];
    let [mut primary, mut replica] = servers.each_ref().map(TestServer::connect);
    follow(&mut replica, servers[0].address);
    // While it is paused, the primary removes nothing.
    for line in ["MULTI", "SET theirs 1 PX 1", "CLIENT PAUSE 600000 WRITE", "EXEC"] {
        primary.run(line);
    }
    catch_up(&mut replica, &mut primary);
    let many = "for i = 1, 500 do redis.call('SET', i, i, 'PX', 1) end";
    replica.call(&["EVAL", many, "0"]).assert_is("nil");
    replica.run("HSETEX hash PX 1 FIELDS 1 first 1").assert_is("1");
    replica.run("HSETEX hash PX 150 FIELDS 1 second 2").assert_is("1");
    replica.run("SET kept 1 EX 600").assert_ok();
    wait_until("its own are gone", || replica.info("db0").starts_with("keys=2,"));
    replica.run("KEYS *").assert_is(r#"["kept"]"#);
    wait_until("only that one is listed", || replica.info("slave_expires_tracked_keys") == "1");
}
