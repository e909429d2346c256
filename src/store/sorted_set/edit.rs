//! The primitive changes to a sorted set.

use std::mem;
use std::ops::Range;

use super::{Direction, Item, SortedSet, Undo, small};
use crate::resp::number::{format_double, format_int};
use crate::store::{Collection, Edit, Effects};

impl Edit<'_, SortedSet> {
    /// Call before giving scores to `count` members. As in Redis, more than the small form holds
    /// make the set take the large one at once, even if few of them turn out to be new.
    #[inline]
    pub fn expect_members(&mut self, count: usize) {
        if count > small::MAX_ITEMS && self.is_packed() {
            let small = self.value.grow();
            if !small.is_empty() {
                self.record_unobserved(Undo::Replaced(small));
                self.count_changes(0);
            }
        }
    }

    /// Lets `decide` turn the member's score, if it has one, into the score that it should have.
    /// `None` and the same score change nothing. Says whether anything changed.
    #[inline]
    pub fn update(
        &mut self,
        member: &[u8],
        mut decide: impl FnMut(Option<f64>) -> Option<f64>,
    ) -> bool {
        if self.value.is_outgrown_by(member) {
            if decide(None).is_none() {
                return false;
            }
            let small = self.value.grow();
            self.record(Undo::Replaced(small));
        }
        let (old, Some(new)) = self.value.update(member, decide) else { return false };
        self.count_changes(1);
        let (copy, key) = (self.copy_for_undo(member), self.key);
        self.record(match old {
            Some(score) => Undo::Scored { member: copy, score },
            None => Undo::Added { member: copy },
        });
        if let Some(effects) = self.effects() {
            effects.extend("ZADD", key, &[&format_double(new), member]);
        }
        true
    }

    /// Says whether the member was there.
    #[inline]
    pub fn remove(&mut self, member: &[u8]) -> bool {
        let Some(score) = self.value.remove(member) else { return false };
        self.record_removal((member, score));
        self.count_changes(1);
        let key = self.key;
        if let Some(effects) = self.effects() {
            effects.extend("ZREM", key, &[member]);
        }
        true
    }

    /// Removes the items of `ranks`, which must exist.
    #[inline]
    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        let [first, last] = [ranks.start as i64, ranks.end as i64 - 1];
        self.cut(ranks, |_, key, effects| {
            effects.command(&[b"ZREMRANGEBYRANK", key, &format_int(first), &format_int(last)]);
        });
    }

    /// The same for items that a client was given, whose effect names them.
    #[inline]
    pub fn pop_ranks(&mut self, ranks: Range<usize>) {
        self.cut(ranks.clone(), |set, key, effects| {
            let items = set.range(ranks, Direction::Ascending);
            items.for_each(|(member, _)| effects.extend("ZREM", key, &[member]));
        });
    }

    #[inline]
    fn cut(&mut self, ranks: Range<usize>, describe: impl FnOnce(&SortedSet, &[u8], &mut Effects)) {
        self.count_changes(ranks.len());
        if ranks.is_empty() {
            return;
        }
        // Held apart, the set can lend its members to the journal.
        let (mut set, key) = (mem::take(self.value), self.key);
        if let Some(effects) = self.effects() {
            describe(&set, key, effects);
        }
        if let Some(remainder) = set.remainder(ranks.clone()) {
            *self.value = remainder;
            return self.record(Undo::Replaced(set));
        }
        set.remove_ranks(ranks, |item| self.record_removal(item));
        *self.value = set;
    }

    #[inline]
    fn record_removal(&mut self, (member, score): Item<'_>) {
        let member = self.copy_for_undo(member);
        self.record(Undo::Scored { member, score });
    }
}
