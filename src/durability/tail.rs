//! The log file that is being written: its reserved space, and how far it is written and synced.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::disk::{DiskFile, write_zeros};
use super::record::{HEADER_LEN, Header, Kind, LogId, LogPoint, SyncMark};
use super::stamp::CommitStamp;

/// The file grows by half its size at a time, within these bounds.
const MIN_STEP: u64 = 32 << 10;
const MAX_STEP: u64 = 512 << 10;
/// For a smaller record, writing zeros first costs less than it saves on the sync.
const SMALL_RECORD_BYTES: usize = 128 << 10;
/// A write that takes longer has waited for more than the page cache.
const QUICK_WRITE: Duration = Duration::from_millis(1);

/// A synced log file, ready to be appended to.
pub struct LogFile {
    pub(super) file: Arc<dyn DiskFile>,
    pub(super) id: LogId,
    /// The offset after its last record when it was opened.
    pub(super) end: u64,
    size: u64,
    /// See [`DiskFile::size_limit`].
    size_limit: u64,
    /// Hears once the file before this one has been ended and synced.
    pub(super) on_switch: Option<mpsc::Sender<()>>,
}

impl LogFile {
    /// `file` is `end` bytes long.
    pub(super) fn new(file: Arc<dyn DiskFile>, id: LogId, end: u64) -> Self {
        Self { size_limit: file.size_limit(), file, id, end, size: end, on_switch: None }
    }

    /// Durably drops all from `offset` on.
    pub(super) fn truncate(&mut self, offset: u64) -> io::Result<()> {
        self.file.resize(offset)?;
        self.size = offset;
        self.file.sync()
    }

    /// Appends the record that leads to the next file. All before `offset` is synced.
    pub(super) fn write_end(&self, offset: u64) -> io::Result<()> {
        let mut record = [0; HEADER_LEN];
        Header::write(&mut record, Kind::End, self.id, offset, offset);
        self.file.write(&record, offset)
    }

    pub(super) fn write_mark(&self, synced: LogPoint) -> io::Result<()> {
        self.file.write(&SyncMark::encode(synced, self.id), SyncMark::OFFSET)
    }
}

pub struct Tail {
    pub file: LogFile,
    pub written: LogPoint,
    pub synced: LogPoint,
    /// The point up to which replies may have been sent, so a failed log is never cut back past it.
    pub released: LogPoint,
    pub has_failed_sync: bool,
    /// Whether new space is written with zeros, not just reserved. Syncing is faster over written blocks.
    wants_zeros: bool,
    /// The disk had no space for a whole step, so only what a unit needs is asked for.
    is_nearly_full: bool,
    was_last_write_quick: bool,
}

impl Tail {
    pub fn new(file: LogFile, commit: CommitStamp) -> Self {
        let start = LogPoint { offset: file.end, commit };
        Self {
            file,
            written: start,
            synced: start,
            released: start,
            has_failed_sync: false,
            wants_zeros: false,
            is_nearly_full: false,
            was_last_write_quick: false,
        }
    }

    /// Fills in the header of `record`, whose last unit is `commit`, and appends it.
    pub fn write(
        &mut self,
        record: &mut [u8],
        kind: Kind,
        commit: CommitStamp,
        is_synced_at_once: bool,
    ) -> io::Result<()> {
        let offset = self.written.offset;
        Header::write(record, kind, self.file.id, offset, self.synced.offset);
        let started = Instant::now();
        self.file.file.write(record, offset)?;
        self.was_last_write_quick = started.elapsed() < QUICK_WRITE;
        self.written = LogPoint { offset: offset + record.len() as u64, commit };
        self.file.size = self.file.size.max(self.written.offset);
        self.wants_zeros = is_synced_at_once && record.len() < SMALL_RECORD_BYTES;
        Ok(())
    }

    /// How many more bytes will fit: those that are reserved, or more if the disk is far from full.
    pub fn room(&self) -> u64 {
        let limit = if self.is_nearly_full { 0 } else { self.file.size_limit };
        limit.max(self.file.size) - self.written.offset
    }

    /// Reserves `len` bytes after what is written.
    pub fn reserve(&mut self, len: u64) -> io::Result<()> {
        let needed = self.written.offset + len;
        if needed <= self.file.size {
            return Ok(());
        }
        self.is_nearly_full = self.extend(needed + step(self.written.offset)).is_err();
        if self.is_nearly_full { self.extend(needed) } else { Ok(()) }
    }

    /// Reserves more space before the records reach the end of it.
    pub fn reserve_ahead(&mut self) {
        if !self.is_nearly_full && self.runs_low_at(self.written.offset) {
            self.is_nearly_full = self.extend(self.file.size + step(self.written.offset)).is_err();
        }
    }

    /// Whether a record of this length will likely go to the page cache with no other I/O.
    pub fn is_write_quick(&self, len: usize) -> bool {
        self.was_last_write_quick && !self.runs_low_at(self.written.offset + len as u64)
    }

    fn runs_low_at(&self, offset: u64) -> bool {
        self.file.size <= offset + step(offset) / 2
    }

    fn extend(&mut self, size: u64) -> io::Result<()> {
        let LogFile { file, size: old_size, size_limit, .. } = &mut self.file;
        let len = size - *old_size;
        let extended = if self.wants_zeros && len <= 2 * MAX_STEP {
            write_zeros(&**file, *old_size, len)
        } else {
            file.reserve(*old_size, len)
        };
        match extended {
            Ok(()) => *old_size = size,
            // Give back what was taken before the disk filled up.
            Err(_) => _ = file.resize(*old_size),
        }
        *size_limit = file.size_limit();
        extended
    }

    /// Durably drops all that was not released.
    pub fn cut_back(&mut self) -> io::Result<()> {
        self.written = self.released;
        let truncated = self.file.truncate(self.released.offset);
        self.has_failed_sync |= truncated.is_err();
        // The kernel drops the pages of a failed sync, so a later one says nothing about them.
        if !self.has_failed_sync {
            self.synced = self.released;
        }
        truncated
    }

    /// Goes on after [`Self::cut_back`]. The cause may have been a full disk, so new space is
    /// written before any unit counts on it.
    pub fn resume(&mut self, commit: CommitStamp) {
        let end = LogPoint { commit, ..self.released };
        (self.written, self.synced, self.released) = (end, end, end);
        (self.has_failed_sync, self.wants_zeros, self.is_nearly_full) = (false, true, true);
    }
}

fn step(offset: u64) -> u64 {
    (offset / 2).clamp(MIN_STEP, MAX_STEP)
}
