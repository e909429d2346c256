//! Moving pending entries between consumers.

use super::ids::{self, Ids};
use super::lookup::{StreamEdit, find_group};
use super::records::write_record;
use crate::commands::replay::is_replay;
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandError::Fixed, CommandResult, DataCommand, flags::*,
};
use crate::resp::{Reply, number::parse_int};
use crate::store::stream::{Delivery, Id, Name, Position};
use crate::store::{Millis, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("xclaim", xclaim).arity(-6).key(Update).flags(&[WRITE, FAST]).acl(Acl::STREAM)
        .doc("key group consumer min-idle-time id... [IDLE idle-ms] [TIME delivery-time] [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID id]",
             "Gives pending entries to another consumer."),
    DataCommand::new("xautoclaim", xautoclaim).arity(-6).key(Delete).flags(&[WRITE, FAST]).acl(Acl::STREAM)
        .doc("key group consumer min-idle-time start-id [COUNT count] [JUSTID]", "Finds idle pending entries and gives them to a consumer."),
    DataCommand::new("xnack", xnack).arity(-7).key(Update).flags(&[WRITE, FAST]).acl(Acl::STREAM)
        .doc("key group (SILENT|FAIL|FATAL) IDS numids id... [RETRYCOUNT count] [FORCE]", "Releases pending entries for any consumer to claim."),
];

/// XAUTOCLAIM looks at this many pending entries for each that it is asked for.
const ATTEMPTS_PER_CLAIM: usize = 10;

/// What XCLAIM and XAUTOCLAIM do with each id.
struct Claim {
    group: Name,
    consumer: Name,
    now: Millis,
    min_idle: Millis,
    time: Millis,
    count: Option<i64>,
    force: bool,
    just_id: bool,
}

enum Outcome {
    Claimed,
    Skipped,
    /// The entry is gone, so it has stopped being pending.
    Deleted,
}

impl Claim {
    fn new(stream: &mut StreamEdit<'_>, args: Args<'_>, now: Millis) -> CommandResult<Self> {
        let group = find_group(Some(stream), args[1], args[2])?.name().clone();
        let consumer = stream.ensure_consumer(&group, args[3], now);
        let (min_idle, count, force, just_id) = Default::default();
        Ok(Self { group, consumer, now, min_idle, time: now, count, force, just_id })
    }

    /// Writes the entry if it is claimed.
    fn take(&self, stream: &mut StreamEdit<'_>, id: Id, reply: &mut Reply) -> Outcome {
        let Some(record) = stream.get(id) else {
            stream.acknowledge(&self.group, &[id]);
            return Outcome::Deleted;
        };
        let count = match stream.groups()[&self.group].delivery(id) {
            Some(old) if old.is_idle_for(self.min_idle, self.now) => old.count,
            None if self.force => 1,
            _ => return Outcome::Skipped,
        };
        if self.just_id {
            reply.bulk(id.to_text());
        } else {
            write_record(reply, record, 0);
        }
        let count = self.count.unwrap_or(count.saturating_add((!self.just_id).into()));
        let delivery = Delivery { owner: Some(self.consumer.clone()), time: self.time, count };
        stream.deliver(&self.group, &[id], &delivery);
        Outcome::Claimed
    }
}

fn xclaim(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (now, is_replay) = (tx.now(), is_replay(tx));
    tx.notify_if_missing(args[1]);
    tx.edit(args[1], |stream: &mut StreamEdit<'_>| {
        let mut claim = Claim::new(stream, args, now)?;
        claim.min_idle = int(args[4], "min-idle-time", "XCLAIM")?;
        let ids: Ids = args[5..].iter().map_while(|text| ids::exact(text).ok()).collect();
        let (mut options, mut last_id) = (args.options(5 + ids.len()), Id::MIN);
        while let Some(word) = options.keyword() {
            match (&word[..], options.rest().len()) {
                (b"FORCE", _) => claim.force = true,
                (b"JUSTID", _) => claim.just_id = true,
                (b"IDLE", 1..) => {
                    claim.time =
                        now.saturating_sub(int(options.value()?, "IDLE option", "XCLAIM")?);
                }
                (b"TIME", 1..) => claim.time = int(options.value()?, "TIME option", "XCLAIM")?,
                (b"RETRYCOUNT", 1..) => {
                    let count = int(options.value()?, "RETRYCOUNT option", "XCLAIM")?;
                    claim.count = (count >= 0).then_some(count);
                }
                (b"LASTID", 1..) => last_id = ids::exact(options.value()?)?,
                _ => return Err(unrecognized("XCLAIM", options.last())),
            }
        }
        if claim.time < 0 || claim.time > now && !is_replay {
            claim.time = now;
        }
        let position = stream.groups()[&claim.group].position;
        if last_id > position.last_id {
            stream.move_group(&claim.group, Position { last_id, ..position });
        }
        let (pending, before) = (reply.pending_len(), stream.dirty_count());
        let outcomes = ids.into_iter().map(|id| claim.take(stream, id, reply));
        let claimed = outcomes.filter(|outcome| matches!(outcome, Outcome::Claimed)).count();
        reply.finish(pending, Reply::array, claimed);
        stream.count_changes(usize::from(
            last_id > position.last_id && stream.dirty_count() == before,
        ));
        stream.see_consumer(&claim.group, &claim.consumer, now, claimed > 0);
        Ok(())
    })?
}

fn xautoclaim(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const BAD_COUNT: CommandError = Fixed("ERR COUNT must be > 0");
    const MAX_COUNT: usize = i64::MAX as usize / 16;
    tx.notify_if_missing(args[1]);
    let (min_idle, start) = (int(args[4], "min-idle-time", "XAUTOCLAIM")?, ids::start(args[5])?);
    let (mut options, mut count, mut just_id, now) = (args.options(6), 100, false, tx.now());
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"COUNT" => count = args.at_least(options.position()?, 1, BAD_COUNT)?,
            b"JUSTID" => just_id = true,
            _ => return Err(CommandError::SYNTAX),
        }
        if count > MAX_COUNT {
            return Err(BAD_COUNT);
        }
    }
    tx.edit(args[1], |stream: &mut StreamEdit<'_>| {
        let claim = Claim { min_idle, just_id, ..Claim::new(stream, args, now)? };
        // The cursor comes first in the reply, so the entries are chosen before any is written.
        let (mut chosen, mut cursor) = (Ids::new(), Id::MIN);
        let pending = stream.groups()[&claim.group].pending(start..=Id::MAX);
        for (attempts, (id, delivery)) in pending.enumerate() {
            if chosen.len() == count || attempts == count * ATTEMPTS_PER_CLAIM {
                cursor = id;
                break;
            }
            if delivery.is_idle_for(min_idle, now) || stream.get(id).is_none() {
                chosen.push(id);
            }
        }
        reply.array(3);
        reply.bulk(cursor.to_text());
        let (pending, mut deleted) = (reply.pending_len(), chosen.clone());
        deleted.retain(|id| matches!(claim.take(stream, *id, reply), Outcome::Deleted));
        reply.finish(pending, Reply::array, chosen.len() - deleted.len());
        reply.bulks(deleted.iter().map(|id| id.to_text()));
        stream.see_consumer(&claim.group, &claim.consumer, now, chosen.len() > deleted.len());
        Ok(())
    })?
}

fn xnack(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const NOT_POSITIVE: CommandError = Fixed("ERR numids must be a positive integer");
    const TOO_FEW: CommandError = Fixed("ERR number of IDs doesn't match numids");
    tx.edit(args[1], |stream: &mut StreamEdit<'_>| {
        let group = find_group(Some(stream), args[1], args[2])?.name().clone();
        let recount: fn(i64) -> i64 = match &args.keyword(3)[..] {
            b"SILENT" => |count| (count - 1).max(0),
            b"FAIL" => |count| count,
            b"FATAL" => |_| i64::MAX,
            _ => return Err(Fixed("ERR mode must be SILENT, FAIL, or FATAL")),
        };
        let (mut options, mut texts, mut count, mut force) = (args.options(4), None, None, false);
        while let Some(word) = options.keyword() {
            match (&word[..], options.rest().len()) {
                (b"IDS", 1..) => {
                    let at = options.position()?;
                    let len = args.at_least(at, 1, NOT_POSITIVE)?;
                    i32::try_from(len).map_err(|_| NOT_POSITIVE)?;
                    texts = Some(options.rest().get(..len).ok_or(TOO_FEW)?);
                    options = args.options(at + 1 + len);
                }
                (b"RETRYCOUNT", 1..) => match options.int()? {
                    ..0 => return Err(Fixed("ERR Invalid RETRYCOUNT value, must be >= 0")),
                    given => count = Some(given),
                },
                (b"FORCE", _) => force = true,
                _ => return Err(unrecognized("XNACK", options.last())),
            }
        }
        let mut released = 0;
        for id in ids::all_exact(texts.ok_or(Fixed("ERR syntax error, expected IDS keyword"))?)? {
            let old = match stream.groups()[&group].delivery(id) {
                Some(delivery) => delivery.count,
                None if force && stream.get(id).is_some() => 0,
                None => continue,
            };
            stream.deliver(&group, &[id], &Delivery::released(count.unwrap_or(recount(old))));
            released += 1;
        }
        reply.count(released);
        Ok(())
    })?
}

fn int(text: &[u8], what: &str, command: &str) -> CommandResult<i64> {
    let invalid = || CommandError::new(format!("ERR Invalid {what} argument for {command}"));
    parse_int(text).ok_or_else(invalid)
}

fn unrecognized(command: &str, option: &[u8]) -> CommandError {
    CommandError::join(&[b"ERR Unrecognized ", command.as_bytes(), b" option '", option, b"'"])
}
