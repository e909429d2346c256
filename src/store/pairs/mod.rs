//! An array of names with values, which spends few bytes on each.
//!
//! The pairs of one collection tend to be about equally long. So a chunk of them lies side by side
//! in slots as wide as its longest, and reading one touches one place in memory. Only where that
//! would waste more than a handle takes does each pair of the chunk get a block of its own.
//! [`Layout`] makes that choice.

mod layout;

use super::cache_lines::prefetch;
use super::slab::{Bytes, Slab, SlabVec};
use layout::Layout;
pub use layout::MAX_IN_SLOT;

/// Few enough that the slab has a close size for a chunk, and that laying it out again is quick.
const CHUNK: usize = 64;
/// A chunk grows by this many pairs.
const STEP: usize = 8;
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

/// A pair that has left its array, for an undo step or a snapshot. A short one needs no block.
#[derive(Clone, Debug)]
pub enum Pair {
    Short { bytes: [u8; Self::SHORT], name_len: u8, size: u8 },
    Block(Block),
}

impl Pair {
    const SHORT: usize = 21;

    /// From a slot's name and value in one piece.
    #[inline]
    fn of(joined: &[u8], name_len: usize) -> Self {
        if joined.len() > Self::SHORT {
            return Self::Block(Block(Bytes::of([&[name_len as u8], joined])));
        }
        let mut bytes = [0; Self::SHORT];
        bytes[..joined.len()].copy_from_slice(joined);
        Self::Short { bytes, name_len: name_len as u8, size: joined.len() as u8 }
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
            Self::Short { bytes, name_len, size } => {
                bytes[..(*size).into()].split_at((*name_len).into())
            }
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
    /// `len` slots, and some spare ones. Their names and values take `filled`.
    Slots {
        bytes: Bytes,
        layout: Layout,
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
            Self::Slots { bytes, layout, .. } => layout.read(bytes, at),
            Self::Blocks(blocks) => blocks[at].parts(),
        }
    }

    /// Makes sure that `new` can be stored.
    #[inline]
    fn admit(&mut self, new: Parts<'_>) {
        if let Self::Slots { layout, len, filled, .. } = *self
            && !layout.admits(new, len.into(), filled.into())
        {
            self.lay_out(new);
        }
    }

    /// Takes the leanest form for its pairs and `new`.
    #[cold]
    fn lay_out(&mut self, new: Parts<'_>) {
        let (len, pairs) = (self.len(), (0..self.len()).map(|at| self.get(at)));
        *self = if let Some(layout) = Layout::of(pairs.clone(), new) {
            let (mut bytes, mut filled) = (Bytes::default(), 0);
            bytes.resize(layout.width() * len.max(1).next_multiple_of(STEP));
            for (at, pair) in pairs.enumerate() {
                layout.write(&mut bytes, at, pair);
                filled += pair.size() as u16;
            }
            Self::Slots { bytes, layout, len: len as u8, filled }
        } else {
            let mut blocks = SlabVec::with_capacity_in(len, Slab);
            blocks.extend(pairs.map(Block::of));
            Self::Blocks(blocks)
        };
    }

    #[inline]
    fn push(&mut self, pair: impl Storable) {
        self.admit(pair.parts());
        match self {
            Self::Slots { bytes, layout, len, filled } => {
                let at = usize::from(*len);
                if at * layout.width() == bytes.len() {
                    bytes.resize((at + STEP) * layout.width());
                }
                layout.write(bytes, at, pair.parts());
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
            Self::Slots { bytes, layout, len, filled } => {
                *len -= 1;
                let (joined, name_len) = layout.joined_mut(bytes, (*len).into());
                *filled -= joined.len() as u16;
                Pair::of(joined, name_len)
            }
            Self::Blocks(blocks) => Pair::Block(blocks.pop().expect("no chunk is empty")),
        }
    }

    #[inline]
    fn replace(&mut self, at: usize, pair: impl Storable) -> Pair {
        self.admit(pair.parts());
        match self {
            Self::Slots { bytes, layout, filled, .. } => {
                let (joined, name_len) = layout.joined_mut(bytes, at);
                let old = Pair::of(joined, name_len);
                *filled = *filled + pair.size() as u16 - joined.len() as u16;
                layout.write(bytes, at, pair.parts());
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
            Chunk::Slots { bytes, layout, .. } => {
                prefetch(&bytes[at % CHUNK * layout.width()..], layout.width());
            }
            Chunk::Blocks(blocks) => blocks[at % CHUNK].0.prefetch(),
        }
    }

    #[inline]
    pub fn value_mut(&mut self, at: usize) -> &mut [u8] {
        match &mut self.0[at / CHUNK] {
            Chunk::Slots { bytes, layout, .. } => {
                let (joined, name_len) = layout.joined_mut(bytes, at % CHUNK);
                &mut joined[name_len..]
            }
            Chunk::Blocks(blocks) => {
                let block = &mut blocks[at % CHUNK];
                let start = block.0.len() - block.parts().1.len();
                &mut block.0[start..]
            }
        }
    }

    #[inline]
    pub fn push(&mut self, pair: impl Storable) {
        if self.0.last().is_none_or(|chunk| chunk.len() == CHUNK) {
            let (bytes, layout) = Default::default();
            self.0.push(Chunk::Slots { bytes, layout, len: 0, filled: 0 });
        }
        self.0.last_mut().expect("there is a chunk with room").push(pair);
    }

    #[inline]
    pub fn pop(&mut self) -> Pair {
        let pair = self.0.last_mut().expect("there is a pair").pop();
        self.drop_empty_chunk();
        pair
    }

    /// Takes out a pair that is not the last, and moves the last one into its place.
    #[inline]
    pub fn swap_remove(&mut self, at: usize) -> Pair {
        let (last, full) = self.0.split_last_mut().expect("there is a pair");
        let (Chunk::Slots { bytes, layout, len, filled }, Some(chunk)) =
            (last, full.get_mut(at / CHUNK))
        else {
            let moved = self.pop();
            return self.replace(at, moved);
        };
        // Going straight from slot to slot, it needs no block on the way.
        let moved = layout.read(bytes, usize::from(*len - 1));
        (*len, *filled) = (*len - 1, *filled - moved.size() as u16);
        let pair = chunk.replace(at % CHUNK, moved);
        self.drop_empty_chunk();
        pair
    }

    #[inline]
    fn drop_empty_chunk(&mut self) {
        if self.0.pop_if(|chunk| chunk.len() == 0).is_some() && self.0.len() < self.0.capacity() / 4
        {
            self.0.shrink_to(self.0.len() * 2);
        }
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
        let mixed = [0..3, 5..9, 26..34, 0..30, 250..260].map(|lens| (lens.clone(), lens));
        let alike = [0, 1, 10, 11, 31, 32, 57, 64, 65].map(|len| (len..len + 1, 0..2 * len + 2));
        for (usual, rare) in mixed.into_iter().chain(alike) {
            let (mut pairs, mut model) = (Pairs::default(), Vec::<(Vec<u8>, Vec<u8>)>::new());
            for _ in 0..3000 {
                let lens = if rng.u32(..200) == 0 { &rare } else { &usual };
                let [name, value] = [(); 2].map(|()| vec![rng.u8(..); rng.usize(lens.clone())]);
                let (left, expected) = match rng.u32(..7) {
                    0 if !model.is_empty() => (pairs.pop(), model.pop().unwrap()),
                    1 | 2 if !model.is_empty() => {
                        let at = rng.usize(..model.len());
                        let old = pairs.replace(at, (&name[..], &value[..]));
                        pairs.value_mut(at).fill(7);
                        (old, std::mem::replace(&mut model[at], (name, vec![7; value.len()])))
                    }
                    3 if model.len() > 1 => {
                        let at = rng.usize(..model.len() - 1);
                        (pairs.swap_remove(at), model.swap_remove(at))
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
    fn pairs_of_one_shape_store_no_lengths_and_others_of_their_size_keep_theirs() {
        let text = [7; MAX_IN_SLOT];
        for size in [1, 36, 64, 100, MAX_IN_SLOT] {
            let mut pairs = Pairs::default();
            (0..1024).for_each(|_| pairs.push(text[..size].split_at(1)));
            assert_eq!(pairs.memory_usage(), 1024 * size + 16 * size_of::<Chunk>());
            pairs.replace(5, text[..size].split_at(0));
            assert_eq!([4, 5, 6].map(|at| pairs.get(at).0.len()), [1, 0, 1]);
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
