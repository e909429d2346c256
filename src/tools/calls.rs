//! What a command does, and which keys it names.

use std::ops::Range;

use smallvec::SmallVec;

use super::wording::printable;
use crate::commands::{Args, DataHandler, Keys, Spec, flags};
use crate::executor::table::{Handler, table};
use crate::resp::number::parse_int;

/// These neither read nor change any data.
pub const HARMLESS: [&str; 3] = ["time", "ping", "echo"];
/// A channel is treated like a key: it must be under the run's prefix.
pub const PUBLISHING: [&str; 2] = ["publish", "spublish"];
/// These reach beyond the keys they name: to patterns, other databases or other servers.
const FAR_REACHING: [&str; 5] = ["sort", "sort_ro", "copy", "move", "migrate"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Harmless,
    /// Reads the keys it names, and nothing else.
    Read,
    /// Changes the keys it names, or publishes.
    Write,
    /// Anything else: FLUSHALL, KEYS, SELECT, SORT, a command that tidelock does not know.
    Unconfined,
}

pub fn effect(spec: Option<&Spec>) -> Effect {
    let Some(spec) = spec else { return Effect::Unconfined };
    if HARMLESS.contains(&spec.name) {
        Effect::Harmless
    } else if PUBLISHING.contains(&spec.name) {
        Effect::Write
    } else if matches!(spec.keys, Keys::None)
        || spec.flags.contains(flags::NO_SCRIPT)
        || FAR_REACHING.contains(&spec.name)
    {
        Effect::Unconfined
    } else if spec.flags.contains(flags::READONLY) {
        Effect::Read
    } else {
        Effect::Write
    }
}

/// Which arguments name a key or a channel.
pub fn names(spec: &Spec) -> Keys {
    if PUBLISHING.contains(&spec.name) { Keys::FIRST } else { spec.keys }
}

/// The places of the fields in a command with `FIELDS numfields field...`, or with a value after
/// each field if `step` is 2. `None` if they are malformed.
pub fn counted_fields(args: &[&[u8]], step: usize) -> Option<Range<usize>> {
    // Only keywords and numbers can come between the key and that word.
    let at = (2..args.len()).find(|&at| args[at].eq_ignore_ascii_case(b"FIELDS"))?;
    let count = usize::try_from(parse_int(args.get(at + 1)?)?).ok()?;
    let end = count.checked_mul(step)?.checked_add(at + 2)?;
    (count > 0 && end <= args.len()).then_some(at + 2..end)
}

pub struct Call<'a> {
    pub args: &'a [&'a [u8]],
    pub spec: Option<&'static Spec>,
    /// The command's family, such as "hash".
    pub group: &'static str,
    /// The server's own code for it, if it only touches data.
    pub handler: Option<DataHandler>,
    pub effect: Effect,
    pub keys: SmallVec<[&'a [u8]; 4]>,
}

impl<'a> Call<'a> {
    pub fn new(args: &'a [&'a [u8]]) -> Self {
        let command = table().find(Args(args));
        let (spec, group) =
            (command.map(|command| &command.spec), command.map_or("", |command| command.group));
        let handler = match command.map(|command| command.handler) {
            Some(Handler::Data(handler)) => Some(handler),
            _ => None,
        };
        let positions = spec
            .filter(|spec| spec.accepts(args.len()))
            .map(|spec| names(spec).positions(Args(args)));
        let keys = positions.into_iter().flatten().filter_map(|at| args.get(at).copied()).collect();
        Self { args, spec, group, handler, effect: effect(spec), keys }
    }

    /// Looks at a command that owns its words.
    pub fn with<T>(command: &[Vec<u8>], look: impl FnOnce(&Call) -> T) -> T {
        let words: SmallVec<[&[u8]; 8]> = command.iter().map(Vec::as_slice).collect();
        look(&Call::new(&words))
    }

    /// The name in the command table, or "" for an unknown command.
    pub fn lower_name(&self) -> &'static str {
        self.spec.map_or("", |spec| spec.name)
    }

    /// The name for messages, in upper case.
    pub fn name(&self) -> String {
        printable(self.args.first().copied().unwrap_or_default()).to_uppercase()
    }

    /// A command about keys in which none could be found.
    pub fn is_malformed(&self) -> bool {
        matches!(self.effect, Effect::Read | Effect::Write) && self.keys.is_empty()
    }
}
