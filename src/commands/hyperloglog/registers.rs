//! The registers of a HyperLogLog, whichever way they are stored.
//!
//! An element's hash picks a register, and its other bits give a rank: the position of the first 1.
//! A register holds the highest rank that it has seen, or 0.

use std::ops::{Deref, DerefMut};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

const INDEX_BITS: u32 = 14;
pub const REGISTERS: usize = 1 << INDEX_BITS;
/// The rank of a hash whose other bits are all 0.
pub const MAX_RANK: usize = (u64::BITS - INDEX_BITS + 1) as usize;

/// For each value that six bits can have, how many registers hold it.
pub type Histogram = [u32; 64];

/// One byte each. They are aligned so that no row of 64 spans two cache lines.
#[repr(align(64))]
pub struct Registers([u8; REGISTERS]);

impl Registers {
    pub const ZERO: Self = Self([0; REGISTERS]);
}

impl Deref for Registers {
    type Target = [u8; REGISTERS];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Registers {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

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
    dispatch!(Level::new(), simd => count_ranks(simd, registers))
}

/// Most registers share a few low ranks. Each of those gets a SIMD pass, and the rest are tallied.
#[inline(always)]
fn count_ranks<S: Simd>(simd: S, registers: &Registers) -> Histogram {
    const FEW: u32 = 512;
    let (rows, mut least) = (registers.as_chunks().0, u8x64::splat(simd, u8::MAX));
    for row in rows {
        least = least.min(u8x64::load_array_ref(simd, row));
    }
    let (mut histogram, mut rank, mut left) = ([0; 64], least.reduce_min(), REGISTERS as u32);
    while left > FEW {
        let mut count = 0;
        for row in rows {
            count += u8x64::load_array_ref(simd, row).simd_eq(rank).to_bitmask().count_ones();
        }
        histogram[usize::from(rank)] = count;
        (rank, left) = (rank + 1, left - count);
    }
    for row in rows {
        for lane in Ones(u8x64::load_array_ref(simd, row).simd_ge(rank).to_bitmask()) {
            histogram[usize::from(row[lane])] += 1;
        }
    }
    histogram
}

/// The registers of `new` that are higher than in `old`, in order.
pub fn higher(new: &Registers, old: &Registers) -> Vec<Sample> {
    dispatch!(Level::new(), simd => compare_rows(simd, new, old))
}

#[inline(always)]
fn compare_rows<S: Simd>(simd: S, new: &Registers, old: &Registers) -> Vec<Sample> {
    let mut samples = Vec::new();
    for (at, (row, old)) in new.as_chunks().0.iter().zip(old.as_chunks().0).enumerate() {
        let is_higher = u8x64::load_array_ref(simd, row).simd_gt(u8x64::load_array_ref(simd, old));
        for lane in Ones(is_higher.to_bitmask()) {
            samples.push(Sample { register: at * row.len() + lane, rank: row[lane] });
        }
    }
    samples
}

/// The positions of the bits that are set, from the lowest up.
struct Ones(u64);

impl Iterator for Ones {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lowest = (self.0 != 0).then_some(self.0.trailing_zeros() as usize);
        self.0 &= self.0.wrapping_sub(1);
        lowest
    }
}
