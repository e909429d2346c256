//! DEBUG, for rehearsing a failover. Its other subcommands reach into Redis's own structures.

use std::time::Duration;

use crate::commands::{Args, CommandError, CommandResult, flags::*};
use crate::config::DebugAccess;
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::Reply;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("debug", Handler::Server(debug)).arity(-2).flags(&[ADMIN, NO_SCRIPT, LOADING, STALE, AUDITED])
        .doc("SLEEP duration", "Holds up every client for so many seconds."),
];

const NOT_ALLOWED: CommandError = CommandError::Fixed(
    "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", you can \
     run it from a local connection, otherwise you need to set this option in the configuration \
     file, and then restart the server.",
);

fn debug(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    match unit.state.config.enable_debug_command {
        DebugAccess::Yes => {}
        DebugAccess::Local if unit.session.client.endpoints.is_local => {}
        _ => return Err(NOT_ALLOWED),
    }
    if !args.is(1, "SLEEP") || args.len() != 3 {
        return Err(CommandError::Fixed(
            "ERR tidelock does not support DEBUG, but for DEBUG SLEEP seconds",
        ));
    }
    std::thread::sleep(Duration::try_from_secs_f64(args.double(2)?).unwrap_or_default());
    reply.ok();
    Ok(())
}
