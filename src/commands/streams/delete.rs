//! Deleting and acknowledging entries by id.

use super::ids;
use super::lookup::StreamEdit;
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandError::Fixed, CommandResult, DataCommand, flags::*,
};
use crate::resp::Reply;
use crate::store::Tx;
use crate::store::stream::{Id, References};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("xdel", xdel).arity(-3).key(Delete).flags(&[WRITE, FAST]).acl(Acl::STREAM)
        .doc("key id...", "Deletes entries."),
    DataCommand::new("xdelex", xdelex).arity(-5).key(Delete).flags(&[WRITE, FAST]).acl(Acl::STREAM)
        .doc("key [KEEPREF|DELREF|ACKED] IDS numids id...", "Deletes entries, minding the groups that need them."),
    DataCommand::new("xack", xack).arity(-4).key(Update).flags(&[WRITE, FAST]).acl(Acl::STREAM)
        .doc("key group id...", "Acknowledges pending entries."),
    DataCommand::new("xackdel", xackdel).arity(-6).key(UpdateDelete).flags(&[WRITE, FAST]).acl(Acl::STREAM)
        .doc("key group [KEEPREF|DELREF|ACKED] IDS numids id...", "Acknowledges pending entries and deletes them."),
];

/// What XDELEX and XACKDEL say of each id.
const NOT_FOUND: i64 = -1;
const DELETED: i64 = 1;
const STILL_NEEDED: i64 = 2;

fn xdel(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    tx.edit_as("xdel", args[1], |stream: &mut StreamEdit<'_>| {
        let ids = ids::all_exact(if stream.is_new() { &[] } else { &args[2..] })?;
        reply.count(ids.into_iter().filter(|&id| stream.delete(id)).count());
        Ok(())
    })?
}

fn xack(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    tx.notify_if_missing(args[1]);
    tx.edit(args[1], |stream: &mut StreamEdit<'_>| {
        reply.count(match stream.group(args[2]).map(|group| group.name().clone()) {
            Some(group) => stream.acknowledge(&group, &ids::all_exact(&args[3..])?),
            None => 0,
        });
        Ok(())
    })?
}

fn xdelex(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    tx.edit(args[1], |stream: &mut StreamEdit<'_>| {
        let (references, texts) = parse_options(args, 2)?;
        reply.array(texts.len());
        if stream.is_new() {
            texts.iter().for_each(|_| reply.int(NOT_FOUND));
            return Ok(());
        }
        for id in ids::all_exact(texts)? {
            reply.int(as_one_change(stream, |stream| delete(stream, id, references)));
        }
        Ok(())
    })?
}

fn xackdel(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    tx.notify_if_missing(args[1]);
    tx.edit(args[1], |stream: &mut StreamEdit<'_>| {
        let (references, texts) = parse_options(args, 3)?;
        reply.array(texts.len());
        let Some(group) = stream.group(args[2]).map(|group| group.name().clone()) else {
            texts.iter().for_each(|_| reply.int(NOT_FOUND));
            return Ok(());
        };
        for id in ids::all_exact(texts)? {
            reply.int(as_one_change(stream, |stream| match stream.acknowledge(&group, &[id]) {
                0 => NOT_FOUND,
                // One that was deleted while it was pending counts as deleted.
                _ => delete(stream, id, references).max(DELETED),
            }));
        }
        Ok(())
    })?
}

fn delete(stream: &mut StreamEdit<'_>, id: Id, references: References) -> i64 {
    match references {
        References::Respect if stream.is_referenced(id) => return STILL_NEEDED,
        References::Delete => stream.delete_references(id),
        _ => {}
    }
    if !stream.delete(id) {
        return NOT_FOUND;
    }
    stream.notify("xdel");
    DELETED
}

fn as_one_change(
    stream: &mut StreamEdit<'_>,
    work: impl FnOnce(&mut StreamEdit<'_>) -> i64,
) -> i64 {
    let before = stream.dirty_count();
    let outcome = work(stream);
    stream.set_dirty_count(stream.dirty_count().min(before + 1));
    outcome
}

fn parse_options<'a>(args: Args<'a>, from: usize) -> CommandResult<(References, &'a [&'a [u8]])> {
    const NOT_POSITIVE: CommandError = Fixed("ERR Number of IDs must be a positive integer");
    const TOO_FEW: CommandError =
        Fixed("ERR The `numids` parameter must match the number of arguments");
    let (mut at, mut references, mut texts) = (from, None, None);
    while at < args.len() {
        if args.is(at, "IDS") && at + 1 < args.len() {
            let count = args.at_least(at + 1, 1, NOT_POSITIVE)?;
            texts = Some(args.0[at + 2..].get(..count).ok_or(TOO_FEW)?);
            at += 2 + count;
        } else {
            let chosen = ids::references(&args.keyword(at)).filter(|_| references.is_none());
            references = Some(chosen.ok_or(CommandError::SYNTAX)?);
            at += 1;
        }
    }
    Ok((references.unwrap_or_default(), texts.ok_or(Fixed("ERR IDS option is required"))?))
}
