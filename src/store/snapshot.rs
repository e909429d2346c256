//! A view of all data at one point in time, taken in short steps while units go on.
//!
//! Every entry that existed at the start is encoded exactly once: by the walk, or just before its
//! first change if that comes sooner. An entry's mark says that this has happened, and entries
//! made later are born with the mark. The walk belongs to the table, not to its number, so it
//! follows SWAPDB, and a flushed table is kept until the walk is through with it.

use super::db::Walk;
use super::{Db, Entry, Tx};

/// Appends one entry of the numbered database to a snapshot's bytes.
pub type SnapshotEncoder = Box<dyn FnMut(&mut Vec<u8>, usize, &Entry) + Send>;

#[derive(Default)]
pub(super) struct Capture {
    pub mark: u16,
    encoder: Option<SnapshotEncoder>,
    encoded: Vec<u8>,
    flushed: Vec<Db>,
}

impl Capture {
    /// Call before `entry` changes, with the walk of its database.
    #[inline]
    pub fn preserve(&mut self, walk: Option<Walk>, entry: &Entry) {
        if let Some(walk) = walk
            && entry.snapshot().replace(self.mark) != self.mark
            && let Some(encode) = &mut self.encoder
        {
            encode(&mut self.encoded, walk.number, entry);
        }
    }

    fn walk_on(&mut self, db: &mut Db, count: usize) {
        let Some(walk) = db.walk else { return };
        let mut entries = Vec::with_capacity(count.min(db.len()));
        let cursor = db.entries.scan(walk.cursor, count, |entry| {
            entry.prefetch();
            entries.push(entry);
        });
        entries.into_iter().for_each(|entry| self.preserve(Some(walk), entry));
        db.walk = (cursor != 0).then_some(Walk { cursor, ..walk });
    }
}

/// All of these are called between units.
impl Tx {
    /// Fixes the point in time. Expired entries that are still stored are part of it.
    pub fn begin_snapshot(&mut self, encoder: SnapshotEncoder) {
        assert!(!self.has_changes() && self.capture.encoder.is_none());
        let mark = self.capture.mark.wrapping_add(1);
        self.capture = Capture { mark, encoder: Some(encoder), ..Capture::default() };
        for (number, db) in self.dbs.iter_mut().enumerate() {
            db.walk = (!db.is_empty()).then_some(Walk { number, cursor: 0 });
        }
    }

    /// Walks over about `count` entries. False means that the snapshot is complete.
    pub fn advance_snapshot(&mut self, count: usize) -> bool {
        if let Some(mut db) = self.capture.flushed.pop() {
            self.capture.walk_on(&mut db, count);
            self.retire(db);
            return true;
        }
        let unfinished = self.dbs.iter_mut().find(|db| db.walk.is_some());
        unfinished.map(|db| self.capture.walk_on(db, count)).is_some()
    }

    /// What has been encoded and not yet taken away, by the walk and by writes.
    pub fn snapshot_bytes(&mut self) -> &mut Vec<u8> {
        &mut self.capture.encoded
    }

    /// Stops the snapshot, complete or not.
    pub fn end_snapshot(&mut self) {
        let unfinished = self.dbs.iter_mut().filter_map(|db| db.walk.take()).count() > 0;
        let mark = self.capture.mark;
        // Marks wrap around, so one that an unfinished walk left behind must not live that long.
        if unfinished && mark.is_multiple_of(1 << 15) {
            self.dbs.iter().flat_map(Db::iter).for_each(|entry| entry.snapshot().set(mark));
        }
        let ended = std::mem::replace(&mut self.capture, Capture { mark, ..Capture::default() });
        self.discard(ended.flushed, usize::MAX);
    }

    pub(super) fn retire(&mut self, db: Db) {
        if db.walk.is_some() {
            self.capture.flushed.push(db);
        } else {
            let few = db.len() <= 16 && db.iter().all(|entry| entry.value().item_count() <= 64);
            self.discard(db, if few { 0 } else { usize::MAX });
        }
    }
}
