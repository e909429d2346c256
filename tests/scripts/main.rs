//! Lua scripts, functions and the recipes.

#[path = "../support/mod.rs"]
mod support;

mod annotations;
mod compiling;
mod debugger;
mod failures;
mod generated;
mod inputs;
mod library_memory;
mod recipes;
mod reloading;
mod sandbox;
mod stopping;
mod tables;
mod tracing;
mod units;
mod valkey;
