//! Reads a large sorted set for a snapshot, in order, which is also the quickest order to load.
//!
//! A member that changes is passed over from then on. If it was unread, its old score is kept.

use super::{Direction, Form, Item, SortedSet, Undo, precedes};
use crate::store::chunked::Chunked;
use crate::store::dense::Dense;
use crate::store::pieces::{Output, Piece, Reader, SAME_TYPE};
use crate::store::value::Step;
use crate::store::{Collection, UndoBuffer, ValueRef, Variant};

pub(in crate::store) struct SortedSetReader {
    /// How many of the original members have yet to be written.
    left: usize,
    /// The member and score that the reader has got to.
    last: Option<(Vec<u8>, f64)>,
    /// The members that were added, removed or given another score.
    changed: Dense,
    /// The unread ones among them, by position in `changed`, with their original scores.
    originals: Chunked<(usize, f64)>,
    /// The set as it was when one command replaced it. Later changes do not touch this one.
    replaced: Option<SortedSet>,
    held_bytes: usize,
}

impl SortedSetReader {
    pub fn of(set: &SortedSet) -> Option<Self> {
        let (changed, originals) = Default::default();
        (!set.is_packed()).then(|| Self {
            left: set.len(),
            last: None,
            changed,
            originals,
            replaced: None,
            held_bytes: 0,
        })
    }

    fn last(&self) -> Option<Item<'_>> {
        self.last.as_ref().map(|(member, score)| (&member[..], *score))
    }

    fn keep(&mut self, member: &[u8], old_score: Option<f64>) {
        if self.changed.position(member).is_some() {
            return;
        }
        let is_unread =
            |&score: &f64| self.last().is_none_or(|last| precedes(last, (member, score)));
        if let Some(score) = old_score.filter(is_unread) {
            self.originals.push((self.changed.len(), score));
        }
        // Its place in `changed` takes about as much as that in `originals`.
        self.held_bytes += 2 * size_of::<(usize, f64)>() + member.len();
        self.changed.push((member, &[][..]));
    }
}

impl Reader for SortedSetReader {
    fn read_on(&mut self, value: ValueRef<'_>, out: &mut Output<'_>) -> bool {
        while !self.originals.is_empty() && !out.is_full() {
            let (at, score) = self.originals.pop();
            out.put(Piece::Member(self.changed.name(at), score));
            self.left -= 1;
        }
        let set = self.replaced.as_ref().or(SortedSet::of(value)).expect(SAME_TYPE);
        let Form::Large(large) = &set.0 else { unreachable!("a large form stays large") };
        let start = self.last().map_or(0, |last| large.count_up_to(last));
        let (mut items, mut last) = (set.range(start..set.len(), Direction::Ascending), None);
        while self.left > 0 && !out.is_full() {
            let (member, score) = items.next().expect("an unchanged member is still in the set");
            if self.changed.is_empty() || self.changed.position(member).is_none() {
                out.put(Piece::Member(member, score));
                self.left -= 1;
            }
            // Members lie scattered in memory, so each costs more than its bytes.
            out.skip(1);
            last = Some((member, score));
        }
        if let Some((member, score)) = last {
            self.last = Some((member.to_vec(), score));
        }
        self.left == 0
    }

    fn keep_originals(&mut self, _: ValueRef<'_>, steps: Vec<Step>, undo_buffer: &UndoBuffer) {
        for step in steps {
            let Step::SortedSet(undo) = step else { unreachable!("{SAME_TYPE}") };
            match undo {
                _ if self.replaced.is_some() => return,
                Undo::Added { member } => self.keep(&undo_buffer[member], None),
                Undo::Scored { member, score } => self.keep(&undo_buffer[member], Some(score)),
                Undo::Replaced(old) => {
                    self.held_bytes += old.memory_usage();
                    self.replaced = Some(old);
                }
            }
        }
    }

    fn held_bytes(&self) -> usize {
        self.held_bytes
    }
}
