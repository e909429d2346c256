//! The metrics port.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, prlimit};
use tidelock::clock::Clock;
use tidelock::{Config, Server};

use crate::support::disk::SimulatedDisk;
use crate::support::metrics::{Metrics, MetricsPort, parse};
use crate::support::replication::follow;
use crate::support::{Client, Expect, PATIENCE, TestServer, free_address, wait_until};

#[track_caller]
fn assert_has(metrics: &Metrics, wanted: &[(&str, f64)]) {
    for (series, value) in wanted {
        assert_eq!(metrics.get(&format!("tidelock_{series}")), Some(value), "{series}");
    }
}

fn in_process() -> (Config, MetricsPort) {
    let address = free_address();
    (Config { metrics_port: address.port(), ..Config::in_memory() }, MetricsPort(address))
}

#[test]
fn a_scrape_counts_what_has_just_happened_and_shows_no_data() {
    let (server, port) = MetricsPort::start(&["--rename-command", "GET", "secret-get"]);
    let mut client = server.connect();
    let lines = "CLIENT SETNAME secret; ACL SETUSER secret; SET secret secret; secret-get secret; \
        INCR secret; SET; MULTI; EXEC; MULTI; EXEC; WATCH secret; DEL secret; MULTI; EXEC; \
        MULTI ROLLBACK; SET secret secret; INCR secret; EXEC; SELECT 3; SET secret 1 EX 1000";
    lines.split(';').for_each(|line| _ = client.run(line));
    let script = "return redis.error_reply('SECRET secret')";
    let sha = client.call(&["SCRIPT", "LOAD", script]).text();
    client.call(&["EVALSHA", &sha, "0"]).assert_error_contains("SECRET");
    let library = "#!lua name=shop\nredis.register_function('pay', function() return 1 end)";
    client.call(&["FUNCTION", "LOAD", library]).assert_is("\"shop\"");
    client.run("FCALL pay 0").assert_is("1");

    let metrics = port.scrape();
    assert_has(
        &metrics,
        &[
            ("ready", 1.0),
            ("primary", 1.0),
            ("tx_commits_total", 2.0),
            ("tx_watch_aborts_total", 1.0),
            ("tx_rollbacks_total", 1.0),
            ("commit_number", 5.0),
            ("unstored_commits", 0.0),
            ("keys{db=\"3\"}", 1.0),
            ("expiring_keys{db=\"3\"}", 1.0),
            ("command_calls_total{command=\"get\"}", 1.0),
            ("command_failures_total{command=\"incr\"}", 2.0),
            ("command_rejections_total{command=\"set\"}", 1.0),
            ("command_duration_seconds_count{command=\"set\"}", 3.0),
            (&format!("script_errors_total{{name=\"\",sha=\"{sha}\"}}"), 1.0),
            ("script_calls_total{name=\"pay\",sha=\"\"}", 1.0),
        ],
    );
    assert!(metrics["tidelock_fsync_duration_seconds_count"] >= 5.0);
    assert!(metrics["tidelock_fsync_duration_seconds_sum"] > 0.0);
    assert!(!port.get("/metrics").1.to_lowercase().contains("secret"));

    client.run("SAVE").assert_ok();
    client.run("SET k v").assert_ok();
    client.run("SAVE").assert_ok();
    wait_until("the history is measured", || port.scrape()["tidelock_history_size_bytes"] > 0.0);
    client.run("CONFIG SET history-max-size 1").assert_ok();
    wait_until("it is pruned", || port.scrape()["tidelock_history_early_removals_total"] > 0.0);
}

#[test]
fn readiness_fails_for_as_long_as_a_write_would() {
    let (primary, (server, port)) = (TestServer::start(&[]), MetricsPort::start(&[]));
    let mut client = server.connect();
    let follow_primary = format!("REPLICAOF 127.0.0.1 {}", primary.address.port());
    for (cause, code, remedy) in [
        ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 0"),
        ("CONFIG SET min-replicas-to-write 1", "NOREPLICAS", "CONFIG SET min-replicas-to-write 0"),
        (&follow_primary, "READONLY", "REPLICAOF NO ONE"),
    ] {
        client.run(cause).assert_ok();
        assert_eq!(port.readiness(), code);
        client.run("SET k v").assert_error_contains(port.get_current("/ready").1.trim_end());
        let reason = format!("not_ready{{reason=\"{code}\"}}");
        assert_has(&port.scrape(), &[("ready", 0.0), (&reason, 1.0)]);
        assert_eq!(port.get("/live").0, 200);
        client.run(remedy).assert_ok();
        assert_eq!(port.readiness(), "ready");
        client.run("SET k v").assert_ok();
    }

    client.run("CLIENT PAUSE 100000 WRITE").assert_ok();
    assert_eq!(port.readiness(), "PAUSED");
    client.run("CLIENT UNPAUSE").assert_ok();
    wait_until("the pause is over", || port.readiness() == "ready");

    let limit_files =
        |current| prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current, maximum: None });
    limit_files(Some(100_000)).unwrap();
    client.call(&["SET", "k", &"x".repeat(200_000)]).assert_error_contains("MISCONF");
    assert_eq!(port.readiness(), "MISCONF");
    assert_has(&port.scrape(), &[("log_failing", 1.0)]);
    limit_files(None).unwrap();
    wait_until("the disk has room", || port.readiness() == "ready");
}

#[test]
fn a_server_that_can_evict_is_ready_at_its_limit() {
    let (server, port) = MetricsPort::start(&["--maxmemory-policy", "volatile-lru"]);
    let mut client = server.connect();
    client.run("SETRANGE large 20000000 x").assert_is("20000001");
    client.run("CONFIG SET maxmemory 10mb").assert_ok();
    assert_eq!(port.readiness(), "OOM");
    client.run("EXPIRE large 1000").assert_is("1");
    assert_eq!(port.readiness(), "ready");
    assert_has(&port.scrape(), &[("evicted_keys_total", 1.0)]);
}

#[test]
fn a_scrape_is_answered_while_a_script_holds_the_executor() {
    for (threshold, code, is_busy) in [("1", "BUSY", 1.0), ("0", "STALLED", 0.0)] {
        let (server, port) = MetricsPort::start(&["--busy-reply-threshold", threshold]);
        let mut client = server.connect();
        client.run("SET k v").assert_ok();
        port.scrape();
        client.send(&["EVAL", "while true do end", "0"]);
        wait_until("the script is slow", || port.get("/ready").1.starts_with(code));
        assert_eq!(port.get("/ready").0, 503);
        let metrics = parse(port.get("/metrics"));
        assert_has(&metrics, &[("ready", 0.0), ("script_busy", is_busy), ("keys{db=\"0\"}", 1.0)]);
        assert!(metrics["tidelock_sample_age_seconds"] > 0.0);
        if code == "BUSY" {
            server.connect().run("SCRIPT KILL").assert_ok();
            client.read().assert_error_contains("killed");
            assert_eq!(port.readiness(), "ready");
        }
    }
}

#[test]
fn the_port_answers_while_the_data_loads_and_closes_with_the_server() {
    let (disk, (config, port)) = (SimulatedDisk::default(), in_process());
    let stall = disk.stall("");
    let config = Config { appendonly: true, dir: "simulated".into(), ..config };
    let starting = std::thread::spawn(move || Server::start_on(config, Arc::new(disk)).unwrap());
    stall.wait_until_reached();
    assert_eq!((port.readiness().as_str(), port.get("/live").0), ("LOADING", 200));
    assert_has(&port.scrape(), &[("loading", 1.0), ("ready", 0.0)]);
    drop(stall);
    let server = starting.join().unwrap();
    assert_eq!(port.readiness(), "ready");
    server.stop().unwrap();
    // A process that another test is starting holds a copy of the socket for a moment.
    wait_until("the port is closed", || TcpStream::connect(port.0).is_err());
}

#[test]
fn both_ends_of_a_replication_link_report_it() {
    let [(primary, of_primary), (replica, of_replica)] = [(); 2].map(|()| MetricsPort::start(&[]));
    follow(&mut replica.connect(), primary.address);
    let mut client = primary.connect();
    client.run("SET k v").assert_ok();
    client.run("WAIT 1 0").assert_is("1");
    let (metrics, label) = (of_primary.scrape(), format!("{{replica=\"{}\"}}", replica.address));
    assert_has(&metrics, &[("connected_replicas", 1.0), (&format!("replica_online{label}"), 1.0)]);
    assert!(metrics[&format!("tidelock_replica_offset_bytes{label}")] > 0.0);
    assert_has(&of_replica.scrape(), &[("primary", 0.0), ("primary_link_up", 1.0)]);
    drop(primary);
    wait_until("the link is down", || of_replica.scrape()["tidelock_primary_link_up"] == 0.0);
}

#[test]
fn a_hundred_scripts_have_series_and_keep_them_until_an_idle_hour() {
    let ((config, port), clock) = (in_process(), Clock::system());
    let server = Server::start_with_clock(config, clock.clone()).unwrap();
    let mut client = Client::connect(server.address().unwrap());
    let mut run_and_list = |scripts: std::ops::Range<u32>| {
        scripts.for_each(|at| _ = client.call(&["EVAL", &format!("return {at}"), "0"]));
        let series = port.scrape().into_keys();
        Vec::from_iter(series.filter(|name| name.starts_with("tidelock_script_calls_total")))
    };
    let first = run_and_list(0..120);
    assert_eq!(first.len(), 100);
    assert_eq!(run_and_list(120..300), first);
    assert_has(&port.scrape(), &[("scripts_left_out", 200.0)]);

    clock.jump(Duration::from_secs(3601));
    Client::connect(server.address().unwrap()).run("SCRIPT FLUSH").assert_ok();
    assert_eq!(run_and_list(300..303).len(), 3);
}

#[test]
fn a_bad_request_is_told_why() {
    let (_server, port) = MetricsPort::start(&[]);
    let long = format!("GET /live HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(20_000));
    let many = format!("GET /live HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(101));
    for (request, status, said) in [
        ("GET /live?verbose HTTP/1.1\nHost: a\n\n", 200, "live"),
        ("GET / HTTP/1.1\r\n\r\n", 404, "/metrics, /ready and /live"),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nab", 405, "GET or HEAD"),
        ("*1\r\n$4\r\nPING\r\n", 400, "plain HTTP"),
        ("\x16\x03\x01\x02\x00", 400, "plain HTTP"),
        (&long, 431, "16384 bytes"),
        (&many, 431, "100 headers"),
    ] {
        let response = port.exchange(request.as_bytes()).unwrap();
        assert!(response.0 == status && response.1.contains(said), "{request:.40}: {response:?}");
    }
    assert_eq!(port.exchange(b"HEAD /metrics HTTP/1.1\r\n\r\n").unwrap(), (200, String::new()));

    let taken = format!("--metrics-port={}", port.0.port());
    let refusal = TestServer::try_start(&[&taken], |_| {}).err().unwrap();
    assert!(refusal.contains(&format!("cannot listen on {}", port.0)), "{refusal}");
}

#[test]
fn idle_connections_make_way_for_a_probe() {
    let (_server, port) = MetricsPort::start(&[]);
    let mut idle = Vec::from_iter((0..70).map(|_| TcpStream::connect(port.0).unwrap()));
    assert_eq!(port.readiness(), "ready");
    idle[0].set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);

    let mut response = String::new();
    b"GET /live HTTP/1.1\r\n\r\n".chunks(3).for_each(|part| idle[69].write_all(part).unwrap());
    idle[69].read_to_string(&mut response).unwrap();
    assert!(response.starts_with("HTTP/1.1 200 OK\r\n"), "{response}");
}
