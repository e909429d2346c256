//! How one string is written in a packed buffer.
//!
//! ```text
//! tag (1) | body: nothing, an integer (1 to 8), a string, or a length (2 or 4) and a string
//! ```
//!
//! A string that spells an integer is stored as one. A `TWO_WAY` body that starts with a length
//! ends with it again, so that it can be read backwards.

use crate::store::Text;

/// The tags below this one are the lengths of short strings.
const FIRST_INT: u8 = 160;
const LENGTH_IN_2: u8 = FIRST_INT + 8;
const LENGTH_IN_4: u8 = LENGTH_IN_2 + 1;
/// The tags from this one on are the integers from 0 on.
const ZERO: u8 = LENGTH_IN_4 + 1;

/// A string, ready to be stored or searched for.
#[derive(Clone, Copy, Debug)]
pub struct Encoded<'a> {
    text: Text<'a>,
    tag: u8,
}

/// The fewest bytes that hold `number`.
#[inline]
pub fn int_width(number: i64) -> usize {
    (64 - (number ^ number >> 63).leading_zeros() as usize) / 8 + 1
}

#[inline]
pub(super) fn read_int(bytes: &[u8]) -> i64 {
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

/// `length` reads a long string's length from so many bytes.
#[inline]
fn body_size<const TWO_WAY: bool>(tag: u8, length: impl FnOnce(usize) -> usize) -> usize {
    match tag {
        ..FIRST_INT => usize::from(tag),
        FIRST_INT..LENGTH_IN_2 => usize::from(tag - FIRST_INT) + 1,
        ZERO.. => 0,
        _ => (1 + usize::from(TWO_WAY)) * length_width(tag) + length(length_width(tag)),
    }
}

/// The size of the item that `items` start with, whose tag is given.
#[inline]
pub(super) fn size_ahead<const TWO_WAY: bool>(tag: u8, items: &[u8]) -> usize {
    1 + body_size::<TWO_WAY>(tag, |width| read_length(&items[1..][..width]))
}

/// The same for the two-way item that they end with.
#[inline]
pub(super) fn size_behind(tag: u8, items: &[u8]) -> usize {
    1 + body_size::<true>(tag, |width| read_length(&items[items.len() - width..]))
}

#[inline]
pub(super) fn first_size(items: &[u8]) -> usize {
    size_ahead::<false>(items[0], items)
}

#[inline]
pub(super) fn decode<const TWO_WAY: bool>(tag: u8, item: &[u8]) -> Text<'_> {
    let body = &item[1..];
    match tag {
        ..FIRST_INT => Text::Bytes(body),
        FIRST_INT..LENGTH_IN_2 => Text::Int(read_int(body)),
        ZERO.. => Text::Int(i64::from(tag - ZERO)),
        _ => {
            let width = length_width(tag);
            Text::Bytes(&body[width..body.len() - if TWO_WAY { width } else { 0 }])
        }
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
        1 + body_size::<TWO_WAY>(self.tag, |_| self.text.len())
    }

    #[inline]
    pub(super) fn tag(self) -> u8 {
        self.tag
    }

    #[inline]
    pub(super) fn matches<const TWO_WAY: bool>(self, tag: u8, item: &[u8]) -> bool {
        tag == self.tag
            && match (self.text, decode::<TWO_WAY>(tag, item)) {
                (Text::Int(ours), Text::Int(theirs)) => ours == theirs,
                // Names often share a prefix, so the last byte spares most calls to compare.
                (Text::Bytes(ours), Text::Bytes(theirs)) => {
                    ours.last() == theirs.last() && ours == theirs
                }
                _ => false,
            }
    }

    /// Fills `body`, which has the right size.
    #[inline]
    pub(super) fn write_body<const TWO_WAY: bool>(self, body: &mut [u8]) {
        match (self.text, length_width(self.tag)) {
            (Text::Int(number), _) => body.copy_from_slice(&number.to_le_bytes()[..body.len()]),
            (Text::Bytes(bytes), 0) => body.copy_from_slice(bytes),
            (Text::Bytes(bytes), width) => {
                let length = &bytes.len().to_le_bytes()[..width];
                body[..width].copy_from_slice(length);
                body[width..][..bytes.len()].copy_from_slice(bytes);
                if TWO_WAY {
                    body[width + bytes.len()..].copy_from_slice(length);
                }
            }
        }
    }
}
