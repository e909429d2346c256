//! Lua scripts and functions: the VM, its sandbox, and what has been loaded into it.
//!
//! [`Vm`] compiles and runs code, and reaches the data through a [`Host`]. [`Catalog`] holds the
//! scripts and libraries that a server knows.

mod api;
mod args;
mod backtrace;
mod cache;
mod catalog;
mod codecs;
mod context;
mod convert;
pub mod debug;
mod header;
mod heap;
mod inputs;
mod library;
mod lua;
mod meter;
mod numbers;
#[cfg(test)]
mod panic_tests;
mod program;
mod sandbox;
pub(crate) mod source;
mod stdlib;
mod vm;
mod watchdog;

pub use backtrace::{Backtrace, FunctionNames};
pub use catalog::{Catalog, CatalogMark};
pub use header::Flags;
pub use library::{Function, Library};
pub use program::{LoadError, Program, Script, Sha, Stats, Totals, sha_of};
pub use vm::Vm;
pub use watchdog::{Interrupter, TICK, Tick};

use crate::resp::Reply;

/// The release of Redis whose behaviour is followed.
pub const REDIS_VERSION: &str = "8.8.0";

/// The release of Valkey whose scripts and libraries run here.
const VALKEY_VERSION: &str = "9.1.0";

/// What a running script needs from the server. Tools that run scripts locally implement it too.
pub trait Host {
    /// Runs one command, and writes one reply. `args` is never empty.
    fn call(&mut self, args: &[&[u8]], reply: &mut Reply);

    /// Once [`Vm::report_lines`] is on, reports the script's line before each `call`.
    fn calling_from(&mut self, _line: u32) {}

    /// The run has ended, and its reply is the error that one of its calls gave.
    fn passed_on_error(&mut self) {}

    /// The run has raised an error or was stopped. The host may swap the backtrace for its own.
    fn failed_at(&mut self, _backtrace: &mut Backtrace) {}

    /// Asked for only in a run that is traced or stepped through.
    fn observer(&mut self) -> Option<&mut dyn debug::Observer> {
        None
    }

    /// The run has passed [`Limits::busy_after_ms`]. Called once, on the script's own thread.
    fn became_busy(&mut self) {}

    /// For `redis.acl_check_cmd`: whether the user may run it, or the error to raise if it is malformed.
    fn check_command(&mut self, _args: &[&[u8]]) -> Result<bool, &'static str> {
        Ok(true)
    }
}

/// The limits of one run. 0 turns a limit off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub busy_after_ms: u64,
    pub timeout_ms: u64,
    pub memory_bytes: usize,
}

/// How a run ended. In each case exactly one reply was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Returned,
    /// The script raised or returned an error.
    Failed,
    /// The script was stopped, and the host must undo its writes.
    Stopped(Stop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Killed,
    Timeout,
    OutOfMemory,
    Shutdown,
}
