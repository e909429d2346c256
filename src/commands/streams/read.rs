//! Reading entries: by range, after an id, and as a consumer of a group.

use smallvec::SmallVec;

use super::ids::{self, Ids};
use super::lookup::{StreamEdit, no_key_or_group};
use super::records::{count_or_all, write_record, write_records};
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandError::Fixed, CommandResult, CustomKeys,
    DataCommand, KeySpec, Keys, Search, Wait, flags::*,
};
use crate::resp::{PackedRequests, PendingLen, Reply, number::parse_int};
use crate::store::stream::{Delivery, Id, Name, Stream};
use crate::store::{Collection, Kind, Millis, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("xlen", xlen).arity(2).key(Inspect).flags(&[READONLY, FAST]).acl(Acl::STREAM)
        .doc("key", "Counts the entries of a stream."),
    DataCommand::new("xrange", xrange).arity(-4).key(Read).flags(&[READONLY]).acl(Acl::STREAM)
        .doc("key start-id end-id [COUNT count]", "Gives the entries within a range of ids."),
    DataCommand::new("xrevrange", xrevrange).arity(-4).key(Read).flags(&[READONLY]).acl(Acl::STREAM)
        .doc("key end-id start-id [COUNT count]", "Gives the entries within a range of ids, last first."),
    DataCommand::new("xread", xread).arity(-4).keys(Keys::Custom(&XREAD_KEYS), &[Read]).flags(&[READONLY, BLOCKING]).acl(Acl::STREAM)
        .doc("[COUNT count] [BLOCK timeout-ms] STREAMS key... after-id...", "Gives the entries after an id, and may wait for some."),
    DataCommand::new("xreadgroup", xreadgroup).arity(-7).keys(Keys::Custom(&XREADGROUP_KEYS), &[Read]).flags(&[WRITE, BLOCKING]).acl(Acl::STREAM)
        .doc("GROUP group consumer [COUNT count] [BLOCK timeout-ms] [CLAIM min-idle-time] [NOACK] STREAMS key... unread-id...",
             "Hands entries to a consumer of a group, and may wait for some."),
];

fn xlen(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.get::<Stream>(args[1])?.map_or(0, Stream::len));
    Ok(())
}

fn xrange(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    range(tx, args, reply, false)
}

fn xrevrange(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    range(tx, args, reply, true)
}

fn range(tx: &Tx, args: Args<'_>, reply: &mut Reply, is_reversed: bool) -> CommandResult {
    let (start, end) = if is_reversed { (args[3], args[2]) } else { (args[2], args[3]) };
    let (ids, mut options, mut count) = (ids::range(start, end)?, args.options(4), usize::MAX);
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"COUNT" => count = options.int()?.max(0) as usize,
            _ => return Err(CommandError::SYNTAX),
        }
    }
    match tx.get::<Stream>(args[1])? {
        None => reply.array(0),
        Some(_) if count == 0 => reply.null_array(),
        Some(stream) if is_reversed => write_records(reply, stream.range_reversed(ids).take(count)),
        Some(stream) => write_records(reply, stream.range(ids).take(count)),
    }
    Ok(())
}

const fn after_streams(from: usize) -> KeySpec {
    KeySpec { access: Read, search: Search::HalfAfter { keyword: "STREAMS", from } }
}

const XREAD_KEYS: CustomKeys = CustomKeys { find: keys, specs: &[after_streams(1)] };
const XREADGROUP_KEYS: CustomKeys = CustomKeys { find: keys, specs: &[after_streams(4)] };

/// The positions of the keys of XREAD and XREADGROUP.
fn keys(args: Args<'_>) -> Vec<usize> {
    let mut at = 1;
    while at < args.len() {
        at += match &args.keyword(at)[..] {
            b"STREAMS" => {
                return (at + 1..).take((args.len() - at - 1) / 2).collect();
            }
            b"GROUP" => 3,
            b"COUNT" | b"BLOCK" | b"CLAIM" => 2,
            _ => 1,
        };
    }
    Vec::new()
}

/// The arguments of XREAD or XREADGROUP.
#[derive(Default)]
struct ReadRequest<'a> {
    count: usize,
    /// 0 waits for ever.
    block_ms: Option<u64>,
    /// A group and one of its consumers.
    reader: Option<(&'a [u8], &'a [u8])>,
    claims_after: Option<Millis>,
    no_ack: bool,
    first_key: usize,
    keys: &'a [&'a [u8]],
    ids: &'a [&'a [u8]],
}

impl<'a> ReadRequest<'a> {
    fn parse(args: Args<'a>, is_for_group: bool, now: Millis) -> CommandResult<Self> {
        let (mut read, mut options) =
            (Self { count: usize::MAX, ..Self::default() }, args.options(1));
        loop {
            let word = options.keyword().ok_or(CommandError::SYNTAX)?;
            match (&word[..], options.rest().len()) {
                (b"COUNT", 1..) => read.count = count_or_all(options.int()?),
                (b"BLOCK", 1..) => read.block_ms = Some(timeout(options.value()?, now)?),
                (b"GROUP", 2..) | (b"CLAIM", 1..) | (b"NOACK", _) if !is_for_group => {
                    let end = b" option is only supported by XREADGROUP. You called XREAD instead.";
                    return Err(CommandError::join(&[b"ERR The ", &word, end]));
                }
                (b"GROUP", 2..) => read.reader = Some((options.value()?, options.value()?)),
                (b"CLAIM", 1..) => read.claims_after = Some(min_idle(options.value()?)?),
                (b"NOACK", _) => read.no_ack = true,
                (b"STREAMS", left @ 1..) if left % 2 == 0 => {
                    (read.keys, read.ids) = options.rest().split_at(left / 2);
                    return Ok(Self { first_key: args.len() - left, ..read });
                }
                (b"STREAMS", 1..) => {
                    let ids = if is_for_group { "an ID or '>'" } else { "an ID, '+', or '$'" };
                    return Err(CommandError::new(format!(
                        "ERR Unbalanced '{}' list of streams: for each stream key {ids} must be specified.",
                        args.name()
                    )));
                }
                _ => return Err(CommandError::SYNTAX),
            }
        }
    }

    fn wait(&self, kind: Option<Kind>) -> Wait {
        Wait {
            keys: self.first_key..self.first_key + self.keys.len(),
            kind,
            timeout_ms: self.block_ms.filter(|&ms| ms > 0),
            give_up: Reply::null_array,
            retry_as: None,
            retries_on_timer: self.claims_after.is_some(),
        }
    }
}

fn timeout(text: &[u8], now: Millis) -> CommandResult<u64> {
    match parse_int(text).ok_or(Fixed("ERR timeout is not an integer or out of range"))? {
        ..0 => Err(Fixed("ERR timeout is negative")),
        ms if ms.checked_add(now).is_none() => Err(Fixed("ERR timeout is out of range")),
        ms => Ok(ms as u64),
    }
}

fn min_idle(text: &[u8]) -> CommandResult<Millis> {
    match parse_int(text).ok_or(Fixed("ERR min-idle-time is not an integer or out of range"))? {
        ..0 => Err(Fixed("ERR min-idle-time must be a positive integer")),
        ms => Ok(ms),
    }
}

/// The reply that pairs each stream with its entries.
#[derive(Default)]
struct Streams {
    pending: Option<PendingLen>,
    count: usize,
}

impl Streams {
    /// The caller goes on to write an array of entries.
    fn begin(&mut self, reply: &mut Reply, key: &[u8]) {
        self.pending.get_or_insert_with(|| reply.pending_len());
        self.count += 1;
        if !reply.is_resp3() {
            reply.array(2);
        }
        reply.bulk(key);
    }

    fn finish(
        self,
        reply: &mut Reply,
        read: &ReadRequest<'_>,
        wait: impl FnOnce() -> Wait,
    ) -> CommandResult {
        match self.pending {
            Some(pending) if reply.is_resp3() => reply.finish(pending, Reply::map, self.count),
            Some(pending) => reply.finish(pending, Reply::array, self.count),
            None if read.block_ms.is_some() => return Err(wait().into()),
            None => reply.null_array(),
        }
        Ok(())
    }
}

fn xread(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let read = ReadRequest::parse(args, false, tx.now())?;
    let (mut streams, mut latest) = (Streams::default(), SmallVec::<[(usize, Id); 4]>::new());
    for (at, (key, text)) in read.keys.iter().zip(read.ids).enumerate() {
        let stream = tx.get::<Stream>(key)?;
        let after = match *text {
            b"$" => {
                latest.push((at, stream.map_or(Id::MIN, |stream| stream.history().last_id)));
                continue;
            }
            b"+" => stream.and_then(|stream| stream.last()?.id.previous()).unwrap_or_default(),
            b">" => {
                return Err(Fixed(
                    "ERR The > ID can be specified only when calling XREADGROUP using the GROUP \
                     <group> <consumer> option.",
                ));
            }
            _ => ids::exact(text)?,
        };
        let Some(stream) = stream.filter(|_| !reply.overflowed()) else { continue };
        let mut records = stream.after(after).take(read.count).peekable();
        if records.peek().is_some() {
            streams.begin(reply, key);
            write_records(reply, records);
        }
    }
    // Redis looks each key up twice, and reports both misses.
    read.keys.iter().for_each(|key| tx.notify_if_missing(key));
    streams.finish(reply, &read, || {
        let retry_as = (!latest.is_empty()).then(|| {
            let formatted: Vec<_> = latest.iter().map(|(at, id)| (at, id.to_text())).collect();
            let (mut request, first_id) = (args.to_vec(), read.first_key + read.keys.len());
            formatted.iter().for_each(|(at, id)| request[first_id + *at] = id);
            PackedRequests::of(&request)
        });
        Wait { retry_as, ..read.wait(Some(Kind::Stream)) }
    })
}

fn xreadgroup(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (read, now) = (ReadRequest::parse(args, true, tx.now())?, tx.now());
    let (group, consumer) = read.reader.ok_or(Fixed("ERR Missing GROUP option for XREADGROUP"))?;
    let mut wanted = SmallVec::<[(Name, Id); 4]>::new();
    for (key, text) in read.keys.iter().zip(read.ids) {
        let found = tx.get::<Stream>(key)?.and_then(|stream| stream.group(group));
        let missing = || no_key_or_group(key, group, " in XREADGROUP with GROUP option");
        wanted.push((found.ok_or_else(missing)?.name().clone(), group_id(text)?));
    }
    let (mut streams, mut claims_after) = (Streams::default(), read.claims_after);
    for (key, (group, after)) in read.keys.iter().zip(wanted) {
        if reply.overflowed() {
            return Err(CommandError::REPLY_TOO_LARGE);
        }
        // As in Redis, reading one stream's history turns CLAIM off for the streams after it.
        claims_after = claims_after.filter(|_| after == Id::MAX);
        tx.edit(key, |stream: &mut StreamEdit<'_>| {
            let consumer = stream.ensure_consumer(&group, consumer, now);
            let reader = GroupRead { read: &read, group, consumer, now, claims_after };
            let mut dirty_count = stream.dirty_count();
            let got_some = if let Some(start) = after.next() {
                streams.begin(reply, key);
                reader.read_pending(stream, start, reply);
                false
            } else if reader.has_work(stream) {
                streams.begin(reply, key);
                dirty_count += 1;
                reader.read_new(stream, reply)
            } else {
                false
            };
            stream.see_consumer(&reader.group, &reader.consumer, now, got_some);
            stream.set_dirty_count(dirty_count);
        })?;
    }
    // Any change wakes it, since it must get an error if its stream or group is deleted.
    streams.finish(reply, &read, || read.wait(None))
}

/// The greatest id stands for `>`.
fn group_id(text: &[u8]) -> CommandResult<Id> {
    match text {
        b">" => Ok(Id::MAX),
        b"$" | b"+" => {
            let sign = char::from(text[0]);
            Err(CommandError::new(format!(
                "ERR The {sign} ID is meaningless in the context of XREADGROUP: you want to read \
                 the history of this consumer by specifying a proper ID, or use the > ID to get \
                 new messages. The {sign} ID would just return an empty result set."
            )))
        }
        _ => ids::exact(text),
    }
}

/// One consumer reading one stream.
struct GroupRead<'a> {
    read: &'a ReadRequest<'a>,
    group: Name,
    consumer: Name,
    now: Millis,
    claims_after: Option<Millis>,
}

impl GroupRead<'_> {
    fn has_work(&self, stream: &Stream) -> bool {
        let last_id = stream.groups()[&self.group].position.last_id;
        stream.after(last_id).next().is_some() || self.claimable(stream).next().is_some()
    }

    fn claimable<'a>(&self, stream: &'a Stream) -> impl Iterator<Item = (Id, &'a Delivery)> {
        let (group, now) = (&stream.groups()[&self.group], self.now);
        let idle = self.claims_after.into_iter().flat_map(move |min_idle| {
            group.longest_idle_first().take_while(move |(_, old)| old.is_idle_for(min_idle, now))
        });
        idle.filter(|(id, _)| stream.get(*id).is_some())
    }

    /// Reads the entries that it can claim, then those that the group has not read.
    /// True if any became pending.
    fn read_new(&self, stream: &mut StreamEdit<'_>, reply: &mut Reply) -> bool {
        let (pending, mut claimed, mut new) = (reply.pending_len(), Ids::new(), Ids::new());
        for (id, old) in self.claimable(stream).take(self.read.count) {
            let Some(record) = stream.get(id) else { continue };
            write_record(reply, record, 2);
            reply.int(old.idle(self.now));
            reply.int(old.count);
            claimed.push(id);
        }
        let position = stream.groups()[&self.group].position;
        let extra = if self.claims_after.is_some() { 2 } else { 0 };
        for record in stream.after(position.last_id).take(self.read.count - claimed.len()) {
            write_record(reply, record, extra);
            (0..extra).for_each(|_| reply.int(0));
            new.push(record.id);
        }
        reply.finish(pending, Reply::array, claimed.len() + new.len());
        self.deliver_again(stream, &claimed);
        if !new.is_empty() {
            if !self.read.no_ack {
                stream.deliver(&self.group, &new, &self.delivery(1));
            }
            stream.move_group(&self.group, stream.advance(position, &new));
        }
        !claimed.is_empty() || !new.is_empty() && !self.read.no_ack
    }

    /// Reads the consumer's own pending entries.
    fn read_pending(&self, stream: &mut StreamEdit<'_>, start: Id, reply: &mut Reply) {
        let own = stream.groups()[&self.group].consumers()[&self.consumer].pending();
        let mut ids: Ids = own.range(start..).take(self.read.count).copied().collect();
        reply.array(ids.len());
        ids.retain(|id| {
            let record = stream.get(*id);
            match record {
                Some(record) => write_record(reply, record, 0),
                None => {
                    reply.array(2);
                    reply.bulk(id.to_text());
                    reply.null_array();
                }
            }
            record.is_some()
        });
        self.deliver_again(stream, &ids);
    }

    fn deliver_again(&self, stream: &mut StreamEdit<'_>, ids: &[Id]) {
        for &id in ids {
            let count = stream.groups()[&self.group].delivery(id).map_or(0, |old| old.count);
            stream.deliver(&self.group, &[id], &self.delivery(count.saturating_add(1)));
        }
    }

    fn delivery(&self, count: i64) -> Delivery {
        Delivery { owner: Some(self.consumer.clone()), time: self.now, count }
    }
}
