//! Chooses the keys that make way for new data, and removes them.
//!
//! Keys are sampled some hundreds at a time, and the worst one in every `maxmemory-samples` of them
//! is queued. A queued key is spared if it has been used or changed by the time that its turn comes.

use std::cmp::Reverse;

use super::db::{Key, OwnedKey};
use super::usage::UsageClock;
use super::{Db, Entry, EventClass, Millis, Tx};
use crate::config::{EvictionOrder, EvictionPolicy};

const MAX_KEYS_IN_A_UNIT: usize = 64;
/// Keys are compared across this many databases at a time.
const MAX_SAMPLED_DBS: usize = 16;
/// At most one in this many keys is queued, since the queue knows nothing of newer keys.
const QUEUED_SHARE: usize = 32;

#[derive(Default)]
pub(super) struct EvictionQueue {
    /// The last one goes first.
    victims: Vec<Victim>,
    /// What they were chosen by.
    policy: EvictionPolicy,
    next_db: usize,
}

struct Victim {
    db: usize,
    hash: u64,
    seen: Seen,
}

/// What tells that an entry is the one that was chosen, and is still as it was then.
#[derive(PartialEq)]
struct Seen {
    address: usize,
    stamp: u32,
    expiry: Option<Millis>,
}

impl Seen {
    fn of(entry: &Entry) -> Self {
        Self { address: entry.address(), stamp: entry.marks().usage, expiry: entry.expiry() }
    }
}

impl Db {
    fn evictable(&self, policy: EvictionPolicy) -> usize {
        match policy {
            EvictionPolicy::NoEviction => 0,
            EvictionPolicy::AllKeys(_) => self.len(),
            EvictionPolicy::Volatile(_) => self.expiring,
        }
    }
}

/// The key with the highest rank goes first.
#[inline]
fn rank(entry: &Entry, order: EvictionOrder, clock: &UsageClock, rng: &mut fastrand::Rng) -> i64 {
    let stamp = entry.marks().usage;
    match order {
        EvictionOrder::Lru | EvictionOrder::Lrm => clock.idle_millis(stamp),
        EvictionOrder::Lfu => {
            i64::from(u8::MAX - clock.frequency(stamp)) << 48 | clock.idle_millis(stamp)
        }
        EvictionOrder::Ttl => !entry.expiry().unwrap_or(Millis::MAX),
        EvictionOrder::Random => rng.i64(..),
    }
}

impl Tx {
    /// Whether the policy allows any of the stored keys to be evicted.
    pub fn has_evictable_keys(&self) -> bool {
        let policy = self.usage.clock.policy;
        policy != EvictionPolicy::NoEviction && self.dbs.iter().any(|db| db.evictable(policy) > 0)
    }

    /// Removes keys that take about `bytes`, but a few dozen at most and perhaps none. They are
    /// freed when the unit commits. Gives the number of those that had not expired anyway.
    pub fn evict(&mut self, bytes: usize, samples: usize) -> u64 {
        if self.eviction.victims.is_empty() || self.eviction.policy != self.usage.clock.policy {
            self.choose_victims(samples);
        }
        let (mut freed, mut evicted) = (0, 0);
        while freed < bytes
            && self.journal.undo.len() < MAX_KEYS_IN_A_UNIT
            && let Some(Victim { db, hash, seen }) = self.eviction.victims.pop()
        {
            let Some(entry) = self.dbs[db].entries.find(hash, |entry| Seen::of(entry) == seen)
            else {
                continue;
            };
            freed += entry.memory_usage();
            let name = OwnedKey::from_slice(entry.key());
            if entry.is_expired(self.expiry_cutoff) {
                self.remove_expired(db, Key::new(&name));
            } else {
                self.remove(db, Key::new(&name));
                self.notify_in(db, EventClass::EVICTED, "evicted", &name);
                evicted += 1;
            }
        }
        evicted
    }

    fn choose_victims(&mut self, samples: usize) {
        let (mut rng, clock, queue) = (self.rng(), &self.usage.clock, &mut self.eviction);
        queue.victims.clear();
        queue.policy = clock.policy;
        let Some(order) = clock.policy.order() else { return };
        let (count, first) = (self.dbs.len(), queue.next_db);
        let (earlier, later) = self.dbs.split_at_mut(first);
        let dbs = (first..count).zip(later).chain((0..first).zip(earlier));
        let (mut ranked, mut sample, mut evictable, mut largest_sample) = (vec![], vec![], 0, 0);
        for (number, db) in
            dbs.filter(|(_, db)| db.evictable(clock.policy) > 0).take(MAX_SAMPLED_DBS)
        {
            evictable += db.evictable(clock.policy);
            match clock.policy {
                EvictionPolicy::Volatile(_) => {
                    db.entries.sample_expiring(&mut db.next_sampled, &mut sample, |it| {
                        it.expiry().is_some()
                    })
                }
                _ => db.entries.sample(&mut db.next_sampled, &mut sample),
            }
            largest_sample = largest_sample.max(sample.len());
            ranked.extend(
                sample.drain(..).map(|it| (Reverse(rank(it, order, clock, &mut rng)), number, it)),
            );
            queue.next_db = (number + 1) % count;
        }
        // Going by one database's sample keeps small databases of busy keys out of the queue.
        let wanted = largest_sample.div_ceil(samples).min(evictable.div_ceil(QUEUED_SHARE));
        if wanted < ranked.len() {
            ranked.select_nth_unstable_by_key(wanted, |(rank, ..)| *rank);
            ranked.truncate(wanted);
        }
        ranked.sort_unstable_by_key(|(rank, ..)| *rank);
        queue.victims.extend(ranked.iter().rev().map(|&(_, db, entry)| Victim {
            db,
            hash: Key::new(entry.key()).hash,
            seen: Seen::of(entry),
        }));
    }
}
