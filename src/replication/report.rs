//! The reply to ROLE, and the replication fields of INFO.

use std::time::Duration;

use super::downstream::Downstream;
use super::upstream::{LinkStatus, Upstream};
use crate::clock::Clock;
use crate::config::Config;
use crate::info::Info;
use crate::resp::Reply;

pub fn role(downstream: &Downstream, upstream: Option<&Upstream>, reply: &mut Reply) {
    let offset = downstream.history.offset as i64;
    let Some(upstream) = upstream else {
        let online = downstream.replicas.values().filter(|replica| replica.is_online);
        reply.array(3);
        reply.bulk("master");
        reply.int(offset);
        reply.array(online.clone().count());
        for replica in online {
            reply.array(3);
            reply.bulk(&replica.ip);
            reply.bulk_int(replica.port.into());
            reply.bulk_int(replica.acknowledged.unwrap_or(0) as i64);
        }
        return;
    };
    reply.array(5);
    reply.bulk("slave");
    reply.bulk(&upstream.primary.host);
    reply.int(upstream.primary.port.into());
    reply.bulk(match upstream.status {
        LinkStatus::Down | LinkStatus::Stopped => "connect",
        LinkStatus::Connecting => "connecting",
        LinkStatus::Syncing => "sync",
        LinkStatus::Up => "connected",
    });
    reply.int(if upstream.status == LinkStatus::Up { offset } else { -1 });
}

pub fn link_info(
    upstream: &Upstream,
    downstream: &Downstream,
    priority: impl std::fmt::Display,
    clock: &Clock,
    info: &mut Info,
) {
    let (status, offset) = (upstream.status, downstream.history.offset);
    let is_up = status == LinkStatus::Up;
    let silent_for = if is_up { clock.since(upstream.heard_at).as_secs() as i64 } else { -1 };
    info.field("master_host", &upstream.primary.host);
    info.field("master_port", upstream.primary.port);
    info.field("master_link_status", if is_up { "up" } else { "down" });
    info.field("master_last_io_seconds_ago", silent_for);
    info.field("master_sync_in_progress", u8::from(status == LinkStatus::Syncing));
    info.field("slave_read_repl_offset", offset);
    info.field("slave_repl_offset", offset);
    let (record, mut time_lost) = (&upstream.record, upstream.record.time_lost);
    info.field("master_current_sync_attempts", record.recent_attempts);
    info.field("master_total_sync_attempts", record.attempts);
    if let Some(since) = record.up_since.filter(|_| is_up) {
        info.field("master_link_up_since_seconds", clock.since(since).as_secs());
    } else {
        let down_for = clock.since(upstream.down_since);
        info.field("master_link_down_since_seconds", down_for.as_secs());
        time_lost += record.up_since.map_or(Duration::ZERO, |_| down_for);
    }
    info.field("total_disconnect_time_sec", time_lost.as_secs());
    info.field("master_link_stopped", u8::from(status == LinkStatus::Stopped));
    if let Some(error) = &upstream.error {
        info.field("master_link_error", if info.hides_data { "(redacted)" } else { error });
    }
    info.field("slave_priority", priority);
}

pub fn stream_info(
    downstream: &Downstream,
    failover: &str,
    config: &Config,
    clock: &Clock,
    info: &mut Info,
) {
    info.field("connected_slaves", downstream.replicas.len());
    if let Some(good) = downstream.good_replicas(config) {
        info.field("min_slaves_good_slaves", good);
    }
    for (at, replica) in downstream.replicas.values().enumerate() {
        let state = match replica.taken {
            _ if replica.is_online => "online",
            Some(_) => "send_bulk",
            None => "wait_bgsave",
        };
        let (ip, port, offset) = (&replica.ip, replica.port, replica.acknowledged.unwrap_or(0));
        let lag = if replica.is_online { clock.since(replica.heard_at).as_secs() } else { 0 };
        let line = format!("ip={ip},port={port},state={state},offset={offset},lag={lag}");
        info.field(format_args!("slave{at}"), line);
    }
    let (history, former) = (&downstream.history, downstream.history.former.last());
    info.field("master_failover_state", failover);
    info.field("master_replid", &history.id);
    info.field("master_replid2", former.map_or("0".repeat(40), |(id, _)| id.clone()));
    info.field("master_repl_offset", history.offset);
    info.field("second_repl_offset", former.map_or(-1, |(_, until)| *until as i64 + 1));
    info.field("repl_backlog_active", u8::from(history.is_recorded));
    info.field("repl_backlog_size", config.backlog_size());
    info.field("repl_backlog_first_byte_offset", history.start() + u64::from(history.is_recorded));
    info.field("repl_backlog_histlen", history.offset - history.start());
}
