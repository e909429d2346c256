//! Commands about keys of any type, and about whole databases.

use super::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, EveryKey, Keys, flags::*,
};
use crate::resp::Reply;
use crate::store::{Effects, EventClass, Tx, Usage, Value};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("del", del).arity(-2).keys(Keys::ALL, &[Remove]).flags(&[WRITE]).acl(Acl::KEYSPACE)
        .doc("key...", "Deletes keys."),
    DataCommand::new("unlink", del).arity(-2).keys(Keys::ALL, &[Remove]).flags(&[WRITE, FAST]).acl(Acl::KEYSPACE)
        .doc("key...", "The same as DEL, which also frees large values in the background."),
    DataCommand::new("exists", exists).arity(-2).keys(Keys::ALL, &[Inspect]).flags(&[READONLY, FAST]).acl(Acl::KEYSPACE)
        .doc("key...", "Counts the keys that exist."),
    DataCommand::new("touch", touch).arity(-2).keys(Keys::ALL, &[Inspect]).flags(&[READONLY, FAST]).acl(Acl::KEYSPACE)
        .doc("key...", "Marks keys as just used, and counts those that exist."),
    DataCommand::new("type", type_of).arity(2).key(Inspect).flags(&[READONLY, FAST]).acl(Acl::KEYSPACE)
        .doc("key", "Names the type of a key's value."),
    DataCommand::new("object|encoding", encoding).arity(3).keys(Keys::SECOND, &[Inspect]).flags(&[READONLY]).acl(Acl::KEYSPACE)
        .doc("key", "Names the form in which a value is stored."),
    DataCommand::new("object|refcount", refcount).arity(3).keys(Keys::SECOND, &[Inspect]).flags(&[READONLY]).acl(Acl::KEYSPACE)
        .doc("key", "Gives 1 for a key that exists, since values are never shared."),
    DataCommand::new("object|idletime", idle_time).arity(3).keys(Keys::SECOND, &[Inspect]).flags(&[READONLY]).acl(Acl::KEYSPACE)
        .doc("key", "Gives the seconds since a key was last used, unless the policy is LFU."),
    DataCommand::new("object|freq", frequency).arity(3).keys(Keys::SECOND, &[Inspect]).flags(&[READONLY]).acl(Acl::KEYSPACE)
        .doc("key", "Gives a key's frequency of use, from 0 to 255, if the policy is LFU."),
    DataCommand::new("rename", rename).arity(3).keys(Keys::FIRST_TWO, &[Take, Overwrite]).flags(&[WRITE]).acl(Acl::KEYSPACE)
        .doc("key newkey", "Renames a key, replacing any of the new name."),
    DataCommand::new("renamenx", renamenx).arity(3).keys(Keys::FIRST_TWO, &[Take, Create]).flags(&[WRITE, FAST]).acl(Acl::KEYSPACE)
        .doc("key newkey", "Renames a key if the new name is free."),
    DataCommand::new("copy", copy).arity(-3).keys(Keys::FIRST_TWO, &[Read, Overwrite]).flags(&[WRITE, DENY_OOM]).acl(Acl::KEYSPACE)
        .doc("source destination [DB db] [REPLACE]", "Copies a value and its expiry time."),
    DataCommand::new("move", move_key).arity(3).key(ReadUpdate).flags(&[WRITE, FAST]).acl(Acl::KEYSPACE)
        .doc("key db", "Moves a key to another database."),
    DataCommand::new("dbsize", dbsize).arity(1).flags(&[READONLY, FAST]).acl(Acl::KEYSPACE)
        .doc("", "Counts the keys of the database."),
    DataCommand::new("flushdb", flushdb).flags(&[WRITE, AUDITED]).acl(Acl::KEYSPACE).acl(Acl::DANGEROUS).every_key(EveryKey::Write)
        .doc("[ASYNC|SYNC]", "Deletes every key of the database."),
    DataCommand::new("flushall", flushall).flags(&[WRITE, AUDITED]).acl(Acl::KEYSPACE).acl(Acl::DANGEROUS).every_key(EveryKey::Write)
        .doc("[ASYNC|SYNC]", "Deletes every key of every database."),
    DataCommand::new("swapdb", swapdb).arity(3).flags(&[WRITE, FAST, AUDITED]).acl(Acl::KEYSPACE).acl(Acl::DANGEROUS).every_key(EveryKey::ReadAndWrite)
        .doc("db db", "Exchanges two databases."),
];

const SAME_OBJECT: CommandError =
    CommandError::Fixed("ERR source and destination objects are the same");

/// Stores a value that `command` computed from `sources`, or deletes `key` if there is none.
/// The command is its own effect, so every server must have it and get the same result.
/// `event` is raised in the class of the value's type.
pub(super) fn store_computed(
    tx: &mut Tx,
    event: &str,
    key: &[u8],
    value: Option<Value>,
    sources: &[&[u8]],
    command: &[&[u8]],
) {
    store_computed_with(tx, event, key, value, sources, |_, effects| effects.command(command));
}

/// The same with other effects, which may read `sources`.
pub(super) fn store_computed_with(
    tx: &mut Tx,
    event: &str,
    key: &[u8],
    value: Option<Value>,
    sources: &[&[u8]],
    describe: impl FnOnce(&Value, &mut Effects),
) {
    let Some(value) = value else {
        tx.delete(key);
        return;
    };
    // A source that has expired must be gone before the command is replayed.
    for source in sources {
        if tx.peek(source).is_none() {
            tx.delete(source);
        }
    }
    let (db, kind) = (tx.selected(), value.as_ref().kind());
    match tx.put(db, key, value, None, describe) {
        None => tx.notify(EventClass::NEW, "new", key),
        old => tx.notify_overwrite(db, key, old, kind),
    }
    tx.notify(kind.event_class(), event, key);
}

fn del(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(args[1..].iter().filter(|key| tx.delete(key)).count());
    Ok(())
}

fn exists(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(args[1..].iter().filter_map(|key| tx.inspect(key)).count());
    Ok(())
}

fn type_of(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.status(tx.inspect(args[1]).map_or("none", |entry| entry.value().kind().name()));
    Ok(())
}

fn encoding(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.bulk_or_null(tx.inspect_silently(args[2]).map(|entry| entry.value().encoding()));
    Ok(())
}

fn refcount(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    match tx.inspect_silently(args[2]) {
        Some(_) => reply.int(1),
        None => reply.null(),
    }
    Ok(())
}

fn touch(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(args[1..].iter().filter(|key| tx.touch(key)).count());
    Ok(())
}

fn idle_time(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    match tx.inspect_silently(args[2]).map(|entry| tx.usage_of(entry)) {
        Some(Usage::IdleSeconds(seconds)) => reply.int(seconds as i64),
        Some(_) => return Err(untracked("is selected, idle time")),
        None => reply.null(),
    }
    Ok(())
}

fn frequency(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    match tx.inspect_silently(args[2]).map(|entry| tx.usage_of(entry)) {
        Some(Usage::Frequency(frequency)) => reply.int(frequency.into()),
        Some(_) => return Err(untracked("is not selected, access frequency")),
        None => reply.null(),
    }
    Ok(())
}

fn untracked(what: &str) -> CommandError {
    CommandError::new(format!(
        "ERR An LFU maxmemory policy {what} not tracked. Please note that when switching between \
         policies at runtime LRU and LFU data will take some time to adjust."
    ))
}

fn rename(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    tx.peek(args[1]).ok_or(CommandError::NO_SUCH_KEY)?;
    tx.rename(args[1], args[2]);
    reply.ok();
    Ok(())
}

fn renamenx(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    tx.peek(args[1]).ok_or(CommandError::NO_SUCH_KEY)?;
    let is_free = tx.peek(args[2]).is_none();
    if is_free {
        tx.rename(args[1], args[2]);
    }
    reply.flag(is_free);
    Ok(())
}

fn copy(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (mut options, mut db, mut replace) = (args.options(3), tx.selected(), false);
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"REPLACE" => replace = true,
            b"DB" => db = args.db(options.position()?, tx.dbs().len())?,
            _ => return Err(CommandError::SYNTAX),
        }
    }
    if db == tx.selected() && args[1] == args[2] {
        return Err(SAME_OBJECT);
    }
    let source = tx.entry(args[1]).filter(|_| replace || tx.peek_in(db, args[2]).is_none());
    reply.flag(source.is_some());
    if let Some(source) = source {
        let (value, kind) = (source.value().to_value(), source.value().kind());
        let old = tx.put(db, args[2], value, source.expiry(), |_, effects| effects.command(&args));
        tx.notify_arrival(db, "copy_to", args[2], old, kind);
        tx.set_usage(db, args[2], None);
    }
    Ok(())
}

fn move_key(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let db = args.db(2, tx.dbs().len())?;
    if db == tx.selected() {
        return Err(SAME_OBJECT);
    }
    let movable = tx.peek(args[1]).is_some() && tx.peek_in(db, args[1]).is_none();
    if movable {
        tx.move_to(args[1], db);
    }
    reply.flag(movable);
    Ok(())
}

fn dbsize(tx: &mut Tx, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.dbs()[tx.selected()].len());
    Ok(())
}

fn flush(
    tx: &mut Tx,
    args: Args<'_>,
    reply: &mut Reply,
    dbs: std::ops::Range<usize>,
) -> CommandResult {
    if args.len() > 2 || args.len() == 2 && !args.is(1, "ASYNC") && !args.is(1, "SYNC") {
        return Err(CommandError::SYNTAX);
    }
    dbs.for_each(|db| tx.flush(db));
    reply.ok();
    Ok(())
}

fn flushdb(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    flush(tx, args, reply, tx.selected()..tx.selected() + 1)
}

fn flushall(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    flush(tx, args, reply, 0..tx.dbs().len())
}

fn swapdb(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    for (at, invalid) in [(1, "ERR invalid first DB index"), (2, "ERR invalid second DB index")] {
        args.int(at)
            .ok()
            .and_then(|db| i32::try_from(db).ok())
            .ok_or(CommandError::Fixed(invalid))?;
    }
    tx.swap(args.db(1, tx.dbs().len())?, args.db(2, tx.dbs().len())?);
    reply.ok();
    Ok(())
}
