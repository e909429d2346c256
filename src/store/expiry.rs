//! When keys expire, and removing those that have.
//!
//! A read only hides an expired key and notes it. Removing it is a write like any other, with a
//! DEL among the effects, so a replay never needs the clock.

use super::db::{Key, OwnedKey};
use super::field_expiry::FIELDS_AFTER_A_READ;
use super::{Entry, EventClass, Millis, Tx};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ExpiryMode {
    #[default]
    Remove,
    /// Expired keys read as missing but stay, as on a replica or while writes are refused.
    Hide,
    /// Nothing expires, as while a log or a primary's stream is applied.
    Ignore,
}

/// What one step of active expiry did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sweep {
    pub visited: usize,
    /// The changes that it made.
    pub removed: usize,
}

/// How far a round of active expiry has got.
#[derive(Clone, Copy)]
pub(super) struct Round {
    db: usize,
    segment: usize,
    /// The round's credit, as a value of the counter of committed changes. Expiry work raises it,
    /// and the round is behind when the real counter has run ahead of it.
    paid_changes: u64,
}

/// A key that a read did not find.
pub(super) struct Missed {
    db: usize,
    key: OwnedKey,
    /// It is there but has expired. Otherwise this stands for a `keymiss` event.
    has_expired: bool,
}

impl Entry {
    #[inline]
    pub(super) fn is_expired(&self, expiry_cutoff: Millis) -> bool {
        self.expiry().is_some_and(|expiry| expiry < expiry_cutoff)
            || self.expiring_hash().is_some_and(|hash| hash.has_only_expired_fields(expiry_cutoff))
    }
}

impl Tx {
    /// Sets the database that a unit starts in, its time, and how it treats expired keys.
    #[inline]
    pub fn begin_unit(&mut self, db: usize, now: Millis, mode: ExpiryMode) {
        self.counters.dirty_count += std::mem::take(&mut self.journal.dirty_count);
        (self.selected, self.expiry_mode) = (db, mode);
        self.set_clock(now);
    }

    /// Sets the time that the next unit sees from start to end.
    #[inline]
    pub fn set_clock(&mut self, now: Millis) {
        if std::mem::replace(&mut self.now, now) != now {
            self.usage.set_time(now);
        }
        self.expiry_cutoff = if self.expiry_mode == ExpiryMode::Ignore { Millis::MIN } else { now };
    }

    #[inline]
    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn expiry_mode(&self) -> ExpiryMode {
        self.expiry_mode
    }

    pub fn set_expiry_mode(&mut self, mode: ExpiryMode) {
        self.expiry_mode = mode;
        self.set_clock(self.now);
    }

    /// Whether giving a key this expiry time means deleting it.
    #[inline]
    pub fn is_past(&self, time: Millis) -> bool {
        self.expiry_mode != ExpiryMode::Ignore && time <= self.now
    }

    /// Removes the expired keys that reads have come across, and raises the events of those reads.
    #[inline]
    pub fn remove_lazily_expired(&mut self) {
        if !self.lazily_expired.get_mut().is_empty() {
            self.finish_missed_reads();
        }
    }

    #[inline(never)]
    fn finish_missed_reads(&mut self) {
        for Missed { db, key, has_expired } in self.lazily_expired.take() {
            let key = Key::new(&key);
            if !has_expired {
                self.journal.events.add(EventClass::KEY_MISS, "keymiss", db, key.bytes);
            } else if self.expires_by_fields(db, key) {
                self.remove_expired_fields(db, key, FIELDS_AFTER_A_READ);
            } else if self.dbs[db].get(key).is_some_and(|it| it.is_expired(self.expiry_cutoff)) {
                self.remove_expired(db, key);
            }
        }
    }

    /// Removes a few hundred expired keys at most, taking each database and segment in turn.
    /// `None` means that a round is over, and the next call starts another.
    pub fn sweep_expired(&mut self) -> Option<Sweep> {
        const ENOUGH_VISITED: usize = 128;
        let start = Round { db: 0, segment: 0, paid_changes: self.counters.changes };
        let mut round = self.sweep_round.take().unwrap_or(start);
        let (mut sweep, mut expired) = (Sweep::default(), Vec::new());
        let earlier_steps = self.journal.undo.len();
        while self.expiry_mode == ExpiryMode::Remove && sweep.visited < ENOUGH_VISITED {
            if let Some(fields) = self.sweep_fields() {
                sweep.visited += fields.max(1);
                continue;
            }
            let Some(db) = self.dbs.get_mut(round.db) else { break };
            let found =
                |entry: &Entry, hash| expired.push((OwnedKey::from_slice(entry.key()), hash));
            match db.entries.sweep(&mut round.segment, self.expiry_cutoff, found) {
                Some(visited) => sweep.visited += visited.max(1),
                None => (round.db, round.segment) = (round.db + 1, 0),
            }
            for (key, hash) in expired.drain(..) {
                let key = Key { bytes: &key, hash };
                match self.expires_by_fields(round.db, key) {
                    true => self.queue_for_sweep(round.db, key),
                    false => self.remove_expired(round.db, key),
                }
            }
        }
        sweep.removed = self.journal.undo.len() - earlier_steps;
        if sweep.visited == 0 {
            return None;
        }
        // Each removal counts as a change itself, so it earns one credit to cancel that. Every two
        // removals, and every 32 keys visited, earn one more against the writes of clients.
        let paid = sweep.removed + sweep.removed / 2 + sweep.visited / 32;
        round.paid_changes = round.paid_changes.min(self.counters.changes) + paid as u64;
        self.sweep_round = Some(round);
        Some(sweep)
    }

    /// Whether writes, any of which may add a key that expires, are outrunning the round of active
    /// expiry that is under way. Calling [`Self::sweep_expired`] while they are keeps expired keys
    /// from piling up, however many clients write.
    #[inline]
    pub fn is_sweep_behind(&self) -> bool {
        const SLACK: u64 = 512;
        self.sweep_round.is_some_and(|round| self.counters.changes > round.paid_changes + SLACK)
    }

    /// False means that no stored key has expired by `now`.
    pub fn may_have_expired_keys(&self, now: Millis) -> bool {
        self.dbs.iter().any(|db| db.entries.may_have_expired(now))
    }

    /// `entry`, unless it has expired.
    #[inline]
    pub(super) fn live<'a>(&self, db: usize, entry: &'a Entry) -> Option<&'a Entry> {
        if entry.is_expired(self.expiry_cutoff) {
            self.note_expired(db, entry.key());
            return None;
        }
        Some(entry)
    }

    #[cold]
    pub(super) fn note_expired(&self, db: usize, key: &[u8]) {
        // KEYS may come across any number; active expiry takes the rest.
        const MAX_KEYS: usize = 1024;
        let mut lazily_expired = self.lazily_expired.borrow_mut();
        if self.expiry_mode == ExpiryMode::Remove && lazily_expired.len() < MAX_KEYS {
            lazily_expired.push(Missed { db, key: OwnedKey::from_slice(key), has_expired: true });
        }
    }

    #[cold]
    pub(super) fn note_miss(&self, key: &[u8]) {
        let missed = Missed { db: self.selected, key: key.into(), has_expired: false };
        self.lazily_expired.borrow_mut().push(missed);
    }

    pub(super) fn remove_expired(&mut self, db: usize, key: Key<'_>) {
        // Earlier reads raise their events first, and one of them may remove this very key.
        if self.records_events() && !self.lazily_expired.get_mut().is_empty() {
            self.finish_missed_reads();
            if self.dbs[db].get(key).is_none() {
                return;
            }
        }
        if self.expires_by_fields(db, key) {
            self.remove_expired_fields(db, key, usize::MAX);
            return;
        }
        self.remove(db, key);
        self.journal.expired += 1;
        self.journal.events.add(EventClass::EXPIRED, "expired", db, key.bytes);
    }
}
