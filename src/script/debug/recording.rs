//! One run of a script: the lines that it passed, what it got from outside, and what it said.

use std::sync::Arc;

use super::tasks::Task;
use crate::resp::{PackedRequests, Reply};

pub const MAX_STEPS: usize = 1_000_000;
/// For the calls with their replies, and for the output.
pub const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Recording {
    /// The line of each step.
    pub lines: Vec<u32>,
    /// In the order in which they happened.
    pub events: Vec<Event>,
    /// The size of the events.
    pub bytes: usize,
    /// The last step that another run is sure to reach in the same state, if that is not true of all.
    pub repeatable_until: Option<usize>,
    /// The run was stopped, because the recording had reached a limit.
    pub is_full: bool,
}

pub struct Event {
    pub step: usize,
    /// It came from a debugger command, just before the step's line ran.
    pub is_by_user: bool,
    pub kind: Kind,
}

#[derive(Clone)]
pub enum Kind {
    Call(Arc<Call>),
    /// A value that would be another in the next run, such as a reading of the clock.
    Remembered(Arc<[u8]>),
    Action(Task),
    Debug(Vec<u8>),
    Error(Vec<u8>),
    Breakpoint,
}

pub struct Call {
    pub(super) request: PackedRequests,
    /// As tokens.
    pub reply: Reply,
    pub traits: Traits,
}

/// What the server knows of a call.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// It was refused before it ran.
    pub is_refused: bool,
    /// Its reply depends on the data.
    pub reads_data: bool,
    /// Later calls, or other clients, could tell that it was made.
    pub has_effect: bool,
    /// The seed of its random choices.
    pub seed: u64,
}

impl Call {
    pub fn args(&self) -> Vec<&[u8]> {
        self.request.iter().flatten().collect()
    }
}

impl Kind {
    /// Whether a later run takes it from the recording. The other kinds, it makes again.
    pub fn is_input(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Remembered(_) | Self::Action(_))
    }

    pub fn size(&self) -> usize {
        size_of::<Event>()
            + match self {
                Self::Call(call) => size_of::<Call>() + call.request.capacity() + call.reply.size(),
                Self::Remembered(bytes) | Self::Action(Task::Eval { code: bytes, .. }) => {
                    bytes.len()
                }
                Self::Debug(text) | Self::Error(text) => text.len(),
                Self::Action(_) | Self::Breakpoint => 0,
            }
    }
}

impl Recording {
    /// What happened from the start of a step on.
    pub fn events_from(&self, step: usize) -> &[Event] {
        &self.events[self.events.partition_point(|event| event.step < step)..]
    }
}

/// The calls among `events`, each with whether the user made it.
pub fn calls(events: &[Event]) -> impl DoubleEndedIterator<Item = (&Call, bool)> {
    events.iter().filter_map(|event| match &event.kind {
        Kind::Call(call) => Some((&**call, event.is_by_user)),
        _ => None,
    })
}
