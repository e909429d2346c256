//! What members tell each other, besides the replication stream.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::entry::Address;
use super::position::GroupId;
use super::protocol::MemberId;

/// Sent by a member that opens a link: its id, and the group and epoch whose primary it expects at
/// the other end. It is no credential.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    pub group: GroupId,
    pub epoch: u64,
    pub member: MemberId,
}

impl Ticket {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut numbers = str::from_utf8(text).ok()?.split(':');
        let mut next = || u64::from_str_radix(numbers.next()?, 16).ok();
        Some(Self { group: next()?, epoch: next()?, member: next()? })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:x}:{:x}:{:x}", self.group, self.epoch, self.member)
    }
}

/// A heartbeat: the group as its primary sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub members: Vec<MemberStatus>,
    /// Why writes are refused.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    pub id: MemberId,
    pub address: Address,
    pub is_primary: bool,
    pub is_in_sync: bool,
    pub is_online: bool,
    /// The bytes of the stream that it has yet to store, if it is following.
    pub lag: Option<u64>,
}

/// The answer to a heartbeat, which also grants a lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeartbeatReply {
    pub address: Address,
    /// Its `replica-priority`.
    pub priority: u32,
    pub can_store: bool,
    /// It is shutting down.
    pub is_leaving: bool,
    /// It holds data from before it was given a group.
    pub brings_data: bool,
}

/// A line between the units of the stream, which lets a replica show them up to `offset`.
pub fn confirmation(offset: Option<u64>) -> String {
    format!("#confirmed {}\r\n", offset.map(|offset| offset.to_string()).unwrap_or_default())
}

pub fn parse_confirmation(line: &[u8]) -> Option<u64> {
    str::from_utf8(line.strip_prefix(b"#confirmed ")?).ok()?.trim_end().parse().ok()
}
