//! The hash of keys, fields and members.
//!
//! SCAN shows where names fall in a table. foldhash keeps clients from choosing names that collide
//! only as long as they see nothing of its results. So each result is encrypted with AES, under a
//! second secret, and what SCAN shows says nothing about the first one.

use std::cell::Cell;
use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes128Enc, Block};
use arrayvec::ArrayVec;
use foldhash::{SharedSeed, fast::FoldHasher};

/// A command or a script hashes each of its keys several times, and AES is the slower step.
const CACHE_BITS: u32 = 10;
pub const BLOCKS_AT_ONCE: usize = 64;

static CIPHER: LazyLock<Aes128Enc> = LazyLock::new(|| {
    let mut key = [0; 16];
    getrandom::fill(&mut key).expect("the system gives random bytes");
    Aes128Enc::new(&key.into())
});

thread_local! {
    /// Recent inputs to AES, which are odd, with their results.
    static CACHE: [Cell<(u64, u64)>; 1 << CACHE_BITS] =
        const { [const { Cell::new((0, 0)) }; 1 << CACHE_BITS] };
}

/// foldhash's result, which must not decide where a name goes until it has been finished.
#[derive(Clone, Copy)]
pub struct Prehash(u64);

impl Prehash {
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        static SEEDS: LazyLock<(u64, SharedSeed)> = LazyLock::new(|| {
            let random = RandomState::new();
            (random.hash_one(0), SharedSeed::from_u64(random.hash_one(1)))
        });
        let (seed, shared) = &*SEEDS;
        let mut hasher = FoldHasher::with_seed(*seed, shared);
        hasher.write(bytes);
        Self(hasher.finish() | 1)
    }

    #[inline(never)]
    pub fn finish(self) -> u64 {
        let mut block = self.block();
        CIPHER.encrypt_block(&mut block);
        hash_in(block)
    }

    #[inline]
    fn block(self) -> Block {
        u128::from(self.0).to_le_bytes().into()
    }

    #[inline]
    fn cache_index(self) -> usize {
        (self.0 >> (u64::BITS - CACHE_BITS)) as usize
    }
}

#[inline]
fn hash_in(block: Block) -> u64 {
    u128::from_le_bytes(block.into()) as u64
}

/// Hands `found` each finished hash in turn, and caches it. AES is several times faster on many
/// blocks at once.
#[inline]
pub fn finish_all(prehashes: &[Prehash], mut found: impl FnMut(u64)) {
    for prehashes in prehashes.chunks(BLOCKS_AT_ONCE) {
        let blocks = &mut [Block::default(); BLOCKS_AT_ONCE][..prehashes.len()];
        blocks.iter_mut().zip(prehashes).for_each(|(block, prehash)| *block = prehash.block());
        CIPHER.encrypt_blocks(blocks);
        CACHE.with(|cache| {
            for (prehash, &block) in prehashes.iter().zip(&*blocks) {
                cache[prehash.cache_index()].set((prehash.0, hash_in(block)));
                found(hash_in(block));
            }
        });
    }
}

/// [`finish_all`] for the first [`BLOCKS_AT_ONCE`] of these names, which will soon be looked up.
#[inline(never)]
pub fn hash_ahead(names: impl Iterator<Item: AsRef<[u8]>>, found: impl FnMut(u64)) {
    let prehashes = names.take(BLOCKS_AT_ONCE).map(|name| Prehash::of(name.as_ref()));
    finish_all(&ArrayVec::<_, BLOCKS_AT_ONCE>::from_iter(prehashes), found);
}

/// Both steps, under secrets that are new at each start.
#[inline]
pub fn hash_bytes(bytes: &[u8]) -> u64 {
    let prehash = Prehash::of(bytes);
    CACHE.with(|cache| {
        let slot = &cache[prehash.cache_index()];
        if slot.get().0 != prehash.0 {
            slot.set((prehash.0, prehash.finish()));
        }
        slot.get().1
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_hash_alike_alone_and_in_a_batch() {
        let names = Vec::from_iter((0..200u32).map(u32::to_le_bytes));
        let prehashes = Vec::from_iter(names.iter().map(|name| Prehash::of(name)));
        let mut hashes = Vec::new();
        finish_all(&prehashes, |hash| hashes.push(hash));
        assert_eq!(hashes, Vec::from_iter(prehashes.iter().map(|prehash| prehash.finish())));
        assert_eq!(hashes, Vec::from_iter(names.iter().map(|name| hash_bytes(name))));
    }
}
