//! The count of changes as Redis keeps it, under the name "dirty", for `save` rules and
//! `rdb_changes_since_last_save`.
//!
//! A primitive of [`Tx`] counts once, and so does an edit that changes anything, unless its
//! primitives count items instead. Removing a key that has expired or is evicted does not count.

use super::{Edit, Tx};

impl Tx {
    /// Of the current unit so far.
    #[inline]
    pub fn dirty_count(&self) -> u64 {
        self.journal.dirty_count
    }

    /// For a change to something other than keys.
    pub fn count_change(&mut self) {
        self.journal.dirty_count += 1;
    }

    /// For a command that counts in its own way: `count` stands for all since `before`.
    #[inline]
    pub fn recount_changes(&mut self, before: u64, count: usize) {
        self.journal.dirty_count = before + count as u64;
    }

    /// Since the server started. A unit's count stays in the journal until the next unit begins,
    /// since a unit may count a change and yet have nothing to commit.
    pub fn total_dirty_count(&self) -> u64 {
        self.counters.dirty_count + self.journal.dirty_count
    }
}

impl<T> Edit<'_, T> {
    /// The items that the edit has counted so far.
    #[inline]
    pub fn dirty_count(&self) -> usize {
        self.counted_items.unwrap_or(0)
    }

    #[inline]
    pub fn count_changes(&mut self, items: usize) {
        self.set_dirty_count(self.dirty_count() + items);
    }

    #[inline]
    pub fn set_dirty_count(&mut self, items: usize) {
        self.counted_items = Some(items);
    }
}
