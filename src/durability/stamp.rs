//! A commit's number and time, as records and sync marks store them.

use crate::commit::CommitNumber;

/// A unit's commit number and time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CommitStamp {
    pub number: CommitNumber,
    /// Milliseconds since the Unix epoch, or 0 if it is not known. The clock may have gone back.
    pub time_ms: i64,
}

impl CommitStamp {
    pub fn push(self, out: &mut Vec<u8>) {
        out.extend(self.number.to_le_bytes());
        out.extend(self.time_ms.to_le_bytes());
    }

    pub fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self { number: take_u64(bytes)?, time_ms: take_u64(bytes)? as i64 })
    }
}

pub fn take_u64(bytes: &mut &[u8]) -> Option<u64> {
    bytes.split_off(..8)?.try_into().ok().map(u64::from_le_bytes)
}
