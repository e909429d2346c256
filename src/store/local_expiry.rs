//! The keys that a replica's own clients have left with an expiry time.
//!
//! A replica only hides expired keys, and waits for its primary to remove them. The primary knows
//! nothing of these, so the replica removes them itself.

use std::collections::{BTreeSet, HashMap};

use super::changes::KeyChange;
use super::db::Key;
use super::{Entry, ExpiryMode, Millis, Tx};

/// A database and a key.
type Place = (usize, Box<[u8]>);

#[derive(Default)]
pub(super) struct LocalExpiries {
    by_key: HashMap<Place, Millis>,
    soonest_first: BTreeSet<(Millis, Place)>,
}

impl LocalExpiries {
    fn set(&mut self, place: Place, time: Option<Millis>) {
        if let Some(old) = self.by_key.remove(&place) {
            self.soonest_first.remove(&(old, place.clone()));
        }
        if let Some(time) = time {
            self.by_key.insert(place.clone(), time);
            self.soonest_first.insert((time, place));
        }
    }
}

impl Tx {
    pub fn local_expiry_count(&self) -> usize {
        self.local_expiries.by_key.len()
    }

    /// Lists the keys of a unit that is being committed while expired keys are only hidden.
    #[cold]
    pub(super) fn note_local_expiries(&mut self) {
        let mut listed = std::mem::take(&mut self.local_expiries);
        for KeyChange { db, key, .. } in self.changes().keys() {
            let time = self.dbs[db].get(Key::new(key)).and_then(Entry::soonest_expiry);
            listed.set((db, key.into()), time);
        }
        self.local_expiries = listed;
    }

    /// Removes some of the listed keys that have expired, and says whether there may be more.
    pub fn sweep_local_expiries(&mut self) -> bool {
        const KEYS_IN_A_STEP: usize = 128;
        // As a primary, the server removes every expired key anyway.
        if self.expiry_mode == ExpiryMode::Remove {
            self.local_expiries = LocalExpiries::default();
        }
        let listed = self.local_expiries.soonest_first.iter().take(KEYS_IN_A_STEP);
        let due =
            Vec::from_iter(listed.take_while(|(time, _)| *time < self.expiry_cutoff).cloned());
        let may_have_more = due.len() == KEYS_IN_A_STEP;
        for (time, (db, name)) in due {
            // A key that the primary has given another time is the primary's again.
            if self.dbs[db].get(Key::new(&name)).and_then(Entry::soonest_expiry) == Some(time) {
                self.remove_expired(db, Key::new(&name));
            } else {
                self.local_expiries.set((db, name), None);
            }
        }
        may_have_more
    }
}
