//! List commands, the blocking ones among them.

use std::ops::Range;

use smallvec::SmallVec;

use super::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Keys, Wait, flags::*, multi_pop,
};
use crate::resp::Reply;
use crate::store::list::End::{self, Left, Right};
use crate::store::list::List;
use crate::store::{Collection, Edit, EventClass, Kind, Text, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("lpush", |tx, args, reply| push(tx, args, reply, Left, true)).arity(-3).key(Insert).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::LIST)
        .doc("key element...", "Adds elements to the start of a list."),
    DataCommand::new("rpush", |tx, args, reply| push(tx, args, reply, Right, true)).arity(-3).key(Insert).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::LIST)
        .doc("key element...", "Adds elements to the end of a list."),
    DataCommand::new("lpushx", |tx, args, reply| push(tx, args, reply, Left, false)).arity(-3).key(Insert).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::LIST)
        .doc("key element...", "Adds elements to the start of a list that exists."),
    DataCommand::new("rpushx", |tx, args, reply| push(tx, args, reply, Right, false)).arity(-3).key(Insert).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::LIST)
        .doc("key element...", "Adds elements to the end of a list that exists."),
    DataCommand::new("lpop", |tx, args, reply| pop(tx, args, reply, Left)).arity(-2).key(Take).flags(&[WRITE, FAST]).acl(Acl::LIST)
        .doc("key [count]", "Takes elements from the start of a list."),
    DataCommand::new("rpop", |tx, args, reply| pop(tx, args, reply, Right)).arity(-2).key(Take).flags(&[WRITE, FAST]).acl(Acl::LIST)
        .doc("key [count]", "Takes elements from the end of a list."),
    DataCommand::new("blpop", |tx, args, reply| blocking_pop(tx, args, reply, Left)).arity(-3).keys(Keys::range(1, -2), &[Take]).flags(&[WRITE, BLOCKING]).acl(Acl::LIST)
        .doc("key... timeout", "Takes the first element of one of some lists, or waits for one."),
    DataCommand::new("brpop", |tx, args, reply| blocking_pop(tx, args, reply, Right)).arity(-3).keys(Keys::range(1, -2), &[Take]).flags(&[WRITE, BLOCKING]).acl(Acl::LIST)
        .doc("key... timeout", "Takes the last element of one of some lists, or waits for one."),
    DataCommand::new("lmpop", lmpop).arity(-4).keys(Keys::counted(1), &[Take]).flags(&[WRITE]).acl(Acl::LIST)
        .doc("numkeys key... (LEFT|RIGHT) [COUNT count]", "Takes elements from the first of some lists that has any."),
    DataCommand::new("blmpop", blmpop).arity(-5).keys(Keys::counted(2), &[Take]).flags(&[WRITE, BLOCKING]).acl(Acl::LIST)
        .doc("timeout numkeys key... (LEFT|RIGHT) [COUNT count]", "Does what LMPOP does, or waits until it can."),
    DataCommand::new("lmove", |tx, args, reply| lmove(tx, args, reply, [end(args, 3)?, end(args, 4)?])).arity(5).keys(Keys::FIRST_TWO, &[Take, Insert]).flags(&[WRITE, DENY_OOM]).acl(Acl::LIST)
        .doc("source destination (LEFT|RIGHT) (LEFT|RIGHT)", "Moves an element from one list to another."),
    DataCommand::new("blmove", |tx, args, reply| blmove(tx, args, reply, [end(args, 3)?, end(args, 4)?])).arity(6).keys(Keys::FIRST_TWO, &[Take, Insert]).flags(&[WRITE, DENY_OOM, BLOCKING]).acl(Acl::LIST)
        .doc("source destination (LEFT|RIGHT) (LEFT|RIGHT) timeout", "Does what LMOVE does, or waits until it can."),
    DataCommand::new("rpoplpush", |tx, args, reply| lmove(tx, args, reply, [Right, Left])).arity(3).keys(Keys::FIRST_TWO, &[Take, Insert]).flags(&[WRITE, DENY_OOM]).acl(Acl::LIST)
        .doc("source destination", "Moves the last element of one list to the start of another."),
    DataCommand::new("brpoplpush", |tx, args, reply| blmove(tx, args, reply, [Right, Left])).arity(4).keys(Keys::FIRST_TWO, &[Take, Insert]).flags(&[WRITE, DENY_OOM, BLOCKING]).acl(Acl::LIST)
        .doc("source destination timeout", "Does what RPOPLPUSH does, or waits until it can."),
    DataCommand::new("llen", llen).arity(2).key(Inspect).flags(&[READONLY, FAST]).acl(Acl::LIST)
        .doc("key", "Counts the elements of a list."),
    DataCommand::new("lindex", lindex).arity(3).key(Read).flags(&[READONLY]).acl(Acl::LIST)
        .doc("key index", "Reads one element of a list."),
    DataCommand::new("lrange", lrange).arity(4).key(Read).flags(&[READONLY]).acl(Acl::LIST)
        .doc("key start stop", "Reads part of a list."),
    DataCommand::new("lpos", lpos).arity(-3).key(Read).flags(&[READONLY]).acl(Acl::LIST)
        .doc("key element [RANK rank] [COUNT count] [MAXLEN length]", "Finds where an element is in a list."),
    DataCommand::new("lset", lset).arity(4).key(Update).flags(&[WRITE, DENY_OOM]).acl(Acl::LIST)
        .doc("key index element", "Replaces one element of a list."),
    DataCommand::new("linsert", linsert).arity(5).key(Insert).flags(&[WRITE, DENY_OOM]).acl(Acl::LIST)
        .doc("key (BEFORE|AFTER) pivot element", "Adds an element next to another."),
    DataCommand::new("lrem", lrem).arity(4).key(Delete).flags(&[WRITE]).acl(Acl::LIST)
        .doc("key integer element", "Removes elements that equal one."),
    DataCommand::new("ltrim", ltrim).arity(4).key(Delete).flags(&[WRITE]).acl(Acl::LIST)
        .doc("key start stop", "Keeps only part of a list."),
];

/// A missing key reads as an empty list.
#[inline]
fn read<'a>(tx: &'a Tx, key: &[u8]) -> CommandResult<&'a List> {
    Ok(tx.get(key)?.unwrap_or_else(|| List::empty()))
}

#[inline]
fn end(args: Args<'_>, at: usize) -> CommandResult<End> {
    let is = |word, end| args.is(at, word).then_some(end);
    is("LEFT", Left).or_else(|| is("RIGHT", Right)).ok_or(CommandError::SYNTAX)
}

/// The position that an index stands for. A negative one counts from the end.
#[inline]
fn position(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&at| at < len)
}

/// The positions from `start` to `stop` that exist.
#[inline]
fn positions(start: i64, stop: i64, len: usize) -> Range<usize> {
    let resolve = |index: i64| if index < 0 { index + len as i64 } else { index };
    let (first, last) = (resolve(start).max(0), resolve(stop).min(len as i64 - 1));
    if first > last { 0..0 } else { first as usize..last as usize + 1 }
}

/// A count in which 0 stands for no limit.
#[inline]
fn or_all(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}

#[inline]
fn push_event(end: End) -> &'static str {
    if end == Left { "lpush" } else { "rpush" }
}

#[inline]
fn pop_event(end: End) -> &'static str {
    if end == Left { "lpop" } else { "rpop" }
}

fn wait(keys: Range<usize>, timeout_ms: Option<u64>, give_up: fn(&mut Reply)) -> CommandResult {
    Err(Wait {
        keys,
        kind: Some(Kind::List),
        timeout_ms,
        give_up,
        retry_as: None,
        retries_on_timer: false,
    }
    .into())
}

#[inline]
fn push(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, end: End, creates: bool) -> CommandResult {
    reply.count(tx.edit_as::<List, _>(push_event(end), args[1], |list| {
        if creates || !list.is_new() {
            args[2..].iter().for_each(|element| list.push(end, element));
        }
        list.len()
    })?);
    Ok(())
}

/// Answers with one element, or with an array of up to `count`. The list must not be empty.
#[inline]
fn take(list: &mut Edit<'_, List>, end: End, count: Option<usize>, reply: &mut Reply) {
    let taken = count.unwrap_or(1).min(list.len());
    if count.is_some() {
        reply.array(taken);
    }
    if taken > 0 {
        list.pop(end, taken, |element| element.write_to(reply));
        list.notify(pop_event(end));
    }
}

#[inline]
fn pop(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, end: End) -> CommandResult {
    let count = match args.len() {
        2 => None,
        3 => Some(args.at_least(2, 0, CommandError::NOT_POSITIVE)?),
        _ => return Err(CommandError::arity(&args.name())),
    };
    Ok(tx.edit::<List, _>(args[1], |list| match (list.is_new(), count) {
        (true, None) => reply.null(),
        (true, Some(_)) => reply.null_array(),
        (false, _) => take(list, end, count, reply),
    })?)
}

/// A pop from the first of several keys that holds a list.
struct PopAny {
    keys: Range<usize>,
    end: End,
    count: Option<usize>,
}

impl PopAny {
    /// Reads `numkeys key... LEFT|RIGHT [COUNT count]`.
    fn parse(args: Args<'_>, at: usize) -> CommandResult<Self> {
        let (keys, end, count) = multi_pop::parse(args, at, [("LEFT", Left), ("RIGHT", Right)])?;
        Ok(Self { keys, end, count: Some(count) })
    }

    /// Pops from the first key that holds a list, and replies. Returns false, with no reply, if
    /// none does.
    fn answer(&self, tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult<bool> {
        for key in &args[self.keys.clone()] {
            let taken = tx.edit::<List, _>(key, |list| {
                (!list.is_new()).then(|| {
                    reply.array(2);
                    reply.bulk(key);
                    take(list, self.end, self.count, reply);
                })
            })?;
            if taken.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn answer_or_wait(
        self,
        tx: &mut Tx,
        args: Args<'_>,
        reply: &mut Reply,
        timeout_at: usize,
    ) -> CommandResult {
        let timeout = args.timeout(timeout_at, tx.now())?;
        if self.answer(tx, args, reply)? {
            return Ok(());
        }
        wait(self.keys, timeout, Reply::null_array)
    }
}

fn blocking_pop(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, end: End) -> CommandResult {
    let last = args.len() - 1;
    PopAny { keys: 1..last, end, count: None }.answer_or_wait(tx, args, reply, last)
}

fn lmpop(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if !PopAny::parse(args, 1)?.answer(tx, args, reply)? {
        reply.null_array();
    }
    Ok(())
}

fn blmpop(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    PopAny::parse(args, 2)?.answer_or_wait(tx, args, reply, 1)
}

/// Moves one element, and replies with it. Returns false, with no reply, if the source is empty.
#[inline]
fn move_element(
    tx: &mut Tx,
    args: Args<'_>,
    reply: &mut Reply,
    [from, to]: [End; 2],
) -> CommandResult<bool> {
    let (source, destination) = (args[1], args[2]);
    let (mut element, changes_before) = (SmallVec::<[u8; 128]>::new(), tx.dirty_count());
    let events_before = tx.events().len();
    let moved = tx.edit_as::<List, _>(pop_event(from), source, |list| {
        element.extend_from_slice(&list.outermost(from)?.bytes());
        // Pushing first keeps the key and its expiry time alive, on a replica too.
        if source == destination {
            list.push(to, &element);
            list.notify(push_event(to));
        }
        list.pop(from, 1, |_| {});
        Some(())
    })?;
    if moved.is_none() {
        return Ok(false);
    }
    if source != destination {
        let events_of_source = events_before..tx.events().len();
        tx.edit_as::<List, _>(push_event(to), destination, |list| list.push(to, &element))?;
        tx.postpone_events(events_of_source);
    }
    tx.recount_changes(changes_before, 1);
    reply.bulk(element);
    Ok(true)
}

fn lmove(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, ends: [End; 2]) -> CommandResult {
    if !move_element(tx, args, reply, ends)? {
        reply.null();
    }
    Ok(())
}

fn blmove(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, ends: [End; 2]) -> CommandResult {
    let timeout = args.timeout(args.len() - 1, tx.now())?;
    if move_element(tx, args, reply, ends)? { Ok(()) } else { wait(1..2, timeout, Reply::null) }
}

fn llen(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(read(tx, args[1])?.len());
    Ok(())
}

fn lindex(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let list = read(tx, args[1])?;
    let at = if list.is_empty() { None } else { position(args.int(2)?, list.len()) };
    Text::write_or_null(at.and_then(|at| list.range(at..at + 1).next()), reply);
    Ok(())
}

fn lrange(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (start, stop, list) = (args.int(2)?, args.int(3)?, read(tx, args[1])?);
    reply.bulks(list.range(positions(start, stop, list.len())).map(Text::bytes));
    Ok(())
}

fn lpos(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const ZERO_RANK: &str = "ERR RANK can't be zero: use 1 to start from the first match, \
        2 from the second ... or use negative to start from the end of the list";
    const BAD_COUNT: CommandError = CommandError::Fixed("ERR COUNT can't be negative");
    const BAD_LIMIT: CommandError = CommandError::Fixed("ERR MAXLEN can't be negative");
    let (mut options, mut rank, mut count, mut limit) = (args.options(3), 1, None, 0);
    while let Some(word) = options.keyword() {
        let at = options.position()?;
        match &word[..] {
            b"RANK" => rank = args.int_in(at, -i64::MAX..=i64::MAX)?,
            b"COUNT" => count = Some(args.at_least(at, 0, BAD_COUNT)?),
            b"MAXLEN" => limit = args.at_least(at, 0, BAD_LIMIT)?,
            _ => return Err(CommandError::SYNTAX),
        }
        if rank == 0 {
            return Err(CommandError::Fixed(ZERO_RANK));
        }
    }
    let (list, end) = (read(tx, args[1])?, if rank > 0 { Left } else { Right });
    let found = list.find(end, args[2], or_all(limit)).skip(rank.unsigned_abs() as usize - 1);
    let mut found = found.map(|distance| end.position(distance, list.len()));
    if let Some(count) = count {
        let pending = reply.pending_len();
        let len = found.take(or_all(count)).inspect(|at| reply.count(*at)).count();
        reply.finish(pending, Reply::array, len);
    } else if let Some(at) = found.next() {
        reply.count(at);
    } else {
        reply.null();
    }
    Ok(())
}

fn lset(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    tx.edit_as::<List, _>("lset", args[1], |list| {
        if list.is_new() {
            return Err(CommandError::NO_SUCH_KEY);
        }
        // Redis reads only the low 32 bits of this index, and passes the whole to its replicas.
        let at = position((args.int(2)? as i32).into(), list.len());
        list.set(at.ok_or(CommandError::Fixed("ERR index out of range"))?, args[3]);
        reply.ok();
        Ok(())
    })?
}

fn linsert(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let side = match &args.keyword(2)[..] {
        b"BEFORE" => Left,
        b"AFTER" => Right,
        _ => return Err(CommandError::SYNTAX),
    };
    reply.int(tx.edit_as::<List, _>("linsert", args[1], |list| {
        if list.is_new() || list.insert(side, args[3], args[4]) { list.len() as i64 } else { -1 }
    })?);
    Ok(())
}

fn lrem(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let count = args.int_in(2, -i64::MAX..=i64::MAX)?;
    let (end, limit) = (if count < 0 { Right } else { Left }, count.unsigned_abs() as usize);
    reply.count(
        tx.edit_as::<List, _>("lrem", args[1], |list| list.remove(end, args[3], or_all(limit)))?,
    );
    Ok(())
}

fn ltrim(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (start, stop) = (args.int(2)?, args.int(3)?);
    let kept_all = tx.edit::<List, _>(args[1], |list| {
        let len = list.len();
        if !list.is_new() {
            list.trim(positions(start, stop, len));
        }
        if list.len() < len {
            list.notify("ltrim");
        }
        len > 0 && list.len() == len
    })?;
    if kept_all {
        tx.notify(EventClass::LIST | EventClass::NONE_ON_REPLICAS, "ltrim", args[1]);
    }
    reply.ok();
    Ok(())
}
