//! The members of a large sorted set, each under a number that stays while others come and go.
//!
//! A removal leaves a gap for the next member, since closing it would mean a search in the tree.

use super::Item;
use crate::store::pairs::{MAX_IN_SLOT, Pairs, Storable};

/// No member has this score.
const VACANT: f64 = f64::NAN;

#[derive(Clone, Default)]
pub struct Slots {
    /// Each member, with the bytes of its score as the value.
    all: Pairs,
    /// May also hold numbers from `end` up, of slots that were since trimmed.
    vacant: Vec<u32>,
    end: u32,
}

#[inline]
fn read_score(bytes: &[u8]) -> f64 {
    f64::from_ne_bytes(bytes.try_into().expect("the value is a score"))
}

impl Slots {
    /// Every slot's number is below this.
    #[inline]
    pub fn end(&self) -> u32 {
        self.end
    }

    #[inline]
    pub fn member(&self, number: u32) -> &[u8] {
        self.all.get(number as usize).0
    }

    #[inline]
    pub fn item(&self, number: u32) -> Item<'_> {
        let (member, score) = self.all.get(number as usize);
        (member, read_score(score))
    }

    #[inline]
    pub fn score(&self, number: u32) -> f64 {
        self.item(number).1
    }

    #[inline]
    pub fn prefetch(&self, number: u32) {
        self.all.prefetch(number as usize);
    }

    #[inline]
    pub fn is_vacant(&self, number: u32) -> bool {
        self.score(number).is_nan()
    }

    #[inline]
    pub fn set_score(&mut self, number: u32, score: f64) {
        self.all.value_mut(number as usize).copy_from_slice(&score.to_ne_bytes());
    }

    #[inline]
    pub fn add(&mut self, (member, score): Item<'_>) -> u32 {
        self.store((member, &score.to_ne_bytes()[..]))
    }

    #[inline]
    fn store(&mut self, pair: impl Storable) -> u32 {
        while let Some(number) = self.vacant.pop() {
            if number < self.end {
                self.all.replace(number as usize, pair);
                return number;
            }
        }
        self.all.push(pair);
        self.end = self.end.checked_add(1).expect("memory ends before 2^32 members");
        self.end - 1
    }

    #[inline]
    pub fn vacate(&mut self, number: u32) {
        // A short member stays, so that the slots around it keep their width for the next.
        if self.member(number).len() > MAX_IN_SLOT {
            self.all.replace(number as usize, (&[][..], &VACANT.to_ne_bytes()[..]));
        } else {
            self.set_score(number, VACANT);
        }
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
        (!read_score(last.parts().1).is_nan()).then(|| self.store(last))
    }

    pub fn memory_usage(&self) -> usize {
        self.all.memory_usage() + self.vacant.capacity() * size_of::<u32>()
    }
}
