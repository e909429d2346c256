//! The sizes of blocks.
//!
//! Up to 64 bytes each size is a class. Up to 1 KiB there are 32 classes for each doubling. Beyond
//! that, a class is the largest size of which a page holds a certain number, since any size
//! between two such classes would fill a page no better than the larger.

pub const PAGE_BYTES: usize = 64 << 10;
pub const MAX_BLOCK_BYTES: usize = 8 << 10;
pub const MAX_ALIGN: usize = 16;
pub const CLASSES: usize = index_of(MAX_BLOCK_BYTES) + 1;

/// A free block holds the address of the next.
const MIN_BLOCK_BYTES: usize = size_of::<usize>();
const MAX_EVENLY_STEPPED: usize = 1 << 10;

/// For each class, the largest size in it.
static BLOCK_BYTES: [u16; CLASSES] = {
    let (mut bytes, mut size) = ([MIN_BLOCK_BYTES as u16; CLASSES], MIN_BLOCK_BYTES);
    while size <= MAX_BLOCK_BYTES {
        bytes[index_of(size)] = size as u16;
        size += 1;
    }
    bytes
};

#[inline]
const fn index_of(size: usize) -> usize {
    if size <= 64 {
        size
    } else if size <= MAX_EVENLY_STEPPED {
        let step_bits = (size - 1).ilog2() as usize - 5;
        32 * step_bits + size.div_ceil(1 << step_bits)
    } else {
        const MOST_IN_A_PAGE: usize = PAGE_BYTES / MAX_EVENLY_STEPPED;
        const LAST_EVENLY_STEPPED: usize = 32 * 4 + 64;
        LAST_EVENLY_STEPPED + MOST_IN_A_PAGE - PAGE_BYTES / size.next_multiple_of(MAX_ALIGN)
    }
}

#[derive(Clone, Copy)]
pub struct Class(usize);

impl Class {
    /// `None` for a size that is left to the general allocator.
    #[inline]
    pub fn of(size: usize) -> Option<Self> {
        (size <= MAX_BLOCK_BYTES).then(|| Self(index_of(size)))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES).map(Self)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0
    }

    #[inline]
    pub fn block_bytes(self) -> usize {
        BLOCK_BYTES[self.0].into()
    }

    pub fn blocks_in_a_page(self) -> usize {
        PAGE_BYTES / self.block_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_a_block_that_is_barely_larger_and_as_well_aligned() {
        for size in MIN_BLOCK_BYTES..=MAX_BLOCK_BYTES {
            let block = Class::of(size).unwrap().block_bytes();
            let slack = match size {
                ..=MAX_EVENLY_STEPPED => size / 32,
                size if size <= 2 << 10 => size / 28,
                size => size / 7,
            };
            assert!((size..=size + slack).contains(&block), "{size} gets {block}");
            assert!(block.trailing_zeros() >= size.trailing_zeros().min(MAX_ALIGN.ilog2()));
        }
    }
}
