//! String commands.

use xxhash_rust::xxh3::xxh3_64;

use super::expiry::{ExpiryOption, TimeForm};
use super::float::LongDouble;
use super::string_values::{current, patch, write_text};
use super::{
    Access, Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Keys, flags::*,
};
use crate::resp::{Reply, SHARED_FROM};
use crate::store::{Entry, EventClass, Expiry, Text, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("get", get).arity(2).key(Read).flags(&[READONLY, FAST]).acl(Acl::STRING)
        .doc("key", "Reads a string."),
    DataCommand::new("set", set).arity(-3).key(ReadUpdate).access_by(set_access).flags(&[WRITE, DENY_OOM, QUICK]).acl(Acl::STRING)
        .doc("key value [NX|XX|IFEQ value|IFNE value|IFDEQ digest|IFDNE digest] [GET] [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|KEEPTTL]", "Writes a string, perhaps only under a condition."),
    DataCommand::new("setnx", msetnx).arity(3).key(Create).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STRING)
        .doc("key value", "Writes a string if the key is missing."),
    DataCommand::new("setex", |tx, args, reply| set_expiring(tx, args, reply, TimeForm::SECONDS)).arity(4).key(Overwrite).flags(&[WRITE, DENY_OOM]).acl(Acl::STRING)
        .doc("key seconds value", "Writes a string that expires after some seconds."),
    DataCommand::new("psetex", |tx, args, reply| set_expiring(tx, args, reply, TimeForm::MILLIS)).arity(4).key(Overwrite).flags(&[WRITE, DENY_OOM]).acl(Acl::STRING)
        .doc("key milliseconds value", "Writes a string that expires after some milliseconds."),
    DataCommand::new("getset", getset).arity(3).key(ReadUpdate).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STRING)
        .doc("key value", "Writes a string and gives the old one."),
    DataCommand::new("getdel", getdel).arity(2).key(Take).flags(&[WRITE, FAST]).acl(Acl::STRING)
        .doc("key", "Reads a string and deletes it."),
    DataCommand::new("getex", getex).arity(-2).key(ReadUpdate).flags(&[WRITE, FAST]).acl(Acl::STRING)
        .doc("key [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|PERSIST]", "Reads a string and changes when it expires."),
    DataCommand::new("delex", delex).arity(-2).key(Delete).access_by(delex_access).flags(&[WRITE, FAST]).acl(Acl::STRING)
        .doc("key [IFEQ value|IFNE value|IFDEQ digest|IFDNE digest]", "Deletes a key, perhaps only under a condition."),
    DataCommand::new("digest", digest).arity(2).key(Read).flags(&[READONLY, FAST]).acl(Acl::STRING)
        .doc("key", "Gives a string's XXH3 hash."),
    DataCommand::new("mget", mget).arity(-2).keys(Keys::ALL, &[Read]).flags(&[READONLY, FAST]).acl(Acl::STRING)
        .doc("key...", "Reads several strings."),
    DataCommand::new("mset", mset).arity(-3).keys(PAIRS, &[Overwrite]).flags(&[WRITE, DENY_OOM]).acl(Acl::STRING)
        .doc("(key value)...", "Writes several strings."),
    DataCommand::new("msetnx", msetnx).arity(-3).keys(PAIRS, &[Create]).flags(&[WRITE, DENY_OOM]).acl(Acl::STRING)
        .doc("(key value)...", "Writes several strings if all the keys are missing."),
    DataCommand::new("msetex", msetex).arity(-4).keys(Keys::Counted { count_at: 1, step: 2, destination: false }, &[Overwrite]).flags(&[WRITE, DENY_OOM]).acl(Acl::STRING)
        .doc("numkeys (key value)... [NX|XX] [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|KEEPTTL]", "Writes several strings with one expiry time."),
    DataCommand::new("incr", |tx, args, reply| add(tx, args[1], 1, reply)).arity(2).key(ReadUpdate).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STRING)
        .doc("key", "Adds one to an integer."),
    DataCommand::new("decr", |tx, args, reply| add(tx, args[1], -1, reply)).arity(2).key(ReadUpdate).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STRING)
        .doc("key", "Takes one from an integer."),
    DataCommand::new("incrby", |tx, args, reply| add(tx, args[1], args.int(2)?, reply)).arity(3).key(ReadUpdate).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STRING)
        .doc("key increment", "Adds to an integer."),
    DataCommand::new("decrby", decrby).arity(3).key(ReadUpdate).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STRING)
        .doc("key decrement", "Takes from an integer."),
    DataCommand::new("incrbyfloat", incrbyfloat).arity(3).key(ReadUpdate).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STRING)
        .doc("key float", "Adds to a decimal number."),
    DataCommand::new("strlen", strlen).arity(2).key(Inspect).flags(&[READONLY, FAST]).acl(Acl::STRING)
        .doc("key", "Gives a string's length."),
    DataCommand::new("append", append).arity(3).key(Insert).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::STRING)
        .doc("key value", "Adds bytes to the end of a string."),
    DataCommand::new("setrange", setrange).arity(4).key(Update).flags(&[WRITE, DENY_OOM]).acl(Acl::STRING)
        .doc("key offset value", "Overwrites part of a string."),
    DataCommand::new("getrange", getrange).arity(4).key(Read).flags(&[READONLY]).acl(Acl::STRING)
        .doc("key start end", "Reads part of a string."),
    DataCommand::new("substr", getrange).arity(4).key(Read).flags(&[READONLY]).acl(Acl::STRING)
        .doc("key start end", "The old name of GETRANGE."),
];

const PAIRS: Keys = Keys::Range { first: 1, last: -1, step: 2 };

fn set_access(args: Args<'_>) -> Access {
    if (3..args.len()).any(|at| args.is(at, "GET")) {
        ReadUpdate
    } else if has_comparison(args, 3) {
        Update
    } else {
        Overwrite
    }
}

fn delex_access(args: Args<'_>) -> Access {
    if has_comparison(args, 2) { Delete } else { Remove }
}

fn has_comparison(args: Args<'_>, from: usize) -> bool {
    (from..args.len())
        .any(|at| Condition::from_keyword(&args.keyword(at)).is_some_and(Condition::compares))
}

fn get(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    match tx.string(args[1])? {
        Some(Text::Bytes(bytes)) if bytes.len() >= SHARED_FROM => {
            reply.shared_bulk(tx.share_string(args[1]).expect("a long string is held apart"));
        }
        text => Text::write_or_null(text, reply),
    }
    Ok(())
}

/// What must hold for a conditional write to go ahead.
#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Missing,
    Exists,
    Value { equal: bool },
    Digest { equal: bool },
}

impl Condition {
    fn from_keyword(word: &[u8]) -> Option<Self> {
        Some(match word {
            b"NX" => Self::Missing,
            b"XX" => Self::Exists,
            b"IFEQ" | b"IFNE" => Self::Value { equal: word == b"IFEQ" },
            b"IFDEQ" | b"IFDNE" => Self::Digest { equal: word == b"IFDEQ" },
            _ => return None,
        })
    }

    fn compares(self) -> bool {
        !matches!(self, Self::Missing | Self::Exists)
    }

    fn holds(self, entry: Option<&Entry>, operand: &[u8]) -> CommandResult<bool> {
        const BAD_DIGEST: CommandError =
            CommandError::Fixed("ERR must be exactly 16 hexadecimal characters");
        Ok(match (self, entry) {
            (Self::Missing, _) => entry.is_none(),
            (Self::Exists, _) => entry.is_some(),
            (Self::Value { equal } | Self::Digest { equal }, None) => !equal,
            (Self::Value { equal }, Some(entry)) => (*entry.text()?.bytes() == *operand) == equal,
            (Self::Digest { equal }, Some(entry)) => {
                let digest = digest_of(entry.text()?);
                if operand.len() != digest.len() {
                    return Err(BAD_DIGEST);
                }
                digest.as_bytes().eq_ignore_ascii_case(operand) == equal
            }
        })
    }
}

struct SetOptions<'a> {
    /// NX or XX. Redis accepts these after IFEQ and its like, but not before.
    presence: Option<Condition>,
    comparison: Option<(Condition, &'a [u8])>,
    get: bool,
    expiry: Expiry,
}

impl<'a> SetOptions<'a> {
    /// GET and the comparisons are allowed only for a `single` key: in SET, and not in MSETEX.
    fn parse(tx: &Tx, args: Args<'a>, from: usize, single: bool) -> CommandResult<Self> {
        let (mut options, mut expiry) = (args.options(from), ExpiryOption::default());
        let (mut presence, mut comparison, mut get) = (None, None, false);
        while let Some(word) = options.keyword() {
            match (&word[..], Condition::from_keyword(&word)) {
                (b"GET", _) if single => get = true,
                (b"KEEPTTL", _) => expiry.set_bare()?,
                (_, Some(new)) if new.compares() => {
                    if !single
                        || presence.is_some()
                        || comparison.is_some_and(|(old, _)| old != new)
                    {
                        return Err(CommandError::SYNTAX);
                    }
                    comparison = Some((new, options.value()?));
                }
                (_, Some(new)) if presence.is_none_or(|old| old == new) => presence = Some(new),
                _ => expiry.set_timed(&word, &mut options)?,
            }
        }
        let untimed = if expiry.is_bare() { Expiry::Keep } else { Expiry::Never };
        Ok(Self {
            presence,
            comparison,
            get,
            expiry: expiry.time(tx, args)?.map_or(untimed, Expiry::At),
        })
    }

    fn allows(&self, tx: &Tx, key: &[u8]) -> CommandResult<bool> {
        let holds = |(condition, operand): (Condition, _)| condition.holds(tx.peek(key), operand);
        Ok(self.presence.map_or(Ok(true), |presence| holds((presence, &[])))?
            && self.comparison.map_or(Ok(true), holds)?)
    }
}

#[inline]
fn write(tx: &mut Tx, key: &[u8], value: &[u8], expiry: Expiry) {
    if tx.records_events() {
        return write_with_events(tx, key, value, expiry);
    }
    write_text(tx, key, Text::Bytes(value), expiry);
}

#[inline(never)]
fn write_with_events(tx: &mut Tx, key: &[u8], value: &[u8], expiry: Expiry) {
    if matches!(expiry, Expiry::At(time) if tx.is_past(time)) {
        tx.delete(key);
        return;
    }
    tx.notify_overwrite_with_string(key);
    tx.set_string(key, Text::Bytes(value), expiry);
    tx.notify(EventClass::STRING, "set", key);
    notify_expiry(tx, key, expiry);
}

#[inline]
fn notify_expiry(tx: &mut Tx, key: &[u8], expiry: Expiry) {
    if let Expiry::At(_) = expiry {
        tx.notify(EventClass::GENERIC, "expire", key);
    }
}

fn set(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let options = SetOptions::parse(tx, args, 3, true)?;
    if options.get {
        get(tx, args, reply)?;
    }
    let allowed = options.allows(tx, args[1])?;
    if allowed {
        write(tx, args[1], args[2], options.expiry);
    }
    match (options.get, allowed) {
        (true, _) => {}
        (false, true) => reply.ok(),
        (false, false) => reply.null(),
    }
    Ok(())
}

fn set_expiring(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, form: TimeForm) -> CommandResult {
    let time = form.positive_time(tx, args, 2)?;
    write(tx, args[1], args[3], Expiry::At(time));
    reply.ok();
    Ok(())
}

fn getset(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    get(tx, args, reply)?;
    write(tx, args[1], args[2], Expiry::Never);
    Ok(())
}

fn getdel(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    get(tx, args, reply)?;
    tx.delete(args[1]);
    Ok(())
}

fn getex(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (mut options, mut expiry) = (args.options(2), ExpiryOption::default());
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"PERSIST" => expiry.set_bare()?,
            word => expiry.set_timed(word, &mut options)?,
        }
    }
    get(tx, args, reply)?;
    let Some(entry) = tx.peek(args[1]) else { return Ok(()) };
    let time = expiry.time(tx, args)?;
    if time.is_some() || expiry.is_bare() && entry.expiry().is_some() {
        tx.set_expiry(args[1], time);
    }
    Ok(())
}

fn delex(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const NOT_A_STRING: CommandError =
        CommandError::Fixed("ERR Key should be of string type if conditions are specified");
    const BAD_CONDITION: CommandError =
        CommandError::Fixed("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
    let allowed = match (args.len(), tx.peek(args[1])) {
        (2, _) => true,
        (4, None) => {
            tx.notify_if_missing(args[1]);
            true
        }
        (4, Some(entry)) => {
            entry.text().map_err(|_| NOT_A_STRING)?;
            let condition =
                Condition::from_keyword(&args.keyword(2)).filter(|condition| condition.compares());
            condition.ok_or(BAD_CONDITION)?.holds(Some(entry), args[3])?
        }
        _ => return Err(CommandError::arity("delex")),
    };
    reply.flag(allowed && tx.delete(args[1]));
    Ok(())
}

fn digest_of(text: Text<'_>) -> String {
    format!("{:016x}", xxh3_64(&text.bytes()))
}

fn digest(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulk_or_null(tx.string(args[1])?.map(digest_of));
    Ok(())
}

fn mget(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.array(args.len() - 1);
    tx.prefetch(args[1..].iter().copied());
    for key in &args[1..] {
        Text::write_or_null(tx.string(key).unwrap_or(None), reply);
    }
    Ok(())
}

fn pairs<'a>(args: Args<'a>) -> CommandResult<&'a [[&'a [u8]; 2]]> {
    match args.0[1..].as_chunks() {
        (pairs, []) => Ok(pairs),
        _ => Err(CommandError::arity(&args.name())),
    }
}

fn mset(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let pairs = pairs(args)?;
    tx.prefetch(pairs.iter().map(|[key, _]| *key));
    pairs.iter().for_each(|[key, value]| write(tx, key, value, Expiry::Never));
    reply.ok();
    Ok(())
}

fn msetnx(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let options = SetOptions {
        presence: Some(Condition::Missing),
        comparison: None,
        get: false,
        expiry: Expiry::Never,
    };
    set_all_or_none(tx, pairs(args)?, &options, reply)
}

fn msetex(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const BAD_COUNT: CommandError = CommandError::Fixed("ERR invalid numkeys value");
    let count = args.at_least(1, 1, BAD_COUNT)?;
    i32::try_from(count).map_err(|_| BAD_COUNT)?;
    let pairs = args[2..].as_chunks().0.get(..count);
    let pairs = pairs.ok_or(CommandError::Fixed("ERR wrong number of key-value pairs"))?;
    set_all_or_none(tx, pairs, &SetOptions::parse(tx, args, 2 + 2 * count, false)?, reply)
}

fn set_all_or_none(
    tx: &mut Tx,
    pairs: &[[&[u8]; 2]],
    options: &SetOptions<'_>,
    reply: &mut Reply,
) -> CommandResult {
    for [key, _] in pairs {
        if !options.allows(tx, key)? {
            reply.flag(false);
            return Ok(());
        }
    }
    // Unlike SET, this stores keys whose time has passed, and so aborts transactions that WATCH
    // them.
    for [key, value] in pairs {
        tx.notify_overwrite_with_string(key);
        tx.set_string(key, Text::Bytes(value), options.expiry);
        notify_expiry(tx, key, options.expiry);
        tx.notify(EventClass::STRING, "set", key);
    }
    reply.flag(true);
    Ok(())
}

fn add(tx: &mut Tx, key: &[u8], step: i64, reply: &mut Reply) -> CommandResult {
    let mut total = 0;
    tx.replace_string(key, Expiry::Keep, |entry| {
        let old = entry.map(Entry::text).transpose()?.map_or(Some(0), Text::as_int);
        let Some(old) = old else { return Err(CommandError::NOT_AN_INTEGER) };
        let Some(sum) = old.checked_add(step) else { return Err(CommandError::OVERFLOW) };
        total = sum;
        Ok(Text::Int(sum))
    })?;
    tx.notify(EventClass::STRING, "incrby", key);
    reply.int(total);
    Ok(())
}

fn decrby(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let step =
        args.int(2)?.checked_neg().ok_or(CommandError::Fixed("ERR decrement would overflow"))?;
    add(tx, args[1], step, reply)
}

fn incrbyfloat(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (text, expiry) = current(tx, args[1])?;
    let old = text.map_or(Some(LongDouble::ZERO), |text| LongDouble::parse(&text.bytes()));
    let (old, step) = old.zip(LongDouble::parse(args[2])).ok_or(CommandError::NOT_A_FLOAT)?;
    let total = old.checked_add(step)?.to_text();
    tx.set_string(args[1], Text::Bytes(&total), expiry);
    tx.notify(EventClass::STRING | EventClass::SET_ON_REPLICAS, "incrbyfloat", args[1]);
    reply.bulk(total);
    Ok(())
}

fn strlen(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.string(args[1])?.map_or(0, Text::len));
    Ok(())
}

fn append(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (text, expiry) = current(tx, args[1])?;
    let (len, last) =
        text.map(Text::bytes).map_or((0, None), |old| (old.len(), old.last().copied()));
    match (last, args[2]) {
        (None, more) => tx.set_string(args[1], Text::Bytes(more), expiry),
        // Appending nothing still counts as a write.
        (Some(last), []) => _ = patch(tx, args[1], len - 1, &[last])?,
        (Some(_), more) => _ = patch(tx, args[1], len, more)?,
    }
    tx.notify(EventClass::STRING, "append", args[1]);
    reply.count(len + args[2].len());
    Ok(())
}

fn setrange(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let offset = usize::try_from(args.int(2)?)
        .map_err(|_| CommandError::Fixed("ERR offset is out of range"))?;
    current(tx, args[1])?;
    reply.count(patch(tx, args[1], offset, args[3])?);
    if !args[3].is_empty() {
        tx.notify(EventClass::STRING, "setrange", args[1]);
    }
    Ok(())
}

fn getrange(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (start, end) = (args.int(2)?, args.int(3)?);
    let bytes = tx.string(args[1])?.unwrap_or(Text::Bytes(&[])).bytes();
    let len = bytes.len() as i64;
    let resolve = |index: i64| if index < 0 { (len + index).max(0) } else { index };
    let range = resolve(start) as usize..(resolve(end).min(len - 1) + 1) as usize;
    let backwards = start < 0 && end < 0 && start > end;
    reply.bulk(bytes.get(range).filter(|_| !backwards).unwrap_or_default());
    Ok(())
}
