//! Redis's and Valkey's settings that have nothing to control here.

use super::format::{Format, Int, Parsed, Size, YesNo};
use super::row::{Access, Meaning, Setting};
use crate::resp::glob;

const fn hint(
    names: &'static str,
    default: &'static str,
    check: fn(&[u8]) -> Parsed<Vec<u8>>,
) -> Setting {
    let meaning = Meaning::Hint { default, check };
    Setting { names, access: Access::Always, meaning, many_words: true, is_secret: false }
}

const fn fixed(names: &'static str, value: &'static str, missing: &'static str) -> Setting {
    let meaning = Meaning::Fixed { value, missing };
    Setting { names, access: Access::Always, meaning, many_words: true, is_secret: false }
}

fn normalize<T: Default>(format: impl Format<T>, text: &[u8]) -> Parsed<Vec<u8>> {
    Ok(format.show(&format.parse(text, &T::default())?))
}

fn int(text: &[u8]) -> Parsed<Vec<u8>> {
    normalize::<i64>(Int(i64::MIN, i64::MAX), text)
}

fn size(text: &[u8]) -> Parsed<Vec<u8>> {
    normalize::<u64>(Size(0, i64::MAX), text)
}

fn yes_no(text: &[u8]) -> Parsed<Vec<u8>> {
    normalize(YesNo, text)
}

fn words(text: &[u8]) -> Parsed<Vec<u8>> {
    let is_short_text = text.len() <= 1024 && text.iter().all(|byte| (b' '..=b'~').contains(byte));
    is_short_text.then(|| text.into()).ok_or("argument must be a short line of ASCII".into())
}

/// Strings are compared by their bytes here, which is what these locales do.
fn bytewise_locale(text: &[u8]) -> Parsed<Vec<u8>> {
    let is_bytewise = matches!(text, b"" | b"C" | b"POSIX" | [b'C', b'.', ..]);
    let missing = "tidelock does not support sorting by locale, so it must be empty, C or POSIX";
    if is_bytewise { words(text) } else { Err(missing.into()) }
}

#[rustfmt::skip]
pub const FOREIGN: &[Setting] = &[
    hint("list-max-listpack-size list-max-ziplist-size", "-2", int),
    hint("list-compress-depth", "0", int),
    hint("zset-max-listpack-entries zset-max-ziplist-entries", "128", int),
    hint("zset-max-listpack-value zset-max-ziplist-value", "64", size),
    hint("stream-node-max-bytes", "4096", size),
    hint("stream-node-max-entries", "100", int),
    hint("array-slice-size", "4096", int),
    hint("array-sparse-kmax", "10", int),
    hint("array-sparse-kmin", "5", int),
    hint("hz", "10", int),
    hint("dynamic-hz", "yes", yes_no),
    hint("activerehashing", "yes", yes_no),
    hint("active-expire-effort", "1", int),
    hint("jemalloc-bg-thread", "yes", yes_no),
    hint("disable-thp", "yes", yes_no),
    hint("io-threads-do-reads", "no", yes_no),
    hint("lazyfree-lazy-eviction", "no", yes_no),
    hint("lazyfree-lazy-expire", "no", yes_no),
    hint("lazyfree-lazy-server-del", "no", yes_no),
    hint("lazyfree-lazy-user-del", "no", yes_no),
    hint("lazyfree-lazy-user-flush", "no", yes_no),
    hint("replica-lazy-flush slave-lazy-flush", "no", yes_no),
    hint("always-show-logo", "no", yes_no),
    hint("set-proc-title", "yes", yes_no),
    hint("proc-title-template", "{title} {listen-addr} {server-mode}", words),
    hint("ignore-warnings", "", words),
    hint("rdbcompression", "yes", yes_no),
    hint("rdbchecksum", "yes", yes_no),
    hint("rdb-save-incremental-fsync", "yes", yes_no),
    hint("aof-rewrite-incremental-fsync", "yes", yes_no),
    hint("aof-use-rdb-preamble", "yes", yes_no),
    hint("no-appendfsync-on-rewrite", "no", yes_no),
    hint("repl-diskless-sync", "yes", yes_no),
    hint("repl-diskless-sync-delay", "5", int),
    hint("repl-diskless-sync-max-replicas", "0", int),
    hint("repl-diskless-load", "disabled", words),
    hint("repl-disable-tcp-nodelay", "no", yes_no),
    hint("repl-backlog-ttl", "3600", int),
    hint("tls-dh-params-file", "", words),
    hint("tls-cluster", "no", yes_no),
    hint("max-new-tls-connections-per-cycle", "1", int),
    hint("active-defrag-cycle-max", "25", int),
    hint("active-defrag-cycle-min", "1", int),
    hint("active-defrag-cycle-us", "500", int),
    hint("active-defrag-ignore-bytes", "104857600", size),
    hint("active-defrag-max-scan-fields", "1000", int),
    hint("active-defrag-threshold-lower", "10", int),
    hint("active-defrag-threshold-upper", "100", int),
    hint("lookahead", "16", int),
    hint("prefetch-batch-max-size", "16", int),
    hint("max-new-connections-per-cycle", "10", int),
    hint("io-threads-always-active", "no", yes_no),
    hint("min-io-threads-avoid-copy-reply", "7", int),
    hint("min-string-size-avoid-copy-reply", "16384", int),
    hint("min-string-size-avoid-copy-reply-threaded", "65536", int),
    hint("loading-process-events-interval-bytes", "524288", size),
    hint("lazyexpire-nested-arbitrary-keys", "yes", yes_no),
    hint("vset-force-single-threaded-execution", "no", yes_no),
    hint("mptcp", "no", yes_no),
    hint("repl-mptcp", "no", yes_no),
    hint("aof-timestamp-enabled", "no", yes_no),
    hint("aof-disable-auto-gc", "no", yes_no),
    hint("rdb-del-sync-files", "no", yes_no),
    hint("repl-rdb-channel", "yes", yes_no),
    hint("dual-channel-replication-enabled", "no", yes_no),
    hint("replica-full-sync-buffer-limit", "0", size),
    hint("aof-load-corrupt-tail-max-size", "0", size),
    hint("rdb-version-check", "strict", words),
    hint("propagation-error-behavior", "ignore", words),
    hint("replica-ignore-disk-write-errors", "no", yes_no),
    hint("extended-redis-compatibility", "no", yes_no),
    hint("lua-replicate-commands", "yes", yes_no),
    hint("crash-log-enabled", "yes", yes_no),
    hint("crash-memcheck-enabled", "yes", yes_no),
    hint("use-exit-on-panic", "no", yes_no),
    hint("enable-debug-assert", "no", yes_no),
    hint("debug-context", "", words),
    hint("watchdog-period", "0", int),
    hint("key-load-delay", "0", int),
    hint("rdb-key-save-delay", "0", int),
    hint("key-memory-histograms", "no", yes_no),
    hint("commandlog-request-larger-than", "1048576", int),
    hint("commandlog-reply-larger-than", "1048576", int),
    hint("commandlog-large-request-max-len", "128", int),
    hint("commandlog-large-reply-max-len", "128", int),
    hint("sanitize-dump-payload", "no", words),
    hint("enable-module-command", "no", words),
    hint("enable-protected-configs", "no", words),
    hint("list-max-ziplist-entries", "512", int),
    hint("list-max-ziplist-value", "64", size),
    hint("events-per-io-thread", "2", int),
    hint("locale-collate", "", bytewise_locale),
    // These count only with `cluster-enabled yes`, or with an `rdma-port`.
    hint("cluster-allow-pubsubshard-when-down", "yes", yes_no),
    hint("cluster-allow-reads-when-down", "no", yes_no),
    hint("cluster-allow-replica-migration", "yes", yes_no),
    hint("cluster-announce-bus-port", "0", int),
    hint("cluster-announce-client-ipv4", "", words),
    hint("cluster-announce-client-ipv6", "", words),
    hint("cluster-announce-client-port", "0", int),
    hint("cluster-announce-client-tls-port", "0", int),
    hint("cluster-announce-hostname", "", words),
    hint("cluster-announce-human-nodename", "", words),
    hint("cluster-announce-ip", "", words),
    hint("cluster-announce-port", "0", int),
    hint("cluster-announce-tls-port", "0", int),
    hint("cluster-blacklist-ttl", "60", int),
    hint("cluster-compatibility-sample-ratio", "0", int),
    hint("cluster-config-file", "nodes.conf", words),
    hint("cluster-config-save-behavior", "sync", words),
    hint("cluster-databases", "1", int),
    hint("cluster-link-sendbuf-limit", "0", size),
    hint("cluster-manual-failover-timeout", "5000", int),
    hint("cluster-message-gossip-perc", "10", int),
    hint("cluster-migration-barrier", "1", int),
    hint("cluster-node-timeout", "15000", int),
    hint("cluster-ping-interval", "0", int),
    hint("cluster-port", "0", int),
    hint("cluster-preferred-endpoint-type", "ip", words),
    hint("cluster-replica-no-failover cluster-slave-no-failover", "no", yes_no),
    hint("cluster-replica-validity-factor cluster-slave-validity-factor", "10", int),
    hint("cluster-require-full-coverage", "yes", yes_no),
    hint("cluster-slot-migration-handoff-max-lag-bytes", "1048576", size),
    hint("cluster-slot-migration-log-max-len", "1000", int),
    hint("cluster-slot-migration-max-archived-tasks", "32", int),
    hint("cluster-slot-migration-sync-buffer-drain-timeout", "60000", int),
    hint("cluster-slot-migration-write-pause-timeout", "10000", int),
    hint("cluster-slot-stats-enabled", "no", yes_no),
    hint("rdma-bind", "", words),
    hint("rdma-completion-vector", "-1", int),
    hint("rdma-rx-size", "1048576", size),
    hint("slot-migration-max-failover-repl-bytes", "0", size),
    fixed("cluster-enabled", "no", "cluster mode"),
    fixed("rdma-port", "0", "RDMA"),
    fixed("gopher-enabled", "no", "the Gopher protocol"),
    fixed("import-mode", "no", "suspending expiry and eviction for an import"),
    fixed("hash-seed", "", "SCAN cursors that carry over to another server"),
    fixed("lua-enable-deprecated-api lua-enable-insecure-api", "no", "getfenv, setfenv and newproxy"),
];

/// A feature, and patterns for the names of its directives.
const MISSING: &[(&str, &str)] =
    &[("modules", "loadmodule *.* search-* ts-* bf-* cf-*"), ("running as a Sentinel", "sentinel")];

/// The feature that a name which is no setting asks for, if that is known.
pub fn missing_feature(name: &[u8]) -> Option<&'static str> {
    let matches = |pattern: &str| glob::matches_ignoring_case(pattern.as_bytes(), name);
    MISSING.iter().find(|(_, patterns)| patterns.split(' ').any(matches)).map(|&(what, _)| what)
}

pub(super) fn why_unknown(name: &[u8]) -> String {
    match missing_feature(name) {
        Some(feature) => format!("tidelock does not support {feature}"),
        None => "tidelock has no such setting".into(),
    }
}
