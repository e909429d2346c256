//! Measures a run against `script-maxmemory`.
//!
//! The measure is the growth of Lua's heap plus what this thread has allocated in Rust, which is
//! the pending changes, the replies and the buffers of native functions.

use std::cell::Cell;

use crate::memory::thread_balance;

/// What a stopped script may still allocate, for its error message.
const ROOM_TO_STOP: isize = 1 << 20;

pub struct Meter {
    heap: Cell<isize>,
    /// The level that the run may not pass.
    ceiling: Cell<isize>,
    /// The level at which garbage is collected, so that it is not held against the run.
    alarm: Cell<isize>,
    limit: Cell<isize>,
}

impl Default for Meter {
    fn default() -> Self {
        let unlimited = || Cell::new(isize::MAX);
        Self { heap: Cell::new(0), ceiling: unlimited(), alarm: unlimited(), limit: unlimited() }
    }
}

impl Meter {
    /// The size of Lua's heap.
    #[inline]
    pub fn heap(&self) -> usize {
        self.heap.get() as usize
    }

    #[inline]
    fn level(&self) -> isize {
        self.heap.get() + thread_balance()
    }

    /// A limit of 0 means none.
    #[inline]
    pub fn start(&self, limit: usize) {
        let limit = limit.wrapping_sub(1).min(1 << 60) as isize + 1;
        self.limit.set(limit);
        self.ceiling.set(self.level() + limit);
        self.alarm.set(self.level() + limit / 2);
    }

    #[inline]
    pub fn finish(&self) {
        self.ceiling.set(isize::MAX);
        self.alarm.set(isize::MAX);
    }

    #[inline]
    pub fn shrink(&self, bytes: usize) {
        self.heap.set(self.heap.get() - bytes as isize);
    }

    #[inline]
    pub fn grow(&self, bytes: usize) {
        self.heap.set(self.heap.get() + bytes as isize);
    }

    #[inline]
    pub fn is_short_of_alarm_by(&self, bytes: usize) -> bool {
        self.level() + bytes as isize <= self.alarm.get()
    }

    #[inline]
    pub fn is_past_ceiling(&self) -> bool {
        self.level() > self.ceiling.get()
    }

    /// The bytes that the run may still take.
    #[inline]
    pub fn room(&self) -> usize {
        self.ceiling.get().saturating_sub(self.level()).max(0) as usize
    }

    /// Moves the alarm half way from here to the ceiling.
    pub fn reset_alarm(&self) {
        let step = (self.room() as isize / 2).max(self.limit.get() / 16);
        self.alarm.set(self.level().saturating_add(step).min(self.ceiling.get()));
    }

    pub fn make_room_to_stop(&self) {
        self.ceiling.set(self.level() + ROOM_TO_STOP);
        self.alarm.set(self.ceiling.get());
    }
}
