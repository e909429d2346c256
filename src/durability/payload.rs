//! What a record holds: units with their commit numbers and times, and the replication position.
//!
//! A payload starts with the commit before its first unit, and each unit stores only how it differs
//! from the one before. So a record can be read by itself, and most units cost no byte for either.

use super::record::{Format, Kind};
use super::stamp::{CommitStamp, take_u64};
use crate::commit::{StreamPosition, UnitEnd};
use crate::leb128;

/// The field of our snapshots that has their [`StreamPosition`], as [`StreamPosition::to_field`] gives it.
pub const STREAM_POSITION_FIELD: &str = "tidelock-replication";

pub const COMMIT_LEN: usize = 16;
pub const POSITION_LEN: usize = 64;
/// The most that [`push_unit`] adds besides the effects: three numbers in LEB128.
pub const MAX_UNIT_OVERHEAD: usize = 30;

/// The low bits of a unit's length say which differences follow it.
const SKIPS_NUMBERS: u64 = 1;
const CHANGES_TIME: u64 = 2;
const FLAG_BITS: u32 = 2;
/// Effects start with `*`. A unit that starts with this has its [`UnitEnd`] before them.
const UNIT_END_TAG: u8 = b'@';

impl StreamPosition {
    pub(super) fn to_field(self) -> String {
        format!("{} {} {} {}", String::from_utf8_lossy(&self.id), self.offset, self.db, self.epoch)
    }

    pub(super) fn from_field(field: &[u8]) -> Option<Self> {
        let words: Vec<_> = str::from_utf8(field).ok()?.split(' ').collect();
        let [id, offset, db, epoch] = words[..] else { return None };
        Some(Self {
            id: id.as_bytes().try_into().ok()?,
            offset: offset.parse().ok()?,
            db: db.parse().ok()?,
            epoch: epoch.parse().ok()?,
        })
    }

    pub(super) fn push(&self, out: &mut Vec<u8>) {
        out.extend(self.id);
        out.extend([self.offset, self.db as u64, self.epoch].map(u64::to_le_bytes).as_flattened());
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let (&id, mut rest) = bytes.split_first_chunk()?;
        let (offset, db) = (take_u64(&mut rest)?, take_u64(&mut rest)?.try_into().ok()?);
        Some(Self { id, offset, db, epoch: take_u64(&mut rest)? })
    }
}

impl UnitEnd {
    pub(super) fn push(self, out: &mut Vec<u8>) {
        out.push(UNIT_END_TAG);
        leb128::push(out, self.offset);
        leb128::push(out, self.db as u64);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        bytes.split_off_first()?;
        Some(Self { offset: leb128::take(bytes)?, db: leb128::take(bytes)?.try_into().ok()? })
    }
}

/// Appends a unit whose number is above that of `previous`.
#[inline]
pub fn push_unit(out: &mut Vec<u8>, previous: CommitStamp, commit: CommitStamp, effects: &[u8]) {
    let skipped = commit.number - previous.number - 1;
    let elapsed = commit.time_ms.wrapping_sub(previous.time_ms);
    let flags = u64::from(skipped != 0) * SKIPS_NUMBERS + u64::from(elapsed != 0) * CHANGES_TIME;
    leb128::push(out, (effects.len() as u64) << FLAG_BITS | flags);
    if skipped != 0 {
        leb128::push(out, skipped);
    }
    if elapsed != 0 {
        leb128::push(out, (elapsed << 1 ^ elapsed >> 63) as u64);
    }
    out.extend_from_slice(effects);
}

/// Reads the payload of one record.
pub struct Payload<'a> {
    format: Format,
    units: &'a [u8],
    /// The unit that was last taken, or the commit before the record.
    pub commit: CommitStamp,
    /// Where that unit ends in the stream, if a member of a group has logged it.
    pub unit_end: Option<UnitEnd>,
    /// Where the stream stood after the record's last unit.
    pub position: Option<StreamPosition>,
}

impl<'a> Payload<'a> {
    /// Format 1 stores no commit numbers, so its units are counted on from `previous`.
    pub fn open(
        mut bytes: &'a [u8],
        format: Format,
        kind: Kind,
        previous: CommitStamp,
    ) -> Option<Self> {
        let commit = match format {
            Format::One => CommitStamp { time_ms: 0, ..previous },
            Format::Two => CommitStamp::take(&mut bytes)?,
        };
        let mut position = None;
        if kind == Kind::UnitsAndPosition {
            let trailer = bytes.split_off(bytes.len().checked_sub(POSITION_LEN)?..)?;
            position = Some(StreamPosition::read(trailer)?);
        }
        Some(Self { format, units: bytes, commit, unit_end: None, position })
    }

    pub fn is_at_end(&self) -> bool {
        self.units.is_empty()
    }

    /// The next unit's effects. `None` means that there is none, or that it is malformed.
    #[inline]
    pub fn take_unit(&mut self) -> Option<&'a [u8]> {
        let head = leb128::take(&mut self.units)?;
        let (len, flags) = match self.format {
            Format::One => (head, 0),
            Format::Two => (head >> FLAG_BITS, head),
        };
        let mut take_if =
            |flag| if flags & flag == 0 { Some(0) } else { leb128::take(&mut self.units) };
        let (skipped, zigzag) = (take_if(SKIPS_NUMBERS)?, take_if(CHANGES_TIME)?);
        let elapsed = (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
        self.commit = CommitStamp {
            number: self.commit.number.checked_add(skipped)?.checked_add(1)?,
            time_ms: self.commit.time_ms.wrapping_add(elapsed),
        };
        let mut unit = self.units.split_off(..usize::try_from(len).ok()?)?;
        self.unit_end = match unit.first() {
            Some(&UNIT_END_TAG) => Some(UnitEnd::take(&mut unit)?),
            _ => None,
        };
        Some(unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_times_come_back_through_gaps_and_a_clock_that_goes_back() {
        let first = CommitStamp { number: 7, time_ms: 1_700_000_000_000 };
        let commits = [(8, 0), (9, 0), (10, 1), (500, 1), (501, -90_000), (u64::MAX, 5)]
            .map(|(number, later)| CommitStamp { number, time_ms: first.time_ms + later });
        let position = StreamPosition { id: [b'f'; 40], offset: 1 << 40, db: 3, epoch: 9 };
        let (mut bytes, mut previous) = (Vec::new(), first);
        first.push(&mut bytes);
        for commit in commits {
            push_unit(&mut bytes, std::mem::replace(&mut previous, commit), commit, b"effects");
        }
        position.push(&mut bytes);
        assert!(bytes[COMMIT_LEN..].starts_with(b"\x1ceffects\x1ceffects\x1e\x02effects"));

        let mut payload =
            Payload::open(&bytes, Format::Two, Kind::UnitsAndPosition, CommitStamp::default())
                .unwrap();
        for commit in commits {
            assert_eq!((payload.take_unit(), payload.commit), (Some(&b"effects"[..]), commit));
        }
        assert!(payload.is_at_end());
        assert_eq!(payload.position, Some(position));
        assert_eq!(StreamPosition::from_field(position.to_field().as_bytes()), Some(position));
    }
}
