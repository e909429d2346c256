//! BullMQ's own scripts: a real run against Redis is recorded with MONITOR, then replayed with
//! one queue for each connection.

use std::process::Command;

use tidelock::resp::words;

use crate::contender::{Contender, IN_MEMORY};
use crate::load::{Load, Trips};
use crate::report::Report;
use crate::support::Expect;
use crate::template::Batch;
use crate::{Options, interleave};

const NAME: &str = "BullMQ, replayed from a real run";
/// Its two digits become the connection's number, which keeps the lengths inside packed arguments.
const QUEUE: &str = "replay-00";
const CONNECTIONS: usize = 32;
const DEPTH: usize = 32;

type Request = Vec<Vec<u8>>;

pub fn measure(options: &Options, report: &mut Report) {
    if !options.wants("scripts", NAME) {
        return;
    }
    let (bodies, calls) = record();
    let pool: Vec<Trips> = (0..CONNECTIONS).map(|lane| trips(&calls, lane)).collect();
    let mut contenders = options.contenders(IN_MEMORY);
    let rates = interleave(options.rounds, &mut contenders, |contender| {
        let mut client = contender.server.connect();
        client.run("FLUSHALL").assert_ok();
        bodies.iter().for_each(|body| drop(client.call(&[&b"SCRIPT"[..], b"LOAD", body]).text()));
        let outcome = Load::connect(contender.server.address, CONNECTIONS).run_through(&pool);
        assert!(client.run(&format!("ZCARD bull:{QUEUE}:completed")).int() > 0);
        outcome.rate * calls.len() as f64
    });
    report.rates("scripts", NAME, &rates, None);
}

/// The scripts, and the calls to them as EVALSHA.
fn record() -> (Vec<Vec<u8>>, Vec<Request>) {
    let redis = Contender::start("redis", IN_MEMORY);
    let mut monitor = redis.server.connect();
    monitor.run("MONITOR").assert_ok();
    let clients = std::env::var("TIDELOCK_CLIENTS").expect("it is set; use benches/peers.sh");
    let program = &format!("{clients}/node/bullmq-run.js");
    let status = Command::new("node")
        .args([program, &redis.server.address.port().to_string(), QUEUE])
        .status();
    assert!(
        status.expect("node is installed").success(),
        "the BullMQ run failed; use benches/peers.sh"
    );
    redis.server.connect().run("ECHO end");
    let (mut bodies, mut calls) = (Vec::new(), Vec::new());
    loop {
        let line = monitor.read().text();
        let mut request = words::split(line.split_once("] ").unwrap().1.as_bytes()).unwrap();
        match &request[0].to_ascii_lowercase()[..] {
            b"echo" => return (bodies, calls),
            b"eval" => {
                let sha = sha1_smol::Sha1::from(&request[1]).digest().to_string();
                bodies.push(std::mem::replace(&mut request[1], sha.into()));
                request[0] = b"evalsha".into();
                calls.push(request);
            }
            b"evalsha" => calls.push(request),
            _ => {}
        }
    }
}

fn trips(calls: &[Request], lane: usize) -> Trips {
    let trip = |calls: &[Request]| {
        let mut batch = Batch::default();
        calls.iter().for_each(|call| batch.push(call));
        for at in memchr::memmem::find_iter(&batch.bytes, QUEUE).collect::<Vec<_>>() {
            batch.bytes[at + QUEUE.len() - 2..][..2]
                .copy_from_slice(format!("{lane:02}").as_bytes());
        }
        batch
    };
    calls.chunks(DEPTH).map(trip).collect()
}
