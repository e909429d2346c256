//! Prometheus's own tools: promtool on the metrics port, and redis_exporter on INFO and LATENCY.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::clients::installed;
use crate::peer::{PeerServer, free_address};
use crate::process::Process;
use crate::support::metrics::{Metrics, MetricsPort};
use crate::support::{Client, Expect, TestServer, slow_script};

/// It checks the syntax, and Prometheus's conventions for names, units and help.
#[track_caller]
pub fn assert_promtool_accepts(page: &str) {
    let mut promtool = Command::new(installed("prometheus").join("promtool"))
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
    let output = promtool.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn promtool_accepts_a_script_with_an_awkward_name() {
    let scripts = TempDir::new().unwrap();
    std::fs::write(scripts.path().join("a\"} 1\n\\é.lua"), "return 7").unwrap();
    let (server, port) = MetricsPort::start(&["--scripts", scripts.path().to_str().unwrap()]);
    server.connect().call(&["EVAL", "return 7", "0"]).assert_is("7");
    let page = port.get_current("/metrics").1;
    assert!(page.contains(r#"tidelock_script_calls_total{name="a\"} 1\n\\é","#), "{page}");
    assert_promtool_accepts(&page);
}

/// What redis_exporter makes of a server that has had a write, an error and a slow script.
fn export(server: SocketAddr) -> Metrics {
    let mut client = Client::connect(server);
    client.run("SET k v").assert_ok();
    client.run("INCR k").assert_error_contains("not an integer");
    client.run("CONFIG SET latency-monitor-threshold 2").assert_ok();
    client.call(&["EVAL", &slow_script(Duration::from_millis(20)), "0"]).assert_is("nil");
    // The exporter shows the latest spike, which must not be one of its own commands.
    client.run("CONFIG SET latency-monitor-threshold 100000").assert_ok();

    let address = free_address();
    let mut command = Command::new(installed("prometheus").join("prometheus-redis-exporter"));
    command.args([format!("-redis.addr={server}"), format!("-web.listen-address={address}")]);
    let _exporter = Process::start(&mut command, address);
    MetricsPort(address).scrape()
}

#[test]
fn redis_exporter_gets_all_that_it_gets_from_redis_but_what_the_manual_lists() {
    let (ours, theirs) =
        (TestServer::start_durable(&[]), PeerServer::start("redis", &["--appendonly", "yes"]));
    let [ours, theirs] = [ours.address, theirs.address].map(export);
    for series in [
        "redis_up",
        "redis_db_keys{db=\"db0\"}",
        "redis_rdb_changes_since_last_save",
        "redis_commands_failed_calls_total{cmd=\"incr\"}",
        "redis_latency_percentiles_usec_count{cmd=\"eval\"}",
    ] {
        assert_eq!((ours[series], theirs[series]), (1.0, 1.0), "{series}");
    }
    assert!(ours["redis_latency_spike_duration_seconds{event_name=\"command\"}"] >= 0.019);

    let [ours, theirs] = [&ours, &theirs].map(|metrics| {
        let names = metrics.keys().filter_map(|it| it.split('{').next()?.strip_prefix("redis_"));
        BTreeSet::from_iter(names)
    });
    println!("{} names from tidelock, and {} from Redis", ours.len(), theirs.len());
    let manual = include_str!("../../docs/monitoring.md");
    let (_, table) = manual.split_once("| Metrics that only Redis gives | Why |").unwrap();
    let rows = table.lines().skip(2).take_while(|line| line.starts_with('|'));
    let listed = rows.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2));
    assert_eq!(&theirs - &ours, BTreeSet::from_iter(listed));
}
