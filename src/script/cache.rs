//! The scripts that a server knows, found by SHA or by their whole text.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Script, Sha};

/// Bounds on the scripts that are known only because EVAL ran them.
const MAX_PASSING_SCRIPTS: usize = 2_000;
const MAX_PASSING_BYTES: usize = 16 << 20;

/// Why a script is in the cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Tenure {
    /// EVAL ran it, and it may be evicted.
    Passing,
    /// It was loaded at start.
    Preloaded,
    /// SCRIPT LOAD stored it.
    Loaded,
}

#[derive(Default)]
pub struct Cache {
    hasher: RandomState,
    by_sha: HashTable<(Arc<Script>, Tenure)>,
    /// Spares EVAL the SHA-1 of its text.
    by_source: HashTable<Arc<Script>>,
    /// Candidates for eviction, each with its number of calls when it was last passed over.
    passing: VecDeque<(Arc<Script>, u64)>,
    passing_bytes: usize,
    pub evictions: u64,
}

impl Cache {
    #[inline]
    pub fn by_sha(&self, sha: &Sha) -> Option<&(Arc<Script>, Tenure)> {
        self.by_sha.find(self.hasher.hash_one(sha), |(script, _)| script.sha == *sha)
    }

    #[inline]
    pub fn by_source(&self, source: &[u8]) -> Option<&Arc<Script>> {
        self.by_source.find(self.hasher.hash_one(source), |script| *script.source == *source)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &(Arc<Script>, Tenure)> {
        self.by_sha.iter()
    }

    /// Gives a script a tenure, or with `None` removes it. Returns the tenure it had.
    pub fn set(&mut self, script: &Arc<Script>, tenure: Option<Tenure>) -> Option<Tenure> {
        let before = self.remove(&script.sha);
        if before == Some(Tenure::Passing) {
            self.passing_bytes -= script.source.len();
            self.passing.retain(|(other, _)| other.sha != script.sha);
        }
        let Some(tenure) = tenure else { return before };
        if tenure == Tenure::Passing {
            self.passing_bytes += script.source.len();
            self.make_room();
            self.passing.push_back((script.clone(), 1));
        }
        let hasher = &self.hasher;
        let hash_sha = |(script, _): &(Arc<Script>, Tenure)| hasher.hash_one(script.sha);
        let entry = (script.clone(), tenure);
        self.by_sha.insert_unique(hash_sha(&entry), entry, hash_sha);
        let hash_source = |script: &Arc<Script>| hasher.hash_one(&*script.source);
        self.by_source.insert_unique(hash_source(script), script.clone(), hash_source);
        before
    }

    fn remove(&mut self, sha: &Sha) -> Option<Tenure> {
        let found =
            self.by_sha.find_entry(self.hasher.hash_one(sha), |(script, _)| script.sha == *sha);
        let ((script, tenure), _) = found.ok()?.remove();
        let hash = self.hasher.hash_one(&*script.source);
        self.by_source.find_entry(hash, |other| other.sha == *sha).ok()?.remove();
        Some(tenure)
    }

    /// Evicts the oldest scripts that were not run again since they were last looked at.
    fn make_room(&mut self) {
        while (self.passing.len() >= MAX_PASSING_SCRIPTS || self.passing_bytes > MAX_PASSING_BYTES)
            && let Some((script, calls_then)) = self.passing.pop_front()
        {
            let calls = script.program.stats.read().calls;
            if calls > calls_then {
                self.passing.push_back((script, calls));
            } else {
                self.passing_bytes -= script.source.len();
                self.evictions += 1;
                self.remove(&script.sha);
            }
        }
    }
}
