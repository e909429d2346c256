//! Changes of role that no single command completes: the end of a pause, and FAILOVER.

use std::time::Instant;

use super::admit::may_write;
use super::after_unit::after_unit;
use super::engine::Executor;
use super::membership;
use super::state::State;
use super::unit::CommandEntry;
use crate::clients::{Awaited, Session};
use crate::commands::Args;
use crate::replication::{Paused, Stage};
use crate::resp::Protocol;

impl Executor {
    /// Does what is due, and gives the time at which more will be. Call it also whenever
    /// `Replication::attention` is notified.
    pub fn tend_role(&mut self) -> Option<Instant> {
        let now = self.state.shared.clock.instant();
        membership::do_duty(self);
        advance_failover(&mut self.state, now);
        after_unit(self);
        let State { replication, clients, data, .. } = &mut self.state;
        if replication.pause.deadline().is_some_and(|deadline| deadline <= now) {
            replication.pause.end();
        }
        let holds = replication.is_switching_primary();
        replication.pause.hold_writes_for_switch(holds);
        if replication.pause.take_has_eased() {
            for client in clients.waits.find(|awaited| matches!(awaited, Awaited::Unpause)) {
                let waiter = clients.waits.remove(client, &mut data.tx.observed);
                waiter.into_iter().for_each(|waiter| waiter.answer(|_, _| {}));
            }
        }
        let failover = replication.failover.as_ref().and_then(|failover| failover.deadline);
        failover.into_iter().chain(replication.pause.deadline()).min()
    }
}

/// Makes the client wait if the pause covers its request, which must then be sent here again.
#[cold]
pub fn wait_if_paused(
    state: &mut State,
    session: &mut Session,
    command: Option<&'static CommandEntry>,
    args: Args<'_>,
    protocol: Protocol,
) -> bool {
    // What is refused anyway need not wait.
    let Some(CommandEntry { id, spec, .. }) = command.filter(|it| it.spec.accepts(args.len()))
    else {
        return false;
    };
    let waits = state.replication.pause.in_force() == Paused::All
        || session.is_authenticated && may_write(spec, args, session, &state.data.catalog);
    if waits {
        session.wait_for(Awaited::Unpause, None);
        session.take_new_wait(*id, protocol).into_iter().for_each(|it| state.clients.waits.add(it));
    }
    waits
}

fn advance_failover(state: &mut State, now: Instant) {
    let replication = &mut state.replication;
    let Some(mut failover) = replication.failover.take() else { return };
    if failover.stage == Stage::Starting {
        let offset = replication.downstream.stream_end().offset;
        if failover.caught_up(&replication.downstream, offset).is_none() {
            replication.downstream.signal(&["REPLCONF", "GETACK", "*"], &state.config);
        }
        failover.stage = Stage::CatchingUp(offset);
    }
    match failover.stage {
        Stage::CatchingUp(offset) => {
            let is_late = failover.deadline.is_some_and(|deadline| deadline <= now);
            let forced = failover.target.clone().filter(|_| is_late && failover.forces);
            if let Some(target) = failover.caught_up(&replication.downstream, offset).or(forced) {
                tracing::info!("FAILOVER is switching to {}:{}", target.0, target.1);
                (failover.stage, failover.deadline) = (Stage::Switching, None);
                state.set_primary(Some(target));
            } else if is_late {
                return tracing::warn!("FAILOVER has timed out, as no replica caught up");
            }
        }
        Stage::Aborted => {
            tracing::warn!("FAILOVER is aborted, and this server takes writes again");
            return state.set_primary(None);
        }
        Stage::Starting | Stage::Switching => {}
    }
    state.replication.failover = Some(failover);
}
