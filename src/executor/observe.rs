//! Tells the slow log, the latency monitor and the monitors of a command that has just run.

use super::latency::Cause;
use super::state::State;
use super::stats::SlowCalls;
use crate::clients::{Client, MonitorLine, OutboxMark};
use crate::clock::{NANOS_PER_MILLI, Nanos};
use crate::commands::{Args, Spec, flags::*};

pub struct Call<'a> {
    /// The command's id in the table.
    pub id: usize,
    pub spec: &'a Spec,
    pub args: Args<'a>,
    pub has_failed: bool,
    pub client: &'a Client,
    pub started: Nanos,
    pub spent: Nanos,
}

/// Whether a quick command may go untimed, because nobody would hear of it.
#[inline]
pub fn may_sample(state: &State) -> bool {
    !state.slowlog.is_slow(NANOS_PER_MILLI - 1) && !state.clients.monitors.any()
}

#[inline]
pub fn is_of_interest(state: &State, spent: Nanos) -> bool {
    state.slowlog.is_slow(spent) || state.latency.is_spike(spent) || state.clients.monitors.any()
}

/// `place` is where the outbox was when the command began. `None` hides it from the monitors.
#[cold]
pub fn record(state: &mut State, call: &Call<'_>, place: Option<OutboxMark>) {
    let (flags, ended) = (call.spec.flags, call.started + call.spent);
    if state.slowlog.is_slow(call.spent) && !flags.contains(SKIP_SLOWLOG) {
        state.slowlog.add(call.args, call.has_failed, call.client, ended, call.spent);
        state.stats.commands[call.id].slow.add(SlowCalls::one(call.spent));
    }
    let cause = if flags.contains(FAST) { Cause::FastCommand } else { Cause::Command };
    state.latency.note(cause, ended, call.spent);
    if let Some(place) = place.filter(|_| state.clients.monitors.any()) {
        // A script comes before its calls, and EXEC after its commands.
        let at = if flags.contains(RUNS_TRANSACTION) {
            (ended, state.outbox.mark())
        } else {
            (call.started, place)
        };
        show(state, call.spec, call.args, call.has_failed, &call.client.endpoints.remote, at);
    }
}

/// Shows the monitors a command that a script has called.
#[cold]
pub fn show_script_call(state: &mut State, spec: &Spec, args: Args<'_>, has_failed: bool) {
    let at = (state.shared.clock.now(), state.outbox.mark());
    show(state, spec, args, has_failed, "lua", at);
}

fn show(
    state: &mut State,
    spec: &Spec,
    args: Args<'_>,
    has_failed: bool,
    source: &str,
    (time, place): (Nanos, OutboxMark),
) {
    // As in Redis, EVAL and FCALL carry SKIP_MONITOR and are shown all the same.
    if spec.flags.contains(ADMIN)
        || spec.flags.contains(SKIP_MONITOR) && !spec.flags.contains(RUNS_SCRIPT)
    {
        return;
    }
    let line =
        MonitorLine { time, db: state.data.tx.selected(), source, spec, args: args.0, has_failed };
    state.clients.monitors.show(line, place, &mut state.outbox);
}
