//! Frees large values on another thread, so that deleting one holds nobody up.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};

use crate::cpu_affinity::{Work, pinned};
use crate::memory::BufferBytes;

/// A value with more items than this is worth handing over.
pub(super) const MANY_ITEMS: usize = 1024;

/// So is anything that holds more bytes than this.
pub(super) const MANY_BYTES: usize = 256 << 10;

/// When this many values are waiting, the caller frees its own.
const MAX_WAITING: usize = 256;

static PENDING: AtomicU64 = AtomicU64::new(0);
static FREED: AtomicU64 = AtomicU64::new(0);

pub fn in_background(garbage: impl Send + 'static) {
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            FREED.fetch_add(1, Relaxed);
            PENDING.fetch_sub(1, Relaxed);
        }
    }
    PENDING.fetch_add(1, Relaxed);
    drop_in_background((garbage, Counted));
}

/// How many values wait to be freed, and how many have been.
pub fn lazy_free_counts() -> (u64, u64) {
    (PENDING.load(Relaxed), FREED.load(Relaxed))
}

pub fn reset_lazy_free_count() {
    FREED.store(0, Relaxed);
}

fn drop_in_background(garbage: impl Send + 'static) {
    static QUEUE: LazyLock<SyncSender<Box<dyn Send>>> = LazyLock::new(|| {
        let (queue, waiting) = sync_channel(MAX_WAITING);
        // Without the thread the channel is closed, and callers free their own.
        let job = pinned(Work::Background, || {
            crate::memory::yield_while_freeing();
            waiting.into_iter().for_each(drop);
        });
        let _ = std::thread::Builder::new().name("reclaim".into()).spawn(job);
        queue
    });
    let _ = QUEUE.try_send(Box::new(garbage));
}

/// Frees what a snapshot has held, in the background if it is large. `maxmemory` goes on leaving it out.
pub(super) fn free_held(bytes: usize, garbage: impl Send + 'static) {
    if bytes > MANY_BYTES {
        in_background((garbage, BufferBytes::of(bytes)));
    }
}

static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The same for deleted data of about this size, for which no key need be evicted meanwhile.
pub(super) fn sized_in_background(garbage: impl Send + 'static, bytes: usize) {
    struct Waiting(usize);
    impl Drop for Waiting {
        fn drop(&mut self) {
            WAITING_BYTES.fetch_sub(self.0, Relaxed);
        }
    }
    // The size is estimated from samples, so it is doubled to be safe. An overestimate only delays
    // eviction, but an underestimate evicts keys needlessly.
    WAITING_BYTES.fetch_add(2 * bytes, Relaxed);
    in_background((garbage, Waiting(2 * bytes)));
}

/// An upper estimate of the deleted data that has yet to be freed.
#[inline]
pub fn bytes_being_freed() -> usize {
    WAITING_BYTES.load(Relaxed)
}

/// Gives freed pages back to the system, after the values that are waiting.
pub fn release_pages_in_background() {
    struct Release;
    impl Drop for Release {
        fn drop(&mut self) {
            super::slab::empty_caches();
            super::slab::release_empty_pages();
            crate::memory::release_unused();
        }
    }
    drop_in_background(Release);
}
