//! Starts loading keys that commands will soon need, so that their cache misses overlap.

use smallvec::SmallVec;

use super::{Tx, hash_bytes};

/// A database this small stays in the processor's cache anyway.
const STAYS_CACHED: usize = 2048;
/// More keys than this would push the first ones out again.
const MAX_KEYS: usize = 256;

/// The hashes of the keys to load.
#[derive(Default)]
pub struct Prefetch(SmallVec<[u64; MAX_KEYS]>);

impl Prefetch {
    #[inline]
    pub fn add(&mut self, key: &[u8]) {
        if self.0.len() < MAX_KEYS {
            self.0.push(hash_bytes(key));
        }
    }
}

impl Tx {
    #[inline]
    pub fn is_worth_prefetching(&self, db: usize) -> bool {
        self.dbs[db].len() > STAYS_CACHED
    }

    #[inline]
    pub fn load_ahead(&self, db: usize, keys: &Prefetch) {
        // A loop this short lets the processor run many lookups ahead.
        for &hash in &keys.0 {
            if let Some(entry) = self.dbs[db].entries.find(hash, |_| true) {
                entry.prefetch();
            }
        }
    }

    /// For the keys of one command.
    #[inline]
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) {
        if self.is_worth_prefetching(self.selected) {
            let mut prefetch = Prefetch::default();
            keys.take(MAX_KEYS).for_each(|key| prefetch.add(key));
            self.load_ahead(self.selected, &prefetch);
        }
    }
}
