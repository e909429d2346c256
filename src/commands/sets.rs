//! Set commands.

use smallvec::SmallVec;

use super::keys::store_computed;
use super::random::{self, Picks};
use super::scan::{self, Scan};
use super::{
    Access::*, Acl, Args, CommandError, CommandResult, DataCommand, Items, Keys, flags::*,
};
use crate::resp::Reply;
use crate::store::set::Set;
use crate::store::{Collection, EventClass, Lookahead, PackLimits, Text, TextSet, Tx};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("sadd", sadd).arity(-3).key(Insert).items(Items::All).flags(&[WRITE, DENY_OOM, FAST]).acl(Acl::SET)
        .doc("key member...", "Adds members to a set."),
    DataCommand::new("srem", srem).arity(-3).key(Delete).items(Items::All).flags(&[WRITE, FAST]).acl(Acl::SET)
        .doc("key member...", "Removes members from a set."),
    DataCommand::new("smove", smove).arity(4).keys(Keys::FIRST_TWO, &[Take, Insert]).flags(&[WRITE, FAST]).acl(Acl::SET)
        .doc("source destination member", "Moves a member from one set to another."),
    DataCommand::new("spop", spop).arity(-2).key(Take).flags(&[WRITE, FAST]).acl(Acl::SET)
        .doc("key [count]", "Takes members from a set at random."),
    DataCommand::new("scard", scard).arity(2).key(Inspect).flags(&[READONLY, FAST]).acl(Acl::SET)
        .doc("key", "Counts the members of a set."),
    DataCommand::new("sismember", sismember).arity(3).key(Inspect).items(Items::First).flags(&[READONLY, FAST]).acl(Acl::SET)
        .doc("key member", "Says whether a set has a member."),
    DataCommand::new("smismember", smismember).arity(-3).key(Read).items(Items::All).flags(&[READONLY, FAST]).acl(Acl::SET)
        .doc("key member...", "Says which of some members a set has."),
    DataCommand::new("smembers", smembers).arity(2).key(Read).flags(&[READONLY, UNORDERED]).acl(Acl::SET)
        .doc("key", "Lists the members of a set."),
    DataCommand::new("srandmember", srandmember).arity(-2).key(Read).flags(&[READONLY]).acl(Acl::SET)
        .doc("key [count]", "Picks members of a set at random."),
    DataCommand::new("sscan", sscan).arity(-3).key(Read).flags(&[READONLY]).acl(Acl::SET)
        .doc("key cursor [MATCH pattern] [COUNT count]", "Lists a set a page at a time."),
    DataCommand::new("sinter", sinter).arity(-2).keys(Keys::ALL, &[Read]).flags(&[READONLY, UNORDERED]).acl(Acl::SET)
        .doc("key...", "Lists the members that are in all of some sets."),
    DataCommand::new("sintercard", sintercard).arity(-3).keys(Keys::counted(1), &[Read]).flags(&[READONLY]).acl(Acl::SET)
        .doc("numkeys key... [LIMIT limit]", "Counts the members that are in all of some sets."),
    DataCommand::new("sunion", |tx, args, reply| list(tx, args, reply, union)).arity(-2).keys(Keys::ALL, &[Read]).flags(&[READONLY, UNORDERED]).acl(Acl::SET)
        .doc("key...", "Lists the members that are in any of some sets."),
    DataCommand::new("sdiff", |tx, args, reply| list(tx, args, reply, difference)).arity(-2).keys(Keys::ALL, &[Read]).flags(&[READONLY, UNORDERED]).acl(Acl::SET)
        .doc("key...", "Lists the members of a set that are in none of some others."),
    DataCommand::new("sinterstore", |tx, args, reply| store(tx, args, reply, intersection, "sinterstore")).arity(-3).keys(Keys::ALL, &[Overwrite, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::SET)
        .doc("destination key...", "Stores what SINTER gives."),
    DataCommand::new("sunionstore", |tx, args, reply| store(tx, args, reply, union, "sunionstore")).arity(-3).keys(Keys::ALL, &[Overwrite, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::SET)
        .doc("destination key...", "Stores what SUNION gives."),
    DataCommand::new("sdiffstore", |tx, args, reply| store(tx, args, reply, difference, "sdiffstore")).arity(-3).keys(Keys::ALL, &[Overwrite, Read]).flags(&[WRITE, DENY_OOM]).acl(Acl::SET)
        .doc("destination key...", "Stores what SDIFF gives."),
];

/// The sets that a command reads. There is at least one.
type Sets<'a> = SmallVec<[&'a Set; 8]>;

/// A missing key reads as an empty set.
#[inline]
fn read<'a>(tx: &'a Tx, key: &[u8]) -> CommandResult<&'a Set> {
    Ok(tx.get(key)?.unwrap_or_else(|| Set::empty()))
}

fn read_all<'a>(tx: &'a Tx, keys: &[&[u8]]) -> CommandResult<Sets<'a>> {
    keys.iter().map(|key| read(tx, key)).collect()
}

fn answer_set(set: &Set, reply: &mut Reply) {
    reply.set(set.len());
    set.iter().for_each(|member| member.write_to(reply));
}

fn answer_members<'a>(
    members: impl Iterator<Item = Text<'a>>,
    head: fn(&mut Reply, usize),
    reply: &mut Reply,
) {
    let pending = reply.pending_len();
    let len = members.inspect(|member| member.write_to(reply)).count();
    reply.finish(pending, head, len);
}

fn sadd(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.edit_as::<Set, _>("sadd", args[1], |set| set.add_all(&args[2..]))?);
    Ok(())
}

fn srem(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(tx.edit_as::<Set, _>("srem", args[1], |set| {
        set.count_named(&args[2..], |set, member| set.remove(member))
    })?);
    Ok(())
}

fn smove(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (source, destination, member) = (args[1], args[2], args[3]);
    let (is_missing, was_there) =
        tx.edit_as::<Set, _>("srem", source, |set| match source == destination {
            true => (set.is_new(), set.contains(Text::Bytes(member))),
            false => (set.is_new(), set.remove(member)),
        })?;
    if !is_missing {
        tx.edit_as::<Set, _>("sadd", destination, |set| was_there && set.add(member))?;
    }
    reply.flag(was_there);
    Ok(())
}

fn spop(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let count = match args.len() {
        2 => None,
        3 => Some(args.at_least(2, 0, CommandError::NOT_POSITIVE)?),
        _ => return Err(CommandError::SYNTAX),
    };
    let mut rng = tx.rng();
    let (before, mut size) = (tx.dirty_count(), 0);
    let takes_all = tx.edit_as::<Set, _>("spop", args[1], |set| {
        match count {
            None if set.is_empty() => {
                reply.null();
                return false;
            }
            None => {}
            Some(count) if count >= set.len() => {
                answer_set(set, reply);
                size = set.len();
                return !set.is_new();
            }
            Some(count) => reply.set(count),
        }
        for _ in 0..count.unwrap_or(1) {
            set.remove_nth(rng.usize(..set.len()), |member| reply.bulk(member));
        }
        false
    })?;
    if takes_all {
        tx.notify(EventClass::SET | EventClass::NONE_ON_REPLICAS, "spop", args[1]);
        tx.delete(args[1]);
        tx.recount_changes(before, size);
    }
    Ok(())
}

fn scard(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.count(read(tx, args[1])?.len());
    Ok(())
}

fn sismember(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.flag(read(tx, args[1])?.contains(Text::Bytes(args[2])));
    Ok(())
}

fn smismember(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let set = read(tx, args[1])?;
    reply.array(args.len() - 2);
    let members = Lookahead::new(set, args[2..].iter()).of(args[2..].iter());
    members.for_each(|member| reply.flag(set.contains(Text::Bytes(member))));
    Ok(())
}

fn smembers(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    answer_set(read(tx, args[1])?, reply);
    Ok(())
}

fn srandmember(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    match args.len() {
        2 => Text::write_or_null(random::one(tx.rng(), read(tx, args[1])?.iter()), reply),
        3 => {
            let (picks, set) = (Picks::parse(args, "")?.0, read(tx, args[1])?);
            reply.array(picks.count(set.len())?);
            let members = (|| set.iter(), set.is_packed());
            picks.answer(tx.rng(), members, reply, |reply, member| member.write_to(reply))?;
        }
        _ => return Err(CommandError::SYNTAX),
    }
    Ok(())
}

fn sscan(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (cursor, set) = (scan::cursor(args, 2)?, read(tx, args[1])?);
    // As in Redis, the options are not read when the key is missing.
    let options = args.options(if set.is_empty() { args.len() } else { 3 });
    let scan = Scan::parse(options, |word, _| scan::refuse(word))?;
    let (next, page) = set.scan(cursor, scan.count);
    scan::begin_page(reply, next);
    answer_members(page.filter(|member| scan.matches(&member.bytes())), Reply::array, reply);
    Ok(())
}

/// Drops repeats of one key, which could otherwise multiply the work.
fn distinct<'a>(sets: impl IntoIterator<Item = &'a Set>) -> Sets<'a> {
    let mut sets: Sets<'a> = sets.into_iter().collect();
    if sets.len() > sets.inline_size() {
        let mut seen = std::collections::HashSet::new();
        sets.retain(|set| seen.insert(std::ptr::from_ref(*set)));
    }
    sets
}

/// The members of `set`, to be looked up in the first of `others`.
fn members_for<'a>(set: &'a Set, others: &[&'a Set]) -> impl Iterator<Item = Text<'a>> + use<'a> {
    let other = others.first().copied().unwrap_or_else(|| Set::empty());
    Lookahead::new(other, set.iter().map(Text::bytes)).of(set.iter())
}

/// Whether to copy `set` into a hash table before asking it about this many members.
fn is_worth_indexing(set: &Set, questions: usize) -> bool {
    set.is_packed() && questions > 16
}

/// The members of the smallest set that all the others have.
fn shared(sets: Sets<'_>) -> impl Iterator<Item = Text<'_>> {
    let mut others = distinct(sets);
    others.sort_by_key(|set| set.len());
    let smallest = others.remove(0);
    let indexes = others.first().is_some_and(|set| is_worth_indexing(set, smallest.len()));
    let index = indexes.then(|| TextSet::from_iter(others.remove(0).iter()));
    members_for(smallest, &others).filter(move |member| {
        index.as_ref().is_none_or(|index| index.contains(member))
            && others.iter().all(|set| set.contains(*member))
    })
}

/// A new set, before it is built.
struct Combined<'a> {
    /// A large set that it includes whole, or an empty one.
    base: &'a Set,
    /// The other members, each once.
    members: Vec<Text<'a>>,
    /// They decide the order of a small set.
    limits: PackLimits,
}

impl<'a> Combined<'a> {
    fn of(members: Vec<Text<'a>>, limits: PackLimits) -> Self {
        Self { base: Set::empty(), members, limits }
    }

    fn build(self) -> Set {
        if self.base.is_empty() {
            return Set::of_distinct(self.members, &self.limits);
        }
        let mut set = self.base.clone();
        self.members.into_iter().for_each(|member| _ = set.insert(member));
        set
    }
}

/// As in Redis, the members keep their order unless they are all integers.
fn intersection<'a>(sets: Sets<'a>, limits: &PackLimits) -> Combined<'a> {
    let members: Vec<_> = shared(sets).collect();
    let sorts = members.len() <= limits.set_ints && members.iter().all(|it| it.as_int().is_some());
    Combined::of(members, if sorts { *limits } else { limits.without_sorting() })
}

fn union<'a>(sets: Sets<'a>, limits: &PackLimits) -> Combined<'a> {
    let sets = distinct(sets);
    let large = sets.iter().filter(|set| !set.is_packed() && set.len() > limits.most_set_members());
    let base = large.max_by_key(|set| set.len()).copied().unwrap_or_else(|| Set::empty());
    let others = || sets.iter().filter(|set| !std::ptr::eq(**set, base));
    let (mut seen, mut members) = (TextSet::default(), Vec::new());
    // The members of one set differ anyway.
    let may_repeat = others().count() > 1;
    if may_repeat {
        seen.reserve(2 * others().map(|set| set.len()).max().unwrap_or(0));
    }
    for set in others() {
        let is_new = |member: &Text<'a>| {
            (base.is_empty() || !base.contains(*member)) && (!may_repeat || seen.insert(*member))
        };
        members.extend(members_for(set, &[base]).filter(is_new));
    }
    Combined { base, members, limits: *limits }
}

/// Whether Redis makes a difference by copying the first set and then removing members, rather
/// than by adding those that stay. It takes the way that looks cheaper, and the two leave the
/// members of a small set in different orders.
fn is_made_by_removing(sets: &[&Set]) -> bool {
    let existing = sets.iter().filter(|set| !set.is_empty());
    sets[0].len() * existing.clone().count() / 2 > existing.map(|set| set.len()).sum()
}

fn difference<'a>(sets: Sets<'a>, limits: &PackLimits) -> Combined<'a> {
    let (first, others) = (sets[0], distinct(sets[1..].iter().copied()));
    // Small sets are cheaper to merge than to ask one by one about each member.
    let is_small = |set: &&Set| set.len() < first.len() / 4 || is_worth_indexing(set, first.len());
    let (small, large): (Sets<'_>, Sets<'_>) = others.into_iter().partition(is_small);
    let mut merged = TextSet::default();
    small.iter().for_each(|set| merged.extend(set.iter()));
    let stays = |member: &Text<'_>| {
        !merged.contains(member) && !large.iter().any(|set| set.contains(*member))
    };
    if first.is_packed() && is_made_by_removing(&sets) {
        let mut copy = Vec::from_iter(first.iter());
        let is_sorted = Set::sort_as_added(&mut copy, limits);
        copy.retain(stays);
        return Combined::of(copy, if is_sorted { *limits } else { limits.without_sorting() });
    }
    Combined::of(members_for(first, &large).filter(stays).collect(), *limits)
}

fn sinter(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    answer_members(shared(read_all(tx, &args[1..])?), Reply::set, reply);
    Ok(())
}

fn sintercard(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const TOO_FEW: &str = "ERR Number of keys can't be greater than number of args";
    const BAD_LIMIT: CommandError = CommandError::Fixed("ERR LIMIT can't be negative");
    let count = args.at_least(1, 1, CommandError::Fixed("ERR numkeys should be greater than 0"))?;
    let keys = args[2..].get(..count).ok_or(CommandError::Fixed(TOO_FEW))?;
    let (mut options, mut limit) = (args.options(2 + count), 0);
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"LIMIT" => limit = args.at_least(options.position()?, 0, BAD_LIMIT)?,
            _ => return Err(CommandError::SYNTAX),
        }
    }
    let members = shared(read_all(tx, keys)?);
    reply.count(members.take(if limit == 0 { usize::MAX } else { limit }).count());
    Ok(())
}

type Combine = for<'a> fn(Sets<'a>, &PackLimits) -> Combined<'a>;

fn list(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, combine: Combine) -> CommandResult {
    let Combined { base, mut members, limits } =
        combine(read_all(tx, &args[1..])?, tx.pack_limits());
    Set::sort_as_added(&mut members, &limits);
    answer_members(base.iter().chain(members), Reply::set, reply);
    Ok(())
}

fn store(
    tx: &mut Tx,
    args: Args<'_>,
    reply: &mut Reply,
    combine: Combine,
    event: &str,
) -> CommandResult {
    let set = combine(read_all(tx, &args[2..])?, tx.pack_limits()).build();
    reply.count(set.len());
    store_computed(tx, event, args[1], (!set.is_empty()).then(|| set.into()), &args[2..], &args);
    Ok(())
}
