//! Failover groups: real processes on real etcd.

mod clients;
mod cluster;
mod faults;
mod history;
mod monitoring;
mod network;
mod operating;
mod promises;
mod resuming;
mod securing;
