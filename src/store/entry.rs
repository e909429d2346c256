//! A key, its expiry time and its value in one allocation, behind a pointer of 8 bytes.
//!
//! ```text
//! header (8) | expiry (8), if any | integer (8) or Value, if either | key | short string, if one
//! ```
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::{Millis, Text, Value, ValueRef};
use crate::resp::number::parse_int;

const WORD: usize = 8;
const _: () = assert!(size_of::<Header>() == WORD && align_of::<Value>() <= WORD);
const _: () = assert!(size_of::<Value>() <= 3 * WORD, "box a collection's large form");

#[repr(C)]
struct Header {
    key_len: u32,
    /// The latest snapshot that needs nothing more from this entry.
    snapshot: Cell<u16>,
    /// The offset of the key, a multiple of 8, with the flags below in its low bits.
    shape: u8,
    short_len: u8,
}

const EXPIRES: u8 = 1;
const HOLDS_INT: u8 = 2;
const HOLDS_VALUE: u8 = 4;

/// What an entry is made from.
pub(super) enum Contents<'a> {
    Int(i64),
    /// At most 255 bytes.
    Short(&'a [u8]),
    Value(Value),
}

impl<'a> From<Text<'a>> for Contents<'a> {
    #[inline]
    fn from(text: Text<'a>) -> Self {
        match text {
            Text::Int(number) => Self::Int(number),
            Text::Bytes(bytes) if bytes.len() > usize::from(u8::MAX) => {
                Self::Value(Value::String(bytes.to_vec()))
            }
            Text::Bytes(bytes) => parse_int(bytes).map_or(Self::Short(bytes), Self::Int),
        }
    }
}

pub struct Entry(NonNull<Header>);

// SAFETY: an entry owns its allocation alone, like a `Box`, and `Value` is `Send`.
unsafe impl Send for Entry where Value: Send {}

impl Entry {
    #[inline]
    pub(super) fn new(
        key: &[u8],
        contents: Contents<'_>,
        expiry: Option<Millis>,
        snapshot: u16,
    ) -> Self {
        let (flag, held, short) = match contents {
            Contents::Int(_) => (HOLDS_INT, WORD, &[][..]),
            Contents::Short(bytes) => (0, 0, bytes),
            Contents::Value(_) => (HOLDS_VALUE, size_of::<Value>().next_multiple_of(WORD), &[][..]),
        };
        let held_at = WORD + expiry.map_or(0, |_| WORD);
        let key_at = held_at + held;
        let header = Header {
            key_len: key.len().try_into().expect("keys are limited far below 4 GiB"),
            snapshot: Cell::new(snapshot),
            shape: key_at as u8 | flag | expiry.map_or(0, |_| EXPIRES),
            short_len: short.len().try_into().expect("a short string"),
        };
        let layout = header.layout();
        // SAFETY: the layout has room for each part at the offset where it is written, and the
        // header, expiry, integer and value all sit at multiples of its alignment.
        unsafe {
            let Some(base) = NonNull::new(alloc::alloc(layout)) else {
                alloc::handle_alloc_error(layout)
            };
            base.cast().write(header);
            if let Some(expiry) = expiry {
                base.add(WORD).cast().write(expiry);
            }
            match contents {
                Contents::Int(number) => base.add(held_at).cast().write(number),
                Contents::Value(value) => base.add(held_at).cast().write(value),
                Contents::Short(_) => {
                    let at = base.add(key_at + key.len()).as_ptr();
                    at.copy_from_nonoverlapping(short.as_ptr(), short.len());
                }
            }
            base.add(key_at).as_ptr().copy_from_nonoverlapping(key.as_ptr(), key.len());
            Self(base.cast())
        }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        let header = self.header();
        // SAFETY: `new` wrote the key there, and it never changes.
        unsafe { std::slice::from_raw_parts(self.at(header.key_at()), header.key_len as usize) }
    }

    #[inline]
    pub fn expiry(&self) -> Option<Millis> {
        // SAFETY: with this flag, `new` wrote a time there.
        self.has(EXPIRES).then(|| unsafe { *self.at(WORD) })
    }

    #[inline]
    pub fn value(&self) -> ValueRef<'_> {
        let header = self.header();
        // SAFETY: the flags say which of the three `new` wrote, and the borrow of `self` covers it.
        unsafe {
            if self.has(HOLDS_VALUE) {
                (*self.at::<Value>(header.held_at())).as_ref()
            } else if self.has(HOLDS_INT) {
                ValueRef::String(Text::Int(*self.at(header.held_at())))
            } else {
                let start = self.at(header.key_at() + header.key_len as usize);
                ValueRef::String(Text::Bytes(std::slice::from_raw_parts(
                    start,
                    header.short_len.into(),
                )))
            }
        }
    }

    /// The bytes allocated for the key and its value.
    pub fn memory_usage(&self) -> usize {
        self.header().layout().size() + self.held().map_or(0, Value::memory_usage)
    }

    /// Asks the processor to load the entry, without waiting for it.
    #[inline]
    pub(super) fn prefetch(&self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch is only a hint, and SSE is part of x86-64.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(self.at(0));
        }
    }

    /// The value, unless it is an integer or a short string.
    #[inline]
    pub(super) fn held(&self) -> Option<&Value> {
        // SAFETY: with this flag, `new` wrote a value there.
        self.has(HOLDS_VALUE).then(|| unsafe { &*self.at(self.header().held_at()) })
    }

    #[inline]
    pub(super) fn held_mut(&mut self) -> Option<&mut Value> {
        // SAFETY: as in `held`, and the entry is borrowed exclusively.
        self.has(HOLDS_VALUE).then(|| unsafe { &mut *self.at(self.header().held_at()) })
    }

    #[inline]
    pub(super) fn snapshot(&self) -> &Cell<u16> {
        &self.header().snapshot
    }

    pub(super) fn set_expiry(&mut self, expiry: Option<Millis>) {
        match expiry {
            // SAFETY: with this flag there is room for a time, and the entry is borrowed exclusively.
            Some(time) if self.has(EXPIRES) => unsafe { *self.at(WORD) = time },
            _ => *self = self.move_value(None, expiry),
        }
    }

    pub(super) fn rename(&mut self, key: &[u8]) {
        *self = self.move_value(Some(key), self.expiry());
    }

    /// A new entry with this one's value. A collection is moved, not copied.
    fn move_value(&mut self, key: Option<&[u8]>, expiry: Option<Millis>) -> Self {
        let held = self.held_mut().map(|value| std::mem::replace(value, Value::String(Vec::new())));
        let contents = match (held, self.value()) {
            (Some(value), _) => Contents::Value(value),
            (None, ValueRef::String(text)) => text.into(),
            (None, _) => unreachable!("collections are held as values"),
        };
        Self::new(key.unwrap_or(self.key()), contents, expiry, self.snapshot().get())
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the pointer is to a header that lives as long as the entry.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.header().shape & flag != 0
    }

    #[inline]
    fn at<T>(&self, offset: usize) -> *mut T {
        self.0.as_ptr().cast::<u8>().wrapping_add(offset).cast()
    }
}

impl Header {
    #[inline]
    fn key_at(&self) -> usize {
        usize::from(self.shape) & !(WORD - 1)
    }

    #[inline]
    fn held_at(&self) -> usize {
        WORD + WORD * usize::from(self.shape & EXPIRES)
    }

    #[inline]
    fn layout(&self) -> Layout {
        let size = self.key_at() + self.key_len as usize + usize::from(self.short_len);
        Layout::from_size_align(size, WORD).expect("an entry is far smaller than the address space")
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the value is dropped once, here, and the layout is the one that `new` used.
        unsafe {
            if self.has(HOLDS_VALUE) {
                ManuallyDrop::<Value>::drop(&mut *self.at(self.header().held_at()));
            }
            alloc::dealloc(self.at(0), self.header().layout());
        }
    }
}
