//! Starts loading what commands will soon look up, so that their cache misses overlap.
//!
//! It goes one level at a time for the whole batch: keys, then their collections, then the items of
//! large ones. Loops this short let the processor run many lookups ahead. A match of the hash's tag
//! counts as found, since a wrong guess does no harm.

use arrayvec::ArrayVec;

use super::hashing::{Prehash, finish_all};
use super::{Entry, Tx, ValueRef};
use crate::memory;

/// So few keys or items stay in the processor's cache anyway.
const STAYS_CACHED: usize = 2048;
/// And so does a database of this size, even if it is one large collection.
const STAYS_CACHED_BYTES: usize = 2 << 20;
/// More keys or items than this would push the first ones out again.
const MAX_NAMES: usize = 256;

type List<T> = ArrayVec<T, MAX_NAMES>;

/// The names to look up.
#[derive(Default)]
pub struct Prefetch<'a> {
    keys: List<Prehash>,
    /// Fields or members, each list with the position of its key.
    items: List<(usize, &'a [&'a [u8]])>,
}

impl<'a> Prefetch<'a> {
    /// Adds a key, with any of its fields or members.
    #[inline(always)]
    pub fn add(&mut self, key: &[u8], items: &'a [&'a [u8]]) {
        if self.keys.len() < MAX_NAMES {
            if !items.is_empty() {
                self.items.push((self.keys.len(), items));
            }
            self.keys.push(Prehash::of(key));
        }
    }
}

impl Tx {
    #[inline]
    pub fn is_worth_prefetching(&self, db: usize) -> bool {
        self.dbs[db].len() > STAYS_CACHED || memory::used() > STAYS_CACHED_BYTES
    }

    #[inline]
    pub fn load_ahead(&self, db: usize, names: &Prefetch<'_>) {
        let table = &self.dbs[db].entries;
        // A single miss has nothing to overlap with.
        if names.keys.len() < 2 || table.len() <= STAYS_CACHED && names.items.is_empty() {
            return;
        }
        let mut entries = List::new();
        finish_all(&names.keys, |hash| {
            entries.push(table.find(hash, |_| true).inspect(|entry| entry.prefetch()));
        });
        if !names.items.is_empty() {
            load_items(&entries, &names.items);
        }
    }

    /// For the keys of one command.
    #[inline]
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        if self.dbs[self.selected].len() > STAYS_CACHED {
            let mut names = Prefetch::default();
            keys.take(MAX_NAMES).for_each(|key| names.add(key, &[]));
            self.load_ahead(self.selected, &names);
        }
    }
}

fn load_items(entries: &[Option<&Entry>], items: &[(usize, &[&[u8]])]) {
    let (mut collections, mut names) = (List::<ValueRef<'_>>::new(), List::new());
    for &(key, items) in items {
        let Some(value) = entries[key].map(Entry::value) else { continue };
        if !value.prefetch_buffer() && value.item_count() > STAYS_CACHED {
            for item in items.iter().take(MAX_NAMES - names.len()) {
                collections.push(value);
                names.push(Prehash::of(item));
            }
        }
    }
    let mut collections = collections.iter();
    finish_all(&names, |hash| collections.next().into_iter().for_each(|it| it.prefetch_item(hash)));
}
