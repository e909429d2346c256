//! The one check that a command passes before it is queued or run, wherever it comes from.
//!
//! The checks come in Redis's order, since that decides which error a client sees.

use super::lookup::{CommandEntry, Table};
use super::missing;
use super::permissions::Denied;
use super::state::State;
use crate::clients::Session;
use crate::clients::users::Context;
use crate::commands::{Args, CommandError, CommandResult, Flags, Spec, flags::*};
use crate::resp::Protocol;
use crate::script::{self, Catalog, Program};

/// Up to this size, what Lua keeps never stops a `no-writes` function, however low `maxmemory` is.
const SMALL_LUA_HEAP: usize = 64 << 20;

const STALE_DATA: CommandError = CommandError::Fixed(
    "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
);

/// Where a command comes from.
// A tag of its own is quicker to test than one that is packed into the script's rights.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Origin {
    /// A client's request. Only this one may wait.
    Client,
    /// The queue of a transaction that EXEC is running.
    Transaction,
    Script(ScriptRights),
    /// A blocked client's command, tried again because one of its keys has changed.
    Retry,
    /// The replication stream.
    Primary,
    /// The data folder, which holds it already.
    Recovery,
    /// The server's own work, such as removing expired keys.
    Maintenance,
}

impl Origin {
    /// Whether the unit was accepted once before, so that no limit or refusal may stop it now.
    #[inline]
    pub fn is_replay(self) -> bool {
        matches!(self, Self::Primary | Self::Recovery)
    }
}

/// What the commands of a running script may do.
#[derive(Clone, Copy, PartialEq)]
pub struct ScriptRights {
    may_write: bool,
    /// False while memory is short, until the script's first write: after that it must be able to finish.
    pub may_grow: bool,
}

pub struct Request<'a, H: 'static> {
    /// What `table` has found for `args`.
    pub command: Option<&'static CommandEntry<H>>,
    pub table: &'static Table<H>,
    pub args: Args<'a>,
    pub origin: Origin,
    pub protocol: Protocol,
}

/// Gives the command, and the flags that it was judged by. `state` is `None` while a slow script
/// holds it.
#[inline(always)]
pub fn admit<H: Copy>(
    request: Request<'_, H>,
    session: &mut Session,
    state: Option<&mut State>,
) -> CommandResult<(&'static CommandEntry<H>, Flags)> {
    let Request { command, args, origin, .. } = request;
    let Some(command) = command else { return Err(unknown(&request, session)) };
    let spec = &command.spec;
    if origin == Origin::Client {
        session.last_command = spec.name;
    }
    if !spec.accepts(args.len()) {
        return Err(wrong_arity(spec, origin));
    }
    match origin {
        Origin::Client => check_connection(spec, session)?,
        Origin::Script(_) if spec.flags.contains(NO_SCRIPT) => {
            return Err(CommandError::NOT_FROM_SCRIPT);
        }
        _ => {}
    }
    if !session.login.user().is_unrestricted() {
        check_user(command.id, spec, args, origin, request.protocol, session)?;
    }
    if origin == Origin::Client {
        check_subscriber(spec, session, request.protocol)?;
    }
    let mut flags = spec.flags;
    match (origin, state) {
        (Origin::Client | Origin::Retry, Some(state)) => {
            if session.transaction.is_open() {
                flags = flags_in_transaction(spec, args, session, &state.data.catalog);
            }
            state.measure_memory();
            check_server(flags, state.is_out_of_memory, state)?;
        }
        (Origin::Script(rights), Some(state)) => {
            check_script_call(flags, rights)?;
            check_server(flags, !rights.may_grow, state)?;
        }
        // The server's state was checked when EXEC was admitted, and replay must not be refused.
        _ => {}
    }
    Ok((command, flags))
}

/// The check for a write that may grow memory, whoever sends it.
pub fn admit_any_write(state: &mut State) -> CommandResult {
    state.measure_memory();
    check_server(WRITE | DENY_OOM, state.is_out_of_memory, state)
}

/// The check for a script that is about to run, now that its own flags are known.
#[inline]
pub fn admit_script(
    program: &Program,
    lua_bytes: usize,
    is_read_only: bool,
    state: &State,
) -> CommandResult<ScriptRights> {
    let flags = program.flags;
    if is_read_only && flags.declare_writes() {
        return Err(CommandError::Fixed(
            "ERR Can not execute a script with write flag using *_ro command.",
        ));
    }
    check_server(declared_flags(flags), state.is_out_of_memory, state)?;
    let may_grow = !state.is_out_of_memory || flags.contains(script::Flags::ALLOW_OOM);
    // A function that writes nothing can still grow its library's locals without end.
    if !may_grow && program.is_function() && lua_bytes > state.config.maxmemory.max(SMALL_LUA_HEAP)
    {
        return Err(CommandError::OUT_OF_MEMORY);
    }
    Ok(ScriptRights {
        may_write: !is_read_only && !flags.contains(script::Flags::NO_WRITES),
        may_grow,
    })
}

/// The checks that depend only on the connection.
#[inline]
fn check_connection(spec: &Spec, session: &mut Session) -> CommandResult {
    if !session.is_authenticated {
        note_if_password_is_gone(session);
    }
    let (flags, transaction) = (spec.flags, &session.transaction);
    if !session.is_authenticated && !flags.contains(NO_AUTH) {
        Err(CommandError::Fixed("NOAUTH Authentication required."))
    } else if flags.contains(NO_MULTI) && transaction.is_open() {
        Err(CommandError::Fixed("ERR Command not allowed inside a transaction"))
    } else if flags.contains(ADMIN) && transaction.is_open() && transaction.wants_rollback() {
        Err(CommandError::Fixed(
            "ERR MULTI ROLLBACK takes no administrative command, since those cannot be undone",
        ))
    } else {
        Ok(())
    }
}

/// A connection that has not logged in is let in once `default` needs no password.
#[cold]
fn note_if_password_is_gone(session: &mut Session) {
    session.is_authenticated = session.login.rules().need_no_login();
}

/// The user's ACL rules, as they are now.
#[inline(never)]
fn check_user(
    id: usize,
    spec: &Spec,
    args: Args<'_>,
    origin: Origin,
    protocol: Protocol,
    session: &mut Session,
) -> CommandResult {
    if origin.is_replay() || origin == Origin::Maintenance {
        return Ok(());
    }
    let is_queueing = origin == Origin::Client && session.transaction.is_open();
    let rules = session.login.rules();
    if let Err(denial) = rules.check(id, spec, args) {
        return Err(deny(Denied { denial, spec, args }, origin, protocol, session));
    }
    // As in Redis, this is an error of the command itself, so in a transaction it comes at EXEC.
    match spec.option_reading_any_key(args) {
        Some(option) if !is_queueing && !rules.allow_with_any_key(id, spec, args) => {
            Err(CommandError::new(format!(
                "ERR {option} option of SORT denied due to insufficient ACL permissions."
            )))
        }
        _ => Ok(()),
    }
}

/// Records a denial, and gives its error.
#[cold]
fn deny(denied: Denied<'_>, origin: Origin, protocol: Protocol, session: &Session) -> CommandError {
    let summary =
        |lead: &[u8]| CommandError::join(&[lead, &denied.summary(&session.login.user().name)]);
    let (context, error) = match origin {
        Origin::Script(_) => (Context::Lua, summary(b"ERR ACL failure in script: ")),
        Origin::Transaction => (Context::Multi, denied.since_queued()),
        _ if session.transaction.is_open() => (Context::Multi, summary(b"NOPERM ")),
        _ => (Context::TopLevel, summary(b"NOPERM ")),
    };
    // A retry has a stand-in for the session, and a script has a protocol of its own.
    match origin {
        Origin::Retry => {}
        Origin::Script(_) => session.client.profile.lock().last_command = session.last_command,
        _ => session.update_profile(protocol, session.client.now()),
    }
    denied.record(context, session);
    error
}

#[inline]
fn check_subscriber(spec: &Spec, session: &Session, protocol: Protocol) -> CommandResult {
    if session.subscriptions.any()
        && protocol == Protocol::Resp2
        && !spec.flags.contains(WHILE_SUBSCRIBED)
    {
        Err(CommandError::new(format!(
            "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
            spec.name
        )))
    } else {
        Ok(())
    }
}

#[inline]
fn check_script_call(flags: Flags, rights: ScriptRights) -> CommandResult {
    if !rights.may_write && flags.intersects(WRITE | MAY_REPLICATE) {
        Err(CommandError::Fixed("ERR Write commands are not allowed from read-only scripts."))
    } else {
        Ok(())
    }
}

/// Whether the server is in a state to do what `flags` describe.
#[inline(always)]
fn check_server(flags: Flags, is_out_of_memory: bool, state: &State) -> CommandResult {
    let is_restricted = is_out_of_memory
        || state.durability.refuses_writes(&state.config)
        || !state.replication.is_plain_primary();
    if is_restricted { check_restricted_server(flags, is_out_of_memory, state) } else { Ok(()) }
}

#[inline(never)]
fn check_restricted_server(flags: Flags, is_out_of_memory: bool, state: &State) -> CommandResult {
    if is_out_of_memory && flags.contains(DENY_OOM) {
        return Err(CommandError::OUT_OF_MEMORY);
    }
    if flags.contains(WRITE) {
        state.check_writable()?;
    }
    if let Some(membership) = &state.replication.membership {
        membership.check_readable(flags)?;
    }
    let refuses_stale = !state.config.replica_serve_stale_data && !flags.contains(STALE);
    if refuses_stale && !state.replication.is_current() { Err(STALE_DATA) } else { Ok(()) }
}

/// EXEC is judged as all its queued commands together, and a script by what it declares, so that the
/// whole transaction is refused where a part of it would be.
#[inline]
fn flags_in_transaction(
    spec: &Spec,
    args: Args<'_>,
    session: &Session,
    catalog: &Catalog,
) -> Flags {
    if spec.flags.contains(RUNS_TRANSACTION) {
        let queue = &session.transaction;
        (spec.flags | queue.any_has() & (WRITE | DENY_OOM)) - (queue.any_lacks() & STALE)
    } else if spec.flags.contains(RUNS_SCRIPT) {
        (spec.flags - STALE)
            | declared_flags(script_flags(spec, args[1], catalog).unwrap_or_default())
    } else {
        spec.flags
    }
}

/// Whether a request could add to the replication stream.
pub fn may_write(spec: &Spec, args: Args<'_>, session: &Session, catalog: &Catalog) -> bool {
    let is_exec = spec.flags.contains(RUNS_TRANSACTION);
    let flags = if is_exec { session.transaction.any_has() } else { spec.flags };
    let is_harmless_script = spec.flags.contains(RUNS_SCRIPT)
        && script_flags(spec, args[1], catalog)
            .is_some_and(|it| it.contains(script::Flags::NO_WRITES));
    flags.intersects(WRITE | MAY_REPLICATE) && !is_harmless_script
}

/// The flags of the script or function that `name` stands for.
fn script_flags(spec: &Spec, name: &[u8], catalog: &Catalog) -> Option<script::Flags> {
    if spec.flags.contains(NAMES_FUNCTION) {
        catalog.function(name).map(|(library, index)| library.functions[*index].program.flags)
    } else if spec.flags.contains(NAMES_SHA) {
        catalog.script_by_sha(name).map(|script| script.program.flags)
    } else {
        script::Flags::of_script(name)
    }
}

/// What a script's first line says of it, as a command's flags.
#[inline]
fn declared_flags(declared: script::Flags) -> Flags {
    let mut flags = Flags::empty();
    flags.set(WRITE, declared.declare_writes());
    flags.set(DENY_OOM, declared.declare_writes() && !declared.contains(script::Flags::ALLOW_OOM));
    flags.set(STALE, declared.contains(script::Flags::ALLOW_STALE));
    flags
}

#[cold]
fn unknown<H: Copy>(request: &Request<'_, H>, session: &mut Session) -> CommandError {
    let Request { table, args, origin, .. } = *request;
    if let Origin::Script(_) = origin {
        let is_subcommand = table.by_name(args[0]).is_some();
        let unknown = CommandError::Fixed("ERR Unknown Redis command called from script");
        return missing::explain(args, is_subcommand).unwrap_or(unknown);
    }
    // A web page can make a browser send HTTP here, with commands as the body.
    session.is_closing |= origin == Origin::Client && (args.is(0, "POST") || args.is(0, "Host:"));
    table.unknown(args)
}

#[cold]
fn wrong_arity(spec: &Spec, origin: Origin) -> CommandError {
    match origin {
        Origin::Script(_) => {
            CommandError::Fixed("ERR Wrong number of args calling Redis command from script")
        }
        _ => CommandError::arity(spec.name),
    }
}
