//! Sorted-set commands.

mod combine;
mod members;
mod pops;
mod ranges;

use combine::{Operation::*, combine, combine_and_store};
use ranges::By::{Lex, Rank, Score};
use ranges::{count_range, read_range, remove_range};

use super::{DataCommand, Keys, flags::*};
use crate::resp::Reply;
use crate::store::sorted_set::Direction::{Ascending, Descending};
use crate::store::sorted_set::{Item, SortedSet};
use crate::store::{Collection, Value};

const STORED: Keys = Keys::Counted { count_at: 2, step: 1, destination: true };

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("zadd", members::zadd).arity(-4).keys(Keys::FIRST).flags(&[WRITE, DENY_OOM, FAST])
        .doc("key [NX|XX] [GT|LT] [CH] [INCR] (score member)...", "Adds members or changes their scores."),
    DataCommand::new("zincrby", members::zincrby).arity(4).keys(Keys::FIRST).flags(&[WRITE, DENY_OOM, FAST])
        .doc("key score member", "Adds to a member's score."),
    DataCommand::new("zrem", members::zrem).arity(-3).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key member...", "Removes members."),
    DataCommand::new("zcard", members::zcard).arity(2).keys(Keys::FIRST).flags(&[READONLY, FAST])
        .doc("key", "Counts the members."),
    DataCommand::new("zscore", members::zscore).arity(3).keys(Keys::FIRST).flags(&[READONLY, FAST])
        .doc("key member", "Gives a member's score."),
    DataCommand::new("zmscore", members::zmscore).arity(-3).keys(Keys::FIRST).flags(&[READONLY, FAST])
        .doc("key member...", "Gives the scores of several members."),
    DataCommand::new("zrank", |tx, args, reply| members::rank(tx, args, reply, Ascending)).arity(-3).keys(Keys::FIRST).flags(&[READONLY, FAST])
        .doc("key member [WITHSCORE]", "Gives a member's place from the lowest score."),
    DataCommand::new("zrevrank", |tx, args, reply| members::rank(tx, args, reply, Descending)).arity(-3).keys(Keys::FIRST).flags(&[READONLY, FAST])
        .doc("key member [WITHSCORE]", "Gives a member's place from the highest score."),
    DataCommand::new("zrandmember", members::zrandmember).arity(-2).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key [count [WITHSCORES]]", "Picks members, with repeats if the count is negative."),
    DataCommand::new("zscan", members::zscan).arity(-3).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key cursor [MATCH pattern] [COUNT count]", "Lists members and scores a page at a time."),

    DataCommand::new("zrange", |tx, args, reply| read_range(tx, args, reply, None)).arity(-4).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key (start stop|min max BYSCORE|min-lex max-lex BYLEX) [REV] [LIMIT offset count] [WITHSCORES]", "Lists the members between two ranks, scores or names."),
    DataCommand::new("zrangestore", ranges::zrangestore).arity(-5).keys(Keys::FIRST_TWO).flags(&[WRITE, DENY_OOM])
        .doc("destination source (start stop|min max BYSCORE|min-lex max-lex BYLEX) [REV] [LIMIT offset count]", "Stores a range as a sorted set of its own."),
    DataCommand::new("zrevrange", |tx, args, reply| read_range(tx, args, reply, Some((Rank, Descending)))).arity(-4).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key start stop [WITHSCORES]", "Lists the members between two ranks, from the highest score."),
    DataCommand::new("zrangebyscore", |tx, args, reply| read_range(tx, args, reply, Some((Score, Ascending)))).arity(-4).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key min max [WITHSCORES] [LIMIT offset count]", "Lists the members between two scores."),
    DataCommand::new("zrevrangebyscore", |tx, args, reply| read_range(tx, args, reply, Some((Score, Descending)))).arity(-4).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key max min [WITHSCORES] [LIMIT offset count]", "Lists the members between two scores, from the highest."),
    DataCommand::new("zrangebylex", |tx, args, reply| read_range(tx, args, reply, Some((Lex, Ascending)))).arity(-4).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key min-lex max-lex [LIMIT offset count]", "Lists the members between two names, where all scores are equal."),
    DataCommand::new("zrevrangebylex", |tx, args, reply| read_range(tx, args, reply, Some((Lex, Descending)))).arity(-4).keys(Keys::FIRST).flags(&[READONLY])
        .doc("key max-lex min-lex [LIMIT offset count]", "Lists the members between two names backwards, where all scores are equal."),
    DataCommand::new("zcount", |tx, args, reply| count_range(tx, args, reply, Score)).arity(4).keys(Keys::FIRST).flags(&[READONLY, FAST])
        .doc("key min max", "Counts the members between two scores."),
    DataCommand::new("zlexcount", |tx, args, reply| count_range(tx, args, reply, Lex)).arity(4).keys(Keys::FIRST).flags(&[READONLY, FAST])
        .doc("key min-lex max-lex", "Counts the members between two names, where all scores are equal."),
    DataCommand::new("zremrangebyrank", |tx, args, reply| remove_range(tx, args, reply, Rank)).arity(4).keys(Keys::FIRST).flags(&[WRITE])
        .doc("key start stop", "Removes the members between two ranks."),
    DataCommand::new("zremrangebyscore", |tx, args, reply| remove_range(tx, args, reply, Score)).arity(4).keys(Keys::FIRST).flags(&[WRITE])
        .doc("key min max", "Removes the members between two scores."),
    DataCommand::new("zremrangebylex", |tx, args, reply| remove_range(tx, args, reply, Lex)).arity(4).keys(Keys::FIRST).flags(&[WRITE])
        .doc("key min-lex max-lex", "Removes the members between two names, where all scores are equal."),

    DataCommand::new("zpopmin", |tx, args, reply| pops::pop(tx, args, reply, Ascending)).arity(-2).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key [count]", "Takes the members with the lowest scores."),
    DataCommand::new("zpopmax", |tx, args, reply| pops::pop(tx, args, reply, Descending)).arity(-2).keys(Keys::FIRST).flags(&[WRITE, FAST])
        .doc("key [count]", "Takes the members with the highest scores."),
    DataCommand::new("bzpopmin", |tx, args, reply| pops::pop_or_wait(tx, args, reply, Ascending)).arity(-3).keys(Keys::range(1, -2)).flags(&[WRITE, BLOCKING, FAST])
        .doc("key... timeout", "Takes the member with the lowest score, or waits for one."),
    DataCommand::new("bzpopmax", |tx, args, reply| pops::pop_or_wait(tx, args, reply, Descending)).arity(-3).keys(Keys::range(1, -2)).flags(&[WRITE, BLOCKING, FAST])
        .doc("key... timeout", "Takes the member with the highest score, or waits for one."),
    DataCommand::new("zmpop", pops::zmpop).arity(-4).keys(Keys::counted(1)).flags(&[WRITE])
        .doc("numkeys key... (MIN|MAX) [COUNT count]", "Takes members from the first sorted set that has any."),
    DataCommand::new("bzmpop", pops::bzmpop).arity(-5).keys(Keys::counted(2)).flags(&[WRITE, BLOCKING])
        .doc("timeout numkeys key... (MIN|MAX) [COUNT count]", "Takes members from the first sorted set that has any, or waits for some."),

    DataCommand::new("zunion", |tx, args, reply| combine(tx, args, reply, Union)).arity(-3).keys(Keys::counted(1)).flags(&[READONLY])
        .doc("numkeys key... [WEIGHTS weight...] [AGGREGATE (SUM|MIN|MAX|COUNT)] [WITHSCORES]", "Lists the members that any of the sets has."),
    DataCommand::new("zinter", |tx, args, reply| combine(tx, args, reply, Intersection)).arity(-3).keys(Keys::counted(1)).flags(&[READONLY])
        .doc("numkeys key... [WEIGHTS weight...] [AGGREGATE (SUM|MIN|MAX|COUNT)] [WITHSCORES]", "Lists the members that all of the sets have."),
    DataCommand::new("zdiff", |tx, args, reply| combine(tx, args, reply, Difference)).arity(-3).keys(Keys::counted(1)).flags(&[READONLY])
        .doc("numkeys key... [WITHSCORES]", "Lists the members that only the first set has."),
    DataCommand::new("zunionstore", |tx, args, reply| combine_and_store(tx, args, reply, Union)).arity(-4).keys(STORED).flags(&[WRITE, DENY_OOM])
        .doc("destination numkeys key... [WEIGHTS weight...] [AGGREGATE (SUM|MIN|MAX|COUNT)]", "Stores the members that any of the sets has."),
    DataCommand::new("zinterstore", |tx, args, reply| combine_and_store(tx, args, reply, Intersection)).arity(-4).keys(STORED).flags(&[WRITE, DENY_OOM])
        .doc("destination numkeys key... [WEIGHTS weight...] [AGGREGATE (SUM|MIN|MAX|COUNT)]", "Stores the members that all of the sets have."),
    DataCommand::new("zdiffstore", |tx, args, reply| combine_and_store(tx, args, reply, Difference)).arity(-4).keys(STORED).flags(&[WRITE, DENY_OOM])
        .doc("destination numkeys key...", "Stores the members that only the first set has."),
    DataCommand::new("zintercard", combine::zintercard).arity(-3).keys(Keys::counted(1)).flags(&[READONLY])
        .doc("numkeys key... [LIMIT limit]", "Counts the members that all of the sets have."),
];

/// How a list of items is written.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Members,
    /// Members and scores in turn.
    Flat,
    Pairs,
}

impl Shape {
    /// The shape that goes with or without WITHSCORES.
    #[inline]
    fn of(with_scores: bool, reply: &Reply) -> Self {
        match (with_scores, reply.is_resp3()) {
            (false, _) => Self::Members,
            (true, false) => Self::Flat,
            (true, true) => Self::Pairs,
        }
    }

    #[inline]
    fn begin(self, reply: &mut Reply, items: usize) {
        reply.array(if self == Self::Flat { 2 * items } else { items });
    }

    #[inline]
    fn write_item(self, reply: &mut Reply, (member, score): Item<'_>) {
        if self == Self::Pairs {
            reply.array(2);
        }
        reply.bulk(member);
        if self != Self::Members {
            reply.double(score);
        }
    }

    #[inline]
    fn write<'a>(self, reply: &mut Reply, items: impl ExactSizeIterator<Item = Item<'a>>) {
        self.begin(reply, items.len());
        items.for_each(|item| self.write_item(reply, item));
    }
}

/// Answers with the size of a set that is to be stored. An empty one is no value.
fn counted(set: SortedSet, reply: &mut Reply) -> Option<Value> {
    reply.count(set.len());
    (!set.is_empty()).then(|| set.into())
}
