//! Replication's state: the stream, the replicas that read it, and the primary that it comes from.
//! The sockets are in `server::replication`.

mod commands;
mod history;
mod primary;
mod replica;
mod report;
pub(super) mod wait;

use std::collections::BTreeMap;
use std::time::Instant;

use tokio::sync::watch;

pub(super) use commands::COMMANDS;
pub use commands::{Handshake, SyncRequest};
pub use primary::Start;
pub use replica::{Applied, LinkError, LinkStatus, Target};

use super::State;
use super::admin::random_id;
use crate::commands::CommandError;
use history::History;
use primary::Replica;
use replica::Upstream;
use wait::Waiter;

const READ_ONLY: CommandError =
    CommandError::Fixed("READONLY You can't write against a read only replica.");
const TOO_FEW_REPLICAS: CommandError =
    CommandError::Fixed("NOREPLICAS Not enough good replicas to write.");
const ROLE_CHANGED: CommandError = CommandError::Fixed(
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
);

#[derive(Default)]
pub struct Replication {
    /// This is a primary whose units go into the stream. With no replica, nothing else is read.
    pub(super) is_feeding: bool,
    /// `replicaof` has changed within the current unit, and takes effect after it.
    pub(super) has_new_role: bool,
    history: History,
    /// The next unit says SELECT whatever its database, for a reader that cannot know it.
    must_select: bool,
    /// The offset after the latest unit, which WAIT waits for.
    written: u64,
    /// The offset after the latest request for acknowledgements.
    asked: u64,
    pinged_at: Option<Instant>,
    /// By client id.
    replicas: BTreeMap<u64, Replica>,
    /// A replica's connection has sent all there is, and must be woken for more.
    has_sleepers: bool,
    waiters: BTreeMap<u64, Waiter>,
    has_too_few_replicas: bool,
    upstream: Option<Upstream>,
    target: watch::Sender<Option<Target>>,
    targets: u64,
}

impl Replication {
    pub fn is_replica(&self) -> bool {
        self.upstream.is_some()
    }

    /// Why this server's role forbids writes just now.
    pub(super) fn write_refusal(&self) -> Option<CommandError> {
        if self.is_replica() {
            return Some(READ_ONLY);
        }
        self.has_too_few_replicas.then_some(TOO_FEW_REPLICAS)
    }

    /// Tells which primary to follow, now and at each change.
    pub fn targets(&self) -> watch::Receiver<Option<Target>> {
        self.target.subscribe()
    }

    /// Replicas learn of a new id, or of new data, only by connecting again.
    fn close_replicas(&mut self) {
        std::mem::take(&mut self.replicas).into_values().for_each(|replica| replica.peer.close());
    }
}

impl State {
    /// Takes the role that `replicaof` gives, between units.
    #[cold]
    pub(super) fn take_role(&mut self) {
        let replication = &mut self.replication;
        replication.has_new_role = false;
        let was_replica = replication.is_replica();
        replication.targets += 1;
        let number = replication.targets;
        let target =
            self.config.replicaof.clone().map(|(host, port)| Target { host, port, number });
        // Resuming would run into the same command again.
        let may_resume = !replication.has_stopped();
        replication.upstream = target.clone().map(|target| Upstream::new(target, may_resume));
        match &target {
            Some(target) => tracing::info!("Following the primary at {target}"),
            None if was_replica => {
                tracing::info!("No longer a replica; taking writes");
                replication.history.rename(random_id());
                replication.written = replication.history.offset;
                replication.must_select = true;
                replication.close_replicas();
            }
            None => {}
        }
        replication.target.send_replace(target);
        if replication.is_replica() && !was_replica {
            self.fail_waits(&ROLE_CHANGED);
            for client in self.blocked_clients().collect::<Vec<_>>() {
                self.unblock(client, Some(&ROLE_CHANGED));
            }
        }
        self.settle_role();
    }

    /// The data no longer is what the stream has made of it, so nobody may resume from here.
    pub(super) fn forget_history(&mut self) {
        const LOST: CommandError =
            CommandError::Fixed("MISCONF Recent writes could not be stored and were taken back");
        let replication = &mut self.replication;
        replication.history = History::default();
        (replication.written, replication.asked) = (0, 0);
        replication.close_replicas();
        self.fail_waits(&LOST);
        self.settle_role();
    }

    /// Makes all that depends on the role and the replicas agree with them.
    pub(super) fn settle_role(&mut self) {
        let wanted = self.config.min_replicas_to_write;
        self.replication.has_too_few_replicas =
            self.good_replicas().is_some_and(|good| good < wanted);
        let replication = &mut self.replication;
        replication.is_feeding = replication.history.is_recorded && !replication.is_replica();
        self.refresh_write_rules();
    }
}
