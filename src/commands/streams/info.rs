//! XPENDING and XINFO.

use super::ids;
use super::lookup::{bad_subcommand, find_group, no_group};
use super::records::{count_or_all, write_record, write_records};
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Keys, flags::*,
};
use crate::resp::Reply;
use crate::store::stream::{Delivery, Group, Id, Stream};
use crate::store::{Collection, Millis, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("xpending", xpending).arity(-3).key(Read).flags(&[READONLY]).acl(Acl::STREAM)
        .doc("key group [[IDLE min-idle-time] start-id end-id count [consumer]]", "Sums up or lists a group's pending entries."),
    DataCommand::new("xinfo|stream", stream).arity(-3).keys(Keys::SECOND, &[Read]).flags(&[READONLY]).acl(Acl::STREAM)
        .doc("key [FULL [COUNT count]]", "Describes a stream."),
    DataCommand::new("xinfo|groups", groups).arity(3).keys(Keys::SECOND, &[Read]).flags(&[READONLY]).acl(Acl::STREAM)
        .doc("key", "Describes the groups of a stream."),
    DataCommand::new("xinfo|consumers", consumers).arity(4).keys(Keys::SECOND, &[Read]).flags(&[READONLY]).acl(Acl::STREAM)
        .doc("key group", "Describes the consumers of a group."),
];

/// How many entries XINFO STREAM FULL lists, unless COUNT says otherwise.
const DEFAULT_COUNT: i64 = 10;

fn xpending(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if args.len() == 3 {
        sum_up_pending(find_group(tx.get(args[1])?, args[1], args[2])?, reply);
        return Ok(());
    }
    if !(6..=9).contains(&args.len()) {
        return Err(CommandError::SYNTAX);
    }
    let (min_idle, at) = if args.is(3, "IDLE") { (args.int(4)?, 5) } else { (0, 3) };
    let count = args.get(at + 2).ok_or(CommandError::SYNTAX).and_then(|_| args.int(at + 2))?;
    let ids = ids::range(args[at], args[at + 1])?;
    let (group, now) = (find_group(tx.get(args[1])?, args[1], args[2])?, tx.now());
    let mut list = |found: &mut dyn Iterator<Item = (Id, &Delivery)>| {
        let (pending, mut len) = (reply.pending_len(), 0);
        let idle = found.filter(|(_, delivery)| delivery.is_idle_for(min_idle, now));
        for (id, delivery) in idle.take(count.max(0) as usize) {
            let idle = if delivery.owner.is_some() { delivery.idle(now) } else { -1 };
            write_delivery(reply, id, delivery, idle);
            len += 1;
        }
        reply.finish(pending, Reply::array, len);
    };
    match args.get(at + 3).map(|name| group.consumers().get(*name)) {
        None if !ids.is_empty() => list(&mut group.pending(ids)),
        Some(Some(consumer)) if !ids.is_empty() => list(&mut group.pending_of(consumer, ids)),
        _ => reply.array(0),
    }
    Ok(())
}

fn sum_up_pending(group: &Group, reply: &mut Reply) {
    let ids = || group.pending(Id::ALL).map(|(id, _)| id.to_text());
    reply.array(4);
    reply.count(group.pending_count());
    reply.bulk_or_null(ids().next());
    reply.bulk_or_null(ids().next_back());
    if group.pending_count() == 0 {
        return reply.null_array();
    }
    let busy = group.consumers().iter().filter(|(_, consumer)| !consumer.pending().is_empty());
    reply.array(busy.clone().count());
    for (name, consumer) in busy {
        reply.array(2);
        reply.bulk(name);
        reply.bulk_int(consumer.pending().len() as i64);
    }
}

fn write_delivery(reply: &mut Reply, id: Id, delivery: &Delivery, time: Millis) {
    reply.array(4);
    reply.bulk(id.to_text());
    reply.bulk(delivery.owner.as_deref().unwrap_or_default());
    reply.int(time);
    reply.int(delivery.count);
}

fn stream(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let stream = existing(tx, args[2])?;
    let full_count = match args.len() {
        3 => None,
        4 if args.is(3, "FULL") => Some(DEFAULT_COUNT),
        6 if args.is(3, "FULL") && args.is(4, "COUNT") => Some(args.int(5)?),
        _ => return Err(bad_subcommand("XINFO", args[1])),
    };
    let (history, sent, retention) = (stream.history(), stream.idempotency(), stream.retention());
    let (producers, records) = sent.map_or((0, 0), |sent| sent.tracked(tx.now()));
    reply.map(if full_count.is_some() { 15 } else { 16 });
    field(reply, "length").count(stream.len());
    field(reply, "radix-tree-keys").count(stream.blocks().len());
    field(reply, "radix-tree-nodes").count(stream.blocks().len() + 1);
    field(reply, "last-generated-id").bulk(history.last_id.to_text());
    field(reply, "max-deleted-entry-id").bulk(history.max_deleted.to_text());
    field(reply, "entries-added").int(history.entries_added as i64);
    field(reply, "recorded-first-entry-id").bulk(stream.first_id().to_text());
    field(reply, "idmp-duration").int(retention.seconds as i64);
    field(reply, "idmp-maxsize").count(retention.max_records);
    field(reply, "pids-tracked").count(producers);
    field(reply, "iids-tracked").count(records);
    field(reply, "iids-added").int(sent.map_or(0, |sent| sent.added as i64));
    field(reply, "iids-duplicates").int(sent.map_or(0, |sent| sent.duplicates as i64));
    if let Some(count) = full_count {
        let count = count_or_all(if count < 0 { DEFAULT_COUNT } else { count });
        write_records(field(reply, "entries"), stream.range(Id::ALL).take(count));
        field(reply, "groups").array(stream.groups().len());
        stream.groups().values().for_each(|group| write_full_group(reply, stream, group, count));
        return Ok(());
    }
    field(reply, "groups").count(stream.groups().len());
    for (name, record) in [("first-entry", stream.first()), ("last-entry", stream.last())] {
        match record {
            Some(record) => write_record(field(reply, name), record, 0),
            None => field(reply, name).null(),
        }
    }
    Ok(())
}

fn write_full_group(reply: &mut Reply, stream: &Stream, group: &Group, count: usize) {
    reply.map(8);
    field(reply, "name").bulk(group.name());
    write_progress(reply, stream, group);
    field(reply, "pel-count").count(group.pending_count());
    field(reply, "nacked-count").count(group.released_count());
    field(reply, "pending").array(group.pending_count().min(count));
    for (id, delivery) in group.pending(Id::ALL).take(count) {
        write_delivery(reply, id, delivery, delivery.time);
    }
    field(reply, "consumers").array(group.consumers().len());
    for (name, consumer) in group.consumers() {
        reply.map(5);
        field(reply, "name").bulk(name);
        field(reply, "seen-time").int(consumer.seen_time);
        field(reply, "active-time").int(consumer.active_time);
        field(reply, "pel-count").count(consumer.pending().len());
        field(reply, "pending").array(consumer.pending().len().min(count));
        for (id, delivery) in group.pending_of(consumer, Id::ALL).take(count) {
            reply.array(3);
            reply.bulk(id.to_text());
            reply.int(delivery.time);
            reply.int(delivery.count);
        }
    }
}

fn write_progress(reply: &mut Reply, stream: &Stream, group: &Group) {
    field(reply, "last-delivered-id").bulk(group.position.last_id.to_text());
    let read = group.position.entries_read.map(|read| read as i64);
    for (name, value) in [("entries-read", read), ("lag", stream.lag(group.position))] {
        match value {
            Some(value) => field(reply, name).int(value),
            None => field(reply, name).null(),
        }
    }
}

fn groups(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let stream = existing(tx, args[2])?;
    reply.array(stream.groups().len());
    for (name, group) in stream.groups() {
        reply.map(6);
        field(reply, "name").bulk(name);
        field(reply, "consumers").count(group.consumers().len());
        field(reply, "pending").count(group.pending_count());
        write_progress(reply, stream, group);
    }
    Ok(())
}

fn consumers(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let group = existing(tx, args[2])?.group(args[3]).ok_or_else(|| no_group(args[2], args[3]))?;
    let since = |time: Millis| tx.now().saturating_sub(time).max(0);
    reply.array(group.consumers().len());
    for (name, consumer) in group.consumers() {
        let active = consumer.active_time;
        reply.map(4);
        field(reply, "name").bulk(name);
        field(reply, "pending").count(consumer.pending().len());
        field(reply, "idle").int(since(consumer.seen_time));
        field(reply, "inactive").int(if active == -1 { -1 } else { since(active) });
    }
    Ok(())
}

fn existing<'a>(tx: &'a Tx, key: &[u8]) -> CommandResult<&'a Stream> {
    tx.get(key)?.ok_or(CommandError::NO_SUCH_KEY)
}

/// Writes the name of a map's field, for the caller to write its value.
fn field<'a>(reply: &'a mut Reply, name: &str) -> &'a mut Reply {
    reply.bulk(name);
    reply
}
