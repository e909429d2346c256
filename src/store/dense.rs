//! Named items in an array without gaps, found through an index.
//!
//! A removal moves the last item into the gap. So a random item is a random position, a change is
//! undone exactly, and a scan from the last position down misses nothing: items only move down.

use super::hashing::Prehash;
use super::{Table, hash_bytes};

/// Growth copies at most this many items.
const CHUNK: usize = 1024;

/// How many items are looked at to estimate the memory that all of them hold.
const SAMPLES: usize = 64;

pub trait Named {
    fn name(&self) -> &[u8];

    /// The bytes that the item has allocated.
    fn memory_usage(&self) -> usize;
}

#[derive(Clone, Debug)]
pub struct Dense<T> {
    items: Chunked<T>,
    index: Table<u32>,
}

/// Every chunk but the last is full.
#[derive(Clone, Debug)]
pub(super) struct Chunked<T>(Vec<Vec<T>>);

impl<T> Default for Chunked<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Named> Chunked<T> {
    #[inline]
    fn rehash(&self, at: u32) -> Prehash {
        Prehash::of(self.get(at as usize).name())
    }
}

impl<T> Chunked<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get(&self, at: usize) -> &T {
        &self.0[at / CHUNK][at % CHUNK]
    }

    #[inline]
    pub fn get_mut(&mut self, at: usize) -> &mut T {
        &mut self.0[at / CHUNK][at % CHUNK]
    }

    /// How many items there is room for.
    pub fn capacity(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * CHUNK + last.capacity())
    }

    #[inline]
    pub fn push(&mut self, item: T) {
        match self.0.last_mut() {
            Some(chunk) if chunk.len() < CHUNK => {
                // Steps of a quarter keep a collection of a few hundred items lean.
                if chunk.len() == chunk.capacity() {
                    chunk.reserve_exact((chunk.len() / 4 + 4).min(CHUNK - chunk.len()));
                }
                chunk.push(item);
            }
            _ => self.0.push(vec![item]),
        }
    }

    #[inline]
    pub fn pop(&mut self) -> T {
        let chunk = self.0.last_mut().expect("there is an item");
        let item = chunk.pop().expect("no chunk is empty");
        if chunk.is_empty() {
            self.0.pop();
            if self.0.len() < self.0.capacity() / 4 {
                self.0.shrink_to(self.0.len() * 2);
            }
        } else if chunk.len() < chunk.capacity() / 4 {
            chunk.shrink_to(chunk.len() * 2);
        }
        item
    }
}

impl<T> Default for Dense<T> {
    fn default() -> Self {
        Self { items: Chunked::default(), index: Table::default() }
    }
}

impl<T: Named> Dense<T> {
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
        let is_it = |at: &u32| self.get(*at as usize).name() == name;
        self.index.find(hash, is_it).map(|at| *at as usize)
    }

    #[inline]
    pub fn get(&self, at: usize) -> &T {
        self.items.get(at)
    }

    /// The item's name must stay as it is.
    #[inline]
    pub fn get_mut(&mut self, at: usize) -> &mut T {
        self.items.get_mut(at)
    }

    pub fn iter(&self) -> Iter<'_, T> {
        Iter { dense: self, positions: 0..self.len() }
    }

    /// Adds an item whose name is not there yet.
    #[inline]
    pub fn push(&mut self, item: T) {
        self.push_hashed(hash_bytes(item.name()), item);
    }

    #[inline]
    pub fn push_hashed(&mut self, hash: u64, item: T) {
        let at = u32::try_from(self.len()).expect("memory runs out before 4 billion items");
        self.items.push(item);
        self.index.insert(hash, at, |at| self.items.rehash(*at));
    }

    /// Takes an item out, and moves the last one into its place.
    #[inline]
    pub fn swap_remove(&mut self, at: usize) -> T {
        self.swap_remove_hashed(hash_bytes(self.get(at).name()), at)
    }

    #[inline]
    pub fn swap_remove_hashed(&mut self, hash: u64, at: usize) -> T {
        let (items, last) = (&self.items, self.len() - 1);
        self.index.remove(hash, |found| *found == at as u32, |at| items.rehash(*at));
        let moved = self.items.pop();
        if at == last {
            return moved;
        }
        self.renumber(moved.name(), last, at);
        std::mem::replace(self.get_mut(at), moved)
    }

    /// Reverses [`Self::swap_remove`].
    pub fn restore(&mut self, at: usize, item: T) {
        let last = self.len();
        if at == last {
            return self.push(item);
        }
        let hash = hash_bytes(item.name());
        let moved = std::mem::replace(self.get_mut(at), item);
        self.renumber(moved.name(), at, last);
        self.items.push(moved);
        self.index.insert(hash, at as u32, |at| self.items.rehash(*at));
    }

    /// Up to `count` items from `cursor` on, and the next cursor, which is 0 at the end.
    pub fn scan(&self, cursor: u64, count: usize) -> (u64, Iter<'_, T>) {
        let end = if cursor == 0 { self.len() } else { cursor.min(self.len() as u64) as usize };
        let start = end.saturating_sub(count);
        (start as u64, Iter { dense: self, positions: start..end })
    }

    pub fn memory_usage(&self) -> usize {
        let sampled = (0..self.len()).step_by(self.len().div_ceil(SAMPLES).max(1));
        let held = sampled.clone().map(|at| self.get(at).memory_usage()).sum::<usize>();
        let slots: usize = self.items.0.iter().map(Vec::capacity).sum();
        size_of::<Self>()
            + slots * size_of::<T>()
            + self.index.memory_usage()
            + held * self.len() / sampled.len().max(1)
    }

    #[inline]
    fn renumber(&mut self, name: &[u8], from: usize, to: usize) {
        let slot = self.index.find_mut(hash_bytes(name), |at| *at == from as u32);
        *slot.expect("every item is in the index") = to as u32;
    }
}

pub struct Iter<'a, T> {
    dense: &'a Dense<T>,
    positions: std::ops::Range<usize>,
}

impl<T> Iter<'_, T> {
    /// The positions that are left.
    #[inline]
    pub fn positions(&self) -> std::ops::Range<usize> {
        self.positions.clone()
    }
}

impl<'a, T: Named> Iterator for Iter<'a, T> {
    type Item = &'a T;

    #[inline]
    fn next(&mut self) -> Option<&'a T> {
        self.nth(0)
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<&'a T> {
        self.positions.nth(skipped).map(|at| self.dense.get(at))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.positions.size_hint()
    }
}

impl<T: Named> ExactSizeIterator for Iter<'_, T> {}

const INLINE: usize = 21;

/// A name and a value in 24 bytes, with one allocation if they do not fit there.
#[derive(Clone, Debug)]
pub struct Pair(PairForm);

#[derive(Clone, Debug)]
enum PairForm {
    Inline { name_len: u8, len: u8, bytes: [u8; INLINE] },
    Boxed { name_len: u32, bytes: Box<[u8]> },
}

impl Pair {
    #[inline]
    pub fn new(name: &[u8], value: &[u8]) -> Self {
        let len = name.len() + value.len();
        if len > INLINE {
            let name_len = name.len().try_into().expect("strings are limited far below 4 GiB");
            return Self(PairForm::Boxed { name_len, bytes: [name, value].concat().into() });
        }
        let mut bytes = [0; INLINE];
        bytes[..name.len()].copy_from_slice(name);
        bytes[name.len()..len].copy_from_slice(value);
        Self(PairForm::Inline { name_len: name.len() as u8, len: len as u8, bytes })
    }

    #[inline]
    pub fn parts(&self) -> (&[u8], &[u8]) {
        match &self.0 {
            PairForm::Inline { name_len, len, bytes } => {
                bytes[..usize::from(*len)].split_at(usize::from(*name_len))
            }
            PairForm::Boxed { name_len, bytes } => bytes.split_at(*name_len as usize),
        }
    }
}

impl Named for Pair {
    #[inline]
    fn name(&self) -> &[u8] {
        self.parts().0
    }

    fn memory_usage(&self) -> usize {
        match &self.0 {
            PairForm::Inline { .. } => 0,
            PairForm::Boxed { bytes, .. } => bytes.len(),
        }
    }
}
