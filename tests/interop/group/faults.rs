//! Seeded faults on a group under load. `TIDELOCK_FAILOVERS` and `TIDELOCK_SEED` make a longer run:
//!
//! `TIDELOCK_FAILOVERS=500 tests/interop/run.sh group::faults --nocapture`

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Resource, Rlimit, Signal, prlimit};

use super::cluster::{CAUGHT_UP, Cluster, DROPPED_TAIL, FULL_SYNC, eventually};
use super::history::{self, Call, Outcome};
use super::network::ETCD;
use crate::support::Expect;

const CLIENTS: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    LoseDisk,
    Pause,
    FailDisk,
    Stop,
    Failover,
    CutFromAll,
    CutFromMembers,
    CutOutgoing,
    CutIncoming,
    CutOneLink,
    KillAll,
    CutFromEtcd,
    KillEtcd,
    PauseEtcd,
}

use Fault::*;

/// Each round, one of these strikes the primary.
const FIRST: [Fault; 12] = [
    Kill,
    LoseDisk,
    Pause,
    FailDisk,
    Stop,
    Failover,
    CutFromAll,
    CutFromMembers,
    CutOutgoing,
    CutIncoming,
    CutOneLink,
    KillAll,
];
/// In every other round or so, one of these strikes any member too, before or after.
const SECOND: [Fault; 9] =
    [Kill, Pause, FailDisk, CutFromAll, CutOutgoing, CutIncoming, CutFromEtcd, KillEtcd, PauseEtcd];

fn strike(cluster: &mut Cluster, fault: Fault, at: usize, rng: &mut Rng) {
    let (others, network) = (cluster.others(at), cluster.network.clone());
    match fault {
        KillEtcd => cluster.etcd.kill(),
        PauseEtcd => cluster.etcd.signal(Signal::STOP),
        KillAll => (0..3).for_each(|at| cluster.kill(at)),
        LoseDisk => cluster.lose_disk(at),
        _ if !cluster.is_running(at) => {}
        Kill => cluster.kill(at),
        Pause => cluster.server(at).signal(Signal::STOP),
        FailDisk => limit_file_size(cluster, at, Some(0)),
        Stop => {
            cluster.server(at).signal(Signal::CONT);
            cluster.server(at).signal(Signal::TERM);
            cluster.server(at).wait_for_exit();
            cluster.kill(at);
        }
        Failover => drop(cluster.try_run(at, "FAILOVER")),
        CutFromAll => {
            others.iter().chain([&ETCD]).for_each(|other| network.cut_both_ways(at, *other))
        }
        CutFromMembers => others.iter().for_each(|other| network.cut_both_ways(at, *other)),
        CutOutgoing => others.iter().for_each(|other| network.cut(at, *other)),
        CutIncoming => others.iter().for_each(|other| network.cut(*other, at)),
        CutOneLink => network.cut_both_ways(at, *rng.choice(&others).unwrap()),
        CutFromEtcd if rng.bool() => network.cut(at, ETCD),
        CutFromEtcd => network.cut(ETCD, at),
    }
}

/// With a limit of 0, every write to a file fails.
pub fn limit_file_size(cluster: &mut Cluster, at: usize, bytes: Option<u64>) {
    let limit = Rlimit { current: bytes, maximum: None };
    prlimit(Some(cluster.server(at).pid()), Resource::Fsize, limit).unwrap();
}

fn repair(cluster: &mut Cluster) {
    cluster.network.repair();
    cluster.etcd.signal(Signal::CONT);
    cluster.etcd.restart();
    for at in 0..3 {
        if cluster.is_running(at) {
            cluster.server(at).signal(Signal::CONT);
            limit_file_size(cluster, at, None);
        }
    }
    (0..3).for_each(|at| cluster.run(at));
}

/// Gives the time of each fault that came alone, and the number of rounds that changed the primary.
fn strike_until(cluster: &mut Cluster, failovers: u64, rng: &mut Rng) -> Vec<(Fault, Instant)> {
    let (mut lone_faults, mut deck, mut done) = (Vec::new(), Vec::new(), 0);
    let mut primary = cluster.until_in_sync(3);
    while done < failovers || !deck.is_empty() {
        if deck.is_empty() {
            deck = FIRST.into();
            rng.shuffle(&mut deck);
        }
        let mut faults = vec![(deck.pop().unwrap(), primary)];
        if rng.bool() {
            faults.insert(rng.usize(..2), (rng.choice(SECOND).unwrap(), rng.usize(..3)));
        } else {
            lone_faults.push((faults[0].0, Instant::now()));
        }
        // These pauses only vary the faults. No outcome depends on them.
        let millis = [rng.u64(..1200), rng.u64(800..2600), rng.u64(..300)];
        println!("{done} failovers; now {faults:?} for {millis:?} ms");
        for (at, (fault, member)) in faults.iter().enumerate() {
            strike(cluster, *fault, *member, rng);
            std::thread::sleep(Duration::from_millis(millis[at + 2 - faults.len()]));
        }
        repair(cluster);
        cluster.until_in_sync(3);
        std::thread::sleep(Duration::from_millis(millis[2]));
        let next = cluster.until_in_sync(3);
        done += u64::from(std::mem::replace(&mut primary, next) != next);
    }
    println!("{done} failovers in all");
    lone_faults
}

/// Stops the clients also after a panic.
pub struct Stopper<'a>(pub &'a AtomicBool);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn bank_and_lock_histories_are_linearizable_through_kills_pauses_and_partitions() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (failovers, seed) = (number("TIDELOCK_FAILOVERS", 5), number("TIDELOCK_SEED", 1));
    let (mut cluster, stop) = (Cluster::start(3), AtomicBool::new(false));
    let addresses: Vec<_> = cluster.members.iter().map(|member| member.address).collect();
    let (mut calls, lone_faults) = std::thread::scope(|threads| {
        let (addresses, stop) = (&addresses, &stop);
        let client =
            |number| threads.spawn(move || history::run_client(number, seed, addresses, stop));
        let (clients, stopper) = (Vec::from_iter((1..=CLIENTS).map(client)), Stopper(stop));
        let lone_faults = strike_until(&mut cluster, failovers, &mut Rng::with_seed(seed));
        drop(stopper);
        (Vec::from_iter(clients.into_iter().flat_map(|it| it.join().unwrap())), lone_faults)
    });

    let journal = eventually("every member shows the same data", || {
        let read = |at| history::call(&mut cluster.connect(at), "read".into(), false);
        let last: Vec<_> = (0..3).map(read).collect();
        let Outcome::Reply(state) = &last[0].outcome else { return None };
        let journal = cluster.on_primary("LRANGE journal 0 -1");
        let journal: Vec<_> = journal.items()?.iter().map(Expect::text).collect();
        let is_settled =
            last.iter().all(|it| it.outcome == last[0].outcome) && state[0] == journal.len() as i64;
        calls.extend(last);
        is_settled.then_some(journal)
    });
    assert_eq!(history::check(&calls, &journal), Ok(()), "with TIDELOCK_SEED={seed}");
    assert!(journal.len() > 20, "hardly any write got through");
    summarise(&calls, &lone_faults);
    let [full, caught_up, dropped] =
        [FULL_SYNC, CAUGHT_UP, DROPPED_TAIL].map(|it| cluster.count_logged(it));
    println!("{full} full syncs; {caught_up} catch-ups from a log, and {dropped} tails dropped");
}

fn summarise(calls: &[Call], lone_faults: &[(Fault, Instant)]) {
    let is_answered = |call: &&Call| matches!(call.outcome, Outcome::Reply(_));
    let (writes, reads): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.request != "read");
    let unknown = writes.iter().filter(|call| call.outcome == Outcome::Unknown).count();
    let mut ends: Vec<_> =
        writes.iter().copied().filter(is_answered).map(|call| call.ended).collect();
    let reads = reads.into_iter().filter(is_answered).count();
    println!("{} writes acknowledged, {unknown} of unknown fate, {reads} reads", ends.len());
    ends.sort();
    let mut gaps: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (fault, at) in lone_faults {
        let from = ends.partition_point(|end| end < at).saturating_sub(1);
        let soon =
            ends[from..].windows(2).take_while(|pair| pair[0] < *at + Duration::from_millis(500));
        gaps.entry(fault)
            .or_default()
            .extend(soon.map(|pair| (pair[1] - pair[0]).as_millis()).max());
    }
    for (fault, mut gaps) in gaps {
        gaps.sort();
        println!("{fault:?}: no write was acknowledged for {gaps:?} ms");
    }
}
