//! SHUTDOWN, MONITOR, and the little there is to say about modules.

use crate::clients::{Awaited, Session};
use crate::commands::{Args, CommandError, CommandResult, flags::*};
use crate::executor::shared::Shared;
use crate::executor::shutdown::Shutdown;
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
    let (mut how, mut options) = (Shutdown::AsConfigured, args.options(1));
    let (mut is_forced, mut is_now) = (false, false);
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"SAVE" if how != Shutdown::NoSave => how = Shutdown::Save,
            b"NOSAVE" if how != Shutdown::Save => how = Shutdown::NoSave,
            b"NOW" => is_now = true,
            b"FORCE" => is_forced = true,
            b"ABORT" if args.len() == 2 => {
                return Err(CommandError::Fixed("ERR No shutdown in progress."));
            }
            _ => return Err(CommandError::SYNTAX),
        }
    }
    if let Some(busy) = shared.scripts.busy().filter(|_| how != Shutdown::NoSave) {
        return Err(busy.error());
    }
    shared.shutdown.skip_replicas(is_now);
    session.client.profile.lock().awaits_shutdown = true;
    session.wait_for(Awaited::Shutdown, None);
    if is_forced {
        shared.stop(how)
    } else {
        shared.stop_once_saved(how)
    }
    Ok(())
}

fn monitor(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    unit.state.clients.monitors.add(&unit.session.client);
    reply.ok();
    Ok(())
}
