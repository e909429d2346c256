//! Redis's RDB format: snapshots, full syncs and the payloads of DUMP.
//!
//! We write version 11, which Redis 7.2 and later and every Valkey load, unless a field of a hash
//! expires: see [`Version`]. We read what Redis 6.2 to 8.8 and Valkey write. Nothing that a file
//! declares is trusted: memory is taken only as the bytes that fill it arrive.

mod checksum;
mod collections;
mod error;
mod expiring_hashes;
mod fields;
mod format;
mod input;
mod intset;
mod libraries;
pub mod listpack;
mod load;
mod output;
pub mod payload;
mod save;
mod stream;
mod values;
mod ziplist;
mod zipmap;

pub use checksum::Checksum;
pub use error::{Fault, RdbError};
pub use fields::{leading_fields, leading_numbers};
pub use format::Version;
pub use libraries::{exported_source, original_source};
pub use load::{Loaded, is_rdb, load};
pub use save::{Preamble, entry_encoder};
