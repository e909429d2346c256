//! The log, snapshots and recovery, behind one type: [`Durability`].

mod backoff;
mod coordinator;
mod disk;
mod error;
mod folder;
pub mod foreign;
pub mod fuzzing;
pub mod history;
mod log;
mod log_state;
mod manifest;
mod payload;
pub mod rdb;
mod record;
mod recovery;
mod repair;
mod report;
mod saver;
mod scan;
mod schedule;
mod snapshots;
mod spool;
mod stamp;
mod tail;
mod writer;

pub use coordinator::{Durability, Event, NO_FOLDER};
pub use disk::{Access, Disk, DiskFile, RealDisk};
pub use error::{DataError, Problem, RecoveryError};
pub use folder::Folder;
pub use log::{ClosedGroup, GroupGatherer, Log};
pub use recovery::{Recovered, RecoveryTarget};
pub use schedule::SnapshotRequest;
pub use spool::SpoolReader;
pub use tail::LogFile;
