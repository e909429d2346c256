//! Serves one replica: a snapshot or units from the log if it needs those, and then the stream.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::link::{Link, MAX_WRITE_BYTES, until_closed};
use super::{catch_up, member_stream};
use crate::clients::{Client, Handshake, Role, SyncRequest};
use crate::commands::Args;
use crate::executor::{Executor, FullSync};
use crate::group::Position;
use crate::memory::BufferBytes;
use crate::random_id::random_id;
use crate::replication::{Downstream, StreamPoint};
use crate::resp::{Parsed, RequestLimits, RequestParser};
use crate::server::buffers::Input;
use crate::server::hub::Hub;
use crate::server::transport::Transport;

/// How often to ask whether another snapshot is still under way.
const SNAPSHOT_POLL_PAUSE: Duration = Duration::from_millis(20);
/// A member may learn of a new primary a moment before that one does.
const ADMISSION_TIME: Duration = Duration::from_millis(500);
const ACK_LIMITS: RequestLimits = RequestLimits { args: 16, bulk_bytes: 1024 };

/// Takes over a connection whose last request was SYNC or PSYNC.
pub async fn feed(transport: &Transport, hub: &Hub, client: &Arc<Client>, handshake: &Handshake) {
    client.profile.lock().role = Role::Replica;
    let link = Link { transport, shared: &hub.shared };
    let feed = Feed { link, hub, client, handshake, acknowledged: Notify::new() };
    let outcome = tokio::select! {
        outcome = feed.send_all() => outcome,
        outcome = feed.hear_all() => outcome,
        () = until_closed(client) => Ok(()),
    };
    if let Some(group) = &hub.group {
        group.update(|node| node.note_replica_gone(client.id));
    }
    let remote = &client.endpoints.remote;
    match outcome {
        Ok(()) => tracing::info!("The link to the replica at {remote} has ended"),
        Err(error) => tracing::warn!("The link to the replica at {remote} has failed: {error}"),
    }
}

struct Feed<'a> {
    link: Link<'a>,
    hub: &'a Hub,
    client: &'a Arc<Client>,
    handshake: &'a Handshake,
    acknowledged: Notify,
}

impl Feed<'_> {
    async fn send_all(&self) -> io::Result<()> {
        let (wake, remote) = (Arc::new(Notify::new()), &self.client.endpoints.remote);
        if let Some(start) = self.add_replica(&wake).await? {
            tracing::info!("The replica at {remote} resumes at offset {}", start.offset);
            let id = if self.handshake.takes_new_id { &start.id } else { "" };
            self.link
                .write([format!("+CONTINUE {id}").trim_end(), "\r\n"].concat().as_bytes())
                .await?;
        } else if self.may_catch_up()
            && catch_up::send(self.hub, self.link, self.client.id, &self.handshake.streams).await?
        {
            tracing::info!("The replica at {remote} has been sent what it lacks from the log");
            self.with_downstream(|it| it.finish_transfer(self.client.id)).await;
        } else {
            tracing::info!("Sending a snapshot to the replica at {remote}");
            self.with_downstream(|it| it.syncs.count_full(self.handshake)).await;
            self.send_snapshot().await?;
            if self.handshake.is_snapshot_only {
                return Ok(());
            }
            self.with_downstream(|it| it.finish_transfer(self.client.id)).await;
            if self.handshake.takes_end_mark {
                // Redis sees the mark only if nothing follows it.
                self.acknowledged.notified().await;
            }
        }
        match self.hub.group.as_ref().filter(|_| self.handshake.ticket.is_some()) {
            Some(group) => {
                member_stream::send(self.hub, group, self.link, self.client.id, &wake).await
            }
            None => self.send_stream(&wake).await,
        }
    }

    async fn with_downstream<T>(&self, work: impl FnOnce(&mut Downstream) -> T) -> T {
        self.hub.with_executor(|executor| work(&mut executor.replication().downstream)).await
    }

    /// Where the replica's data stands, if it is from a group.
    fn position(&self) -> Option<Position> {
        match &self.handshake.request {
            Some(SyncRequest::Resume { id, offset }) => Position::in_stream(id, *offset),
            _ => None,
        }
    }

    fn may_catch_up(&self) -> bool {
        let member = self.handshake.ticket.zip(self.position());
        member.is_some_and(|(ticket, position)| ticket.group == position.group)
            && !self.handshake.streams.is_empty()
    }

    /// Gives the point that the replica resumes from, if it can.
    async fn add_replica(&self, wake: &Arc<Notify>) -> io::Result<Option<StreamPoint>> {
        let (theirs, deadline) = (self.position(), Instant::now() + ADMISSION_TIME);
        let adding = |downstream: &mut Downstream| {
            let member = self.hub.group.as_ref().zip(self.handshake.ticket);
            let is_admitted = member.is_none_or(|(group, ticket)| {
                group.update(|node| node.admit_replica(ticket, theirs, self.client.id))
            });
            is_admitted.then(|| downstream.add_replica(self.client, self.handshake, wake.clone()))
        };
        loop {
            match self.with_downstream(adding).await {
                Some(start) => return Ok(start),
                None if Instant::now() < deadline => sleep(Duration::from_millis(1)).await,
                None => return Err(io::Error::other("this server is not its primary")),
            }
        }
    }

    async fn send_stream(&self, wake: &Notify) -> io::Result<()> {
        let (mut bytes, mut buffered) = (Vec::new(), BufferBytes::default());
        loop {
            // Letting the clients that are ready go first makes one write carry all their units.
            tokio::task::yield_now().await;
            let taking = self.hub.with_executor(|executor| {
                let stream = &mut executor.replication().downstream;
                let is_kept = stream.take_stream(self.client.id, MAX_WRITE_BYTES, &mut bytes);
                is_kept.then(|| self.hub.shared.watermark.committed())
            });
            let Some(latest_commit) = taking.await else { return Ok(()) };
            buffered.set(bytes.capacity());
            if bytes.is_empty() {
                wake.notified().await;
            } else {
                self.link.until_released(latest_commit).await?;
                self.link.write(&bytes).await?;
            }
        }
    }

    async fn send_snapshot(&self) -> io::Result<()> {
        let link = self.link;
        let FullSync { start, commit, mut snapshot } =
            link.keep_alive(self.start_full_sync()).await??;
        // A member hides what is not confirmed, and must get it for that to happen.
        if self.handshake.ticket.is_none() {
            link.keep_alive(link.until_released(commit)).await??;
        }
        if self.handshake.request != Some(SyncRequest::Legacy) {
            link.write(format!("+FULLRESYNC {} {}\r\n", start.id, start.offset).as_bytes()).await?;
        }
        let end_mark = self.handshake.takes_end_mark.then(random_id);
        let header = match &end_mark {
            Some(mark) => format!("$EOF:{mark}\r\n"),
            None => format!("${}\r\n", link.keep_alive(snapshot.whole_len()).await??),
        };
        link.write(header.as_bytes()).await?;
        while let Some(part) = snapshot.next_part().await? {
            link.write(&part).await?;
        }
        link.write(end_mark.unwrap_or_default().as_bytes()).await
    }

    /// Waits until no other snapshot is under way.
    async fn start_full_sync(&self) -> io::Result<FullSync> {
        loop {
            let starting =
                |executor: &mut Executor| executor.start_full_sync(self.client.id, self.handshake);
            match self.hub.with_executor(starting).await? {
                Some(sync) => return Ok(sync),
                None => sleep(SNAPSHOT_POLL_PAUSE).await,
            }
        }
    }

    /// Reads acknowledgements until the replica hangs up.
    async fn hear_all(&self) -> io::Result<()> {
        let (mut parser, mut input) = (RequestParser::default(), Input::default());
        while self.link.read(&mut input).await? > 0 {
            let (mut used, mut args, mut acknowledged, mut synced) = (0, Vec::new(), None, None);
            let mut wants_events = None;
            while let Parsed::Request(len) | Parsed::Quoted(len, _) = parser
                .parse(&input.unread()[used..], ACK_LIMITS, &mut args)
                .map_err(io::Error::other)?
            {
                acknowledged = acknowledged.max(offset_after(Args(&args), 1, "ACK"));
                synced = synced.max(offset_after(Args(&args), 3, "FACK"));
                wants_events = Some(args.ends_with(&[b"EVENTS", b"1"]));
                used += len;
                args.clear();
            }
            input.consume(used);
            if acknowledged.is_some() {
                self.acknowledged.notify_one();
            }
            if let (Some(group), Some(ticket), Some(offset)) =
                (&self.hub.group, self.handshake.ticket, synced)
            {
                group.note_stored(ticket, offset);
            }
            let client = self.client.id;
            self.hub
                .with_executor(|executor| {
                    executor.hear_replica(client, acknowledged, synced);
                    wants_events.inspect(|&wants| executor.hear_wish_for_events(client, wants));
                })
                .await;
        }
        Ok(())
    }
}

/// The number after argument `at` of a REPLCONF, if that argument is `name`.
fn offset_after(request: Args<'_>, at: usize, name: &str) -> Option<u64> {
    let is_there = request.is(0, "REPLCONF") && request.is(at, name) && at + 1 < request.len();
    is_there.then(|| u64::try_from(request.int(at + 1).ok()?).ok()).flatten()
}
