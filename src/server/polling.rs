//! Keeps a thread awake for what is about to happen, since going to sleep and being woken is slow.
//!
//! Polling for the next request of a lone client was measured to double its rate. Polling for a quick
//! sync of the log gains a tenth for 50 clients with no pipeline. A polling thread goes on serving its
//! sockets, and soon gives up on a client or a disk that takes longer.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::commit::Watermark;

const REQUEST_POLLING_TIME: Duration = Duration::from_micros(50);
const SYNC_POLLING_TIME: Duration = Duration::from_micros(300);
/// A client counts as alone after this many requests in a row.
const MIN_REQUESTS_ALONE: u16 = 16;
/// After polls that found nothing, only one wait in this many is polled for.
const MAX_SKIPPED: u16 = 1024;

thread_local! {
    /// The client that this thread has answered last.
    static LATEST_CLIENT: Cell<u64> = const { Cell::new(0) };
    static SYNC_POLLING: Cell<Polling> = Cell::default();
}

/// Decides which waits of one kind are worth polling for.
#[derive(Clone, Copy, Default)]
pub struct Polling {
    /// How many waits were skipped after the last poll, and how many of those are still to come.
    skipped: u16,
    left_to_skip: u16,
}

/// One attempt to catch a request.
pub struct Attempt {
    client: u64,
    started: Instant,
}

impl Polling {
    /// Call it when the client has been answered. `None` means to sleep as usual.
    #[inline]
    pub fn start(&mut self, client: u64) -> Option<Attempt> {
        if LATEST_CLIENT.replace(client) != client {
            self.left_to_skip = self.left_to_skip.max(MIN_REQUESTS_ALONE);
        }
        self.is_due().then(|| Attempt { client, started: Instant::now() })
    }

    #[inline]
    fn is_due(&mut self) -> bool {
        let is_due = self.left_to_skip == 0;
        self.left_to_skip -= u16::from(!is_due);
        is_due
    }

    pub fn finish(&mut self, has_succeeded: bool) {
        self.skipped = if has_succeeded { 0 } else { (2 * self.skipped + 1).min(MAX_SKIPPED) };
        self.left_to_skip = self.skipped;
    }
}

impl Attempt {
    pub fn goes_on(&self) -> bool {
        LATEST_CLIENT.get() == self.client && self.started.elapsed() < REQUEST_POLLING_TIME
    }
}

/// For the task that has closed the log's group. It may return before the group is stored.
pub async fn poll_for_sync(watermark: &Watermark) {
    let (last, mut polling) = (watermark.committed(), SYNC_POLLING.get());
    if watermark.released() >= last {
        return;
    }
    if polling.is_due() {
        let started = Instant::now();
        while watermark.released() < last && started.elapsed() < SYNC_POLLING_TIME {
            tokio::task::yield_now().await;
            // The log's thread may be waiting for this core.
            std::thread::yield_now();
        }
        polling.finish(watermark.released() >= last);
    }
    SYNC_POLLING.set(polling);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn polls(clients: &[u64], is_quick: bool) -> usize {
        let mut pollings: Vec<_> = clients.iter().map(|&id| (id, Polling::default())).collect();
        let mut count = 0;
        for request in 0..10_000 {
            let (client, polling) = &mut pollings[request % clients.len()];
            if polling.start(*client).is_some() {
                polling.finish(is_quick);
                count += 1;
            }
        }
        count
    }

    #[test]
    fn only_a_lone_quick_client_is_polled_for() {
        assert!(polls(&[1], true) > 9_900);
        assert!(polls(&[2], false) < 25);
        assert_eq!(polls(&[3, 4], true), 0);
    }

    #[tokio::test]
    async fn a_slow_disk_is_soon_left_alone_and_other_tasks_run_during_a_poll() {
        let watermark = std::sync::Arc::new(Watermark::default());
        watermark.commit_logged(1);
        for _ in 0..3000 {
            poll_for_sync(&watermark).await;
        }
        assert_eq!(SYNC_POLLING.get().skipped, MAX_SKIPPED);

        let log = watermark.clone();
        tokio::spawn(async move { log.release(1, true) });
        while watermark.released() == 0 {
            poll_for_sync(&watermark).await;
        }
        assert_eq!(SYNC_POLLING.get().skipped, 0);
    }
}
