//! A session of the debugger, and its commands. Their output is that of Redis's debugger.

use std::sync::Arc;

use super::listing::Listing;
use super::recording::{Call, Event, Kind, MAX_BYTES, Recording, calls};
use super::render::{MAX_LINE_BYTES, ReplyStyle, copy_reply, render_reply};
use super::runner::{Data, Runner};
use super::tasks::{Answer, Task};
use crate::memory::BufferBytes;
use crate::resp::number::parse_int;
use crate::resp::{PackedRequests, Protocol, Reply, Token};
use crate::script::{FunctionNames, Limits, LoadError, Outcome, Script, Stop, Vm};

const DEFAULT_MAX_LEN: usize = 256;
const LEAST_MAX_LEN: usize = 60;
const MAX_COMMAND_BYTES: usize = 64 << 10;
const SHOWN_ARGS: usize = 10;
const UNKNOWN: &str = "<error> Unknown Redis Lua debugger command or wrong number of arguments.";

/// What a command needs to run the script again.
pub struct Server<'a> {
    pub vm: &'a mut Vm,
    pub data: &'a mut dyn Data,
    pub limits: &'a Limits,
}

/// How a session has ended.
pub enum Ending {
    /// The user has stepped past the last line.
    Finished(Outcome),
    Aborted,
}

pub struct Debugger {
    script: Arc<Script>,
    /// The keys, and then the arguments.
    inputs: PackedRequests,
    random_seed: u64,
    recording: Recording,
    outcome: Outcome,
    /// The script's reply, as tokens.
    result: Reply,
    step: usize,
    breakpoints: Vec<u32>,
    /// 0 means no limit.
    max_len: usize,
    knows_max_len: bool,
    /// The lines that the current command has to show.
    output: Vec<Vec<u8>>,
    memory: BufferBytes,
}

/// Starting and ending.
impl Debugger {
    /// `protocol` is the client's.
    pub fn new(
        vm: &mut Vm,
        source: &[u8],
        [keys, args]: [&[&[u8]]; 2],
        protocol: Protocol,
    ) -> Result<Self, LoadError> {
        let (mut inputs, mut result) = (PackedRequests::of(keys), Reply::for_script());
        inputs.push(args);
        result.set_protocol(protocol);
        Ok(Self {
            script: Arc::new(vm.compile_for_stepping(source)?),
            inputs,
            random_seed: fastrand::u64(..),
            recording: Recording::default(),
            outcome: Outcome::Returned,
            result,
            step: 0,
            breakpoints: Vec::new(),
            max_len: DEFAULT_MAX_LEN,
            knows_max_len: false,
            output: Vec::new(),
            memory: BufferBytes::default(),
        })
    }

    pub fn script(&self) -> &Arc<Script> {
        &self.script
    }

    /// Records the run, and stops at its first line.
    pub fn start(&mut self, server: Server<'_>) -> Option<Ending> {
        let mut runner = Runner::new(server.data);
        let (outcome, result) = self.run(server.vm, server.limits, &mut runner);
        self.keep(runner.recording, outcome, result);
        if self.recording.lines.is_empty() {
            return Some(Ending::Finished(outcome));
        }
        self.stop_at(0, "step over");
        None
    }

    /// The calls on which the run's outcome rests, and those that have an effect.
    pub fn calls_to_keep(&self) -> impl Iterator<Item = &Call> {
        let matters = |(call, is_by_user): &(&Call, bool)| {
            call.traits.has_effect || call.traits.reads_data && !is_by_user
        };
        calls(&self.recording.events).filter(matters).map(|(call, _)| call)
    }

    /// Writes what the last command has to show, as one array.
    pub fn write_output(&mut self, has_ended: bool, reply: &mut Reply) {
        let lines = std::mem::take(&mut self.output);
        reply.array(lines.len() + usize::from(has_ended));
        for line in lines {
            match line.get(..MAX_LINE_BYTES).filter(|_| line.len() > MAX_LINE_BYTES + 4) {
                Some(start) => reply.status([start, b" ..."].concat()),
                None => reply.status(line),
            }
        }
        if has_ended {
            reply.status("<endsession>");
        }
    }

    /// Writes the reply to the EVAL.
    pub fn write_result(&self, ending: &Ending, reply: &mut Reply) {
        let problem = match ending {
            Ending::Aborted => "script aborted for user request",
            _ if self.recording.is_full => {
                "Script was stopped at the debugger's limit of 1,000,000 steps or 32 MiB of calls and output. It was rolled back."
            }
            Ending::Finished(_) => return copy_reply(&self.result, reply),
        };
        let (sha, line) = (&self.script.program.label, self.line());
        reply.error(format!("ERR {problem} script: {sha}, on @user_script:{line}."));
    }

    fn run(&self, vm: &mut Vm, limits: &Limits, runner: &mut Runner<'_>) -> (Outcome, Reply) {
        let mut inputs = self.inputs.iter().map(Vec::from_iter);
        let [keys, args] = std::array::from_fn(|_| inputs.next().unwrap_or_default());
        let (program, mut result) = (&self.script.program, Reply::for_script());
        result.set_protocol(self.result.protocol());
        result.set_limit(MAX_BYTES);
        let run = |vm: &mut Vm| vm.run(program, &keys, &args, limits, runner, &mut result);
        (vm.stepping(self.random_seed, run), result)
    }

    fn keep(&mut self, recording: Recording, outcome: Outcome, result: Reply) {
        let kept = recording.bytes + size_of_val(&*recording.lines) + result.size();
        self.memory.set(kept + self.inputs.capacity());
        // A run that was told to stop may still get to its end first.
        let stopped = Outcome::Stopped(Stop::OutOfMemory);
        self.outcome = if recording.is_full { stopped } else { outcome };
        (self.recording, self.result) = (recording, result);
    }
}

/// The commands.
impl Debugger {
    /// `args` is not empty.
    pub fn command(&mut self, args: &[&[u8]], server: Server<'_>) -> Option<Ending> {
        let number = |at| args.get(at).map(|arg: &&[u8]| parse_int(arg).unwrap_or(0));
        let limit = self.line_limit();
        if args.iter().map(|arg| arg.len() + 1).sum::<usize>() > MAX_COMMAND_BYTES {
            self.say("<error> A debugger command can be at most 64 KiB long.");
            return None;
        }
        match (&args[0].to_ascii_lowercase()[..], &args[1..]) {
            (b"s" | b"step" | b"n" | b"next", _) => return self.advance(true),
            (b"c" | b"continue", _) => return self.advance(false),
            (b"a" | b"abort", _) => return Some(Ending::Aborted),
            (b"back", [] | [_]) => self.go_back(number(1).unwrap_or(1)),
            (b"h" | b"help", _) => include_str!("help.txt").lines().for_each(|it| self.say(it)),
            (b"l" | b"list", _) => {
                let middle = number(1).filter(|&line| line > 0).unwrap_or(self.line().into());
                self.list(|listing| listing.around(middle, number(2).unwrap_or(5)));
            }
            (b"w" | b"whole", _) => self.list(|listing| listing.around(0, i64::MAX)),
            (b"b" | b"break", []) => self.list(|listing| listing.list_breakpoints()),
            (b"b" | b"break", lines) => {
                lines.iter().for_each(|line| self.list(|it| it.change_breakpoints(line)));
            }
            (b"m" | b"maxlen", rest) => self.set_max_len(number(1).filter(|_| rest.len() == 1)),
            (b"p" | b"print", rest) => {
                let name = if let [name] = *rest { Some(name.into()) } else { None };
                self.carry_out(Task::Print { name, limit }, server);
            }
            (b"t" | b"trace", _) => self.carry_out(Task::Trace, server),
            (b"e" | b"eval", code) => {
                self.carry_out(Task::Eval { code: code.join(&b' ').into(), limit }, server);
            }
            (b"r" | b"redis", call @ [_, ..]) => {
                self.carry_out(Task::Call(call.iter().map(|arg| arg.to_vec()).collect()), server);
            }
            _ => self.say(UNKNOWN),
        }
        None
    }

    fn advance(&mut self, is_one_step: bool) -> Option<Ending> {
        let recording = std::mem::take(&mut self.recording);
        let (mut step, mut events) = (self.step, recording.events_from(self.step));
        let reason = loop {
            let mut was_asked_to_stop = false;
            while let Some(event) = events.first().filter(|event| event.step == step) {
                events = &events[1..];
                was_asked_to_stop |= matches!(event.kind, Kind::Breakpoint);
                if !event.is_by_user {
                    self.show(event, recording.lines[step], is_one_step);
                }
            }
            let Some(line) = recording.lines.get(step + 1) else { break None };
            step += 1;
            if was_asked_to_stop {
                break Some("redis.breakpoint() called");
            } else if self.breakpoints.contains(line) {
                break Some("break point");
            } else if recording.is_full && step + 1 == recording.lines.len() {
                break Some("recording limit reached, infinite loop?");
            } else if is_one_step {
                break Some("step over");
            }
        };
        (self.recording, self.step) = (recording, step);
        match reason {
            Some(reason) => self.stop_at(step, reason),
            None => return Some(Ending::Finished(self.outcome)),
        }
        None
    }

    fn go_back(&mut self, count: i64) {
        match usize::try_from(count) {
            Ok(0) | Err(_) => self.say("<error> Give the number of steps, from 1 up."),
            Ok(_) if self.step == 0 => self.say("<error> This is the first step."),
            Ok(count) => self.stop_at(self.step.saturating_sub(count), "step back"),
        }
    }

    fn set_max_len(&mut self, wanted: Option<i64>) {
        if let Some(wanted) = wanted {
            let wanted = usize::try_from(wanted).unwrap_or(1);
            self.max_len =
                if wanted == 0 { 0 } else { wanted.clamp(LEAST_MAX_LEN, MAX_LINE_BYTES) };
            self.knows_max_len = true;
        }
        match self.max_len {
            0 => self.say("<value> replies are unlimited."),
            len => self.say(format!("<value> replies are truncated at {len} bytes.")),
        }
    }

    /// Runs the script again for a task at the current step.
    fn carry_out(&mut self, task: Task, server: Server<'_>) {
        let (is_action, shows_calls) = (task.is_action(), matches!(task, Task::Call(_)));
        let mut runner = match Runner::with_task(server.data, &self.recording, self.step, task) {
            Ok(runner) => runner,
            Err(refusal) => return self.say(format!("<error> {refusal}")),
        };
        let (outcome, result) = self.run(server.vm, server.limits, &mut runner);
        let refusal = runner.refusal(matches!(outcome, Outcome::Stopped(_)));
        let Runner { recording, answer, task_events, .. } = runner;
        let answer = match (refusal, answer) {
            (Some(refusal), _) => return self.say(format!("<error> {refusal}")),
            (None, None) => {
                let why_stopped = result.error_at(Reply::for_script().mark()).unwrap_or_default();
                return self.say([b"<error> ", why_stopped].concat());
            }
            (None, Some(answer)) => answer,
        };
        for event in &recording.events[task_events] {
            self.show(event, self.line(), shows_calls);
        }
        self.show_answer(answer);
        if is_action {
            self.keep(recording, outcome, result);
        }
    }
}

/// Their output.
impl Debugger {
    fn line(&self) -> u32 {
        self.recording.lines.get(self.step).copied().unwrap_or_default()
    }

    fn line_limit(&self) -> usize {
        if self.max_len == 0 { MAX_LINE_BYTES } else { self.max_len }
    }

    fn say(&mut self, line: impl Into<Vec<u8>>) {
        self.output.push(line.into());
    }

    fn say_trimmed(&mut self, mut line: Vec<u8>) {
        if line.len() <= self.line_limit() {
            return self.say(line);
        }
        line.truncate(self.line_limit());
        line.extend_from_slice(b" ...");
        self.say(line);
        if self.line_limit() == MAX_LINE_BYTES {
            self.say("<hint> The debugger shows at most 1,000,000 bytes of a value.");
        } else if !std::mem::replace(&mut self.knows_max_len, true) {
            self.say("<hint> The above reply was trimmed. Use 'maxlen 0' to disable trimming.");
        }
    }

    fn list(&mut self, list: impl FnOnce(&mut Listing<'_>) -> Vec<Vec<u8>>) {
        let (current, source) = (self.line(), &*self.script.source);
        self.output.extend(list(&mut Listing {
            source,
            breakpoints: &mut self.breakpoints,
            current,
        }));
    }

    fn stop_at(&mut self, step: usize, reason: &str) {
        self.step = step;
        let line = self.line();
        self.say(format!("* Stopped at {line}, stop reason = {reason}"));
        self.list(|listing| vec![listing.line(line)]);
    }

    fn show(&mut self, event: &Event, line: u32, shows_calls: bool) {
        match &event.kind {
            Kind::Debug(text) => {
                self.say([format!("<debug> line {line}: ").as_bytes(), text].concat())
            }
            Kind::Error(text) if shows_calls => self.say([b"<error> ", &text[..]].concat()),
            Kind::Call(call) if shows_calls => self.show_call(call),
            _ => {}
        }
    }

    fn show_call(&mut self, call: &Call) {
        let (args, mut line) = (call.args(), b"<redis>".to_vec());
        for arg in args.iter().take(SHOWN_ARGS) {
            line.push(b' ');
            for &byte in arg.iter().take(MAX_LINE_BYTES) {
                // A terminal would act on these.
                match byte.is_ascii_control() && !byte.is_ascii_whitespace() {
                    true => line.extend(byte.escape_ascii()),
                    false => line.push(byte),
                }
            }
        }
        if let Some(more) = args.len().checked_sub(SHOWN_ARGS + 1) {
            line.extend_from_slice(format!(" ... ({more} more)").as_bytes());
        }
        self.say(line);
        if let [Token::Error(span)] = *call.reply.tokens() {
            let text = call.reply.text(span);
            match text.strip_prefix(b"ERR ").filter(|_| call.traits.is_refused) {
                Some(reason) => self.say([b"<error> ", reason].concat()),
                None => self.say([b"<error> -", text].concat()),
            }
        }
        if !call.traits.is_refused {
            let mut line = b"<reply> ".to_vec();
            render_reply(&call.reply, ReplyStyle::Debugger, self.line_limit(), &mut line);
            self.say_trimmed(line);
        }
    }

    fn show_answer(&mut self, answer: Answer) {
        match answer {
            Answer::Values(lines) => lines.into_iter().for_each(|line| self.say_trimmed(line)),
            Answer::Message(line) => self.say(line),
            Answer::Stack(backtrace) => {
                let names = FunctionNames::of(&self.script.source);
                let frames = backtrace.frames(&names).filter(|frame| !frame.is_loaded);
                for (at, frame) in frames.enumerate() {
                    let lead: &[u8] = if at == 0 { b"In " } else { b"From " };
                    self.say([lead, frame.name.unwrap_or(b"top level"), b":"].concat());
                    self.list(|listing| vec![listing.line(frame.line)]);
                }
                if backtrace.has_more {
                    self.say("<hint> Only the innermost 32 calls are shown.");
                }
            }
            Answer::Called => {}
        }
    }
}
