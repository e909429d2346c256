//! The encodings of a key's value.

use super::format::{Dialect, Version, types};
use super::input::Input;
use super::output::{write_length, write_string, write_text, write_type_and_key};
use super::{Fault, collections, expiring_hashes, intset, listpack, stream};
use crate::store::{Collection, Text, Value, ValueRef};

/// Writes the type, the key if there is one, and the value. Packed hashes and sets stay packed, which
/// keeps the order of their items. Other collections go item by item.
#[inline]
pub fn write(out: &mut Vec<u8>, key: Option<&[u8]>, value: ValueRef<'_>, version: Version) {
    match value {
        ValueRef::String(text) => {
            write_type_and_key(out, types::STRING, key);
            write_text(out, text);
        }
        ValueRef::Set(set) if set.is_sorted() => {
            write_type_and_key(out, types::SET_INTSET, key);
            intset::write(out, set.iter().filter_map(Text::as_int));
        }
        ValueRef::Set(set) if set.is_packed() => {
            write_type_and_key(out, types::SET_LISTPACK, key);
            listpack::write(out, set.iter());
        }
        ValueRef::Hash(hash) if let Some(soonest) = expiring_hashes::soonest(hash, version) => {
            expiring_hashes::write(out, key, hash, soonest, version);
        }
        ValueRef::Hash(hash) if hash.is_packed() => {
            write_type_and_key(out, types::HASH_LISTPACK, key);
            listpack::write(out, hash.iter().flat_map(<[_; 2]>::from));
        }
        ValueRef::List(list) => {
            write_head(out, key, value, version);
            list.iter().for_each(|element| write_text(out, element));
        }
        ValueRef::Set(set) => {
            write_head(out, key, value, version);
            set.iter().for_each(|member| write_text(out, member));
        }
        ValueRef::Hash(hash) => {
            write_head(out, key, value, version);
            hash.iter().flat_map(<[_; 2]>::from).for_each(|text| write_text(out, text));
        }
        ValueRef::SortedSet(set) => {
            write_head(out, key, value, version);
            set.iter().for_each(|(member, score)| write_member(out, member, score));
        }
        ValueRef::Stream(entries) => {
            write_head(out, key, value, version);
            stream::write(out, entries);
        }
    }
}

/// Writes the type, the key if there is one, and the number of bytes, items or blocks that follow.
#[inline]
pub fn write_head(out: &mut Vec<u8>, key: Option<&[u8]>, value: ValueRef<'_>, version: Version) {
    let (encoding, len) = match value {
        ValueRef::String(text) => (types::STRING, text.len()),
        ValueRef::List(list) => (types::LIST, list.len()),
        ValueRef::Set(set) => (types::SET, set.len()),
        ValueRef::Hash(hash) if let Some(soonest) = expiring_hashes::soonest(hash, version) => {
            return expiring_hashes::write_head(out, key, hash.len(), soonest, version);
        }
        ValueRef::Hash(hash) => (types::HASH, hash.len()),
        ValueRef::SortedSet(set) => (types::ZSET, set.len()),
        ValueRef::Stream(stream) => (types::STREAM_3, stream.blocks().len()),
    };
    write_type_and_key(out, encoding, key);
    write_length(out, len as u64);
}

#[inline]
pub fn write_member(out: &mut Vec<u8>, member: &[u8], score: f64) {
    write_string(out, member);
    out.extend(score.to_le_bytes());
}

/// `None` stands for a collection with no items, which no key can hold.
pub fn read(input: &mut Input<'_>, encoding: u8, dialect: Dialect) -> Result<Option<Value>, Fault> {
    use types::*;
    let is_redis = dialect == Dialect::Redis;
    match encoding {
        STRING => input.string().map(string).map(Some),
        LIST | LIST_ZIPLIST | LIST_OF_ZIPLISTS | LIST_OF_LISTPACKS => {
            collections::list(input, encoding).map(unless_empty)
        }
        SET | SET_INTSET | SET_LISTPACK => collections::set(input, encoding).map(unless_empty),
        HASH | HASH_ZIPMAP | HASH_ZIPLIST | HASH_LISTPACK => {
            collections::hash(input, encoding).map(unless_empty)
        }
        ZSET | ZSET_WITH_TEXT_SCORES | ZSET_ZIPLIST | ZSET_LISTPACK => {
            collections::sorted_set(input, encoding).map(unless_empty)
        }
        EARLY_EXPIRING_HASH
        | EARLY_EXPIRING_HASH_LISTPACK
        | EXPIRING_HASH
        | EXPIRING_HASH_LISTPACK
            if is_redis =>
        {
            expiring_hashes::read(input, encoding).map(unless_empty)
        }
        EARLY_EXPIRING_HASH => expiring_hashes::read_valkeys(input).map(unless_empty),
        STREAM_1 => stream::read(input, 1).map(unless_empty),
        STREAM_2 => stream::read(input, 2).map(unless_empty),
        STREAM_3 => stream::read(input, 3).map(unless_empty),
        STREAM_4 if is_redis => stream::read(input, 4).map(unless_empty),
        STREAM_5 if is_redis => stream::read(input, 5).map(unless_empty),
        ARRAY if is_redis => Err(cannot_hold("a value of the type array")),
        MODULE => {
            let name = module_name(input.length()?);
            Err(cannot_hold(&format!("a value of the module type {name}")))
        }
        _ => Err(Fault::Damaged("a value of no known type")),
    }
}

fn unless_empty(collection: impl Collection + Into<Value>) -> Option<Value> {
    collection.keeps_its_key().then(|| collection.into())
}

pub fn string(mut bytes: Vec<u8>) -> Value {
    bytes.shrink_to_fit();
    Value::String(bytes)
}

pub fn cannot_hold(what: &str) -> Fault {
    Fault::Unsupported(format!(
        "it has {what}, which tidelock cannot hold. Delete or convert the key on the server that \
         it came from, and try again"
    ))
}

/// A module's id is nine letters of six bits each, then ten bits of version.
pub fn module_name(id: u64) -> String {
    const LETTERS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    (0..9).map(|at| char::from(LETTERS[(id >> (58 - 6 * at)) as usize % 64])).collect()
}
