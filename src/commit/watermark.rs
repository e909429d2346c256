//! Holds output back until every write that it could reveal is as durable as promised.
//!
//! Each unit that changes stored data has a commit number, with or without a log. Numbers only
//! rise. When the log fails, the numbers of the units that were rolled back are remembered as lost.
//! In a failover group, output must also pass the [`Gate`].

use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::gate::{Gate, SharedGate};
use super::number::CommitNumber;
use crate::histogram::SharedHistogram;

/// Beyond this many, the oldest losses are remembered as one.
const MAX_LOSSES: usize = 1024;

/// The commits that some output depends on. The default is none.
#[derive(Clone, Copy, Debug)]
pub struct LogRange {
    first: CommitNumber,
    last: CommitNumber,
    /// Waits for the sync even where `appendfsync` would not. Set it only while there is a log.
    pub needs_sync: bool,
    /// It goes to another member of the group, so it waits for this disk only.
    skips_gate: bool,
}

impl Default for LogRange {
    fn default() -> Self {
        Self { first: CommitNumber::MAX, last: 0, needs_sync: false, skips_gate: false }
    }
}

impl LogRange {
    #[inline]
    pub fn between(first: CommitNumber, last: CommitNumber) -> Self {
        Self { first, last, needs_sync: false, skips_gate: false }
    }

    /// For a member's acknowledgement that it has stored the commits up to `number`.
    pub fn synced_here(number: CommitNumber) -> Self {
        Self { first: number, last: number, needs_sync: true, skips_gate: true }
    }

    #[inline]
    pub fn add(&mut self, other: Self) {
        (self.first, self.last) = (self.first.min(other.first), self.last.max(other.last));
        self.needs_sync |= other.needs_sync;
    }
}

/// The output depends on units that the log has failed to store, and must not be sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lost {
    /// None of its units is in the log, and none can reappear after a restart.
    pub is_certain: bool,
}

struct Loss {
    first: CommitNumber,
    last: CommitNumber,
    is_certain: bool,
}

#[derive(Default)]
struct Waiting {
    losses: Vec<Loss>,
    /// Those commits up to this one that are not synced never will be.
    unsynced_until: CommitNumber,
    waiters: Vec<(LogRange, Waker)>,
}

impl Waiting {
    fn add_loss(&mut self, loss: Loss) {
        if self.losses.len() == MAX_LOSSES {
            let oldest = self.losses.remove(0);
            let next = &mut self.losses[0];
            (next.first, next.is_certain) = (next.first.min(oldest.first), false);
        }
        self.losses.push(loss);
    }
}

#[derive(Default)]
pub struct Watermark {
    /// Wakes the maintenance task, which deals with log failures and snapshots.
    pub attention: Notify,
    /// How long each sync of the log took.
    pub sync_times: SharedHistogram,
    committed: AtomicU64,
    released: AtomicU64,
    synced: AtomicU64,
    valid_from: AtomicU64,
    gate: OnceLock<SharedGate>,
    waiting: Mutex<Waiting>,
}

impl Watermark {
    /// The latest commit number. The next unit gets the one after it.
    #[inline]
    pub fn committed(&self) -> CommitNumber {
        self.committed.load(Acquire)
    }

    /// Every commit up to this one is as durable as `appendfsync` promises, unless it is lost.
    #[inline]
    pub fn released(&self) -> CommitNumber {
        self.released.load(Acquire)
    }

    /// Every commit up to this one is synced to disk, unless it is lost. It stands still without a log.
    #[inline]
    pub fn synced(&self) -> CommitNumber {
        self.synced.load(Acquire)
    }

    /// No commit from this one on is lost. It rises whenever committed units are rolled back.
    #[inline]
    pub fn valid_from(&self) -> CommitNumber {
        self.valid_from.load(Acquire)
    }

    /// Whether [`Self::wait_for`] would succeed at once.
    #[inline]
    pub fn is_past(&self, range: LogRange) -> bool {
        self.has_reached(range) && range.first >= self.valid_from()
    }

    /// Waits until output that depends on `range` may be sent.
    pub async fn wait_for(&self, range: LogRange) -> Result<(), Lost> {
        poll_fn(|context| {
            if self.is_past(range) {
                return Poll::Ready(Ok(()));
            }
            let mut waiting = self.waiting.lock();
            let overlaps = |loss: &&Loss| loss.first <= range.last && range.first <= loss.last;
            if range.first < self.valid_from()
                && let Some(loss) = waiting.losses.iter().find(overlaps)
            {
                let is_whole = loss.first <= range.first && range.last <= loss.last;
                return Poll::Ready(Err(Lost { is_certain: loss.is_certain && is_whole }));
            }
            if self.has_reached(range) {
                return Poll::Ready(Ok(()));
            }
            let never_syncs = range.needs_sync && range.last <= waiting.unsynced_until;
            if never_syncs || self.gate_for(range).is_some_and(SharedGate::is_shut) {
                return Poll::Ready(Err(Lost { is_certain: false }));
            }
            waiting.waiters.push((range, context.waker().clone()));
            Poll::Pending
        })
        .await
    }

    /// Continues the numbering after recovery. Call it before the log starts.
    pub fn start_after(&self, number: CommitNumber) {
        self.commit_unlogged(number.max(self.committed()));
    }

    /// Counts a commit while there is no log, so that nothing waits for it. Only the executor calls it,
    /// and never for a unit that it loads from the folder: that would release commits that are lost.
    #[inline]
    pub fn commit_unlogged(&self, number: CommitNumber) {
        self.released.store(number, Release);
        self.committed.store(number, Release);
    }

    /// Counts a commit that the log will release. Only the executor calls it.
    #[inline]
    pub(crate) fn commit_logged(&self, number: CommitNumber) {
        self.committed.store(number, Release);
    }

    pub(crate) fn release(&self, number: CommitNumber, is_synced: bool) {
        let waiting = self.waiting.lock();
        self.released.fetch_max(number, Release);
        if is_synced {
            self.synced.fetch_max(number, Release);
        }
        self.wake(waiting, false);
    }

    /// Declares every commit that is not released lost. It `is_certain` if the executor has rolled
    /// them back and no restart can bring them back.
    pub(crate) fn lose_unreleased(&self, is_certain: bool) {
        let mut waiting = self.waiting.lock();
        let (first, last) = (self.released() + 1, self.committed());
        // Another member of a group may have stored them, and may take over.
        waiting.add_loss(Loss { first, last, is_certain: is_certain && self.gate.get().is_none() });
        // The state after the rollback gets a number of its own, which reads can depend on.
        self.valid_from.store(last + 1, Release);
        self.commit_unlogged(last + 1);
        self.wake(waiting, true);
    }

    /// A log that was starting has been turned off. Releases every commit, and fails whatever
    /// waits for a sync.
    pub(crate) fn stop_waiting_for_log(&self) {
        let mut waiting = self.waiting.lock();
        waiting.unsynced_until = self.committed();
        self.released.store(self.committed(), Release);
        self.wake(waiting, true);
    }

    /// Makes output wait for the group too. The first call must come before any client.
    pub fn set_gate(&self, gate: Gate) {
        let waiting = self.waiting.lock();
        self.gate.get_or_init(SharedGate::default).set(gate);
        self.wake(waiting, gate.is_shut);
    }

    /// Fails all output that has not left yet, since it was made in a role or from data that this
    /// server no longer has. Only the executor calls it, once every commit is released.
    pub fn discard_waiting_output(&self) {
        let mut waiting = self.waiting.lock();
        let last = self.committed();
        waiting.add_loss(Loss { first: 0, last, is_certain: false });
        // Later output depends on a number of its own, which is as durable as the last one.
        self.valid_from.store(last + 1, Release);
        for stage in [&self.synced, &self.released, &self.committed] {
            let _ = stage.compare_exchange(last, last + 1, Release, Acquire);
        }
        self.wake(waiting, true);
    }

    #[inline]
    fn has_reached(&self, range: LogRange) -> bool {
        range.last <= if range.needs_sync { self.synced() } else { self.released() }
            && self.gate_for(range).is_none_or(|gate| gate.lets_pass(range.last))
    }

    #[inline]
    fn gate_for(&self, range: LogRange) -> Option<&SharedGate> {
        self.gate.get().filter(|_| range.first <= range.last && !range.skips_gate)
    }

    fn wake(&self, mut waiting: MutexGuard<'_, Waiting>, everyone: bool) {
        let is_due = |waiter: &mut (LogRange, Waker)| everyone || self.has_reached(waiter.0);
        let due: Vec<_> = waiting.waiters.extract_if(.., is_due).collect();
        drop(waiting);
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }
}
