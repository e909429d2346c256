//! Both ends of a member's catching up from its primary's log. `replication::catch_up` has the messages.
//!
//! A member whose log ends in a tail that the primary lacks must drop that first. It rebuilds its
//! data from its own files, and swaps that in as it would the data of a full sync.

use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;

use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::conversation::{Conversation, broken};
use super::link::Link;
use super::member_stream::{MAX_UNSYNCED_BYTES, until_synced};
use crate::commit::UnitEnd;
use crate::durability::history::{FollowedStream, StoredStream};
use crate::executor::{CatchUpGoal, CatchUpStep, Executor, rebuild_without_tail};
use crate::replication::{LinkError, LoggedUnit, Primary, StreamPoint, last_common_offset};
use crate::server::hub::Hub;

/// A member that is further behind than this many backlogs gets a full sync.
const MAX_LAG_IN_BACKLOGS: u64 = 16;
const CHUNK_BYTES: usize = 256 << 10;
/// How many chunks the thread that reads the log may be ahead of the socket.
const MAX_QUEUED_CHUNKS: usize = 4;

/// The primary's end. False means that nothing was sent, and the member needs a full sync.
pub async fn send(
    hub: &Hub,
    link: Link<'_>,
    client: u64,
    theirs: &[FollowedStream],
) -> io::Result<bool> {
    let starting = hub.with_executor(|executor| executor.start_catch_up(client));
    let Some(goal) = starting.await else { return Ok(false) };
    let StreamPoint { id, offset, db } = goal.end.clone();
    let stored = match link.keep_alive(find_units(hub, goal, theirs.into())).await? {
        Ok(Some(stored)) => stored,
        Ok(None) => {
            tracing::info!("A member is too far back to catch up from this one's log");
            return Ok(false);
        }
        Err(error) => {
            tracing::warn!("A member cannot catch up from this one's log: {error}");
            return Ok(false);
        }
    };
    // Whatever replaces this server's data drops its replicas, so the files are of the right data.
    let accepting = |executor: &mut Executor| {
        let downstream = &mut executor.replication().downstream;
        downstream.syncs.partial += 1;
        downstream.has_replica(client)
    };
    if !hub.with_executor(accepting).await {
        return Err(io::Error::other("this server is no longer its primary"));
    }
    link.write(format!("+CATCHUP {id} {}\r\n", stored.from).as_bytes()).await?;
    let (sender, mut chunks) = mpsc::channel(MAX_QUEUED_CHUNKS);
    let reading = spawn_blocking(move || read_units(&stored, UnitEnd { offset, db }, &sender));
    while let Some(chunk) = chunks.recv().await {
        link.write(&chunk).await?;
    }
    reading.await?.map(|()| true)
}

/// Finds the units in this server's log that the member lacks.
async fn find_units(
    hub: &Hub,
    goal: CatchUpGoal,
    theirs: Vec<FollowedStream>,
) -> io::Result<Option<StoredStream>> {
    let (dir, backlog) = {
        let config = hub.shared.config.read();
        (config.dir.clone(), config.backlog_size() as u64)
    };
    let their_end = theirs.last().map_or(0, |(_, until)| *until);
    let lag_floor = goal.end.offset.saturating_sub(backlog.saturating_mul(MAX_LAG_IN_BACKLOGS));
    // The member holds as much in memory as it drops, so its tail may be one backlog long.
    let floor = lag_floor.max(their_end.saturating_sub(backlog));
    if their_end < floor {
        return Ok(None);
    }
    let common = move |logged: &[FollowedStream]| {
        last_common_offset(logged, &theirs).max(last_common_offset(&goal.streams, &theirs))
    };
    spawn_blocking(move || StoredStream::reaching_back(&dir, goal.log_end, floor, common)).await?
}

/// It blocks. The last unit is sent only if all before it have been.
fn read_units(stored: &StoredStream, goal: UnitEnd, out: &mpsc::Sender<Vec<u8>>) -> io::Result<()> {
    let mut chunk = Vec::new();
    stored.read(|end, effects| {
        if end.offset > goal.offset {
            return ControlFlow::Break(());
        }
        LoggedUnit { end, effects }.write(&mut chunk);
        if chunk.len() >= CHUNK_BYTES && out.blocking_send(std::mem::take(&mut chunk)).is_err() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    })?;
    LoggedUnit { end: goal, effects: &[] }.write(&mut chunk);
    out.blocking_send(chunk).map_err(io::Error::other)
}

/// The member's end. `from` is the last offset that it has in common with the primary's stream `id`.
/// Gives the database that the stream goes on in.
pub async fn receive(
    hub: &Hub,
    primary: &Primary,
    link: &mut Conversation<'_>,
    id: String,
    from: u64,
) -> Result<usize, LinkError> {
    let (own_end, commit) = hub.with_executor(|executor| executor.applied_so_far(primary)).await?;
    if from > own_end {
        return Err(broken("it would skip a part of the stream"));
    } else if from < own_end {
        // The data of an earlier full sync may still be on its way to the folder.
        link.wait_for(until_synced(hub, commit)).await??;
        drop_tail(hub, primary, link, &id, from..own_end).await?;
    }
    hub.with_executor(|executor| executor.replication().note_catching_up(primary, &id)).await?;
    apply_units(hub, primary, link).await?;
    let resuming = |executor: &mut Executor| {
        let replication = executor.replication();
        replication.note_resumed(primary, id).map(|()| replication.downstream.stream_end())
    };
    let end = hub.with_executor(resuming).await?;
    tracing::info!("Resumed from the primary at {primary}, from its log, at offset {from}");
    Ok(end.db)
}

async fn apply_units(
    hub: &Hub,
    primary: &Primary,
    link: &mut Conversation<'_>,
) -> Result<(), LinkError> {
    let mut unsynced = 0;
    loop {
        let mut input = link.input.unread();
        let applying = |executor: &mut Executor| executor.apply_logged_units(primary, &mut input);
        let step = hub.with_executor(applying).await?;
        let len = link.input.unread().len() - input.len();
        link.input.consume(len);
        unsynced += len as u64;
        if unsynced > MAX_UNSYNCED_BYTES {
            link.wait_for(until_synced(hub, hub.shared.watermark.committed())).await??;
            unsynced = 0;
        }
        match step {
            CatchUpStep::NeedsInput => link.read().await?,
            CatchUpStep::OutOfTime => tokio::task::yield_now().await,
            CatchUpStep::Complete => return Ok(()),
        }
    }
}

/// Puts the primary's units in the place of `tail`, in one step.
async fn drop_tail(
    hub: &Hub,
    primary: &Primary,
    link: &mut Conversation<'_>,
    id: &str,
    tail: std::ops::Range<u64>,
) -> Result<(), LinkError> {
    let group = hub.group.as_ref().ok_or_else(|| broken("this server is not in a group"))?;
    let needed = group.inspect(|node| node.replacement_must_reach(tail.end));
    let (units, UnitEnd { offset, db }) = receive_until(link, needed).await?;
    let log_end = hub.with_executor(Executor::synced_log_end).await;
    let (config, from) = (hub.shared.config.read().clone(), tail.start);
    let waiting = Arc::new(());
    let waiter = Arc::downgrade(&waiting);
    let mut rebuilding = spawn_blocking(move || {
        let log_end = log_end.ok_or_else(|| io::Error::other("the log has failed"))?;
        let own = StoredStream::reaching_back(&config.dir, log_end, from, |_| Some(from))?;
        let own = own.ok_or_else(|| io::Error::other("the log does not reach back that far"))?;
        rebuild_without_tail(config, &own, &units, &|| waiter.strong_count() > 0)
    });
    // With much data, the primary may give up on the link meanwhile. The result is still good.
    let rebuilt = match link.wait_for(&mut rebuilding).await {
        Ok(rebuilt) => rebuilt,
        Err(_) => rebuilding.await,
    };
    let start = StreamPoint { id: id.into(), offset, db };
    hub.with_executor(|executor| match rebuilt.map_err(io::Error::from).flatten() {
        Ok((tx, rest)) => {
            let streams = executor.replication().downstream.followed_streams();
            executor.adopt_snapshot(primary, start, tx, &rest)?;
            executor.replication().note_tail_dropped(streams, from);
            Ok(())
        }
        Err(error) => {
            executor.replication().ask_for_full_sync(primary)?;
            Err(broken(format!("a full sync must replace the data after offset {from}: {error}")))
        }
    })
    .await?;
    tracing::warn!(
        "Dropped the last {} bytes of the stream, which the group went on without. \
         The history keeps their writes",
        tail.end - from
    );
    Ok(())
}

/// Takes units off the link up to the one that reaches `offset`, or all that there are. Gives them
/// and where they end.
async fn receive_until(
    link: &mut Conversation<'_>,
    offset: u64,
) -> Result<(Vec<u8>, UnitEnd), LinkError> {
    let mut units = Vec::new();
    loop {
        let (unread, mut rest) = (link.input.unread(), link.input.unread());
        let Some(unit) = LoggedUnit::take(&mut rest)? else {
            link.read().await?;
            continue;
        };
        let (end, len) = (unit.end, unread.len() - rest.len());
        // The last one stays in the input, to end the catching up.
        if unit.is_last() {
            return Ok((units, end));
        }
        units.extend_from_slice(&unread[..len]);
        link.input.consume(len);
        if end.offset >= offset {
            return Ok((units, end));
        }
    }
}
