//! Carries out what a failover group asks of this server.

use std::sync::Arc;

use super::engine::Executor;
use super::log_failure::settle_log;
use super::member_data::resume_stream;
use crate::commit::StreamPosition;
use crate::group::{Access, Group, Role, Settings, member_id};

/// Makes this server a member. Call it once the data is loaded, with the position in its log.
pub fn join_group(executor: &mut Executor, stored: Option<StreamPosition>) -> Result<(), String> {
    let is_intact = resume_stream(&mut executor.state, stored);
    let state = &mut executor.state;
    let id = member_id(&state.config.dir, is_intact);
    let id = id.map_err(|error| {
        format!("{}: cannot store the member's id: {error}", state.config.dir.display())
    })?;
    let group = Group::new(id, Settings::of(&state.config), state.shared.watermark.clone());
    state.replication.join(Arc::new(group), &state.config);
    state.share_stream_position();
    // After a crash the member keeps its id only if the log has a stream position, so sync that
    // now.
    settle_log(executor);
    do_duty(executor);
    Ok(())
}

pub fn do_duty(executor: &mut Executor) {
    let Some(membership) = &executor.state.replication.membership else { return };
    let group = membership.group.clone();
    let duty = group.duty().borrow().clone();
    if duty.role != membership.role {
        if matches!(membership.role, Role::Primary { .. }) {
            step_down(executor, &group);
        }
        let state = &mut executor.state;
        state.replication.take_role_in_group(&duty.role, &state.config);
        state.share_stream_position();
        if let Role::Primary { epoch, .. } = duty.role {
            group.update(|node| node.note_executor_leads(Some(epoch)));
        }
    }
    let state = &mut executor.state;
    // Taking up the role may have changed the duty. If it is for yet another role, this is called again.
    let latest = group.duty().borrow().clone();
    let access = if latest.role == duty.role { latest.access } else { Access::WritesHeld };
    let holds_writes = access == Access::WritesHeld;
    state.replication.set_access(access);
    state.replication.announce_stream_id(&state.config);
    let fault = state.durability.check_writable(&state.config).err();
    let fault = fault.map(|refusal| String::from_utf8_lossy(refusal.text()).into());
    let unsaved = state.durability.is_replacing_data().then(|| "its data is not saved yet".into());
    let fault = fault.or(unsaved);
    group.update(|node| node.note_executor(holds_writes, fault));
}

/// Closes the clients and discards the replies that still wait, so that nothing is acknowledged
/// after this server has stopped being the primary.
fn step_down(executor: &mut Executor, group: &Group) {
    executor.state.shared.clients.close_for_shutdown();
    settle_log(executor);
    let state = &mut executor.state;
    state.shared.watermark.discard_waiting_output();
    state.share_stream_position();
    group.update(|node| node.note_executor_leads(None));
}
