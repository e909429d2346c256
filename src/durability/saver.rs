//! The thread that takes a snapshot's bytes from the executor to a file or a replica.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::disk::DiskFile;
use super::folder::SNAPSHOT_DRAFT;
use super::log::Log;
use super::rdb::Checksum;
use super::tail::LogFile;
use super::{DataError, Folder};
use crate::commit::{CommitNumber, Watermark};
use crate::cpu_affinity::{Work, pinned};
use crate::memory::BufferBytes;

/// The file is synced this often, so that the log's syncs never queue behind much of it.
const SYNC_BYTES: u64 = 512 << 10;
/// After this much, the thread lets any other that shares its core run.
const PART_BYTES: usize = 256 << 10;
const GIVEN_UP: &str = "the snapshot was given up";

/// What is to follow a snapshot.
pub enum LogAfterSnapshot {
    /// The log goes on from the file with this number, in a new one that starts at the snapshot.
    /// The function syncs the log.
    Continued(u64, Box<dyn FnOnce() + Send>),
    /// A new log starts at the snapshot. The one that it replaces, if any, is closed first.
    New(Option<Box<Log>>),
    Off,
}

/// The folder is ready for the snapshot to begin.
pub struct Ready {
    /// The number of the first log file after it.
    pub next_log: u64,
    /// That file, unless there is no log.
    pub file: Option<LogFile>,
}

#[derive(Default)]
struct Flow {
    backlog: AtomicUsize,
    is_cancelled: AtomicBool,
}

/// The executor's end. Dropping it before [`Self::finish`] gives the snapshot up.
pub struct Saver {
    /// An empty chunk is the end.
    chunks: mpsc::Sender<(Vec<u8>, BufferBytes)>,
    ready: mpsc::Receiver<Ready>,
    flow: Arc<Flow>,
    thread: JoinHandle<io::Result<u64>>,
}

struct Source {
    chunks: mpsc::Receiver<(Vec<u8>, BufferBytes)>,
    ready: mpsc::Sender<Ready>,
    flow: Arc<Flow>,
    watermark: Arc<Watermark>,
}

impl Saver {
    pub fn to_folder(
        folder: Arc<Mutex<Folder>>,
        log_after: LogAfterSnapshot,
        watermark: Arc<Watermark>,
    ) -> io::Result<Self> {
        Self::spawn(watermark, move |source| {
            let mut folder = folder.lock();
            // A later snapshot may have had the folder first.
            source.check_cancelled()?;
            folder.lock_for_writing().map_err(io::Error::other)?;
            folder.save(log_after, source).map_err(|error| {
                let _ = folder.disk.remove(SNAPSHOT_DRAFT);
                io::Error::other(error)
            })
        })
    }

    pub fn to_writer(
        mut out: Box<dyn Write + Send>,
        watermark: Arc<Watermark>,
    ) -> io::Result<Self> {
        Self::spawn(watermark, move |source| {
            let size = source.drain(|bytes, _| out.write_all(bytes))?;
            out.flush().map(|()| size)
        })
    }

    fn spawn(
        watermark: Arc<Watermark>,
        work: impl FnOnce(&Source) -> io::Result<u64> + Send + 'static,
    ) -> io::Result<Self> {
        let ((chunks, chunks_out), (ready_in, ready)) = (mpsc::channel(), mpsc::channel());
        let flow = Arc::new(Flow::default());
        let source = Source { chunks: chunks_out, ready: ready_in, flow: flow.clone(), watermark };
        let job = pinned(Work::Snapshots, move || work(&source));
        let thread = std::thread::Builder::new().name("snapshot".into()).spawn(job)?;
        Ok(Self { chunks, ready, flow, thread })
    }

    pub fn take_ready(&self) -> Option<Ready> {
        self.ready.try_recv().ok()
    }

    pub fn send(&self, chunk: Vec<u8>) {
        if !chunk.is_empty() {
            self.flow.backlog.fetch_add(chunk.len(), Relaxed);
            let bytes = BufferBytes::of(chunk.capacity());
            let _ = self.chunks.send((chunk, bytes));
        }
    }

    /// The bytes that were sent and are not written yet.
    pub fn backlog(&self) -> usize {
        self.flow.backlog.load(Relaxed)
    }

    pub fn finish(&self) {
        let _ = self.chunks.send(Default::default());
    }

    pub fn is_over(&self) -> bool {
        self.thread.is_finished()
    }

    /// Gives the snapshot up. Its thread ends once the disk lets it, and may still put in place a
    /// snapshot that was complete.
    pub fn cancel(self) -> JoinHandle<io::Result<u64>> {
        self.flow.is_cancelled.store(true, Relaxed);
        self.thread
    }

    /// Waits for the thread, and gives the snapshot's size.
    pub fn outcome(self) -> io::Result<u64> {
        drop(self.chunks);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
    }
}

impl Source {
    fn check_cancelled(&self) -> io::Result<()> {
        if self.flow.is_cancelled.load(Relaxed) { Err(io::Error::other(GIVEN_UP)) } else { Ok(()) }
    }

    /// Gives `write` each part of the file with its offset, and gives the file's size.
    fn drain(&self, mut write: impl FnMut(&[u8], u64) -> io::Result<()>) -> io::Result<u64> {
        let (mut checksum, mut size) = (Checksum::default(), 0);
        for (chunk, _bytes) in &self.chunks {
            self.check_cancelled()?;
            if chunk.is_empty() {
                let trailer = checksum.trailer();
                return write(&trailer, size).map(|()| size + trailer.len() as u64);
            }
            for part in chunk.chunks(PART_BYTES) {
                checksum.update(part);
                write(part, size)?;
                size += part.len() as u64;
                self.flow.backlog.fetch_sub(part.len(), Relaxed);
                std::thread::yield_now();
            }
        }
        Err(io::Error::other(GIVEN_UP))
    }
}

impl Folder {
    /// Gives the snapshot's size.
    fn save(&mut self, log_after: LogAfterSnapshot, source: &Source) -> Result<u64, DataError> {
        self.clean_up()?;
        let draft = self.on(SNAPSHOT_DRAFT, |disk| disk.create(SNAPSHOT_DRAFT))?;
        let (ready, switched) = self.prepare_log(log_after, source.watermark.committed())?;
        let logs = ready.next_log..ready.next_log + u64::from(ready.file.is_some());
        let _ = source.ready.send(ready);
        source.watermark.attention.notify_one();
        let size = self.on(SNAPSHOT_DRAFT, |_| {
            let size = write_draft(&*draft, source)?;
            // Until the old log file is synced, units in the snapshot may yet be rolled back.
            if switched.is_some_and(|switched| switched.recv().is_err()) {
                return Err(io::Error::other("the log failed"));
            }
            source.check_cancelled().map(|()| size)
        })?;
        self.publish(logs).map(|()| size)
    }

    /// For a log that goes on, the receiver hears once it has switched to the new file.
    fn prepare_log(
        &mut self,
        log_after: LogAfterSnapshot,
        last_commit: CommitNumber,
    ) -> Result<(Ready, Option<mpsc::Receiver<()>>), DataError> {
        let unused = self.manifest.current.logs.end;
        Ok(match log_after {
            LogAfterSnapshot::Continued(number, sync_log) => {
                let mut file = self.add_log(number + 1, last_commit)?;
                let (on_switch, switched) = mpsc::channel();
                file.on_switch = Some(on_switch);
                // Writes wait while the switch syncs the old file, so leave it little to do.
                sync_log();
                (Ready { next_log: number + 1, file: Some(file) }, Some(switched))
            }
            LogAfterSnapshot::New(old) => {
                // It is synced already, so only its sync mark can stay behind.
                let _ = old.map(|old| old.close());
                // A number is skipped, so that a repair cannot take the file for a part of the old log.
                let file = self.create_log(unused + 1, last_commit)?;
                (Ready { next_log: unused + 1, file: Some(file) }, None)
            }
            LogAfterSnapshot::Off => (Ready { next_log: unused, file: None }, None),
        })
    }
}

/// Writes and syncs the snapshot, and gives its size.
fn write_draft(draft: &dyn DiskFile, source: &Source) -> io::Result<u64> {
    let mut synced = 0;
    let size = source.drain(|bytes, offset| {
        draft.write(bytes, offset)?;
        let end = offset + bytes.len() as u64;
        if end - synced < SYNC_BYTES {
            return Ok(());
        }
        synced = end;
        // Otherwise the page cache would grow by the size of the data, and freeing it would stall.
        draft.sync().map(|()| draft.drop_from_cache())
    })?;
    draft.sync().map(|()| size)
}
