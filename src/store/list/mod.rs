//! The list type: a deque of packed chunks.

mod chunks;
mod edit;
mod reader;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::LazyLock;

use super::packed::Encoded;
use super::packed::two_way::{Items, Place};
use super::{Collection, Text, UndoBuffer, UndoWriter};
use chunks::{Chunk, Chunks};
pub(super) use reader::ListReader;

/// The most that a chunk holds, unless it is a single element. With its header and its last
/// link, that is 4 KiB.
const CHUNK_BYTES: usize = 4093;
/// Finding an element in a chunk takes a step for each that it passes.
const CHUNK_ELEMENTS: usize = 1024;

/// Whether a chunk may have so many elements, of this size in all.
#[inline]
fn fits(elements: usize, size: usize) -> bool {
    elements <= CHUNK_ELEMENTS && size <= CHUNK_BYTES
}

#[derive(Clone, Default)]
pub struct List(Chunks);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Left,
    Right,
}

impl End {
    /// The position of the thing that is `depth` steps from this end of `count` things.
    #[inline]
    pub fn position(self, depth: usize, count: usize) -> usize {
        if self == Self::Left { depth } else { count - 1 - depth }
    }

    /// The position where a thing goes to be the outermost of `count` others.
    #[inline]
    fn edge(self, count: usize) -> usize {
        if self == Self::Left { 0 } else { count }
    }

    #[inline]
    fn pass(self, items: &mut Items<'_>, count: usize) -> Place {
        if self == Self::Left { items.pass(count) } else { items.pass_back(count) }
    }

    #[inline]
    fn seek(self, items: &mut Items<'_>, item: Encoded<'_>) -> Option<Place> {
        if self == Self::Left { items.seek(item) } else { items.seek_back(item) }
    }
}

/// Where an element is.
struct Location {
    chunk: usize,
    place: Place,
}

impl List {
    /// What a missing key reads as.
    #[inline]
    pub fn empty() -> &'static Self {
        static EMPTY: LazyLock<List> = LazyLock::new(List::default);
        &EMPTY
    }

    pub fn iter(&self) -> Iter<'_> {
        self.range(0..self.len())
    }

    /// The elements at these positions, which must exist unless there are none.
    #[inline]
    pub fn range(&self, range: Range<usize>) -> Iter<'_> {
        let (mut items, mut next_chunk) = (Items::default(), 0);
        if !range.is_empty() {
            let (chunk, skipped) = self.0.locate(range.start);
            (items, next_chunk) = (self.0.get(chunk).iter(), chunk + 1);
            items.skip_to(skipped);
        }
        Iter { chunks: &self.0, items, next_chunk, left: range.len() }
    }

    #[inline]
    pub fn outermost(&self, end: End) -> Option<Text<'_>> {
        match end {
            _ if self.is_empty() => None,
            End::Left => self.0.get(0).iter().next(),
            End::Right => self.0.get(self.0.count() - 1).iter().next_back(),
        }
    }

    /// The distance from `end` of each element that equals `element`, among the nearest `limit`.
    pub fn find(&self, end: End, element: &[u8], limit: usize) -> impl Iterator<Item = usize> {
        self.search(end, Encoded::of(element), limit).map(|(distance, _)| distance)
    }

    /// Adds to a list that is not under a key yet.
    pub fn push_back(&mut self, element: Text<'_>) {
        self.push(End::Right, Encoded::new(element), &mut UndoWriter::none());
    }

    #[inline]
    fn search(
        &self,
        end: End,
        element: Encoded<'_>,
        limit: usize,
    ) -> impl Iterator<Item = (usize, Location)> {
        let (count, mut passed) = (self.0.count(), 0);
        let chunks = (0..count).map_while(move |depth| {
            let chunk = end.position(depth, count);
            let items = self.0.get(chunk).iter();
            let wanted = items.len().min(limit - passed);
            passed += wanted;
            (wanted > 0).then(|| (chunk, items.nearest(end == End::Left, wanted), passed))
        });
        chunks.flat_map(move |(chunk, mut items, passed)| {
            std::iter::from_fn(move || {
                let place = end.seek(&mut items, element)?;
                Some((passed - items.len() - 1, Location { chunk, place }))
            })
        })
    }
}

impl<'a> FromIterator<Text<'a>> for List {
    fn from_iter<I: IntoIterator<Item = Text<'a>>>(elements: I) -> Self {
        let mut list = Self::default();
        let elements = elements.into_iter().map(Encoded::new);
        pack(elements, fits, |chunk| list.0.insert(list.0.count(), chunk));
        list
    }
}

/// Makes chunks whose count and size `may_have` allows, or of one element.
fn pack<'a>(
    elements: impl Iterator<Item = Encoded<'a>>,
    may_have: impl Fn(usize, usize) -> bool,
    mut packed: impl FnMut(Chunk),
) {
    let (mut waiting, mut size) = (Vec::new(), 0);
    for element in elements {
        if size > 0 && !may_have(waiting.len() + 1, size + element.size::<true>()) {
            packed(Chunk::of(&waiting));
            waiting.clear();
            size = 0;
        }
        size += element.size::<true>();
        waiting.push(element);
    }
    if size > 0 {
        packed(Chunk::of(&waiting));
    }
}

impl Collection for List {
    type Undo = edit::Undo;

    fn undo(&mut self, step: edit::Undo, undo_buffer: &UndoBuffer) {
        step.apply(self, undo_buffer);
    }

    #[inline]
    fn len(&self) -> usize {
        self.0.elements()
    }

    fn encoding(&self) -> &'static str {
        if self.0.count() > 1 { "quicklist" } else { "listpack" }
    }

    fn memory_usage(&self) -> usize {
        self.0.memory_usage()
    }
}

pub struct Iter<'a> {
    chunks: &'a Chunks,
    items: Items<'a>,
    next_chunk: usize,
    left: usize,
}

impl<'a> Iterator for Iter<'a> {
    type Item = Text<'a>;

    #[inline]
    fn next(&mut self) -> Option<Text<'a>> {
        self.left = self.left.checked_sub(1)?;
        if self.items.len() == 0 {
            self.items = self.chunks.get(self.next_chunk).iter();
            self.next_chunk += 1;
        }
        self.items.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Iter<'_> {}
