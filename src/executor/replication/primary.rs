//! The side that sends the stream. A replica has it too, for replicas of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{Handshake, SyncRequest};
use crate::executor::{Peer, State};
use crate::resp::write_request;

const SELECT_START: &[u8] = b"*2\r\n$6\r\nSELECT\r\n";
const SELECT_FIRST_DB: &[u8] = b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n";
const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";

pub(super) struct Replica {
    pub peer: Arc<Peer>,
    pub ip: String,
    pub port: u16,
    /// The offset up to which its connection has taken the stream. `None` until its snapshot starts.
    pub taken: Option<u64>,
    /// It has all of its snapshot, or needed none.
    pub is_online: bool,
    /// A client of SYNC never does.
    acknowledges: bool,
    pub acknowledged: Option<u64>,
    /// The offset up to which it says that its log is synced.
    pub synced: Option<u64>,
    pub heard_at: Instant,
    over_soft_limit_since: Option<Instant>,
    wake: Arc<Notify>,
}

/// Where a replica joins the stream.
pub struct Start {
    pub id: String,
    pub offset: u64,
    pub db: usize,
}

impl State {
    /// Takes on a replica. `wake` tells it of more in the stream. It gets the start only if it
    /// can resume; otherwise it needs [`Self::start_full_sync`].
    pub fn add_replica(
        &mut self,
        peer: &Arc<Peer>,
        handshake: &Handshake,
        wake: Arc<Notify>,
    ) -> Option<Start> {
        let (history, counts) = (&self.replication.history, &mut self.stats.syncs);
        let taken = match &handshake.request {
            Some(SyncRequest::Resume { id, offset }) if history.continues(id, *offset) => {
                counts.partial += 1;
                Some(*offset)
            }
            request => {
                counts.full += 1;
                counts.refused_partial +=
                    u64::from(matches!(request, Some(SyncRequest::Resume { .. })));
                None
            }
        };
        let remote = peer.endpoints.remote.rsplit_once(':').map_or("", |(ip, _)| ip);
        let replica = Replica {
            peer: peer.clone(),
            ip: handshake.ip.clone().unwrap_or_else(|| remote.trim_matches(['[', ']']).into()),
            port: handshake.port,
            taken,
            is_online: taken.is_some(),
            acknowledges: handshake.request != Some(SyncRequest::Legacy),
            acknowledged: None,
            synced: None,
            heard_at: Instant::now(),
            over_soft_limit_since: None,
            wake,
        };
        self.replication.replicas.insert(peer.id, replica);
        taken.map(|offset| Start { offset, ..self.stream_end() })
    }

    /// Where the stream is now, which is what a snapshot taken now would hold.
    pub fn stream_end(&self) -> Start {
        let history = &self.replication.history;
        Start { id: history.id.clone(), offset: history.offset, db: history.db }
    }

    /// Notes that the replica's snapshot has just begun. False if it may no longer have one.
    pub fn start_full_sync(&mut self, client: u64, wants_stream: bool) -> bool {
        let can_serve = self.can_serve_replicas();
        let replication = &mut self.replication;
        let Some(replica) = replication.replicas.get_mut(&client).filter(|_| can_serve) else {
            return false;
        };
        if wants_stream {
            replica.taken = Some(replication.history.offset);
            (replication.history.is_recorded, replication.must_select) = (true, true);
            self.settle_role();
        }
        true
    }

    /// Notes that the replica has been sent all of its snapshot.
    pub fn finish_full_sync(&mut self, client: u64) {
        if let Some(replica) = self.replication.replicas.get_mut(&client) {
            (replica.is_online, replica.heard_at) = (true, Instant::now());
        }
    }

    /// Moves about `most` bytes that the replica lacks into `out`. If there are none, it will be
    /// woken. False means that it has been dropped.
    pub fn take_stream(&mut self, client: u64, most: usize, out: &mut Vec<u8>) -> bool {
        let replication = &mut self.replication;
        let replica = replication.replicas.get_mut(&client);
        let Some(taken) = replica.and_then(|replica| replica.taken.as_mut()) else { return false };
        out.clear();
        replication.history.read(*taken, most, out);
        *taken += out.len() as u64;
        replication.has_sleepers |= *taken == replication.history.offset;
        true
    }

    /// Notes a sign of life from a replica, and any offsets that it has acknowledged.
    pub fn hear_replica(&mut self, client: u64, acknowledged: Option<u64>, synced: Option<u64>) {
        let Some(replica) = self.replication.replicas.get_mut(&client) else { return };
        let was_good = replica.is_good(self.config.min_replicas_max_lag);
        replica.heard_at = Instant::now();
        replica.acknowledged = replica.acknowledged.max(acknowledged);
        replica.synced = replica.synced.max(synced);
        if !was_good {
            self.settle_role();
        }
        self.answer_waits();
    }

    /// Forgets a client that has gone.
    pub(in crate::executor) fn leave_replication(&mut self, client: u64) {
        self.replication.waiters.remove(&client);
        if self.replication.replicas.remove(&client).is_some() {
            self.settle_role();
        }
    }

    /// Puts the unit that is being committed into the stream, with the messages that it published.
    pub(in crate::executor) fn feed_replicas(&mut self) {
        let (effects, replication) = (self.tx.effects(), &mut self.replication);
        let messages = self.pubsub.held_for_replicas();
        let count = effects.commands() + messages.clone().count();
        if count == 0 {
            return;
        }
        let history = &mut replication.history;
        let mut has_grown = false;
        if !effects.is_empty() {
            let is_elsewhere = std::mem::take(&mut replication.must_select) || history.db != 0;
            if is_elsewhere && !effects.bytes().starts_with(SELECT_START) {
                has_grown |= history.append(SELECT_FIRST_DB);
            }
            history.db = effects.last_db();
        }
        let (open, close) = if count > 1 { (MULTI, EXEC) } else { (&[][..], &[][..]) };
        for part in [open, effects.bytes()].into_iter().chain(messages).chain([close]) {
            has_grown |= history.append(part);
        }
        replication.written = history.offset;
        self.note_append(has_grown);
    }

    /// Puts a command that changes nothing into the stream.
    pub(super) fn signal_replicas(&mut self, args: &[&str]) {
        let mut request = Vec::new();
        write_request(&mut request, args);
        let has_grown = self.replication.history.append(&request);
        self.note_append(has_grown);
    }

    #[inline]
    pub(super) fn note_append(&mut self, has_grown: bool) {
        if std::mem::take(&mut self.replication.has_sleepers) {
            self.replication.replicas.values().for_each(|replica| replica.wake.notify_one());
        }
        if has_grown {
            self.bound_history();
        }
    }

    /// Drops the replicas that are too far behind, and then the bytes that nobody needs.
    fn bound_history(&mut self) {
        let limit = self.config.client_output_buffer_limit.replica;
        let (backlog, replication) = (self.config.repl_backlog_size as u64, &mut self.replication);
        let end = replication.history.offset;
        replication.replicas.retain(|_, replica| {
            let behind = replica.taken.map_or(0, |taken| end - taken);
            // What the backlog holds anyway costs nothing.
            let charged = if behind > backlog { behind as usize } else { 0 };
            let is_over = limit.is_passed(charged, &mut replica.over_soft_limit_since);
            if is_over {
                replica.close(&format!(
                    "it is {behind} bytes behind, past client-output-buffer-limit"
                ));
            }
            !is_over
        });
        let needed = replication.replicas.values().filter_map(|replica| replica.taken);
        replication.history.trim(needed.fold(end.saturating_sub(backlog), u64::min));
    }

    /// The work that depends on time: pings, timeouts and `min-replicas-to-write`.
    pub(in crate::executor) fn tend_replicas(&mut self) {
        let timeout = Duration::from_secs(self.config.repl_timeout);
        let period = Duration::from_secs(self.config.repl_ping_replica_period);
        let replication = &mut self.replication;
        replication.replicas.retain(|_, replica| {
            let is_silent = replica.is_following() && replica.heard_at.elapsed() > timeout;
            if is_silent {
                replica.close("it has been silent for longer than repl-timeout");
            }
            !is_silent
        });
        if !replication.is_feeding || replication.replicas.is_empty() {
            replication.pinged_at = None;
        } else if replication.pinged_at.get_or_insert_with(Instant::now).elapsed() >= period {
            replication.pinged_at = Some(Instant::now());
            self.signal_replicas(&["PING"]);
        }
        self.bound_history();
        self.settle_role();
    }

    /// How many replicas count for `min-replicas-to-write`, if that is in force.
    pub(super) fn good_replicas(&self) -> Option<usize> {
        let max_lag = self.config.min_replicas_max_lag;
        let replicas = self.replication.replicas.values();
        (self.config.min_replicas_to_write > 0 && max_lag > 0)
            .then(|| replicas.filter(|replica| replica.is_good(max_lag)).count())
    }
}

impl Replica {
    /// Whether acknowledgements are to be expected.
    pub fn is_following(&self) -> bool {
        self.is_online && self.acknowledges
    }

    fn is_good(&self, max_lag: u64) -> bool {
        self.acknowledged.is_some() && self.heard_at.elapsed().as_secs() <= max_lag
    }

    fn close(&self, reason: &str) {
        tracing::warn!("Dropping the replica at {}: {reason}", self.peer.endpoints.remote);
        self.peer.close();
    }
}
