//! When active expiry runs: on a timer, after a burst of writes, and before a write would be refused.

use super::admit::Origin;
use super::after_unit::after_unit;
use super::engine::Executor;
use crate::clock::Nanos;
use crate::store::Counters;

const STEP: Nanos = 500_000;

/// One step on the timer. True means that it ran out of time before the end of a round.
pub fn step(executor: &mut Executor) -> bool {
    let (started, mut goes_on) = (executor.state.timer.read(), true);
    while goes_on && executor.state.timer.latest() < started + STEP {
        goes_on = sweep(executor);
    }
    let state = &mut executor.state;
    state.stats.active_expiry.nanos += state.timer.read().saturating_sub(started);
    state.stats.active_expiry.steps_cut_short += u64::from(goes_on);
    goes_on
}

/// Makes a client's batch of writes do its share of the round that is under way, since many
/// clients together can add keys faster than the timer's steps remove them.
#[cold]
pub fn keep_up(executor: &mut Executor) {
    let deadline = executor.state.timer.latest() + STEP;
    while executor.state.data.tx.is_sweep_behind()
        && executor.state.timer.latest() < deadline
        && sweep(executor)
    {}
}

/// Removes expired keys until the data is within `maxmemory`, or none is left.
#[inline]
pub fn make_room(executor: &mut Executor) {
    // The round that is under way may have passed keys that have expired since.
    let mut rounds_left = 2;
    while rounds_left > 0 {
        let state = &mut executor.state;
        state.measure_memory();
        let now = state.timer.data_time();
        if !state.is_out_of_memory || !state.data.tx.may_have_expired_keys(now) {
            return;
        }
        rounds_left -= usize::from(!sweep(executor));
    }
}

/// Removes some expired keys, as a unit. False means that the round is over or the unit has failed.
pub fn sweep(executor: &mut Executor) -> bool {
    let Counters { expired: keys, expired_fields: fields, .. } = executor.state.data.tx.counters;
    let ((mut unit, reply), mut goes_on) = (executor.own_unit(Origin::Maintenance), false);
    let ran = unit.run(reply, |unit, _| {
        let can_store = !unit.state.durability.refuses_writes(&unit.state.config);
        let tx = &mut unit.state.data.tx;
        goes_on = tx.sweep_expired().is_some() || can_store && tx.sweep_local_expiries();
        Ok(())
    });
    let (stats, counters) = (&mut executor.state.stats, &executor.state.data.tx.counters);
    stats.active_expiry.removed_keys += counters.expired - keys;
    stats.active_expiry.removed_fields += counters.expired_fields - fields;
    after_unit(executor);
    ran.is_ok() && goes_on
}
