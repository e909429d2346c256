//! The running functions and their variables, through Lua's debug interface.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use mlua::ffi;

use super::stack::Stack;

/// Reaching a level takes a walk from the top, so deep stacks are not followed to their end.
const MAX_LEVELS: c_int = 256;

/// A call of a Lua function that has not returned.
pub struct Frame<'a> {
    stack: &'a Stack<'a>,
    record: ffi::lua_Debug,
}

impl<'a> Frame<'a> {
    /// The name under which its code was loaded.
    pub fn chunk(&self) -> &'a [u8] {
        // SAFETY: the name belongs to a running function, which keeps it alive.
        unsafe { CStr::from_ptr(self.record.source) }.to_bytes()
    }

    pub fn line(&self) -> u32 {
        self.record.currentline as u32
    }

    /// The line where the function is defined, or 0 for a chunk's top level.
    pub fn defined_at(&self) -> u32 {
        self.record.linedefined as u32
    }

    /// The variable or field through which it was called. After a tail call, this names the function
    /// that made that call.
    pub fn called_as(&mut self) -> Option<&'a [u8]> {
        // SAFETY: the record is that of a running function, and the name belongs to its caller.
        unsafe {
            ffi::lua_getinfo(self.stack.thread, c"n".as_ptr(), &mut self.record);
            (!self.record.name.is_null()).then(|| CStr::from_ptr(self.record.name).to_bytes())
        }
    }
}

impl Stack<'_> {
    /// The Lua functions that this coroutine is running, the innermost first.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        // SAFETY: the record is plain data, which Lua fills in for a level that exists.
        let frame = |level| unsafe {
            let mut record: ffi::lua_Debug = std::mem::zeroed();
            (ffi::lua_getstack(self.thread, level, &mut record) != 0).then(|| {
                ffi::lua_getinfo(self.thread, c"Sl".as_ptr(), &mut record);
                Frame { stack: self, record }
            })
        };
        (0..MAX_LEVELS).map_while(frame).filter(|frame| frame.record.currentline > 0)
    }
}
