//! SCRIPT DEBUG, and the requests of a connection that has sent it. Each is a unit like any other,
//! so the server goes on between them.

use super::data::SessionData;
use super::dry_run;
use crate::clients::{Baseline, DebuggedRun, Debugging, Session};
use crate::commands::{Args, CommandError, CommandResult};
use crate::executor::admit::Origin;
use crate::executor::script_host::{key_count, rolls_back};
use crate::executor::unit::Unit;
use crate::resp::Reply;
use crate::script::debug::{Debugger, Ending, Server};

const NOT_KEPT: CommandError = CommandError::Fixed(
    "ERR none of the script's writes were kept, because its calls no longer get the replies that they got when the session began",
);

pub fn script_debug(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if unit.origin != Origin::Client {
        return Err(CommandError::Fixed("ERR SCRIPT DEBUG must be called outside a pipeline"));
    }
    unit.session.debugging = match &args.keyword(2)[..] {
        mode @ (b"YES" | b"SYNC") => {
            let keeps_writes = mode == b"SYNC";
            Some(Box::new(Debugging { keeps_writes, is_refused: false, run: None }))
        }
        b"NO" => None,
        _ => return Err(CommandError::Fixed("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    };
    reply.ok();
    Ok(())
}

fn check_not_refused(session: &mut Session) -> CommandResult {
    match session.debugging.take_if(|debugging| debugging.is_refused) {
        Some(_) => Err(CommandError::Fixed(
            "ERR the script was not run, because this connection asked for the debugger and was refused",
        )),
        None => Ok(()),
    }
}

pub fn refuse_sha(unit: &mut Unit<'_>, _: Args<'_>, _: &mut Reply) -> CommandResult {
    check_not_refused(unit.session)?;
    Err(CommandError::Fixed("ERR Please use EVAL instead of EVALSHA for debugging"))
}

pub fn start_session<const READ_ONLY: bool>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    check_not_refused(unit.session)?;
    let started = record(unit, args, READ_ONLY, reply);
    if let Err(error) = started {
        reply.array(1);
        reply.status("<endsession>");
        unit.refuse(&error, reply);
        unit.session.is_closing = true;
    }
    Ok(())
}

fn record(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    is_read_only: bool,
    reply: &mut Reply,
) -> CommandResult {
    let (keys, arguments) = args[3..].split_at(key_count(args, &CommandError::NOT_AN_INTEGER)?);
    let debugger = Debugger::new(unit.vm()?.0, args[1], [keys, arguments], reply.protocol())?;
    let data = &unit.state.data;
    let (time, changes) = (data.tx.now(), data.committed_changes().all);
    let baseline = Baseline { time, changes, has_unwatched_keys: false };
    unit.session.watches.drop_all();
    let mut run = DebuggedRun { debugger, is_read_only, baseline };
    let ending = with_server(unit, &mut run, keys, Debugger::start)?;
    answer(unit, run, ending, reply);
    Ok(())
}

pub fn session_command(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let run = unit.session.debugging.as_mut().and_then(|debugging| debugging.run.take());
    let mut run = run.ok_or(CommandError::SYNTAX)?;
    // After a panic the run is lost, and further debugger commands must not pass for ordinary ones.
    unit.session.is_closing = true;
    match with_server(unit, &mut run, &[], |debugger, server| debugger.command(args.0, server)) {
        Ok(ending) => answer(unit, run, ending, reply),
        Err(refusal) => {
            run.debugger.write_output(true, reply);
            unit.refuse(&refusal, reply);
        }
    }
    Ok(())
}

/// `keys` are to be watched, along with those that calls name.
fn with_server<T>(
    unit: &mut Unit<'_>,
    run: &mut DebuggedRun,
    keys: &[&[u8]],
    act: impl FnOnce(&mut Debugger, Server<'_>) -> T,
) -> CommandResult<T> {
    let script = run.debugger.script().clone();
    dry_run::with_host(unit, &script.program, run.is_read_only, |vm, host, limits| {
        let mut data = SessionData::new(host, &mut run.baseline);
        keys.iter().for_each(|key| data.name(key));
        let result = act(&mut run.debugger, Server { vm, data: &mut data, limits });
        data.finish();
        (result, false)
    })
}

/// As in Redis, the end of a session is followed by the script's reply, and closes the connection.
fn answer(unit: &mut Unit<'_>, mut run: DebuggedRun, ending: Option<Ending>, reply: &mut Reply) {
    run.debugger.write_output(ending.is_some(), reply);
    unit.session.is_closing = ending.is_some();
    let Some(debugging) = &mut unit.session.debugging else { return };
    let Some(ending) = ending else {
        debugging.run = Some(run);
        return;
    };
    let program = &run.debugger.script().program;
    let keeps_writes = debugging.keeps_writes
        && matches!(ending, Ending::Finished(outcome) if !rolls_back(outcome, program, unit.state));
    match if keeps_writes { keep_writes(unit, &mut run) } else { Ok(()) } {
        Ok(()) => run.debugger.write_result(&ending, reply),
        Err(error) => unit.refuse(&error, reply),
    }
}

fn keep_writes(unit: &mut Unit<'_>, run: &mut DebuggedRun) -> CommandResult {
    let (debugger, program) = (&run.debugger, &run.debugger.script().program);
    if !debugger.calls_to_keep().any(|call| call.traits.has_effect) {
        return Ok(());
    }
    let is_kept = dry_run::with_host(unit, program, run.is_read_only, |_, host, _| {
        let is_same =
            SessionData::new(host, &mut run.baseline).keep(program, debugger.calls_to_keep());
        (is_same, is_same)
    })?;
    if is_kept { Ok(()) } else { Err(NOT_KEPT) }
}
