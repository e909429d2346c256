//! Client tracking: tells clients when a key that they may have cached has changed.
//!
//! No client may keep a stale value, so:
//!
//! - A key is forgotten only together with a message to each of its readers.
//! - A message goes through its client's mailbox. So it follows the reply that it makes stale, and
//!   it leaves once the change is durable. If the log loses the change, the connection closes.
//! - Only a commit invalidates keys. A read is remembered even if its unit is rolled back.

mod options;
mod read_keys;
mod trackers;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

pub use options::{TrackingMode, TrackingOptions};
use read_keys::{ReadKeys, Readers};
use trackers::{Stale, Trackers};

use super::client::Client;
use super::prefixes::Prefixes;
use super::users::Rules;
use crate::config::Config;
use crate::store::{Changes, KeyChange};

#[derive(Default)]
pub struct Tracking {
    trackers: Trackers,
    read_keys: ReadKeys,
    /// The clients in broadcast mode, by the prefixes that they listen to.
    prefixes: Prefixes<u64>,
    max_keys: usize,
    /// The keys that the current unit has read after it began to write. Until it ends they are kept
    /// out of `read_keys`, since its earlier writes do not make them stale.
    late_reads: HashMap<Box<[u8]>, LateRead>,
    late_reader: u64,
}

/// How many changes the unit had made at the first read of a key, and at the last.
struct LateRead {
    first: usize,
    last: usize,
}

/// Who tracks what.
impl Tracking {
    pub fn configure(&mut self, config: &Config) {
        self.max_keys = config.tracking_table_max_keys;
        self.trackers.output_limit = config.client_output_buffer_limit.pubsub;
    }

    /// Whether any client tracks keys.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.trackers.len() > 0
    }

    pub fn options_of(&self, client: u64) -> Option<&Arc<TrackingOptions>> {
        self.trackers.get(client).map(|tracker| &tracker.options)
    }

    /// `None` turns tracking off. A client that the options redirect to must have been added.
    pub(super) fn set(&mut self, client: &Arc<Client>, options: Option<Arc<TrackingOptions>>) {
        let old = self.trackers.set(client, options.clone());
        old.iter()
            .flat_map(|old| &old.prefixes)
            .for_each(|it| self.prefixes.remove(it, &client.id));
        options
            .iter()
            .flat_map(|new| &new.prefixes)
            .for_each(|it| self.prefixes.add(it, client.id));
        if !self.is_on() {
            self.remember_late_reads();
        }
    }

    pub fn add_redirect_target(&mut self, target: Arc<Client>) {
        self.trackers.add_target(target);
    }

    pub(super) fn remove_redirect_target(&mut self, target: u64) {
        self.trackers.remove_target(target);
    }

    /// Makes one client drop its whole cache.
    pub(super) fn invalidate_all_of(&mut self, client: u64) {
        self.trackers.tell(client, Stale::Everything);
    }

    pub fn client_count(&self) -> usize {
        self.trackers.len()
    }

    /// The fields of INFO stats.
    pub fn counts(&self) -> [(&'static str, usize); 3] {
        [
            ("tracking_total_keys", self.read_keys.len()),
            ("tracking_total_items", self.read_keys.reader_count()),
            ("tracking_total_prefixes", self.prefixes.len()),
        ]
    }
}

/// Reads.
impl Tracking {
    /// `changes_before` is the unit's count of changes so far.
    #[inline]
    pub fn note_read(&mut self, client: u64, key: &[u8], changes_before: usize) {
        if changes_before == 0 {
            return self.remember(key, client);
        }
        self.late_reader = client;
        match self.late_reads.get_mut(key) {
            Some(read) => {
                (read.first, read.last) = (read.first.min(changes_before), changes_before)
            }
            None => {
                let read = LateRead { first: changes_before, last: changes_before };
                self.late_reads.insert(key.into(), read);
            }
        }
    }

    /// Notes the ACL rules under which a client in broadcast mode has run a command.
    pub fn note_rules(&mut self, client: u64, rules: Arc<Rules>) {
        if let Some(tracker) = self.trackers.get_mut(client) {
            tracker.note_rules(rules);
        }
    }

    /// Call it when a unit has no changes left, whether it has committed them or rolled them back.
    #[inline]
    pub fn remember_late_reads(&mut self) {
        if !self.late_reads.is_empty() {
            let reads = std::mem::take(&mut self.late_reads);
            reads.keys().for_each(|key| self.remember(key, self.late_reader));
        }
    }

    /// Invalidates up to `most` keys while the table is past its limits, and says if it still is.
    #[inline]
    pub fn trim(&mut self, most: usize) -> bool {
        for _ in 0..most {
            if !self.read_keys.is_over(self.max_keys) {
                return false;
            }
            let removed = self.read_keys.remove_any();
            self.tell_readers(&removed.key, removed.readers, None);
        }
        self.read_keys.is_over(self.max_keys)
    }

    /// One step of the work between units. True means that there is more.
    pub fn tend(&mut self) -> bool {
        const KEYS_PER_STEP: usize = 1024;
        if !self.is_on() {
            self.read_keys.clear();
        }
        self.trim(KEYS_PER_STEP)
    }

    #[inline]
    fn remember(&mut self, key: &[u8], reader: u64) {
        self.read_keys.add(key, reader, |client| self.trackers.get(client).is_some());
    }
}

/// Writes.
impl Tracking {
    /// Invalidates what a unit of the client `writer` has changed. Call it once the log has the unit.
    #[inline(never)]
    pub fn note_changes(&mut self, changes: Changes<'_>, writer: u64) {
        if changes.has_whole_database() {
            self.invalidate_everything();
        } else {
            if self.read_keys.len() + self.late_reads.len() > 0 {
                changes.keys().for_each(|change| self.invalidate(change, writer));
            }
            if self.prefixes.len() > 0 {
                self.broadcast(changes, writer);
            }
        }
        self.remember_late_reads();
    }

    pub fn invalidate_everything(&mut self) {
        self.read_keys.clear();
        self.trackers.tell_all_of_flush();
    }

    #[inline]
    fn invalidate(&mut self, change: KeyChange<'_>, writer: u64) {
        let mut readers = self.read_keys.remove(change.key);
        if let Some(read) = self.late_reads.get_mut(change.key)
            && read.first <= change.position
        {
            if !readers.contains(&self.late_reader) {
                readers.push(self.late_reader);
            }
            read.first = read.last;
            if read.last <= change.position {
                self.late_reads.remove(change.key);
            }
        }
        self.tell_readers(change.key, readers, (!change.is_expiry).then_some(writer));
    }

    fn tell_readers(&mut self, key: &[u8], readers: Readers, writer: Option<u64>) {
        for reader in readers {
            let Some(options) = self.options_of(reader) else { continue };
            let is_own_write = options.no_loop && writer == Some(reader);
            if options.mode != TrackingMode::Broadcast && !is_own_write {
                self.trackers.tell(reader, Stale::Keys(&[key]));
            }
        }
    }

    /// Each listener gets one message for each of its prefixes, with the keys in order.
    fn broadcast(&mut self, changes: Changes<'_>, writer: u64) {
        let mut matches = SmallVec::<[Match<'_>; 4]>::new();
        changes.keys().for_each(|change| {
            for (prefix, listeners) in self.prefixes.of(change.key) {
                matches.push(Match { prefix, listeners, change });
            }
        });
        if matches.len() > 1 {
            matches.sort_unstable_by_key(|it| (it.prefix, it.change.key, !it.change.is_expiry));
            matches.dedup_by_key(|it| (it.prefix, it.change.key));
        }
        let mut keys = SmallVec::<[&[u8]; 4]>::new();
        for group in matches.chunk_by(|a, b| a.prefix == b.prefix) {
            keys.clear();
            group.iter().for_each(|it| keys.push(it.change.key));
            for &listener in group[0].listeners {
                if listener == writer
                    && self.trackers.get(writer).is_some_and(|it| it.options.no_loop)
                {
                    let expired =
                        group.iter().filter(|it| it.change.is_expiry).map(|it| it.change.key);
                    self.trackers.tell(listener, Stale::Keys(&Vec::from_iter(expired)));
                } else {
                    self.trackers.tell(listener, Stale::Keys(&keys));
                }
            }
        }
    }
}

/// A changed key, under one of its prefixes that has listeners.
struct Match<'a> {
    prefix: &'a [u8],
    listeners: &'a BTreeSet<u64>,
    change: KeyChange<'a>,
}
