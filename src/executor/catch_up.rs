//! The executor's part in a member's catching up from its primary's log.

use std::io;

use super::engine::Executor;
use super::links::BATCH_TIME;
use super::log_failure::settle_log;
use super::replay::Recovery;
use crate::config::Config;
use crate::durability::RecoveryTarget;
use crate::durability::history::{FollowedStream, LogEnd, StoredStream};
use crate::durability::rdb::Loaded;
use crate::replication::{LinkError, LoggedUnit, Primary, StreamPoint};
use crate::store::Tx;

/// The primary's data at the moment from which it keeps the stream for a member.
pub struct CatchUpGoal {
    pub end: StreamPoint,
    pub log_end: LogEnd,
    pub streams: Vec<FollowedStream>,
}

/// Why [`Executor::apply_logged_units`] has returned.
#[derive(PartialEq)]
pub enum CatchUpStep {
    NeedsInput,
    OutOfTime,
    Complete,
}

impl Executor {
    /// Syncs the log, so that its files can be read up to now. `None` means that the folder does not
    /// hold the data yet.
    pub fn synced_log_end(&mut self) -> Option<LogEnd> {
        settle_log(self);
        self.state.durability.log_end()
    }

    /// On the primary: starts to keep the stream for this member.
    pub fn start_catch_up(&mut self, client: u64) -> Option<CatchUpGoal> {
        let log_end = self.synced_log_end()?;
        let downstream = &mut self.state.replication.downstream;
        downstream.start_transfer(client);
        let (end, streams) = (downstream.stream_end(), downstream.followed_streams());
        Some(CatchUpGoal { end, log_end, streams })
    }

    /// On the member: applies the whole units at the start of `input` for a short while, and takes
    /// them off it.
    pub fn apply_logged_units(
        &mut self,
        primary: &Primary,
        input: &mut &[u8],
    ) -> Result<CatchUpStep, LinkError> {
        self.state.replication.note_heard(primary)?;
        let deadline = self.state.timer.read() + BATCH_TIME.as_nanos() as u64;
        while self.state.timer.latest() <= deadline {
            let (offset, _) = self.applied_so_far(primary)?;
            let Some(unit) = LoggedUnit::take(input)? else { return Ok(CatchUpStep::NeedsInput) };
            if unit.end.offset < offset {
                return Err(LinkError::Broken("the units from its log are out of order".into()));
            } else if !unit.is_last() {
                self.apply_unit(unit.effects, unit.end)?;
            }
            self.state.replication.downstream.skip_to(unit.end);
            if unit.is_last() {
                return Ok(CatchUpStep::Complete);
            }
        }
        Ok(CatchUpStep::OutOfTime)
    }
}

/// Builds a member's data again without the tail of its log: all before `own.from`, and then the
/// primary's `units`. It blocks, and leaves the running server alone, as loading a full sync does.
pub fn rebuild_without_tail(
    config: Config,
    own: &StoredStream,
    mut units: &[u8],
    is_wanted: &dyn Fn() -> bool,
) -> io::Result<(Tx, Loaded)> {
    let mut executor = Executor::offline(config);
    let mut target = Rebuild { recovery: Recovery(&mut executor), is_wanted };
    own.load(&mut target)?;
    while let Some(unit) = LoggedUnit::take(&mut units).map_err(io::Error::other)? {
        target.apply(unit.effects).map_err(io::Error::other)?;
    }
    let (data, mut rest) = (&mut executor.state.data, Loaded::default());
    rest.functions.extend(data.catalog.libraries().map(|library| library.source.to_vec()));
    rest.scripts.extend(data.catalog.stored_scripts().map(|script| script.source.to_vec()));
    Ok((std::mem::replace(&mut data.tx, Tx::new(1, 0)), rest))
}

/// Stops once nobody waits for it, so that it holds up neither a shutdown nor the next attempt.
struct Rebuild<'a> {
    recovery: Recovery<'a>,
    is_wanted: &'a dyn Fn() -> bool,
}

impl RecoveryTarget for Rebuild<'_> {
    fn databases(&self) -> usize {
        self.recovery.databases()
    }

    fn install(&mut self, keys: Tx, rest: &Loaded) -> Result<(), String> {
        self.recovery.install(keys, rest)
    }

    fn apply(&mut self, unit: &[u8]) -> Result<(), String> {
        if (self.is_wanted)() { self.recovery.apply(unit) } else { Err("it was given up".into()) }
    }

    fn tx(&self) -> &Tx {
        self.recovery.tx()
    }
}
