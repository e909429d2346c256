//! A bounded copy of a key's value, and the difference between two of them.
//!
//! A value of any type is seen as items with names. A small one is copied whole. Of a large one, only
//! the first items are, and those that the run's calls have named.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};
use xxhash_rust::xxh3::xxh3_64;

use crate::resp::number::{format_double, parse_int};
use crate::resp::words::quote;
use crate::store::stream::{Group, Id, Record, Stream};
use crate::store::{Collection, Kind, Millis, Text, Tx, ValueRef, hash::Field};

/// A value is copied whole if its items fit this, with [`ITEM_BYTES`] for each.
const MAX_BYTES: usize = 1 << 20;
const ITEM_BYTES: usize = 100;
/// The rest of a longer string is compared by its hash.
const MAX_KEPT_BYTES: usize = 64 << 10;
const SHOWN_BYTES: usize = 80;
const MAX_ROWS: usize = 20;
/// After this, two lists are compared more coarsely.
const LIST_DIFF_TIME: Duration = Duration::from_millis(5);

pub struct Row {
    pub subject: String,
    /// `None` where there is no such item.
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Value,
    Index(i64),
    Field(Vec<u8>),
    Member(Vec<u8>),
    Entry(Id),
    LastId,
    Group(Vec<u8>),
    Pending(Vec<u8>, Id),
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Item {
    /// The start of a user's string, with the length and the hash of all of it.
    string: Option<(Vec<u8>, usize, u64)>,
    /// Our own words, which follow it.
    remark: String,
}

#[derive(Default)]
pub struct View {
    pub kind: Option<Kind>,
    len: usize,
    expiry: Option<Millis>,
    /// `None` for an item that was looked for and is not there.
    items: BTreeMap<Name, Option<Item>>,
    is_partial: bool,
}

impl View {
    /// Of a large value it takes the items that `words` may name, and those that `other` has.
    pub fn of(tx: &Tx, db: usize, key: &[u8], words: &[Vec<u8>], other: Option<&Self>) -> Self {
        let Some(entry) = tx.peek_in(db, key) else { return Self::default() };
        let (value, now) = (entry.value(), tx.now());
        let (kind, len) = (Some(value.kind()), value.item_count());
        let mut view = Self { kind, len, expiry: entry.expiry(), ..Self::default() };
        // One push or pop at the head of a list makes every index differ.
        let (first_items, mut bytes) = (if kind == Some(Kind::List) { 3 } else { MAX_ROWS }, 0);
        for (name, item) in items(value, now) {
            let name_bytes =
                if let Name::Field(it) | Name::Member(it) = &name { it.len() } else { 0 };
            let string_bytes = item.string.as_ref().map_or(0, |(_, len, _)| *len);
            bytes += ITEM_BYTES + name_bytes + string_bytes + item.remark.len();
            view.is_partial = len * ITEM_BYTES > MAX_BYTES && view.items.len() == first_items
                || bytes > MAX_BYTES && !view.items.is_empty();
            if view.is_partial {
                break;
            }
            view.items.insert(name, Some(item));
        }
        if view.is_partial {
            let named = words.iter().filter_map(|word| name_in(value, word));
            let others = other.into_iter().flat_map(|other| other.items.keys().cloned());
            let last = matches!(value, ValueRef::List(_)).then_some(Name::Index(-1));
            for name in named.chain(others).chain(last) {
                let item = look_up(value, &name, now);
                view.items.insert(name, item);
            }
        }
        view
    }

    /// A summary, and a row for each of the first items that differ. `None` if the key has not changed.
    pub fn difference(&self, new: &Self, now: Millis) -> Option<(String, Vec<Row>)> {
        let is_partial = self.is_partial || new.is_partial;
        let are_lists = (self.kind, new.kind) == (Some(Kind::List), Some(Kind::List));
        let mut rows = if are_lists && !is_partial { self.list_rows(new) } else { self.rows(new) };
        let more = rows.len().saturating_sub(MAX_ROWS);
        rows.truncate(MAX_ROWS);
        if self.expiry != new.expiry && new.kind.is_some() {
            let [old, new] = [self, new].map(|it| it.expiry.map(|time| time_left(time, now)));
            rows.push(Row { subject: "expiry".into(), old, new });
        }
        if rows.is_empty() && !is_partial && self.kind == new.kind {
            return None;
        }
        let mut summary = match (self.kind, new.kind) {
            (None, _) => format!("created: {}", new.describe()),
            (_, None) => format!("deleted: {}", self.describe()),
            _ if (self.kind, self.len) == (new.kind, new.len) => self.describe(),
            _ => format!("{} -> {}", self.describe(), new.describe()),
        };
        if is_partial {
            summary.push_str("; too large to compare whole, so more may differ");
        } else if more > 0 {
            summary.push_str(&format!("; {more} more differ than are shown"));
        }
        Some((summary, rows))
    }

    fn describe(&self) -> String {
        match self.kind {
            None | Some(Kind::String) => "string".into(),
            Some(kind) => format!("{} of {}", kind.name(), self.len),
        }
    }

    /// `None` if it is not known whether there is such an item.
    fn get(&self, name: &Name) -> Option<Option<&Item>> {
        let name = match *name {
            Name::Index(at @ ..0) if !self.is_partial => &Name::Index(at + self.len as i64),
            _ => name,
        };
        self.items.get(name).map(Option::as_ref).or((!self.is_partial).then_some(None))
    }

    fn rows(&self, new: &Self) -> Vec<Row> {
        let names: BTreeSet<_> = self.items.keys().chain(new.items.keys()).collect();
        let pairs =
            names.into_iter().filter_map(|name| Some((name, self.get(name)?, new.get(name)?)));
        pairs
            .filter(|(_, old, new)| old != new)
            .map(|(name, old, new)| row(name, old, new))
            .collect()
    }

    /// A removed item has its old index, and an added one its new index.
    fn list_rows(&self, new: &Self) -> Vec<Row> {
        let [old, new] = [self, new].map(|it| Vec::from_iter(it.items.values().flatten()));
        let (deadline, mut rows) = (Some(Instant::now() + LIST_DIFF_TIME), Vec::new());
        for edit in capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline) {
            let (tag, removed, added) = edit.as_tag_tuple();
            let index = |at| Name::Index(at as i64);
            if tag == DiffTag::Replace && removed == added {
                rows.extend(added.map(|at| row(&index(at), Some(old[at]), Some(new[at]))));
            } else if tag != DiffTag::Equal {
                rows.extend(removed.map(|at| row(&index(at), Some(old[at]), None)));
                rows.extend(added.map(|at| row(&index(at), None, Some(new[at]))));
            }
        }
        rows
    }
}

fn row(name: &Name, old: Option<&Item>, new: Option<&Item>) -> Row {
    // Long strings are shown from just before their first difference.
    let [old_start, new_start] = [old, new].map(|item| Some(&item?.string.as_ref()?.0));
    let differs_at = old_start.zip(new_start).filter(|(old, new)| old != new);
    let same = differs_at.map_or(0, |(a, b)| a.iter().zip(b).take_while(|(a, b)| a == b).count());
    let from = if same < SHOWN_BYTES { 0 } else { same - SHOWN_BYTES / 4 };
    let show = |item: &Item| {
        let string = item.string.as_ref().map(|(start, len, _)| excerpt(start, *len, from));
        string.unwrap_or_default() + &item.remark
    };
    let subject = match name {
        Name::Value => "value".into(),
        Name::Index(at) => format!("item {at}"),
        Name::Field(field) => format!("field {}", short(field)),
        Name::Member(member) => format!("member {}", short(member)),
        Name::Entry(id) => format!("entry {}", id_text(*id)),
        Name::LastId => "last id".into(),
        Name::Group(group) => format!("group {}", short(group)),
        Name::Pending(group, id) => format!("pending {} in {}", id_text(*id), short(group)),
    };
    Row { subject, old: old.map(show), new: new.map(show) }
}

/// `start` is the start of a string of `len` bytes.
fn excerpt(start: &[u8], len: usize, from: usize) -> String {
    let shown = &start[from..start.len().min(from + SHOWN_BYTES)];
    match (from, shown.len() == len) {
        (_, true) => quote(shown),
        (0, _) => format!("{}... ({len} bytes)", quote(shown)),
        _ => format!("{} (from byte {from} of {len})", quote(shown)),
    }
}

fn short(text: &[u8]) -> String {
    excerpt(text, text.len(), 0)
}

fn id_text(id: Id) -> String {
    String::from_utf8_lossy(&id.to_text()).into()
}

fn time_left(time: Millis, now: Millis) -> String {
    format!("in {} ms", time.saturating_sub(now))
}

fn string(text: Text<'_>) -> Item {
    let bytes = text.bytes();
    let start = bytes[..bytes.len().min(MAX_KEPT_BYTES)].to_vec();
    Item { string: Some((start, bytes.len(), xxh3_64(&bytes))), remark: String::new() }
}

fn remark(remark: impl Into<String>) -> Item {
    Item { string: None, remark: remark.into() }
}

fn score(score: f64) -> Item {
    remark(format!("score {}", format_double(score).escape_ascii()))
}

/// `None` if it has expired.
fn field(field: Field<'_>, now: Millis) -> Option<Item> {
    let remark = field.expiry.map(|time| format!(", expiring {}", time_left(time, now)));
    let item = Item { remark: remark.unwrap_or_default(), ..string(field.value) };
    field.expiry.is_none_or(|time| time >= now).then_some(item)
}

fn entry(record: Record<'_>) -> Item {
    const SHOWN_PAIRS: usize = 4;
    let pairs = record.pairs().take(SHOWN_PAIRS);
    let pairs = pairs.map(|(name, value)| short(&name.bytes()) + " " + &short(&value.bytes()));
    let more = (record.pairs().len() > SHOWN_PAIRS).then(|| "...".into());
    remark(Vec::from_iter(pairs.chain(more)).join(" "))
}

fn group(group: &Group) -> Item {
    let (last, pending) = (id_text(group.position.last_id), group.pending_count());
    remark(format!("read up to {last}, pending {pending}, consumers {}", group.consumers().len()))
}

fn pending(group: &Group, id: Id) -> Option<Item> {
    let delivery = group.delivery(id)?;
    let owner = delivery.owner.as_deref().map_or("nobody".into(), short);
    Some(remark(format!("with {owner}, deliveries {}", delivery.count)))
}

fn items(value: ValueRef<'_>, now: Millis) -> Box<dyn Iterator<Item = (Name, Item)> + '_> {
    let owned = |text: Text<'_>| text.bytes().to_vec();
    match value {
        ValueRef::String(text) => Box::new([(Name::Value, string(text))].into_iter()),
        ValueRef::List(list) => Box::new((0..).map(Name::Index).zip(list.iter().map(string))),
        ValueRef::Hash(hash) => Box::new(
            hash.fields()
                .filter_map(move |it| Some((Name::Field(owned(it.name)), field(it, now)?))),
        ),
        ValueRef::Set(set) => {
            Box::new(set.iter().map(move |it| (Name::Member(owned(it)), remark("present"))))
        }
        ValueRef::SortedSet(set) => {
            Box::new(set.iter().map(|(it, at)| (Name::Member(it.into()), score(at))))
        }
        ValueRef::Stream(stream) => Box::new(stream_items(stream)),
    }
}

fn stream_items(stream: &Stream) -> impl Iterator<Item = (Name, Item)> {
    let last_id = (Name::LastId, remark(id_text(stream.history().last_id)));
    let groups = stream.groups().iter().map(|(name, it)| (Name::Group(name.to_vec()), group(it)));
    let entries = stream.range(Id::ALL).map(|record| (Name::Entry(record.id), entry(record)));
    let deliveries = stream.groups().iter().flat_map(|(name, group)| {
        let ids = group.pending(Id::ALL).map(|(id, _)| id);
        ids.filter_map(|id| Some((Name::Pending(name.to_vec(), id), pending(group, id)?)))
    });
    [last_id].into_iter().chain(groups).chain(entries).chain(deliveries)
}

/// The item that a word of a call or of its reply would name in such a value.
fn name_in(value: ValueRef<'_>, word: &[u8]) -> Option<Name> {
    Some(match value {
        ValueRef::String(_) => Name::Value,
        ValueRef::List(_) => Name::Index(parse_int(word)?),
        ValueRef::Hash(_) => Name::Field(word.into()),
        ValueRef::Set(_) | ValueRef::SortedSet(_) => Name::Member(word.into()),
        ValueRef::Stream(stream) if stream.group(word).is_some() => Name::Group(word.into()),
        ValueRef::Stream(_) => {
            let (ms, seq) = str::from_utf8(word).ok()?.split_once('-')?;
            Name::Entry(Id { ms: ms.parse().ok()?, seq: seq.parse().ok()? })
        }
    })
}

fn look_up(value: ValueRef<'_>, name: &Name, now: Millis) -> Option<Item> {
    match (value, name) {
        (ValueRef::List(list), &Name::Index(at)) => {
            let at = usize::try_from(if at < 0 { at + list.len() as i64 } else { at }).ok();
            list.range(at.filter(|&at| at < list.len()).map(|at| at..at + 1)?).next().map(string)
        }
        (ValueRef::Hash(hash), Name::Field(name)) => field(hash.field(&hash.slot(name))?, now),
        (ValueRef::Set(set), Name::Member(it)) => {
            set.contains(Text::Bytes(it)).then(|| remark("present"))
        }
        (ValueRef::SortedSet(set), Name::Member(member)) => set.score(member).map(score),
        (ValueRef::Stream(stream), &Name::Entry(id)) => stream.get(id).map(entry),
        (ValueRef::Stream(stream), Name::LastId) => Some(remark(id_text(stream.history().last_id))),
        (ValueRef::Stream(stream), Name::Group(name)) => stream.group(name).map(group),
        (ValueRef::Stream(stream), Name::Pending(name, id)) => pending(stream.group(name)?, *id),
        _ => None,
    }
}
