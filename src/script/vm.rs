//! Compiles and runs scripts and functions.

use std::ffi::CStr;
use std::panic::resume_unwind;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mlua::ffi::{LUA_GCCOLLECT, LUA_GCSTEP};

use super::context::Context;
use super::lua::{Handle, Stack, State};
use super::program::Inputs;
use super::sandbox::{self, MESSAGE_HANDLER, Sandbox};
use super::source::{self, SyntaxError};
use super::watchdog::Watchdog;
use super::{
    Host, Interrupter, Library, Limits, LoadError, Outcome, Program, Script, Stats, Stop, convert,
    header, sha_of, stdlib,
};
use crate::memory;
use crate::resp::Reply;

const SCRIPT_CHUNK: &CStr = c"@user_script";
const LIBRARY_CHUNK: &CStr = c"@user_function";

/// Compiling cannot be interrupted, so it gets a bound of its own.
const MAX_SOURCE_BYTES: usize = 64 << 20;
const MAX_LUA_STRING_BYTES: usize = 0x7fff_fe00;

/// What a run leaves behind is collected in steps from this size on, and at once from the next.
const LARGE_GARBAGE_BYTES: usize = 16 << 20;
const URGENT_GARBAGE_BYTES: usize = 192 << 20;
/// LuaJIT only halves its string table and its scratch buffer in each cycle.
const WORTH_ANOTHER_CYCLE: usize = 256 << 10;

/// One sandboxed Lua state. Programs run only on the VM that compiled them.
pub struct Vm {
    state: State,
    sandbox: Sandbox,
    watchdog: Watchdog,
    /// While garbage is collected in steps: the heap's size after the last cycle.
    sweeping_from: Option<usize>,
}

impl Default for Vm {
    fn default() -> Self {
        Self::new()
    }
}

impl Vm {
    pub fn new() -> Self {
        let watchdog = Watchdog::default();
        let mut state = State::new(Context::new(watchdog.watch.clone()));
        let sandbox = Sandbox::build(&mut state.stack());
        Self { state, sandbox, watchdog, sweeping_from: None }
    }

    pub fn interrupter(&mut self) -> Interrupter {
        self.watchdog.interrupter()
    }

    /// Turns on [`Host::calling_from`], which slows each call.
    pub fn report_lines(&mut self) {
        self.state.context().reports_lines.set(true);
    }

    pub fn heap_bytes(&self) -> usize {
        self.state.context().meter.heap()
    }

    /// Compiles a script, with or without a `#!lua` line.
    pub fn compile(&mut self, source: &[u8]) -> Result<Arc<Script>, LoadError> {
        let (flags, code) = header::of_script(source)?;
        self.state.release_dropped();
        let stack = &mut self.state.stack();
        let guarded = load(stack, code, SCRIPT_CHUNK, "Error compiling script (new function): ")?;
        stack.push_held(self.sandbox.script_environment(guarded));
        stack.set_globals();
        let sha = sha_of(source);
        let program = Program {
            function: stack.pop_handle(),
            inputs: Inputs::Globals { guarded },
            label: String::from_utf8_lossy(&sha).into_owned(),
            flags,
            stats: Stats::default(),
        };
        Ok(Arc::new(Script { program, sha, source: source.into(), name: OnceLock::new() }))
    }

    /// The name in a library's `#!lua` line.
    pub fn library_name(source: &[u8]) -> Result<String, LoadError> {
        header::of_library(source).map(|(name, _)| name)
    }

    /// Compiles a library and runs its top level, which registers its functions.
    pub fn load_library(&mut self, source: &[u8], limits: &Limits) -> Result<Library, LoadError> {
        let (name, code) = header::of_library(source)?;
        self.state.release_dropped();
        let mut stack = self.state.stack();
        let guarded = load(&mut stack, code, LIBRARY_CHUNK, "Error compiling function: ")?;
        let environment = self.sandbox.new_library_environment(&mut stack, guarded);
        stack.push_held(&environment);
        stack.set_globals();

        let context = stack.context;
        context.registered.replace(Some(Vec::new()));
        start_run(&mut self.watchdog, context, limits);
        let has_returned = stack.try_call(0, MESSAGE_HANDLER);
        let problem = match end_run(&self.watchdog, context) {
            Some(Stop::Timeout) => Some(b"ERR FUNCTION LOAD timeout".to_vec()),
            Some(stop) => Some(format!("ERR FUNCTION LOAD {}", stop_reason(stop)).into_bytes()),
            None => (!has_returned).then(|| convert::error_text(&stack, stack.top())),
        };
        stack.pop(1);
        let functions = context.registered.take().unwrap_or_default();
        tidy(&mut stack);

        if let Some(problem) = problem {
            self.collect_garbage();
            return Err(LoadError::naming("Error registering functions: ", &problem, ""));
        }
        if functions.is_empty() {
            return Err(LoadError::new("No functions registered"));
        }
        self.sandbox.open_library_environment(&mut stack, &environment, guarded);
        Ok(Library { name, source: source.into(), functions })
    }

    /// Runs a program and writes its one reply.
    ///
    /// If the host panics, the run is stopped and the panic goes on from here.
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
        let parameters = match program.inputs {
            Inputs::Globals { guarded } => {
                set_inputs(stack, self.sandbox.script_globals(guarded), keys, args);
                stack.push_held(&program.function);
                0
            }
            Inputs::Parameters => {
                stack.push_held(&program.function);
                push_list(stack, keys);
                push_list(stack, args);
                2
            }
        };

        let start = reply.mark();
        start_run(&mut self.watchdog, context, limits);
        let problem = context.host.lend(host, || {
            if !stack.try_call(parameters, MESSAGE_HANDLER) {
                return Some(convert::error_text(stack, stack.top()));
            }
            convert::write_result(stack, reply).err().map(|problem| problem.into())
        });
        let stop = end_run(&self.watchdog, context);
        stack.pop(1);

        let outcome = if stop.is_some() || problem.is_some() {
            reply.truncate(start);
            report_failure(context, program, stop, problem, reply)
        } else if reply.error_at(start).is_some() {
            Outcome::Failed
        } else {
            Outcome::Returned
        };
        if context.unusual.get() || context.meter.heap() > heap_before + LARGE_GARBAGE_BYTES {
            self.clean_up(stop, heap_before);
        }
        outcome
    }

    #[cold]
    fn clean_up(&mut self, stop: Option<Stop>, heap_before: usize) {
        let stack = &mut self.state.stack();
        tidy(stack);
        let panic = stack.context.panic.take();
        if stop.is_some() || stack.context.meter.heap() > heap_before + LARGE_GARBAGE_BYTES {
            for guarded in [false, true] {
                set_inputs(stack, self.sandbox.script_globals(guarded), &[], &[]);
            }
            self.sweeping_from = Some(usize::MAX);
        }
        if stop.is_some() || self.heap_bytes() > heap_before + URGENT_GARBAGE_BYTES {
            self.collect_garbage();
        }
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    /// Spends about `time` on the garbage of a large run, and says whether there is more.
    pub fn sweep_garbage(&mut self, time: Duration) -> bool {
        let started = Instant::now();
        while let Some(before) = self.sweeping_from
            && started.elapsed() < time
        {
            if self.state.stack().control_collector(LUA_GCSTEP, 0) == 0 {
                continue;
            }
            self.sweeping_from =
                Some(self.heap_bytes()).filter(|now| now + WORTH_ANOTHER_CYCLE < before);
            if self.sweeping_from.is_none() {
                self.state.context().spare_blocks.release();
                memory::release_unused();
            }
        }
        self.sweeping_from.is_some()
    }

    /// Frees all that no script or library holds any longer.
    pub fn collect_garbage(&mut self) {
        const WORTH_RETURNING: usize = 64 << 20;
        self.state.release_dropped();
        let at_first = self.heap_bytes();
        self.sweeping_from = None;
        let mut before = usize::MAX;
        while self.heap_bytes() + WORTH_ANOTHER_CYCLE < before {
            before = self.heap_bytes();
            self.state.stack().control_collector(LUA_GCCOLLECT, 0);
        }
        self.state.context().spare_blocks.release();
        if self.heap_bytes() + WORTH_RETURNING < at_first {
            memory::release_unused();
        }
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
    let may_be_killed = context.late.get() || context.watch.has_notice();
    let last_word = if may_be_killed { context.watch.settle() } else { None };
    context.meter.finish();
    watchdog.end_run();
    context.stop.get().or(last_word)
}

/// Puts back all that a run may have set.
fn tidy(stack: &mut Stack<'_>) {
    if stack.context.settings.collector_changed.take() {
        stdlib::base::reset_collector(stack);
    }
    stack.context.reset();
}

#[inline(always)]
fn set_inputs(stack: &mut Stack<'_>, globals: &Handle, keys: &[&[u8]], args: &[&[u8]]) {
    let (names, at) = (stack.context.names(), stack.len());
    stack.push_held(globals);
    push_list(stack, keys);
    stack.set_field(at, &names.keys);
    push_list(stack, args);
    stack.set_field(at, &names.argv);
    stack.pop(1);
}

#[inline]
fn push_list(stack: &mut Stack<'_>, items: &[&[u8]]) {
    let list = stack.push_table(items.len(), 0);
    for (index, item) in (1..).zip(items) {
        stack.push_text(item);
        stack.set_item(list, index);
    }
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
        Some(stop) => format!("ERR Script {}. It was rolled back.", stop_reason(stop)).into(),
        None => problem.unwrap_or_default(),
    };
    text.extend_from_slice(format!(" script: {}", program.label).as_bytes());
    if let Some((chunk, line)) = context.location.take() {
        text.extend_from_slice(&[b", on ", &chunk[..], format!(":{line}.").as_bytes()].concat());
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

/// Pushes the compiled chunk, and says whether it needs the guarded globals.
fn load(stack: &mut Stack<'_>, code: &[u8], chunk: &CStr, lead: &str) -> Result<bool, LoadError> {
    let refuse = |SyntaxError { line, message }| {
        let place = format!("{lead}{}:{line}: ", &chunk.to_string_lossy()[1..]);
        let syntax = Some((line, String::from_utf8_lossy(&message).into_owned()));
        LoadError { syntax, ..LoadError::naming(&place, &message, "") }
    };
    if code.len() > MAX_SOURCE_BYTES {
        return Err(LoadError::naming(lead, b"the source is longer than 64 MiB", ""));
    }
    let prepared = source::prepare(code, true).map_err(refuse)?;
    if !sandbox::load(stack, &prepared, chunk) {
        // One of LuaJIT's own limits, in the form `chunk:line: problem`.
        let text = String::from_utf8_lossy(stack.top().as_text().unwrap_or_default()).into_owned();
        stack.pop(1);
        let placed = text.split_once(':').and_then(|(_, rest)| rest.split_once(": "));
        let (line, message) = placed.unwrap_or(("", &text));
        return Err(refuse(SyntaxError {
            line: line.parse().unwrap_or(1),
            message: message.into(),
        }));
    }
    Ok(prepared.needs_guards)
}
