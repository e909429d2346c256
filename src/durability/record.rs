//! The framing of a log file: its header, its sync mark and its records' headers.
//! docs/durability.md draws them.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::stamp::{CommitStamp, take_u64};

/// The length of a file's header, and of a record's.
pub const HEADER_LEN: usize = 32;
pub const RECORD_MAGIC: [u8; 3] = [0xF7, b'T', b'L'];
/// The length of one of the two copies of the [`SyncMark`], which follow the file's header.
const MARK_LEN: usize = 32;

/// The version of the stored format. Only the latest is written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Format {
    One = 1,
    #[default]
    Two = 2,
}

impl Format {
    pub const ALL: [Self; 2] = [Self::One, Self::Two];

    /// The offset of a log file's first record.
    pub const fn records_start(self) -> u64 {
        match self {
            Self::One => HEADER_LEN as u64,
            Self::Two => (HEADER_LEN + 2 * MARK_LEN) as u64,
        }
    }
}

/// Which log file of which folder. Clients cannot learn the salt, so they cannot forge a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogId {
    pub number: u64,
    pub salt: u64,
}

pub fn log_name(number: u64) -> String {
    format!("tidelock-{number:06}.log")
}

pub fn log_number(name: &str) -> Option<u64> {
    let number = name.strip_prefix("tidelock-")?.strip_suffix(".log")?.parse().ok()?;
    (log_name(number) == name).then_some(number)
}

impl LogId {
    pub fn file_header(self, format: Format) -> Vec<u8> {
        let (number, salt) = (self.number.to_le_bytes(), self.salt.to_le_bytes());
        let mut header =
            [b"TIDELOG\n", &(format as u32).to_le_bytes()[..], &number, &salt].concat();
        header.extend(crc32fast::hash(&header).to_le_bytes());
        header
    }

    /// Reads the header that `start` begins with.
    pub fn from_file_header(start: &[u8]) -> Option<(Self, Format)> {
        let id = Self { number: u64_at(start, 12)?, salt: u64_at(start, 20)? };
        let format =
            Format::ALL.into_iter().find(|&format| start.starts_with(&id.file_header(format)))?;
        Some((id, format))
    }

    /// A checksum that also ties `bytes` to their folder, file and offset.
    fn sign(self, offset: u64, bytes: &[u8]) -> u64 {
        xxh3_64_with_seed(bytes, self.salt ^ self.number.rotate_left(44) ^ offset)
    }
}

/// A place between two records, and the last commit before it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LogPoint {
    pub offset: u64,
    pub commit: CommitStamp,
}

/// How far a log file is known to be synced. A file that ends before its mark has lost writes.
///
/// It is written only after the sync that it reports, so no crash can leave it ahead. It shares a
/// sector with the file's header, so whatever destroys it is noticed too.
pub struct SyncMark;

impl SyncMark {
    pub const OFFSET: u64 = HEADER_LEN as u64;

    /// Two copies, so that a write that fails halfway, or a read during a write, leaves one whole.
    pub fn encode(point: LogPoint, id: LogId) -> Vec<u8> {
        let mut copy = point.offset.to_le_bytes().to_vec();
        point.commit.push(&mut copy);
        copy.extend(id.sign(Self::OFFSET, &copy).to_le_bytes());
        copy.repeat(2)
    }

    /// The later of the intact copies. `start` is the beginning of the file.
    pub fn decode(start: &[u8], id: LogId) -> Option<LogPoint> {
        let decode = |mut copy: &[u8]| {
            let signature = id.sign(Self::OFFSET, &copy[..MARK_LEN - 8]);
            let point =
                LogPoint { offset: take_u64(&mut copy)?, commit: CommitStamp::take(&mut copy)? };
            (take_u64(&mut copy)? == signature).then_some(point)
        };
        let (copies, _) = start.get(HEADER_LEN..)?.as_chunks::<MARK_LEN>();
        copies.iter().take(2).filter_map(|copy| decode(copy)).max_by_key(|point| point.offset)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Whole units.
    Units = 1,
    /// In format 1, the server stopped cleanly here.
    Stop = 2,
    /// The log goes on in the next file.
    End = 3,
    /// Whole units, perhaps none, and the replication position after them.
    UnitsAndPosition = 4,
}

impl Kind {
    pub fn has_payload(self) -> bool {
        matches!(self, Self::Units | Self::UnitsAndPosition)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: Kind,
    pub payload_len: u64,
    /// How much of the file was known to be on disk when this record was written.
    pub synced: u64,
    pub payload_crc: u32,
}

impl Header {
    /// Fills in the first [`HEADER_LEN`] bytes of `record`, which is to be written at `offset`.
    pub fn write(record: &mut [u8], kind: Kind, id: LogId, offset: u64, synced: u64) {
        let (header, payload) = record.split_at_mut(HEADER_LEN);
        header[..3].copy_from_slice(&RECORD_MAGIC);
        header[3] = kind as u8;
        header[4..12].copy_from_slice(&(payload.len() as u64).to_le_bytes());
        header[12..20].copy_from_slice(&synced.to_le_bytes());
        header[20..24].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
        let signature = id.sign(offset, &header[3..24]);
        header[24..].copy_from_slice(&signature.to_le_bytes());
    }

    /// The header that `bytes` start with, if it is signed for this offset. The magic is not checked.
    pub fn read(bytes: &[u8], id: LogId, offset: u64) -> Option<Self> {
        if u64_at(bytes, 24)? != id.sign(offset, &bytes[3..24]) {
            return None;
        }
        let kinds = [Kind::Units, Kind::Stop, Kind::End, Kind::UnitsAndPosition];
        Some(Self {
            kind: kinds.into_iter().find(|kind| *kind as u8 == bytes[3])?,
            payload_len: u64_at(bytes, 4)?,
            synced: u64_at(bytes, 12)?,
            payload_crc: u64_at(bytes, 20)? as u32,
        })
    }
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    take_u64(&mut bytes.get(at..)?)
}
