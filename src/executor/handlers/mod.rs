//! The commands that need more than the data: those about clients, scripts and the server itself.

mod acl;
mod client;
mod clock;
mod command;
mod command_docs;
pub mod config;
mod connection;
mod debug;
mod failover;
pub mod functions;
pub mod info;
mod key_names;
mod latency;
mod memory;
mod payloads;
mod pubsub;
mod replication;
mod script_errors;
pub mod scripts;
mod server;
mod slowlog;
mod snapshots;
mod tracking;
mod transactions;

use super::unit::{Row, Unit};
use crate::commands::{Args, CommandError, CommandResult};
use crate::resp::Reply;

/// Each family's rows, under the group name that COMMAND DOCS gives.
pub const FAMILIES: &[(&str, &[Row])] = &[
    ("connection", connection::COMMANDS),
    ("connection", client::COMMANDS),
    ("connection", tracking::COMMANDS),
    ("connection", failover::CLIENT_COMMANDS),
    ("transactions", transactions::COMMANDS),
    ("scripting", scripts::COMMANDS),
    ("scripting", script_errors::COMMANDS),
    ("scripting", functions::COMMANDS),
    ("scripting", payloads::FUNCTION_COMMANDS),
    ("generic", key_names::COMMANDS),
    ("generic", payloads::COMMANDS),
    ("pubsub", pubsub::COMMANDS),
    ("server", acl::COMMANDS),
    ("server", clock::COMMANDS),
    ("server", command::COMMANDS),
    ("server", config::COMMANDS),
    ("server", debug::COMMANDS),
    ("server", failover::COMMANDS),
    ("server", info::COMMANDS),
    ("server", latency::COMMANDS),
    ("server", memory::COMMANDS),
    ("server", replication::COMMANDS),
    ("server", server::COMMANDS),
    ("server", slowlog::COMMANDS),
    ("server", snapshots::COMMANDS),
    #[cfg(test)]
    ("server", super::panic_tests::COMMANDS),
];

pub fn help(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let subcommands = &unit.table.by_name(args[0]).ok_or(CommandError::SYNTAX)?.subcommands;
    reply.array(1 + 2 * subcommands.len());
    reply.status(format!("{} has these subcommands:", args.name().to_uppercase()));
    for sub in subcommands {
        reply.status(format!("{} {}", sub.own_name().to_uppercase(), sub.spec.syntax).trim_end());
        reply.status(format!("    {}", sub.spec.summary));
    }
    Ok(())
}
