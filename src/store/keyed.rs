//! The two forms that hashes and sets share, and how changes to them are undone.

use std::ops::{Deref, DerefMut, Range};

use super::dense::{self, Dense};
use super::hash::Expiries;
use super::packed::{self, Packed, Splice};
use super::pairs::Pair;
use super::unaligned::UnalignedBox;
use super::{Millis, Text, UndoBuffer, hash_bytes};

#[derive(Clone)]
pub(super) enum Form {
    Packed(Packed),
    Large(UnalignedBox<Large>),
}

/// It reads as its items.
#[derive(Clone, Default)]
pub(super) struct Large {
    items: Dense,
    /// Only a hash with fields that expire has these.
    expiries: Option<Box<Expiries>>,
}

pub enum Undo {
    Spliced(Splice),
    /// The collection outgrew this buffer.
    Rebuilt(Packed),
    Pushed,
    Removed(usize, Pair),
    Replaced(usize, Pair),
}

pub(super) enum Items<'a> {
    Packed(packed::Items<'a>),
    Large(dense::Iter<'a>),
}

impl Default for Form {
    fn default() -> Self {
        Self::Packed(Packed::default())
    }
}

impl Form {
    /// The large form of a set. The members must differ.
    pub fn large<'a>(members: impl Iterator<Item = Text<'a>>) -> Self {
        let items = Dense::of_names(members.map(Text::bytes));
        Self::Large(UnalignedBox::new(Large { items, expiries: None }))
    }

    #[inline]
    pub fn items(&self) -> Items<'_> {
        match self {
            Self::Packed(packed) => Items::Packed(packed.iter()),
            Self::Large(dense) => Items::Large(dense.iter()),
        }
    }

    /// A packed collection is a single page.
    pub fn scan(&self, cursor: u64, count: usize) -> (u64, Items<'_>) {
        let Self::Large(dense) = self else { return (0, self.items()) };
        let (next, page) = dense.scan(cursor, count);
        (next, Items::Large(page))
    }

    /// Replaces a packed form that cannot take the next change.
    pub fn rebuild(&mut self, new: Self) -> Undo {
        match std::mem::replace(self, new) {
            Self::Packed(old) => Undo::Rebuilt(old),
            Self::Large(_) => unreachable!("a large collection is never rebuilt"),
        }
    }

    pub fn undo(&mut self, step: Undo, undo_buffer: &UndoBuffer) {
        match (self, step) {
            (form, Undo::Rebuilt(old)) => *form = Self::Packed(old),
            (Self::Packed(packed), Undo::Spliced(splice)) => packed.undo(splice, undo_buffer),
            (Self::Large(large), Undo::Pushed) => {
                let last = large.len() - 1;
                let hash = hash_bytes(large.name(last));
                large.remove(hash, last);
            }
            (Self::Large(large), Undo::Removed(at, pair)) => large.restore(at, pair),
            (Self::Large(dense), Undo::Replaced(at, pair)) => drop(dense.replace(at, pair)),
            _ => unreachable!("a change is undone on the form that it was made to"),
        }
    }

    #[inline]
    pub fn prefetch_buffer(&self) -> bool {
        let Self::Packed(packed) = self else { return false };
        packed.prefetch();
        true
    }

    #[inline]
    pub fn prefetch_item(&self, hash: u64) {
        if let Self::Large(large) = self
            && let Some(at) = large.items.prefetch_item(hash)
            && let Some(expiries) = large.expiries()
        {
            expiries.prefetch(at);
        }
    }

    pub fn encoding(&self) -> &'static str {
        match self {
            Self::Packed(packed) if packed.holds_ascending_ints() => "intset",
            Self::Packed(packed) if packed.holds_triples() => "listpackex",
            Self::Packed(_) => "listpack",
            Self::Large(_) => "hashtable",
        }
    }

    pub fn memory_usage(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.memory_usage(),
            Self::Large(large) => {
                large.memory_usage() + large.expiries().map_or(0, Expiries::memory_usage)
            }
        }
    }
}

impl Large {
    #[inline]
    pub fn expiries(&self) -> Option<&Expiries> {
        self.expiries.as_deref()
    }

    pub fn set_expiry(&mut self, at: usize, expiry: Option<Millis>) {
        if expiry.is_some() || self.expiries.is_some() {
            self.expiries.get_or_insert_default().set(at, expiry);
            self.expiries.take_if(|expiries| expiries.is_spent());
        }
    }

    /// See [`Expiries::take`].
    pub fn take_expiries(&mut self, ranks: Range<usize>) -> Vec<(usize, Millis)> {
        let taken = self.expiries.as_mut().map_or(Vec::new(), |expiries| expiries.take(ranks));
        self.expiries.take_if(|expiries| expiries.is_spent());
        taken
    }

    /// Takes out an item that does not expire, and moves the last one into its place.
    #[inline]
    pub fn remove(&mut self, hash: u64, at: usize) -> Pair {
        let pair = self.items.swap_remove_hashed(hash, at);
        if let Some(expiries) = &mut self.expiries {
            expiries.renumber(self.items.len(), at);
            expiries.truncate(self.items.len());
        }
        pair
    }

    /// Reverses [`Self::remove`].
    fn restore(&mut self, at: usize, pair: Pair) {
        if let Some(expiries) = &mut self.expiries {
            expiries.renumber(at, self.items.len());
        }
        self.items.restore(at, pair);
    }
}

impl Deref for Large {
    type Target = Dense;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.items
    }
}

impl DerefMut for Large {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.items
    }
}
