//! Global functions, and the natives that the prelude builds the sandbox with.

use std::ffi::CString;
use std::time::Duration;

use mlua::ffi;
use rustix::time::{ClockId, clock_gettime};

use crate::script::context::thread_cpu_time;
use crate::script::lua::{Slot, Stack};
use crate::script::numbers::{self, skip_spaces, until_nul};
use crate::script::{sandbox, source};

/// The heap may grow to this percentage of what is live before the next collection starts.
const COLLECTOR_PAUSE: i32 = 200;
const COLLECTOR_SPEED: i32 = 200;

/// The source pass cannot be interrupted, so what a script compiles has a bound.
const MAX_LOADED_BYTES: usize = 4 << 20;

pub fn install(stack: &mut Stack<'_>) {
    stack.define("tonumber", tonumber);
    stack.define("collectgarbage", collectgarbage);
    stack.define("clock", clock);
    stack.define("tohex", tohex);
    stack.define("loaders", loaders);
    stack.define("refuse_missing_global", refuse_missing_global);
    stack.define("refuse_assignment", |stack: &mut Stack<'_>| {
        stack.fail("Attempt to modify a readonly table")
    });
    stack.define("is_too_deep_to_resume", |stack: &mut Stack<'_>| {
        stack.push_bool(stack.context.is_too_deep_to_resume());
        1
    });
    stack.define("may_handle_errors", |stack: &mut Stack<'_>| {
        stack.push_bool(stack.context.stop.get().is_none() && !stack.context.is_too_deep());
        1
    });
}

fn refuse_missing_global(stack: &mut Stack<'_>) -> usize {
    let Some(name) = stack.arg_text(1) else {
        stack.fail("Second argument to luaProtectedTableError must be a string or number");
    };
    // A library has no `tonumber` while it loads, whichever one the source pass has picked.
    let name = String::from_utf8_lossy(if name == b"tonumber\x80" { b"tonumber" } else { name });
    stack.fail(format_args!("Script attempted to access nonexistent global variable '{name}'"))
}

fn tonumber(stack: &mut Stack<'_>) -> usize {
    let number = match stack.optional_integer(1, 10) {
        10 if stack.args() == 0 => stack.fail_argument(1, "value expected"),
        10 => numbers::number_of(stack.get(0)),
        radix => {
            let text = stack.check_text(0);
            if !(2..=36).contains(&radix) {
                stack.fail_argument(2, "base out of range");
            }
            parse_unsigned(text, radix as u32).map(|value| value as f64)
        }
    };
    stack.push(number.map_or(Slot::NIL, Slot::number));
    1
}

/// C's `strtoul`, where a minus sign wraps around and overflow gives the maximum.
fn parse_unsigned(text: &[u8], radix: u32) -> Option<u64> {
    let text = skip_spaces(until_nul(text));
    let unsigned = text.strip_prefix(b"-").or(text.strip_prefix(b"+")).unwrap_or(text);
    let digits = match unsigned {
        [b'0', b'x' | b'X', rest @ ..] if radix == 16 => rest,
        _ => unsigned,
    };
    let values = digits.iter().map_while(|&digit| char::from(digit).to_digit(radix));
    let used = values.clone().count();
    if used == 0 || !skip_spaces(&digits[used..]).is_empty() {
        return None;
    }
    let mut values = values.map(u64::from);
    let value =
        values.try_fold(0u64, |sum, digit| sum.checked_mul(radix.into())?.checked_add(digit));
    Some(value.map_or(u64::MAX, |value| if text[0] == b'-' { value.wrapping_neg() } else { value }))
}

fn collectgarbage(stack: &mut Stack<'_>) -> usize {
    const ACTIONS: [(&str, i32); 7] = [
        ("collect", ffi::LUA_GCCOLLECT),
        ("count", ffi::LUA_GCCOUNT),
        ("step", ffi::LUA_GCSTEP),
        ("stop", ffi::LUA_GCSTOP),
        ("restart", ffi::LUA_GCRESTART),
        ("setpause", ffi::LUA_GCSETPAUSE),
        ("setstepmul", ffi::LUA_GCSETSTEPMUL),
    ];
    let names = ACTIONS.map(|(name, _)| name);
    let (_, action) = ACTIONS[if stack.has_arg(0) { stack.check_option(0, &names) } else { 0 }];
    let value = stack.optional_integer(1, 0).clamp(0, i32::MAX.into()) as i32;
    if matches!(action, ffi::LUA_GCSTOP | ffi::LUA_GCSETPAUSE | ffi::LUA_GCSETSTEPMUL) {
        stack.context.change_settings().collector_changed.set(true);
    }
    let result = stack.control_collector(action, value);
    stack.push(match action {
        ffi::LUA_GCCOUNT => Slot::number(stack.context.meter.heap() as f64 / 1024.0),
        ffi::LUA_GCSTEP => Slot::boolean(result != 0),
        _ => Slot::number(result.into()),
    });
    1
}

pub fn reset_collector(stack: &mut Stack<'_>) {
    stack.control_collector(ffi::LUA_GCSETPAUSE, COLLECTOR_PAUSE);
    stack.control_collector(ffi::LUA_GCSETSTEPMUL, COLLECTOR_SPEED);
    stack.control_collector(ffi::LUA_GCRESTART, 0);
}

/// The process's CPU time. Within a run only the script's own thread moves it on, or else the log
/// and snapshots would make it faster than real time.
fn clock(stack: &mut Stack<'_>) -> usize {
    let kept = &stack.context.change_settings().clock_offset;
    let offset = kept.get().unwrap_or_else(|| {
        let process = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
        process.unwrap_or_default().saturating_sub(thread_cpu_time())
    });
    kept.set(Some(offset));
    stack.push_number((offset + thread_cpu_time()).as_micros() as f64 / 1e6);
    1
}

/// `bit.tohex`, with at most eight digits.
fn tohex(stack: &mut Stack<'_>) -> usize {
    // Adding this leaves the rounded integer in the low bits, as the rest of `bit` has it.
    const TWO_52_AND_A_HALF: f64 = (3u64 << 51) as f64;
    let bits = |at| (stack.check_number(at) + TWO_52_AND_A_HALF).to_bits() as i32;
    let (value, digits) = (bits(0), if stack.args() > 1 { bits(1) } else { 8 });
    let text = if digits < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    stack.push_text(&text.as_bytes()[8 - digits.unsigned_abs().min(8) as usize..]);
    1
}

/// Makes `load` and `loadstring` for the given globals.
fn loaders(stack: &mut Stack<'_>) -> usize {
    stack.push_copy(0);
    stack.push_native(load, 1);
    stack.push_copy(0);
    stack.push_native(loadstring, 1);
    2
}

fn loadstring(stack: &mut Stack<'_>) -> usize {
    let code = stack.check_text(0);
    let name = if stack.has_arg(1) { stack.check_text(1) } else { code };
    compile(stack, code, name)
}

fn load(stack: &mut Stack<'_>) -> usize {
    if !stack.get(0).is_function() {
        stack.fail_type(0, "function");
    }
    let name = if stack.has_arg(1) { stack.check_text(1) } else { b"=(load)" };
    stack.check_depth();
    let handler = stack.len();
    stack.push_native(|_: &mut Stack<'_>| 1, 0);
    let mut code = Vec::new();
    while code.len() <= MAX_LOADED_BYTES {
        stack.push(Slot::NIL);
        stack.push_copy(0);
        if !stack.try_call(0, handler) {
            return 2;
        }
        match numbers::text_of(stack.top()) {
            Some(piece) if !piece.is_empty() => code.extend_from_slice(&piece),
            None if !stack.top().is_nil() => {
                return refuse(stack, b"reader function must return a string");
            }
            _ => break,
        }
        stack.pop(2);
        stack.checkpoint();
    }
    compile(stack, &code, name)
}

fn compile(stack: &mut Stack<'_>, code: &[u8], name: &[u8]) -> usize {
    if code.len() > MAX_LOADED_BYTES {
        return refuse(stack, b"a script can compile at most 4 MiB at a time");
    }
    let name = CString::new(until_nul(name)).unwrap_or_default();
    let prepared = match source::prepare(code, false) {
        Ok(prepared) => prepared,
        Err(error) => {
            let line = format!(":{}: ", error.line);
            return refuse(
                stack,
                &[&short_name(name.to_bytes()), line.as_bytes(), &error.message].concat(),
            );
        }
    };
    stack.push(Slot::NIL);
    let has_loaded = sandbox::load(stack, &prepared, &name);
    stack.checkpoint();
    if !has_loaded {
        return 2;
    }
    stack.push_upvalue(0);
    stack.set_globals();
    1
}

fn refuse(stack: &mut Stack<'_>, message: &[u8]) -> usize {
    stack.push(Slot::NIL);
    stack.push_text(message);
    2
}

/// How Lua shows a chunk's name in a syntax error.
fn short_name(name: &[u8]) -> Vec<u8> {
    const LONGEST: usize = 63;
    if let [b'=' | b'@', rest @ ..] = name {
        return rest.to_vec();
    }
    let line =
        name.iter().take(LONGEST).take_while(|&&byte| byte != b'\n' && byte != b'\r').count();
    let ending: &[u8] = if line < name.len() { b"...\"]" } else { b"\"]" };
    [b"[string \"", &name[..line], ending].concat()
}
