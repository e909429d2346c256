//! The one table of settings.

use super::event_classes::EventLetters;
use super::eviction::{EvictionPolicy, SizeOrPercent};
use super::foreign::{FOREIGN, why_unknown};
use super::format::*;
use super::group::{GroupName, Urls};
use super::monitoring::*;
use super::output_limits::ClassLimits;
use super::password::{HashedPassword, HiddenPassword};
use super::process::*;
use super::row::{Access, Meaning, Setting, is_secret, takes_many_words};
use super::tls::{AUTH_CLIENTS, NameList};
use super::values::{AppendFsync, Config};

/// `setting!(names, field of Config, format, access)`
macro_rules! setting {
    ($names:literal, $($field:ident).+, $format:expr, $access:ident) => {
        Setting {
            names: $names,
            access: Access::$access,
            many_words: takes_many_words(&$format, |config| &config.$($field).+),
            is_secret: is_secret(&$format, |config| &config.$($field).+),
            meaning: Meaning::Honoured {
                get: |config| $format.show(&config.$($field).+),
                set: |config, text| {
                    config.$($field).+ = $format.parse(text, &config.$($field).+)?;
                    Ok(())
                },
            },
        }
    };
}

const MAX_INT: i64 = i32::MAX as i64;
const MB: i64 = 1 << 20;
const COUNT: Int = Int(0, MAX_INT);
const POSITIVE: Int = Int(1, MAX_INT);
const PORT: Int = Int(0, 65535);
const ANY_SIZE: Size = Size(0, i64::MAX);
const FSYNC: OneOf<AppendFsync> = OneOf(&[
    ("everysec", AppendFsync::EverySec),
    ("always", AppendFsync::Always),
    ("no", AppendFsync::No),
]);

#[rustfmt::skip]
const HONOURED: &[Setting] = &[
    setting!("port", port, PORT, AtStart),
    setting!("bind", bind, Addresses, AtStart),
    setting!("unixsocket", unixsocket, AnyPath, AtStart),
    setting!("unixsocketperm", unixsocketperm, Octal, AtStart),
    setting!("unixsocketgroup", unixsocketgroup, Label, AtStart),
    setting!("bind-source-addr", bind_source_addr, OptionalAddress, Always),
    setting!("socket-mark-id", socket_mark_id, Int(0, u32::MAX as i64), AtStart),
    setting!("enable-debug-command", enable_debug_command, DEBUG_ACCESS, AtStart),
    setting!("protected-mode", protected_mode, YesNo, Always),
    Setting {
        meaning: Meaning::Honoured { get: |config| HashedPassword.show(&config.requirepass), set: Config::set_requirepass },
        ..setting!("requirepass", requirepass, HashedPassword, Always)
    },
    setting!("aclfile", aclfile, AnyPath, AtStart),
    setting!("acl-pubsub-default", acl_pubsub_default, OneOf(&[("allchannels", true), ("resetchannels", false)]), Always),
    setting!("acllog-max-len", acllog_max_len, Int(0, i64::MAX), Always),
    setting!("tcp-backlog", tcp_backlog, COUNT, AtStart),
    setting!("tcp-keepalive", tcp_keepalive, COUNT, Always),
    setting!("timeout", timeout, COUNT, Always),
    setting!("io-threads", io_threads, Int(1, 128), AtStart),
    setting!("databases", databases, Int(1, 65536), AtStart),
    setting!("maxclients", maxclients, Int(1, u32::MAX as i64), Always),
    setting!("maxmemory", maxmemory, ANY_SIZE, Always),
    setting!("maxmemory-policy", maxmemory_policy, OneOf(EvictionPolicy::NAMES), Always),
    setting!("maxmemory-samples", maxmemory_samples, Int(1, 64), Always),
    setting!("maxmemory-eviction-tenacity", maxmemory_eviction_tenacity, Int(0, 100), Always),
    setting!("maxmemory-clients", maxmemory_clients, SizeOrPercent, Always),
    setting!("lfu-log-factor", lfu_log_factor, COUNT, Always),
    setting!("lfu-decay-time", lfu_decay_time, COUNT, Always),
    setting!("replica-ignore-maxmemory slave-ignore-maxmemory", replica_ignore_maxmemory, YesNo, Always),
    setting!("activedefrag", activedefrag, YesNo, Always),
    setting!("proto-max-bulk-len", proto_max_bulk_len, Size(MB, 1024 * MB), Always),
    setting!("client-query-buffer-limit", client_query_buffer_limit, Size(MB, i64::MAX), Always),
    setting!("client-output-buffer-limit", client_output_buffer_limit, ClassLimits, Always),

    setting!("tls-port", tls.port, PORT, AtStart),
    setting!("tls-replication", tls.replication, YesNo, Always),
    setting!("tls-cert-file", tls.cert_file, AnyPath, Always),
    setting!("tls-key-file", tls.key_file, AnyPath, Always),
    setting!("tls-key-file-pass", tls.key_file_pass, Secret, Always),
    setting!("tls-client-cert-file", tls.client_cert_file, AnyPath, Always),
    setting!("tls-client-key-file", tls.client_key_file, AnyPath, Always),
    setting!("tls-client-key-file-pass", tls.client_key_file_pass, Secret, Always),
    setting!("tls-ca-cert-file", tls.ca_cert_file, AnyPath, Always),
    setting!("tls-ca-cert-dir", tls.ca_cert_dir, AnyPath, Always),
    setting!("tls-auth-clients", tls.auth_clients, AUTH_CLIENTS, Always),
    setting!("tls-auth-clients-user", tls.auth_clients_user, OneOf(&[("CN", true), ("off", false)]), Always),
    setting!("tls-protocols", tls.protocols, NameList, Always),
    setting!("tls-ciphers", tls.ciphers, NameList, Always),
    setting!("tls-ciphersuites", tls.ciphersuites, NameList, Always),
    setting!("tls-prefer-server-ciphers", tls.prefer_server_ciphers, YesNo, Always),
    setting!("tls-session-caching", tls.session_caching, YesNo, Always),
    setting!("tls-session-cache-size", tls.session_cache_size, COUNT, Always),
    setting!("tls-session-cache-timeout", tls.session_cache_timeout, COUNT, Always),
    setting!("tls-auto-reload-interval", tls.auto_reload_interval, COUNT, Always),

    setting!("hash-max-listpack-entries hash-max-ziplist-entries", hash_max_listpack_entries, Int(0, i64::MAX), Always),
    setting!("hash-max-listpack-value hash-max-ziplist-value", hash_max_listpack_value, ANY_SIZE, Always),
    setting!("set-max-intset-entries", set_max_intset_entries, Int(0, i64::MAX), Always),
    setting!("set-max-listpack-entries", set_max_listpack_entries, Int(0, i64::MAX), Always),
    setting!("set-max-listpack-value", set_max_listpack_value, ANY_SIZE, Always),
    setting!("hll-sparse-max-bytes", hll_sparse_max_bytes, ANY_SIZE, Always),
    setting!("stream-idmp-duration", stream_idmp_duration, Int(1, 86_400), Always),
    setting!("stream-idmp-maxsize", stream_idmp_maxsize, Int(1, 10_000), Always),

    setting!("daemonize", daemonize, YesNo, AtStart),
    setting!("supervised", supervised, SUPERVISED, AtStart),
    setting!("oom-score-adj", oom_score_adj, OOM_SCORE_ADJ, Always),
    setting!("oom-score-adj-values", oom_score_adj_values, OomScores, Always),
    setting!("server-cpulist server_cpulist", server_cpulist, CpuRanges, AtStart),
    setting!("bio-cpulist bio_cpulist", bio_cpulist, CpuRanges, AtStart),
    setting!("bgsave-cpulist bgsave_cpulist", bgsave_cpulist, CpuRanges, AtStart),
    setting!("aof-rewrite-cpulist aof_rewrite_cpulist", aof_rewrite_cpulist, CpuRanges, AtStart),
    setting!("pidfile", pidfile, AnyPath, AtStart),
    setting!("logfile", logfile, AnyPath, AtStart),
    setting!("loglevel", loglevel, LOG_LEVELS, Always),
    setting!("log-format", log_format, LOG_FORMATS, Always),
    setting!("log-timestamp-format", log_timestamp_format, TIMESTAMP_FORMATS, Always),
    setting!("hide-user-data-from-log", hide_user_data_from_log, YesNo, Always),
    setting!("syslog-enabled", syslog_enabled, YesNo, AtStart),
    setting!("syslog-ident", syslog_ident, SyslogIdent, AtStart),
    setting!("syslog-facility", syslog_facility, SYSLOG_FACILITIES, AtStart),
    setting!("syslog-socket", syslog_socket, AnyPath, AtStart),
    setting!("metrics-port", metrics_port, PORT, AtStart),
    setting!("latency-monitor-threshold", latency_monitor_threshold, Int(0, i64::MAX), Always),
    setting!("latency-tracking", latency_tracking, YesNo, Always),
    setting!("latency-tracking-info-percentiles", latency_tracking_info_percentiles, Percentiles, Always),
    setting!("slowlog-log-slower-than commandlog-execution-slower-than", slowlog_log_slower_than, Int(-1, i64::MAX), Always),
    setting!("slowlog-max-len commandlog-slow-execution-max-len", slowlog_max_len, Int(0, i64::MAX), Always),
    setting!("slowlog-entry-max-argc", slowlog_entry_max_argc, Int(2, MAX_INT), Always),
    setting!("slowlog-entry-max-string-len", slowlog_entry_max_string_len, Int(1, i64::MAX), Always),
    setting!("notify-keyspace-events", notify_keyspace_events, EventLetters, Always),
    setting!("tracking-table-max-keys", tracking_table_max_keys, Int(0, i64::MAX), Always),

    setting!("rollback-on-error", rollback_on_error, YesNo, Always),
    setting!("watch-turns", watch_turns, YesNo, Always),
    setting!("busy-reply-threshold lua-time-limit", busy_reply_threshold, COUNT, Always),
    setting!("script-timeout", script_timeout, COUNT, Always),
    setting!("script-maxmemory", script_maxmemory, Size(MB, i64::MAX), Always),
    setting!("scripts", scripts, AnyPath, AtStart),
    setting!("test-clock", test_clock, YesNo, AtStart),

    setting!("dir", dir, AnyPath, Protected),
    setting!("appendonly", appendonly, YesNo, Always),
    setting!("appendfsync", appendfsync, FSYNC, Always),
    setting!("aof-load-truncated", aof_load_truncated, YesNo, Always),
    setting!("save", save, SaveRules, Always),
    setting!("stop-writes-on-bgsave-error", stop_writes_on_bgsave_error, YesNo, Always),
    setting!("dbfilename", dbfilename, FileName, Protected),
    setting!("appenddirname", appenddirname, FileName, AtStart),
    setting!("appendfilename", appendfilename, FileName, AtStart),
    setting!("auto-aof-rewrite-percentage", auto_aof_rewrite_percentage, COUNT, Always),
    setting!("auto-aof-rewrite-min-size", auto_aof_rewrite_min_size, ANY_SIZE, Always),
    setting!("history-retention", history_retention, COUNT, Always),
    setting!("history-max-size", history_max_size, ANY_SIZE, Always),

    setting!("replicaof slaveof", replicaof, Primary, AtStart),
    setting!("masterauth primaryauth", masterauth, Secret, Always),
    setting!("masteruser primaryuser", masteruser, Secret, Always),
    setting!("repl-backlog-size", repl_backlog_size, Size(1, i64::MAX), Always),
    setting!("repl-timeout", repl_timeout, POSITIVE, Always),
    setting!("shutdown-timeout", shutdown_timeout, COUNT, Always),
    setting!("shutdown-on-sigint", shutdown_on_sigint, ShutdownWords, Always),
    setting!("shutdown-on-sigterm", shutdown_on_sigterm, ShutdownWords, Always),
    setting!("repl-ping-replica-period repl-ping-slave-period", repl_ping_replica_period, POSITIVE, Always),
    setting!("replica-serve-stale-data slave-serve-stale-data", replica_serve_stale_data, YesNo, Always),
    setting!("replica-read-only slave-read-only", replica_read_only, YesNo, Always),
    setting!("replica-priority slave-priority", replica_priority, COUNT, Always),
    setting!("replica-announced", replica_announced, YesNo, Always),
    setting!("availability-zone", availability_zone, Label, Always),
    setting!("replica-announce-ip slave-announce-ip", replica_announce_ip, Host, Always),
    setting!("replica-announce-port slave-announce-port", replica_announce_port, PORT, Always),
    setting!("min-replicas-to-write min-slaves-to-write", min_replicas_to_write, COUNT, Always),
    setting!("min-replicas-max-lag min-slaves-max-lag", min_replicas_max_lag, COUNT, Always),

    setting!("group", group, GroupName, AtStart),
    setting!("group-copies", group_copies, Int(1, 16), Always),
    setting!("group-timeout", group_timeout, Int(500, 3_600_000), Always),
    setting!("group-backlog-size", group_backlog_size, ANY_SIZE, Always),
    setting!("etcd", etcd, Urls, AtStart),
    setting!("etcd-user", etcd_user, Secret, AtStart),
    setting!("etcd-password", etcd_password, HiddenPassword, AtStart),
    setting!("etcd-cacert", etcd_cacert, AnyPath, AtStart),
    setting!("etcd-cert", etcd_cert, AnyPath, AtStart),
    setting!("etcd-key", etcd_key, AnyPath, AtStart),
    setting!("sentinel-port", sentinel_port, PORT, AtStart),
    setting!("sentinel-password", sentinel_password, HashedPassword, Always),
];

impl Setting {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        HONOURED.iter().chain(FOREIGN)
    }

    /// By any of its names, in any letter case.
    pub fn find(name: &[u8]) -> Option<&'static Self> {
        Self::all()
            .find(|setting| setting.names().any(|own| own.as_bytes().eq_ignore_ascii_case(name)))
    }
}

impl Config {
    /// Changes one setting, as `--name value` would.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let setting = Setting::find(name.as_bytes());
        setting.ok_or_else(|| why_unknown(name.as_bytes()))?.set(self, value.as_bytes())
    }
}
