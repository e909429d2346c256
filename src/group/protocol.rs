//! The rules that keep a group safe, as a state machine that does no I/O and reads no clock.
//!
//! etcd holds one [`Record`], which changes only by compare-and-swap. The rules keep two things true:
//!
//! - Every in-sync member has stored every confirmed write, so any of them may take over.
//! - No primary serves while an earlier one still holds a lease, so no read is stale.
//!
//! This file says what a member may do, and `node` decides when. A proposal may reach etcd at any
//! later time, or never; it takes effect only if the record that it was based on is still there.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub type MemberId = u64;
/// A reading of this member's own clock. Readings of different members are never compared.
pub type Millis = u64;

/// How long a primary may serve after it sent the request that renewed its lease.
pub const LEASE: Millis = 700;
/// How long others take that lease to last. The difference allows for clocks that run at different rates.
pub const LEASE_WAIT: Millis = 770;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    /// Rises with every new primary, and when a primary restarts.
    pub epoch: u64,
    /// Rises with every change.
    pub serial: u64,
    pub primary: MemberId,
    /// Includes the primary.
    pub in_sync: BTreeSet<MemberId>,
    pub leases: Leases,
    /// An operator has restarted the group with too few copies. One is enough until there are more.
    pub is_forced: bool,
}

/// Which leases a new primary has to wait out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leases {
    /// Only the leases that the new primary granted to the old one, by answering its heartbeats.
    FromMembers,
    /// Those, and a lease that the old primary may have renewed by reading this record from etcd
    /// while a member did not answer.
    FromEtcd,
    /// None, since the previous primary stopped serving before it named this one.
    Surrendered,
}

/// The rules by name, so that the model check can show that each is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    OnlyInSyncMembersTakeOver,
    RefuseOlderEpochs,
    NewEpochAfterRestart,
    WaitForEveryInSyncMember,
    WaitForJoiningMembers,
    JoinOnlyWhenCaughtUp,
    KeepEnoughCopies,
    ReplaceTailInOneStep,
    WaitOutOwnGrants,
    WaitOutGrantsBeforeRestart,
    WaitOutLeaseFromEtcd,
    GiveUpLeaseFromEtcdFirst,
    ResignBeforeHandover,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub id: MemberId,
    /// The least number of members that must store a write.
    pub copies: usize,
    record: Option<Record>,
    /// It may lead only epochs after this one. At the start it is the record's epoch, since the
    /// member may have led that before a restart.
    last_used_epoch: Option<u64>,
    /// When the last lease that it has granted runs out.
    granted_until: Millis,
    started_at: Millis,
    term: Option<Term>,
    #[cfg(test)]
    pub broken_rule: Option<Rule>,
}

/// What a primary knows. It lasts for one epoch at most.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Term {
    serves_from: Millis,
    /// No write past this offset has been confirmed, in any epoch. `None` until [`Member::begin`].
    confirmed_at_most: Option<u64>,
    replicas: BTreeMap<MemberId, Replica>,
    /// A member that is waited for but not yet in sync. With it comes the serial of the record on
    /// which a proposal to add it was based, since that proposal may still take effect.
    joining: Option<(MemberId, Option<u64>)>,
    lease_from_etcd: Millis,
    /// A proposal to end the leases from etcd was based on the record with this serial.
    gave_up_etcd_at: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Replica {
    stored: Option<u64>,
    lease_until: Millis,
}

/// What every member does.
impl Member {
    /// A process that has just started. It acts on nothing until it has read the record.
    pub fn start(id: MemberId, copies: usize, now: Millis) -> Self {
        Self {
            id,
            copies,
            record: None,
            last_used_epoch: None,
            granted_until: 0,
            started_at: now,
            term: None,
            #[cfg(test)]
            broken_rule: None,
        }
    }

    fn obeys(&self, _rule: Rule) -> bool {
        #[cfg(test)]
        return self.broken_rule != Some(_rule);
        #[cfg(not(test))]
        true
    }

    pub fn record(&self) -> Option<&Record> {
        self.record.as_ref()
    }

    /// Takes etcd's answer to a request that was sent at `asked_at`. Answers must come in order.
    pub fn observe(&mut self, record: Option<Record>, asked_at: Millis, now: Millis) {
        let epoch = record.as_ref().map_or(0, |record| record.epoch);
        let used_before_start = if self.obeys(Rule::NewEpochAfterRestart) { epoch } else { 0 };
        let last_used_epoch = *self.last_used_epoch.get_or_insert(used_before_start);
        let Some(record) = record else { return };
        if record.primary != self.id {
            self.term = None;
        } else if epoch > last_used_epoch {
            let serves_from = self.earlier_leases_end(&record, now);
            self.term = Some(Term { serves_from, ..Term::default() });
            self.last_used_epoch = Some(epoch);
        }
        if let Some(term) = &mut self.term {
            term.joining.take_if(|(_, based_on)| based_on.is_some_and(|it| it < record.serial));
            if record.leases == Leases::FromEtcd && term.gave_up_etcd_at != Some(record.serial) {
                term.lease_from_etcd = asked_at + LEASE;
            }
        }
        self.record = Some(record);
    }

    fn earlier_leases_end(&self, record: &Record, now: Millis) -> Millis {
        // It does not know what it granted before a restart.
        let forgotten =
            self.obeys(Rule::WaitOutGrantsBeforeRestart).then(|| self.started_at + LEASE_WAIT);
        match record.leases {
            Leases::Surrendered => 0,
            Leases::FromEtcd if self.obeys(Rule::WaitOutLeaseFromEtcd) => now + LEASE_WAIT,
            _ if self.obeys(Rule::WaitOutOwnGrants) => {
                self.granted_until.max(forgotten.unwrap_or(0))
            }
            _ => 0,
        }
    }

    /// Whether it may store and acknowledge the stream of this epoch's primary.
    pub fn follows(&self, epoch: u64) -> bool {
        let Some(record) = &self.record else { return false };
        record.primary != self.id && record.epoch == epoch || !self.obeys(Rule::RefuseOlderEpochs)
    }

    /// The offset up to which a member must have received the primary's stream (unless the stream
    /// ends sooner) before it may replace its own data, which ends at `own_end`. The member cannot
    /// tell which of its writes are confirmed. If it truncated its log first and refilled it later,
    /// it could take over in between without a confirmed write.
    pub fn replacement_must_reach(&self, own_end: u64) -> u64 {
        if self.obeys(Rule::ReplaceTailInOneStep) { own_end } else { 0 }
    }

    /// Answers a heartbeat. True promises not to serve as primary for [`LEASE_WAIT`].
    pub fn grant_lease(&mut self, epoch: u64, now: Millis) -> bool {
        let follows = self.follows(epoch);
        if follows {
            self.granted_until = now + LEASE_WAIT;
        }
        follows
    }

    /// The first record of a group.
    pub fn propose_founding(&self) -> Record {
        let (primary, in_sync, leases) = (self.id, [self.id].into(), Leases::Surrendered);
        Record { epoch: 1, serial: 1, primary, in_sync, leases, is_forced: false }
    }

    pub fn propose_takeover(&self) -> Option<Record> {
        let mut record = self.next_record()?;
        if record.in_sync.insert(self.id) && self.obeys(Rule::OnlyInSyncMembersTakeOver) {
            return None;
        }
        if record.primary != self.id && record.in_sync.len() > self.copies {
            record.in_sync.remove(&record.primary);
        }
        if record.leases == Leases::Surrendered {
            record.leases = Leases::FromMembers;
        }
        Some(Record { epoch: record.epoch + 1, primary: self.id, ..record })
    }

    /// Breaks the rules on an operator's word: this member's data becomes the group's.
    pub fn propose_force(&self, latest_epoch: u64) -> Record {
        let record = self.next_record().unwrap_or_else(|| self.propose_founding());
        Record {
            epoch: record.epoch.max(latest_epoch) + 1,
            serial: record.serial,
            leases: Leases::FromEtcd,
            is_forced: self.copies > 1,
            ..self.propose_founding()
        }
    }

    /// The record as it is, under the next serial.
    pub fn next_record(&self) -> Option<Record> {
        self.record.clone().map(|record| Record { serial: record.serial + 1, ..record })
    }
}

/// What a primary learns and concludes.
impl Member {
    /// The epoch of which it is the primary, as far as it knows.
    pub fn leads(&self) -> Option<u64> {
        self.term.as_ref().and(self.last_used_epoch)
    }

    /// Whether it is the primary, and every lease of an earlier one has run out.
    pub fn is_serving(&self, now: Millis) -> bool {
        self.term.as_ref().is_some_and(|term| now >= term.serves_from)
    }

    /// Call it once the data has stopped following the previous primary, and ends at `offset`.
    pub fn begin(&mut self, offset: u64) {
        if let Some(term) = &mut self.term {
            term.confirmed_at_most.get_or_insert(offset);
        }
    }

    /// Stops being the primary of this epoch, for good.
    pub fn resign(&mut self) {
        self.term = None;
    }

    /// `member` has durably stored the stream of `epoch` up to `offset`.
    pub fn note_stored(&mut self, member: MemberId, epoch: u64, offset: u64) {
        if let Some(replica) = self.replica(member, epoch) {
            replica.stored = replica.stored.max(Some(offset));
        }
    }

    /// `member` has answered the heartbeat that was sent at `sent_at`.
    pub fn note_grant(&mut self, member: MemberId, epoch: u64, sent_at: Millis) {
        if let Some(replica) = self.replica(member, epoch) {
            replica.lease_until = replica.lease_until.max(sent_at + LEASE);
        }
    }

    fn replica(&mut self, member: MemberId, epoch: u64) -> Option<&mut Replica> {
        let is_current = self.leads() == Some(epoch);
        Some(self.term.as_mut().filter(|_| is_current)?.replicas.entry(member).or_default())
    }

    pub fn stored_by(&self, member: MemberId) -> Option<u64> {
        self.term.as_ref()?.replicas.get(&member)?.stored
    }

    pub fn joining(&self) -> Option<MemberId> {
        self.term.as_ref()?.joining.map(|(member, _)| member)
    }

    /// The other members that are in sync, or may be by now.
    pub fn awaited(&self) -> impl Iterator<Item = MemberId> {
        let in_sync = self.record.iter().flat_map(|record| &record.in_sync).copied();
        let joining = self.joining().filter(|_| self.obeys(Rule::WaitForJoiningMembers));
        in_sync.filter(|member| *member != self.id).chain(joining)
    }

    pub fn has_enough_copies(&self) -> bool {
        self.record.as_ref().is_some_and(|it| it.in_sync.len() >= self.copies || it.is_forced)
            || !self.obeys(Rule::KeepEnoughCopies)
    }

    /// The offset up to which writes may be acknowledged, once this member has stored them too.
    /// `end` is the end of its stream.
    pub fn confirm(&mut self, end: u64) -> Option<u64> {
        let stored = || self.awaited().map(|member| self.stored_by(member));
        let confirmed = match self.obeys(Rule::WaitForEveryInSyncMember) {
            true => stored().try_fold(end, |least, stored| Some(least.min(stored?))),
            false => stored().max().flatten(),
        };
        let confirmed = confirmed.filter(|_| self.has_enough_copies())?;
        let at_most = self.term.as_mut()?.confirmed_at_most.as_mut()?;
        *at_most = confirmed.max(*at_most);
        Some(confirmed)
    }

    /// Until this time no other member can have served as a later primary.
    pub fn lease_until(&self, now: Millis) -> Millis {
        let from_etcd = self.term.as_ref().map_or(0, |term| term.lease_from_etcd);
        if self.is_serving(now) { self.lease_from_members().max(from_etcd) } else { 0 }
    }

    pub fn lease_from_members(&self) -> Millis {
        let Some(term) = &self.term else { return 0 };
        let granted = |member| term.replicas.get(&member).map_or(0, |it| it.lease_until);
        self.awaited().map(granted).min().unwrap_or(Millis::MAX)
    }
}

/// What a primary may change. The caller must apply the new [`Member::lease_until`] before it
/// sends the proposal.
impl Member {
    /// Starts to wait for a member that is not in sync, which lets it catch up. One at a time.
    pub fn await_member(&mut self, member: MemberId) {
        let is_new = self.record.as_ref().is_some_and(|it| !it.in_sync.contains(&member));
        if let Some(term) = self.term.as_mut().filter(|_| is_new) {
            term.joining.get_or_insert((member, None));
        }
    }

    pub fn propose_join(&mut self, now: Millis) -> Option<Record> {
        let (member, mut record) = (self.joining()?, self.next_record()?);
        let needed = self.term.as_ref()?.confirmed_at_most?;
        let is_behind = self.stored_by(member)? < needed;
        if !self.is_serving(now) || is_behind && self.obeys(Rule::JoinOnlyWhenCaughtUp) {
            return None;
        }
        self.term.as_mut()?.joining = Some((member, Some(record.serial - 1)));
        record.in_sync.insert(member);
        record.is_forced &= record.in_sync.len() < self.copies;
        Some(record)
    }

    /// The member is waited for until a record without it has been observed. The last members that
    /// make up enough copies never leave, so each of them can still take over.
    pub fn propose_eviction(&mut self, member: MemberId) -> Option<Record> {
        let mut record = self.next_record()?;
        let joining = &mut self.term.as_mut()?.joining;
        if joining.take_if(|it| *it == (member, None)).is_some() {
            return None;
        }
        let may_leave = match record.in_sync.remove(&member) {
            true => record.in_sync.len() >= self.copies && member != self.id,
            false => self.joining() == Some(member),
        };
        may_leave.then_some(record)
    }

    /// Lets etcd renew the lease, in place of an in-sync member that does not answer.
    pub fn propose_leases_from_etcd(&self) -> Option<Record> {
        self.term.as_ref()?;
        Some(Record { leases: Leases::FromEtcd, ..self.next_record()? })
    }

    pub fn propose_leases_from_members(&mut self, now: Millis) -> Option<Record> {
        let record = self.next_record().filter(|it| it.leases == Leases::FromEtcd)?;
        let (is_serving, gives_up) =
            (self.is_serving(now), self.obeys(Rule::GiveUpLeaseFromEtcdFirst));
        let term = self.term.as_mut().filter(|_| is_serving)?;
        if gives_up {
            (term.lease_from_etcd, term.gave_up_etcd_at) = (0, Some(record.serial - 1));
        }
        Some(Record { leases: Leases::FromMembers, ..record })
    }

    /// Resigns in favour of an in-sync member. With `leaves`, it also leaves the in-sync set if it can.
    pub fn propose_handover(&mut self, to: MemberId, leaves: bool, now: Millis) -> Option<Record> {
        let mut record = self.next_record().filter(|it| it.in_sync.contains(&to))?;
        if !self.is_serving(now) || to == self.id {
            return None;
        }
        if self.obeys(Rule::ResignBeforeHandover) {
            self.resign();
        }
        if leaves && record.in_sync.len() > self.copies {
            record.in_sync.remove(&self.id);
        }
        Some(Record { epoch: record.epoch + 1, primary: to, leases: Leases::Surrendered, ..record })
    }

    /// Resigns in favour of a server that brings data. Nothing may ever have been written to the group.
    pub fn propose_new_founder(&mut self, founder: MemberId, now: Millis) -> Option<Record> {
        let record = self.next_record().filter(|_| self.is_serving(now))?;
        self.resign();
        let (epoch, in_sync, leases) = (record.epoch + 1, [founder].into(), Leases::Surrendered);
        Some(Record { epoch, primary: founder, in_sync, leases, ..record })
    }
}
