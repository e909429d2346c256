//! The log, snapshots and recovery.

pub mod foreign;
pub mod rdb;
