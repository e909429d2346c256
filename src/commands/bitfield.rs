//! BITFIELD: integers of 1 to 64 bits at any offset in a string.

use std::ops::Range;

use smallvec::SmallVec;

use super::bits::bit_offset;
use super::string_values::{bytes_of, current, patch};
use super::{
    Access, Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Options, flags::*,
};
use crate::resp::Reply;
use crate::resp::number::parse_int;
use crate::store::{EventClass, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("bitfield", bitfield).arity(-2).key(ReadUpdate).access_by(bitfield_access).flags(&[WRITE, DENY_OOM]).acl(Acl::BITMAP)
        .doc("key [GET encoding offset|[OVERFLOW (WRAP|SAT|FAIL)] (SET encoding offset integer|INCRBY encoding offset increment)]...", "Reads and writes integers of any width within a string."),
    DataCommand::new("bitfield_ro", bitfield_ro).arity(-2).key(Read).flags(&[READONLY, FAST]).acl(Acl::BITMAP)
        .doc("key [GET encoding offset]...", "Reads integers of any width within a string."),
];

fn bitfield_access(args: Args<'_>) -> Access {
    let mut at = 2;
    while at < args.len() {
        at += if args.is(at, "GET") {
            3
        } else if args.is(at, "OVERFLOW") {
            2
        } else {
            return ReadUpdate;
        };
    }
    if at == args.len() { Read } else { ReadUpdate }
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    width: usize,
    is_signed: bool,
}

impl Field {
    fn parse(tx: &Tx, options: &mut Options<'_>) -> CommandResult<Self> {
        const BAD_TYPE: CommandError = CommandError::Fixed(
            "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
        );
        let (sign, width) = options.value()?.split_first().ok_or(BAD_TYPE)?;
        let ((b'i', Some(width @ 1..=64)) | (b'u', Some(width @ 1..=63))) =
            (sign, parse_int(width))
        else {
            return Err(BAD_TYPE);
        };
        let offset = match options.value()? {
            [b'#', index @ ..] => bit_offset(tx, index, width as usize)?,
            offset => bit_offset(tx, offset, 1)?,
        };
        Ok(Self { offset, width: width as usize, is_signed: *sign == b'i' })
    }

    fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.width).div_ceil(8)
    }

    /// The bytes that hold the field, as the most significant bytes of a number.
    fn window(self, string: &[u8]) -> u128 {
        let (place, mut window) = (self.bytes(), [0; 16]);
        let present = &string[place.start.min(string.len())..place.end.min(string.len())];
        window[..present.len()].copy_from_slice(present);
        u128::from_be_bytes(window)
    }

    /// How many bits of the window lie below the field.
    fn shift(self) -> usize {
        128 - self.offset % 8 - self.width
    }

    fn value_in(self, window: u128) -> i64 {
        self.wrap((window >> self.shift()) as i128)
    }

    fn with_value(self, window: u128, value: i64) -> u128 {
        let mask = ((1 << self.width) - 1) << self.shift();
        window & !mask | (value as u128) << self.shift() & mask
    }

    fn wrap(self, value: i128) -> i64 {
        let unused = 128 - self.width;
        let top = value << unused;
        if self.is_signed { (top >> unused) as i64 } else { (top as u128 >> unused) as i64 }
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i64> {
        let max = (1 << (self.width - usize::from(self.is_signed))) - 1;
        let min = if self.is_signed { -max - 1 } else { 0 };
        match overflow {
            Overflow::Wrap => Some(self.wrap(value)),
            Overflow::Saturate => Some(value.clamp(min, max) as i64),
            Overflow::Fail => (min..=max).contains(&value).then_some(value as i64),
        }
    }
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Add(i64, Overflow),
}

type Steps = SmallVec<[(Field, Action); 4]>;

fn parse(tx: &Tx, args: Args<'_>) -> CommandResult<Steps> {
    let (mut options, mut overflow, mut steps) = (args.options(2), Overflow::Wrap, Steps::new());
    while let Some(word) = options.keyword() {
        match (&word[..], options.rest().len()) {
            (b"GET", 2..) => steps.push((Field::parse(tx, &mut options)?, Action::Get)),
            (b"SET" | b"INCRBY", 3..) => {
                let action = if &word[..] == b"SET" { Action::Set } else { Action::Add };
                steps.push((Field::parse(tx, &mut options)?, action(options.int()?, overflow)));
            }
            (b"OVERFLOW", 1..) => {
                overflow = match options.keyword().as_deref() {
                    Some(b"WRAP") => Overflow::Wrap,
                    Some(b"SAT") => Overflow::Saturate,
                    Some(b"FAIL") => Overflow::Fail,
                    _ => return Err(CommandError::Fixed("ERR Invalid OVERFLOW type specified")),
                }
            }
            _ => return Err(CommandError::SYNTAX),
        }
    }
    Ok(steps)
}

/// The length that the string needs, if any step writes.
fn written_len(steps: &Steps) -> Option<usize> {
    let writes = steps.iter().filter(|(_, action)| !matches!(action, Action::Get));
    writes.map(|(field, _)| field.bytes().end).max()
}

fn read(tx: &Tx, key: &[u8], steps: &Steps, reply: &mut Reply) -> CommandResult {
    let string = bytes_of(tx.string(key)?);
    reply.array(steps.len());
    steps.iter().for_each(|(field, _)| reply.int(field.value_in(field.window(&string))));
    Ok(())
}

fn bitfield_ro(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let steps = parse(tx, args)?;
    if written_len(&steps).is_some() {
        return Err(CommandError::Fixed("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    read(tx, args[1], &steps, reply)
}

fn bitfield(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (key, steps) = (args[1], parse(tx, args)?);
    let Some(needed) = written_len(&steps) else { return read(tx, key, &steps, reply) };
    let before = tx.dirty_count();
    // The string grows even for a step that then fails.
    let grows = bytes_of(current(tx, key)?.0).len() < needed;
    if grows {
        patch(tx, key, needed - 1, &[0])?;
    }
    let mut written = 0;
    reply.array(steps.len());
    for (field, action) in steps {
        let window = field.window(&bytes_of(current(tx, key)?.0));
        let old = field.value_in(window);
        let new = match action {
            Action::Get => Some(old),
            // To an unsigned field, a negative value is a very large one.
            Action::Set(value, overflow) if !field.is_signed => {
                field.fit((value as u64).into(), overflow)
            }
            Action::Set(value, overflow) => field.fit(value.into(), overflow),
            Action::Add(step, overflow) => field.fit(i128::from(old) + i128::from(step), overflow),
        };
        let Some(new) = new else {
            reply.null();
            continue;
        };
        written += usize::from(new != old || grows && !matches!(action, Action::Get));
        if new != old {
            let (place, bytes) = (field.bytes(), field.with_value(window, new).to_be_bytes());
            patch(tx, key, place.start, &bytes[..place.len()])?;
        }
        reply.int(if let Action::Set(..) = action { old } else { new });
    }
    tx.recount_changes(before, written);
    if written > 0 {
        tx.notify(EventClass::STRING, "setbit", key);
    }
    Ok(())
}
