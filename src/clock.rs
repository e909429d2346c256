//! The server's time. It is handed in, so that tests and `tidelock explore` can move it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;

/// Nanoseconds since the Unix epoch, or between two such times.
pub type Nanos = u64;

pub const NANOS_PER_MILLI: Nanos = 1_000_000;
pub const NANOS_PER_SECOND: Nanos = 1_000_000_000;

/// Clones show the same time.
#[derive(Clone, Default)]
pub struct Clock(Arc<Source>);

#[derive(Default)]
struct Source {
    stopped_at: Option<(Nanos, Instant)>,
    /// The sum of all jumps.
    ahead: AtomicU64,
    jumped: Notify,
}

impl Clock {
    /// Follows the system's time.
    pub fn system() -> Self {
        Self::default()
    }

    /// Stands still at the present time, except when it is told to [`jump`](Self::jump).
    pub fn stopped() -> Self {
        let stopped_at = Some((system_time(), Instant::now()));
        Self(Arc::new(Source { stopped_at, ..Source::default() }))
    }

    /// Moves time forward, for expiry times and timeouts alike.
    pub fn jump(&self, by: Duration) {
        self.0.ahead.fetch_add(by.as_nanos() as Nanos, Relaxed);
        self.0.jumped.notify_waiters();
    }

    /// The time of day, which the system may also set back.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.0.stopped_at.map_or_else(system_time, |(time, _)| time) + self.0.ahead.load(Relaxed)
    }

    #[inline]
    pub fn now_millis(&self) -> i64 {
        (self.now() / NANOS_PER_MILLI) as i64
    }

    pub fn now_seconds(&self) -> u64 {
        self.now() / NANOS_PER_SECOND
    }

    /// A time that never goes back, for timeouts.
    pub fn instant(&self) -> Instant {
        let base = self.0.stopped_at.map_or_else(Instant::now, |(_, instant)| instant);
        base + Duration::from_nanos(self.0.ahead.load(Relaxed))
    }

    pub fn since(&self, earlier: Instant) -> Duration {
        self.instant().saturating_duration_since(earlier)
    }

    /// `None` means that the deadline is too far off ever to come.
    pub fn deadline_in(&self, time: Duration) -> Option<Instant> {
        self.instant().checked_add(time)
    }

    pub async fn sleep_until(self, deadline: Instant) {
        loop {
            // It hears of every jump from here on, so none falls between the reading and the wait.
            let jumped = pin!(self.0.jumped.notified());
            let left = deadline.saturating_duration_since(self.instant());
            if left.is_zero() {
                return;
            }
            let _ = tokio::time::timeout(left, jumped).await;
        }
    }
}

#[inline]
fn system_time() -> Nanos {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_secs() * NANOS_PER_SECOND + u64::from(since_epoch.subsec_nanos())
}
