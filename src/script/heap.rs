//! Measures what Lua keeps between runs, which counts for `maxmemory`.
//!
//! The size of the heap will not do, since it includes garbage. So the count changes only at the
//! end of a *measuring cycle*: a cycle of the collector whose steps all ran between scripts, where
//! nothing is reachable but compiled code and the local variables of libraries.
//!
//! Housekeeping runs such cycles in short steps. A function that grows the heap also does steps in
//! proportion to that growth, so it cannot outrun them.

use std::time::{Duration, Instant};

use super::lua::Stack;
use crate::memory::{self, LuaHeapBytes};

/// The action that luajit/patches adds to `lua_gc`.
const LUA_GCMEASURE: i32 = 100;

/// The least growth past the last count that starts a cycle.
const MIN_HEADROOM: usize = 1 << 20;
/// During a cycle, a step is due each time that the heap has grown by this much.
const STEP_BYTES: usize = 32 << 10;
/// How many bytes the collector goes through for each byte of growth.
const WORK_PER_BYTE: usize = 8;
/// LuaJIT only halves its string table and its scratch buffer in each cycle.
const WORTH_ANOTHER_CYCLE: usize = 256 << 10;

/// Between cycles that no growth has started, the pause is this many times the cost of the last.
const PAUSE_FACTOR: u32 = 100;
const PAUSE_FACTOR_WHEN_SHORT_OF_MEMORY: u32 = 4;
const MIN_PAUSE: Duration = Duration::from_millis(50);

pub struct Heap {
    kept: usize,
    counted: LuaHeapBytes,
    /// How far the heap may grow past `kept` before a cycle starts.
    headroom: usize,
    /// The size of the heap at which the next step is due.
    next_step_at: usize,
    /// Code was compiled or a function ran since the last cycle started.
    may_have_changed: bool,
    /// A run left much garbage, so cycles repeat until the heap stops shrinking.
    is_shrinking: bool,
    cycle: Option<Cycle>,
    last_cycle_ended: Instant,
    last_cycle_cost: Duration,
}

struct Cycle {
    size_at_start: usize,
    work: usize,
    cost: Duration,
}

impl Cycle {
    /// Whether it has had several times the work that two whole cycles take.
    fn is_overdue(&self) -> bool {
        self.work > 16 * (self.size_at_start + MIN_HEADROOM)
    }
}

impl Heap {
    pub fn new(stack: &mut Stack<'_>) -> Self {
        let mut heap = Self {
            kept: 0,
            counted: LuaHeapBytes::default(),
            headroom: 0,
            next_step_at: 0,
            may_have_changed: false,
            is_shrinking: false,
            cycle: None,
            last_cycle_ended: Instant::now(),
            last_cycle_cost: Duration::ZERO,
        };
        heap.step(stack, usize::MAX);
        heap
    }

    /// The result of the last measuring cycle.
    pub fn kept(&self) -> usize {
        self.kept
    }

    /// Call after anything that can keep memory. If it returns true, call [`Self::keep_pace`].
    #[inline(always)]
    pub fn note_change(&mut self, size: usize) -> bool {
        self.may_have_changed = true;
        size > self.next_step_at
    }

    /// Does the collector's share of work for the growth since `size_before`.
    pub fn keep_pace(&mut self, stack: &mut Stack<'_>, size_before: usize) {
        let size = stack.context.meter.heap();
        let work = match &self.cycle {
            // Scripts can spoil one cycle after another by running the collector themselves.
            Some(cycle) if size > cycle.size_at_start / 2 * 3 + MIN_HEADROOM => usize::MAX,
            _ => (size.saturating_sub(size_before) + STEP_BYTES) * WORK_PER_BYTE,
        };
        self.step(stack, work);
    }

    /// Has [`Self::work_for`] free the garbage of a large run, and give its pages back.
    pub fn start_shrinking(&mut self) {
        self.cycle = None;
        self.is_shrinking = true;
    }

    pub fn has_work(&self, is_short_of_memory: bool) -> bool {
        let factor =
            if is_short_of_memory { PAUSE_FACTOR_WHEN_SHORT_OF_MEMORY } else { PAUSE_FACTOR };
        let pause = MIN_PAUSE.max(self.last_cycle_cost * factor);
        self.is_collecting() || self.may_have_changed && self.last_cycle_ended.elapsed() >= pause
    }

    fn is_collecting(&self) -> bool {
        self.cycle.is_some() || self.is_shrinking
    }

    /// Collects for about `time`, and returns whether there is more to do.
    pub fn work_for(&mut self, stack: &mut Stack<'_>, time: Duration) -> bool {
        let started = Instant::now();
        loop {
            self.step(stack, STEP_BYTES);
            // Scripts that run the collector themselves keep restarting it. It can wait.
            if let Some(cycle) = self.cycle.take_if(|cycle| cycle.is_overdue()) {
                (self.may_have_changed, self.is_shrinking) = (true, false);
                (self.last_cycle_ended, self.last_cycle_cost) = (Instant::now(), cycle.cost);
            }
            if !self.is_collecting() || started.elapsed() >= time {
                return self.is_collecting();
            }
        }
    }

    /// Frees all garbage and measures what is left, however long that takes.
    pub fn collect(&mut self, stack: &mut Stack<'_>) {
        // A cycle that is under way may have marked what has been dropped since.
        if self.cycle.is_some() {
            self.step(stack, usize::MAX);
        }
        self.is_shrinking = true;
        while self.is_shrinking {
            self.step(stack, usize::MAX);
        }
    }

    /// Starts a cycle if none is under way, and goes through about `work` bytes of the heap.
    fn step(&mut self, stack: &mut Stack<'_>, work: usize) {
        let (started, meter) = (Instant::now(), &stack.context.meter);
        let mut cycle = self.cycle.take().unwrap_or_else(|| {
            self.may_have_changed = false;
            Cycle { size_at_start: meter.heap(), work: 0, cost: Duration::ZERO }
        });
        let work_kib = i32::try_from(work >> 10).unwrap_or(i32::MAX);
        let live_kib = stack.control_collector(LUA_GCMEASURE, work_kib) as usize;
        cycle.work = cycle.work.saturating_add(work);
        cycle.cost += started.elapsed();
        if live_kib == 0 {
            self.next_step_at = meter.heap() + STEP_BYTES;
            self.cycle = Some(cycle);
        } else {
            self.finish(stack, &cycle, live_kib << 10);
        }
    }

    fn finish(&mut self, stack: &Stack<'_>, cycle: &Cycle, live: usize) {
        const WORTH_RETURNING: usize = 16 << 20;
        // While functions only make garbage, cycles slow down to the collector's usual rate.
        let was_garbage = live.saturating_sub(self.kept) < self.headroom / 4;
        let headroom = if was_garbage { live.min(2 * self.headroom) } else { live / 8 };
        self.headroom = headroom.max(MIN_HEADROOM);
        self.next_step_at = live + self.headroom;
        self.kept = live;
        self.counted.set(live);
        (self.last_cycle_ended, self.last_cycle_cost) = (Instant::now(), cycle.cost);

        let freed = cycle.size_at_start.saturating_sub(stack.context.meter.heap());
        if self.is_shrinking && freed < WORTH_ANOTHER_CYCLE {
            self.is_shrinking = false;
            stack.context.spare_blocks.release();
            memory::gather_freed_blocks();
        } else if freed > WORTH_RETURNING {
            self.is_shrinking = true;
        }
    }
}
