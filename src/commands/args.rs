//! A command's arguments, borrowed from the request or from the Lua stack.

use std::borrow::Cow;
use std::ops::{Deref, RangeInclusive};

use super::{CommandError, CommandResult};
use crate::resp::number::{parse_double, parse_int};
use crate::store::Millis;

/// Dereferences to a slice, with the command's name at 0. The table has checked the arity.
#[derive(Clone, Copy, Debug)]
pub struct Args<'a>(pub &'a [&'a [u8]]);

impl<'a> Deref for Args<'a> {
    type Target = [&'a [u8]];

    #[inline]
    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl<'a> Args<'a> {
    #[inline]
    pub fn int(self, at: usize) -> CommandResult<i64> {
        // `ok_or` would build the error, and call its destructor, at every success.
        let Some(value) = parse_int(self[at]) else { return Err(CommandError::NOT_AN_INTEGER) };
        Ok(value)
    }

    /// An integer within `range`, with Redis's text for one outside it.
    pub fn int_in(self, at: usize, range: RangeInclusive<i64>) -> CommandResult<i64> {
        let (value, min, max) = (self.int(at)?, range.start(), range.end());
        let outside = || {
            CommandError::new(format!(
                "ERR value is out of range, value must between {min} and {max}"
            ))
        };
        range.contains(&value).then_some(value).ok_or_else(outside)
    }

    /// An integer of at least `least`. Anything else is `error`.
    #[inline]
    pub fn at_least(self, at: usize, least: usize, error: CommandError) -> CommandResult<usize> {
        let value = parse_int(self[at]).and_then(|value| usize::try_from(value).ok());
        value.filter(|&value| value >= least).ok_or(error)
    }

    #[inline]
    pub fn double(self, at: usize) -> CommandResult<f64> {
        parse_double(self[at]).ok_or(CommandError::NOT_A_FLOAT)
    }

    /// The number of one of `count` databases.
    pub fn db(self, at: usize, count: usize) -> CommandResult<usize> {
        let number = self.int_in(at, i32::MIN.into()..=i32::MAX.into())?;
        usize::try_from(number).ok().filter(|&db| db < count).ok_or(CommandError::NO_SUCH_DB)
    }

    /// A blocking command's timeout in seconds, as milliseconds. `None` is for ever.
    pub fn timeout(self, at: usize, now: Millis) -> CommandResult<Option<u64>> {
        const INVALID: CommandError =
            CommandError::Fixed("ERR timeout is not a float or out of range");
        let millis = (parse_double(self[at]).ok_or(INVALID)? * 1000.0).ceil();
        if millis < 0.0 {
            return Err(CommandError::Fixed("ERR timeout is negative"));
        }
        if millis >= (Millis::MAX - now) as f64 {
            return Err(CommandError::Fixed("ERR timeout is out of range"));
        }
        Ok((millis > 0.0).then_some(millis as u64))
    }

    /// Whether the argument is there and is this keyword, in any letter case.
    #[inline]
    pub fn is(self, at: usize, keyword: &str) -> bool {
        self.get(at).is_some_and(|arg| arg.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    /// The argument in upper case, to match on. One too long to be a keyword comes back empty.
    #[inline]
    pub fn keyword(self, at: usize) -> Cow<'a, [u8]> {
        match self.0[at] {
            word if word.len() > 24 => Cow::Borrowed(&[]),
            word if word.iter().any(u8::is_ascii_lowercase) => word.to_ascii_uppercase().into(),
            word => Cow::Borrowed(word),
        }
    }

    /// The command's name, for an error text.
    pub fn name(self) -> String {
        String::from_utf8_lossy(self[0]).to_ascii_lowercase()
    }

    /// The arguments from `from` on, as keywords that may have values.
    #[inline]
    pub fn options(self, from: usize) -> Options<'a> {
        Options { args: self, at: from }
    }
}

/// `while let Some(word) = options.keyword() { match &word[..] { b"COUNT" => options.int()?, ... } }`
pub struct Options<'a> {
    args: Args<'a>,
    at: usize,
}

impl<'a> Options<'a> {
    #[inline]
    pub fn keyword(&mut self) -> Option<Cow<'a, [u8]>> {
        let word = (self.at < self.args.len()).then(|| self.args.keyword(self.at))?;
        self.at += 1;
        Some(word)
    }

    /// Takes the next argument and gives its position. A missing one is a syntax error.
    #[inline]
    pub fn position(&mut self) -> CommandResult<usize> {
        if self.at >= self.args.len() {
            return Err(CommandError::SYNTAX);
        }
        self.at += 1;
        Ok(self.at - 1)
    }

    #[inline]
    pub fn value(&mut self) -> CommandResult<&'a [u8]> {
        Ok(self.args.0[self.position()?])
    }

    #[inline]
    pub fn int(&mut self) -> CommandResult<i64> {
        self.args.int(self.position()?)
    }

    /// The argument that was taken last, as it was sent.
    pub fn last(&self) -> &'a [u8] {
        self.args[self.at - 1]
    }

    /// The arguments not taken yet.
    #[inline]
    pub fn rest(&self) -> &'a [&'a [u8]] {
        self.args.0.get(self.at..).unwrap_or_default()
    }
}
