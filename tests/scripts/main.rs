//! Lua scripts, functions and the recipes.

#[path = "../support/mod.rs"]
mod support;

mod compiling;
mod failures;
mod generated;
mod inputs;
mod library_memory;
mod recipes;
mod sandbox;
mod stopping;
mod tables;
mod units;
mod valkey;
