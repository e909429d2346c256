//! Tools that work as clients of any server that speaks Redis's protocol.
//!
//! Imports point down this list:
//!
//! - The tools themselves: [`compare`], [`races`] and [`trace`].
//! - [`workload`]: sets a scenario up, runs its requests one at a time and checks its invariant.
//! - [`strategy`]: carries out a request as a script, as a WATCH loop or with no protection.
//! - [`scenario`]: loads scenario files and runs their Lua functions.
//! - [`target`]: the server under test, and the keys that a run may use on it.
//! - [`endpoint`] and [`connection`]: URLs, and a blocking client.
//! - [`layout`] and [`wording`]: tables, paragraphs and numbers for reports.

pub mod calls;
pub mod compare;
pub mod connection;
pub mod delay;
pub mod endpoint;
pub mod error;
pub mod layout;
pub mod races;
pub mod scenario;
pub mod strategy;
pub mod target;
pub mod trace;
pub mod watchdog;
pub mod wording;
pub mod workload;

pub use connection::Connection;
pub use endpoint::Endpoint;
pub use error::{Error, Result};
pub use scenario::{Contention, Invariant, Request, Scenario, Tallies};
pub use strategy::{Driver, Strategy};
pub use target::Target;
pub use watchdog::Watchdog;
pub use workload::{Client, Fixture, Workload};
