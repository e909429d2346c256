//! An array of names with values, which spends few bytes on each.
//!
//! The pairs of one collection tend to be about equally long. So a chunk of them lies side by side
//! in slots as wide as its longest, and reading one touches one place in memory. Only where that
//! would waste more than a handle takes does each pair of the chunk get a block of its own.

use super::cache_lines::prefetch;
use super::slab::{Bytes, Slab, SlabVec};

/// Few enough that the slab has a close size for a chunk, and that laying it out again is quick.
const CHUNK: usize = 64;
/// A chunk grows by this many pairs.
const STEP: usize = 8;
/// A slot starts with the length of its name, and that of name and value together.
const SLOT_HEAD: usize = 2;
/// A pair of more bytes than this always has a block of its own.
pub const MAX_IN_SLOT: usize = 64 - SLOT_HEAD;
/// What a pair with a block of its own takes besides its bytes.
const BLOCK_COST: usize = size_of::<Block>() + 1;

/// A name and its value.
pub type Parts<'a> = (&'a [u8], &'a [u8]);

/// What can be stored: borrowed parts, or a [`Pair`], whose block is then moved and not copied.
pub trait Storable: Sized {
    fn parts(&self) -> Parts<'_>;

    #[inline]
    fn into_block(self) -> Block {
        Block::of(self.parts())
    }

    #[inline]
    fn size(&self) -> usize {
        let (name, value) = self.parts();
        name.len() + value.len()
    }
}

impl Storable for Parts<'_> {
    #[inline]
    fn parts(&self) -> Parts<'_> {
        *self
    }
}

/// The name's length, the name and the value. The length takes one byte, or is that byte's highest
/// value and four more.
#[derive(Clone, Debug)]
pub struct Block(Bytes);

impl Block {
    #[inline]
    fn of((name, value): Parts<'_>) -> Self {
        Self(match u8::try_from(name.len()) {
            Ok(len) if len < u8::MAX => Bytes::of([&[len], name, value]),
            _ => {
                let len = u32::try_from(name.len()).expect("strings are limited far below 4 GiB");
                Bytes::of([&[u8::MAX], &len.to_le_bytes(), name, value])
            }
        })
    }

    #[inline]
    fn parts(&self) -> Parts<'_> {
        match &*self.0 {
            &[u8::MAX, a, b, c, d, ref rest @ ..] => {
                rest.split_at(u32::from_le_bytes([a, b, c, d]) as usize)
            }
            all => all[1..].split_at(all[0].into()),
        }
    }
}

#[inline]
fn read_slot(slot: &[u8]) -> Parts<'_> {
    slot[SLOT_HEAD..][..slot[1].into()].split_at(slot[0].into())
}

#[inline]
fn write_slot(slot: &mut [u8], (name, value): Parts<'_>) {
    (slot[0], slot[1]) = (name.len() as u8, (name.len() + value.len()) as u8);
    slot[SLOT_HEAD..][..name.len()].copy_from_slice(name);
    slot[SLOT_HEAD + name.len()..][..value.len()].copy_from_slice(value);
}

/// A pair that has left its array, for an undo step or a snapshot. A short one needs no block.
#[derive(Clone, Debug)]
pub enum Pair {
    Slot([u8; Self::SLOT]),
    Block(Block),
}

impl Pair {
    const SLOT: usize = 23;

    #[inline]
    fn of_slot(slot: &[u8]) -> Self {
        let len = SLOT_HEAD + usize::from(slot[1]);
        if len > Self::SLOT {
            return Self::Block(Block::of(read_slot(slot)));
        }
        let mut copy = [0; Self::SLOT];
        copy[..len].copy_from_slice(&slot[..len]);
        Self::Slot(copy)
    }

    /// The bytes that it has allocated.
    pub fn memory_usage(&self) -> usize {
        if let Self::Block(block) = self { block.0.len() } else { 0 }
    }
}

impl Storable for Pair {
    #[inline]
    fn parts(&self) -> Parts<'_> {
        match self {
            Self::Slot(slot) => read_slot(slot),
            Self::Block(block) => block.parts(),
        }
    }

    #[inline]
    fn into_block(self) -> Block {
        if let Self::Block(block) = self { block } else { Block::of(self.parts()) }
    }
}

#[derive(Clone, Debug)]
enum Chunk {
    /// `len` slots of `width` bytes, and some spare ones. Their names and values take `filled`.
    Slots {
        bytes: Bytes,
        width: u8,
        len: u8,
        filled: u16,
    },
    Blocks(SlabVec<Block>),
}

impl Chunk {
    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Slots { len, .. } => usize::from(*len),
            Self::Blocks(blocks) => blocks.len(),
        }
    }

    #[inline(always)]
    fn get(&self, at: usize) -> Parts<'_> {
        match self {
            Self::Slots { bytes, width, .. } => read_slot(&bytes[at * usize::from(*width)..]),
            Self::Blocks(blocks) => blocks[at].parts(),
        }
    }

    /// Makes sure that a pair of `size` bytes can be stored. Slots that have become far too wide
    /// for their pairs are given up here too.
    #[inline]
    fn admit(&mut self, size: usize) {
        if let Self::Slots { width, len, filled, .. } = *self {
            let (width, len) = (usize::from(width), usize::from(len));
            if SLOT_HEAD + size > width || width * len > usize::from(filled) + 2 * BLOCK_COST * len
            {
                self.lay_out(size);
            }
        }
    }

    /// Takes the leaner form for its pairs and one more of `size` bytes.
    #[cold]
    fn lay_out(&mut self, size: usize) {
        let pairs = (0..self.len()).map(|at| self.get(at));
        let sizes = pairs.clone().map(|pair| pair.size());
        let (len, filled) = (self.len(), sizes.clone().sum::<usize>());
        let longest = sizes.fold(size, usize::max);
        let width = SLOT_HEAD + longest;
        *self = if longest > MAX_IN_SLOT || width * len > filled + BLOCK_COST * len {
            let mut blocks = SlabVec::with_capacity_in(len, Slab);
            blocks.extend(pairs.map(Block::of));
            Self::Blocks(blocks)
        } else {
            let mut bytes = Bytes::default();
            bytes.resize(width * len.max(1).next_multiple_of(STEP));
            bytes
                .chunks_exact_mut(width)
                .zip(pairs)
                .for_each(|(slot, pair)| write_slot(slot, pair));
            Self::Slots { bytes, width: width as u8, len: len as u8, filled: filled as u16 }
        };
    }

    #[inline]
    fn push(&mut self, pair: impl Storable) {
        self.admit(pair.size());
        match self {
            Self::Slots { bytes, width, len, filled } => {
                let (start, width) = (usize::from(*len) * usize::from(*width), usize::from(*width));
                if start == bytes.len() {
                    bytes.resize(start + STEP * width);
                }
                write_slot(&mut bytes[start..], pair.parts());
                (*len, *filled) = (*len + 1, *filled + pair.size() as u16);
            }
            Self::Blocks(blocks) => {
                if blocks.len() == blocks.capacity() {
                    blocks.reserve_exact(STEP - blocks.len() % STEP);
                }
                blocks.push(pair.into_block());
            }
        }
    }

    #[inline]
    fn pop(&mut self) -> Pair {
        match self {
            Self::Slots { bytes, width, len, filled } => {
                *len -= 1;
                let slot = &bytes[usize::from(*len) * usize::from(*width)..];
                *filled -= u16::from(slot[1]);
                Pair::of_slot(slot)
            }
            Self::Blocks(blocks) => Pair::Block(blocks.pop().expect("no chunk is empty")),
        }
    }

    #[inline]
    fn replace(&mut self, at: usize, pair: impl Storable) -> Pair {
        self.admit(pair.size());
        match self {
            Self::Slots { bytes, width, filled, .. } => {
                let slot = &mut bytes[at * usize::from(*width)..];
                let old = Pair::of_slot(slot);
                *filled = *filled + pair.size() as u16 - u16::from(slot[1]);
                write_slot(slot, pair.parts());
                old
            }
            Self::Blocks(blocks) => {
                Pair::Block(std::mem::replace(&mut blocks[at], pair.into_block()))
            }
        }
    }

    fn memory_usage(&self) -> usize {
        match self {
            Self::Slots { bytes, .. } => bytes.len(),
            Self::Blocks(blocks) => {
                let held: usize = blocks.iter().map(|block| block.0.len()).sum();
                blocks.capacity() * size_of::<Block>() + held
            }
        }
    }
}

/// Every chunk but the last is full.
#[derive(Clone, Debug, Default)]
pub struct Pairs(Vec<Chunk>);

impl Pairs {
    #[inline]
    pub fn get(&self, at: usize) -> Parts<'_> {
        self.0[at / CHUNK].get(at % CHUNK)
    }

    #[inline]
    pub fn prefetch(&self, at: usize) {
        match &self.0[at / CHUNK] {
            Chunk::Slots { bytes, width, .. } => {
                prefetch(&bytes[at % CHUNK * usize::from(*width)..], usize::from(*width));
            }
            Chunk::Blocks(blocks) => blocks[at % CHUNK].0.prefetch(),
        }
    }

    #[inline]
    pub fn value_mut(&mut self, at: usize) -> &mut [u8] {
        let len = self.get(at).1.len();
        let whole = match &mut self.0[at / CHUNK] {
            Chunk::Slots { bytes, width, .. } => {
                let slot = &mut bytes[at % CHUNK * usize::from(*width)..];
                let end = SLOT_HEAD + usize::from(slot[1]);
                &mut slot[..end]
            }
            Chunk::Blocks(blocks) => &mut blocks[at % CHUNK].0,
        };
        let start = whole.len() - len;
        &mut whole[start..]
    }

    #[inline]
    pub fn push(&mut self, pair: impl Storable) {
        if self.0.last().is_none_or(|chunk| chunk.len() == CHUNK) {
            self.0.push(Chunk::Slots { bytes: Bytes::default(), width: 0, len: 0, filled: 0 });
        }
        self.0.last_mut().expect("there is a chunk with room").push(pair);
    }

    #[inline]
    pub fn pop(&mut self) -> Pair {
        let chunk = self.0.last_mut().expect("there is a pair");
        let pair = chunk.pop();
        if chunk.len() == 0 {
            self.0.pop();
            if self.0.len() < self.0.capacity() / 4 {
                self.0.shrink_to(self.0.len() * 2);
            }
        }
        pair
    }

    #[inline]
    pub fn replace(&mut self, at: usize, pair: impl Storable) -> Pair {
        self.0[at / CHUNK].replace(at % CHUNK, pair)
    }

    /// The bytes allocated, by a sample of the chunks. It is exact up to 1,024 pairs, where it
    /// alone decides whether a value is copied or freed on the spot.
    pub fn memory_usage(&self) -> usize {
        const SAMPLES: usize = 1024 / CHUNK;
        let Some((last, full)) = self.0.split_last() else { return 0 };
        let sampled = full.iter().step_by(full.len().div_ceil(SAMPLES).max(1));
        let held: usize = sampled.clone().map(Chunk::memory_usage).sum();
        self.0.capacity() * size_of::<Chunk>()
            + held * full.len() / sampled.len().max(1)
            + last.memory_usage()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_of_any_mix_of_lengths_match_a_vector() {
        let mut rng = fastrand::Rng::with_seed(1);
        for lens in [0..3, 5..9, 26..34, 0..30, 250..260] {
            let (mut pairs, mut model) = (Pairs::default(), Vec::<(Vec<u8>, Vec<u8>)>::new());
            for _ in 0..3000 {
                let [name, value] = [(); 2].map(|()| vec![rng.u8(..); rng.usize(lens.clone())]);
                let (left, expected) = match rng.u32(..5) {
                    0 if !model.is_empty() => (pairs.pop(), model.pop().unwrap()),
                    1 | 2 if !model.is_empty() => {
                        let at = rng.usize(..model.len());
                        let old = pairs.replace(at, (&name[..], &value[..]));
                        pairs.value_mut(at).fill(7);
                        (old, std::mem::replace(&mut model[at], (name, vec![7; value.len()])))
                    }
                    _ => {
                        pairs.push((&name[..], &value[..]));
                        model.push((name, value));
                        continue;
                    }
                };
                assert_eq!(left.parts(), (&expected.0[..], &expected.1[..]));
            }
            assert!(model.iter().enumerate().all(|(at, it)| pairs.get(at) == (&it.0, &it.1)));
        }
    }

    #[test]
    fn one_long_value_among_a_thousand_pairs_is_never_overlooked() {
        let long = vec![0; 1 << 20];
        for long_at in (0..1024).step_by(CHUNK) {
            let mut pairs = Pairs::default();
            let value = |at| if at == long_at { &long[..] } else { b"1" };
            (0..1024).for_each(|at| pairs.push((&b"name"[..], value(at))));
            assert_eq!(pairs.memory_usage() / long.len(), 1);
        }
    }

    #[test]
    fn a_pair_costs_a_few_bytes_even_after_its_value_has_shrunk() {
        let (mut pairs, value) = (Pairs::default(), [0; 200]);
        (0..6400).for_each(|_| pairs.push((&b"name"[..], &value[..50])));
        assert!(pairs.memory_usage() < 6400 * (54 + 3));
        for len in [1, 200] {
            (0..6400).for_each(|at| _ = pairs.replace(at, (&b"name"[..], &value[..len])));
            assert!(pairs.memory_usage() < 6400 * (4 + len + BLOCK_COST + 1));
        }
    }
}
