//! Starts loading what commands will soon look up, so that their cache misses overlap.
//!
//! It goes one level at a time for the whole batch: keys, then their collections, then the items of
//! large ones. Loops this short let the processor run many lookups ahead. A match of the hash's tag
//! counts as found, since a wrong guess does no harm.

use arrayvec::ArrayVec;

use super::hashing::{BLOCKS_AT_ONCE, Prehash, finish_all, hash_ahead};
use super::{Collection, Edit, Entry, Tx, ValueRef};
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

/// Whether one command that reaches `count` items of a collection of `len` should prefetch them.
/// A smaller collection is soon all in the cache, and then that only adds work.
#[inline]
pub(super) fn is_worth_looking_ahead(count: usize, len: usize) -> bool {
    count >= 8 && len > 16 * STAYS_CACHED
}

/// For one command that looks up many items of a collection.
pub struct Lookahead<'a, T, N> {
    collection: &'a T,
    /// Those that are not loaded yet.
    names: N,
    loaded: usize,
}

impl<'a, T: Collection, N: ExactSizeIterator<Item: AsRef<[u8]>>> Lookahead<'a, T, N> {
    #[inline]
    pub fn new(collection: &'a T, names: N) -> Self {
        let is_worth_it = is_worth_looking_ahead(names.len(), collection.len());
        Self { collection, names, loaded: if is_worth_it { 0 } else { usize::MAX } }
    }

    /// Call it before each lookup.
    #[inline]
    fn advance(&mut self) {
        if self.loaded == 0 {
            hash_ahead(&mut self.names, |hash| self.collection.prefetch_item(hash));
            self.loaded = BLOCKS_AT_ONCE;
        }
        self.loaded -= 1;
    }

    /// Passes on items that stand for the names, one for one.
    #[inline]
    pub fn of<I: Iterator>(mut self, items: I) -> impl Iterator<Item = I::Item> {
        items.inspect(move |_| self.advance())
    }
}

impl<T: Collection> Edit<'_, T> {
    /// Calls `change` with each name, looking ahead, and counts the times that it gives true.
    #[inline]
    pub fn count_named(
        &mut self,
        names: &[&[u8]],
        mut change: impl FnMut(&mut Self, &[u8]) -> bool,
    ) -> usize {
        let mut count = 0;
        for names in names.chunks(BLOCKS_AT_ONCE) {
            Lookahead::new(&**self, names.iter()).advance();
            count += names.iter().filter(|name| change(self, name)).count();
        }
        count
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
