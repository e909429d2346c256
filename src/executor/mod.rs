//! Runs units one at a time: a plain command, an EXEC block or a script.

mod admin;
mod blocking;
mod conflicts;
mod connection;
mod dispatch;
mod housekeeping;
mod peer;
mod pubsub;
mod scripting;
mod session;
mod shared;
mod state;
mod stats;
pub mod table;
mod transactions;

use std::sync::Arc;

pub use dispatch::execute_while_busy;
pub use peer::{Endpoints, Mail, Peer};
pub use session::{ReplyMode, Session};
pub use shared::{Busy, Shared, Shutdown};
pub use state::State;

use crate::config::Config;

/// The version of Redis whose behaviour is followed.
pub const REDIS_VERSION: &str = "8.8.0";

pub struct Executor {
    /// Everything that a script can reach.
    pub state: State,
}

impl Executor {
    pub fn new(config: Config, shared: Arc<Shared>) -> Self {
        Self { state: State::new(config, shared) }
    }
}
