//! A few strings in one buffer of exactly their size.
//!
//! ```text
//! header (2): the count in 12 bits, then a width in 4 | items
//! item: tag (1) | nothing, an integer (1 to 8), a string, or a length (2 or 4) and a string
//! ```
//!
//! A string that spells an integer is stored as one. `TWO_WAY` items end with their length and tag
//! again, so they can be read backwards. With a width, the items are instead bare integers of that
//! many bytes, in ascending order. The width [`TRIPLES`] is only a mark, for a hash with times.

use std::ops::Range;

use super::edit::UndoWriter;
use super::slab::Bytes;
use super::{Text, UndoBuffer, UndoBytes};

const HEADER: usize = 2;
const COUNT_BITS: u32 = 12;
pub(super) const MAX_ITEMS: usize = (1 << COUNT_BITS) - 1;
const TRIPLES: u16 = 15;

/// The tags below this one are the lengths of short strings.
const FIRST_INT: u8 = 160;
const LENGTH_IN_2: u8 = FIRST_INT + 8;
const LENGTH_IN_4: u8 = LENGTH_IN_2 + 1;
/// The tags from this one on are the integers from 0 on.
const ZERO: u8 = LENGTH_IN_4 + 1;

/// Holds fewer than 4,096 items. An item's place is its range of bytes after the header.
#[derive(Clone, Debug, Default)]
pub struct Packed<const TWO_WAY: bool = false>(Bytes);

/// A string, ready to be stored or searched for.
#[derive(Clone, Copy, Debug)]
pub struct Encoded<'a> {
    text: Text<'a>,
    tag: u8,
}

/// How to reverse one change to a buffer.
#[derive(Clone, Copy, Debug)]
pub struct Splice {
    at: u32,
    inserted: u32,
    removed: UndoBytes,
    header: u16,
}

/// The fewest bytes that hold `number`.
#[inline]
pub fn int_width(number: i64) -> usize {
    (64 - (number ^ number >> 63).leading_zeros() as usize) / 8 + 1
}

#[inline]
fn read_int(bytes: &[u8]) -> i64 {
    let sign = i64::from(bytes[bytes.len() - 1] as i8) >> 8;
    bytes.iter().rfold(sign, |number, &byte| number << 8 | i64::from(byte))
}

#[inline]
fn read_length(bytes: &[u8]) -> usize {
    bytes.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte))
}

/// How many bytes beside the tag hold the length.
#[inline]
fn length_width(tag: u8) -> usize {
    match tag {
        LENGTH_IN_2 => 2,
        LENGTH_IN_4 => 4,
        _ => 0,
    }
}

/// The size of a whole item. `length` reads a long string's length from so many bytes.
#[inline]
fn item_size<const TWO_WAY: bool>(tag: u8, length: impl FnOnce(usize) -> usize) -> usize {
    let ends = 1 + usize::from(TWO_WAY);
    match tag {
        ..FIRST_INT => ends + usize::from(tag),
        FIRST_INT..LENGTH_IN_2 => ends + usize::from(tag - FIRST_INT) + 1,
        ZERO.. => ends,
        _ => ends * (1 + length_width(tag)) + length(length_width(tag)),
    }
}

#[inline]
fn first_size<const TWO_WAY: bool>(items: &[u8]) -> usize {
    item_size::<TWO_WAY>(items[0], |width| read_length(&items[1..][..width]))
}

#[inline]
fn last_size(items: &[u8]) -> usize {
    let last = items.len() - 1;
    item_size::<true>(items[last], |width| read_length(&items[last - width..last]))
}

#[inline]
fn decode<const TWO_WAY: bool>(item: &[u8]) -> Text<'_> {
    let inside = |edge: usize| &item[edge..item.len() - if TWO_WAY { edge } else { 0 }];
    match item[0] {
        ..FIRST_INT => Text::Bytes(inside(1)),
        FIRST_INT..LENGTH_IN_2 => Text::Int(read_int(inside(1))),
        tag @ ZERO.. => Text::Int(i64::from(tag - ZERO)),
        tag => Text::Bytes(inside(1 + length_width(tag))),
    }
}

impl<'a> Encoded<'a> {
    #[inline]
    pub fn new(text: Text<'a>) -> Self {
        let text = text.as_int().map_or(text, Text::Int);
        let tag = match text {
            Text::Int(number) if (0..=i64::from(u8::MAX - ZERO)).contains(&number) => {
                ZERO + number as u8
            }
            Text::Int(number) => FIRST_INT + int_width(number) as u8 - 1,
            Text::Bytes(bytes) if bytes.len() < usize::from(FIRST_INT) => bytes.len() as u8,
            Text::Bytes(bytes) if bytes.len() <= usize::from(u16::MAX) => LENGTH_IN_2,
            Text::Bytes(_) => LENGTH_IN_4,
        };
        Self { text, tag }
    }

    #[inline]
    pub fn of(bytes: &'a [u8]) -> Self {
        Self::new(Text::Bytes(bytes))
    }

    /// An integer exactly if the string spells one.
    #[inline]
    pub fn text(self) -> Text<'a> {
        self.text
    }

    /// The bytes that it takes in a buffer.
    #[inline]
    pub fn size<const TWO_WAY: bool>(self) -> usize {
        item_size::<TWO_WAY>(self.tag, |_| self.text.len())
    }

    #[inline]
    fn matches<const TWO_WAY: bool>(self, item: &[u8]) -> bool {
        item[0] == self.tag
            && match (self.text, decode::<TWO_WAY>(item)) {
                (Text::Int(ours), Text::Int(theirs)) => ours == theirs,
                // Names often share a prefix, so the last byte spares most calls to compare.
                (Text::Bytes(ours), Text::Bytes(theirs)) => {
                    ours.last() == theirs.last() && ours == theirs
                }
                _ => false,
            }
    }

    /// Fills `item`, which has the right size.
    #[inline]
    fn write<const TWO_WAY: bool>(self, item: &mut [u8]) {
        item[0] = self.tag;
        let end = item.len() - usize::from(TWO_WAY);
        if TWO_WAY {
            item[end] = self.tag;
        }
        let inside = &mut item[1..end];
        match (self.text, length_width(self.tag)) {
            (Text::Int(number), _) => inside.copy_from_slice(&number.to_le_bytes()[..inside.len()]),
            (Text::Bytes(bytes), 0) => inside.copy_from_slice(bytes),
            (Text::Bytes(bytes), width) => {
                let length = &bytes.len().to_le_bytes()[..width];
                inside[..width].copy_from_slice(length);
                inside[width..][..bytes.len()].copy_from_slice(bytes);
                if TWO_WAY {
                    inside[width + bytes.len()..].copy_from_slice(length);
                }
            }
        }
    }
}

impl<const TWO_WAY: bool> Packed<TWO_WAY> {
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

    pub fn memory_usage(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn iter(&self) -> Items<'_, TWO_WAY> {
        Items { rest: self.body(), offset: 0, left: self.len(), width: self.width() }
    }

    /// The item at `place`.
    #[inline]
    pub fn get(&self, place: Range<usize>) -> Text<'_> {
        self.iter().read(&self.body()[place])
    }

    /// The place of the item that starts at `offset`.
    #[inline]
    pub fn place_at(&self, offset: usize) -> Range<usize> {
        offset..offset + first_size::<TWO_WAY>(&self.body()[offset..])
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
        let size = items.iter().map(|item| item.size::<TWO_WAY>()).sum();
        let header = self.header() - removed as u16 + items.len() as u16;
        let (mut room, splice) = self.make_room(place, size, header, undo_writer);
        for item in items {
            let (filled, rest) = room.split_at_mut(item.size::<TWO_WAY>());
            item.write::<TWO_WAY>(filled);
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

    /// A copy that lacks the items at `places`, which ascend and are not all of them.
    pub fn without(&self, places: &[Range<usize>]) -> Self {
        let removed: usize = places.iter().map(Range::len).sum();
        let (mut bytes, mut from) = (Vec::with_capacity(self.0.len() - removed), 0);
        bytes.extend((self.header() - places.len() as u16).to_le_bytes());
        for place in places {
            bytes.extend_from_slice(&self.body()[from..place.start]);
            from = place.end;
        }
        bytes.extend_from_slice(&self.body()[from..]);
        Self(Bytes::of([&bytes]))
    }

    #[inline]
    fn header(&self) -> u16 {
        self.0.first_chunk().map_or(0, |header| u16::from_le_bytes(*header))
    }

    #[inline]
    fn width(&self) -> usize {
        match self.header() >> COUNT_BITS {
            width if TWO_WAY || width == TRIPLES => 0,
            width => width.into(),
        }
    }

    #[inline]
    fn body(&self) -> &[u8] {
        self.0.get(HEADER..).unwrap_or_default()
    }

    /// Turns `place` into `size` bytes for the caller to fill.
    #[inline]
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

/// Searching one-way buffers, and the form that holds only integers.
impl Packed {
    /// The place of `item` among the first of every `STEP` items.
    #[inline]
    pub fn find<const STEP: usize>(&self, item: Encoded<'_>) -> Option<Range<usize>> {
        if self.width() > 0 {
            let Text::Int(number) = item.text else { return None };
            return self.search_int(number).ok().map(|at| at..at + self.width());
        }
        let (body, mut at) = (self.body(), 0);
        while at < body.len() {
            let place = at..at + first_size::<false>(&body[at..]);
            if item.matches::<false>(&body[place.clone()]) {
                return Some(place);
            }
            at = (1..STEP).fold(place.end, |at, _| at + first_size::<false>(&body[at..]));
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

/// The items of a buffer that have not been read yet.
#[derive(Clone, Default)]
pub struct Items<'a, const TWO_WAY: bool = false> {
    rest: &'a [u8],
    offset: usize,
    left: usize,
    width: usize,
}

impl<'a, const TWO_WAY: bool> Items<'a, TWO_WAY> {
    /// The place that the unread items fill.
    #[inline]
    pub fn place(&self) -> Range<usize> {
        self.offset..self.offset + self.rest.len()
    }

    /// Skips `count` items and gives the place that they fill.
    #[inline]
    pub fn pass(&mut self, count: usize) -> Range<usize> {
        let (start, count) = (self.offset, count.min(self.left));
        if self.width > 0 {
            self.take_front(count * self.width, count);
        } else {
            (0..count).for_each(|_| _ = self.next_raw());
        }
        start..self.offset
    }

    #[inline]
    fn take_front(&mut self, size: usize, count: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(size);
        (self.rest, self.offset, self.left) = (rest, self.offset + size, self.left - count);
        taken
    }

    #[inline]
    fn next_raw(&mut self) -> Option<&'a [u8]> {
        self.rest.first()?;
        let size = if self.width > 0 { self.width } else { first_size::<TWO_WAY>(self.rest) };
        Some(self.take_front(size, 1))
    }

    #[inline]
    fn read(&self, item: &'a [u8]) -> Text<'a> {
        if self.width > 0 { Text::Int(read_int(item)) } else { decode::<TWO_WAY>(item) }
    }
}

impl<'a> Items<'a, true> {
    /// [`Self::pass`] from the back.
    #[inline]
    pub fn pass_back(&mut self, count: usize) -> Range<usize> {
        let end = self.place().end;
        (0..count.min(self.left)).for_each(|_| _ = self.next_back_raw());
        self.place().end..end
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
        let (front, back) = self.rest.split_at(cut - self.offset);
        (self.rest, self.offset) = if is_front { (front, self.offset) } else { (back, cut) };
        Self { left: count, ..self }
    }

    /// Reads on until `item` has been read, and gives its place.
    #[inline]
    pub fn seek(&mut self, item: Encoded<'_>) -> Option<Range<usize>> {
        let found = std::iter::from_fn(|| self.next_raw()).find(|raw| item.matches::<true>(raw))?;
        Some(self.offset - found.len()..self.offset)
    }

    /// [`Self::seek`] from the back.
    #[inline]
    pub fn seek_back(&mut self, item: Encoded<'_>) -> Option<Range<usize>> {
        let found =
            std::iter::from_fn(|| self.next_back_raw()).find(|raw| item.matches::<true>(raw))?;
        Some(self.place().end..self.place().end + found.len())
    }

    #[inline]
    fn next_back_raw(&mut self) -> Option<&'a [u8]> {
        self.rest.first()?;
        let (rest, item) = self.rest.split_at(self.rest.len() - last_size(self.rest));
        (self.rest, self.left) = (rest, self.left - 1);
        Some(item)
    }
}

impl<'a, const TWO_WAY: bool> Iterator for Items<'a, TWO_WAY> {
    type Item = Text<'a>;

    #[inline]
    fn next(&mut self) -> Option<Text<'a>> {
        self.next_raw().map(|item| self.read(item))
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Text<'a>> {
        self.pass(skipped);
        self.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl<const TWO_WAY: bool> ExactSizeIterator for Items<'_, TWO_WAY> {}

impl<'a> DoubleEndedIterator for Items<'a, true> {
    #[inline]
    fn next_back(&mut self) -> Option<Text<'a>> {
        self.next_back_raw().map(decode::<true>)
    }
}
