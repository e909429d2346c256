//! What native functions share during a run, and the checks that stop one.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use mlua::ffi::LUA_GCCOLLECT;
use rustix::time::{ClockId, clock_gettime};

use super::codecs::json;
use super::debug::Observation;
use super::library::Registered;
use super::lua::{Handle, HostSlot, Owner, SpareBlocks, Stack};
use super::meter::Meter;
use super::watchdog::Signals;
use super::{Backtrace, Host, Stop};
use crate::resp::{Protocol, Reply};

/// How much of its thread's stack a run may use. Rust gives a thread 2 MiB.
const NATIVE_STACK_BYTES: usize = 1 << 20;

/// Larger buffers are freed after use.
pub const KEPT_BUFFER_BYTES: usize = 1 << 20;

pub struct Context {
    pub meter: Meter,
    pub spare_blocks: SpareBlocks,
    pub signals: Arc<Signals>,
    pub owner: Owner,
    pub host: HostSlot,
    pub names: OnceCell<Names>,
    /// The reply of the latest `redis.call`, as tokens that become Lua values.
    pub tokens: RefCell<Reply>,
    pub reports_lines: Cell<bool>,
    pub observation: Observation,
    /// The state of `math.random` for scripts that do not seed it.
    pub random: Cell<u64>,
    /// Present while a library loads.
    pub registered: RefCell<Option<Registered>>,
    /// While a client's source is compiled: the thread's CPU time at which that is given up.
    pub compile_deadline: Cell<Option<Duration>>,
    compiler_polls: Cell<u32>,
    buffer: Cell<Vec<u8>>,
    stack_floor: Cell<usize>,
    /// Whether the run changed any of the fields below. Most runs do not, and skip the reset.
    pub needs_reset: Cell<bool>,
    pub settings: Settings,
    pub stop: Cell<Option<Stop>>,
    /// The host has been told that the run is past `busy-reply-threshold`.
    pub is_busy: Cell<bool>,
    wants_collection: Cell<bool>,
    /// Where the run failed.
    pub backtrace: RefCell<Backtrace>,
    /// A panic of the host or of a native function, kept until the run has ended.
    pub panic: Cell<Option<Box<dyn Any + Send>>>,
}

/// What a script can set for the rest of its run.
#[derive(Default)]
pub struct Settings {
    pub protocol: Cell<Protocol>,
    pub json: Cell<json::Settings>,
    pub seeded_random: Cell<Option<u64>>,
    pub collector_changed: Cell<bool>,
    /// The CPU time that other threads had used when the run first called `os.clock`.
    pub clock_offset: Cell<Option<Duration>>,
}

/// Interned strings and tables that native functions use on hot paths.
pub struct Names {
    pub keys: Handle,
    pub argv: Handle,
    pub ok: Handle,
    pub err: Handle,
    /// The field that marks the error of a call, as in Redis.
    pub error_of_a_call: Handle,
    pub double: Handle,
    pub map: Handle,
    pub set: Handle,
    pub big_number: Handle,
    pub verbatim_string: Handle,
    pub format: Handle,
    pub string: Handle,
    /// The field of a read-only view's metatable that holds the real table.
    pub viewed_table: Handle,
    pub is_json_array: Handle,
    pub json_array_metatable: Handle,
}

impl Context {
    pub fn new(signals: Arc<Signals>) -> Self {
        Self {
            meter: Meter::default(),
            spare_blocks: SpareBlocks::default(),
            signals,
            owner: Owner::default(),
            host: HostSlot::default(),
            names: OnceCell::new(),
            tokens: RefCell::new(Reply::for_script()),
            reports_lines: Cell::new(false),
            observation: Observation::default(),
            random: Cell::new(fastrand::u64(..)),
            registered: RefCell::default(),
            compile_deadline: Cell::new(None),
            compiler_polls: Cell::new(0),
            buffer: Cell::default(),
            stack_floor: Cell::new(0),
            needs_reset: Cell::new(false),
            settings: Settings::default(),
            stop: Cell::new(None),
            is_busy: Cell::new(false),
            wants_collection: Cell::new(false),
            backtrace: RefCell::default(),
            panic: Cell::new(None),
        }
    }

    #[inline(always)]
    pub fn names(&self) -> &Names {
        self.names.get().expect("the sandbox is built before any script runs")
    }

    /// The settings, marked as needing a reset after the run.
    pub fn change_settings(&self) -> &Settings {
        self.needs_reset.set(true);
        &self.settings
    }

    /// Puts back the fields that a run has changed.
    pub fn reset(&self) {
        self.needs_reset.set(false);
        self.settings.protocol.take();
        self.settings.json.take();
        self.settings.seeded_random.take();
        self.settings.clock_offset.take();
        self.is_busy.set(false);
        self.wants_collection.set(false);
        self.backtrace.borrow_mut().clear();
        if self.stop.take().is_some() {
            self.clear_hook();
            self.tokens.replace(Reply::for_script());
        }
    }

    /// Notes where the native stack stands as a run starts.
    #[inline(always)]
    pub fn mark_stack(&self) {
        self.stack_floor.set(stack_address().saturating_sub(NATIVE_STACK_BYTES));
    }

    /// Whether recursion in Rust, or through Rust and Lua, has gone as deep as it may.
    #[inline(always)]
    pub fn is_too_deep(&self) -> bool {
        stack_address() < self.stack_floor.get()
    }

    /// Coroutines get an eighth of the stack. Each one that an error passes through adds to its
    /// message, so deeper nesting would take quadratic memory.
    pub fn is_too_deep_to_resume(&self) -> bool {
        stack_address() < self.stack_floor.get() + NATIVE_STACK_BYTES / 8 * 7
    }

    /// An empty buffer, to be handed to [`Stack::push_buffer`].
    #[inline]
    pub fn take_buffer(&self) -> Vec<u8> {
        self.buffer.take()
    }

    #[inline]
    pub fn return_buffer(&self, mut buffer: Vec<u8>) {
        if buffer.capacity() <= KEPT_BUFFER_BYTES {
            buffer.clear();
            self.buffer.set(buffer);
        }
    }

    /// Uses the host. A panic in there stops the run.
    #[inline(always)]
    pub fn with_host<T>(&self, use_host: impl FnOnce(&mut dyn Host) -> T) -> Option<T> {
        self.stopping_on_panic(|| self.host.with(use_host)).flatten()
    }

    /// Runs code that raises no Lua error. Returns `None` if it panics.
    #[inline(always)]
    pub fn stopping_on_panic<T>(&self, run: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(run)).map_err(|panic| self.stop_for_panic(panic)).ok()
    }

    /// Stops the run. The VM resumes the panic once it has cleaned up.
    #[cold]
    pub fn stop_for_panic(&self, panic: Box<dyn Any + Send>) {
        self.panic.set(Some(panic));
        self.stop_run(Stop::Killed);
    }

    /// From here on every Lua instruction raises an error, so `pcall` is no escape.
    #[cold]
    pub fn stop_run(&self, reason: Stop) {
        if self.stop.get().is_none() {
            self.stop.set(Some(reason));
            self.needs_reset.set(true);
            self.signals.hook.set();
        }
    }

    /// Counts the growth of Lua's heap, or refuses it.
    #[inline(always)]
    pub fn may_allocate(&self, bytes: usize) -> bool {
        self.meter.grow(bytes);
        self.meter.fits_soft_limit(0) || self.may_pass_soft_limit(bytes)
    }

    #[cold]
    fn may_pass_soft_limit(&self, bytes: usize) -> bool {
        if self.meter.is_past_hard_limit() {
            self.meter.shrink(bytes);
            self.stop_run(Stop::OutOfMemory);
            self.meter.make_room_to_stop();
            return false;
        }
        // The collector cannot run from inside the allocator.
        if !self.wants_collection.replace(true) {
            self.needs_reset.set(true);
            self.signals.hook.set();
        }
        true
    }

    /// Whether the run has to end. Native code that can take long or use much memory must poll it.
    #[inline(always)]
    pub fn must_stop(&self) -> bool {
        (self.signals.has_notice() | self.meter.is_past_hard_limit() | self.stop.get().is_some())
            && self.handle_interrupts()
    }

    /// [`Self::must_stop`] for the compiler, which polls it after every few hundred bytes.
    pub fn must_stop_compiling(&self) -> bool {
        const POLLS_PER_CLOCK_READING: u32 = 16;
        let polls = self.compiler_polls.replace(self.compiler_polls.get().wrapping_add(1));
        if let Some(deadline) = self.compile_deadline.get()
            && polls.is_multiple_of(POLLS_PER_CLOCK_READING)
            && thread_cpu_time() > deadline
        {
            self.stop_run(Stop::Timeout);
        }
        self.must_stop()
    }

    #[cold]
    fn handle_interrupts(&self) -> bool {
        if self.meter.is_past_hard_limit() {
            self.stop_run(Stop::OutOfMemory);
            self.meter.make_room_to_stop();
        }
        let notice = self.signals.read_notice();
        if let Some(reason) = notice.stop {
            self.stop_run(reason);
        } else if notice.is_busy && self.stop.get().is_none() && !self.is_busy.replace(true) {
            self.needs_reset.set(true);
            self.with_host(|host| host.became_busy());
        }
        self.stop.get().is_some()
    }

    /// Lua's instruction hook, which is set only while an interrupt or a collection is pending.
    pub fn on_hook(stack: &mut Stack<'_>) {
        let context = stack.context;
        if context.stop.get().is_none() {
            context.clear_hook();
            if context.wants_collection.get() {
                stack.control_collector(LUA_GCCOLLECT, 0);
                context.meter.raise_soft_limit();
                context.wants_collection.set(false);
            }
        }
        stack.checkpoint();
    }
}

impl Stack<'_> {
    /// Raises an error if the run has to end.
    #[inline(always)]
    pub fn checkpoint(&self) {
        if self.context.must_stop() {
            self.note_location();
            self.fail_plainly("the script was stopped");
        }
    }

    /// Remembers where the run failed, unless that is known already.
    #[cold]
    pub fn note_location(&self) {
        self.context.backtrace.borrow_mut().capture(self);
        self.context.needs_reset.set(true);
    }

    #[inline]
    pub fn check_depth(&self) {
        if self.context.is_too_deep() {
            self.fail_plainly("C stack overflow");
        }
    }

    /// Pushes the text in a buffer from [`Context::take_buffer`].
    #[inline]
    pub fn push_buffer(&mut self, buffer: Vec<u8>) {
        self.push_text(&buffer);
        self.context.return_buffer(buffer);
    }
}

/// Unlike the wall clock, this does not run on while other programs have the processor.
pub fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

#[inline(always)]
fn stack_address() -> usize {
    let marker = 0u8;
    (&raw const marker).addr()
}
