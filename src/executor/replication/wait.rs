//! WAIT and WAITAOF: clients that wait for replicas to acknowledge what has been written.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Replication;
use crate::commands::{Args, CommandError, CommandResult};
use crate::executor::{Peer, Session, State};
use crate::resp::Reply;
use crate::resp::number::parse_int;

#[derive(Clone, Copy)]
pub struct Wanted {
    pub replicas: usize,
    /// `Some` for WAITAOF, which counts the replicas that have synced their logs.
    pub is_synced_here: Option<bool>,
}

pub(super) struct Waiter {
    peer: Arc<Peer>,
    offset: u64,
    wanted: Wanted,
}

impl Replication {
    fn count(&self, waiter: &Waiter) -> usize {
        let reached = self.replicas.values().map(|replica| match waiter.wanted.is_synced_here {
            Some(_) => replica.synced,
            None => replica.acknowledged,
        });
        reached.filter(|reached| *reached >= Some(waiter.offset)).count()
    }

    fn is_met(&self, waiter: &Waiter) -> bool {
        self.count(waiter) >= waiter.wanted.replicas
    }

    fn answer(&self, waiter: &Waiter, reply: &mut Reply) {
        if let Some(is_synced_here) = waiter.wanted.is_synced_here {
            reply.array(2);
            reply.flag(is_synced_here);
        }
        reply.count(self.count(waiter));
    }
}

pub(super) fn wait(
    state: &mut State,
    session: &mut Session,
    args: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    if state.replication.is_replica() {
        return Err(CommandError::Fixed(
            "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a replica is configured to be writable (which is not the default) writes to replicas are just local and are not propagated.",
        ));
    }
    let wanted = Wanted { replicas: args.int(1)?.max(0) as usize, is_synced_here: None };
    state.wait_for_replicas(session, wanted, deadline(args[2], state.tx.now())?, reply);
    Ok(())
}

pub fn deadline(timeout: &[u8], now: i64) -> CommandResult<Option<Instant>> {
    match parse_int(timeout) {
        None => Err(CommandError::Fixed("ERR timeout is not an integer or out of range")),
        Some(..0) => Err(CommandError::Fixed("ERR timeout is negative")),
        Some(0) => Ok(None),
        Some(millis) if millis.checked_add(now).is_none() => {
            Err(CommandError::Fixed("ERR timeout is out of range"))
        }
        Some(millis) => Ok(Instant::now().checked_add(Duration::from_millis(millis as u64))),
    }
}

impl State {
    /// Answers now, or blocks the client until the replicas have all that has been written.
    pub(in crate::executor) fn wait_for_replicas(
        &mut self,
        session: &mut Session,
        wanted: Wanted,
        deadline: Option<Instant>,
        reply: &mut Reply,
    ) {
        let replication = &mut self.replication;
        let waiter = Waiter { peer: session.peer.clone(), offset: replication.written, wanted };
        // Within EXEC or a script, the request that the client sent is another.
        if replication.is_met(&waiter) || !session.last_command.starts_with("wait") {
            return replication.answer(&waiter, reply);
        }
        replication.waiters.insert(session.peer.id, waiter);
        session.blocked = Some(deadline);
        self.ask_for_acknowledgements();
    }

    /// Whether a replica that follows the stream has yet to acknowledge a write. If so, asks it to.
    pub fn hurry_lagging_replicas(&mut self) -> bool {
        let replication = &self.replication;
        let written =
            if replication.is_replica() { replication.history.offset } else { replication.written };
        let mut following = replication.replicas.values().filter(|replica| replica.is_following());
        let is_lagging = following.any(|replica| replica.acknowledged.unwrap_or(0) < written);
        if is_lagging {
            self.ask_for_acknowledgements();
        }
        is_lagging
    }

    fn ask_for_acknowledgements(&mut self) {
        let replication = &self.replication;
        if replication.is_feeding && replication.asked <= replication.written {
            self.signal_replicas(&["REPLCONF", "GETACK", "*"]);
            self.replication.asked = self.replication.history.offset;
        }
    }

    /// Answers those whose replicas have caught up.
    pub(super) fn answer_waits(&mut self) {
        let replication = &self.replication;
        let is_met = |waiter: &&Waiter| replication.is_met(waiter);
        let met: Vec<_> =
            replication.waiters.values().filter(is_met).map(|met| met.peer.id).collect();
        met.into_iter().for_each(|client| _ = self.end_wait(client, None));
    }

    pub(super) fn fail_waits(&mut self, error: &CommandError) {
        while let Some((&client, _)) = self.replication.waiters.first_key_value() {
            self.end_wait(client, Some(error));
        }
    }

    /// Answers a WAIT with `error`, or with the count so far. False if the client is not in one.
    pub(in crate::executor) fn end_wait(
        &mut self,
        client: u64,
        error: Option<&CommandError>,
    ) -> bool {
        let Some(waiter) = self.replication.waiters.remove(&client) else { return false };
        let mut reply = Reply::default();
        match error {
            Some(error) => reply.error(error.text()),
            None => self.replication.answer(&waiter, &mut reply),
        }
        waiter.peer.unblock(reply.bytes());
        true
    }
}
