//! The keys that someone watches or waits on.
//!
//! A commit raises the version of each such key that it changed, so a write costs the same
//! however many clients watch its key.

use hashbrown::HashTable;

use super::db::Key;

/// A counted reference to a key that a client watches or waits on. Give it back with [`Observed::release`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObservedKey(u32);

impl ObservedKey {
    /// A hash for tables of these.
    #[inline]
    pub fn spread(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

#[derive(Default)]
struct Slot {
    db: usize,
    key: Box<[u8]>,
    hash: u64,
    references: usize,
    /// How many of the references are WATCHes.
    watchers: usize,
    version: u64,
}

#[derive(Default)]
pub struct Observed {
    index: HashTable<u32>,
    slots: Vec<Slot>,
    free: Vec<u32>,
    watched_count: usize,
}

impl Observed {
    pub fn acquire(&mut self, db: usize, key: &[u8]) -> ObservedKey {
        let key = Key::new(key);
        if let Some(found) = self.find_hashed(db, key) {
            self.slots[found.0 as usize].references += 1;
            return found;
        }
        let at = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as u32 - 1
        });
        self.slots[at as usize] = Slot {
            db,
            key: key.bytes.into(),
            hash: key.hash,
            references: 1,
            watchers: 0,
            version: 0,
        };
        self.index.insert_unique(key.hash, at, |&at| self.slots[at as usize].hash);
        ObservedKey(at)
    }

    /// Takes another reference.
    pub fn retain(&mut self, observed: ObservedKey) {
        self.slots[observed.0 as usize].references += 1;
    }

    pub fn release(&mut self, observed: ObservedKey) {
        const KEPT_SLOTS: usize = 4096;
        let slot = &mut self.slots[observed.0 as usize];
        slot.references -= 1;
        if slot.references > 0 {
            return;
        }
        slot.key = Box::default();
        self.index.find_entry(slot.hash, |&at| at == observed.0).expect("it is indexed").remove();
        self.free.push(observed.0);
        if self.index.is_empty() && self.slots.len() > KEPT_SLOTS {
            *self = Self::default();
        }
    }

    /// Counts a reference as a WATCH's. Give it back with [`Self::release_watch`].
    #[inline]
    pub fn note_watch(&mut self, observed: ObservedKey) {
        let watchers = &mut self.slots[observed.0 as usize].watchers;
        self.watched_count += usize::from(*watchers == 0);
        *watchers += 1;
    }

    #[inline]
    pub fn release_watch(&mut self, observed: ObservedKey) {
        let watchers = &mut self.slots[observed.0 as usize].watchers;
        *watchers -= 1;
        self.watched_count -= usize::from(*watchers == 0);
        self.release(observed);
    }

    /// How many keys at least one client watches.
    pub fn watched_count(&self) -> usize {
        self.watched_count
    }

    pub fn find(&self, db: usize, key: &[u8]) -> Option<ObservedKey> {
        self.find_hashed(db, Key::new(key))
    }

    #[inline]
    pub fn version(&self, observed: ObservedKey) -> u64 {
        self.slots[observed.0 as usize].version
    }

    /// The key's database and name.
    pub fn key(&self, observed: ObservedKey) -> (usize, &[u8]) {
        let slot = &self.slots[observed.0 as usize];
        (slot.db, &slot.key)
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    #[inline]
    pub(super) fn find_hashed(&self, db: usize, key: Key<'_>) -> Option<ObservedKey> {
        if self.is_empty() {
            return None;
        }
        let is_it = |&at: &u32| {
            let slot = &self.slots[at as usize];
            slot.db == db && *slot.key == *key.bytes
        };
        self.index.find(key.hash, is_it).map(|&at| ObservedKey(at))
    }

    pub(super) fn in_db(&self, db: usize) -> impl Iterator<Item = (ObservedKey, Key<'_>)> {
        self.index.iter().filter_map(move |&at| {
            let slot = &self.slots[at as usize];
            (slot.db == db).then_some((ObservedKey(at), Key { bytes: &slot.key, hash: slot.hash }))
        })
    }

    #[inline]
    pub(super) fn raise_version(&mut self, observed: ObservedKey) {
        // The key may have been released while the unit ran.
        if let Some(slot) = self.slots.get_mut(observed.0 as usize) {
            slot.version += 1;
        }
    }
}
