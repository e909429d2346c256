//! Creates and closes a Lua state, with its allocator, its hook, and Rust's handles to its values.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr::NonNull;
use std::sync::Arc;

use libmimalloc_sys::{mi_free, mi_malloc, mi_realloc};
use mlua::ffi;
use parking_lot::Mutex;

use super::stack::Stack;
use crate::script::context::Context;
use crate::script::{Host, debug};
use crate::store::cache_lines::prefetch_at;

/// LuaJIT is built without its FFI, but mlua's safe API, which runs scenario files, links to this.
// SAFETY: that build of LuaJIT defines no symbol of this name, and mlua declares this signature.
#[unsafe(no_mangle)]
extern "C-unwind" fn luaopen_ffi(_: *mut ffi::lua_State) -> c_int {
    0
}

pub struct State {
    thread: NonNull<ffi::lua_State>,
    context: NonNull<Context>,
}

// SAFETY: LuaJIT keeps nothing in thread-local storage, and the state and its context are reached
// only through this value. The host is lent only for the length of a call.
unsafe impl Send for State {}

impl State {
    /// A state with LuaJIT's own base, string, table, math, bit and jit libraries as its globals.
    pub fn new(context: Context) -> Self {
        let context = NonNull::from(Box::leak(Box::new(context)));
        // SAFETY: the context is freed only after the state is closed.
        let thread = unsafe { ffi::lua_newstate(allocate, context.as_ptr().cast()) };
        let thread = NonNull::new(thread).expect("LuaJIT could not create a state");
        // SAFETY: the state was just made with this context.
        unsafe { super::panics::catch_in(thread.as_ptr()) };
        let libraries = [
            ffi::luaopen_base,
            ffi::luaopen_string,
            ffi::luaopen_table,
            ffi::luaopen_math,
            ffi::luaopen_bit,
            ffi::luaopen_jit,
        ];
        for open in libraries {
            // SAFETY: this is how Lua's libraries are opened; it fails only without memory.
            unsafe {
                ffi::lua_pushcclosure(thread.as_ptr(), open, 0);
                ffi::lua_call(thread.as_ptr(), 0, 0);
            }
        }
        let mut state = Self { thread, context };
        *state.context().signals.hook.0.lock() = Some(Thread(thread));
        state.check_layouts();
        state
    }

    /// Checks that value.rs reads what the C API wrote.
    fn check_layouts(&mut self) {
        let mut stack = self.stack();
        assert!(stack.load(b"return {'a', name = 1.5, [1000] = true, [-7] = false}", c"=check"));
        stack.call(0, 1);
        stack.push_text(b"name");
        let table = stack.get(0).as_table().expect("LuaJIT's values have an unknown layout");
        let agrees = table.item(1).as_text() == Some(b"a")
            && table.field(stack.top()).as_number() == Some(1.5)
            && table.item(1000).is_truthy()
            && !table.item(-7).is_nil()
            && table.entries().count() == 4;
        assert!(agrees, "LuaJIT's tables have an unknown layout");
        stack.pop(2);
    }

    #[inline]
    pub fn context(&self) -> &Context {
        // SAFETY: the context lives as long as `self`, and is only ever shared.
        unsafe { self.context.as_ref() }
    }

    /// The main thread's stack. No error may be raised on it.
    #[inline]
    pub fn stack(&mut self) -> Stack<'_> {
        // SAFETY: the borrow keeps everyone else away from the state.
        unsafe { Stack::new(self.thread.as_ptr()) }
    }

    /// Lets the garbage collector free the values of dropped handles.
    pub fn release_dropped(&mut self) {
        for reference in std::mem::take(&mut *self.context().owner.0.lock()) {
            // SAFETY: each reference came from `luaL_ref` and is given back once.
            unsafe { ffi::luaL_unref(self.thread.as_ptr(), ffi::LUA_REGISTRYINDEX, reference) }
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        *self.context().signals.hook.0.lock() = None;
        // SAFETY: the hook can no longer reach the state, and closing is the context's last use.
        unsafe {
            ffi::lua_close(self.thread.as_ptr());
            drop(Box::from_raw(self.context.as_ptr()));
        }
    }
}

/// Lua's heap bypasses the counting allocator: as in Redis, it is no part of `maxmemory`.
unsafe extern "C" fn allocate(
    context: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: the context outlives the state, and Lua passes only blocks that came from here,
    // each with its size.
    unsafe {
        let context = &*context.cast::<Context>();
        if new == 0 {
            context.meter.shrink(old);
            context.spare_blocks.give(block, old);
            std::ptr::null_mut()
        } else if block.is_null()
            && context.meter.fits_soft_limit(new)
            && let Some(block) = context.spare_blocks.take(new)
        {
            context.meter.grow(new);
            block
        } else {
            reallocate(context, block, old, new)
        }
    }
}

/// # Safety
/// `block` must be null or have come from `allocate` with the size `old`.
#[inline(never)]
unsafe fn reallocate(context: &Context, block: *mut c_void, old: usize, new: usize) -> *mut c_void {
    if new <= old {
        context.meter.shrink(old - new);
    } else if !context.may_allocate(new - old) {
        return std::ptr::null_mut();
    }
    // SAFETY: the block is mimalloc's, and both blocks have room for the smaller size.
    unsafe {
        if block.is_null() {
            return mi_malloc(new.next_multiple_of(SIZE_STEP));
        }
        let Some(moved) = context.spare_blocks.take(new) else {
            return mi_realloc(block, new.next_multiple_of(SIZE_STEP));
        };
        moved.copy_from_nonoverlapping(block, old.min(new));
        context.spare_blocks.give(block, old);
        moved
    }
}

/// Every block's size is rounded up to a multiple of this.
const SIZE_STEP: usize = 16;
const SPARE_SIZES: usize = 32;
const MAX_SPARE_BYTES: usize = 4 << 20;

/// Small blocks that the collector has freed, in a linked list for each size. Scripts make and
/// drop such blocks at a rate where even mimalloc takes a tenth of their time.
#[derive(Default)]
pub struct SpareBlocks {
    lists: [Cell<*mut c_void>; SPARE_SIZES],
    bytes: Cell<usize>,
}

impl SpareBlocks {
    #[inline(always)]
    fn list(&self, size: usize) -> Option<&Cell<*mut c_void>> {
        self.lists.get(size.wrapping_sub(1) / SIZE_STEP)
    }

    #[inline(always)]
    fn take(&self, size: usize) -> Option<*mut c_void> {
        let list = self.list(size).filter(|list| !list.get().is_null())?;
        self.bytes.set(self.bytes.get() - size.next_multiple_of(SIZE_STEP));
        // SAFETY: a block in a list starts with the address of the next.
        let next: *mut c_void = unsafe { *list.get().cast() };
        prefetch_at(next.cast());
        Some(list.replace(next))
    }

    /// # Safety
    /// `block` must have come from `allocate` with this size, and not be used again.
    #[inline(always)]
    unsafe fn give(&self, block: *mut c_void, size: usize) {
        // SAFETY: the block is ours, and has room for an address.
        unsafe {
            match self.list(size) {
                Some(list) if self.bytes.get() < MAX_SPARE_BYTES && !block.is_null() => {
                    self.bytes.set(self.bytes.get() + size.next_multiple_of(SIZE_STEP));
                    *block.cast() = list.replace(block);
                }
                _ => mi_free(block),
            }
        }
    }

    pub fn release(&self) {
        for size in (1..=SPARE_SIZES).map(|steps| steps * SIZE_STEP) {
            while let Some(block) = self.take(size) {
                // SAFETY: the block is mimalloc's, and has just left its list.
                unsafe { mi_free(block) }
            }
        }
    }
}

impl Drop for SpareBlocks {
    fn drop(&mut self) {
        self.release();
    }
}

struct Thread(NonNull<ffi::lua_State>);

// SAFETY: other threads use it only for `luaJIT_interrupt`, which is made for that.
unsafe impl Send for Thread {}

unsafe extern "C" {
    fn luaJIT_interrupt(thread: *mut ffi::lua_State, hook: ffi::lua_Hook);
}

/// Makes running Lua code call [`Context::on_hook`] before each instruction.
#[derive(Default)]
pub struct Hook(Mutex<Option<Thread>>);

impl Hook {
    /// Any thread may call this. It only leaves a request, and the thread that runs the script
    /// changes LuaJIT's hook flags itself before its next instruction.
    pub fn set(&self) {
        if let Some(Thread(thread)) = &*self.0.lock() {
            // SAFETY: the lock keeps the state open.
            unsafe { luaJIT_interrupt(thread.as_ptr(), hook) };
        }
    }
}

impl Context {
    /// Turns the hook off, or back to the debugger's if that is running. A request that has yet to take effect is not lost.
    pub fn clear_hook(&self) {
        let hook = self.observation.wants_lines().then_some(line_hook as ffi::lua_Hook);
        if let Some(Thread(thread)) = &*self.signals.hook.0.lock() {
            // SAFETY: the lock keeps the state open, and only its own thread has its context.
            unsafe { ffi::lua_sethook(thread.as_ptr(), hook, ffi::LUA_MASKLINE, 0) };
        }
    }
}

unsafe extern "C-unwind" fn hook(thread: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua calls this with the running thread.
    Context::on_hook(&mut unsafe { Stack::new(thread) });
}

unsafe extern "C-unwind" fn line_hook(thread: *mut ffi::lua_State, event: *mut ffi::lua_Debug) {
    // SAFETY: Lua calls this with the running thread, and a record that has the line.
    let (mut stack, line) = unsafe { (Stack::new(thread), (*event).currentline) };
    // The builtins that LuaJIT has in bytecode have no lines.
    if line > 0 {
        debug::on_line(&mut stack, line as u32);
    }
}

/// Identifies a state to its handles, and collects the references of those that were dropped.
#[derive(Clone, Default)]
pub struct Owner(Arc<Mutex<Vec<c_int>>>);

/// Keeps a Lua value alive.
pub struct Handle {
    bits: u64,
    reference: c_int,
    owner: Owner,
}

impl Handle {
    /// # Safety
    /// `reference` must hold the value `bits` in the registry of the owner's state.
    pub(super) unsafe fn new(bits: u64, reference: c_int, owner: &Owner) -> Self {
        Self { bits, reference, owner: owner.clone() }
    }

    #[inline(always)]
    pub(super) fn bits(&self, owner: &Owner) -> u64 {
        assert!(
            Arc::ptr_eq(&self.owner.0, &owner.0),
            "a script belongs to the VM that compiled it"
        );
        self.bits
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.owner.0.lock().push(self.reference);
    }
}

/// Lends the host, and the keys and arguments, to native functions for the length of a run.
#[derive(Default)]
pub struct HostSlot {
    host: Cell<Option<NonNull<dyn Host>>>,
    inputs: Cell<[&'static [&'static [u8]]; 2]>,
}

impl HostSlot {
    #[inline(always)]
    pub fn lend<T>(
        &self,
        host: &mut dyn Host,
        inputs: [&[&[u8]]; 2],
        run: impl FnOnce() -> T,
    ) -> T {
        struct TakeBack<'a>(&'a HostSlot);
        impl Drop for TakeBack<'_> {
            fn drop(&mut self) {
                self.0.host.set(None);
                self.0.inputs.take();
            }
        }
        // SAFETY: only the lifetimes change, and the guard empties the slot before they end.
        unsafe {
            self.host.set(Some(transmute::<&mut dyn Host, NonNull<dyn Host>>(host)));
            self.inputs.set(transmute::<[&[&[u8]]; 2], [&[&[u8]]; 2]>(inputs));
        }
        let _guard = TakeBack(self);
        run()
    }

    /// Uses the run's keys and arguments. Outside a run there are none.
    #[inline(always)]
    pub fn with_inputs<T>(&self, use_inputs: impl FnOnce([&[&[u8]]; 2]) -> T) -> T {
        use_inputs(self.inputs.get())
    }

    /// Uses the host, if one is lent and not in use.
    #[inline(always)]
    pub fn with<T>(&self, use_host: impl FnOnce(&mut dyn Host) -> T) -> Option<T> {
        let mut host = self.host.take()?;
        // SAFETY: `lend` is still running, and the emptied slot makes this the only reference.
        let result = use_host(unsafe { host.as_mut() });
        self.host.set(Some(host));
        Some(result)
    }
}
