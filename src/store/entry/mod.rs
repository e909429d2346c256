//! A key, its expiry time and its value in one block, behind an address of 6 bytes.
//!
//! ```text
//! header (6) | key's length (4), if it is long | key | expiry (8), if any | value
//! ```
//!
//! The header's [`form`] says what the value is. Nothing is aligned, except a string with a
//! buffer of its own. A collection is a handle of 9 bytes at most, which needs no alignment.
#![allow(unsafe_code)]

mod form;

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use super::cache_lines::prefetch_at;
use super::hash::Hash;
use super::list::List;
use super::set::Set;
use super::sorted_set::SortedSet;
use super::stream::Stream;
use super::{Collection, Kind, Millis, Text, Value, ValueRef, Variant, slab};
pub(super) use form::{Contents, MAX_INLINE_BYTES};
use form::{hash_form, held_bytes, held_form, value_offset, with_held_type};

/// How many different snapshot ids an entry can carry.
pub(super) const SNAPSHOT_IDS: u8 = 16;
pub(super) const USAGE_BITS: u32 = u32::BITS - SNAPSHOT_IDS.ilog2();

const HEADER: usize = size_of::<Header>();
const _: () = assert!(HEADER == 6);

#[repr(C)]
struct Header {
    marks: Cell<[u8; 4]>,
    /// Twice the key's length, or twice `LONG_KEY`, and one more if there is an expiry time.
    key: u8,
    form: u8,
}

const LONG_KEY: usize = 127;

/// What an entry carries besides data. Both change through a shared reference.
#[derive(Clone, Copy)]
pub(super) struct Marks {
    /// Id of the last snapshot that has saved the entry. A newer one must save it before any write.
    pub saved_by: u8,
    /// When or how often the key was used, in `USAGE_BITS`. See [`super::usage`].
    pub usage: u32,
}

impl Marks {
    #[inline]
    fn packed(self) -> [u8; 4] {
        (self.usage * u32::from(SNAPSHOT_IDS) + u32::from(self.saved_by)).to_ne_bytes()
    }
}

/// An owning pointer to the block, like a `Box`, in 6 bytes instead of 8. A hash table has spare
/// slots, so it saves more than those two bytes for each key.
#[repr(C, packed(2))]
pub struct Entry {
    low: u32,
    high: u16,
    owns: PhantomData<(Cell<u32>, Value)>,
}

impl Entry {
    #[inline]
    pub(super) fn new(
        key: &[u8],
        contents: Contents<'_>,
        expiry: Option<Millis>,
        marks: Marks,
    ) -> Self {
        // SAFETY: the value is written at once, in the shape that the entry was made for.
        unsafe {
            let mut entry = Self::without_value(key, expiry, contents.shape(), marks);
            entry.write_value(contents);
            entry
        }
    }

    /// # Safety
    /// The caller must write a value of this form and size before the entry is used or dropped.
    #[inline]
    unsafe fn without_value(
        key: &[u8],
        expiry: Option<Millis>,
        (form, value_bytes): (u8, usize),
        marks: Marks,
    ) -> Self {
        let key_len = u32::try_from(key.len()).expect("keys are limited far below 4 GiB");
        let key_at = if key.len() < LONG_KEY { HEADER } else { HEADER + 4 };
        let value_at = value_offset(form, key_at + key.len() + expiry.map_or(0, |_| 8));
        let block = slab::allocate(value_at + value_bytes).as_ptr();
        let address = block.expose_provenance() as u64;
        let high = u16::try_from(address >> 32).expect("a process's addresses have 48 bits");
        let header = Header {
            marks: Cell::new(marks.packed()),
            key: key.len().min(LONG_KEY) as u8 * 2 + u8::from(expiry.is_some()),
            form,
        };
        // SAFETY: the block has room for each of these parts.
        unsafe {
            block.cast::<Header>().write(header);
            if key.len() >= LONG_KEY {
                block.add(HEADER).cast::<u32>().write_unaligned(key_len);
            }
            block.add(key_at).copy_from_nonoverlapping(key.as_ptr(), key.len());
            if let Some(expiry) = expiry {
                block.add(key_at + key.len()).cast::<Millis>().write_unaligned(expiry);
            }
        }
        Self { low: address as u32, high, owns: PhantomData }
    }

    /// # Safety
    /// The entry must have the form and the room for `contents`, and hold nothing to be dropped.
    #[inline(always)]
    unsafe fn write_value(&mut self, contents: Contents<'_>) {
        let at = self.at::<u8>(self.value_at());
        // SAFETY: the caller vouches for the room, and `value_offset` has aligned a `Value`.
        unsafe {
            match contents {
                Contents::Int(_) | Contents::Inline(_) => self.write_unheld(&contents),
                Contents::Value(Value::Hash(hash)) => at.cast::<Hash>().write(hash),
                Contents::Value(Value::List(list)) => at.cast::<List>().write(list),
                Contents::Value(Value::Set(set)) => at.cast::<Set>().write(set),
                Contents::Value(Value::SortedSet(set)) => at.cast::<SortedSet>().write(set),
                Contents::Value(Value::Stream(stream)) => at.cast::<Stream>().write(stream),
                Contents::Value(string @ (Value::String(_) | Value::SharedString(_))) => {
                    at.cast::<Value>().write(string);
                }
            }
        }
    }

    /// The part of [`Self::write_value`] for an integer or an inline string, with the same duties.
    #[inline(always)]
    unsafe fn write_unheld(&mut self, contents: &Contents<'_>) {
        let (form, mut at) = (self.header().form, self.at::<u8>(self.value_at()));
        // SAFETY: the caller vouches for the room.
        unsafe {
            match *contents {
                Contents::Int(number) if form == form::INT_32 => {
                    at.cast::<i32>().write_unaligned(number as i32);
                }
                Contents::Int(number) => at.cast::<i64>().write_unaligned(number),
                Contents::Inline(bytes) => {
                    if form == form::MEDIUM {
                        at.cast::<u16>().write_unaligned(bytes.len() as u16);
                        at = at.add(2);
                    }
                    at.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                }
                Contents::Value(_) => unreachable!("it is held"),
            }
        }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        let (at, len) = self.key_place();
        // SAFETY: `without_value` wrote the key there, and it never changes.
        unsafe { std::slice::from_raw_parts(self.at(at), len) }
    }

    /// Compares without a call for the most usual lengths.
    #[inline]
    pub(super) fn has_key(&self, key: &[u8]) -> bool {
        let own = self.key();
        own.len() == key.len()
            && match key.len() {
                8..=16 => {
                    own.first_chunk::<8>() == key.first_chunk()
                        && own.last_chunk::<8>() == key.last_chunk()
                }
                17..=32 => {
                    own.first_chunk::<16>() == key.first_chunk()
                        && own.last_chunk::<16>() == key.last_chunk()
                }
                _ => own == key,
            }
    }

    #[inline]
    pub fn expiry(&self) -> Option<Millis> {
        // SAFETY: if the header says so, there is a time after the key.
        self.expires().then(|| unsafe { self.at::<Millis>(self.key_end()).read_unaligned() })
    }

    #[inline]
    pub fn value(&self) -> ValueRef<'_> {
        let (form, at) = (self.header().form, self.at::<u8>(self.value_at()));
        // SAFETY: the form says what `write_value` wrote, and the borrow of `self` covers it.
        unsafe {
            let bytes =
                |at, len| ValueRef::String(Text::Bytes(std::slice::from_raw_parts(at, len)));
            match form {
                ..=form::LONGEST_SHORT => bytes(at, form.into()),
                form::MEDIUM => bytes(at.add(2), at.cast::<u16>().read_unaligned().into()),
                form::INT_32 => {
                    ValueRef::String(Text::Int(at.cast::<i32>().read_unaligned().into()))
                }
                form::INT_64 => ValueRef::String(Text::Int(at.cast::<i64>().read_unaligned())),
                form::HELD => (*at.cast::<Value>()).as_ref(),
                form::HASH | form::EXPIRING_HASH => ValueRef::Hash(&*at.cast()),
                form::LIST => ValueRef::List(&*at.cast()),
                form::SET => ValueRef::Set(&*at.cast()),
                form::SORTED_SET => ValueRef::SortedSet(&*at.cast()),
                form::STREAM => ValueRef::Stream(&*at.cast()),
            }
        }
    }

    /// The bytes allocated for the key and its value.
    pub fn memory_usage(&self) -> usize {
        slab::block_bytes(self.size()) + self.held_memory_usage()
    }

    /// The bytes that the value has allocated outside the entry.
    #[inline]
    pub(super) fn held_memory_usage(&self) -> usize {
        if !self.is_held() {
            return 0;
        }
        // SAFETY: the form names the type of the value.
        with_held_type!(self.header().form, T => unsafe { &*self.held::<T>() }.memory_usage())
    }

    /// Asks the processor to load the entry, without waiting for it.
    #[inline]
    pub(super) fn prefetch(&self) {
        // Even a small entry may lie in two cache lines.
        prefetch_at(self.at(0));
        prefetch_at(self.at(39));
    }

    /// Whether the value is held as a Rust type: a collection, or a string with its own buffer.
    /// False for an integer, and for a string that is stored inline.
    #[inline]
    pub(super) fn is_held(&self) -> bool {
        self.header().form >= form::HELD
    }

    #[inline]
    pub(super) fn collection_mut<T: Variant>(&mut self) -> Option<&mut T> {
        let form = self.header().form;
        let is_it =
            form == held_form(T::KIND) || form == form::EXPIRING_HASH && T::KIND == Kind::Hash;
        // SAFETY: the form names the type of the value, and the entry is borrowed exclusively.
        is_it.then(|| unsafe { &mut *self.held() })
    }

    /// The value, if it is a hash with a field that expires.
    #[inline]
    pub(super) fn expiring_hash(&self) -> Option<&Hash> {
        // SAFETY: the form names the type of the value.
        (self.header().form == form::EXPIRING_HASH).then(|| unsafe { &*self.held() })
    }

    /// Call it after a change to the soonest expiry time among a hash's fields.
    pub(super) fn classify_hash(&mut self) {
        if let Some(form) = self.collection_mut::<Hash>().map(|hash| hash_form(hash)) {
            // SAFETY: both forms stand for the same type, and the entry is borrowed exclusively.
            unsafe { (*self.at::<Header>(0)).form = form }
        }
    }

    /// A string that has a buffer of its own. It must stay a string.
    #[inline]
    pub(super) fn held_string_mut(&mut self) -> Option<&mut Value> {
        // SAFETY: as in `collection_mut`.
        (self.header().form == form::HELD).then(|| unsafe { &mut *self.held() })
    }

    #[inline]
    pub(super) fn marks(&self) -> Marks {
        let (marks, ids) = (u32::from_ne_bytes(self.header().marks.get()), u32::from(SNAPSHOT_IDS));
        Marks { saved_by: (marks % ids) as u8, usage: marks / ids }
    }

    #[inline]
    pub(super) fn set_saved_by(&self, saved_by: u8) {
        self.header().marks.set(Marks { saved_by, ..self.marks() }.packed());
    }

    #[inline]
    pub(super) fn set_usage(&self, usage: u32) {
        self.header().marks.set(Marks { usage, ..self.marks() }.packed());
    }

    pub(super) fn set_expiry(&mut self, expiry: Option<Millis>) {
        match expiry {
            // SAFETY: there is room for a time, and the entry is borrowed exclusively.
            Some(time) if self.expires() => unsafe {
                self.at::<Millis>(self.key_end()).write_unaligned(time);
            },
            _ => self.move_to_new_block(None, expiry),
        }
    }

    /// Whether these take exactly the room of the present expiry time and short string or integer.
    #[inline]
    pub(super) fn fits(&self, contents: &Contents<'_>, expiry: Option<Millis>) -> bool {
        let form = self.header().form;
        self.expires() == expiry.is_some()
            && match *contents {
                Contents::Int(number) => {
                    form == form::INT_32 && i32::try_from(number).is_ok() || form == form::INT_64
                }
                Contents::Inline(bytes) => {
                    form <= form::LONGEST_SHORT && bytes.len() == usize::from(form)
                }
                Contents::Value(_) => false,
            }
    }

    /// Replaces the string and the expiry time with ones that [fit](Self::fits).
    #[inline(always)]
    pub(super) fn overwrite(&mut self, contents: &Contents<'_>, expiry: Option<Millis>) {
        assert!(self.fits(contents, expiry));
        // SAFETY: the entry has the shape for them, and holds no value that would need dropping.
        unsafe {
            if let Some(time) = expiry {
                self.at::<Millis>(self.key_end()).write_unaligned(time);
            }
            self.write_unheld(contents);
        }
    }

    pub(super) fn rename(&mut self, key: &[u8]) {
        self.move_to_new_block(Some(key), self.expiry());
    }

    /// The same key, value and marks in a newly allocated block, with a deep copy of a held value.
    pub(super) fn duplicate(&self) -> Self {
        let contents = match self.value() {
            ValueRef::String(Text::Int(number)) => Contents::Int(number),
            ValueRef::String(Text::Bytes(bytes)) if !self.is_held() => Contents::Inline(bytes),
            value => Contents::Value(value.to_value()),
        };
        Self::new(self.key(), contents, self.expiry(), self.marks())
    }

    /// A held value is moved, not copied.
    pub(super) fn move_to_new_block(&mut self, key: Option<&[u8]>, expiry: Option<Millis>) {
        let (value_at, size) = (self.value_at(), self.size());
        let shape = (self.header().form, size - value_at);
        // SAFETY: the value's bytes move to an entry of the same form. The old block is freed
        // without dropping the value, and `self` is overwritten without being dropped.
        unsafe {
            let new = Self::without_value(key.unwrap_or(self.key()), expiry, shape, self.marks());
            new.at::<u8>(new.value_at()).copy_from_nonoverlapping(self.at(value_at), shape.1);
            slab::free(NonNull::new_unchecked(self.at(0)), size);
            ptr::write(self, new);
        }
    }

    /// Tells the entry from all others that exist at the same time.
    #[inline]
    pub(super) fn address(&self) -> usize {
        (u64::from(self.high) << 32 | u64::from(self.low)) as usize
    }

    #[inline]
    fn at<T>(&self, offset: usize) -> *mut T {
        ptr::with_exposed_provenance_mut(self.address() + offset)
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the block starts with a header, which needs no alignment.
        unsafe { &*self.at(0) }
    }

    #[inline]
    fn expires(&self) -> bool {
        self.header().key % 2 == 1
    }

    /// The key's offset and length.
    #[inline]
    fn key_place(&self) -> (usize, usize) {
        match usize::from(self.header().key / 2) {
            LONG_KEY => {
                std::hint::cold_path();
                // SAFETY: a long key's length follows the header.
                (HEADER + 4, unsafe { self.at::<u32>(HEADER).read_unaligned() } as usize)
            }
            len => (HEADER, len),
        }
    }

    #[inline]
    fn key_end(&self) -> usize {
        let (at, len) = self.key_place();
        at + len
    }

    #[inline]
    fn value_at(&self) -> usize {
        value_offset(self.header().form, self.key_end() + 8 * usize::from(self.expires()))
    }

    #[inline]
    fn held<T>(&self) -> *mut T {
        self.at(self.value_at())
    }

    /// The size that the block was allocated with.
    #[inline]
    fn size(&self) -> usize {
        let value_at = self.value_at();
        let value_bytes = match self.header().form {
            len @ ..=form::LONGEST_SHORT => len.into(),
            // SAFETY: in this form the value starts with its length.
            form::MEDIUM => 2 + usize::from(unsafe { self.at::<u16>(value_at).read_unaligned() }),
            form::INT_32 => 4,
            form::INT_64 => 8,
            form => held_bytes(form),
        };
        value_at + value_bytes
    }
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        let size = self.size();
        // SAFETY: a held value is dropped once, here, as the type that the form names.
        unsafe {
            if self.is_held() {
                with_held_type!(self.header().form, T => self.held::<T>().drop_in_place());
            }
            slab::free(NonNull::new_unchecked(self.at(0)), size);
        }
    }
}
