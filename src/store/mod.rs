//! The keyspace, and [`Tx`], through which every change to it goes.

pub mod cache_lines;
mod changes;
pub mod chunked;
mod compaction;
mod db;
pub mod dense;
mod dirty_count;
mod edit;
mod effects;
mod entry;
mod events;
mod eviction;
mod expiry;
mod field_expiry;
pub mod hash;
mod hashing;
mod journal;
mod keyed;
pub mod list;
mod local_expiry;
mod observed;
mod own_effects;
mod pack_limits;
pub mod packed;
mod pairs;
mod pieces;
mod prefetch;
mod primitives;
mod reclaim;
pub mod set;
mod slab;
mod snapshot;
pub mod sorted_set;
pub mod stream;
mod table;
mod tx;
mod unaligned;
mod usage;
mod value;

pub use changes::{Changes, KeyChange};
pub use compaction::Compaction;
pub use db::Db;
pub use edit::{Edit, UndoWriter};
pub use effects::{Audience, Effects};
pub use entry::Entry;
pub use events::{Event, Events};
pub use expiry::{ExpiryMode, Sweep};
pub use hashing::hash_bytes;
pub use journal::{ChangedKey, Savepoint, UndoBuffer, UndoBytes};
pub use observed::{Observed, ObservedKey};
pub use pack_limits::PackLimits;
pub use pieces::{Piece, SnapshotEncoder};
pub use prefetch::{Lookahead, Prefetch};
pub use primitives::Expiry;
pub use reclaim::{
    bytes_being_freed, in_background as free_in_background, release_pages_in_background,
};
pub use reclaim::{lazy_free_counts, reset_lazy_free_count};
pub use table::Table;
pub use tx::{Counters, Tx};
pub use usage::Usage;
pub use value::{Collection, Kind, Text, TextBytes, TextSet, Value, ValueRef, Variant, WrongType};

pub use crate::config::EventClass;

/// Milliseconds since the Unix epoch.
pub type Millis = i64;
