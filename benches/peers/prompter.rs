//! Keeps a peer's `WAITAOF` from waiting for its replica's timer.
//!
//! A replica of Redis or Valkey answers a request for its offsets before it syncs what came with that
//! request, and otherwise reports once a second. So a `WAITAOF` ends only with the next request, and
//! once all clients wait, there is none. A connection that keeps causing requests removes that wait
//! and leaves durability as it is.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::support::Client;

/// Redis was no faster with no pause or one of 1.5 ms, or with a `WAIT 1 0` before each `WAITAOF`.
const PAUSE: Duration = Duration::from_micros(300);

/// Runs `work`, and meanwhile has `primary`, if there is one, ask its replica again and again.
pub fn while_prompting<T>(primary: Option<SocketAddr>, work: impl FnOnce() -> T) -> T {
    let Some(primary) = primary else { return work() };
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut client = Client::connect(primary);
            while !is_done.load(Relaxed) {
                // The message moves the stream on without touching the log, so that WAIT must ask.
                client.send_bytes(b"PUBLISH prompt x\r\nWAIT 1 0\r\n");
                (0..2).for_each(|_| drop(client.read()));
                std::thread::sleep(PAUSE);
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
