//! Tells a failover group where this member's data stands, after it was loaded or replaced.

use super::state::State;
use crate::commit::StreamPosition;
use crate::durability::history::StoredStream;
use crate::group::{Access, Position, stream_id};
use crate::replication::StreamPoint;

/// Goes on from `stored`. False means that this is no member's position, and a new stream starts.
pub fn resume_stream(state: &mut State, stored: Option<StreamPosition>) -> bool {
    let stored = stored.filter(|it| Position::in_stream(&it.id, it.offset).is_some());
    let start = match stored {
        Some(StreamPosition { id, offset, db, .. }) => {
            StreamPoint { id: String::from_utf8_lossy(&id).into(), offset, db }
        }
        None => {
            let catalog = &state.data.catalog;
            let has_data = state.data.key_count() > 0 || catalog.libraries().len() > 0;
            StreamPoint { id: stream_id(0, 0), offset: has_data.into(), db: 0 }
        }
    };
    state.replication.restart_stream(start);
    if let Some(log_end) = stored.and(state.durability.log_end()) {
        match StoredStream::followed_since_snapshot(&state.config.dir, log_end) {
            Ok(streams) => state.replication.downstream.remember_streams(streams),
            Err(error) => tracing::warn!("Cannot read earlier stream ids from the log: {error}"),
        }
    }
    stored.is_some()
}

/// The log has failed, and the data was loaded again up to `stored`. The other members may hold
/// what was taken back, so this one must not go on as the primary of the same epoch.
pub fn note_reloaded(state: &mut State, stored: Option<StreamPosition>) {
    if state.replication.group().is_none() {
        return;
    }
    resume_stream(state, stored);
    note_data_replaced(state);
    state.replication.set_access(Access::WritesHeld);
    state.replication.attention.notify_one();
}

/// Call it when all the data has been replaced, before any unit runs.
pub fn note_data_replaced(state: &mut State) {
    let Some(group) = state.replication.group() else { return };
    let watermark = &state.shared.watermark;
    watermark.discard_waiting_output();
    let position = state.replication.group_position();
    group.update(|node| node.note_data_replaced(position, watermark.committed()));
}
