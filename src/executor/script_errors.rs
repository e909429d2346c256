//! The latest failures of scripts and functions, for SCRIPT ERRORS.
//!
//! Scripts may fail at a high rate. So an entry takes over the buffers of the one that it replaces,
//! and nothing is formatted until someone asks.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::runnable::{FinishedRun, Runnable};
use crate::clients::Session;
use crate::clients::users::User;
use crate::resp::PackedRequests;
use crate::script::{Backtrace, FunctionNames, Library, Outcome, Script};
use crate::store::Millis;

const MAX_FAILURES: usize = 128;
const MAX_KEYS: usize = 32;
/// For the error, and for each name.
pub const MAX_TEXT_BYTES: usize = 1024;

#[derive(Default)]
pub struct ScriptErrors {
    pub newest_first: VecDeque<Failure>,
    next_id: u64,
    /// Where the running script has failed. Empty until it has.
    pub backtrace: Backtrace,
}

pub struct Failure {
    pub id: u64,
    pub time: Millis,
    pub code: Code,
    pub backtrace: Backtrace,
    pub was_stopped: bool,
    pub was_rolled_back: bool,
    pub db: usize,
    pub key_count: usize,
    pub client_id: u64,
    pub user: Arc<User>,
    /// The fields of [`Texts`], and then the first keys.
    texts: PackedRequests,
}

/// An entry must not keep a deleted script or library in memory.
pub enum Code {
    Script(Weak<Script>),
    Library(Weak<Library>),
}

pub struct Texts<'a> {
    /// A script's SHA, or a function's name.
    pub label: &'a [u8],
    /// The name of a script that was loaded at start, or of a function's library. Otherwise empty.
    pub name: &'a [u8],
    pub error: &'a [u8],
    pub address: &'a [u8],
    pub client_name: &'a [u8],
    pub keys: Vec<&'a [u8]>,
}

impl ScriptErrors {
    #[cold]
    pub fn add(
        &mut self,
        run: &FinishedRun,
        error: &[u8],
        keys: &[&[u8]],
        session: &Session,
        (db, time): (usize, Millis),
    ) {
        let oldest = self.newest_first.len() == MAX_FAILURES;
        let oldest = oldest.then(|| self.newest_first.pop_back()).flatten();
        let (mut texts, mut spare) = oldest.map(|it| (it.texts, it.backtrace)).unwrap_or_default();
        texts.clear();
        spare.clear();
        let (code, name) = match &run.script {
            Runnable::Script(script) => (Code::Script(Arc::downgrade(script)), script.name.get()),
            Runnable::Function(library, _) => {
                (Code::Library(Arc::downgrade(library)), Some(&library.name))
            }
        };
        let client = &session.client;
        let (label, name) = (&run.script.program().label, name.map_or("", String::as_str));
        let (address, profile) = (client.endpoints.remote.as_bytes(), client.profile.lock());
        texts.push(&[label.as_bytes(), name.as_bytes(), error, address, &profile.name].map(cut));
        let first_keys = keys.iter().take(MAX_KEYS).map(|key| cut(key));
        texts.push(&smallvec::SmallVec::<[_; MAX_KEYS]>::from_iter(first_keys));
        self.newest_first.push_front(Failure {
            id: self.next_id,
            time,
            code,
            backtrace: std::mem::replace(&mut self.backtrace, spare),
            was_stopped: matches!(run.outcome, Outcome::Stopped(_)),
            was_rolled_back: run.was_rolled_back,
            db,
            key_count: keys.len(),
            client_id: client.id,
            user: session.login.user().clone(),
            texts,
        });
        self.next_id += 1;
    }

    #[inline]
    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    /// The transaction around the failures from `first_id` on has been rolled back.
    pub fn note_rollback(&mut self, first_id: u64) {
        let failures = self.newest_first.iter_mut().take_while(|failure| failure.id >= first_id);
        failures.for_each(|failure| failure.was_rolled_back = true);
    }
}

fn cut(text: &[u8]) -> &[u8] {
    &text[..text.len().min(MAX_TEXT_BYTES)]
}

impl Failure {
    pub fn texts(&self) -> Texts<'_> {
        let mut texts = self.texts.iter().flatten();
        let [label, name, error, address, client_name] =
            std::array::from_fn(|_| texts.next().unwrap_or_default());
        Texts { label, name, error, address, client_name, keys: texts.collect() }
    }
}

impl Code {
    /// Equal for the same script or library.
    pub fn identity(&self) -> usize {
        match self {
            Self::Script(script) => script.as_ptr().addr(),
            Self::Library(library) => library.as_ptr().addr(),
        }
    }

    /// Empty once the code has been deleted.
    pub fn function_names(&self) -> FunctionNames {
        let names = match self {
            Self::Script(script) => script.upgrade().map(|it| FunctionNames::of(&it.source)),
            Self::Library(library) => library.upgrade().map(|it| FunctionNames::of(&it.source)),
        };
        names.unwrap_or_default()
    }
}
