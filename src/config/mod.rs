//! The settings behind flags, the configuration file and CONFIG.
//!
//! Imports point down this list:
//!
//! - `loader` reads directives, and `rewrite` writes them.
//! - `settings` and `foreign` are the table, whose rows are described in `row`.
//! - `values` has [`Config`].
//! - `format` and the files named after a subject say how each kind of value is spelled.

mod event_classes;
mod eviction;
mod foreign;
mod format;
mod group;
mod loader;
mod monitoring;
mod output_limits;
mod password;
mod process;
mod rewrite;
mod row;
mod settings;
mod text_file;
mod tls;
mod user_lines;
mod values;

pub use event_classes::EventClass;
pub use eviction::{ClientMemoryLimit, EvictionOrder, EvictionPolicy};
pub use foreign::missing_feature;
pub use loader::Loader;
pub use monitoring::{LogFormat, LogLevel, TimestampFormat};
pub use output_limits::{OutputLimit, OutputLimits};
pub use password::PasswordHash;
pub use process::{CpuList, DebugAccess, OomScoreAdj, ShutdownOptions, Supervised};
pub use row::{Access, Meaning, Setting};
pub use text_file::{ConfigError, read_standard_input};
pub use tls::{AuthClients, TlsSettings};
pub use user_lines::{read_acl_file, write_acl_file};
pub use values::{AppendFsync, Config, NOTIFY_SOCKET, UserLine};
