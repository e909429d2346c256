//! Finds out which files hold the data, and loads them. Nothing is written until all is loaded.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use super::disk::{Access, FileReader, read_part};
use super::folder::fallback_name;
use super::manifest::{FileStamp, MANIFEST_NAME, Manifest, fingerprint};
use super::payload::STREAM_POSITION_FIELD;
use super::rdb::{self, Loaded};
use super::record::{Format, LogId, LogPoint, log_name, log_number};
use super::scan::{Progress, Scanned, Visitor, scan};
use super::stamp::CommitStamp;
use super::tail::LogFile;
use super::writer::Cut;
use super::{DataError, Folder, Problem, RecoveryError, foreign};
use crate::commit::{CommitNumber, StreamPosition};
use crate::config::Config;
use crate::store::Tx;

/// The field of our snapshots that has the number of the first log file after them.
pub const NEXT_LOG_FIELD: &str = "tidelock-next-log";

/// The field of our snapshots that has the number of the last commit in them.
pub const LAST_COMMIT_FIELD: &str = "tidelock-last-commit";

/// The field of our snapshots that has their point in time, in milliseconds since the Unix epoch.
pub const TIME_FIELD: &str = "tidelock-time-ms";

pub(super) fn first_log_after(snapshot: &Loaded) -> u64 {
    snapshot.aux_int(NEXT_LOG_FIELD).map_or(1, i64::unsigned_abs)
}

/// What recovery loads the data into.
pub trait RecoveryTarget {
    fn databases(&self) -> usize;
    /// Takes a snapshot's keys, functions and scripts.
    fn install(&mut self, keys: Tx, rest: &Loaded) -> Result<(), String>;
    fn apply(&mut self, unit: &[u8]) -> Result<(), String>;
    fn tx(&self) -> &Tx;
}

#[derive(Debug, Default)]
pub struct Recovered {
    pub snapshot_name: Option<String>,
    pub snapshot_size: u64,
    /// The length of the log files that have ended.
    pub earlier_logs_size: u64,
    pub units: u64,
    /// For [`Watermark::start_after`](crate::commit::Watermark::start_after).
    pub last_commit: CommitNumber,
    /// Where the replication stream stood after the last unit, if that was stored.
    pub stream_position: Option<StreamPosition>,
    /// The number of the last log file, unless it is ended, and what it holds.
    pub open_log: Option<(u64, Scanned)>,
    /// The data came from Redis's files. It needs a snapshot of ours before those can be removed.
    pub needs_snapshot: bool,
    /// The manifest did not name this data: the folder is new, or someone has put files into it.
    pub is_new_to_folder: bool,
}

impl Recovered {
    /// The file, offset and length of a torn tail.
    pub fn torn_tail(&self) -> Option<(String, u64, u64)> {
        let (number, scanned) = self.open_log.filter(|(_, scanned)| scanned.torn_len > 0)?;
        Some((log_name(number), scanned.end, scanned.torn_len))
    }
}

impl Folder {
    /// Loads all that the folder holds.
    pub fn recover(
        &mut self,
        config: &Config,
        target: &mut dyn RecoveryTarget,
    ) -> Result<Recovered, RecoveryError> {
        let is_in_use = self.has(MANIFEST_NAME)? && {
            self.read_manifest()?;
            self.manifest.current.snapshot.is_some() || !self.manifest.current.logs.is_empty()
        };
        let named = is_in_use.then(|| self.manifest.current.snapshot.clone());
        let (imported, used_numbers) = if is_in_use {
            (None, self.check_for_added_files(config)?)
        } else {
            (self.import(config, target)?, 0)
        };
        let mut recovered = imported.map_or_else(|| self.load(target, None), Ok)?;
        if let Some((name, offset, _)) =
            recovered.torn_tail().filter(|_| !config.aof_load_truncated)
        {
            return Err(self.error(&name, Problem::TornTail(offset)).into());
        }
        recovered.last_commit = recovered.last_commit.max(used_numbers);
        recovered.is_new_to_folder = named.as_ref() != Some(&self.manifest.current.snapshot);
        let base = self.manifest.current.snapshot.as_ref();
        recovered.needs_snapshot |= base.is_some_and(|base| self.is_imported(base.fingerprint));
        let usual = self.stamp(&config.dbfilename)?;
        let is_taken = usual.is_some_and(|usual| self.is_imported(usual.fingerprint));
        self.snapshot_name =
            if is_taken { fallback_name(&config.dbfilename) } else { config.dbfilename.clone() };
        Ok(recovered)
    }

    /// Loads the data again, up to where a failed log was cut.
    pub fn reload(
        &mut self,
        target: &mut dyn RecoveryTarget,
        cut: &Cut,
    ) -> Result<Recovered, DataError> {
        self.resolve_next()?;
        self.load(target, Some(cut))
    }

    /// Makes what was recovered durable, cuts a torn tail off, and gives the file to append to.
    pub fn resume_log(&mut self, recovered: &Recovered) -> Result<LogFile, DataError> {
        // A killed server leaves bytes and names that can be read but are not on the disk yet.
        let chain = self.manifest.current.clone();
        let snapshot = chain.snapshot.map(|snapshot| snapshot.name);
        for name in snapshot.into_iter().chain(chain.logs.clone().map(log_name)) {
            self.read(&name, |file| file.sync())?;
        }
        self.on("", |disk| disk.sync())?;
        let log = match recovered.open_log {
            None => self.add_log(chain.logs.end, recovered.last_commit)?,
            Some((number, scanned)) => self.reopen_log(number, &scanned, recovered.last_commit)?,
        };
        let is_adopted = |stored: &Manifest| {
            [Some(&stored.current), stored.next.as_ref()].contains(&Some(&self.manifest.current))
        };
        let is_stored = self.stored.as_ref().is_some_and(is_adopted);
        match self.clean_up() {
            // A full disk must not keep the server from serving reads.
            Err(error) if is_stored => tracing::warn!("Older files remain for now: {error}"),
            cleaned => cleaned?,
        }
        Ok(log)
    }

    /// Cuts a torn tail off. A file of an older format is ended, and a new one follows it.
    fn reopen_log(
        &mut self,
        number: u64,
        scanned: &Scanned,
        last_commit: CommitNumber,
    ) -> Result<LogFile, DataError> {
        let (name, end) = (log_name(number), scanned.end);
        let log = self.on(&name, |disk| {
            let mut log = LogFile::new(disk.open(&name, Access::Write)?, self.log_id(number), end);
            log.truncate(end).map(|()| log)
        })?;
        if scanned.format != Format::default() {
            let next = self.add_log(number + 1, last_commit)?;
            self.on(&name, |_| log.write_end(end).and_then(|()| log.file.sync()))?;
            return Ok(next);
        }
        if scanned.mark.is_none_or(|mark| mark.offset < end) {
            let commit = CommitStamp { number: last_commit, ..scanned.progress.commit };
            let marked = log.write_mark(LogPoint { offset: end, commit });
            // A disk that cannot be written must not keep the server from serving reads.
            if let Err(error) = marked.and_then(|()| log.file.sync()) {
                tracing::warn!("The sync mark of {name} stays behind for now: {error}");
            }
        }
        Ok(log)
    }

    fn is_imported(&self, fingerprint: u64) -> bool {
        self.manifest.imported.contains(&fingerprint)
    }

    /// Starts using a folder without data of ours. It loads Redis's append-only files, if there are
    /// any, and otherwise makes any snapshot the base of the chain.
    fn import(
        &mut self,
        config: &Config,
        target: &mut dyn RecoveryTarget,
    ) -> Result<Option<Recovered>, RecoveryError> {
        if self.stored.is_none() && self.has_logged_writes()? {
            let problem = Problem::Manifest("this file is missing");
            return Err(self.error(MANIFEST_NAME, problem).into());
        }
        let Config { dbfilename, appenddirname, appendfilename, .. } = config;
        let found = foreign::find(&self.path, dbfilename, appenddirname, appendfilename)?;
        if self.has(&fallback_name(dbfilename))? {
            return Err(self.error(&fallback_name(dbfilename), Problem::OtherSnapshot).into());
        }
        self.manifest.imported.clear();
        let dump = self.stamp(dbfilename)?;
        let Some(found) = found.filter(|found| found.path() != self.path.join(dbfilename)) else {
            return Ok(dump.map_or(Ok(()), |dump| self.adopt(dump)).map(|()| None)?);
        };
        let mut keys = Tx::new(target.databases(), 0);
        let (loaded, mut units) = found.load(&mut keys)?;
        units.may_be_cut_short = config.aof_load_truncated;
        let unloadable =
            |cause| DataError { path: found.path().into(), problem: Problem::Unloadable(cause) };
        target.install(keys, &loaded).map_err(unloadable)?;
        let mut recovered = Recovered { needs_snapshot: true, ..Recovered::default() };
        units.for_each(|unit| target.apply(unit).inspect(|()| recovered.units += 1))?;
        found.confirm(target.tx())?;
        let append_only = self.append_only_files(config)?.into_iter();
        self.manifest.imported = append_only.chain(dump).map(|file| file.fingerprint).collect();
        recovered.snapshot_name = Some(found.path().display().to_string());
        Ok(Some(recovered))
    }

    fn has_logged_writes(&self) -> Result<bool, DataError> {
        for name in self.list()?.iter().filter(|name| log_number(name).is_some()) {
            let start = self.read(name, |file| read_part(file, 0, 1 << 10))?;
            let format = LogId::from_file_header(&start).map_or(Format::Two, |found| found.1);
            if start.len() as u64 > format.records_start() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes a snapshot that the manifest did not name the base of the chain.
    pub(super) fn adopt(&mut self, snapshot: FileStamp) -> Result<(), DataError> {
        if !self.is_ours(&snapshot.name)? {
            self.manifest.imported.push(snapshot.fingerprint);
        }
        self.manifest.current.snapshot = Some(snapshot);
        Ok(())
    }

    pub(super) fn is_ours(&self, snapshot: &str) -> Result<bool, DataError> {
        let start = self.read(snapshot, |file| read_part(file, 0, 32))?;
        Ok(memchr::memmem::find(&start, b"tidelock-ver").is_some())
    }

    /// Adopts a snapshot that was put into the folder if that hides no other data, or refuses it.
    /// Gives the last commit number of the data that it replaces, or 0.
    fn check_for_added_files(&mut self, config: &Config) -> Result<CommitNumber, DataError> {
        let mut append_only = self.append_only_files(config)?.into_iter();
        if let Some(file) = append_only.find(|file| !self.is_imported(file.fingerprint)) {
            return Err(self.error(&file.name, Problem::UnexpectedFile));
        }
        let base = self.manifest.current.snapshot.clone();
        let name = base.as_ref().map_or(&config.dbfilename, |base| &base.name);
        if *name != config.dbfilename
            && let Some(usual) = self.stamp(&config.dbfilename)?
            && !self.is_imported(usual.fingerprint)
        {
            return Err(self.error(&usual.name, Problem::UnexpectedFile));
        }
        match self.stamp(name)? {
            found if found == base => Ok(0),
            None => Err(self.error(name, Problem::MissingSnapshot)),
            Some(found) => {
                let logs = self.manifest.current.logs.clone();
                let replayed =
                    self.replay(logs.clone(), None, Progress::default(), &mut |_, _| Ok(()))?;
                if replayed.units > 0 {
                    return Err(self.error(name, Problem::UnexpectedFile));
                }
                tracing::warn!("{name} was put into the folder, and is loaded as all of the data");
                // The old log has no units, but its replication position is not this snapshot's.
                self.manifest.current.logs = logs.end..logs.end;
                self.adopt(found).map(|()| replayed.last_commit)
            }
        }
    }

    /// Redis's append-only files under the names that the settings give.
    pub(super) fn append_only_files(&self, config: &Config) -> Result<Vec<FileStamp>, DataError> {
        let entries = fs::read_dir(self.path.join(&config.appenddirname)).into_iter().flatten();
        let inside = |entry: fs::DirEntry| Path::new(&config.appenddirname).join(entry.file_name());
        let paths = entries.flatten().map(inside).chain([config.appendfilename.clone().into()]);
        let stamp = |path: std::path::PathBuf| {
            let name = path.display().to_string();
            let fingerprint =
                self.on(&name, |_| fingerprint(&File::open(self.path.join(path))?))?;
            Ok(FileStamp { name, fingerprint })
        };
        paths.filter(|path| self.path.join(path).is_file()).map(stamp).collect()
    }

    fn load(
        &mut self,
        target: &mut dyn RecoveryTarget,
        cut: Option<&Cut>,
    ) -> Result<Recovered, DataError> {
        let (chain, mut snapshot_size) = (self.manifest.current.clone(), 0);
        let mut progress = Progress::default();
        if let Some(FileStamp { name, .. }) = &chain.snapshot {
            let mut keys = Tx::new(target.databases(), 0);
            let loaded = self.load_snapshot(name, &mut keys)?;
            let installed = target.install(keys, &loaded);
            installed.map_err(|cause| self.error(name, Problem::Unloadable(cause)))?;
            snapshot_size = loaded.len;
            progress.commit.number = loaded.aux_int(LAST_COMMIT_FIELD).map_or(0, i64::unsigned_abs);
            progress.position =
                loaded.aux(STREAM_POSITION_FIELD).and_then(StreamPosition::from_field);
            if chain.logs.is_empty() {
                // A repair finds a snapshot's log by this number, so a restored backup must use it too.
                let first = first_log_after(&loaded);
                self.manifest.current.logs = first..first;
            }
        }
        let logs = chain.logs.start..cut.map_or(chain.logs.end, |cut| cut.number + 1);
        let replayed = self.replay(logs, cut, progress, &mut |_, unit| target.apply(unit))?;
        let snapshot_name = chain.snapshot.as_ref().map(|snapshot| snapshot.name.clone());
        Ok(Recovered { snapshot_name, snapshot_size, ..replayed })
    }

    pub(super) fn load_snapshot(&self, name: &str, keys: &mut Tx) -> Result<Loaded, DataError> {
        let unloadable = |cause| self.error(name, Problem::Unloadable(cause));
        let loaded = self.read(name, |file| Ok(rdb::load(FileReader { file, offset: 0 }, keys)))?;
        let loaded = loaded.map_err(|error| unloadable(error.to_string()))?;
        if !loaded.has_checksum && self.is_ours(name)? {
            return Err(unloadable(format!(
                "at byte {}: its checksum is wiped out",
                loaded.len - 8
            )));
        }
        Ok(loaded)
    }

    /// Gives `visit` each unit in these log files. `progress` is what precedes them.
    fn replay(
        &self,
        logs: Range<u64>,
        cut: Option<&Cut>,
        mut progress: Progress,
        visit: &mut Visitor<'_>,
    ) -> Result<Recovered, DataError> {
        let mut replayed = Recovered::default();
        for number in logs {
            let (name, id) = (log_name(number), self.log_id(number));
            if !self.has(&name)? {
                let last_intact = progress.commit.number;
                return Err(self.error(&name, Problem::MissingLog { number, last_intact }));
            }
            let limit = cut.filter(|cut| cut.number == number).map_or(u64::MAX, |cut| cut.end);
            let scanned = self.read(&name, |file| Ok(scan(file, id, limit, progress, visit)))?;
            if let Some((earlier, open)) = replayed.open_log {
                // A file is ended, durably, before the next one is written to.
                if scanned.is_ok_and(|scanned| scanned.is_unused()) {
                    continue;
                }
                let what = "it breaks off here, and the next file is not an unused one";
                return Err(self.error(&log_name(earlier), open.damage(earlier, what)));
            }
            let scanned = scanned.map_err(|problem| self.error(&name, problem))?;
            progress = scanned.progress;
            replayed.units += scanned.units;
            // After a repair, the mark remembers the numbers that were given up.
            let marked = scanned.mark.map_or(0, |mark| mark.commit.number);
            replayed.last_commit = replayed.last_commit.max(marked);
            if scanned.is_continued {
                replayed.earlier_logs_size += scanned.end;
            } else {
                replayed.open_log = Some((number, scanned));
            }
        }
        let last_commit = replayed.last_commit.max(progress.commit.number);
        Ok(Recovered { last_commit, stream_position: progress.position, ..replayed })
    }
}
