//! The host of a run under the debugger. It makes a recording, and follows the previous one for as
//! long as it can.
//!
//! While it follows, calls get their recorded replies and the data is left alone. It departs when an
//! action of the user has written, or has sent the script another way. From then on calls go to the
//! data, which is first given the writes so far.

use std::sync::Arc;

use super::observer::{Note, Observer, Stepper};
use super::recording::{Call, Event, Kind, MAX_BYTES, MAX_STEPS, Recording, Traits, calls};
use super::render::copy_reply;
use super::tasks::{Answer, Task};
use crate::resp::{PackedRequests, Reply};
use crate::script::Host;

/// Why the debugger cannot give an answer that is sure to be right.
pub type Refusal = &'static str;

const UNREPEATABLE: Refusal = "The script cannot be brought to this step again: by then it depends \
    on a weak table, or on the order of keys that are tables or functions. Use redis.debug().";
const FULL: Refusal = "This would take the recording past its limit of 32 MiB.";

/// The server's data, in a unit that will be rolled back.
pub trait Data {
    /// Runs a command as the script would, unless its reply could be another than it would have been
    /// when the session began.
    fn call(
        &mut self,
        args: &[&[u8]],
        is_by_user: bool,
        reply: &mut Reply,
    ) -> Result<Traits, Refusal>;

    /// Makes a recorded call again, and checks that it does what it did.
    fn repeat(&mut self, call: &Call) -> Result<(), Refusal>;

    /// For all that a host does besides calls.
    fn host(&mut self) -> &mut dyn Host;
}

pub struct Runner<'a> {
    data: &'a mut dyn Data,
    /// The previous run's lines, and its events that are still to come. `None` once this run has departed.
    previous: Option<(&'a [u32], &'a [Event])>,
    /// The new task and its step, until the run gets there.
    request: Option<(usize, Task)>,
    doing: Doing,
    /// How many of the events the data has been given.
    applied: usize,
    /// The run has done what it was for.
    is_done: bool,
    pub recording: Recording,
    pub answer: Option<Answer>,
    /// The events of the new task.
    pub task_events: std::ops::Range<usize>,
    refusal: Option<Refusal>,
}

#[derive(Clone, Copy, PartialEq)]
enum Doing {
    Script,
    EarlierAction,
    Request { is_action: bool },
}

impl<'a> Runner<'a> {
    /// For the first run.
    pub fn new(data: &'a mut dyn Data) -> Self {
        Self {
            data,
            previous: None,
            request: None,
            doing: Doing::Script,
            applied: 0,
            is_done: false,
            recording: Recording::default(),
            answer: None,
            task_events: 0..0,
            refusal: None,
        }
    }

    /// For a run that follows `previous` up to `step`, and carries out a task there.
    pub fn with_task(
        data: &'a mut dyn Data,
        previous: &'a Recording,
        step: usize,
        task: Task,
    ) -> Result<Self, Refusal> {
        if previous.repeatable_until.is_some_and(|last| step > last) {
            return Err(UNREPEATABLE);
        }
        let (previous, request) = (Some((&*previous.lines, &*previous.events)), Some((step, task)));
        Ok(Self { previous, request, ..Self::new(data) })
    }

    /// Once the run is over. `was_stopped` says whether something ended it early.
    pub fn refusal(&self, was_stopped: bool) -> Option<Refusal> {
        self.refusal.or((self.request.is_some() && !was_stopped).then_some(UNREPEATABLE))
    }

    fn step(&self) -> usize {
        self.recording.lines.len().saturating_sub(1)
    }

    fn is_in_request(&self) -> bool {
        matches!(self.doing, Doing::Request { .. })
    }

    fn has_room(&mut self, bytes: usize) -> bool {
        self.recording.is_full |= self.recording.bytes + bytes > MAX_BYTES;
        if self.recording.is_full && self.is_in_request() {
            self.refusal = Some(FULL);
        }
        !self.recording.is_full
    }

    fn record(&mut self, kind: Kind) {
        if !self.wants_to_stop() && self.has_room(kind.size()) {
            let (step, is_by_user) = (self.step(), self.doing != Doing::Script);
            self.recording.bytes += kind.size();
            self.recording.events.push(Event { step, is_by_user, kind });
        }
    }

    /// Takes the previous run's next input, if it came at this step and `fits`.
    fn take_input(&mut self, fits: impl FnOnce(&Kind) -> bool) -> Option<&'a Kind> {
        let (step, is_by_user) = (self.step(), self.doing != Doing::Script);
        let (_, events) = self.previous.as_mut()?;
        while events.first().is_some_and(|event| !event.kind.is_input()) {
            events.split_off_first();
        }
        let next = events.first().filter(|it| (it.step, it.is_by_user) == (step, is_by_user))?;
        fits(&next.kind).then(|| &events.split_off_first().unwrap_or(next).kind)
    }

    /// [`Self::take_input`] for an input that the run has asked for. Without it, the run departs.
    fn follow(&mut self, fits: impl FnOnce(&Kind) -> bool) -> Option<&'a Kind> {
        if self.is_in_request() {
            return None;
        }
        let input = self.take_input(fits);
        if input.is_none() {
            self.depart();
        }
        input
    }

    fn depart(&mut self) {
        self.previous = None;
        if self.request.is_some() {
            self.refusal = Some(UNREPEATABLE);
        }
    }

    fn call_data(&mut self, args: &[&[u8]], reply: &mut Reply) -> Result<(), Refusal> {
        self.refusal.map_or(Ok(()), Err)?;
        let unapplied = calls(&self.recording.events[self.applied..]).map(|(call, _)| call);
        unapplied.filter(|call| call.traits.has_effect).try_for_each(|it| self.data.repeat(it))?;
        let traits = self.data.call(args, self.is_in_request(), reply)?;
        if traits.has_effect {
            self.depart();
        }
        let args_bytes: usize = args.iter().map(|arg| arg.len()).sum();
        if self.has_room(if reply.overflowed() { MAX_BYTES + 1 } else { args_bytes + reply.size() })
        {
            let mut copy = Reply::for_script();
            copy.set_protocol(reply.protocol());
            copy_reply(reply, &mut copy);
            let call = Call { request: PackedRequests::of(args), reply: copy, traits };
            self.record(Kind::Call(Arc::new(call)));
        }
        self.applied = self.recording.events.len();
        Ok(())
    }
}

impl Host for Runner<'_> {
    fn call(&mut self, args: &[&[u8]], reply: &mut Reply) {
        let is_same = |it: &Call| it.reply.protocol() == reply.protocol() && it.args() == args;
        if self.wants_to_stop() {
            reply.error("ERR the script was stopped");
        } else if let Some(input @ Kind::Call(call)) =
            self.follow(|input| matches!(input, Kind::Call(call) if is_same(call)))
        {
            copy_reply(&call.reply, reply);
            self.record(input.clone());
        } else if let Err(refusal) = self.call_data(args, reply) {
            self.refusal = Some(refusal);
            reply.clear();
            reply.error("ERR the script was stopped");
        }
    }

    fn check_command(&mut self, args: &[&[u8]]) -> Result<bool, &'static str> {
        let is_allowed = self.data.host().check_command(args)?;
        Ok(*self.remember(&[is_allowed.into()]) == [1])
    }

    fn became_busy(&mut self) {
        self.data.host().became_busy();
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

impl Observer for Runner<'_> {
    fn note(&mut self, note: Note<'_>) {
        let step = self.step();
        match note {
            Note::Debug { text, .. } => self.record(Kind::Debug(text.into())),
            Note::Error(text) => self.record(Kind::Error(text.into())),
            Note::ErrorReply(text) => self.record(Kind::Error([b"-", text].concat())),
            Note::Breakpoint => self.record(Kind::Breakpoint),
            Note::Unrepeatable => _ = self.recording.repeatable_until.get_or_insert(step),
            Note::Log { .. } => {}
        }
    }

    fn stepper(&mut self) -> Option<&mut dyn Stepper> {
        Some(self)
    }
}

impl Stepper for Runner<'_> {
    fn reach_line(&mut self, line: u32) {
        let step = self.recording.lines.len();
        self.recording.is_full |= step == MAX_STEPS;
        if self.wants_to_stop() {
            return;
        }
        if self.previous.is_some_and(|(lines, _)| lines.get(step) != Some(&line)) {
            self.depart();
        }
        self.recording.lines.push(line);
    }

    fn next_task(&mut self) -> Option<Task> {
        if self.wants_to_stop() {
            return None;
        }
        self.doing = Doing::EarlierAction;
        if let Some(input @ Kind::Action(task)) =
            self.take_input(|it| matches!(it, Kind::Action(_)))
        {
            self.record(input.clone());
            return Some(task.clone());
        }
        self.doing = Doing::Script;
        let step = self.step();
        let (_, task) = self.request.take_if(|(wanted, _)| *wanted == step)?;
        self.doing = Doing::Request { is_action: task.is_action() };
        if task.is_action() {
            self.record(Kind::Action(task.clone()));
        }
        self.task_events.start = self.recording.events.len();
        Some(task)
    }

    fn take_answer(&mut self, answer: Answer) {
        if let Doing::Request { is_action } = self.doing {
            // After an action the run goes on, since the rest of the recording may be another now.
            (self.answer, self.is_done) = (Some(answer), !is_action);
            self.task_events.end = self.recording.events.len();
        }
    }

    fn remember(&mut self, value: &[u8]) -> Arc<[u8]> {
        let value = match self.follow(|input| matches!(input, Kind::Remembered(_))) {
            Some(Kind::Remembered(earlier)) => earlier.clone(),
            _ => value.into(),
        };
        self.record(Kind::Remembered(value.clone()));
        value
    }

    fn wants_to_stop(&self) -> bool {
        self.is_done || self.recording.is_full || self.refusal.is_some()
    }
}
