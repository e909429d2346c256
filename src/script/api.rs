//! The `redis` table, which Valkey also calls `server`.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::context::KEPT_BUFFER_BYTES;
use super::convert::{push_error, push_reply, push_wrapped, trim_line_breaks};
use super::debug::{Note, note};
use super::inputs::{self, Lists};
use super::lua::{RAISE, Slot, Stack};
use super::numbers::{self, until_nul};
use super::{REDIS_VERSION, Stop, VALKEY_VERSION, sha_of};
use crate::resp::number::format_double;
use crate::resp::{Protocol, Reply, Token};

/// Commands with no more arguments than this need no allocation.
const FEW_ARGS: usize = 8;

/// A buffer for a number's digits. It is left uninitialised until it is used.
#[derive(Clone, Copy)]
struct Digits {
    whole: itoa::Buffer,
    other: MaybeUninit<[u8; 32]>,
}

impl Digits {
    #[inline(always)]
    fn new() -> Self {
        Self { whole: itoa::Buffer::new(), other: MaybeUninit::uninit() }
    }
}

const NO_ARGUMENTS: &str = "ERR Please specify at least one argument for this redis lib call";
const BAD_ARGUMENT: &str = "ERR Lua redis lib command arguments must be strings or integers";
const BAD_REPLY_ARGUMENT: &[u8] = b"ERR wrong number or type of arguments";

pub fn install(stack: &mut Stack<'_>) {
    stack.define("call", |stack: &mut Stack<'_>| call(stack, true, false));
    stack.define("pcall", |stack: &mut Stack<'_>| call(stack, false, false));
    stack.define("error_reply", error_reply);
    stack.define("status_reply", status_reply);
    stack.define("sha1hex", sha1hex);
    stack.define("log", log);
    stack.define("setresp", setresp);
    stack.define("set_repl", set_repl);
    stack.define("acl_check_cmd", acl_check_cmd);
    stack.define_text("REDIS_VERSION", REDIS_VERSION);
    stack.define_text("VALKEY_VERSION", VALKEY_VERSION);
    stack.define_text("SERVER_NAME", "valkey");
    for (name, value) in [
        ("REDIS_VERSION_NUM", version_number(REDIS_VERSION)),
        ("VALKEY_VERSION_NUM", version_number(VALKEY_VERSION)),
        ("LOG_DEBUG", 0),
        ("LOG_VERBOSE", 1),
        ("LOG_NOTICE", 2),
        ("LOG_WARNING", 3),
        ("REPL_NONE", 0),
        ("REPL_AOF", 1),
        ("REPL_REPLICA", 2),
        ("REPL_SLAVE", 2),
        ("REPL_ALL", 3),
    ] {
        stack.define_with(name, |stack| stack.push_number(value.into()));
    }
}

/// The source pass calls these where the reply goes straight to `tonumber`. They save making a
/// string, since they give the number that it spells.
pub fn install_for_tonumber(stack: &mut Stack<'_>) {
    stack.define("call", |stack: &mut Stack<'_>| call(stack, true, true));
    stack.define("pcall", |stack: &mut Stack<'_>| call(stack, false, true));
}

/// One byte each for the major, minor and patch numbers.
fn version_number(version: &str) -> u32 {
    version.split('.').flat_map(str::parse::<u32>).fold(0, |number, part| number << 8 | part)
}

/// Raises `{err = "ERR message"}`.
#[cold]
pub fn raise(stack: &mut Stack<'_>, message: &str) -> ! {
    note(stack, |_| Note::Error(message.as_bytes()));
    push_error(stack, format!("ERR {message}").as_bytes());
    stack.raise()
}

#[inline(never)]
fn call(stack: &mut Stack<'_>, raises: bool, is_for_tonumber: bool) -> usize {
    let context = stack.context;
    let mut reply = context.tokens.borrow_mut();
    reply.clear();
    reply.set_protocol(context.settings.protocol.get());
    let room = context.meter.room();
    reply.set_limit(room);
    if context.reports_lines.get() {
        report_line(stack);
    }
    let run = |args: &[&[u8]], bytes| {
        // One string can be passed thousands of times, and the command would store each.
        if bytes > room {
            return context.stop_run(Stop::OutOfMemory);
        }
        context.with_host(|host| host.call(args, &mut reply));
    };
    if let Err(problem) = with_command(stack, run) {
        note(stack, |_| Note::Error(problem.trim_start_matches("ERR ").as_bytes()));
        push_error(stack, problem.as_bytes());
        return if raises { RAISE } else { 1 };
    }
    if reply.overflowed() {
        context.stop_run(Stop::OutOfMemory);
    }
    stack.checkpoint();

    if let Some(&Token::Error(span)) = reply.tokens().first() {
        push_error(stack, reply.text(span));
        stack.define_with("ignore_error_stats_update", |stack| stack.push_bool(true));
        if raises {
            return RAISE;
        }
    } else if is_for_tonumber
        && let Some(&Token::Bulk(span)) = reply.tokens().first()
        && let Some(number) = numbers::parse(reply.text(span))
    {
        stack.push_number(number);
    } else if !stack.results_are_dropped() {
        push_reply(stack, &reply);
    }
    if reply.size() > KEPT_BUFFER_BYTES {
        *reply = Reply::for_script();
    }
    1
}

#[cold]
fn report_line(stack: &Stack<'_>) {
    if let Some(frame) = stack.script_frames().next() {
        stack.context.with_host(|host| host.calling_from(frame.line()));
    }
}

/// Calls `run` with the native function's arguments as byte strings, and the sum of their lengths.
#[inline(always)]
fn with_command<T>(
    stack: &Stack<'_>,
    run: impl FnOnce(&[&[u8]], usize) -> T,
) -> Result<T, &'static str> {
    stack.context.host.with_inputs(|inputs| with_resolved_command(stack, inputs, run))
}

#[inline(always)]
fn with_resolved_command<T>(
    stack: &Stack<'_>,
    inputs: Lists<'_>,
    run: impl FnOnce(&[&[u8]], usize) -> T,
) -> Result<T, &'static str> {
    let count = stack.args();
    let (mut few_digits, mut many_digits);
    let (mut few_args, mut many_args);
    let (args, digits): (&mut [&[u8]], &mut [Digits]) = if count <= FEW_ARGS {
        (few_args, few_digits) = ([&[][..]; FEW_ARGS], [Digits::new(); FEW_ARGS]);
        (&mut few_args[..count], &mut few_digits)
    } else {
        let numbers = stack.arguments().filter_map(Slot::as_number).count();
        many_args = SmallVec::<[&[u8]; 32]>::from_elem(&[], count);
        many_digits = SmallVec::<[Digits; 16]>::from_elem(Digits::new(), numbers);
        (&mut many_args, &mut many_digits)
    };
    let (mut digits, mut bytes) = (digits.iter_mut(), 0);
    for (arg, value) in args.iter_mut().zip(stack.arguments()) {
        *arg = match value.as_text().or_else(|| inputs::referred_to(value, inputs)) {
            Some(text) => text,
            None => format_number(
                value.as_number().ok_or(BAD_ARGUMENT)?,
                digits.next().ok_or(BAD_ARGUMENT)?,
            ),
        };
        bytes += arg.len();
    }
    if args.is_empty() { Err(NO_ARGUMENTS) } else { Ok(run(args, bytes)) }
}

#[inline(always)]
fn format_number(number: f64, digits: &mut Digits) -> &[u8] {
    // This also writes -0 as 0.
    let whole = number as i64;
    if whole as f64 == number && whole.unsigned_abs() <= 1 << 62 {
        return digits.whole.format(whole).as_bytes();
    }
    format_other(number, digits.other.write([0; 32]))
}

#[inline(never)]
fn format_other(number: f64, room: &mut [u8; 32]) -> &[u8] {
    if number.is_nan() {
        return if number.is_sign_negative() { b"-nan" } else { b"nan" };
    }
    let text = format_double(number);
    room[..text.len()].copy_from_slice(&text);
    &room[..text.len()]
}

/// The only argument, if it is a string.
fn only_text<'a>(stack: &mut Stack<'a>) -> Option<&'a [u8]> {
    stack.get(0).as_text().filter(|_| stack.args() == 1)?;
    stack.arg_text(0)
}

fn error_reply(stack: &mut Stack<'_>) -> usize {
    let text = only_text(stack).map_or(BAD_REPLY_ARGUMENT, until_nul);
    let text = text.strip_prefix(b"-").unwrap_or(text);
    note(stack, |_| Note::ErrorReply(text));
    let text = match memchr::memchr(b' ', text).map(|space| text.split_at(space + 1)) {
        Some((_, message)) if trim_line_breaks(message).len() == message.len() => {
            Cow::Borrowed(text)
        }
        Some((code, message)) => [code, trim_line_breaks(message)].concat().into(),
        None => [b"ERR ", trim_line_breaks(text)].concat().into(),
    };
    push_error(stack, &text);
    1
}

fn status_reply(stack: &mut Stack<'_>) -> usize {
    match only_text(stack) {
        Some(_) => push_wrapped(stack, &stack.context.names().ok, |stack| stack.push_copy(0)),
        None => {
            note(stack, |_| Note::Error(&BAD_REPLY_ARGUMENT[b"ERR ".len()..]));
            push_error(stack, BAD_REPLY_ARGUMENT);
        }
    }
    1
}

fn sha1hex(stack: &mut Stack<'_>) -> usize {
    if stack.args() != 1 {
        raise(stack, "wrong number of arguments");
    }
    let sha = sha_of(stack.arg_text(0).unwrap_or_default());
    stack.push_text(&sha);
    1
}

fn log(stack: &mut Stack<'_>) -> usize {
    #[cfg(test)]
    super::panic_tests::panic_if_asked(stack);
    if stack.args() < 2 {
        raise(stack, "redis.log() requires two arguments or more.");
    }
    let Some(level) = stack.arg_number(0).map(numbers::truncate) else {
        raise(stack, "First argument must be a number (log level).");
    };
    if !(0..=3).contains(&level) {
        raise(stack, "Invalid log level.");
    }
    const LONGEST_LINE: usize = 1024;
    let is_observed = stack.context.observation.is_on();
    let mut line = || {
        let words: Vec<_> = (1..stack.args()).filter_map(|at| stack.arg_text(at)).collect();
        let spaced = words.iter().flat_map(|word| [&b" "[..], word]).skip(1).flatten();
        let line: Vec<u8> = spaced.copied().take(LONGEST_LINE).collect();
        // Control characters would let a script forge log lines.
        String::from_utf8_lossy(&line).replace(char::is_control, " ")
    };
    match level {
        _ if is_observed => {
            let text = line();
            note(stack, |line| Note::Log { line, text: text.as_bytes() });
        }
        0 => tracing::trace!("{}", line()),
        1 => tracing::debug!("{}", line()),
        2 => tracing::info!("{}", line()),
        _ => tracing::warn!("{}", line()),
    }
    0
}

/// The only argument as an integer, or 0 if it is not a number.
fn only_integer(stack: &mut Stack<'_>, function: &str) -> i64 {
    if stack.args() != 1 {
        raise(stack, &format!("redis.{function}() requires one argument."));
    }
    stack.arg_number(0).map_or(0, numbers::truncate)
}

fn setresp(stack: &mut Stack<'_>) -> usize {
    let protocol = match only_integer(stack, "setresp") {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => raise(stack, "RESP version must be 2 or 3."),
    };
    stack.context.change_settings().protocol.set(protocol);
    0
}

/// Only checks its argument. Every write is logged and replicated, since later ones may depend on it.
fn set_repl(stack: &mut Stack<'_>) -> usize {
    let 0..=3 = only_integer(stack, "set_repl") else {
        raise(
            stack,
            "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
        );
    };
    0
}

fn acl_check_cmd(stack: &mut Stack<'_>) -> usize {
    let checked =
        with_command(stack, |args, _| stack.context.with_host(|host| host.check_command(args)));
    if let Err(problem) | Ok(Some(Err(problem))) = checked {
        raise(stack, problem.trim_start_matches("ERR "));
    }
    stack.push_bool(checked != Ok(Some(Ok(false))));
    1
}
