//! Starting, advancing and ending snapshots, and the start of the log that may follow one.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::{Durability, Event, NO_FOLDER};
use crate::config::Config;
use crate::dataset::Dataset;
use crate::durability::log::Log;
use crate::durability::log_state::StartPhase;
use crate::durability::rdb::{Checksum, Preamble, Version};
use crate::durability::report;
use crate::durability::saver::LogAfterSnapshot;
use crate::durability::schedule::SnapshotRequest;
use crate::durability::snapshots::{POLL_PAUSE, Step};
use crate::durability::spool::{Spool, SpoolReader};
use crate::info::Info;
use crate::store::Tx;

const IDLE_PAUSE: Duration = Duration::from_millis(200);

impl Durability {
    /// Asks for a snapshot that starts after this moment, and gives its number.
    pub fn request_snapshot(&mut self, request: SnapshotRequest) -> u64 {
        let queued = self.schedule.queued.get_or_insert_default();
        queued.is_bgsave |= request.is_bgsave;
        queued.is_rewrite |= request.is_rewrite;
        self.watermark.attention.notify_one();
        self.schedule.number + 1
    }

    /// Who asked for the snapshot that is on its way to the folder.
    pub fn running_snapshot(&self) -> Option<SnapshotRequest> {
        self.schedule.running.as_ref().map(|running| running.request)
    }

    /// Whether a snapshot is under way, to the folder or to a replica.
    pub fn is_taking_snapshot(&self) -> bool {
        self.snapshotter.is_busy()
    }

    /// When the latest snapshot was saved, or the server started, in seconds since the Unix epoch.
    pub fn saved_at(&self) -> u64 {
        self.schedule.saved_at
    }

    /// Starts a snapshot of this very moment. `None` means that another is under way or comes first.
    /// It may hold units that the watermark has not released yet.
    pub fn snapshot_for_replica(
        &mut self,
        data: &mut Dataset,
        aux: &[(&str, String)],
        version: Version,
        config: &Config,
    ) -> Option<io::Result<SpoolReader>> {
        self.watermark.attention.notify_one();
        if self.snapshotter.is_busy()
            || self.schedule.queued.is_some()
            || self.log.start().is_some_and(|_| self.log.will_sync())
        {
            self.snapshotter.hurry();
            return None;
        }
        let folder = if config.writes_folder() { config.dir.clone() } else { std::env::temp_dir() };
        Some(self.snapshotter.start_to_replica(data, aux, version, folder))
    }

    /// What `redis-cli --functions-rdb` and `redis-cli --replica` ask for.
    pub fn snapshot_without_keys(
        &self,
        data: &Dataset,
        with_functions: bool,
    ) -> io::Result<SpoolReader> {
        let (mut file, mut checksum) = (Vec::new(), Checksum::default());
        let mut preamble = Preamble::start(&mut file, Version::Eleven);
        let libraries = data.catalog.libraries().filter(|_| with_functions);
        libraries.for_each(|library| preamble.library(library));
        checksum.update(&file);
        file.extend(checksum.trailer());
        // A spool takes its first part whole, whatever its size.
        let (_, mut writer, reader) = Spool::open(PathBuf::new());
        writer.write_all(&file).and_then(|()| writer.flush()).map(|()| reader)
    }

    /// Does one short step of work on snapshots, and says how long to pause before the next.
    pub fn tend_snapshots(&mut self, data: &mut Dataset, config: &Config) -> Duration {
        if self.fatal.is_none()
            && self.schedule.running.is_none()
            && self.wants_snapshot(data, config)
        {
            if self.snapshotter.is_busy() {
                self.snapshotter.hurry();
            } else {
                self.start_snapshot(None);
            }
        }
        self.advance_snapshot(data, config).unwrap_or(IDLE_PAUSE)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Stops any snapshot. Those who wait for it will get another.
    pub fn cancel_snapshot(&mut self, tx: &mut Tx) {
        self.snapshotter.cancel(tx);
        self.schedule.note_cancelled();
        self.log.note_snapshot_cancelled();
    }

    pub fn log_buffer_bytes(&self) -> usize {
        self.log.current.as_ref().map_or(0, Log::buffer_bytes)
    }

    pub fn info(&self, data: &Dataset, info: &mut Info) {
        report::info(&self.log, &self.schedule, data.committed_changes(), info);
        self.history.iter().for_each(|history| history.info(info));
    }

    fn wants_snapshot(&self, data: &Dataset, config: &Config) -> bool {
        match self.log.phase() {
            Some(StartPhase::Syncing(_)) => return false,
            _ if self.schedule.queued.is_some() => return true,
            Some(_) => return self.log.is_snapshot_due(),
            None => {}
        }
        let log_size = self.log.current.as_ref().map(Log::size);
        let is_due = self.schedule.is_due(config, data.committed_changes(), log_size);
        (is_due || self.blocking_snapshot_failure(config).is_some())
            && self.schedule.retry.is_over()
    }

    /// Saves a snapshot while every client waits, and completes any start of the log.
    pub fn save_now(&mut self, data: &mut Dataset, config: &Config) -> Result<(), String> {
        self.cancel_snapshot(&mut data.tx);
        self.wait_for_snapshot_and_log(data, config)?;
        self.start_snapshot(None);
        self.wait_for_snapshot_and_log(data, config)?;
        self.schedule.failure.clone().map_or(Ok(()), Err)
    }

    fn wait_for_snapshot_and_log(
        &mut self,
        data: &mut Dataset,
        config: &Config,
    ) -> Result<(), String> {
        // The events are handed out by the maintenance task.
        self.watermark.attention.notify_one();
        while let Some(pause) = self.advance_snapshot(data, config) {
            if let Some(cause) = self.log.start().and(self.log.new_failure()) {
                self.fail_starting_log(&mut data.tx, cause.clone());
                return Err(cause);
            }
            std::thread::sleep(pause / 8);
        }
        Ok(())
    }

    /// `old_log` is the one that a starting log replaces.
    pub(super) fn start_snapshot(&mut self, old_log: Option<Log>) {
        self.log.note_snapshot_begun();
        let log_after = match &self.log.current {
            _ if self.log.start().is_some() => LogAfterSnapshot::New(old_log.map(Box::new)),
            Some(log) => LogAfterSnapshot::Continued(log.number(), Box::new(log.syncer())),
            None => LogAfterSnapshot::Off,
        };
        self.schedule.note_start();
        let folder = self.folder.clone().ok_or_else(|| io::Error::other(NO_FOLDER));
        if let Err(error) =
            folder.and_then(|folder| self.snapshotter.start_to_folder(folder, log_after))
        {
            self.end_snapshot(Err(error));
        }
    }

    /// Gives the pause before the next step, or `None` if no snapshot or start of the log is under way.
    fn advance_snapshot(&mut self, data: &mut Dataset, config: &Config) -> Option<Duration> {
        self.history.iter().for_each(|history| history.set_limits(config));
        if let Some(StartPhase::Syncing(_)) = self.log.phase() {
            let turned_on = self.turning_log_on();
            if !self.log.try_complete_start() {
                return Some(POLL_PAUSE);
            } else if let Some(number) = turned_on {
                tracing::info!("From now on, {}", report::promise(config));
                self.events.push(Event::LogTurnedOn(number, Ok(())));
            }
        }
        let log_size = self.log.current.as_ref().map_or(0, Log::size);
        match self.snapshotter.step(data, |file| self.log.go_on_in(file, config.appendfsync)) {
            Step::Idle => return None,
            Step::Working(pause) => return Some(pause),
            Step::Started => {
                self.schedule.note_point_in_time(data.committed_changes(), log_size);
                self.events.push(Event::SnapshotStarted(self.schedule.number));
            }
            Step::Ended(outcome) => self.end_snapshot(outcome),
        }
        Some(Duration::ZERO)
    }

    pub(super) fn end_snapshot(&mut self, outcome: io::Result<u64>) {
        let outcome = outcome.map_err(|error| format!("cannot save a snapshot: {error}"));
        match &outcome {
            Ok(size) => {
                tracing::info!("Saved a snapshot of {size} bytes as {}", self.snapshot_name);
                self.schedule.note_saved(*size);
                self.log.note_snapshot_saved();
            }
            Err(error) => {
                tracing::error!("{error}");
                if self.log.phase() == Some(StartPhase::Saving) {
                    self.announce_start(Err(error.clone()));
                    self.log.fail_start(error);
                }
            }
        }
        self.schedule.note_end(outcome.clone().err());
        self.events.push(Event::SnapshotEnded(self.schedule.number, outcome.map(drop)));
    }
}
