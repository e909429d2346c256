//! The clients that track keys, and the messages that they get.

use std::sync::Arc;

use foldhash::HashMap;

use super::options::{TrackingMode, TrackingOptions};
use crate::clients::client::{Client, Role};
use crate::clients::users::Rules;
use crate::config::OutputLimit;
use crate::resp::{Protocol, write_request};

const PUSH_HEAD: &[u8] = b">2\r\n$10\r\ninvalidate\r\n";
const MESSAGE_HEAD: &[u8] = b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n";

/// Between messages, the buffer for them keeps this much room.
const SPARE_BYTES: usize = 64 * 1024;

/// What a client must drop from its cache.
#[derive(Clone, Copy)]
pub enum Stale<'a> {
    Keys(&'a [&'a [u8]]),
    Everything,
}

/// The ACL rules that a client in broadcast mode has had, since it last dropped its whole cache.
#[derive(Default)]
enum PastRules {
    #[default]
    None,
    One(Arc<Rules>),
    Several,
}

pub struct Tracker {
    client: Arc<Client>,
    pub options: Arc<TrackingOptions>,
    past_rules: PastRules,
}

impl Tracker {
    /// Notes the rules under which it has just run a command.
    pub fn note_rules(&mut self, rules: Arc<Rules>) {
        self.past_rules = match &self.past_rules {
            PastRules::None => PastRules::One(rules),
            PastRules::One(past) if Arc::ptr_eq(past, &rules) => return,
            _ => PastRules::Several,
        };
    }

    /// Whether its cache may hold a key that it must not be shown now.
    fn may_hold(&self, hidden_key: &[u8]) -> bool {
        self.options.mode != TrackingMode::Broadcast
            || match &self.past_rules {
                PastRules::None => false,
                PastRules::One(rules) => rules.may_read(hidden_key),
                PastRules::Several => true,
            }
    }
}

#[derive(Default)]
pub struct Trackers {
    by_id: HashMap<u64, Tracker>,
    /// The connected clients that messages were ever redirected to.
    targets: HashMap<u64, Arc<Client>>,
    pub output_limit: OutputLimit,
    body: Vec<u8>,
}

impl Trackers {
    #[inline]
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    #[inline]
    pub fn get(&self, client: u64) -> Option<&Tracker> {
        self.by_id.get(&client)
    }

    pub fn get_mut(&mut self, client: u64) -> Option<&mut Tracker> {
        self.by_id.get_mut(&client)
    }

    /// Gives the options that the client had before.
    pub fn set(
        &mut self,
        client: &Arc<Client>,
        options: Option<Arc<TrackingOptions>>,
    ) -> Option<Arc<TrackingOptions>> {
        let old = self.by_id.remove(&client.id);
        let (old, past_rules) = old.map(|old| (old.options, old.past_rules)).unzip();
        if let Some(options) = options {
            let (client, past_rules) = (client.clone(), past_rules.unwrap_or_default());
            self.by_id.insert(client.id, Tracker { client, options, past_rules });
        }
        old
    }

    pub fn add_target(&mut self, target: Arc<Client>) {
        self.targets.insert(target.id, target);
    }

    pub fn remove_target(&mut self, target: u64) {
        self.targets.remove(&target);
    }

    pub fn tell_all_of_flush(&mut self) {
        for client in Vec::from_iter(self.by_id.keys().copied()) {
            self.tell(client, Stale::Everything);
        }
    }

    /// Sends an invalidation to a client, or to the one that it redirects to.
    ///
    /// It names no key that either may not read. If the cache may hold such a key, all of it is stale.
    pub fn tell(&mut self, client: u64, stale: Stale<'_>) {
        let Some(tracker) = self.by_id.get_mut(&client) else { return };
        let target = match tracker.options.redirect.map(|id| (id, self.targets.get(&id))) {
            None => &tracker.client,
            Some((_, Some(target))) => target,
            Some((id, None)) => {
                return report_broken_redirect(&tracker.client, id, self.output_limit);
            }
        };
        let (head, null): (_, &[u8]) = match &*target.profile.lock() {
            profile if profile.role != Role::Client => return,
            profile if profile.protocol == Protocol::Resp3 => (PUSH_HEAD, b"_\r\n"),
            profile if profile.is_subscriber() && tracker.options.redirect.is_some() => {
                (MESSAGE_HEAD, b"$-1\r\n")
            }
            // It would take the message for a reply.
            _ => return,
        };
        let is_shown = |key: &[u8]| {
            tracker.client.may_read(key) && (target.id == client || target.may_read(key))
        };
        let visible: Vec<_>;
        let shown = match stale {
            Stale::Keys(keys) if keys.iter().all(|key| is_shown(key)) => Some(keys),
            Stale::Keys(keys)
                if !keys.iter().any(|key| !is_shown(key) && tracker.may_hold(key)) =>
            {
                visible = keys.iter().copied().filter(|key| is_shown(key)).collect();
                Some(&visible[..])
            }
            _ => None,
        };
        match shown {
            None => {
                target.deliver([head, null], self.output_limit);
                tracker.past_rules = PastRules::None;
            }
            Some([]) => {}
            Some(keys) => {
                write_request(&mut self.body, keys);
                target.deliver([head, &self.body], self.output_limit);
                self.body.clear();
                self.body.shrink_to(SPARE_BYTES);
            }
        }
    }
}

fn report_broken_redirect(client: &Client, target: u64, limit: OutputLimit) {
    let mut profile = client.profile.lock();
    profile.has_broken_redirect = true;
    let is_resp3 = profile.protocol == Protocol::Resp3;
    drop(profile);
    if is_resp3 {
        let id = format!(":{target}\r\n");
        client.deliver([b">2\r\n$21\r\ntracking-redir-broken\r\n", id.as_bytes()], limit);
    }
}
