//! The forms that a value takes within its entry. One byte of the header names the form.

use super::form;
use crate::resp::number::parse_int;
use crate::store::{Collection, Kind, Text, Value, hash::Hash, list::List, set::Set};
use crate::store::{sorted_set::SortedSet, stream::Stream};

/// A string up to this long lies within its entry.
pub const MAX_INLINE_BYTES: usize = 2000;

const _: () = assert!(align_of::<Value>() <= 8 && size_of::<Value>() <= 24);
const _: () = assert!(align_of::<(Hash, List, Set, SortedSet, Stream)>() == 1, "none is padded");

/// A form byte up to this value means an inline string, and is its length.
pub const LONGEST_SHORT: u8 = 245;
/// An inline string, preceded by its length in two bytes.
pub const MEDIUM: u8 = 246;
pub const INT_32: u8 = 247;
pub const INT_64: u8 = 248;
/// A `Value` that is a string. From here on, the value is held as a Rust type.
pub const HELD: u8 = 249;
/// A hash with a field that expires. It has its own form, so that looking up any other hash needs
/// no check for expired fields.
pub const EXPIRING_HASH: u8 = 250;
pub const HASH: u8 = 251;
pub const LIST: u8 = 252;
pub const SET: u8 = 253;
pub const SORTED_SET: u8 = 254;
pub const STREAM: u8 = 255;

pub const fn held_form(kind: Kind) -> u8 {
    match kind {
        Kind::String => HELD,
        Kind::Hash => HASH,
        Kind::List => LIST,
        Kind::Set => SET,
        Kind::SortedSet => SORTED_SET,
        Kind::Stream => STREAM,
    }
}

#[inline]
pub fn hash_form(hash: &Hash) -> u8 {
    if hash.soonest_expiry().is_some() { EXPIRING_HASH } else { HASH }
}

/// What an entry is made from.
pub enum Contents<'a> {
    Int(i64),
    /// At most `MAX_INLINE_BYTES`.
    Inline(&'a [u8]),
    Value(Value),
}

impl<'a> From<Text<'a>> for Contents<'a> {
    #[inline]
    fn from(text: Text<'a>) -> Self {
        match text {
            Text::Int(number) => Self::Int(number),
            Text::Bytes(bytes) if bytes.len() > MAX_INLINE_BYTES => {
                Self::Value(Value::String(bytes.to_vec()))
            }
            Text::Bytes(bytes) => parse_int(bytes).map_or(Self::Inline(bytes), Self::Int),
        }
    }
}

impl Contents<'_> {
    /// The form, and the bytes that the value takes in the entry.
    #[inline]
    pub(super) fn shape(&self) -> (u8, usize) {
        match self {
            Self::Int(number) if i32::try_from(*number).is_ok() => (INT_32, 4),
            Self::Int(_) => (INT_64, 8),
            Self::Inline(bytes) if bytes.len() <= LONGEST_SHORT.into() => {
                (bytes.len() as u8, bytes.len())
            }
            Self::Inline(bytes) => (MEDIUM, 2 + bytes.len()),
            Self::Value(value) => {
                let form = match value {
                    Value::Hash(hash) => hash_form(hash),
                    _ => held_form(value.as_ref().kind()),
                };
                (form, held_bytes(form))
            }
        }
    }
}

#[inline]
pub fn held_bytes(form: u8) -> usize {
    with_held_type!(form, T => size_of::<T>())
}

/// Where the value starts, given where the key and any expiry time end. A `Value` then ends on a
/// whole word too, so the slab aligns its block.
#[inline]
pub fn value_offset(form: u8, end: usize) -> usize {
    if form == HELD { end.next_multiple_of(align_of::<Value>()) } else { end }
}

/// Evaluates `$body` with `$type` naming the type that a held form stands for.
macro_rules! with_held_type {
    ($form:expr, $type:ident => $body:expr) => {
        with_held_type!($form, $type => $body;
            form::HASH | form::EXPIRING_HASH = Hash, form::LIST = List, form::SET = Set,
            form::SORTED_SET = SortedSet, form::STREAM = Stream, _ = Value)
    };
    ($form:expr, $type:ident => $body:expr; $($pattern:pat = $held:ty),*) => {
        match $form {
            $($pattern => {
                type $type = $held;
                $body
            })*
        }
    };
}

pub(super) use with_held_type;
