//! When to change the record. No choice here can break the promise, since `protocol` refuses
//! whatever is unsafe; a poor one only delays writes.

use std::collections::BTreeMap;

use super::duty::{etcd_fault, faults, why_writes_are_refused};
use super::entry::{Address, Entry};
use super::etcd::Request;
use super::leadership::{Cause, Handover, MAX_MEMBERS};
use super::node::Node;
use super::position::random_number;
use super::protocol::{MemberId, Millis, Record};

/// Well below the length of a lease, which a read may have to renew.
const READ_PERIOD: Millis = 200;
const QUICK_READ_PERIOD: Millis = 4;
const PAUSE: Millis = 25;
/// A member is waited for, so that it can join, once it is this close.
const JOINING_LAG_BYTES: u64 = 1 << 20;
/// Time for the last replies to leave before the clients are closed.
const REPLY_TIME: Millis = 3;
/// A member that is neither in sync nor heard for this long is no longer listed.
const FORGET_AFTER: Millis = 600_000;

/// How long the etcd thread may sleep before it asks again.
pub(super) fn pause(node: &Node) -> Millis {
    if node.is_failing_over() { 1 } else { PAUSE.min(read_period(node)) }
}

fn read_period(node: &Node) -> Millis {
    if node.now < node.etcd.polls_quickly_until { QUICK_READ_PERIOD } else { READ_PERIOD }
}

pub(super) fn next_request(node: &mut Node) -> Option<Request> {
    let is_refusing = why_writes_are_refused(node, &faults(node)).is_some();
    let is_etcd_unusable =
        node.etcd.error.is_some() || node.etcd.has_lost_record && !may_restore_record(node);
    if let Some(leadership) = &mut node.leadership {
        leadership.is_refusing = is_refusing;
        // Resigning now would leave the group with no primary.
        if is_etcd_unusable && leadership.handover.take().is_some() {
            tracing::warn!("The handover is called off, since etcd cannot be used");
        }
    }
    let revision = node.etcd.revision.filter(|_| node.etcd.error.is_none());
    let swap = revision.and_then(|revision| Some(Request::Swap { revision, entry: change(node)? }));
    let request = swap.or((node.now >= node.etcd.read_due).then_some(Request::Read))?;
    node.etcd.read_due = node.now + read_period(node);
    Some(request)
}

fn change(node: &mut Node) -> Option<Entry> {
    let mut members = members(node);
    let record = if node.is_forcing {
        if node.etcd.has_other_group {
            // The record that it remembers is gone. It reads the new one, and then replaces that.
            node.entry = None;
            node.refresh();
            return None;
        }
        tracing::warn!("Restarting the group by force, from this member's data");
        node.member.propose_force(node.data.epoch)
    } else if node.etcd.has_lost_record {
        let handover = node.unanswered_handover.take().filter(|_| !node.etcd.has_other_group);
        handover.or(node.member.next_record().filter(|_| may_restore_record(node)))?
    } else if node.entry.is_none() {
        tracing::info!("Founding the group {}", node.settings.name);
        node.member.propose_founding()
    } else if node.leadership.is_some() {
        let is_listing_stale = node.entry.as_ref().is_some_and(|entry| entry.members != members);
        as_primary(node).or_else(|| node.member.next_record().filter(|_| is_listing_stale))?
    } else {
        take_over(node)?
    };
    // The new primary announces its own address from here on.
    members.insert(node.member.id, node.settings.address.clone());
    let own_group = Some(node.data.group).filter(|group| *group != 0 && node.is_forcing);
    let group = node.entry.as_ref().map(|entry| entry.group).or(own_group);
    Some(Entry { group: group.unwrap_or_else(random_number), record, members })
}

/// With a lease from every in-sync member, it knows without etcd that it is still the primary.
fn may_restore_record(node: &Node) -> bool {
    node.member.lease_from_members() > node.now && !node.etcd.has_other_group
}

/// The addresses that the record should list.
fn members(node: &Node) -> BTreeMap<MemberId, Address> {
    let mut members = node.entry.as_ref().map(|entry| entry.members.clone()).unwrap_or_default();
    let (Some(leadership), Some(record)) = (&node.leadership, node.member.record()) else {
        return members;
    };
    let peers = leadership.peers.iter().map(|(id, peer)| (*id, peer.report.address.clone()));
    let present: BTreeMap<_, _> =
        peers.chain([(node.member.id, node.settings.address.clone())]).collect();
    let keeps_absent =
        node.running_time - leadership.started_at < FORGET_AFTER && members.len() < MAX_MEMBERS;
    members.retain(|id, address| {
        let is_replaced = present.values().any(|other| other.is_same_server(address));
        record.in_sync.contains(id) || keeps_absent && !is_replaced
    });
    members.extend(present);
    members
}

fn take_over(node: &mut Node) -> Option<Record> {
    let (entry, timeout) = (node.entry.as_ref()?, node.settings.timeout);
    let is_only_candidate = entry.record.in_sync.len() == 1;
    let was_primary = entry.record.primary == node.member.id;
    let is_willing = (node.settings.priority > 0 || was_primary) && node.storage_fault().is_none();
    // Two members that reach etcd but not each other would otherwise take turns every second.
    let mut delay =
        (timeout << node.failed_terms.min(4)) + Millis::from(node.settings.priority.min(200));
    if was_primary {
        // It has restarted, and the others may have more of its stream than its own log.
        delay += timeout / 2;
    }
    let reaches_another_member =
        node.primary.reached_other_at.is_some_and(|at| node.running_time - at < timeout);
    if !reaches_another_member && entry.members.len() > 2 && node.settings.copies > 1 {
        // It may be the one that is cut off, and the primary should get to drop it first.
        delay += 2 * timeout;
    }
    let is_due = is_only_candidate || is_willing && node.silence() > delay;
    let record = node.member.propose_takeover().filter(|_| is_due && !node.is_leaving)?;
    tracing::warn!("Taking over, after {} ms without a primary", node.silence());
    Some(record)
}

fn as_primary(node: &mut Node) -> Option<Record> {
    let (now, running_time, faults) = (node.now, node.running_time, faults(node));
    let is_awaited: Vec<_> = node.member.awaited().collect();
    let peers = &mut node.leadership.as_mut()?.peers;
    peers.retain(|id, peer| running_time - peer.heard_at < FORGET_AFTER || is_awaited.contains(id));
    if !node.is_acting_primary() {
        return None;
    }
    consider_handover(node);
    let may_restore = may_restore_record(node);
    if let Some(record) = hand_over(node) {
        node.resign();
        node.unanswered_handover = may_restore.then(|| record.clone());
        return Some(record);
    }
    let is_refusing = why_writes_are_refused(node, &faults).is_some();
    for &(member, fault) in &faults {
        if (!is_refusing || node.member.joining() == Some(member))
            && let Some(record) = node.member.propose_eviction(member)
        {
            let name = node.entry.as_ref()?.name_of(member);
            tracing::warn!("Dropping {name} from the in-sync members: it {}", fault.text());
            return Some(record);
        }
    }
    if let Some(record) = add_member(node) {
        return Some(record);
    }
    if is_refusing && node.member.is_serving(now) && node.member.lease_until(now) <= now {
        return node.member.propose_leases_from_etcd();
    } else if is_refusing || !faults.is_empty() || node.member.lease_from_members() <= now {
        return None;
    }
    node.failed_terms = 0;
    node.member.propose_leases_from_members(now)
}

fn add_member(node: &mut Node) -> Option<Record> {
    let leadership = node.leadership.as_ref()?;
    for (&id, peer) in &leadership.peers {
        let is_close =
            node.member.stored_by(id).is_some_and(|it| node.data.offset - it <= JOINING_LAG_BYTES);
        let is_healthy = leadership.fault(id, node.settings.timeout, node.running_time).is_none();
        let is_heard = node.running_time - peer.heard_at < node.settings.timeout / 2;
        if peer.is_following && is_close && is_healthy && is_heard {
            node.member.await_member(id);
        }
    }
    let record = node.member.propose_join(node.now)?;
    let address = leadership.peers.get(&node.member.joining()?).map(|peer| &peer.report.address);
    tracing::info!("Adding {} to the in-sync members", address.cloned().unwrap_or_default());
    Some(record)
}

/// The in-sync members that could be made the primary now, the best first.
pub(super) fn successors(node: &Node) -> Vec<(MemberId, &Address)> {
    let (Some(leadership), Some(record)) = (&node.leadership, node.member.record()) else {
        return Vec::new();
    };
    let timeout = node.settings.timeout;
    let mut peers: Vec<_> = leadership.peers.iter().collect();
    peers.retain(|(id, peer)| {
        let is_eligible = peer.is_following && peer.report.can_store && peer.report.priority > 0;
        let is_healthy = leadership.fault(**id, timeout, node.running_time).is_none();
        record.in_sync.contains(id)
            && is_eligible
            && is_healthy
            && node.running_time - peer.heard_at < timeout
    });
    peers.sort_by_key(|(_, peer)| peer.report.priority);
    peers.into_iter().map(|(id, peer)| (*id, &peer.report.address)).collect()
}

/// Starts a handover if this member is stopping or cannot store writes, or if the group is empty and
/// another member brings data.
fn consider_handover(node: &mut Node) -> Option<()> {
    let leadership = node.leadership.as_ref().filter(|it| it.handover.is_none())?;
    let handover = if node.is_leaving || node.storage_fault().is_some() {
        let (to, _) = *successors(node).first().filter(|_| etcd_fault(node).is_none())?;
        tracing::warn!(
            "Stepping down: {}",
            node.storage_fault().unwrap_or("the server is stopping")
        );
        Handover::new(to, Cause::SteppingDown, Some(node.running_time + node.settings.timeout / 2))
    } else {
        let mut peers = leadership.peers.iter().filter(|_| node.data.offset == 0);
        let is_heard = |at: Millis| node.running_time - at < node.settings.timeout / 2;
        let (to, _) = peers.find(|(_, it)| it.report.brings_data && is_heard(it.heard_at))?;
        Handover::new(*to, Cause::SuccessorBringsData, None)
    };
    node.leadership.as_mut()?.handover = Some(handover);
    None
}

/// Gives the record that ends the handover, once that is due.
fn hand_over(node: &mut Node) -> Option<Record> {
    let (end, now, running_time) = (node.data.offset, node.now, node.running_time);
    let is_eligible = |to| successors(node).iter().any(|(id, _)| *id == to);
    let &Handover { to, cause, deadline, .. } = node.leadership.as_ref()?.handover.as_ref()?;
    let is_late = deadline.is_some_and(|deadline| running_time > deadline);
    let is_called_off = match cause {
        Cause::Planned => is_late || !is_eligible(to) || node.leadership.as_ref()?.is_refusing,
        Cause::SteppingDown => !is_eligible(to),
        Cause::SuccessorIsAhead => !node.member.record()?.in_sync.contains(&to),
        Cause::SuccessorBringsData => end > 0,
    };
    let is_drained = node.executor.holds_writes
        && (cause == Cause::SuccessorBringsData
            || node.executor.has_stored_all && node.member.confirm(end) == Some(end));
    // Without the members' leases, it could not name its successor if etcd has just lost the record.
    let is_drained = is_drained && (cause != Cause::Planned || may_restore_record(node));
    let slot = &mut node.leadership.as_mut()?.handover;
    if is_called_off {
        tracing::warn!("The handover to {} is called off", node.entry.as_ref()?.name_of(to));
        *slot = None;
        return None;
    }
    let drained_at = &mut slot.as_mut()?.drained_at;
    *drained_at = is_drained.then(|| drained_at.unwrap_or(running_time));
    let is_due = drained_at.is_some_and(|at| running_time - at >= REPLY_TIME);
    match cause {
        Cause::SuccessorBringsData if is_due => node.member.propose_new_founder(to, now),
        Cause::SuccessorIsAhead => node.member.propose_handover(to, false, now),
        Cause::Planned | Cause::SteppingDown if is_due || is_late => {
            node.member.propose_handover(to, cause == Cause::SteppingDown, now)
        }
        _ => None,
    }
}
