//! Sorted sets: members in the order of their scores, and of their bytes where scores tie.
//!
//! Every range, by score or by member, is first turned into a range of ranks.

mod edit;
mod large;
mod reader;
mod slots;
mod small;
#[cfg(test)]
mod tests;
pub(super) mod tree;

use std::ops::Range;

pub use large::Builder;
use large::Large;
pub(super) use reader::SortedSetReader;
use small::Small;

use super::unaligned::UnalignedBox;
use super::{Collection, UndoBuffer, UndoBytes};

/// A member and its score, which is never NaN.
pub type Item<'a> = (&'a [u8], f64);

#[derive(Clone)]
pub struct SortedSet(Form);

#[derive(Clone)]
enum Form {
    Small(Small),
    Large(UnalignedBox<Large>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

/// Whether `item` sorts before `other`.
#[inline]
pub fn precedes(item: Item<'_>, other: Item<'_>) -> bool {
    item.1 < other.1 || item.1 == other.1 && item.0 < other.0
}

fn fits_small_form(count: usize, max_len: usize) -> bool {
    count <= small::MAX_ITEMS && max_len <= small::MAX_MEMBER_LEN
}

/// The score that was there, and the one that took its place, if any did.
type Scores = (Option<f64>, Option<f64>);

impl Default for SortedSet {
    fn default() -> Self {
        Self(Form::Small(Small::default()))
    }
}

impl SortedSet {
    #[inline]
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        match &self.0 {
            Form::Small(small) => small.find(member).map(|(_, score)| score),
            Form::Large(large) => large.score(member),
        }
    }

    /// How many members come before this one, and its score.
    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        match &self.0 {
            Form::Small(small) => small.find(member),
            Form::Large(large) => large.rank(member),
        }
    }

    /// Counts the lowest scores for which `is_below` holds.
    #[inline]
    pub fn count_scores(&self, is_below: impl Fn(f64) -> bool) -> usize {
        match &self.0 {
            Form::Small(small) => small.iter().take_while(|item| is_below(item.1)).count(),
            Form::Large(large) => large.count_scores(is_below),
        }
    }

    /// Counts the first members for which `is_below` holds. It has a meaning only if all scores tie.
    pub fn count_members(&self, is_below: impl Fn(&[u8]) -> bool) -> usize {
        match &self.0 {
            Form::Small(small) => small.iter().take_while(|item| is_below(item.0)).count(),
            Form::Large(large) => large.count_members(is_below),
        }
    }

    /// The items of `ranks`, which must exist.
    #[inline]
    pub fn range(&self, ranks: Range<usize>, direction: Direction) -> Items<'_> {
        let cursor = match &self.0 {
            Form::Small(small) => Cursor::Small(small.range(ranks)),
            Form::Large(large) => Cursor::Large(large.range(ranks)),
        };
        Items { cursor, direction }
    }

    /// Every item, from the lowest score up.
    pub fn iter(&self) -> Items<'_> {
        self.range(0..self.len(), Direction::Ascending)
    }

    /// A random item, with a number that no other has. The set must not be empty.
    pub fn draw(&self, rng: &mut fastrand::Rng) -> (usize, Item<'_>) {
        match &self.0 {
            Form::Small(small) => {
                let at = rng.usize(..self.len());
                (at, small.iter().nth(at).expect("the position is below the length"))
            }
            Form::Large(large) => large.draw(rng),
        }
    }

    /// Whether skipping items takes a step for each.
    pub fn is_packed(&self) -> bool {
        matches!(self.0, Form::Small(_))
    }

    /// See [`Table::scan`](super::Table::scan). A small set is one page.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, visit: impl FnMut(Item<'a>)) -> u64 {
        match &self.0 {
            Form::Small(small) => {
                small.iter().for_each(visit);
                0
            }
            Form::Large(large) => large.scan(cursor, count, visit),
        }
    }

    /// Makes the small form in one step, if the items fit it. Their members must differ.
    pub fn packed(items: &mut [Item<'_>]) -> Option<Self> {
        Small::of(items).map(|small| Self(Form::Small(small)))
    }

    /// An empty set in the form that `count` members need.
    pub fn with_room_for(count: usize) -> Self {
        if fits_small_form(count, 0) { Self::default() } else { Self::of_large(Large::default()) }
    }

    /// The members must differ, and come in the set's order. The longest has `max_len` bytes.
    pub fn of_ordered(
        items: impl ExactSizeIterator<Item = (impl AsRef<[u8]>, f64)>,
        max_len: usize,
    ) -> Self {
        match fits_small_form(items.len(), max_len) {
            true => Self::default().with(items),
            false => Self::of_large(Large::of_ordered(items)),
        }
    }

    /// Adds items to a set that is being built.
    pub fn with(mut self, items: impl IntoIterator<Item = (impl AsRef<[u8]>, f64)>) -> Self {
        items.into_iter().for_each(|(member, score)| _ = self.insert(member.as_ref(), score));
        self
    }

    /// Gives a member a score in a set that is being built, and says whether the member is new.
    pub fn insert(&mut self, member: &[u8], score: f64) -> bool {
        if self.is_outgrown_by(member) {
            self.grow();
        }
        self.update(member, |_| Some(score)).0.is_none()
    }

    /// Whether `member` is new and adding it needs the large form first.
    #[inline]
    fn is_outgrown_by(&self, member: &[u8]) -> bool {
        matches!(&self.0, Form::Small(small) if !small.has_room_for(member))
    }

    /// Takes the large form, and gives back the small one.
    #[cold]
    fn grow(&mut self) -> Self {
        let large = Self::of_large(Large::of_ordered(self.iter()));
        std::mem::replace(self, large)
    }

    fn of_large(large: Large) -> Self {
        Self(Form::Large(UnalignedBox::new(large)))
    }

    /// A copy that lacks these ranks, if making it is quicker than removing them.
    #[inline]
    fn remainder(&self, ranks: Range<usize>) -> Option<Self> {
        const MANY: usize = 64;
        match &self.0 {
            _ if ranks.len() == self.len() => Some(Self::default()),
            Form::Large(large) if ranks.len() >= MANY.max(large.len() * 2 / 5) => {
                Some(Self::of_large(large.without_ranks(ranks)))
            }
            _ => None,
        }
    }

    /// Lets `decide` turn the member's score into another, with one search. There must be room.
    #[inline]
    fn update(&mut self, member: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) -> Scores {
        let decide = |old| decide(old).filter(|&new| Some(new) != old);
        match &mut self.0 {
            // As in Redis, only the large form keeps the sign of -0. Adding zero drops it.
            Form::Small(small) => small.update(member, |old| decide(old).map(|new| new + 0.0)),
            Form::Large(large) => large.update(member, decide),
        }
    }

    #[inline]
    fn remove(&mut self, member: &[u8]) -> Option<f64> {
        match &mut self.0 {
            Form::Small(small) => {
                let (rank, score) = small.find(member)?;
                small.remove_ranks(rank..rank + 1);
                Some(score)
            }
            Form::Large(large) => large.remove(member),
        }
    }

    #[inline]
    fn remove_ranks(&mut self, ranks: Range<usize>, removed: impl FnMut(Item<'_>)) {
        match &mut self.0 {
            Form::Small(small) => {
                small.range(ranks.clone()).for_each(removed);
                small.remove_ranks(ranks);
            }
            Form::Large(large) => large.remove_ranks(ranks, removed),
        }
    }
}

impl From<Builder> for SortedSet {
    fn from(builder: Builder) -> Self {
        Self::of_large(builder.finish())
    }
}

/// Of a member that is repeated, the last score stays.
impl<M: AsRef<[u8]>> FromIterator<(M, f64)> for SortedSet {
    fn from_iter<I: IntoIterator<Item = (M, f64)>>(items: I) -> Self {
        let items = items.into_iter();
        Self::with_room_for(items.size_hint().0).with(items)
    }
}

pub enum Undo {
    Added {
        member: UndoBytes,
    },
    /// The member had this score before it was removed or given another.
    Scored {
        member: UndoBytes,
        score: f64,
    },
    /// The set lost all or much of itself at once, or left its small form.
    Replaced(SortedSet),
}

impl Collection for SortedSet {
    type Undo = Undo;

    fn undo(&mut self, step: Undo, undo_buffer: &UndoBuffer) {
        match step {
            Undo::Added { member } => _ = self.remove(&undo_buffer[member]),
            Undo::Scored { member, score } => {
                _ = self.update(&undo_buffer[member], |_| Some(score))
            }
            Undo::Replaced(old) => *self = old,
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match &self.0 {
            Form::Small(small) => small.len(),
            Form::Large(large) => large.len(),
        }
    }

    #[inline]
    fn prefetch_buffer(&self) -> bool {
        let Form::Small(small) = &self.0 else { return false };
        small.prefetch();
        true
    }

    #[inline]
    fn prefetch_item(&self, hash: u64) {
        if let Form::Large(large) = &self.0 {
            large.prefetch_item(hash);
        }
    }

    fn encoding(&self) -> &'static str {
        match self.0 {
            Form::Small(_) => "listpack",
            Form::Large(_) => "skiplist",
        }
    }

    fn memory_usage(&self) -> usize {
        match &self.0 {
            Form::Small(small) => small.memory_usage(),
            Form::Large(large) => large.memory_usage(),
        }
    }
}

pub struct Items<'a> {
    cursor: Cursor<'a>,
    direction: Direction,
}

enum Cursor<'a> {
    Small(small::Items<'a>),
    Large(large::Items<'a>),
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    #[inline]
    fn next(&mut self) -> Option<Item<'a>> {
        match (&mut self.cursor, self.direction) {
            (Cursor::Small(items), Direction::Ascending) => items.next(),
            (Cursor::Small(items), Direction::Descending) => items.next_back(),
            (Cursor::Large(items), direction) => items.step(direction),
        }
    }

    fn nth(&mut self, count: usize) -> Option<Item<'a>> {
        match &mut self.cursor {
            Cursor::Large(items) => items.pass(count, self.direction),
            Cursor::Small(_) => (0..count.min(self.len())).for_each(|_| _ = self.next()),
        }
        self.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = match &self.cursor {
            Cursor::Small(items) => items.remaining(),
            Cursor::Large(items) => items.remaining(),
        };
        (len, Some(len))
    }
}

impl ExactSizeIterator for Items<'_> {}
