//! The rows of the command table, and the handlers of the commands that only touch data.
//!
//! A handler is the same under a client, EXEC and a script. It checks before it writes, in the
//! order that Redis checks, since that decides which error a client sees.

mod args;
mod bitfield;
mod bits;
mod error;
mod expiry;
mod float;
mod hashes;
mod increx;
mod keys;
mod lcs;
mod lists;
mod multi_pop;
mod random;
pub mod scan;
mod sets;
mod sort;
mod sorted_sets;
mod spec;
mod streams;
mod strings;
pub mod syntax;

pub use args::{Args, Options};
pub use error::{CommandError, CommandResult, Wait};
pub use spec::{Command, Flags, Keys, Spec, flags};

use crate::resp::Reply;
use crate::store::Tx;

pub type DataHandler = fn(&mut Tx, Args<'_>, &mut Reply) -> CommandResult;
pub type DataCommand = Command<DataHandler>;

/// Each family's rows, under the group name that COMMAND DOCS gives.
pub const FAMILIES: &[(&str, &[DataCommand])] = &[
    ("string", strings::COMMANDS),
    ("bitmap", bits::COMMANDS),
    ("generic", keys::COMMANDS),
    ("generic", expiry::COMMANDS),
    ("generic", sort::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("list", lists::COMMANDS),
    ("set", sets::COMMANDS),
    ("sorted-set", sorted_sets::COMMANDS),
    ("stream", streams::COMMANDS),
];
