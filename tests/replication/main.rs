//! Primaries and replicas.

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod links;
mod listeners;
mod slow_replicas;
mod switching;
mod writable;
