//! A large sorted set: members in numbered slots, which a table finds by name and a tree by order.

use std::hint::black_box;
use std::ops::Range;

use super::slots::Slots;
use super::tree::{Key, Node};
use super::{Direction, Item, Scores};
use crate::store::hashing::{Prehash, hash_ahead};
use crate::store::prefetch::is_worth_looking_ahead;
use crate::store::{Table, hash_bytes};

/// Slots are given back once more than half, and this many more, are vacant.
const SPARE_SLOTS: usize = 32;

#[derive(Clone, Default)]
pub struct Large {
    slots: Slots,
    by_name: Table<u32>,
    by_order: Node,
}

/// Whether a key sorts before the member that is or was in `slot`. Only ties read members.
#[inline]
fn is_before<'a>(slots: &'a Slots, slot: u32, (member, score): Item<'a>) -> impl Fn(Key) -> bool {
    move |key| {
        if key.score == score {
            key.slot != slot && sorts_before(slots.member(key.slot), member)
        } else {
            key.score < score
        }
    }
}

/// The same as `<`, with no loop or call for most names, since rankings are full of ties.
#[inline]
fn sorts_before(name: &[u8], other: &[u8]) -> bool {
    let (head, other_head) = (head_of(name), head_of(other));
    if head == other_head { name < other } else { head < other_head }
}

/// The first eight bytes, padded with zeros, as a number that sorts as they do.
#[inline]
fn head_of(name: &[u8]) -> u64 {
    if let Some(word) = name.first_chunk() {
        u64::from_be_bytes(*word)
    } else if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
        let half = |bytes: &[u8; 4]| u64::from(u32::from_be_bytes(*bytes));
        half(first) << 32 | half(last) << (64 - 8 * name.len())
    } else {
        name.iter().zip([56, 48, 40]).map(|(&byte, shift)| u64::from(byte) << shift).sum()
    }
}

#[inline]
fn rehash(slots: &Slots) -> impl Fn(&u32) -> Prehash {
    |&slot| Prehash::of(slots.member(slot))
}

impl Large {
    /// The members must differ, and come in the set's order.
    pub fn of_ordered(items: impl Iterator<Item = (impl AsRef<[u8]>, f64)>) -> Self {
        let mut slots = Slots::default();
        let add = |(member, score): (_, f64)| Key {
            score,
            slot: slots.add((AsRef::as_ref(&member), score)),
        };
        let keys = Vec::from_iter(items.map(add));
        let by_name = Table::of_numbers(keys.len(), rehash(&slots));
        Self { slots, by_name, by_order: Node::of_ordered(keys) }
    }

    /// A copy that lacks these ranks, and can take this set's place in the middle of a scan.
    pub fn without_ranks(&self, ranks: Range<usize>) -> Self {
        let ascending = |ranks| {
            let mut items = self.range(ranks);
            std::iter::from_fn(move || items.step(Direction::Ascending))
        };
        let mut rest =
            Self::of_ordered(ascending(0..ranks.start).chain(ascending(ranks.end..self.len())));
        rest.by_name.succeed(&self.by_name);
        rest
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn memory_usage(&self) -> usize {
        size_of::<Self>()
            + self.slots.memory_usage()
            + self.by_name.memory_usage()
            + self.by_order.memory_usage()
    }

    #[inline]
    fn find(&self, hash: u64, member: &[u8]) -> Option<u32> {
        self.by_name.find(hash, |&slot| self.slots.member(slot) == member).copied()
    }

    #[inline]
    pub fn prefetch_item(&self, hash: u64) {
        self.by_name.find(hash, |_| true).into_iter().for_each(|&slot| self.slots.prefetch(slot));
    }

    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        self.find(hash_bytes(member), member).map(|slot| self.slots.score(slot))
    }

    /// A random item of a set that has some, and its slot. Few draws find a vacant one.
    pub fn draw(&self, rng: &mut fastrand::Rng) -> (usize, Item<'_>) {
        loop {
            let number = rng.u32(..self.slots.end());
            if !self.slots.is_vacant(number) {
                return (number as usize, self.slots.item(number));
            }
        }
    }

    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let slot = self.find(hash_bytes(member), member)?;
        let score = self.slots.score(slot);
        Some((self.by_order.count_before(is_before(&self.slots, slot, (member, score))), score))
    }

    #[inline]
    pub fn count_scores(&self, is_below: impl Fn(f64) -> bool) -> usize {
        self.by_order.count_before(|key| is_below(key.score))
    }

    /// Counts the items that do not sort after this one, which need not be in the set.
    pub fn count_up_to(&self, (member, score): Item<'_>) -> usize {
        let is_not_after = |key: Key| self.slots.member(key.slot) <= member;
        self.by_order
            .count_before(|key| key.score < score || key.score == score && is_not_after(key))
    }

    pub fn count_members(&self, is_below: impl Fn(&[u8]) -> bool) -> usize {
        self.by_order.count_before(|key| is_below(self.slots.member(key.slot)))
    }

    #[inline]
    pub fn range(&self, ranks: Range<usize>) -> Items<'_> {
        Items { set: self, ranks, leaf: &[] }
    }

    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Item<'a>)) -> u64 {
        self.by_name.scan(cursor, count, |&slot| visit(self.slots.item(slot)))
    }

    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Scores {
        let hash = hash_bytes(member);
        let found = self.find(hash, member).map(|slot| (slot, self.slots.score(slot)));
        let old = found.map(|(_, score)| score);
        let Some(score) = decide(old) else { return (old, None) };
        let slot = match found {
            Some((slot, old)) => {
                self.by_order.remove(slot, is_before(&self.slots, slot, (member, old)));
                self.slots.set_score(slot, score);
                slot
            }
            None => self.add_by_name(hash, (member, score)),
        };
        self.by_order.insert(Key { score, slot }, is_before(&self.slots, slot, (member, score)));
        (old, Some(score))
    }

    #[inline]
    fn add_by_name(&mut self, hash: u64, item: Item<'_>) -> u32 {
        let slot = self.slots.add(item);
        self.by_name.insert(hash, slot, rehash(&self.slots));
        slot
    }

    pub fn remove(&mut self, member: &[u8]) -> Option<f64> {
        let is_it = |&slot: &u32| self.slots.member(slot) == member;
        let slot = self.by_name.remove(hash_bytes(member), is_it, rehash(&self.slots))?;
        let score = self.slots.score(slot);
        self.by_order.remove(slot, is_before(&self.slots, slot, (member, score)));
        self.slots.vacate(slot);
        self.compact();
        Some(score)
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>, mut removed: impl FnMut(Item<'_>)) {
        let Self { slots, by_name, by_order } = self;
        by_order.remove_ranks(ranks, |keys| {
            if is_worth_looking_ahead(keys.len(), by_name.len()) {
                keys.iter().for_each(|key| slots.prefetch(key.slot));
                let load_bucket = |hash| _ = black_box(by_name.find(hash, |_| true).copied());
                hash_ahead(keys.iter().map(|key| slots.member(key.slot)), load_bucket);
            }
            for &Key { slot, .. } in keys {
                let item = slots.item(slot);
                removed(item);
                by_name.remove(hash_bytes(item.0), |&other| other == slot, rehash(slots));
                slots.vacate(slot);
            }
        });
        self.compact();
    }

    /// Renumbers at most two members for each one that was removed.
    #[inline]
    fn compact(&mut self) {
        while self.slots.end() as usize > 2 * self.len() + SPARE_SLOTS {
            let Some(new) = self.slots.trim() else { continue };
            let (old, item) = (self.slots.end(), self.slots.item(new));
            let named = self.by_name.find_mut(hash_bytes(item.0), |&slot| slot == old);
            *named.expect("every member is in the table") = new;
            self.by_order.set_slot(new, is_before(&self.slots, old, item));
        }
    }
}

/// Makes a set of items that come in any order. It is quickest if that is the set's or its reverse.
#[derive(Default)]
pub struct Builder {
    /// It has no tree yet.
    set: Large,
    keys: Vec<Key>,
}

impl Builder {
    /// False means that the member was there, and nothing has changed.
    pub fn insert(&mut self, member: &[u8], score: f64) -> bool {
        let hash = hash_bytes(member);
        let is_new = self.set.find(hash, member).is_none();
        if is_new {
            self.keys.push(Key { score, slot: self.set.add_by_name(hash, (member, score)) });
        }
        is_new
    }

    pub(super) fn finish(mut self) -> Large {
        let member = |key: &Key| self.set.slots.member(key.slot);
        self.keys.sort_unstable_by(|key, other| {
            let by_score = { key.score }.partial_cmp(&{ other.score }).expect("no score is NaN");
            by_score.then_with(|| member(key).cmp(member(other)))
        });
        Large { by_order: Node::of_ordered(self.keys), ..self.set }
    }
}

/// Walks in one direction, and goes down the tree once for each leaf.
pub struct Items<'a> {
    set: &'a Large,
    ranks: Range<usize>,
    leaf: &'a [Key],
}

impl<'a> Items<'a> {
    #[inline]
    pub fn remaining(&self) -> usize {
        self.ranks.len()
    }

    pub fn pass(&mut self, count: usize, direction: Direction) {
        let count = count.min(self.ranks.len());
        match direction {
            Direction::Ascending => self.ranks.start += count,
            Direction::Descending => self.ranks.end -= count,
        }
        self.leaf = &[];
    }

    /// Members lie in the order in which they were added, so each would be a cache miss of its own.
    #[inline(never)]
    fn load_members(&self, ascends: bool) {
        let unwanted = self.leaf.len().saturating_sub(self.ranks.len() + 1);
        let keys = self.leaf.iter().skip(if ascends { 0 } else { unwanted });
        keys.take(self.leaf.len() - unwanted).for_each(|key| self.set.slots.prefetch(key.slot));
    }

    #[inline]
    pub fn step(&mut self, direction: Direction) -> Option<Item<'a>> {
        let ascends = direction == Direction::Ascending;
        let rank = if ascends { self.ranks.next() } else { self.ranks.next_back() }?;
        if self.leaf.is_empty() {
            let (keys, at) = self.set.by_order.leaf_at(rank);
            self.leaf = if ascends { &keys[at..] } else { &keys[..=at] };
            if is_worth_looking_ahead(self.ranks.len(), self.set.len()) {
                self.load_members(ascends);
            }
        }
        let key = if ascends { self.leaf.split_off_first() } else { self.leaf.split_off_last() }?;
        Some((self.set.slots.member(key.slot), key.score))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_every_length_sort_by_their_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut name = || Vec::from_iter((0..rng.usize(..11)).map(|_| [0, 1, 255][rng.usize(..3)]));
        for _ in 0..20_000 {
            let (start, ends) = (name(), [name(), name()]);
            let [one, other] = ends.map(|end| [&start[..], &end[..end.len() / 3]].concat());
            assert_eq!(sorts_before(&one, &other), one < other, "{one:?} {other:?}");
        }
    }
}
