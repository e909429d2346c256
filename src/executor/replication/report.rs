//! ROLE, and the replication fields of INFO.

use std::time::Instant;

use super::LinkStatus;
use crate::commands::{Args, CommandResult};
use crate::executor::admin::info::Info;
use crate::executor::{Session, State};
use crate::resp::Reply;

pub(super) fn role(
    state: &mut State,
    _: &mut Session,
    _: Args<'_>,
    reply: &mut Reply,
) -> CommandResult {
    let replication = &state.replication;
    let offset = replication.history.offset as i64;
    let Some(upstream) = &replication.upstream else {
        let online = replication.replicas.values().filter(|replica| replica.is_online);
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
        return Ok(());
    };
    reply.array(5);
    reply.bulk("slave");
    reply.bulk(&upstream.target.host);
    reply.int(upstream.target.port.into());
    reply.bulk(match upstream.status {
        LinkStatus::Down | LinkStatus::Stopped => "connect",
        LinkStatus::Connecting => "connecting",
        LinkStatus::Syncing => "sync",
        LinkStatus::Up => "connected",
    });
    reply.int(if upstream.status == LinkStatus::Up { offset } else { -1 });
    Ok(())
}

impl State {
    pub(in crate::executor) fn replication_info(&self, info: &mut Info) {
        let (replication, history) = (&self.replication, &self.replication.history);
        info.field("role", if replication.is_replica() { "slave" } else { "master" });
        self.upstream_info(info);
        info.field("connected_slaves", replication.replicas.len());
        if let Some(good) = self.good_replicas() {
            info.field("min_slaves_good_slaves", good);
        }
        for (at, replica) in replication.replicas.values().enumerate() {
            let state = match replica.taken {
                _ if replica.is_online => "online",
                Some(_) => "send_bulk",
                None => "wait_bgsave",
            };
            let (ip, port, offset) = (&replica.ip, replica.port, replica.acknowledged.unwrap_or(0));
            let lag = if replica.is_online { replica.heard_at.elapsed().as_secs() } else { 0 };
            let line = format!("ip={ip},port={port},state={state},offset={offset},lag={lag}");
            info.field(format_args!("slave{at}"), line);
        }
        let former = history.former.as_ref();
        info.field("master_failover_state", "no-failover");
        info.field("master_replid", &history.id);
        info.field("master_replid2", former.map_or("0".repeat(40), |(id, _)| id.clone()));
        info.field("master_repl_offset", history.offset);
        info.field("second_repl_offset", former.map_or(-1, |(_, until)| *until as i64 + 1));
        info.field("repl_backlog_active", u8::from(history.is_recorded));
        info.field("repl_backlog_size", self.config.repl_backlog_size);
        info.field(
            "repl_backlog_first_byte_offset",
            history.start() + u64::from(history.is_recorded),
        );
        info.field("repl_backlog_histlen", history.offset - history.start());
    }

    fn upstream_info(&self, info: &mut Info) {
        let Some(upstream) = &self.replication.upstream else { return };
        let seconds = |since: Option<Instant>| since.map_or(-1, |at| at.elapsed().as_secs() as i64);
        let (status, offset) = (upstream.status, self.replication.history.offset);
        let is_up = status == LinkStatus::Up;
        info.field("master_host", &upstream.target.host);
        info.field("master_port", upstream.target.port);
        info.field("master_link_status", if is_up { "up" } else { "down" });
        info.field("master_last_io_seconds_ago", seconds(upstream.heard_at.filter(|_| is_up)));
        info.field("master_sync_in_progress", u8::from(status == LinkStatus::Syncing));
        info.field("slave_read_repl_offset", offset);
        info.field("slave_repl_offset", offset);
        if !is_up {
            info.field("master_link_down_since_seconds", seconds(upstream.down_since));
        }
        info.field("master_link_stopped", u8::from(status == LinkStatus::Stopped));
        if let Some(error) = &upstream.error {
            info.field("master_link_error", error);
        }
        // Sentinel never promotes a replica whose priority is 0.
        let is_fit = status != LinkStatus::Stopped && self.disk_refusal().is_none();
        info.field("slave_priority", if is_fit { self.config.replica_priority } else { 0 });
        info.field("slave_read_only", 1);
        info.field("replica_announced", 1);
    }
}
