//! The sockets of replication: one to the primary, and one for each replica. In a group, a second
//! socket beside each carries heartbeats.

mod catch_up;
mod conversation;
mod feed;
mod follow;
mod heartbeats;
mod link;
mod member_stream;
mod primary_link;

use std::sync::Arc;

pub use follow::follow_primaries;
pub use heartbeats::{answer_heartbeats, probe_members};

use super::hub::Hub;
use super::transport::Transport;
use crate::clients::{Client, Handshake, SyncRequest};

/// Takes over a connection whose last request has asked for the stream or for heartbeats.
pub async fn take_over(
    transport: Arc<Transport>,
    hub: &Arc<Hub>,
    client: &Arc<Client>,
    handshake: &Handshake,
) {
    if handshake.request != Some(SyncRequest::Heartbeats) {
        return feed::feed(&transport, hub, client, handshake).await;
    }
    if let (Some(thread), Some(ticket)) = (hub.heartbeat_thread.get(), handshake.ticket) {
        thread.spawn(heartbeats::send_heartbeats(hub.clone(), transport, ticket));
    }
}
