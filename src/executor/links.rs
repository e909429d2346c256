//! What the replication links ask of the executor, where that takes more than `Replication` itself.

use std::time::Duration;
use std::{fmt, io};

use super::admit::Origin;
use super::after_unit::after_unit;
use super::engine::Executor;
use super::log_failure::settle_log;
use super::replay::{Recovery, replay};
use super::state::State;
use super::{member_data, waits};
use crate::clients::Handshake;
use crate::commit::{CommitNumber, UnitEnd};
use crate::durability::foreign::{Piece, Splitter, in_db};
use crate::durability::rdb::{Loaded, Version};
use crate::durability::{RecoveryTarget, SpoolReader};
use crate::group::parse_confirmation;
use crate::replication::{LinkError, Primary, StreamPoint};
use crate::resp::{Parsed, RequestLimits, RequestParser};
use crate::store::{Prefetch, Tx};

/// While a primary's stream is applied, clients are served again after this long.
pub(super) const BATCH_TIME: Duration = Duration::from_millis(1);
/// The keys in this much of the stream are prefetched together.
const PREFETCH_BYTES: usize = 4 << 10;

/// A snapshot that has begun for a replica.
pub struct FullSync {
    pub start: StreamPoint,
    /// The latest commit that it holds.
    pub commit: CommitNumber,
    pub snapshot: SpoolReader,
}

/// What one batch of a primary's stream came to.
#[derive(Default)]
pub struct Applied {
    pub len: usize,
    /// The batch ended for lack of time, not of input.
    pub has_more: bool,
    pub wants_acknowledgement: bool,
    /// The offset that a group's primary has last said to be confirmed.
    pub confirmed: Option<u64>,
}

/// Serving a replica.
impl Executor {
    /// `None` means that another snapshot is under way.
    pub fn start_full_sync(
        &mut self,
        client: u64,
        handshake: &Handshake,
    ) -> io::Result<Option<FullSync>> {
        let State { replication, durability, data, config, shared, .. } = &mut self.state;
        if !replication.is_current() || !replication.downstream.has_replica(client) {
            return Err(io::Error::other("this server is out of step with its own primary"));
        }
        let start = replication.downstream.stream_end();
        let snapshot = match handshake.only_functions {
            Some(with_functions) => Some(durability.snapshot_without_keys(data, with_functions)),
            None => durability.snapshot_for_replica(
                data,
                &[("repl-stream-db", start.db.to_string())],
                Version::for_replica(handshake.valkey_major_version),
                config,
            ),
        };
        let Some(snapshot) = snapshot.transpose()? else { return Ok(None) };
        if !handshake.is_snapshot_only {
            replication.downstream.start_transfer(client);
        }
        Ok(Some(FullSync { start, commit: shared.watermark.committed(), snapshot }))
    }

    /// Notes a sign of life from a replica, and any offsets that it has acknowledged.
    pub fn hear_replica(&mut self, client: u64, acknowledged: Option<u64>, synced: Option<u64>) {
        let state = &mut self.state;
        state.replication.downstream.hear_replica(client, acknowledged, synced);
        state.replication.recount_replicas(&state.config);
        if state.replication.failover.is_some() {
            state.replication.attention.notify_one();
        }
        waits::end_replica_waits(state, None);
    }

    /// Notes whether a replica wants each unit's keyspace events.
    pub fn hear_wish_for_events(&mut self, client: u64, is_wanted: bool) {
        let downstream = &mut self.state.replication.downstream;
        if is_wanted || downstream.is_asked_for_events {
            downstream.note_wish_for_events(client, is_wanted);
            self.state.choose_events();
        }
    }

    /// Whether a replica has yet to acknowledge a write. If so, asks it to.
    pub fn hurry_lagging_replicas(&mut self) -> bool {
        let is_lagging = self.state.replication.has_lagging_replica();
        if is_lagging {
            self.state.replication.ask_for_acknowledgements(&self.state.config);
        }
        is_lagging
    }
}

/// Following a primary.
impl Executor {
    /// Fails while the disk takes no writes, since nothing that the primary sends could be stored.
    pub fn check_storage(&self) -> Result<(), LinkError> {
        let writable = self.state.durability.check_writable(&self.state.config);
        writable
            .map_err(|refusal| LinkError::Broken(String::from_utf8_lossy(refusal.text()).into()))
    }

    /// How much of the stream has been applied, and the commit that it ends with.
    pub fn applied_so_far(&mut self, primary: &Primary) -> Result<(u64, CommitNumber), LinkError> {
        self.check_storage()?;
        Ok((
            self.state.replication.stream_offset(primary)?,
            self.state.shared.watermark.committed(),
        ))
    }

    /// Whether the data of a full sync is not on disk yet, though the settings promise that.
    pub fn is_saving_full_sync(&self) -> bool {
        self.state.durability.is_replacing_data()
    }

    /// Puts the data of a full sync in place of all that is here. An error leaves the old data.
    pub fn adopt_snapshot(
        &mut self,
        primary: &Primary,
        start: StreamPoint,
        keys: Tx,
        rest: &Loaded,
    ) -> Result<(), LinkError> {
        self.state.replication.note_heard(primary)?;
        self.check_storage()?;
        settle_log(self);
        self.state.durability.cancel_snapshot(&mut self.state.data.tx);
        let installed = Recovery(self).install(keys, rest);
        installed.map_err(|error| LinkError::Unsupported(format!("in its snapshot, {error}")))?;
        let state = &mut self.state;
        let synced = state.replication.note_synced(primary, start);
        member_data::note_data_replaced(state);
        state.durability.save_replaced_data();
        synced?;
        after_unit(self);
        Ok(())
    }

    /// Applies the whole units at the start of `input`, for a short while.
    pub fn apply_stream(
        &mut self,
        primary: &Primary,
        splitter: &mut Splitter,
        input: &[u8],
    ) -> Result<Applied, LinkError> {
        self.state.replication.note_heard(primary)?;
        let deadline = self.state.timer.read() + BATCH_TIME.as_nanos() as u64;
        let (mut applied, mut args, mut space) = (Applied::default(), Vec::new(), Vec::new());
        let mut prefetched = 0;
        while !applied.has_more {
            if applied.len >= prefetched {
                prefetched = applied.len + self.prefetch_keys(splitter.db(), &input[applied.len..]);
            }
            let (rest, (offset, _)) = (&input[applied.len..], self.applied_so_far(primary)?);
            let next =
                splitter.next(rest, &mut args).map_err(|error| unsupported(offset, error))?;
            let Some((piece, len)) = next else { break };
            match piece {
                Piece::Unit { db, commands } => {
                    let end = UnitEnd { offset: offset + len as u64, db: splitter.db() };
                    self.apply_unit(in_db(db, commands, &mut space), end)?;
                }
                Piece::AckRequest => applied.wants_acknowledgement = true,
                // It is no part of the stream, so it takes up no offset.
                Piece::Other if primary.ticket.is_some() && rest[0] == b'#' => {
                    applied.confirmed = parse_confirmation(&rest[..len]);
                    applied.len += len;
                    continue;
                }
                Piece::Other => {}
            }
            let state = &mut self.state;
            state.replication.downstream.relay(&rest[..len], splitter.db(), &state.config);
            applied.len += len;
            applied.has_more = state.timer.latest() > deadline;
        }
        Ok(applied)
    }

    /// Has the processor fetch the keys of the next commands side by side, and says how many bytes
    /// of `input` that covers. Nearly every effect has its key first, and a wrong guess does no harm.
    fn prefetch_keys(&self, db: usize, input: &[u8]) -> usize {
        let (tx, window) = (&self.state.data.tx, &input[..input.len().min(PREFETCH_BYTES)]);
        if db >= tx.dbs().len() || !tx.is_worth_prefetching(db) {
            return input.len();
        }
        let (mut keys, mut args, mut len) = (Prefetch::default(), Vec::with_capacity(16), 0);
        while let Ok(Parsed::Request(request_len)) =
            RequestParser::default().parse(&window[len..], RequestLimits::NONE, &mut args)
        {
            args.get(1).inspect(|key| keys.add(key, &[]));
            args.clear();
            len += request_len;
        }
        tx.load_ahead(db, &keys);
        len
    }

    /// Runs one unit of the primary's. The caller then moves the stream on to `end`.
    #[inline]
    pub(super) fn apply_unit(&mut self, effects: &[u8], end: UnitEnd) -> Result<(), LinkError> {
        self.state.replication.applying = Some(end);
        let outcome = replay(self, Origin::Primary, effects);
        self.state.replication.applying = None;
        self.check_storage()?;
        let offset = || self.state.replication.downstream.stream_end().offset;
        outcome.map_err(|error| unsupported(offset(), error))?;
        after_unit(self);
        Ok(())
    }
}

fn unsupported(offset: u64, error: impl fmt::Display) -> LinkError {
    LinkError::Unsupported(format!("at offset {offset} of its stream: {error}"))
}
