//! Gives memory back after many keys have gone.
//!
//! A page returns to the system only when all its blocks are free, and scattered deletions leave a
//! few in each. So a pass copies every entry, with its value if that is small. The copies fill the
//! gaps of some pages, and all other pages end up empty. A pass starts only once a quarter of the
//! keys or of the slab's room is gone, so its cost follows the number of deletions.

use super::db::rehash;
use super::table::Place;
use super::{Tx, reclaim, slab};
use crate::memory;

/// Less than this is not worth a pass.
const MIN_GAIN: usize = 1 << 20;
/// A value with more items or bytes than this stays where it is.
const MAX_COPIED_ITEMS: usize = 1024;
const MAX_COPIED_BYTES: usize = 128 << 10;
/// One step copies about this much.
const STEP_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Compaction {
    /// The database and the place in it that a pass has reached.
    cursor: Option<(usize, Place)>,
    /// The most keys and the most data since the last pass.
    peak_keys: usize,
    peak_bytes: usize,
    /// The data at the last look.
    latest_bytes: usize,
    /// The slab's unused room that the last pass could not free.
    remaining_slack: usize,
    /// How many entries all passes have moved.
    pub moved: u64,
    /// How many of those had a value that was too large to move.
    pub values_left: u64,
}

impl Compaction {
    pub fn is_running(&self) -> bool {
        self.cursor.is_some()
    }

    pub fn cancel(&mut self) {
        self.cursor = None;
    }

    /// Starts a pass if one is due. Call it several times a second.
    pub fn consider(&mut self, tx: &Tx) {
        let (keys, bytes) = (tx.dbs.iter().map(|db| db.len()).sum(), memory::in_data());
        let is_still_falling =
            bytes + bytes / 64 < std::mem::replace(&mut self.latest_bytes, bytes);
        (self.peak_keys, self.peak_bytes) = (self.peak_keys.max(keys), self.peak_bytes.max(bytes));
        let (slack, in_blocks) = slab::slack_and_block_bytes();
        self.remaining_slack = self.remaining_slack.min(slack);
        let has_lost_keys = keys < self.peak_keys / 4 * 3 && self.peak_bytes - bytes > MIN_GAIN;
        let is_sparse = slack - self.remaining_slack > (in_blocks / 3).max(4 * MIN_GAIN);
        if (has_lost_keys || is_sparse) && !is_still_falling && !self.is_running() {
            slab::fill_low_pages_first();
            (self.peak_keys, self.peak_bytes) = (keys, bytes);
            self.cursor = Some((0, Place::default()));
        }
    }

    /// Does some tens of microseconds of the pass, between units. False means that none is running.
    pub fn step(&mut self, tx: &mut Tx) -> bool {
        let Some((db, place)) = self.cursor else { return false };
        // A free block that this thread keeps may lie in a page that is to be emptied.
        slab::empty_caches();
        let (mut originals, mut bytes) = (Vec::new(), 0);
        let next = tx.dbs[db].entries.rebuild_from(place, rehash, |entry| {
            let size = entry.memory_usage();
            let is_small =
                size <= MAX_COPIED_BYTES && entry.value().item_count() <= MAX_COPIED_ITEMS;
            if is_small {
                originals.push(std::mem::replace(entry, entry.duplicate()));
                bytes += size;
            } else {
                entry.move_to_new_block(None, entry.expiry());
                slab::empty_caches();
                self.values_left += 1;
            }
            self.moved += 1;
            bytes < STEP_BYTES
        });
        // Freed any sooner, their blocks would have been used for the next copies.
        drop(originals);
        let next_db = || (db + 1..tx.dbs.len()).find(|&db| !tx.dbs[db].is_empty());
        self.cursor =
            next.map(|place| (db, place)).or_else(|| Some((next_db()?, Place::default())));
        if self.cursor.is_none() {
            slab::empty_caches();
            self.remaining_slack = slab::slack_and_block_bytes().0;
            memory::gather_freed_blocks();
            memory::put_off_huge_pages_again();
            reclaim::release_pages_in_background();
        }
        self.is_running()
    }
}
