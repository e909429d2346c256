//! SCRIPT TRACE: runs a script, reports what it did, and takes it all back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::changes::{Changes, Written};
use super::dry_run;
use crate::commands::flags::WRITE;
use crate::commands::{Args, CommandError, CommandResult};
use crate::executor::script_host::{ScriptHost, key_count, rolls_back};
use crate::executor::unit::Unit;
use crate::resp::{Reply, Token, words};
use crate::script::debug::{Note, Observer, ReplyStyle, render_reply};
use crate::script::{Backtrace, FunctionNames, Host, Outcome};

/// Later steps are only counted.
const MAX_STEPS: usize = 1_000;
const MAX_TEXT_BYTES: usize = 300;
const MAX_RESULT_BYTES: usize = 4_000;
/// The lines and commands that took the most time.
const MAX_TIMES: usize = 20;

struct Step {
    line: u32,
    kind: &'static str,
    text: Vec<u8>,
    reply: Option<Vec<u8>>,
}

struct Tracer<'a, 'b> {
    host: &'a mut ScriptHost<'b>,
    line: u32,
    steps: Vec<Step>,
    step_count: usize,
    /// The number of calls and their time, by line and command.
    times: BTreeMap<(u32, &'static str), (usize, Duration)>,
    /// The time that this has taken to keep its notes.
    overhead: Duration,
    written: Written,
    backtrace: Backtrace,
}

/// `args` from the script on are those of EVAL.
pub fn script_trace(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let is_read_only = admit_as_eval(unit, &args[2..], reply)?;
    let key_count = key_count(Args(&args[1..]), &CommandError::NOT_AN_INTEGER)?;
    let (keys, arguments) = args[4..].split_at(key_count);
    let script = unit.vm()?.0.compile(args[2])?;
    dry_run::with_host(unit, &script.program, is_read_only, |vm, host, limits| {
        let start = host.unit.state.savepoint();
        let (mut tracer, mut result) = (Tracer::new(host), Reply::for_script());
        let started = Instant::now();
        let outcome =
            vm.run_traced(&script.program, [keys, arguments], limits, &mut tracer, &mut result);
        let time = started.elapsed().saturating_sub(tracer.overhead);
        let is_rolled_back = rolls_back(outcome, &script.program, tracer.host.unit.state);

        reply.map(10);
        write_outcome(outcome, &result, is_rolled_back, reply);
        reply.bulk("stack");
        reply.bulks(tracer.backtrace.describe("user_script", &FunctionNames::of(&script.source)));
        tracer.write_steps(reply);
        tracer.write_times(time, reply);
        let changes = match is_rolled_back {
            true => Changes::default(),
            false => Changes::find(&mut tracer.host.unit, start, &tracer.written),
        };
        changes.write(reply);
        ((), false)
    })
}

/// Only a user who may run the script may trace it. Says whether it is limited to EVAL_RO.
fn admit_as_eval(unit: &mut Unit<'_>, args: &[&[u8]], reply: &Reply) -> CommandResult<bool> {
    let requests = [&b"eval"[..], b"eval_ro"].map(|name| [&[name], args].concat());
    let mut is_allowed = |request: &[&[u8]]| {
        let row = unit.table.find(Args(request));
        row.is_some_and(|it| {
            unit.session.login.rules().check(it.id, &it.spec, Args(request)).is_ok()
        })
    };
    let is_read_only = !is_allowed(&requests[0]) && is_allowed(&requests[1]);
    let request = Args(&requests[usize::from(is_read_only)]);
    let last_command = unit.session.last_command;
    let admitted = unit.admit(unit.table.find(request), request, reply);
    unit.session.last_command = last_command;
    admitted.map(|_| is_read_only)
}

fn write_outcome(outcome: Outcome, result: &Reply, is_rolled_back: bool, reply: &mut Reply) {
    reply.bulk("outcome");
    reply.bulk(match outcome {
        Outcome::Returned => "returned",
        Outcome::Failed => "failed",
        Outcome::Stopped(_) => "stopped",
    });
    reply.bulk("result");
    match *result.tokens() {
        [Token::Error(span)] => reply.bulk(cut(result.text(span), MAX_RESULT_BYTES)),
        _ => reply.bulk(reply_text(result, MAX_RESULT_BYTES)),
    }
    reply.bulk("rolled_back");
    reply.flag(is_rolled_back);
}

fn cut(text: &[u8], limit: usize) -> Vec<u8> {
    text.get(..limit).filter(|_| text.len() > limit).map_or(text.into(), |it| [it, b"..."].concat())
}

fn reply_text(reply: &Reply, limit: usize) -> Vec<u8> {
    let mut text = Vec::new();
    render_reply(reply, ReplyStyle::Plain, limit, &mut text);
    let size = match reply.tokens().first() {
        _ if text.len() <= limit => String::new(),
        Some(Token::Array(len) | Token::Set(len) | Token::Map(len)) => format!(" ({len} items)"),
        Some(&Token::Bulk(span)) => format!(" ({} bytes)", reply.text(span).len()),
        _ => String::new(),
    };
    [cut(&text, limit), size.into()].concat()
}

/// As it could be typed into redis-cli.
fn command_text(args: &[&[u8]]) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\".contains(byte);
    let words = args.iter().take(MAX_TEXT_BYTES).map(|arg| &arg[..arg.len().min(MAX_TEXT_BYTES)]);
    let words = words.map(|word| match !word.is_empty() && word.iter().all(is_plain) {
        true => word.to_vec(),
        false => words::quote(word).into(),
    });
    cut(&Vec::from_iter(words).join(&b' '), MAX_TEXT_BYTES)
}

impl<'a, 'b> Tracer<'a, 'b> {
    fn new(host: &'a mut ScriptHost<'b>) -> Self {
        let (line, steps, step_count, times, overhead, written, backtrace) = Default::default();
        Self { host, line, steps, step_count, times, overhead, written, backtrace }
    }

    fn add(&mut self, make: impl FnOnce() -> Step) {
        self.step_count += 1;
        if self.steps.len() < MAX_STEPS {
            self.steps.push(make());
        }
    }

    fn write_steps(&self, reply: &mut Reply) {
        reply.bulk("steps");
        reply.array(self.steps.len());
        for step in &self.steps {
            reply.array(4);
            reply.int(step.line.into());
            reply.bulk(step.kind);
            reply.bulk(&step.text);
            reply.bulk_or_null(step.reply.as_ref());
        }
        reply.bulk("more_steps");
        reply.count(self.step_count - self.steps.len());
    }

    /// The last row, for line 0, has the rest of the time of calls.
    fn write_times(&self, total: Duration, reply: &mut Reply) {
        let mut rows = Vec::from_iter(self.times.iter().map(|(place, sums)| (*place, *sums)));
        rows.sort_by_key(|(_, (_, time))| std::cmp::Reverse(*time));
        if rows.len() > MAX_TIMES {
            let rest = rows.split_off(MAX_TIMES).into_iter().map(|(_, sums)| sums);
            rows.extend(rest.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|sums| ((0, ""), sums)));
        }
        reply.bulk("nanoseconds");
        reply.int(total.as_nanos() as i64);
        reply.bulk("times");
        reply.array(rows.len());
        for ((line, command), (calls, time)) in rows {
            reply.array(4);
            reply.int(line.into());
            reply.bulk(command);
            reply.count(calls);
            reply.int(time.as_nanos() as i64);
        }
    }
}

impl Host for Tracer<'_, '_> {
    fn calling_from(&mut self, line: u32) {
        self.line = line;
    }

    fn call(&mut self, args: &[&[u8]], reply: &mut Reply) {
        let (unit, line, start) = (&mut self.host.unit, self.line, reply.mark());
        let (db, started) = (unit.state.data.tx.selected(), Instant::now());
        let command = dry_run::admit(unit, Args(args), reply);
        if let Some(command) = command {
            unit.call_handler(command, Args(args), reply);
        }
        let time = started.elapsed();

        let sums = self.times.entry((line, command.map_or("(refused)", |it| it.spec.name)));
        let (calls, total) = sums.or_default();
        (*calls, *total) = (*calls + 1, *total + time);
        if let Some(spec) = command.map(|command| &command.spec)
            && spec.flags.contains(WRITE)
            && reply.error_at(start).is_none()
        {
            self.written.note(db, spec, Args(args), reply);
        }
        self.add(|| {
            let reply = Some(reply_text(reply, MAX_TEXT_BYTES));
            Step { line, kind: "call", text: command_text(args), reply }
        });
        self.overhead += started.elapsed().saturating_sub(time);
    }

    fn check_command(&mut self, args: &[&[u8]]) -> Result<bool, &'static str> {
        self.host.check_command(args)
    }

    fn became_busy(&mut self) {
        self.host.became_busy();
    }

    fn failed_at(&mut self, backtrace: &mut Backtrace) {
        std::mem::swap(backtrace, &mut self.backtrace);
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

impl Observer for Tracer<'_, '_> {
    fn note(&mut self, note: Note<'_>) {
        let (line, kind, text) = match note {
            Note::Debug { line, text } => (line, "debug", text),
            Note::Log { line, text } => (line, "log", text),
            _ => return,
        };
        self.add(|| Step { line, kind, text: cut(text, MAX_TEXT_BYTES), reply: None });
    }
}
