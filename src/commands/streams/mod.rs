//! Stream commands.

mod add;
mod claim;
mod delete;
mod groups;
mod ids;
mod info;
mod read;

use super::{CommandError, CommandResult, DataCommand, Keys, flags::*};
use crate::resp::Reply;
use crate::store::stream::{Group, Record, Stream};
use crate::store::{Edit, ExpiryMode, Tx};

const SECOND: Keys = Keys::range(2, 2);

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("xadd", add::xadd).arity(-5).keys(Keys::FIRST).flags(&[WRITE, DENY_OOM, FAST])
        .doc("key [NOMKSTREAM] [KEEPREF|DELREF|ACKED] [IDMPAUTO producer|IDMP producer message] \
              [(MAXLEN [=|~] max-entries|MINID [=|~] id) [LIMIT limit]] (*|new-id) (field value)...",
             "Appends an entry to a stream, and may trim it."),
    DataCommand::new("xtrim", add::xtrim).arity(-4).keys(Keys::FIRST).flags(&[WRITE])
        .doc("key (MAXLEN [=|~] max-entries|MINID [=|~] id) [LIMIT limit] [KEEPREF|DELREF|ACKED]",
             "Removes the oldest entries of a stream."),
    DataCommand::new("xsetid", add::xsetid).arity(-3).keys(Keys::FIRST).flags(&[WRITE, DENY_OOM, FAST])
        .doc("key new-id [ENTRIESADDED entries-added] [MAXDELETEDID id]", "Sets a stream's last id and counters."),
    DataCommand::new("xcfgset", add::xcfgset).arity(-2).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key [IDMP-DURATION duration] [IDMP-MAXSIZE count]", "Sets how long and how many idempotent appends are remembered."),
    DataCommand::new("xidmprecord", add::xidmprecord).arity(5).keys(Keys::FIRST).flags(&[WRITE, DENY_OOM, FAST])
        .doc("key producer message id", "Records an entry as an idempotent append."),
    DataCommand::new("xdel", delete::xdel).arity(-3).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key id...", "Deletes entries."),
    DataCommand::new("xdelex", delete::xdelex).arity(-5).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key [KEEPREF|DELREF|ACKED] IDS numids id...", "Deletes entries, minding the groups that need them."),
    DataCommand::new("xack", delete::xack).arity(-4).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key group id...", "Acknowledges pending entries."),
    DataCommand::new("xackdel", delete::xackdel).arity(-6).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key group [KEEPREF|DELREF|ACKED] IDS numids id...", "Acknowledges pending entries and deletes them."),
    DataCommand::new("xlen", read::xlen).arity(2).keys(Keys::FIRST).flags(&[READONLY, FAST])
        .doc("key", "Counts the entries of a stream."),
    DataCommand::new("xrange", read::xrange).arity(-4).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key start-id end-id [COUNT count]", "Gives the entries within a range of ids."),
    DataCommand::new("xrevrange", read::xrevrange).arity(-4).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key end-id start-id [COUNT count]", "Gives the entries within a range of ids, last first."),
    DataCommand::new("xread", read::xread).arity(-4).keys(Keys::Custom(read::keys)).flags(&[READONLY, BLOCKING])
        .doc("[COUNT count] [BLOCK timeout-ms] STREAMS key... after-id...", "Gives the entries after an id, and may wait for some."),
    DataCommand::new("xreadgroup", read::xreadgroup).arity(-7).keys(Keys::Custom(read::keys)).flags(&[WRITE, BLOCKING])
        .doc("GROUP group consumer [COUNT count] [BLOCK timeout-ms] [CLAIM min-idle-time] [NOACK] STREAMS key... unread-id...",
             "Hands entries to a consumer of a group, and may wait for some."),
    DataCommand::new("xclaim", claim::xclaim).arity(-6).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key group consumer min-idle-time id... [IDLE idle-ms] [TIME delivery-time] [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID id]",
             "Gives pending entries to another consumer."),
    DataCommand::new("xautoclaim", claim::xautoclaim).arity(-6).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key group consumer min-idle-time start-id [COUNT count] [JUSTID]", "Finds idle pending entries and gives them to a consumer."),
    DataCommand::new("xnack", claim::xnack).arity(-7).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key group (SILENT|FAIL|FATAL) IDS numids id... [RETRYCOUNT count] [FORCE]", "Releases pending entries for any consumer to claim."),
    DataCommand::new("xpending", info::xpending).arity(-3).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key group [[IDLE min-idle-time] start-id end-id count [consumer]]", "Sums up or lists a group's pending entries."),
    DataCommand::new("xgroup|create", groups::create).arity(-5).keys(SECOND).flags(&[WRITE, DENY_OOM])
        .doc("key group (id|$) [MKSTREAM] [ENTRIESREAD entries-read]", "Creates a consumer group."),
    DataCommand::new("xgroup|setid", groups::setid).arity(-5).keys(SECOND).flags(&[WRITE])
        .doc("key group (id|$) [ENTRIESREAD entries-read]", "Sets how far a group has read."),
    DataCommand::new("xgroup|destroy", groups::destroy).arity(4).keys(SECOND).flags(&[WRITE])
        .doc("key group", "Deletes a consumer group."),
    DataCommand::new("xgroup|createconsumer", groups::createconsumer).arity(5).keys(SECOND).flags(&[WRITE, DENY_OOM])
        .doc("key group consumer", "Adds a consumer to a group."),
    DataCommand::new("xgroup|delconsumer", groups::delconsumer).arity(5).keys(SECOND).flags(&[WRITE])
        .doc("key group consumer", "Deletes a consumer with its pending entries."),
    DataCommand::new("xinfo|stream", info::stream).arity(-3).keys(SECOND).flags(&[READONLY])
        .doc("key [FULL [COUNT count]]", "Describes a stream."),
    DataCommand::new("xinfo|groups", info::groups).arity(3).keys(SECOND).flags(&[READONLY])
        .doc("key", "Describes the groups of a stream."),
    DataCommand::new("xinfo|consumers", info::consumers).arity(4).keys(SECOND).flags(&[READONLY])
        .doc("key group", "Describes the consumers of a group."),
];

type StreamEdit<'a> = Edit<'a, Stream>;

/// Whether the command comes from the log or a primary, where it has been checked and has run.
fn is_replay(tx: &Tx) -> bool {
    tx.expiry_mode() == ExpiryMode::Ignore
}

fn find_group<'a>(stream: Option<&'a Stream>, key: &[u8], name: &[u8]) -> CommandResult<&'a Group> {
    stream.and_then(|stream| stream.group(name)).ok_or_else(|| no_key_or_group(key, name, ""))
}

fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> CommandError {
    let (start, middle) = (b"NOGROUP No such key '", b"' or consumer group '");
    CommandError::join(&[start, key, middle, group, b"'", context.as_bytes()])
}

fn no_group(key: &[u8], group: &[u8]) -> CommandError {
    CommandError::join(&[
        b"NOGROUP No such consumer group '",
        group,
        b"' for key name '",
        key,
        b"'",
    ])
}

fn bad_subcommand(container: &str, name: &[u8]) -> CommandError {
    let start = b"ERR unknown subcommand or wrong number of arguments for '";
    CommandError::join(&[start, name, b"'. Try ", container.as_bytes(), b" HELP."])
}

/// Writes an entry as an array, which the caller ends with `extra` more items.
#[inline]
fn write_record(reply: &mut Reply, record: Record<'_>, extra: usize) {
    let pairs = record.pairs();
    reply.array(2 + extra);
    reply.bulk(record.id.spell());
    reply.array(pairs.len() * 2);
    for (field, value) in pairs {
        reply.bulk(field.bytes());
        reply.bulk(value.bytes());
    }
}

fn write_records<'a>(reply: &mut Reply, records: impl Iterator<Item = Record<'a>>) {
    let pending = reply.pending_len();
    let count = records.map(|record| write_record(reply, record, 0)).count();
    reply.finish(pending, Reply::array, count);
}

/// A COUNT for which 0 or less means all.
fn count_or_all(count: i64) -> usize {
    if count > 0 { count as usize } else { usize::MAX }
}
