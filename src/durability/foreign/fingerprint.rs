//! A number that differs between keyspaces that hold different data.

use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use crate::store::{Collection, Millis, Text, Tx, ValueRef};

/// Leaves out what a replay by Redis need not reproduce: expiry times, the keys and fields that
/// have expired by `now`, the order of hashes and sets, and all of a stream but its length.
pub fn of(tx: &Tx, now: Millis) -> u64 {
    let entries = tx.dbs().iter().zip(0..).flat_map(|(db, number)| {
        let live = db.iter().filter(|entry| entry.expiry().is_none_or(|time| time > now));
        live.filter_map(move |entry| {
            Some(hash(entry.key(), of_value(entry.value(), now)?.wrapping_add(number)))
        })
    });
    sum(entries)
}

/// `None` for a hash whose fields have all expired.
fn of_value(value: ValueRef<'_>, now: Millis) -> Option<u64> {
    let of_text = |seed: u64, text: Text<'_>| hash(&text.bytes(), seed);
    let contents = match value {
        ValueRef::String(text) => of_text(0, text),
        ValueRef::List(list) => list.iter().fold(0, of_text),
        ValueRef::Set(set) => sum(set.iter().map(|member| of_text(0, member))),
        ValueRef::Hash(fields) => {
            let live = fields.fields().filter(|field| field.expiry.is_none_or(|time| time > now));
            live.map(|field| of_text(of_text(0, field.name), field.value))
                .reduce(u64::wrapping_add)?
        }
        ValueRef::SortedSet(set) => {
            sum(set.iter().map(|(member, score)| hash(member, score.to_bits())))
        }
        ValueRef::Stream(stream) => stream.len() as u64,
    };
    Some(hash(value.kind().name().as_bytes(), contents))
}

fn sum(parts: impl Iterator<Item = u64>) -> u64 {
    parts.fold(0, u64::wrapping_add)
}
