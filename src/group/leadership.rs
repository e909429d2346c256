//! What a primary knows of the health of the other members, and the handover that it is making.

use std::collections::BTreeMap;

use super::messages::HeartbeatReply;
use super::protocol::{Member, MemberId, Millis};

/// Work that makes no progress for this many times `group-timeout` has stalled.
pub(super) const STALL_TIMEOUTS: Millis = 10;

pub const MAX_MEMBERS: usize = 16;

pub struct Leadership {
    pub started_at: Millis,
    pub peers: BTreeMap<MemberId, Peer>,
    pub handover: Option<Handover>,
    /// Too few members work for it to take writes.
    pub is_refusing: bool,
}

pub struct Peer {
    pub report: HeartbeatReply,
    pub heard_at: Millis,
    /// The client id of its replication link.
    link: Option<u64>,
    /// It has acknowledged on that link.
    pub is_following: bool,
    /// When the member last stored more of the stream, was fully caught up, or lost its link.
    progressed_at: Millis,
}

pub struct Handover {
    pub to: MemberId,
    pub cause: Cause,
    pub deadline: Option<Millis>,
    /// When all writes from before the handover had been confirmed.
    pub drained_at: Option<Millis>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// FAILOVER. It is called off at the deadline.
    Planned,
    /// The primary is stopping, or cannot store writes. It goes ahead at the deadline.
    SteppingDown,
    /// The other member has more of the previous epoch's stream.
    SuccessorIsAhead,
    /// The group has never had data, and the other server has.
    SuccessorBringsData,
}

/// Why an awaited member holds up writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Silent,
    CannotStore,
    NotFollowing,
    Leaving,
}

impl Fault {
    pub fn text(self) -> &'static str {
        match self {
            Self::Silent => "does not answer",
            Self::CannotStore => "cannot write its log",
            Self::NotFollowing => "is not storing the stream",
            Self::Leaving => "is shutting down",
        }
    }
}

impl Handover {
    pub fn new(to: MemberId, cause: Cause, deadline: Option<Millis>) -> Self {
        Self { to, cause, deadline, drained_at: None }
    }
}

impl Leadership {
    pub fn new(started_at: Millis) -> Self {
        Self { started_at, peers: BTreeMap::new(), handover: None, is_refusing: false }
    }

    /// While the executor is busy, nothing moves on the replication links, which is no peer's fault.
    pub fn tick(&mut self, member: &Member, end: u64, is_executor_busy: bool, now: Millis) {
        for (id, peer) in &mut self.peers {
            if is_executor_busy || peer.is_following && member.stored_by(*id) >= Some(end) {
                peer.progressed_at = now;
            }
        }
    }

    /// False means that the group is full.
    pub fn note_report(&mut self, member: MemberId, report: HeartbeatReply, now: Millis) -> bool {
        // A server that has lost its folder comes back under a new id.
        self.peers
            .retain(|id, it| *id == member || !it.report.address.is_same_server(&report.address));
        if let Some(peer) = self.peers.get_mut(&member) {
            (peer.report, peer.heard_at) = (report, now);
        } else if self.peers.len() < MAX_MEMBERS - 1 {
            let peer =
                Peer { report, heard_at: now, link: None, is_following: false, progressed_at: now };
            self.peers.insert(member, peer);
        }
        self.peers.contains_key(&member)
    }

    /// A member that `is_ahead` is made the primary instead of being fed.
    pub fn admit(&mut self, member: MemberId, is_ahead: bool, client: u64, now: Millis) -> bool {
        let Some(peer) = self.peers.get_mut(&member) else { return false };
        if is_ahead && peer.report.priority > 0 && !peer.report.is_leaving {
            self.handover.get_or_insert(Handover::new(member, Cause::SuccessorIsAhead, None));
            return false;
        }
        if std::mem::take(&mut peer.is_following) {
            peer.progressed_at = now;
        }
        peer.link = Some(client);
        true
    }

    /// True means that it was not following before.
    pub fn note_stored(&mut self, member: MemberId, has_advanced: bool, now: Millis) -> bool {
        let Some(peer) = self.peers.get_mut(&member) else { return false };
        let is_first = peer.link.is_some() && !std::mem::replace(&mut peer.is_following, true);
        if has_advanced || is_first {
            peer.progressed_at = now;
        }
        is_first
    }

    pub fn note_link_closed(&mut self, client: u64, now: Millis) {
        for peer in self.peers.values_mut().filter(|peer| peer.link == Some(client)) {
            peer.link = None;
            if std::mem::take(&mut peer.is_following) {
                peer.progressed_at = now;
            }
        }
    }

    pub fn is_following(&self, member: MemberId) -> bool {
        self.peers.get(&member).is_some_and(|peer| peer.is_following)
    }

    pub fn fault(&self, member: MemberId, timeout: Millis, now: Millis) -> Option<Fault> {
        // Longer than a replica waits, so that a primary that is cut off is replaced first.
        let longest_silence = timeout * 3 / 2;
        let Some(peer) = self.peers.get(&member) else {
            return (now - self.started_at > longest_silence).then_some(Fault::Silent);
        };
        let longest_stall =
            if peer.is_following { STALL_TIMEOUTS * timeout } else { longest_silence };
        if now - peer.heard_at > longest_silence {
            Some(Fault::Silent)
        } else if !peer.report.can_store && !peer.is_following {
            Some(Fault::CannotStore)
        } else if now - peer.progressed_at > longest_stall {
            Some(Fault::NotFollowing)
        } else {
            peer.report.is_leaving.then_some(Fault::Leaving)
        }
    }
}
