//! Runs of scripts that are taken back: those of the debugger, and SCRIPT TRACE.

mod changes;
mod data;
mod dry_run;
mod session;
mod trace;
mod view;

pub use session::{is_stepping, note_refusal, route, script_debug};
pub use trace::script_trace;
