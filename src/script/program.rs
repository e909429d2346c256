//! Compiled code, with its flags and statistics.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sha1::{Digest, Sha1};

use super::lua::Handle;
use super::source::InputUses;
use super::{Flags, Outcome};

/// A SHA-1 digest in lower-case hexadecimal.
pub type Sha = [u8; 40];

pub fn sha_of(text: &[u8]) -> Sha {
    let mut sha = [0; 40];
    hex::encode_to_slice(Sha1::digest(text), &mut sha).expect("a digest has 20 bytes");
    sha
}

/// Something that [`super::Vm::run`] can run: a script or a library's function.
pub struct Program {
    pub(super) function: Handle,
    pub(super) inputs: Inputs,
    pub(super) input_uses: InputUses,
    /// A script's SHA or a function's name.
    pub label: String,
    pub flags: Flags,
    pub stats: Stats,
}

/// How a program gets its keys and arguments.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Inputs {
    Globals { guarded: bool },
    Parameters,
}

impl Program {
    pub fn is_function(&self) -> bool {
        self.inputs == Inputs::Parameters
    }
}

pub struct Script {
    pub program: Program,
    pub sha: Sha,
    pub source: Box<[u8]>,
    /// Known for the scripts that were loaded at start.
    pub name: OnceLock<String>,
}

/// Counters that only the executor changes, so they need no atomic additions.
#[derive(Default)]
pub struct Stats([AtomicU64; 5]);

#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub calls: u64,
    pub errors: u64,
    /// Runs that were stopped, for any reason.
    pub kills: u64,
    pub total_nanos: u64,
    pub longest_nanos: u64,
}

impl Stats {
    #[inline]
    pub fn record(&self, outcome: Outcome, nanos: u64) {
        let [calls, errors, kills, total, longest] = &self.0;
        let add = |counter: &AtomicU64, more| counter.store(counter.load(Relaxed) + more, Relaxed);
        add(calls, 1);
        add(total, nanos);
        longest.store(longest.load(Relaxed).max(nanos), Relaxed);
        match outcome {
            Outcome::Returned => {}
            Outcome::Failed => add(errors, 1),
            Outcome::Stopped(_) => add(kills, 1),
        }
    }

    #[inline]
    pub fn calls(&self) -> u64 {
        self.0[0].load(Relaxed)
    }

    pub fn read(&self) -> Totals {
        let [calls, errors, kills, total_nanos, longest_nanos] =
            self.0.each_ref().map(|counter| counter.load(Relaxed));
        Totals { calls, errors, kills, total_nanos, longest_nanos }
    }

    pub fn reset(&self) {
        self.0.iter().for_each(|counter| counter.store(0, Relaxed));
    }
}

/// Why a script or a library was refused.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadError {
    /// The error reply, with its code.
    pub reply: Vec<u8>,
    /// The line at fault, if the code does not compile, and what is wrong there.
    pub syntax: Option<(u32, String)>,
}

impl LoadError {
    pub(super) fn new(message: &str) -> Self {
        Self::naming(message, b"", "")
    }

    pub(super) fn naming(before: &str, name: &[u8], after: &str) -> Self {
        Self { reply: [b"ERR ", before.as_bytes(), name, after.as_bytes()].concat(), syntax: None }
    }

    /// `file:line: problem`, for a script that came from a file.
    pub fn in_file(&self, file: impl fmt::Display) -> String {
        match &self.syntax {
            Some((line, problem)) => format!("{file}:{line}: {problem}"),
            None => format!("{file}:1: {self}"),
        }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(String::from_utf8_lossy(&self.reply).trim_start_matches("ERR "))
    }
}

impl std::error::Error for LoadError {}
