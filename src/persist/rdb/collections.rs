//! Reads lists, sets, hashes and sorted sets, in each of their encodings.

use super::format::types::*;
use super::input::Input;
use super::{Fault, listpack, values, ziplist};
use crate::resp::number::parse_double;
use crate::store::hash::{self, Hash};
use crate::store::{Text, list::List, set::Set, sorted_set::SortedSet};

pub const FIELD_EXPIRY: &str = "hash fields that expire";

/// How a node of a list is stored.
const ONE_ELEMENT: u64 = 1;
const PACKED_ELEMENTS: u64 = 2;

pub fn list(input: &mut Input<'_>, encoding: u8) -> Result<List, Fault> {
    // A list is built fastest from all its elements at once.
    let (mut bytes, mut ends, mut string) = (Vec::new(), Vec::new(), Vec::new());
    let mut push = |element: Text<'_>| {
        bytes.extend_from_slice(&element.bytes());
        ends.push(bytes.len());
    };
    let nodes = if encoding == LIST_ZIPLIST { 1 } else { input.length()? };
    for _ in 0..nodes {
        let container = match encoding {
            LIST => ONE_ELEMENT,
            LIST_OF_LISTPACKS => input.length()?,
            _ => PACKED_ELEMENTS,
        };
        input.string_into(&mut string)?;
        match container {
            ONE_ELEMENT => push(Text::Bytes(&string)),
            PACKED_ELEMENTS => unpack(&string, encoding)?.into_iter().for_each(&mut push),
            _ => return Err(Fault::Damaged("a list node of no known kind")),
        }
    }
    let elements =
        ends.iter().scan(0, |start, &end| Some(&bytes[std::mem::replace(start, end)..end]));
    Ok(elements.map(Text::Bytes).collect())
}

pub fn set(input: &mut Input<'_>, encoding: u8) -> Result<Set, Fault> {
    let mut set = Set::default();
    for_each_group(input, encoding, |[member]| is_new(set.insert(member)))?;
    Ok(set)
}

pub fn hash(input: &mut Input<'_>, encoding: u8) -> Result<Hash, Fault> {
    let mut hash = hash::Builder::default();
    for_each_group(input, encoding, |[field, value]| {
        is_new(hash.insert(&field.bytes(), &value.bytes()))
    })?;
    Ok(hash.finish())
}

/// A small hash keeps its encoding with expiry times after the last of them has been removed.
pub fn once_expiring_hash(input: &mut Input<'_>) -> Result<Hash, Fault> {
    let (mut hash, _soonest_expiry) = (hash::Builder::default(), input.array::<8>()?);
    for_each_group(input, EXPIRING_HASH_LISTPACK, |[field, value, expiry]| {
        if expiry.as_int() != Some(0) {
            return Err(values::cannot_hold(FIELD_EXPIRY));
        }
        is_new(hash.insert(&field.bytes(), &value.bytes()))
    })?;
    Ok(hash.finish())
}

pub fn sorted_set(input: &mut Input<'_>, encoding: u8) -> Result<SortedSet, Fault> {
    let mut set = SortedSet::default();
    let mut add = |member: &[u8], score: Option<f64>| {
        let score = score.filter(|score| !score.is_nan());
        is_new(set.insert(member, score.ok_or(Fault::Damaged("a score that is not a number"))?))
    };
    if let ZSET | ZSET_WITH_TEXT_SCORES = encoding {
        let mut member = Vec::new();
        for _ in 0..input.length()? {
            input.string_into(&mut member)?;
            add(&member, score(input, encoding)?)?;
        }
    } else {
        for_each_group(input, encoding, |[member, score]| match score {
            Text::Int(score) => add(&member.bytes(), Some(score as f64)),
            Text::Bytes(score) => add(&member.bytes(), parse_double(score)),
        })?;
    }
    Ok(set)
}

fn score(input: &mut Input<'_>, encoding: u8) -> Result<Option<f64>, Fault> {
    if encoding == ZSET {
        return Ok(Some(f64::from_le_bytes(input.array()?)));
    }
    Ok(match input.byte()? {
        253 => None,
        254 => Some(f64::INFINITY),
        255 => Some(f64::NEG_INFINITY),
        len => {
            let mut text = Vec::new();
            input.append_to(&mut text, len.into())?;
            parse_double(&text)
        }
    })
}

fn is_new(was_added: bool) -> Result<(), Fault> {
    if was_added { Ok(()) } else { Err(Fault::Damaged("a member or field that is there twice")) }
}

/// Visits a collection whose items are `N` strings each, stored one by one or packed into one.
fn for_each_group<const N: usize>(
    input: &mut Input<'_>,
    encoding: u8,
    mut visit: impl FnMut([Text<'_>; N]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    if let SET | HASH = encoding {
        let mut strings = [const { Vec::new() }; N];
        for _ in 0..input.length()? {
            strings.iter_mut().try_for_each(|string| input.string_into(string))?;
            visit(strings.each_ref().map(|string| Text::Bytes(string)))?;
        }
        return Ok(());
    }
    let packed = input.string()?;
    match unpack(&packed, encoding)?.as_chunks() {
        (groups, []) => groups.iter().copied().try_for_each(visit),
        _ => Err(Fault::Damaged("a packed collection whose last item is not whole")),
    }
}

fn unpack(packed: &[u8], encoding: u8) -> Result<Vec<Text<'_>>, Fault> {
    match encoding {
        SET_INTSET => intset(packed).ok_or(Fault::Damaged("a malformed set of integers")),
        LIST_ZIPLIST | LIST_OF_ZIPLISTS | HASH_ZIPLIST | ZSET_ZIPLIST => ziplist::items(packed),
        _ => listpack::Reader::new(packed)?.collect(),
    }
}

/// The width and the count of the integers in 4 bytes each, and then the integers.
fn intset(mut packed: &[u8]) -> Option<Vec<Text<'_>>> {
    let mut number = || usize::try_from(listpack::signed(packed.split_off(..4)?)).ok();
    let (width, count) = (number()?, number()?);
    let is_sound = matches!(width, 2 | 4 | 8) && packed.len() == width * count;
    is_sound.then(|| packed.chunks(width).map(|int| Text::Int(listpack::signed(int))).collect())
}
