//! The figures of INFO and MEMORY follow what happens.

use std::collections::BTreeMap;
use std::time::Duration;

use tidelock::resp::Frame;

use crate::support::replication::follow;
use crate::support::{Client, ClockedServer, Expect, TestServer, wait_until};

#[track_caller]
fn number(client: &mut Client, field: &str) -> f64 {
    client.info(field).trim_end_matches('%').parse().unwrap()
}

fn memory_stats(client: &mut Client) -> BTreeMap<String, Frame> {
    let reply = client.run("MEMORY STATS");
    reply.items().unwrap().chunks(2).map(|pair| (pair[0].text(), pair[1].clone())).collect()
}

#[test]
fn memory_stats_tell_data_from_buffers_and_scripts() {
    let server = TestServer::start_durable(&[]);
    let [mut client, mut queueing] = [(); 2].map(|()| server.connect());
    client.run("SELECT 2").assert_ok();
    client.run("SETRANGE big 8000000 x").assert_is("8000001");
    let before = memory_stats(&mut client);
    client.call(&["SCRIPT", "LOAD", &format!("return 1{}", " ".repeat(992))]);
    queueing.run("MULTI").assert_ok();
    queueing.call(&["SET", "k", &"x".repeat(20_000_000)]).assert_is("QUEUED");

    let stats = memory_stats(&mut client);
    let growth = |name: &str| stats[name].int() - before[name].int();
    assert!((8_000_000..9_000_000).contains(&stats["dataset.bytes"].int()), "{stats:?}");
    assert_eq!(
        stats["dataset.bytes"].int() + stats["overhead.total"].int(),
        stats["total.allocated"].int()
    );
    assert!(growth("clients.normal") >= 20_000_000 && stats["aof.buffer"].int() > 0, "{stats:?}");
    assert_eq!((growth("lua.caches"), stats["keys.count"].int()), (1000, 1));
    assert!(stats["db.2"].items().unwrap()[1].int() > 0 && !stats.contains_key("db.0"));
    assert!(number(&mut client, "mem_clients_normal") >= 2e7);
    assert!((20.0..40.0).contains(&number(&mut client, "used_memory_dataset_perc")));
    assert!(number(&mut client, "total_system_memory") > number(&mut client, "used_memory"));
    assert!(client.run("MEMORY MALLOC-STATS").text().contains("arenas"));
}

#[test]
fn the_memory_doctor_names_what_is_unusual() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    assert!(client.run("MEMORY DOCTOR").text().contains("Nothing about it is unusual"));
    client.run("SETRANGE big 80000000 x");
    client.run("CONFIG SET maxmemory 80000000").assert_ok();
    assert!(client.run("MEMORY DOCTOR").text().contains("over 90% of it"));
    assert!(number(&mut client, "used_memory_peak") > 8e7);
    client.run("DEL big").assert_is("1");
    wait_until("it is freed", || client.run("MEMORY DOCTOR").text().contains("at the peak"));
}

#[test]
fn rates_and_recent_buffers_follow_the_last_seconds() {
    let server = ClockedServer::stopped();
    let mut client = server.connect();
    client.call(&["ECHO", &"x".repeat(1 << 20)]);
    for side in ["input", "output"] {
        assert!(number(&mut client, &format!("client_recent_max_{side}_buffer")) > 1e6);
    }
    wait_until("a rate is worked out", || {
        client.call(&["ECHO", &"x".repeat(1 << 20)]);
        server.clock.jump(Duration::from_secs(1));
        number(&mut client, "instantaneous_input_kbps") > 500.0
    });
    wait_until("the large request is forgotten", || {
        server.clock.jump(Duration::from_secs(1));
        number(&mut client, "client_recent_max_input_buffer") < 1000.0
    });
    for field in ["total_reads_processed", "total_writes_processed"] {
        let before = number(&mut client, field);
        assert_eq!(number(&mut client, field), before + 1.0, "{field}");
    }
}

#[test]
fn a_key_that_nobody_reads_counts_as_expired_actively() {
    let server = ClockedServer::stopped();
    let mut client = server.connect();
    client.run("SET idle 1 PX 10").assert_ok();
    client.run("HSETEX hash PX 10 FIELDS 2 a 1 b 2").assert_is("1");
    client.run("HSET hash c 3").assert_is("1");
    server.clock.jump(Duration::from_secs(1));
    wait_until("it has gone", || client.info("expired_keys") == "1");
    assert_eq!(client.info("expired_keys_active"), "1");
    wait_until("the fields have gone", || client.info("expired_subkeys_active") == "2");
}

#[test]
fn replication_has_its_own_traffic_and_memory() {
    let [primary, replica] = [(); 2].map(|()| TestServer::start(&[]));
    let (mut writer, mut reader) = (primary.connect(), replica.connect());
    follow(&mut reader, primary.address);
    writer.call(&["SET", "k", &"x".repeat(100_000)]).assert_ok();
    writer.run("WAIT 1 0").assert_is("1");
    assert!(number(&mut writer, "total_net_repl_output_bytes") > 1e5);
    assert!(number(&mut writer, "total_net_repl_input_bytes") < 1e4);
    assert!(number(&mut reader, "total_net_repl_input_bytes") > 1e5);
    assert!(number(&mut writer, "mem_replication_backlog") > 1e5);
}

#[test]
fn the_keys_that_were_loaded_and_the_listeners_are_named() {
    let server = TestServer::start_durable(&[]);
    server.connect().run("MSET a 1 b 2").assert_ok();
    let server = server.crash_and_restart();
    let mut client = server.connect();
    assert_eq!(client.info("rdb_last_load_keys_loaded"), "2");
    assert_eq!(
        client.info("listener0"),
        format!("name=tcp,bind=127.0.0.1,port={}", server.address.port())
    );
}

#[test]
fn slow_calls_and_clients_closed_for_their_buffers_are_counted() {
    let server = TestServer::start(&["--client-query-buffer-limit", "1mb"]);
    let [mut client, mut listener, mut sender] = [(); 3].map(|()| server.connect());
    client.run("CONFIG SET client-output-buffer-limit \"pubsub 1000 0 0\"").assert_ok();
    listener.run("SUBSCRIBE news");
    client.call(&["PUBLISH", "news", &"x".repeat(2000)]);
    let _ = sender.try_call(&["SET", "k", &"x".repeat(20 << 20)]);
    for side in ["query", "output"] {
        assert_eq!(client.info(&format!("client_{side}_buffer_limit_disconnections")), "1");
    }

    client.run("CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 1").assert_ok();
    (0..3).for_each(|_| client.run("GET k").assert_is("nil"));
    assert!(client.info("cmdstat_get").contains(",slowlog_count=3,slowlog_time_ms_sum="));
    assert!(number(&mut client, "slowlog_commands_count") >= 3.0);
}

#[test]
fn a_rolled_back_unit_counts_no_change_and_an_uncounted_one_is_still_saved() {
    let server = TestServer::start(&["--save", "1 1"]);
    let mut client = server.connect();
    client.run("SCRIPT LOAD return");
    wait_until("the script is saved", || client.info("rdb_saves") == "1");
    client.run("CONFIG SET save ''").assert_ok();
    let failing = "#!lua flags=rollback\nredis.call('SADD', 's', 1, 2) error('no')";
    client.run("MULTI").assert_ok();
    client.run("MSET a 1 b 2 c 3");
    client.call(&["EVAL", failing, "0"]);
    client.run("EXEC");
    assert_eq!(client.info("rdb_changes_since_last_save"), "3");
}

#[test]
fn a_replica_counts_its_attempts_and_the_time_without_its_primary() {
    let (primary, replica) = (TestServer::start(&[]), ClockedServer::stopped());
    let mut client = replica.connect();
    follow(&mut client, primary.address);
    replica.clock.jump(Duration::from_secs(3));
    assert_eq!(client.info("master_link_up_since_seconds"), "3");
    assert_eq!(client.info("master_total_sync_attempts"), "1");
    drop(primary);
    wait_until("it tries again", || client.info("master_total_sync_attempts") != "1");
    replica.clock.jump(Duration::from_secs(5));
    assert_eq!(client.info("total_disconnect_time_sec"), "5");
}

#[test]
fn a_large_value_is_freed_lazily_and_a_pipeline_is_one_batch() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.call(&["EVAL", "for i = 1, 5000 do redis.call('SADD', 'large', 'm' .. i) end", "0"]);
    client.run("DEL large").assert_is("1");
    wait_until("it is freed", || {
        [client.info("lazyfree_pending_objects"), client.info("lazyfreed_objects")] == ["0", "1"]
    });

    client.send_bytes(&b"PING\r\n".repeat(100));
    (0..100).for_each(|_| client.read().assert_is("PONG"));
    assert!(number(&mut client, "avg_pipeline_length_sum") > 100.0);
    assert!(number(&mut client, "avg_pipeline_length") > 1.0);
}
