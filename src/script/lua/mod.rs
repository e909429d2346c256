//! LuaJIT behind a safe interface. All of the engine's `unsafe` is in this folder.

mod frames;
mod panics;
mod stack;
mod state;
mod tables;
mod value;

pub use frames::Frame;
pub use stack::{Native, RAISE, Stack};
pub use state::{Handle, Hook, HostSlot, Owner, SpareBlocks, State};
pub use tables::{ListBuilder, MapBuilder};
pub use value::{Slot, Table, Value};
