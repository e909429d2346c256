//! What a committed unit hands to the rest of the server, and when its output may leave.

mod gate;
mod number;
mod watermark;

pub use gate::{Gate, uptime_millis};
pub use number::CommitNumber;
pub use watermark::{LogRange, Lost, Watermark};

use crate::store::{ChangedKey, Changes, Effects, Events, Millis};

/// One unit's outcome. The log, the replicas and the waiting clients each take what they need.
pub struct Commit<'a> {
    /// A unit that changed no stored data has the number of the latest one that did.
    pub number: CommitNumber,
    pub time: Millis,
    /// Empty unless there is a log or a replica to take them.
    pub effects: &'a Effects,
    /// The changed keys that someone watches or waits for.
    pub changed_keys: &'a [ChangedKey],
    /// All the changed keys, by name.
    pub changes: Changes<'a>,
    /// Empty unless keyspace notifications are on.
    pub events: &'a Events,
    /// Its PUBLISH requests, if there is a replica to take them.
    pub published: &'a [Vec<u8>],
}

/// The place in a replication stream that the data stands at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StreamPosition {
    /// The replication id.
    pub id: [u8; 40],
    pub offset: u64,
    /// The database that the stream has selected there.
    pub db: usize,
    /// Counts the primaries that a failover group has had.
    pub epoch: u64,
}

/// Where a unit ends in a failover group's replication stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnitEnd {
    pub offset: u64,
    /// The database that the stream has selected there.
    pub db: usize,
}
