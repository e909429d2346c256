//! FCALL and FUNCTION.

use std::sync::atomic::Ordering::Relaxed;

use super::scripts::{RUN, RUN_READ_ONLY, is_plain_flush, kill};
use crate::clients::Session;
use crate::clock::NANOS_PER_MILLI;
use crate::commands::{Access::*, Acl, Args, CommandError, CommandResult, Keys, flags::*};
use crate::durability::rdb;
use crate::executor::busy::Busy;
use crate::executor::runnable::Runnable;
use crate::executor::script_host::{self, key_count, run_script};
use crate::executor::shared::Shared;
use crate::executor::state::State;
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::{Reply, glob};
use crate::script::{Library, Limits, Vm};

/// How long the top level of a client's library may run.
const LOAD_TIMEOUT_MS: u64 = 500;
/// A library that was accepted once must load again, on a slower day or with lower limits.
const REPLAY_TIMEOUT_MS: u64 = 60_000;
const REPLAY_MEMORY_BYTES: usize = 4 << 30;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("fcall", Handler::Server(fcall::<false>)).arity(-3).keys(Keys::counted(2), &[ReadUpdate]).flags(RUN).flags(&[NAMES_FUNCTION]).acl(Acl::SCRIPTING)
        .doc("function numkeys [key ...] [arg ...]", "Runs a function as one unit."),
    Row::new("fcall_ro", Handler::Server(fcall::<true>)).arity(-3).keys(Keys::counted(2), &[Read]).flags(RUN_READ_ONLY).flags(&[NAMES_FUNCTION]).acl(Acl::SCRIPTING)
        .doc("function numkeys [key ...] [arg ...]", "Runs a function that has the flag no-writes."),
    Row::new("function|load", Handler::Server(load)).arity(-3).flags(&[WRITE, DENY_OOM, NO_SCRIPT]).acl(Acl::SCRIPTING)
        .doc("[REPLACE] code", "Stores a library and gives its name."),
    Row::new("function|delete", Handler::Server(delete)).arity(3).flags(&[WRITE, NO_SCRIPT]).acl(Acl::SCRIPTING)
        .doc("library", "Deletes a library."),
    Row::new("function|flush", Handler::Server(flush)).arity(-2).flags(&[WRITE, NO_SCRIPT, AUDITED]).acl(Acl::SCRIPTING)
        .doc("[ASYNC|SYNC]", "Deletes all libraries."),
    Row::new("function|list", Handler::Server(list)).arity(-2).flags(&[NO_SCRIPT]).acl(Acl::SCRIPTING)
        .doc("[LIBRARYNAME pattern] [WITHCODE]", "Describes the libraries and their functions."),
    Row::new("function|stats", Handler::Unlocked(stats)).arity(2).flags(&[NO_SCRIPT, ALLOW_BUSY]).acl(Acl::SCRIPTING)
        .doc("", "Describes the function that keeps the server busy, and counts libraries and functions."),
    Row::new("function|kill", Handler::Unlocked(kill::<true>)).arity(2).flags(&[NO_SCRIPT, ALLOW_BUSY]).acl(Acl::SCRIPTING)
        .doc("", "Stops the function that keeps the server busy, and rolls it back."),
];

/// What FUNCTION LOAD does. Gives the library's name.
pub fn load_library(unit: &mut Unit<'_>, source: &[u8], replace: bool) -> CommandResult<String> {
    let is_replay = unit.origin.is_replay();
    let (vm, state) = unit.vm()?;
    let source = &rdb::original_source(source);
    let name = Vm::library_name(source)?;
    state.data.catalog.check_library_name(&name, replace)?;
    let mut limits =
        Limits { busy_after_ms: 0, timeout_ms: LOAD_TIMEOUT_MS, ..script_host::limits(state) };
    if is_replay {
        limits.timeout_ms = REPLAY_TIMEOUT_MS;
        limits.memory_bytes = limits.memory_bytes.max(REPLAY_MEMORY_BYTES);
    }
    let library = vm.load_library(source, &limits)?;
    let exported = rdb::exported_source(&library).into_owned();
    state.data.catalog.add_library(library, replace)?;
    state.data.tx.add_effect(&[b"FUNCTION", b"LOAD", b"REPLACE", &exported]);
    state.data.tx.count_change();
    state.share_library_counts();
    Ok(name)
}

/// What FUNCTION FLUSH does, but for its effect.
pub fn flush_libraries(state: &mut State) {
    state.data.catalog.flush_libraries();
    state.share_library_counts();
}

fn fcall<const READ_ONLY: bool>(
    unit: &mut Unit<'_>,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    let found = unit.state.data.catalog.function(args[1]);
    let (library, index) = found.ok_or(CommandError::Fixed("ERR Function not found"))?.clone();
    let keys = key_count(args, &CommandError::Fixed("ERR Bad number of keys provided"))?;
    run_script(unit, Runnable::Function(library, index), READ_ONLY, args, keys, reply)
}

fn load(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let last = args.len() - 1;
    if let Some(unknown) = (2..last).find(|&at| !args.is(at, "REPLACE")) {
        return Err(CommandError::join(&[b"ERR Unknown option given: ", args[unknown]]));
    }
    let name = load_library(unit, args[last], last > 2)?;
    reply.bulk(name);
    Ok(())
}

fn delete(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if !unit.state.data.catalog.delete_library(args[2]) {
        return Err(CommandError::Fixed("ERR Library not found"));
    }
    unit.state.share_library_counts();
    unit.state.data.tx.add_effect(&[b"FUNCTION", b"DELETE", args[2]]);
    unit.state.data.tx.count_change();
    reply.ok();
    Ok(())
}

fn flush(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if args.len() > 3 {
        let lead = b"ERR unknown subcommand or wrong number of arguments for '";
        return Err(CommandError::join(&[lead, args[1], b"'. Try FUNCTION HELP."]));
    }
    if !is_plain_flush(args) {
        return Err(CommandError::Fixed("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    flush_libraries(unit.state);
    unit.state.data.tx.add_effect(&[b"FUNCTION", b"FLUSH"]);
    unit.state.data.tx.count_change();
    reply.ok();
    Ok(())
}

fn list(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    const NO_PATTERN: CommandError = CommandError::Fixed("ERR library name argument was not given");
    let (mut options, mut pattern, mut with_code) = (args.options(2), None, false);
    while let Some(word) = options.keyword() {
        match &word[..] {
            b"WITHCODE" if !with_code => with_code = true,
            b"LIBRARYNAME" if pattern.is_none() => {
                pattern = Some(options.value().or(Err(NO_PATTERN))?)
            }
            _ => return Err(CommandError::join(&[b"ERR Unknown argument ", options.last()])),
        }
    }
    let mut libraries: Vec<_> = unit.state.data.catalog.libraries().collect();
    libraries.retain(|library| {
        glob::matches_ignoring_case(pattern.unwrap_or(b"*"), library.name.as_bytes())
    });
    reply.array(libraries.len());
    libraries.iter().for_each(|library| describe(library, with_code, reply));
    Ok(())
}

fn describe(library: &Library, with_code: bool, reply: &mut Reply) {
    reply.map(3 + usize::from(with_code));
    ["library_name", &library.name, "engine", "LUA", "functions"]
        .iter()
        .for_each(|word| reply.bulk(word));
    reply.array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        ["name", &function.program.label, "description"].iter().for_each(|word| reply.bulk(word));
        reply.bulk_or_null(function.description.as_ref());
        reply.bulk("flags");
        let flags = function.program.flags.names();
        reply.set(flags.len());
        flags.iter().for_each(|flag| reply.status(flag));
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

fn stats(shared: &Shared, session: &mut Session, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.map(2);
    reply.bulk("running_script");
    match (shared.scripts.busy(), &*shared.scripts.busy_function.lock()) {
        (Some(busy @ Busy::Script), _) => return Err(busy.error()),
        (Some(Busy::Function), Some(function)) => {
            reply.map(3);
            ["name", &function.name, "command"].iter().for_each(|word| reply.bulk(word));
            // After FCALL and the function's name come another client's keys and values.
            let shown = if session.login.rules().may_read_all() { usize::MAX } else { 2 };
            reply.bulks(function.command.iter().take(shown));
            reply.bulk("duration_ms");
            reply.int(
                (shared.clock.now().saturating_sub(function.started) / NANOS_PER_MILLI) as i64,
            );
        }
        _ => reply.null(),
    }
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    reply.bulk("libraries_count");
    reply.count(shared.scripts.library_count.load(Relaxed));
    reply.bulk("functions_count");
    reply.count(shared.scripts.function_count.load(Relaxed));
    Ok(())
}
