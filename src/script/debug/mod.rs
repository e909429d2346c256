//! Looking into a run: the debugger behind `redis-cli --ldb`, and what `SCRIPT TRACE` builds on.
//!
//! The debugger never holds a script paused. It runs the script to its end once and records the lines
//! that it passed and all that it got from outside, such as the replies to its calls. Stepping only
//! moves through that recording. To show a variable, the script is run again up to the step, fed from
//! the recording and with no access to the data.

mod commands;
mod listing;
mod observer;
mod recording;
mod render;
mod runner;
mod tasks;

pub use commands::{Debugger, Ending, Server};
pub use observer::{Note, Observer, Stepper};
pub(super) use observer::{Observation, note, on_line};
pub use recording::{Call, Traits};
pub use render::{ReplyStyle, copy_reply, render_reply};
pub use runner::{Data, Refusal};
pub use tasks::{Answer, Task};

/// A script that is being worked on may well never end, so `script-timeout` would be too patient.
pub const MAX_RUN_MS: u64 = 5_000;
pub(super) const TIMED_OUT: &str =
    "ERR Script timed out: a dry run may take 5 seconds, or script-timeout if that is less.";
