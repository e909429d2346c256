//! SORT and SORT_RO.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::Range;

use memchr::{memchr, memmem};

use super::c_strings::before_nul;
use super::keys::store_computed_with;
use super::replay::{could_differ, is_replay};
use super::{
    Access::*, Acl, Args, CommandError, CommandResult, CustomKeys, DataCommand, KeySpec, Keys,
    Search, flags::*,
};
use crate::resp::Reply;
use crate::resp::number::parse_double;
use crate::store::list::List;
use crate::store::sorted_set::Direction;
use crate::store::{Collection, Entry, Text, Tx, ValueRef, Variant};

#[rustfmt::skip]
pub const COMMANDS: &[DataCommand] = &[
    DataCommand::new("sort", |tx, args, reply| sort(tx, args, reply, true)).arity(-2).keys(Keys::Custom(&SORT_KEYS), &[Read, Overwrite]).reads_by_pattern(pattern_option).key_mentions(option_names).flags(&[WRITE, DENY_OOM]).acl(SORTABLE).acl(Acl::DANGEROUS)
        .doc("key [BY pattern] [LIMIT offset count] [(GET pattern)...] [ASC|DESC] [ALPHA] [STORE destination]", "Sorts a list, a set or a sorted set, and perhaps stores the result."),
    DataCommand::new("sort_ro", |tx, args, reply| sort(tx, args, reply, false)).arity(-2).keys(Keys::Custom(&SORT_RO_KEYS), &[Read]).reads_by_pattern(pattern_option).key_mentions(option_names).flags(&[READONLY]).acl(SORTABLE).acl(Acl::DANGEROUS)
        .doc("key [BY pattern] [LIMIT offset count] [(GET pattern)...] [ASC|DESC] [ALPHA]", "Sorts a list, a set or a sorted set."),
];

const SORTABLE: Acl = Acl::SET.union(Acl::SORTEDSET).union(Acl::LIST);

const SOURCE: KeySpec =
    KeySpec { access: Read, search: Search::Range { from: 1, last: 0, step: 1 } };
/// The keys that BY and GET read are not among the arguments.
const BY_PATTERN: KeySpec = KeySpec { access: Read, search: Search::Unknown };
const DESTINATION: KeySpec = KeySpec { access: Overwrite, search: Search::Unknown };
const SORT_KEYS: CustomKeys =
    CustomKeys { find: source_and_destination, specs: &[SOURCE, BY_PATTERN, DESTINATION] };
const SORT_RO_KEYS: CustomKeys =
    CustomKeys { find: |args| Keys::FIRST.positions(args).to_vec(), specs: &[SOURCE, BY_PATTERN] };

/// Each GET adds one value for every element. These limit how much a short request can produce.
const MAX_FETCHED_VALUES: usize = 1 << 26;
const MAX_FETCHED_BYTES: usize = 2 << 30;

/// With LIMIT, at least this many elements gather before those that come too late are dropped.
const SPARE_ROOM: usize = 256;

/// The position of each keyword that has an argument after it.
fn keyword_positions(args: Args<'_>) -> impl Iterator<Item = usize> {
    let mut next = 2;
    std::iter::from_fn(move || {
        let at = (next + 1 < args.len()).then_some(next)?;
        next += match &args.keyword(at)[..] {
            b"LIMIT" => 3,
            b"BY" | b"GET" | b"STORE" => 2,
            _ => 1,
        };
        Some(at)
    })
}

fn source_and_destination(args: Args<'_>) -> Vec<usize> {
    let store = keyword_positions(args).filter(|&at| args.is(at, "STORE")).last();
    (1..args.len().min(2)).chain(store.map(|at| at + 1)).collect()
}

/// These include a STORE that a later one overrides, and a BY that only turns sorting off.
fn option_names(args: Args<'_>) -> Vec<usize> {
    let takes_name = |&at: &usize| matches!(&args.keyword(at)[..], b"BY" | b"GET" | b"STORE");
    keyword_positions(args).filter(takes_name).map(|at| at + 1).collect()
}

/// As in Redis, every GET counts, and a BY that names keys.
fn pattern_option(args: Args<'_>) -> Option<&'static str> {
    keyword_positions(args).find_map(|at| match &args.keyword(at)[..] {
        b"GET" => Some("GET"),
        b"BY" if matches!(Pattern::parse(args[at + 1]), Pattern::Key { .. }) => Some("BY"),
        _ => None,
    })
}

/// The value that a BY or GET pattern gives for an element.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    Itself,
    Nothing,
    /// A key with the element in it, and perhaps a field of the hash there.
    Key {
        prefix: &'a [u8],
        suffix: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let Some(star) = memchr(b'*', before_nul(text)) else {
            return if before_nul(text) == b"#" { Self::Itself } else { Self::Nothing };
        };
        let (prefix, rest) = (&text[..star], &text[star + 1..]);
        let searched = before_nul(rest);
        match memmem::find(searched, b"->").filter(|arrow| arrow + 2 < searched.len()) {
            Some(at) => Self::Key { prefix, suffix: &rest[..at], field: Some(&rest[at + 2..]) },
            None => Self::Key { prefix, suffix: rest, field: None },
        }
    }

    /// `key` is a scratch buffer for building the key's name.
    fn fetch<'t>(self, tx: &'t Tx, element: Text<'t>, key: &mut Vec<u8>) -> Option<Text<'t>> {
        let Self::Key { prefix, suffix, field } = self else {
            return matches!(self, Self::Itself).then_some(element);
        };
        key.clear();
        [prefix, &element.bytes(), suffix].iter().for_each(|part| key.extend_from_slice(part));
        match field {
            None => tx.string(key).ok()?,
            Some(field) => tx.hash(key).ok()?.get(field),
        }
    }
}

struct Query<'a> {
    /// `None` leaves the elements in their order.
    by: Option<Pattern<'a>>,
    gets: Vec<Pattern<'a>>,
    offset: i64,
    count: i64,
    is_descending: bool,
    is_alphabetic: bool,
    destination: Option<&'a [u8]>,
}

impl<'a> Query<'a> {
    fn parse(args: Args<'a>, may_store: bool) -> CommandResult<Self> {
        let mut query = Self {
            by: Some(Pattern::Itself),
            gets: Vec::new(),
            offset: 0,
            count: -1,
            is_descending: false,
            is_alphabetic: false,
            destination: None,
        };
        let mut options = args.options(2);
        while let Some(word) = options.keyword() {
            match &word[..] {
                b"ASC" => query.is_descending = false,
                b"DESC" => query.is_descending = true,
                b"ALPHA" => query.is_alphabetic = true,
                b"LIMIT" if options.rest().len() >= 2 => {
                    (query.offset, query.count) = (options.int()?, options.int()?);
                }
                b"STORE" if may_store => query.destination = Some(options.value()?),
                b"GET" => query.gets.push(Pattern::parse(options.value()?)),
                b"BY" => {
                    let by = Pattern::parse(options.value()?);
                    query.by = query.by.and(matches!(by, Pattern::Key { .. }).then_some(by));
                }
                _ => return Err(CommandError::SYNTAX),
            }
        }
        if query.gets.is_empty() {
            query.gets.push(Pattern::Itself);
        }
        Ok(query)
    }

    /// The positions that LIMIT picks from `len` results.
    fn window(&self, len: usize) -> Range<usize> {
        let start = usize::try_from(self.offset).unwrap_or(0).min(len);
        start..start + usize::try_from(self.count).unwrap_or(len).min(len - start)
    }

    /// The elements that LIMIT picks, in their order.
    fn elements<'t>(
        &self,
        tx: &'t Tx,
        source: ValueRef<'t>,
        for_script: bool,
    ) -> CommandResult<Vec<Text<'t>>> {
        let len = source.item_count();
        let window = self.window(len);
        // Without sorting, only the elements within LIMIT need to be read.
        let is_reversed = self.by.is_none() && self.is_descending;
        let read = match self.by {
            Some(_) => 0..len,
            None if is_reversed => len - window.end..len - window.start,
            None => window.clone(),
        };
        let elements: &mut dyn Iterator<Item = Text<'t>> = match source {
            ValueRef::List(list) => &mut list.range(read),
            ValueRef::SortedSet(set) => {
                &mut set.range(read, Direction::Ascending).map(|item| Text::Bytes(item.0))
            }
            ValueRef::Set(set) if self.by.is_some() => &mut set.iter(),
            // As in Redis, a set is sorted anyway when the result is stored or goes to a script.
            ValueRef::Set(set) if for_script || self.destination.is_some() => {
                let weighed = set.iter().map(|member| Ok((member.bytes(), member)));
                return self.arrange(len, weighed, |a, b| a.0[..].cmp(&b.0));
            }
            ValueRef::Set(set) => {
                return Ok(set.iter().skip(window.start).take(window.len()).collect());
            }
            _ => return Err(CommandError::WRONG_TYPE),
        };
        let Some(by) = self.by else {
            let mut elements = Vec::from_iter(elements);
            if is_reversed {
                elements.reverse();
            }
            return Ok(elements);
        };
        let mut key = Vec::new();
        let weighed = elements.map(|element| (by.fetch(tx, element, &mut key), element));
        match self.is_alphabetic {
            true => self.sorted_by_bytes(len, weighed, is_replay(tx)),
            false => self.sorted_by_number(len, weighed),
        }
    }

    fn sorted_by_number<'t>(
        &self,
        len: usize,
        weighed: impl Iterator<Item = Weighed<'t>>,
    ) -> CommandResult<Vec<Text<'t>>> {
        const NOT_A_NUMBER: CommandError =
            CommandError::Fixed("ERR One or more scores can't be converted into double");
        let scored = weighed.map(|(weight, element)| match weight.unwrap_or(Text::Int(0)) {
            Text::Int(number) => Ok((number as f64, element)),
            // Adding zero makes -0 equal to 0.
            Text::Bytes(text) => Ok((parse_double(text).ok_or(NOT_A_NUMBER)? + 0.0, element)),
        });
        self.arrange(len, scored, |a, b| {
            a.0.total_cmp(&b.0).then_with(|| a.1.bytes()[..].cmp(&b.1.bytes()))
        })
    }

    /// Elements of equal weight keep their order, in either direction.
    fn sorted_by_bytes<'t>(
        &self,
        len: usize,
        weighed: impl Iterator<Item = Weighed<'t>>,
        is_replay: bool,
    ) -> CommandResult<Vec<Text<'t>>> {
        let mut by_weight = HashMap::new();
        let places = weighed.zip(0..).map(|((weight, element), at): (_, i64)| {
            // Redis leaves ties to its sorting routine, and to the order in which it stores a set.
            if is_replay && by_weight.insert(weight, element).is_some_and(|other| other != element)
            {
                return Err(could_differ("it sorts by ALPHA weights of which some are equal"));
            }
            // Unless it stores the result, Redis compares the weights as C strings.
            let weight = weight.map(|weight| match weight {
                Text::Bytes(all) if self.destination.is_none() => {
                    Text::Bytes(before_nul(all)).bytes()
                }
                weight => weight.bytes(),
            });
            Ok(((weight, if self.is_descending { -at } else { at }), element))
        });
        self.arrange(len, places, |((a, a_at), _), ((b, b_at), _)| {
            a.as_deref().cmp(&b.as_deref()).then(a_at.cmp(b_at))
        })
    }

    /// Holds and sorts little more of the `len` elements than the window needs.
    fn arrange<'t, W>(
        &self,
        len: usize,
        weighed: impl Iterator<Item = CommandResult<(W, Text<'t>)>>,
        ascending: impl Fn(&(W, Text<'t>), &(W, Text<'t>)) -> Ordering,
    ) -> CommandResult<Vec<Text<'t>>> {
        let window = self.window(len);
        let compare = |a: &_, b: &_| match self.is_descending {
            true => ascending(b, a),
            false => ascending(a, b),
        };
        let room = (2 * window.end + SPARE_ROOM).min(len);
        // Once the list has been cut, nothing after its element at `window.end` can be picked.
        let (mut first, mut is_cut) = (Vec::with_capacity(room), false);
        for element in weighed {
            let element = element?;
            if first.len() == room {
                first.select_nth_unstable_by(window.end, compare);
                first.truncate(window.end + 1);
                is_cut = true;
            }
            if !is_cut || compare(&element, &first[window.end]).is_lt() {
                first.push(element);
            }
        }
        if window.end < first.len() {
            first.select_nth_unstable_by(window.end, compare);
        }
        if window.start > 0 && !window.is_empty() {
            first[..window.end].select_nth_unstable_by(window.start, compare);
        }
        first[window.clone()].sort_unstable_by(compare);
        Ok(first[window].iter().map(|(_, element)| *element).collect())
    }
}

/// An element after its weight, which is `None` if BY finds nothing.
type Weighed<'t> = (Option<Text<'t>>, Text<'t>);

fn sort(tx: &mut Tx, args: Args<'_>, reply: &mut Reply, may_store: bool) -> CommandResult {
    let query = Query::parse(args, may_store)?;
    let source = tx.entry(args[1]).map_or(ValueRef::List(List::empty()), Entry::value);
    let (elements, gets) = (query.elements(tx, source, reply.is_for_script())?, &query.gets);
    let count = elements.len().saturating_mul(gets.len());
    if count > MAX_FETCHED_VALUES.max(elements.len()) {
        return Err(CommandError::REPLY_TOO_LARGE);
    }
    let mut key = Vec::new();
    let values =
        (0..count).map(|at| gets[at % gets.len()].fetch(tx, elements[at / gets.len()], &mut key));
    let Some(destination) = query.destination else {
        reply.array(count);
        values.for_each(|value| Text::write_or_null(value, reply));
        return Ok(());
    };
    let values: Vec<_> = values.map(|value| value.unwrap_or(Text::Bytes(&[]))).collect();
    let is_fetched = !matches!(gets[..], [Pattern::Itself]);
    if is_fetched && values.iter().map(|value| value.len()).sum::<usize>() > MAX_FETCHED_BYTES {
        return Err(CommandError::REPLY_TOO_LARGE);
    }
    let list = values.into_iter().collect();
    let before = tx.dirty_count();
    store(tx, destination, list);
    if count > 0 {
        tx.recount_changes(before, count);
    }
    reply.count(count);
    Ok(())
}

/// The effects list the elements, since ties and expired keys could make a replayed SORT differ.
fn store(tx: &mut Tx, key: &[u8], list: List) {
    let list = (!list.is_empty()).then(|| list.into());
    store_computed_with(tx, "sortstore", key, list, &[], |value, effects| {
        effects.command(&[b"DEL", key]);
        for element in List::of(value.as_ref()).into_iter().flat_map(List::iter) {
            effects.extend("RPUSH", key, &[&element.bytes()]);
        }
    });
}
