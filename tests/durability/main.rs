//! The log, snapshots and recovery, also through crashes and on failing disks.

#[path = "../support/mod.rs"]
mod support;

mod crash;
mod crash_simulated;
mod faults;
mod field_expiry;
mod folder;
mod format;
mod history;
mod listeners;
mod log_start;
mod rdb;
mod rollback_flag;
mod slow_disk;
mod snapshot_pieces;
