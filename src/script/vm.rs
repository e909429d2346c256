//! Compiles and runs scripts and functions.

use std::ffi::CStr;
use std::panic::resume_unwind;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::context::{Context, thread_cpu_time};
use super::heap::Heap;
use super::inputs::{Lists, ReusedTables};
use super::library::Registered;
use super::lua::{Handle, Stack, State};
use super::program::Inputs;
use super::sandbox::{self, MESSAGE_HANDLER, Sandbox};
use super::source::{self, InputFindings, InputUses, SyntaxError, UNKNOWN_USES};
use super::watchdog::Watchdog;
use super::{
    Host, Interrupter, Library, Limits, LoadError, Outcome, Program, Script, Stats, Stop, Tick,
    convert, debug, header, sha_of, stdlib,
};
use crate::resp::Reply;

pub const SCRIPT_CHUNK: &CStr = c"@user_script";
const LIBRARY_CHUNK: &CStr = c"@user_function";

const MAX_SOURCE_BYTES: usize = 64 << 20;
const MAX_LUA_STRING_BYTES: usize = 0x7fff_fe00;

/// Compiling takes linear time, except where constants or names were chosen to collide in a hash
/// table. This much CPU time is several times what any other source needs.
const COMPILE_MS: u64 = 1_000;
const COMPILE_MS_PER_MIB: u64 = 300;
/// No shorter source can be slow to compile, so it is not timed.
const TIMED_SOURCE_BYTES: usize = 16 << 10;

/// Garbage of one run from this size on is collected in the background.
const LARGE_GARBAGE_BYTES: usize = 16 << 20;
/// And from this size on, before the next command.
const URGENT_GARBAGE_BYTES: usize = 192 << 20;

/// One sandboxed Lua state. Programs run only on the VM that compiled them.
pub struct Vm {
    pub(super) state: State,
    pub(super) sandbox: Sandbox,
    watchdog: Watchdog,
    heap: Heap,
    input_tables: ReusedTables,
}

struct Chunk {
    function: Handle,
    /// Whether it needs the guarded globals.
    guarded: bool,
    inputs: Option<InputFindings>,
}

impl Default for Vm {
    fn default() -> Self {
        Self::new()
    }
}

impl Vm {
    pub fn new() -> Self {
        let watchdog = Watchdog::default();
        let mut state = State::new(Context::new(watchdog.signals.clone()));
        let sandbox = Sandbox::build(&mut state.stack());
        let input_tables = ReusedTables::new(&mut state.stack());
        let heap = Heap::new(&mut state.stack());
        Self { state, sandbox, watchdog, heap, input_tables }
    }

    pub fn interrupter(&mut self) -> Interrupter {
        self.watchdog.interrupter()
    }

    pub fn tick(&self) -> Tick {
        self.watchdog.signals.tick.clone()
    }

    /// Turns on [`Host::calling_from`], which slows each call.
    pub fn report_lines(&mut self) {
        self.state.context().reports_lines.set(true);
    }

    /// The size of Lua's heap, garbage included.
    pub fn heap_bytes(&self) -> usize {
        self.state.context().meter.heap()
    }

    /// What compiled code and the locals of libraries keep. It counts for `maxmemory`.
    pub fn kept_bytes(&self) -> usize {
        self.heap.kept()
    }

    /// Compiles a script, with or without a `#!lua` line.
    pub fn compile(&mut self, source: &[u8]) -> Result<Arc<Script>, LoadError> {
        self.compile_within(source, COMPILE_MS)
    }

    /// Compiles a script that was accepted before, and so may take any time.
    pub fn compile_stored(&mut self, source: &[u8]) -> Result<Arc<Script>, LoadError> {
        self.compile_within(source, 0)
    }

    fn compile_within(&mut self, source: &[u8], timeout_ms: u64) -> Result<Arc<Script>, LoadError> {
        let (flags, code) = header::of_script(source)?;
        let heap_before = self.heap_bytes();
        let lead = "Error compiling script (new function): ";
        let Chunk { function, guarded, inputs } =
            self.compile_chunk(code, SCRIPT_CHUNK, lead, timeout_ms)?;
        let stack = &mut self.state.stack();
        stack.push_held(&function);
        stack.push_held(self.sandbox.script_environment(guarded));
        stack.set_globals();
        stack.pop(1);
        let sha = sha_of(source);
        let program = Program {
            function,
            inputs: Inputs::Globals { guarded },
            input_uses: inputs.map_or(UNKNOWN_USES, |inputs| inputs.of_script()),
            label: str::from_utf8(&sha).expect("it is hexadecimal").into(),
            flags,
            stats: Stats::default(),
        };
        self.count_growth(heap_before);
        Ok(Arc::new(Script { program, sha, source: source.into(), name: OnceLock::new() }))
    }

    /// The name in a library's `#!lua` line.
    pub fn library_name(source: &[u8]) -> Result<String, LoadError> {
        header::of_library(source).map(|(name, _)| name)
    }

    /// Compiles a library and runs its top level, which registers its functions.
    pub fn load_library(&mut self, source: &[u8], limits: &Limits) -> Result<Library, LoadError> {
        let (name, code) = header::of_library(source)?;
        let heap_before = self.heap_bytes();
        let timeout_ms = if limits.timeout_ms == 0 { 0 } else { limits.timeout_ms.max(COMPILE_MS) };
        let lead = "Error compiling function: ";
        let Chunk { function: top_level, guarded, inputs } =
            self.compile_chunk(code, LIBRARY_CHUNK, lead, timeout_ms)?;
        let mut stack = self.state.stack();
        let environment = self.sandbox.new_library_environment(&mut stack, guarded);
        stack.push_held(&top_level);
        drop(top_level);
        stack.push_held(&environment);
        stack.set_globals();

        let context = stack.context;
        context.registered.replace(Some(Registered::default()));
        start_run(&mut self.watchdog, context, limits);
        let has_returned = stack.try_call(0, MESSAGE_HANDLER);
        let problem = match end_run(&self.watchdog, context) {
            Some(Stop::Timeout) => Some(b"ERR FUNCTION LOAD timeout".to_vec()),
            Some(stop) => Some(format!("ERR FUNCTION LOAD {}", stop_reason(stop)).into_bytes()),
            None => (!has_returned).then(|| convert::error_text(&stack, stack.top())),
        };
        stack.pop(1);
        let mut functions = context.registered.take().unwrap_or_default().functions;
        reset_after_run(&mut stack);

        if let Some(problem) = problem {
            drop((functions, environment));
            self.collect_garbage();
            self.resume_panic();
            return Err(LoadError::naming("Error registering functions: ", &problem, ""));
        }
        if functions.is_empty() {
            return Err(LoadError::new("No functions registered"));
        }
        for program in functions.iter_mut().map(|function| &mut function.program) {
            let line = stack.last_line_of(&program.function, LIBRARY_CHUNK);
            let uses = line.and_then(|line| inputs.as_ref()?.of_function(line));
            program.input_uses = uses.unwrap_or(UNKNOWN_USES);
        }
        self.sandbox.open_library_environment(&mut stack, &environment, guarded);
        self.count_growth(heap_before);
        Ok(Library { name, source: source.into(), functions })
    }

    /// `lead` starts any error message, and a timeout of 0 means none.
    fn compile_chunk(
        &mut self,
        code: &[u8],
        chunk: &CStr,
        lead: &str,
        timeout_ms: u64,
    ) -> Result<Chunk, LoadError> {
        let refuse = |SyntaxError { line, message }| {
            let place = format!("{lead}{}:{line}: ", &chunk.to_string_lossy()[1..]);
            let syntax = Some((line, String::from_utf8_lossy(&message).into_owned()));
            LoadError { syntax, ..LoadError::naming(&place, &message, "") }
        };
        if code.len() > MAX_SOURCE_BYTES {
            return Err(LoadError::naming(lead, b"the source is longer than 64 MiB", ""));
        }
        let prepared = source::prepare(code, true).map_err(refuse)?;
        self.state.release_dropped();
        let stack = &mut self.state.stack();
        let is_timed = timeout_ms != 0 && code.len() >= TIMED_SOURCE_BYTES;
        let timeout_ms = timeout_ms + COMPILE_MS_PER_MIB * (code.len() >> 20) as u64;
        let deadline = is_timed.then(|| thread_cpu_time() + Duration::from_millis(timeout_ms));
        stack.context.compile_deadline.set(deadline);
        let has_loaded = sandbox::load(stack, &prepared, chunk);
        stack.context.compile_deadline.set(None);
        // A stopped compiler sees the end of the source, so even a success means nothing.
        if stack.context.stop.get().is_some() {
            stack.pop(1);
            reset_after_run(stack);
            self.heap.start_shrinking();
            let problem = format!("compiling took longer than {timeout_ms} ms");
            return Err(LoadError::naming(lead, problem.as_bytes(), ""));
        }
        if !has_loaded {
            let error = SyntaxError::from_luajit(stack.top().as_text().unwrap_or_default());
            stack.pop(1);
            return Err(refuse(error));
        }
        let function = stack.pop_handle();
        Ok(Chunk { function, guarded: prepared.needs_guards, inputs: prepared.inputs })
    }

    /// Runs a program and writes its one reply.
    ///
    /// If the host or a native function panics, the run is stopped and the panic goes on from
    /// here. The VM can then be used again.
    pub fn run(
        &mut self,
        program: &Program,
        keys: &[&[u8]],
        args: &[&[u8]],
        limits: &Limits,
        host: &mut dyn Host,
        reply: &mut Reply,
    ) -> Outcome {
        if keys.iter().chain(args).any(|input| input.len() > MAX_LUA_STRING_BYTES) {
            reply.error("ERR an argument is too long to be a Lua string");
            return Outcome::Failed;
        }
        let stack = &mut self.state.stack();
        let context = stack.context;
        let heap_before = context.meter.heap();
        let (tables, lists, uses) = (&self.input_tables, [keys, args], &program.input_uses);
        let parameters = match program.inputs {
            Inputs::Globals { guarded } => {
                set_inputs(stack, self.sandbox.script_globals(guarded), tables, lists, uses);
                stack.push_held(&program.function);
                0
            }
            Inputs::Parameters => {
                stack.push_held(&program.function);
                tables.push_list(stack, lists, 0, &uses[0]);
                tables.push_list(stack, lists, 1, &uses[1]);
                2
            }
        };

        let start = reply.mark();
        start_run(&mut self.watchdog, context, limits);
        let call = || {
            if !stack.try_call(parameters, MESSAGE_HANDLER) {
                return Some(convert::error_text(stack, stack.top()));
            }
            convert::write_result(stack, reply).err().map(|problem| problem.into())
        };
        let problem = context.host.lend(host, lists, || context.stopping_on_panic(call).flatten());
        let stop = end_run(&self.watchdog, context);

        let outcome = if stop.is_some() || problem.is_some() {
            reply.truncate(start);
            let outcome = report_failure(context, program, stop, problem, reply);
            host.failed_at(&mut context.backtrace.borrow_mut());
            outcome
        } else if reply.error_at(start).is_some() {
            Outcome::Failed
        } else {
            Outcome::Returned
        };
        if outcome == Outcome::Failed && convert::is_error_of_a_call(stack) {
            host.passed_on_error();
        }
        stack.pop(1);
        if context.needs_reset.get() || context.meter.heap() > heap_before + LARGE_GARBAGE_BYTES {
            self.clean_up(stop, heap_before);
        }
        if program.is_function() {
            self.count_growth(heap_before);
        }
        outcome
    }

    #[cold]
    fn clean_up(&mut self, stop: Option<Stop>, heap_before: usize) {
        reset_after_run(&mut self.state.stack());
        let growth = self.heap_bytes().saturating_sub(heap_before);
        if stop.is_some() || growth > URGENT_GARBAGE_BYTES {
            self.collect_garbage();
        } else if growth > LARGE_GARBAGE_BYTES {
            self.heap.start_shrinking();
        }
        self.resume_panic();
    }

    fn resume_panic(&self) {
        if let Some(panic) = self.state.context().panic.take() {
            resume_unwind(panic);
        }
    }

    #[inline(always)]
    fn count_growth(&mut self, heap_before: usize) {
        if self.heap.note_change(self.state.context().meter.heap()) {
            self.release_unused_values();
            self.heap.keep_pace(&mut self.state.stack(), heap_before);
        }
    }

    /// Lets go of dropped programs, and of the last script's `KEYS` and `ARGV`.
    #[cold]
    fn release_unused_values(&mut self) {
        self.state.release_dropped();
        for guarded in [false, true] {
            let (stack, globals) = (&mut self.state.stack(), self.sandbox.script_globals(guarded));
            set_inputs(stack, globals, &self.input_tables, [&[]; 2], &UNKNOWN_USES);
        }
    }

    /// For housekeeping: spends about `time` on freeing garbage and on measuring what is kept.
    /// Returns whether there is more to do.
    pub fn sweep_garbage(&mut self, time: Duration, is_short_of_memory: bool) -> bool {
        self.heap.has_work(is_short_of_memory) && {
            self.release_unused_values();
            self.heap.work_for(&mut self.state.stack(), time)
        }
    }

    /// Frees all that no script or library holds any longer.
    pub fn collect_garbage(&mut self) {
        const WORTH_RECOMPILING: usize = 4 << 20;
        self.release_unused_values();
        let stack = &mut self.state.stack();
        // Machine code holds on to the functions that it calls, even those of a deleted library.
        if self.heap.kept() > WORTH_RECOMPILING {
            self.sandbox.drop_machine_code(stack);
        }
        self.heap.collect(stack);
    }
}

#[inline(always)]
fn start_run(watchdog: &mut Watchdog, context: &Context, limits: &Limits) {
    watchdog.start_run(limits);
    context.mark_stack();
    context.meter.start(limits.memory_bytes);
}

#[inline(always)]
fn end_run(watchdog: &Watchdog, context: &Context) -> Option<Stop> {
    let may_be_killed = context.is_busy.get() || context.signals.has_notice();
    let last_moment_stop = if may_be_killed { context.signals.final_check() } else { None };
    context.meter.finish();
    watchdog.end_run();
    context.stop.get().or(last_moment_stop)
}

/// Restores the settings that a run may have changed.
fn reset_after_run(stack: &mut Stack<'_>) {
    if stack.context.settings.collector_changed.take() {
        stdlib::base::reset_collector(stack);
    }
    stack.context.reset();
}

#[inline(always)]
fn set_inputs(
    stack: &mut Stack<'_>,
    globals: &Handle,
    tables: &ReusedTables,
    lists: Lists<'_>,
    uses: &InputUses,
) {
    let names = stack.context.names();
    tables.push_list(stack, lists, 0, &uses[0]);
    stack.set_field(globals, &names.keys);
    tables.push_list(stack, lists, 1, &uses[1]);
    stack.set_field(globals, &names.argv);
}

#[cold]
fn report_failure(
    context: &Context,
    program: &Program,
    stop: Option<Stop>,
    problem: Option<Vec<u8>>,
    reply: &mut Reply,
) -> Outcome {
    let mut text = match stop {
        Some(Stop::Killed) => {
            let command = if program.is_function() { "FUNCTION" } else { "SCRIPT" };
            format!("ERR Script killed by user with {command} KILL... It was rolled back.").into()
        }
        Some(Stop::Timeout) if context.observation.is_on() => debug::TIMED_OUT.into(),
        Some(stop) => format!("ERR Script {}. It was rolled back.", stop_reason(stop)).into(),
        None => problem.unwrap_or_default(),
    };
    text.reserve(128);
    let mut append = |parts: &[&[u8]]| parts.iter().for_each(|part| text.extend_from_slice(part));
    append(&[b" script: ", program.label.as_bytes()]);
    if let Some((chunk, line)) = context.backtrace.borrow().location() {
        append(&[b", on ", chunk, b":", itoa::Buffer::new().format(line).as_bytes(), b"."]);
    }
    reply.error(text);
    stop.map_or(Outcome::Failed, Outcome::Stopped)
}

fn stop_reason(stop: Stop) -> &'static str {
    match stop {
        Stop::Killed => "was killed",
        Stop::Timeout => "timed out: it ran longer than script-timeout",
        Stop::OutOfMemory => "ran out of memory: it needed more than script-maxmemory",
        Stop::Shutdown => "was stopped because the server is shutting down",
    }
}
