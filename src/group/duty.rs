//! [`Duty`]: the role that this member should have and what its clients may do, derived from the
//! [`Node`]. The executor brings the server into that state.

use super::entry::Address;
use super::leadership::{Fault, Leadership};
use super::messages::Ticket;
use super::node::Node;
use super::position::GroupId;
use super::protocol::{MemberId, Millis};
use crate::commit::Gate;

#[derive(Clone, Debug, PartialEq)]
pub struct Duty {
    pub role: Role,
    pub access: Access,
    /// The primary that clients should be sent to, if this member is in touch with one.
    pub advertised: Option<Address>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Role {
    /// It neither takes writes nor follows anyone.
    #[default]
    Waiting,
    Primary {
        group: GroupId,
        epoch: u64,
    },
    Replica {
        ticket: Ticket,
        primary: Address,
    },
}

/// What clients may do. A text is the reason.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Access {
    /// All that the role allows.
    #[default]
    Open,
    /// Writes wait without running, for a moment.
    WritesHeld,
    ReadOnly(String),
    /// The data may be stale, or holds a write that may yet be dropped.
    Closed(String),
}

impl Access {
    pub fn refusal(&self) -> Option<&str> {
        match self {
            Self::Open | Self::WritesHeld => None,
            Self::ReadOnly(reason) | Self::Closed(reason) => Some(reason),
        }
    }
}

pub(super) fn duty(node: &Node) -> Duty {
    if let (Some(leadership), Some(entry)) = (&node.leadership, &node.entry) {
        let role = Role::Primary { group: entry.group, epoch: entry.record.epoch };
        let access = primary_access(node, leadership);
        let may_be_deposed = access.refusal().is_some() && lacks_lease(node);
        let is_advertised = node.is_acting_primary() && !may_be_deposed;
        return Duty {
            role,
            access,
            advertised: is_advertised.then(|| node.settings.address.clone()),
        };
    }
    let heard = node.primary_to_hear();
    let advertised = heard.clone().filter(|_| node.hears_primary()).map(|(_, address)| address);
    let role = match heard.filter(|_| !node.has_foreign_data() && !node.is_forcing) {
        Some((ticket, primary)) => Role::Replica { ticket, primary },
        None => Role::Waiting,
    };
    let not_following = why_not_following(node);
    let is_overdue = node.running_time - node.marks.waiting_since > 2 * node.settings.timeout;
    let is_between_primaries =
        node.marks.confirmed().is_some() && node.silence() <= node.settings.timeout;
    let access = match not_following {
        Some(reason) if node.marks.has_unconfirmed() && !is_between_primaries => {
            Access::Closed(reason)
        }
        _ if node.marks.has_unconfirmed() && is_overdue => {
            Access::Closed("the primary has not confirmed this replica's data".into())
        }
        Some(reason) if role == Role::Waiting && !is_between_primaries => Access::ReadOnly(reason),
        _ => Access::Open,
    };
    Duty { role, access, advertised }
}

pub(super) fn gate(node: &Node, duty: &Duty) -> Gate {
    let is_deposed = node.executor.leads.is_some() && !node.is_acting_primary();
    let lease_until = match node.executor.leads {
        None => Millis::MAX,
        Some(_) if is_deposed => 0,
        Some(_) => node.member.lease_until(node.now),
    };
    let is_shut = is_deposed || matches!(duty.access, Access::Closed(_));
    Gate { confirmed: node.marks.confirmed_commit(), lease_until, is_shut }
}

/// Why a member that is not the primary is not following one.
pub(super) fn why_not_following(node: &Node) -> Option<String> {
    let name = &node.settings.name;
    let etcd = node.etcd.error.as_ref().map(|error| format!("etcd cannot be used: {error}"));
    if node.has_foreign_data() {
        return Some(format!(
            "this server holds data that is not from the group {name}; `tidelock group join` gives it up"
        ));
    } else if node.hears_primary() && node.primary_to_hear().is_some() {
        return None;
    } else if node.has_refused_record() {
        return Some(format!(
            "etcd's record of the group {name} is older than this member knows it; run `tidelock group force` on the member with the latest data, or `tidelock group join` to give up this one's"
        ));
    } else if node.etcd.has_lost_record {
        return Some(format!(
            "etcd has lost the record of the group {name}; run `tidelock group force` on the member with the latest data"
        ));
    }
    let Some(entry) = &node.entry else {
        return etcd.or_else(|| Some("the group's record has not been read yet".into()));
    };
    let remedy = etcd.unwrap_or_else(|| match node.is_in_sync() {
        true => "a new one is being chosen".into(),
        false => {
            let names: Vec<_> = entry.record.in_sync.iter().map(|id| entry.name_of(*id)).collect();
            format!(
                "only {} may take over, unless `tidelock group force` is run",
                names.join(" or ")
            )
        }
    });
    Some(format!("the group {name} has no primary that this member can reach, and {remedy}"))
}

fn primary_access(node: &Node, leadership: &Leadership) -> Access {
    let faults = faults(node);
    let is_only_leaving = !faults.is_empty() && faults.iter().all(|it| it.1 == Fault::Leaving);
    let is_unconfirmed = node.marks.has_unconfirmed();
    match why_writes_are_refused(node, &faults) {
        _ if leadership.handover.is_some() => Access::WritesHeld,
        Some(_) if is_unconfirmed && is_only_leaving => Access::WritesHeld,
        Some(reason) if is_unconfirmed => {
            Access::Closed(format!("{reason}, and the last writes are not confirmed"))
        }
        Some(reason) if lacks_lease(node) => Access::Closed(reason),
        Some(reason) => Access::ReadOnly(reason),
        None if node.member.is_serving(node.now)
            && faults.is_empty()
            && node.member.awaited().all(|member| leadership.is_following(member)) =>
        {
            Access::Open
        }
        None => Access::WritesHeld,
    }
}

/// Whether a primary has no lease, and cannot get one from etcd either.
fn lacks_lease(node: &Node) -> bool {
    node.member.lease_until(node.now) <= node.now && etcd_fault(node).is_some()
}

pub(super) fn etcd_fault(node: &Node) -> Option<&str> {
    node.etcd.error.as_deref().or(node.etcd.has_lost_record.then_some("it has lost the record"))
}

/// The members that the primary waits for and that do not work, each with its fault.
pub(super) fn faults(node: &Node) -> Vec<(MemberId, Fault)> {
    let fault =
        |member| node.leadership.as_ref()?.fault(member, node.settings.timeout, node.running_time);
    node.member.awaited().filter_map(|member| Some((member, fault(member)?))).collect()
}

/// Why a primary cannot take writes, not even by dropping its faulty members.
pub(super) fn why_writes_are_refused(node: &Node, faults: &[(MemberId, Fault)]) -> Option<String> {
    let (entry, copies) = (node.entry.as_ref()?, node.settings.copies);
    let in_sync = &entry.record.in_sync;
    if !node.member.has_enough_copies() {
        let count = in_sync.len();
        return Some(format!(
            "the group has {count} of the {copies} copies that group-copies asks for"
        ));
    }
    let faulty = || faults.iter().filter(|(member, _)| in_sync.contains(member));
    let &(member, fault) = faulty().next().or(faults.first())?;
    let (name, fault, left) =
        (entry.name_of(member), fault.text(), in_sync.len() - faulty().count());
    if left < copies && left < in_sync.len() {
        return Some(format!(
            "the member {name} {fault}, which leaves {left} of the {copies} copies that group-copies asks for"
        ));
    }
    let error = etcd_fault(node)?;
    Some(format!("the member {name} {fault}, and etcd cannot be used to drop it: {error}"))
}
