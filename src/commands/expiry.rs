//! Commands and options about when keys expire.

use super::replay::is_replay;
use super::{Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Options, flags::*};
use crate::resp::Reply;
use crate::store::hash::LATEST_EXPIRY;
use crate::store::{Entry, Millis, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("expire", |tx, args, reply| expire(tx, args, reply, TimeForm::SECONDS)).arity(-3).key(Update).flags(&[WRITE, FAST]).acl(Acl::KEYSPACE)
        .doc("key seconds [NX|XX] [GT|LT]", "Makes a key expire after some seconds."),
    DataCommand::new("pexpire", |tx, args, reply| expire(tx, args, reply, TimeForm::MILLIS)).arity(-3).key(Update).flags(&[WRITE, FAST]).acl(Acl::KEYSPACE)
        .doc("key milliseconds [NX|XX] [GT|LT]", "Makes a key expire after some milliseconds."),
    DataCommand::new("expireat", |tx, args, reply| expire(tx, args, reply, TimeForm::UNIX_SECONDS)).arity(-3).key(Update).flags(&[WRITE, FAST]).acl(Acl::KEYSPACE)
        .doc("key unix-time-seconds [NX|XX] [GT|LT]", "Makes a key expire at a Unix time in seconds."),
    DataCommand::new("pexpireat", |tx, args, reply| expire(tx, args, reply, TimeForm::UNIX_MILLIS)).arity(-3).key(Update).flags(&[WRITE, FAST]).acl(Acl::KEYSPACE)
        .doc("key unix-time-milliseconds [NX|XX] [GT|LT]", "Makes a key expire at a Unix time in milliseconds."),
    DataCommand::new("ttl", |tx, args, reply| report(tx, args, reply, TimeForm::SECONDS)).arity(2).key(Read).flags(&[READONLY, FAST]).acl(Acl::KEYSPACE)
        .doc("key", "Gives the seconds that a key has left."),
    DataCommand::new("pttl", |tx, args, reply| report(tx, args, reply, TimeForm::MILLIS)).arity(2).key(Read).flags(&[READONLY, FAST]).acl(Acl::KEYSPACE)
        .doc("key", "Gives the milliseconds that a key has left."),
    DataCommand::new("expiretime", |tx, args, reply| report(tx, args, reply, TimeForm::UNIX_SECONDS)).arity(2).key(Read).flags(&[READONLY, FAST]).acl(Acl::KEYSPACE)
        .doc("key", "Gives the Unix time in seconds when a key expires."),
    DataCommand::new("pexpiretime", |tx, args, reply| report(tx, args, reply, TimeForm::UNIX_MILLIS)).arity(2).key(Read).flags(&[READONLY, FAST]).acl(Acl::KEYSPACE)
        .doc("key", "Gives the Unix time in milliseconds when a key expires."),
    DataCommand::new("persist", persist).arity(2).key(Update).flags(&[WRITE, FAST]).acl(Acl::KEYSPACE)
        .doc("key", "Stops a key from expiring."),
];

/// One of the four ways to give a time.
#[derive(Clone, Copy, PartialEq)]
pub struct TimeForm {
    unit: Millis,
    from_now: bool,
}

impl TimeForm {
    pub const SECONDS: Self = Self { unit: 1000, from_now: true };
    pub const MILLIS: Self = Self { unit: 1, from_now: true };
    pub const UNIX_SECONDS: Self = Self { unit: 1000, from_now: false };
    pub const UNIX_MILLIS: Self = Self { unit: 1, from_now: false };

    /// The form that an option such as EX stands for.
    pub fn of_option(word: &[u8]) -> Option<Self> {
        Some(match word {
            b"EX" => Self::SECONDS,
            b"PX" => Self::MILLIS,
            b"EXAT" => Self::UNIX_SECONDS,
            b"PXAT" => Self::UNIX_MILLIS,
            _ => return None,
        })
    }

    fn origin(self, tx: &Tx) -> Millis {
        if self.from_now { tx.now() } else { 0 }
    }

    fn time(self, tx: &Tx, args: Args<'_>, amount: i64) -> CommandResult<Millis> {
        let time = amount.checked_mul(self.unit).and_then(|span| span.checked_add(self.origin(tx)));
        time.ok_or_else(|| invalid_time(args))
    }

    /// The expiry time that the argument gives. Zero and negative values are errors.
    pub fn positive_time(self, tx: &Tx, args: Args<'_>, at: usize) -> CommandResult<Millis> {
        match args.int(at)? {
            amount @ 1.. => self.time(tx, args, amount),
            _ => Err(invalid_time(args)),
        }
    }

    /// The expiry time that the argument gives to a field of a hash.
    pub fn field_time(self, tx: &Tx, args: Args<'_>, at: usize) -> CommandResult<Millis> {
        let amount @ 0.. = args.int(at)? else {
            return Err(CommandError::Fixed("ERR invalid expire time, must be >= 0"));
        };
        // Valkey takes later times, and passes them on to its replicas.
        let is_valid = |time: &Millis| *time <= LATEST_EXPIRY || is_replay(tx);
        Some(self.time(tx, args, amount)?).filter(is_valid).ok_or_else(|| invalid_time(args))
    }

    /// A field's expiry time in this form. Unlike a key's, it is rounded up.
    pub fn of_field(self, tx: &Tx, time: Millis) -> i64 {
        (time - self.origin(tx) + self.unit - 1) / self.unit
    }
}

fn invalid_time(args: Args<'_>) -> CommandError {
    CommandError::new(format!("ERR invalid expire time in '{}' command", args.name()))
}

/// One of EX, PX, EXAT and PXAT with its value, or a bare keyword such as KEEPTTL or PERSIST.
#[derive(Clone, Copy, Default)]
pub enum ExpiryOption {
    #[default]
    Absent,
    Bare,
    Timed {
        form: TimeForm,
        at: usize,
    },
}

impl ExpiryOption {
    pub fn set_bare(&mut self) -> CommandResult {
        if let Self::Timed { .. } = self {
            return Err(CommandError::SYNTAX);
        }
        *self = Self::Bare;
        Ok(())
    }

    /// Takes the value of `word`. Any other keyword, or a second kind, is a syntax error.
    pub fn set_timed(&mut self, word: &[u8], options: &mut Options<'_>) -> CommandResult {
        let form = TimeForm::of_option(word).ok_or(CommandError::SYNTAX)?;
        if self.is_bare() || matches!(*self, Self::Timed { form: old, .. } if old != form) {
            return Err(CommandError::SYNTAX);
        }
        *self = Self::Timed { form, at: options.position()? };
        Ok(())
    }

    pub fn is_bare(self) -> bool {
        matches!(self, Self::Bare)
    }

    pub fn time(self, tx: &Tx, args: Args<'_>) -> CommandResult<Option<Millis>> {
        let Self::Timed { form, at } = self else { return Ok(None) };
        form.positive_time(tx, args, at).map(Some)
    }
}

fn expire(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, form: TimeForm) -> CommandResult {
    let (mut options, [mut nx, mut xx, mut gt, mut lt]) = (args.options(3), [false; 4]);
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"NX" => nx = true,
            b"XX" => xx = true,
            b"GT" => gt = true,
            b"LT" => lt = true,
            _ => return Err(CommandError::join(&[b"ERR Unsupported option ", options.last()])),
        }
    }
    if nx && (xx || gt || lt) {
        return Err(CommandError::Fixed(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ));
    }
    if gt && lt {
        return Err(CommandError::Fixed(
            "ERR GT and LT options at the same time are not compatible",
        ));
    }
    let time = form.time(tx, args, args.int(2)?)?;
    let allowed = match tx.peek(args[1]).map(Entry::expiry) {
        None => false,
        Some(None) => !xx && !gt,
        Some(Some(old)) => !(nx || gt && time <= old || lt && time >= old),
    };
    if allowed {
        tx.set_expiry(args[1], Some(time));
    }
    reply.flag(allowed);
    Ok(())
}

fn report(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, form: TimeForm) -> CommandResult {
    reply.int(match tx.inspect(args[1]).map(Entry::expiry) {
        None => -2,
        Some(None) => -1,
        Some(Some(time)) => {
            time.saturating_sub(form.origin(tx)).max(0).saturating_add(form.unit / 2) / form.unit
        }
    });
    Ok(())
}

fn persist(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let expires = tx.peek(args[1]).and_then(Entry::expiry).is_some();
    if expires {
        tx.set_expiry(args[1], None);
    }
    reply.flag(expires);
    Ok(())
}
