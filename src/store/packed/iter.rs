//! Going through the items of a packed buffer, from either end.

use std::ops::Range;

use super::item::{Encoded, decode, first_size, last_size, read_int};
use crate::store::Text;

/// The items of a buffer that have not been read yet.
#[derive(Clone, Default)]
pub struct Items<'a, const TWO_WAY: bool = false> {
    rest: &'a [u8],
    offset: usize,
    left: usize,
    width: usize,
}

impl<'a, const TWO_WAY: bool> Items<'a, TWO_WAY> {
    /// `width` is that of bare integers, or else 0.
    #[inline]
    pub(super) fn new(body: &'a [u8], count: usize, width: usize) -> Self {
        Self { rest: body, offset: 0, left: count, width }
    }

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
    pub(super) fn read(&self, item: &'a [u8]) -> Text<'a> {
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
