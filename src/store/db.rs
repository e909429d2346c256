//! One numbered database: its entries, and which of them expire.

use smallvec::SmallVec;

use super::hashing::Prehash;
use super::table::Expiring;
use super::{Entry, Millis, Table, hash_bytes};

pub(super) type OwnedKey = SmallVec<[u8; 40]>;

/// A key with its hash, so that several steps on it hash once.
#[derive(Clone, Copy)]
pub(super) struct Key<'a> {
    pub bytes: &'a [u8],
    pub hash: u64,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: hash_bytes(bytes) }
    }
}

/// Its methods see expired entries too, until they are removed.
#[derive(Default)]
pub struct Db {
    pub(super) entries: Table<Entry>,
    pub(super) expiring: usize,
    pub(super) expiring_hashes: usize,
    /// Set while a snapshot has yet to finish with this database.
    pub(super) walk: Option<Walk>,
    /// The segment at which eviction's next sample starts.
    pub(super) next_sampled: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Walk {
    /// The database's number when the snapshot began.
    pub number: usize,
    pub cursor: u64,
}

impl Db {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// How many keys have an expiry time.
    pub fn expiring(&self) -> usize {
        self.expiring
    }

    /// How many hashes have a field with an expiry time.
    pub fn expiring_hashes(&self) -> usize {
        self.expiring_hashes
    }

    /// The size of the table, without its entries.
    pub fn table_bytes(&self) -> usize {
        self.entries.memory_usage()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        // Each entry is an allocation of its own, so they are fetched some way ahead.
        let mut ahead = self.entries.iter().skip(16);
        self.entries.iter().inspect(move |_| ahead.next().into_iter().for_each(Entry::prefetch))
    }

    /// The bytes allocated, by a sample. An unusually large value counts once at most.
    pub(super) fn estimate_memory_usage(&self) -> usize {
        const SAMPLES: usize = 128;
        let mut sizes: Vec<_> =
            self.entries.iter().take(SAMPLES).map(Entry::memory_usage).collect();
        sizes.sort_unstable();
        let median = sizes.get(sizes.len() / 2).copied().unwrap_or(0);
        self.entries.memory_usage()
            + sizes.iter().sum::<usize>()
            + median * (self.len() - sizes.len())
    }

    #[inline]
    pub(super) fn get(&self, key: Key<'_>) -> Option<&Entry> {
        self.entries.find(key.hash, |entry| entry.has_key(key.bytes))
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key<'_>) -> Option<&mut Entry> {
        self.entries.find_mut(key.hash, |entry| entry.has_key(key.bytes))
    }

    /// Stores `entry`, whose key has this hash, and gives back the one that it replaces.
    #[inline]
    pub(super) fn put(&mut self, hash: u64, entry: Entry) -> Option<Entry> {
        let (expiry, has_expiring_fields) = (entry.expiry(), entry.expiring_hash().is_some());
        let deadline = entry.soonest_expiry();
        let old = match self.entries.find_mut(hash, |old| old.has_key(entry.key())) {
            Some(slot) => Some(std::mem::replace(slot, entry)),
            None => {
                self.entries.insert(hash, entry, rehash);
                None
            }
        };
        self.note_expiry(hash, old.as_ref().and_then(Entry::expiry), expiry);
        self.expiring_hashes -= usize::from(old.as_ref().and_then(Entry::expiring_hash).is_some());
        if has_expiring_fields {
            self.expiring_hashes += 1;
            deadline.into_iter().for_each(|deadline| self.entries.note_deadline(hash, deadline));
        }
        old
    }

    #[inline]
    pub(super) fn remove(&mut self, key: Key<'_>) -> Option<Entry> {
        let old = self.entries.remove(key.hash, |entry| entry.has_key(key.bytes), rehash)?;
        self.note_expiry(key.hash, old.expiry(), None);
        self.expiring_hashes -= usize::from(old.expiring_hash().is_some());
        Some(old)
    }

    /// Changes the expiry time of a key that exists, and gives the old one.
    pub(super) fn set_expiry(&mut self, key: Key<'_>, expiry: Option<Millis>) -> Option<Millis> {
        let entry = self.get_mut(key).expect("the key exists");
        let old = entry.expiry();
        entry.set_expiry(expiry);
        if entry.expiring_hash().is_some() {
            self.note_field_expiry(key);
        }
        self.note_expiry(key.hash, old, expiry);
        old
    }

    #[inline]
    pub(super) fn note_expiry(&mut self, hash: u64, old: Option<Millis>, new: Option<Millis>) {
        self.expiring = self.expiring + usize::from(new.is_some()) - usize::from(old.is_some());
        if let Some(deadline) = new {
            self.entries.note_deadline(hash, deadline);
        }
    }
}

pub(super) fn rehash(entry: &Entry) -> Prehash {
    Prehash::of(entry.key())
}

impl Expiring for Entry {
    #[inline]
    fn deadline(&self) -> Option<Millis> {
        self.soonest_expiry()
    }

    #[inline]
    fn hash(&self) -> u64 {
        rehash(self).finish()
    }

    #[inline]
    fn prefetch(&self) {
        Entry::prefetch(self);
    }
}
