//! LATENCY, and INFO latencystats.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tidelock::resp::Frame;

use crate::support::{Client, ClockedServer, Expect, TestServer, show, slow_script};

/// It takes at least this many milliseconds.
fn run_slow_script(client: &mut Client, millis: u64) {
    client.call(&["EVAL", &slow_script(Duration::from_millis(millis)), "0"]).assert_is("nil");
}

fn numbers(frame: &Frame) -> Vec<i64> {
    frame.items().unwrap().iter().filter_map(Frame::as_int).collect()
}

#[test]
fn other_threads_do_not_speed_up_a_script_s_clock() {
    let server = ClockedServer::start();
    let (mut client, is_done) = (server.connect(), AtomicBool::new(false));
    let time = Duration::from_millis(100);
    let (reply, taken) = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                std::hint::spin_loop();
            }
        });
        let started = Instant::now();
        let reply = client.try_call(&["EVAL", &slow_script(time), "0"]);
        is_done.store(true, Relaxed);
        (reply, started.elapsed())
    });
    reply.unwrap().assert_is("nil");
    // The kernel counts CPU time on another clock, whose rate may differ a little.
    assert!(taken >= time * 9 / 10, "{taken:?}");
}

#[test]
fn the_monitor_keeps_each_second_s_worst_spike() {
    let server = ClockedServer::start();
    let mut client = server.connect();
    run_slow_script(&mut client, 5);
    client.run("LATENCY LATEST").assert_is("[]");
    assert!(client.run("LATENCY DOCTOR").text().contains("is off"));
    client.run("LATENCY GRAPH command").assert_is("-ERR No samples available for event 'command'");

    client.run("CONFIG SET latency-monitor-threshold 2").assert_ok();
    for _ in 0..3 {
        run_slow_script(&mut client, 5);
        server.clock.jump(Duration::from_secs(100));
    }
    client.run("CONFIG SET latency-monitor-threshold 100000").assert_ok();
    let history = client.run("LATENCY HISTORY COMMAND");
    let spikes = Vec::from_iter(history.items().unwrap().iter().map(numbers));
    assert!(spikes.len() >= 3 && spikes.is_sorted_by(|a, b| a[0] < b[0]), "{spikes:?}");
    let (last, worst) = (spikes.last().unwrap(), spikes.iter().map(|it| it[1]).max().unwrap());
    assert!(worst >= 4);
    let latest = client.run("LATENCY LATEST");
    latest.items().unwrap()[0]
        .assert_is(&format!("[\"command\", {}, {}, {worst}]", last[0], last[1]));

    let graph = client.run("LATENCY GRAPH command").text();
    assert!(graph.starts_with(&format!("command - high {worst} ms")), "{graph}");
    assert!(graph.contains("mmm"), "the ages are in minutes:\n{graph}");
    assert!(client.run("LATENCY DOCTOR").text().contains("SLOWLOG"));

    client.run("CONFIG RESETSTAT").assert_ok();
    client.run("LATENCY RESET nothing command command").assert_is("1");
    client.run("LATENCY HISTORY command").assert_is("[]");
}

#[test]
fn histograms_count_calls_while_tracking_is_on() {
    let server = TestServer::start(&["--latency-tracking-info-percentiles", "0", "1.50", "100"]);
    let mut client = server.connect();
    run_slow_script(&mut client, 0);
    run_slow_script(&mut client, 20);
    let reply = client.run("LATENCY HISTOGRAM EVAL nothing");
    let [name, fields] = reply.items().unwrap() else { panic!("{}", show(&reply)) };
    assert_eq!((name.text().as_str(), numbers(fields)), ("eval", vec![2]));
    let buckets = numbers(&fields.items().unwrap()[3]);
    assert!(matches!(buckets[..], [.., (16908..), 2]), "{buckets:?}");

    let line = client.info("latency_percentiles_usec_eval");
    let pairs = Vec::from_iter(line.split(',').map(|pair| pair.split_once('=').unwrap()));
    assert_eq!(Vec::from_iter(pairs.iter().map(|pair| pair.0)), ["p0", "p1.5", "p100"]);
    assert!(pairs[2].1.parse::<f64>().unwrap() >= 19_000.0, "{line}");
    assert!(!client.run("INFO").text().contains("latency_percentiles"));

    client.run("CONFIG SET latency-tracking no").assert_ok();
    assert!(show(&client.run("LATENCY HISTOGRAM latency")).contains("latency|histogram"));
    client.run("INFO latencystats").assert_is("\"# Latencystats\\r\\n\"");
    client.run("CONFIG RESETSTAT").assert_ok();
    client.run("LATENCY HISTOGRAM").assert_is("[]");
}

#[test]
fn a_command_that_is_timed_by_sampling_is_counted_to_within_one_sample() {
    let server = TestServer::start(&[]);
    let mut client = server.connect();
    client.send_bytes(&b"GET k\r\n".repeat(3000));
    (0..3000).for_each(|_| client.read().assert_is("nil"));
    let calls = numbers(&client.run("LATENCY HISTOGRAM get").items().unwrap()[1])[0];
    assert!(calls.abs_diff(3000) < 16, "{calls}");
}
