//! Finds the items of a table that have expired, at a cost that follows their number.
//!
//! Each segment lists the hashes of the few items that expire soonest, and knows a time before which
//! no other item does. Until that time only the listed items are looked at. Then the whole segment
//! is read to make a new list, which happens once for every few dozen expiry times that pass.

use super::{HashTable, Table, position_of};
use crate::store::Millis;

/// A list that reaches this length is cut back to `LISTED`.
const MAX_LISTED: usize = 64;
const LISTED: usize = 48;

pub(in crate::store) trait Expiring {
    fn deadline(&self) -> Option<Millis>;
    fn hash(&self) -> u64;
    fn prefetch(&self);
}

/// Every item with a deadline is listed with it, or has one that is not before `unlisted`.
#[derive(Clone, Debug)]
pub(super) struct Deadlines {
    /// No item of the segment expires before this time.
    earliest: Millis,
    unlisted: Millis,
    /// Deadlines and hashes. An item may since have gone, or have got another deadline.
    listed: Vec<(Millis, u64)>,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { earliest: Millis::MAX, unlisted: Millis::MAX, listed: Vec::new() }
    }
}

/// `Millis::MAX` means "no deadline", so real deadlines are capped just below it.
const LATEST: Millis = Millis::MAX - 1;

#[inline]
fn deadline_of(item: &impl Expiring) -> Option<Millis> {
    item.deadline().map(|deadline| deadline.min(LATEST))
}

/// Keeps the `LISTED` soonest, and gives the soonest deadline among the rest.
fn keep_soonest<T>(items: &mut Vec<(Millis, T)>) -> Millis {
    if items.len() <= LISTED {
        return Millis::MAX;
    }
    let next = items.select_nth_unstable_by_key(LISTED, |(deadline, _)| *deadline).1.0;
    items.truncate(LISTED);
    next
}

impl Deadlines {
    fn list(&mut self, deadline: Millis, hash: u64) {
        self.earliest = self.earliest.min(deadline);
        self.listed.push((deadline, hash));
        if self.listed.len() >= MAX_LISTED {
            self.unlisted = self.unlisted.min(keep_soonest(&mut self.listed));
        }
    }

    /// Gives away the part that is about positions from `start` on.
    pub fn split_off(&mut self, start: u32) -> Self {
        let upper = self.listed.extract_if(.., |(_, hash)| position_of(*hash) >= start);
        Self { listed: upper.collect(), earliest: self.earliest, unlisted: self.unlisted }
    }

    pub fn merge(&mut self, other: Self) {
        self.earliest = self.earliest.min(other.earliest);
        self.unlisted = self.unlisted.min(other.unlisted);
        other.listed.into_iter().for_each(|(deadline, hash)| self.list(deadline, hash));
    }

    /// `items` are all those that have a deadline.
    fn list_anew<T: Expiring>(&mut self, mut items: Vec<(Millis, &T)>) {
        self.unlisted = keep_soonest(&mut items);
        self.listed = items.iter().map(|(deadline, item)| (*deadline, item.hash())).collect();
    }

    /// Shows `visit` each item that has a deadline, and counts the items looked at.
    pub fn visit_items<'a, T: Expiring>(
        &mut self,
        items: &'a HashTable<T>,
        mut visit: impl FnMut(&'a T),
    ) -> usize {
        if self.unlisted == Millis::MAX {
            self.listed.sort_unstable();
            self.listed.dedup();
            self.listed.iter().flat_map(|&(_, hash)| items.iter_hash(hash)).for_each(T::prefetch);
            let visited = self.listed.len();
            self.listed.retain(|&(deadline, hash)| {
                let found = items.iter_hash(hash).filter(|it| deadline_of(*it) == Some(deadline));
                found.map(&mut visit).count() > 0
            });
            self.listed.shrink_to(self.listed.len() * 2);
            return visited;
        }
        items.iter().for_each(T::prefetch);
        let found: Vec<_> = items.iter().filter_map(|it| Some((deadline_of(it)?, it))).collect();
        found.iter().for_each(|(_, item)| visit(item));
        // With all of them listed, the next visit need not read the others.
        if found.len() <= LISTED {
            self.list_anew(found);
        }
        items.len()
    }

    /// Shows `expired` each item whose deadline is before `now`, and counts the items looked at.
    fn take_expired<T: Expiring>(
        &mut self,
        items: &HashTable<T>,
        now: Millis,
        mut expired: impl FnMut(&T, u64),
    ) -> usize {
        let is_expired = |item: &T| item.deadline().is_some_and(|deadline| deadline < now);
        let visited = if self.unlisted < now {
            items.iter().for_each(T::prefetch);
            let mut later = Vec::new();
            for item in items {
                match deadline_of(item) {
                    Some(deadline) if deadline < now => expired(item, item.hash()),
                    Some(deadline) => later.push((deadline, item)),
                    None => {}
                }
            }
            self.list_anew(later);
            items.len()
        } else {
            let due = self.listed.extract_if(.., |(deadline, _)| *deadline < now);
            let mut due: Vec<u64> = due.map(|(_, hash)| hash).collect();
            due.sort_unstable();
            due.dedup();
            due.iter().flat_map(|&hash| items.iter_hash(hash)).for_each(T::prefetch);
            for &hash in &due {
                let found = items.iter_hash(hash).filter(|it| is_expired(it) && it.hash() == hash);
                found.for_each(|item| expired(item, hash));
            }
            self.listed.shrink_to(self.listed.len() * 4);
            due.len()
        };
        self.earliest = self.listed.iter().fold(self.unlisted, |min, (time, _)| min.min(*time));
        visited
    }
}

impl<T> Table<T> {
    /// Notes that the item with this hash expires at `deadline`.
    #[inline]
    pub(in crate::store) fn note_deadline(&mut self, hash: u64, deadline: Millis) {
        if self.deadlines.is_empty() {
            self.deadlines.resize_with(self.segments.len(), Deadlines::default);
        }
        self.earliest_deadline = self.earliest_deadline.min(deadline);
        let (index, deadline) = (self.index_at(position_of(hash)), deadline.min(LATEST));
        self.with_deadlines.insert(index);
        if deadline < self.deadlines[index].unlisted {
            self.deadlines[index].list(deadline, hash);
        }
    }

    /// False means that no item's deadline is before `now`.
    #[inline]
    pub(in crate::store) fn may_have_expired(&self, now: Millis) -> bool {
        self.earliest_deadline < now
    }

    /// Finds the first segment from `*next` on that may have expired items, and shows each of those
    /// to `expired`, with its hash. The caller must remove them. Gives the number of items looked
    /// at, or `None` if no such segment is left.
    pub(in crate::store) fn sweep(
        &mut self,
        next: &mut usize,
        now: Millis,
        expired: impl FnMut(&T, u64),
    ) -> Option<usize>
    where
        T: Expiring,
    {
        if !self.may_have_expired(now) {
            return None;
        }
        while let Some(deadlines) = self.deadlines.get_mut(*next) {
            *next += 1;
            if deadlines.earliest < now {
                return Some(deadlines.take_expired(&self.segments[*next - 1].items, now, expired));
            }
        }
        self.earliest_deadline =
            self.deadlines.iter().fold(Millis::MAX, |min, it| min.min(it.earliest));
        None
    }
}
