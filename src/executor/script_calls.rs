//! Times the commands that scripts call, for `commandstats` and the slow log.
//!
//! Two readings of the clock cost as much as a quick call does. So once a script has run often, only
//! a sample of its runs is timed. The other runs look at one flag around each call, which the
//! watchdog raises at every tick. A call that is slow enough for the slow log spans a tick, and so is
//! never missed.

use super::observe;
use super::state::State;
use super::timer::{QUICK_BYTES, is_quick};
use super::unit::{CommandEntry, Unit};
use crate::clock::Nanos;
use crate::commands::Args;
use crate::script::{Program, TICK};

/// This many first runs of a script are timed, and after them one in this many.
const ONE_IN: u64 = 64;

/// A call that takes this long is timed in every run, so it counts once and is not scaled up as a
/// sample.
const LONG: Nanos = 2 * TICK.as_nanos() as Nanos;

#[inline]
pub fn start_run(state: &mut State, program: &Program) {
    let earlier_runs = program.stats.calls();
    let is_watched = state.slowlog.is_slow(LONG) || state.clients.monitors.any();
    let runs = if earlier_runs < ONE_IN || is_watched {
        None
    } else if earlier_runs.is_multiple_of(ONE_IN) {
        Some(ONE_IN)
    } else {
        Some(0)
    };
    state.call_timer.runs = runs;
    state.call_timer.tick.set(runs != Some(0));
}

#[cold]
pub fn start_call(state: &mut State, command: &CommandEntry, args: Args<'_>) {
    let flags = command.spec.flags;
    if state.call_timer.tick.take() {
        state.timer.read();
    }
    state.call_timer.weight = match state.call_timer.runs {
        None => {
            let (earlier_calls, may_sample) =
                (state.stats.commands[command.id].calls, observe::may_sample(state));
            state.timer.note_untimed_work();
            Some(state.timer.start_command(flags, args, earlier_calls, may_sample))
                .filter(|&weight| weight > 0)
        }
        Some(0) if is_quick(flags, args) => None,
        Some(runs) => {
            state.timer.read();
            Some(runs)
        }
    };
}

/// Also shows the call to the monitors, since the timer is on whenever there are any.
#[cold]
pub fn finish_call(
    unit: &mut Unit<'_>,
    command: &CommandEntry,
    args: Args<'_>,
    reply_bytes: usize,
    has_failed: bool,
) {
    let (state, spec) = (&mut *unit.state, &command.spec);
    if state.clients.monitors.any() {
        observe::show_script_call(state, spec, args, has_failed);
    }
    let weight = state.call_timer.weight.take();
    let was_quick = || is_quick(spec.flags, args) && reply_bytes <= QUICK_BYTES;
    if unit.origin.is_replay() || weight.is_none() && was_quick() {
        return;
    }
    // Without a reading of its own, the call is dated by the latest one, which is less than a tick off.
    let started = state.timer.latest();
    let spent = state.timer.read().saturating_sub(started);
    let weight = if spent >= LONG { 1 } else { weight.unwrap_or(0) };
    if weight > 0 {
        state.stats.commands[command.id].add_time(spent, weight, &state.config);
    }
    if state.slowlog.is_slow(spent) {
        let call = observe::Call {
            id: command.id,
            spec,
            args,
            has_failed,
            client: &unit.session.client,
            started,
            spent,
        };
        observe::record(state, &call, None);
    }
}
