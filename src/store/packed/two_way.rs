//! A packed buffer that reads from either end, and still spends only one byte on a tag.
//!
//! ```text
//! header (2) | link | body | link | body | ... | link
//! ```
//!
//! A link is the XOR of the tags of the [items](super::item) on its two sides, and a missing item
//! counts as 0. So the outer links are tags, and one item's tag gives that of either neighbour.

use super::item::{Encoded, decode, size_ahead, size_behind};
use super::{Packed, Splice};
use crate::store::slab::Bytes;
use crate::store::{Text, UndoBuffer, UndoWriter};

/// Holds fewer than 4,096 items. No change may remove all of them.
#[derive(Clone, Debug, Default)]
pub struct TwoWay(Packed);

/// The point between two items, or at an end. It is valid until the buffer changes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Gap {
    /// Where its link is, after the header.
    offset: usize,
    tag_behind: u8,
}

/// The items between two gaps.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub start: Gap,
    pub end: Gap,
}

impl Gap {
    #[inline]
    pub fn as_place(self) -> Place {
        Place { start: self, end: self }
    }

    #[inline]
    fn tag_ahead(self, bytes: &[u8]) -> u8 {
        self.tag_behind ^ bytes[self.offset]
    }
}

impl Place {
    /// The bytes that its items take, each with the link in front of it.
    #[inline]
    pub fn size(self) -> usize {
        self.end.offset - self.start.offset
    }
}

impl TwoWay {
    /// There must be some items.
    pub fn of(items: &[Encoded<'_>]) -> Self {
        let mut packed = Packed::default();
        let (size, header) = (size_with_links(items), items.len() as u16);
        write(packed.make_room(0..0, size, header, &mut UndoWriter::none()).0, 0, items, 0);
        Self(packed)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size of [`Self::place`].
    #[inline]
    pub fn size(&self) -> usize {
        self.place().size()
    }

    pub fn memory_usage(&self) -> usize {
        self.0.memory_usage()
    }

    /// The place of all its items.
    #[inline]
    pub fn place(&self) -> Place {
        let Some((&last, rest)) = self.0.body().split_last() else { return Place::default() };
        Place { start: Gap::default(), end: Gap { offset: rest.len(), tag_behind: last } }
    }

    #[inline]
    pub fn iter(&self) -> Items<'_> {
        Items { bytes: self.0.body(), unread: self.place(), left: self.len() }
    }

    /// Puts `items` in the place of the `removed` items that fill `place`.
    #[inline]
    pub fn splice(
        &mut self,
        Place { start, end }: Place,
        removed: usize,
        items: &[Encoded<'_>],
        undo_writer: &mut UndoWriter<'_>,
    ) -> Splice {
        let (tag_ahead, size) = (end.tag_ahead(self.0.body()), size_with_links(items));
        let header = self.0.header() - removed as u16 + items.len() as u16;
        let (room, splice) =
            self.0.make_room(start.offset..end.offset + 1, size, header, undo_writer);
        write(room, start.tag_behind, items, tag_ahead);
        splice
    }

    pub fn undo(&mut self, splice: Splice, undo_buffer: &UndoBuffer) {
        self.0.undo(splice, undo_buffer);
    }

    /// A copy that lacks the items at `places`, which ascend and hold one each.
    pub fn without(&self, places: &[Place]) -> Self {
        let (old, all) = (self.0.body(), self.place());
        let mut new = Vec::with_capacity(self.memory_usage());
        new.extend((self.0.header() - places.len() as u16).to_le_bytes());
        let (mut from, mut last_tag) = (all.start, 0);
        for &Place { start, end } in places.iter().chain([&all.end.as_place()]) {
            if from != start {
                new.push(last_tag ^ from.tag_ahead(old));
                new.extend_from_slice(&old[from.offset + 1..start.offset]);
                last_tag = start.tag_behind;
            }
            from = end;
        }
        new.push(last_tag);
        Self(Packed(Bytes::of([&new])))
    }
}

#[inline]
fn size_with_links(items: &[Encoded<'_>]) -> usize {
    1 + items.iter().map(|item| item.size::<true>()).sum::<usize>()
}

/// Fills `room` with items, and links them to neighbours with these tags.
#[inline]
fn write(mut room: &mut [u8], mut tag_behind: u8, items: &[Encoded<'_>], tag_ahead: u8) {
    for item in items {
        let (filled, rest) = room.split_at_mut(item.size::<true>());
        filled[0] = tag_behind ^ item.tag();
        item.write_body::<true>(&mut filled[1..]);
        (room, tag_behind) = (rest, item.tag());
    }
    room[0] = tag_behind ^ tag_ahead;
}

/// The items of a buffer that have not been read yet.
#[derive(Clone, Default)]
pub struct Items<'a> {
    bytes: &'a [u8],
    unread: Place,
    left: usize,
}

impl<'a> Items<'a> {
    /// The place that the unread items fill.
    #[inline]
    pub fn place(&self) -> Place {
        self.unread
    }

    /// Skips `count` items and gives the place that they fill.
    #[inline]
    pub fn pass(&mut self, count: usize) -> Place {
        let start = self.unread.start;
        (0..count.min(self.left)).for_each(|_| _ = self.next_raw());
        Place { start, end: self.unread.start }
    }

    /// [`Self::pass`] from the back.
    #[inline]
    pub fn pass_back(&mut self, count: usize) -> Place {
        let end = self.unread.end;
        (0..count.min(self.left)).for_each(|_| _ = self.next_back_raw());
        Place { start: self.unread.end, end }
    }

    /// Skips `count` items, counting from whichever end is nearer.
    #[inline]
    pub fn skip_to(&mut self, count: usize) {
        *self = self.clone().nearest(false, self.left - count);
    }

    /// Only the `count` items at the front, or at the back.
    #[inline]
    pub fn nearest(mut self, is_front: bool, count: usize) -> Self {
        let (mut probe, others) = (self.clone(), self.left - count);
        let (before, after) = if is_front { (count, others) } else { (others, count) };
        let cut =
            if before <= after { probe.pass(before).end } else { probe.pass_back(after).start };
        *(if is_front { &mut self.unread.end } else { &mut self.unread.start }) = cut;
        Self { left: count, ..self }
    }

    /// Reads on until `item` has been read, and gives its place.
    #[inline]
    pub fn seek(&mut self, item: Encoded<'_>) -> Option<Place> {
        loop {
            let (start, (tag, raw)) = (self.unread.start, self.next_raw()?);
            if item.matches::<true>(tag, raw) {
                return Some(Place { start, end: self.unread.start });
            }
        }
    }

    /// [`Self::seek`] from the back.
    #[inline]
    pub fn seek_back(&mut self, item: Encoded<'_>) -> Option<Place> {
        loop {
            let (end, (tag, raw)) = (self.unread.end, self.next_back_raw()?);
            if item.matches::<true>(tag, raw) {
                return Some(Place { start: self.unread.end, end });
            }
        }
    }

    /// An item's tag, and its body with the link in front of it.
    #[inline]
    fn next_raw(&mut self) -> Option<(u8, &'a [u8])> {
        self.left = self.left.checked_sub(1)?;
        let start = self.unread.start;
        let (tag, ahead) = (start.tag_ahead(self.bytes), &self.bytes[start.offset..]);
        let size = size_ahead::<true>(tag, ahead);
        self.unread.start = Gap { offset: start.offset + size, tag_behind: tag };
        Some((tag, &ahead[..size]))
    }

    #[inline]
    fn next_back_raw(&mut self) -> Option<(u8, &'a [u8])> {
        self.left = self.left.checked_sub(1)?;
        let (tag, behind) = (self.unread.end.tag_behind, &self.bytes[..self.unread.end.offset]);
        let offset = behind.len() - size_behind(tag, behind);
        self.unread.end = Gap { offset, tag_behind: tag ^ behind[offset] };
        Some((tag, &behind[offset..]))
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Text<'a>;

    #[inline]
    fn next(&mut self) -> Option<Text<'a>> {
        self.next_raw().map(|(tag, raw)| decode::<true>(tag, raw))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Items<'_> {}

impl<'a> DoubleEndedIterator for Items<'a> {
    #[inline]
    fn next_back(&mut self) -> Option<Text<'a>> {
        self.next_back_raw().map(|(tag, raw)| decode::<true>(tag, raw))
    }
}
