//! The primary that this server follows, and the state of the link to it.

use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::group::Ticket;

/// The primary that one REPLICAOF, or one epoch of a group, has named.
#[derive(Clone, PartialEq)]
pub struct Primary {
    pub host: String,
    pub port: u16,
    /// `Some` in a group.
    pub ticket: Option<Ticket>,
    /// Tells it from that of an earlier REPLICAOF, whose link may not have ended yet.
    pub(super) number: u64,
}

impl fmt::Display for Primary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum LinkStatus {
    Down,
    Connecting,
    Syncing,
    Up,
    /// Down until the next REPLICAOF.
    Stopped,
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// Another try may work.
    #[error("{0}")]
    Broken(String),
    /// The primary has sent what this server cannot hold or apply.
    #[error("{0}")]
    Unsupported(String),
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

pub(super) struct Upstream {
    pub primary: Primary,
    pub status: LinkStatus,
    /// Why the link last went down, until it is up again.
    pub error: Option<String>,
    pub heard_at: Instant,
    /// Since when the data has been growing stale. Sentinel passes over a replica by this.
    pub down_since: Instant,
    pub may_resume: bool,
    pub record: LinkRecord,
}

/// How the link to one primary has fared.
#[derive(Default)]
pub(super) struct LinkRecord {
    /// Tries to connect: since the link was last lost, and in all.
    pub recent_attempts: u64,
    pub attempts: u64,
    /// When it last came up.
    pub up_since: Option<Instant>,
    /// From each loss until it was up again.
    pub time_lost: Duration,
}

impl Upstream {
    /// `before` is the link that it replaces.
    pub fn new(primary: Primary, before: Option<Self>, now: Instant) -> Self {
        // Resuming would run into the same command again.
        let may_resume = before.as_ref().is_none_or(|link| link.status != LinkStatus::Stopped);
        let was_down = before.filter(|link| link.status != LinkStatus::Up);
        let down_since = was_down.map_or(now, |link| link.down_since);
        Self {
            primary,
            status: LinkStatus::Down,
            error: None,
            heard_at: now,
            down_since,
            may_resume,
            record: LinkRecord::default(),
        }
    }

    pub fn note_connecting(&mut self) {
        self.status = LinkStatus::Connecting;
        self.record.recent_attempts += 1;
        self.record.attempts += 1;
    }

    pub fn note_up(&mut self, now: Instant) {
        if self.record.up_since.replace(now).is_some() && self.status != LinkStatus::Up {
            self.record.time_lost += now.saturating_duration_since(self.down_since);
        }
        (self.status, self.error, self.heard_at, self.may_resume) =
            (LinkStatus::Up, None, now, true);
    }

    /// True means that the reason is a new one.
    pub fn note_down(&mut self, error: &LinkError, now: Instant) -> bool {
        if self.status == LinkStatus::Up {
            (self.down_since, self.record.recent_attempts) = (now, 0);
        }
        self.status = match error {
            LinkError::Broken(_) => LinkStatus::Down,
            LinkError::Unsupported(_) => LinkStatus::Stopped,
        };
        self.error.replace(error.to_string()) != self.error
    }
}
