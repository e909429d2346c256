//! The less common settings of Redis and Valkey do what they do there.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::Signal;
use rustix::thread::{CpuSet, sched_getaffinity};
use tempfile::TempDir;

use crate::support::replication::{catch_up, follow, point_at};
use crate::support::{Expect, TestServer, show, wait_until};

fn proc_file(server: &TestServer, name: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{name}", server.pid().as_raw_nonzero())).unwrap()
}

#[test]
fn a_signal_stops_the_server_as_its_setting_says() {
    let flags = ["--appendonly", "no", "--shutdown-on-sigterm", "nosave", "now"];
    for (signal, kept) in [(Signal::TERM, "0"), (Signal::INT, "1")] {
        let mut server = TestServer::start_durable(&flags);
        server.connect().run("SET key value").assert_ok();
        server.signal(signal);
        assert!(server.wait_for_exit().success());
        server.crash_and_restart().connect().run("EXISTS key").assert_is(kept);
    }
}

#[test]
fn the_oom_score_follows_the_role() {
    let server =
        TestServer::start(&["--oom-score-adj", "absolute", "--oom-score-adj-values", "998 2000 0"]);
    let (mut client, primary) = (server.connect(), TcpListener::bind("127.0.0.1:0").unwrap());
    assert_eq!(proc_file(&server, "oom_score_adj"), "998\n");
    point_at(&mut client, primary.local_addr().unwrap());
    assert_eq!(proc_file(&server, "oom_score_adj"), "1000\n");
    client.run("CONFIG SET oom-score-adj no").assert_ok();
    let own = fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    assert_eq!(proc_file(&server, "oom_score_adj"), own);
}

#[test]
fn threads_run_on_the_cpus_that_are_listed_for_their_work() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
    let [first, last] = [cpus[0], cpus[cpus.len() - 1]].map(|cpu| cpu.to_string());
    let server = TestServer::start_durable(&["--server-cpulist", &last, "--bio_cpulist", &first]);
    server.connect().run("SET key value").assert_ok();
    let tasks = fs::read_dir(format!("/proc/{}/task", server.pid().as_raw_nonzero())).unwrap();
    let status = |task: fs::DirEntry| fs::read_to_string(task.path().join("status")).ok();
    let threads = Vec::from_iter(tasks.flatten().filter_map(status));
    for (name, cpu) in [("io", last), ("log-write", first)] {
        let thread = threads.iter().find(|it| it.starts_with(&format!("Name:\t{name}\n"))).unwrap();
        assert!(thread.contains(&format!("Cpus_allowed_list:\t{cpu}\n")), "{thread}");
    }
}

#[test]
fn a_client_with_too_many_unread_replies_is_closed() {
    let server = TestServer::start(&["--client-output-buffer-limit", "normal 1mb 0 0"]);
    let (mut client, mut slow) = (server.connect(), server.connect());
    client.run("SETRANGE big 50000000 x");
    slow.run("CLIENT SETNAME slow").assert_ok();
    slow.send(&["GET", "big"]);
    wait_until("it is closed", || !client.run("CLIENT LIST").text().contains("name=slow"));
    let mut received = Vec::new();
    let _ = slow.stream().read_to_end(&mut received);
    assert!(received.len() < 50_000_000);
}

#[test]
fn debug_needs_its_setting() {
    TestServer::start(&[]).connect().run("DEBUG SLEEP 0").assert_error_contains("not allowed");
    let server = TestServer::start(&["--enable-debug-command", "local"]);
    let mut client = server.connect();
    client.run("DEBUG SLEEP 0.001").assert_ok();
    client.run("DEBUG SLEEP -1").assert_ok();
    client.run("DEBUG RELOAD").assert_error_contains("does not support");
}

#[test]
fn the_slow_log_cuts_entries_where_it_is_told_to() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    let limits = "slowlog-entry-max-argc 3 slowlog-entry-max-string-len 4";
    client.run(&format!("CONFIG SET {limits} commandlog-execution-slower-than 0")).assert_ok();
    client.run("DEL abcdefg b c");
    let entry = show(&client.run("SLOWLOG GET 1"));
    assert!(
        entry.contains(r#"["DEL", "abcd... (3 more bytes)", "... (2 more arguments)"]"#),
        "{entry}"
    );
}

#[test]
fn new_streams_keep_the_configured_idempotency_whatever_comes_later() {
    let server = TestServer::start_durable(&[]);
    let mut client = server.connect();
    client.run("XADD old * f v");
    client.run("CONFIG SET stream-idmp-duration 7 stream-idmp-maxsize 8").assert_ok();
    for line in ["XADD old * f v", "XADD new IDMP p m * f v", "XGROUP CREATE empty g 0 MKSTREAM"] {
        client.run(line);
    }
    let server = server.crash_and_restart();
    for (key, [seconds, size]) in [("old", [100, 100]), ("new", [7, 8]), ("empty", [7, 8])] {
        let info = show(&server.connect().call(&["XINFO", "STREAM", key]));
        let wanted = format!(r#""idmp-duration", {seconds}, "idmp-maxsize", {size}"#);
        assert!(info.contains(&wanted), "{key}: {info}");
    }
}

#[test]
fn a_replica_connects_from_its_source_address_and_reports_where_it_is() {
    let flags = ["--bind-source-addr", "127.0.0.7", "--replica-announced", "no"];
    let servers = [TestServer::start(&[]), TestServer::start(&flags)];
    let [mut primary, mut replica] = servers.each_ref().map(TestServer::connect);
    follow(&mut replica, servers[0].address);
    catch_up(&mut replica, &mut primary);
    assert!(primary.info("slave0").starts_with("ip=127.0.0.7,"));
    assert_eq!(replica.info("replica_announced"), "0");

    replica.run("CONFIG SET availability-zone west-1b").assert_ok();
    assert_eq!(replica.info("availability_zone"), "west-1b");
    assert!(show(&replica.run("HELLO 3")).ends_with(r#""availability_zone": "west-1b"}"#));
}

#[test]
fn a_unix_socket_gets_its_group() {
    let (home, own) = (TempDir::new().unwrap(), uzers::get_current_gid());
    // Only root can give a file to a group that it is not in.
    let id = if uzers::get_current_uid() == 0 { 1 } else { own };
    let group = uzers::get_group_by_gid(id).unwrap();
    let path = home.path().join("socket");
    let mut config =
        tidelock::Config { unixsocket: Some(path.clone()), ..tidelock::Config::in_memory() };
    config.set("unixsocketgroup", "no-such-group").unwrap();
    let error = tidelock::Server::start(config.clone()).err().unwrap();
    assert!(error.to_string().contains("names no group"), "{error}");
    config.set("unixsocketgroup", group.name().to_str().unwrap()).unwrap();
    let _server = tidelock::Server::start(config).unwrap();
    assert_eq!(fs::metadata(path).unwrap().gid(), id);
}

#[test]
fn a_file_that_was_cut_short_can_be_refused() {
    let strict = ["--aof-load-truncated", "no"];
    let cut = |dir: &Path| fs::write(dir.join("appendonly.aof"), "*2\r\n$3\r\nDEL\r\n$1").unwrap();
    assert!(TestServer::try_start(&strict, cut).err().unwrap().contains("cut short"));

    let mut server = TestServer::start_durable(&strict);
    server.connect().run("SET key the-last-value").assert_ok();
    server.signal(Signal::KILL);
    server.wait_for_exit();
    let is_log = |path: &_| Path::extension(path).is_some_and(|extension| extension == "log");
    let paths = fs::read_dir(server.dir()).unwrap().map(|entry| entry.unwrap().path());
    let log = paths.filter(|path| is_log(path.as_path())).max().unwrap();
    let mut bytes = fs::read(&log).unwrap();
    let end = bytes.windows(14).position(|it| it == b"the-last-value").unwrap() + 100;
    bytes.resize(end.max(bytes.len()), 0);
    bytes[end - 1] = 1;
    fs::write(&log, bytes).unwrap();
    assert!(server.try_start_again(&strict).err().unwrap().contains("aof-load-truncated"));
    server.try_start_again(&[]).unwrap().connect().run("EXISTS key").assert_is("1");
}
