//! Commands that name members, or pick them.

use smallvec::SmallVec;

use super::replies::Shape;
use crate::commands::random::Picks;
use crate::commands::scan::{self, Scan};
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Items, flags::*,
};
use crate::resp::Reply;
use crate::resp::number::{format_17_digits, format_double, parse_double};
use crate::store::sorted_set::Direction::{Ascending, Descending};
use crate::store::sorted_set::{Direction, SortedSet};
use crate::store::{Collection, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("zadd", zadd).arity(-4).key(Update).items(Items::Last).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::SORTEDSET)
        .doc("key [NX|XX] [GT|LT] [CH] [INCR] (score member)...", "Adds members or changes their scores."),
    DataCommand::new("zincrby", zincrby).arity(4).key(ReadUpdate).items(Items::Last).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::SORTEDSET)
        .doc("key score member", "Adds to a member's score."),
    DataCommand::new("zrem", zrem).arity(-3).key(Delete).items(Items::All).flags(&[WRITE, FAST]).acl(Acl::SORTEDSET)
        .doc("key member...", "Removes members."),
    DataCommand::new("zcard", zcard).arity(2).key(Inspect).flags(&[READONLY, FAST]).acl(Acl::SORTEDSET)
        .doc("key", "Counts the members."),
    DataCommand::new("zscore", zscore).arity(3).key(Read).items(Items::First).flags(&[READONLY, FAST]).acl(Acl::SORTEDSET)
        .doc("key member", "Gives a member's score."),
    DataCommand::new("zmscore", zmscore).arity(-3).key(Read).items(Items::All).flags(&[READONLY, FAST]).acl(Acl::SORTEDSET)
        .doc("key member...", "Gives the scores of several members."),
    DataCommand::new("zrank", |tx, args, reply| rank(tx, args, reply, Ascending)).arity(-3).key(Read).items(Items::First).flags(&[READONLY, FAST]).acl(Acl::SORTEDSET)
        .doc("key member [WITHSCORE]", "Gives a member's place from the lowest score."),
    DataCommand::new("zrevrank", |tx, args, reply| rank(tx, args, reply, Descending)).arity(-3).key(Read).items(Items::First).flags(&[READONLY, FAST]).acl(Acl::SORTEDSET)
        .doc("key member [WITHSCORE]", "Gives a member's place from the highest score."),
    DataCommand::new("zrandmember", zrandmember).arity(-2).key(Read).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("key [count [WITHSCORES]]", "Picks members, with repeats if the count is negative."),
    DataCommand::new("zscan", zscan).arity(-3).key(Read).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("key cursor [MATCH pattern] [COUNT count]", "Lists members and scores a page at a time."),
];

#[derive(Clone, Copy, Default)]
struct AddOptions {
    only_new: bool,
    only_existing: bool,
    only_greater: bool,
    only_less: bool,
    counts_changes: bool,
    increments: bool,
}

impl AddOptions {
    /// Records `word` if it is an option, and returns whether it is.
    #[inline]
    fn take(&mut self, word: &[u8]) -> bool {
        let option = match *word {
            [first, second] => match &[first, second].map(|byte| byte.to_ascii_uppercase()) {
                b"NX" => &mut self.only_new,
                b"XX" => &mut self.only_existing,
                b"GT" => &mut self.only_greater,
                b"LT" => &mut self.only_less,
                b"CH" => &mut self.counts_changes,
                _ => return false,
            },
            _ if word.eq_ignore_ascii_case(b"INCR") => &mut self.increments,
            _ => return false,
        };
        *option = true;
        true
    }

    #[inline]
    fn check(self, pairs: usize) -> CommandResult {
        let Self { only_new, only_greater, only_less, .. } = self;
        Err(CommandError::Fixed(if only_new && self.only_existing {
            "ERR XX and NX options at the same time are not compatible"
        } else if only_new && (only_greater || only_less) || only_greater && only_less {
            "ERR GT, LT, and/or NX options at the same time are not compatible"
        } else if self.increments && pairs > 1 {
            "ERR INCR option supports a single increment-element pair"
        } else {
            return Ok(());
        }))
    }

    /// The score that a member should get, if the options let it get one. It may be NaN.
    #[inline]
    fn apply(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_existing).then_some(given) };
        let new = if self.increments { old + given } else { given };
        let refused =
            self.only_new || self.only_greater && new <= old || self.only_less && new >= old;
        (!refused).then_some(new)
    }
}

fn zadd(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    add(tx, args, reply, AddOptions::default())
}

fn zincrby(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    add(tx, args, reply, AddOptions { increments: true, ..AddOptions::default() })
}

fn add(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, mut options: AddOptions) -> CommandResult {
    let first = 2 + args[2..].iter().take_while(|word| options.take(word)).count();
    let (pairs @ [_, ..], []) = args[first..].as_chunks() else { return Err(CommandError::SYNTAX) };
    options.check(pairs.len())?;
    let mut scores = SmallVec::<[f64; 16]>::new();
    for [score, _] in pairs {
        scores.push(parse_double(score).ok_or(CommandError::NOT_A_FLOAT)?);
    }
    let (mut latest, mut changed) = (None, 0);
    let event = if options.increments { "zincr" } else { "zadd" };
    let added = tx.edit_as::<SortedSet, _>(event, args[1], |set| {
        let before = set.len();
        set.expect_members(pairs.len());
        for ([_, member], &given) in pairs.iter().zip(&scores) {
            changed += usize::from(set.update(member, |old| {
                latest = options.apply(old, given);
                latest.filter(|score| !score.is_nan())
            }));
        }
        set.len() - before
    })?;
    if !options.increments {
        reply.count(if options.counts_changes { changed } else { added });
    } else if latest.is_some_and(f64::is_nan) {
        return Err(CommandError::Fixed("ERR resulting score is not a number (NaN)"));
    } else {
        write_score(reply, latest);
    }
    Ok(())
}

#[inline]
fn write_score(reply: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

fn zrem(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.edit_as::<SortedSet, _>("zrem", args[1], |set| {
        set.count_named(&args[2..], |set, member| set.remove(member))
    })?);
    Ok(())
}

fn zcard(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.get(args[1])?.map_or(0, SortedSet::len));
    Ok(())
}

fn zscore(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    write_score(reply, tx.get::<SortedSet>(args[1])?.and_then(|set| set.score(args[2])));
    Ok(())
}

fn zmscore(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let set = tx.get::<SortedSet>(args[1])?;
    reply.array(args.len() - 2);
    args[2..].iter().for_each(|member| write_score(reply, set.and_then(|set| set.score(member))));
    Ok(())
}

fn rank(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, from: Direction) -> CommandResult {
    let with_score = match args.len() {
        3 => false,
        4 if args.is(3, "WITHSCORE") => true,
        4 => return Err(CommandError::SYNTAX),
        _ => return Err(CommandError::arity(&args.name())),
    };
    let found = tx.get::<SortedSet>(args[1])?.and_then(|set| {
        let (rank, score) = set.rank(args[2])?;
        Some((if from == Direction::Ascending { rank } else { set.len() - 1 - rank }, score))
    });
    match (found, with_score) {
        (None, false) => reply.null(),
        (None, true) => reply.null_array(),
        (Some((rank, _)), false) => reply.count(rank),
        (Some((rank, score)), true) => {
            reply.array(2);
            reply.count(rank);
            reply.double(score);
        }
    }
    Ok(())
}

fn zrandmember(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let picks = (args.len() > 2).then(|| Picks::parse(args, "WITHSCORES")).transpose()?;
    let empty = SortedSet::default();
    let set = tx.get(args[1])?.unwrap_or(&empty);
    let mut rng = tx.rng();
    let Some((picks, with_scores)) = picks else {
        reply.bulk_or_null(
            (set.len() > 0).then(|| set.draw(&mut rng)).map(|(_, (member, _))| member),
        );
        return Ok(());
    };
    let shape = Shape::of(with_scores, reply);
    shape.begin(reply, picks.count(set.len())?);
    let write = |reply: &mut Reply, item| shape.write_item(reply, item);
    if set.is_packed() || picks.takes_one_pass(set.len()) {
        // A count that takes every member gives them from the highest score down, as in Redis.
        let items = || set.range(0..set.len(), Descending);
        return picks.answer(rng, (items, set.is_packed()), reply, write);
    }
    picks.answer_by_drawing(set.len(), || set.draw(&mut rng), reply, write)
}

fn zscan(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (cursor, mut page, mut next) = (scan::cursor(args, 2)?, Vec::new(), 0);
    let set = tx.get::<SortedSet>(args[1])?;
    let format =
        if set.is_some_and(SortedSet::is_packed) { format_double } else { format_17_digits };
    if let Some(set) = set {
        let scan = Scan::parse(args.options(3), |word, _| scan::refuse(word))?;
        next =
            set.scan(cursor, scan.count, |item| page.extend(scan.matches(item.0).then_some(item)));
    }
    scan::begin_page(reply, next);
    reply.array(2 * page.len());
    for (member, score) in page {
        reply.bulk(member);
        reply.bulk(format(score));
    }
    Ok(())
}
