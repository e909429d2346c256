//! tidelock: a Redis-protocol server where commands, transactions and Lua scripts run atomically
//! on one executor.

pub mod cli;
pub mod clients;
pub mod clock;
pub mod commands;
pub mod commit;
pub mod config;
mod cpu_affinity;
pub mod dataset;
pub mod durability;
pub mod executor;
pub mod group;
mod histogram;
mod info;
pub mod key_pattern;
mod leb128;
mod logging;
pub mod memory;
mod random_id;
pub mod recipes;
pub mod replication;
pub mod resp;
pub mod script;
pub mod server;
pub mod shared_string;
pub mod store;
mod task;
pub mod test_clock;
pub mod tls;
pub mod tools;

pub use config::Config;
pub use server::{Server, ServerError};
