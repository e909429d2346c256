//! Describes the group: to the other members, in INFO, and in the server's log.

use super::duty::{Access, Duty, Role, duty, etcd_fault, why_not_following};
use super::messages::{MemberStatus, Status};
use super::node::Node;
use crate::info::Info;

impl Node {
    /// A replica repeats what its primary has said.
    pub fn status(&self) -> Status {
        if self.leadership.is_none() && self.hears_primary() {
            return self.primary.status.clone().unwrap_or_default();
        }
        let refusal = match self.leadership {
            Some(_) => duty(self).access.refusal().or(self.storage_fault()).map(String::from),
            None => why_not_following(self),
        };
        let Some(entry) = &self.entry else { return Status { members: Vec::new(), refusal } };
        let members = entry.members.iter().map(|(&id, address)| {
            let peer = self.leadership.as_ref().and_then(|leadership| leadership.peers.get(&id));
            let is_heard =
                peer.is_some_and(|it| self.running_time - it.heard_at <= self.settings.timeout);
            let stored =
                self.member.stored_by(id).filter(|_| peer.is_some_and(|it| it.is_following));
            let is_primary = id == entry.record.primary;
            let own_lag = (is_primary && self.leadership.is_some()).then_some(0);
            MemberStatus {
                id,
                address: address.clone(),
                is_primary,
                is_in_sync: entry.record.in_sync.contains(&id),
                is_online: is_heard || id == self.member.id,
                lag: own_lag.or(stored.map(|stored| self.data.offset.saturating_sub(stored))),
            }
        });
        Status { members: members.collect(), refusal }
    }

    pub fn info(&self, info: &mut Info) {
        let (duty, status) = (duty(self), self.status());
        info.field("group_name", &self.settings.name);
        info.field("group_member_id", format_args!("{:012x}", self.member.id));
        let role = match duty.role {
            Role::Primary { .. } if self.is_acting_primary() => "primary",
            Role::Replica { .. } => "replica",
            _ => "waiting",
        };
        info.field("group_role", role);
        info.field("group_epoch", self.epoch());
        info.field("group_primary", duty.advertised.map(|it| it.to_string()).unwrap_or_default());
        info.field("group_copies", self.settings.copies);
        info.field("group_in_sync", status.members.iter().filter(|it| it.is_in_sync).count());
        info.field("group_forced", u8::from(self.member.record().is_some_and(|it| it.is_forced)));
        info.field("group_data_epoch", self.data.epoch);
        info.field("group_data_offset", self.data.offset);
        info.field("group_etcd_status", if etcd_fault(self).is_some() { "down" } else { "up" });
        if let Some(error) = etcd_fault(self) {
            info.field("group_etcd_error", error);
        }
        let refusal =
            why_not_following(self).filter(|_| self.leadership.is_none()).or(status.refusal);
        let unless_refused = if duty.access == Access::WritesHeld { "held" } else { "accepted" };
        info.field("group_writes", if refusal.is_some() { "refused" } else { unless_refused });
        if let Some(reason) = refusal {
            info.field("group_writes_refused_reason", reason);
        }
        info.field("group_members", status.members.len());
        for (at, member) in status.members.iter().enumerate() {
            let MemberStatus { id, address, .. } = member;
            let role = if member.is_primary { "primary" } else { "replica" };
            let (in_sync, online) = (u8::from(member.is_in_sync), u8::from(member.is_online));
            let lag = member.lag.map_or(-1, |lag| lag as i64);
            info.field(
                format_args!("group_member{at}"),
                format_args!("id={id:012x},address={address},role={role},in_sync={in_sync},online={online},lag={lag}"),
            );
        }
    }
}

pub(super) fn log_change(old: &Duty, new: &Duty) {
    match &new.role {
        role if *role == old.role => {}
        Role::Primary { epoch, .. } => {
            tracing::info!("This member is the primary of epoch {epoch}")
        }
        Role::Replica { ticket, primary } => {
            tracing::info!("The primary of epoch {} is {primary}", ticket.epoch);
        }
        Role::Waiting => tracing::info!("Waiting for a primary"),
    }
    match (old.access.refusal(), new.access.refusal()) {
        (old, Some(reason)) if old != Some(reason) => tracing::warn!("Refusing clients: {reason}"),
        _ if new.access == Access::Open && old.access != Access::Open => {
            tracing::info!("Serving clients")
        }
        _ => {}
    }
}
