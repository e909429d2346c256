//! What follows a unit: blocked commands are tried again, turns pass on, and a new role takes effect.

use smallvec::SmallVec;

use super::admit::Origin;
use super::engine::Executor;
use super::state::State;
use super::turns;
use super::waits::interrupt;
use crate::clients::{Awaited, Session};
use crate::commands::{Args, CommandError};
use crate::replication::RoleChanged;
use crate::resp::Reply;
use crate::store::ObservedKey;

/// Does what the last unit has made due, before the next one runs.
#[inline]
pub fn after_unit(executor: &mut Executor) {
    let state = &executor.state;
    if state.clients.waits.has_ready_keys()
        | state.clients.turns.has_granted()
        | state.is_busy
        | state.has_new_role
    {
        run_deferred_work(executor);
    }
}

fn run_deferred_work(executor: &mut Executor) {
    while let Some(key) = executor.state.clients.waits.take_ready_key() {
        serve_key(executor, key);
    }
    let state = &mut executor.state;
    turns::wake_granted(state);
    if std::mem::take(&mut state.is_busy) {
        state.shared.scripts.set_busy(None);
    }
    if std::mem::take(&mut state.has_new_role)
        && state.replication.take_role(&state.config) == Some(RoleChanged::ToReplica)
    {
        const ROLE_CHANGED: CommandError = CommandError::Fixed(
            "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
        );
        let waiting: Vec<_> = state.clients.waits.all().map(|waiter| waiter.client.id).collect();
        waiting.into_iter().for_each(|client| _ = interrupt(state, client, Some(&ROLE_CHANGED)));
    }
}

/// Tries the commands that wait for `key`, in the order in which they came.
fn serve_key(executor: &mut Executor, key: ObservedKey) {
    let (mut place, mut reply) = Default::default();
    while let Some(next) =
        executor.state.clients.waits.next_to_retry(key, place, &executor.state.data.tx)
    {
        place = next;
        retry(executor, place.1, &mut reply);
    }
}

/// Runs a waiting command again, as a unit of its own.
fn retry(executor: &mut Executor, client: u64, reply: &mut Reply) {
    const HAS_LEFT: CommandError = CommandError::Fixed("ERR the client has gone");
    let Some(waiter) = executor.state.clients.waits.get(client) else { return };
    let Awaited::Keys(wait) = &waiter.awaited else { return };
    let (command, request) = (executor.table.by_id(waiter.command), wait.request.clone());
    let args: SmallVec<[&[u8]; 16]> = request.iter().flatten().collect();
    let mut session = Session::new(waiter.client.clone(), true);
    session.db = wait.db;
    session.tracking = executor.state.clients.tracking.options_of(client).cloned();
    session.no_touch = waiter.client.profile.lock().no_touch;
    reply.clear();
    reply.set_protocol(waiter.protocol);

    let (mut unit, mut has_left) = (executor.unit(&mut session, Origin::Retry), false);
    let ran = unit.run(reply, |unit, reply| {
        unit.execute(Some(command), Args(&args), reply);
        // What it took would be lost with the client.
        has_left = reply.size() > 0 && unit.session.client.is_leaving();
        if has_left { Err(HAS_LEFT) } else { Ok(()) }
    });
    match ran {
        Ok(()) if reply.size() == 0 => return,
        Ok(()) => {}
        Err(_) if has_left => unit.session.client.close(),
        Err(error) => unit.refuse(&error, reply),
    }
    let State { clients, data, .. } = &mut executor.state;
    if let Some(waiter) = clients.waits.remove(client, &mut data.tx.observed) {
        waiter.answer(|_, answer| answer.buffer().append(reply.buffer()));
    }
}
