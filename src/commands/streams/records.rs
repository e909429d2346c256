//! Writes entries into a reply.

use crate::resp::Reply;
use crate::store::stream::Record;

/// Writes an entry as an array, which the caller ends with `extra` more items.
#[inline]
pub fn write_record(reply: &mut Reply, record: Record<'_>, extra: usize) {
    let pairs = record.pairs();
    reply.array(2 + extra);
    reply.bulk(record.id.to_text());
    reply.array(pairs.len() * 2);
    for (field, value) in pairs {
        field.write_to(reply);
        value.write_to(reply);
    }
}

pub fn write_records<'a>(reply: &mut Reply, records: impl Iterator<Item = Record<'a>>) {
    let pending = reply.pending_len();
    let count = records.map(|record| write_record(reply, record, 0)).count();
    reply.finish(pending, Reply::array, count);
}

/// A COUNT for which 0 or less means all.
pub fn count_or_all(count: i64) -> usize {
    if count > 0 { count as usize } else { usize::MAX }
}
