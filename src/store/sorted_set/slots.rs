//! The members of a large sorted set, each under a number that stays while others come and go.
//!
//! A removal leaves a gap for the next member, since closing it would mean a search in the tree.

use std::ops::{Index, IndexMut};

use super::Item;
use crate::store::dense::{Chunked, Named, Pair};

#[derive(Clone)]
pub struct Slot {
    pub score: f64,
    member: Option<Pair>,
}

impl Slot {
    #[inline]
    pub fn new(member: &[u8], score: f64) -> Self {
        Self { score, member: Some(Pair::new(member, &[])) }
    }

    #[inline]
    pub fn member(&self) -> &[u8] {
        self.member.as_ref().map_or(&[], Pair::name)
    }

    #[inline]
    pub fn item(&self) -> Item<'_> {
        (self.member(), self.score)
    }

    #[inline]
    pub fn is_vacant(&self) -> bool {
        self.member.is_none()
    }

    #[inline]
    fn heap_len(&self) -> usize {
        self.member.as_ref().map_or(0, Pair::memory_usage)
    }
}

#[derive(Clone, Default)]
pub struct Slots {
    all: Chunked<Slot>,
    /// May also hold numbers from `end` up, of slots that were since trimmed.
    vacant: Vec<u32>,
    end: u32,
    heap_bytes: usize,
}

impl Slots {
    /// Every slot's number is below this.
    #[inline]
    pub fn end(&self) -> u32 {
        self.end
    }

    #[inline]
    pub fn add(&mut self, slot: Slot) -> u32 {
        self.heap_bytes += slot.heap_len();
        while let Some(number) = self.vacant.pop() {
            if number < self.end {
                self[number] = slot;
                return number;
            }
        }
        self.all.push(slot);
        self.end = self.end.checked_add(1).expect("memory ends before 2^32 members");
        self.end - 1
    }

    #[inline]
    pub fn vacate(&mut self, number: u32) {
        self.heap_bytes -= self[number].heap_len();
        self[number].member = None;
        self.vacant.push(number);
    }

    /// Gives up the last slot, moving its member to a vacant one. Gives that slot's number.
    pub fn trim(&mut self) -> Option<u32> {
        let last = self.all.pop();
        self.end -= 1;
        if self.vacant.capacity() > 4 * self.end as usize {
            self.vacant.retain(|&number| number < self.end);
            self.vacant.shrink_to_fit();
        }
        self.heap_bytes -= last.heap_len();
        last.member.is_some().then(|| self.add(last))
    }

    pub fn memory_usage(&self) -> usize {
        self.all.capacity() * size_of::<Slot>()
            + self.vacant.capacity() * size_of::<u32>()
            + self.heap_bytes
    }
}

impl Index<u32> for Slots {
    type Output = Slot;

    #[inline]
    fn index(&self, number: u32) -> &Slot {
        self.all.get(number as usize)
    }
}

impl IndexMut<u32> for Slots {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut Slot {
        self.all.get_mut(number as usize)
    }
}
