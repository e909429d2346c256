//! MULTI, EXEC, DISCARD, WATCH, UNWATCH and CONFLICTS.

use smallvec::SmallVec;

use crate::clients::{Conflict, Phase, Session, Transaction};
use crate::commands::{Access::*, Acl, Args, CommandError, CommandResult, Keys, flags::*};
use crate::executor::shared::Shared;
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::Reply;

const MAX_WATCHES: usize = 1 << 20;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("multi", Handler::Unlocked(multi)).flags(&[NO_SCRIPT, LOADING, STALE, FAST, ALLOW_BUSY, UNQUEUED]).acl(Acl::TRANSACTION)
        .doc("[ROLLBACK]", "Starts queueing a transaction; with ROLLBACK, one that is undone if a command fails."),
    Row::new("exec", Handler::Server(exec)).arity(1).flags(&[NO_SCRIPT, LOADING, STALE, SKIP_SLOWLOG, UNQUEUED, QUICK, RUNS_TRANSACTION]).acl(Acl::TRANSACTION)
        .doc("", "Runs the queued commands as one unit, unless a watched key has changed."),
    Row::new("discard", Handler::Unlocked(discard)).arity(1).flags(&[NO_SCRIPT, LOADING, STALE, FAST, ALLOW_BUSY, UNQUEUED]).acl(Acl::TRANSACTION)
        .doc("", "Drops the queued commands and all watches."),
    Row::new("watch", Handler::Server(watch)).arity(-2).keys(Keys::ALL, &[Inspect]).flags(&[NO_SCRIPT, LOADING, STALE, FAST, ALLOW_BUSY, UNQUEUED, TAKES_TURNS, SHOWS_NO_DATA]).acl(Acl::TRANSACTION)
        .doc("key...", "Makes the next EXEC depend on these keys staying as they are."),
    Row::new("unwatch", Handler::Server(unwatch)).keys(Keys::ALL, &[Inspect]).flags(&[NO_SCRIPT, LOADING, STALE, FAST, ALLOW_BUSY]).acl(Acl::TRANSACTION)
        .doc("[key...]", "Stops watching these keys, or all of them."),
    Row::new("conflicts", Handler::Server(conflicts)).flags(&[LOADING, STALE]).acl(Acl::TRANSACTION)
        .doc("[count] [BYPATTERN]", "Lists the watched keys, or their patterns, with the most aborts and waits for a turn."),
];

fn multi(_: &Shared, session: &mut Session, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let wants_rollback = args.is(1, "ROLLBACK");
    if args.len() > 1 + usize::from(wants_rollback) {
        session.transaction.abort();
        return Err(CommandError::arity("multi"));
    }
    if session.transaction.is_open() {
        return Err(CommandError::Fixed("ERR MULTI calls can not be nested"));
    }
    session.transaction.open(wants_rollback);
    reply.ok();
    Ok(())
}

fn discard(_: &Shared, session: &mut Session, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    if !session.transaction.is_open() {
        return Err(CommandError::Fixed("ERR DISCARD without MULTI"));
    }
    session.end_transaction();
    reply.ok();
    Ok(())
}

fn exec(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (state, session) = (&mut *unit.state, &mut *unit.session);
    match session.transaction.phase() {
        Phase::Closed => return Err(CommandError::Fixed("ERR EXEC without MULTI")),
        Phase::Aborted => {
            session.end_transaction();
            state.stats.transactions.queue_aborts += 1;
            return Err(CommandError::Fixed(
                "EXECABORT Transaction discarded because of previous errors.",
            ));
        }
        Phase::Queueing => {}
    }
    let changed: SmallVec<[_; 4]> = session.watches.changed(&state.data.tx).collect();
    if !changed.is_empty() {
        let observed = &mut state.data.tx.observed;
        for key in changed {
            state.stats.conflicts.count(observed.key(key), Conflict::Abort, &session.client);
            if state.config.watch_turns {
                state.clients.turns.note_abort(session.client.id, key, observed);
            }
        }
        session.end_transaction();
        state.stats.transactions.watch_aborts += 1;
        reply.null_array();
        return Ok(());
    }
    session.watches.drop_all();
    session.watches.release_dropped(&mut state.data.tx.observed);
    let mut queue = std::mem::take(&mut session.transaction);
    if queue.any_has().contains(SETS_CONNECTION) {
        session.save_settings(reply.protocol());
    }
    let latest = unit.queued;
    let result = run_queue(&mut unit.for_transaction(), &queue, latest, reply);
    if result.is_err() {
        unit.restore_connection(reply);
    }
    queue.close();
    unit.session.transaction = queue;
    result
}

/// An error takes back all that the handler of EXEC did, which is the whole transaction.
fn run_queue(
    unit: &mut Unit<'_>,
    queue: &Transaction,
    latest: &[Args<'_>],
    reply: &mut Reply,
) -> CommandResult {
    // An operator's transaction, such as Sentinel's, has nothing to undo and must run to its end.
    let is_operators =
        queue.any_has().contains(ADMIN) && !queue.any_has().intersects(WRITE | MAY_REPLICATE);
    let rolls_back = queue.wants_rollback() || unit.state.config.rollback_on_error && !is_operators;
    let first_failure = unit.state.script_errors.next_id();
    reply.array(queue.queued().unwrap_or_default());
    queue.try_for_each(latest, |at, id, args| {
        let (command, start) = (unit.table.by_id(id), reply.mark());
        unit.execute(Some(command), args, reply);
        if reply.overflowed() {
            return Err(CommandError::REPLY_TOO_LARGE);
        }
        if rolls_back && let Some(cause) = reply.error_at(start) {
            unit.state.stats.transactions.rollbacks += 1;
            unit.state.script_errors.note_rollback(first_failure);
            let lead = format!(
                "EXECABORT Transaction rolled back because command {} ({}) failed: ",
                at + 1,
                command.spec.name
            );
            return Err(CommandError::join(&[lead.as_bytes(), cause]));
        }
        Ok(())
    })?;
    unit.state.stats.transactions.commits += 1;
    Ok(())
}

fn watch(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    if unit.session.transaction.is_open() {
        return Err(CommandError::Fixed("ERR WATCH inside MULTI is not allowed"));
    }
    if unit.session.watches.len() + args.len() - 1 > MAX_WATCHES {
        return Err(CommandError::new(format!(
            "ERR a connection can watch at most {MAX_WATCHES} keys"
        )));
    }
    args[1..].iter().for_each(|name| unit.session.watches.add(&mut unit.state.data.tx, name));
    reply.ok();
    Ok(())
}

fn unwatch(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (tx, watches) = (&mut unit.state.data.tx, &mut unit.session.watches);
    if args.len() == 1 {
        watches.drop_all();
    }
    let named = args[1..].iter().filter_map(|name| tx.observed.find(tx.selected(), name));
    named.for_each(|key| watches.drop_one(key));
    watches.release_dropped(&mut tx.observed);
    reply.ok();
    Ok(())
}

fn conflicts(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let by_pattern = args.is(args.len() - 1, "BYPATTERN");
    let count = match args.len() - usize::from(by_pattern) {
        1 => 10,
        2 => args.at_least(1, 0, CommandError::NOT_POSITIVE)?,
        _ => return Err(CommandError::arity("conflicts")),
    };
    let conflicts = &unit.state.stats.conflicts;
    let mut tallies =
        if by_pattern { &conflicts.by_pattern } else { &conflicts.by_key }.worst(usize::MAX);
    let rules = unit.session.login.rules();
    tallies.retain(|tally| tally.is_readable_with(rules));
    tallies.truncate(count);
    reply.array(tallies.len());
    for tally in tallies {
        reply.map(6 + usize::from(!by_pattern));
        reply.bulk(if by_pattern { "pattern" } else { "key" });
        reply.bulk(&tally.name);
        let waited = tally.waited.as_micros() as u64;
        for (field, value) in [
            ("aborts", tally.aborts),
            ("db", tally.db as u64),
            ("waits", tally.waits),
            ("wait_usec", waited),
        ] {
            reply.bulk(field);
            reply.int(value as i64);
        }
        if !by_pattern {
            reply.bulk("pattern");
            reply.bulk(&tally.pattern);
        }
        reply.bulk("clients");
        reply.bulks(&tally.clients);
    }
    Ok(())
}
