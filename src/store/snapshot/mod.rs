//! A view of all data at one point in time, taken in short steps while units go on.
//!
//! Every entry that existed at the start is saved exactly once: by the walk over the key tables, or
//! just before its first change if that comes sooner. The entry then carries the snapshot's id, as
//! do all entries made later. A small value is encoded on the spot. A large one gets a
//! [`Reader`](super::pieces::Reader), which gives its original contents over many steps.
//!
//! A walk belongs to a table, not to its number, so it follows SWAPDB, and a flushed table is kept
//! until its walk has ended.

mod keyed;
mod large_values;
mod string;

use smallvec::SmallVec;

use super::db::Walk;
use super::entry::SNAPSHOT_IDS;
use super::journal::Undo;
use super::pieces::{EncodedQueue, Output, Piece, SnapshotEncoder};
use super::usage::UsageClock;
use super::{Db, Entry, Tx, reclaim};
use crate::memory::{self, BufferBytes};
use large_values::LargeValues;

/// How many entries the walk fetches from memory at a time.
const BATCH: usize = 64;

#[derive(Default)]
pub(super) struct Snapshots {
    /// The id of the latest snapshot.
    pub id: u8,
    /// How many walks in a row were abandoned. Each may have left entries with an older id.
    abandoned_walks: u8,
    running: Option<Box<Snapshot>>,
    /// Bytes of the file that the caller has yet to take.
    ready: Vec<u8>,
}

struct Snapshot {
    encode: SnapshotEncoder,
    usage: UsageClock,
    /// The database that the file is in after the ready bytes, if that is known.
    selected: Option<usize>,
    /// Small entries that writes have saved. They cannot go into the middle of a large value.
    saved_early: EncodedQueue,
    /// The database that the last of those is in.
    selected_early: Option<usize>,
    large: LargeValues,
    /// Tables that were flushed before their walk ended, each with its size in memory.
    flushed: Vec<(Db, usize)>,
    flushed_bytes: usize,
    held: BufferBytes,
}

impl Snapshots {
    /// Call before `entry` changes, with the walk of its database.
    #[inline]
    pub fn before_write(&mut self, walk: Option<Walk>, entry: &Entry) {
        if let Some(walk) = walk
            && entry.marks().saved_by != self.id
        {
            entry.set_saved_by(self.id);
            if let Some(snapshot) = &mut self.running {
                snapshot.save_early(walk.number, entry);
            }
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }
}

impl Snapshot {
    #[cold]
    fn save_early(&mut self, db: usize, entry: &Entry) {
        let usage = self.usage.worth_saving(entry);
        if !self.large.add_if_large(self.encode, db, entry, usage) {
            if self.selected_early.replace(db) != Some(db) {
                self.saved_early.push(self.encode, Piece::Database(db));
            }
            self.saved_early.push(self.encode, Piece::Entry(entry, usage));
        }
        self.count_held_bytes();
    }

    /// Does the most urgent thing: what holds memory goes first. False means that nothing is left.
    fn work(&mut self, id: u8, dbs: &mut [Db], out: &mut Output<'_>) -> bool {
        if !self.saved_early.is_empty() && !self.large.is_inside_a_value() {
            self.saved_early.write_block(out);
            if self.saved_early.is_empty() {
                self.selected = self.selected_early.take();
            }
        } else if let Some(db) = self.large.next_database() {
            self.select(db, out);
            self.large.read_on(dbs, out);
        } else if let Some((mut db, size)) = self.flushed.pop() {
            let number = db.walk.expect("only a table with a walk is kept").number;
            self.walk_on(id, &mut db, out);
            let taken = self.large.take_out_of(number, &mut db).min(size);
            if db.walk.is_some() {
                self.flushed_bytes -= taken;
                self.flushed.push((db, size - taken));
            } else {
                self.flushed_bytes -= size;
                reclaim::in_background((db, BufferBytes::of(size)));
            }
        } else if let Some(db) = dbs.iter_mut().find(|db| db.walk.is_some()) {
            self.walk_on(id, db, out);
        } else {
            return false;
        }
        true
    }

    fn walk_on(&mut self, id: u8, db: &mut Db, out: &mut Output<'_>) {
        let Some(walk) = db.walk else { return };
        let mut batch = SmallVec::<[&Entry; BATCH]>::new();
        let cursor = db.entries.scan(walk.cursor, BATCH, |entry| {
            entry.prefetch();
            batch.push(entry);
        });
        for entry in batch.iter().filter(|entry| entry.marks().saved_by != id) {
            // The next step starts from the same cursor, and passes over what has been saved.
            if out.is_full() {
                return;
            }
            entry.set_saved_by(id);
            let usage = self.usage.worth_saving(entry);
            if self.large.add_if_large(self.encode, walk.number, entry, usage) {
                out.skip(BATCH);
            } else {
                self.select(walk.number, out);
                out.put(Piece::Entry(entry, usage));
            }
        }
        out.skip(batch.len());
        db.walk = (cursor != 0).then_some(Walk { cursor, ..walk });
    }

    fn select(&mut self, db: usize, out: &mut Output<'_>) {
        if self.selected.replace(db) != Some(db) {
            out.put(Piece::Database(db));
        }
    }

    fn held_bytes(&self) -> usize {
        self.saved_early.held_bytes() + self.large.held_bytes() + self.flushed_bytes
    }

    fn count_held_bytes(&mut self) {
        self.held.set(self.held_bytes());
    }
}

/// The public methods are called between units.
impl Tx {
    /// Fixes the point in time. Expired entries that are still stored are part of it.
    pub fn begin_snapshot(&mut self, encode: SnapshotEncoder) {
        assert!(!self.has_changes() && !self.snapshots.is_running());
        memory::pause_huge_pages(true);
        // Ids wrap around, and no entry may still carry the new one.
        if self.snapshots.abandoned_walks == SNAPSHOT_IDS - 2 {
            while self.continue_abandoned_walk() {}
        }
        let is_abandoned = self.dbs.iter().any(|db| db.walk.is_some());
        let snapshots = &mut self.snapshots;
        snapshots.abandoned_walks = if is_abandoned { snapshots.abandoned_walks + 1 } else { 0 };
        snapshots.id = (snapshots.id + 1) % SNAPSHOT_IDS;
        self.snapshots.running = Some(Box::new(Snapshot {
            encode,
            usage: self.usage.clock,
            selected: None,
            saved_early: EncodedQueue::default(),
            selected_early: None,
            large: LargeValues::new(self.dbs.len()),
            flushed: Vec::new(),
            flushed_bytes: 0,
            held: BufferBytes::default(),
        }));
        for (number, db) in self.dbs.iter_mut().enumerate() {
            db.walk = (!db.is_empty()).then_some(Walk { number, cursor: 0 });
        }
    }

    /// Adds about `max_bytes` to [`Self::snapshot_bytes`], or does that much other work. False
    /// means that the snapshot is complete.
    pub fn advance_snapshot(&mut self, max_bytes: usize) -> bool {
        assert!(self.journal.undo.is_empty(), "readers hear of changes only when they commit");
        let Snapshots { id, running: Some(snapshot), ready, .. } = &mut self.snapshots else {
            return false;
        };
        let (mut out, mut has_more) = (Output::new(snapshot.encode, ready, max_bytes), true);
        while has_more && !out.is_full() {
            has_more = snapshot.work(*id, &mut self.dbs, &mut out);
        }
        snapshot.count_held_bytes();
        has_more
    }

    /// The next bytes of the file, for the caller to take. Only [`Self::advance_snapshot`] adds any.
    pub fn snapshot_bytes(&mut self) -> &mut Vec<u8> {
        &mut self.snapshots.ready
    }

    /// About how much memory holds data that has been changed or deleted and not yet saved.
    /// `maxmemory` leaves it out.
    pub fn snapshot_held_bytes(&self) -> usize {
        self.snapshots.running.as_ref().map_or(0, |snapshot| snapshot.held_bytes())
    }

    /// Stops the snapshot, complete or not.
    pub fn end_snapshot(&mut self) {
        memory::pause_huge_pages(false);
        self.snapshots.ready = Vec::new();
        if let Some(ended) = self.snapshots.running.take().filter(|ended| ended.held_bytes() > 0) {
            reclaim::in_background(ended);
        }
    }

    /// Gives the latest id to a few more of the entries that an unfinished snapshot did not reach.
    /// False means that none is left.
    pub fn continue_abandoned_walk(&mut self) -> bool {
        let (id, is_abandoned) = (self.snapshots.id, !self.snapshots.is_running());
        let Some(Db { entries, walk: place @ Some(_), .. }) =
            self.dbs.iter_mut().find(|db| is_abandoned && db.walk.is_some())
        else {
            return false;
        };
        *place = place.and_then(|walk| {
            let cursor = entries.scan(walk.cursor, 4 * BATCH, |entry| entry.set_saved_by(id));
            (cursor != 0).then_some(Walk { cursor, ..walk })
        });
        true
    }

    /// Hands the snapshot the undo steps of a commit, and leaves in the journal what is to be freed.
    #[cold]
    pub(super) fn commit_to_snapshot(&mut self) {
        let Some(snapshot) = &mut self.snapshots.running else { return };
        let (steps, undo_buffer) = (&mut self.journal.undo, &self.journal.undo_buffer);
        let mut garbage = SmallVec::<[_; 4]>::new();
        for (db, undo) in steps.drain(..) {
            match snapshot.large.follow(db, undo, undo_buffer) {
                Some(Undo::Flushed(flushed)) if flushed.walk.is_some() => {
                    let size = flushed.estimate_memory_usage();
                    snapshot.flushed_bytes += size;
                    snapshot.flushed.push((*flushed, size));
                }
                unwanted => garbage.extend(unwanted.map(|undo| (db, undo))),
            }
        }
        steps.extend(garbage);
        snapshot.large.end_commit(&self.dbs, undo_buffer);
        snapshot.count_held_bytes();
    }
}
