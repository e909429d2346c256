//! Samples a table's items for eviction, a segment at a time.
//!
//! A segment's items are as good as random ones, and taking the segments in turn looks at every
//! item once in a round. Items with deadlines are found through the lists that expiry keeps, so a
//! few of them among millions cost no search.

use super::{Expiring, Table};

/// A sample ends with the segment in which it has this many items, or has looked at that many.
const ENOUGH_ITEMS: usize = 256;
const ENOUGH_WORK: usize = 4096;

/// A set of segments, by their indexes.
#[derive(Clone, Debug, Default)]
pub(super) struct SegmentSet(Vec<u64>);

impl SegmentSet {
    #[inline]
    pub fn insert(&mut self, index: usize) {
        if index / 64 >= self.0.len() {
            self.0.resize(index / 64 + 1, 0);
        }
        self.0[index / 64] |= 1 << (index % 64);
    }

    fn remove(&mut self, index: usize) {
        self.0[index / 64] &= !(1 << (index % 64));
    }

    fn first_from(&self, index: usize) -> Option<usize> {
        let in_first_word = self.0.get(index / 64)? >> (index % 64);
        if in_first_word != 0 {
            return Some(index + in_first_word.trailing_zeros() as usize);
        }
        let word = (index / 64 + 1..self.0.len()).find(|&word| self.0[word] != 0)?;
        Some(word * 64 + self.0[word].trailing_zeros() as usize)
    }
}

impl<T> Table<T> {
    /// Adds some hundreds of items to `sample`, or all that there are. It starts at the segment
    /// `*next`, and leaves there where to go on.
    pub(in crate::store) fn sample<'a>(&'a self, next: &mut usize, sample: &mut Vec<&'a T>)
    where
        T: Expiring,
    {
        let enough = sample.len() + ENOUGH_ITEMS.min(self.len);
        while sample.len() < enough {
            let index = if *next < self.segments.len() { *next } else { 0 };
            sample.extend(self.segments[index].items.iter().inspect(|item| item.prefetch()));
            *next = index + 1;
        }
    }

    /// Samples only the wanted items that have deadlines. It may add none, if it has spent its
    /// budget on segments that no longer have such items. Later calls skip those segments.
    pub(in crate::store) fn sample_expiring<'a>(
        &'a mut self,
        next: &mut usize,
        sample: &mut Vec<&'a T>,
        is_wanted: impl Fn(&T) -> bool,
    ) where
        T: Expiring,
    {
        self.splits_late = true;
        let (enough, mut work) = (sample.len() + ENOUGH_ITEMS, 0);
        for (mut from, end) in [(*next, usize::MAX), (0, *next)] {
            while sample.len() < enough
                && work < ENOUGH_WORK
                && let Some(index) = self.with_deadlines.first_from(from).filter(|it| *it < end)
            {
                let before = sample.len();
                if let Some(deadlines) = self.deadlines.get_mut(index) {
                    work += deadlines.visit_items(&self.segments[index].items, |item| {
                        sample.extend(is_wanted(item).then_some(item));
                    });
                }
                work += 1;
                if sample.len() == before {
                    self.with_deadlines.remove(index);
                }
                (from, *next) = (index + 1, index + 1);
            }
        }
    }
}
