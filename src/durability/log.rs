//! The executor's end of the log, and group commit.
//!
//! A unit is *staged* by [`Log::append`]. [`Log::end_batch`] moves a client's staged units to the
//! *open group*, which becomes one record and takes one sync. The group is closed when it is full,
//! or by [`Log::close_group`] once the [`GroupGatherer`] finds no more clients ready. The
//! [`Writer`] then stores it and raises the [`Watermark`], which lets the replies go.
//!
//! In ordinary running nothing here waits for the disk. What bounds the open group is that a client
//! runs its next batch only once the watermark has passed its last one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::payload::{COMMIT_LEN, MAX_UNIT_OVERHEAD, POSITION_LEN, push_unit};
use super::record::HEADER_LEN;
use super::stamp::CommitStamp;
use super::tail::LogFile;
use super::writer::{Cut, KEPT_BUFFER_BYTES, Writer};
use crate::commit::{CommitNumber, StreamPosition, Watermark};
use crate::config::AppendFsync;
use crate::cpu_affinity::{Work, pinned};
use crate::memory::BufferBytes;
use crate::task::let_ready_tasks_run;

/// A group of this size is worth a sync, even while more clients are ready to add to it.
const FULL_GROUP_BYTES: usize = 16 << 10;
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// A group stays open while clients keep adding to it, but for no more rounds than this.
const MAX_GATHERING_ROUNDS: usize = 2;
/// The most that a unit needs besides its effects, if it starts a record and the file is then ended.
const MAX_OVERHEAD: usize = MAX_UNIT_OVERHEAD + COMMIT_LEN + POSITION_LEN + 2 * HEADER_LEN;

pub struct Log {
    writer: Arc<Writer>,
    /// The current batch's units. They go to disk together, so they also fail together.
    staged: Vec<u8>,
    staged_bytes: BufferBytes,
    /// The last unit before the staged ones, and the last of all.
    before_batch: CommitStamp,
    latest: CommitStamp,
    /// Where the replication stream stands after the latest unit, and what the log last said of it.
    position: Option<StreamPosition>,
    logged_position: Option<StreamPosition>,
    /// The file that new units go to, and its length once all groups so far are written.
    number: u64,
    size: u64,
}

impl Log {
    /// Takes over a file that is synced, and that holds every unit so far.
    pub fn start(file: LogFile, fsync: AppendFsync, watermark: Arc<Watermark>) -> io::Result<Self> {
        watermark.release(watermark.committed(), true);
        Self::start_provisional(file, fsync, watermark).inspect(|log| log.writer.confirm())
    }

    /// Takes over an empty file that follows a snapshot which is not saved yet. The log releases
    /// nothing until [`Self::confirm`].
    pub fn start_provisional(
        file: LogFile,
        fsync: AppendFsync,
        watermark: Arc<Watermark>,
    ) -> io::Result<Self> {
        let latest = CommitStamp { number: watermark.committed(), time_ms: 0 };
        let log = Self {
            number: file.id.number,
            size: file.end,
            writer: Arc::new(Writer::new(file, latest, fsync, watermark)),
            staged: Vec::new(),
            staged_bytes: BufferBytes::default(),
            before_batch: latest,
            latest,
            position: None,
            logged_position: None,
        };
        log.spawn("log-sync", Writer::sync_until_stopped)?;
        log.spawn("log-write", Writer::write_until_stopped)?;
        Ok(log)
    }

    fn spawn(&self, name: &str, run: fn(&Writer)) -> io::Result<()> {
        let writer = self.writer.clone();
        let job = pinned(Work::Background, move || run(&writer));
        std::thread::Builder::new().name(name.into()).spawn(job).map(drop)
    }

    /// The snapshot is saved, and the manifest names the file. Has every unit so far synced.
    pub fn confirm(&mut self) {
        self.writer.confirm();
        self.end_batch();
        self.request_sync();
    }

    /// Stages a unit for [`Self::end_batch`], or says why there is no room for it. `number` is
    /// above every earlier one, and the time is in milliseconds since the Unix epoch.
    #[inline]
    pub fn append(&mut self, number: CommitNumber, time_ms: i64, effects: &[u8]) -> io::Result<()> {
        if self.bytes_with(effects.len()) > self.writer.room() {
            self.make_room(effects.len())?;
        }
        let commit = CommitStamp { number, time_ms };
        push_unit(&mut self.staged, self.latest, commit, effects);
        self.staged_bytes.set(self.staged.capacity());
        (self.latest, self.position) = (commit, None);
        self.writer.watermark.commit_logged(number);
        Ok(())
    }

    #[inline]
    fn bytes_with(&self, effects_len: usize) -> u64 {
        (self.staged.len() + effects_len + MAX_OVERHEAD) as u64
    }

    /// Reserves space for a unit of this length, so that a full disk refuses it while it can still
    /// be rolled back. It waits for the disk, and is needed only when that is nearly full.
    #[cold]
    pub fn make_room(&self, effects_len: usize) -> io::Result<()> {
        self.writer.reserve(self.bytes_with(effects_len))
    }

    /// Says where the replication stream stands after the latest unit. Call it before
    /// [`Self::end_batch`]. A unit that is appended later voids it.
    #[inline]
    pub fn set_stream_position(&mut self, position: StreamPosition) {
        self.position = Some(position);
    }

    /// Adds the staged units to the open group. They will be stored, or lost, together. The group
    /// stays open until it is full, or until [`Self::close_group`] or [`Self::request_sync`].
    #[inline]
    pub fn end_batch(&mut self) {
        // An offset that has moved without a unit, as by a PING, is not worth a sync.
        let stream = |position: &Option<StreamPosition>| position.map(|it| (it.id, it.epoch));
        if !self.staged.is_empty() || stream(&self.position) != stream(&self.logged_position) {
            self.add_to_group();
        }
    }

    fn add_to_group(&mut self) {
        let (added, group_len) =
            self.writer.enqueue(self.before_batch, &self.staged, self.latest, self.position);
        self.size = self.size.saturating_add_signed(added);
        (self.before_batch, self.logged_position) = (self.latest, self.position);
        self.staged.clear();
        self.staged.shrink_to(KEPT_BUFFER_BYTES);
        self.staged_bytes.set(self.staged.capacity());
        if group_len > FULL_GROUP_BYTES {
            self.writer.store_in_background();
        }
    }

    /// Ends the batch, and has the open group stored as `appendfsync` says, without waiting.
    /// Call it when [`GroupGatherer::gather`] says so, and after work that no client waits for.
    pub fn close_group(&mut self) -> ClosedGroup {
        self.end_batch();
        ClosedGroup((self.writer.open_group_len() > 0).then(|| self.writer.clone()))
    }

    /// Has the open group synced soon, whatever `appendfsync` says, without waiting. What a running
    /// batch has staged is left out.
    pub fn request_sync(&self) {
        self.writer.request_sync();
    }

    /// Waits until every unit so far is synced. It blocks, so it is only for stopping and the like.
    pub fn sync_and_wait(&mut self) -> io::Result<()> {
        self.end_batch();
        self.writer.sync();
        self.check()
    }

    /// A way for another thread to sync what has been written.
    pub fn syncer(&self) -> impl FnOnce() + Send + use<> {
        let writer = self.writer.clone();
        move || writer.sync()
    }

    /// Applies to every group that is not written yet.
    pub fn set_fsync(&mut self, fsync: AppendFsync) {
        self.writer.set_fsync(fsync);
    }

    /// Puts all later units in `next`. The current file is ended and synced in the background,
    /// before any of them is written.
    pub fn switch(&mut self, next: LogFile) -> io::Result<()> {
        self.check()?;
        self.end_batch();
        (self.number, self.size) = (next.id.number, next.end);
        self.writer.enqueue_switch(next);
        Ok(())
    }

    /// Syncs everything, makes the sync mark exact and gives the reserved space back. It blocks.
    pub fn close(mut self) -> io::Result<()> {
        if self.position != self.logged_position && self.bytes_with(0) <= self.writer.room() {
            self.add_to_group();
        }
        self.sync_and_wait()?;
        self.writer.stop_threads();
        if let Err(error) = self.writer.finish_file() {
            tracing::warn!("The log is complete, but its sync mark may be behind: {error}");
        }
        Ok(())
    }

    /// The failure that has stopped the log, if any.
    pub fn check(&self) -> io::Result<()> {
        self.writer.check()
    }

    /// Whether too much is waiting to be written. Only writers that do not wait for it can cause that.
    pub fn is_backlogged(&self) -> bool {
        self.writer.open_group_len() > MAX_QUEUED_BYTES
    }

    /// After a failure, cuts off all that was not released. The log stays stopped. It blocks.
    pub fn cut_back(&mut self) -> Cut {
        let cut = self.writer.cut_back();
        self.staged.clear();
        (self.before_batch, self.position, self.logged_position) = (self.latest, None, None);
        (self.number, self.size) = (cut.number, cut.end);
        cut
    }

    /// Tells the waiting clients that what was cut off is gone from memory too.
    pub fn declare_lost(&self, cut: &Cut) {
        self.writer.watermark.lose_unreleased(cut.is_clean);
    }

    /// Goes on after a [`Cut`] that left the file usable.
    pub fn resume(&mut self) {
        self.latest.number = self.writer.watermark.committed();
        self.before_batch = self.latest;
        self.writer.resume(self.latest);
    }

    /// The number of the current file.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The length of the current file, without its reserved space.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The length of the units that are not on their way to the file yet.
    pub fn unwritten_len(&self) -> usize {
        self.staged.len() + self.writer.open_group_len()
    }

    pub fn buffer_bytes(&self) -> usize {
        self.staged_bytes.get() + self.writer.buffer_bytes()
    }
}

impl Drop for Log {
    /// Does not wait for the threads, which may be in a call to the disk.
    fn drop(&mut self) {
        self.writer.stop_threads();
    }
}

/// A group that is ready to be stored. Dropping it hands it to the log's threads.
pub struct ClosedGroup(Option<Arc<Writer>>);

impl ClosedGroup {
    /// For a task that holds no lock, and has nothing left to do but wait for the group. If replies
    /// need only a write to the page cache, and the disk shows no sign of being slow, this does the
    /// write itself. That saves two wake-ups, which were measured to cost a lone client at least a
    /// third of its rate. A sync is never done here, because a disk that turned slow would then
    /// hold up every socket.
    pub fn write_here_if_quick(mut self) {
        self.0.take_if(|writer| writer.write_if_quick());
    }
}

impl Drop for ClosedGroup {
    fn drop(&mut self) {
        if let Some(writer) = &self.0 {
            writer.store_in_background();
        }
    }
}

/// Decides when no more clients are ready to add to the open group. All connections share one.
#[derive(Default)]
pub struct GroupGatherer {
    has_leader: AtomicBool,
}

impl GroupGatherer {
    /// For a task that is about to wait for the watermark. Lets the clients that are ready now add
    /// to the group, which takes far fewer syncs than starting one for the first client.
    /// True means that the caller must now call [`Log::close_group`], and false that another task will.
    pub async fn gather(&self, watermark: &Watermark) -> bool {
        if self.has_leader.swap(true, SeqCst) {
            return false;
        }
        for _ in 0..MAX_GATHERING_ROUNDS {
            let before = watermark.committed();
            // The first lets the kernel name more ready clients, and the second lets them run.
            tokio::task::yield_now().await;
            let_ready_tasks_run().await;
            if watermark.committed() == before {
                break;
            }
        }
        self.has_leader.store(false, SeqCst);
        true
    }
}
