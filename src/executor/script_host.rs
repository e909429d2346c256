//! Runs a script within a unit: its calls, its limits, and when it is rolled back.

use super::admit::{Origin, admit_script};
use super::busy::{Busy, BusyFunction};
use super::runnable::{FinishedRun, Runnable};
use super::script_calls;
use super::state::State;
use super::unit::Unit;
use crate::clock::NANOS_PER_MILLI;
use crate::commands::flags::{UNORDERED, WRITE};
use crate::commands::{Args, CommandError, CommandResult, could_differ};
use crate::resp::Reply;
use crate::resp::number::parse_int;
use crate::script::{Backtrace, Flags, Host, Limits, Outcome, Program};

/// Checks the `numkeys` of EVAL or FCALL, and gives it.
#[inline]
pub fn key_count(args: Args<'_>, not_a_number: &CommandError) -> CommandResult<usize> {
    match parse_int(args[2]) {
        None => Err(not_a_number.clone()),
        Some(..0) => Err(CommandError::Fixed("ERR Number of keys can't be negative")),
        Some(count) if count as usize <= args.len() - 3 => Ok(count as usize),
        _ => Err(CommandError::Fixed("ERR Number of keys can't be greater than number of args")),
    }
}

/// An error that the script raises is written as its reply, so that its writes can stay.
#[inline]
pub fn run_script(
    unit: &mut Unit<'_>,
    script: Runnable,
    is_read_only: bool,
    args: Args<'_>,
    key_count: usize,
    reply: &mut Reply,
) -> CommandResult {
    let (program, table) = (script.program(), unit.table);
    let (state, session) = (&mut *unit.state, &mut *unit.session);
    let Some(vm) = unit.vm.as_deref_mut() else { return Err(CommandError::NOT_FROM_SCRIPT) };
    let origin = if unit.origin.is_replay() {
        unit.origin
    } else {
        Origin::Script(admit_script(program, vm.kept_bytes(), is_read_only, state)?)
    };
    let (limits, savepoint, db) = (limits(state), state.savepoint(), state.data.tx.selected());
    let start = reply.mark();
    script_calls::start_run(state, program);

    let (keys, arguments) = args[3..].split_at(key_count);
    let calls = Unit::new(state, session, origin, table, None);
    let mut host = ScriptHost::new(calls, program, args);
    let outcome = vm.run(program, keys, arguments, &limits, &mut host, reply);

    let state = host.unit.state;
    state.data.tx.select(db);
    if host.may_differ {
        state.script_errors.backtrace.clear();
        return Err(could_differ("the script met an error, or read items in an undefined order"));
    }
    if let Outcome::Stopped(reason) = outcome {
        tracing::warn!("Script {} was stopped ({reason:?}) and rolled back", program.label);
        state.data.catalog.has_garbage = true;
    }
    let was_rolled_back = rolls_back(outcome, program, state);
    if was_rolled_back {
        state.roll_back_to(savepoint);
        state.stats.transactions.rollbacks += 1;
    }
    let run = FinishedRun { script, outcome, was_rolled_back };
    if outcome != Outcome::Returned {
        let (error, now) = (reply.error_at(start).unwrap_or_default(), unit.state.data.tx.now());
        unit.state.script_errors.add(&run, error, keys, unit.session, (db, now));
    }
    unit.finished_script = Some(run);
    Ok(())
}

#[inline]
pub fn rolls_back(outcome: Outcome, program: &Program, state: &State) -> bool {
    match outcome {
        Outcome::Returned => false,
        Outcome::Failed => {
            program.flags.contains(Flags::ROLLBACK) || state.config.rollback_on_error
        }
        Outcome::Stopped(_) => true,
    }
}

#[inline]
pub fn limits(state: &State) -> Limits {
    // Others have been waiting since the unit began, which for an EXEC is before this script.
    let waited_ms = state.timer.latest().saturating_sub(state.timer.unit_start()) / NANOS_PER_MILLI;
    Limits {
        busy_after_ms: match state.config.busy_reply_threshold {
            0 => 0,
            threshold => threshold.saturating_sub(waited_ms).max(1),
        },
        timeout_ms: state.config.script_timeout,
        memory_bytes: state.config.script_maxmemory,
    }
}

pub struct ScriptHost<'a> {
    pub unit: Unit<'a>,
    program: &'a Program,
    request: Args<'a>,
    /// Whether a replayed script got an answer that it may not have got where it first ran. Redis
    /// before 7.0 can pass a script on in place of its effects.
    may_differ: bool,
}

impl<'a> ScriptHost<'a> {
    #[inline]
    pub fn new(unit: Unit<'a>, program: &'a Program, request: Args<'a>) -> Self {
        Self { unit, program, request, may_differ: false }
    }
}

impl Host for ScriptHost<'_> {
    fn call(&mut self, args: &[&[u8]], reply: &mut Reply) {
        let (unit, args) = (&mut self.unit, Args(args));
        let (command, flags) = match unit.admit(unit.table.find(args), args, reply) {
            Ok(admitted) => admitted,
            Err(refusal) => {
                self.may_differ |= unit.origin.is_replay();
                return unit.refuse(&refusal, reply);
            }
        };
        if let Origin::Script(rights) = &mut unit.origin {
            rights.may_grow |= flags.contains(WRITE);
        }
        let start = reply.mark();
        if unit.state.call_timer.is_on() {
            script_calls::start_call(unit.state, command, args);
        }
        unit.call(command, args, reply);
        if unit.origin.is_replay() {
            self.may_differ |= flags.contains(UNORDERED) || reply.error_at(start).is_some();
        }
        if unit.state.call_timer.is_on() {
            script_calls::finish_call(
                unit,
                command,
                args,
                reply.size(),
                reply.error_at(start).is_some(),
            );
        }
    }

    fn failed_at(&mut self, backtrace: &mut Backtrace) {
        std::mem::swap(backtrace, &mut self.unit.state.script_errors.backtrace);
    }

    fn passed_on_error(&mut self) {
        self.unit.state.stats.is_next_error_counted = !self.unit.origin.is_replay();
    }

    fn became_busy(&mut self) {
        let (name, is_function) = (&self.program.label, self.program.is_function());
        tracing::warn!(
            "Script {name} has run for longer than busy-reply-threshold; other clients now get BUSY"
        );
        let state = &mut *self.unit.state;
        *state.shared.scripts.busy_function.lock() = is_function.then(|| BusyFunction {
            name: name.clone(),
            command: self.request.iter().map(|arg| arg.to_vec()).collect(),
            started: state.timer.latest(),
        });
        state.is_busy = true;
        // The clients of earlier batches must not wait for this script too.
        state.durability.request_sync();
        state.shared.scripts.set_busy(Some(if is_function {
            Busy::Function
        } else {
            Busy::Script
        }));
    }

    fn check_command(&mut self, args: &[&[u8]]) -> Result<bool, &'static str> {
        let command = self.unit.table.find(Args(args));
        let command = command.ok_or("Invalid command passed to redis.acl_check_cmd()")?;
        if !command.spec.accepts(args.len()) {
            return Err("Wrong number of args for redis.acl_check_cmd()");
        }
        let rules = self.unit.session.login.rules();
        Ok(self.unit.origin.is_replay()
            || rules.check(command.id, &command.spec, Args(args)).is_ok())
    }
}
