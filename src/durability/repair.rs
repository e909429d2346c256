//! Makes a damaged folder loadable. No byte is thrown away: what is given up is kept in copies.

use super::disk::{Access, read_part};
use super::folder::fallback_name;
use super::manifest::{MANIFEST_NAME, Manifest};
use super::record::{Format, HEADER_LEN, LogId, LogPoint, log_name, log_number};
use super::recovery::first_log_after;
use super::scan::survey_remains;
use super::stamp::CommitStamp;
use super::tail::LogFile;
use super::{DataError, Folder, Problem};
use crate::commit::CommitNumber;
use crate::config::Config;
use crate::store::Tx;

impl Folder {
    /// Repairs what [`Self::recover`] stopped at, and says what it did. `None` means that it cannot.
    pub fn repair(
        &mut self,
        problem: &Problem,
        config: &Config,
    ) -> Result<Option<Vec<String>>, DataError> {
        match *problem {
            Problem::DamagedLog { number, offset, last_intact, .. } => {
                self.give_up_from(number, offset, last_intact).map(Some)
            }
            Problem::MissingLog { number, last_intact } => {
                self.give_up_from(number, 0, last_intact).map(Some)
            }
            Problem::Manifest(_) => self.rebuild_manifest(config),
            _ => Ok(None),
        }
    }

    /// Later units may depend on the lost ones, so the log ends at the damage.
    fn give_up_from(
        &mut self,
        first: u64,
        offset: u64,
        last_intact: CommitNumber,
    ) -> Result<Vec<String>, DataError> {
        let (mut report, mut last_known) = (Vec::new(), None);
        for number in first..self.manifest.current.logs.end {
            let (name, from) = (log_name(number), if number == first { offset } else { 0 });
            if !self.has(&name)? {
                report.push(format!("Gave up all the writes in the missing {name}."));
                continue;
            }
            let (copy, bytes) = self.keep_copy(&name)?;
            let remains = survey_remains(&bytes, self.log_id(number), from);
            last_known = last_known.max(remains.last_commit);
            let damaged =
                if number == first { "what is damaged or missing there and " } else { "" };
            report.push(format!(
                "Gave up {name} from byte {from} on: {damaged}{} intact commands, transactions \
                 or scripts. The whole file is kept as {copy}.",
                remains.intact_units
            ));
        }
        report.push(describe_loss(last_intact, last_known));
        self.manifest.current.logs.end = first + 1;
        self.store_manifest()?;
        self.end_log_at(first, offset, last_known.unwrap_or(0).max(last_intact))?;
        self.on("", |disk| disk.sync())?;
        self.clean_up()?;
        Ok(report)
    }

    /// Its mark keeps `last_commit`, so that the numbers that were given up are not used again.
    fn end_log_at(
        &self,
        number: u64,
        offset: u64,
        last_commit: CommitNumber,
    ) -> Result<(), DataError> {
        if offset == 0 {
            return self.create_log(number, last_commit).map(drop);
        }
        self.on(&log_name(number), |disk| {
            let file = disk.open(&log_name(number), Access::Write)?;
            let header = read_part(&*file, 0, HEADER_LEN as u64)?;
            let mut log = LogFile::new(file, self.log_id(number), offset);
            if header != log.id.file_header(Format::One) {
                let commit = CommitStamp { number: last_commit, time_ms: 0 };
                log.write_mark(LogPoint { offset, commit })?;
            }
            log.truncate(offset)
        })
    }

    fn keep_copy(&self, name: &str) -> Result<(String, Vec<u8>), DataError> {
        let taken = self.list()?;
        let mut names = (1..).map(|count| format!("{name}.damaged-{count}"));
        let copy = names.find(|copy| !taken.contains(copy)).expect("there is no end of names");
        let bytes = self.read(name, |file| read_part(file, 0, u64::MAX))?;
        self.on(&copy, |disk| {
            let file = disk.create(&copy)?;
            file.write(&bytes, 0).and_then(|()| file.sync()).and_then(|()| disk.sync())
        })?;
        Ok((copy, bytes))
    }

    /// Works the chain out from the files' own headers.
    fn rebuild_manifest(&mut self, config: &Config) -> Result<Option<Vec<String>>, DataError> {
        self.manifest = Manifest::fresh();
        let names = self.list()?;
        let mut ids = Vec::new();
        for name in names.iter().filter(|name| log_number(name).is_some()) {
            let header = self.read(name, |file| read_part(file, 0, HEADER_LEN as u64))?;
            match LogId::from_file_header(&header) {
                Some((id, _)) => ids.push(id),
                // A manifest that left this file out would have it deleted.
                None if header.len() == HEADER_LEN => return Ok(None),
                None => {}
            }
        }
        let (usual, mut first) = (self.stamp(&config.dbfilename)?, 1);
        let snapshot = self.stamp(&fallback_name(&config.dbfilename))?.or(usual.clone());
        for stamp in [usual, snapshot.clone()].into_iter().flatten() {
            self.adopt(stamp)?;
        }
        if let Some(snapshot) = &snapshot {
            let loaded = self.load_snapshot(&snapshot.name, &mut Tx::new(config.databases, 0))?;
            first = first_log_after(&loaded);
        }
        // A log that does not start right after the snapshot belongs to another one.
        if !ids.is_empty() && !ids.iter().any(|id| id.number == first) {
            return Ok(None);
        }
        let last = ids.iter().max_by_key(|id| id.number);
        self.manifest.salt = last.map_or(self.manifest.salt, |id| id.salt);
        self.manifest.current.logs = first..last.map_or(first, |id| id.number + 1);
        let append_only = self.append_only_files(config)?;
        self.manifest.imported.extend(append_only.iter().map(|file| file.fingerprint));
        let mut report = Vec::new();
        if self.has(MANIFEST_NAME)? {
            report.push(format!(
                "The damaged manifest is kept as {}.",
                self.keep_copy(MANIFEST_NAME)?.0
            ));
        }
        self.store_manifest()?;
        report.push(format!(
            "Rebuilt {MANIFEST_NAME} from {} and {} log files.",
            snapshot.map_or("no snapshot".into(), |snapshot| snapshot.name),
            self.manifest.current.logs.clone().count()
        ));
        Ok(Some(report))
    }
}

fn describe_loss(last_intact: CommitNumber, last_known: Option<CommitNumber>) -> String {
    let kept = format!("The data now ends with commit {last_intact}");
    match last_known.filter(|&last| last > last_intact) {
        Some(last) => format!(
            "{kept}. The log had reached at least commit {last}, so commits {} to {last} and any \
             later ones are given up.",
            last_intact + 1
        ),
        None => format!("{kept}. Every later write is given up, and no count of them survives."),
    }
}
