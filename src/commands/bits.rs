//! Strings as arrays of bits. Bit 0 is the highest bit of the first byte.
//!
//! The long loops are inlined into `dispatch!`, which compiles them for each SIMD width.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::keys::store_computed_with;
use super::string_values::{bytes_of, current, patch};
use super::{Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Keys, flags::*};
use crate::resp::Reply;
use crate::resp::number::parse_int;
use crate::store::{Effects, EventClass, Text, TextBytes, Tx, Value, ValueRef};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("setbit", setbit).arity(4).key(ReadUpdate).flags(&[WRITE, DENY_OOM]).acl(Acl::BITMAP)
        .doc("key offset bit", "Writes one bit and gives the old one."),
    DataCommand::new("getbit", getbit).arity(3).key(Read).flags(&[READONLY, FAST]).acl(Acl::BITMAP)
        .doc("key offset", "Reads one bit."),
    DataCommand::new("bitcount", bitcount).arity(-2).key(Read).flags(&[READONLY]).acl(Acl::BITMAP)
        .doc("key [start end [BYTE|BIT]]", "Counts the bits that are set."),
    DataCommand::new("bitpos", bitpos).arity(-3).key(Read).flags(&[READONLY]).acl(Acl::BITMAP)
        .doc("key bit [start [end [BYTE|BIT]]]", "Finds the first bit that is set, or clear."),
    DataCommand::new("bitop", bitop).arity(-4).keys(Keys::range(2, -1), &[Overwrite, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::BITMAP)
        .doc("(AND|OR|XOR|NOT|DIFF|DIFF1|ANDOR|ONE) destination key...", "Stores a bitwise combination of strings."),
];

/// Reads an offset in units of `width` bits, as a bit offset that fits the string size limit.
pub(super) fn bit_offset(tx: &Tx, text: &[u8], width: usize) -> CommandResult<usize> {
    let offset = parse_int(text).and_then(|units| usize::try_from(units).ok()?.checked_mul(width));
    offset
        .filter(|offset| offset / 8 < tx.max_string_len)
        .ok_or(CommandError::Fixed("ERR bit offset is not an integer or out of range"))
}

fn mask_at(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}

fn setbit(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let offset = bit_offset(tx, args[2], 1)?;
    let mask = mask_at(offset);
    let bit = match args[3] {
        b"0" => 0,
        b"1" => mask,
        _ => return Err(CommandError::Fixed("ERR bit is not an integer or out of range")),
    };
    let old = bytes_of(current(tx, args[1])?.0).get(offset / 8).copied();
    let new = old.unwrap_or(0) & !mask | bit;
    if old != Some(new) {
        patch(tx, args[1], offset / 8, &[new])?;
        tx.notify(EventClass::STRING, "setbit", args[1]);
    }
    reply.flag(old.unwrap_or(0) & mask != 0);
    Ok(())
}

fn getbit(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let offset = bit_offset(tx, args[2], 1)?;
    let bytes = bytes_of(tx.string(args[1])?);
    reply.flag(bytes.get(offset / 8).is_some_and(|byte| byte & mask_at(offset) != 0));
    Ok(())
}

/// An inclusive range of bytes or of bits. A negative index counts from the end.
struct Span {
    first: i64,
    last: i64,
    unit: usize,
}

impl Span {
    const WHOLE: Self = Self { first: 0, last: -1, unit: 8 };

    fn unit(args: Args<'_>, at: usize) -> CommandResult<usize> {
        if at == args.len() || args.is(at, "BYTE") {
            return Ok(8);
        }
        args.is(at, "BIT").then_some(1).ok_or(CommandError::SYNTAX)
    }

    /// The bits that it covers in a string of `len` bytes, if any.
    fn bits(&self, len: usize) -> Option<Range<usize>> {
        let units = (len * 8 / self.unit) as i64;
        let resolve = |index: i64| if index < 0 { (units + index).max(0) } else { index };
        let (first, last) = (resolve(self.first), resolve(self.last).min(units - 1));
        (first <= last).then(|| first as usize * self.unit..(last as usize + 1) * self.unit)
    }
}

/// The bytes that hold `bits`, and masks for the bits of the first and last that lie outside.
fn cover<'a>(bytes: &'a [u8], bits: &Range<usize>) -> (&'a [u8], u8, u8) {
    let (before, after) = (!(0xff >> (bits.start % 8)), 0x7f >> ((bits.end - 1) % 8));
    (&bytes[bits.start / 8..bits.end.div_ceil(8)], before, after)
}

#[inline(always)]
fn count_ones(bytes: &[u8]) -> u64 {
    let ((words, rest), mut count) = (bytes.as_chunks(), 0);
    for &word in words {
        count += u64::from(u64::from_ne_bytes(word).count_ones());
    }
    count + rest.iter().map(|byte| u64::from(byte.count_ones())).sum::<u64>()
}

fn bitcount(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let span = match args.len() {
        2 => Span::WHOLE,
        4 | 5 => Span { first: args.int(2)?, last: args.int(3)?, unit: Span::unit(args, 4)? },
        _ => return Err(CommandError::SYNTAX),
    };
    let bytes = bytes_of(tx.string(args[1])?);
    let backwards = span.last < span.first && span.first < 0;
    let count = span.bits(bytes.len()).filter(|_| !backwards).map_or(0, |bits| {
        let (bytes, before, after) = cover(&bytes, &bits);
        let outside =
            (bytes[0] & before).count_ones() + (bytes[bytes.len() - 1] & after).count_ones();
        dispatch!(Level::new(), _ => count_ones(bytes)) - u64::from(outside)
    });
    reply.count(count as usize);
    Ok(())
}

/// How many of the first bytes equal `filler`.
#[inline(always)]
fn count_leading(bytes: &[u8], filler: u8) -> usize {
    const STRIDE: usize = 256;
    let mut at = 0;
    // The loop over one block has no branch, so the compiler vectorizes it.
    for block in bytes.as_chunks::<STRIDE>().0 {
        if block.iter().fold(0, |others, byte| others | (byte ^ filler)) != 0 {
            break;
        }
        at += STRIDE;
    }
    at + bytes[at..].iter().take_while(|&&byte| byte == filler).count()
}

/// The first position in `bits` whose bit differs from `filler`, which is all zeros or all ones.
fn find_bit(bytes: &[u8], bits: &Range<usize>, filler: u8) -> Option<usize> {
    let (bytes, before, _) = cover(bytes, bits);
    let (at, differing) = match (bytes[0] ^ filler) & !before {
        0 => {
            let at = 1 + dispatch!(Level::new(), _ => count_leading(&bytes[1..], filler));
            (at, bytes.get(at)? ^ filler)
        }
        differing => (0, differing),
    };
    Some((bits.start / 8 + at) * 8 + differing.leading_zeros() as usize).filter(|&at| at < bits.end)
}

fn bitpos(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let seeks_clear = match args.int(2)? {
        bit @ (0 | 1) => bit == 0,
        _ => return Err(CommandError::Fixed("ERR The bit argument must be 1 or 0.")),
    };
    let span = match args.len() {
        3 => Span::WHOLE,
        4 => Span { first: args.int(3)?, ..Span::WHOLE },
        5 | 6 => Span { first: args.int(3)?, unit: Span::unit(args, 5)?, last: args.int(4)? },
        _ => return Err(CommandError::SYNTAX),
    };
    let found = match tx.string(args[1])?.map(Text::bytes) {
        None => seeks_clear.then_some(0),
        Some(bytes) => span.bits(bytes.len()).and_then(|bits| {
            // Without an end, the string is taken to go on with zeros.
            let past_the_end = (seeks_clear && args.len() < 5).then_some(bits.end);
            find_bit(&bytes, &bits, if seeks_clear { 0xff } else { 0 }).or(past_the_end)
        }),
    };
    reply.int(found.map_or(-1, |at| at as i64));
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    And,
    Or,
    Xor,
    Not,
    /// In the first and in none of the others.
    Diff,
    /// In any of the others and not in the first.
    Diff1,
    /// In the first and in any of the others.
    AndOr,
    /// In exactly one.
    One,
}

/// BITOP makes its result a block at a time, so that the block stays in the L1 cache.
const BLOCK: usize = 8 * 1024;

/// Combines `source`, padded with zeros, into `result`.
#[inline(always)]
fn join(result: &mut [u8], source: &[u8], join: impl Fn(u8, u8) -> u8) {
    let (both, rest) = result.split_at_mut(source.len());
    both.iter_mut().zip(source).for_each(|(byte, &other)| *byte = join(*byte, other));
    rest.iter_mut().for_each(|byte| *byte = join(*byte, 0));
}

#[inline(always)]
fn apply(operator: Operator, sources: &[TextBytes<'_>]) -> Vec<u8> {
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut result = Vec::with_capacity(len);
    let mut repeated = Vec::new();
    for start in (0..len).step_by(BLOCK) {
        let end = len.min(start + BLOCK);
        let mut parts =
            sources.iter().map(|source| &source[start.min(source.len())..end.min(source.len())]);
        // The first source comes last, since DIFF, DIFF1 and ANDOR apply it to all the others.
        result.extend_from_slice(parts.next_back().unwrap_or_default());
        result.resize(end, 0);
        let block = &mut result[start..];
        if operator == Operator::One {
            repeated.clear();
            repeated.resize(block.len(), 0);
        }
        for (index, part) in parts.enumerate().rev() {
            match (operator, index) {
                (Operator::And, _) | (Operator::AndOr, 0) => join(block, part, |a, b| a & b),
                (Operator::Diff, 0) => join(block, part, |others, first| first & !others),
                (Operator::Diff1, 0) => join(block, part, |others, first| others & !first),
                (Operator::Xor, _) => join(block, part, |a, b| a ^ b),
                (Operator::One, _) => {
                    for ((once, twice), byte) in block.iter_mut().zip(&mut repeated).zip(part) {
                        *twice |= *once & byte;
                        *once = (*once | byte) & !*twice;
                    }
                }
                _ => join(block, part, |a, b| a | b),
            }
        }
        if operator == Operator::Not {
            join(block, &[], |byte, _| !byte);
        }
    }
    result
}

fn bitop(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (name, keys) = (args.keyword(1), &args[3..]);
    let operator = match &name[..] {
        b"AND" => Operator::And,
        b"OR" => Operator::Or,
        b"XOR" => Operator::Xor,
        b"ONE" => Operator::One,
        b"NOT" if keys.len() == 1 => Operator::Not,
        b"NOT" => {
            return Err(CommandError::Fixed(
                "ERR BITOP NOT must be called with a single source key.",
            ));
        }
        b"DIFF" | b"DIFF1" | b"ANDOR" if keys.len() == 1 => {
            let rule = b" must be called with at least two source keys.";
            return Err(CommandError::join(&[b"ERR BITOP ", &name, rule]));
        }
        b"DIFF" => Operator::Diff,
        b"DIFF1" => Operator::Diff1,
        b"ANDOR" => Operator::AndOr,
        _ => return Err(CommandError::SYNTAX),
    };
    let sources = keys.iter().map(|key| tx.string(key).map(bytes_of));
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    let result = dispatch!(Level::new(), _ => apply(operator, &sources));
    drop(sources);
    reply.count(result.len());
    let result = (!result.is_empty()).then_some(Value::String(result));
    store_computed_with(tx, "set", args[2], result, keys, |result, effects| {
        describe_bitop(operator, args[2], keys, result, effects);
    });
    Ok(())
}

/// Valkey and Redis before 8.2 have only AND, OR, XOR and NOT, so the others are made of those.
fn describe_bitop(
    operator: Operator,
    key: &[u8],
    sources: &[&[u8]],
    result: &Value,
    effects: &mut Effects,
) {
    let mut step = |name: &[u8], sources: &[&[u8]]| {
        effects.command(&[&[b"BITOP", name, key], sources].concat())
    };
    let (first, others) = (sources[0], &sources[1..]);
    // A second step could not read a source that the first has overwritten.
    let keeps_first = first != key;
    match operator {
        Operator::And => step(b"AND", sources),
        Operator::Or => step(b"OR", sources),
        Operator::Xor => step(b"XOR", sources),
        Operator::Not => step(b"NOT", sources),
        Operator::One if others.len() < 2 => step(b"XOR", sources),
        Operator::Diff1 if keeps_first => {
            step(b"OR", sources);
            step(b"XOR", &[key, first]);
        }
        Operator::AndOr | Operator::Diff if keeps_first => {
            step(b"OR", others);
            step(b"AND", &[key, first]);
            if operator == Operator::Diff {
                step(b"XOR", &[key, first]);
            }
        }
        _ => {
            let ValueRef::String(text) = result.as_ref() else {
                unreachable!("BITOP makes a string")
            };
            effects.command(&[b"SET", key, &text.bytes()]);
        }
    }
}
