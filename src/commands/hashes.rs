//! Hash commands, but for those about when fields expire.

use super::float::LongDouble;
use super::random::Picks;
use super::scan::{self, Scan};
use super::{Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Items, flags::*};
use crate::resp::Reply;
use crate::store::hash::{Hash, Slot};
use crate::store::{Edit, Kind, Text, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("hget", hget).arity(3).key(Read).items(Items::First).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key field", "Reads a field of a hash."),
    DataCommand::new("hmget", hmget).arity(-3).key(Read).items(Items::All).flags(&[READONLY, FAST]).acl(Acl::HASH)
        .doc("key field...", "Reads several fields of a hash."),
    DataCommand::new("hexists", hexists).arity(3).key(Inspect).items(Items::First).flags(&[READONLY, FAST]).acl(Acl::HASH)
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
    DataCommand::new("hset", hset).arity(-4).key(Update).items(Items::First).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key (field value)...", "Writes fields of a hash."),
    DataCommand::new("hmset", hmset).arity(-4).key(Update).items(Items::First).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key (field value)...", "The old form of HSET, which answers OK."),
    DataCommand::new("hsetnx", hsetnx).arity(4).key(Insert).items(Items::First).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key field value", "Writes a field if it is missing."),
    DataCommand::new("hincrby", hincrby).arity(4).key(ReadUpdate).items(Items::First).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key field increment", "Adds to an integer in a hash."),
    DataCommand::new("hincrbyfloat", hincrbyfloat).arity(4).key(ReadUpdate).items(Items::First).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::HASH)
        .doc("key field float", "Adds to a decimal number in a hash."),
    DataCommand::new("hdel", hdel).arity(-3).key(Delete).items(Items::All).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key field...", "Removes fields from a hash."),
    DataCommand::new("hgetdel", hgetdel).arity(-5).key(Take).items(Items::Fields).flags(&[WRITE, FAST]).acl(Acl::HASH)
        .doc("key FIELDS numfields field...", "Reads fields of a hash and removes them."),
];

fn hget(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    Text::write_or_null(tx.hash(args[1])?.get(args[2]), reply);
    Ok(())
}

fn hmget(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let hash = tx.hash(args[1])?;
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|field| Text::write_or_null(hash.get(field), reply));
    Ok(())
}

fn hexists(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.flag(tx.hash(args[1])?.get(args[2]).is_some());
    Ok(())
}

fn hstrlen(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.hash(args[1])?.get(args[2]).map_or(0, Text::len));
    Ok(())
}

fn hlen(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.hash(args[1])?.len());
    Ok(())
}

#[inline]
fn answer_pair(reply: &mut Reply, (field, value): (Text<'_>, Text<'_>), with_value: bool) {
    field.write_to(reply);
    if with_value {
        value.write_to(reply);
    }
}

fn hgetall(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let pairs = tx.hash(args[1])?.iter();
    reply.map(pairs.len());
    pairs.for_each(|pair| answer_pair(reply, pair, true));
    Ok(())
}

fn hkeys(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulks(tx.hash(args[1])?.iter().map(|(field, _)| field.bytes()));
    Ok(())
}

fn hvals(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulks(tx.hash(args[1])?.iter().map(|(_, value)| value.bytes()));
    Ok(())
}

fn hrandfield(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if args.len() == 2 {
        let hash = tx.hash(args[1])?;
        let pair = (!hash.is_empty()).then(|| hash.draw(&mut tx.rng()).1);
        reply.bulk_or_null(pair.map(|(field, _)| field.bytes()));
        return Ok(());
    }
    let (picks, with_values) = Picks::parse(args, "WITHVALUES")?;
    let (hash, is_nested) = (tx.hash(args[1])?, with_values && reply.is_resp3());
    let (len, mut rng) = (hash.len(), tx.rng());
    let count = picks.count(len)?;
    reply.array(count * if with_values && !is_nested { 2 } else { 1 });
    let write = |reply: &mut Reply, pair| {
        if is_nested {
            reply.array(2);
        }
        answer_pair(reply, pair, with_values);
    };
    // A draw passes over expired fields, so many draws could cost more than listing the others.
    if !hash.is_packed() && count <= len / 4 {
        return picks.answer_by_drawing(len, || hash.draw(&mut rng), reply, write);
    }
    picks.answer(rng, (|| hash.iter(), hash.is_slow_to_skip()), reply, write)
}

fn hscan(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (cursor, hash, mut with_values) = (scan::cursor(args, 2)?, tx.hash(args[1])?, true);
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
pub(super) fn set_all(hash: &mut Edit<'_, Hash>, pairs: &[[&[u8]; 2]]) -> usize {
    pairs.iter().for_each(|[field, _]| hash.notify_field("hset", field));
    pairs.iter().filter(|[field, value]| hash.set(hash.slot(field), Text::Bytes(value))).count()
}

#[inline]
fn set_from_args(tx: &mut Tx, args: Args<'_>) -> CommandResult<usize> {
    let (pairs, []) = args[2..].as_chunks() else { return Err(CommandError::arity(&args.name())) };
    Ok(tx.edit_fields(args[1], pairs.iter().map(|pair| pair[0]), |hash| set_all(hash, pairs))?)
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
    reply.flag(tx.edit_fields(args[1], [args[2]], |hash| {
        let slot = hash.slot(args[2]);
        let is_new = hash.value(&slot).is_none() && hash.set(slot, Text::Bytes(args[3]));
        if is_new {
            hash.notify_field("hset", args[2]);
        }
        is_new
    })?);
    Ok(())
}

fn hincrby(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const NOT_AN_INTEGER: CommandError = CommandError::Fixed("ERR hash value is not an integer");
    let step = args.int(3)?;
    tx.edit_fields(args[1], [args[2]], |hash| {
        let slot = hash.slot(args[2]);
        let old = hash.value(&slot).map_or(Some(0), Text::as_int).ok_or(NOT_AN_INTEGER)?;
        let total = old.checked_add(step).ok_or(CommandError::OVERFLOW)?;
        hash.update(slot, Text::Int(total));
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
    tx.edit_fields(args[1], [args[2]], |hash| {
        let slot = hash.slot(args[2]);
        let old = LongDouble::parse(&hash.value(&slot).unwrap_or(Text::Int(0)).bytes());
        let total = old.ok_or(NOT_A_FLOAT)?.checked_add(step)?.to_text();
        hash.update(slot, Text::Bytes(&total));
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
    reply.count(tx.edit_fields(args[1], args[2..].iter().copied(), |hash| {
        hash.count_named(&args[2..], |hash, field| delete(hash, hash.slot(field), field))
    })?);
    Ok(())
}

/// Reads `FIELDS numfields field...`, which must be all that follows the key.
pub(super) fn counted_fields<'a>(args: Args<'a>) -> CommandResult<&'a [&'a [u8]]> {
    const NO_FIELDS: &str = "ERR Mandatory argument FIELDS is missing or not at the right position";
    const BAD_COUNT: &str = "ERR Number of fields must be a positive integer";
    const MISCOUNT: &str = "ERR The `numfields` parameter must match the number of arguments";
    if !args.is(2, "FIELDS") {
        return Err(CommandError::Fixed(NO_FIELDS));
    }
    if args.at_least(3, 1, CommandError::Fixed(BAD_COUNT))? != args.len() - 4 {
        return Err(CommandError::Fixed(MISCOUNT));
    }
    Ok(&args.0[4..])
}

/// The error of a command that checks the type of its key before its arguments.
#[cold]
pub(super) fn unless_wrong_type(tx: &Tx, key: &[u8], error: CommandError) -> CommandError {
    let is_hash = tx.peek(key).is_none_or(|entry| entry.value().kind() == Kind::Hash);
    if is_hash { error } else { CommandError::WRONG_TYPE }
}

fn hgetdel(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let fields = counted_fields(args).map_err(|error| unless_wrong_type(tx, args[1], error))?;
    reply.array(fields.len());
    Ok(tx.edit_fields(args[1], fields.iter().copied(), |hash| {
        hash.count_named(fields, |hash, field| {
            let slot = hash.slot(field);
            Text::write_or_null(hash.value(&slot), reply);
            delete(hash, slot, field)
        });
    })?)
}
