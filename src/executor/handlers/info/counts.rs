//! INFO about what has happened since the start, or since CONFIG RESETSTAT.

use std::sync::atomic::Ordering::Relaxed;

use crate::clients::SubscriptionKind::{Channel, Pattern, Shard};
use crate::clock::NANOS_PER_MILLI;
use crate::executor::state::State;
use crate::executor::stats::SlowCalls;
use crate::executor::unit::Unit;
use crate::info::Info;

pub fn stats(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    let (traffic, counters) = (&state.shared.clients.traffic, &state.data.tx.counters);
    let [channels, patterns, shard_channels] =
        [Channel, Pattern, Shard].map(|kind| state.clients.pubsub.names(kind).len());
    info.field("total_connections_received", traffic.connections.load(Relaxed));
    info.field("total_commands_processed", state.stats.total_calls());
    info.field("instantaneous_ops_per_sec", state.stats.gauges.calls.per_second as u64);
    network(state, info);
    info.field("rejected_connections", traffic.rejected_connections.load(Relaxed));
    info.field("expired_subkeys", counters.expired_fields);
    info.field("expired_keys", counters.expired);
    let active = &state.stats.active_expiry;
    info.field("expired_keys_active", active.removed_keys);
    info.field("expired_subkeys_active", active.removed_fields);
    info.field("expired_time_cap_reached_count", active.steps_cut_short);
    info.field("expire_cycle_cpu_milliseconds", active.nanos / NANOS_PER_MILLI);
    state.eviction.info(state.timer.latest(), info);
    info.field("evicted_clients", state.shared.clients.memory.evicted.load(Relaxed));
    info.field("slave_expires_tracked_keys", state.data.tx.local_expiry_count());
    info.field("active_defrag_hits", state.compaction.moved);
    info.field("active_defrag_misses", state.compaction.values_left);
    info.field("active_defrag_key_hits", state.compaction.moved);
    info.field("keyspace_hits", counters.hits.get());
    info.field("keyspace_misses", counters.misses.get());
    info.field("pubsub_channels", channels);
    info.field("pubsub_patterns", patterns);
    info.field("pubsubshard_channels", shard_channels);
    info.field("evicted_scripts", state.data.catalog.evicted_scripts());
    info.field("sync_full", state.replication.downstream.syncs.full);
    info.field("sync_partial_ok", state.replication.downstream.syncs.partial);
    info.field("sync_partial_err", state.replication.downstream.syncs.refused_partial);
    state.clients.tracking.counts().into_iter().for_each(|(name, count)| info.field(name, count));
    info.field("unexpected_error_replies", state.stats.replay_errors);
    info.field("total_error_replies", state.stats.error_replies);
    let mut slow = SlowCalls::default();
    state.stats.commands.iter().for_each(|command| slow.add(command.slow));
    info.field("slowlog_commands_count", slow.count);
    info.decimal("slowlog_commands_time_ms_max", slow.longest_millis);
    info.decimal("slowlog_commands_time_ms_sum", slow.total_millis);
    let denied = state.shared.clients.users.log.lock().counts;
    for (reason, count) in ["auth", "cmd", "key", "channel", "tls_cert"].into_iter().zip(denied) {
        info.field(format_args!("acl_access_denied_{reason}"), count);
    }
}

fn network(state: &State, info: &mut Info) {
    let traffic = &state.shared.clients.traffic;
    let totals = ["input", "output", "repl_input", "repl_output"];
    for (name, count) in totals.into_iter().zip(traffic.byte_counts()) {
        info.field(format_args!("total_net_{name}_bytes"), count);
    }
    let rates = ["input", "output", "input_repl", "output_repl"];
    for (name, rate) in rates.into_iter().zip(state.stats.gauges.bytes) {
        info.decimal(format_args!("instantaneous_{name}_kbps"), rate.per_second / 1024.0);
    }
    info.field("total_reads_processed", traffic.reads.load(Relaxed));
    info.field("total_writes_processed", traffic.writes.load(Relaxed));
    let (requests, batches) = (state.stats.batched_requests, state.stats.batches);
    info.field("avg_pipeline_length_sum", requests);
    info.field("avg_pipeline_length_cnt", batches);
    info.decimal("avg_pipeline_length", requests as f64 / batches.max(1) as f64);
    info.field("client_query_buffer_limit_disconnections", traffic.closed_for_input.load(Relaxed));
    info.field(
        "client_output_buffer_limit_disconnections",
        traffic.closed_for_output.load(Relaxed),
    );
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
