//! The data commands, and the replies recorded from Redis.

#[path = "../support/mod.rs"]
mod support;

mod active_expiry;
mod bits;
mod blocking;
mod collections;
mod field_expiry;
mod hyperloglog;
mod manual;
mod recorded;
mod sorted_sets;
mod streams;
mod undo_and_effects;
