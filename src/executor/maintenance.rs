//! Work that no request asks for, done in short steps between units.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Notify;

use super::after_unit::after_unit;
use super::engine::Executor;
use super::handlers::config;
use super::latency::Cause;
use super::state::State;
use super::{eviction, expiry, folder, log_failure, waits};
use crate::clock::{NANOS_PER_MILLI, Nanos};
use crate::config::AppendFsync;
use crate::durability::Event;
use crate::memory;

const STEP: Nanos = 500_000;
const IDLE_PAUSE: Duration = super::gauges::SAMPLE_PERIOD;
/// While there is more to do, steps follow each other this closely.
const BUSY_PAUSE: Duration = Duration::from_millis(1);

/// Each of these does one step, and says how long to pause before the next.
impl Executor {
    /// Expiry, timeouts and garbage.
    pub fn run_periodic_work(&mut self) -> Duration {
        let state = &mut self.state;
        state.stats.sample(state.timer.read(), &state.shared.clients.traffic);
        state.stats.gauges.lua_heap = self.vm.heap_bytes();
        note_slow_sync(state);
        state.replication.tend(&state.config);
        state.clients.turns.forget_cooled_keys(&mut state.data.tx.observed);
        waits::note_time_passing(state);
        after_unit(self);
        let has_garbage =
            self.vm.sweep_garbage(Duration::from_nanos(STEP), self.state.is_out_of_memory);
        let has_more = has_garbage | self.state.clients.tracking.tend() | eviction::step(self);
        if monitored(self, Cause::ExpireCycle, expiry::step) || has_more {
            return BUSY_PAUSE;
        }
        close_idle_clients(&self.state);
        close_slow_readers(&self.state);
        // The code that was flushed, deleted or replaced, and what a stopped script left.
        if std::mem::take(&mut self.state.data.catalog.has_garbage) {
            monitored(self, Cause::LuaCollection, |executor| executor.vm.collect_garbage());
            memory::gather_freed_blocks();
        }
        IDLE_PAUSE
    }

    /// Compaction, and what an unfinished snapshot has left to do. Neither is urgent.
    pub fn tidy_keys(&mut self) -> Option<Duration> {
        let has_more = monitored(self, Cause::Compaction, |executor| {
            let State { data, compaction, config, timer, .. } = &mut executor.state;
            match config.activedefrag {
                true => compaction.consider(&data.tx),
                false => compaction.cancel(),
            }
            let deadline = timer.latest() + STEP;
            while data.tx.continue_abandoned_walk() || compaction.step(&mut data.tx) {
                if timer.read() >= deadline {
                    return true;
                }
            }
            false
        });
        has_more.then_some(BUSY_PAUSE)
    }

    /// Turns that have lapsed. `None` means to pause until [`Self::has_line_for_turns`] is notified.
    pub fn tend_turns(&mut self) -> Option<Duration> {
        let has_line = self.state.clients.turns.end_overdue();
        after_unit(self);
        has_line.then_some(BUSY_PAUSE)
    }

    pub fn has_line_for_turns(&self) -> Arc<Notify> {
        self.state.clients.turns.has_line.clone()
    }

    /// The log and snapshots.
    pub fn step_persistence(&mut self) -> Duration {
        log_failure::check_log(self);
        after_unit(self);
        folder::consider_shutdown(self);
        self.state.share_stream_position();
        let pause = monitored(self, Cause::SnapshotStep, |Executor { state, .. }| {
            state.durability.tend_snapshots(&mut state.data, &state.config)
        });
        let state = &mut self.state;
        state.shared.shutdown.is_log_starting.store(state.durability.is_log_starting(), Relaxed);
        for event in state.durability.take_events() {
            match event {
                Event::LogTurnedOn(attempt, outcome) => {
                    config::finish_turning_log_on(state, attempt, outcome)
                }
                event => waits::end_snapshot_waits(state, &event),
            }
        }
        pause
    }
}

/// Does `work`, and tells the latency monitor how long it took.
fn monitored<T>(executor: &mut Executor, cause: Cause, work: impl FnOnce(&mut Executor) -> T) -> T {
    let started = executor.state.timer.read();
    let result = work(executor);
    let ended = executor.state.timer.read();
    executor.state.latency.note(cause, ended, ended.saturating_sub(started));
    result
}

/// Only under `appendfsync always` do clients wait for a sync.
fn note_slow_sync(state: &mut State) {
    let longest = state.shared.watermark.sync_times.take_longest();
    if state.config.appendfsync == AppendFsync::Always {
        state.latency.note(Cause::LogSync, state.timer.latest(), longest);
    }
}

fn close_idle_clients(state: &State) {
    if state.config.timeout > 0 {
        let now = (state.timer.latest() / NANOS_PER_MILLI) as i64;
        let idle_since = now.saturating_sub_unsigned(state.config.timeout.saturating_mul(1000));
        state.shared.clients.close_idle_since(idle_since);
    }
}

fn close_slow_readers(state: &State) {
    let limit = state.config.client_output_buffer_limit.normal;
    if limit.hard > 0 || limit.soft > 0 {
        state.shared.clients.close_slow_readers(limit);
    }
}
