//! Runs of scripts that are taken back: those of the debugger, and SCRIPT TRACE.

mod changes;
mod data;
mod dry_run;
mod session;
mod trace;
mod view;

pub use session::{refuse_sha, script_debug, session_command, start_session};
pub use trace::script_trace;
