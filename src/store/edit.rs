//! Changing a collection in place.

use std::ops::Deref;

use super::db::Key;
use super::entry::Contents;
use super::journal::{Journal, Undo};
use super::{Effects, Millis, PackLimits, Tx, UndoBytes, Variant, WrongType};

/// One collection, open for change. It reads as the collection itself.
///
/// Each collection's module adds its primitives as methods of `Edit<'_, ThatType>`. A primitive
/// changes `value`, calls `record` with the step that undoes it, and describes the change to `effects`.
pub struct Edit<'a, T> {
    pub(super) value: &'a mut T,
    pub(super) key: &'a [u8],
    pub(super) limits: &'a PackLimits,
    /// Items whose expiry time is before this count as expired.
    pub(super) expiry_cutoff: Millis,
    db: usize,
    pub(super) journal: &'a mut Journal,
    undo_key: Option<UndoBytes>,
    is_new: bool,
    change: Change,
    /// `None` counts as one change, if there is any.
    pub(super) counted_items: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    None,
    /// Neither WATCH nor a blocked client hears of it.
    Unobserved,
    /// Blocked clients try again, but WATCH is not tripped.
    Quiet,
    /// Both hear of it.
    Visible,
}

/// Holds copies of short strings for undo steps, if the change can be undone at all.
pub struct UndoWriter<'a>(Option<&'a mut Journal>);

impl UndoWriter<'_> {
    /// For a collection that is not under a key yet.
    #[inline]
    pub fn none() -> Self {
        Self(None)
    }

    #[inline]
    pub fn copy_for_undo(&mut self, bytes: &[u8]) -> UndoBytes {
        self.0.as_mut().map_or(UndoBytes::default(), |journal| journal.copy_for_undo(bytes))
    }
}

impl<T> Deref for Edit<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value
    }
}

impl<T: Variant> Edit<'_, T> {
    /// Whether the key did not exist when the edit began.
    #[inline]
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Whether the edit has changed anything so far.
    #[inline]
    pub fn has_changed(&self) -> bool {
        self.change != Change::None
    }

    /// Notes a change that was just made, and how to reverse it.
    #[inline]
    pub fn record(&mut self, undo: T::Undo) {
        self.record_as(Change::Visible, undo);
    }

    /// The same for a change that does not trip WATCH, such as one to a consumer group.
    #[inline]
    pub fn record_quietly(&mut self, undo: T::Undo) {
        self.record_as(Change::Quiet, undo);
    }

    /// The same for one that is of no use to a blocked client either, such as an acknowledgement.
    #[inline]
    pub fn record_unobserved(&mut self, undo: T::Undo) {
        self.record_as(Change::Unobserved, undo);
    }

    #[inline(always)]
    fn record_as(&mut self, change: Change, undo: T::Undo) {
        self.change = self.change.max(change);
        // A new collection is undone by removing its key.
        if !self.is_new {
            let key = *self.undo_key.get_or_insert_with(|| self.journal.copy_for_undo(self.key));
            self.journal.push_undo(self.db, || Undo::Edited { key, step: T::step(undo) });
        }
    }

    /// Holds a copy of a short string for an undo step, without an allocation of its own.
    #[inline]
    pub fn copy_for_undo(&mut self, bytes: &[u8]) -> UndoBytes {
        self.parts().1.copy_for_undo(bytes)
    }

    /// The collection, and a way to copy bytes that are about to leave it.
    #[inline]
    pub(super) fn parts(&mut self) -> (&mut T, UndoWriter<'_>) {
        (self.value, UndoWriter((!self.is_new).then_some(self.journal)))
    }

    /// The collection beside [`Self::effects`], to describe a change in the collection's own bytes.
    #[inline]
    pub(super) fn with_effects(&mut self) -> (&T, Option<&mut Effects>) {
        (self.value, self.journal.effects(self.db))
    }

    /// Where to describe the change, when there is a log or a replica to tell.
    #[inline]
    pub fn effects(&mut self) -> Option<&mut Effects> {
        self.journal.effects(self.db)
    }
}

impl Tx {
    /// Runs `change` on the collection at `key`, or on an empty one if there is none.
    /// Afterwards the key exists only if the collection [keeps it](super::Collection::keeps_its_key).
    #[inline]
    pub fn edit<T: Variant, R>(
        &mut self,
        key: &[u8],
        change: impl FnOnce(&mut Edit<'_, T>) -> R,
    ) -> Result<R, WrongType> {
        let (key, db) = (Key::new(key), self.selected);
        let mut created = None;
        let walk = self.dbs[db].walk;
        let (value, is_new) = match self.dbs[db].get_mut(key) {
            Some(entry) if !entry.is_expired(self.expiry_cutoff) => {
                self.snapshots.before_write(walk, entry);
                self.usage.note_use(key, entry);
                (entry.collection_mut().ok_or(WrongType)?, false)
            }
            stale => {
                if stale.is_some() {
                    self.remove_expired(db, key);
                }
                (created.insert(T::default()), true)
            }
        };
        let (journal, soonest_expiry) = (&mut self.journal, value.soonest_expiry());
        let mut edit = Edit {
            value,
            key: key.bytes,
            limits: &self.pack_limits,
            expiry_cutoff: self.expiry_cutoff,
            db,
            journal,
            undo_key: None,
            is_new,
            change: Change::None,
            counted_items: None,
        };
        let result = change(&mut edit);
        let count = edit.counted_items.unwrap_or(edit.has_changed().into());
        edit.journal.dirty_count += count as u64;
        let (changed, stays) = (edit.change, edit.value.keeps_its_key());
        if changed == Change::None {
            if self.records_events() {
                self.notify_edit(key.bytes, T::KIND, false, false);
            }
            return Ok(result);
        }
        if edit.value.soonest_expiry() != soonest_expiry && !is_new {
            self.dbs[db].note_field_expiry(key);
        }
        self.journal.effects.close();
        if is_new || changed > Change::Unobserved {
            self.journal.touch(&self.observed, db, key, is_new || changed == Change::Visible);
        }
        // The effects already create or empty the key when they are replayed.
        match (created, stays) {
            (Some(value), true) => self.place(db, key, Contents::Value(value.into()), None),
            (None, false) => self.displace(db, key),
            _ => {}
        }
        if self.records_events() {
            self.notify_edit(key.bytes, T::KIND, is_new, !stays);
        }
        Ok(result)
    }
}
