//! Keeps this server in step with the primary that `replicaof` names.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::conversation::Conversation;
use super::link::{KEEP_ALIVE_PERIOD, Link, patience, until_closed};
use super::primary_link::Answer;
use super::{catch_up, member_stream};
use crate::clients::{Client, Registry, Role};
use crate::commit::{CommitNumber, LogRange};
use crate::durability::foreign::Splitter;
use crate::replication::{LinkError, Primary, StreamPoint, list_streams};
use crate::server::hub::Hub;
use crate::server::transport::Transport;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// In a group, writes may be waiting for this member, so the pause starts at this and doubles.
const FIRST_PAUSE_IN_GROUP: Duration = Duration::from_millis(4);
/// A full sync is costly for the primary, so the pause doubles up to this while they fail.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(30);
const ACK_PERIOD: Duration = Duration::from_secs(1);
/// WAITAOF must hear of a sync soon after it, so while one is due, acknowledgements come this often.
const UNSYNCED_ACK_PERIOD: Duration = Duration::from_millis(100);
const MAX_UNSYNCED_OFFSETS: usize = 1024;
/// With this much applied, the link waits for the log before it takes more.
const MAX_UNSTORED_BYTES: usize = 8 << 20;

/// Runs for as long as the server does.
pub async fn follow_primaries(hub: Arc<Hub>) {
    let mut wanted = hub.with_executor(|executor| executor.replication().wanted_primary()).await;
    loop {
        let primary = wanted.borrow_and_update().clone();
        let following = async {
            if let Some(primary) = &primary {
                Follower {
                    hub: &hub,
                    primary,
                    pause: first_pause(primary),
                    unsynced: VecDeque::new(),
                }
                .run()
                .await;
            }
            pending().await
        };
        tokio::select! {
            () = following => {}
            changed = wanted.changed() => if changed.is_err() { return },
        }
    }
}

fn first_pause(primary: &Primary) -> Duration {
    if primary.ticket.is_some() { FIRST_PAUSE_IN_GROUP } else { RETRY_PAUSE }
}

struct Follower<'a> {
    hub: &'a Hub,
    primary: &'a Primary,
    /// Before the next try.
    pause: Duration,
    /// Offsets that were acknowledged before the log was synced up to them, each with its commit.
    unsynced: VecDeque<(CommitNumber, u64)>,
}

impl Follower<'_> {
    /// Returns if the primary sends what cannot be applied.
    async fn run(&mut self) {
        let (hub, primary) = (self.hub, self.primary);
        loop {
            let Err(error) = self.try_link().await;
            let is_new_reason = hub
                .with_executor(|executor| {
                    executor.replication().note_asked_to_take_over(primary, false);
                    executor.replication().note_down(primary, &error)
                })
                .await;
            match error {
                LinkError::Broken(_) if !is_new_reason => {}
                LinkError::Broken(reason) => {
                    tracing::warn!("The link to the primary at {primary} is down: {reason}");
                }
                LinkError::Unsupported(reason) => {
                    let remedy = if primary.ticket.is_some() {
                        "restart this member"
                    } else {
                        "send REPLICAOF again"
                    };
                    return tracing::error!(
                        "Replication from {primary} has stopped {reason}. The data is as it was \
                         before that. Remove the cause on the primary, then {remedy}."
                    );
                }
            }
            sleep(self.pause).await;
            self.pause = self.pause.max(RETRY_PAUSE.min(self.pause * 2));
        }
    }

    async fn try_link(&mut self) -> Result<Infallible, LinkError> {
        let (hub, primary) = (self.hub, self.primary);
        hub.with_executor(|executor| executor.check_storage()).await?;
        let resume =
            hub.with_executor(|executor| executor.replication().open_link(primary)).await?;
        // Opening a member's link again is cheap, so it gives up sooner.
        let group_timeout = Duration::from_millis(hub.shared.config.read().group_timeout);
        let limit = primary.ticket.map(|_| 3 * group_timeout);
        let connecting = timeout(
            limit.unwrap_or(patience(&hub.shared)),
            Transport::connect(&primary.host, primary.port, &hub.shared),
        );
        let transport = Arc::new(connecting.await.map_err(io::Error::from)??);
        let listing = Listing::new(&hub.shared.clients, &transport)?;
        let mut link = Conversation::new(Link { transport: &transport, shared: &hub.shared });
        self.unsynced.clear();
        let following = async {
            link.patience = limit;
            let splitter = Splitter::in_db(self.start_stream(&mut link, resume).await?);
            let Some(group) = &hub.group else {
                return self.apply_stream(&mut link, splitter).await;
            };
            link.patience = limit;
            let when_stored = || self.pause = FIRST_PAUSE_IN_GROUP;
            member_stream::receive(hub, group, primary, &mut link, splitter, when_stored).await
        };
        tokio::select! {
            outcome = following => outcome,
            () = until_closed(&listing.client) => Err(LinkError::Broken("CLIENT KILL closed it".into())),
        }
    }

    /// Gets whatever must come before the stream, and gives the database that the stream goes on in.
    async fn start_stream(
        &mut self,
        link: &mut Conversation<'_>,
        resume: Option<StreamPoint>,
    ) -> Result<usize, LinkError> {
        let (hub, primary) = (self.hub, self.primary);
        link.introduce(primary.ticket).await?;
        if primary.ticket.is_some() {
            let streams =
                hub.with_executor(|it| it.replication().downstream.followed_streams()).await;
            link.call(&["REPLCONF", "GROUP-STREAMS", &list_streams(&streams)]).await?;
            // While the primary searches its log or waits for a snapshot, it says little.
            link.patience = link.patience.max(Some(3 * KEEP_ALIVE_PERIOD));
        }
        let is_failover = hub.with_executor(|it| it.replication().is_asking_to_take_over()).await;
        let reply = link.ask_for_stream(resume.as_ref(), is_failover).await;
        if is_failover {
            let is_refused = reply.as_ref().is_ok_and(|reply| reply.starts_with('-'));
            hub.with_executor(|it| it.replication().note_asked_to_take_over(primary, !is_refused))
                .await;
        }
        let (id, offset) = match Answer::parse(&reply?, resume)? {
            Answer::Continue(start) => {
                hub.with_executor(|executor| {
                    executor.replication().note_resumed(primary, start.id)
                })
                .await?;
                tracing::info!("Resumed from the primary at {primary}, at offset {}", start.offset);
                return Ok(start.db);
            }
            Answer::CatchUp { id, from } => {
                self.begin_transfer(link).await?;
                return catch_up::receive(hub, primary, link, id, from).await;
            }
            Answer::FullSync { id, offset } => (id, offset),
        };
        self.begin_transfer(link).await?;
        let (tx, loaded) = link.receive_snapshot().await?;
        let (db, keys) =
            (loaded.aux_int("repl-stream-db").unwrap_or(0).max(0) as usize, loaded.keys);
        let start = StreamPoint { id, offset, db };
        hub.with_executor(|executor| executor.adopt_snapshot(primary, start, tx, &loaded)).await?;
        tracing::info!("Loaded {keys} keys from the primary at {primary}");
        Ok(db)
    }

    async fn begin_transfer(&mut self, link: &mut Conversation<'_>) -> Result<(), LinkError> {
        (self.pause, link.patience) = (MAX_RETRY_PAUSE.min(self.pause * 2), None);
        self.hub.with_executor(|executor| executor.replication().note_syncing(self.primary)).await
    }

    async fn apply_stream(
        &mut self,
        link: &mut Conversation<'_>,
        mut splitter: Splitter,
    ) -> Result<Infallible, LinkError> {
        let (hub, primary) = (self.hub, self.primary);
        let mut wants_events =
            hub.with_executor(|it| it.replication().wants_events.subscribe()).await;
        let (mut ack_due, mut unstored) = (self.acknowledge(link).await?, 0);
        self.pause = RETRY_PAUSE;
        loop {
            let input = link.input.unread();
            let applying =
                hub.with_executor(|executor| executor.apply_stream(primary, &mut splitter, input));
            let applied = applying.await?;
            link.input.consume(applied.len);
            unstored += applied.len;
            if applied.wants_acknowledgement
                || unstored > MAX_UNSTORED_BYTES
                || Instant::now() >= ack_due
            {
                (ack_due, unstored) = (self.acknowledge(link).await?, 0);
            }
            tokio::task::yield_now().await;
            if applied.has_more {
                continue;
            }
            if link.input.unread().len() > hub.shared.config.read().client_query_buffer_limit {
                return Err(LinkError::Unsupported(
                    "at a unit larger than client-query-buffer-limit".into(),
                ));
            }
            // An acknowledgement also says whether this server wants events.
            while tokio::select! {
                biased;
                _ = wants_events.changed() => true,
                read = timeout_at(ack_due, link.read()) => read.ok().transpose()?.is_none(),
            } {
                (ack_due, unstored) = (self.acknowledge(link).await?, 0);
            }
        }
    }

    /// Tells the primary how far this server is, once that is as durable here as `appendfsync`
    /// promises, and how far its log is synced. Gives the time for the next acknowledgement.
    async fn acknowledge(&mut self, link: &mut Conversation<'_>) -> Result<Instant, LinkError> {
        let (hub, primary) = (self.hub, self.primary);
        let (applied, needs_sync, wants_events) = hub
            .with_executor(|executor| {
                let wants_events = *executor.replication().wants_events.borrow();
                (executor.applied_so_far(primary), executor.is_saving_full_sync(), wants_events)
            })
            .await;
        let (offset, commit) = applied?;
        let mut range = LogRange::between(commit, commit);
        range.needs_sync = needs_sync;
        link.wait_for(link.link.until_past(range)).await??;
        link.wait_for(hub.until_disk_has_caught_up()).await?;
        let mut ack = vec!["REPLCONF".into(), "ACK".into(), offset.to_string()];
        if let Some(synced) = self.synced_offset(commit, offset) {
            ack.extend(["FACK".into(), synced.to_string()]);
        }
        if wants_events {
            ack.extend(["EVENTS".into(), "1".into()]);
        }
        link.send(&ack).await?;
        Ok(Instant::now() + if self.unsynced.is_empty() { ACK_PERIOD } else { UNSYNCED_ACK_PERIOD })
    }

    /// The latest offset that has been synced since the last call, now that `offset` is applied.
    fn synced_offset(&mut self, commit: CommitNumber, offset: u64) -> Option<u64> {
        if !self.hub.shared.config.read().appendonly {
            self.unsynced.clear();
            return None;
        }
        self.unsynced.truncate(MAX_UNSYNCED_OFFSETS - 1);
        self.unsynced.push_back((commit, offset));
        let synced = self.hub.shared.watermark.synced();
        let count = self.unsynced.partition_point(|(commit, _)| *commit <= synced);
        self.unsynced.drain(..count).next_back().map(|(_, offset)| offset)
    }
}

/// The link as one of the clients, so that CLIENT LIST shows it and CLIENT KILL can close it.
struct Listing<'a> {
    clients: &'a Registry,
    client: Arc<Client>,
}

impl<'a> Listing<'a> {
    fn new(clients: &'a Registry, transport: &Arc<Transport>) -> io::Result<Self> {
        let client = clients.add(transport.endpoints("")?, usize::MAX).expect("there is no limit");
        client.profile.lock().role = Role::Primary;
        Ok(Self { clients, client })
    }
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.clients.remove(self.client.id);
    }
}
