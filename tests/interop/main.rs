//! Tests against real Redis and other real programs. tests/interop/run.sh installs and runs them.

#[path = "../support/mod.rs"]
mod support;
#[path = "../races/tool.rs"]
mod tool;

mod clients;
mod command_table;
mod configuration;
mod counts;
mod debugger;
mod differential;
mod etcd;
mod failover;
mod field_expiry;
mod files;
mod following;
mod geo;
mod group;
mod hyperloglog;
mod listeners;
mod monitoring;
mod numbers;
mod orders;
mod packages;
mod peer;
mod portable_effects;
mod process;
mod production;
mod races;
mod recipes;
mod replication;
mod rollback_flag;
mod sentinel;
mod sharding;
mod streams;
mod tables;
mod tls;
mod tools;
mod twins;
mod users;
