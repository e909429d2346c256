//! The running functions and their variables, through Lua's debug interface.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

use mlua::ffi;

use super::stack::Stack;
use super::value::Slot;

/// Reaching a level takes a walk from the top, so deep stacks are not followed to their end.
const MAX_LEVELS: c_int = 256;

unsafe extern "C-unwind" {
    fn luaJIT_pcallhooked(thread: *mut ffi::lua_State, args: c_int, results: c_int) -> c_int;
}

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

    /// The variables in scope, in the order of their declarations.
    pub fn locals(&self) -> impl Iterator<Item = (&'a [u8], Slot<'a>)> {
        // SAFETY: Lua pushes a copy of the variable, which is popped at once. The variable itself
        // keeps the value alive while the stack is borrowed.
        let local = |number| unsafe {
            let name = ffi::lua_getlocal(self.stack.thread, &self.record, number);
            (!name.is_null()).then(|| {
                let value = Slot::from_bits(self.stack.top().bits());
                ffi::lua_settop(self.stack.thread, -2);
                (CStr::from_ptr(name).to_bytes(), value)
            })
        };
        (1..).map_while(local).take_while(|(name, _)| *name != b"(*temporary)")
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

    /// From inside a hook, calls the function on top so that it can still be interrupted. Its one
    /// result, or else its error, takes its place.
    pub fn try_call_from_hook(&mut self) -> bool {
        self.expect_pushed(1);
        // SAFETY: the function is there, and the call catches its own errors.
        unsafe { luaJIT_pcallhooked(self.thread, 0, 1) == 0 }
    }
}
