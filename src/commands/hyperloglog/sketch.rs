//! A HyperLogLog's string: a header of 16 bytes, and then the registers in one of two encodings.
//!
//! | Bytes | Hold |
//! | --- | --- |
//! | 0 to 3 | `HYLL` |
//! | 4 | 0 for dense, 1 for sparse |
//! | 5 to 7 | Nothing |
//! | 8 to 15 | The latest count, little-endian. Its top bit is set once it is out of date. |

use std::borrow::Cow;
use std::ops::Range;

use super::registers::{self, Corrupt, Histogram, Registers, Sample};
use super::sparse::{Cursor, Split};
use super::{dense, sparse};

const HEADER_LEN: usize = 16;
const ENCODING: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
pub const COUNT: Range<usize> = 8..HEADER_LEN;
const OUT_OF_DATE: u8 = 0x80;

/// It borrows the stored string until its first change.
pub struct Sketch<'a>(Cow<'a, [u8]>);

/// Reading.
impl<'a> Sketch<'a> {
    pub fn empty() -> Self {
        // One XZERO stands for all the registers.
        Self(b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\0\x7f\xff".into())
    }

    /// Checks the header and the length. Sparse opcodes are checked only as they are read.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, body) = bytes.split_first_chunk::<HEADER_LEN>()?;
        let is_known =
            header[ENCODING] == SPARSE || header[ENCODING] == DENSE && body.len() == dense::LEN;
        (header.starts_with(b"HYLL") && is_known).then_some(Self(bytes.into()))
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.0[HEADER_LEN..]
    }

    /// `None` if it is sparse.
    #[inline]
    pub fn dense_registers(&self) -> Option<&dense::Packed> {
        self.body().first_chunk().filter(|_| self.0[ENCODING] == DENSE)
    }

    #[inline]
    pub fn cached_count(&self) -> Option<i64> {
        let count = i64::from_le_bytes(*self.0[COUNT].first_chunk()?);
        (count >= 0).then_some(count)
    }

    /// Raises each of `union` to the same register here.
    pub fn merge_into(&self, union: &mut Registers) -> Result<(), Corrupt> {
        if let Some(packed) = self.dense_registers() {
            dense::merge_into(packed, union);
            return Ok(());
        }
        sparse::for_each_run(self.body(), |run, value| {
            // Nearly every run with a value has one register, and raising to 0 does no harm.
            union[run.start] = value.max(union[run.start]);
            if usize::from(value) * (run.len() - 1) > 0 {
                union[run].iter_mut().for_each(|highest| *highest = value.max(*highest));
            }
        })
    }

    pub fn registers(&self) -> Result<Registers, Corrupt> {
        let mut registers = Registers::ZERO;
        self.merge_into(&mut registers)?;
        Ok(registers)
    }

    pub fn histogram(&self) -> Result<Histogram, Corrupt> {
        if self.dense_registers().is_some() {
            return Ok(registers::histogram(&self.registers()?));
        }
        let mut histogram = [0; 64];
        sparse::for_each_run(self.body(), |run, value| {
            histogram[usize::from(value)] += run.len() as u32;
        })?;
        Ok(histogram)
    }

    /// The offset and bytes that raise a register, if it is dense and the register is lower.
    #[inline]
    pub fn patch_to_raise(&self, sample: Sample) -> Option<(usize, [u8; 3])> {
        let (at, group) = dense::raised_group(self.dense_registers()?, sample)?;
        Some((HEADER_LEN + at, group))
    }

    /// The offset and byte that mark the count as out of date, unless it is already.
    #[inline]
    pub fn patch_to_drop_count(&self) -> Option<(usize, [u8; 1])> {
        let at = COUNT.end - 1;
        self.cached_count().map(|_| (at, [self.0[at] | OUT_OF_DATE]))
    }
}

/// Changing a copy. A sparse value that would grow past `sparse_max_bytes` turns dense.
impl Sketch<'_> {
    /// Says whether the register was lower.
    #[inline]
    pub fn raise(&mut self, sample: Sample, sparse_max_bytes: usize) -> Result<bool, Corrupt> {
        if self.dense_registers().is_none() {
            match self.raise_sparse(sample, &mut Cursor::default(), sparse_max_bytes)? {
                Some(was_lower) => return Ok(was_lower),
                None => self.set_dense(&self.registers()?),
            }
        }
        let Some((at, group)) = self.patch_to_raise(sample) else { return Ok(false) };
        self.0.to_mut()[at..][..group.len()].copy_from_slice(&group);
        Ok(true)
    }

    /// Raises the registers of a sparse value to `union`, which is nowhere lower.
    pub fn raise_sparse_to(
        &mut self,
        union: &Registers,
        sparse_max_bytes: usize,
    ) -> Result<(), Corrupt> {
        let mut cursor = Cursor::default();
        for sample in registers::higher(union, &self.registers()?) {
            if self.raise_sparse(sample, &mut cursor, sparse_max_bytes)?.is_none() {
                self.set_dense(union);
                break;
            }
        }
        Ok(())
    }

    /// Says whether the register was lower, or gives `None` if the value has to turn dense first.
    #[inline]
    fn raise_sparse(
        &mut self,
        sample: Sample,
        cursor: &mut Cursor,
        max_bytes: usize,
    ) -> Result<Option<bool>, Corrupt> {
        if sample.rank > sparse::MAX_VALUE {
            return Ok(None);
        }
        let Some(split) = Split::for_sample(self.body(), *cursor, sample)? else {
            return Ok(Some(false));
        };
        if split.growth() > 0 && self.0.len() + split.growth() > max_bytes {
            return Ok(None);
        }
        *cursor = split.previous;
        if let Cow::Borrowed(bytes) = self.0 {
            self.0 = with_room_to_grow(bytes).into();
        }
        split.apply(self.0.to_mut(), HEADER_LEN);
        Ok(Some(true))
    }

    pub fn set_dense(&mut self, registers: &Registers) {
        let mut bytes = vec![0; HEADER_LEN + dense::LEN];
        bytes[..HEADER_LEN].copy_from_slice(&self.0[..HEADER_LEN]);
        bytes[ENCODING] = DENSE;
        dense::pack(registers, &mut bytes[HEADER_LEN..]);
        self.0 = bytes.into();
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0.into_owned()
    }

    /// The string, with its count marked as out of date.
    pub fn into_changed(self) -> Vec<u8> {
        let mut bytes = self.into_bytes();
        bytes[COUNT.end - 1] |= OUT_OF_DATE;
        bytes
    }

    pub fn into_counted(self, count: i64) -> Vec<u8> {
        let mut bytes = self.into_bytes();
        bytes[COUNT].copy_from_slice(&count.to_le_bytes());
        bytes
    }
}

fn with_room_to_grow(bytes: &[u8]) -> Vec<u8> {
    let mut copy = Vec::with_capacity(bytes.len() + 128);
    copy.extend_from_slice(bytes);
    copy
}
