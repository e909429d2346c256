//! The log, snapshots and recovery.

pub mod rdb;
