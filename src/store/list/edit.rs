//! The primitive changes to a list. Undo restores the same division into chunks, since its steps
//! refer to chunks by position.

use std::ops::Range;

use super::{CHUNK_BYTES, Chunk, End, List, Location, fits, pack};
use crate::resp::number::format_int;
use crate::store::packed::two_way::Place;
use crate::store::packed::{Encoded, Splice};
use crate::store::{Collection, Edit, Text, UndoBuffer, UndoWriter};

/// A number in a step is the position of a chunk.
pub enum Undo {
    Nothing,
    Spliced(u32, Splice),
    Added(usize),
    Removed(usize, Chunk),
    Swapped(usize, Chunk),
    ChangedChunks(End, Vec<ChunkChange>),
}

/// What happens at one chunk, in a pass from one end.
pub enum ChunkChange {
    Keep,
    Swap(Chunk),
    Remove,
    Add(Chunk),
}

impl Undo {
    pub(super) fn apply(self, list: &mut List, undo_buffer: &UndoBuffer) {
        match self {
            Self::Nothing => {}
            Self::Spliced(at, splice) => {
                list.0.change(at as usize, |it| it.undo(splice, undo_buffer))
            }
            Self::Added(at) => drop(list.0.remove(at)),
            Self::Removed(at, chunk) => list.0.insert(at, chunk),
            Self::Swapped(at, old) => list.0.change(at, |chunk| *chunk = old),
            Self::ChangedChunks(end, mut changes) => list.change_chunks(end, &mut changes),
        }
    }
}

impl List {
    #[inline]
    pub(super) fn push(
        &mut self,
        end: End,
        element: Encoded<'_>,
        undo_writer: &mut UndoWriter<'_>,
    ) -> Undo {
        let count = self.0.count();
        if count > 0 {
            let at = end.position(0, count);
            let chunk = self.0.get(at);
            if fits(chunk.len() + 1, chunk.size() + element.size::<true>()) {
                let edge = if end == End::Left { chunk.place().start } else { chunk.place().end };
                let place = edge.as_place();
                let splice =
                    self.0.change(at, |chunk| chunk.splice(place, 0, &[element], undo_writer));
                return Undo::Spliced(at as u32, splice);
            }
        }
        self.0.insert(end.edge(count), Chunk::of(&[element]));
        Undo::Added(end.edge(count))
    }

    /// Changes many chunks in one pass, and leaves in `changes` the pass that reverses it.
    fn change_chunks(&mut self, end: End, changes: &mut [ChunkChange]) {
        let mut passed = Vec::with_capacity(changes.len());
        let mut take = || self.0.remove(end.position(0, self.0.count()));
        for change in changes {
            let (stays, reverse) = match std::mem::replace(change, ChunkChange::Keep) {
                ChunkChange::Keep => (Some(take()), ChunkChange::Keep),
                ChunkChange::Swap(new) => (Some(new), ChunkChange::Swap(take())),
                ChunkChange::Remove => (None, ChunkChange::Add(take())),
                ChunkChange::Add(new) => (Some(new), ChunkChange::Remove),
            };
            passed.extend(stays);
            *change = reverse;
        }
        passed.into_iter().rev().for_each(|chunk| self.0.insert(end.edge(self.0.count()), chunk));
    }
}

impl Edit<'_, List> {
    #[inline]
    pub fn push(&mut self, end: End, element: &[u8]) {
        self.count_changes(1);
        let (key, (list, mut undo_writer)) = (self.key, self.parts());
        let undo = list.push(end, Encoded::of(element), &mut undo_writer);
        self.record(undo);
        if let Some(effects) = self.effects() {
            effects.extend(if end == End::Left { "LPUSH" } else { "RPUSH" }, key, &[element]);
        }
    }

    /// Removes `count` elements, at least one and at most all, and shows each to `taken`.
    #[inline]
    pub fn pop(&mut self, end: End, count: usize, mut taken: impl FnMut(Text<'_>)) {
        self.cut(end, count, |chunk, count| match end {
            End::Left => chunk.iter().take(count).for_each(&mut taken),
            End::Right => chunk.iter().rev().take(count).for_each(&mut taken),
        });
        let name = if end == End::Left { b"LPOP" } else { b"RPOP" };
        self.describe(name, &[&format_int(count as i64)]);
    }

    /// Keeps only the elements in `range`. As in Redis, it counts as a write if that is all of them.
    pub fn trim(&mut self, range: Range<usize>) {
        let len = self.len();
        if range.len() == len {
            self.record(Undo::Nothing);
        }
        self.cut(End::Right, len - range.end, |_, _| {});
        self.cut(End::Left, range.start, |_, _| {});
        let (first, last) = if range.is_empty() { (1, 0) } else { (range.start, range.end - 1) };
        self.describe(b"LTRIM", &[&format_int(first as i64), &format_int(last as i64)]);
    }

    /// Replaces an element that exists.
    pub fn set(&mut self, index: usize, element: &[u8]) {
        let (chunk, skipped) = self.0.locate(index);
        let mut items = self.0.get(chunk).iter();
        items.skip_to(skipped);
        self.put(Location { chunk, place: items.pass(1) }, element);
        self.describe(b"LSET", &[&format_int(index as i64), element]);
    }

    /// Adds an element on one side of the first `pivot`, and says whether there is one.
    pub fn insert(&mut self, side: End, pivot: &[u8], element: &[u8]) -> bool {
        let found = self.search(End::Left, Encoded::of(pivot), usize::MAX).next();
        let Some((_, Location { chunk, place })) = found else { return false };
        let (at, word) = match side {
            End::Left => (place.start, "BEFORE"),
            End::Right => (place.end, "AFTER"),
        };
        self.put(Location { chunk, place: at.as_place() }, element);
        self.describe(b"LINSERT", &[word.as_bytes(), pivot, element]);
        true
    }

    /// Removes up to `limit` elements that equal `element`, nearest `end` first, and counts them.
    pub fn remove(&mut self, end: End, element: &[u8], limit: usize) -> usize {
        let found = self.search(end, Encoded::of(element), usize::MAX).take(limit);
        let (mut found, chunks) = (found.map(|(_, location)| location).peekable(), self.0.count());
        let Some(first) = found.next() else { return 0 };
        let mut removed = 0;
        if found.peek().is_none() {
            drop(found);
            self.take(first, 1);
            removed = 1;
        } else {
            let mut found = std::iter::once(first).chain(found).peekable();
            let (mut changes, mut places) = (Vec::new(), Vec::new());
            while found.peek().is_some() {
                let at = end.position(changes.len(), chunks);
                let in_chunk =
                    std::iter::from_fn(|| found.next_if(|location| location.chunk == at));
                places.clear();
                places.extend(in_chunk.map(|location| location.place));
                if end == End::Right {
                    places.reverse();
                }
                removed += places.len();
                changes.push(match places.len() {
                    0 => ChunkChange::Keep,
                    all if all == self.0.get(at).len() => ChunkChange::Remove,
                    _ => ChunkChange::Swap(self.0.get(at).without(&places)),
                });
            }
            drop(found);
            self.value.change_chunks(end, &mut changes);
            self.record(Undo::ChangedChunks(end, changes));
        }
        self.count_changes(removed);
        let count = if end == End::Left { removed as i64 } else { -(removed as i64) };
        self.describe(b"LREM", &[&format_int(count), element]);
        removed
    }

    /// Removes `count` elements from an end. `losing` sees each chunk, and how many it loses.
    #[inline]
    fn cut(&mut self, end: End, mut count: usize, mut losing: impl FnMut(&Chunk, usize)) {
        self.count_changes(count);
        while count > 0 {
            let at = end.position(0, self.0.count());
            let chunk = self.0.get(at);
            let lost = count.min(chunk.len());
            losing(chunk, lost);
            let is_whole = lost == chunk.len();
            let place = if is_whole { chunk.place() } else { end.pass(&mut chunk.iter(), lost) };
            self.take(Location { chunk: at, place }, lost);
            count -= lost;
        }
    }

    /// Removes the `count` elements that fill a location.
    #[inline]
    fn take(&mut self, Location { chunk: at, place }: Location, count: usize) {
        let (list, mut undo_writer) = self.parts();
        let undo = if count == list.0.get(at).len() {
            Undo::Removed(at, list.0.remove(at))
        } else {
            let splice =
                list.0.change(at, |chunk| chunk.splice(place, count, &[], &mut undo_writer));
            Undo::Spliced(at as u32, splice)
        };
        self.record(undo);
    }

    /// Puts an element in a location that is empty or holds one.
    fn put(&mut self, Location { chunk: at, place }: Location, element: &[u8]) {
        let ((list, mut undo_writer), element) = (self.parts(), Encoded::of(element));
        let (len, size) = (list.0.get(at).len(), list.0.get(at).size());
        let removed = usize::from(place.size() > 0);
        let undo = if place.size() == size {
            let new = Chunk::of(&[element]);
            Undo::Swapped(at, list.0.change(at, |chunk| std::mem::replace(chunk, new)))
        } else if fits(len - removed + 1, size - place.size() + element.size::<true>()) {
            let splice =
                |chunk: &mut Chunk| chunk.splice(place, removed, &[element], &mut undo_writer);
            Undo::Spliced(at as u32, list.0.change(at, splice))
        } else if size > CHUNK_BYTES {
            // A long element stays where it is, alone.
            let goes_after_it = place.end == list.0.get(at).place().end;
            let at = at + usize::from(goes_after_it);
            list.0.insert(at, Chunk::of(&[element]));
            Undo::Added(at)
        } else {
            return self.split(at, place, element);
        };
        self.record(undo);
    }

    /// [`Self::put`] into a chunk that is full. Its pieces have room for more.
    #[cold]
    fn split(&mut self, at: usize, place: Place, element: Encoded<'_>) {
        let (old, mut next) = (self.value.0.remove(at), at);
        let (mut items, mut elements) = (old.iter(), Vec::with_capacity(old.len() + 1));
        while items.place().start != place.start {
            elements.extend(items.next().map(Encoded::new));
        }
        elements.push(element);
        elements.extend(items.skip(usize::from(place.size() > 0)).map(Encoded::new));
        let leaves_room = |elements, size| fits(elements * 3 / 2, size * 3 / 2);
        pack(elements.into_iter(), leaves_room, |piece| {
            self.value.0.insert(next, piece);
            next += 1;
        });
        self.record(Undo::Removed(at, old));
        (at..next).for_each(|at| self.record(Undo::Added(at)));
    }

    #[inline]
    fn describe(&mut self, name: &[u8], args: &[&[u8]]) {
        let key = self.key;
        if let Some(effects) = self.effects() {
            let mut command = [name, key, &[], &[], &[]];
            command[2..][..args.len()].copy_from_slice(args);
            effects.command(&command[..2 + args.len()]);
        }
    }
}
