//! Builds an index in one step, so that nothing is hashed twice and no segment has to split.

use super::{HashTable, SEGMENT_CAPACITY, Segment, Table, position_of};
use crate::store::hashing::{Prehash, finish_all};
use crate::store::slab::Slab;

struct Hashed {
    hash: u64,
    position: u32,
    number: u32,
}

impl Table<u32> {
    /// The numbers below `count`, whose names must differ.
    pub(in crate::store) fn of_numbers(count: usize, rehash: impl Fn(&u32) -> Prehash) -> Self {
        let numbers = 0..u32::try_from(count).expect("memory runs out before 4 billion items");
        let mut hashed = Vec::with_capacity(count);
        let prehashes = Vec::from_iter(numbers.map(|number| rehash(&number)));
        finish_all(&prehashes, |hash| {
            hashed.push(Hashed { hash, position: position_of(hash), number: hashed.len() as u32 })
        });
        drop(prehashes);

        let mut table = Self { len: count, ..Self::default() };
        let whole = table.segments.pop().expect("a new table has one segment");
        table.fill(whole, &mut hashed, &rehash);
        table.directory = vec![0; 1 << table.depth];
        (0..table.segments.len()).for_each(|index| table.point_directory_at(index));
        table
    }

    /// Adds an empty segment with these items, or its halves if they do not fit.
    fn fill(
        &mut self,
        mut segment: Segment<u32>,
        hashed: &mut [Hashed],
        rehash: &impl Fn(&u32) -> Prehash,
    ) {
        if hashed.len() > SEGMENT_CAPACITY && segment.width() > 1 {
            segment.depth += 1;
            let upper = Segment { start: segment.start + segment.width(), ..segment.clone() };
            let (below, above) = split_at_position(hashed, upper.start);
            self.fill(segment, below, rehash);
            return self.fill(upper, above, rehash);
        }
        segment.items = HashTable::with_capacity_in(hashed.len(), Slab);
        for &Hashed { hash, number, .. } in &*hashed {
            segment.items.insert_unique(hash, number, |number| rehash(number).finish());
        }
        self.bucket_bytes += segment.items.allocation_size();
        self.depth = self.depth.max(segment.depth.into());
        self.segments.push(segment);
    }

    /// Lets a scan of `old` go on in this table, which takes its place.
    pub(in crate::store) fn succeed(&mut self, old: &Self) {
        let newest = old.segments.iter().max_by_key(|segment| segment.generation);
        let generation = newest.map_or(0, Segment::next_generation);
        self.segments.iter_mut().for_each(|segment| segment.generation = generation);
    }
}

fn split_at_position(hashed: &mut [Hashed], position: u32) -> (&mut [Hashed], &mut [Hashed]) {
    let mut below = 0;
    // It swaps every item, since a branch on a hash would be guessed wrong half the time.
    for at in 0..hashed.len() {
        let is_below = hashed[at].position < position;
        hashed.swap(at, below);
        below += usize::from(is_below);
    }
    hashed.split_at_mut(below)
}
