//! ACL LOG: the latest refused commands and logins, and INFO's counts of them.

use std::collections::VecDeque;

use super::Users;
use super::key_channels::key_in_channel;
use super::rules::Rules;
use crate::logging::UserData;
use crate::store::Millis;

/// A refusal is counted in an equal entry, if that is this recent and among this many.
const MERGE_MILLIS: Millis = 60_000;
const MERGE_ENTRIES: usize = 10;
const MAX_TEXT_BYTES: usize = 1024;
/// Strangers can fail to log in as fast as they like, and must not fill the disk by it.
const MAX_LOGIN_LINES_PER_SECOND: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
    /// A client's certificate names no user that is enabled.
    TlsCert,
}

impl Reason {
    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel", "tls-cert"][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Context {
    TopLevel,
    Multi,
    Lua,
}

impl Context {
    pub fn name(self) -> &'static str {
        ["toplevel", "multi", "lua"][self as usize]
    }
}

#[derive(PartialEq)]
pub struct Refusal {
    pub reason: Reason,
    pub context: Context,
    /// The command, key or channel.
    pub object: Box<[u8]>,
    pub username: Box<[u8]>,
}

impl Refusal {
    pub fn new(reason: Reason, context: Context, object: &[u8], username: &[u8]) -> Self {
        let [object, username] =
            [object, username].map(|text| text[..text.len().min(MAX_TEXT_BYTES)].into());
        Self { reason, context, object, username }
    }

    /// The object as `reader` may see it: another user's key only if it may read that key.
    pub fn object_for(&self, reader: &[u8], rules: &Rules) -> &[u8] {
        let key = match self.reason {
            Reason::Key => Some(&*self.object),
            Reason::Channel => key_in_channel(&self.object),
            _ => None,
        };
        let may_read = |key| match self.object.len() {
            MAX_TEXT_BYTES => rules.may_read_all_starting_with(key),
            _ => rules.may_read(key),
        };
        let is_hidden = *self.username != *reader && !key.is_none_or(may_read);
        if is_hidden { b"(redacted)" } else { &self.object }
    }
}

pub struct Entry {
    pub id: u64,
    pub refusal: Refusal,
    pub count: u64,
    /// The latest client's line of CLIENT LIST.
    pub client_info: String,
    pub created: Millis,
    pub updated: Millis,
}

#[derive(Default)]
pub struct DenialLog {
    pub newest_first: VecDeque<Entry>,
    /// By [`Reason`].
    pub counts: [u64; 5],
    pub(super) max_len: usize,
    next_id: u64,
    /// The current second, and how many failed logins the server's log has had in it.
    login_lines: (Millis, u32),
    unlogged_logins: u64,
}

impl DenialLog {
    pub(super) fn new(max_len: usize) -> Self {
        Self { max_len, ..Self::default() }
    }

    pub fn add(&mut self, refusal: Refusal, client_info: String, now: Millis) {
        self.counts[refusal.reason as usize] += 1;
        let is_same = |it: &Entry| it.refusal == refusal && now - it.updated <= MERGE_MILLIS;
        let same = self.newest_first.iter().take(MERGE_ENTRIES).position(is_same);
        let entry = match same.and_then(|at| self.newest_first.remove(at)) {
            Some(entry) => Entry { count: entry.count + 1, client_info, updated: now, ..entry },
            None => {
                self.next_id += 1;
                let id = self.next_id - 1;
                Entry { id, refusal, count: 1, client_info, created: now, updated: now }
            }
        };
        self.newest_first.push_front(entry);
        self.newest_first.truncate(self.max_len);
    }

    /// Whether a failed login may have a line in the server's log, and if so how many have had none
    /// since the last line.
    pub fn take_login_line(&mut self, now: Millis) -> Option<u64> {
        if self.login_lines.0 != now / 1000 {
            self.login_lines = (now / 1000, 0);
        }
        if self.login_lines.1 == MAX_LOGIN_LINES_PER_SECOND {
            self.unlogged_logins += 1;
            return None;
        }
        self.login_lines.1 += 1;
        Some(std::mem::take(&mut self.unlogged_logins))
    }
}

impl Users {
    /// Writes to the server's log. A connection to the Sentinel port has no `client` id.
    pub fn log_failed_login(&self, user: &[u8], from: &str, client: Option<u64>, now: Millis) {
        let Some(unlogged) = self.log.lock().take_login_line(now) else { return };
        tracing::warn!(
            user = %UserData(user[..user.len().min(128)].escape_ascii()),
            %from,
            client,
            unlogged = (unlogged > 0).then_some(unlogged),
            "Failed login"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_failed_logins_is_counted_in_the_next_line() {
        let mut log = DenialLog::new(1);
        assert_eq!((0..100).filter_map(|_| log.take_login_line(5000)).count(), 20);
        assert_eq!([6000, 6001].map(|now| log.take_login_line(now)), [Some(80), Some(0)]);
    }
}
