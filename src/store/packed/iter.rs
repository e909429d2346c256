//! Going through the items of a packed buffer.

use std::ops::Range;

use super::item::{decode, first_size, read_int};
use crate::store::Text;

/// The items of a buffer that have not been read yet.
#[derive(Clone)]
pub struct Items<'a> {
    rest: &'a [u8],
    offset: usize,
    left: usize,
    width: usize,
}

impl<'a> Items<'a> {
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
        let size = if self.width > 0 { self.width } else { first_size(self.rest) };
        Some(self.take_front(size, 1))
    }

    #[inline]
    pub(super) fn read(&self, item: &'a [u8]) -> Text<'a> {
        if self.width > 0 { Text::Int(read_int(item)) } else { decode::<false>(item[0], item) }
    }
}

impl<'a> Iterator for Items<'a> {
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

impl ExactSizeIterator for Items<'_> {}
