//! Commands about the server itself, for its operators and their tools.

pub mod config;
pub mod info;
mod process;

use std::time::Instant;

pub struct Admin {
    started: Instant,
    /// Tells this run of the server from every other.
    pub run_id: String,
}

impl Default for Admin {
    fn default() -> Self {
        let run_id = std::iter::repeat_with(|| fastrand::digit(16)).take(40).collect();
        Self { started: Instant::now(), run_id }
    }
}
