//! Work that no request asks for, done in short steps between units.

use std::time::Duration;

use super::{Executor, State};
use crate::{memory, store};

const STEP_NANOS: u64 = 500_000;
const PAGE_CHECK_NANOS: u64 = 500_000_000;
const IDLE_PAUSE: Duration = Duration::from_millis(100);
/// While many keys are due, steps follow each other this closely.
const BUSY_PAUSE: Duration = Duration::from_millis(1);

impl Executor {
    /// Does one step, and says how long to pause before the next.
    pub fn keep_house(&mut self) -> Duration {
        self.state.tick();
        self.state.stats.sample(self.state.clock);
        self.state.retry_ripening_waits();
        self.state.tend_replicas();
        let has_garbage = self.vm.sweep_garbage(Duration::from_nanos(STEP_NANOS));
        if self.state.remove_expired_keys() || has_garbage {
            return BUSY_PAUSE;
        }
        self.state.close_idle_clients();
        self.free_dropped_scripts();
        self.state.return_unused_pages();
        IDLE_PAUSE
    }
}

impl State {
    /// True means that it ran out of time while finding plenty to remove.
    fn remove_expired_keys(&mut self) -> bool {
        let (mut spent, mut visited, mut removed) = (0, 0, 0);
        while spent < STEP_NANOS {
            self.begin_unit(0);
            let Some(sweep) = self.tx.sweep_expired() else { return false };
            if self.end_unit().is_err() {
                return false;
            }
            (visited, removed) = (visited + sweep.visited, removed + sweep.removed);
            spent += self.tick().max(1);
        }
        removed * 20 >= visited
    }

    fn retry_ripening_waits(&mut self) {
        self.blocked.note_time_passing();
        if self.blocked.has_ready_keys() {
            self.begin_unit(0);
            // The unit is empty, and each client that is served hears of its own failure.
            let _ = self.end_unit();
        }
    }

    /// The allocator does that by itself only while it is in use.
    fn return_unused_pages(&mut self) {
        if self.clock.abs_diff(self.pages_checked) >= PAGE_CHECK_NANOS {
            self.pages_checked = self.clock;
            if memory::has_shrunk() {
                store::release_pages_in_background();
            }
        }
    }

    fn close_idle_clients(&self) {
        if self.config.timeout == 0 {
            return;
        }
        let idle_since =
            self.tx.now().saturating_sub_unsigned(self.config.timeout.saturating_mul(1000));
        for peer in self.shared.clients.lock().values() {
            let profile = peer.profile.lock();
            if profile.last_active < idle_since
                && !profile.blocked
                && !profile.is_monitor
                && profile.role == super::Role::Client
                && profile.subscriptions == [0; 3]
            {
                peer.close();
            }
        }
    }
}
