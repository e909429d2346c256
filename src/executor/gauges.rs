//! Figures that are sampled ten times a second, so that requests do not pay for them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::clients::Traffic;
use crate::clock::{NANOS_PER_SECOND, Nanos};
use crate::memory;

pub const SAMPLE_PERIOD: Duration = Duration::from_millis(100);

/// As in Redis, the largest recent buffers are those of this many seconds.
const RECENT_SECONDS: usize = 8;

#[derive(Clone, Copy, Default)]
pub struct Rate {
    pub per_second: f64,
    count: u64,
}

impl Rate {
    fn update(&mut self, count: u64, elapsed: Nanos) {
        let added = count.saturating_sub(std::mem::replace(&mut self.count, count));
        self.per_second = added as f64 * NANOS_PER_SECOND as f64 / elapsed as f64;
    }
}

#[derive(Default)]
pub struct Gauges {
    pub peak_memory: usize,
    pub peak_memory_at: Nanos,
    /// For INFO within a script, which cannot ask the VM.
    pub lua_heap: usize,
    pub calls: Rate,
    /// In the order of [`Traffic::byte_counts`].
    pub bytes: [Rate; 4],
    /// The largest input and output buffer of each recent second.
    recent_buffers: [[usize; 2]; RECENT_SECONDS],
    /// When the rates were last worked out.
    second_began: Nanos,
}

impl Gauges {
    pub fn note_memory(&mut self, now: Nanos) {
        let used = memory::used();
        if used > self.peak_memory {
            (self.peak_memory, self.peak_memory_at) = (used, now);
        }
    }

    pub fn sample(&mut self, now: Nanos, calls: u64, traffic: &Traffic) {
        self.note_memory(now);
        let elapsed = now.abs_diff(self.second_began);
        if elapsed >= NANOS_PER_SECOND {
            self.second_began = now;
            self.calls.update(calls, elapsed);
            for (rate, count) in self.bytes.iter_mut().zip(traffic.byte_counts()) {
                rate.update(count, elapsed);
            }
            self.recent_buffers.rotate_right(1);
            self.recent_buffers[0] =
                traffic.largest_buffers.each_ref().map(|it| it.swap(0, Relaxed));
        }
    }

    /// The most unread input, and the most unsent output, that any client has had lately.
    pub fn largest_recent_buffers(&self, traffic: &Traffic) -> [usize; 2] {
        [0, 1].map(|side| {
            let earlier = self.recent_buffers.iter().map(|second| second[side]);
            earlier.fold(traffic.largest_buffers[side].load(Relaxed), usize::max)
        })
    }
}
