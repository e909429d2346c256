//! Runs units one at a time: a plain command, an EXEC block or a script.

mod admin;
mod blocking;
mod conflicts;
mod connection;
mod dispatch;
mod functions;
mod housekeeping;
mod missing;
#[cfg(test)]
mod panic_tests;
mod payloads;
mod peer;
mod persistence;
mod pubsub;
mod replay;
pub mod replication;
mod script_host;
mod scripting;
mod session;
mod shared;
mod state;
mod stats;
pub mod table;
mod transactions;

use std::sync::Arc;

pub use admin::random_id;
pub use dispatch::execute_while_busy;
pub use peer::{Endpoints, Mail, Peer, Role};
pub use session::{ReplyMode, Session};
pub use shared::{Busy, Shared, Shutdown};
pub use state::State;

use crate::config::Config;
pub use crate::script::REDIS_VERSION;
use crate::script::{Outcome, Vm};

pub struct Executor {
    /// Everything that a script can reach.
    pub state: State,
    vm: Vm,
    /// The commands come from the log, a snapshot or a primary.
    is_replaying: bool,
    /// The script that has just run. Dispatch reads the clock anyway, so it records the time.
    untimed_run: Option<(script_host::Runnable, Outcome)>,
}

impl Executor {
    pub fn new(config: Config, shared: Arc<Shared>) -> Self {
        let mut vm = Vm::new();
        shared.scripts.interrupter.get_or_init(|| vm.interrupter());
        Self { state: State::new(config, shared), vm, is_replaying: false, untimed_run: None }
    }
}
