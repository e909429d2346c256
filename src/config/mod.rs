//! The settings behind flags, the configuration file and CONFIG.

mod settings;

use std::path::PathBuf;

/// Sizes are in bytes. Each field is named after its directive.
#[derive(Clone, Debug)]
pub struct Config {
    /// 0 picks a free port, or with `unixsocket` means no TCP at all.
    pub port: u16,
    /// A leading `-` marks an address that may be unavailable.
    pub bind: Vec<String>,
    pub unixsocket: Option<PathBuf>,
    pub unixsocketperm: u32,
    pub protected_mode: bool,
    pub requirepass: Vec<u8>,
    pub tcp_backlog: i32,
    /// Seconds; 0 for none.
    pub tcp_keepalive: u64,
    /// Seconds after which an idle client is closed; 0 for never.
    pub timeout: u64,
    pub io_threads: usize,
    pub databases: usize,
    pub maxclients: usize,
    /// 0 for no limit.
    pub maxmemory: usize,
    pub proto_max_bulk_len: usize,
    pub client_query_buffer_limit: usize,
    pub client_output_buffer_limit: OutputLimits,
    pub rollback_on_error: bool,
    /// Milliseconds.
    pub busy_reply_threshold: u64,
    /// Milliseconds; 0 for none.
    pub script_timeout: u64,
    pub script_maxmemory: usize,
    pub scripts: Option<PathBuf>,
    pub dir: PathBuf,
    pub appendonly: bool,
    /// Take a snapshot after this many seconds, if there were this many changes.
    pub save: Vec<(u64, u64)>,
}

/// How much may wait to be sent to a client: at once, or for `soft_seconds`. 0 is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_seconds: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            port: 6379,
            bind: vec!["127.0.0.1".into(), "-::1".into()],
            unixsocket: None,
            unixsocketperm: 0o700,
            protected_mode: true,
            requirepass: Vec::new(),
            tcp_backlog: 511,
            tcp_keepalive: 300,
            timeout: 0,
            io_threads: 1,
            databases: 16,
            maxclients: 10_000,
            maxmemory: 0,
            proto_max_bulk_len: 512 << 20,
            client_query_buffer_limit: 1 << 30,
            client_output_buffer_limit: OutputLimits {
                normal: OutputLimit::default(),
                replica: OutputLimit { hard: 256 << 20, soft: 64 << 20, soft_seconds: 60 },
                pubsub: OutputLimit { hard: 32 << 20, soft: 8 << 20, soft_seconds: 60 },
            },
            rollback_on_error: false,
            busy_reply_threshold: 5000,
            script_timeout: 30_000,
            script_maxmemory: 512 << 20,
            scripts: None,
            dir: ".".into(),
            appendonly: true,
            save: vec![(3600, 1), (300, 100), (60, 10_000)],
        }
    }
}

impl Config {
    /// For a server inside another program: a free loopback port, and nothing written to disk.
    pub fn in_memory() -> Self {
        Self {
            port: 0,
            bind: vec!["127.0.0.1".into()],
            appendonly: false,
            save: Vec::new(),
            ..Self::default()
        }
    }
}
