//! A hash table that never rehashes more than one small segment at a time.
//!
//! Some bits of an item's hash are its *position*. Each segment owns an aligned range of
//! positions, found through a directory. A full segment splits in two and sparse neighbours merge,
//! so a position keeps its meaning while the table changes size and can serve as a cursor.

mod bulk;
mod deadlines;
mod sampling;

use super::Millis;
use super::hashing::{Prehash, finish_all};
use super::slab::Slab;
use deadlines::Deadlines;
pub(super) use deadlines::Expiring;
use sampling::SegmentSet;

type HashTable<T> = hashbrown::HashTable<T, Slab>;

const POSITION_BITS: u32 = 22;
const GENERATION_BITS: u32 = 14;
const BUCKET_BITS: u32 = 10;
const SEGMENT_CAPACITY: usize = (1 << BUCKET_BITS) / 8 * 7;

/// Uses the bits that hashbrown does not: it takes the lowest for buckets and the highest for tags.
///
/// Positions are twice as dense at one end as at the other. Evenly filled segments would all split
/// at about the same time, and leave the whole table half empty.
#[inline]
fn position_of(hash: u64) -> u32 {
    const BITS: u32 = 25;
    let even = hash >> 32 & ((1 << BITS) - 1);
    // (2x + x²) / 3 maps 0..1 onto itself, with a slope that doubles on the way.
    let skewed = even * ((2 << BITS) + even) / 3;
    (skewed >> (2 * BITS - POSITION_BITS)) as u32
}

/// Callers hash with [`hash_bytes`](super::hash_bytes), and pass `rehash` to give the first
/// step of that for a stored item.
#[derive(Clone, Debug)]
pub struct Table<T> {
    /// For each prefix of `depth` bits, the index of its segment.
    directory: Vec<u32>,
    depth: u32,
    segments: Vec<Segment<T>>,
    len: usize,
    /// What the segments' items have allocated.
    bucket_bytes: usize,
    /// One for each segment, or none if no item has ever had a deadline.
    deadlines: Vec<Deadlines>,
    /// The segments that may hold an item for [`Self::sample_expiring`].
    with_deadlines: SegmentSet,
    /// Whether segments put off splitting, which trades time for memory. It is set once eviction is
    /// limited to keys with an expiry time, because growing the table would use up the little
    /// memory that is left for those keys.
    splits_late: bool,
    /// No item expires before this time.
    earliest_deadline: Millis,
}

/// How far [`Table::rebuild_from`] has got.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    position: u32,
    bucket: usize,
}

#[derive(Clone, Debug)]
struct Segment<T> {
    items: HashTable<T>,
    start: u32,
    depth: u8,
    /// Changes whenever items move between buckets, so that a scan can tell that its cursor is stale.
    generation: u16,
}

impl<T> Segment<T> {
    fn width(&self) -> u32 {
        1 << (POSITION_BITS - u32::from(self.depth))
    }

    fn next_generation(&self) -> u16 {
        (self.generation + 1) % (1 << GENERATION_BITS)
    }

    /// Empties the segment, leaving room for `capacity` items.
    fn renew(&mut self, capacity: usize) -> HashTable<T> {
        self.generation = self.next_generation();
        std::mem::replace(&mut self.items, HashTable::with_capacity_in(capacity, Slab))
    }

    fn absorb(&mut self, items: HashTable<T>, rehash: impl Fn(&T) -> Prehash) {
        for (item, hash) in with_hashes(items, &rehash) {
            self.items.insert_unique(hash, item, |item| rehash(item).finish());
        }
    }
}

fn with_hashes<T>(
    items: HashTable<T>,
    rehash: impl Fn(&T) -> Prehash,
) -> impl Iterator<Item = (T, u64)> {
    // Reading the names in a short loop of its own lets their cache misses overlap.
    let prehashes: Vec<_> = items.iter().map(rehash).collect();
    let mut hashes = Vec::with_capacity(prehashes.len());
    finish_all(&prehashes, |hash| hashes.push(hash));
    items.into_iter().zip(hashes)
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let items = HashTable::new_in(Slab);
        let whole = Segment { items, start: 0, depth: 0, generation: 0 };
        Self {
            directory: vec![0],
            depth: 0,
            segments: vec![whole],
            len: 0,
            bucket_bytes: 0,
            deadlines: Vec::new(),
            with_deadlines: SegmentSet::default(),
            splits_late: false,
            earliest_deadline: Millis::MAX,
        }
    }
}

impl<T> Table<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn find(&self, hash: u64, is_it: impl FnMut(&T) -> bool) -> Option<&T> {
        self.segments[self.index_at(position_of(hash))].items.find(hash, is_it)
    }

    #[inline]
    pub fn find_mut(&mut self, hash: u64, is_it: impl FnMut(&T) -> bool) -> Option<&mut T> {
        let index = self.index_at(position_of(hash));
        self.segments[index].items.find_mut(hash, is_it)
    }

    /// Adds an item that is not there yet.
    #[inline]
    pub fn insert(&mut self, hash: u64, item: T, rehash: impl Fn(&T) -> Prehash) {
        loop {
            let index = self.index_at(position_of(hash));
            let items = &mut self.segments[index].items;
            if items.len() < items.capacity() {
                items.insert_unique(hash, item, |item| rehash(item).finish());
                self.len += 1;
                return;
            }
            self.make_room(index, &rehash);
        }
    }

    #[inline]
    pub fn remove(
        &mut self,
        hash: u64,
        is_it: impl FnMut(&T) -> bool,
        rehash: impl Fn(&T) -> Prehash,
    ) -> Option<T> {
        let index = self.index_at(position_of(hash));
        let items = &mut self.segments[index].items;
        let (item, _) = items.find_entry(hash, is_it).ok()?.remove();
        self.len -= 1;
        if items.num_buckets() > 16 && items.len() < items.num_buckets() / 8 || items.is_empty() {
            self.shrink(index, &rehash);
        }
        Some(item)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.segments.iter().flat_map(|segment| segment.items.iter())
    }

    /// An item picked nearly evenly.
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<&T> {
        while !self.is_empty() {
            let items = &self.segments[rng.usize(..self.segments.len())].items;
            if let Some(item) = items.get_bucket(rng.usize(..items.num_buckets())) {
                return Some(item);
            }
        }
        None
    }

    /// Visits about `count` items from `cursor` on, and gives the next cursor, or 0 at the end.
    ///
    /// An item that stays from cursor 0 to the end is visited at least once. Cursors stay below
    /// 10^14, so they survive being a Lua number and being printed as one.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a T)) -> u64 {
        let bits = |shift: u32, width: u32| (cursor >> shift) as usize & ((1 << width) - 1);
        let mut position = bits(BUCKET_BITS + GENERATION_BITS, POSITION_BITS) as u32;
        let (generation, mut bucket) = (bits(BUCKET_BITS, GENERATION_BITS), bits(0, BUCKET_BITS));
        let mut left = count.max(1);
        while position < 1 << POSITION_BITS {
            let segment = &self.segments[self.index_at(position)];
            let buckets = segment.items.num_buckets();
            // If the items have moved, the whole segment goes at once, so that a scan always ends.
            let moved = bucket > 0 && usize::from(segment.generation) != generation;
            let may_pause = !moved && buckets <= 1 << BUCKET_BITS;
            for at in if moved { 0 } else { bucket }..buckets {
                let Some(item) = segment.items.get_bucket(at) else { continue };
                if left == 0 && (may_pause || at == 0 && !moved) {
                    let place = u64::from(position) << GENERATION_BITS;
                    return (place | u64::from(segment.generation)) << BUCKET_BITS | at as u64;
                }
                visit(item);
                left = left.saturating_sub(1);
            }
            (position, bucket) = (segment.start + segment.width(), 0);
        }
        0
    }

    /// Lets `visit` change the items of one segment, as long as it gives true, and then moves the
    /// segment to new memory of a fitting size. Gives where to go on, or `None` at the end. Items
    /// may be missed if the table changes between calls.
    pub(super) fn rebuild_from(
        &mut self,
        Place { position, bucket }: Place,
        rehash: impl Fn(&T) -> Prehash,
        mut visit: impl FnMut(&mut T) -> bool,
    ) -> Option<Place>
    where
        T: Expiring,
    {
        let index = self.index_at(position);
        let segment = &mut self.segments[index];
        if bucket == 0 {
            segment.items.iter().for_each(T::prefetch);
        }
        for bucket in bucket..segment.items.num_buckets() {
            if segment.items.get_bucket_mut(bucket).is_some_and(|item| !visit(item)) {
                return Some(Place { position, bucket: bucket + 1 });
            }
        }
        let position = segment.start + segment.width();
        self.shrink(index, &rehash);
        (position < 1 << POSITION_BITS).then_some(Place { position, bucket: 0 })
    }

    /// The bytes that the table itself has allocated.
    pub fn memory_usage(&self) -> usize {
        self.bucket_bytes + size_of_val(&self.directory[..]) + size_of_val(&self.segments[..])
    }

    #[inline]
    fn index_at(&self, position: u32) -> usize {
        self.directory[(position >> (POSITION_BITS - self.depth)) as usize] as usize
    }

    fn point_directory_at(&mut self, index: usize) {
        let (segment, shift) = (&self.segments[index], POSITION_BITS - self.depth);
        let (first, count) = (segment.start >> shift, segment.width() >> shift);
        self.directory[first as usize..][..count as usize].fill(index as u32);
    }

    #[cold]
    fn make_room(&mut self, index: usize, rehash: &impl Fn(&T) -> Prehash) {
        let segment = &mut self.segments[index];
        let len = segment.items.len();
        self.bucket_bytes -= segment.items.allocation_size();
        // Removed items leave marks that take room until their segment is rebuilt.
        let splits_at =
            if self.splits_late { SEGMENT_CAPACITY - 16 } else { SEGMENT_CAPACITY * 3 / 4 };
        if len < splits_at || segment.width() == 1 {
            let most = if len < splits_at { SEGMENT_CAPACITY } else { usize::MAX };
            let items = segment.renew((len + len / 3 + 1).min(most));
            segment.absorb(items, rehash);
            self.bucket_bytes += segment.items.allocation_size();
            return;
        }
        let items = segment.renew(SEGMENT_CAPACITY);
        segment.depth += 1;
        let start = segment.start + segment.width();
        let mut upper = Segment {
            items: HashTable::with_capacity_in(SEGMENT_CAPACITY, Slab),
            start,
            ..*segment
        };
        for (item, hash) in with_hashes(items, rehash) {
            let half = if position_of(hash) < start { &mut *segment } else { &mut upper };
            half.items.insert_unique(hash, item, |item| rehash(item).finish());
        }
        self.bucket_bytes += segment.items.allocation_size() + upper.items.allocation_size();
        if u32::from(upper.depth) > self.depth {
            self.directory = self.directory.iter().flat_map(|&index| [index, index]).collect();
            self.depth += 1;
        }
        self.segments.push(upper);
        if let Some(lower) = self.deadlines.get_mut(index) {
            let upper = lower.split_off(start);
            self.with_deadlines.insert(self.deadlines.len());
            self.deadlines.push(upper);
        }
        self.point_directory_at(self.segments.len() - 1);
    }

    #[cold]
    fn shrink(&mut self, mut index: usize, rehash: &impl Fn(&T) -> Prehash) {
        let mut merged = Vec::new();
        let mut len = self.segments[index].items.len();
        while self.segments[index].depth > 0 {
            let segment = &self.segments[index];
            let other = self.index_at(segment.start ^ segment.width());
            let buddy = &self.segments[other];
            if buddy.depth != segment.depth || len + buddy.items.len() > SEGMENT_CAPACITY / 2 {
                break;
            }
            let buddy = self.segments.swap_remove(other);
            if index == self.segments.len() {
                index = other;
            } else if other < self.segments.len() {
                self.point_directory_at(other);
            }
            if !self.deadlines.is_empty() {
                let of_buddy = self.deadlines.swap_remove(other);
                self.deadlines[index].merge(of_buddy);
                // Both indexes may now stand for other items.
                self.with_deadlines.insert(index);
                self.with_deadlines.insert(other);
            }
            let segment = &mut self.segments[index];
            segment.depth -= 1;
            segment.start = segment.start.min(buddy.start);
            segment.generation = segment.generation.max(buddy.generation);
            len += buddy.items.len();
            merged.push(buddy.items);
            self.point_directory_at(index);
        }
        if self.segments.len() == 1 && self.depth > 0 {
            (self.directory, self.depth) = (vec![0], 0);
            self.segments.shrink_to_fit();
            self.deadlines.shrink_to_fit();
        }
        let segment = &mut self.segments[index];
        if !merged.is_empty() || segment.items.num_buckets() > 16 {
            merged.push(segment.renew((len + len / 2).min(SEGMENT_CAPACITY.max(len))));
            self.bucket_bytes -= merged.iter().map(HashTable::allocation_size).sum::<usize>();
            merged.into_iter().for_each(|items| segment.absorb(items, rehash));
            self.bucket_bytes += segment.items.allocation_size();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::store::hash_bytes;

    fn hash(item: &u32) -> u64 {
        hash_bytes(&item.to_le_bytes())
    }

    fn rehash(item: &u32) -> Prehash {
        Prehash::of(&item.to_le_bytes())
    }

    #[test]
    fn a_scan_misses_nothing_while_the_table_grows_and_shrinks() {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut table, staying) = (Table::default(), 0..3000u32);
        staying.clone().for_each(|item| table.insert(hash(&item), item, rehash));
        let (mut seen, mut cursor, mut passing) = (HashSet::new(), 0, 3000..3000);
        loop {
            cursor = table.scan(cursor, 100, |item| _ = seen.insert(*item));
            assert!(cursor < 100_000_000_000_000);
            if cursor == 0 {
                break;
            }
            let end = passing.end + if rng.bool() { rng.u32(..4000) } else { 0 };
            (passing.end..end).for_each(|item| table.insert(hash(&item), item, rehash));
            let start = if end == passing.end { end } else { passing.start };
            for item in passing.start..start {
                assert_eq!(table.remove(hash(&item), |x| *x == item, rehash), Some(item));
            }
            passing = start..end;
        }
        assert!(staying.clone().all(|item| seen.contains(&item)));
        assert_eq!(table.len(), staying.len() + passing.len());
    }

    #[test]
    fn a_table_built_in_one_step_finds_grows_and_shrinks_like_any_other() {
        for count in [0, 1, 896, 897, 2000, 20_000] {
            let mut table = Table::of_numbers(count as usize, rehash);
            (count..count + 1000).for_each(|item| table.insert(hash(&item), item, rehash));
            for item in 0..count + 1000 {
                assert_eq!(table.remove(hash(&item), |x| *x == item, rehash), Some(item));
            }
            assert!(table.is_empty() && table.memory_usage() < 300, "{}", table.memory_usage());
        }
    }

    #[test]
    fn a_scan_misses_nothing_when_another_table_takes_over() {
        let old = Table::of_numbers(5000, rehash);
        let mut new = Table::of_numbers(2400, rehash);
        new.succeed(&old);
        for count in (1..5000).step_by(97) {
            let mut seen = HashSet::new();
            let cursor = old.scan(0, count, |item| _ = seen.insert(*item));
            assert_eq!(new.scan(cursor, usize::MAX, |item| _ = seen.insert(*item)), 0);
            assert!((0..2400).all(|item| seen.contains(&item)), "after {count}");
        }
    }

    #[test]
    fn a_quiet_scan_honours_the_count_and_repeats_nothing() {
        let mut table = Table::default();
        (0..5000u32).for_each(|item| table.insert(hash(&item), item, rehash));
        let (mut seen, mut cursor) = (Vec::new(), 0);
        for page in 1..=500 {
            cursor = table.scan(cursor, 10, |item| seen.push(*item));
            assert_eq!(seen.len(), page * 10);
        }
        seen.sort_unstable();
        assert_eq!((cursor, seen), (0, (0..5000).collect()));
    }

    #[test]
    fn a_table_that_splits_late_does_not_grow_while_items_come_and_go() {
        let mut table = Table { splits_late: true, ..Table::default() };
        (0..850u32).for_each(|item| table.insert(hash(&item), item, rehash));
        let before = table.memory_usage();
        for item in 0..5000 {
            table.insert(hash(&(item + 850)), item + 850, rehash);
            assert_eq!(table.remove(hash(&item), |x| *x == item, rehash), Some(item));
        }
        assert_eq!(table.memory_usage(), before);
    }

    #[test]
    fn the_count_of_bytes_follows_growing_and_shrinking() {
        let check = |table: &Table<u32>| {
            let sizes = table.segments.iter().map(|segment| segment.items.allocation_size());
            assert_eq!(table.bucket_bytes, sizes.sum::<usize>());
        };
        let mut table = Table::default();
        for item in 0..5000 {
            table.insert(hash(&item), item, rehash);
            check(&table);
        }
        check(&table.clone());
        for item in 0..5000 {
            table.remove(hash(&item), |x| *x == item, rehash);
            check(&table);
        }
    }

    #[test]
    fn an_emptied_table_gives_its_memory_back() {
        let mut table = Table::default();
        (0..30_000u32).for_each(|item| table.insert(hash(&item), item, rehash));
        for item in 0..30_000 {
            assert_eq!(table.remove(hash(&item), |x| *x == item, rehash), Some(item));
        }
        assert!(table.memory_usage() < 300, "{}", table.memory_usage());
    }
}
