//! The start of a client's wait, and the replies that end one, other than those of a retried command.

use super::state::State;
use crate::clients::{Awaited, ReplicaWait, Waiter};
use crate::commands::CommandError;
use crate::durability::Event;
use crate::resp::Reply;

/// Puts a client in line, after the unit in which its command asked to wait.
pub fn begin(state: &mut State, waiter: Waiter) {
    // As in Redis, a blocking command counts as a call only once it is answered.
    state.stats.commands[waiter.command].calls -= u64::from(waiter.awaited.is_blocking_command());
    state.clients.waits.add(waiter);
}

/// Ends a blocking command or a WAIT with `error`, or as if it had timed out. False if the client
/// is in neither.
pub fn interrupt(state: &mut State, client: u64, error: Option<&CommandError>) -> bool {
    let waits = &mut state.clients.waits;
    let is_blocked = waits.get(client).is_some_and(|waiter| waiter.awaited.is_blocking_command());
    let Some(waiter) =
        is_blocked.then(|| waits.remove(client, &mut state.data.tx.observed)).flatten()
    else {
        return false;
    };
    let counts = &mut state.stats.commands[waiter.command];
    counts.calls += 1;
    counts.failed += u64::from(error.is_some());
    error.inspect(|error| state.stats.count_error(error.text()));
    waiter.answer(|awaited, reply| match (error, awaited) {
        (Some(error), _) => reply.error(error.text()),
        (None, Awaited::Replicas(wait)) => write_replica_count(state, wait, reply),
        (None, _) => reply.null_array(),
    });
    true
}

/// Retries the blocked commands that the passing of time can satisfy, with no write to their keys.
pub fn note_time_passing(state: &mut State) {
    if !state.replication.pause.is_on() {
        state.clients.waits.note_time_passing();
    }
}

pub fn has_enough_replicas(state: &State, wait: &ReplicaWait) -> bool {
    state.replication.downstream.count_reached(wait) >= wait.replicas
}

/// The reply to WAIT or WAITAOF, as things stand.
pub fn write_replica_count(state: &State, wait: &ReplicaWait, reply: &mut Reply) {
    if let Some(is_synced_here) = wait.is_synced_here {
        reply.array(2);
        reply.flag(is_synced_here);
    }
    reply.count(state.replication.downstream.count_reached(wait));
}

/// Answers those whose replicas have caught up, or all of them with `error`.
pub fn end_replica_waits(state: &mut State, error: Option<&CommandError>) {
    let is_over = |awaited: &Awaited| matches!(awaited, Awaited::Replicas(wait) if error.is_some() || has_enough_replicas(state, wait));
    for client in state.clients.waits.find(is_over) {
        interrupt(state, client, error);
    }
}

/// Answers those who wait for the snapshot that `event` is about, or for an earlier one.
pub fn end_snapshot_waits(state: &mut State, event: &Event) {
    let is_over = |awaited: &Awaited| match (awaited, event) {
        (Awaited::SnapshotStart(wanted, _), Event::SnapshotStarted(number))
        | (
            Awaited::SnapshotStart(wanted, _) | Awaited::SnapshotEnd(wanted),
            Event::SnapshotEnded(number, _),
        ) => wanted <= number,
        _ => false,
    };
    end_all(state, is_over, |awaited, reply| match (awaited, event) {
        (_, Event::SnapshotEnded(_, Err(error))) => reply.error(format!("ERR {error}")),
        (Awaited::SnapshotStart(_, status), _) => reply.status(status),
        _ => reply.ok(),
    });
}

/// Answers those who sent `CONFIG SET appendonly yes`.
pub fn end_log_waits(state: &mut State, attempt: u64, error: Option<&CommandError>) {
    let is_over = |awaited: &Awaited| matches!(awaited, Awaited::LogTurnedOn(it) if *it == attempt);
    end_all(state, is_over, |_, reply| match error {
        Some(error) => reply.error(error.text()),
        None => reply.ok(),
    });
}

/// Tells those who sent SHUTDOWN that the server goes on.
pub fn fail_shutdown_waits(state: &mut State) {
    let is_over = |awaited: &Awaited| matches!(awaited, Awaited::Shutdown);
    end_all(state, is_over, |_, reply| reply.error("ERR Errors trying to SHUTDOWN. Check logs."));
}

fn end_all(
    state: &mut State,
    is_over: impl Fn(&Awaited) -> bool,
    write: impl Fn(&Awaited, &mut Reply),
) {
    let waits = &mut state.clients.waits;
    for client in waits.find(is_over) {
        waits
            .remove(client, &mut state.data.tx.observed)
            .into_iter()
            .for_each(|waiter| waiter.answer(&write));
    }
}
