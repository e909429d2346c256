//! The sparse encoding: the registers in order, as runs of equal values. Each run is one opcode.
//!
//! | Opcode | Bits | Stands for |
//! | --- | --- | --- |
//! | ZERO | `00nnnnnn` | n + 1 registers of 0 |
//! | XZERO | `01nnnnnn nnnnnnnn` | n + 1 registers of 0 |
//! | VAL | `1vvvvvnn` | n + 1 registers of v + 1 |
//!
//! The same registers can be written in many ways. To get Redis's bytes, a run is split and its
//! neighbours are joined exactly where Redis does it.

use std::ops::Range;

use super::registers::{Corrupt, REGISTERS, Sample};

pub const MAX_VALUE: u8 = 32;
const MAX_VAL_RUN: usize = 4;
const MAX_ZERO_RUN: usize = 64;

#[derive(Clone, Copy)]
struct Run {
    value: u8,
    registers: usize,
    /// The bytes that its opcode takes.
    size: usize,
}

#[inline(always)]
fn run_at(opcodes: &[u8], at: usize) -> Option<Run> {
    let first = *opcodes.get(at)?;
    if first & 0xc0 == 0x40 {
        // As in Redis, an XZERO that is cut short reads as if a 0 followed.
        let rest = opcodes.get(at + 1).copied().unwrap_or(0);
        let registers = usize::from(u16::from_be_bytes([first & 0x3f, rest])) + 1;
        return Some(Run { value: 0, registers, size: 2 });
    }
    // ZERO and VAL alternate at random, so a branch between them would be mispredicted.
    let is_val = first >> 7;
    let registers = usize::from(first & 0x3f >> (4 * is_val)) + 1;
    Some(Run { value: is_val * ((first >> 2 & 0x1f) + 1), registers, size: 1 })
}

#[inline(always)]
fn runs(opcodes: &[u8]) -> impl Iterator<Item = Run> {
    let mut at = 0;
    std::iter::from_fn(move || run_at(opcodes, at).inspect(|run| at += run.size))
}

#[inline]
fn val(value: u8, registers: usize) -> u8 {
    0x80 | (value - 1) << 2 | (registers - 1) as u8
}

/// Visits each run's registers and value.
#[inline(always)]
pub fn for_each_run(
    opcodes: &[u8],
    mut visit: impl FnMut(Range<usize>, u8),
) -> Result<(), Corrupt> {
    let mut first = 0;
    for Run { value, registers, .. } in runs(opcodes) {
        if first + registers > REGISTERS {
            return Err(Corrupt);
        }
        visit(first..first + registers, value);
        first += registers;
    }
    if first == REGISTERS { Ok(()) } else { Err(Corrupt) }
}

/// The opcodes as PFDEBUG DECODE lists them.
pub fn describe(opcodes: &[u8]) -> String {
    let words = runs(opcodes).map(|Run { value, registers, size }| match (value, size) {
        (0, 1) => format!("z:{registers}"),
        (0, _) => format!("Z:{registers}"),
        _ => format!("v:{value},{registers}"),
    });
    Vec::from_iter(words).join(" ")
}

/// Where an opcode starts, and its first register.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    at: usize,
    register: usize,
}

impl Cursor {
    /// The last of the eight opcodes from here, and the one after it, unless there is an XZERO.
    #[inline(always)]
    fn skip_eight(self, opcodes: &[u8]) -> Option<(Self, Self)> {
        const EACH_BYTE: u64 = u64::MAX / 0xff;
        const EACH_PAIR: u64 = u64::MAX / 0xffff;
        let word = u64::from_le_bytes(*opcodes.get(self.at..)?.first_chunk()?);
        let is_val = word >> 7 & EACH_BYTE;
        if word >> 6 & EACH_BYTE & !is_val != 0 {
            return None;
        }
        let lengths = (word & ((EACH_BYTE * 0x3f) ^ (is_val * 0x3c))) + EACH_BYTE;
        let pairs = (lengths + (lengths >> 8)) & (EACH_PAIR * 0xff);
        let register = self.register + (pairs.wrapping_mul(EACH_PAIR) >> 48) as usize;
        let last = Self { at: self.at + 7, register: register - (lengths >> 56) as usize };
        Some((last, Self { at: self.at + 8, register }))
    }
}

/// The opcodes that take the place of one, so that one of its registers is raised.
pub struct Split {
    /// The opcode before it, if there is one. This stays a valid place to search from.
    pub previous: Cursor,
    replaced: Range<usize>,
    /// At most an XZERO, a VAL and an XZERO.
    opcodes: [u8; 5],
    len: usize,
}

impl Split {
    /// Searches from `from`, which must not be past the sample's register. `None` means that the
    /// register is as high already.
    #[inline]
    pub fn for_sample(
        opcodes: &[u8],
        from: Cursor,
        sample: Sample,
    ) -> Result<Option<Self>, Corrupt> {
        let (mut previous, mut found) = (from, from);
        let run = loop {
            while let Some((last, next)) = found.skip_eight(opcodes)
                && next.register <= sample.register
            {
                (previous, found) = (last, next);
            }
            let run = run_at(opcodes, found.at).ok_or(Corrupt)?;
            let next = Cursor { at: found.at + run.size, register: found.register + run.registers };
            if next.register > sample.register {
                break run;
            }
            (previous, found) = (found, next);
        };
        if run.value >= sample.rank {
            return Ok(None);
        } else if from.at > 0 && found.at == from.at {
            // The opcode before it is not known.
            return Self::for_sample(opcodes, Cursor::default(), sample);
        }
        let (replaced, before) = (found.at..found.at + run.size, sample.register - found.register);
        let mut split = Self { previous, replaced, opcodes: [0; 5], len: 0 };
        split.push(run.value, before);
        split.push(sample.rank, 1);
        split.push(run.value, run.registers - before - 1);
        Ok(Some(split))
    }

    #[inline]
    fn push(&mut self, value: u8, registers: usize) {
        let opcode: &[u8] = match (value, registers) {
            (_, 0) => &[],
            (0, ..=MAX_ZERO_RUN) => &[(registers - 1) as u8],
            (0, _) => &(0x4000 | (registers - 1) as u16).to_be_bytes(),
            _ => &[val(value, registers)],
        };
        for &byte in opcode {
            self.opcodes[self.len] = byte;
            self.len += 1;
        }
    }

    /// How many bytes it adds, before any runs are joined.
    #[inline]
    pub fn growth(&self) -> usize {
        self.len.saturating_sub(self.replaced.len())
    }

    /// The opcodes are in `value` from `start` on.
    #[inline]
    pub fn apply(self, value: &mut Vec<u8>, start: usize) {
        let (from, to, old_len) =
            (start + self.replaced.start, start + self.replaced.end, value.len());
        value.extend_from_slice(&self.opcodes);
        // An XZERO that was cut short ends past the value, which stays a byte short.
        value.copy_within(to.min(old_len)..old_len, from + self.len);
        value[from..][..self.len].copy_from_slice(&self.opcodes[..self.len]);
        value.truncate(old_len + self.len - self.replaced.len());
        join_runs(value, start + self.previous.at);
    }
}

/// Joins equal VAL runs, in five steps from `at` on: enough for a split and both its neighbours.
#[inline]
fn join_runs(opcodes: &mut Vec<u8>, mut at: usize) {
    for _ in 0..5 {
        let Some(run) = run_at(opcodes, at) else { return };
        match run_at(opcodes, at + run.size).filter(|next| run.value > 0 && next.value == run.value)
        {
            Some(next) if run.registers + next.registers <= MAX_VAL_RUN => {
                opcodes.remove(at);
                opcodes[at] = val(run.value, run.registers + next.registers);
            }
            _ => at += run.size,
        }
    }
}
