//! `maxmemory-clients`: what all clients together may hold. Past it, the largest ones are closed.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

/// A lower limit counts as this one, so that a client can still connect and raise it.
const MIN_LIMIT: usize = 128 << 10;

#[derive(Default)]
pub struct ClientMemory {
    /// 0 for none. Nothing is counted then.
    limit: AtomicUsize,
    total: AtomicUsize,
    pub evicted: AtomicU64,
}

/// One client's part of the total.
#[derive(Default)]
pub struct Share(Mutex<Counted>);

#[derive(Default)]
struct Counted {
    bytes: usize,
    /// The client is on its way out, and counts no longer.
    has_ended: bool,
}

impl ClientMemory {
    #[inline]
    pub fn is_limited(&self) -> bool {
        self.limit.load(Relaxed) > 0
    }

    /// True if the limit is a new one.
    pub(super) fn set_limit(&self, limit: Option<usize>) -> bool {
        let limit = limit.map_or(0, |limit| limit.max(MIN_LIMIT));
        self.limit.swap(limit, Relaxed) != limit
    }

    pub(super) fn is_over_limit(&self) -> bool {
        (1..self.total.load(Relaxed)).contains(&self.limit.load(Relaxed))
    }

    pub(super) fn set(&self, share: &Share, bytes: usize) {
        let mut counted = share.0.lock();
        if !counted.has_ended {
            self.total.fetch_add(bytes.wrapping_sub(counted.bytes), Relaxed);
            counted.bytes = bytes;
        }
    }

    pub(super) fn end(&self, share: &Share) {
        let ended = std::mem::replace(&mut *share.0.lock(), Counted { bytes: 0, has_ended: true });
        self.total.fetch_sub(ended.bytes, Relaxed);
    }

    /// Picks the largest clients until the rest are within the limit, and gives them with their sizes.
    pub(super) fn evict<'a, C>(
        &self,
        clients: impl Iterator<Item = (C, &'a Share)>,
    ) -> Vec<(C, usize)> {
        let sized = clients.map(|(client, share)| (share.0.lock().bytes, client, share));
        let mut sized: Vec<_> = sized.filter(|(bytes, ..)| *bytes > 0).collect();
        sized.sort_unstable_by_key(|(bytes, ..)| Reverse(*bytes));
        let mut evicted = Vec::new();
        for (bytes, client, share) in sized.into_iter().take_while(|_| self.is_over_limit()) {
            self.end(share);
            self.evicted.fetch_add(1, Relaxed);
            evicted.push((client, bytes));
        }
        evicted
    }
}
