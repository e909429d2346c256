//! INFO about the connected clients.

use crate::executor::unit::Unit;
use crate::info::Info;

pub fn clients(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    let (mut connected, mut subscribed, mut watching) = (0, 0, 0);
    for client in state.shared.clients.by_id().values() {
        let profile = client.profile.lock();
        connected += 1;
        subscribed += usize::from(profile.is_subscriber());
        watching += usize::from(profile.watched > 0);
    }
    info.field("connected_clients", connected);
    info.field("maxclients", state.config.maxclients);
    let [input, output] = state.stats.gauges.largest_recent_buffers(&state.shared.clients.traffic);
    info.field("client_recent_max_input_buffer", input);
    info.field("client_recent_max_output_buffer", output);
    let blocked = state.clients.waits.all().filter(|waiter| waiter.awaited.is_blocking_command());
    let blocked = Vec::from_iter(blocked);
    info.field("blocked_clients", blocked.len());
    info.field(
        "clients_in_timeout_table",
        blocked.iter().filter(|it| it.deadline.is_some()).count(),
    );
    info.field("tracking_clients", state.clients.tracking.client_count());
    info.field("pubsub_clients", subscribed);
    info.field("watching_clients", watching);
    info.field("total_watched_keys", state.data.tx.observed.watched_count());
    let (blocking_keys, even_if_deleted) = state.clients.waits.key_counts();
    info.field("total_blocking_keys", blocking_keys);
    info.field("total_blocking_keys_on_nokey", even_if_deleted);
}
