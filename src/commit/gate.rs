//! What a failover group adds to the watermark: the other members' copies, and the primary's lease.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::time::{ClockId, clock_gettime};

use super::number::CommitNumber;

#[derive(Clone, Copy)]
pub struct Gate {
    /// Every in-sync member has stored the commits up to this one.
    pub confirmed: Option<CommitNumber>,
    /// In [`uptime_millis`]. From then on, another member may be the primary.
    pub lease_until: u64,
    /// Output that cannot leave now must not wait either.
    pub is_shut: bool,
}

#[derive(Default)]
pub(super) struct SharedGate {
    first_unconfirmed: AtomicU64,
    lease_until: AtomicU64,
    is_shut: AtomicBool,
}

impl SharedGate {
    pub fn set(&self, gate: Gate) {
        self.lease_until.store(gate.lease_until, Release);
        self.first_unconfirmed.store(gate.confirmed.map_or(0, |commit| commit + 1), Release);
        self.is_shut.store(gate.is_shut, Release);
    }

    pub fn lets_pass(&self, commit: CommitNumber) -> bool {
        commit < self.first_unconfirmed.load(Acquire)
            && uptime_millis() < self.lease_until.load(Acquire)
    }

    pub fn is_shut(&self) -> bool {
        self.is_shut.load(Acquire)
    }
}

/// The clock of leases. Nobody can set it, and it runs on while the machine is suspended.
pub fn uptime_millis() -> u64 {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::Monotonic;
    let time = clock_gettime(CLOCK);
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}
