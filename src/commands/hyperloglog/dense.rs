//! The dense encoding: six bits for each register, from the lowest bit of the first byte up.
//! So each group of three bytes holds four registers.

use fearless_simd::{Level, dispatch};

use super::registers::{REGISTERS, Registers, Sample};

pub const LEN: usize = REGISTERS / 4 * 3;

pub type Packed = [u8; LEN];

#[inline(always)]
fn unpack_group([low, middle, high]: [u8; 3]) -> [u8; 4] {
    let bits = u32::from(low) | u32::from(middle) << 8 | u32::from(high) << 16;
    (bits & 0x3f | bits << 2 & 0x3f00 | bits << 4 & 0x3f_0000 | bits << 6 & 0x3f00_0000)
        .to_le_bytes()
}

#[inline(always)]
fn pack_group([a, b, c, d]: [u8; 4]) -> [u8; 3] {
    [a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2]
}

#[inline]
pub fn get(packed: &Packed, register: usize) -> u8 {
    unpack_group(packed.as_chunks().0[register / 4])[register % 4]
}

/// The offset of the sample's group and its new bytes, if the sample raises its register.
#[inline]
pub fn raised_group(
    packed: &Packed,
    Sample { register, rank }: Sample,
) -> Option<(usize, [u8; 3])> {
    let mut group = unpack_group(packed.as_chunks().0[register / 4]);
    let old = std::mem::replace(&mut group[register % 4], rank);
    (rank > old).then(|| (register / 4 * 3, pack_group(group)))
}

/// Raises each of `union` to the same register of `packed`.
pub fn merge_into(packed: &Packed, union: &mut Registers) {
    dispatch!(Level::new(), _ => merge_blocks(packed, union));
}

/// Unpacking and comparing are two loops, since the compiler vectorizes each only by itself.
#[inline(always)]
fn merge_blocks(packed: &Packed, union: &mut Registers) {
    const GROUPS: usize = 256;
    let mut block = [[0; 4]; GROUPS];
    let sources = packed.as_chunks().0.as_chunks::<GROUPS>().0;
    for (source, union) in sources.iter().zip(union.as_chunks_mut::<{ 4 * GROUPS }>().0) {
        for (ranks, &group) in block.iter_mut().zip(source) {
            *ranks = unpack_group(group);
        }
        for (highest, &rank) in union.iter_mut().zip(block.as_flattened()) {
            *highest = rank.max(*highest);
        }
    }
}

pub fn pack(registers: &Registers, packed: &mut [u8]) {
    dispatch!(Level::new(), _ => pack_groups(registers, packed));
}

#[inline(always)]
fn pack_groups(registers: &Registers, packed: &mut [u8]) {
    for (group, &ranks) in packed.as_chunks_mut().0.iter_mut().zip(registers.as_chunks().0) {
        *group = pack_group(ranks);
    }
}
