//! A buffer in the slab of just the size of its bytes, behind a handle of 8 unaligned bytes.

use std::ops::{Deref, DerefMut, Range};
use std::ptr::{self, NonNull};

use super::classes::{Class, MAX_BLOCK_BYTES};
use crate::store::cache_lines::prefetch;

const ADDRESS_BITS: u32 = 48;
/// In place of the length of a buffer that is too long for the slab. Its block starts with that.
const LONG: usize = u16::MAX as usize;
const LENGTH_BYTES: usize = size_of::<usize>();
/// A long buffer grows by this much, so that most changes leave it where it is.
const LONG_STEP: usize = 1024;

/// The address of a block, with the length in the bits above it. An empty buffer has no block.
#[repr(C, packed)]
pub struct Bytes(NonNull<u8>);

// SAFETY: it owns its block alone, like a `Box<[u8]>`, and any thread may free a block.
unsafe impl Send for Bytes {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Bytes {}

#[inline]
fn block_size(len: usize) -> usize {
    if len > MAX_BLOCK_BYTES { (LENGTH_BYTES + len).next_multiple_of(LONG_STEP) } else { len }
}

/// Whether the block of a buffer of one length is also right for the other.
#[inline]
fn share_a_block(len: usize, other: usize) -> bool {
    match (Class::of(len), Class::of(other)) {
        (Some(class), Some(other)) => class.index() == other.index(),
        _ => block_size(len) == block_size(other),
    }
}

impl Bytes {
    /// These parts, one after another.
    #[inline]
    pub fn of<const N: usize>(parts: [&[u8]; N]) -> Self {
        // SAFETY: the parts fill it below, and nothing can panic before that.
        let bytes = unsafe { Self::unfilled(parts.iter().map(|part| part.len()).sum()) };
        let mut to = bytes.raw().0;
        for part in parts {
            // SAFETY: the new block has room for all the parts, and overlaps none.
            unsafe {
                to.copy_from_nonoverlapping(part.as_ptr(), part.len());
                to = to.add(part.len());
            }
        }
        bytes
    }

    /// Puts `size` zeros in the place of the bytes at `place`.
    #[inline]
    pub fn splice(&mut self, place: Range<usize>, size: usize) {
        let (from, old_len) = self.raw();
        assert!(place.start <= place.end && place.end <= old_len);
        let len = (old_len - place.len()).checked_add(size).expect("it fits in memory");
        let (end, rest) = (place.start + size, old_len - place.end);
        // SAFETY: `place` lies within the old bytes. The block that is written has room for `len`
        // bytes, and the three parts that make those up are all filled.
        unsafe {
            if share_a_block(old_len, len) {
                from.add(end).copy_from(from.add(place.end), rest);
                from.add(place.start).write_bytes(0, size);
                ptr::write(self, Self::in_block(self.block(), len));
            } else {
                let new = Self::unfilled(len);
                let to = new.raw().0;
                to.copy_from_nonoverlapping(from, place.start);
                to.add(place.start).write_bytes(0, size);
                to.add(end).copy_from_nonoverlapping(from.add(place.end), rest);
                *self = new;
            }
        }
    }

    /// Starts loading the first bytes.
    #[inline]
    pub fn prefetch(&self) {
        const BYTES: usize = 256;
        prefetch(self, BYTES);
    }

    /// Cuts the buffer short, or adds zeros.
    #[inline]
    pub fn resize(&mut self, len: usize) {
        let old_len = self.len();
        if len != old_len {
            self.splice(len.min(old_len)..old_len, len.saturating_sub(old_len));
        }
    }

    /// # Safety
    /// All its bytes must be written before any is read.
    #[inline]
    unsafe fn unfilled(len: usize) -> Self {
        if len == 0 {
            return Self::default();
        }
        let block = super::allocate(block_size(len));
        assert!(block.addr().get() >> ADDRESS_BITS == 0, "an address has over 48 bits");
        // SAFETY: the block was just made for this length.
        unsafe { Self::in_block(block, len) }
    }

    /// # Safety
    /// The block must be right for `len`, and belongs to the result from now on.
    #[inline]
    unsafe fn in_block(block: NonNull<u8>, len: usize) -> Self {
        let is_long = len > MAX_BLOCK_BYTES;
        if is_long {
            // SAFETY: a long buffer's block has room for its length.
            unsafe { block.cast().write_unaligned(len) };
        }
        Self(block.map_addr(|address| address | if is_long { LONG } else { len } << ADDRESS_BITS))
    }

    #[inline]
    fn block(&self) -> NonNull<u8> {
        let block = self.0.as_ptr().map_addr(|address| address & ((1 << ADDRESS_BITS) - 1));
        // SAFETY: those bits are a block's address, or the dangling one of an empty buffer.
        unsafe { NonNull::new_unchecked(block) }
    }

    /// The first byte and the length.
    #[inline]
    fn raw(&self) -> (*mut u8, usize) {
        let block = self.block().as_ptr();
        match self.0.addr().get() >> ADDRESS_BITS {
            // SAFETY: `in_block` wrote the length there, and the bytes follow it.
            LONG => unsafe { (block.add(LENGTH_BYTES), block.cast::<usize>().read_unaligned()) },
            len => (block, len),
        }
    }
}

impl Default for Bytes {
    #[inline]
    fn default() -> Self {
        Self(NonNull::dangling())
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let (start, len) = self.raw();
        // SAFETY: those bytes have been written, and the borrow of `self` covers them.
        unsafe { std::slice::from_raw_parts(start, len) }
    }
}

impl DerefMut for Bytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let (start, len) = self.raw();
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(start, len) }
    }
}

impl Clone for Bytes {
    fn clone(&self) -> Self {
        Self::of([self])
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "\"{}\"", self.escape_ascii())
    }
}

impl Drop for Bytes {
    #[inline]
    fn drop(&mut self) {
        let len = self.len();
        if len > 0 {
            // SAFETY: the block was made for a size of this one's class, and is freed only here.
            unsafe { super::free(self.block(), block_size(len)) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_matches_a_vector_through_changes_of_every_size() {
        let mut rng = fastrand::Rng::with_seed(1);
        for usual_len in [0, 9, 100, 3000, MAX_BLOCK_BYTES, 70_000] {
            let (mut bytes, mut model) = (Bytes::default(), Vec::new());
            for _ in 0..400 {
                let start = rng.usize(..=model.len());
                let place = start..rng.usize(start..=model.len().min(start + 40));
                let size = usual_len.saturating_sub(model.len()) + rng.usize(..2) * rng.usize(..9);
                bytes.splice(place.clone(), size);
                model.splice(place, vec![0; size]);
                assert!(*bytes.clone() == model);
                let byte = rng.u8(..);
                bytes[start..start + size].fill(byte);
                model[start..start + size].fill(byte);
            }
        }
    }
}
