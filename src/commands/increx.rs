//! INCREX: a counter with bounds and an expiry time.

use super::expiry::ExpiryOption;
use super::float::LongDouble;
use super::string_values::{current, write_text};
use super::{Access::*, Acl, Args, CommandError, CommandResult, DataCommand, flags::*};
use crate::resp::Reply;
use crate::resp::number::parse_int;
use crate::store::{EventClass, Expiry, Text, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("increx", increx).arity(-2).key(ReadUpdate).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STRING)
        .doc("key [BYINT increment|BYFLOAT float] [SATURATE] [LBOUND integer] [UBOUND integer] [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|PERSIST] [ENX]", "Adds to a number within bounds, and changes when it expires."),
];

/// The two kinds of counter.
trait Number: Copy + PartialOrd {
    const ZERO: Self;
    /// The end of the error text for a value that is not a number of this kind.
    const IS_NOT: &str;
    const BAD_DIFFERENCE: CommandError;
    const EVENT: &str;

    fn limits() -> [Self; 2];
    fn parse(text: &[u8]) -> Option<Self>;
    fn from_stored(text: Text<'_>) -> CommandResult<Self>;
    fn plus(self, step: Self) -> Option<Self>;
    fn minus(self, other: Self) -> Option<Self>;
    fn with_text(self, read: impl FnOnce(Text<'_>));
    fn write(self, reply: &mut Reply);

    fn named(name: &str, text: &[u8]) -> CommandResult<Self> {
        Self::parse(text).ok_or_else(|| CommandError::new(format!("ERR {name} {}", Self::IS_NOT)))
    }
}

impl Number for i64 {
    const ZERO: Self = 0;
    const EVENT: &str = "incrby";
    const IS_NOT: &str = "is not an integer or out of range";
    const BAD_DIFFERENCE: CommandError =
        CommandError::Fixed("ERR applied increment would overflow");

    fn limits() -> [Self; 2] {
        [Self::MIN, Self::MAX]
    }

    fn parse(text: &[u8]) -> Option<Self> {
        parse_int(text)
    }

    fn from_stored(text: Text<'_>) -> CommandResult<Self> {
        text.as_int().ok_or(CommandError::NOT_AN_INTEGER)
    }

    fn plus(self, step: Self) -> Option<Self> {
        self.checked_add(step)
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.checked_sub(other)
    }

    fn with_text(self, read: impl FnOnce(Text<'_>)) {
        read(Text::Int(self));
    }

    fn write(self, reply: &mut Reply) {
        reply.int(self);
    }
}

impl Number for LongDouble {
    const ZERO: Self = Self::ZERO;
    const EVENT: &str = "incrbyfloat";
    const IS_NOT: &str = "is not a valid float";
    const BAD_DIFFERENCE: CommandError =
        CommandError::Fixed("ERR applied increment would be Infinity");

    fn limits() -> [Self; 2] {
        [-Self::largest(), Self::largest()]
    }

    fn parse(text: &[u8]) -> Option<Self> {
        Self::parse(text)
    }

    fn from_stored(text: Text<'_>) -> CommandResult<Self> {
        let value = Self::parse(&text.bytes()).ok_or(CommandError::NOT_A_FLOAT)?;
        value
            .is_finite()
            .then_some(value)
            .ok_or(CommandError::Fixed("ERR value cannot be Infinity"))
    }

    fn plus(self, step: Self) -> Option<Self> {
        self.checked_add(step).ok()
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.plus(-other)
    }

    fn with_text(self, read: impl FnOnce(Text<'_>)) {
        read(Text::Bytes(&self.to_text()));
    }

    fn write(self, reply: &mut Reply) {
        reply.formatted_double(&self.to_text());
    }
}

#[derive(Clone, Copy)]
enum Step {
    Whole(i64),
    Fractional(LongDouble),
}

#[derive(Default)]
struct Request<'a> {
    step: Option<Step>,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturates: bool,
    expiry: ExpiryOption,
    keeps_any_expiry: bool,
}

impl<'a> Request<'a> {
    /// No option may be given twice.
    fn parse(args: Args<'a>) -> CommandResult<Self> {
        let (mut options, mut request) = (args.options(2), Self::default());
        while let Some(word) = options.keyword() {
            let has_expiry = !matches!(request.expiry, ExpiryOption::Absent);
            match &word[..] {
                b"BYINT" if request.step.is_none() => {
                    request.step = Some(Step::Whole(Number::named("Increment", options.value()?)?));
                }
                b"BYFLOAT" if request.step.is_none() => {
                    let step = LongDouble::named("Increment", options.value()?)?;
                    if !step.is_finite() {
                        return Err(CommandError::Fixed(
                            "ERR BYFLOAT increment cannot be Infinity",
                        ));
                    }
                    request.step = Some(Step::Fractional(step));
                }
                b"LBOUND" if request.lower.is_none() => request.lower = Some(options.value()?),
                b"UBOUND" if request.upper.is_none() => request.upper = Some(options.value()?),
                b"SATURATE" if !request.saturates => request.saturates = true,
                b"ENX" if !request.keeps_any_expiry && !request.expiry.is_bare() => {
                    request.keeps_any_expiry = true;
                }
                b"PERSIST" if !has_expiry && !request.keeps_any_expiry => {
                    request.expiry.set_bare()?
                }
                word if !has_expiry => request.expiry.set_timed(word, &mut options)?,
                _ => return Err(CommandError::SYNTAX),
            }
        }
        Ok(request)
    }

    fn bounds<N: Number>(&self) -> CommandResult<[N; 2]> {
        let [least, most] = N::limits();
        let lower = self.lower.map_or(Ok(least), |text| N::named("LBOUND", text))?;
        let upper = self.upper.map_or(Ok(most), |text| N::named("UBOUND", text))?;
        if lower > upper {
            return Err(CommandError::Fixed("ERR LBOUND can't be greater than UBOUND"));
        }
        Ok([lower, upper])
    }

    fn run<N: Number>(&self, tx: &mut Tx, args: Args<'_>, step: N) -> CommandResult<[N; 2]> {
        let [lower, upper] = self.bounds::<N>()?;
        let time = self.expiry.time(tx, args)?;
        if self.keeps_any_expiry && time.is_none() {
            return Err(CommandError::Fixed("ERR ENX flag requires an expiration"));
        }
        let (text, old_expiry) = current(tx, args[1])?;
        let old = text.map_or(Ok(N::ZERO), N::from_stored)?;
        let new = match old.plus(step) {
            Some(sum) if (lower..=upper).contains(&sum) => sum,
            _ if !self.saturates => return Ok([old, N::ZERO]),
            sum if sum.map_or(step > N::ZERO, |sum| sum > upper) => upper,
            _ => lower,
        };
        let applied = new.minus(old).ok_or(N::BAD_DIFFERENCE)?;
        let expiry = match time {
            Some(time) if !self.keeps_any_expiry || old_expiry == Expiry::Never => Expiry::At(time),
            None if self.expiry.is_bare() => Expiry::Never,
            _ => Expiry::Keep,
        };
        new.with_text(|text| write_text(tx, args[1], text, expiry));
        let expiry_event = match expiry {
            Expiry::At(time) if tx.is_past(time) => return Ok([new, applied]),
            Expiry::At(_) => Some((EventClass::GENERIC, "expire")),
            Expiry::Never if old_expiry != Expiry::Never => {
                Some((EventClass::GENERIC | EventClass::NONE_ON_REPLICAS, "persist"))
            }
            _ => None,
        };
        tx.notify(EventClass::STRING | EventClass::SET_ON_REPLICAS, N::EVENT, args[1]);
        if let Some((class, event)) = expiry_event {
            tx.notify(class, event, args[1]);
        }
        Ok([new, applied])
    }
}

fn increx(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let request = Request::parse(args)?;
    reply.array(2);
    match request.step.unwrap_or(Step::Whole(1)) {
        Step::Whole(step) => request.run(tx, args, step)?.map(|number| number.write(reply)),
        Step::Fractional(step) => request.run(tx, args, step)?.map(|number| number.write(reply)),
    };
    Ok(())
}
