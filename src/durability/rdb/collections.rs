//! Reads lists, sets, hashes and sorted sets, in each of their encodings.

use super::format::types::*;
use super::input::Input;
use super::{Fault, intset, listpack, ziplist, zipmap};
use crate::resp::number::{parse_double, unsigned_double_prefix};
use crate::store::hash::{self, Hash};
use crate::store::sorted_set::{self, SortedSet};
use crate::store::{PackLimits, Text, TextSet, list::List, set::Set};

/// How a node of a list is stored.
const ONE_ELEMENT: u64 = 1;
const PACKED_ELEMENTS: u64 = 2;

/// A collection of up to this many items is read whole, to be built in one step.
const FEW: u64 = 512;

/// Strings, one after another in one buffer.
#[derive(Default)]
struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
    }

    fn iter(&self) -> impl Iterator<Item = Text<'_>> {
        let mut start = 0;
        self.ends
            .iter()
            .map(move |&end| Text::Bytes(&self.bytes[std::mem::replace(&mut start, end)..end]))
    }
}

pub fn list(input: &mut Input<'_>, encoding: u8) -> Result<List, Fault> {
    let (mut elements, mut string) = (Strings::default(), Vec::new());
    let nodes = if encoding == LIST_ZIPLIST { 1 } else { input.length()? };
    for _ in 0..nodes {
        let container = match encoding {
            LIST => ONE_ELEMENT,
            LIST_OF_LISTPACKS => input.length()?,
            _ => PACKED_ELEMENTS,
        };
        input.string_into(&mut string)?;
        match container {
            ONE_ELEMENT => elements.push(&string),
            PACKED_ELEMENTS if nodes == 1 => {
                return Ok(unpack(&string, encoding)?.into_iter().collect());
            }
            PACKED_ELEMENTS => {
                unpack(&string, encoding)?.iter().for_each(|text| elements.push(&text.bytes()))
            }
            _ => return Err(Fault::Damaged("a list node of no known kind")),
        }
    }
    Ok(elements.iter().collect())
}

/// The limits within which a value in this encoding is packed. What the file holds packed stays
/// so if it can, since the order of its items may be one that clients rely on.
pub fn limits_of(encoding: u8) -> PackLimits {
    match encoding {
        SET | HASH => PackLimits::DEFAULT,
        SET_LISTPACK => PackLimits::MAX.without_sorting(),
        _ => PackLimits::MAX,
    }
}

pub fn set(input: &mut Input<'_>, encoding: u8) -> Result<Set, Fault> {
    let mut set = Set::default();
    let pack =
        |members: &[[Text<'_>; 1]]| Set::packed(members.as_flattened(), &limits_of(encoding));
    let packed = read_items(input, encoding, pack, |[member]| is_new(set.insert(member)))?;
    Ok(packed.unwrap_or(set))
}

pub fn hash(input: &mut Input<'_>, encoding: u8) -> Result<Hash, Fault> {
    let mut hash = hash::Builder::default();
    let pack = |pairs: &[[Text<'_>; 2]]| Hash::packed(pairs, &limits_of(encoding));
    let packed = read_items(input, encoding, pack, |[field, value]| {
        is_new(hash.insert(&field.bytes(), &value.bytes(), None))
    })?;
    Ok(packed.unwrap_or_else(|| hash.finish()))
}

pub fn sorted_set(input: &mut Input<'_>, encoding: u8) -> Result<SortedSet, Fault> {
    let score = |text: Text<'_>| {
        let score = match text {
            Text::Int(whole) => Some(whole as f64),
            Text::Bytes(bits) if encoding == ZSET => bits.try_into().ok().map(f64::from_le_bytes),
            Text::Bytes(digits) => parse_double(digits).or_else(|| leading_number(digits)),
        };
        score.filter(|score| !score.is_nan())
    };
    let pack = |pairs: &[[Text<'_>; 2]]| {
        let members: Vec<_> = pairs.iter().map(|[member, _]| member.bytes()).collect();
        let mut items = Vec::with_capacity(pairs.len());
        for (member, &[_, text]) in members.iter().zip(pairs) {
            items.push((&member[..], score(text)?));
        }
        SortedSet::packed(&mut items)
    };
    let mut large = None;
    let packed = read_items(input, encoding, pack, |[member, text]| {
        let score = score(text).ok_or(Fault::Damaged("a score that is not a number"))?;
        is_new(
            large.get_or_insert_with(sorted_set::Builder::default).insert(&member.bytes(), score),
        )
    })?;
    Ok(packed.or(large.map(SortedSet::from)).unwrap_or_default())
}

/// Redis reads a stored score less strictly than an argument: it may be out of range, or have
/// spaces before it and anything after it.
fn leading_number(text: &[u8]) -> Option<f64> {
    let mut text = text.trim_ascii_start();
    let sign = if text.starts_with(b"-") { -1.0 } else { 1.0 };
    if let [b'-' | b'+', rest @ ..] = text {
        text = rest;
    }
    unsigned_double_prefix(text).map(|(number, _)| sign * number)
}

pub fn is_new(was_added: bool) -> Result<(), Fault> {
    if was_added { Ok(()) } else { Err(Fault::Damaged("a member or field that is there twice")) }
}

/// Reads a collection whose items are `N` strings each, the first of them its name. If they are
/// few and their names differ, `pack` may make it at once. Otherwise `add` is given each item.
pub fn read_items<const N: usize, T>(
    input: &mut Input<'_>,
    encoding: u8,
    pack: impl FnOnce(&[[Text<'_>; N]]) -> Option<T>,
    mut add: impl FnMut([Text<'_>; N]) -> Result<(), Fault>,
) -> Result<Option<T>, Fault> {
    let (mut string, mut strings) = (Vec::new(), Strings::default());
    let texts = if let SET | HASH | ZSET | ZSET_WITH_TEXT_SCORES = encoding {
        let count = input.length()?;
        if count > FEW {
            let mut parts = [const { Vec::new() }; N];
            for _ in 0..count {
                (0..N).try_for_each(|at| read_part(input, encoding, at, &mut parts[at]))?;
                add(parts.each_ref().map(|part| Text::Bytes(part)))?;
            }
            return Ok(None);
        }
        let count = N * count as usize;
        strings.ends.reserve(count);
        strings.bytes.reserve(16 * count);
        for at in 0..count {
            read_part(input, encoding, at % N, &mut string)?;
            strings.push(&string);
        }
        strings.iter().collect()
    } else {
        input.string_into(&mut string)?;
        unpack(&string, encoding)?
    };
    let (items, []) = texts.as_chunks() else {
        return Err(Fault::Damaged("a packed collection whose last item is not whole"));
    };
    if (1..=PackLimits::MAX.set_members).contains(&items.len())
        && are_distinct(items.iter().map(|item| item[0]))
        && let Some(packed) = pack(items)
    {
        return Ok(Some(packed));
    }
    items.iter().copied().try_for_each(add).map(|()| None)
}

/// Reads the string at this position within an item, or the bytes of a score.
#[inline]
fn read_part(
    input: &mut Input<'_>,
    encoding: u8,
    at: usize,
    part: &mut Vec<u8>,
) -> Result<(), Fault> {
    part.clear();
    let text = match (encoding, at) {
        (ZSET, 1) => return input.append_to(part, size_of::<f64>() as u64),
        (ZSET_WITH_TEXT_SCORES, 1) => match input.byte()? {
            253 => "nan",
            254 => "inf",
            255 => "-inf",
            len => return input.append_to(part, len.into()),
        },
        _ => return input.string_into(part),
    };
    part.extend_from_slice(text.as_bytes());
    Ok(())
}

fn are_distinct<'a>(mut names: impl ExactSizeIterator<Item = Text<'a>>) -> bool {
    let mut seen = TextSet::with_capacity_and_hasher(names.len(), Default::default());
    names.all(|name| seen.insert(name))
}

fn unpack(packed: &[u8], encoding: u8) -> Result<Vec<Text<'_>>, Fault> {
    match encoding {
        SET_INTSET => intset::items(packed),
        HASH_ZIPMAP => zipmap::items(packed),
        LIST_ZIPLIST | LIST_OF_ZIPLISTS | HASH_ZIPLIST | ZSET_ZIPLIST => ziplist::items(packed),
        _ => {
            // The shortest item takes two bytes.
            let mut items = Vec::with_capacity((packed.len() / 2).min(2 * FEW as usize));
            for item in listpack::Reader::new(packed)? {
                items.push(item?);
            }
            Ok(items)
        }
    }
}
