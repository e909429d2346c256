//! The rows of the command table, and the handlers of the commands that only touch data.
//!
//! A handler is the same under a client, EXEC and a script. It checks before it writes, in the
//! order that Redis checks, since that decides which error a client sees.

mod acl;
mod args;
mod bitfield;
mod bits;
mod c_strings;
mod error;
mod expiry;
mod field_expiry;
pub mod flags;
mod float;
mod geo;
mod hashes;
mod hyperloglog;
mod increx;
mod key_specs;
mod keys;
mod lcs;
mod lists;
mod multi_pop;
mod random;
mod replay;
pub mod scan;
mod sets;
mod sort;
mod sorted_sets;
mod spec;
mod streams;
mod string_values;
mod strings;
pub mod syntax;

pub use acl::Acl;
pub use args::{Args, Options};
pub use c_strings::before_nul;
pub use error::{CommandError, CommandResult, Wait};
pub use flags::Flags;
pub use key_specs::{
    Access, ChannelKind, Channels, CustomKeys, EveryKey, Items, KeySpec, Keys, Search,
};
pub use replay::could_differ;
pub use spec::{Command, DataCommand, DataHandler, Spec};

/// Each file's rows, under the group name that COMMAND DOCS gives.
pub const FAMILIES: &[(&str, &[DataCommand])] = &[
    ("string", strings::COMMANDS),
    ("string", increx::COMMANDS),
    ("string", lcs::COMMANDS),
    ("bitmap", bits::COMMANDS),
    ("bitmap", bitfield::COMMANDS),
    ("hyperloglog", hyperloglog::COMMANDS),
    ("generic", keys::COMMANDS),
    ("generic", expiry::COMMANDS),
    ("generic", sort::COMMANDS),
    ("hash", hashes::COMMANDS),
    ("hash", field_expiry::COMMANDS),
    ("list", lists::COMMANDS),
    ("set", sets::COMMANDS),
    ("sorted-set", sorted_sets::members::COMMANDS),
    ("sorted-set", sorted_sets::ranges::COMMANDS),
    ("sorted-set", sorted_sets::pops::COMMANDS),
    ("sorted-set", sorted_sets::combine::COMMANDS),
    ("geo", geo::members::COMMANDS),
    ("geo", geo::search::COMMANDS),
    ("stream", streams::add::COMMANDS),
    ("stream", streams::delete::COMMANDS),
    ("stream", streams::read::COMMANDS),
    ("stream", streams::claim::COMMANDS),
    ("stream", streams::info::COMMANDS),
    ("stream", streams::groups::COMMANDS),
];
