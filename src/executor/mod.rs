//! Runs units one at a time: a plain command, an EXEC block, a script, a retried blocking command
//! or a replayed record.
//!
//! Every command passes the one check in `admit`, and every unit is run and committed by `unit`.
//! A client's request starts in `requests`, and its command is in `handlers` or in `crate::commands`.

mod admit;
mod after_unit;
mod audit;
mod busy;
mod call_timer;
mod catch_up;
mod clock_moves;
mod debug_routing;
mod debugging;
mod engine;
mod eviction;
mod eviction_state;
mod expiry;
mod folder;
mod gauges;
mod handlers;
mod latency;
mod links;
mod log_failure;
mod lookup;
mod maintenance;
mod member_data;
mod membership;
mod memory_use;
mod missing;
mod observe;
mod oom_score;
#[cfg(test)]
mod panic_tests;
mod permissions;
mod preload;
mod process;
mod replay;
mod requests;
mod roles;
mod runnable;
mod sample;
mod script_calls;
mod script_errors;
mod script_host;
mod shared;
mod shutdown;
mod slowlog;
mod state;
mod stats;
pub mod table;
mod timer;
mod tracked_reads;
mod turns;
mod unit;
mod waits;

pub use busy::Busy;
pub use catch_up::{CatchUpGoal, CatchUpStep, rebuild_without_tail};
pub use engine::Executor;
pub use links::FullSync;
pub use permissions::log_in_by_certificate;
pub use requests::{MAX_BATCH_REQUESTS, execute_while_busy};
pub use sample::{Sample, ShownScripts};
pub use shared::Shared;
pub use shutdown::Shutdown;
pub use stats::CommandStats;

pub use crate::script::REDIS_VERSION;
