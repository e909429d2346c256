//! The large values that a snapshot has yet to finish, and where each of them is now.
//!
//! A value stays under its key, where units go on changing it. Each commit's undo steps tell what
//! became of it: edited, renamed, moved, deleted or flushed. A rollback needs no attention, since it
//! leaves the value as it was and where it was.

use std::collections::{BTreeMap, VecDeque};

use super::keyed::KeyedReader;
use super::string::StringReader;
use crate::store::db::{Key, OwnedKey};
use crate::store::journal::Undo;
use crate::store::pieces::{Output, Piece, Reader, SnapshotEncoder};
use crate::store::value::Step;
use crate::store::{Db, Entry, UndoBuffer, Usage, ValueRef, list, reclaim, sorted_set, stream};

/// A database, by its number when the snapshot began, and a key in it.
type Place = (usize, OwnedKey);

pub(super) struct LargeValues {
    /// They are written in this order, one at a time.
    queue: VecDeque<LargeValue>,
    is_inside_a_value: bool,
    /// A value's id is this count plus its position in the queue.
    finished: usize,
    /// The ids of the values that are still under a key.
    by_place: BTreeMap<Place, usize>,
    /// For each database, its number when the snapshot began. It is up to date between units.
    numbers: Vec<usize>,
    /// The ids of the values that the commit under way has edited.
    edited: Vec<usize>,
    held_bytes: usize,
}

struct LargeValue {
    /// The database that it is saved in.
    db: usize,
    /// The encoded key, expiry time and length, until they have been written.
    head: Vec<u8>,
    reader: Box<dyn Reader>,
    location: Location,
    /// The undo steps of the commit under way.
    steps: Vec<Step>,
}

enum Location {
    Stored(Place),
    /// The entry of a key that is gone, and its size in memory.
    Deleted(Entry, usize),
}

/// `None` for a value that is small enough to encode at once.
fn reader_of(value: ValueRef<'_>, encode: SnapshotEncoder) -> Option<Box<dyn Reader>> {
    fn boxed(reader: impl Reader + 'static) -> Box<dyn Reader> {
        Box::new(reader)
    }
    match value {
        ValueRef::String(text) => StringReader::of(text).map(boxed),
        ValueRef::List(list) => list::ListReader::of(list).map(boxed),
        ValueRef::Hash(_) | ValueRef::Set(_) => KeyedReader::of(value).map(boxed),
        ValueRef::SortedSet(set) => sorted_set::SortedSetReader::of(set).map(boxed),
        ValueRef::Stream(stream) => stream::StreamReader::of(stream, encode).map(boxed),
    }
}

impl Location {
    fn value<'a>(&'a self, dbs: &'a [Db], numbers: &[usize]) -> ValueRef<'a> {
        match self {
            Self::Deleted(entry, _) => entry.value(),
            Self::Stored((number, key)) => {
                let db = numbers.iter().position(|other| other == number);
                let entry = db.and_then(|db| dbs[db].get(Key::new(key)));
                entry.expect("each commit says where the value went").value()
            }
        }
    }
}

impl LargeValue {
    fn held_bytes(&self) -> usize {
        let deleted = if let Location::Deleted(_, size) = self.location { size } else { 0 };
        size_of::<Self>() + self.head.capacity() + self.reader.held_bytes() + deleted
    }
}

impl LargeValues {
    pub fn new(databases: usize) -> Self {
        let (queue, by_place, edited) = Default::default();
        let numbers = (0..databases).collect();
        Self {
            queue,
            is_inside_a_value: false,
            finished: 0,
            by_place,
            numbers,
            edited,
            held_bytes: 0,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Queues an entry that has not changed since the snapshot began. False if it is small.
    #[inline]
    pub fn add_if_large(
        &mut self,
        encode: SnapshotEncoder,
        db: usize,
        entry: &Entry,
        usage: Option<Usage>,
    ) -> bool {
        let reader = entry.is_held().then(|| reader_of(entry.value(), encode)).flatten();
        let Some(reader) = reader else { return false };
        let (mut head, place) = (Vec::new(), (db, OwnedKey::from_slice(entry.key())));
        encode(&mut head, Piece::Head(entry, usage));
        self.by_place.insert(place.clone(), self.finished + self.queue.len());
        let location = Location::Stored(place);
        let value = LargeValue { db, head, reader, location, steps: Vec::new() };
        self.held_bytes += value.held_bytes();
        self.queue.push_back(value);
        true
    }

    /// Whether a value has been written in part, so that nothing else may be written.
    pub fn is_inside_a_value(&self) -> bool {
        self.is_inside_a_value
    }

    /// The database of the value that [`Self::read_on`] works on, if any is left.
    pub fn next_database(&self) -> Option<usize> {
        self.queue.front().map(|value| value.db)
    }

    /// Writes the first value until `out` is full or the value is complete.
    pub fn read_on(&mut self, dbs: &[Db], out: &mut Output<'_>) {
        let Some(first) = self.queue.front_mut() else { return };
        self.held_bytes -= first.held_bytes();
        let value = first.location.value(dbs, &self.numbers);
        if !first.head.is_empty() && first.reader.read_before_head(value, out) {
            out.put_raw(&std::mem::take(&mut first.head));
        }
        self.is_inside_a_value = !first.head.is_empty() || !first.reader.read_on(value, out);
        if self.is_inside_a_value {
            self.held_bytes += first.held_bytes();
            return;
        }
        if let Location::Stored(place) = &first.location {
            self.by_place.remove(place);
        }
        self.finished += 1;
        reclaim::free_held(first.held_bytes(), self.queue.pop_front());
    }

    /// Follows one undo step of a commit, oldest first, and gives it back if it is not needed here.
    pub fn follow(&mut self, db: usize, mut undo: Undo, undo_buffer: &UndoBuffer) -> Option<Undo> {
        let number = self.numbers[db];
        let place = |key: &[u8]| (number, OwnedKey::from_slice(key));
        match undo {
            Undo::Swapped { with } => self.numbers.swap(db, with),
            _ if self.by_place.is_empty() => {}
            Undo::Flushed(ref mut flushed) => _ = self.take_out_of(number, flushed),
            Undo::Moved { key, to_db, to_key } => {
                let id = self.by_place.remove(&place(&undo_buffer[key]))?;
                let to = (self.numbers[to_db], OwnedKey::from_slice(&undo_buffer[to_key]));
                self.by_place.insert(to.clone(), id);
                self.queue[id - self.finished].location = Location::Stored(to);
            }
            Undo::Edited { key, step } => {
                let Some(&id) = self.by_place.get(&place(&undo_buffer[key])) else {
                    return Some(Undo::Edited { key, step });
                };
                let steps = &mut self.queue[id - self.finished].steps;
                if steps.is_empty() {
                    self.edited.push(id);
                }
                steps.push(step);
                return None;
            }
            Undo::Displaced(entry) => {
                let Some(id) = self.by_place.remove(&place(entry.key())) else {
                    return Some(Undo::Displaced(entry));
                };
                self.keep_deleted(id, entry);
                return None;
            }
            Undo::Created { .. } | Undo::Overwritten { .. } | Undo::Expiry { .. } => {}
            Undo::FieldsExpired { .. } | Undo::Cached { .. } => {}
        }
        Some(undo)
    }

    /// Gives each reader the steps that [`Self::follow`] has collected for it.
    pub fn end_commit(&mut self, dbs: &[Db], undo_buffer: &UndoBuffer) {
        for id in self.edited.drain(..) {
            let LargeValue { reader, location, steps, .. } = &mut self.queue[id - self.finished];
            self.held_bytes -= reader.held_bytes();
            reader.keep_originals(
                location.value(dbs, &self.numbers),
                std::mem::take(steps),
                undo_buffer,
            );
            self.held_bytes += reader.held_bytes();
        }
    }

    /// Takes the queued values of database `number` out of its flushed table, and gives their size.
    pub fn take_out_of(&mut self, number: usize, flushed: &mut Db) -> usize {
        let (before, places) = (self.held_bytes, (number, OwnedKey::new())..);
        while let Some((place, &id)) = self.by_place.range(places.clone()).next()
            && place.0 == number
        {
            let entry = flushed.remove(Key::new(&place.1)).expect("the value was stored there");
            self.by_place.remove(&place.clone());
            self.keep_deleted(id, entry);
        }
        self.held_bytes - before
    }

    fn keep_deleted(&mut self, id: usize, entry: Entry) {
        let size = entry.memory_usage();
        self.held_bytes += size;
        self.queue[id - self.finished].location = Location::Deleted(entry, size);
    }
}
