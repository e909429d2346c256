//! What INFO and the server's log say about the data folder.

use std::time::Duration;

use super::log::Log;
use super::log_state::LogState;
use super::recovery::Recovered;
use super::schedule::{Schedule, SnapshotRequest};
use crate::config::{AppendFsync, Config};
use crate::dataset::ChangeCounts;
use crate::info::Info;

pub fn info(log: &LogState, schedule: &Schedule, changes: ChangeCounts, info: &mut Info) {
    let has_log = log.is_on();
    let status = |is_failed: bool| if is_failed { "err" } else { "ok" };
    let seconds = |time: Option<Duration>| time.map_or(-1, |time| time.as_secs() as i64);
    let (running, queued) = (schedule.running.as_ref().map(|it| it.request), schedule.queued);
    let is_rewriting = |request: SnapshotRequest| has_log || request.is_rewrite;
    let rewrites = running.is_some_and(is_rewriting) || log.start().is_some();
    info.field("loading", 0);
    info.field("async_loading", 0);
    info.field("rdb_changes_since_last_save", changes.less(schedule.saved_changes).counted);
    info.field("rdb_bgsave_in_progress", u8::from(running.is_some() || queued.is_some()));
    info.field("rdb_last_save_time", schedule.saved_at);
    info.field("rdb_last_bgsave_status", status(schedule.failure.is_some()));
    info.field("rdb_last_bgsave_time_sec", seconds(schedule.last_duration));
    info.field("rdb_current_bgsave_time_sec", seconds(schedule.running_for()));
    info.field("rdb_saves", schedule.saves);
    info.field("rdb_saves_consecutive_failures", schedule.failures_in_a_row);
    info.field("rdb_last_load_keys_loaded", schedule.loaded_keys);
    info.field("aof_enabled", u8::from(has_log));
    info.field("aof_rewrite_in_progress", u8::from(rewrites || queued.is_some_and(is_rewriting)));
    info.field("aof_rewrite_scheduled", u8::from(queued.is_some_and(is_rewriting)));
    info.field("aof_last_rewrite_time_sec", seconds(schedule.last_duration.filter(|_| has_log)));
    info.field(
        "aof_current_rewrite_time_sec",
        seconds(schedule.running_for().filter(|_| rewrites)),
    );
    info.field("aof_last_bgrewrite_status", status(has_log && schedule.failure.is_some()));
    info.field("aof_rewrites", if has_log { schedule.saves } else { 0 });
    info.field(
        "aof_rewrites_consecutive_failures",
        schedule.failures_in_a_row * u64::from(has_log),
    );
    info.field("aof_last_write_status", status(log.fault().is_some()));
    if has_log {
        let log_size = schedule.earlier_logs_size + log.current.as_ref().map_or(0, Log::size);
        info.field("aof_current_size", schedule.snapshot_size + log_size);
        info.field("aof_base_size", schedule.snapshot_size);
        info.field("aof_pending_rewrite", u8::from(queued.is_some()));
        info.field("aof_buffer_length", log.current.as_ref().map_or(0, Log::unwritten_len));
    }
}

pub fn log_recovery(config: &Config, recovered: &Recovered, keys: usize, snapshot_name: &str) {
    let Config { dir, dbfilename, .. } = config;
    tracing::info!("The data folder is {}; {}", dir.display(), promise(config));
    if recovered.snapshot_name.is_some() || recovered.units > 0 {
        let snapshot = recovered.snapshot_name.as_deref().unwrap_or("no snapshot");
        let units = recovered.units;
        tracing::info!("Loaded {keys} keys, from {snapshot} and {units} logged writes");
    }
    if let Some((name, offset, len)) = recovered.torn_tail() {
        tracing::warn!("Dropping a torn tail of {len} bytes at byte {offset} of {name}");
    }
    if snapshot_name != dbfilename {
        tracing::warn!(
            "{dbfilename} is the file that the data first came from. It is left as it is and \
                 will go stale: snapshots go to {snapshot_name} until you move it out of the folder"
        );
    }
}

pub fn promise(config: &Config) -> &'static str {
    match (config.appendonly, config.appendfsync) {
        (true, AppendFsync::Always) => "every write is synced to disk before its reply",
        (true, AppendFsync::EverySec) => {
            "every write is logged before its reply, and power loss can take the last second or so"
        }
        (true, AppendFsync::No) => {
            "every write is logged before its reply, and power loss can take the last 30 seconds or so"
        }
        _ if config.save.is_empty() => "nothing is written to it, so all changes are lost at exit",
        _ => "there is no log, so a crash loses all changes since the last snapshot",
    }
}
