//! Moving the test clock, between units, with all that the passing time would have done.

use std::sync::Arc;

use tokio::sync::Notify;

use super::after_unit::after_unit;
use super::engine::Executor;
use super::{expiry, waits};
use crate::clients::{Awaited, Deadline};
use crate::test_clock::{ClockError, ClockMove, TestClock};

impl Executor {
    /// The clock stops at each timeout on its way. So a client that time would have served before its
    /// timeout is served, as by `XREADGROUP ... CLAIM`, and no other.
    pub fn move_clock(&mut self, change: ClockMove) -> Result<(), ClockError> {
        let end = self.state.timer.test_clock.ok_or(ClockError::NoTestClock)?.moved(change)?;
        let due = self.state.clients.waits.all().filter_map(|waiter| match waiter.deadline? {
            Deadline::OnTestClock(at) if at <= end.elapsed() => Some((at, waiter.client.id)),
            _ => None,
        });
        let mut due = Vec::from_iter(due);
        due.sort_unstable();
        for together in due.chunk_by(|a, b| a.0 == b.0) {
            self.stop_clock_at(end.back_at(together[0].0));
            together.iter().for_each(|&(_, client)| self.time_out(client));
        }
        self.stop_clock_at(end);
        Ok(())
    }

    /// Carries out each CLOCK command that waits, and answers it.
    pub fn move_clock_for_clients(&mut self) {
        let asks = |awaited: &Awaited| matches!(awaited, Awaited::ClockMove(_));
        for client in self.state.clients.waits.find(asks) {
            let state = &mut self.state;
            let waiter = state.clients.waits.remove(client, &mut state.data.tx.observed);
            let Some(waiter) = waiter else { continue };
            let Awaited::ClockMove(change) = waiter.awaited else { continue };
            let moved = self.move_clock(change);
            waiter.answer(|_, reply| match moved {
                Ok(()) => reply.ok(),
                Err(error) => reply.error(format!("ERR {error}")),
            });
        }
    }

    /// Notified when [`Self::move_clock_for_clients`] is due.
    pub fn has_clock_moves(&self) -> Arc<Notify> {
        self.state.has_clock_moves.clone()
    }

    fn stop_clock_at(&mut self, clock: TestClock) {
        self.state.timer.test_clock = Some(clock);
        // The round that is under way may have passed keys that have expired since.
        for _round in 0..2 {
            while expiry::sweep(self) {}
        }
        waits::note_time_passing(&mut self.state);
        after_unit(self);
    }
}
