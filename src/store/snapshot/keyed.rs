//! Reads a large hash or set for a snapshot, by position in its dense array.
//!
//! A write copies nothing: the reader takes over the item that was replaced or removed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::store::chunked::Chunked;
use crate::store::keyed::{Form, Large, Undo};
use crate::store::pairs::{Pair, Storable};
use crate::store::pieces::{Output, Piece, Reader, SAME_TYPE};
use crate::store::value::Step;
use crate::store::{Millis, Text, UndoBuffer, ValueRef, hash};

#[derive(Default)]
pub(super) struct KeyedReader {
    /// The number of items now.
    len: usize,
    /// The positions that hold an original item which has not been read, but for `exceptions`.
    unread: Range<usize>,
    /// Positions within `unread` that hold no such item, and positions below it that do.
    exceptions: BTreeSet<usize>,
    /// Unread items that have left the collection, with their expiry times.
    removed: Chunked<(Pair, Option<Millis>)>,
    removed_bytes: usize,
    /// `None` for a collection in which nothing was to expire.
    soonest_expiry: Option<Millis>,
    /// The original expiry times of the unread items whose times may have changed, by position.
    original_expiries: BTreeMap<usize, Option<Millis>>,
    /// The item whose long value has been written in part, its time, and the length of that part.
    current: Option<Item>,
    current_expiry: Option<Millis>,
    copied: usize,
}

enum Item {
    At(usize),
    Removed(Pair),
}

fn dense_of(value: ValueRef<'_>) -> Option<&Large> {
    let form = match value {
        ValueRef::Hash(hash) => hash.form(),
        ValueRef::Set(set) => set.form(),
        _ => return None,
    };
    if let Form::Large(dense) = form { Some(dense) } else { None }
}

fn size_of_pair(pair: &Pair) -> usize {
    size_of::<(Pair, Option<Millis>)>() + pair.memory_usage()
}

impl KeyedReader {
    pub fn of(value: ValueRef<'_>) -> Option<Self> {
        let large = dense_of(value)?;
        let soonest_expiry = large.expiries().and_then(|all| all.nth(0)).map(|(time, _)| time);
        Some(Self { len: large.len(), unread: 0..large.len(), soonest_expiry, ..Self::default() })
    }

    fn is_unread(&self, at: usize) -> bool {
        self.unread.contains(&at) != self.exceptions.contains(&at)
    }

    /// Says whether the item at a position is one to be read, and gives what was true before.
    fn set_unread(&mut self, at: usize, is_unread: bool) -> bool {
        let is_within = self.unread.contains(&at);
        let was_exception = match is_unread == is_within {
            true => self.exceptions.remove(&at),
            false => !self.exceptions.insert(at),
        };
        is_within != was_exception
    }

    fn is_current(&self, at: usize) -> bool {
        matches!(self.current, Some(Item::At(current)) if current == at)
    }

    /// `old` has left position `at`.
    fn keep(&mut self, at: usize, old: Pair) {
        if self.is_current(at) {
            self.current = Some(Item::Removed(old));
        } else if self.set_unread(at, false) {
            self.removed_bytes += size_of_pair(&old);
            self.removed.push((old, self.original_expiries.remove(&at).flatten()));
        }
    }

    /// The last item has moved into the gap at `at`, unless the gap is the last position itself.
    fn close_gap(&mut self, at: usize) {
        self.len -= 1;
        let last = self.len;
        if self.is_current(last) {
            self.current = Some(Item::At(at));
        } else if self.set_unread(last, false) {
            self.set_unread(at, true);
            if let Some(expiry) = self.original_expiries.remove(&last) {
                self.original_expiries.insert(at, expiry);
            }
        }
        self.exceptions.remove(&last);
        self.unread = self.unread.start.min(last)..self.unread.end.min(last);
    }
}

impl Reader for KeyedReader {
    fn read_on(&mut self, value: ValueRef<'_>, out: &mut Output<'_>) -> bool {
        let (dense, is_hash) =
            (dense_of(value).expect(SAME_TYPE), matches!(value, ValueRef::Hash(_)));
        while !out.is_full() {
            let item = if let Some(current) = self.current.take() {
                current
            } else if !self.removed.is_empty() {
                let pair;
                (pair, self.current_expiry) = self.removed.pop();
                self.removed_bytes -= size_of_pair(&pair);
                Item::Removed(pair)
            } else if let Some(&at) = self.exceptions.first().filter(|&&at| at <= self.unread.start)
            {
                self.exceptions.remove(&at);
                if at == self.unread.start {
                    self.unread.next();
                    out.skip(1);
                    continue;
                }
                Item::At(at)
            } else if let Some(at) = self.unread.next() {
                Item::At(at)
            } else {
                return true;
            };
            let (name, value) = match &item {
                Item::At(at) => dense.get(*at),
                Item::Removed(pair) => pair.parts(),
            };
            if self.copied == 0 {
                if let Some(soonest) = self.soonest_expiry {
                    if let Item::At(at) = item {
                        let original = self.original_expiries.remove(&at);
                        self.current_expiry = original.unwrap_or_else(|| dense.expiries()?.get(at));
                    }
                    out.put(Piece::BeforeField(self.current_expiry, soonest));
                }
                out.put(Piece::Text(Text::Bytes(name)));
            }
            if is_hash && !out.put_string(value, &mut self.copied) {
                self.current = Some(item);
            } else if self.soonest_expiry.is_some() {
                out.put(Piece::AfterField(self.current_expiry));
            }
        }
        false
    }

    fn keep_originals(&mut self, _: ValueRef<'_>, steps: Vec<Step>, _: &UndoBuffer) {
        for step in steps {
            let undo = match step {
                Step::Hash(hash::Undo::Keyed(undo)) | Step::Set(undo) => undo,
                Step::Hash(hash::Undo::HadExpiry(at, expiry)) => {
                    if self.soonest_expiry.is_some() && self.is_unread(at) {
                        self.original_expiries.entry(at).or_insert(expiry);
                    }
                    continue;
                }
                _ => unreachable!("{SAME_TYPE}"),
            };
            match undo {
                Undo::Pushed => self.len += 1,
                Undo::Replaced(at, old) => self.keep(at, old),
                Undo::Removed(at, old) => {
                    self.keep(at, old);
                    self.close_gap(at);
                }
                Undo::Spliced(_) | Undo::Rebuilt(_) => unreachable!("a large form stays large"),
            }
        }
    }

    fn held_bytes(&self) -> usize {
        let current =
            if let Some(Item::Removed(pair)) = &self.current { size_of_pair(pair) } else { 0 };
        let noted = self.exceptions.len() + 3 * self.original_expiries.len();
        self.removed_bytes + current + noted * 2 * size_of::<usize>()
    }
}
