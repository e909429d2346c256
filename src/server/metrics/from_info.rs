//! The metrics that are fields of INFO. One whose field is absent, as outside a group, is left out.

use std::collections::{BTreeMap, HashMap};

use super::exposition::{Labels, Page};
use crate::info::Info;

/// How a field's text becomes a number.
#[derive(Clone, Copy)]
enum Read {
    Number,
    /// A number that may be negative.
    Signed,
    /// Microseconds, to be given as seconds.
    Micros,
    /// 1 if the text is this, and else 0.
    Is(&'static str),
}

use Read::*;

impl Read {
    /// INFO gives -1 for what is not known.
    fn value(self, text: &str) -> Option<f64> {
        match self {
            Number => text.parse().ok().filter(|&number| number >= 0.0),
            Signed => text.parse().ok(),
            Micros => Some(Number.value(text)? / 1e6),
            Is(wanted) => Some((text == wanted).into()),
        }
    }
}

/// The metric's name, the field, how to read it, and the help.
type Row = (&'static str, &'static str, Read, &'static str);

#[rustfmt::skip]
const FIELDS: &[Row] = &[
    ("uptime_seconds", "uptime_in_seconds", Number, "Time since the start."),
    ("tls_cert_expires_in_seconds", "tls_cert_expires_in_seconds", Signed, "Time until the server's certificate expires."),
    ("cpu_user_seconds_total", "used_cpu_user", Number, "Processor time outside the kernel."),
    ("cpu_system_seconds_total", "used_cpu_sys", Number, "Processor time in the kernel."),

    ("tx_commits_total", "tx_commits", Number, "EXECs that ran."),
    ("tx_watch_aborts_total", "tx_watch_aborts", Number, "EXECs that did not run because a watched key had changed."),
    ("tx_queue_aborts_total", "tx_queue_aborts", Number, "EXECs that did not run because a command was refused."),
    ("tx_rollbacks_total", "tx_rollbacks", Number, "Transactions and scripts that were rolled back."),
    ("tx_turn_waits_total", "tx_turn_waits", Number, "WATCHes that waited for a turn."),
    ("tx_turn_wait_seconds_total", "tx_turn_wait_usec", Micros, "Time that WATCHes waited for turns."),
    ("tx_turn_lapses_total", "tx_turn_lapses", Number, "Turns that ended because they were held too long."),
    ("tx_turn_keys", "tx_turn_keys", Number, "Keys whose watchers take turns."),
    ("tx_turn_waiting_clients", "tx_turn_waiting_clients", Number, "Clients in line for a turn."),

    ("connected_clients", "connected_clients", Number, "Open connections."),
    ("max_clients", "maxclients", Number, "The setting maxclients."),
    ("blocked_clients", "blocked_clients", Number, "Clients that wait in a blocking command."),
    ("connections_total", "total_connections_received", Number, "Connections that were accepted."),
    ("rejected_connections_total", "rejected_connections", Number, "Connections that were refused."),
    ("received_bytes_total", "total_net_input_bytes", Number, "Bytes from clients and other servers."),
    ("sent_bytes_total", "total_net_output_bytes", Number, "Bytes to clients and other servers."),
    ("error_replies_total", "total_error_replies", Number, "Errors that clients and scripts were given."),
    ("slow_commands_total", "slowlog_commands_count", Number, "Commands that went into the slow log."),
    ("failed_logins_total", "acl_access_denied_auth", Number, "Logins that failed."),
    ("denied_commands_total", "acl_access_denied_cmd", Number, "Requests for a command that the user may not run."),
    ("denied_keys_total", "acl_access_denied_key", Number, "Requests for a key that the user may not use."),
    ("denied_channels_total", "acl_access_denied_channel", Number, "Requests for a channel that the user may not use."),

    ("memory_used_bytes", "used_memory", Number, "All memory in use."),
    ("memory_buffer_bytes", "mem_not_counted_for_evict", Number, "The part of it that maxmemory leaves out."),
    ("memory_max_bytes", "maxmemory", Number, "The setting maxmemory; 0 for no limit."),
    ("memory_peak_bytes", "used_memory_peak", Number, "The most memory that was in use."),
    ("memory_resident_bytes", "used_memory_rss", Number, "The process's resident memory."),
    ("memory_lua_bytes", "used_memory_lua", Number, "Lua's heap, garbage included."),
    ("keyspace_hits_total", "keyspace_hits", Number, "Reads that found their key."),
    ("keyspace_misses_total", "keyspace_misses", Number, "Reads that did not find their key."),
    ("expired_keys_total", "expired_keys", Number, "Keys removed because they had expired."),
    ("evicted_keys_total", "evicted_keys", Number, "Keys removed to stay within maxmemory."),

    ("log_enabled", "aof_enabled", Number, "1 under appendonly yes."),
    ("log_failing", "aof_last_write_status", Is("err"), "1 while the log takes no writes."),
    ("log_size_bytes", "aof_current_size", Number, "The log and the snapshot that it follows."),
    ("snapshots_total", "rdb_saves", Number, "Snapshots that were saved."),
    ("snapshot_running", "rdb_bgsave_in_progress", Number, "1 while a snapshot is being saved."),
    ("snapshot_failing", "rdb_last_bgsave_status", Is("err"), "1 if the latest snapshot failed."),
    ("snapshot_saved_timestamp_seconds", "rdb_last_save_time", Number, "When the latest snapshot was saved, or else the start."),
    ("changes_since_snapshot", "rdb_changes_since_last_save", Number, "Changes that the latest snapshot lacks."),
    ("history_size_bytes", "history_size", Number, "The disk space that the history takes."),
    ("history_segments", "history_segments", Number, "The segments of the history."),
    ("history_early_removals_total", "history_early_removals", Number, "Times that history was removed before history-retention, for lack of room."),

    ("primary", "role", Is("master"), "1 on a primary, and 0 on a replica."),
    ("replication_offset_bytes", "master_repl_offset", Number, "The place in the replication stream."),
    ("connected_replicas", "connected_slaves", Number, "Replicas that follow this server."),
    ("full_syncs_total", "sync_full", Number, "Replicas that were sent a snapshot."),
    ("partial_syncs_total", "sync_partial_ok", Number, "Replicas that resumed from the backlog."),
    ("primary_link_up", "master_link_status", Is("up"), "1 while a replica follows its primary."),
    ("primary_link_stopped", "master_link_stopped", Number, "1 if a replica has given up on what it was sent."),
    ("primary_link_idle_seconds", "master_last_io_seconds_ago", Number, "Time since a replica heard from its primary."),

    ("group_primary", "group_role", Is("primary"), "1 on the group's primary."),
    ("group_epoch", "group_epoch", Number, "It rises with each change of primary."),
    ("group_members", "group_members", Number, "The members in the group's record."),
    ("group_in_sync_members", "group_in_sync", Number, "The members that hold every acknowledged write."),
    ("group_required_copies", "group_copies", Number, "The setting group-copies."),
    ("group_etcd_up", "group_etcd_status", Is("up"), "1 while this member can use etcd."),
    ("group_writes_accepted", "group_writes", Is("accepted"), "1 while the group takes writes."),
];

/// Numbered fields with parts, such as `db0:keys=1,expires=0`.
struct List {
    prefix: &'static str,
    label: &'static str,
    /// The parts that make up the label's value. With none, it is the field's number.
    named_by: &'static [&'static str],
    rows: &'static [Row],
}

#[rustfmt::skip]
const LISTS: &[List] = &[
    List { prefix: "db", label: "db", named_by: &[], rows: &[
        ("keys", "keys", Number, "The keys of a database that has any."),
        ("expiring_keys", "expires", Number, "Those with an expiry time."),
    ] },
    List { prefix: "slave", label: "replica", named_by: &["ip", "port"], rows: &[
        ("replica_online", "state", Is("online"), "1 once a replica has loaded its snapshot."),
        ("replica_offset_bytes", "offset", Number, "The place in the stream that a replica has acknowledged."),
        ("replica_idle_seconds", "lag", Number, "Time since a replica's last acknowledgement."),
    ] },
    List { prefix: "group_member", label: "member", named_by: &["address"], rows: &[
        ("group_member_in_sync", "in_sync", Number, "1 if a member holds every acknowledged write."),
        ("group_member_online", "online", Number, "1 if the primary hears from a member."),
        ("group_member_lag_bytes", "lag", Number, "How much of the stream a member has yet to store."),
    ] },
];

type Fields<'a> = HashMap<&'a str, &'a str>;

pub fn add(page: &mut Page, info: &Info) {
    let fields = Fields::from_iter(info.fields());
    for &(name, field, read, help) in FIELDS {
        let value = fields.get(field).and_then(|text| read.value(text));
        page.numbers(name, help, value.map(|value| (Labels::new(), value)));
    }
    for list in LISTS {
        let items = list.items(info);
        for &(name, part, read, help) in list.rows {
            let series = items.iter().filter_map(|(id, parts)| {
                Some((vec![(list.label, id.clone())], read.value(parts.get(part)?)?))
            });
            page.numbers(name, help, series);
        }
    }
}

impl List {
    /// By their labels. Two replicas may announce one address, and a series must not come twice.
    fn items<'a>(&self, info: &'a Info) -> BTreeMap<String, Fields<'a>> {
        let item = |(name, text): (&str, &'a str)| {
            let number: usize = name.strip_prefix(self.prefix)?.parse().ok()?;
            let parts = Fields::from_iter(text.split(',').filter_map(|part| part.split_once('=')));
            let id = Vec::from_iter(self.named_by.iter().filter_map(|it| parts.get(it).copied()));
            Some((if id.is_empty() { number.to_string() } else { id.join(":") }, parts))
        };
        info.fields().filter_map(item).collect()
    }
}
