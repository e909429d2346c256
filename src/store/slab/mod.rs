//! The allocator of entries, table segments and collections, of which there may be many millions.
//!
//! The general allocator rounds a small size up to 16 bytes and a larger one by up to a quarter.
//! That is more than all else that a key costs. Here a size is exact up to 64 bytes, and rounded by
//! 3.5% at most up to 2 KiB. Each thread keeps a few free blocks of each size, so that only one call
//! in dozens locks the [`pages`] that all threads share.
#![allow(unsafe_code)]

mod bytes;
mod classes;
mod pages;

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator};

use crate::memory;
pub use bytes::Bytes;
use classes::{CLASSES, Class, MAX_ALIGN, MAX_BLOCK_BYTES};
use pages::FreeList;
pub use pages::{fill_low_pages_first, release_empty_pages, slack_and_block_bytes};

/// One thread's free blocks of one class.
struct Cache {
    blocks: Cell<FreeList>,
    /// How many more it may keep. It is 0 before the thread's first call and after its last.
    room: Cell<usize>,
}

thread_local! {
    static CACHES: [Cache; CLASSES] =
        const { [const { Cache { blocks: Cell::new(FreeList::EMPTY), room: Cell::new(0) } }; CLASSES] };
    static AT_EXIT: EmptyCachesAtExit = const { EmptyCachesAtExit };
}

struct EmptyCachesAtExit;

impl Drop for EmptyCachesAtExit {
    fn drop(&mut self) {
        empty_caches();
    }
}

/// How many free blocks this thread may keep. The first call arranges for their return when the
/// thread exits, and from then on it may keep none.
fn cache_limit(class: Class) -> usize {
    AT_EXIT.try_with(|_| (8192 / class.block_bytes()).clamp(2, 64)).unwrap_or(0)
}

/// A block of `size` bytes, aligned to the largest power of two up to 16 that divides `size`.
#[inline]
pub fn allocate(size: usize) -> NonNull<u8> {
    let Some(class) = Class::of(size) else { return allocate_large(size) };
    memory::count(class.block_bytes() as isize);
    CACHES.with(|caches| {
        let cache = &caches[class.index()];
        let mut blocks = cache.blocks.replace(FreeList::EMPTY);
        let Some(block) = blocks.pop() else { return refill(cache, class) };
        cache.blocks.set(blocks);
        cache.room.set(cache.room.get() + 1);
        block
    })
}

/// # Safety
/// `block` must have come from [`allocate`] with this `size`, on any thread, and is not used again.
#[inline]
pub unsafe fn free(block: NonNull<u8>, size: usize) {
    let Some(class) = Class::of(size) else {
        // SAFETY: `allocate_large` made it with this layout.
        return unsafe { alloc::dealloc(block.as_ptr(), large_layout(size)) };
    };
    memory::count(-(class.block_bytes() as isize));
    CACHES.with(|caches| {
        let cache = &caches[class.index()];
        let mut blocks = cache.blocks.replace(FreeList::EMPTY);
        // SAFETY: the caller gives the block up, and it is of this list's class.
        unsafe { blocks.push(block) };
        match cache.room.get().checked_sub(1) {
            Some(room) => {
                cache.blocks.set(blocks);
                cache.room.set(room);
            }
            None => overflow(cache, class, blocks),
        }
    });
}

/// The bytes that a block of `size` takes.
pub fn block_bytes(size: usize) -> usize {
    Class::of(size).map_or(size, Class::block_bytes)
}

/// Gives this thread's free blocks back to their pages.
pub fn empty_caches() {
    CACHES.with(|caches| {
        for (cache, class) in caches.iter().zip(Class::all()) {
            cache.room.set(0);
            pages::give_back(class, cache.blocks.replace(FreeList::EMPTY));
        }
    });
}

#[cold]
fn refill(cache: &Cache, class: Class) -> NonNull<u8> {
    let limit = cache_limit(class);
    let mut blocks = pages::take(class, limit / 2 + 1);
    let block = blocks.pop().expect("at least one was taken");
    cache.blocks.set(blocks);
    cache.room.set(limit - limit / 2);
    block
}

#[cold]
fn overflow(cache: &Cache, class: Class, blocks: FreeList) {
    pages::give_back(class, blocks);
    cache.room.set(cache_limit(class));
}

fn large_layout(size: usize) -> Layout {
    debug_assert!(size > MAX_BLOCK_BYTES);
    Layout::from_size_align(size, MAX_ALIGN).expect("it is far smaller than the address space")
}

#[cold]
fn allocate_large(size: usize) -> NonNull<u8> {
    let layout = large_layout(size);
    // SAFETY: the size is not zero.
    NonNull::new(unsafe { alloc::alloc(layout) })
        .unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

/// For the many small arrays of a large collection. When another thread frees such arrays, mimalloc
/// makes their first thread go through them all, which would stall clients for milliseconds.
pub type SlabVec<T> = allocator_api2::vec::Vec<T, Slab>;

/// Puts a `HashTable` in the slab. Its sizes lie just past those of the general allocator's classes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slab;

// SAFETY: a size that is padded to its alignment gives a block of that alignment, which stays valid
// until it is freed, and all values of this type are the same allocator.
unsafe impl Allocator for Slab {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if layout.align() > MAX_ALIGN || layout.size() == 0 {
            return Err(AllocError);
        }
        Ok(NonNull::slice_from_raw_parts(allocate(layout.pad_to_align().size()), layout.size()))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller passes the layout that the block was made with.
        unsafe { free(block, layout.pad_to_align().size()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each block is filled with one byte, which must still be there when it is freed.
    fn churn(seed: u64, mut held: Vec<(usize, usize, u8)>) -> Vec<(usize, usize, u8)> {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..20_000 {
            if rng.bool() || held.is_empty() {
                let most = [30, 300, 9000][rng.usize(..3)];
                let (size, byte) = (rng.usize(1..most), rng.u8(..));
                let block = allocate(size);
                assert_eq!(block.addr().get() % (1 << size.trailing_zeros().min(4)), 0);
                // SAFETY: the block has that size.
                unsafe { block.write_bytes(byte, size) };
                held.push((block.as_ptr().expose_provenance(), size, byte));
            } else {
                let (address, size, byte) = held.swap_remove(rng.usize(..held.len()));
                let block = NonNull::new(std::ptr::with_exposed_provenance_mut(address)).unwrap();
                // SAFETY: the block was filled above, and has just left the list.
                unsafe {
                    assert!(std::slice::from_raw_parts(block.as_ptr(), size) == vec![byte; size]);
                    free(block, size);
                }
            }
        }
        held
    }

    #[test]
    fn blocks_never_overlap_though_threads_free_each_others_and_pages_are_released() {
        let mut lists = vec![Vec::new(); 2];
        for round in 0..3 {
            let spawn = |(at, held)| std::thread::spawn(move || churn(round * 2 + at as u64, held));
            let threads: Vec<_> = lists.into_iter().enumerate().map(spawn).collect();
            fill_low_pages_first();
            release_empty_pages();
            lists = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        }
    }
}
