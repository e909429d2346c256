//! Commands about the members between two ranks, scores or names.

use std::ops::Range;

use super::bounds::Bounds;
use super::bounds::By::{self, Lex, Rank, Score};
use super::replies::{Shape, reply_with_size};
use crate::commands::keys::store_computed;
use crate::commands::replay::is_replay;
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Keys, flags::*,
};
use crate::resp::Reply;
use crate::resp::number::format_int;
use crate::store::Tx;
use crate::store::sorted_set::Direction::{Ascending, Descending};
use crate::store::sorted_set::{Direction, SortedSet};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("zrange", |tx, args, reply| read_range(tx, args, reply, None)).arity(-4).key(Read).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("key (start stop|min max BYSCORE|min-lex max-lex BYLEX) [REV] [LIMIT offset count] [WITHSCORES]", "Lists the members between two ranks, scores or names."),
    DataCommand::new("zrangestore", zrangestore).arity(-5).keys(Keys::FIRST_TWO, &[Overwrite, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::SORTEDSET)
        .doc("destination source (start stop|min max BYSCORE|min-lex max-lex BYLEX) [REV] [LIMIT offset count]", "Stores a range as a sorted set of its own."),
    DataCommand::new("zrevrange", |tx, args, reply| read_range(tx, args, reply, Some((Rank, Descending)))).arity(-4).key(Read).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("key start stop [WITHSCORES]", "Lists the members between two ranks, from the highest score."),
    DataCommand::new("zrangebyscore", |tx, args, reply| read_range(tx, args, reply, Some((Score, Ascending)))).arity(-4).key(Read).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("key min max [WITHSCORES] [LIMIT offset count]", "Lists the members between two scores."),
    DataCommand::new("zrevrangebyscore", |tx, args, reply| read_range(tx, args, reply, Some((Score, Descending)))).arity(-4).key(Read).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("key max min [WITHSCORES] [LIMIT offset count]", "Lists the members between two scores, from the highest."),
    DataCommand::new("zrangebylex", |tx, args, reply| read_range(tx, args, reply, Some((Lex, Ascending)))).arity(-4).key(Read).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("key min-lex max-lex [LIMIT offset count]", "Lists the members between two names, where all scores are equal."),
    DataCommand::new("zrevrangebylex", |tx, args, reply| read_range(tx, args, reply, Some((Lex, Descending)))).arity(-4).key(Read).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("key max-lex min-lex [LIMIT offset count]", "Lists the members between two names backwards, where all scores are equal."),
    DataCommand::new("zcount", |tx, args, reply| count_range(tx, args, reply, Score)).arity(4).key(Read).flags(&[READONLY, FAST]).acl(Acl::SORTEDSET)
        .doc("key min max", "Counts the members between two scores."),
    DataCommand::new("zlexcount", |tx, args, reply| count_range(tx, args, reply, Lex)).arity(4).key(Read).flags(&[READONLY, FAST]).acl(Acl::SORTEDSET)
        .doc("key min-lex max-lex", "Counts the members between two names, where all scores are equal."),
    DataCommand::new("zremrangebyrank", |tx, args, reply| remove_range(tx, args, reply, Rank)).arity(4).key(Delete).flags(&[WRITE]).acl(Acl::SORTEDSET)
        .doc("key start stop", "Removes the members between two ranks."),
    DataCommand::new("zremrangebyscore", |tx, args, reply| remove_range(tx, args, reply, Score)).arity(4).key(Delete).flags(&[WRITE]).acl(Acl::SORTEDSET)
        .doc("key min max", "Removes the members between two scores."),
    DataCommand::new("zremrangebylex", |tx, args, reply| remove_range(tx, args, reply, Lex)).arity(4).key(Delete).flags(&[WRITE]).acl(Acl::SORTEDSET)
        .doc("key min-lex max-lex", "Removes the members between two names, where all scores are equal."),
];

struct Query<'a> {
    bounds: Bounds<'a>,
    direction: Direction,
    skipped: usize,
    limit: usize,
    with_scores: bool,
}

impl<'a> Query<'a> {
    /// Reads the bounds at `at` and the options after them. `form` is given for commands such as
    /// ZREVRANGEBYSCORE, whose name sets the kind of bound and the direction.
    #[inline]
    fn parse(
        args: Args<'a>,
        at: usize,
        form: Option<(By, Direction)>,
        may_score: bool,
    ) -> CommandResult<Self> {
        let ((mut by, mut direction), mut options) = (form.unzip(), args.options(at + 2));
        let (mut offset, mut limit, mut with_scores) = (0, -1, false);
        while let Some(word) = options.keyword() {
            match &word[..] {
                b"WITHSCORES" if may_score => with_scores = true,
                b"LIMIT" if options.rest().len() >= 2 => {
                    (offset, limit) = (options.int()?, options.int()?);
                }
                b"REV" if direction.is_none() => direction = Some(Direction::Descending),
                b"BYSCORE" if by.is_none() => by = Some(By::Score),
                b"BYLEX" if by.is_none() => by = Some(By::Lex),
                _ => return Err(CommandError::SYNTAX),
            }
        }
        let (by, direction) = (by.unwrap_or(By::Rank), direction.unwrap_or(Direction::Ascending));
        if by == By::Rank && limit != -1 {
            return Err(CommandError::Fixed(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        }
        if by == By::Lex && with_scores {
            return Err(CommandError::Fixed(
                "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
            ));
        }
        // A negative offset skips everything, and a negative count takes everything.
        let [skipped, limit] = [if by == By::Rank { 0 } else { offset }, limit]
            .map(|count| usize::try_from(count).unwrap_or(usize::MAX));
        let bounds = Bounds::parse(args, at, by, direction)?;
        Ok(Self { bounds, direction, skipped, limit, with_scores })
    }

    #[inline]
    fn ranks(&self, set: &SortedSet) -> Range<usize> {
        let within = self.bounds.ranks(set, self.direction, self.skipped);
        let count = self.limit.min(within.len());
        let start = match self.direction {
            Direction::Ascending => within.start,
            Direction::Descending => within.end - count,
        };
        start..start + count
    }
}

/// The set at `key`, from which the range within `bounds` is about to be read.
#[inline]
fn source<'a>(tx: &'a Tx, key: &[u8], bounds: Bounds<'_>) -> CommandResult<Option<&'a SortedSet>> {
    let set = tx.get(key)?;
    set.filter(|_| is_replay(tx)).map_or(Ok(()), |set| bounds.check_replay(set))?;
    Ok(set)
}

fn read_range(
    tx: &mut Tx,
    args: Args<'_>,
    reply: &mut Reply,
    form: Option<(By, Direction)>,
) -> CommandResult {
    let query = Query::parse(args, 2, form, true)?;
    match source(tx, args[1], query.bounds)? {
        Some(set) => Shape::of(query.with_scores, reply)
            .write(reply, set.range(query.ranks(set), query.direction)),
        None => reply.array(0),
    }
    Ok(())
}

fn zrangestore(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let query = Query::parse(args, 3, None, false)?;
    let empty = SortedSet::default();
    let source = source(tx, args[2], query.bounds)?.unwrap_or(&empty);
    let ranks = query.ranks(source);
    if !matches!(query.bounds, Bounds::Names(..)) {
        // As in Redis, only a range of ranks is counted first. That decides which -0 keep their sign.
        let count = if matches!(query.bounds, Bounds::Ranks(..)) { ranks.len() } else { 0 };
        let ascending = || source.range(ranks.clone(), Direction::Ascending);
        let copy = if ascending().any(|(_, score)| score == 0.0 && score.is_sign_negative()) {
            SortedSet::with_room_for(count).with(source.range(ranks, query.direction))
        } else {
            SortedSet::of_ordered(ascending(), 0)
        };
        store_computed(tx, "zrangestore", args[1], reply_with_size(copy, reply), &[], &args);
        return Ok(());
    }
    // The effect uses ranks, since servers disagree on a range of names where scores differ.
    let [first, last] = [ranks.start as i64, ranks.end as i64 - 1].map(format_int);
    let copy = SortedSet::of_ordered(source.range(ranks, Direction::Ascending), 0);
    let copy = reply_with_size(copy, reply);
    store_computed(
        tx,
        "zrangestore",
        args[1],
        copy,
        &[],
        &[b"ZRANGESTORE", args[1], args[2], &first, &last],
    );
    Ok(())
}

fn count_range(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, by: By) -> CommandResult {
    let bounds = Bounds::parse(args, 2, by, Direction::Ascending)?;
    reply
        .count(source(tx, args[1], bounds)?.map_or(0, |set| bounds.ranks(set, Ascending, 0).len()));
    Ok(())
}

fn remove_range(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, by: By) -> CommandResult {
    let bounds = Bounds::parse(args, 2, by, Direction::Ascending)?;
    let is_replay = is_replay(tx);
    let event = match by {
        Rank => "zremrangebyrank",
        Score => "zremrangebyscore",
        Lex => "zremrangebylex",
    };
    tx.edit_as::<SortedSet, _>(event, args[1], |set| {
        if is_replay {
            bounds.check_replay(set)?;
        }
        let ranks = bounds.ranks(set, Ascending, 0);
        reply.count(ranks.len());
        set.remove_ranks(ranks);
        Ok(())
    })?
}
