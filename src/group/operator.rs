//! What an operator can ask of a member. An error is the reason for a refusal.

use super::duty::{etcd_fault, faults, why_writes_are_refused};
use super::leadership::{Cause, Handover};
use super::node::Node;
use super::policy::successors;
use super::protocol::Member;

impl Node {
    /// FAILOVER. Without a `target`, the member with the lowest `replica-priority` is chosen.
    pub fn start_failover(
        &mut self,
        target: Option<&(String, u16)>,
        timeout_millis: Option<u64>,
    ) -> Result<(), String> {
        if let Some(error) = etcd_fault(self) {
            return Err(format!("FAILOVER needs etcd, which cannot be used: {error}"));
        } else if let Some(reason) = why_writes_are_refused(self, &faults(self)) {
            return Err(format!("FAILOVER is not possible while {reason}"));
        }
        let mut successors = successors(self).into_iter();
        let found =
            successors.find(|(_, it)| target.is_none_or(|to| (&it.host, it.port) == (&to.0, to.1)));
        let (to, _) = found.ok_or(match target {
            Some(_) => "FAILOVER target HOST and PORT is not an in-sync member that may take over.",
            None => "FAILOVER requires an in-sync member that may take over.",
        })?;
        let deadline = timeout_millis.map(|millis| self.running_time.saturating_add(millis));
        if let Some(leadership) = &mut self.leadership {
            leadership.handover = Some(Handover::new(to, Cause::Planned, deadline));
        }
        self.wakes_etcd_thread = true;
        Ok(())
    }

    pub fn is_failing_over(&self) -> bool {
        self.leadership.as_ref().is_some_and(|leadership| leadership.handover.is_some())
    }

    /// False means that no FAILOVER is waiting.
    pub fn abort_failover(&mut self) -> bool {
        let handover = self.leadership.as_mut().map(|leadership| &mut leadership.handover);
        handover.and_then(|it| it.take_if(|it| it.cause == Cause::Planned)).is_some()
    }

    /// Restarts the group from this member's data alone, and says what may be lost.
    pub fn force(&mut self) -> Result<String, String> {
        if let Some(error) = &self.etcd.error {
            return Err(format!("etcd cannot be used: {error}"));
        } else if let Some(fault) = self.storage_fault() {
            return Err(format!("this member cannot store writes: {fault}"));
        } else if self.leadership.is_some() && why_writes_are_refused(self, &faults(self)).is_none()
        {
            return Err("the group takes writes, so there is nothing to force".into());
        } else if let Some((_, primary)) = self.primary_to_hear().filter(|_| self.hears_primary()) {
            return Err(format!(
                "the primary at {primary} is running; force it there, or stop it first"
            ));
        }
        let (epoch, offset) = (self.data.epoch, self.data.offset);
        let loss = match &self.entry {
            _ if self.etcd.has_lost_record => {
                "etcd no longer says which members were in sync. Any write that only other members hold is lost".into()
            }
            Some(entry) if !self.is_in_sync() => {
                let names: Vec<_> = entry.record.in_sync.iter().map(|id| entry.name_of(*id)).collect();
                format!(
                    "This member is not in sync. Every write that was acknowledged after that point is lost, \
                     and a lock or fencing token may be granted again. Those writes are on {}, which will drop them on rejoining",
                    names.join(" and ")
                )
            }
            _ => "This member is in sync, so no acknowledged write is lost".into(),
        };
        self.is_forcing = true;
        self.refresh();
        Ok(format!(
            "The group restarts from this member's data, which ends at offset {offset} of epoch {epoch}. {loss}. \
             Until another member has joined, new writes are on this disk only, and are lost with it."
        ))
    }

    /// Lets the group's data replace what this server brought with it.
    pub fn give_up_data(&mut self) -> Result<(), String> {
        if self.has_refused_record() {
            // It forgets the record that it knew, as a restart would.
            self.member = Member::start(self.member.id, self.settings.copies, self.now);
            self.entry = None;
            self.refresh();
        } else if !self.has_foreign_data() {
            return Err("this server holds no data from outside the group".into());
        }
        self.gives_up_data = true;
        Ok(())
    }

    /// Starts to hand over or to leave the in-sync set, and says whether stopping now would hold up nobody.
    pub fn leave(&mut self) -> bool {
        self.wakes_etcd_thread |= !std::mem::replace(&mut self.is_leaving, true);
        if self.leadership.is_some() {
            return !self.is_failing_over()
                && (successors(self).is_empty() || etcd_fault(self).is_some());
        }
        let is_awaited = self.primary.status.as_ref().is_none_or(|it| it.refusal.is_none());
        !self.is_in_sync() || !is_awaited || self.silence() > self.settings.timeout
    }

    /// Whether it follows a primary that may have added it to the in-sync members without its knowing yet.
    pub fn may_have_just_joined(&self) -> bool {
        self.leadership.is_none() && self.hears_primary()
    }

    pub fn stop(&mut self) {
        self.resign();
        (self.has_stopped, self.wakes_etcd_thread) = (true, true);
    }
}
