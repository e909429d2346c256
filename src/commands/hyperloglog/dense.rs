//! The dense encoding: six bits for each register, from the lowest bit of the first byte up.
//! So each group of three bytes holds four registers.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x32, u32x8};

use super::registers::{REGISTERS, Registers, Sample};

pub const LEN: usize = REGISTERS / 4 * 3;

pub type Packed = [u8; LEN];

/// The offset of the sample's group and its new bytes, if the sample raises its register.
#[inline]
pub fn raised_group(packed: &Packed, sample: Sample) -> Option<(usize, [u8; 3])> {
    let (at, shift) = (sample.register / 4 * 3, sample.register % 4 * 6);
    let bits = u32::from_le_bytes([packed[at], packed[at + 1], packed[at + 2], 0]);
    let [group @ .., _] = (bits & !(0x3f << shift) | u32::from(sample.rank) << shift).to_le_bytes();
    (u32::from(sample.rank) > bits >> shift & 0x3f).then_some((at, group))
}

/// Raises each of `union` to the same register of `packed`.
pub fn merge_into(packed: &Packed, union: &mut Registers) {
    dispatch!(Level::new(), simd => merge_rows(simd, packed, union));
}

/// Takes eight groups at a time, and moves each into a word of its own.
#[inline(always)]
fn merge_rows<S: Simd>(simd: S, packed: &Packed, union: &mut Registers) {
    #[rustfmt::skip]
    const TO_WORDS: [u8; 32] = [
        0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11,
        4, 5, 6, 6, 7, 8, 9, 9, 10, 11, 12, 12, 13, 14, 15, 15,
    ];
    for (row, union) in packed.as_chunks::<24>().0.iter().zip(union.as_chunks_mut().0) {
        let halves =
            u8x16::from_slice(simd, &row[..16]).combine(u8x16::from_slice(simd, &row[8..]));
        let bits: u32x8<S> =
            halves.swizzle_dyn_within_blocks(u8x32::load_array(simd, TO_WORDS)).bitcast();
        let ranks =
            bits & 0x3f | bits << 2 & 0x3f00 | bits << 4 & 0x3f_0000 | bits << 6 & 0x3f00_0000;
        u8x32::load_array_ref(simd, union).max(ranks.bitcast::<u8x32<S>>()).store_array(union);
    }
}

pub fn pack(registers: &Registers, packed: &mut [u8]) {
    dispatch!(Level::new(), simd => pack_rows(simd, registers, packed));
}

#[inline(always)]
fn pack_rows<S: Simd>(simd: S, registers: &Registers, packed: &mut [u8]) {
    let to_groups = u8x16::load_array(simd, [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0]);
    for (row, ranks) in packed.as_chunks_mut::<24>().0.iter_mut().zip(registers.as_chunks().0) {
        let ranks: u32x8<S> = u8x32::load_array_ref(simd, ranks).bitcast();
        let bits =
            ranks & 0x3f | ranks >> 2 & 0xfc0 | ranks >> 4 & 0x3_f000 | ranks >> 6 & 0xfc_0000;
        let bytes = bits.bitcast::<u8x32<S>>();
        let halves = bytes.swizzle_dyn_within_blocks(u8x32::block_splat(to_groups)).to_array();
        row[..12].copy_from_slice(&halves[..12]);
        row[12..].copy_from_slice(&halves[16..28]);
    }
}
