//! A few strings in one buffer of exactly their size.
//!
//! ```text
//! header (2): the count in 12 bits, then a width in 4 | items
//! ```
//!
//! With a width, the items are not [tagged](item) but bare integers of that many bytes, in ascending
//! order. The width [`TRIPLES`] is only a mark, for a hash with times.

mod item;
mod iter;
pub mod two_way;

use std::ops::Range;

use super::edit::UndoWriter;
use super::slab::Bytes;
use super::{Text, UndoBuffer, UndoBytes};
pub use item::{Encoded, int_width};
use item::{first_size, read_int};
pub use iter::Items;

const HEADER: usize = 2;
const COUNT_BITS: u32 = 12;
pub(super) const MAX_ITEMS: usize = (1 << COUNT_BITS) - 1;
const TRIPLES: u16 = 15;

/// Holds fewer than 4,096 items. An item's place is its range of bytes after the header.
#[derive(Clone, Debug, Default)]
pub struct Packed(Bytes);

/// How to reverse one change to a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Splice {
    at: u32,
    inserted: u32,
    removed: UndoBytes,
    header: u16,
}

impl Packed {
    pub fn of(items: &[Encoded<'_>]) -> Self {
        let mut packed = Self::default();
        packed.splice(0..0, 0, items, &mut UndoWriter::none());
        packed
    }

    #[inline]
    pub fn len(&self) -> usize {
        usize::from(self.header() & ((1 << COUNT_BITS) - 1))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes that the items take, which is also the place after the last one.
    #[inline]
    pub fn size(&self) -> usize {
        self.body().len()
    }

    #[inline]
    pub fn prefetch(&self) {
        self.0.prefetch();
    }

    pub fn memory_usage(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn iter(&self) -> Items<'_> {
        Items::new(self.body(), self.len(), self.width())
    }

    /// The item at `place`.
    #[inline]
    pub fn get(&self, place: Range<usize>) -> Text<'_> {
        self.iter().read(&self.body()[place])
    }

    /// The place of the item that starts at `offset`.
    #[inline]
    pub fn place_at(&self, offset: usize) -> Range<usize> {
        offset..offset + first_size(&self.body()[offset..])
    }

    /// Puts `items` in the place of the `removed` items that fill `place`.
    #[inline]
    pub fn splice(
        &mut self,
        place: Range<usize>,
        removed: usize,
        items: &[Encoded<'_>],
        undo_writer: &mut UndoWriter<'_>,
    ) -> Splice {
        let size = items.iter().map(|item| item.size::<false>()).sum();
        let header = self.header() - removed as u16 + items.len() as u16;
        let (mut room, splice) = self.make_room(place, size, header, undo_writer);
        for item in items {
            let (filled, rest) = room.split_at_mut(item.size::<false>());
            filled[0] = item.tag();
            item.write_body::<false>(&mut filled[1..]);
            room = rest;
        }
        splice
    }

    pub fn undo(&mut self, splice: Splice, undo_buffer: &UndoBuffer) {
        let (at, removed) = (splice.at as usize, &undo_buffer[splice.removed]);
        let place = at..at + splice.inserted as usize;
        let (room, _) =
            self.make_room(place, removed.len(), splice.header, &mut UndoWriter::none());
        room.copy_from_slice(removed);
    }

    #[inline]
    fn header(&self) -> u16 {
        self.0.first_chunk().map_or(0, |header| u16::from_le_bytes(*header))
    }

    #[inline]
    fn width(&self) -> usize {
        match self.header() >> COUNT_BITS {
            TRIPLES => 0,
            width => width.into(),
        }
    }

    #[inline]
    fn body(&self) -> &[u8] {
        self.0.get(HEADER..).unwrap_or_default()
    }

    /// Turns `place` into `size` bytes for the caller to fill.
    #[inline(always)]
    fn make_room(
        &mut self,
        place: Range<usize>,
        size: usize,
        header: u16,
        undo_writer: &mut UndoWriter<'_>,
    ) -> (&mut [u8], Splice) {
        let splice = Splice {
            at: place.start as u32,
            inserted: size as u32,
            removed: undo_writer.copy_for_undo(&self.body()[place.clone()]),
            header: self.header(),
        };
        let start = HEADER + place.start;
        if size == 0 && place.len() == self.size() {
            self.0 = Bytes::default();
            return (&mut [], splice);
        } else if self.is_empty() {
            self.0.resize(HEADER + size);
        } else if size != place.len() {
            self.0.splice(start..HEADER + place.end, size);
        }
        self.0[..HEADER].copy_from_slice(&header.to_le_bytes());
        (&mut self.0[start..start + size], splice)
    }
}

/// Searching, and the form that holds only integers.
impl Packed {
    /// The place of `item` among the first of every `STEP` items.
    #[inline]
    pub fn find<const STEP: usize>(&self, item: Encoded<'_>) -> Option<Range<usize>> {
        if self.width() > 0 {
            let Text::Int(number) = item.text() else { return None };
            return self.search_int(number).ok().map(|at| at..at + self.width());
        }
        let (body, mut at) = (self.body(), 0);
        while at < body.len() {
            let place = at..at + first_size(&body[at..]);
            if item.matches::<false>(body[at], &body[place.clone()]) {
                return Some(place);
            }
            at = (1..STEP).fold(place.end, |at, _| at + first_size(&body[at..]));
        }
        None
    }

    /// Items that belong together in threes. There must be some.
    pub fn of_triples(items: &[Encoded<'_>]) -> Self {
        let mut packed = Self::of(items);
        let header = packed.header() | TRIPLES << COUNT_BITS;
        packed.0[..HEADER].copy_from_slice(&header.to_le_bytes());
        packed
    }

    #[inline]
    pub fn holds_triples(&self) -> bool {
        self.header() >> COUNT_BITS == TRIPLES
    }

    /// Moves the items in the first `by` bytes of `place` to its end.
    pub fn rotate_left(&mut self, place: Range<usize>, by: usize) {
        self.0[HEADER..][place].rotate_left(by);
    }

    pub fn of_ascending(numbers: &[i64]) -> Self {
        let ends = numbers.first().into_iter().chain(numbers.last());
        let Some(width) = ends.copied().map(int_width).max() else { return Self::default() };
        let mut bytes = Vec::with_capacity(HEADER + width * numbers.len());
        bytes.extend(((width << COUNT_BITS | numbers.len()) as u16).to_le_bytes());
        numbers.iter().for_each(|number| bytes.extend_from_slice(&number.to_le_bytes()[..width]));
        Self(Bytes::of([&bytes]))
    }

    #[inline]
    pub fn holds_ascending_ints(&self) -> bool {
        self.width() > 0
    }

    /// Adds a new integer in its order, unless it is wider than the others.
    #[inline]
    pub fn insert_int(&mut self, number: i64, undo_writer: &mut UndoWriter<'_>) -> Option<Splice> {
        let width = Some(self.width()).filter(|&width| int_width(number) <= width)?;
        let (Ok(at) | Err(at)) = self.search_int(number);
        let (room, splice) = self.make_room(at..at, width, self.header() + 1, undo_writer);
        room.copy_from_slice(&number.to_le_bytes()[..width]);
        Some(splice)
    }

    /// The offset where `number` is, or where it belongs.
    #[inline]
    fn search_int(&self, number: i64) -> Result<usize, usize> {
        let (body, width) = (self.body(), self.width());
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match read_int(&body[middle * width..][..width]) {
                found if found == number => return Ok(middle * width),
                found if found < number => low = middle + 1,
                _ => high = middle,
            }
        }
        Err(low * width)
    }
}
