//! Every scenario as a script and as a WATCH loop with and without turns, over real sockets to an
//! in-process server.
//!
//! Each sample is one short run of `tidelock compare`'s own drivers, and panics unless the
//! scenario's invariant holds after it. Times are for one request, across all clients.

use std::time::Duration;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use tidelock::resp::Frame;
use tidelock::resp::number::{format_int, parse_int};
use tidelock::tools::compare::{Approach, Figures, Round, Settings};
use tidelock::tools::{
    Connection, Contention, Driver, Request, Result, Scenario, Strategy, Target, Workload,
};

const SETTINGS: Settings = Settings {
    duration: Duration::from_millis(150),
    rounds: 1,
    rtt: Duration::ZERO,
    backoff: Duration::ZERO,
    max_retries: None,
    seed: 1,
};
const HOT_AND_SPREAD: [(&str, u64); 2] = [("hot", 1), ("spread", 1000)];
const TRANSFER_CLIENTS: [usize; 3] = [1, 8, 64];
const CONTROL_ROUNDS: usize = 15;

const SCRIPT: Approach = Approach::Strategy(Strategy::Script);
const WATCH: Approach = Approach::Strategy(Strategy::Watch);
const NATIVE_WATCH: Approach = Approach::Native(|| Box::new(NativeTransfer { watching: false }));
/// Each with whether the server gives turns. The last is only for the transfer.
const ROWS: [(&str, Approach, bool); 4] = [
    ("script", SCRIPT, false),
    ("watch", WATCH, false),
    ("watch+turns", WATCH, true),
    ("native-watch", NATIVE_WATCH, false),
];

/// The transfer as one would write it in Rust: the control for the translated WATCH loop.
struct NativeTransfer {
    watching: bool,
}

impl Driver for NativeTransfer {
    fn attempt(&mut self, server: &mut Connection, request: &Request) -> Result<Option<Frame>> {
        let ([from, to], [amount]) = (&request.keys[..], &request.args[..]) else {
            panic!("not a transfer")
        };
        if std::mem::replace(&mut self.watching, true) {
            server.call(&["UNWATCH"])?;
        }
        server.send(&[&b"WATCH"[..], from, to]);
        server.send(&[&b"MGET"[..], from, to]);
        server.flush()?;
        server.read_success("WATCH")?;
        let balances = server.read_success("MGET")?;
        let balance =
            |at: usize| balances.items().and_then(|both| both[at].as_int()).expect("a balance");
        let amount = parse_int(amount).expect("an amount");
        if balance(0) < amount {
            return Ok(Some(Frame::Int(0)));
        }

        server.send(&["MULTI"]);
        server.send(&[&b"SET"[..], from, &format_int(balance(0) - amount), b"KEEPTTL"]);
        server.send(&[&b"SET"[..], to, &format_int(balance(1) + amount), b"KEEPTTL"]);
        server.send(&["EXEC"]);
        server.flush()?;
        self.watching = false;
        for command in ["MULTI", "SET", "SET"] {
            server.read_success(command)?;
        }
        Ok((!server.read_success("EXEC")?.is_null()).then_some(Frame::Int(1)))
    }
}

fn embedded_server() -> Target {
    Target::embedded(Duration::from_secs(30), Default::default()).expect("the server starts")
}

fn round<'a>(scenario: &'a Scenario, target: &'a Target, contention: Contention) -> Round<'a> {
    Round {
        workload: Workload { scenario, target, contention, seed: SETTINGS.seed },
        settings: &SETTINGS,
    }
}

fn checked(round: &Round, approach: Approach) -> Figures {
    let figures = round.measure(approach).expect("the run ends well");
    assert_eq!(
        figures.violation, None,
        "the invariant of {} must hold",
        round.workload.scenario.name
    );
    figures
}

fn strategies(criterion: &mut Criterion) {
    let target = embedded_server();
    for name in Scenario::built_in_names() {
        let scenario = Scenario::load(name).expect("built-in scenarios load");
        let (rows, client_counts): (_, &[usize]) =
            if name == "transfer" { (&ROWS[..], &TRANSFER_CLIENTS) } else { (&ROWS[..3], &[8]) };

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(1)).sampling_mode(SamplingMode::Flat).sample_size(10);
        group.warm_up_time(Duration::from_millis(1)).measurement_time(Duration::from_secs(30));
        for (spread, keys) in HOT_AND_SPREAD {
            for &clients in client_counts {
                let contention = Contention { clients, keys };
                let run = round(&scenario, &target, contention);
                for &(label, approach, turns) in rows {
                    target.set_watch_turns(turns).expect("the setting is taken");
                    // Contention needs time to build up, so a sample is a run of fixed length and
                    // not a number of requests. Criterion's estimate of the time left is too high.
                    let time_for = |requests| {
                        Duration::from_secs_f64(
                            requests as f64 / checked(&run, approach).per_second(),
                        )
                    };
                    let id = BenchmarkId::new(label, format!("{spread}/{clients}"));
                    group.bench_function(id, |bencher| bencher.iter_custom(time_for));
                }
            }
        }
    }
}

/// Sets the translated WATCH loop against the native one in alternating runs, so that a change in
/// the machine's load hits both alike.
fn control() {
    let (target, scenario) =
        (embedded_server(), Scenario::load("transfer").expect("it is built in"));
    target.set_watch_turns(false).expect("the setting is taken");
    println!(
        "The translated WATCH loop's rate as a share of the native one's (the aim is 85% or more):"
    );
    for (_, keys) in HOT_AND_SPREAD {
        for clients in TRANSFER_CLIENTS {
            let contention = Contention { clients, keys };
            let run = round(&scenario, &target, contention);
            let share =
                |_| checked(&run, WATCH).per_second() / checked(&run, NATIVE_WATCH).per_second();
            let mut shares: Vec<f64> = (0..CONTROL_ROUNDS).map(share).collect();
            shares.sort_by(f64::total_cmp);
            println!("{:>5.0}% with {contention}", shares[CONTROL_ROUNDS / 2] * 100.0);
        }
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    strategies(&mut criterion);
    criterion.final_summary();

    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments == ["--bench"] || arguments.iter().any(|filter| filter == "control") {
        control();
    }
}
