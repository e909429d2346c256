//! Names with values in an array without gaps, found through an index.
//!
//! A removal moves the last item into the gap. So a random item is a random position, a change is
//! undone exactly, and a scan from the last position down misses nothing: items only move down.

use std::ops::Range;

use super::hashing::Prehash;
use super::pairs::{Pair, Pairs, Parts, Storable};
use super::{Table, hash_bytes};

#[derive(Clone, Debug, Default)]
pub struct Dense {
    items: Pairs,
    index: Table<u32>,
}

#[inline]
fn rehash(items: &Pairs) -> impl Fn(&u32) -> Prehash {
    |&at| Prehash::of(items.get(at as usize).0)
}

impl Dense {
    /// The names must differ. Their values are empty.
    pub fn of_names(names: impl Iterator<Item: AsRef<[u8]>>) -> Self {
        let mut items = Pairs::default();
        let count = names.map(|name| items.push((name.as_ref(), &[][..]))).count();
        Self { index: Table::of_numbers(count, rehash(&items)), items }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    #[inline]
    pub fn position(&self, name: &[u8]) -> Option<usize> {
        self.find(hash_bytes(name), name)
    }

    /// [`Self::position`] for a caller that needs the name's hash again.
    #[inline]
    pub fn find(&self, hash: u64, name: &[u8]) -> Option<usize> {
        self.index.find(hash, |at| self.name(*at as usize) == name).map(|at| *at as usize)
    }

    /// Starts loading the item that most likely has this hash, and gives its position.
    #[inline]
    pub fn prefetch_item(&self, hash: u64) -> Option<usize> {
        let at = *self.index.find(hash, |_| true)? as usize;
        self.items.prefetch(at);
        Some(at)
    }

    #[inline]
    pub fn get(&self, at: usize) -> Parts<'_> {
        self.items.get(at)
    }

    #[inline]
    pub fn name(&self, at: usize) -> &[u8] {
        self.get(at).0
    }

    /// The item's name must stay as it is.
    #[inline]
    pub fn replace(&mut self, at: usize, item: impl Storable) -> Pair {
        self.items.replace(at, item)
    }

    pub fn iter(&self) -> Iter<'_> {
        Iter { items: &self.items, positions: 0..self.len() }
    }

    /// Adds an item whose name is not there yet.
    #[inline]
    pub fn push(&mut self, item: impl Storable) {
        self.push_hashed(hash_bytes(item.parts().0), item);
    }

    #[inline]
    pub fn push_hashed(&mut self, hash: u64, item: impl Storable) {
        let at = u32::try_from(self.len()).expect("memory runs out before 4 billion items");
        self.items.push(item);
        self.index.insert(hash, at, rehash(&self.items));
    }

    /// Takes an item out, and moves the last one into its place.
    #[inline]
    pub fn swap_remove(&mut self, at: usize) -> Pair {
        self.swap_remove_hashed(hash_bytes(self.name(at)), at)
    }

    #[inline]
    pub fn swap_remove_hashed(&mut self, hash: u64, at: usize) -> Pair {
        let last = self.len() - 1;
        self.index.remove(hash, |found| *found == at as u32, rehash(&self.items));
        if at == last {
            return self.items.pop();
        }
        self.renumber(hash_bytes(self.name(last)), last, at);
        self.items.swap_remove(at)
    }

    /// Reverses [`Self::swap_remove`].
    pub fn restore(&mut self, at: usize, item: Pair) {
        let last = self.len();
        if at == last {
            return self.push(item);
        }
        let hash = hash_bytes(item.parts().0);
        let moved = self.replace(at, item);
        self.renumber(hash_bytes(moved.parts().0), at, last);
        self.items.push(moved);
        self.index.insert(hash, at as u32, rehash(&self.items));
    }

    /// Up to `count` items from `cursor` on, and the next cursor, which is 0 at the end.
    pub fn scan(&self, cursor: u64, count: usize) -> (u64, Iter<'_>) {
        let end = if cursor == 0 { self.len() } else { cursor.min(self.len() as u64) as usize };
        let start = end.saturating_sub(count);
        (start as u64, Iter { items: &self.items, positions: start..end })
    }

    pub fn memory_usage(&self) -> usize {
        size_of::<Self>() + self.items.memory_usage() + self.index.memory_usage()
    }

    #[inline]
    fn renumber(&mut self, hash: u64, from: usize, to: usize) {
        let slot = self.index.find_mut(hash, |at| *at == from as u32);
        *slot.expect("every item is in the index") = to as u32;
    }
}

pub struct Iter<'a> {
    items: &'a Pairs,
    positions: Range<usize>,
}

impl Iter<'_> {
    /// The positions that are left.
    #[inline]
    pub fn positions(&self) -> Range<usize> {
        self.positions.clone()
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Parts<'a>;

    #[inline]
    fn next(&mut self) -> Option<Parts<'a>> {
        self.nth(0)
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Parts<'a>> {
        self.positions.nth(skipped).map(|at| self.items.get(at))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }
}

impl ExactSizeIterator for Iter<'_> {}
