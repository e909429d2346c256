//! tidelock beside Redis and Valkey, with equal settings, in short interleaved rounds.
//!
//! `benches/peers.sh [--rounds N] [--millis N] [WORD...]` runs the rows whose `section/name`
//! contains any of the words, and prints a Markdown table for each section.

#[path = "../../tests/interop/etcd.rs"]
mod etcd;
#[path = "../../tests/interop/peer.rs"]
mod peer;
#[path = "../../tests/support/mod.rs"]
mod support;

mod bulk;
mod bullmq;
mod contender;
mod costs;
mod eviction;
mod failover;
mod families;
mod key_memory;
mod listeners;
mod load;
mod prompter;
mod report;
mod secured;
mod snapshot_waits;
mod template;
mod watch_loops;
mod work;
mod workloads;

use std::time::Duration;

use clap::Parser;

use contender::Contender;
use report::Report;

#[derive(Parser)]
pub struct Options {
    /// Run only the rows whose section/name contains one of these.
    words: Vec<String>,
    /// How often each server gets its turn in a row.
    #[arg(long, default_value_t = 7)]
    rounds: usize,
    /// The length of one turn.
    #[arg(long, default_value_t = 200)]
    millis: u64,
    /// Load tidelock alone, for a profiler.
    #[arg(long)]
    alone: bool,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn wants(&self, section: &str, name: &str) -> bool {
        let id = format!("{section}/{name}");
        self.words.is_empty() || self.words.iter().any(|word| id.contains(word))
    }

    fn turn(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// tidelock comes first.
    fn contenders(&self, flags: &[&str]) -> Vec<Contender> {
        self.names().map(|name| Contender::start(name, flags)).collect()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        contender::NAMES.into_iter().take(if self.alone { 1 } else { 3 })
    }
}

/// Gives each of `players` a turn in each round, in an order that rotates, and lists their results.
fn interleave<P, T>(
    rounds: usize,
    players: &mut [P],
    mut turn: impl FnMut(&mut P) -> T,
) -> Vec<Vec<T>> {
    let mut results: Vec<Vec<T>> = players.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for at in (0..players.len()).map(|at| (at + round) % results.len()).collect::<Vec<_>>() {
            results[at].push(turn(&mut players[at]));
        }
    }
    results
}

fn main() {
    let options = Options::parse();
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files, maximum: files },
    );
    let mut report = Report::default();
    workloads::scripts().iter().for_each(|work| work.measure(&options, &mut report));
    bullmq::measure(&options, &mut report);
    workloads::others().iter().for_each(|work| work.measure(&options, &mut report));
    workloads::two_copies().iter().for_each(|work| work.measure(&options, &mut report));
    listeners::rows().iter().for_each(|work| work.measure(&options, &mut report));
    failover::measure(&options, &mut report);
    watch_loops::measure(&options, &mut report);
    families::measure(&options, &mut report);
    bulk::measure(&options, &mut report);
    eviction::measure(&options, &mut report);
    key_memory::measure(&options, &mut report);
    costs::measure(&options, &mut report);
    snapshot_waits::measure(&options, &mut report);
    report.end_section();
}
