//! The types of value that a key can hold.

use std::ops::Deref;

use super::{Millis, UndoBuffer, UndoBytes};
use super::{hash::Hash, list::List, set::Set, sorted_set::SortedSet, stream::Stream};
use crate::resp::Reply;
use crate::resp::number::{NumberText, format_int, parse_int};
use crate::shared_string::{LentString, SharedString};

/// The key holds another type of value.
#[derive(Debug)]
pub struct WrongType;

/// A value that is changed in place, through an [`Edit`](super::Edit).
pub trait Collection: Clone + Default + Send {
    /// What it takes to reverse one change. It owns what was removed and copies nothing else.
    type Undo: Send;

    /// Reverses the latest change that has not been reversed, restoring the order of items too.
    fn undo(&mut self, step: Self::Undo, undo_buffer: &UndoBuffer);

    fn len(&self) -> usize;

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the key goes on existing with this value.
    fn keeps_its_key(&self) -> bool {
        !self.is_empty()
    }

    /// When the first of its items expires, if they have times of their own.
    #[inline]
    fn soonest_expiry(&self) -> Option<Millis> {
        None
    }

    /// Starts loading the buffer of a small collection. False means that it is not one buffer.
    #[inline]
    fn prefetch_buffer(&self) -> bool {
        false
    }

    /// Starts loading the item of a large collection whose name has this hash.
    #[inline]
    fn prefetch_item(&self, _hash: u64) {}

    /// The name that OBJECT ENCODING gives.
    fn encoding(&self) -> &'static str;

    /// The bytes allocated, exactly or by a sample of bounded size.
    fn memory_usage(&self) -> usize;
}

/// Ties a collection to its variant of [`Value`].
pub trait Variant: Collection + Into<Value> {
    const KIND: Kind;
    fn of(value: ValueRef<'_>) -> Option<&Self>;
    fn step(undo: Self::Undo) -> Step;
}

macro_rules! collections {
    ($($type:ident = $name:literal),*) => {
        pub enum Value {
            String(Vec<u8>),
            /// A large string that replies may still refer to, so it is copied if it changes.
            SharedString(SharedString),
            $($type($type)),*
        }

        #[derive(Clone, Copy)]
        pub enum ValueRef<'a> {
            String(Text<'a>),
            $($type(&'a $type)),*
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            String,
            $($type),*
        }

        /// One change to a value of any type, made in place, as the journal keeps it.
        pub enum Step {
            String(Patch),
            $($type(<$type as Collection>::Undo)),*
        }

        impl Kind {
            /// The name that TYPE gives.
            pub fn name(self) -> &'static str {
                match self {
                    Self::String => "string",
                    $(Self::$type => $name),*
                }
            }
        }

        impl Value {
            #[inline]
            pub fn as_ref(&self) -> ValueRef<'_> {
                match self {
                    Self::String(bytes) => ValueRef::String(Text::Bytes(bytes)),
                    Self::SharedString(bytes) => ValueRef::String(Text::Bytes(bytes)),
                    $(Self::$type(value) => ValueRef::$type(value)),*
                }
            }

            pub(super) fn memory_usage(&self) -> usize {
                match self {
                    Self::String(bytes) => bytes.capacity(),
                    Self::SharedString(bytes) => bytes.capacity(),
                    $(Self::$type(value) => value.memory_usage()),*
                }
            }
        }

        impl ValueRef<'_> {
            #[inline]
            pub fn kind(self) -> Kind {
                match self {
                    Self::String(_) => Kind::String,
                    $(Self::$type(_) => Kind::$type),*
                }
            }

            /// The number of items; a string is one.
            pub fn item_count(self) -> usize {
                match self {
                    Self::String(_) => 1,
                    $(Self::$type(value) => value.len()),*
                }
            }

            #[inline]
            pub(super) fn prefetch_buffer(self) -> bool {
                match self {
                    Self::String(_) => false,
                    $(Self::$type(value) => value.prefetch_buffer()),*
                }
            }

            #[inline]
            pub(super) fn prefetch_item(self, hash: u64) {
                match self {
                    Self::String(_) => {}
                    $(Self::$type(value) => value.prefetch_item(hash)),*
                }
            }

            pub fn encoding(self) -> &'static str {
                match self {
                    Self::String(Text::Int(_)) => "int",
                    Self::String(text) if text.len() <= 44 => "embstr",
                    Self::String(_) => "raw",
                    $(Self::$type(value) => value.encoding()),*
                }
            }

            pub fn to_value(self) -> Value {
                match self {
                    Self::String(text) => Value::String(text.bytes().to_vec()),
                    $(Self::$type(value) => value.clone().into()),*
                }
            }
        }

        $(
            impl From<$type> for Value {
                fn from(value: $type) -> Self {
                    Self::$type(value)
                }
            }

            impl Variant for $type {
                const KIND: Kind = Kind::$type;

                #[inline]
                fn of(value: ValueRef<'_>) -> Option<&Self> {
                    if let ValueRef::$type(value) = value { Some(value) } else { None }
                }

                #[inline]
                fn step(undo: Self::Undo) -> Step {
                    Step::$type(undo)
                }
            }
        )*
    };
}

collections!(Hash = "hash", List = "list", Set = "set", SortedSet = "zset", Stream = "stream");

/// How to reverse a write into a string.
pub struct Patch {
    pub(super) offset: usize,
    /// The bytes that it overwrote.
    pub(super) old: UndoBytes,
    pub(super) old_len: usize,
}

impl Patch {
    pub(super) fn undo(self, value: &mut Value, undo_buffer: &UndoBuffer) {
        let (bytes, old) =
            (value.string_mut().expect("a string was patched"), &undo_buffer[self.old]);
        bytes[self.offset..][..old.len()].copy_from_slice(old);
        bytes.truncate(self.old_len);
        bytes.shrink_to(self.old_len * 2);
    }
}

impl Value {
    pub(super) fn string_mut(&mut self) -> Option<&mut Vec<u8>> {
        match self {
            Self::String(bytes) => Some(bytes),
            Self::SharedString(bytes) => Some(bytes.make_mut()),
            _ => None,
        }
    }

    pub(super) fn share_string(&mut self) -> Option<LentString> {
        if let Self::String(bytes) = self {
            *self = Self::SharedString(SharedString::new(std::mem::take(bytes)));
        }
        if let Self::SharedString(bytes) = self { Some(bytes.lend()) } else { None }
    }
}

/// A string, which may be stored as the integer that it spells.
#[derive(Clone, Copy, Debug)]
pub enum Text<'a> {
    Int(i64),
    Bytes(&'a [u8]),
}

impl<'a> Text<'a> {
    #[inline]
    pub fn as_int(self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(number),
            Self::Bytes(bytes) => parse_int(bytes),
        }
    }

    #[inline]
    pub fn bytes(self) -> TextBytes<'a> {
        match self {
            Self::Int(number) => TextBytes::Digits(format_int(number)),
            Self::Bytes(bytes) => TextBytes::Borrowed(bytes),
        }
    }

    /// Adds it to a reply as a bulk string, with no copy of an integer's digits on the way.
    #[inline]
    pub fn write_to(self, reply: &mut Reply) {
        match self {
            Self::Int(number) => reply.bulk_int(number),
            Self::Bytes(bytes) => reply.bulk(bytes),
        }
    }

    /// The same for a string that may be missing.
    #[inline]
    pub fn write_or_null(text: Option<Self>, reply: &mut Reply) {
        match text {
            Some(text) => text.write_to(reply),
            None => reply.null(),
        }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.bytes().len()
    }

    pub fn is_empty(self) -> bool {
        matches!(self, Self::Bytes([]))
    }
}

impl PartialEq for Text<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bytes(bytes), Self::Bytes(other)) => bytes == other,
            _ => self.as_int() == other.as_int(),
        }
    }
}

impl Eq for Text<'_> {}

impl std::hash::Hash for Text<'_> {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        match self.as_int() {
            Some(number) => hasher.write_i64(number),
            None => hasher.write(&self.bytes()),
        }
    }
}

/// For sets that last one command. Nobody sees their hashes or their order, so a quick hash will do.
pub type TextSet<'a> = std::collections::HashSet<Text<'a>, foldhash::fast::RandomState>;

/// The bytes of a [`Text`].
#[derive(Clone, Debug)]
pub enum TextBytes<'a> {
    Digits(NumberText),
    Borrowed(&'a [u8]),
}

impl Deref for TextBytes<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Digits(digits) => digits,
            Self::Borrowed(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for TextBytes<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}
