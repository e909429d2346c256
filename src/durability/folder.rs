//! The data folder, and the order in which its files change.
//!
//! A file is synced before the manifest names it, and is removed only after the manifest has
//! durably stopped naming it. So a crash at any step leaves one whole *chain*: a snapshot, if
//! there is one, and the log files that follow it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::disk::{Access, Disk, DiskFile, read_part};
use super::history::History;
use super::manifest::{Chain, FileStamp, MANIFEST_NAME, MAX_MANIFEST_LEN, Manifest, fingerprint};
use super::record::{Format, LogId, LogPoint, SyncMark, log_name, log_number};
use super::stamp::CommitStamp;
use super::tail::LogFile;
use super::{DataError, Problem};
use crate::commit::CommitNumber;

pub(super) const SNAPSHOT_DRAFT: &str = "tidelock.snapshot.tmp";
const MANIFEST_DRAFT: &str = "tidelock.manifest.tmp";

/// The name that snapshots get while a file of Redis's has the usual one.
pub(super) fn fallback_name(dbfilename: &str) -> String {
    format!("tidelock-{dbfilename}")
}

pub struct Folder {
    pub(super) path: PathBuf,
    pub(super) disk: Arc<dyn Disk>,
    pub(super) manifest: Manifest,
    /// What the manifest file is known to hold.
    pub(super) stored: Option<Manifest>,
    /// The name that the next snapshot gets.
    pub(super) snapshot_name: String,
    /// The archive for the files that a new snapshot replaces, if history is kept.
    pub(super) history: Option<Arc<History>>,
    /// While the folder is open only for reading: the fingerprints that its manifest and logs had then.
    seen: Option<Vec<(String, u64)>>,
}

impl Folder {
    /// Locks the folder. Nothing in it is read or changed yet.
    pub fn open(path: PathBuf, disk: Arc<dyn Disk>, access: Access) -> Result<Self, DataError> {
        let manifest = Manifest::fresh();
        let mut folder = Self {
            path,
            disk,
            manifest,
            stored: None,
            snapshot_name: String::new(),
            history: None,
            seen: None,
        };
        folder.lock(access)?;
        if access == Access::Read {
            folder.seen = Some(folder.own_files()?);
        }
        Ok(folder)
    }

    /// Lets other servers have a folder that was opened only to be read.
    pub fn unlock(&self) {
        self.disk.unlock();
    }

    /// Takes the lock for writing, unless another server has changed the folder since it was read.
    pub(super) fn lock_for_writing(&mut self) -> Result<(), DataError> {
        let Some(seen) = &self.seen else { return Ok(()) };
        self.lock(Access::Write)?;
        if self.own_files().ok().as_ref() != Some(seen) {
            self.unlock();
            return Err(self.error("", Problem::UsedSince));
        }
        self.seen = None;
        Ok(())
    }

    fn lock(&self, access: Access) -> Result<(), DataError> {
        self.disk.lock(access).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => self.error("", Problem::InUse),
            _ => self.error("", error),
        })
    }

    fn own_files(&self) -> Result<Vec<(String, u64)>, DataError> {
        let mut names = self.list()?;
        names.retain(|name| name == MANIFEST_NAME || log_number(name).is_some());
        let stamp = |name: String| self.read(&name, fingerprint).map(|print| (name, print));
        names.into_iter().map(stamp).collect()
    }

    pub fn snapshot_name(&self) -> &str {
        &self.snapshot_name
    }

    pub(super) fn error(&self, name: &str, problem: impl Into<Problem>) -> DataError {
        let path = if name.is_empty() { self.path.clone() } else { self.path.join(name) };
        DataError { path, problem: problem.into() }
    }

    /// Does some I/O, and names the file if it fails.
    pub(super) fn on<T>(
        &self,
        name: &str,
        work: impl FnOnce(&dyn Disk) -> io::Result<T>,
    ) -> Result<T, DataError> {
        work(&*self.disk).map_err(|error| self.error(name, error))
    }

    pub(super) fn read<T>(
        &self,
        name: &str,
        work: impl FnOnce(&dyn DiskFile) -> io::Result<T>,
    ) -> Result<T, DataError> {
        self.on(name, |disk| work(&*disk.open(name, Access::Read)?))
    }

    pub(super) fn list(&self) -> Result<Vec<String>, DataError> {
        let mut names = self.on("", |disk| disk.list())?;
        names.sort();
        Ok(names)
    }

    pub(super) fn has(&self, name: &str) -> Result<bool, DataError> {
        Ok(self.list()?.iter().any(|found| found == name))
    }

    /// The file of this name as it is now, if there is one.
    pub(super) fn stamp(&self, name: &str) -> Result<Option<FileStamp>, DataError> {
        let fingerprint = self.has(name)?.then(|| self.read(name, fingerprint)).transpose()?;
        Ok(fingerprint.map(|fingerprint| FileStamp { name: name.into(), fingerprint }))
    }

    pub(super) fn log_id(&self, number: u64) -> LogId {
        LogId { number, salt: self.manifest.salt }
    }

    pub(super) fn read_manifest(&mut self) -> Result<(), DataError> {
        let bytes = self.read(MANIFEST_NAME, |file| read_part(file, 0, MAX_MANIFEST_LEN))?;
        self.manifest =
            Manifest::parse(&bytes).map_err(|error| self.error(MANIFEST_NAME, error))?;
        self.stored = Some(self.manifest.clone());
        // It is stored before any file of the current format is named, so older versions refuse it.
        self.manifest.format = Format::default();
        self.resolve_next()
    }

    pub(super) fn store_manifest(&mut self) -> Result<(), DataError> {
        if self.stored.take().as_ref() != Some(&self.manifest) {
            self.on(MANIFEST_NAME, |disk| {
                let draft = disk.create(MANIFEST_DRAFT)?;
                draft.write(self.manifest.to_text().as_bytes(), 0)?;
                draft.sync()?;
                // The names of the files that it lists must be durable before it is.
                disk.sync()?;
                disk.rename(MANIFEST_DRAFT, MANIFEST_NAME)?;
                disk.sync()
            })?;
        }
        self.stored = Some(self.manifest.clone());
        Ok(())
    }

    /// Makes the manifest's `next` chain the current one if its snapshot was renamed into place.
    pub(super) fn resolve_next(&mut self) -> Result<(), DataError> {
        if let Some(next @ Chain { snapshot: Some(stamp), .. }) = &self.manifest.next
            && self.stamp(&stamp.name)?.as_ref() == Some(stamp)
        {
            self.manifest.current = next.clone();
        }
        self.manifest.next = None;
        Ok(())
    }

    /// Brings the manifest up to date, and removes our files that it does not name.
    pub(super) fn clean_up(&mut self) -> Result<(), DataError> {
        let _ = self.disk.remove(SNAPSHOT_DRAFT);
        self.resolve_next()?;
        self.store_manifest()?;
        let is_obsolete = |number| !self.manifest.current.logs.contains(&number);
        let mut obsolete =
            self.list()?.into_iter().filter(|name| log_number(name).is_some_and(is_obsolete));
        obsolete.try_for_each(|name| self.on(&name, |disk| disk.remove(&name)))
    }

    /// Makes an empty log file. Its units will have numbers above `last_commit`.
    pub(super) fn create_log(
        &self,
        number: u64,
        last_commit: CommitNumber,
    ) -> Result<LogFile, DataError> {
        let (id, name, format) = (self.log_id(number), log_name(number), Format::default());
        let commit = CommitStamp { number: last_commit, time_ms: 0 };
        let start = LogPoint { offset: format.records_start(), commit };
        self.on(&name, |disk| {
            let file = disk.create(&name)?;
            file.write(&[id.file_header(format), SyncMark::encode(start, id)].concat(), 0)?;
            file.sync()?;
            Ok(LogFile::new(file, id, start.offset))
        })
    }

    /// Makes an empty log file the last of the chain.
    pub(super) fn add_log(
        &mut self,
        number: u64,
        last_commit: CommitNumber,
    ) -> Result<LogFile, DataError> {
        // An earlier attempt may have left an unused file of this number. The manifest must not
        // list it while it is being replaced.
        self.manifest.current.logs.end = number;
        self.store_manifest()?;
        let log = self.create_log(number, last_commit)?;
        self.manifest.current.logs.end = number + 1;
        self.store_manifest()?;
        Ok(log)
    }

    /// Makes the synced draft the snapshot, with these logs after it.
    pub(super) fn publish(&mut self, logs: std::ops::Range<u64>) -> Result<(), DataError> {
        let name = self.snapshot_name.clone();
        let fingerprint = self.read(SNAPSHOT_DRAFT, fingerprint)?;
        let snapshot = Some(FileStamp { name: name.clone(), fingerprint });
        let is_same_log = self.manifest.current.logs.contains(&logs.start);
        self.manifest.next = Some(Chain { snapshot, logs });
        self.store_manifest()?;
        self.history.iter().for_each(|history| history.keep(&self.manifest));
        self.keep_added_file(&name)?;
        self.on(&name, |disk| disk.rename(SNAPSHOT_DRAFT, &name).and_then(|()| disk.sync()))?;
        let old = self.manifest.current.snapshot.clone();
        if let Err(error) = self.clean_up() {
            tracing::warn!("The snapshot is saved, but older files remain for now: {error}");
        } else if let Some(old) = old.filter(|old| old.name == fallback_name(&name)) {
            let _ = self.disk.remove(&old.name);
        }
        self.history.iter().for_each(|history| history.note_replaced(is_same_log));
        Ok(())
    }

    /// If someone has put another file under the snapshot's name, renames it so that it is kept.
    fn keep_added_file(&self, name: &str) -> Result<(), DataError> {
        let Some(found) = self.stamp(name)? else { return Ok(()) };
        if self.manifest.current.snapshot.as_ref() != Some(&found) {
            let kept = format!("{name}.kept-{:016x}", found.fingerprint);
            self.on(name, |disk| disk.rename(name, &kept))?;
            tracing::warn!("{name} was not this server's snapshot. It is kept as {kept}, unloaded");
        }
        Ok(())
    }
}
