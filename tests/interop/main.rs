//! Tests against real Redis and other real programs. tests/interop/run.sh installs and runs them.

#[path = "../support/mod.rs"]
mod support;

mod differential;
mod peer;
mod recipes;
mod streams;
