//! Runs a script so that its host hears of all that it does.

use std::cell::{Cell, OnceCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::render::{MAX_LINE_BYTES, render_value};
use super::tasks::{self, Answer, Task};
use crate::resp::Reply;
use crate::script::lua::{Handle, Stack};
use crate::script::program::Inputs;
use crate::script::sandbox::PRELUDE_NAME;
use crate::script::source::UNKNOWN_USES;
use crate::script::vm::SCRIPT_CHUNK;
use crate::script::{Host, Limits, LoadError, Outcome, Program, Script, Stop, Vm};

/// What a script has done besides its calls.
pub enum Note<'a> {
    /// `redis.debug`, with its arguments as text.
    Debug {
        line: u32,
        text: &'a [u8],
    },
    /// `redis.log`, which does not reach the server's log.
    Log {
        line: u32,
        text: &'a [u8],
    },
    /// A function of the `redis` table has made an error.
    Error(&'a [u8]),
    /// `redis.error_reply`, with its argument.
    ErrorReply(&'a [u8]),
    Breakpoint,
    /// From here on, another run could go differently.
    Unrepeatable,
}

/// Given by [`Host::observer`].
pub trait Observer {
    fn note(&mut self, note: Note<'_>);

    fn stepper(&mut self) -> Option<&mut dyn Stepper> {
        None
    }
}

/// An observer that follows the script line by line.
pub trait Stepper {
    /// The script is about to run this line.
    fn reach_line(&mut self, line: u32);

    /// What to do before the line runs. It is asked until it gives nothing.
    fn next_task(&mut self) -> Option<Task>;

    fn take_answer(&mut self, answer: Answer);

    /// Gives the value that an earlier run got at this point, or else this one.
    fn remember(&mut self, value: &[u8]) -> Arc<[u8]>;

    fn wants_to_stop(&self) -> bool;
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Traced,
    Stepped,
}

/// The part of the VM's context that observed runs use.
#[derive(Default)]
pub struct Observation {
    mode: Cell<Option<Mode>>,
    is_in_task: Cell<bool>,
    /// The function of `overrides.lua`, which is loaded at the first use.
    swap_globals: OnceCell<Handle>,
    /// The globals of scripts that are stepped through, which `eval` gets too.
    pub(super) environment: OnceCell<Handle>,
}

impl Observation {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.mode.get().is_some()
    }

    pub fn wants_lines(&self) -> bool {
        self.mode.get() == Some(Mode::Stepped)
    }
}

impl Vm {
    /// Compiles a script with none of the short cuts that would hide a line or a value.
    pub(super) fn compile_for_stepping(&mut self, source: &[u8]) -> Result<Script, LoadError> {
        let mut script = Arc::into_inner(self.compile(source)?).expect("it was just made");
        script.program.inputs = Inputs::Globals { guarded: true };
        script.program.input_uses = UNKNOWN_USES;
        let stack = &mut self.state.stack();
        let environment = stack.context.observation.environment.get_or_init(|| {
            stack.push_held(self.sandbox.script_environment(true));
            stack.pop_handle()
        });
        stack.push_held(&script.program.function);
        stack.interpret_only();
        stack.push_held(environment);
        stack.set_globals();
        stack.pop(1);
        Ok(script)
    }

    /// Like [`Self::run`], but the host's observer gets notes, and the host the line of each call.
    pub fn run_traced(
        &mut self,
        program: &Program,
        [keys, args]: [&[&[u8]]; 2],
        limits: &Limits,
        host: &mut dyn Host,
        reply: &mut Reply,
    ) -> Outcome {
        self.observing(Mode::Traced, |vm| vm.run(program, keys, args, limits, host, reply))
    }

    /// Calls `run` with the line hook on, and with `seed` as the state of `math.random`.
    pub(super) fn stepping<T>(&mut self, seed: u64, run: impl FnOnce(&mut Self) -> T) -> T {
        let random = self.state.context().random.replace(seed);
        let result = self.observing(Mode::Stepped, run);
        self.state.context().random.set(random);
        result
    }

    fn observing<T>(&mut self, mode: Mode, run: impl FnOnce(&mut Self) -> T) -> T {
        let set_mode = |vm: &Self, mode| {
            let context = vm.state.context();
            context.observation.mode.set(mode);
            context.observation.is_in_task.set(false);
            context.reports_lines.set(mode == Some(Mode::Traced));
            context.clear_hook();
        };
        self.swap_globals(mode, "stand_in");
        set_mode(self, Some(mode));
        let result = catch_unwind(AssertUnwindSafe(|| run(self)));
        set_mode(self, None);
        self.swap_globals(mode, "original");
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn swap_globals(&mut self, mode: Mode, which: &str) {
        let stack = &mut self.state.stack();
        let swap = stack.context.observation.swap_globals.get_or_init(|| {
            assert!(stack.load(include_bytes!("overrides.lua"), PRELUDE_NAME), "it compiles");
            stack.interpret_only();
            stack.push_table(0, 4);
            install(stack);
            stack.push_held(self.sandbox.script_globals(true));
            stack.call(2, 1);
            stack.pop_handle()
        });
        stack.push_held(swap);
        stack.push_text(if mode == Mode::Traced { b"traced" } else { b"stepped" });
        stack.push_text(which.as_bytes());
        stack.call(2, 0);
    }
}

fn install(stack: &mut Stack<'_>) {
    stack.define("debug", debug);
    stack.define("breakpoint", |stack: &mut Stack<'_>| {
        note(stack, |_| Note::Breakpoint);
        stack.push_bool(true);
        1
    });
    stack.define("unrepeatable", |stack: &mut Stack<'_>| {
        note(stack, |_| Note::Unrepeatable);
        0
    });
    stack.define("remember", |stack: &mut Stack<'_>| {
        let value = stack.arg_text(0).unwrap_or_default();
        let remembered = with_stepper(stack, |stepper| stepper.remember(value));
        stack.push_text(remembered.as_deref().unwrap_or(value));
        1
    });
}

fn debug(stack: &mut Stack<'_>) -> usize {
    let mut text = Vec::new();
    for at in 0..stack.args() {
        text.extend_from_slice(if at == 0 { b"" } else { b", " });
        render_value(stack, stack.get(at), MAX_LINE_BYTES, &mut text);
    }
    note(stack, |line| Note::Debug { line, text: &text });
    stack.checkpoint();
    0
}

/// Tells the observer, if there is one. `make` gets the script's current line.
#[inline]
pub fn note<'a>(stack: &Stack<'_>, make: impl FnOnce(u32) -> Note<'a>) {
    if stack.context.observation.is_on() {
        tell(stack, make);
    }
}

#[cold]
fn tell<'a>(stack: &Stack<'_>, make: impl FnOnce(u32) -> Note<'a>) {
    let note = make(stack.script_frames().next().map_or(0, |frame| frame.line()));
    stack.context.with_host(|host| host.observer().map(|observer| observer.note(note)));
}

fn with_stepper<T>(stack: &Stack<'_>, ask: impl FnOnce(&mut dyn Stepper) -> T) -> Option<T> {
    stack.context.with_host(|host| Some(ask(host.observer()?.stepper()?))).flatten()
}

/// Lua's line hook.
pub fn on_line(stack: &mut Stack<'_>, line: u32) {
    let is_in_task = &stack.context.observation.is_in_task;
    let is_in_script =
        || stack.frames().next().is_some_and(|frame| frame.chunk() == SCRIPT_CHUNK.to_bytes());
    if !is_in_task.get() && is_in_script() {
        with_stepper(stack, |stepper| stepper.reach_line(line));
        while let Some(task) = with_stepper(stack, |stepper| stepper.next_task()).flatten() {
            is_in_task.set(true);
            let answer = tasks::carry_out(stack, &task);
            is_in_task.set(false);
            stack.checkpoint();
            with_stepper(stack, |stepper| stepper.take_answer(answer));
        }
    }
    if with_stepper(stack, |stepper| stepper.wants_to_stop()) == Some(true) {
        stack.context.stop_run(Stop::Killed);
    }
    stack.checkpoint();
}
