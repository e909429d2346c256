//! The Lua VM and its sandbox.
