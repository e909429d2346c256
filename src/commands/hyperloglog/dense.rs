//! The dense encoding: six bits for each register, from the lowest bit of the first byte up.
//! So each group of three bytes holds four registers.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32, u8x64, u32x16};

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

/// Takes 16 groups at a time, and moves each into a word of its own.
#[inline(always)]
fn merge_rows<S: Simd>(simd: S, packed: &Packed, union: &mut Registers) {
    // A row is loaded as its first 32 bytes and its last 32.
    #[rustfmt::skip]
    const TO_WORDS: [u8; 64] = [
        0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11,
        12, 13, 14, 14, 15, 16, 17, 17, 18, 19, 20, 20, 21, 22, 23, 23,
        40, 41, 42, 42, 43, 44, 45, 45, 46, 47, 48, 48, 49, 50, 51, 51,
        52, 53, 54, 54, 55, 56, 57, 57, 58, 59, 60, 60, 61, 62, 63, 63,
    ];
    for (row, union) in packed.as_chunks::<48>().0.iter().zip(union.as_chunks_mut().0) {
        let ends = u8x32::from_slice(simd, &row[..32]).combine(u8x32::from_slice(simd, &row[16..]));
        let bits: u32x16<S> = ends.swizzle_dyn(u8x64::load_array(simd, TO_WORDS)).bitcast();
        let ranks =
            bits & 0x3f | bits << 2 & 0x3f00 | bits << 4 & 0x3f_0000 | bits << 6 & 0x3f00_0000;
        u8x64::load_array_ref(simd, union).max(ranks.bitcast::<u8x64<S>>()).store_array(union);
    }
}

pub fn pack(registers: &Registers, packed: &mut [u8]) {
    dispatch!(Level::new(), simd => pack_rows(simd, registers, packed));
}

#[inline(always)]
fn pack_rows<S: Simd>(simd: S, registers: &Registers, packed: &mut [u8]) {
    #[rustfmt::skip]
    const TO_GROUPS: [u8; 64] = [
        0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 16, 17, 18, 20,
        21, 22, 24, 25, 26, 28, 29, 30, 32, 33, 34, 36, 37, 38, 40, 41,
        42, 44, 45, 46, 48, 49, 50, 52, 53, 54, 56, 57, 58, 60, 61, 62,
        0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    ];
    for (row, ranks) in packed.as_chunks_mut::<48>().0.iter_mut().zip(registers.as_chunks().0) {
        let ranks: u32x16<S> = u8x64::load_array_ref(simd, ranks).bitcast();
        let bits =
            ranks & 0x3f | ranks >> 2 & 0xfc0 | ranks >> 4 & 0x3_f000 | ranks >> 6 & 0xfc_0000;
        let groups = bits.bitcast::<u8x64<S>>().swizzle_dyn(u8x64::load_array(simd, TO_GROUPS));
        row.copy_from_slice(&groups.to_array()[..48]);
    }
}
