//! Connections, settings, transactions and the operator's commands.

#[path = "../interop/peer.rs"]
mod peer;
#[path = "../support/mod.rs"]
mod support;

mod check_config;
mod configuration;
mod connections;
mod deployed_files;
mod eviction;
mod figures;
mod heavy_use;
mod key_memory;
mod key_patterns;
mod key_usage;
mod latency;
mod logging;
mod metrics;
mod notifications;
mod operator;
mod redis_settings;
mod refused_units;
mod test_clock;
mod test_server;
mod tls;
mod tracking;
mod transactions;
mod turns;
mod user_files;
mod users;
