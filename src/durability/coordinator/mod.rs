//! [`Durability`], which keeps the data folder in step with memory.
//!
//! It owns the log and the snapshots. It knows nothing of clients or replicas: it is handed commits
//! and the data, and gives back [`Event`]s.

mod saving;

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::DataError;
use super::folder::Folder;
use super::history::{History, LogEnd};
use super::log::{ClosedGroup, Log};
use super::log_state::{LogState, StartPhase, StartReason};
use super::recovery::{Recovered, RecoveryTarget};
use super::report;
use super::schedule::{Schedule, SnapshotRequest};
use super::snapshots::Snapshotter;
use super::writer::Cut;
use crate::clock::Clock;
use crate::commands::{CommandError, CommandResult};
use crate::commit::{Commit, StreamPosition, UnitEnd, Watermark};
use crate::config::Config;
use crate::dataset::{ChangeCounts, Dataset};
use crate::store::Tx;

pub const NO_FOLDER: &str = "this server has no data folder";

pub enum Event {
    /// These two have the number that [`Durability::request_snapshot`] gives.
    SnapshotStarted(u64),
    SnapshotEnded(u64, Result<(), String>),
    /// It has the number that [`Durability::turning_log_on`] gives. After an error the log is off.
    LogTurnedOn(u64, Result<(), String>),
}

/// Memory holds units that a failed log has lost. The caller must [`reload`](Self::reload) the
/// data and call [`Durability::resume_after`], before any other unit runs.
#[must_use]
pub struct LogLost {
    folder: Arc<Mutex<Folder>>,
    cut: Cut,
    cause: String,
}

impl LogLost {
    /// Loads all that was acknowledged into `target`, which is empty.
    pub fn reload(&self, target: &mut dyn RecoveryTarget) -> Result<Recovered, String> {
        let reloaded = self.folder.lock().reload(target, &self.cut);
        let recovered = reloaded.map_err(|error: DataError| error.to_string())?;
        match recovered.open_log {
            Some((number, scanned)) if (number, scanned.end) == (self.cut.number, self.cut.end) => {
                Ok(recovered)
            }
            _ => Err("the log no longer holds every acknowledged write".into()),
        }
    }
}

pub struct Durability {
    /// While a snapshot is being saved, its thread holds the lock.
    folder: Option<Arc<Mutex<Folder>>>,
    snapshot_name: String,
    history: Option<Arc<History>>,
    log: LogState,
    snapshotter: Snapshotter,
    schedule: Schedule,
    events: Vec<Event>,
    /// How often the log has been asked to turn on.
    times_turned_on: u64,
    /// The count of changes when a snapshot was saved in order to stop.
    final_changes: Option<ChangeCounts>,
    /// The server cannot go on, for this reason.
    fatal: Option<String>,
    watermark: Arc<Watermark>,
    clock: Clock,
}

/// Opening and closing.
impl Durability {
    pub fn new(watermark: Arc<Watermark>, clock: &Clock) -> Self {
        Self {
            folder: None,
            snapshot_name: String::new(),
            history: None,
            log: LogState::new(watermark.clone(), clock.clone()),
            snapshotter: Snapshotter::new(watermark.clone(), clock.clone()),
            schedule: Schedule::new(clock.clone()),
            events: Vec::new(),
            times_turned_on: 0,
            final_changes: None,
            fatal: None,
            watermark,
            clock: clock.clone(),
        }
    }

    /// Takes over the folder that `data` was just recovered from, and starts the log if the
    /// settings ask for one.
    pub fn open(
        &mut self,
        mut folder: Folder,
        recovered: &Recovered,
        data: &mut Dataset,
        config: &Config,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        if !config.writes_folder() {
            folder.unlock();
        }
        report::log_recovery(config, recovered, data.key_count(), folder.snapshot_name());
        self.schedule.loaded_keys = data.key_count();
        self.watermark.start_after(recovered.last_commit);
        self.history = Some(History::attach(&mut folder, config, &self.clock));
        let resumes = config.appendonly && !recovered.needs_snapshot;
        let file = resumes.then(|| folder.resume_log(recovered)).transpose()?;
        self.snapshot_name = folder.snapshot_name().into();
        self.folder = Some(Arc::new(Mutex::new(folder)));
        self.schedule.note_recovery(recovered, data.committed_changes());
        if let Some(file) = file {
            self.log.current = Some(Log::start(file, config.appendfsync, self.watermark.clone())?);
        } else if config.writes_folder() && recovered.needs_snapshot {
            if config.appendonly {
                self.log.begin_start(StartReason::Replacement);
            }
            self.save_now(data, config)?;
        }
        Ok(())
    }

    /// Takes on the `wanted` settings for the log, in a unit that has not written yet. An error
    /// leaves the old ones in force. Turning the log on only begins here: see [`Self::turning_log_on`].
    pub fn reconfigure(&mut self, wanted: &Config, tx: &mut Tx) -> Result<(), String> {
        if !wanted.appendonly && self.log.is_running() {
            self.sync_and_wait();
        }
        if self.fatal.is_some() {
            return Err("the server is stopping".into());
        } else if let Some(cause) = self.log.new_failure() {
            return Err(format!("the log has just failed: {cause}"));
        } else if wanted.appendonly && !self.has_log() {
            self.log.begin_start(StartReason::TurnedOn);
            self.times_turned_on += 1;
            self.request_snapshot(SnapshotRequest::default());
            return Ok(());
        } else if !wanted.appendonly && self.has_log() {
            self.cancel_snapshot(tx);
            self.announce_start(Err("it was turned off meanwhile".into()));
            self.log.turn_off();
            self.history.iter().for_each(|history| history.note_log_end());
        }
        if let Some(log) = &mut self.log.current {
            log.set_fsync(wanted.appendfsync);
        }
        tracing::info!("From now on, {}", report::promise(wanted));
        Ok(())
    }

    /// While the log is being turned on, the number of the [`Event::LogTurnedOn`] that will end that.
    pub fn turning_log_on(&self) -> Option<u64> {
        self.is_starting_for(StartReason::TurnedOn).then_some(self.times_turned_on)
    }

    /// Whether the folder still holds other data than memory does. Nothing is synced until that ends.
    pub fn is_replacing_data(&self) -> bool {
        self.is_starting_for(StartReason::Replacement)
    }

    /// Whether a new log is waiting for the snapshot that it follows.
    pub fn is_log_starting(&self) -> bool {
        self.log.start().is_some()
    }

    fn is_starting_for(&self, reason: StartReason) -> bool {
        self.log.start().is_some_and(|start| start.reason == reason)
    }

    /// With a log, begins to save data that has replaced all that the folder holds, as after a full
    /// sync. The old log must be synced, and any snapshot cancelled.
    pub fn save_replaced_data(&mut self) {
        if self.has_log() {
            self.history.iter().for_each(|history| history.note_log_end());
            let old = self.log.begin_start(StartReason::Replacement);
            self.start_snapshot(old);
        }
    }

    /// Takes a last snapshot, if one `is_wanted`. An error means that stopping now would lose data,
    /// or that the snapshot `is_required` and has failed.
    pub fn save_for_shutdown(
        &mut self,
        is_wanted: bool,
        is_required: bool,
        data: &mut Dataset,
        config: &Config,
    ) -> Result<(), String> {
        if let Some(fatal) = &self.fatal {
            return Err(fatal.clone());
        }
        // Until a new log has started, memory is the only copy of the data.
        let is_wanted = is_wanted || self.is_log_starting();
        if !is_wanted || self.final_changes == Some(data.committed_changes()) {
            return Ok(());
        }
        let is_logged = self.log.is_running();
        match self.save_now(data, config) {
            Ok(()) => self.final_changes = Some(data.committed_changes()),
            Err(_) if is_logged && !is_required => {
                tracing::warn!("The log holds all the data, but the snapshot is out of date");
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Closes the log, and unlocks the folder.
    pub fn close(&mut self, tx: &mut Tx) -> Result<(), String> {
        self.cancel_snapshot(tx);
        self.snapshotter.join_cancelled();
        let closed = self.log.close();
        self.history.iter().for_each(|history| history.close());
        self.folder = None;
        closed.map_err(|error| format!("cannot sync the log: {error}"))
    }
}

/// Taking commits.
impl Durability {
    #[inline]
    pub fn has_log(&self) -> bool {
        self.log.is_on()
    }

    /// Whether there is a log, and the commits so far are on their way to being synced.
    pub fn will_sync(&self) -> bool {
        self.log.will_sync()
    }

    /// Whether the disk is so far behind that a client which has just written must pause.
    #[inline]
    pub fn is_backlogged(&self) -> bool {
        self.log.is_backlogged()
    }

    #[inline]
    pub fn refuses_writes(&self, config: &Config) -> bool {
        self.log.fault().is_some() || self.blocking_snapshot_failure(config).is_some()
    }

    /// The error that every write gets while the disk cannot take it.
    #[inline]
    pub fn check_writable(&self, config: &Config) -> CommandResult {
        match (self.log.fault(), self.blocking_snapshot_failure(config)) {
            (Some(cause), _) => Err(refusal("log", cause)),
            (None, Some(cause)) => Err(refusal("snapshot", cause)),
            (None, None) => Ok(()),
        }
    }

    #[inline]
    fn blocking_snapshot_failure(&self, config: &Config) -> Option<&str> {
        let blocks =
            || !self.has_log() && !config.save.is_empty() && config.stop_writes_on_bgsave_error;
        self.schedule.failure.as_deref().filter(|_| blocks())
    }

    /// Takes a unit that changed stored data. After an error, the unit must be rolled back.
    #[inline]
    pub fn append(&mut self, commit: &Commit<'_>, end: Option<UnitEnd>) -> CommandResult {
        if !self.has_log() {
            self.watermark.commit_unlogged(commit.number);
        } else if !commit.effects.is_empty() {
            self.log.append(commit, end).map_err(|cause| refusal("log", cause))?;
        }
        Ok(())
    }

    /// Says which place in a replication stream the data stands at, if any. Call it between units,
    /// before ending a batch, closing a group or working on a snapshot.
    #[inline]
    pub fn set_stream_position(&mut self, position: Option<StreamPosition>) {
        if let (Some(log), Some(position)) = (&mut self.log.current, position) {
            log.set_stream_position(position);
        }
        self.snapshotter.position = position;
    }

    /// Adds a client's batch of units to the log's open group.
    #[inline]
    pub fn end_batch(&mut self) {
        if let Some(log) = &mut self.log.current {
            log.end_batch();
        }
    }

    /// Sends every unit so far on its way to the disk.
    pub fn close_group(&mut self) -> Option<ClosedGroup> {
        self.log.current.as_mut().map(Log::close_group)
    }

    /// Has the batches that have ended synced soon, whatever `appendfsync` says.
    pub fn request_sync(&self) {
        self.log.current.iter().for_each(Log::request_sync);
    }

    /// Waits until every unit so far is synced, or the log has failed: see [`Self::check_log`].
    pub fn sync_and_wait(&mut self) {
        let _ = self.log.current.as_mut().map(Log::sync_and_wait);
    }

    /// Where the log's files end, right after [`Self::sync_and_wait`]. `None` means that the folder
    /// does not hold the data.
    pub fn log_end(&self) -> Option<LogEnd> {
        let is_in_folder = matches!(self.log.phase(), None | Some(StartPhase::Syncing(_)));
        let log = self.log.current.as_ref().filter(|_| is_in_folder)?;
        Some(LogEnd { file_number: log.number(), size: log.size() })
    }
}

/// Faults of the log.
impl Durability {
    /// Deals with a failed write or sync, or sees whether a full disk has room again.
    pub fn check_log(&mut self, tx: &mut Tx) -> Option<LogLost> {
        let Some(cause) = self.log.new_failure() else {
            self.log.look_for_room();
            return None;
        };
        if self.log.start().is_some() {
            self.fail_starting_log(tx, cause);
            return None;
        }
        tracing::error!("Refusing writes, because the log failed: {cause}");
        self.cancel_snapshot(tx);
        let cut = self.log.current.as_mut()?.cut_back();
        let lost = self.watermark.committed() - self.watermark.released();
        if lost == 0 {
            self.log.resume(&cut, cause);
            return None;
        }
        tracing::warn!("Loading the data again, to take back {lost} unacknowledged writes");
        Some(LogLost { folder: self.folder.clone()?, cut, cause })
    }

    fn fail_starting_log(&mut self, tx: &mut Tx, cause: String) {
        if self.log.phase() == Some(StartPhase::Saving) {
            self.snapshotter.cancel(tx);
            self.end_snapshot(Err(io::Error::other(format!("the new log failed: {cause}"))));
        } else {
            tracing::error!("The new log failed: {cause}");
            self.announce_start(Err(cause.clone()));
            self.log.fail_start(&cause);
        }
    }

    /// Tells those who wait for the log to turn on, if any.
    fn announce_start(&mut self, outcome: Result<(), String>) {
        self.events.extend(self.turning_log_on().map(|number| Event::LogTurnedOn(number, outcome)));
        self.watermark.attention.notify_one();
    }

    /// False means that the server must stop. Memory is then neither what it was nor what is
    /// stored, and the watermark stays where it is, so that nobody sees it.
    pub fn resume_after(
        &mut self,
        lost: LogLost,
        reloaded: Result<Recovered, String>,
        data: &Dataset,
    ) -> bool {
        match reloaded {
            Ok(recovered) => {
                self.schedule.note_recovery(&recovered, data.committed_changes());
                self.log.current.iter().for_each(|log| log.declare_lost(&lost.cut));
                self.log.resume(&lost.cut, lost.cause);
            }
            Err(error) => {
                let cause =
                    format!("the log failed, and the data could not be loaded again: {error}");
                self.log.abandon(&cause);
                self.fatal = Some(cause);
            }
        }
        self.fatal.is_none()
    }
}

#[cold]
fn refusal(what: &str, cause: &str) -> CommandError {
    CommandError::new(format!(
        "MISCONF Errors writing the {what} to disk: {cause}. Writes are refused until that works again."
    ))
}
