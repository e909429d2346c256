//! The time that the data sees under `test-clock yes`. It stands still until a test moves it.
//!
//! The server's own work, such as snapshots, turns and script timeouts, keeps to the
//! [`Clock`](crate::clock::Clock), so none of it waits for a test.

use std::time::Duration;

use crate::clock::{NANOS_PER_MILLI, Nanos};

/// The last time with 13 digits, in the year 2286. Its nanoseconds still fit in [`Nanos`].
const LATEST_MILLIS: u64 = 9_999_999_999_999;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClockMove {
    Advance(Duration),
    /// To this long after the Unix epoch, which may be in the past.
    Set(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum ClockError {
    #[error("the clock can be moved only on a server that was started with --test-clock yes")]
    NoTestClock,
    #[error("the time must be from 0 to {LATEST_MILLIS} milliseconds after the Unix epoch")]
    OutOfRange,
}

#[derive(Clone, Copy)]
pub struct TestClock {
    now: Nanos,
    /// The sum of all forward moves. Timeouts go by this, so setting the time back prolongs none.
    elapsed: Duration,
}

impl TestClock {
    /// Starts on a whole millisecond, so that TIME agrees with expiry times and stream ids.
    pub fn starting_at(now: Nanos) -> Self {
        Self { now: now - now % NANOS_PER_MILLI, elapsed: Duration::ZERO }
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The clock as it would be after `change`.
    pub fn moved(self, change: ClockMove) -> Result<Self, ClockError> {
        let from = Duration::from_nanos(self.now);
        let to = match change {
            ClockMove::Advance(time) => from.saturating_add(time),
            ClockMove::Set(time) => time,
        };
        if to > Duration::from_millis(LATEST_MILLIS) {
            return Err(ClockError::OutOfRange);
        }
        let elapsed = self.elapsed.saturating_add(to.saturating_sub(from));
        Ok(Self { now: to.as_nanos() as Nanos, elapsed })
    }

    /// The clock as it was during its latest move, when [`Self::elapsed`] was `elapsed`.
    pub fn back_at(self, elapsed: Duration) -> Self {
        Self { now: self.now - (self.elapsed - elapsed).as_nanos() as Nanos, elapsed }
    }
}
