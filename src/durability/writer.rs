//! Takes the log's groups to its file, and raises the watermark.
//!
//! Under `appendfsync always` the sync thread writes each group and syncs it. Under the other
//! policies a reply waits only for the write, which the write thread does, so that a slow sync holds
//! nobody up. The sync thread also keeps the file's sync mark up to date.
//!
//! Locks are taken in the order `syncing`, `tail`, `queue`. Only `queue` is never held during I/O,
//! so it is the only one that the executor waits for in ordinary running.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::payload::POSITION_LEN;
use super::record::{HEADER_LEN, Kind};
use super::stamp::CommitStamp;
use super::tail::{LogFile, Tail};
use crate::commit::{CommitNumber, StreamPosition, Watermark};
use crate::config::AppendFsync;
use crate::memory::BufferBytes;

pub const KEPT_BUFFER_BYTES: usize = 1 << 20;
/// The sync mark is written this long after a sync. Each time costs the next sync one more page.
const MARK_WRITE_DELAY: Duration = Duration::from_millis(50);
/// If no group's sync has taken the mark to the disk after this long, it gets a sync of its own.
const MARK_SYNC_DELAY: Duration = Duration::from_millis(700);

pub struct Writer {
    pub watermark: Arc<Watermark>,
    /// Held during a sync, because the kernel reports a failure to only one caller.
    syncing: Mutex<()>,
    tail: Mutex<Tail>,
    queue: Mutex<Queue>,
    wake_write_thread: Condvar,
    wake_sync_thread: Condvar,
    /// How many more bytes may be queued without asking the disk. It changes under `queue`.
    room: AtomicU64,
    /// While it is set, nothing is written or synced.
    is_stopped: AtomicBool,
    /// The manifest does not name the file yet, so storing a unit in it does not make it durable.
    is_provisional: AtomicBool,
}

struct Queue {
    /// Each is the last group of a file, perhaps empty, and the file that follows.
    switches: VecDeque<(Group, LogFile)>,
    open: Group,
    /// The buffer of the group that was written last.
    spare: Group,
    fsync: AppendFsync,
    is_write_due: bool,
    sync_at: Option<Instant>,
    write_mark_at: Option<Instant>,
    sync_mark_at: Option<Instant>,
    failure: String,
    ends_threads: bool,
}

#[derive(Default)]
struct Group {
    /// Empty, or a record whose header is still to be filled in.
    record: Vec<u8>,
    bytes: BufferBytes,
    last: CommitStamp,
    has_position: bool,
}

/// Where a failed log stands after [`Log::cut_back`](super::Log::cut_back).
pub struct Cut {
    /// The number of the file.
    pub number: u64,
    /// The offset after the last unit that was released.
    pub end: u64,
    /// The file durably ends there.
    pub is_clean: bool,
    /// More may be appended to it.
    pub is_usable: bool,
}

impl Group {
    fn clear(&mut self) {
        self.record.clear();
        self.record.shrink_to(KEPT_BUFFER_BYTES);
        self.bytes.set(self.record.capacity());
        self.has_position = false;
    }
}

impl Queue {
    fn bytes(&self) -> u64 {
        let ended = self.switches.iter().map(|(group, _)| group.record.len() + HEADER_LEN);
        (ended.sum::<usize>() + self.open.record.len()) as u64
    }

    /// The next group for the current file.
    fn take_group(&mut self) -> Group {
        let next = self.switches.front_mut().map_or(&mut self.open, |(group, _)| group);
        std::mem::replace(next, std::mem::take(&mut self.spare))
    }
}

/// What the executor calls. None of it waits for the disk.
impl Writer {
    pub fn new(
        file: LogFile,
        last: CommitStamp,
        fsync: AppendFsync,
        watermark: Arc<Watermark>,
    ) -> Self {
        let tail = Tail::new(file, last);
        let queue = Queue {
            switches: VecDeque::new(),
            open: Group::default(),
            spare: Group::default(),
            fsync,
            is_write_due: false,
            sync_at: None,
            write_mark_at: None,
            sync_mark_at: None,
            failure: String::new(),
            ends_threads: false,
        };
        Self {
            watermark,
            room: AtomicU64::new(tail.room()),
            syncing: Mutex::default(),
            tail: Mutex::new(tail),
            queue: Mutex::new(queue),
            wake_write_thread: Condvar::new(),
            wake_sync_thread: Condvar::new(),
            is_stopped: AtomicBool::new(false),
            is_provisional: AtomicBool::new(true),
        }
    }

    #[inline]
    pub fn room(&self) -> u64 {
        self.room.load(Relaxed)
    }

    /// Adds encoded units, which come after `previous` and end with `last`, to the open group.
    /// Gives the change in the group's length, and that length.
    pub fn enqueue(
        &self,
        previous: CommitStamp,
        units: &[u8],
        last: CommitStamp,
        position: Option<StreamPosition>,
    ) -> (i64, usize) {
        let group = &mut self.queue.lock().open;
        let old_len = group.record.len();
        if old_len == 0 {
            group.record.resize(HEADER_LEN, 0);
            previous.push(&mut group.record);
        } else if group.has_position {
            group.record.truncate(old_len - POSITION_LEN);
        }
        group.record.extend_from_slice(units);
        position.inspect(|position| position.push(&mut group.record));
        (group.last, group.has_position) = (last, position.is_some());
        group.bytes.set(group.record.capacity());
        let added = group.record.len() as i64 - old_len as i64;
        self.room.store(self.room().saturating_sub(added.max(0) as u64), Relaxed);
        (added, group.record.len())
    }

    /// Makes the open group the last of its file.
    pub fn enqueue_switch(&self, next: LogFile) {
        let mut queue = self.queue.lock();
        if !self.is_stopped.load(SeqCst) {
            let last = std::mem::take(&mut queue.open);
            queue.switches.push_back((last, next));
            self.schedule_sync(&mut queue, Duration::ZERO);
        }
    }

    pub fn buffer_bytes(&self) -> usize {
        let queue = self.queue.lock();
        queue.open.bytes.get() + queue.spare.bytes.get()
    }

    pub fn open_group_len(&self) -> usize {
        self.queue.lock().open.record.len()
    }

    pub fn confirm(&self) {
        self.is_provisional.store(false, SeqCst);
    }

    /// Has a thread of the log store the open group as `appendfsync` says.
    pub fn store_in_background(&self) {
        let mut queue = self.queue.lock();
        if queue.fsync == AppendFsync::Always {
            self.schedule_sync(&mut queue, Duration::ZERO);
        } else if !std::mem::replace(&mut queue.is_write_due, true) {
            drop(queue);
            self.wake_write_thread.notify_one();
        }
    }

    pub fn request_sync(&self) {
        self.schedule_sync(&mut self.queue.lock(), Duration::ZERO);
        self.store_in_background();
    }

    pub fn set_fsync(&self, fsync: AppendFsync) {
        self.queue.lock().fsync = fsync;
        self.request_sync();
    }

    /// Sees to it that a sync starts within `delay`.
    fn schedule_sync(&self, queue: &mut Queue, delay: Duration) {
        let time = Instant::now() + delay;
        if queue.sync_at.is_none_or(|scheduled| time < scheduled) {
            queue.sync_at = Some(time);
            self.wake_sync_thread.notify_one();
        }
    }

    pub fn check(&self) -> io::Result<()> {
        if self.is_stopped.load(SeqCst) {
            return Err(io::Error::other(self.queue.lock().failure.clone()));
        }
        Ok(())
    }

    /// Stops the log, and calls the maintenance task.
    fn fail(&self, error: &io::Error) {
        let mut queue = self.queue.lock();
        if !self.is_stopped.swap(true, SeqCst) {
            queue.failure = error.to_string();
        }
        self.room.store(0, Relaxed);
        // This also tells a snapshot that waits for its switch to give up.
        queue.switches.clear();
        self.watermark.attention.notify_one();
    }

    pub fn stop_threads(&self) {
        let mut queue = self.queue.lock();
        queue.ends_threads = true;
        queue.switches.clear();
        self.wake_write_thread.notify_one();
        self.wake_sync_thread.notify_one();
    }
}

/// What waits for the disk.
impl Writer {
    pub fn write_until_stopped(&self) {
        let mut queue = self.queue.lock();
        while !queue.ends_threads {
            if std::mem::take(&mut queue.is_write_due) {
                MutexGuard::unlocked(&mut queue, || self.write_group(&mut self.tail.lock(), false));
            } else {
                self.wake_write_thread.wait(&mut queue);
            }
        }
    }

    pub fn sync_until_stopped(&self) {
        let mut queue = self.queue.lock();
        while !queue.ends_threads {
            let now = Instant::now();
            if queue.write_mark_at.take_if(|time| *time <= now).is_some() {
                MutexGuard::unlocked(&mut queue, || self.write_mark());
            } else if queue.sync_at.is_some_and(|time| time <= now) {
                MutexGuard::unlocked(&mut queue, || self.sync());
            } else if queue.sync_mark_at.take_if(|time| *time <= now).is_some() {
                MutexGuard::unlocked(&mut queue, || {
                    let _syncing = self.syncing.lock();
                    self.sync_file(&mut self.tail.lock());
                });
            } else {
                let times = [queue.write_mark_at, queue.sync_at, queue.sync_mark_at];
                match times.into_iter().flatten().min() {
                    Some(time) => _ = self.wake_sync_thread.wait_until(&mut queue, time),
                    None => self.wake_sync_thread.wait(&mut queue),
                }
            }
        }
    }

    /// Writes the open group, unless it needs a sync or the write might have to wait for the disk.
    /// That is so during a sync, after a slow write, and when space must be reserved.
    pub fn write_if_quick(&self) -> bool {
        let queue = self.queue.lock();
        if queue.fsync == AppendFsync::Always || !queue.switches.is_empty() {
            return false;
        }
        let len = queue.open.record.len();
        drop(queue);
        let tail = self.tail.try_lock().filter(|tail| tail.is_write_quick(len));
        let Some(mut tail) = tail.filter(|_| !self.syncing.is_locked()) else { return false };
        self.write_group(&mut tail, false);
        true
    }

    /// Writes and syncs all that is queued.
    pub fn sync(&self) {
        let _syncing = self.syncing.lock();
        let mut tail = self.tail.lock();
        loop {
            let ends_file = {
                let mut queue = self.queue.lock();
                queue.sync_at = None;
                !queue.switches.is_empty()
            };
            self.write_group(&mut tail, true);
            if !self.sync_written(&mut tail) || !ends_file || !self.switch_file(&mut tail) {
                return;
            }
        }
    }

    /// Writes the next group. Unless the caller syncs next, it schedules the sync.
    fn write_group(&self, tail: &mut Tail, is_sync_next: bool) {
        let (mut group, fsync) = {
            let mut queue = self.queue.lock();
            (queue.take_group(), queue.fsync)
        };
        let kind = if group.has_position { Kind::UnitsAndPosition } else { Kind::Units };
        let awaits_sync = fsync == AppendFsync::Always;
        let is_written = !group.record.is_empty()
            && self.attempt(|| tail.write(&mut group.record, kind, group.last, awaits_sync));
        if is_written {
            if !awaits_sync {
                tail.released = tail.written;
                self.release(group.last.number, false);
            }
            tail.reserve_ahead();
        }
        group.clear();
        let mut queue = self.queue.lock();
        queue.spare = group;
        self.update_room(tail, &queue);
        if is_written && !is_sync_next && (awaits_sync || queue.sync_at.is_none()) {
            self.schedule_sync(&mut queue, sync_delay(fsync));
        }
    }

    /// Syncs the records that are written, and says whether that worked.
    fn sync_written(&self, tail: &mut MutexGuard<'_, Tail>) -> bool {
        let target = tail.written;
        if target.offset == tail.synced.offset {
            // It may have been synced while the log was provisional.
            self.release(target.commit.number, true);
            return self.check().is_ok();
        }
        if !self.sync_file(tail) {
            return false;
        }
        tail.synced = target;
        if target.offset > tail.released.offset {
            tail.released = target;
        }
        self.release(target.commit.number, true);
        let mut queue = self.queue.lock();
        if queue.write_mark_at.is_none() {
            queue.write_mark_at = Some(Instant::now() + MARK_WRITE_DELAY);
            self.wake_sync_thread.notify_one();
        }
        true
    }

    /// Lets other threads write meanwhile. The caller holds `syncing`.
    fn sync_file(&self, tail: &mut MutexGuard<'_, Tail>) -> bool {
        self.queue.lock().sync_mark_at = None;
        let file = tail.file.file.clone();
        self.attempt(|| {
            let started = Instant::now();
            let synced = MutexGuard::unlocked(tail, || file.sync());
            self.watermark.sync_times.record(started.elapsed().as_nanos() as u64);
            tail.has_failed_sync |= synced.is_err();
            synced
        })
    }

    fn write_mark(&self) {
        let tail = self.tail.lock();
        if self.attempt(|| tail.file.write_mark(tail.synced)) {
            self.queue.lock().sync_mark_at.get_or_insert(Instant::now() + MARK_SYNC_DELAY);
        }
    }

    /// Ends the file, whose records are all synced, and goes on in the next.
    fn switch_file(&self, tail: &mut MutexGuard<'_, Tail>) -> bool {
        let end = tail.synced;
        let is_ended = self.attempt(|| {
            tail.file.write_mark(end)?;
            tail.file.write_end(end.offset)
        });
        if !is_ended || !self.sync_file(tail) {
            return false;
        }
        let Some((_, mut next)) = self.queue.lock().switches.pop_front() else { return false };
        next.on_switch.take().inspect(|waiter| _ = waiter.send(()));
        **tail = Tail::new(next, end.commit);
        true
    }

    /// Does `io` unless the log has stopped, stops the log if it fails, and says whether it worked.
    fn attempt(&self, io: impl FnOnce() -> io::Result<()>) -> bool {
        !self.is_stopped.load(SeqCst) && io().inspect_err(|error| self.fail(error)).is_ok()
    }

    fn release(&self, number: CommitNumber, is_synced: bool) {
        if !self.is_provisional.load(SeqCst) {
            self.watermark.release(number, is_synced);
        }
    }

    fn update_room(&self, tail: &Tail, queue: &Queue) {
        if !self.is_stopped.load(SeqCst) {
            self.room.store(tail.room().saturating_sub(queue.bytes()), Relaxed);
        }
    }

    /// Reserves `len` bytes in the file, after all that is queued.
    pub fn reserve(&self, len: u64) -> io::Result<()> {
        if !self.queue.lock().switches.is_empty() {
            self.sync();
        }
        let mut tail = self.tail.lock();
        self.check()?;
        let queued = self.queue.lock().bytes();
        let reserved = tail.reserve(queued + len);
        self.update_room(&tail, &self.queue.lock());
        reserved
    }

    /// Makes the sync mark exact, and gives the reserved space back.
    pub fn finish_file(&self) -> io::Result<()> {
        let _syncing = self.syncing.lock();
        let mut tail = self.tail.lock();
        let end = tail.synced;
        let finished = tail.file.write_mark(end).and_then(|()| tail.file.truncate(end.offset));
        // The threads may still be running, and the file may soon be another server's.
        self.is_stopped.store(true, SeqCst);
        finished
    }

    pub fn cut_back(&self) -> Cut {
        let _syncing = self.syncing.lock();
        let mut tail = self.tail.lock();
        self.queue.lock().open.clear();
        let (is_clean, end) = (tail.cut_back().is_ok(), tail.released.offset);
        let is_usable = is_clean && tail.synced.offset == end;
        Cut { number: tail.file.id.number, end, is_clean, is_usable }
    }

    pub fn resume(&self, last: CommitStamp) {
        self.tail.lock().resume(last);
        self.is_stopped.store(false, SeqCst);
        self.release(last.number, true);
        self.queue.lock().write_mark_at = Some(Instant::now());
        self.wake_sync_thread.notify_one();
    }
}

fn sync_delay(fsync: AppendFsync) -> Duration {
    // With `no`, this is about when Linux would write the pages by itself.
    Duration::from_secs(match fsync {
        AppendFsync::Always => 0,
        AppendFsync::EverySec => 1,
        AppendFsync::No => 30,
    })
}
