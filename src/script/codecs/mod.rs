//! The `cjson`, `cmsgpack` and `struct` libraries.

pub mod json;
pub mod msgpack;
pub mod records;

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::lua::{Slot, Table};
use super::stdlib::table::compare_texts;

type Entries<'a> = SmallVec<[(Slot<'a>, Slot<'a>); 16]>;

/// A table's entries with numbers first and then strings, each in ascending order.
///
/// LuaJIT's own order changes from run to run, and scripts compare encoded values.
#[inline]
fn sorted_entries(table: Table<'_>) -> Entries<'_> {
    let mut entries: Entries<'_> = table.entries().collect();
    entries.sort_unstable_by(|&(left, _), &(right, _)| compare_keys(left, right));
    entries
}

#[inline]
fn compare_keys(left: Slot<'_>, right: Slot<'_>) -> Ordering {
    if let (Some(left), Some(right)) = (left.as_text(), right.as_text()) {
        return compare_texts(left, right);
    }
    if let (Some(left), Some(right)) = (left.as_number(), right.as_number()) {
        return left.total_cmp(&right);
    }
    let rank = |key: Slot<'_>| (key.as_number().is_none(), key.type_name(), key.is_truthy());
    rank(left).cmp(&rank(right))
}

/// How many keys a table has and the largest, if all are positive integers.
#[inline]
fn measure_array(table: Table<'_>) -> Option<(usize, usize)> {
    table.entries().try_fold((0, 0), |(count, largest), (key, _)| {
        let key = key.as_number()?;
        let index = key as i32;
        (index > 0 && f64::from(index) == key).then(|| (count + 1, largest.max(index as usize)))
    })
}
