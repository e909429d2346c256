//! What eviction remembers between its steps.

use crate::clock::{NANOS_PER_MILLI, Nanos};
use crate::info::Info;

#[derive(Default)]
pub struct Eviction {
    pub behind: Option<Behind>,
    /// How many keys it has removed.
    pub keys: u64,
    pub nanos_over_limit: Nanos,
    /// This server has evicted keys as a replica, so it may lack some that its primary has.
    pub has_left_primary: bool,
}

/// A step of eviction has ended with the data still past `maxmemory`.
#[derive(Clone, Copy)]
pub struct Behind {
    pub since: Nanos,
    /// The bytes past `maxmemory` at the end of the latest step.
    pub excess: usize,
    pub rests_until: Nanos,
}

impl Eviction {
    pub fn reset_counts(&mut self) {
        (self.keys, self.nanos_over_limit) = (0, 0);
    }

    pub fn info(&self, now: Nanos, info: &mut Info) {
        let current = self.behind.map_or(0, |behind| now.saturating_sub(behind.since));
        info.field("evicted_keys", self.keys);
        info.field(
            "total_eviction_exceeded_time",
            (self.nanos_over_limit + current) / NANOS_PER_MILLI,
        );
        info.field("current_eviction_exceeded_time", current / NANOS_PER_MILLI);
    }
}
