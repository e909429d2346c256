//! Taking the members with the lowest or highest scores.

use std::ops::Range;

use super::replies::Shape;
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Keys, Wait, flags::*, multi_pop,
};
use crate::resp::Reply;
use crate::store::sorted_set::Direction::{Ascending, Descending};
use crate::store::sorted_set::{Direction, Items, SortedSet};
use crate::store::{Collection, Kind, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("zpopmin", |tx, args, reply| pop(tx, args, reply, Ascending)).arity(-2).key(Take).flags(&[WRITE, FAST]).acl(Acl::SORTEDSET)
        .doc("key [count]", "Takes the members with the lowest scores."),
    DataCommand::new("zpopmax", |tx, args, reply| pop(tx, args, reply, Descending)).arity(-2).key(Take).flags(&[WRITE, FAST]).acl(Acl::SORTEDSET)
        .doc("key [count]", "Takes the members with the highest scores."),
    DataCommand::new("bzpopmin", |tx, args, reply| pop_or_wait(tx, args, reply, Ascending)).arity(-3).keys(Keys::range(1, -2), &[Take]).flags(&[WRITE, BLOCKING, FAST]).acl(Acl::SORTEDSET)
        .doc("key... timeout", "Takes the member with the lowest score, or waits for one."),
    DataCommand::new("bzpopmax", |tx, args, reply| pop_or_wait(tx, args, reply, Descending)).arity(-3).keys(Keys::range(1, -2), &[Take]).flags(&[WRITE, BLOCKING, FAST]).acl(Acl::SORTEDSET)
        .doc("key... timeout", "Takes the member with the highest score, or waits for one."),
    DataCommand::new("zmpop", zmpop).arity(-4).keys(Keys::counted(1), &[Take]).flags(&[WRITE]).acl(Acl::SORTEDSET)
        .doc("numkeys key... (MIN|MAX) [COUNT count]", "Takes members from the first sorted set that has any."),
    DataCommand::new("bzmpop", bzmpop).arity(-5).keys(Keys::counted(2), &[Take]).flags(&[WRITE, BLOCKING]).acl(Acl::SORTEDSET)
        .doc("timeout numkeys key... (MIN|MAX) [COUNT count]", "Takes members from the first sorted set that has any, or waits for some."),
];

/// Pops up to `count` items and passes them to `write`. Returns whether the key existed.
#[inline]
fn take(
    tx: &mut Tx,
    key: &[u8],
    from: Direction,
    count: usize,
    write: impl FnOnce(Items<'_>),
) -> CommandResult<bool> {
    let event = if from == Ascending { "zpopmin" } else { "zpopmax" };
    Ok(tx.edit_as::<SortedSet, _>(event, key, |set| {
        let (len, count) = (set.len(), count.min(set.len()));
        if len > 0 {
            let ranks = if from == Direction::Ascending { 0..count } else { len - count..len };
            write(set.range(ranks.clone(), from));
            set.pop_ranks(ranks);
        }
        len > 0
    })?)
}

fn pop(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, from: Direction) -> CommandResult {
    let (count, shape) = match args.len() {
        2 => (1, Shape::Flat),
        3 => (args.at_least(2, 0, CommandError::NOT_POSITIVE)?, Shape::of(true, reply)),
        _ => return Err(CommandError::SYNTAX),
    };
    if !take(tx, args[1], from, count, |items| shape.write(reply, items))? {
        reply.array(0);
    }
    Ok(())
}

fn wait_for(keys: Range<usize>, timeout_ms: Option<u64>) -> CommandResult {
    let kind = Some(Kind::SortedSet);
    Err(Wait {
        keys,
        kind,
        timeout_ms,
        give_up: Reply::null_array,
        retry_as: None,
        retries_on_timer: false,
    }
    .into())
}

fn pop_or_wait(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, from: Direction) -> CommandResult {
    let keys = 1..args.len() - 1;
    let timeout = args.timeout(keys.end, tx.now())?;
    for key in &args[keys.clone()] {
        let write = |items: Items<'_>| {
            for (member, score) in items {
                reply.array(3);
                reply.bulk(key);
                reply.bulk(member);
                reply.double(score);
            }
        };
        if take(tx, key, from, 1, write)? {
            return Ok(());
        }
    }
    wait_for(keys, timeout)
}

struct MultiPop {
    keys: Range<usize>,
    from: Direction,
    count: usize,
}

impl MultiPop {
    fn parse(args: Args<'_>, at: usize) -> CommandResult<Self> {
        let ends = [("MIN", Direction::Ascending), ("MAX", Direction::Descending)];
        multi_pop::parse(args, at, ends).map(|(keys, from, count)| Self { keys, from, count })
    }

    fn run(&self, tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult<bool> {
        for key in &args[self.keys.clone()] {
            let write = |items: Items<'_>| {
                reply.array(2);
                reply.bulk(key);
                Shape::Pairs.write(reply, items);
            };
            if take(tx, key, self.from, self.count, write)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn zmpop(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if !MultiPop::parse(args, 1)?.run(tx, args, reply)? {
        reply.null_array();
    }
    Ok(())
}

fn bzmpop(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let pop = MultiPop::parse(args, 2)?;
    let timeout = args.timeout(1, tx.now())?;
    if pop.run(tx, args, reply)? { Ok(()) } else { wait_for(pop.keys, timeout) }
}
