//! EVAL and SCRIPT.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::clients::Session;
use crate::commands::{Access::*, Acl, Args, CommandError, CommandResult, Flags, Keys, flags::*};
use crate::executor::busy::Busy;
use crate::executor::debugging::{script_debug, script_trace};
use crate::executor::preload::preload;
use crate::executor::runnable::Runnable;
use crate::executor::script_host::{key_count, run_script};
use crate::executor::shared::Shared;
use crate::executor::unit::{Handler, Row, Unit};
use crate::recipes::{self, RecipeError};
use crate::resp::Reply;
use crate::script::{self, LoadError, Program, Script, Sha};
use crate::store::Audience;

pub(super) const RUN: &[Flags] =
    &[NO_SCRIPT, STALE, SKIP_MONITOR, NO_MANDATORY_KEYS, MAY_REPLICATE, RUNS_SCRIPT];
pub(super) const RUN_READ_ONLY: &[Flags] =
    &[READONLY, NO_SCRIPT, STALE, SKIP_MONITOR, NO_MANDATORY_KEYS, RUNS_SCRIPT];

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("eval", Handler::Server(eval::<false>)).arity(-3).keys(Keys::counted(2), &[ReadUpdate]).flags(RUN).acl(Acl::SCRIPTING)
        .doc("script numkeys [key ...] [arg ...]", "Runs a Lua script as one unit."),
    Row::new("eval_ro", Handler::Server(eval::<true>)).arity(-3).keys(Keys::counted(2), &[Read]).flags(RUN_READ_ONLY).acl(Acl::SCRIPTING)
        .doc("script numkeys [key ...] [arg ...]", "Runs a Lua script that may not write."),
    Row::new("evalsha", Handler::Server(evalsha::<false>)).arity(-3).keys(Keys::counted(2), &[ReadUpdate]).flags(RUN).flags(&[NAMES_SHA]).acl(Acl::SCRIPTING)
        .doc("sha1 numkeys [key ...] [arg ...]", "Runs a known script as one unit."),
    Row::new("evalsha_ro", Handler::Server(evalsha::<true>)).arity(-3).keys(Keys::counted(2), &[Read]).flags(RUN_READ_ONLY).flags(&[NAMES_SHA]).acl(Acl::SCRIPTING)
        .doc("sha1 numkeys [key ...] [arg ...]", "Runs a known script that may not write."),
    Row::new("script|load", Handler::Server(load)).arity(3).flags(&[NO_SCRIPT, STALE, MAY_REPLICATE]).acl(Acl::SCRIPTING)
        .doc("script", "Stores a script and gives its SHA-1."),
    Row::new("script|exists", Handler::Server(exists)).arity(-3).flags(&[NO_SCRIPT]).acl(Acl::SCRIPTING)
        .doc("sha1 [sha1 ...]", "Says which scripts are known."),
    Row::new("script|flush", Handler::Server(flush)).arity(-2).flags(&[NO_SCRIPT, MAY_REPLICATE, AUDITED]).acl(Acl::SCRIPTING)
        .doc("[ASYNC|SYNC]", "Forgets all scripts but the recipes and the files of --scripts."),
    Row::new("script|reload", Handler::Server(reload)).arity(2).flags(&[ADMIN, NO_SCRIPT, NO_MULTI, STALE, AUDITED]).acl(Acl::SCRIPTING)
        .doc("", "Loads the folder of --scripts again, all files or none, and gives their SHA-1s."),
    Row::new("script|kill", Handler::Unlocked(kill::<false>)).arity(2).flags(&[NO_SCRIPT, ALLOW_BUSY]).acl(Acl::SCRIPTING)
        .doc("", "Stops the script that keeps the server busy, and rolls it back."),
    Row::new("script|stats", Handler::Server(stats)).arity(2).flags(&[NO_SCRIPT, STALE]).acl(Acl::SCRIPTING)
        .doc("", "Gives the calls, errors, kills and time of each script and function that has run."),
    Row::new("script|debug", Handler::Server(script_debug)).arity(3).flags(&[NO_SCRIPT]).acl(Acl::SCRIPTING)
        .doc("YES|SYNC|NO", "Runs the next EVAL under the debugger; with SYNC, its writes are kept at the end."),
    Row::new("script|trace", Handler::Server(script_trace)).arity(-4).flags(&[NO_SCRIPT, NO_MULTI, STALE, SKIP_MONITOR]).acl(Acl::SCRIPTING)
        .doc("script numkeys [key ...] [arg ...]", "Runs a script, takes it back, and reports its calls, changes and time."),
];

impl From<LoadError> for CommandError {
    fn from(error: LoadError) -> Self {
        Self::new(error.reply)
    }
}

/// What SCRIPT LOAD does, but for its effect. Also says whether the script was new.
pub fn store_script(unit: &mut Unit<'_>, source: &[u8]) -> CommandResult<(Arc<Script>, bool)> {
    let is_replay = unit.origin.is_replay();
    let (vm, state) = unit.vm()?;
    let script = match state.data.catalog.script_by_source(source) {
        Some(script) => script.clone(),
        None if is_replay => vm.compile_stored(source)?,
        None => vm.compile(source)?,
    };
    let is_new = state.data.catalog.store_script(&script);
    Ok((script, is_new))
}

fn eval<const READ_ONLY: bool>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    let keys = key_count(args, &CommandError::NOT_AN_INTEGER)?;
    let script = match unit.state.data.catalog.script_by_source(args[1]) {
        Some(script) => script.clone(),
        None => {
            let script = unit.vm()?.0.compile(args[1])?;
            unit.state.data.catalog.cache_script(&script);
            script
        }
    };
    run_script(unit, Runnable::Script(script), READ_ONLY, args, keys, reply)
}

fn evalsha<const READ_ONLY: bool>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    const NO_SUCH_SCRIPT: CommandError =
        CommandError::Fixed("NOSCRIPT No matching script. Please use EVAL.");
    if args[1].len() != size_of::<Sha>() {
        return Err(NO_SUCH_SCRIPT);
    }
    let keys = key_count(args, &CommandError::NOT_AN_INTEGER)?;
    let Some(script) = unit.state.data.catalog.script_by_sha(args[1]).cloned() else {
        return Err(NO_SUCH_SCRIPT);
    };
    run_script(unit, Runnable::Script(script), READ_ONLY, args, keys, reply)
}

fn load(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (script, is_new) = store_script(unit, args[2])?;
    if is_new {
        let effect: &[&[u8]] = &[b"SCRIPT", b"LOAD", args[2]];
        // Other servers refuse the `rollback` flag, and count that as a fault of the link.
        if script.program.flags.contains(script::Flags::ROLLBACK) {
            record_change(unit, &Audience::Tidelock.wrap(effect))?;
        } else {
            record_change(unit, effect)?;
        }
    }
    reply.bulk(script.sha);
    Ok(())
}

/// A replica's clients may change its scripts too. That goes to its log, and no further.
fn record_change(unit: &mut Unit<'_>, effect: &[&[u8]]) -> CommandResult {
    if !unit.origin.is_replay() {
        unit.state.durability.check_writable(&unit.state.config)?;
    }
    unit.state.data.tx.add_effect(effect);
    Ok(())
}

fn exists(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.array(args.len() - 2);
    args[2..]
        .iter()
        .for_each(|sha| reply.flag(unit.state.data.catalog.script_by_sha(sha).is_some()));
    Ok(())
}

/// Whether all that follows FLUSH is an optional SYNC or ASYNC.
pub(super) fn is_plain_flush(args: Args<'_>) -> bool {
    args.len() == 2 || args.len() == 3 && (args.is(2, "SYNC") || args.is(2, "ASYNC"))
}

fn flush(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if !is_plain_flush(args) {
        return Err(CommandError::Fixed("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    record_change(unit, &[b"SCRIPT", b"FLUSH"])?;
    unit.state.data.catalog.flush_scripts();
    reply.ok();
    Ok(())
}

/// The folder is this server's configuration, so nothing goes to the log or the replicas.
fn reload(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    const NO_FOLDER: CommandError =
        CommandError::Fixed("ERR the server was started without --scripts");
    let refusal =
        |error: RecipeError| CommandError::new(format!("ERR nothing was reloaded: {error}"));
    let (vm, state) = unit.vm()?;
    let files = recipes::read_folder(state.config.scripts.as_ref().ok_or(NO_FOLDER)?);
    let files = files.map_err(refusal)?;
    preload(vm, &mut state.data.catalog, &files).map_err(refusal)?;
    reply.map(files.len());
    for file in files {
        reply.bulk(&file.name);
        reply.bulk(file.sha());
    }
    Ok(())
}

/// SCRIPT KILL, or with `IS_FUNCTION` FUNCTION KILL.
pub(super) fn kill<const IS_FUNCTION: bool>(
    shared: &Shared,
    _: &mut Session,
    _: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    shared.scripts.kill(if IS_FUNCTION { Busy::Function } else { Busy::Script })?;
    reply.ok();
    Ok(())
}

/// The programs that took the most time come first.
fn stats(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let mut rows: Vec<(&Program, Option<&String>)> = unit.state.data.catalog.programs().collect();
    rows.retain(|(program, _)| program.stats.read().calls > 0);
    rows.sort_by_key(|(program, _)| (Reverse(program.stats.read().total_nanos), &program.label));
    reply.array(rows.len());
    for (program, name) in rows {
        reply.map(7);
        reply.bulk("sha");
        reply.bulk_or_null((!program.is_function()).then_some(&program.label));
        reply.bulk("name");
        reply.bulk_or_null(name);
        let totals = program.stats.read();
        for (field, value) in [
            ("calls", totals.calls),
            ("errors", totals.errors),
            ("kills", totals.kills),
            ("total_usec", totals.total_nanos / 1000),
            ("max_usec", totals.longest_nanos / 1000),
        ] {
            reply.bulk(field);
            reply.int(value as i64);
        }
    }
    Ok(())
}
