//! Reads a failover group's replication stream back from a member's log and history.
//!
//! A member logs each unit with the offset at which it ends in the stream, and each record with the
//! stream's id. So the log can say which streams the data has followed, give every unit after an
//! offset, and rebuild the data as it was at an offset. It takes no lock and writes nothing.

use std::io;
use std::ops::{ControlFlow, Range};
use std::path::Path;

use super::segment::{Segment, at, fault};
use super::timeline::retired_segments;
use crate::commit::{CommitNumber, StreamPosition, UnitEnd};
use crate::durability::disk::FileReader;
use crate::durability::payload::{Payload, STREAM_POSITION_FIELD};
use crate::durability::record::{Format, Kind, LogId, log_name};
use crate::durability::scan::Records;
use crate::durability::stamp::CommitStamp;
use crate::durability::{RecoveryTarget, rdb};
use crate::store::Tx;

/// How far a running server's log is synced. Reading fails unless it gets this far, so that damage
/// is never taken for the log's end.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct LogEnd {
    pub(in crate::durability) file_number: u64,
    pub(in crate::durability) size: u64,
}

/// The id of a stream, and an offset up to which the data is that stream's.
pub type FollowedStream = (String, u64);

/// The part of a log that holds every unit after one offset of the stream.
pub struct StoredStream {
    /// Oldest first, each leading into the next. The last is the data folder.
    segments: Vec<Segment>,
    log_end: LogEnd,
    /// The index of the segment in which the units after `from` begin.
    first: usize,
    /// The units up to this one come before `from`, whatever offsets they have.
    earlier_commit: CommitNumber,
    pub from: u64,
}

enum Entry<'a> {
    Unit { commit: CommitNumber, end: Option<UnitEnd>, effects: &'a [u8] },
    Position { commit: CommitNumber, position: StreamPosition },
}

/// What one segment holds of the stream.
#[derive(Default)]
struct Survey {
    /// From this offset, and after this commit, every unit is there with its offset.
    start: Option<(u64, CommitNumber)>,
    /// Oldest first.
    streams: Vec<FollowedStream>,
    /// Before `start`, the data was written outside the group or the stream began again.
    has_gap: bool,
}

impl Survey {
    fn end(&self) -> u64 {
        self.streams.last().map_or(0, |(_, until)| *until)
    }

    fn note_gap(&mut self) {
        *self = Self { has_gap: true, ..Self::default() };
    }

    fn note_position(&mut self, commit: CommitNumber, position: StreamPosition) {
        if position.offset < self.end() {
            self.note_gap();
        }
        self.start.get_or_insert((position.offset, commit));
        match self.streams.last_mut() {
            Some((id, until)) if id.as_bytes() == position.id => *until = position.offset,
            _ => self.streams.push((String::from_utf8_lossy(&position.id).into(), position.offset)),
        }
    }
}

impl StoredStream {
    /// The streams that the data folder `dir` has followed since its snapshot, oldest first.
    pub fn followed_since_snapshot(dir: &Path, log_end: LogEnd) -> io::Result<Vec<FollowedStream>> {
        Ok(Self::of(vec![Segment::open_live(dir)?], log_end).survey(0)?.streams)
    }

    /// Reads back from the newest segment, but not beyond the offset `floor`, until the log holds all
    /// after the offset that `choose` gives. That is told of the streams that have been found so far.
    pub fn reaching_back(
        dir: &Path,
        log_end: LogEnd,
        floor: u64,
        choose: impl Fn(&[FollowedStream]) -> Option<u64>,
    ) -> io::Result<Option<Self>> {
        let live = Segment::open_live(dir)?;
        let (mut segments, _) = retired_segments(dir, Some(&live));
        segments.push(live);
        let unbroken = segments.windows(2).rposition(|pair| !pair[1].follows(&pair[0]));
        segments.drain(..unbroken.map_or(0, |before_gap| before_gap + 1));
        let mut stream = Self::of(segments, log_end);
        let (mut streams, mut start) = (Vec::new(), u64::MAX);
        for index in (0..stream.segments.len()).rev() {
            let survey = stream.survey(index)?;
            if survey.end() > start {
                break;
            } else if let Some((offset, commit)) = survey.start {
                (start, stream.first, stream.earlier_commit) = (offset, index, commit);
            }
            streams.extend(survey.streams);
            if let Some(from) = choose(&streams).filter(|from| *from >= start.max(floor)) {
                return Ok(Some(Self { from, ..stream }));
            } else if survey.has_gap || start < floor {
                break;
            }
        }
        Ok(None)
    }

    /// Gives `visit` each unit that ends after [`Self::from`].
    pub fn read(&self, mut visit: impl FnMut(UnitEnd, &[u8]) -> ControlFlow<()>) -> io::Result<()> {
        self.walk(self.first..self.segments.len(), |entry| match entry {
            Entry::Unit { commit, end, effects } => {
                let later = self.end_if_later(commit, end)?;
                Ok(later.map_or(ControlFlow::Continue(()), |end| visit(end, effects)))
            }
            Entry::Position { .. } => Ok(ControlFlow::Continue(())),
        })
    }

    /// Loads the data as it was at [`Self::from`] into an empty `target`.
    pub fn load(&self, target: &mut dyn RecoveryTarget) -> io::Result<()> {
        // The history prunes the snapshots that its logs lead up to.
        let with_snapshot = |index: usize| Some((index, self.segments[index].snapshot().ok()?));
        let found = (0..=self.first).rev().find_map(with_snapshot);
        let (base, snapshot) =
            found.ok_or_else(|| io::Error::other("no snapshot is old enough"))?;
        if let Some(file) = &snapshot {
            let (mut keys, path) = (Tx::new(target.databases(), 0), &self.segments[base].path);
            let loaded = rdb::load(FileReader { file, offset: 0 }, &mut keys);
            let loaded = loaded.map_err(|error| fault(path, error))?;
            target.install(keys, &loaded).map_err(|error| fault(path, error))?;
        }
        self.walk(base..self.segments.len(), |entry| {
            if let Entry::Unit { commit, end, effects } = entry {
                if self.end_if_later(commit, end)?.is_some() {
                    return Ok(ControlFlow::Break(()));
                }
                target.apply(effects).map_err(io::Error::other)?;
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    fn of(segments: Vec<Segment>, log_end: LogEnd) -> Self {
        Self { segments, log_end, first: 0, earlier_commit: 0, from: 0 }
    }

    /// `None` for a unit that is part of the data at `from`.
    fn end_if_later(
        &self,
        commit: CommitNumber,
        end: Option<UnitEnd>,
    ) -> io::Result<Option<UnitEnd>> {
        match end {
            _ if commit <= self.earlier_commit => Ok(None),
            Some(end) => Ok(Some(end).filter(|end| end.offset > self.from)),
            None => Err(io::Error::other(format!("unit {commit} has no offset"))),
        }
    }

    fn survey(&self, index: usize) -> io::Result<Survey> {
        let mut survey = Survey::default();
        if let Ok(Some(file)) = &self.segments[index].snapshot()
            && let Some([Some(field)]) =
                rdb::leading_fields(FileReader { file, offset: 0 }, [STREAM_POSITION_FIELD])
            && let Some(position) = StreamPosition::from_field(&field)
        {
            survey.note_position(0, position);
        }
        self.walk(index..index + 1, |entry| {
            match entry {
                Entry::Unit { end: Some(_), .. } => {}
                Entry::Unit { end: None, .. } => survey.note_gap(),
                Entry::Position { commit, position } => survey.note_position(commit, position),
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(survey)
    }

    /// Gives `visit` all that the logs of these segments hold, until it breaks off.
    fn walk(
        &self,
        segments: Range<usize>,
        mut visit: impl FnMut(Entry<'_>) -> io::Result<ControlFlow<()>>,
    ) -> io::Result<()> {
        for segment in &self.segments[segments] {
            for number in segment.manifest.current.logs.clone() {
                let (name, id) = (log_name(number), LogId { number, salt: segment.manifest.salt });
                let (file, path) = (segment.file(&name)?, segment.path.join(&name));
                let size = file.metadata().map_err(at(&path))?.len();
                let mut records = Records::new(&file, id, Format::Two.records_start()..size);
                while let Some((kind, bytes)) = records.next().map_err(at(&path))? {
                    if kind.has_payload() && visit_payload(kind, bytes, &mut visit)?.is_break() {
                        return Ok(());
                    }
                }
                let reached = LogEnd { file_number: number, size: records.end };
                if records.is_continued {
                    continue;
                } else if segment.is_live() && reached >= self.log_end {
                    return Ok(());
                }
                return Err(fault(&path, format!("the log breaks off at byte {}", records.end)));
            }
            // A newer snapshot may have ended the last file since the folder was opened.
            if segment.is_live() && segment.manifest.current.logs.end <= self.log_end.file_number {
                return Err(fault(&segment.path, "its log has been replaced"));
            }
        }
        Ok(())
    }
}

fn visit_payload(
    kind: Kind,
    bytes: &[u8],
    visit: &mut impl FnMut(Entry<'_>) -> io::Result<ControlFlow<()>>,
) -> io::Result<ControlFlow<()>> {
    let malformed = || io::Error::other("a record's units are malformed");
    let mut payload =
        Payload::open(bytes, Format::Two, kind, CommitStamp::default()).ok_or_else(malformed)?;
    while !payload.is_at_end() {
        let effects = payload.take_unit().ok_or_else(malformed)?;
        let (commit, end) = (payload.commit.number, payload.unit_end);
        if visit(Entry::Unit { commit, end, effects })?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    match payload.position {
        Some(position) => visit(Entry::Position { commit: payload.commit.number, position }),
        None => Ok(ControlFlow::Continue(())),
    }
}
