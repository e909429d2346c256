//! Whether there is a log: off, starting, running or faulty.
//!
//! A log starts with a snapshot, which is taken while clients go on. From the snapshot's point in
//! time, units go to a provisional log that the manifest does not name. So a crash leaves the old
//! data whole until the snapshot is in place, and the snapshot with a prefix of the log after that.
//!
//! A full disk shows before a unit commits, so the unit is simply rolled back. A failed write or
//! sync shows later, when other units may depend on the lost ones, so the data is loaded again.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::backoff::Backoff;
use super::log::Log;
use super::tail::LogFile;
use super::writer::Cut;
use crate::clock::Clock;
use crate::commit::{Commit, CommitNumber, UnitEnd, Watermark};
use crate::config::AppendFsync;

/// Writes resume once the log has room for the refused unit, within these bounds.
const MIN_ROOM: usize = 4 << 10;
const MAX_ROOM: usize = 4 << 20;
const KEPT_UNIT_BYTES: usize = 64 << 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

struct LogFault {
    cause: String,
    remedy: Remedy,
}

#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    /// Writes resume once the disk has this many free bytes.
    Room(usize),
    /// Writes resume once a snapshot is saved and a new log has started.
    NewLog,
    /// The server is stopping.
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StartReason {
    /// `appendonly` was turned on. Until its caller is answered, writes are promised no more than
    /// without a log, so they do not wait. If the start fails, the log is off again.
    TurnedOn,
    /// The folder no longer matches memory, after a full sync or a failure. Writes are promised to
    /// be durable, so they wait. If the start fails, they are refused until another one works.
    Replacement,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StartPhase {
    NeedsSnapshot,
    Saving,
    /// The snapshot is in place. The start is complete once the log is synced up to this commit.
    Syncing(CommitNumber),
}

#[derive(Clone, Copy)]
pub struct LogStart {
    pub reason: StartReason,
    pub phase: StartPhase,
}

pub struct LogState {
    /// During a start, this is the provisional log, if there is one yet.
    pub current: Option<Log>,
    start: Option<LogStart>,
    fault: Option<LogFault>,
    /// Spaces out the attempts to remedy a fault.
    backoff: Backoff,
    watermark: Arc<Watermark>,
    /// Working space, in which a unit's end is put before its effects.
    unit: Vec<u8>,
}

impl LogState {
    pub fn new(watermark: Arc<Watermark>, clock: Clock) -> Self {
        let backoff = Backoff::new(SHORTEST_PAUSE..=LONGEST_PAUSE, clock);
        Self { current: None, start: None, fault: None, backoff, watermark, unit: Vec::new() }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.current.is_some() || self.start.is_some()
    }

    /// Whether the folder holds, or is about to hold, all that memory does.
    pub fn is_running(&self) -> bool {
        self.start.is_none() && self.will_sync()
    }

    /// Whether the commits so far are on their way to being synced.
    pub fn will_sync(&self) -> bool {
        self.is_on() && self.fault.as_ref().is_none_or(|it| matches!(it.remedy, Remedy::Room(_)))
    }

    /// Why the log takes no units just now.
    #[inline]
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_ref().map(|fault| &fault.cause[..])
    }

    /// Takes a unit that changed stored data. An error is the cause of the fault that keeps it out.
    #[inline]
    pub fn append(&mut self, commit: &Commit<'_>, end: Option<UnitEnd>) -> Result<(), &str> {
        let mut effects = commit.effects.bytes();
        if let Some(end) = end {
            self.unit.clear();
            self.unit.shrink_to(KEPT_UNIT_BYTES.max(2 * effects.len()));
            end.push(&mut self.unit);
            self.unit.extend_from_slice(effects);
            effects = &self.unit;
        }
        if let (Some(log), None) = (&mut self.current, &self.fault)
            && let Err(error) = log.append(commit.number, commit.time, effects)
        {
            self.note_no_room(effects.len(), &error);
        }
        if let Some(fault) = &self.fault {
            return Err(&fault.cause);
        }
        if self.acknowledges_early() {
            self.watermark.commit_unlogged(commit.number);
        } else if self.current.is_none() {
            // The coming snapshot will hold it.
            self.watermark.commit_logged(commit.number);
        }
        Ok(())
    }

    #[inline]
    fn acknowledges_early(&self) -> bool {
        self.start.is_some_and(|LogStart { reason, phase }| {
            reason == StartReason::TurnedOn && !matches!(phase, StartPhase::Syncing(_))
        })
    }

    /// Whether writers that do not wait for the log are too far ahead of it.
    #[inline]
    pub fn is_backlogged(&self) -> bool {
        self.acknowledges_early() && self.current.as_ref().is_some_and(Log::is_backlogged)
    }

    /// Syncs and closes a running log. A log in any other state is dropped, and the watermark does
    /// not rise for the commits that it has not made durable.
    pub fn close(&mut self) -> io::Result<()> {
        let is_running = self.is_running();
        self.current.take().filter(|_| is_running).map_or(Ok(()), Log::close)
    }

    /// A running log must have been synced.
    pub fn turn_off(&mut self) {
        let _ = self.close();
        if self.start.take().is_some() {
            self.watermark.stop_waiting_for_log();
        }
        self.clear_fault();
    }
}

/// Starting a log.
impl LogState {
    #[inline]
    pub fn start(&self) -> Option<LogStart> {
        self.start
    }

    pub fn phase(&self) -> Option<StartPhase> {
        self.start.map(|start| start.phase)
    }

    /// Gives the log that is replaced. No snapshot of an earlier start may be under way.
    pub fn begin_start(&mut self, reason: StartReason) -> Option<Log> {
        // The data as it is now gets a commit number of its own, which only the new log can sync.
        if self.watermark.released() < self.watermark.committed() {
            self.watermark.lose_unreleased(false);
        } else {
            self.watermark.commit_unlogged(self.watermark.committed() + 1);
        }
        // A full sync while the log is being turned on does not change what was promised.
        let reason = self.start.map_or(reason, |start| start.reason);
        self.start = Some(LogStart { reason, phase: StartPhase::NeedsSnapshot });
        self.current.take()
    }

    /// Whether a start needs a snapshot, and need not wait after a failed one.
    pub fn is_snapshot_due(&self) -> bool {
        self.phase() == Some(StartPhase::NeedsSnapshot)
            && (self.fault.is_none() || self.backoff.is_over())
    }

    pub fn note_snapshot_begun(&mut self) {
        self.set_phase(StartPhase::Saving);
    }

    /// Puts all later units in `file`. Call it at a snapshot's point in time.
    pub fn go_on_in(&mut self, file: LogFile, fsync: AppendFsync) -> io::Result<()> {
        match &mut self.current {
            Some(log) => log.switch(file)?,
            None => {
                self.current = Some(Log::start_provisional(file, fsync, self.watermark.clone())?)
            }
        }
        Ok(())
    }

    pub fn note_snapshot_cancelled(&mut self) {
        if self.phase() == Some(StartPhase::Saving) {
            self.current = None;
            self.set_phase(StartPhase::NeedsSnapshot);
            self.fault.take_if(|fault| matches!(fault.remedy, Remedy::Room(_)));
        }
    }

    pub fn note_snapshot_saved(&mut self) {
        if let (Some(StartPhase::Saving), Some(log)) = (self.phase(), &mut self.current) {
            log.confirm();
            self.set_phase(StartPhase::Syncing(self.watermark.committed()));
        }
    }

    /// True means that the start has just become complete.
    pub fn try_complete_start(&mut self) -> bool {
        let Some(StartPhase::Syncing(commit)) = self.phase() else { return false };
        if self.watermark.synced() < commit {
            return false;
        }
        self.start = None;
        if !self.will_sync() {
            self.clear_fault();
        }
        true
    }

    pub fn fail_start(&mut self, cause: &str) {
        if self.start.is_some_and(|start| start.reason == StartReason::TurnedOn) {
            self.turn_off();
        } else {
            self.backoff.note_failure();
            self.refuse_until_new_log(cause.into());
        }
    }

    fn refuse_until_new_log(&mut self, cause: String) {
        self.begin_start(StartReason::Replacement);
        self.fault = Some(LogFault { cause, remedy: Remedy::NewLog });
    }

    fn set_phase(&mut self, phase: StartPhase) {
        self.start.iter_mut().for_each(|start| start.phase = phase);
    }
}

/// Faults.
impl LogState {
    #[cold]
    fn note_no_room(&mut self, len: usize, error: &io::Error) {
        tracing::error!("Refusing writes, because the log cannot grow: {error}");
        let remedy = Remedy::Room(len.clamp(MIN_ROOM, MAX_ROOM));
        self.fault = Some(LogFault { cause: error.to_string(), remedy });
    }

    /// The cause of a failed write or sync that has not been dealt with yet.
    pub fn new_failure(&self) -> Option<String> {
        let is_stopping = self.fault.as_ref().is_some_and(|fault| fault.remedy == Remedy::None);
        let log = self.current.as_ref().filter(|_| !is_stopping)?;
        log.check().err().map(|error| error.to_string())
    }

    /// Takes writes again if a full disk has room now.
    pub fn look_for_room(&mut self) {
        if let (Some(log), Some(LogFault { remedy: Remedy::Room(len), .. })) =
            (&self.current, &self.fault)
            && self.backoff.is_over()
            && log.make_room(*len).is_ok()
        {
            self.clear_fault();
        }
    }

    /// Goes on after a failure, once memory agrees with what is left of the log.
    pub fn resume(&mut self, cut: &Cut, cause: String) {
        self.backoff.note_failure();
        match &mut self.current {
            Some(log) if cut.is_usable => {
                log.resume();
                self.fault = Some(LogFault { cause, remedy: Remedy::Room(MIN_ROOM) });
            }
            _ => self.refuse_until_new_log(cause),
        }
    }

    /// Leaves a failed log stopped for good.
    pub fn abandon(&mut self, cause: &str) {
        self.fault = Some(LogFault { cause: cause.into(), remedy: Remedy::None });
    }

    fn clear_fault(&mut self) {
        if self.fault.take().is_some() {
            tracing::info!("Taking writes again");
        }
    }
}
