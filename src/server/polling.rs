//! Keeps a thread awake for a lone client that sends its next request at once.
//!
//! Going to sleep and being woken take half of such a client's round trip. Polling for its request
//! was measured to double its rate. A client that is further away, or that pauses, is soon left alone.

use std::cell::Cell;
use std::time::{Duration, Instant};

const POLLING_TIME: Duration = Duration::from_micros(50);
/// A client counts as alone after this many requests in a row.
const MIN_REQUESTS_ALONE: u16 = 16;
/// After polls that found nothing, only one request in this many is polled for.
const MAX_SKIPPED: u16 = 1024;

thread_local! {
    /// The client that this thread has answered last.
    static LATEST_CLIENT: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct Polling {
    /// How many requests were skipped after the last poll, and how many of those are still to come.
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
        let is_due = self.left_to_skip == 0;
        self.left_to_skip -= u16::from(!is_due);
        is_due.then(|| Attempt { client, started: Instant::now() })
    }

    pub fn finish(&mut self, has_caught_request: bool) {
        self.skipped = match has_caught_request {
            true => 0,
            false => (2 * self.skipped + 1).min(MAX_SKIPPED),
        };
        self.left_to_skip = self.skipped;
    }
}

impl Attempt {
    pub fn goes_on(&self) -> bool {
        LATEST_CLIENT.get() == self.client && self.started.elapsed() < POLLING_TIME
    }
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
}
