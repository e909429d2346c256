//! When keys are evicted: before a request and on a timer, always between units and in short steps.
//!
//! One step nearly always brings the data back within `maxmemory`. If it does not, as after the
//! limit was lowered, eviction is *behind*. Requests then go on, and rests between steps leave them
//! most of the time. They only have to make up for what they add, so that the excess cannot grow.

use super::admit::Origin;
use super::after_unit::after_unit;
use super::engine::Executor;
use super::eviction_state::Behind;
use super::expiry;
use super::latency::Cause;
use super::state::State;
use super::unit::Unit;
use crate::clock::{NANOS_PER_MILLI, Nanos};

/// Making up for a large write may take as long as this many steps.
const STEPS_FOR_GROWTH: Nanos = 20;
/// Evicting this much more than is needed lets the next writes share one unit and one log record.
const MAX_HEADROOM: usize = 4096;

/// 0.5 ms by default, twice as long for each 5 above that, and without a limit at 100.
fn step_time(tenacity: u32) -> Nanos {
    match tenacity {
        ..=10 => 50_000 * Nanos::from(tenacity.max(1)),
        100.. => Nanos::MAX,
        _ => (500_000.0 * (f64::from(tenacity - 10) / 5.0).exp2()) as Nanos,
    }
}

/// Call it before each request while `maxmemory` is set.
#[inline]
pub fn before_request(executor: &mut Executor, may_grow: bool) {
    if executor.state.config.maxmemory_policy.order().is_some() {
        step(executor);
    } else if may_grow {
        expiry::make_room(executor);
    }
}

/// Evicts keys if that is needed and possible. True means that eviction is behind.
#[inline]
pub fn step(executor: &mut Executor) -> bool {
    let state = &executor.state;
    (state.excess_bytes() > 0 || state.eviction.behind.is_some()) && catch_up(executor)
}

#[inline(never)]
fn catch_up(executor: &mut Executor) -> bool {
    let state = &mut executor.state;
    let (started, time) = (state.timer.read(), step_time(state.config.maxmemory_eviction_tenacity));
    let first = Behind { since: started, excess: usize::MAX, rests_until: 0 };
    let mut behind = state.eviction.behind.take().unwrap_or(first);
    evict_down_to(executor, behind.excess, time.saturating_mul(STEPS_FOR_GROWTH));
    if started >= behind.rests_until {
        evict_down_to(executor, 0, time);
        behind.rests_until = executor.state.timer.latest() + time.min(NANOS_PER_MILLI) * 2;
    }
    let state = &mut executor.state;
    let ended = state.timer.latest();
    state.latency.note(Cause::EvictionCycle, ended, ended.saturating_sub(started));
    behind.excess = state.excess_bytes();
    if behind.excess > 0 && may_evict(state) {
        state.eviction.behind = Some(behind);
    } else {
        state.eviction.nanos_over_limit += ended.saturating_sub(behind.since);
    }
    state.eviction.behind.is_some()
}

/// Not while the data must stay as it is, as in a pause, or while the disk would refuse the deletions.
fn may_evict(state: &State) -> bool {
    let replication = &state.replication;
    let is_own_data = match replication.is_replica() {
        true => !replication.pause.is_on(),
        false => !replication.is_frozen(),
    };
    is_own_data
        && !state.durability.refuses_writes(&state.config)
        && state.data.tx.has_evictable_keys()
}

/// Removes expired keys first, and then others, until the excess is that low or the time is up.
fn evict_down_to(executor: &mut Executor, excess: usize, time: Nanos) {
    let deadline = executor.state.timer.latest().saturating_add(time);
    let (mut may_have_expired, mut goes_on) = (true, true);
    while goes_on && executor.state.excess_bytes() > excess && may_evict(&executor.state) {
        let state = &executor.state;
        let now = state.timer.data_time();
        if may_have_expired && state.data.tx.may_have_expired_keys(now) {
            may_have_expired = expiry::sweep(executor);
        } else {
            let headroom = MAX_HEADROOM.min(state.config.maxmemory / 1024);
            goes_on = evict(executor, state.excess_bytes().saturating_sub(excess) + headroom);
        }
        goes_on &= executor.state.timer.read() < deadline;
    }
}

/// Evicts some keys, as a unit. False means that the unit has failed.
fn evict(executor: &mut Executor, bytes: usize) -> bool {
    let ((mut unit, reply), mut evicted) = (executor.own_unit(Origin::Maintenance), 0);
    let ran = unit.run(reply, |Unit { state, .. }, _| {
        evicted = state.data.tx.evict(bytes, state.config.maxmemory_samples);
        Ok(())
    });
    let state = &mut executor.state;
    if ran.is_ok() {
        state.eviction.keys += evicted;
        state.eviction.has_left_primary |= state.replication.is_replica();
    }
    after_unit(executor);
    ran.is_ok()
}
