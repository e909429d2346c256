//! Hash commands. Fields have no expiry times of their own.

use super::float::LongDouble;
use super::random::Picks;
use super::scan::{self, Scan};
use super::{Access::*, Acl, Args, CommandError, CommandResult, DataCommand, flags::*};
use crate::resp::Reply;
use crate::store::hash::{Hash, Slot};
use crate::store::{Collection, Edit, Text, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("hget", hget).arity(3).key(Read).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key field", "Reads a field of a hash."),
    DataCommand::new("hmget", hmget).arity(-3).key(Read).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key field...", "Reads several fields of a hash."),
    DataCommand::new("hexists", hexists).arity(3).key(Inspect).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key field", "Says whether a hash has a field."),
    DataCommand::new("hstrlen", hstrlen).arity(3).key(Inspect).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key field", "Gives the length of a field's value."),
    DataCommand::new("hlen", hlen).arity(2).key(Inspect).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key", "Counts the fields of a hash."),
    DataCommand::new("hgetall", hgetall).arity(2).key(Read).flags(&[READONLY]).acl(Acl::HASH)
        .doc("key", "Reads a whole hash."),
    DataCommand::new("hkeys", hkeys).arity(2).key(Read).flags(&[READONLY, UNORDERED]).acl(Acl::HASH)
        .doc("key", "Lists the fields of a hash."),
    DataCommand::new("hvals", hvals).arity(2).key(Read).flags(&[READONLY, UNORDERED]).acl(Acl::HASH)
        .doc("key", "Lists the values of a hash."),
    DataCommand::new("hrandfield", hrandfield).arity(-2).key(Read).flags(&[READONLY]).acl(Acl::HASH)
        .doc("key [count [WITHVALUES]]", "Picks fields of a hash at random."),
    DataCommand::new("hscan", hscan).arity(-3).key(Read).flags(&[READONLY]).acl(Acl::HASH)
        .doc("key cursor [MATCH pattern] [COUNT count] [NOVALUES]", "Reads a hash a page at a time."),
    DataCommand::new("hset", hset).arity(-4).key(Update).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key (field value)...", "Writes fields of a hash."),
    DataCommand::new("hmset", hmset).arity(-4).key(Update).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key (field value)...", "The old form of HSET, which answers OK."),
    DataCommand::new("hsetnx", hsetnx).arity(4).key(Insert).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key field value", "Writes a field if it is missing."),
    DataCommand::new("hsetex", hsetex).arity(-6).key(Update).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key [FNX|FXX] [KEEPTTL] FIELDS numfields (field value)...", "Writes fields, perhaps only if none or all of them exist."),
    DataCommand::new("hgetex", hgetex).arity(-5).key(ReadUpdate).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key [PERSIST] FIELDS numfields field...", "Reads several fields of a hash, as HMGET does."),
    DataCommand::new("hincrby", hincrby).arity(4).key(ReadUpdate).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key field increment", "Adds to an integer in a hash."),
    DataCommand::new("hincrbyfloat", hincrbyfloat).arity(4).key(ReadUpdate).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key field float", "Adds to a decimal number in a hash."),
    DataCommand::new("hdel", hdel).arity(-3).key(Delete).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key field...", "Removes fields from a hash."),
    DataCommand::new("hgetdel", hgetdel).arity(-5).key(Take).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key FIELDS numfields field...", "Reads fields of a hash and removes them."),
];

type Pairs<'a> = &'a [[&'a [u8]; 2]];

/// A missing key reads as an empty hash.
#[inline]
fn read<'a>(tx: &'a Tx, key: &[u8]) -> CommandResult<&'a Hash> {
    Ok(tx.get(key)?.unwrap_or_else(|| Hash::empty()))
}

fn hget(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulk_or_null(read(tx, args[1])?.get(args[2]).map(Text::bytes));
    Ok(())
}

fn answer_values(hash: &Hash, fields: &[&[u8]], reply: &mut Reply) {
    reply.array(fields.len());
    fields.iter().for_each(|field| reply.bulk_or_null(hash.get(field).map(Text::bytes)));
}

fn hmget(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    answer_values(read(tx, args[1])?, &args[2..], reply);
    Ok(())
}

fn hexists(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.flag(read(tx, args[1])?.get(args[2]).is_some());
    Ok(())
}

fn hstrlen(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(read(tx, args[1])?.get(args[2]).map_or(0, Text::len));
    Ok(())
}

fn hlen(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(read(tx, args[1])?.len());
    Ok(())
}

#[inline]
fn answer_pair(reply: &mut Reply, (field, value): (Text<'_>, Text<'_>), with_value: bool) {
    reply.bulk(field.bytes());
    if with_value {
        reply.bulk(value.bytes());
    }
}

fn hgetall(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let hash = read(tx, args[1])?;
    reply.map(hash.len());
    hash.iter().for_each(|pair| answer_pair(reply, pair, true));
    Ok(())
}

fn hkeys(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulks(read(tx, args[1])?.iter().map(|(field, _)| field.bytes()));
    Ok(())
}

fn hvals(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulks(read(tx, args[1])?.iter().map(|(_, value)| value.bytes()));
    Ok(())
}

fn hrandfield(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if args.len() == 2 {
        let pair = super::random::one(tx.rng(), read(tx, args[1])?.iter());
        reply.bulk_or_null(pair.map(|(field, _)| field.bytes()));
        return Ok(());
    }
    let (picks, with_values) = Picks::parse(args, "WITHVALUES")?;
    let (hash, is_nested) = (read(tx, args[1])?, with_values && reply.is_resp3());
    reply.array(picks.count(hash.len())? * if with_values && !is_nested { 2 } else { 1 });
    picks.answer(tx.rng(), (|| hash.iter(), hash.is_packed()), reply, |reply, pair| {
        if is_nested {
            reply.array(2);
        }
        answer_pair(reply, pair, with_values);
    })
}

fn hscan(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (cursor, hash, mut with_values) = (scan::cursor(args, 2)?, read(tx, args[1])?, true);
    // As in Redis, the options are not read when the key is missing.
    let options = args.options(if hash.is_empty() { args.len() } else { 3 });
    let scan = Scan::parse(options, |word, _| {
        with_values = false;
        if word == b"NOVALUES" { Ok(()) } else { Err(CommandError::SYNTAX) }
    })?;
    let (next, page) = hash.scan(cursor, scan.count);
    scan::begin_page(reply, next);
    let (pending, mut len) = (reply.pending_len(), 0);
    for pair in page.filter(|(field, _)| scan.matches(&field.bytes())) {
        answer_pair(reply, pair, with_values);
        len += 1 + usize::from(with_values);
    }
    reply.finish(pending, Reply::array, len);
    Ok(())
}

/// Gives the number of new fields.
#[inline]
fn set_all(hash: &mut Edit<'_, Hash>, pairs: Pairs<'_>) -> usize {
    pairs.iter().for_each(|[field, _]| hash.notify_field("hset", field));
    pairs.iter().filter(|[field, value]| hash.set(hash.slot(field), Text::Bytes(value))).count()
}

#[inline]
fn set_from_args(tx: &mut Tx, args: Args<'_>) -> CommandResult<usize> {
    let (pairs, []) = args[2..].as_chunks() else { return Err(CommandError::arity(&args.name())) };
    Ok(tx.edit(args[1], |hash| set_all(hash, pairs))?)
}

fn hset(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(set_from_args(tx, args)?);
    Ok(())
}

fn hmset(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    set_from_args(tx, args)?;
    reply.ok();
    Ok(())
}

fn hsetnx(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.flag(tx.edit::<Hash, _>(args[1], |hash| {
        let slot = hash.slot(args[2]);
        let is_new = hash.value(&slot).is_none() && hash.set(slot, Text::Bytes(args[3]));
        if is_new {
            hash.notify_field("hset", args[2]);
        }
        is_new
    })?);
    Ok(())
}

/// The arguments of HGETEX or HSETEX, which may come in any order.
struct FieldOptions<'a> {
    items: &'a [&'a [u8]],
    /// Whether all the fields must exist, or none.
    must_exist: Option<bool>,
}

impl<'a> FieldOptions<'a> {
    fn parse(args: Args<'a>, is_write: bool) -> CommandResult<Self> {
        const BAD_COUNT: CommandError = CommandError::Fixed("ERR invalid number of fields");
        const TOO_FEW: CommandError = CommandError::Fixed("ERR wrong number of arguments");
        let refuse = |text| Err(CommandError::Fixed(text));
        let (width, untimed) = if is_write { (2, "KEEPTTL") } else { (1, "PERSIST") };
        let (mut items, mut must_exist, mut is_untimed) = (None, None, false);
        let mut options = args.options(2);
        while let Some(word) = options.keyword() {
            match &word[..] {
                b"FIELDS" if items.is_some() => {
                    return refuse("ERR FIELDS keyword specified multiple times");
                }
                b"FIELDS" if options.rest().is_empty() => return Err(TOO_FEW),
                b"FIELDS" => {
                    let at = options.position()?;
                    let count = args.at_least(at, 1, BAD_COUNT)?;
                    i32::try_from(count).map_err(|_| BAD_COUNT)?;
                    items = Some(options.rest().get(..count * width).ok_or(TOO_FEW)?);
                    options = args.options(at + 1 + count * width);
                }
                b"EX" | b"PX" | b"EXAT" | b"PXAT" => {
                    return refuse("ERR expiry times on hash fields are not supported");
                }
                b"FNX" | b"FXX" if is_write => {
                    if must_exist.replace(&word[..] == b"FXX").is_some() {
                        return refuse("ERR Only one of FXX or FNX arguments can be specified");
                    }
                }
                word if word == untimed.as_bytes() => {
                    if std::mem::replace(&mut is_untimed, true) {
                        return Err(CommandError::new(format!(
                            "ERR Only one of EX, PX, EXAT, PXAT or {untimed} arguments can be specified"
                        )));
                    }
                }
                _ => return Err(CommandError::join(&[b"ERR unknown argument: ", options.last()])),
            }
        }
        let items = items.ok_or(CommandError::Fixed("ERR missing FIELDS argument"))?;
        Ok(Self { items, must_exist })
    }
}

fn hsetex(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let FieldOptions { items, must_exist } = FieldOptions::parse(args, true)?;
    let pairs = items.as_chunks().0;
    reply.flag(tx.edit::<Hash, _>(args[1], |hash| {
        let all_are = |wanted| pairs.iter().all(|[field, _]| hash.get(field).is_some() == wanted);
        must_exist.is_none_or(all_are).then(|| set_all(hash, pairs)).is_some()
    })?);
    Ok(())
}

fn hgetex(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    answer_values(read(tx, args[1])?, FieldOptions::parse(args, false)?.items, reply);
    Ok(())
}

fn hincrby(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const NOT_AN_INTEGER: CommandError = CommandError::Fixed("ERR hash value is not an integer");
    let step = args.int(3)?;
    tx.edit::<Hash, _>(args[1], |hash| {
        let slot = hash.slot(args[2]);
        let old = hash.value(&slot).map_or(Some(0), Text::as_int).ok_or(NOT_AN_INTEGER)?;
        let total = old.checked_add(step).ok_or(CommandError::OVERFLOW)?;
        hash.set(slot, Text::Int(total));
        hash.notify_field("hincrby", args[2]);
        reply.int(total);
        Ok(())
    })?
}

fn hincrbyfloat(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const NOT_A_FLOAT: CommandError = CommandError::Fixed("ERR hash value is not a float");
    let step = LongDouble::parse(args[3]).ok_or(CommandError::NOT_A_FLOAT)?;
    if !step.is_finite() {
        return Err(CommandError::Fixed("ERR value is NaN or Infinity"));
    }
    tx.edit::<Hash, _>(args[1], |hash| {
        let slot = hash.slot(args[2]);
        let old = LongDouble::parse(&hash.value(&slot).unwrap_or(Text::Int(0)).bytes());
        let total = old.ok_or(NOT_A_FLOAT)?.checked_add(step)?.spell();
        hash.set(slot, Text::Bytes(&total));
        hash.notify_field("hincrbyfloat", args[2]);
        reply.bulk(total);
        Ok(())
    })?
}

/// Removes a field, and says whether it was there.
#[inline]
fn delete(hash: &mut Edit<'_, Hash>, slot: Slot<'_>, field: &[u8]) -> bool {
    let existed = hash.remove(slot);
    if existed {
        hash.notify_field("hdel", field);
    }
    existed
}

fn hdel(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.edit::<Hash, _>(args[1], |hash| {
        args[2..].iter().filter(|field| delete(hash, hash.slot(field), field)).count()
    })?);
    Ok(())
}

fn hgetdel(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const NO_FIELDS: &str = "ERR Mandatory argument FIELDS is missing or not at the right position";
    const BAD_COUNT: &str = "ERR Number of fields must be a positive integer";
    const MISCOUNT: &str = "ERR The `numfields` parameter must match the number of arguments";
    tx.edit::<Hash, _>(args[1], |hash| {
        if !args.is(2, "FIELDS") {
            return Err(CommandError::Fixed(NO_FIELDS));
        }
        if args.at_least(3, 1, CommandError::Fixed(BAD_COUNT))? != args.len() - 4 {
            return Err(CommandError::Fixed(MISCOUNT));
        }
        reply.array(args.len() - 4);
        for field in &args[4..] {
            let slot = hash.slot(field);
            reply.bulk_or_null(hash.value(&slot).map(Text::bytes));
            delete(hash, slot, field);
        }
        Ok(())
    })?
}
