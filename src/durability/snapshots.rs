//! Takes one snapshot at a time, in short steps between units.
//!
//! A snapshot is a state machine: see [`Phase`]. The executor's thread walks the data, and the
//! [`Saver`]'s thread writes the bytes to the folder or to a replica's [`Spool`].

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use super::folder::Folder;
use super::payload::STREAM_POSITION_FIELD;
use super::rdb::{self, Preamble, Version};
use super::recovery::{LAST_COMMIT_FIELD, NEXT_LOG_FIELD, TIME_FIELD};
use super::saver::{LogAfterSnapshot, Ready, Saver};
use super::spool::{Spool, SpoolReader};
use super::tail::LogFile;
use crate::clock::Clock;
use crate::commit::{StreamPosition, Watermark};
use crate::dataset::Dataset;
use crate::script::REDIS_VERSION;
use crate::store::Tx;

/// Clients are served again after this long. The clock is read after each slice.
const STEP: Duration = Duration::from_micros(400);
const SLICE_BYTES: usize = 32 << 10;
/// Bytes go to the saver in chunks of this size.
const CHUNK_BYTES: usize = 512 << 10;
/// With this much unwritten, the walk waits.
const WALK_BACKLOG_BYTES: usize = 2 << 20;
/// Writes make the store keep the old values that they replace. With this much of those, a replica
/// no longer sets the pace.
const HURRY_HELD_BYTES: usize = 16 << 20;
pub const POLL_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The saver is making the files.
    Preparing,
    /// The point in time is fixed, and the data is being encoded.
    Walking,
    /// The saver is writing the rest, and putting the file in place.
    Finishing,
}

struct Job {
    saver: Saver,
    phase: Phase,
    /// `Some` for a snapshot that goes to a replica.
    spool: Option<Arc<Spool>>,
}

/// The result of one step of a snapshot.
pub enum Step {
    /// No snapshot is under way.
    Idle,
    /// The next step is due after this pause.
    Working(Duration),
    /// The point in time of a snapshot to the folder has just been fixed.
    Started,
    /// A snapshot to the folder has ended, with this size.
    Ended(io::Result<u64>),
}

pub struct Snapshotter {
    job: Option<Job>,
    /// The threads of cancelled snapshots, which may still have the folder.
    cancelled: Vec<JoinHandle<io::Result<u64>>>,
    /// What a snapshot to the folder would record if it began now.
    pub position: Option<StreamPosition>,
    watermark: Arc<Watermark>,
    clock: Clock,
}

impl Snapshotter {
    pub fn new(watermark: Arc<Watermark>, clock: Clock) -> Self {
        Self { job: None, cancelled: Vec::new(), position: None, watermark, clock }
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        self.job.is_some()
    }

    pub fn start_to_folder(
        &mut self,
        folder: Arc<Mutex<Folder>>,
        log_after: LogAfterSnapshot,
    ) -> io::Result<()> {
        let saver = Saver::to_folder(folder, log_after, self.watermark.clone())?;
        self.job = Some(Job { saver, phase: Phase::Preparing, spool: None });
        Ok(())
    }

    /// Starts a snapshot of this very moment, with these extra fields.
    pub fn start_to_replica(
        &mut self,
        data: &mut Dataset,
        aux: &[(&str, String)],
        version: Version,
        spool_folder: PathBuf,
    ) -> io::Result<SpoolReader> {
        let (spool, writer, reader) = Spool::open(spool_folder);
        let saver = Saver::to_writer(Box::new(writer), self.watermark.clone())?;
        self.job = Some(Job { saver, phase: Phase::Preparing, spool: Some(spool) });
        self.begin_walk(data, aux, version);
        Ok(reader)
    }

    /// Keeps a slow replica from holding up the snapshot that is wanted next.
    pub fn hurry(&self) {
        self.job.iter().filter_map(|job| job.spool.as_ref()).for_each(|spool| spool.hurry());
    }

    pub fn cancel(&mut self, tx: &mut Tx) {
        let Some(job) = self.job.take() else { return };
        let thread = job.saver.cancel();
        self.cancelled.retain(|thread| !thread.is_finished());
        self.cancelled.extend(job.spool.is_none().then_some(thread));
        tx.end_snapshot();
    }

    /// Waits until no cancelled snapshot has the folder.
    pub fn join_cancelled(&mut self) {
        self.cancelled.drain(..).for_each(|thread| _ = thread.join());
    }

    /// At the snapshot's point in time, `log_into` is given the file that later units must go to.
    pub fn step(
        &mut self,
        data: &mut Dataset,
        log_into: impl FnOnce(LogFile) -> io::Result<()>,
    ) -> Step {
        let Some(job) = &self.job else { return Step::Idle };
        if data.tx.snapshot_held_bytes() > HURRY_HELD_BYTES {
            self.hurry();
        }
        if job.saver.is_over() {
            self.collect(&mut data.tx)
        } else if job.phase == Phase::Walking && job.saver.backlog() < WALK_BACKLOG_BYTES {
            self.walk(&mut data.tx);
            Step::Working(Duration::ZERO)
        } else if let Some(Ready { next_log, file }) = job.saver.take_ready() {
            if let Err(error) = file.map_or(Ok(()), log_into) {
                self.cancel(&mut data.tx);
                return Step::Ended(Err(error));
            }
            let mut aux = vec![
                (NEXT_LOG_FIELD, next_log.to_string()),
                (LAST_COMMIT_FIELD, self.watermark.committed().to_string()),
                (TIME_FIELD, self.clock.now_millis().to_string()),
            ];
            aux.extend(self.position.map(|position| (STREAM_POSITION_FIELD, position.to_field())));
            self.begin_walk(data, &aux, Version::Twelve);
            Step::Started
        } else {
            Step::Working(POLL_PAUSE)
        }
    }

    fn begin_walk(&mut self, data: &mut Dataset, aux: &[(&str, String)], version: Version) {
        let Some(job) = &mut self.job else { return };
        let (mut start, version) = (Vec::new(), version.if_needed(data.tx.has_expiring_fields()));
        let mut preamble = Preamble::start(&mut start, version);
        preamble.aux("redis-ver", REDIS_VERSION.as_bytes());
        preamble.aux("ctime", self.clock.now_seconds().to_string().as_bytes());
        aux.iter().for_each(|(name, value)| preamble.aux(name, value.as_bytes()));
        data.catalog.libraries().for_each(|library| preamble.library(library));
        data.catalog.stored_scripts().for_each(|script| preamble.script(&script.source));
        job.saver.send(start);
        data.tx.begin_snapshot(rdb::entry_encoder(version));
        job.phase = Phase::Walking;
    }

    fn walk(&mut self, tx: &mut Tx) {
        let Some(job) = &mut self.job else { return };
        let started = self.clock.instant();
        while tx.advance_snapshot(SLICE_BYTES) {
            if tx.snapshot_bytes().len() >= CHUNK_BYTES {
                let fresh = Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 4);
                return job.saver.send(std::mem::replace(tx.snapshot_bytes(), fresh));
            } else if self.clock.since(started) > STEP {
                return;
            }
        }
        job.saver.send(std::mem::take(tx.snapshot_bytes()));
        job.saver.finish();
        job.phase = Phase::Finishing;
        tx.end_snapshot();
    }

    /// Collects the saver's thread, which has ended.
    fn collect(&mut self, tx: &mut Tx) -> Step {
        let Some(job) = self.job.take() else { return Step::Idle };
        tx.end_snapshot();
        match (job.saver.outcome(), job.spool) {
            (outcome, None) => Step::Ended(outcome),
            (Err(error), Some(_)) => {
                tracing::warn!("The snapshot for a replica has stopped: {error}");
                Step::Working(Duration::ZERO)
            }
            (Ok(_), Some(_)) => Step::Working(Duration::ZERO),
        }
    }
}
