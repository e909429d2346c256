//! Sends the requests of a connection that has sent SCRIPT DEBUG to the debugger's handlers.

use std::sync::LazyLock;

use super::debugging::{refuse_sha, session_command, start_session};
use super::table::table;
use super::unit::{CommandEntry, Handler};
use crate::clients::{Debugging, Session};
use crate::commands::{Args, flags::*};

/// Whether the connection's requests are commands of the debugger.
pub fn is_stepping(session: &Session) -> bool {
    session.debugging.as_ref().is_some_and(|debugging| debugging.run.is_some())
}

/// Picks the row to run for a request on a connection that has sent SCRIPT DEBUG. A substitute row
/// keeps the id of the real one, so the same ACL rules apply.
#[cold]
pub fn route(
    found: Option<&'static CommandEntry>,
    session: &Session,
) -> Option<&'static CommandEntry> {
    /// For EVAL and EVALSHA in their two forms.
    static SCRIPT_ROWS: LazyLock<Vec<CommandEntry>> = LazyLock::new(|| {
        let rows = table().all().filter(|row| row.spec.flags.contains(RUNS_SCRIPT));
        let rows = rows.filter(|row| !row.spec.flags.contains(NAMES_FUNCTION)).cloned();
        let divert = |mut row: CommandEntry| {
            row.handler = Handler::Server(match row.spec.flags {
                flags if flags.contains(NAMES_SHA) => refuse_sha,
                flags if flags.contains(READONLY) => start_session::<true>,
                _ => start_session::<false>,
            });
            row.spec.flags = (row.spec.flags | NO_MULTI) - RUNS_SCRIPT;
            row
        };
        rows.map(divert).collect()
    });
    static DEBUGGER_ROW: LazyLock<CommandEntry> = LazyLock::new(|| {
        let mut row = debug_row().clone();
        (row.handler, row.spec.arity) = (Handler::Server(session_command), -1);
        row.spec.flags |= MAY_REPLICATE | SKIP_MONITOR | STALE;
        row
    });
    if is_stepping(session) {
        return Some(&DEBUGGER_ROW);
    }
    found.map(|found| SCRIPT_ROWS.iter().find(|row| row.id == found.id).unwrap_or(found))
}

/// Call it for each refused request. `redis-cli --ldb` ignores a refusal of SCRIPT DEBUG, says that
/// nothing will be kept, and sends the script, which must then not run.
#[cold]
pub fn note_refusal(session: &mut Session, args: Args<'_>) {
    let asks_for_debugger = table().find(args).is_some_and(|row| row.id == debug_row().id);
    if asks_for_debugger && !args.is(2, "NO") && session.debugging.is_none() {
        let refused = Debugging { keeps_writes: false, is_refused: true, run: None };
        session.debugging = Some(Box::new(refused));
    }
}

fn debug_row() -> &'static CommandEntry {
    table().find(Args(&[b"script", b"debug"])).expect("the table has SCRIPT DEBUG")
}
