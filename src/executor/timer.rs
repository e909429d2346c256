//! The executor's readings of the clock, which date units and time commands.
//!
//! A reading costs as much as a quick command does. So one command's end is the next one's start,
//! and quick commands are timed by sampling once they are frequent.

use std::time::Duration;

use crate::clients::Deadline;
use crate::clock::{Clock, NANOS_PER_MILLI, Nanos};
use crate::commands::flags::{FAST, QUICK};
use crate::commands::{Args, Flags};
use crate::store::Millis;
use crate::test_clock::TestClock;

/// A command is quick only if its request and its reply are no larger than this.
pub const QUICK_BYTES: usize = 4096;
const SAMPLED_AFTER_CALLS: u64 = 1024;
const ONE_IN: u64 = 16;

pub struct Timer {
    clock: Clock,
    /// If there is one, the data and blocking commands go by it. Nothing is timed by it.
    pub test_clock: Option<TestClock>,
    latest: Nanos,
    /// Commands have run since the latest reading.
    is_stale: bool,
    unit_start: Nanos,
}

impl Timer {
    pub fn new(clock: Clock, has_test_clock: bool) -> Self {
        let latest = clock.now();
        let test_clock = has_test_clock.then(|| TestClock::starting_at(latest));
        Self { latest, clock, test_clock, is_stale: false, unit_start: 0 }
    }

    #[inline]
    pub fn read(&mut self) -> Nanos {
        (self.latest, self.is_stale) = (self.clock.now(), false);
        self.latest
    }

    #[inline]
    pub fn latest(&self) -> Nanos {
        self.latest
    }

    /// Time has passed since the latest reading.
    #[inline]
    pub fn note_untimed_work(&mut self) {
        self.is_stale = true;
    }

    /// The time by which keys would expire in a unit that started now.
    #[inline]
    pub fn data_time(&self) -> Millis {
        (self.test_clock.as_ref().map_or(self.latest, TestClock::now) / NANOS_PER_MILLI) as Millis
    }

    /// When a blocking command times out. `None` means that this is too far off ever to come.
    pub fn deadline_in(&self, time: Duration) -> Option<Deadline> {
        match &self.test_clock {
            Some(clock) => clock.elapsed().checked_add(time).map(Deadline::OnTestClock),
            None => self.clock.deadline_in(time).map(Deadline::At),
        }
    }

    /// Dates a unit by the latest reading, and gives its [`Self::data_time`].
    #[inline]
    pub fn start_unit(&mut self) -> Millis {
        self.unit_start = self.latest;
        self.data_time()
    }

    /// What TIME gives in the current unit.
    pub fn unit_time(&self) -> Nanos {
        self.test_clock.as_ref().map_or(self.unit_start, TestClock::now)
    }

    #[inline]
    pub fn unit_start(&self) -> Nanos {
        self.unit_start
    }

    /// How many calls this one's time stands for; 0 means that it is not timed. `earlier_calls` is
    /// the command's count so far.
    #[inline]
    pub fn start_command(
        &mut self,
        flags: Flags,
        args: Args<'_>,
        earlier_calls: u64,
        may_sample: bool,
    ) -> u64 {
        let is_sampled =
            is_quick(flags, args) && earlier_calls >= SAMPLED_AFTER_CALLS && may_sample;
        if is_sampled && !earlier_calls.is_multiple_of(ONE_IN) {
            self.is_stale = true;
            return 0;
        }
        if self.is_stale {
            self.read();
        }
        if is_sampled { ONE_IN } else { 1 }
    }
}

#[inline]
pub fn is_quick(flags: Flags, args: Args<'_>) -> bool {
    flags.intersects(FAST | QUICK)
        && args.len() <= 8
        && args.iter().map(|arg| arg.len()).sum::<usize>() <= QUICK_BYTES
}
