//! The stream and the replicas that read it. A replica has this too, for replicas of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::history::{History, StreamPoint};
use crate::clients::{Client, Handshake, ReplicaWait, SyncRequest};
use crate::clock::Clock;
use crate::commit::{Commit, UnitEnd};
use crate::config::Config;
use crate::durability::history::FollowedStream;
use crate::group::MemberId;
use crate::resp::write_request;

const SELECT_START: &[u8] = b"*2\r\n$6\r\nSELECT\r\n";
const SELECT_FIRST_DB: &[u8] = b"*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n";
const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";

pub(super) struct Replica {
    client: Arc<Client>,
    pub ip: String,
    pub port: u16,
    member: Option<MemberId>,
    /// The offset up to which its connection has taken the stream. `None` until its transfer starts.
    pub taken: Option<u64>,
    /// It has all of its transfer, or needed none.
    pub is_online: bool,
    /// Whether the replica sends acknowledgements. One that connected with SYNC, not PSYNC, never
    /// does.
    acknowledges: bool,
    pub acknowledged: Option<u64>,
    /// The offset up to which it says that its log is synced.
    synced: Option<u64>,
    wants_events: bool,
    pub heard_at: Instant,
    over_soft_limit_since: Option<Instant>,
    wake: Arc<Notify>,
}

impl Replica {
    /// Whether acknowledgements are to be expected.
    fn is_following(&self) -> bool {
        self.is_online && self.acknowledges
    }

    fn close(&self, reason: &str) {
        tracing::warn!("Dropping the replica at {}: {reason}", self.client.endpoints.remote);
        self.client.close();
    }
}

/// The replicas that were sent a snapshot, that resumed, and that asked to resume in vain.
#[derive(Default)]
pub struct SyncCounts {
    pub full: u64,
    pub partial: u64,
    pub refused_partial: u64,
}

impl SyncCounts {
    pub fn count_full(&mut self, handshake: &Handshake) {
        self.full += 1;
        self.refused_partial +=
            u64::from(matches!(handshake.request, Some(SyncRequest::Resume { .. })));
    }
}

pub struct Downstream {
    pub(super) history: History,
    /// By client id.
    pub(super) replicas: BTreeMap<u64, Replica>,
    pub syncs: SyncCounts,
    /// It stays set while no replica is connected, so that one that resumes finds its events.
    pub is_asked_for_events: bool,
    /// The next unit says SELECT whatever its database, for a reader that cannot know it.
    must_select: bool,
    /// The offset after the latest unit, which WAIT waits for.
    written: u64,
    /// The offset after the latest request for acknowledgements.
    asked: u64,
    pinged_at: Option<Instant>,
    /// A replica's connection has sent all there is, and must be woken for more.
    has_sleepers: bool,
    clock: Clock,
}

/// What a replica's connection calls.
impl Downstream {
    /// Takes on a replica. `wake` tells it of more in the stream. It gets a starting point only if
    /// it can resume; otherwise it needs [`Self::start_transfer`].
    pub fn add_replica(
        &mut self,
        client: &Arc<Client>,
        handshake: &Handshake,
        wake: Arc<Notify>,
    ) -> Option<StreamPoint> {
        let taken = match &handshake.request {
            Some(SyncRequest::Resume { id, offset }) if self.history.continues(id, *offset) => {
                self.syncs.partial += 1;
                Some(*offset)
            }
            _ => None,
        };
        let member = handshake.ticket.map(|ticket| ticket.member);
        // After a partition, its old connection may not have failed yet.
        let old = self.replicas.extract_if(.., |_, it| member.is_some() && it.member == member);
        old.for_each(|(_, replica)| replica.client.close());
        let remote = client.endpoints.remote.rsplit_once(':').map_or("", |(ip, _)| ip);
        let replica = Replica {
            client: client.clone(),
            ip: handshake.ip.clone().unwrap_or_else(|| remote.trim_matches(['[', ']']).into()),
            port: handshake.port,
            member,
            taken,
            is_online: taken.is_some(),
            acknowledges: handshake.request != Some(SyncRequest::Legacy),
            acknowledged: None,
            synced: None,
            wants_events: false,
            heard_at: self.clock.instant(),
            over_soft_limit_since: None,
            wake,
        };
        self.replicas.insert(client.id, replica);
        taken.map(|offset| StreamPoint { offset, ..self.history.end() })
    }

    pub fn has_replica(&self, client: u64) -> bool {
        self.replicas.contains_key(&client)
    }

    pub fn has_replicas(&self) -> bool {
        !self.replicas.is_empty()
    }

    /// `None` means that no replica has this address.
    pub fn is_online_at(&self, (ip, port): &(String, u16)) -> Option<bool> {
        let there =
            self.replicas.values().filter(|it| it.ip.eq_ignore_ascii_case(ip) && it.port == *port);
        there.map(|replica| replica.is_online).max()
    }

    /// The offset up to which the replica has taken the stream, if that is all there is.
    pub fn taken_in_full(&self, client: u64) -> Option<u64> {
        self.replicas.get(&client)?.taken.filter(|taken| *taken == self.history.offset)
    }

    pub fn stream_end(&self) -> StreamPoint {
        self.history.end()
    }

    /// The memory that the stream takes.
    pub fn stream_bytes(&self) -> usize {
        self.history.memory_usage()
    }

    /// Oldest first, up to the current one.
    pub fn followed_streams(&self) -> Vec<FollowedStream> {
        let History { former, id, offset, .. } = &self.history;
        former.iter().cloned().chain([(id.clone(), *offset)]).collect()
    }

    /// Notes that the replica is being sent all up to now, as a snapshot or from the log. So it needs
    /// the stream from here on.
    pub fn start_transfer(&mut self, client: u64) {
        if let Some(replica) = self.replicas.get_mut(&client) {
            replica.taken = Some(self.history.offset);
            (self.history.is_recorded, self.must_select) = (true, true);
        }
    }

    pub fn finish_transfer(&mut self, client: u64) {
        if let Some(replica) = self.replicas.get_mut(&client) {
            (replica.is_online, replica.heard_at) = (true, self.clock.instant());
        }
    }

    /// Moves about `most` bytes that the replica lacks into `out`. If there are none, it will be
    /// woken. False means that it has been dropped.
    pub fn take_stream(&mut self, client: u64, most: usize, out: &mut Vec<u8>) -> bool {
        let replica = self.replicas.get_mut(&client);
        let Some(taken) = replica.and_then(|replica| replica.taken.as_mut()) else { return false };
        out.clear();
        self.history.read(*taken, most, out);
        *taken += out.len() as u64;
        self.has_sleepers |= *taken == self.history.offset;
        true
    }

    pub fn note_wish_for_events(&mut self, client: u64, is_wanted: bool) {
        self.replicas.entry(client).and_modify(|replica| replica.wants_events = is_wanted);
        self.is_asked_for_events = self.replicas.values().any(|replica| replica.wants_events);
    }

    /// Notes a sign of life from a replica, and any offsets that it has acknowledged.
    pub fn hear_replica(&mut self, client: u64, acknowledged: Option<u64>, synced: Option<u64>) {
        let Some(replica) = self.replicas.get_mut(&client) else { return };
        replica.heard_at = self.clock.instant();
        replica.acknowledged = replica.acknowledged.max(acknowledged);
        replica.synced = replica.synced.max(synced);
    }
}

/// Waiting for replicas.
impl Downstream {
    /// The offset after the latest unit.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// How many replicas have got as far as `wait` asks.
    pub fn count_reached(&self, wait: &ReplicaWait) -> usize {
        let reached = self.replicas.values().map(|replica| match wait.is_synced_here {
            Some(_) => replica.synced,
            None => replica.acknowledged,
        });
        reached.filter(|reached| *reached >= Some(wait.offset)).count()
    }

    /// Whether a replica that follows the stream has yet to acknowledge `offset`.
    pub(super) fn has_replica_before(&self, offset: u64) -> bool {
        let mut following = self.replicas.values().filter(|replica| replica.is_following());
        following.any(|replica| replica.acknowledged.unwrap_or(0) < offset)
    }

    /// How many replicas count for `min-replicas-to-write`, if that is in force.
    pub(super) fn good_replicas(&self, config: &Config) -> Option<usize> {
        let max_lag = config.min_replicas_max_lag;
        let is_good = |replica: &&Replica| {
            replica.acknowledged.is_some()
                && self.clock.since(replica.heard_at).as_secs() <= max_lag
        };
        (config.min_replicas_to_write > 0 && max_lag > 0)
            .then(|| self.replicas.values().filter(is_good).count())
    }

    pub(super) fn ask_for_acknowledgements(&mut self, config: &Config) {
        if self.asked <= self.written {
            self.signal(&["REPLCONF", "GETACK", "*"], config);
            self.asked = self.history.offset;
        }
    }
}

/// Writing the stream.
impl Downstream {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            history: History::default(),
            replicas: BTreeMap::new(),
            syncs: SyncCounts::default(),
            is_asked_for_events: false,
            must_select: false,
            written: 0,
            asked: 0,
            pinged_at: None,
            has_sleepers: false,
            clock,
        }
    }

    /// The commands that wrap a local unit in the stream: SELECT and MULTI before its effects, and
    /// EXEC after its effects and published messages. Each is empty if it is not needed.
    #[inline]
    fn framing(&self, commit: &Commit<'_>) -> [&'static [u8]; 3] {
        let effects = commit.effects;
        let selects = !effects.is_empty()
            && (self.must_select || self.history.db != 0)
            && !effects.bytes().starts_with(SELECT_START);
        let select = if selects { SELECT_FIRST_DB } else { &[] };
        let is_block = effects.commands() + commit.published.len() > 1;
        if is_block { [select, MULTI, EXEC] } else { [select, &[], &[]] }
    }

    /// Where [`Self::append_commit`] will leave the stream, for a unit that has effects.
    pub(super) fn end_after(&self, commit: &Commit<'_>) -> UnitEnd {
        let published = commit.published.iter().map(Vec::as_slice);
        let parts = self.framing(commit).into_iter().chain(published);
        let len = commit.effects.bytes().len() + parts.map(<[u8]>::len).sum::<usize>();
        UnitEnd { offset: self.history.offset + len as u64, db: commit.effects.last_db() }
    }

    /// Adds a unit of this server's own, with the messages that it published.
    pub(super) fn append_commit(&mut self, commit: &Commit<'_>, config: &Config) {
        let effects = commit.effects;
        if effects.commands() + commit.published.len() == 0 {
            return;
        }
        let ([select, open, close], history) = (self.framing(commit), &mut self.history);
        if !effects.is_empty() {
            (self.must_select, history.db) = (false, effects.last_db());
        }
        let (published, mut has_grown) = (commit.published.iter().map(Vec::as_slice), false);
        if !select.is_empty() {
            has_grown |= history.append(select);
        }
        for part in [open, effects.bytes()].into_iter().chain(published).chain([close]) {
            has_grown |= history.append(part);
        }
        self.written = history.offset;
        self.note_append(has_grown, config);
    }

    /// Moves on past a unit that came from the primary's log. No replica can follow that.
    pub fn skip_to(&mut self, end: UnitEnd) {
        self.history.skip_to(end);
        self.close_replicas();
    }

    /// Takes the stream's former ids from the log, after a start.
    pub fn remember_streams(&mut self, streams: Vec<FollowedStream>) {
        self.history.remember(streams);
    }

    /// Adds a piece of the primary's stream as it came. `db` is selected after it.
    #[inline]
    pub fn relay(&mut self, piece: &[u8], db: usize, config: &Config) {
        self.history.db = db;
        let has_grown = self.history.append(piece);
        self.note_append(has_grown, config);
    }

    /// Adds a command that changes nothing.
    pub fn signal(&mut self, args: &[&str], config: &Config) {
        let mut request = Vec::new();
        write_request(&mut request, args);
        self.relay(&request, self.history.db, config);
    }

    #[inline]
    fn note_append(&mut self, has_grown: bool, config: &Config) {
        if std::mem::take(&mut self.has_sleepers) {
            self.replicas.values().for_each(|replica| replica.wake.notify_one());
        }
        if has_grown {
            self.bound_history(config);
        }
    }

    /// Drops the replicas that are too far behind, and then the bytes that nobody needs.
    fn bound_history(&mut self, config: &Config) {
        let limit = config.client_output_buffer_limit.replica;
        let (backlog, end) = (config.backlog_size() as u64, self.history.offset);
        self.replicas.retain(|_, replica| {
            let behind = replica.taken.map_or(0, |taken| end - taken);
            // What the backlog holds anyway costs nothing.
            let charged = if behind > backlog { behind as usize } else { 0 };
            let is_over = limit.is_passed(charged, &mut replica.over_soft_limit_since, &self.clock);
            if is_over {
                replica.client.traffic.note_closed_for_output();
                replica.close(&format!(
                    "it is {behind} bytes behind, past client-output-buffer-limit"
                ));
            }
            !is_over
        });
        let needed = self.replicas.values().filter_map(|replica| replica.taken);
        self.history.trim(needed.fold(end.saturating_sub(backlog), u64::min));
    }

    /// Drops silent replicas, and pings the others if it `may_ping`.
    pub(super) fn tend(&mut self, may_ping: bool, config: &Config) {
        let timeout = Duration::from_secs(config.repl_timeout);
        let period = Duration::from_secs(config.repl_ping_replica_period);
        self.replicas.retain(|_, replica| {
            let is_silent = replica.is_following() && self.clock.since(replica.heard_at) > timeout;
            if is_silent {
                replica.close("it has been silent for longer than repl-timeout");
            }
            !is_silent
        });
        let now = self.clock.instant();
        if !may_ping || self.replicas.is_empty() {
            self.pinged_at = None;
        } else if now - *self.pinged_at.get_or_insert(now) >= period {
            self.pinged_at = Some(now);
            self.signal(&["PING"], config);
        }
        self.bound_history(config);
    }

    /// Goes on under another id. The replicas learn of it by connecting again.
    pub(super) fn rename(&mut self, id: String) {
        self.history.rename(id);
        (self.written, self.must_select) = (self.history.offset, true);
        self.close_replicas();
    }

    /// Starts another stream, which no replica can resume.
    pub(super) fn restart(&mut self, history: History) {
        (self.history, self.written, self.asked) = (history, 0, 0);
        self.close_replicas();
    }

    pub(super) fn close_replicas(&mut self) {
        std::mem::take(&mut self.replicas).into_values().for_each(|replica| replica.client.close());
    }
}
