//! SHUTDOWN, MONITOR, and the little there is to say about modules.

use crate::clients::{Awaited, Session};
use crate::commands::{Args, CommandError, CommandResult, flags::*};
use crate::config::ShutdownOptions;
use crate::executor::shared::Shared;
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::Reply;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("shutdown", Handler::Unlocked(shutdown)).flags(&[ADMIN, NO_SCRIPT, LOADING, STALE, NO_MULTI, ALLOW_BUSY, SHOWS_NO_DATA])
        .doc("[NOSAVE|SAVE] [NOW] [FORCE] [ABORT]", "Stops the server."),
    Row::new("monitor", Handler::Server(monitor)).arity(1).flags(&[ADMIN, NO_SCRIPT, LOADING, STALE, NO_MULTI])
        .doc("", "Streams the commands that the server runs."),
    Row::new("module|list", Handler::Data(|_, _, reply| { reply.array(0); Ok(()) })).arity(2).flags(&[ADMIN, NO_SCRIPT])
        .doc("", "Lists the modules. There are none."),
];

fn shutdown(
    shared: &Shared,
    session: &mut Session,
    args: Args<'_>,
    _: &mut Reply,
) -> CommandResult {
    let (mut chosen, mut options) = (ShutdownOptions::empty(), args.options(1));
    while let Some(word) = options.keyword() {
        chosen |= match &word[..] {
            b"SAVE" if !chosen.contains(ShutdownOptions::NOSAVE) => ShutdownOptions::SAVE,
            b"NOSAVE" if !chosen.contains(ShutdownOptions::SAVE) => ShutdownOptions::NOSAVE,
            b"NOW" => ShutdownOptions::NOW,
            b"FORCE" => ShutdownOptions::FORCE,
            b"ABORT" if args.len() == 2 => {
                return Err(CommandError::Fixed("ERR No shutdown in progress."));
            }
            _ => return Err(CommandError::SYNTAX),
        };
    }
    if let Some(busy) = shared.scripts.busy().filter(|_| !chosen.contains(ShutdownOptions::NOSAVE))
    {
        return Err(busy.error());
    }
    session.client.profile.lock().awaits_shutdown = true;
    session.wait_for(Awaited::Shutdown, None);
    shared.shut_down(chosen);
    Ok(())
}

fn monitor(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    unit.state.clients.monitors.add(&unit.session.client);
    reply.ok();
    Ok(())
}
