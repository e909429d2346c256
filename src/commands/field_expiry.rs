//! Commands about when the fields of a hash expire.

use super::expiry::TimeForm;
use super::hashes::{counted_fields, set_all, unless_wrong_type};
use super::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Items, Options, flags::*,
};
use crate::resp::Reply;
use crate::store::{Millis, Text, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("hexpire", |tx, args, reply| expire(tx, args, reply, TimeForm::SECONDS)).arity(-6).key(Update).items(Items::Fields).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key seconds [NX|XX|GT|LT] FIELDS numfields field...", "Makes fields of a hash expire after some seconds."),
    DataCommand::new("hpexpire", |tx, args, reply| expire(tx, args, reply, TimeForm::MILLIS)).arity(-6).key(Update).items(Items::Fields).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key milliseconds [NX|XX|GT|LT] FIELDS numfields field...", "Makes fields of a hash expire after some milliseconds."),
    DataCommand::new("hexpireat", |tx, args, reply| expire(tx, args, reply, TimeForm::UNIX_SECONDS)).arity(-6).key(Update).items(Items::Fields).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key unix-time-seconds [NX|XX|GT|LT] FIELDS numfields field...", "Makes fields of a hash expire at a Unix time in seconds."),
    DataCommand::new("hpexpireat", |tx, args, reply| expire(tx, args, reply, TimeForm::UNIX_MILLIS)).arity(-6).key(Update).items(Items::Fields).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key unix-time-milliseconds [NX|XX|GT|LT] FIELDS numfields field...", "Makes fields of a hash expire at a Unix time in milliseconds."),
    DataCommand::new("httl", |tx, args, reply| report(tx, args, reply, TimeForm::SECONDS)).arity(-5).key(Read).items(Items::Fields).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key FIELDS numfields field...", "Gives the seconds that fields of a hash have left."),
    DataCommand::new("hpttl", |tx, args, reply| report(tx, args, reply, TimeForm::MILLIS)).arity(-5).key(Read).items(Items::Fields).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key FIELDS numfields field...", "Gives the milliseconds that fields of a hash have left."),
    DataCommand::new("hexpiretime", |tx, args, reply| report(tx, args, reply, TimeForm::UNIX_SECONDS)).arity(-5).key(Read).items(Items::Fields).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key FIELDS numfields field...", "Gives the Unix times in seconds when fields of a hash expire."),
    DataCommand::new("hpexpiretime", |tx, args, reply| report(tx, args, reply, TimeForm::UNIX_MILLIS)).arity(-5).key(Read).items(Items::Fields).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key FIELDS numfields field...", "Gives the Unix times in milliseconds when fields of a hash expire."),
    DataCommand::new("hpersist", hpersist).arity(-5).key(Update).items(Items::Fields).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key FIELDS numfields field...", "Stops fields of a hash from expiring."),
    DataCommand::new("hsetex", hsetex).arity(-6).key(Update).items(Items::Fields).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key [FNX|FXX] [(EX seconds)|(PX milliseconds)|(EXAT unix-time-seconds)|(PXAT unix-time-milliseconds)|KEEPTTL] FIELDS numfields (field value)...", "Writes fields and their expiry time, perhaps only if none or all of them exist."),
    DataCommand::new("hgetex", hgetex).arity(-5).key(ReadUpdate).items(Items::Fields).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key [(EX seconds)|(PX milliseconds)|(EXAT unix-time-seconds)|(PXAT unix-time-milliseconds)|PERSIST] FIELDS numfields field...", "Reads fields of a hash, and changes when they expire."),
];

/// What a reply says about one field.
const MISSING: i64 = -2;
const HAS_NO_EXPIRY: i64 = -1;
const CONDITION_FAILED: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

const TOO_FEW: CommandError = CommandError::Fixed("ERR wrong number of arguments");
const NO_FIELDS: CommandError = CommandError::Fixed("ERR missing FIELDS argument");
const FIELDS_TWICE: CommandError =
    CommandError::Fixed("ERR FIELDS keyword specified multiple times");

type Words<'a> = &'a [&'a [u8]];

/// Takes the count that follows FIELDS, and `width` arguments for each field.
#[inline]
fn take_fields<'a>(
    args: Args<'a>,
    options: &mut Options<'a>,
    width: usize,
    bad_count: &'static str,
) -> CommandResult<Words<'a>> {
    let at = options.position().map_err(|_| TOO_FEW)?;
    let count = args.at_least(at, 1, CommandError::Fixed(bad_count))?;
    i32::try_from(count).map_err(|_| CommandError::Fixed(bad_count))?;
    let items = options.rest().get(..count * width).ok_or(TOO_FEW)?;
    *options = args.options(at + 1 + items.len());
    Ok(items)
}

fn unknown_argument(options: &Options<'_>) -> CommandError {
    CommandError::join(&[b"ERR unknown argument: ", options.last()])
}

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    HasNoExpiry,
    HasExpiry,
    IsLater,
    IsSooner,
}

impl Condition {
    /// A field without a time counts as expiring later than any.
    fn allows(self, old: Option<Millis>, new: Millis) -> bool {
        match self {
            Self::HasNoExpiry => old.is_none(),
            Self::HasExpiry => old.is_some(),
            Self::IsLater => old.is_some_and(|old| new > old),
            Self::IsSooner => old.is_none_or(|old| new < old),
        }
    }
}

/// Reads what follows the time in HEXPIRE, which may come in any order.
#[inline]
fn parse_expire(args: Args<'_>) -> CommandResult<(Words<'_>, Option<Condition>)> {
    const NO_FIELD: &str = "ERR FIELDS requires at least numfields and one field argument";
    const BAD_COUNT: &str = "ERR Parameter `numFields` should be greater than 0";
    let (mut options, mut fields) = (args.options(3), None);
    let (mut condition, mut has_two_conditions) = (None, false);
    while let Some(word) = options.keyword() {
        let named = match &word[..] {
            b"FIELDS" if fields.is_some() => return Err(FIELDS_TWICE),
            b"FIELDS" if options.rest().len() < 2 => return Err(CommandError::Fixed(NO_FIELD)),
            b"FIELDS" => {
                fields = Some(take_fields(args, &mut options, 1, BAD_COUNT)?);
                continue;
            }
            b"NX" => Condition::HasNoExpiry,
            b"XX" => Condition::HasExpiry,
            b"GT" => Condition::IsLater,
            b"LT" => Condition::IsSooner,
            _ => return Err(unknown_argument(&options)),
        };
        has_two_conditions |= condition.replace(named).is_some_and(|earlier| earlier != named);
    }
    let fields = fields.ok_or(NO_FIELDS)?;
    if has_two_conditions {
        return Err(CommandError::Fixed("ERR Multiple condition flags specified"));
    }
    Ok((fields, condition))
}

fn expire(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, form: TimeForm) -> CommandResult {
    let parsed = form.field_time(tx, args, 2).and_then(|time| Ok((time, parse_expire(args)?)));
    let (time, (fields, condition)) =
        parsed.map_err(|error| unless_wrong_type(tx, args[1], error))?;
    let done = if tx.is_past(time) { DELETED } else { CHANGED };
    reply.array(fields.len());
    Ok(tx.edit_fields(args[1], fields.iter().copied(), |hash| {
        hash.set_expiry(fields.iter().copied(), Some(time), |field| {
            let outcome = match field {
                None => MISSING,
                Some(field) if condition.is_none_or(|it| it.allows(field.expiry, time)) => done,
                Some(_) => CONDITION_FAILED,
            };
            reply.int(outcome);
            outcome == done
        });
    })?)
}

fn report(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, form: TimeForm) -> CommandResult {
    let (hash, fields) = (tx.hash(args[1])?, counted_fields(args)?);
    reply.array(fields.len());
    for field in fields {
        reply.int(match hash.field(field) {
            None => MISSING,
            Some(field) => field.expiry.map_or(HAS_NO_EXPIRY, |time| form.of_field(tx, time)),
        });
    }
    Ok(())
}

fn hpersist(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let fields = counted_fields(args).map_err(|error| unless_wrong_type(tx, args[1], error))?;
    reply.array(fields.len());
    Ok(tx.edit_fields(args[1], fields.iter().copied(), |hash| {
        hash.set_expiry(fields.iter().copied(), None, |field| {
            reply.int(field.map_or(MISSING, |it| it.expiry.map_or(HAS_NO_EXPIRY, |_| CHANGED)));
            true
        });
        hash.set_dirty_count(hash.dirty_count().min(1));
    })?)
}

/// The arguments of HGETEX or HSETEX, which may come in any order.
struct FieldOptions<'a> {
    items: Words<'a>,
    /// Whether all the fields must exist, or none.
    must_exist: Option<bool>,
    /// `Some(None)` for KEEPTTL or PERSIST.
    expiry: Option<Option<Millis>>,
}

impl<'a> FieldOptions<'a> {
    #[inline]
    fn parse(tx: &Tx, args: Args<'a>, is_write: bool) -> CommandResult<Self> {
        const BAD_COUNT: &str = "ERR invalid number of fields";
        const TWO_CONDITIONS: &str = "ERR Only one of FXX or FNX arguments can be specified";
        let (width, untimed) = if is_write { (2, "KEEPTTL") } else { (1, "PERSIST") };
        let (mut options, mut items, mut must_exist, mut expiry) =
            (args.options(2), None, None, None);
        while let Some(word) = options.keyword() {
            let form = TimeForm::of_option(&word);
            match &word[..] {
                b"FIELDS" if items.is_some() => return Err(FIELDS_TWICE),
                b"FIELDS" => items = Some(take_fields(args, &mut options, width, BAD_COUNT)?),
                b"FNX" | b"FXX" if is_write => {
                    if must_exist.replace(&word[..] == b"FXX").is_some() {
                        return Err(CommandError::Fixed(TWO_CONDITIONS));
                    }
                }
                word if form.is_none() && word != untimed.as_bytes() => {
                    return Err(unknown_argument(&options));
                }
                _ if expiry.is_some() => {
                    return Err(CommandError::new(format!(
                        "ERR Only one of EX, PX, EXAT, PXAT or {untimed} arguments can be specified"
                    )));
                }
                _ if let Some(form) = form => {
                    const NO_TIME: CommandError = CommandError::Fixed("ERR missing expire time");
                    let at = options.position().map_err(|_| NO_TIME)?;
                    expiry = Some(Some(form.field_time(tx, args, at)?));
                }
                _ => expiry = Some(None),
            }
        }
        Ok(Self { items: items.ok_or(NO_FIELDS)?, must_exist, expiry })
    }
}

fn hsetex(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let FieldOptions { items, must_exist, expiry } = FieldOptions::parse(tx, args, true)?;
    let pairs: &[[&[u8]; 2]] = items.as_chunks().0;
    let fields = || pairs.iter().map(|[field, _]| *field);
    reply.flag(tx.edit_fields(args[1], fields(), |hash| {
        if must_exist.is_some_and(|wanted| fields().any(|it| hash.get(it).is_some() != wanted)) {
            return false;
        }
        let Some(expiry) = expiry else {
            set_all(hash, pairs);
            return true;
        };
        fields().for_each(|field| hash.notify_field("hset", field));
        match expiry {
            Some(time) => hash.set_expiring(pairs, time),
            None => {
                pairs.iter().for_each(|[it, value]| hash.update(hash.slot(it), Text::Bytes(value)))
            }
        }
        true
    })?);
    Ok(())
}

fn hgetex(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let FieldOptions { items: fields, expiry, .. } = FieldOptions::parse(tx, args, false)
        .map_err(|error| unless_wrong_type(tx, args[1], error))?;
    reply.array(fields.len());
    Ok(tx.edit_fields(args[1], fields.iter().copied(), |hash| {
        hash.set_expiry(fields.iter().copied(), expiry.flatten(), |field| {
            reply.bulk_or_null(field.map(|field| field.value.bytes()));
            expiry.is_some()
        });
    })?)
}
