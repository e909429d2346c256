//! Runs scripts in the client, in the server's own VM, with `redis.call` going where we choose.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::resp::number::format_int;
use crate::resp::{Frame, Reply};
use crate::script::{Flags, Host, Limits, Script, Vm};
use crate::tools::calls::Call;
use crate::tools::error::{Error, Result};
use crate::tools::scenario::source::Source;
use crate::tools::scenario::{ReplyUse, Request};
use crate::tools::watchdog::Task;

const MAX_CALLS: usize = 100_000;
/// Time is left to our own watchdog, which needs no thread for each VM.
const LIMITS: Limits = Limits { busy_after_ms: 0, timeout_ms: 0, memory_bytes: 512 << 20 };
/// Takes a seed off the end of ARGV, so that a run can be repeated.
const SEED_PRELUDE: &str = "math.randomseed(table.remove(ARGV));";

pub struct ScriptCall<'a> {
    pub call: Call<'a>,
    /// This and `line` are only known after [`LocalScripts::with_reply_uses`].
    pub reply_use: ReplyUse,
    pub line: u32,
}

/// Answers a call. An error ends the request, whatever the script does about it.
type Answer<'a> = &'a mut dyn FnMut(&ScriptCall) -> Result<Frame>;

pub struct LocalScripts {
    /// Each with whether it takes a seed.
    scripts: Vec<(Arc<Script>, bool)>,
    vm: Vm,
    output: Reply,
}

impl LocalScripts {
    pub fn new(sources: &[Source]) -> Result<Self> {
        Self::compile(sources, |source| &source.text)
    }

    /// The scripts also tell, for each call, its line and what they do with its reply.
    pub fn with_reply_uses(sources: &[Source]) -> Result<Self> {
        let mut scripts =
            Self::compile(sources, |source| &source.marked_text).map_err(|error| {
                Error::Untranslatable(format!("the script is at Lua's limits: {error}"))
            })?;
        scripts.vm.report_lines();
        Ok(scripts)
    }

    fn compile(sources: &[Source], text: fn(&Source) -> &[u8]) -> Result<Self> {
        let mut vm = Vm::new();
        let compile = |source: &Source| {
            let is_seeded = source.outline.is_random;
            let prelude = if is_seeded { SEED_PRELUDE } else { "" };
            Ok((source.compile(&mut vm, prelude, text(source))?, is_seeded))
        };
        let scripts = sources.iter().map(compile).collect::<Result<_>>()?;
        Ok(Self { scripts, vm, output: Reply::default() })
    }

    /// Whether the request's script has `flags=rollback`.
    pub fn rolls_back(&self, request: &Request) -> bool {
        self.scripts[request.script].0.program.flags.contains(Flags::ROLLBACK)
    }

    /// Gives the reply that a server would.
    pub fn run(&mut self, request: &Request, seed: u32, answer: Answer) -> Result<Frame> {
        let (script, is_seeded) = &self.scripts[request.script];
        let seed = format_int((seed >> 1).into());
        let [keys, mut args] = [&request.keys, &request.args]
            .map(|words| SmallVec::<[&[u8]; 8]>::from_iter(words.iter().map(Vec::as_slice)));
        args.extend(is_seeded.then_some(&seed[..]));

        let mut host = Relay { answer, calls: 0, line: 1, failure: None };
        self.output.clear();
        Task::Script.run(|| {
            self.vm.run(&script.program, &keys, &args, &LIMITS, &mut host, &mut self.output)
        });
        match host.failure {
            Some(failure) => Err(failure),
            None => Frame::read(&mut self.output.bytes())
                .map_err(|_| Error::Scenario("the script's reply is nested too deeply".into())),
        }
    }
}

struct Relay<'a> {
    answer: Answer<'a>,
    calls: usize,
    line: u32,
    failure: Option<Error>,
}

impl Relay<'_> {
    fn relay(&mut self, args: &[&[u8]], reply: &Reply) -> Result<Frame> {
        self.calls += 1;
        if self.calls > MAX_CALLS {
            return Err(Error::Scenario(format!(
                "the script made over {MAX_CALLS} calls. Is there an endless loop in it?"
            )));
        } else if reply.is_resp3() {
            return Err(Error::Untranslatable(
                "the script calls redis.setresp(3), and this client speaks RESP2".into(),
            ));
        }
        let (reply_use, args) = ReplyUse::split(args);
        (self.answer)(&ScriptCall { call: Call::new(args), reply_use, line: self.line })
    }
}

impl Host for Relay<'_> {
    fn call(&mut self, args: &[&[u8]], reply: &mut Reply) {
        if self.failure.is_none() {
            match self.relay(args, reply) {
                Ok(frame) => return write(&frame, reply),
                Err(error) => self.failure = Some(error),
            }
        }
        reply.error("ERR the request has ended");
    }

    fn calling_from(&mut self, line: u32) {
        self.line = line;
    }
}

fn write(frame: &Frame, reply: &mut Reply) {
    match frame {
        Frame::Status(text) => reply.status(text),
        Frame::Error(text) => reply.error(text),
        Frame::Int(number) => reply.int(*number),
        Frame::Bulk(text) => reply.bulk(text),
        Frame::Array(items) => {
            reply.array(items.len());
            items.iter().for_each(|item| write(item, reply));
        }
        _ => reply.null(),
    }
}
