//! The parts of Lua's own libraries where LuaJIT's differ from Lua 5.1's or cannot be stopped.

pub mod base;
mod format;
pub mod math;
mod pattern;
pub mod string;
pub mod table;
