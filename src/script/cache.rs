//! The scripts that a server knows, found by SHA or by their whole text.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Script, Sha};

/// Bounds on the scripts that are known only because EVAL ran them.
const MAX_EVICTABLE_SCRIPTS: usize = 2_000;
const MAX_EVICTABLE_BYTES: usize = 16 << 20;

/// Why a script is in the cache, which decides how long it stays.
#[derive(Clone, Copy, PartialEq)]
pub enum Retention {
    /// EVAL ran it, and it may be evicted.
    Evictable,
    /// It is a recipe, or a file of `--scripts`.
    Preloaded,
    /// SCRIPT LOAD stored it.
    Stored,
}

#[derive(Default)]
pub struct Cache {
    hasher: RandomState,
    by_sha: HashTable<(Arc<Script>, Retention)>,
    /// Lets EVAL find a script without computing its SHA-1.
    by_source: HashTable<Arc<Script>>,
    /// Candidates for eviction, oldest first, each with its count of calls when it was queued.
    evictable: VecDeque<(Arc<Script>, u64)>,
    evictable_bytes: usize,
    pub evictions: u64,
}

/// A digest is mixed already, so its first 16 digits are enough.
#[inline]
fn hash_sha(hasher: &RandomState, sha: &Sha) -> u64 {
    hasher.hash_one(sha.first_chunk().map_or(0, |digits| u128::from_le_bytes(*digits)))
}

impl Cache {
    #[inline]
    pub fn by_sha(&self, sha: &Sha) -> Option<&(Arc<Script>, Retention)> {
        self.by_sha.find(hash_sha(&self.hasher, sha), |(script, _)| script.sha == *sha)
    }

    #[inline]
    pub fn by_source(&self, source: &[u8]) -> Option<&Arc<Script>> {
        self.by_source.find(self.hasher.hash_one(source), |script| *script.source == *source)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &(Arc<Script>, Retention)> {
        self.by_sha.iter()
    }

    /// Adds a script or changes its retention. `None` removes it. Returns the retention it had.
    pub fn set(&mut self, script: &Arc<Script>, retention: Option<Retention>) -> Option<Retention> {
        let before = self.remove(&script.sha);
        if before == Some(Retention::Evictable) {
            self.evictable_bytes -= script.source.len();
            self.evictable.retain(|(other, _)| other.sha != script.sha);
        }
        let Some(retention) = retention else { return before };
        if retention == Retention::Evictable {
            self.evictable_bytes += script.source.len();
            self.make_room();
            self.evictable.push_back((script.clone(), 1));
        }
        let hasher = &self.hasher;
        let hash_entry = |(script, _): &(Arc<Script>, Retention)| hash_sha(hasher, &script.sha);
        let entry = (script.clone(), retention);
        self.by_sha.insert_unique(hash_entry(&entry), entry, hash_entry);
        let hash_source = |script: &Arc<Script>| hasher.hash_one(&*script.source);
        self.by_source.insert_unique(hash_source(script), script.clone(), hash_source);
        before
    }

    fn remove(&mut self, sha: &Sha) -> Option<Retention> {
        let found =
            self.by_sha.find_entry(hash_sha(&self.hasher, sha), |(script, _)| script.sha == *sha);
        let ((script, retention), _) = found.ok()?.remove();
        let hash = self.hasher.hash_one(&*script.source);
        self.by_source.find_entry(hash, |other| other.sha == *sha).ok()?.remove();
        Some(retention)
    }

    /// Evicts the oldest scripts. One that has run since it was queued gets a second chance.
    fn make_room(&mut self) {
        while (self.evictable.len() >= MAX_EVICTABLE_SCRIPTS
            || self.evictable_bytes > MAX_EVICTABLE_BYTES)
            && let Some((script, calls_then)) = self.evictable.pop_front()
        {
            let calls = script.program.stats.read().calls;
            if calls > calls_then {
                self.evictable.push_back((script, calls));
            } else {
                self.evictable_bytes -= script.source.len();
                self.evictions += 1;
                self.remove(&script.sha);
            }
        }
    }
}
