//! When each key was last used, or how often it is, for eviction and for OBJECT IDLETIME and FREQ.
//!
//! Each entry's header has a *stamp* of 28 bits, in one of two forms:
//!
//! ```text
//! 0 | time in eighths of a second (27)
//! 1 | time in tens of seconds (19) | frequency (8)
//! ```
//!
//! An LFU policy writes the second form and all others the first. Either reads as both an idle time
//! and a frequency, so the policy can change at any moment.

use std::cell::Cell;

use super::db::Key;
use super::entry::{Marks, USAGE_BITS};
use super::journal::Undo;
use super::{Entry, Millis, Tx};
use crate::config::{Config, EvictionOrder, EvictionPolicy};

const HAS_FREQUENCY: u32 = 1 << (USAGE_BITS - 1);
const FINE: Scale = Scale { tick_millis: 125, bits: USAGE_BITS - 1 };
const COARSE: Scale = Scale { tick_millis: 10_000, bits: USAGE_BITS - 1 - u8::BITS };

/// Where a new key starts, so that it is not the first to go. It is Redis's value.
const FIRST_FREQUENCY: u8 = 5;

/// A clock that wraps around: the fine one after 194 days, and the coarse one after 60.
#[derive(Clone, Copy)]
struct Scale {
    tick_millis: Millis,
    bits: u32,
}

impl Scale {
    fn ticks(self, time: Millis) -> u32 {
        time.div_euclid(self.tick_millis) as u32 & ((1 << self.bits) - 1)
    }

    /// A stamp that seems older lies in the future, because the system's clock was set back.
    fn max_age(self) -> Millis {
        (self.tick_millis << self.bits) / 64 * 63
    }

    /// From the start of that tick to the start of the present one.
    #[inline]
    fn age(self, ticks: u32, now: Millis) -> Millis {
        let ticks = self.ticks(now).wrapping_sub(ticks) & ((1 << self.bits) - 1);
        let age = Millis::from(ticks) * self.tick_millis;
        if age > self.max_age() { 0 } else { age }
    }
}

/// What RDB files and RESTORE say of a key's use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Usage {
    IdleSeconds(u64),
    Frequency(u8),
}

/// Reads and makes stamps.
#[derive(Clone, Copy, Default)]
pub(super) struct UsageClock {
    pub policy: EvictionPolicy,
    log_factor: u32,
    decay_minutes: u32,
    /// Milliseconds since `epoch`.
    now: Millis,
    /// When the keys were loaded. Their loader has no clock, and takes the time for 0.
    epoch: Millis,
}

impl UsageClock {
    fn counts_uses(&self) -> bool {
        self.policy.order() == Some(EvictionOrder::Lfu)
    }

    #[inline]
    pub fn idle_millis(&self, stamp: u32) -> Millis {
        match stamp & HAS_FREQUENCY {
            0 => FINE.age(stamp, self.now),
            _ => COARSE.age(stamp >> u8::BITS, self.now),
        }
    }

    /// The LFU frequency, after decay. A stamp that has none is treated as that of a key which was
    /// created at its last use.
    #[inline]
    pub fn frequency(&self, stamp: u32) -> u8 {
        const MINUTE: Millis = 60_000;
        let counted = if stamp & HAS_FREQUENCY == 0 { FIRST_FREQUENCY } else { stamp as u8 };
        let last_used = self.now - self.idle_millis(stamp);
        let minutes = (self.now.div_euclid(MINUTE) - last_used.div_euclid(MINUTE)) as u32;
        let decay = minutes.checked_div(self.decay_minutes).unwrap_or(0);
        counted.saturating_sub(decay.try_into().unwrap_or(u8::MAX))
    }

    /// What a snapshot keeps. As in Redis, that is nothing unless the policy is LRU or LFU.
    #[inline]
    pub fn worth_saving(&self, entry: &Entry) -> Option<Usage> {
        let stamp = entry.marks().usage;
        match self.policy.order()? {
            EvictionOrder::Lru => Some(Usage::IdleSeconds(self.idle_millis(stamp) as u64 / 1000)),
            EvictionOrder::Lfu => Some(Usage::Frequency(self.frequency(stamp))),
            _ => None,
        }
    }

    fn stamp(&self, usage: Usage) -> u32 {
        match usage {
            Usage::IdleSeconds(seconds) => {
                // Well short of where the clock wraps, since the key will grow older.
                let seconds = seconds.min(180 * 24 * 3600) as Millis;
                FINE.ticks(self.now - seconds * 1000)
            }
            Usage::Frequency(frequency) => {
                HAS_FREQUENCY | COARSE.ticks(self.now) << u8::BITS | u32::from(frequency)
            }
        }
    }
}

/// What looking a key up does to its stamp.
#[derive(Clone, Copy, Default, PartialEq)]
enum OnUse {
    #[default]
    SetTime,
    Count,
    Nothing,
}

#[derive(Default)]
pub(super) struct UsageTracker {
    pub clock: UsageClock,
    /// The stamp of a key that is made now, and of one that is used now.
    fresh: u32,
    used: u32,
    by_policy: OnUse,
    /// The same, unless the unit's client has asked for CLIENT NO-TOUCH.
    on_use: OnUse,
    /// The hashes of the last keys that the current command has counted, and how many it has. A
    /// command may look a key up several times, and that is one use.
    counted: [Cell<u64>; 8],
    counted_len: Cell<usize>,
    random: Cell<u64>,
}

impl UsageTracker {
    /// Call it when the time has changed.
    #[inline(never)]
    pub fn set_time(&mut self, now: Millis) {
        self.clock.now = now - self.clock.epoch;
        self.used = FINE.ticks(self.clock.now);
        self.fresh = match self.clock.policy.order() {
            Some(EvictionOrder::Lfu) => self.clock.stamp(Usage::Frequency(FIRST_FREQUENCY)),
            // A busy cache can turn over within a tick. Keys that were used must still outlast new ones.
            Some(EvictionOrder::Lru) => FINE.ticks(self.clock.now - FINE.tick_millis),
            _ => self.used,
        };
    }

    /// All keys have been replaced by loaded ones.
    pub fn restart_at(&mut self, now: Millis) {
        self.clock.epoch = now;
        self.set_time(now);
    }

    #[inline]
    pub fn fresh(&self) -> u32 {
        self.fresh
    }

    #[inline]
    pub fn note_use(&self, key: Key<'_>, entry: &Entry) {
        self.apply(self.on_use, key, entry);
    }

    #[inline]
    fn apply(&self, on_use: OnUse, key: Key<'_>, entry: &Entry) {
        match on_use {
            OnUse::SetTime => entry.set_usage(self.used),
            OnUse::Count => self.count(key, entry),
            OnUse::Nothing => {}
        }
    }

    /// The higher the frequency, the less likely a use is to raise it.
    #[inline(never)]
    fn count(&self, key: Key<'_>, entry: &Entry) {
        if !self.is_first_use_in_command(key) {
            return;
        }
        let frequency = self.clock.frequency(entry.marks().usage);
        let above_first = u64::from(frequency.saturating_sub(FIRST_FREQUENCY));
        let mut rng = fastrand::Rng::with_seed(self.random.get());
        let is_raised = rng.u64(..=above_first * u64::from(self.clock.log_factor)) == 0;
        self.random.set(rng.get_seed());
        entry.set_usage(self.fresh & !0xff | u32::from(frequency.saturating_add(is_raised.into())));
    }

    fn is_first_use_in_command(&self, key: Key<'_>) -> bool {
        let len = self.counted_len.get();
        let is_first = self.counted.iter().take(len).all(|hash| hash.get() != key.hash);
        if is_first {
            self.counted[len % self.counted.len()].set(key.hash);
            self.counted_len.set(len + 1);
        }
        is_first
    }
}

impl Tx {
    pub fn set_eviction_policy(&mut self, config: &Config) {
        let usage = &mut self.usage;
        let was_muted = usage.on_use != usage.by_policy;
        usage.clock.policy = config.maxmemory_policy;
        usage.clock.log_factor = config.lfu_log_factor;
        usage.clock.decay_minutes = config.lfu_decay_time;
        usage.by_policy = match config.maxmemory_policy.order() {
            Some(EvictionOrder::Lfu) => OnUse::Count,
            Some(EvictionOrder::Lrm) => OnUse::Nothing,
            _ => OnUse::SetTime,
        };
        usage.set_time(self.now);
        self.set_no_touch(was_muted);
    }

    /// Whether the unit's commands leave no trace of their use of keys.
    #[inline]
    pub fn set_no_touch(&mut self, no_touch: bool) {
        self.usage.on_use = if no_touch { OnUse::Nothing } else { self.usage.by_policy };
    }

    /// Call it after each command.
    #[inline]
    pub fn end_command(&mut self) {
        self.usage.counted_len.set(0);
        self.remove_lazily_expired();
    }

    /// Counts as a use of the key even under CLIENT NO-TOUCH. False if there is no such key.
    pub fn touch(&self, key: &[u8]) -> bool {
        let touch = |entry: &&Entry| self.usage.apply(self.usage.by_policy, Key::new(key), entry);
        self.inspect(key).inspect(touch).is_some()
    }

    /// A frequency under an LFU policy, and otherwise an idle time.
    pub fn usage_of(&self, entry: &Entry) -> Usage {
        let (clock, stamp) = (&self.usage.clock, entry.marks().usage);
        match clock.counts_uses() {
            true => Usage::Frequency(clock.frequency(stamp)),
            false => Usage::IdleSeconds(clock.idle_millis(stamp) as u64 / 1000),
        }
    }

    /// Gives a key that has just been stored this usage, or else that of a new key.
    pub fn set_usage(&mut self, db: usize, key: &[u8], usage: Option<Usage>) {
        let stamp = usage.map_or(self.usage.fresh, |usage| self.usage.clock.stamp(usage));
        self.dbs[db].get(Key::new(key)).inspect(|entry| entry.set_usage(stamp));
    }

    /// Whether the policy goes by this kind of usage.
    pub fn tracks(&self, usage: Usage) -> bool {
        matches!(usage, Usage::Frequency(_)) == self.usage.clock.counts_uses()
    }

    #[inline]
    pub(super) fn fresh_marks(&self) -> Marks {
        Marks { saved_by: self.snapshots.id, usage: self.usage.fresh }
    }

    /// The marks of an entry that is about to be stored. Replacing a value is a use of its key.
    #[inline]
    pub(super) fn marks_for(&self, db: usize, key: Key<'_>) -> Marks {
        match self.usage.on_use {
            OnUse::SetTime => self.fresh_marks(),
            _ => Marks { usage: self.inherited_stamp(db, key), ..self.fresh_marks() },
        }
    }

    #[inline(never)]
    fn inherited_stamp(&self, db: usize, key: Key<'_>) -> u32 {
        match self.dbs[db].get(key).filter(|old| !old.is_expired(self.expiry_cutoff)) {
            Some(old) => {
                self.usage.note_use(key, old);
                old.marks().usage
            }
            None => {
                // Making a key is not counted, and neither is looking at it in the same command.
                self.usage.is_first_use_in_command(key);
                self.usage.fresh
            }
        }
    }

    /// Under an LRM policy, stamps the keys that the committing unit has changed.
    #[inline]
    pub(super) fn stamp_modified_keys(&self) {
        if self.usage.by_policy != OnUse::Nothing {
            return;
        }
        for (db, undo) in &self.journal.undo {
            let key = match undo {
                Undo::Displaced(entry) => entry.key(),
                Undo::Overwritten { key, .. }
                | Undo::Expiry { key, .. }
                | Undo::Edited { key, .. } => &self.journal.undo_buffer[*key],
                _ => continue,
            };
            self.dbs[*db].get(Key::new(key)).inspect(|entry| entry.set_usage(self.usage.fresh));
        }
    }
}
