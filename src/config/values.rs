//! [`Config`]: the value of every setting, its default, and what follows from several together.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use super::event_classes::EventClass;
use super::eviction::{ClientMemoryLimit, EvictionPolicy};
use super::format::{Format, Parsed};
use super::monitoring::{self, LogFormat, LogLevel, TimestampFormat};
use super::output_limits::{OutputLimit, OutputLimits};
use super::password::{HashedPassword, PasswordHash};
use super::process::{CpuList, DebugAccess, OomScoreAdj, ShutdownOptions, Supervised};
use super::tls::TlsSettings;

/// The variable in which systemd names its socket.
pub const NOTIFY_SOCKET: &str = "NOTIFY_SOCKET";

/// Sizes are in bytes. Each field is named after its directive.
#[derive(Clone, Debug)]
pub struct Config {
    /// 0 picks a free port, or with `unixsocket` or `tls-port` means no plain TCP at all.
    pub port: u16,
    /// A leading `-` marks an address that may be unavailable.
    pub bind: Vec<String>,
    pub unixsocket: Option<PathBuf>,
    pub unixsocketperm: u32,
    /// Empty for the process's own.
    pub unixsocketgroup: String,
    pub bind_source_addr: Option<IpAddr>,
    /// 0 for none.
    pub socket_mark_id: u32,
    pub enable_debug_command: DebugAccess,
    pub tls: TlsSettings,
    pub protected_mode: bool,
    pub requirepass: Option<PasswordHash>,
    /// Empty if only its hash was given. A running server keeps it only in a group.
    pub plain_requirepass: Vec<u8>,
    /// The `user` lines. A running server drops them once it has its users, since they may hold passwords.
    pub users: Vec<UserLine>,
    pub aclfile: Option<PathBuf>,
    /// Whether a new user has `allchannels`.
    pub acl_pubsub_default: bool,
    pub acllog_max_len: usize,
    /// Each command's name and its new name, in order. An empty one turns the command off.
    pub rename_command: Vec<[Vec<u8>; 2]>,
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
    pub maxmemory_policy: EvictionPolicy,
    pub maxmemory_samples: usize,
    pub maxmemory_eviction_tenacity: u32,
    pub maxmemory_clients: ClientMemoryLimit,
    pub lfu_log_factor: u32,
    /// Minutes; 0 for never.
    pub lfu_decay_time: u32,
    pub replica_ignore_maxmemory: bool,
    pub activedefrag: bool,
    pub hash_max_listpack_entries: usize,
    pub hash_max_listpack_value: usize,
    pub set_max_intset_entries: usize,
    pub set_max_listpack_entries: usize,
    pub set_max_listpack_value: usize,
    pub hll_sparse_max_bytes: usize,
    /// Seconds.
    pub stream_idmp_duration: u64,
    pub stream_idmp_maxsize: usize,
    pub proto_max_bulk_len: usize,
    pub client_query_buffer_limit: usize,
    pub client_output_buffer_limit: OutputLimits,
    pub rollback_on_error: bool,
    pub watch_turns: bool,
    /// Milliseconds.
    pub busy_reply_threshold: u64,
    /// Milliseconds; 0 for none.
    pub script_timeout: u64,
    pub script_maxmemory: usize,
    pub scripts: Option<PathBuf>,
    pub test_clock: bool,
    /// Empty for no data folder at all.
    pub dir: PathBuf,
    pub appendonly: bool,
    /// Take a snapshot after this many seconds, if there were this many changes.
    pub save: Vec<(u64, u64)>,
    pub appendfsync: AppendFsync,
    pub aof_load_truncated: bool,
    pub stop_writes_on_bgsave_error: bool,
    pub dbfilename: String,
    pub appenddirname: String,
    pub appendfilename: String,
    /// 0 for never.
    pub auto_aof_rewrite_percentage: u64,
    pub auto_aof_rewrite_min_size: u64,
    /// Seconds; 0 for no history.
    pub history_retention: u32,
    pub history_max_size: u64,
    /// The primary's host and port.
    pub replicaof: Option<(String, u16)>,
    pub masterauth: Vec<u8>,
    pub masteruser: Vec<u8>,
    pub repl_backlog_size: usize,
    /// Seconds.
    pub repl_timeout: u64,
    /// Seconds.
    pub shutdown_timeout: u64,
    pub shutdown_on_sigint: ShutdownOptions,
    pub shutdown_on_sigterm: ShutdownOptions,
    /// Seconds.
    pub repl_ping_replica_period: u64,
    pub replica_serve_stale_data: bool,
    pub replica_read_only: bool,
    pub replica_priority: u32,
    pub replica_announced: bool,
    /// Empty for none.
    pub availability_zone: String,
    /// Empty for the connection's own address.
    pub replica_announce_ip: String,
    /// 0 for `port`.
    pub replica_announce_port: u16,
    pub min_replicas_to_write: usize,
    /// Seconds.
    pub min_replicas_max_lag: u64,
    /// Empty outside a failover group.
    pub group: String,
    pub group_copies: usize,
    /// Milliseconds.
    pub group_timeout: u64,
    pub group_backlog_size: usize,
    pub etcd: Vec<String>,
    pub etcd_user: Vec<u8>,
    pub etcd_password: Vec<u8>,
    pub etcd_cacert: Option<PathBuf>,
    pub etcd_cert: Option<PathBuf>,
    pub etcd_key: Option<PathBuf>,
    /// 0 for none.
    pub sentinel_port: u16,
    pub sentinel_password: Option<PasswordHash>,
    pub daemonize: bool,
    pub supervised: Supervised,
    pub oom_score_adj: OomScoreAdj,
    /// For a primary, a replica, and the child processes that only Redis has.
    pub oom_score_adj_values: [i32; 3],
    pub server_cpulist: CpuList,
    pub bio_cpulist: CpuList,
    pub bgsave_cpulist: CpuList,
    pub aof_rewrite_cpulist: CpuList,
    pub pidfile: Option<PathBuf>,
    pub logfile: Option<PathBuf>,
    pub loglevel: LogLevel,
    pub log_format: LogFormat,
    pub log_timestamp_format: TimestampFormat,
    pub hide_user_data_from_log: bool,
    pub syslog_enabled: bool,
    pub syslog_ident: String,
    pub syslog_facility: u8,
    pub syslog_socket: PathBuf,
    /// Milliseconds; 0 for off.
    pub latency_monitor_threshold: u64,
    pub latency_tracking: bool,
    /// 0 for none.
    pub metrics_port: u16,
    pub latency_tracking_info_percentiles: Vec<f64>,
    /// Microseconds; -1 for never.
    pub slowlog_log_slower_than: i64,
    pub slowlog_max_len: usize,
    pub slowlog_entry_max_argc: usize,
    pub slowlog_entry_max_string_len: usize,
    pub notify_keyspace_events: EventClass,
    /// 0 for no limit.
    pub tracking_table_max_keys: usize,
    /// The values given for settings that do nothing here.
    pub hints: BTreeMap<&'static str, Vec<u8>>,
    /// The configuration file that the server was started with.
    pub file: Option<PathBuf>,
}

/// `user name rule...`
#[derive(Clone, Debug, Default)]
pub struct UserLine {
    pub name: Vec<u8>,
    pub rules: Vec<Vec<u8>>,
    /// `None` for a flag.
    pub file: Option<PathBuf>,
    pub number: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AppendFsync {
    Always,
    EverySec,
    No,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            port: 6379,
            bind: vec!["127.0.0.1".into(), "-::1".into()],
            unixsocket: None,
            unixsocketperm: 0o700,
            unixsocketgroup: String::new(),
            bind_source_addr: None,
            socket_mark_id: 0,
            enable_debug_command: DebugAccess::No,
            tls: TlsSettings::default(),
            protected_mode: true,
            requirepass: None,
            plain_requirepass: Vec::new(),
            users: Vec::new(),
            aclfile: None,
            acl_pubsub_default: false,
            acllog_max_len: 128,
            rename_command: Vec::new(),
            tcp_backlog: 511,
            tcp_keepalive: 300,
            timeout: 0,
            io_threads: 1,
            databases: 16,
            maxclients: 10_000,
            maxmemory: 0,
            maxmemory_policy: EvictionPolicy::NoEviction,
            maxmemory_samples: 5,
            maxmemory_eviction_tenacity: 10,
            maxmemory_clients: ClientMemoryLimit::Bytes(0),
            lfu_log_factor: 10,
            lfu_decay_time: 1,
            replica_ignore_maxmemory: true,
            activedefrag: true,
            hash_max_listpack_entries: 512,
            hash_max_listpack_value: 64,
            set_max_intset_entries: 512,
            set_max_listpack_entries: 128,
            set_max_listpack_value: 64,
            hll_sparse_max_bytes: 3000,
            stream_idmp_duration: 100,
            stream_idmp_maxsize: 100,
            proto_max_bulk_len: 512 << 20,
            client_query_buffer_limit: 1 << 30,
            client_output_buffer_limit: OutputLimits {
                normal: OutputLimit::default(),
                replica: OutputLimit { hard: 256 << 20, soft: 64 << 20, soft_seconds: 60 },
                pubsub: OutputLimit { hard: 32 << 20, soft: 8 << 20, soft_seconds: 60 },
            },
            rollback_on_error: false,
            watch_turns: true,
            busy_reply_threshold: 5000,
            script_timeout: 30_000,
            script_maxmemory: 512 << 20,
            scripts: None,
            test_clock: false,
            dir: "tidelock-data".into(),
            appendonly: true,
            save: vec![(3600, 1), (300, 100), (60, 10_000)],
            appendfsync: AppendFsync::Always,
            aof_load_truncated: true,
            stop_writes_on_bgsave_error: true,
            dbfilename: "dump.rdb".into(),
            appenddirname: "appendonlydir".into(),
            appendfilename: "appendonly.aof".into(),
            auto_aof_rewrite_percentage: 100,
            auto_aof_rewrite_min_size: 64 << 20,
            history_retention: 24 * 3600,
            history_max_size: 4 << 30,
            replicaof: None,
            masterauth: Vec::new(),
            masteruser: Vec::new(),
            repl_backlog_size: 1 << 20,
            repl_timeout: 60,
            shutdown_timeout: 10,
            shutdown_on_sigint: ShutdownOptions::empty(),
            shutdown_on_sigterm: ShutdownOptions::empty(),
            repl_ping_replica_period: 10,
            replica_serve_stale_data: true,
            replica_read_only: true,
            replica_priority: 100,
            replica_announced: true,
            availability_zone: String::new(),
            replica_announce_ip: String::new(),
            replica_announce_port: 0,
            min_replicas_to_write: 0,
            min_replicas_max_lag: 10,
            group: String::new(),
            group_copies: 2,
            group_timeout: 1000,
            group_backlog_size: 64 << 20,
            etcd: Vec::new(),
            etcd_user: Vec::new(),
            etcd_password: Vec::new(),
            etcd_cacert: None,
            etcd_cert: None,
            etcd_key: None,
            sentinel_port: 0,
            sentinel_password: None,
            daemonize: false,
            supervised: Supervised::No,
            oom_score_adj: OomScoreAdj::No,
            oom_score_adj_values: [0, 200, 800],
            server_cpulist: CpuList::default(),
            bio_cpulist: CpuList::default(),
            bgsave_cpulist: CpuList::default(),
            aof_rewrite_cpulist: CpuList::default(),
            pidfile: None,
            logfile: None,
            loglevel: LogLevel::NOTICE,
            log_format: LogFormat::Plain,
            log_timestamp_format: TimestampFormat::Iso8601,
            hide_user_data_from_log: false,
            syslog_enabled: false,
            syslog_ident: "tidelock".into(),
            syslog_facility: monitoring::LOCAL0,
            syslog_socket: "/dev/log".into(),
            latency_monitor_threshold: 0,
            latency_tracking: true,
            metrics_port: 0,
            latency_tracking_info_percentiles: vec![50.0, 99.0, 99.9],
            slowlog_log_slower_than: 10_000,
            slowlog_max_len: 128,
            slowlog_entry_max_argc: 32,
            slowlog_entry_max_string_len: 128,
            notify_keyspace_events: EventClass::empty(),
            tracking_table_max_keys: 1_000_000,
            hints: BTreeMap::new(),
            file: None,
        }
    }
}

impl Config {
    /// Whether the server writes to its data folder without being asked to.
    pub fn writes_folder(&self) -> bool {
        self.appendonly || !self.save.is_empty()
    }

    /// The service manager that has started the server, and is to hear when it is ready.
    pub fn supervisor(&self) -> Option<Supervised> {
        let variables =
            [(Supervised::Upstart, "UPSTART_JOB"), (Supervised::Systemd, NOTIFY_SOCKET)];
        let is_it = |&(manager, variable): &(Supervised, &str)| {
            [manager, Supervised::Auto].contains(&self.supervised)
                && std::env::var_os(variable).is_some()
        };
        variables.into_iter().find(is_it).map(|(manager, _)| manager)
    }

    /// For a server inside another program: a free loopback port, and nothing written to disk.
    pub fn in_memory() -> Self {
        Self {
            port: 0,
            bind: vec!["127.0.0.1".into()],
            dir: PathBuf::new(),
            appendonly: false,
            save: Vec::new(),
            ..Self::default()
        }
    }

    /// Whether it listens on `port`. With no other way in, port 0 picks a free one.
    pub fn has_plain_port(&self) -> bool {
        self.port != 0 || self.unixsocket.is_none() && self.tls.port == 0
    }

    /// As INFO gives it: `port`, or else `tls-port`.
    pub fn tcp_port(&self) -> u16 {
        if self.port == 0 { self.tls.port } else { self.port }
    }

    /// The port at which a primary, a Sentinel or a member of its group finds this server.
    pub fn announced_port(&self) -> u16 {
        match self.replica_announce_port {
            0 if self.tls.replication && self.tls.port != 0 => self.tls.port,
            0 => self.port,
            announced => announced,
        }
    }

    pub(super) fn set_requirepass(&mut self, text: &[u8]) -> Parsed {
        self.requirepass = HashedPassword.parse(text, &self.requirepass)?;
        let is_plain = self.requirepass == Some(PasswordHash::of(text));
        self.plain_requirepass = if is_plain { text.into() } else { Vec::new() };
        Ok(())
    }

    /// The password with which a member of a group that has no `masterauth` logs in to the others.
    pub fn own_password_for_members(&self) -> Option<&[u8]> {
        let is_used = self.is_in_group() && self.masterauth.is_empty();
        Some(&self.plain_requirepass[..]).filter(|password| is_used && !password.is_empty())
    }
}
