//! INFO about what has happened since the start, or since CONFIG RESETSTAT.

use std::sync::atomic::Ordering::Relaxed;

use crate::clients::SubscriptionKind::{Channel, Pattern, Shard};
use crate::executor::unit::Unit;
use crate::info::Info;

pub fn stats(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    let (traffic, counters) = (&state.shared.clients.traffic, &state.data.tx.counters);
    let [channels, patterns, shard_channels] =
        [Channel, Pattern, Shard].map(|kind| state.clients.pubsub.names(kind).len());
    info.field("total_connections_received", traffic.connections.load(Relaxed));
    info.field("total_commands_processed", state.stats.total_calls());
    info.field("instantaneous_ops_per_sec", state.stats.gauges.calls_per_second);
    info.field("total_net_input_bytes", traffic.bytes_in.load(Relaxed));
    info.field("total_net_output_bytes", traffic.bytes_out.load(Relaxed));
    info.field("rejected_connections", traffic.rejected_connections.load(Relaxed));
    info.field("expired_keys", counters.expired);
    info.field("evicted_keys", 0);
    info.field("keyspace_hits", counters.hits.get());
    info.field("keyspace_misses", counters.misses.get());
    info.field("pubsub_channels", channels);
    info.field("pubsub_patterns", patterns);
    info.field("pubsubshard_channels", shard_channels);
    info.field("evicted_scripts", state.data.catalog.evicted_scripts());
    info.field("sync_full", state.replication.downstream.syncs.full);
    info.field("sync_partial_ok", state.replication.downstream.syncs.partial);
    info.field("sync_partial_err", state.replication.downstream.syncs.refused_partial);
    info.field("total_error_replies", state.stats.error_replies);
    let denied = state.shared.clients.users.log.lock().counts;
    for (reason, count) in ["auth", "cmd", "key", "channel"].into_iter().zip(denied) {
        info.field(format_args!("acl_access_denied_{reason}"), count);
    }
}

pub fn transactions(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    let counts = &state.stats.transactions;
    info.field("tx_commits", counts.commits);
    info.field("tx_watch_aborts", counts.watch_aborts);
    info.field("tx_queue_aborts", counts.queue_aborts);
    info.field("tx_rollbacks", counts.rollbacks);
    let turns = &state.clients.turns;
    info.field("tx_turn_waits", counts.turn_waits);
    info.field("tx_turn_wait_usec", counts.turn_wait_time.as_micros());
    info.field("tx_turn_lapses", turns.lapses);
    info.field("tx_turn_keys", turns.keys_taking_turns());
    info.field("tx_turn_waiting_clients", turns.clients_in_line());
}
