//! The Lua stack of one native call.
//!
//! Positions count from 0, and the arguments come first. They cannot be popped, so their strings
//! may be borrowed for the whole call. Any other value is borrowed from the `Stack`, and whatever
//! can collect garbage, change a table or run Lua code takes `&mut self`.
//!
//! A Lua error unwinds through the calling Rust frames and runs their destructors.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::fmt::Display;

use mlua::ffi;

use super::state::Handle;
use super::value::Slot;
use crate::script::context::Context;

/// The start of LuaJIT's `lua_State`.
#[repr(C)]
struct RawThread {
    header: [usize; 2],
    global: *const RawGlobal,
    gray_list: usize,
    base: *mut u64,
    top: *mut u64,
    end: *mut u64,
}

/// The start of LuaJIT's `global_State`.
#[repr(C)]
struct RawGlobal {
    allocate: usize,
    context: *const Context,
}

// The bindings lack these, or wrap them in code that costs time.
unsafe extern "C-unwind" {
    fn lua_error(thread: *mut ffi::lua_State) -> !;
    fn luaJIT_errorjump(thread: *mut ffi::lua_State) -> !;
    fn lua_pushlstring(thread: *mut ffi::lua_State, text: *const u8, len: usize);
    fn lj_str_prefetch(thread: *mut ffi::lua_State, text: *const u8, len: usize);
    fn luaJIT_setmode(thread: *mut ffi::lua_State, index: c_int, mode: c_int) -> c_int;
    #[allow(improper_ctypes, reason = "Lua only hands the source back")]
    fn lua_loadx(
        thread: *mut ffi::lua_State,
        read: unsafe extern "C-unwind" fn(
            *mut ffi::lua_State,
            *mut Source<'_>,
            *mut usize,
        ) -> *const u8,
        source: *mut Source<'_>,
        name: *const std::ffi::c_char,
        mode: *const std::ffi::c_char,
    ) -> c_int;
}

/// A function that Lua can call. It returns how many of the top values are its results.
pub trait Native: Fn(&mut Stack<'_>) -> usize + Copy {}

impl<F: Fn(&mut Stack<'_>) -> usize + Copy> Native for F {}

/// A native function returns this to raise the value on top. That is many times faster than
/// [`Stack::raise`], since no Rust frame is left to unwind.
pub const RAISE: usize = usize::MAX;

unsafe extern "C-unwind" fn enter<F: Native>(thread: *mut ffi::lua_State) -> c_int {
    const { assert!(size_of::<F>() == 0, "a native function cannot capture anything") };
    // SAFETY: `F` has no bytes, and Lua calls this with a live thread of one of our states.
    let (function, mut stack) = unsafe { (std::mem::zeroed::<F>(), Stack::new(thread)) };
    let results = function(&mut stack);
    if results == RAISE {
        stack.expect_pushed(1);
        // SAFETY: the value is there, and this frame, which is skipped, has nothing to drop.
        unsafe { luaJIT_errorjump(thread) }
    }
    results.min(stack.len()) as c_int
}

/// Source text that the compiler is reading.
struct Source<'a> {
    unread: &'a [u8],
    context: &'a Context,
}

/// Hands the compiler small pieces, and ends the text early if the run has to stop. Some code takes
/// long to compile.
unsafe extern "C-unwind" fn read_source(
    _: *mut ffi::lua_State,
    source: *mut Source<'_>,
    len: *mut usize,
) -> *const u8 {
    const PIECE_BYTES: usize = 256;
    // SAFETY: Lua passes back the pointer that `Stack::load` gave it, and a place for the length.
    let (source, len) = unsafe { (&mut *source, &mut *len) };
    *len =
        if source.context.must_stop_compiling() { 0 } else { source.unread.len().min(PIECE_BYTES) };
    source.unread.split_off(..*len).unwrap_or_default().as_ptr()
}

pub struct Stack<'a> {
    pub(super) thread: *mut ffi::lua_State,
    args: usize,
    pub context: &'a Context,
}

/// Reading.
impl<'a> Stack<'a> {
    /// # Safety
    /// `thread` must be the running thread of a `State`, used only through this stack for `'a`.
    #[inline(always)]
    pub(super) unsafe fn new(thread: *mut ffi::lua_State) -> Self {
        // SAFETY: `State::new` gave the allocator its context, which outlives the state.
        let context = unsafe { &*(*(*thread.cast::<RawThread>()).global).context };
        let mut stack = Self { thread, args: 0, context };
        stack.args = stack.len();
        stack
    }

    #[inline(always)]
    fn raw(&self) -> *mut RawThread {
        self.thread.cast()
    }

    #[inline(always)]
    pub fn args(&self) -> usize {
        self.args
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        // SAFETY: both point into the thread's stack, the base never above the top.
        unsafe { (*self.raw()).top.offset_from_unsigned((*self.raw()).base) }
    }

    /// The value at a position, or nil past the top.
    #[inline(always)]
    pub fn get(&self, at: usize) -> Slot<'_> {
        if at >= self.len() {
            return Slot::NIL;
        }
        // SAFETY: the position is in use, and its value stays put while `self` is borrowed.
        unsafe { Slot::from_bits(*(*self.raw()).base.add(at)) }
    }

    #[inline(always)]
    pub fn arguments(&self) -> impl Iterator<Item = Slot<'_>> {
        // SAFETY: the arguments are in use. Each value is read while `self` is borrowed, and from
        // the present base, since a push may move the stack.
        (0..self.args).map(|at| unsafe { Slot::from_bits(*(*self.raw()).base.add(at)) })
    }

    #[inline(always)]
    pub fn top(&self) -> Slot<'_> {
        self.get(self.len().wrapping_sub(1))
    }

    /// An argument that is a string, or a number, which becomes a string in its place.
    #[inline(always)]
    pub fn arg_text(&mut self, at: usize) -> Option<&'a [u8]> {
        if at >= self.args {
            return None;
        }
        if self.get(at).as_number().is_some() {
            // SAFETY: the position is in use.
            unsafe { ffi::lua_tolstring(self.thread, at as c_int + 1, std::ptr::null_mut()) };
        }
        // SAFETY: strings never move or change, and an argument is never popped or overwritten.
        unsafe { Slot::from_bits(self.get(at).bits()) }.as_text()
    }

    /// Whether a native function was called by a statement such as `f(x)`, which drops all results.
    #[inline(always)]
    pub fn results_are_dropped(&self) -> bool {
        const FRAME_KIND: u64 = 3;
        // SAFETY: below the base is the frame's link. For a Lua caller it points just past the
        // call instruction, whose top byte is the number of wanted results plus one.
        unsafe {
            let link = *(*self.raw()).base.sub(1);
            link & FRAME_KIND == 0 && *(link as *const u32).sub(1) >> 24 == 1
        }
    }

    /// The line of the `end` of a function, if it was defined in the chunk of this name.
    pub fn last_line_of(&self, function: &Handle, chunk: &CStr) -> Option<u32> {
        self.push_held(function);
        assert!(self.top().is_function());
        // SAFETY: the record is plain data, which Lua fills in for the function that it pops.
        unsafe {
            let mut about: ffi::lua_Debug = std::mem::zeroed();
            ffi::lua_getinfo(self.thread, c">S".as_ptr(), &mut about);
            (CStr::from_ptr(about.source) == chunk).then_some(about.lastlinedefined as u32)
        }
    }

    /// The C API's index of a position in use.
    #[inline(always)]
    pub(super) fn index(&self, at: usize) -> c_int {
        assert!(at < self.len());
        at as c_int + 1
    }

    #[inline(always)]
    pub(super) fn expect_pushed(&self, count: usize) {
        assert!(self.len() - self.args >= count);
    }

    /// Where a position in use is in memory, until the stack next grows.
    #[inline(always)]
    pub(super) fn address_of(&self, at: usize) -> *const u64 {
        assert!(at < self.len());
        // SAFETY: the position is inside the thread's stack.
        unsafe { (*self.raw()).base.add(at) }
    }
}

/// Pushing and popping.
impl Stack<'_> {
    #[inline(always)]
    pub fn push(&self, value: Slot<'_>) {
        let raw = self.raw();
        // SAFETY: the write is below the stack's end, or replaces a nil for which Lua made room.
        unsafe {
            if (*raw).top.add(1) < (*raw).end {
                (*raw).top = (*raw).top.add(1);
            } else {
                ffi::lua_pushnil(self.thread);
            }
            *(*raw).top.sub(1) = value.bits();
        }
    }

    #[inline(always)]
    pub fn push_copy(&self, at: usize) {
        self.push(self.get(at));
    }

    #[inline(always)]
    pub fn push_number(&self, value: f64) {
        self.push(Slot::number(value));
    }

    #[inline(always)]
    pub fn push_bool(&self, value: bool) {
        self.push(Slot::boolean(value));
    }

    #[inline(always)]
    pub fn push_text(&mut self, text: &[u8]) {
        // SAFETY: Lua copies the bytes and grows the stack by itself.
        unsafe { lua_pushlstring(self.thread, text.as_ptr(), text.len()) }
    }

    /// Starts loading what [`Self::push_text`] will look at to see whether Lua has this string.
    #[inline(always)]
    pub fn prefetch_text(&self, text: &[u8]) {
        // SAFETY: Lua only reads the bytes and its table of strings.
        unsafe { lj_str_prefetch(self.thread, text.as_ptr(), text.len()) }
    }

    /// Pushes `cjson.null`.
    pub fn push_null(&mut self) {
        // SAFETY: Lua grows the stack by itself.
        unsafe { ffi::lua_pushlightuserdata(self.thread, std::ptr::null_mut::<c_void>()) }
    }

    /// Replaces the top `upvalues` values with a function that owns them.
    pub fn push_native<F: Native>(&mut self, _function: F, upvalues: u8) {
        self.expect_pushed(upvalues.into());
        // SAFETY: the upvalues are there.
        unsafe { ffi::lua_pushcclosure(self.thread, enter::<F>, upvalues.into()) }
    }

    /// Pushes an upvalue of the running native function, or nil.
    pub fn push_upvalue(&self, number: u8) {
        // SAFETY: Lua gives nil for an upvalue that the function lacks.
        unsafe { ffi::lua_pushvalue(self.thread, ffi::lua_upvalueindex(c_int::from(number) + 1)) }
    }

    /// Pops a number into an upvalue that holds one.
    pub fn set_upvalue(&mut self, number: u8) {
        self.expect_pushed(1);
        self.push_upvalue(number);
        assert!(self.top().as_number().is_some());
        self.pop(1);
        // SAFETY: the upvalue exists, since it is not nil.
        unsafe { ffi::lua_replace(self.thread, ffi::lua_upvalueindex(c_int::from(number) + 1)) }
    }

    /// Makes every value pushed so far count as an argument.
    pub fn keep_as_args(&mut self) {
        self.args = self.len();
    }

    #[inline(always)]
    pub fn pop(&mut self, count: usize) {
        self.expect_pushed(count);
        // SAFETY: the top stays at or above the base.
        unsafe { (*self.raw()).top = (*self.raw()).top.sub(count) }
    }

    /// Pops a value and keeps it alive for as long as the handle.
    pub fn pop_handle(&mut self) -> Handle {
        self.expect_pushed(1);
        let bits = self.top().bits();
        // SAFETY: the registry holds the value until the handle gives its reference back.
        unsafe {
            let reference = ffi::luaL_ref(self.thread, ffi::LUA_REGISTRYINDEX);
            Handle::new(bits, reference, &self.context.owner)
        }
    }

    /// The value of a handle.
    #[inline(always)]
    pub fn held<'h>(&'h self, handle: &'h Handle) -> Slot<'h> {
        // SAFETY: the handle belongs to this state, whose registry keeps the value alive.
        unsafe { Slot::from_bits(handle.bits(&self.context.owner)) }
    }

    #[inline(always)]
    pub fn push_held(&self, handle: &Handle) {
        self.push(self.held(handle));
    }
}

/// Running code.
impl Stack<'_> {
    /// Calls the function below the top `args` values.
    #[inline]
    pub fn call(&mut self, args: usize, results: u8) {
        self.expect_pushed(args + 1);
        // SAFETY: the function and its arguments are there, and Lua keeps spare room for results.
        unsafe { ffi::lua_call(self.thread, args as c_int, results.min(4).into()) }
    }

    /// Like `call` with one result, but an error goes through `handler` and becomes the result.
    #[inline(always)]
    pub fn try_call(&mut self, args: usize, handler: usize) -> bool {
        self.expect_pushed(args + 1);
        // SAFETY: the function, its arguments and the handler are there.
        unsafe { ffi::lua_pcall(self.thread, args as c_int, 1, self.index(handler)) == 0 }
    }

    /// Lua's `<`.
    pub fn is_less(&mut self, left: usize, right: usize) -> bool {
        // SAFETY: both values are there.
        unsafe { ffi::lua_lessthan(self.thread, self.index(left), self.index(right)) != 0 }
    }

    /// Compiles source text, never bytecode. Pushes the function, or else the error message.
    pub fn load(&mut self, text: &[u8], name: &CStr) -> bool {
        let (name, text_only) = (name.as_ptr(), c"t".as_ptr());
        let mut source = Source { unread: text, context: self.context };
        // SAFETY: the source and the names outlive the call, which catches its own errors.
        unsafe { lua_loadx(self.thread, read_source, &raw mut source, name, text_only) == 0 }
    }

    /// Pops a table and makes it the globals of the function below it.
    pub fn set_globals(&mut self) {
        self.expect_pushed(2);
        self.table_at(self.len() - 1);
        // SAFETY: both values are there, and the top one is a table.
        unsafe { ffi::lua_setfenv(self.thread, -2) };
    }

    /// Turns the JIT compiler off for the function on top and for those inside it.
    pub fn interpret_only(&mut self) {
        const OFF_FOR_ALL_FUNCTIONS: c_int = 3;
        // SAFETY: the position is in use, and anything but a Lua function is ignored.
        unsafe { luaJIT_setmode(self.thread, self.index(self.len() - 1), OFF_FOR_ALL_FUNCTIONS) };
    }

    /// `lua_gc`.
    pub fn control_collector(&mut self, action: c_int, value: c_int) -> c_int {
        // SAFETY: nothing is borrowed from Lua but arguments, which are on the stack.
        unsafe { ffi::lua_gc(self.thread, action, value) }
    }
}

/// Raising errors, which only a native function or the hook may do.
impl Stack<'_> {
    /// Raises the value on top.
    #[inline(always)]
    pub fn raise(&self) -> ! {
        self.expect_pushed(1);
        // SAFETY: the value is there, and a protected call is under every native function.
        unsafe { lua_error(self.thread) }
    }

    /// Raises a message without a file and line.
    #[cold]
    pub fn fail_plainly(&self, message: impl Display) -> ! {
        let message = message.to_string();
        // SAFETY: this may collect, but nothing that was borrowed is read again.
        unsafe { lua_pushlstring(self.thread, message.as_ptr(), message.len()) };
        self.raise()
    }

    /// Raises a message that starts with the caller's file and line.
    #[cold]
    pub fn fail(&self, message: impl Display) -> ! {
        let message = c_text(message);
        // SAFETY: the format takes one string, which outlives the call.
        unsafe { ffi::luaL_error(self.thread, c"%s".as_ptr(), message.as_ptr()) };
        unreachable!("luaL_error does not return")
    }

    /// Raises "bad argument #n to 'name' (message)". Here the first argument is 1.
    #[cold]
    pub fn fail_argument(&self, number: usize, message: impl Display) -> ! {
        let message = c_text(message);
        // SAFETY: the string outlives the call.
        unsafe { ffi::luaL_argerror(self.thread, number as c_int, message.as_ptr()) };
        unreachable!("luaL_argerror does not return")
    }
}

fn c_text(message: impl Display) -> CString {
    CString::new(message.to_string().replace('\0', "")).unwrap_or_default()
}
