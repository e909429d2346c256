//! Calls that a script makes in a run whose writes will be rolled back. They pass the same check as
//! any script's, and are not counted or logged.

use crate::commands::flags::{ADMIN, WRITE};
use crate::commands::{Args, CommandError, CommandResult};
use crate::executor::admit::{Origin, admit_script};
use crate::executor::script_host::{self, ScriptHost};
use crate::executor::unit::{CommandEntry, Unit};
use crate::resp::Reply;
use crate::script::debug::MAX_RUN_MS;
use crate::script::{Limits, Program, Vm};

/// Admits `program`, and gives `run` a host for it. Afterwards all that it has done is rolled back,
/// unless it says to keep it.
pub fn with_host<T>(
    unit: &mut Unit<'_>,
    program: &Program,
    is_read_only: bool,
    run: impl FnOnce(&mut Vm, &mut ScriptHost<'_>, &Limits) -> (T, bool),
) -> CommandResult<T> {
    let (state, session, table) = (&mut *unit.state, &mut *unit.session, unit.table);
    let vm = unit.vm.as_deref_mut().ok_or(CommandError::NOT_FROM_SCRIPT)?;
    let origin = Origin::Script(admit_script(program, vm.kept_bytes(), is_read_only, state)?);
    let mut limits = script_host::limits(state);
    if !(1..MAX_RUN_MS).contains(&limits.timeout_ms) {
        limits.timeout_ms = MAX_RUN_MS;
    }
    let (savepoint, db, now) = (state.savepoint(), state.data.tx.selected(), state.data.tx.now());

    let calls = Unit::new(state, session, origin, table, None);
    let (result, is_kept) = run(vm, &mut ScriptHost::new(calls, program, Args(&[])), &limits);
    if !is_kept {
        unit.state.roll_back_to(savepoint);
    }
    unit.state.data.tx.select(db);
    unit.state.data.tx.set_clock(now);
    Ok(result)
}

/// Checks a call. If it is refused, that is written as its reply.
pub fn admit(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> Option<&'static CommandEntry> {
    match unit.admit(unit.table.find(args), args, reply) {
        Ok((_, flags)) if flags.contains(ADMIN) => {
            reply.error(
                "ERR a dry run takes no administrative command, since those cannot be undone",
            );
        }
        Ok((command, flags)) => {
            if let Origin::Script(rights) = &mut unit.origin {
                rights.may_grow |= flags.contains(WRITE);
            }
            return Some(command);
        }
        Err(refusal) => reply.error(refusal.text()),
    }
    None
}
