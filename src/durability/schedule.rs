//! When a snapshot to the folder is due, and how the earlier ones went.

use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::recovery::Recovered;
use crate::clock::Clock;
use crate::config::Config;
use crate::dataset::ChangeCounts;

const SHORTEST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Which commands have asked for a snapshot. INFO and their errors tell the two apart.
#[derive(Clone, Copy, Default)]
pub struct SnapshotRequest {
    pub is_bgsave: bool,
    pub is_rewrite: bool,
}

pub struct Running {
    pub request: SnapshotRequest,
    pub started: Instant,
    /// The count of changes that it holds.
    pub changes: ChangeCounts,
}

pub struct Schedule {
    /// Asked for, and not started yet.
    pub queued: Option<SnapshotRequest>,
    pub running: Option<Running>,
    /// The number of the latest snapshot that was started. The first is 1.
    pub number: u64,
    pub failure: Option<String>,
    pub failures_in_a_row: u64,
    pub retry: Backoff,
    /// In seconds since the Unix epoch.
    pub saved_at: u64,
    /// The count of changes that the latest snapshot holds.
    pub saved_changes: ChangeCounts,
    pub saves: u64,
    /// How many keys the folder held at the start.
    pub loaded_keys: usize,
    pub last_duration: Option<Duration>,
    pub snapshot_size: u64,
    /// The length of the log files between the snapshot and the current file.
    pub earlier_logs_size: u64,
    clock: Clock,
}

impl Schedule {
    pub fn new(clock: Clock) -> Self {
        Self {
            queued: None,
            running: None,
            number: 0,
            failure: None,
            failures_in_a_row: 0,
            retry: Backoff::new(SHORTEST_RETRY..=LONGEST_RETRY, clock.clone()),
            saved_at: clock.now_seconds(),
            saved_changes: ChangeCounts::default(),
            saves: 0,
            loaded_keys: 0,
            last_duration: None,
            snapshot_size: 0,
            earlier_logs_size: 0,
            clock,
        }
    }

    /// `changes` counts the logged units that recovery has just replayed.
    pub fn note_recovery(&mut self, recovered: &Recovered, changes: ChangeCounts) {
        self.snapshot_size = recovered.snapshot_size;
        self.earlier_logs_size = recovered.earlier_logs_size;
        self.saved_changes =
            changes.less(ChangeCounts { counted: recovered.units, all: recovered.units });
    }

    /// Whether a `save` rule is met, or the log has grown enough to be compacted.
    pub fn is_due(
        &self,
        config: &Config,
        changes: ChangeCounts,
        log_file_size: Option<u64>,
    ) -> bool {
        let age = self.clock.now_seconds().saturating_sub(self.saved_at);
        let ChangeCounts { counted, all } = changes.less(self.saved_changes);
        // A script that was loaded must be saved too, though it does not count.
        let unsaved = counted.max(all.min(1));
        let rule_is_met = config.save.iter().any(|rule| age >= rule.0 && unsaved >= rule.1.max(1));
        let percentage = config.auto_aof_rewrite_percentage;
        let is_long = |size: u64| {
            self.snapshot_size + size > config.auto_aof_rewrite_min_size
                && size.saturating_mul(100) >= self.snapshot_size.saturating_mul(percentage)
        };
        let log_size = log_file_size.map(|size| size + self.earlier_logs_size);
        rule_is_met || percentage > 0 && unsaved > 0 && log_size.is_some_and(is_long)
    }

    pub fn note_start(&mut self) {
        let request = self.queued.take().unwrap_or_default();
        self.running = Some(Running {
            request,
            started: self.clock.instant(),
            changes: ChangeCounts::default(),
        });
        self.number += 1;
    }

    /// `log_file_size` is that of the file which the snapshot has just ended.
    pub fn note_point_in_time(&mut self, changes: ChangeCounts, log_file_size: u64) {
        self.running.iter_mut().for_each(|running| running.changes = changes);
        self.earlier_logs_size += log_file_size;
    }

    /// The running snapshot was cancelled. Queues a new one, so that its requesters still get a
    /// snapshot.
    pub fn note_cancelled(&mut self) {
        if self.running.take().is_some() {
            self.queued.get_or_insert_default();
        }
    }

    pub fn note_saved(&mut self, size: u64) {
        if let Some(running) = &self.running {
            self.saved_changes = running.changes;
            self.last_duration = Some(self.clock.since(running.started));
        }
        (self.snapshot_size, self.earlier_logs_size) = (size, 0);
        (self.saved_at, self.saves) = (self.clock.now_seconds(), self.saves + 1);
    }

    pub fn note_end(&mut self, failure: Option<String>) {
        if failure.is_some() {
            self.retry.note_failure();
        }
        self.failures_in_a_row = if failure.is_some() { self.failures_in_a_row + 1 } else { 0 };
        (self.running, self.failure) = (None, failure);
    }

    pub fn running_for(&self) -> Option<Duration> {
        self.running.as_ref().map(|running| self.clock.since(running.started))
    }
}
