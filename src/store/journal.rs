//! What a unit has done so far: how to undo it, who must hear of it, and its effects.

use std::ops::Index;

use super::db::Key;
use super::effects::EffectsEnd;
use super::entry::Contents;
use super::value::{Step, Variant};
use super::{
    Collection, Db, Effects, Entry, Events, ExpiryMode, Millis, Observed, ObservedKey, Tx, reclaim,
    sorted_set,
};
use super::{hash::Hash, list::List, set::Set, stream::Stream};

/// The room that each of the journal's lists keeps between units, in bytes.
const SPARE_CAPACITY: usize = 256 * 1024;

/// A copy of some bytes that an undo step needs, as a place in the [`UndoBuffer`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UndoBytes {
    start: usize,
    len: u32,
}

/// Holds the bytes of all of a unit's undo steps, so that none needs an allocation.
#[derive(Default)]
pub struct UndoBuffer(Vec<u8>);

impl Index<UndoBytes> for UndoBuffer {
    type Output = [u8];

    #[inline]
    fn index(&self, bytes: UndoBytes) -> &[u8] {
        &self.0[bytes.start..][..bytes.len as usize]
    }
}

pub(super) enum OldString {
    Int(i64),
    Short(UndoBytes),
}

pub(super) enum Undo {
    Created {
        key: UndoBytes,
    },
    /// The entry was replaced or removed.
    Displaced(Entry),
    /// A string was replaced within its entry.
    Overwritten {
        key: UndoBytes,
        old: OldString,
        expiry: Option<Millis>,
    },
    Expiry {
        key: UndoBytes,
        old: Option<Millis>,
    },
    Edited {
        key: UndoBytes,
        step: Step,
    },
    Moved {
        key: UndoBytes,
        to_db: usize,
        to_key: UndoBytes,
    },
    /// Only a count: so many fields were removed for having expired. The `steps` before this one
    /// did nothing else.
    FieldsExpired {
        fields: usize,
        steps: usize,
    },
    /// Only a mark: the `steps` before this one stored what a read had worked out.
    Cached {
        steps: usize,
    },
    Flushed(Box<Db>),
    Swapped {
        with: usize,
    },
}

impl Undo {
    /// Whether a commit need only drop it. [`Tx::dispose_of_undo`] sees only units with another kind.
    #[inline]
    fn is_plain(&self) -> bool {
        match self {
            Self::Displaced(entry) => !entry.is_held(),
            Self::Edited { step: Step::SortedSet(sorted_set::Undo::Replaced(_)), .. }
            | Self::FieldsExpired { .. }
            | Self::Flushed(_) => false,
            _ => true,
        }
    }
}

/// A change to a key that someone watches or waits for.
#[derive(Clone, Copy, PartialEq)]
pub struct ChangedKey {
    pub key: ObservedKey,
    pub trips_watchers: bool,
}

#[derive(Default)]
pub(super) struct Journal {
    /// Each with the database that it applies to.
    pub undo: Vec<(usize, Undo)>,
    pub undo_buffer: UndoBuffer,
    touches: Vec<ChangedKey>,
    pub effects: Effects,
    pub wants_effects: bool,
    pub events: Events,
    /// How many keys it has removed for having expired.
    pub expired: u64,
    /// See [`Tx::dirty_count`].
    pub dirty_count: u64,
}

impl Journal {
    /// The step is built where it will lie. Copying one that was just written stalls the processor.
    #[inline(always)]
    pub fn push_undo(&mut self, db: usize, undo: impl FnOnce() -> Undo) {
        self.undo.extend(std::iter::once_with(|| (db, undo())));
    }

    #[inline]
    pub fn copy_for_undo(&mut self, bytes: &[u8]) -> UndoBytes {
        let len = bytes.len().try_into().expect("strings are limited far below 4 GiB");
        let copy = UndoBytes { start: self.undo_buffer.0.len(), len };
        self.undo_buffer.0.extend_from_slice(bytes);
        copy
    }

    #[inline]
    pub fn effects(&mut self, db: usize) -> Option<&mut Effects> {
        self.wants_effects.then(|| {
            self.effects.select(db);
            &mut self.effects
        })
    }

    /// Notes a change to `key`, if anyone observes it.
    #[inline]
    pub fn touch(&mut self, observed: &Observed, db: usize, key: Key<'_>, trips_watchers: bool) {
        if let Some(key) = observed.find_hashed(db, key) {
            self.touch_observed(key, trips_watchers);
        }
    }

    pub fn touch_observed(&mut self, key: ObservedKey, trips_watchers: bool) {
        self.touches.push(ChangedKey { key, trips_watchers });
    }
}

/// A point within a unit that it can go back to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Savepoint {
    undo: usize,
    undo_buffer: usize,
    touches: usize,
    effects: EffectsEnd,
    dirty_count: u64,
    events: usize,
    expired: u64,
}

impl Savepoint {
    /// The start of the unit.
    pub fn start() -> Self {
        Self::default()
    }
}

impl Entry {
    fn undo(&mut self, step: Step, undo_buffer: &UndoBuffer) {
        const SAME_TYPE: &str = "a change is undone on the value that it was made to";
        fn undo<T: Variant>(entry: &mut Entry, step: T::Undo, undo_buffer: &UndoBuffer) {
            entry.collection_mut::<T>().expect(SAME_TYPE).undo(step, undo_buffer);
        }
        match step {
            Step::String(patch) => {
                patch.undo(self.held_string_mut().expect(SAME_TYPE), undo_buffer)
            }
            Step::Hash(step) => undo::<Hash>(self, step, undo_buffer),
            Step::List(step) => undo::<List>(self, step, undo_buffer),
            Step::Set(step) => undo::<Set>(self, step, undo_buffer),
            Step::SortedSet(step) => undo::<sorted_set::SortedSet>(self, step, undo_buffer),
            Step::Stream(step) => undo::<Stream>(self, step, undo_buffer),
        }
    }

    #[inline]
    fn is_slow_to_free(&self) -> bool {
        // Long strings and elements are few allocations, but their pages go back to the system.
        const MANY_PAGES: usize = 4 << 20;
        self.is_held()
            && (self.value().item_count() > reclaim::MANY_ITEMS
                || self.held_memory_usage() > MANY_PAGES)
    }
}

/// Ending a unit, or part of one.
impl Tx {
    #[inline]
    pub fn savepoint(&self) -> Savepoint {
        let journal = &self.journal;
        Savepoint {
            undo: journal.undo.len(),
            undo_buffer: journal.undo_buffer.0.len(),
            touches: journal.touches.len(),
            effects: journal.effects.end(),
            dirty_count: journal.dirty_count,
            events: journal.events.len(),
            expired: journal.expired,
        }
    }

    /// Whether the unit has anything to commit.
    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.journal.undo.is_empty() || !self.journal.effects.is_empty()
    }

    /// The unit's effects so far. Empty unless [`Self::record_effects`] is on.
    #[inline]
    pub fn effects(&self) -> &Effects {
        &self.journal.effects
    }

    /// The unit's changes so far to keys that someone watches or waits for.
    #[inline]
    pub fn changed_keys(&self) -> &[ChangedKey] {
        &self.journal.touches
    }

    /// Runs `change`, which only stores what a read has worked out, so the read can do without it.
    pub fn cache<R>(&mut self, change: impl FnOnce(&mut Self) -> R) -> R {
        let before = self.journal.undo.len();
        let result = change(self);
        let steps = self.journal.undo.len() - before;
        self.journal.push_undo(self.selected, || Undo::Cached { steps });
        result
    }

    /// Whether the unit's changes are all by-products of reads: it has removed what had expired, or
    /// [cached](Self::cache) a result.
    pub fn has_only_by_products(&self) -> bool {
        let marked = self.journal.undo.iter().map(|(_, undo)| match undo {
            Undo::FieldsExpired { steps, .. } | Undo::Cached { steps } => *steps as u64 + 1,
            _ => 0,
        });
        let steps = self.journal.expired + marked.sum::<u64>();
        steps > 0 && steps == self.journal.undo.len() as u64
    }

    /// Reverses every change since `savepoint`, so that nobody will learn of them.
    pub fn roll_back_to(&mut self, savepoint: Savepoint) {
        while self.journal.undo.len() > savepoint.undo
            && let Some((db, undo)) = self.journal.undo.pop()
        {
            self.reverse(db, undo);
        }
        self.journal.undo_buffer.0.truncate(savepoint.undo_buffer);
        self.journal.touches.truncate(savepoint.touches);
        self.journal.effects.truncate(savepoint.effects);
        self.journal.dirty_count = savepoint.dirty_count;
        self.journal.events.truncate(savepoint.events);
        self.journal.expired = savepoint.expired;
        if !self.has_changes() {
            self.shrink_journal();
        }
    }

    /// Raises the versions of the [changed keys](Self::changed_keys) from `first` on, without
    /// waiting for the commit. No rollback lowers them.
    #[inline]
    pub fn trip_watchers(&mut self, first: usize) {
        for touch in &mut self.journal.touches[first..] {
            if std::mem::take(&mut touch.trips_watchers) {
                self.observed.raise_version(touch.key);
            }
        }
    }

    /// Makes the unit's changes final.
    #[inline]
    pub fn commit(&mut self) {
        self.trip_watchers(0);
        self.journal.touches.clear();
        self.counters.changes += self.journal.undo.len() as u64;
        self.counters.expired += std::mem::take(&mut self.journal.expired);
        self.stamp_modified_keys();
        if self.expiry_mode == ExpiryMode::Hide {
            self.note_local_expiries();
        }
        if self.snapshots.is_running() {
            self.commit_to_snapshot();
        }
        if !self.journal.undo.iter().all(|(_, undo)| undo.is_plain()) {
            self.dispose_of_undo();
        }
        self.journal.undo.clear();
        self.journal.undo_buffer.0.clear();
        self.journal.effects.truncate(EffectsEnd::default());
        if !self.journal.events.is_empty() {
            self.journal.events.truncate(0);
        }
        self.shrink_journal();
    }

    #[inline(never)]
    fn dispose_of_undo(&mut self) {
        while let Some((_, undo)) = self.journal.undo.pop() {
            match undo {
                Undo::Displaced(entry) if entry.is_slow_to_free() => {
                    self.free_in_background(entry.memory_usage(), entry);
                }
                Undo::Edited { step: Step::SortedSet(sorted_set::Undo::Replaced(old)), .. }
                    if old.len() > reclaim::MANY_ITEMS =>
                {
                    self.free_in_background(old.memory_usage(), old);
                }
                Undo::FieldsExpired { fields, .. } => self.counters.expired_fields += fields as u64,
                Undo::Flushed(db) => {
                    let is_small = |entry: &Entry| {
                        entry.value().item_count() <= 64
                            && entry.memory_usage() <= reclaim::MANY_BYTES
                    };
                    if db.len() > 16 || !db.iter().all(is_small) {
                        self.free_in_background(db.estimate_memory_usage(), db);
                    }
                }
                _ => {}
            }
        }
    }

    fn free_in_background(&self, bytes: usize, garbage: impl Send + 'static) {
        if !self.frees_at_once {
            reclaim::sized_in_background(garbage, bytes);
        }
    }

    #[inline]
    fn shrink_journal(&mut self) {
        let journal = &mut self.journal;
        journal.undo.shrink_to(SPARE_CAPACITY / size_of::<(usize, Undo)>());
        journal.touches.shrink_to(SPARE_CAPACITY / size_of::<ChangedKey>());
        journal.undo_buffer.0.shrink_to(SPARE_CAPACITY);
        journal.effects.shrink_to(SPARE_CAPACITY);
    }

    fn reverse(&mut self, db: usize, undo: Undo) {
        const THERE: &str = "later changes were undone first";
        let undo_buffer = &self.journal.undo_buffer;
        let find = |key: UndoBytes| Key::new(&undo_buffer[key]);
        match undo {
            Undo::Created { key } => drop(self.dbs[db].remove(find(key))),
            Undo::Displaced(entry) => drop(self.dbs[db].put(Key::new(entry.key()).hash, entry)),
            Undo::Overwritten { key, old, expiry } => {
                let contents = match old {
                    OldString::Int(number) => Contents::Int(number),
                    OldString::Short(bytes) => Contents::Inline(&undo_buffer[bytes]),
                };
                let marks = self.dbs[db].get(find(key)).expect(THERE).marks();
                let entry = Entry::new(&undo_buffer[key], contents, expiry, marks);
                self.dbs[db].put(find(key).hash, entry);
            }
            Undo::Expiry { key, old } => drop(self.dbs[db].set_expiry(find(key), old)),
            Undo::Edited { key, step } => {
                let entry = self.dbs[db].get_mut(find(key)).expect(THERE);
                let soonest_expiry = |entry: &Entry| Hash::of(entry.value())?.soonest_expiry();
                let before = soonest_expiry(entry);
                entry.undo(step, undo_buffer);
                if soonest_expiry(entry) != before {
                    self.dbs[db].note_field_expiry(find(key));
                }
            }
            Undo::FieldsExpired { .. } | Undo::Cached { .. } => {}
            Undo::Moved { key, to_db, to_key } => {
                let mut entry = self.dbs[to_db].remove(find(to_key)).expect(THERE);
                entry.rename(&undo_buffer[key]);
                self.dbs[db].put(find(key).hash, entry);
            }
            Undo::Flushed(old) => self.dbs[db] = *old,
            Undo::Swapped { with } => self.dbs.swap(db, with),
        }
    }
}
