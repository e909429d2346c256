//! Reads one log file, and tells a torn tail from damage.
//!
//! A crash leaves each sector of an unsynced record either written or zero, or cuts the file
//! short. So a bad or missing record is damage if the sync mark or a later record says that it had
//! been synced, or if it has neither a zeroed sector nor a missing end to explain it.

use std::io::{self, BufReader, Read};
use std::ops::Range;

use super::Problem;
use super::disk::{DiskFile, FileReader, read_part};
use super::payload::Payload;
use super::record::{Format, HEADER_LEN, Header, Kind, LogId, LogPoint, RECORD_MAGIC, SyncMark};
use super::stamp::CommitStamp;
use crate::commit::StreamPosition;

const SECTOR: u64 = 512;
const BUFFER_LEN: usize = 256 << 10;

/// Is given each unit's commit and effects.
pub type Visitor<'a> = dyn FnMut(CommitStamp, &[u8]) -> Result<(), String> + 'a;

/// What the data consists of, up to some point in the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The last unit.
    pub commit: CommitStamp,
    /// The replication position after that unit, if one was stored.
    pub position: Option<StreamPosition>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Scanned {
    pub format: Format,
    /// The offset after the last intact record.
    pub end: u64,
    pub units: u64,
    pub progress: Progress,
    pub mark: Option<LogPoint>,
    /// The length of what follows `end`, without trailing zeros.
    pub torn_len: u64,
    /// The log goes on in the next file.
    pub is_continued: bool,
}

impl Scanned {
    /// The problem that the file, numbered `number`, has right after what was scanned.
    pub fn damage(&self, number: u64, what: impl Into<String>) -> Problem {
        let last_intact = self.progress.commit.number;
        Problem::DamagedLog { number, offset: self.end, last_intact, what: what.into() }
    }

    /// Whether nothing was ever written after the file's header and mark.
    pub fn is_unused(&self) -> bool {
        self.end == self.format.records_start() && self.torn_len == 0
    }
}

/// Gives `visit` each unit in the first `limit` bytes. `before` is what precedes the file.
pub fn scan(
    file: &dyn DiskFile,
    id: LogId,
    limit: u64,
    before: Progress,
    visit: &mut Visitor<'_>,
) -> Result<Scanned, Problem> {
    let scanned = scan_intact(file, id, limit, before, visit)?;
    if scanned.is_continued {
        return Ok(scanned);
    }
    let rest = read_part(file, scanned.end, limit.saturating_sub(scanned.end))?;
    let torn_len = torn_len(&rest, id, scanned.end);
    Ok(Scanned { torn_len: torn_len.map_err(|what| scanned.damage(id.number, what))?, ..scanned })
}

/// Like [`scan`], but does not judge what follows the intact records, which a server may be writing.
pub fn scan_intact(
    file: &dyn DiskFile,
    id: LogId,
    limit: u64,
    before: Progress,
    visit: &mut Visitor<'_>,
) -> Result<Scanned, Problem> {
    let mut scanned = Scanned { progress: before, ..Scanned::default() };
    // The mark is read before the size, so that it is not ahead of a file that is being written.
    let start = read_part(file, 0, Format::Two.records_start())?;
    let Some((_, format)) = LogId::from_file_header(&start).filter(|found| found.0 == id) else {
        let what = "its header is missing or wrong, or is that of another folder's log";
        return Err(scanned.damage(id.number, what));
    };
    (scanned.format, scanned.end) = (format, format.records_start());
    scanned.mark = SyncMark::decode(&start, id).filter(|_| format != Format::One);
    let size = file.size()?.min(limit);
    read_records(file, id, size, &mut scanned, visit)?;
    if scanned.is_continued {
        return Ok(scanned);
    }
    match scanned.mark {
        Some(LogPoint { offset, commit }) if offset > scanned.end => {
            let what = format!(
                "its intact records end there, but it had been synced up to byte {offset} and \
                 commit {}",
                commit.number
            );
            return Err(scanned.damage(id.number, what));
        }
        _ if format != Format::One && (scanned.mark.is_none() || size < scanned.end) => {
            let what = "its intact records end there, and the mark of how far it was synced is \
                        destroyed";
            return Err(scanned.damage(id.number, what));
        }
        _ => {}
    }
    Ok(scanned)
}

/// Advances `scanned` up to the first record that is not intact.
fn read_records(
    file: &dyn DiskFile,
    id: LogId,
    size: u64,
    scanned: &mut Scanned,
    visit: &mut Visitor<'_>,
) -> Result<(), Problem> {
    let mut records = Records::new(file, id, scanned.end..size);
    while let Some((kind, bytes)) = records.next()? {
        let offset = scanned.end;
        if kind.has_payload() {
            let malformed = || scanned.damage(id.number, "a record's units are malformed");
            let (mut commit, mut units) = (scanned.progress.commit, 0);
            let mut payload =
                Payload::open(bytes, scanned.format, kind, commit).ok_or_else(malformed)?;
            while !payload.is_at_end() {
                let effects = payload.take_unit().ok_or_else(malformed)?;
                (commit, units) = (payload.commit, units + 1);
                visit(commit, effects).map_err(|cause| Problem::Unreplayable { offset, cause })?;
            }
            scanned.units += units;
            scanned.progress = Progress { commit, position: payload.position };
        }
        (scanned.end, scanned.is_continued) = (records.end, records.is_continued);
    }
    Ok(())
}

/// The intact records of a log file, in order.
pub struct Records<'a> {
    input: BufReader<FileReader<'a>>,
    id: LogId,
    size: u64,
    payload: Vec<u8>,
    /// The offset after the last record that was read.
    pub end: u64,
    /// That record says that the log goes on in the next file.
    pub is_continued: bool,
}

impl<'a> Records<'a> {
    /// `part` is from the offset of a record up to where reading must stop.
    pub fn new(file: &'a dyn DiskFile, id: LogId, part: Range<u64>) -> Self {
        let input = BufReader::with_capacity(BUFFER_LEN, FileReader { file, offset: part.start });
        Self {
            input,
            id,
            size: part.end,
            payload: Vec::new(),
            end: part.start,
            is_continued: false,
        }
    }

    /// The next record's kind and payload. Do not call it again after `None`.
    pub fn next(&mut self) -> io::Result<Option<(Kind, &[u8])>> {
        let room = self.size.checked_sub(self.end + HEADER_LEN as u64);
        let Some(room) = room.filter(|_| !self.is_continued) else { return Ok(None) };
        let mut head = [0; HEADER_LEN];
        self.input.read_exact(&mut head)?;
        let header = Header::read(&head, self.id, self.end)
            .filter(|header| head.starts_with(&RECORD_MAGIC) && header.payload_len <= room);
        let Some(header) = header else { return Ok(None) };
        self.payload.resize(header.payload_len as usize, 0);
        self.input.read_exact(&mut self.payload)?;
        if crc32fast::hash(&self.payload) != header.payload_crc {
            return Ok(None);
        }
        self.end += HEADER_LEN as u64 + header.payload_len;
        self.is_continued = header.kind == Kind::End;
        Ok(Some((header.kind, &self.payload)))
    }
}

/// The length of the torn tail that `rest` is, or why it cannot be one. It starts at `offset`.
fn torn_len(rest: &[u8], id: LogId, offset: u64) -> Result<u64, &'static str> {
    let written = rest.iter().rposition(|&byte| byte != 0).map_or(0, |last| last as u64 + 1);
    let mut has_later = false;
    for (_, header) in headers(rest, id, offset).filter(|(at, _)| *at > 0) {
        if header.synced > offset {
            return Err("a bad record, with intact records after it");
        }
        has_later = true;
    }
    let payload_len = match Header::read(rest, id, offset) {
        Some(header) => header.payload_len,
        None if has_later || rest.starts_with(&RECORD_MAGIC) => 0,
        None => return Ok(written),
    };
    let len = payload_len.saturating_add(HEADER_LEN as u64);
    let is_zeroed = |sector: u64| {
        let start = (sector * SECTOR).saturating_sub(offset) as usize;
        let end = ((sector + 1) * SECTOR - offset) as usize;
        rest[start..end.min(rest.len())].iter().all(|&byte| byte == 0)
    };
    if len > written || (offset / SECTOR..(offset + len).div_ceil(SECTOR)).any(is_zeroed) {
        Ok(written)
    } else {
        Err("a record that was written in full has a bad checksum")
    }
}

/// Every intact header in `bytes`, which start at `offset`, with its index in them.
fn headers(bytes: &[u8], id: LogId, offset: u64) -> impl Iterator<Item = (usize, Header)> {
    memchr::memmem::find_iter(bytes, &RECORD_MAGIC)
        .filter_map(move |at| Some((at, Header::read(&bytes[at..], id, offset + at as u64)?)))
}

/// What can still be learnt from the part of a log file that a repair gives up.
#[derive(Default)]
pub struct Remains {
    pub intact_units: u64,
    /// The highest commit number that its records or the file's mark name.
    pub last_commit: Option<u64>,
}

/// Looks at `file` from `offset` on.
pub fn survey_remains(file: &[u8], id: LogId, offset: u64) -> Remains {
    let format = LogId::from_file_header(file).map_or(Format::Two, |(_, format)| format);
    let last_commit = SyncMark::decode(file, id).map(|mark| mark.commit.number);
    let mut remains = Remains { intact_units: 0, last_commit };
    let rest = file.get(offset as usize..).unwrap_or_default();
    let payloads = headers(rest, id, offset).filter_map(|(at, header)| {
        let bytes = rest[at + HEADER_LEN..].get(..header.payload_len as usize)?;
        let is_intact = header.kind.has_payload() && crc32fast::hash(bytes) == header.payload_crc;
        Payload::open(bytes, format, header.kind, CommitStamp::default()).filter(|_| is_intact)
    });
    for mut payload in payloads {
        remains.intact_units += std::iter::from_fn(|| payload.take_unit()).count() as u64;
        if format != Format::One {
            remains.last_commit = remains.last_commit.max(Some(payload.commit.number));
        }
    }
    remains
}
