//! Notifications and tracking on a replica. The differential test compares them with a replica of Redis.

use crate::support::events::{events, invalidations, listen, track};
use crate::support::replication::{catch_up, follow};
use crate::support::{Client, Expect, TestServer, wait_until};

/// Waits until the primary has learned whether `replica` wants its events, which takes a message.
fn wait_for_name(name: &str, listener: &mut Client, replica: &mut Client, primary: &mut Client) {
    wait_until(&format!("INCR is called {name}"), || {
        primary.run("INCR probe");
        catch_up(replica, primary);
        events(listener).ends_with(&format!("{name} probe"))
    });
}

#[test]
fn a_replica_of_a_replica_names_the_commands_that_ran_on_the_primary() {
    let servers = [(); 3].map(|()| TestServer::start(&[]));
    let [mut primary, mut middle, mut last] = servers.each_ref().map(TestServer::connect);
    follow(&mut middle, servers[0].address);
    follow(&mut last, servers[1].address);
    let mut listener = listen(servers[2].connect(), "EA");
    wait_for_name("incrby", &mut listener, &mut last, &mut primary);

    let script = "redis.call('APPEND', 'a', 1) redis.call('ZINCRBY', 'z', 1, 'm')";
    primary.call(&["EVAL", script, "0"]);
    primary.run("SET brief 1 PX 1").assert_ok();
    wait_until("the key has expired", || primary.run("EXISTS brief").int() == 0);
    catch_up(&mut last, &mut primary);
    assert_eq!(events(&mut listener), "append a, zincr z, set brief, expire brief, del brief");

    // Without a listener, the stream holds the effects alone again.
    last.call(&["CONFIG", "SET", "notify-keyspace-events", ""]).assert_ok();
    wait_until("a SET takes its own length", || {
        let before: u64 = primary.info("master_repl_offset").parse().unwrap();
        primary.run("SET a 1");
        primary.info("master_repl_offset") == (before + 27).to_string()
    });
}

#[test]
fn a_replica_invalidates_what_its_primary_changes_and_everything_on_a_full_sync() {
    let servers = [(); 2].map(|()| TestServer::start(&[]));
    let [mut primary, mut replica] = servers.each_ref().map(TestServer::connect);
    let (mut reader, mut broadcast) =
        (track(servers[1].connect(), ""), track(servers[1].connect(), "BCAST"));
    primary.run("SET a 1").assert_ok();
    reader.run("GET a").assert_is("nil");
    follow(&mut replica, servers[0].address);
    assert_eq!([invalidations(&mut reader), invalidations(&mut broadcast)], ["nil"; 2]);
    reader.run("GET a").assert_is("\"1\"");
    primary.run("INCR a");
    catch_up(&mut replica, &mut primary);
    assert_eq!([invalidations(&mut reader), invalidations(&mut broadcast)], [r#"["a"]"#; 2]);
}
