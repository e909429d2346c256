//! Redis's settings that have nothing to control here.

use super::format::{Format, Int, Parsed, Size, YesNo};
use super::settings::{Access, Meaning, Setting};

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

fn respell<T: Default>(format: impl Format<T>, text: &[u8]) -> Parsed<Vec<u8>> {
    Ok(format.show(&format.parse(text, &T::default())?))
}

fn int(text: &[u8]) -> Parsed<Vec<u8>> {
    respell::<i64>(Int(i64::MIN, i64::MAX), text)
}

fn size(text: &[u8]) -> Parsed<Vec<u8>> {
    respell::<u64>(Size(0, i64::MAX), text)
}

fn yes_no(text: &[u8]) -> Parsed<Vec<u8>> {
    respell(YesNo, text)
}

fn words(text: &[u8]) -> Parsed<Vec<u8>> {
    let is_short_text = text.len() <= 1024 && text.iter().all(|byte| (b' '..=b'~').contains(byte));
    is_short_text.then(|| text.into()).ok_or("argument must be a short line of ASCII".into())
}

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
    hint("oom-score-adj-values", "0 200 800", words),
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
    fixed("cluster-enabled", "no", "cluster mode"),
    fixed("enable-debug-command", "no", "DEBUG"),
    fixed("enable-module-command", "no", "modules"),
    fixed("enable-protected-configs", "no", "moving its files while it runs"),
    fixed("oom-score-adj", "no", "adjusting its OOM score"),
    fixed("stream-idmp-duration", "100", "changing this default (use XCFGSET)"),
    fixed("stream-idmp-maxsize", "100", "changing this default (use XCFGSET)"),
    fixed("locale-collate", "", "sorting by locale"),
    fixed("aof-load-truncated", "yes", "refusing a log whose last write was cut short"),
    fixed("aof-timestamp-enabled", "no", "timestamps in the log"),
    fixed("rdb-del-sync-files", "no", "deleting the files of a synchronisation"),
    fixed("replica-read-only slave-read-only", "yes", "writable replicas"),
    fixed("replica-announced", "yes", "hiding a replica from Sentinel"),
    fixed("shutdown-on-sigint", "default", "other ways to stop on a signal"),
    fixed("shutdown-on-sigterm", "default", "other ways to stop on a signal"),
];

/// By how a directive's name starts.
const MISSING: &[(&str, &str)] = &[
    ("cluster-", "cluster mode"),
    ("loadmodule", "modules"),
    ("sentinel", "running as a Sentinel"),
];

/// The feature that a name which is no setting asks for, if that is known.
pub fn missing_feature(name: &[u8]) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    MISSING.iter().find(|(start, _)| name.starts_with(start.as_bytes())).map(|&(_, what)| what)
}

pub(super) fn why_unknown(name: &[u8]) -> String {
    match missing_feature(name) {
        Some(feature) => format!("tidelock does not support {feature}"),
        None => "tidelock has no such setting".into(),
    }
}
