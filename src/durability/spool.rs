//! Carries a snapshot from its thread to a replica's connection.
//!
//! Normally the replica sets the pace and little is held. But only one snapshot can be taken at a
//! time, and writes pile up old values while it lasts. So a spool can be told to hurry, and then
//! puts what the replica has not read into a temporary file that has no name.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::memory::BufferBytes;

const MAX_BYTES_IN_MEMORY: usize = 2 << 20;
const FILE_READ_BYTES: u64 = 512 << 10;

#[derive(Default)]
struct Contents {
    /// These come before all that is in the file.
    parts: VecDeque<(Vec<u8>, BufferBytes)>,
    bytes_in_memory: usize,
    file: Option<Arc<File>>,
    file_len: u64,
    is_hurried: bool,
    is_complete: bool,
    has_writer_gone: bool,
    has_reader_gone: bool,
}

pub struct Spool {
    folder: PathBuf,
    contents: Mutex<Contents>,
    has_room: Condvar,
    has_more: Notify,
}

/// Flushing it says that the snapshot is complete.
pub struct SpoolWriter(Arc<Spool>);

pub struct SpoolReader {
    spool: Arc<Spool>,
    file_offset: u64,
}

impl Spool {
    /// `folder` is where the file goes, if one is needed.
    pub(super) fn open(folder: PathBuf) -> (Arc<Self>, SpoolWriter, SpoolReader) {
        let (contents, has_room, has_more) = Default::default();
        let spool = Arc::new(Self { folder, contents, has_room, has_more });
        (spool.clone(), SpoolWriter(spool.clone()), SpoolReader { spool, file_offset: 0 })
    }

    /// From now on, the writer does not wait for the reader.
    pub(super) fn hurry(&self) {
        self.change(|contents| contents.is_hurried = true);
    }

    fn change<T>(&self, change: impl FnOnce(&mut Contents) -> T) -> T {
        let result = change(&mut self.contents.lock());
        self.has_room.notify_one();
        self.has_more.notify_one();
        result
    }
}

impl Write for SpoolWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let spool = &*self.0;
        let mut contents = spool.contents.lock();
        let is_full = |contents: &Contents| contents.bytes_in_memory >= MAX_BYTES_IN_MEMORY;
        spool.has_room.wait_while(&mut contents, |contents| {
            is_full(contents) && !contents.is_hurried && !contents.has_reader_gone
        });
        if contents.has_reader_gone {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let (fits, file, offset) = (!is_full(&contents), contents.file.clone(), contents.file_len);
        drop(contents);
        if fits && file.is_none() {
            let (part, buffered) = (bytes.to_vec(), BufferBytes::of(bytes.len()));
            spool.change(|contents| {
                contents.bytes_in_memory += part.len();
                contents.parts.push_back((part, buffered));
            });
        } else {
            let file =
                file.map_or_else(|| tempfile::tempfile_in(&spool.folder).map(Arc::new), Ok)?;
            file.write_all_at(bytes, offset)?;
            let end = offset + bytes.len() as u64;
            spool.change(|contents| (contents.file, contents.file_len) = (Some(file), end));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.change(|contents| contents.is_complete = true);
        Ok(())
    }
}

impl Drop for SpoolWriter {
    fn drop(&mut self) {
        self.0.change(|contents| contents.has_writer_gone = true);
    }
}

impl Contents {
    /// Whether all of the snapshot has been written.
    fn has_ended(&self) -> io::Result<bool> {
        if self.has_writer_gone && !self.is_complete {
            return Err(io::Error::other("its snapshot was given up"));
        }
        Ok(self.is_complete)
    }
}

impl SpoolReader {
    /// The snapshot's length, once all of it is there. Call it before reading.
    pub async fn whole_len(&self) -> io::Result<u64> {
        self.spool.hurry();
        while !self.spool.contents.lock().has_ended()? {
            self.spool.has_more.notified().await;
        }
        let contents = self.spool.contents.lock();
        Ok(contents.bytes_in_memory as u64 + contents.file_len)
    }

    /// `None` is the end of a complete snapshot.
    pub async fn next_part(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let (file, unread, has_ended) = {
                let mut contents = self.spool.contents.lock();
                if let Some((part, _)) = contents.parts.pop_front() {
                    contents.bytes_in_memory -= part.len();
                    self.spool.has_room.notify_one();
                    return Ok(Some(part));
                }
                (contents.file.clone(), contents.file_len - self.file_offset, contents.has_ended()?)
            };
            match file {
                Some(file) if unread > 0 => return self.read_file(file, unread).await.map(Some),
                _ if has_ended => return Ok(None),
                _ => self.spool.has_more.notified().await,
            }
        }
    }

    async fn read_file(&mut self, file: Arc<File>, unread: u64) -> io::Result<Vec<u8>> {
        let (offset, len) = (self.file_offset, unread.min(FILE_READ_BYTES));
        self.file_offset += len;
        let read = move || {
            let mut part = vec![0; len as usize];
            file.read_exact_at(&mut part, offset).map(|()| part)
        };
        tokio::task::spawn_blocking(read).await?
    }
}

impl Drop for SpoolReader {
    fn drop(&mut self) {
        let file = self.spool.change(|contents| {
            contents.has_reader_gone = true;
            contents.file.take()
        });
        // Closing a large file frees its blocks, which takes too long for an I/O thread.
        if let (Some(file), Ok(runtime)) = (file, tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(|| drop(file));
        }
    }
}
