//! Unions, intersections and differences. A plain set counts as one whose scores are all 1.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use self::Operation::{Difference, Intersection, Union};
use super::replies::{Shape, reply_with_size};
use crate::commands::keys::store_computed_with;
use crate::commands::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Keys, Options, flags::*,
};
use crate::resp::Reply;
use crate::resp::number::{format_double, parse_double};
use crate::store::set::Set;
use crate::store::sorted_set::SortedSet;
use crate::store::{Collection, Effects, Lookahead, Text, TextBytes, Tx, Value, ValueRef, Variant};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("zunion", |tx, args, reply| combine(tx, args, reply, Union)).arity(-3).keys(Keys::counted(1), &[Read]).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("numkeys key... [WEIGHTS weight...] [AGGREGATE (SUM|MIN|MAX|COUNT)] [WITHSCORES]", "Lists the members that any of the sets has."),
    DataCommand::new("zinter", |tx, args, reply| combine(tx, args, reply, Intersection)).arity(-3).keys(Keys::counted(1), &[Read]).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("numkeys key... [WEIGHTS weight...] [AGGREGATE (SUM|MIN|MAX|COUNT)] [WITHSCORES]", "Lists the members that all of the sets have."),
    DataCommand::new("zdiff", |tx, args, reply| combine(tx, args, reply, Difference)).arity(-3).keys(Keys::counted(1), &[Read]).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("numkeys key... [WITHSCORES]", "Lists the members that only the first set has."),
    DataCommand::new("zunionstore", |tx, args, reply| combine_and_store(tx, args, reply, Union)).arity(-4).keys(STORED, &[Overwrite, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::SORTEDSET)
        .doc("destination numkeys key... [WEIGHTS weight...] [AGGREGATE (SUM|MIN|MAX|COUNT)]", "Stores the members that any of the sets has."),
    DataCommand::new("zinterstore", |tx, args, reply| combine_and_store(tx, args, reply, Intersection)).arity(-4).keys(STORED, &[Overwrite, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::SORTEDSET)
        .doc("destination numkeys key... [WEIGHTS weight...] [AGGREGATE (SUM|MIN|MAX|COUNT)]", "Stores the members that all of the sets have."),
    DataCommand::new("zdiffstore", |tx, args, reply| combine_and_store(tx, args, reply, Difference)).arity(-4).keys(STORED, &[Overwrite, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::SORTEDSET)
        .doc("destination numkeys key...", "Stores the members that only the first set has."),
    DataCommand::new("zintercard", zintercard).arity(-3).keys(Keys::counted(1), &[Read]).flags(&[READONLY]).acl(Acl::SORTEDSET)
        .doc("numkeys key... [LIMIT limit]", "Counts the members that all of the sets have."),
];

const STORED: Keys = Keys::Counted { count_at: 2, step: 1, destination: true };

type Member<'a> = TextBytes<'a>;
type Scored<'a> = (Member<'a>, f64);

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy, PartialEq)]
enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights.
    Count,
}

impl Aggregate {
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count { weight } else { score * weight }
    }

    fn join(self, total: f64, more: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => zero_if_nan(total + more),
            Self::Min if more < total => more,
            Self::Max if more > total => more,
            Self::Min | Self::Max => total,
        }
    }
}

/// For tables that last one command, whose order nobody sees.
fn quick_hash() -> impl Fn(&[u8]) -> u64 {
    let hasher = RandomState::default();
    move |member| hasher.hash_one(member)
}

fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Plain(&'a Set),
    Sorted(&'a SortedSet),
}

impl<'a> Source<'a> {
    fn find(tx: &'a Tx, key: &[u8]) -> CommandResult<Self> {
        match tx.entry(key).map(|entry| entry.value()) {
            None => Ok(Self::Plain(Set::empty())),
            Some(ValueRef::Set(set)) => Ok(Self::Plain(set)),
            Some(ValueRef::SortedSet(set)) => Ok(Self::Sorted(set)),
            Some(_) => Err(CommandError::WRONG_TYPE),
        }
    }

    fn len(self) -> usize {
        match self {
            Self::Plain(set) => set.len(),
            Self::Sorted(set) => set.len(),
        }
    }

    fn score(self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Plain(set) => set.contains(Text::Bytes(member)).then_some(1.0),
            Self::Sorted(set) => set.score(member),
        }
    }

    /// Its items, to be looked up in `other`.
    fn iter_for(self, other: Option<Self>) -> Box<dyn Iterator<Item = Scored<'a>> + 'a> {
        let members = || self.iter().map(|(member, _)| member);
        match other {
            Some(Self::Plain(set)) if !set.is_packed() => {
                Box::new(Lookahead::new(set, members()).of(self.iter()))
            }
            Some(Self::Sorted(set)) if !set.is_packed() => {
                Box::new(Lookahead::new(set, members()).of(self.iter()))
            }
            _ => self.iter(),
        }
    }

    fn iter(self) -> Box<dyn ExactSizeIterator<Item = Scored<'a>> + 'a> {
        match self {
            Self::Plain(set) => Box::new(set.iter().map(|member| (member.bytes(), 1.0))),
            Self::Sorted(set) => {
                Box::new(set.iter().map(|(member, score)| (TextBytes::Borrowed(member), score)))
            }
        }
    }
}

struct Inputs<'a> {
    /// The input sets, each with its weight. There is at least one.
    sources: Vec<(Source<'a>, f64)>,
    aggregate: Aggregate,
}

impl<'a> Inputs<'a> {
    /// Finds the keys that the argument at `at` counts, and gives the options after them.
    fn find<'o>(tx: &'a Tx, args: Args<'o>, at: usize) -> CommandResult<(Self, Options<'o>)> {
        let count @ 1.. = usize::try_from(args.int(at)?).unwrap_or(0) else {
            let name = args.name();
            return Err(CommandError::new(format!(
                "ERR at least 1 input key is needed for '{name}' command"
            )));
        };
        let keys = args[at + 1..].get(..count).ok_or(CommandError::SYNTAX)?;
        let sources = keys.iter().map(|key| Ok((Source::find(tx, key)?, 1.0)));
        let sources = sources.collect::<CommandResult<_>>()?;
        Ok((Self { sources, aggregate: Aggregate::Sum }, args.options(at + 1 + count)))
    }

    /// Also says whether WITHSCORES was given.
    fn parse(
        tx: &'a Tx,
        args: Args<'_>,
        operation: Operation,
        stores: bool,
    ) -> CommandResult<(Self, bool)> {
        const BAD_WEIGHT: CommandError = CommandError::Fixed("ERR weight value is not a float");
        let (mut inputs, mut options) = Self::find(tx, args, if stores { 2 } else { 1 })?;
        let (weighs, mut with_scores) = (operation != Operation::Difference, false);
        while let Some(word) = options.keyword() {
            match &word[..] {
                b"WEIGHTS" if weighs && options.rest().len() >= inputs.sources.len() => {
                    for (_, weight) in &mut inputs.sources {
                        *weight = parse_double(options.value()?).ok_or(BAD_WEIGHT)?;
                    }
                }
                b"AGGREGATE" if weighs => {
                    inputs.aggregate = match options.keyword().as_deref() {
                        Some(b"SUM") => Aggregate::Sum,
                        Some(b"MIN") => Aggregate::Min,
                        Some(b"MAX") => Aggregate::Max,
                        Some(b"COUNT") => Aggregate::Count,
                        _ => return Err(CommandError::SYNTAX),
                    }
                }
                b"WITHSCORES" if !stores => with_scores = true,
                _ => return Err(CommandError::SYNTAX),
            }
        }
        Ok((inputs, with_scores))
    }

    /// The result, in the order of a sorted set.
    fn combine(mut self, operation: Operation) -> Vec<Scored<'a>> {
        let mut items = match operation {
            Operation::Union => self.union(),
            Operation::Intersection => self.intersection().collect(),
            Operation::Difference => self.difference(),
        };
        items.sort_unstable_by(|(member, score), (other, other_score)| {
            let by_score = score.partial_cmp(other_score).unwrap_or(Ordering::Equal);
            by_score.then_with(|| member[..].cmp(other))
        });
        items
    }

    /// Redis adds scores in this order, which decides how their sum is rounded.
    fn put_smallest_first(&mut self) {
        self.sources.sort_by_key(|(source, _)| source.len());
    }

    fn union(&mut self) -> Vec<Scored<'a>> {
        self.put_smallest_first();
        let largest = self.sources.last().map_or(0, |(source, _)| source.len());
        let mut items = Vec::<Scored<'a>>::with_capacity(largest);
        let (mut places, hash) = (HashTable::<usize>::with_capacity(largest), quick_hash());
        for &(source, weight) in &self.sources {
            for (member, score) in source.iter() {
                let score = zero_if_nan(self.aggregate.weigh(score, weight));
                let is_it = |&at: &usize| items[at].0[..] == member[..];
                match places.entry(hash(&member), is_it, |&at| hash(&items[at].0)) {
                    Entry::Occupied(place) => {
                        let total = &mut items[*place.get()].1;
                        *total = self.aggregate.join(*total, score);
                    }
                    Entry::Vacant(place) => {
                        place.insert(items.len());
                        items.push((member, score));
                    }
                }
            }
        }
        items
    }

    fn intersection(&mut self) -> impl Iterator<Item = Scored<'a>> {
        self.put_smallest_first();
        let ((smallest, weight), others) = (self.sources[0], &self.sources[1..]);
        let aggregate = self.aggregate;
        smallest.iter_for(others.first().map(|other| other.0)).filter_map(move |(member, score)| {
            let first = zero_if_nan(aggregate.weigh(score, weight));
            let total = others.iter().try_fold(first, |total, &(other, weight)| {
                Some(aggregate.join(total, aggregate.weigh(other.score(&member)?, weight)))
            })?;
            Some((member, total))
        })
    }

    fn difference(&self) -> Vec<Scored<'a>> {
        let (first, others) = (self.sources[0].0, &self.sources[1..]);
        // Sets smaller than the first are merged, so that each member needs one lookup for them all.
        let (mut merged, mut larger) = (HashTable::<Member<'a>>::new(), Vec::new());
        let hash = quick_hash();
        for &(other, _) in others {
            if others.len() <= 2 || other.len() >= first.len() {
                larger.push(other);
                continue;
            }
            for (member, _) in other.iter() {
                let is_it = |other: &Member<'a>| other[..] == member[..];
                merged.entry(hash(&member), is_it, |other| hash(other)).or_insert(member);
            }
        }
        let is_elsewhere = |member: &[u8]| {
            merged.find(hash(member), |other| other[..] == *member).is_some()
                || larger.iter().any(|other| other.score(member).is_some())
        };
        first
            .iter_for(larger.first().copied())
            .filter(|(member, _)| !is_elsewhere(member))
            .collect()
    }
}

fn combine(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, operation: Operation) -> CommandResult {
    let (inputs, with_scores) = Inputs::parse(tx, args, operation, false)?;
    let items = inputs.combine(operation);
    let items = items.iter().map(|(member, score)| (&member[..], *score));
    Shape::of(with_scores, reply).write(reply, items);
    Ok(())
}

fn combine_and_store(
    tx: &mut Tx,
    args: Args<'_>,
    reply: &mut Reply,
    operation: Operation,
) -> CommandResult {
    let (inputs, _) = Inputs::parse(tx, args, operation, true)?;
    let sources = &args[3..][..inputs.sources.len()];
    let is_portable = inputs.aggregate != Aggregate::Count;
    let items = inputs.combine(operation);
    let max_len = items.iter().map(|(member, _)| member.len()).max().unwrap_or(0);
    let set = reply_with_size(SortedSet::of_ordered(items.into_iter(), max_len), reply);
    let event = match operation {
        Union => "zunionstore",
        Intersection => "zinterstore",
        Difference => "zdiffstore",
    };
    store_computed_with(tx, event, args[1], set, sources, |set, effects| {
        if is_portable {
            return effects.command(&args);
        }
        // Valkey and Redis before 8.8 lack AGGREGATE COUNT, so the effects list the result.
        describe_members(args[1], set, effects);
    });
    Ok(())
}

/// The effects that make a sorted set the value of `key`, member by member.
pub fn describe_members(key: &[u8], set: &Value, effects: &mut Effects) {
    effects.command(&[b"DEL", key]);
    for (member, score) in SortedSet::of(set.as_ref()).into_iter().flat_map(SortedSet::iter) {
        effects.extend("ZADD", key, &[&format_double(score), member]);
    }
}

fn zintercard(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let ((mut inputs, mut options), mut limit) = (Inputs::find(tx, args, 1)?, 0);
    while let Some(word) = options.keyword() {
        if &word[..] != b"LIMIT" {
            return Err(CommandError::SYNTAX);
        }
        let negative = CommandError::Fixed("ERR LIMIT can't be negative");
        limit = args.at_least(options.position()?, 0, negative)?;
    }
    reply.count(inputs.intersection().take(if limit == 0 { usize::MAX } else { limit }).count());
    Ok(())
}
