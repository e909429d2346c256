//! Makes a new data folder from another: as it was at some point, or as it is.
//!
//! The manifest is written first and each log's header last, so that a server refuses to start on
//! a folder whose making was interrupted.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use super::segment::{self, Segment, at, create_file, fault, sync_folder, write_manifest};
use super::timeline::{RestorePoint, Timeline, retired_segments, scan_log, snapshot_stamp};
use crate::durability::disk::FileReader;
use crate::durability::manifest::{Chain, FileStamp, Manifest, fingerprint};
use crate::durability::payload::push_unit;
use crate::durability::record::{
    Format, HEADER_LEN, Header, Kind, LogId, LogPoint, SyncMark, log_name,
};
use crate::durability::stamp::CommitStamp;
use crate::durability::{Access, Disk, RealDisk};

const COPY_BYTES: usize = 1 << 20;

/// The last commit in a new folder.
#[derive(Clone, Copy)]
pub enum AsOf {
    Unit(CommitStamp),
    /// No unit follows the snapshot, which knows its own time and not that of its last unit.
    Snapshot(CommitStamp),
}

impl AsOf {
    fn new(snapshot: CommitStamp, last: CommitStamp) -> Self {
        if last == snapshot { Self::Snapshot(last) } else { Self::Unit(last) }
    }
}

/// A folder that was empty or missing. Unless it is [kept](Self::keep), it goes back to that.
pub struct NewFolder {
    path: PathBuf,
    existed: bool,
    is_kept: bool,
}

impl NewFolder {
    /// `source` is the folder that it will be filled from, which must not change.
    pub fn make(path: &Path, source: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path).map_err(at(path))?;
        let source = source.canonicalize().map_err(at(source))?;
        let existing = path.ancestors().find(|part| part.exists()).unwrap_or(&path);
        let mut missing = path.components().skip(existing.components().count());
        if missing.any(|part| part == Component::ParentDir) {
            return Err(fault(&path, "this path has `..` after a folder that does not exist"));
        } else if existing.canonicalize().map_err(at(existing))?.starts_with(source) {
            return Err(fault(&path, "the new folder must be outside the data folder"));
        }
        let existed = path.exists();
        if existed && fs::read_dir(&path).map_err(at(&path))?.next().is_some() {
            return Err(fault(&path, "this folder is not empty. Name a new one"));
        }
        RealDisk::new(&path).lock(Access::Write).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => fault(&path, "a server is using this folder"),
            _ => fault(&path, error),
        })?;
        Ok(Self { path, existed, is_kept: false })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn keep(mut self) -> io::Result<()> {
        sync_folder(&self.path).inspect(|()| self.is_kept = true)
    }

    /// Removes all that has been written.
    pub fn clear(&self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

impl Drop for NewFolder {
    fn drop(&mut self) {
        if !self.is_kept {
            self.clear();
            let _ = (!self.existed).then(|| fs::remove_dir(&self.path));
        }
    }
}

impl Timeline {
    /// Writes a snapshot of this name, and a log that leads from it to `point`.
    pub fn restore(
        &self,
        point: RestorePoint,
        into: &NewFolder,
        snapshot_name: &str,
    ) -> io::Result<AsOf> {
        let run = self.run_with(point).and_then(|run| Some((run, run.base?)));
        let (run, base) = run.ok_or_else(|| io::Error::other("that point is out of reach"))?;
        let snapshot = self.segments[base].snapshot()?;
        let fingerprint = snapshot.as_ref().map(|file| fingerprint(file)).transpose()?;
        let stamp =
            fingerprint.map(|fingerprint| FileStamp { name: snapshot_name.into(), fingerprint });
        let manifest =
            Manifest { current: Chain { snapshot: stamp, logs: 1..2 }, ..Manifest::fresh() };
        write_manifest(&into.path, &manifest)?;
        if let Some(snapshot) = &snapshot {
            copy(snapshot, 0, snapshot.metadata()?.len(), &into.path.join(snapshot_name))?;
        }

        let mut log = NewLog::create(&into.path, manifest.salt, run.start)?;
        let (mut is_complete, mut logs) = (run.start == run.last, run.logs.iter());
        while !is_complete {
            let &(index, number) = logs.next().ok_or_else(changed_meanwhile)?;
            let scanned =
                scan_log(&self.segments[index], number, log.last, &mut |unit, effects| {
                    is_complete |= !point.is_after(unit);
                    if !is_complete {
                        log.push(unit, effects).map_err(|error| error.to_string())?;
                        is_complete = unit == run.last;
                    }
                    Ok(())
                });
            // Damage after the point does not matter.
            if !is_complete {
                scanned?;
            }
        }
        Ok(AsOf::new(run.start, log.finish()?))
    }
}

fn changed_meanwhile() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the log was cut while it was being read")
}

/// A log file that is written from start to end, and synced once.
struct NewLog {
    path: PathBuf,
    file: File,
    id: LogId,
    end: u64,
    record: Vec<u8>,
    last: CommitStamp,
}

impl NewLog {
    fn create(dir: &Path, salt: u64, last: CommitStamp) -> io::Result<Self> {
        let (id, end) = (LogId { number: 1, salt }, Format::default().records_start());
        let path = dir.join(log_name(id.number));
        Ok(Self { file: create_file(&path)?, path, id, end, record: Vec::new(), last })
    }

    fn push(&mut self, unit: CommitStamp, effects: &[u8]) -> io::Result<()> {
        if unit.number <= self.last.number {
            return Err(io::Error::other(format!("unit {} is out of order", unit.number)));
        } else if self.record.is_empty() {
            self.record.resize(HEADER_LEN, 0);
            self.last.push(&mut self.record);
        }
        push_unit(&mut self.record, self.last, unit, effects);
        self.last = unit;
        if self.record.len() < COPY_BYTES { Ok(()) } else { self.write_record() }
    }

    fn write_record(&mut self) -> io::Result<()> {
        Header::write(&mut self.record, Kind::Units, self.id, self.end, 0);
        self.file.write_all_at(&self.record, self.end).map_err(at(&self.path))?;
        self.end += self.record.len() as u64;
        self.record.clear();
        Ok(())
    }

    fn finish(mut self) -> io::Result<CommitStamp> {
        if !self.record.is_empty() {
            self.write_record()?;
        }
        let end = LogPoint { offset: self.end, commit: self.last };
        write_log_start(&self.file, self.id, Format::default(), end).map_err(at(&self.path))?;
        Ok(self.last)
    }
}

/// Completes a log file whose records are written up to `end`.
fn write_log_start(file: &File, id: LogId, format: Format, end: LogPoint) -> io::Result<()> {
    let mut start = id.file_header(format);
    if format != Format::One {
        start.extend(SyncMark::encode(end, id));
    }
    file.write_all_at(&start, 0).and_then(|()| file.sync_data())
}

/// Copies all that the data folder `dir` holds at `now_ms`.
pub fn back_up(dir: &Path, into: &NewFolder, with_history: bool, now_ms: i64) -> io::Result<AsOf> {
    let live = Segment::open_live(dir)?;
    let start = snapshot_stamp(&live)?;
    let (mut manifest, mut last) = (live.manifest.clone(), start);
    let mut logs = Vec::new();
    for number in manifest.current.logs.clone() {
        let scanned = scan_log(&live, number, last, &mut |_, _| Ok(()))?;
        last = if scanned.units > 0 { scanned.progress.commit } else { last };
        logs.push((number, scanned));
        // The server may have ended this file since, and written to the next.
        if !scanned.is_continued {
            manifest.current.logs.end = number + 1;
            break;
        }
    }
    write_manifest(&into.path, &manifest)?;
    if let Some((stamp, file)) = manifest.current.snapshot.as_ref().zip(live.snapshot()?) {
        copy(&file, 0, file.metadata()?.len(), &into.path.join(&stamp.name))?;
    }
    for (number, scanned) in logs {
        let (name, id) = (log_name(number), LogId { number, salt: manifest.salt });
        let (path, start) = (into.path.join(&name), scanned.format.records_start());
        let file = copy(&live.file(&name)?, start, scanned.end, &path)?;
        // The source's mark may know of numbers that were given up, which must not be used again.
        let marked = scanned.mark.map(|mark| mark.commit);
        let commit = marked.filter(|marked| marked.number > scanned.progress.commit.number);
        let end =
            LogPoint { offset: scanned.end, commit: commit.unwrap_or(scanned.progress.commit) };
        write_log_start(&file, id, scanned.format, end).map_err(at(&path))?;
    }
    segment::write_log_end(&into.path, live.log_end_ms.unwrap_or(now_ms))?;
    let history = segment::make_history_folder(&into.path)?;
    if with_history {
        for segment in retired_segments(dir, Some(&live)).0 {
            copy_segment(&segment.path, &history)?;
        }
    }
    sync_folder(&history).map(|()| AsOf::new(start, last))
}

/// What the server prunes meanwhile is left out.
fn copy_segment(from: &Path, history: &Path) -> io::Result<()> {
    let unless_pruned = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Ok(()),
        _ => Err(at(from)(error)),
    };
    let entries = match fs::read_dir(from) {
        Ok(entries) => entries,
        Err(error) => return unless_pruned(error),
    };
    let to = history.join(from.file_name().unwrap_or_default());
    segment::make_private_folder(&to)?;
    for entry in entries.flatten() {
        match File::open(entry.path()) {
            Ok(file) => _ = copy(&file, 0, file.metadata()?.len(), &to.join(entry.file_name()))?,
            Err(error) => unless_pruned(error)?,
        }
    }
    sync_folder(&to)
}

/// Copies the bytes from `start` to `end` to the same place in a new file, and syncs that.
fn copy(from: &File, start: u64, end: u64, to: &Path) -> io::Result<File> {
    let (copy, mut buffer) = (create_file(to)?, vec![0; COPY_BYTES]);
    for offset in (start..end).step_by(COPY_BYTES) {
        let part = &mut buffer[..(end - offset).min(COPY_BYTES as u64) as usize];
        let read = FileReader { file: from, offset }.read_exact(part);
        read.map_err(|error| fault(to, format!("cannot read the original: {error}")))?;
        copy.write_all_at(part, offset).map_err(at(to))?;
    }
    copy.sync_data().map_err(at(to)).map(|()| copy)
}
