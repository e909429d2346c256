//! The replication stream between two members of a group.
//!
//! It differs from Redis's in three ways. The primary sends a unit before its own log has synced it,
//! so that the syncs overlap. The replica acknowledges each sync without being asked, and goes on
//! applying meanwhile. And the primary says how far the stream is confirmed.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::conversation::Conversation;
use super::link::{Link, MAX_WRITE_BYTES};
use crate::commit::{CommitNumber, LogRange};
use crate::durability::foreign::Splitter;
use crate::group::{Group, confirmation};
use crate::memory::BufferBytes;
use crate::replication::{LinkError, Primary};
use crate::resp::write_request;
use crate::server::hub::Hub;

/// A confirmation is sent with the next units. If none come this soon, it is sent alone.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// While it does not come, the pause doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(16);
/// Each side says something this often, even with nothing new.
const KEEP_ALIVE_PERIOD: Duration = Duration::from_millis(500);
/// With this much applied and not synced, the replica waits for its log.
pub const MAX_UNSYNCED_BYTES: u64 = 8 << 20;
const MAX_UNSYNCED_BATCHES: usize = 4096;

/// Returns when the replica has been dropped.
pub async fn send(
    hub: &Hub,
    group: &Group,
    link: Link<'_>,
    client: u64,
    wake: &Notify,
) -> io::Result<()> {
    let (mut bytes, mut buffered) = (Vec::new(), BufferBytes::default());
    let (mut confirmations, mut pause, mut is_overdue) =
        (Confirmations::default(), SHORTEST_PAUSE, true);
    loop {
        // Letting the clients that are ready go first makes one write carry all their units.
        tokio::task::yield_now().await;
        let taking = hub.with_executor(|executor| {
            let stream = &mut executor.replication().downstream;
            stream
                .take_stream(client, MAX_WRITE_BYTES, &mut bytes)
                .then(|| stream.taken_in_full(client))
        });
        let Some(end) = taking.await else { return Ok(()) };
        buffered.set(bytes.capacity());
        pause = if bytes.is_empty() { LONGEST_PAUSE.min(pause * 2) } else { SHORTEST_PAUSE };
        // Short of the end, the bytes may stop in the middle of a unit.
        if end.is_some() && (confirmations.advance(hub, group) || is_overdue) {
            bytes.extend(confirmation(confirmations.latest).bytes());
        }
        link.write(&bytes).await?;
        if end.is_some() {
            let longest = if confirmations.latest >= end { KEEP_ALIVE_PERIOD } else { pause };
            is_overdue =
                timeout(longest, wake.notified()).await.is_err() && longest >= LONGEST_PAUSE;
        }
    }
}

/// How far every in-sync member, this one included, has stored the stream.
#[derive(Default)]
struct Confirmations {
    latest: Option<u64>,
    /// An offset that the others have stored, and the commit that the local log must reach for it.
    next: Option<(u64, CommitNumber)>,
}

impl Confirmations {
    fn advance(&mut self, hub: &Hub, group: &Group) -> bool {
        let (before, synced) = (self.latest, hub.shared.watermark.synced());
        let newest = group.inspect(|node| node.confirmed());
        let stored =
            [self.next, newest].into_iter().flatten().filter(|(_, commit)| *commit <= synced);
        self.latest = before.max(stored.map(|(offset, _)| offset).max());
        self.next = self.next.filter(|(_, commit)| *commit > synced).or(newest);
        self.latest != before
    }
}

/// The batches that are applied and not acknowledged: each one's last offset and commit.
#[derive(Default)]
struct Unsynced {
    batches: Mutex<VecDeque<(u64, CommitNumber)>>,
    has_grown: Notify,
}

/// `when_stored` is called once the data that the link started with is on disk.
pub async fn receive(
    hub: &Hub,
    group: &Group,
    primary: &Primary,
    link: &mut Conversation<'_>,
    splitter: Splitter,
    when_stored: impl FnOnce(),
) -> Result<Infallible, LinkError> {
    let (offset, commit) = hub.with_executor(|executor| executor.applied_so_far(primary)).await?;
    link.wait_for(until_synced(hub, commit)).await??;
    when_stored();
    let (unsynced, writer) = (Unsynced::default(), link.link);
    tokio::select! {
        outcome = apply(hub, group, primary, link, splitter, &unsynced) => outcome,
        outcome = acknowledge(hub, writer, offset, &unsynced) => outcome,
    }
}

async fn apply(
    hub: &Hub,
    group: &Group,
    primary: &Primary,
    link: &mut Conversation<'_>,
    mut splitter: Splitter,
    unsynced: &Unsynced,
) -> Result<Infallible, LinkError> {
    let mut last_offset = None;
    loop {
        let input = link.input.unread();
        let applying = hub.with_executor(|executor| {
            let applied = executor.apply_stream(primary, &mut splitter, input)?;
            Ok::<_, LinkError>((applied, executor.applied_so_far(primary)?))
        });
        let (applied, (offset, commit)) = applying.await?;
        link.input.consume(applied.len);
        applied.confirmed.inspect(|offset| group.note_confirmed(*offset));
        if last_offset.replace(offset) != Some(offset) && unsynced.add(offset, commit) {
            link.wait_for(until_synced(hub, commit)).await??;
        }
        if applied.has_more {
            tokio::task::yield_now().await;
        } else {
            // No limit on a unit's size applies, since the primary has accepted it.
            link.read().await?;
        }
    }
}

impl Unsynced {
    /// True means that there are too many.
    fn add(&self, offset: u64, commit: CommitNumber) -> bool {
        let mut batches = self.batches.lock();
        batches.push_back((offset, commit));
        self.has_grown.notify_one();
        offset - batches[0].0 > MAX_UNSYNCED_BYTES || batches.len() > MAX_UNSYNCED_BATCHES
    }
}

async fn acknowledge(
    hub: &Hub,
    link: Link<'_>,
    mut offset: u64,
    unsynced: &Unsynced,
) -> Result<Infallible, LinkError> {
    let mut request = Vec::new();
    loop {
        let number = offset.to_string();
        request.clear();
        write_request(&mut request, &["REPLCONF", "ACK", &number, "FACK", &number]);
        if link.write(&request).await.is_err() {
            // The last units of a dead primary are still worth applying. Reading ends the link.
            return std::future::pending().await;
        }
        let oldest = || unsynced.batches.lock().front().copied();
        while oldest().is_none()
            && timeout(KEEP_ALIVE_PERIOD, unsynced.has_grown.notified()).await.is_ok()
        {}
        let Some((_, commit)) = oldest() else { continue };
        until_synced(hub, commit).await?;
        // A commit that is lost counts as synced afterwards, so each is asked about by itself.
        let is_synced =
            |batch: &mut (u64, _)| hub.shared.watermark.is_past(LogRange::synced_here(batch.1));
        while let Some((end, _)) = unsynced.batches.lock().pop_front_if(is_synced) {
            offset = end;
        }
    }
}

pub async fn until_synced(hub: &Hub, commit: CommitNumber) -> Result<(), LinkError> {
    let synced = hub.shared.watermark.wait_for(LogRange::synced_here(commit)).await;
    synced.map_err(|_| LinkError::Broken("writes that could not be stored were taken back".into()))
}
