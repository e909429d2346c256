//! The one way to run a unit: begin, run its commands, and commit it or roll it back.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::admit::{Origin, Request, admit};
use super::runnable::FinishedRun;
use super::shared::Shared;
use super::state::{State, UnitSavepoint};
use super::timer::QUICK_BYTES;
use super::{audit, lookup, observe, tracked_reads};
use crate::clients::{Awaited, KeyWait, OutboxMark, Session};
use crate::clock::Nanos;
use crate::commands::{Args, Command, CommandError, CommandResult, DataHandler, Flags, Wait};
use crate::commit::Commit;
use crate::replication::events;
use crate::resp::{Mark, PackedRequests, Reply};
use crate::script::Vm;
use crate::store::ExpiryMode;

const PANICKED: CommandError =
    CommandError::Fixed("ERR internal error; the command was rolled back, see the server's log");

/// A command's function. Each kind is given only the parts of the server that it needs.
#[derive(Clone, Copy)]
pub enum Handler {
    Data(DataHandler),
    Server(fn(&mut Unit<'_>, Args<'_>, &mut Reply) -> CommandResult),
    /// Needs no lock, so it also runs while a slow script holds the executor.
    Unlocked(fn(&Shared, &mut Session, Args<'_>, &mut Reply) -> CommandResult),
    /// Calls this one with the command's own name as argument 0, since its effect may repeat that.
    Renamed(&'static Handler),
}

pub type Row = Command<Handler>;
pub type CommandEntry = lookup::CommandEntry<Handler>;
pub type Table = lookup::Table<Handler>;

/// A running unit, as one of its commands sees it.
pub struct Unit<'a> {
    pub state: &'a mut State,
    pub session: &'a mut Session,
    pub origin: Origin,
    pub table: &'static Table,
    /// `None` within a script, which is using it.
    pub vm: Option<&'a mut Vm>,
    /// The script that the current command ran. The command is timed anyway, so that time is its too.
    pub finished_script: Option<FinishedRun>,
    /// The requests of the current batch that have joined a transaction.
    pub queued: &'a [Args<'a>],
}

/// How things stood when a command started.
struct Timing {
    /// How many calls its time stands for. 0 means that it is not timed.
    weight: u64,
    started: Nanos,
    place: OutboxMark,
    reply_size: usize,
}

/// A whole unit.
impl<'a> Unit<'a> {
    #[inline]
    pub fn new(
        state: &'a mut State,
        session: &'a mut Session,
        origin: Origin,
        table: &'static Table,
        vm: Option<&'a mut Vm>,
    ) -> Self {
        Self { state, session, origin, table, vm, finished_script: None, queued: &[] }
    }

    /// Runs `body` as one unit, and commits it. After an error, nothing remains of the unit or of
    /// its reply: the body has failed or panicked, or the log has refused it.
    #[inline]
    pub fn run(
        &mut self,
        reply: &mut Reply,
        body: impl FnOnce(&mut Self, &mut Reply) -> CommandResult,
    ) -> CommandResult {
        self.begin();
        let start = reply.mark();
        let outcome = match catch_unwind(AssertUnwindSafe(|| body(self, reply))) {
            Ok(Ok(())) if reply.overflowed() => Err(CommandError::REPLY_TOO_LARGE),
            Ok(Ok(())) => self.commit(),
            Ok(Err(error)) => Err(error),
            Err(_) => Err(PANICKED),
        };
        if outcome.is_ok() {
            self.session.db = self.state.data.tx.selected();
            self.session.keep_settings();
        } else {
            self.state.roll_back_to(UnitSavepoint::default());
            self.restore_connection(reply);
            reply.truncate(start);
        }
        outcome
    }

    /// The unit sees one time from start to end, so no key expires in the middle of it.
    #[inline(always)]
    fn begin(&mut self) {
        let state = &mut *self.state;
        let expiry = if self.origin.is_replay() {
            ExpiryMode::Ignore
        } else if state.replication.is_frozen() || state.durability.refuses_writes(&state.config) {
            ExpiryMode::Hide
        } else {
            ExpiryMode::Remove
        };
        let now = state.timer.start_unit();
        state.data.tx.record_effects(self.origin != Origin::Recovery && state.wants_effects());
        state.data.tx.begin_unit(self.session.db, now, expiry);
        state.data.tx.set_no_touch(self.session.no_touch);
        state.data.tx.max_string_len = if self.origin.is_replay() {
            u32::MAX as usize
        } else {
            state.config.proto_max_bulk_len
        };
    }

    /// Hands the unit to the log, then to the replicas and the clients that wait or listen.
    #[inline]
    fn commit(&mut self) -> CommandResult {
        let State { data, outbox, durability, replication, clients, config, shared, .. } =
            &mut *self.state;
        let has_changes = data.has_changes();
        if !has_changes && outbox.is_empty() && data.tx.events().is_empty() {
            return Ok(());
        }
        let carries_events = replication.sends_events
            && replication.is_feeding()
            && events::write(&data.tx, |request| outbox.pass_to_replicas_first(request));
        let commit = Commit {
            number: shared.watermark.committed() + u64::from(has_changes),
            time: data.tx.now(),
            effects: data.tx.effects(),
            changed_keys: data.tx.changed_keys(),
            changes: data.tx.changes(),
            events: data.tx.events(),
            published: outbox.published(),
        };
        if self.origin == Origin::Recovery {
            // The folder has it, and whoever was listening has had its messages.
            clients.waits.note_commit(&commit);
            if clients.tracking.is_on() && commit.changes.has_whole_database() {
                clients.tracking.invalidate_everything();
            }
            outbox.roll_back_to(Default::default());
        } else if has_changes
            && let Err(refusal) =
                replication.admit_commit(&commit).and_then(|end| durability.append(&commit, end))
        {
            if carries_events {
                outbox.take_back_first_for_replicas();
            }
            return self.commit_without_changes(refusal);
        } else {
            replication.append(&commit, config);
            clients.turns.note_commit(&commit, self.session.client.id);
            clients.waits.note_commit(&commit);
            if clients.tracking.is_on() {
                clients.tracking.note_changes(commit.changes, self.session.client.id);
            }
            if !commit.events.is_empty() {
                clients.notifications.deliver(data.tx.events(), &clients.pubsub, outbox, config);
            }
        }
        data.commit();
        if !outbox.is_empty() {
            outbox.deliver(config.client_output_buffer_limit.pubsub);
        }
        Ok(())
    }

    /// The log has refused the unit. A blocked command, or one that only read, still has a valid
    /// reply once its changes are undone.
    #[cold]
    fn commit_without_changes(&mut self, refusal: CommandError) -> CommandResult {
        let data = &mut self.state.data;
        let has_only_read = data.tx.has_only_by_products() && !data.has_script_changes();
        if !has_only_read && !self.session.is_waiting() {
            return Err(refusal);
        }
        data.roll_back_to(Default::default());
        self.state.clients.tracking.remember_late_reads();
        self.commit()
    }

    /// Takes back what the unit did to its own connection.
    #[cold]
    pub fn restore_connection(&mut self, reply: &mut Reply) {
        self.state.data.tx.select(self.session.db);
        let clients = &mut self.state.clients;
        self.session.restore_settings(&mut clients.pubsub, &mut clients.tracking, reply);
    }
}

/// The commands of a unit.
impl Unit<'_> {
    /// The same unit, for the commands of its transaction.
    #[inline]
    pub fn for_transaction(&mut self) -> Unit<'_> {
        Unit::new(self.state, self.session, Origin::Transaction, self.table, self.vm.as_deref_mut())
    }

    /// The Lua VM, with the rest of the server.
    #[inline]
    pub fn vm(&mut self) -> CommandResult<(&mut Vm, &mut State)> {
        Ok((self.vm.as_deref_mut().ok_or(CommandError::NOT_FROM_SCRIPT)?, self.state))
    }

    /// Checks a command. If it is refused, this counts that and gives the error.
    #[inline(always)]
    pub fn admit(
        &mut self,
        command: Option<&'static CommandEntry>,
        args: Args<'_>,
        reply: &Reply,
    ) -> CommandResult<(&'static CommandEntry, Flags)> {
        let request = Request {
            command,
            table: self.table,
            args,
            origin: self.origin,
            protocol: reply.protocol(),
        };
        let admitted = admit(request, self.session, Some(self.state));
        if let (Err(_), Some(command)) = (&admitted, command) {
            self.state.stats.commands[command.id].rejected += 1;
        }
        admitted
    }

    /// Checks a command and runs it. An error is written as its reply.
    #[inline(always)]
    pub fn execute(
        &mut self,
        command: Option<&'static CommandEntry>,
        args: Args<'_>,
        reply: &mut Reply,
    ) {
        match self.admit(command, args, reply) {
            Ok((command, _)) => self.call(command, args, reply),
            Err(refusal) => self.refuse(&refusal, reply),
        }
    }

    #[cold]
    pub fn refuse(&mut self, error: &CommandError, reply: &mut Reply) {
        self.state.stats.count_error(error.text());
        reply.error(error.text());
    }

    /// Runs a command that has been admitted, and counts it as its origin calls for.
    #[inline(always)]
    pub fn call(&mut self, command: &'static CommandEntry, args: Args<'_>, reply: &mut Reply) {
        let start = reply.mark();
        let is_timed = matches!(self.origin, Origin::Client | Origin::Transaction);
        let timing = if is_timed { Some(self.start_timing(command, args, reply)) } else { None };
        self.call_handler(command, args, reply);
        if let Some(mut timing) = timing {
            if reply.size() > timing.reply_size + QUICK_BYTES {
                timing.weight = 1;
            }
            if timing.weight > 0 {
                self.finish_timing(command, args, reply.error_at(start).is_some(), timing);
            }
        }
        if self.origin.is_replay() {
            return;
        }
        if self.session.tracking.is_some() {
            tracked_reads::note_command(self.state, self.session, self.origin, &command.spec, args);
        }
        let stats = &mut self.state.stats;
        // A retry with no reply goes on waiting, and is counted when that ends.
        stats.commands[command.id].calls +=
            u64::from(self.origin != Origin::Retry || reply.size() > 0);
        if let Some(text) = reply.error_at(start) {
            stats.commands[command.id].failed += 1;
            stats.count_error(text);
        } else if command.spec.flags.contains(Flags::AUDITED) {
            audit::record(&command.spec, args, self.session);
        }
    }

    #[inline(always)]
    fn start_timing(&mut self, command: &CommandEntry, args: Args<'_>, reply: &Reply) -> Timing {
        let state = &mut *self.state;
        let (earlier_calls, may_sample) =
            (state.stats.commands[command.id].calls, observe::may_sample(state));
        Timing {
            weight: state.timer.start_command(command.spec.flags, args, earlier_calls, may_sample),
            started: state.timer.latest(),
            place: state.outbox.mark(),
            reply_size: reply.size(),
        }
    }

    #[inline(never)]
    fn finish_timing(
        &mut self,
        command: &CommandEntry,
        args: Args<'_>,
        has_failed: bool,
        Timing { weight, started, place, .. }: Timing,
    ) {
        let spent = self.state.timer.read().saturating_sub(started);
        self.state.stats.commands[command.id].add_time(spent, weight, &self.state.config);
        let mut is_shown = true;
        if let Some(run) = self.finished_script.take() {
            run.script.program().stats.record(run.outcome, spent);
            is_shown = !run.was_rolled_back;
        }
        if observe::is_of_interest(self.state, spent) {
            let call = observe::Call {
                id: command.id,
                spec: &command.spec,
                args,
                has_failed,
                client: &self.session.client,
                started,
                spent,
            };
            observe::record(self.state, &call, is_shown.then_some(place));
        }
    }

    /// If the handler fails, its error replaces all that it did.
    #[inline(always)]
    pub fn call_handler(
        &mut self,
        command: &'static CommandEntry,
        args: Args<'_>,
        reply: &mut Reply,
    ) {
        let (savepoint, start) = (self.state.savepoint(), reply.mark());
        if let Err(error) = self.dispatch(&command.handler, command, args, reply) {
            self.handle_error(args, error, (savepoint, start), reply);
        }
        self.state.data.tx.end_command();
    }

    #[inline(always)]
    fn dispatch(
        &mut self,
        handler: &Handler,
        command: &CommandEntry,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> CommandResult {
        match *handler {
            Handler::Data(handler) => handler(&mut self.state.data.tx, args, reply),
            Handler::Server(handler) => handler(self, args, reply),
            Handler::Unlocked(handler) => handler(&self.state.shared, self.session, args, reply),
            Handler::Renamed(handler) => self.dispatch_renamed(handler, command, args, reply),
        }
    }

    #[cold]
    #[inline(never)]
    fn dispatch_renamed(
        &mut self,
        handler: &Handler,
        command: &CommandEntry,
        args: Args<'_>,
        reply: &mut Reply,
    ) -> CommandResult {
        let args = [&[command.spec.name.as_bytes()], &args[1..]].concat();
        self.dispatch(handler, command, Args(&args), reply)
    }

    #[cold]
    fn handle_error(
        &mut self,
        args: Args<'_>,
        error: CommandError,
        (savepoint, start): (UnitSavepoint, Mark),
        reply: &mut Reply,
    ) {
        reply.truncate(start);
        match (error, self.origin) {
            (CommandError::WouldBlock(wait), Origin::Client) => self.wait_for_keys(args, *wait),
            (CommandError::WouldBlock(wait), Origin::Transaction | Origin::Script(_)) => {
                (wait.give_up)(reply)
            }
            // With no reply, its client goes on waiting.
            (CommandError::WouldBlock(_), Origin::Retry) => self.state.roll_back_to(savepoint),
            (error, _) => {
                self.state.roll_back_to(savepoint);
                reply.error(error.text());
            }
        }
    }

    fn wait_for_keys(&mut self, args: Args<'_>, wait: Wait) {
        let tx = &mut self.state.data.tx;
        let db = tx.selected();
        let awaited = Awaited::Keys(KeyWait {
            db,
            keys: args[wait.keys].iter().map(|key| tx.observed.acquire(db, key)).collect(),
            request: Arc::new(wait.retry_as.unwrap_or_else(|| PackedRequests::of(&args))),
            kind: wait.kind,
            retries_on_timer: wait.retries_on_timer,
        });
        let timer = &self.state.timer;
        let deadline =
            wait.timeout_ms.and_then(|millis| timer.deadline_in(Duration::from_millis(millis)));
        self.session.wait_for(awaited, deadline);
    }
}
