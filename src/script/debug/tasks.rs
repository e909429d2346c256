//! What the debugger's commands do inside a script that has reached their step.

use std::sync::Arc;

use super::render::render_value;
use crate::resp::Reply;
use crate::script::lua::{Slot, Stack};
use crate::script::{Backtrace, numbers, sandbox, source};

/// `limit` is the number of bytes after which a value's text may be cut.
#[derive(Clone)]
pub enum Task {
    /// One variable, or all the locals of the current function.
    Print {
        name: Option<Arc<[u8]>>,
        limit: usize,
    },
    Trace,
    Eval {
        code: Arc<[u8]>,
        limit: usize,
    },
    Call(Arc<[Vec<u8>]>),
}

impl Task {
    /// Whether it can change what the script does next.
    pub fn is_action(&self) -> bool {
        matches!(self, Self::Eval { .. } | Self::Call(_))
    }
}

pub enum Answer {
    /// Lines that `maxlen` applies to.
    Values(Vec<Vec<u8>>),
    Message(Vec<u8>),
    Stack(Backtrace),
    /// The recording has the call and its reply.
    Called,
}

pub fn carry_out(stack: &mut Stack<'_>, task: &Task) -> Answer {
    match task {
        Task::Print { name: Some(name), limit } => print(stack, name, *limit),
        Task::Print { name: None, limit } => print_all(stack, *limit),
        Task::Trace => {
            let mut backtrace = Backtrace::default();
            backtrace.capture(stack);
            Answer::Stack(backtrace)
        }
        Task::Eval { code, limit } => eval(stack, code, *limit),
        Task::Call(args) => {
            let (context, mut reply) = (stack.context, Reply::for_script());
            reply.set_protocol(context.settings.protocol.get());
            reply.set_limit(context.meter.room());
            let args = Vec::from_iter(args.iter().map(Vec::as_slice));
            context.with_host(|host| host.call(&args, &mut reply));
            Answer::Called
        }
    }
}

fn line(stack: &Stack<'_>, lead: &[&[u8]], value: Slot<'_>, limit: usize) -> Vec<u8> {
    let mut line = lead.concat();
    render_value(stack, value, limit, &mut line);
    line
}

/// As in Redis, the callers' locals are searched too.
fn print(stack: &mut Stack<'_>, name: &[u8], limit: usize) -> Answer {
    let local = stack.script_frames().find_map(|it| it.locals().find(|(known, _)| *known == name));
    if let Some((_, value)) = local {
        return Answer::Values(vec![line(stack, &[b"<value> "], value, limit)]);
    }
    if name != b"KEYS" && name != b"ARGV" {
        return Answer::Message(b"No such variable.".into());
    }
    push_environment(stack);
    stack.push_text(name);
    stack.index_with_top(stack.len() - 2);
    let line = line(stack, &[b"<value> "], stack.top(), limit);
    stack.pop(2);
    Answer::Values(vec![line])
}

fn print_all(stack: &Stack<'_>, limit: usize) -> Answer {
    let frame = stack.script_frames().next();
    let locals = frame.iter().flat_map(|frame| frame.locals());
    let lines = locals.map(|(name, it)| line(stack, &[b"<value> ", name, b" = "], it, limit));
    match Vec::from_iter(lines) {
        lines if lines.is_empty() => {
            Answer::Message(b"No local variables in the current context.".into())
        }
        lines => Answer::Values(lines),
    }
}

/// The code is taken as an expression if it is one, and else as statements.
fn eval(stack: &mut Stack<'_>, code: &[u8], limit: usize) -> Answer {
    let error = |text: &[u8]| Answer::Message([b"<error> ", text].concat());
    let expression = [b"return ", code].concat();
    let prepared = match source::prepare(&expression, true).or_else(|_| source::prepare(code, true))
    {
        Ok(prepared) => prepared,
        Err(it) => return error(&[format!("ldb_eval:{}: ", it.line).into(), it.message].concat()),
    };
    let has_returned = sandbox::load(stack, &prepared, c"@ldb_eval") && {
        stack.interpret_only();
        push_environment(stack);
        stack.set_globals();
        stack.try_call_from_hook()
    };
    let answer = if has_returned {
        Answer::Values(vec![line(stack, &[b"<retval> "], stack.top(), limit)])
    } else {
        error(numbers::text_of(stack.top()).as_deref().unwrap_or(b"(error object is not a string)"))
    };
    stack.pop(1);
    answer
}

fn push_environment(stack: &Stack<'_>) {
    let environment = stack.context.observation.environment.get();
    stack.push_held(environment.expect("the script was compiled for stepping"));
}
