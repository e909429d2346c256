//! The clients that wait for the reply to a command: for keys, a turn, replicas, a snapshot or a shutdown.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::client::Client;
use crate::commit::Commit;
use crate::resp::{PackedRequests, Protocol, Reply};
use crate::store::{Kind, Observed, ObservedKey, Tx};
use crate::test_clock::ClockMove;

/// Its keys are numbers that the server chose, so no client can make them collide.
type Map<K, V> = HashMap<K, V, foldhash::fast::RandomState>;

pub enum Awaited {
    Keys(KeyWait),
    Replicas(ReplicaWait),
    /// Its turn to WATCH. That request has not run, and the connection sends it in again.
    Turn,
    /// The end of a pause. This request has not run either.
    Unpause,
    /// The start of the snapshot with this number, or a later one. The text is the reply.
    SnapshotStart(u64, &'static str),
    /// The end of the snapshot with this number, or a later one.
    SnapshotEnd(u64),
    /// The end of the attempt with this number to turn the log on.
    LogTurnedOn(u64),
    /// This move of the test clock.
    ClockMove(ClockMove),
    /// Only a failure is answered. Otherwise the connection ends with the server.
    Shutdown,
}

impl Awaited {
    /// Whether the client counts as blocked, so that a timeout or CLIENT UNBLOCK may end its wait.
    pub fn is_blocking_command(&self) -> bool {
        matches!(self, Self::Keys(_) | Self::Replicas(_))
    }
}

/// A blocking command, which is tried again whenever one of its keys changes.
pub struct KeyWait {
    pub db: usize,
    pub request: Arc<PackedRequests>,
    /// References that are released when the wait ends.
    pub keys: SmallVec<[ObservedKey; 4]>,
    /// The type that a key must hold for another try. `None` tries after any change.
    pub kind: Option<Kind>,
    pub retries_on_timer: bool,
}

/// WAIT or WAITAOF.
#[derive(Clone, Copy)]
pub struct ReplicaWait {
    /// The offset in the replication stream that this many replicas must reach.
    pub offset: u64,
    pub replicas: usize,
    /// `Some` for WAITAOF, which counts the replicas that have synced their logs.
    pub is_synced_here: Option<bool>,
}

/// When a blocking command times out.
#[derive(Clone, Copy)]
pub enum Deadline {
    /// The connection keeps a timer for it.
    At(Instant),
    /// Once the test clock has moved forward by this much in all. That move ends the wait.
    OnTestClock(Duration),
}

pub struct Waiter {
    pub client: Arc<Client>,
    /// The id in the table of the command that it waits in, or waits to run.
    pub command: usize,
    pub deadline: Option<Deadline>,
    pub protocol: Protocol,
    /// False under CLIENT REPLY OFF or SKIP.
    pub wants_reply: bool,
    pub awaited: Awaited,
}

impl Waiter {
    /// Sends the reply, and lets the client go on.
    pub fn answer(self, write: impl FnOnce(&Awaited, &mut Reply)) {
        let mut reply = Reply::for_client(self.protocol);
        if self.wants_reply {
            write(&self.awaited, &mut reply);
        }
        self.client.end_wait(reply.bytes());
    }
}

/// A waiter's place in line: its number in order of arrival, and its client's id.
pub type Place = (u64, u64);

#[derive(Default)]
struct KeyQueue {
    places: BTreeSet<Place>,
    /// How many of them also want to hear that the key has gone.
    for_any_change: usize,
    is_ready: bool,
}

#[derive(Default)]
pub struct Waits {
    by_client: Map<u64, (u64, Waiter)>,
    arrivals: u64,
    by_key: Map<ObservedKey, KeyQueue>,
    /// Keys that have changed since their queues were last served.
    ready_keys: VecDeque<ObservedKey>,
    /// The clients that wait for keys, and that time alone may serve.
    on_timer: BTreeSet<u64>,
    /// The clients that wait for anything but keys.
    not_on_keys: BTreeSet<u64>,
}

impl Waits {
    pub fn add(&mut self, waiter: Waiter) {
        self.arrivals += 1;
        let id = waiter.client.id;
        if let Awaited::Keys(wait) = &waiter.awaited {
            for key in &wait.keys {
                let queue = self.by_key.entry(*key).or_default();
                let is_new = queue.places.insert((self.arrivals, id));
                queue.for_any_change += usize::from(is_new && wait.kind.is_none());
            }
            self.on_timer.extend(wait.retries_on_timer.then_some(id));
        } else {
            self.not_on_keys.insert(id);
        }
        self.by_client.insert(id, (self.arrivals, waiter));
    }

    pub fn get(&self, client: u64) -> Option<&Waiter> {
        self.by_client.get(&client).map(|(_, waiter)| waiter)
    }

    pub fn all(&self) -> impl Iterator<Item = &Waiter> {
        self.by_client.values().map(|(_, waiter)| waiter)
    }

    /// How many keys clients wait for, and for how many of those a deletion also ends a wait.
    pub fn key_counts(&self) -> (usize, usize) {
        (self.by_key.len(), self.by_key.values().filter(|it| it.for_any_change > 0).count())
    }

    /// Takes a client out of line. The caller answers it, unless it has gone.
    pub fn remove(&mut self, client: u64, observed: &mut Observed) -> Option<Waiter> {
        let (arrival, waiter) = self.by_client.remove(&client)?;
        let Awaited::Keys(wait) = &waiter.awaited else {
            self.not_on_keys.remove(&client);
            return Some(waiter);
        };
        self.on_timer.remove(&client);
        for &key in &wait.keys {
            if let Some(queue) = self.by_key.get_mut(&key)
                && queue.places.remove(&(arrival, client))
            {
                queue.for_any_change -= usize::from(wait.kind.is_none());
                if queue.places.is_empty() {
                    self.by_key.remove(&key);
                }
            }
            observed.release(key);
        }
        Some(waiter)
    }

    /// The clients that wait for something other than keys, and for which `is_it` holds.
    pub fn find(&self, is_it: impl Fn(&Awaited) -> bool) -> Vec<u64> {
        self.not_on_keys.iter().copied().filter(|id| is_it(&self.by_client[id].1.awaited)).collect()
    }
}

/// Serving those that wait for keys, in the order in which they came.
impl Waits {
    #[inline]
    pub fn note_commit(&mut self, commit: &Commit<'_>) {
        commit.changed_keys.iter().for_each(|changed| self.mark_ready(changed.key));
    }

    /// Gives another try to the clients that time alone may have served.
    pub fn note_time_passing(&mut self) {
        let first_key = |client: &u64| match &self.get(*client)?.awaited {
            Awaited::Keys(wait) => wait.keys.first().copied(),
            _ => None,
        };
        let keys: Vec<_> = self.on_timer.iter().filter_map(first_key).collect();
        keys.into_iter().for_each(|key| self.mark_ready(key));
    }

    #[inline]
    fn mark_ready(&mut self, key: ObservedKey) {
        if let Some(queue) = self.by_key.get_mut(&key)
            && !std::mem::replace(&mut queue.is_ready, true)
        {
            self.ready_keys.push_back(key);
        }
    }

    #[inline]
    pub fn has_ready_keys(&self) -> bool {
        !self.ready_keys.is_empty()
    }

    pub fn take_ready_key(&mut self) -> Option<ObservedKey> {
        let key = self.ready_keys.pop_front()?;
        if let Some(queue) = self.by_key.get_mut(&key) {
            queue.is_ready = false;
        }
        Some(key)
    }

    /// The first waiter behind `after` whose command is worth trying on what `key` now holds.
    pub fn next_to_retry(&self, key: ObservedKey, after: Place, tx: &Tx) -> Option<Place> {
        let queue = self.by_key.get(&key)?;
        let (db, name) = tx.observed.key(key);
        let held = tx.peek_in(db, name).map(|entry| entry.value().kind());
        if held.is_none() && queue.for_any_change == 0 {
            return None;
        }
        let is_worth_trying = |(_, client): &Place| match &self.by_client[client].1.awaited {
            Awaited::Keys(wait) => wait.kind.is_none() || wait.kind == held,
            _ => false,
        };
        queue.places.range((after.0 + 1, 0)..).copied().find(is_worth_trying)
    }
}
