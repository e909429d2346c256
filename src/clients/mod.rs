//! The state of clients: what each connection remembers, and what they wait or listen for.
//!
//! A [`Session`] belongs to its connection. A [`Client`] is the part that other threads can reach,
//! through the [`Registry`]. [`Clients`] is the part that the executor owns.

mod client;
mod conflicts;
mod debugging;
mod description;
mod handshake;
mod memory_limit;
mod monitors;
mod notifications;
mod outbox;
mod prefixes;
mod pubsub;
mod registry;
mod session;
mod tracking;
mod traffic;
mod transaction;
mod turns;
pub mod users;
mod waits;
mod watches;

pub use client::{Client, Endpoints, Profile, Role};
pub use conflicts::{Conflict, Conflicts};
pub use debugging::{Baseline, DebuggedRun, Debugging};
pub use description::seconds_between;
pub use handshake::{Handshake, SyncRequest};
pub use monitors::{MonitorLine, Monitors};
pub use notifications::Notifications;
pub use outbox::{Outbox, OutboxMark};
pub use pubsub::{PubSub, SubscriptionKind};
pub use registry::Registry;
pub use session::{ReplyMode, Session};
pub use tracking::{Tracking, TrackingMode, TrackingOptions};
pub use traffic::Traffic;
pub use transaction::{Phase, Transaction};
pub use turns::{Granted, Turns};
pub use waits::{Awaited, Deadline, KeyWait, ReplicaWait, Waiter, Waits};

use std::sync::Arc;

use crate::clock::Clock;
use crate::commit::Watermark;
use crate::store::Observed;

pub struct Clients {
    pub turns: Turns,
    pub waits: Waits,
    pub pubsub: PubSub,
    pub monitors: Monitors,
    pub notifications: Notifications,
    pub tracking: Tracking,
}

impl Clients {
    pub fn new(watermark: Arc<Watermark>, clock: Clock) -> Self {
        let (waits, pubsub, monitors, notifications, tracking) = Default::default();
        Self {
            turns: Turns::new(watermark, clock),
            waits,
            pubsub,
            monitors,
            notifications,
            tracking,
        }
    }

    /// Ends the session's transaction, watches, subscriptions, monitoring and tracking.
    pub fn reset(&mut self, session: &mut Session, observed: &mut Observed) {
        session.end_transaction();
        session.watches.release_dropped(observed);
        self.pubsub.unsubscribe_all(&session.client, &mut session.subscriptions);
        self.monitors.remove(&session.client);
        session.set_tracking(None, &mut self.tracking);
    }

    /// Forgets a client that has gone. Nothing that it queued is applied.
    pub fn remove(&mut self, session: &mut Session, observed: &mut Observed) {
        self.reset(session, observed);
        self.tracking.remove_redirect_target(session.client.id);
        self.turns.remove(session.client.id);
        self.waits.remove(session.client.id, observed);
    }
}
