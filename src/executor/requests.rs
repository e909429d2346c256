//! A client's requests: each is looked up, admitted, and then queued or run as a unit.

use arrayvec::ArrayVec;

use super::admit::{Origin, Request, admit};
use super::after_unit::after_unit;
use super::busy::Busy;
use super::engine::Executor;
use super::shared::Shared;
use super::table::with_renames;
use super::unit::{CommandEntry, Handler, Unit};
use super::{debug_routing, eviction, expiry, roles, turns, waits};
use crate::clients::Session;
use crate::clock::{NANOS_PER_MILLI, Nanos};
use crate::commands::{Args, CommandError, Flags, flags::*};
use crate::commit::{CommitNumber, LogRange};
use crate::memory::ClientBufferBytes;
use crate::resp::Reply;
use crate::store::Prefetch;

pub const MAX_BATCH_REQUESTS: usize = 256;
/// A batch ends after this long or this much output, so that one pipeline starves nobody.
const BATCH_TIME: Nanos = NANOS_PER_MILLI;
const BATCH_REPLY_BYTES: usize = 256 * 1024;

type Found = Option<&'static CommandEntry>;
type PerRequest<T> = ArrayVec<T, MAX_BATCH_REQUESTS>;

impl Executor {
    /// Runs requests in order, and says how many. A WATCH that must wait its turn is left for later.
    pub fn execute_batch<'a>(
        &mut self,
        session: &mut Session,
        requests: impl Iterator<Item = Args<'a>> + Clone,
        reply: &mut Reply,
    ) -> usize {
        let (mut commands, mut queued) = (PerRequest::new(), PerRequest::new());
        self.look_up(session.db, requests.clone(), &mut commands);
        let (started, committed_before) =
            (self.state.timer.read(), self.state.shared.watermark.committed());
        let (mut done, mut shows_data) = (0, false);
        for (args, &command) in requests.zip(&commands) {
            session.collect_mail(reply);
            if !session.is_ready() {
                break;
            }
            // Mail can be of any size, and the connection counts its replies only after the batch.
            let _mail = (reply.size() > BATCH_REPLY_BYTES)
                .then(|| ClientBufferBytes::of(reply.buffer().len()));
            let command = match session.debugging {
                None => command,
                Some(_) => debug_routing::route(command, session),
            };
            if self.state.replication.pause.is_on()
                && roles::wait_if_paused(&mut self.state, session, command, args, reply.protocol())
            {
                break;
            }
            with_reply_mode(session, args, reply, |session, reply| {
                self.execute(command, session, args, &mut queued, reply)
            });
            if session.is_waiting() && !session.is_blocked() {
                break;
            }
            shows_data |=
                command.is_some_and(|command| !command.spec.flags.contains(SHOWS_NO_DATA));
            done += 1;
            if self.state.timer.latest() > started + BATCH_TIME || reply.size() > BATCH_REPLY_BYTES
            {
                break;
            }
        }
        session.transaction.copy_arguments(&queued);
        self.state.stats.batches += 1;
        self.state.stats.batched_requests += done as u64;
        if self.state.data.tx.is_sweep_behind() {
            expiry::keep_up(self);
        }
        // A group member that refuses all reads has revealed no data, so its error replies must not
        // wait for the watermark.
        shows_data &= !self.state.replication.membership.as_ref().is_some_and(|it| it.is_closed());
        self.end_batch(session, shows_data.then_some(committed_before));
        session
            .update_profile(reply.protocol(), (self.state.timer.latest() / NANOS_PER_MILLI) as i64);
        done
    }

    /// Finds each request's command, and has the processor fetch all their keys side by side.
    #[inline(never)]
    fn look_up<'a>(
        &self,
        db: usize,
        requests: impl Iterator<Item = Args<'a>>,
        commands: &mut PerRequest<Found>,
    ) {
        let (tx, mut prefetch) = (&self.state.data.tx, Prefetch::default());
        let is_worth_prefetching = tx.is_worth_prefetching(db);
        for args in requests {
            let command = self.table.find(args);
            if is_worth_prefetching && let Some(command) = command {
                let (keys, items) = (command.spec.keys.leading(args), command.spec.items.of(args));
                keys.iter().for_each(|key| prefetch.add(key, items));
            }
            commands.push(command);
        }
        tx.load_ahead(db, &prefetch);
    }

    /// `queued` gathers the requests of the batch that have joined a transaction.
    #[inline]
    fn execute<'a>(
        &mut self,
        found: Found,
        session: &mut Session,
        args: Args<'a>,
        queued: &mut PerRequest<Args<'a>>,
        reply: &mut Reply,
    ) {
        let may_grow = |command: &CommandEntry| {
            command.spec.flags.intersects(DENY_OOM | RUNS_SCRIPT | RUNS_TRANSACTION)
        };
        if self.state.config.maxmemory > 0 {
            eviction::before_request(self, found.is_some_and(may_grow));
        }
        let mut unit = self.unit(session, Origin::Client);
        let (command, flags) = match unit.admit(found, args, reply) {
            Ok(admitted) => admitted,
            Err(refusal) => {
                debug_routing::note_refusal(unit.session, args);
                return refuse(&mut unit, found, refusal, reply);
            }
        };
        if unit.session.transaction.is_open() && !flags.contains(UNQUEUED) {
            queued.push(args);
            return enqueue(&mut unit, command, flags, args, reply);
        }
        unit.queued = queued;
        if !flags.contains(TAKES_TURNS) || turns::may_watch(unit.state, unit.session, args) {
            let ran = unit.run(reply, |unit, reply| {
                unit.call(command, args, reply);
                Ok(())
            });
            if let Err(error) = ran {
                unit.refuse(&error, reply);
            }
            turns::after_request(unit.state, unit.session);
        }
        if let Some(waiter) = unit.session.take_new_wait(command.id, reply.protocol()) {
            waits::begin(unit.state, waiter);
        }
        after_unit(self);
    }

    /// Adds the batch's units to the log's open group. If the replies could show data, they must wait
    /// for those units and all earlier ones; `committed_before` is then the latest of the earlier ones.
    #[inline]
    fn end_batch(&mut self, session: &mut Session, committed_before: Option<CommitNumber>) {
        let state = &mut self.state;
        if let Some(before) = committed_before {
            // If the batch wrote, its replies depend on its own commits; if it only read, on the
            // latest commit.
            let after = state.shared.watermark.committed();
            session.reveals.add(LogRange::between(after.min(before + 1), after));
        }
        state.share_stream_position();
        state.durability.end_batch();
        session.is_ahead_of_disk = state.durability.is_backlogged()
            && committed_before.is_some_and(|before| state.shared.watermark.committed() > before);
        if session.reveals.needs_sync {
            // A log that the batch has turned off was synced then.
            session.reveals.needs_sync = state.durability.has_log();
            state.durability.request_sync();
        }
        session.watches.release_dropped(&mut state.data.tx.observed);
    }

    /// Ends the wait of a client whose deadline has passed.
    pub fn time_out(&mut self, client: u64) {
        waits::interrupt(&mut self.state, client, None);
    }

    /// Forgets a client that has gone.
    pub fn disconnect(&mut self, session: &mut Session) {
        let state = &mut self.state;
        state.clients.remove(session, &mut state.data.tx.observed);
        turns::wake_granted(state);
        state.replication.remove_client(session.client.id, &state.config);
    }
}

/// Answers a request while a slow script holds the executor. Only what needs no lock can run.
pub fn execute_while_busy(
    shared: &Shared,
    busy: Busy,
    session: &mut Session,
    args: Args<'_>,
    reply: &mut Reply,
) {
    let table =
        with_renames(&shared.config.read().rename_command).expect("the server started with them");
    with_reply_mode(session, args, reply, |session, reply| {
        if debug_routing::is_stepping(session) {
            return reply.error(busy.error().text());
        }
        let (found, start) = (table.find(args), reply.mark());
        let request = Request {
            command: found,
            table,
            args,
            origin: Origin::Client,
            protocol: reply.protocol(),
        };
        let handler =
            admit(request, session, None).and_then(|(command, flags)| match command.handler {
                Handler::Unlocked(handler)
                    if !session.transaction.is_open() || flags.contains(UNQUEUED) =>
                {
                    Ok(handler)
                }
                _ => Err(busy.error()),
            });
        let result = match handler {
            Ok(handler) => handler(shared, session, args, reply),
            Err(refusal) => {
                debug_routing::note_refusal(session, args);
                Err(abort_transaction(session, found, refusal))
            }
        };
        if let Err(error) = result {
            reply.truncate(start);
            reply.error(error.text());
        }
    });
}

/// Skips an empty request, and keeps or drops the reply as CLIENT REPLY has asked.
#[inline]
fn with_reply_mode(
    session: &mut Session,
    args: Args<'_>,
    reply: &mut Reply,
    run: impl FnOnce(&mut Session, &mut Reply),
) {
    if args.is_empty() {
        return;
    }
    let start = reply.mark();
    run(session, reply);
    if !session.takes_reply() {
        reply.truncate(start);
    }
}

#[inline]
fn enqueue(
    unit: &mut Unit<'_>,
    command: &'static CommandEntry,
    flags: Flags,
    args: Args<'_>,
    reply: &mut Reply,
) {
    let limit = unit.state.config.client_query_buffer_limit;
    match unit.session.transaction.enqueue(command.id, flags, args, limit) {
        Ok(()) => reply.fixed_status(b"+QUEUED\r\n"),
        Err(refusal) => {
            unit.state.stats.commands[command.id].rejected += 1;
            refuse(unit, Some(command), refusal, reply);
        }
    }
}

#[cold]
fn refuse(unit: &mut Unit<'_>, command: Found, refusal: CommandError, reply: &mut Reply) {
    let was_open = unit.session.transaction.is_open();
    let error = abort_transaction(unit.session, command, refusal);
    let has_ended = was_open && !unit.session.transaction.is_open();
    unit.state.stats.transactions.queue_aborts += u64::from(has_ended);
    unit.refuse(&error, reply);
    turns::after_request(unit.state, unit.session);
    turns::wake_granted(unit.state);
}

/// A refused command makes its transaction fail, and a refused EXEC ends it. Gives the error to send.
fn abort_transaction(session: &mut Session, command: Found, refusal: CommandError) -> CommandError {
    if !command.is_some_and(|command| command.spec.flags.contains(RUNS_TRANSACTION)) {
        session.transaction.abort();
        session.end_caching();
        return refusal;
    }
    session.end_transaction();
    session.end_caching();
    let reason = refusal.text().strip_prefix(b"ERR ").unwrap_or(refusal.text());
    CommandError::join(&[b"EXECABORT Transaction discarded because of: ", reason])
}
