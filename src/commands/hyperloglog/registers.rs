//! The registers of a HyperLogLog, whichever way they are stored.
//!
//! An element's hash picks a register, and its other bits give a rank: the position of the first 1.
//! A register holds the highest rank that it has seen, or 0.

use fearless_simd::{Level, dispatch};

const INDEX_BITS: u32 = 14;
pub const REGISTERS: usize = 1 << INDEX_BITS;
/// The rank of a hash whose other bits are all 0.
pub const MAX_RANK: usize = (u64::BITS - INDEX_BITS + 1) as usize;

/// One byte each.
pub type Registers = [u8; REGISTERS];
/// For each value that six bits can have, how many registers hold it.
pub type Histogram = [u32; 64];

/// A sparse value whose runs do not add up to all the registers.
#[derive(Debug)]
pub struct Corrupt;

/// What one element says about one register.
#[derive(Clone, Copy)]
pub struct Sample {
    pub register: usize,
    pub rank: u8,
}

impl Sample {
    #[inline]
    pub fn of(element: &[u8]) -> Self {
        const SEED: u64 = 0xadc8_3b19;
        let hash = murmur_64a(element, SEED);
        let zeros = (hash >> INDEX_BITS | 1 << (MAX_RANK - 1)).trailing_zeros();
        Self { register: hash as usize % REGISTERS, rank: zeros as u8 + 1 }
    }
}

/// Austin Appleby's MurmurHash64A.
#[inline]
fn murmur_64a(bytes: &[u8], seed: u64) -> u64 {
    const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;
    let multiply = |word: u64| word.wrapping_mul(MULTIPLIER);
    let fold = |word: u64| word ^ word >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = seed ^ multiply(bytes.len() as u64);
    for &word in words {
        hash = multiply(hash ^ multiply(fold(multiply(u64::from_le_bytes(word)))));
    }
    if !tail.is_empty() {
        hash = multiply(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(multiply(fold(hash)))
}

pub fn histogram(registers: &Registers) -> Histogram {
    dispatch!(Level::new(), _ => count_each_rank(registers))
}

/// The ranks lie close together, so one SIMD pass for each is quicker than one pass that tallies all.
#[inline(always)]
fn count_each_rank(registers: &Registers) -> Histogram {
    const LANES: usize = 128;
    let (mut histogram, mut left) = ([0; 64], REGISTERS as u32);
    let mut rank = registers.iter().fold(u8::MAX, |least, &rank| least.min(rank));
    while left > 0 {
        let mut counts = [0u8; LANES];
        for row in registers.as_chunks::<LANES>().0 {
            for (count, &register) in counts.iter_mut().zip(row) {
                *count += u8::from(register == rank);
            }
        }
        let count = counts.iter().map(|&count| u32::from(count)).sum();
        histogram[usize::from(rank)] = count;
        (rank, left) = (rank + 1, left - count);
    }
    histogram
}
