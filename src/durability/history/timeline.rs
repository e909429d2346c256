//! Reads a folder's history and its current chain, and works out which moments they can restore.
//!
//! It takes no lock and writes nothing, so a server may be running on the folder.

use std::io;
use std::ops::RangeInclusive;
use std::path::Path;

use super::segment::{self, Segment, at, fault};
use crate::commit::CommitNumber;
use crate::durability::disk::{FileReader, read_part};
use crate::durability::record::{Format, HEADER_LEN, LogId, SyncMark, log_name};
use crate::durability::recovery::{LAST_COMMIT_FIELD, TIME_FIELD};
use crate::durability::scan::{Progress, Scanned, Visitor, scan_intact};
use crate::durability::stamp::CommitStamp;
use crate::durability::{Problem, rdb};

/// A place between two units.
#[derive(Clone, Copy)]
pub enum RestorePoint {
    /// Just before the unit with this number.
    Before(CommitNumber),
    /// Just before the first unit that is later than this time, in milliseconds.
    Until(i64),
}

impl RestorePoint {
    pub(super) fn is_after(self, unit: CommitStamp) -> bool {
        match self {
            Self::Before(number) => unit.number < number,
            Self::Until(time_ms) => unit.time_ms <= time_ms,
        }
    }
}

/// A stretch without a gap, and the points that can be restored in it.
#[derive(Clone)]
pub struct Reach {
    pub before: RangeInclusive<CommitNumber>,
    /// `None` if its units have no times, as in format 1.
    pub until_ms: Option<RangeInclusive<i64>>,
}

/// A snapshot, and the logs from there to the next snapshot that is kept, or to a gap.
pub(super) struct Run {
    /// The index of the segment that has the snapshot, unless that is lost.
    pub base: Option<usize>,
    /// The index of each log's segment, and its number.
    pub logs: Vec<(usize, u64)>,
    /// The snapshot's last commit and time, and those of the last unit so far.
    pub start: CommitStamp,
    pub last: CommitStamp,
    first_unit: Option<CommitNumber>,
    from_ms: Option<i64>,
    until_ms: i64,
    follows_previous: bool,
}

impl Run {
    fn add_unit(&mut self, unit: CommitStamp) {
        self.first_unit.get_or_insert(unit.number);
        self.last = unit;
        self.from_ms = self.from_ms.or(Some(unit.time_ms)).filter(|_| unit.time_ms != 0);
        self.extend_to(unit.time_ms);
    }

    fn extend_to(&mut self, time_ms: i64) {
        self.until_ms = self.until_ms.max(time_ms);
    }

    fn reach(&self) -> Reach {
        let next = self.last.number.saturating_add(1);
        let until_ms = self.from_ms.map(|from_ms| from_ms..=self.until_ms);
        Reach { before: self.first_unit.unwrap_or(next)..=next, until_ms }
    }
}

pub struct Timeline {
    pub(super) segments: Vec<Segment>,
    runs: Vec<Run>,
    /// The files that could not be read. Each leaves a gap.
    pub faults: Vec<io::Error>,
}

impl Timeline {
    /// Gives `visit` every unit, oldest first. An error of its own ends the reading.
    pub fn read(dir: &Path, now_ms: i64, visit: &mut Visitor<'_>) -> io::Result<Self> {
        std::fs::read_dir(dir).map_err(at(dir))?;
        let live = Segment::open_live(dir);
        let (mut segments, mut faults) = retired_segments(dir, live.as_ref().ok());
        match live {
            Ok(live) => segments.push(live),
            Err(error) if segments.is_empty() => return Err(error),
            Err(error) => faults.push(error),
        }
        let mut timeline = Self { segments, runs: Vec::new(), faults };
        let mut is_log_continued = false;
        for index in 0..timeline.segments.len() {
            let follows =
                is_log_continued && timeline.segments[index].follows(&timeline.segments[index - 1]);
            let mut run = timeline.run_for(index, follows);
            is_log_continued = timeline.read_logs(index, &mut run, now_ms, visit)?;
            timeline.runs.push(run);
        }
        Ok(timeline)
    }

    /// Begins a run at a segment's snapshot, or takes the last run back if that was pruned.
    fn run_for(&mut self, index: usize, follows: bool) -> Run {
        let start = snapshot_stamp(&self.segments[index]);
        if let Some(run) = self.runs.pop_if(|_| follows && start.is_err()) {
            return run;
        }
        let base = start.is_ok().then_some(index);
        let start = start.map_err(|error| self.faults.push(error)).unwrap_or_default();
        let mut earliest_ms = 1;
        match self.runs.last_mut() {
            Some(previous) if follows => previous.extend_to(start.time_ms),
            // A backup that was put into the folder was not the data at the time that it states.
            Some(previous) => earliest_ms = previous.until_ms.max(1),
            None => {}
        }
        Run {
            base,
            logs: Vec::new(),
            start,
            last: start,
            first_unit: None,
            from_ms: Some(start.time_ms).filter(|&time_ms| time_ms >= earliest_ms),
            until_ms: start.time_ms,
            follows_previous: follows && self.runs.last().is_some_and(|run| run.base.is_some()),
        }
    }

    /// Adds a segment's units to `run`, and says whether its log goes on in another file.
    fn read_logs(
        &mut self,
        index: usize,
        run: &mut Run,
        now_ms: i64,
        visit: &mut Visitor<'_>,
    ) -> io::Result<bool> {
        let (segment, mut is_continued) = (&self.segments[index], false);
        let logs = segment.manifest.current.logs.clone();
        for number in logs.clone() {
            run.logs.push((index, number));
            let mut refusal = None;
            let scanned = scan_log(segment, number, run.last, &mut |unit, effects| {
                run.add_unit(unit);
                visit(unit, effects).inspect_err(|cause| refusal = Some(cause.clone()))
            });
            match (scanned, refusal) {
                (_, Some(cause)) => return Err(io::Error::other(cause)),
                (Ok(scanned), None) => is_continued = scanned.is_continued,
                (Err(error), None) => {
                    self.faults.push(error);
                    return Ok(false);
                }
            }
            if !is_continued {
                break;
            }
        }
        // After its last unit, the data stayed as it was for as long as the log was being kept.
        match segment.log_end_ms {
            _ if logs.is_empty() => {}
            Some(end_ms) => run.extend_to(end_ms.saturating_sub(1)),
            None if segment.is_live() => run.extend_to(now_ms),
            None => {}
        }
        Ok(is_continued)
    }

    /// What can be restored, oldest first. There is a gap between each two.
    pub fn reaches(&self) -> Vec<Reach> {
        let mut reaches = Vec::<Reach>::new();
        for run in self.runs.iter().filter(|run| run.base.is_some()) {
            let mut reach = run.reach();
            if let Some(earlier) = reaches.pop_if(|_| run.follows_previous) {
                reach.before = *earlier.before.start()..=*reach.before.end();
                if let (Some(earlier), Some(later)) = (earlier.until_ms, &mut reach.until_ms) {
                    *later = *earlier.start()..=*later.end();
                }
            }
            reaches.push(reach);
        }
        reaches
    }

    pub fn can_reach(&self, point: RestorePoint) -> bool {
        self.run_with(point).is_some()
    }

    pub(super) fn run_with(&self, point: RestorePoint) -> Option<&Run> {
        let newest_first = || self.runs.iter().rev().filter(|run| run.base.is_some());
        match point {
            RestorePoint::Until(time_ms) => newest_first()
                .find(|run| run.reach().until_ms.is_some_and(|times| times.contains(&time_ms))),
            RestorePoint::Before(number) => {
                // Numbers may be skipped between a snapshot and the first unit after it.
                let has_point = |run: &&Run| {
                    run.reach().before.contains(&number)
                        || run.follows_previous
                            && run.start.number < number
                            && number <= run.last.number
                };
                let with_unit =
                    newest_first().filter(has_point).find(|it| number <= it.last.number);
                with_unit.or_else(|| newest_first().find(has_point))
            }
        }
    }
}

/// The segments that are older than `live`, and the errors of those that cannot be opened.
pub(super) fn retired_segments(
    dir: &Path,
    live: Option<&Segment>,
) -> (Vec<Segment>, Vec<io::Error>) {
    let (mut segments, mut faults) = (Vec::new(), Vec::new());
    for folder in segment::list(dir).map_err(|error| faults.push(error)).unwrap_or_default() {
        match Segment::open(&folder.path) {
            Ok(segment) if live.is_some_and(|live| segment.is_link_to(live)) => break,
            Ok(segment) => segments.push(segment),
            Err(error) => faults.push(error),
        }
    }
    (segments, faults)
}

/// The last commit in a segment's snapshot, and its time. Either is 0 if it is not known.
pub(super) fn snapshot_stamp(segment: &Segment) -> io::Result<CommitStamp> {
    let Some(file) = segment.snapshot()? else { return Ok(CommitStamp::default()) };
    let reader = FileReader { file: &file, offset: 0 };
    let [number, time_ms] = rdb::leading_numbers(reader, [LAST_COMMIT_FIELD, TIME_FIELD])
        .ok_or_else(|| fault(&segment.path, "the start of its snapshot cannot be read"))?;
    Ok(CommitStamp { number: number.unsigned_abs(), time_ms })
}

/// Gives `visit` the units in one log file. `before` is the commit that precedes them.
pub(super) fn scan_log(
    segment: &Segment,
    number: u64,
    before: CommitStamp,
    visit: &mut Visitor<'_>,
) -> io::Result<Scanned> {
    let (name, id) = (log_name(number), LogId { number, salt: segment.manifest.salt });
    let (file, path) = (segment.file(&name)?, segment.path.join(&name));
    let mut limit = u64::MAX;
    if !segment.is_live() && segment.manifest.next.is_none() && segment.log_end_ms.is_none() {
        // This log may have failed, and what is past its sync mark may have been taken back.
        let start = read_part(&file, 0, Format::Two.records_start()).map_err(at(&path))?;
        limit = SyncMark::decode(&start, id).map_or(limit, |mark| mark.offset + HEADER_LEN as u64);
    }
    let before = Progress { commit: before, position: None };
    scan_intact(&file, id, limit, before, visit).map_err(|problem| match problem {
        Problem::DamagedLog { offset, what, .. } => {
            fault(&path, format!("the log is damaged at byte {offset}: {what}"))
        }
        problem => fault(&path, problem),
    })
}
