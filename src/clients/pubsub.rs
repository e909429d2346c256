//! Who listens to which channels, patterns and shard channels.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::client::Client;
use super::outbox::{Message, Outbox};
use super::prefixes::Prefixes;
use crate::commands::ChannelKind;
use crate::resp::{glob, write_bulk};

#[derive(Clone, Copy, PartialEq)]
pub enum SubscriptionKind {
    Channel,
    Pattern,
    Shard,
}

use SubscriptionKind::{Channel, Pattern, Shard};

const KINDS: [SubscriptionKind; 3] = [Channel, Pattern, Shard];

type Name = Box<[u8]>;
type Listeners = BTreeMap<u64, Arc<Client>>;

/// One client's subscriptions.
#[derive(Clone, Default)]
pub struct Subscriptions {
    names: [BTreeSet<Name>; 3],
    total: usize,
}

impl Subscriptions {
    #[inline]
    pub fn any(&self) -> bool {
        self.total > 0
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn counts(&self) -> [usize; 3] {
        self.names.each_ref().map(BTreeSet::len)
    }

    pub fn names(&self, kind: SubscriptionKind) -> &BTreeSet<Name> {
        &self.names[kind as usize]
    }
}

#[derive(Default)]
pub struct PubSub {
    listeners: [HashMap<Name, Listeners>; 3],
    /// The patterns by their plain starts, so that a message is not tried against all of them.
    patterns: Prefixes<Name>,
}

impl PubSub {
    /// The channels or patterns that have listeners.
    pub fn names(&self, kind: SubscriptionKind) -> impl ExactSizeIterator<Item = &Name> {
        self.listeners[kind as usize].keys()
    }

    /// Every subscription of every client.
    pub fn subscriptions(&self) -> impl Iterator<Item = (ChannelKind, &[u8], &Arc<Client>)> {
        let kinds = [ChannelKind::Plain, ChannelKind::Pattern, ChannelKind::Shard];
        kinds.into_iter().zip(&self.listeners).flat_map(|(kind, by_name)| {
            by_name.iter().flat_map(move |(name, listeners)| {
                listeners.values().map(move |client| (kind, &name[..], client))
            })
        })
    }

    pub fn listener_count(&self, kind: SubscriptionKind, name: &[u8]) -> usize {
        self.listeners[kind as usize].get(name).map_or(0, Listeners::len)
    }

    pub fn subscribe(
        &mut self,
        client: &Arc<Client>,
        own: &mut Subscriptions,
        kind: SubscriptionKind,
        name: &[u8],
    ) {
        own.total += usize::from(own.names[kind as usize].insert(name.into()));
        let listeners = self.listeners[kind as usize].entry(name.into()).or_default();
        if kind == Pattern && listeners.is_empty() {
            self.patterns.add(glob::plain_start(name), name.into());
        }
        listeners.insert(client.id, client.clone());
    }

    pub fn unsubscribe(
        &mut self,
        client: &Client,
        own: &mut Subscriptions,
        kind: SubscriptionKind,
        name: &[u8],
    ) {
        own.total -= usize::from(own.names[kind as usize].remove(name));
        let by_name = &mut self.listeners[kind as usize];
        if let Some(listeners) = by_name.get_mut(name) {
            listeners.remove(&client.id);
            if listeners.is_empty() {
                by_name.remove(name);
                if kind == Pattern {
                    self.patterns.remove(glob::plain_start(name), name);
                }
            }
        }
    }

    pub(super) fn unsubscribe_all(&mut self, client: &Client, own: &mut Subscriptions) {
        for (kind, names) in KINDS.into_iter().zip(std::mem::take(own).names) {
            names.iter().for_each(|name| self.unsubscribe(client, own, kind, name));
        }
    }

    /// Gives a client the `wanted` subscriptions in place of its `own`.
    pub(super) fn replace_all(
        &mut self,
        client: &Arc<Client>,
        own: &mut Subscriptions,
        wanted: Subscriptions,
    ) {
        self.unsubscribe_all(client, own);
        for (kind, names) in KINDS.into_iter().zip(wanted.names) {
            names.iter().for_each(|name| self.subscribe(client, own, kind, name));
        }
    }

    /// Whether anyone listens to a channel or a pattern.
    #[inline]
    pub(super) fn has_channel_listeners(&self) -> bool {
        [Channel, Pattern].iter().any(|kind| !self.listeners[*kind as usize].is_empty())
    }

    /// Visits those who listen to a channel: first by its name, and then by each pattern that matches.
    #[inline]
    pub(super) fn for_each_match(
        &self,
        kind: SubscriptionKind,
        channel: &[u8],
        mut visit: impl FnMut(Option<&[u8]>, &Listeners),
    ) {
        if let Some(listeners) = self.listeners[kind as usize].get(channel) {
            visit(None, listeners);
        }
        if kind == Channel {
            for (start, patterns) in self.patterns.of(channel) {
                for pattern in patterns {
                    if glob::matches(&pattern[start.len()..], &channel[start.len()..]) {
                        visit(Some(pattern), &self.listeners[Pattern as usize][pattern]);
                    }
                }
            }
        }
    }

    /// Puts a message in the outbox for each subscription that it matches, and counts them.
    /// It will follow the first `events_before` keyspace events of its unit.
    pub fn publish(
        &self,
        kind: SubscriptionKind,
        [channel, message]: [&[u8]; 2],
        events_before: usize,
        outbox: &mut Outbox,
    ) -> usize {
        let shared_tail = LazyCell::new(|| {
            let mut tail = Vec::with_capacity(channel.len() + message.len() + 64);
            [channel, message].iter().for_each(|part| write_bulk(&mut tail, part));
            Arc::new(tail)
        });
        let mut receivers = 0;
        self.for_each_match(kind, channel, |pattern, listeners| {
            let mut frame =
                Vec::with_capacity(96 + pattern.map_or(channel.len() + message.len(), <[u8]>::len));
            write_head(&mut frame, kind, pattern);
            let tail = pattern.map(|_| Arc::clone(&shared_tail));
            if tail.is_none() {
                [channel, message].iter().for_each(|part| write_bulk(&mut frame, part));
            }
            let recipients = listeners.values().cloned().collect();
            outbox.push(Message { frame, tail, recipients, events_before });
            receivers += listeners.len();
        });
        receivers
    }
}

/// Writes what comes before a message's channel and text, in RESP2.
#[inline]
pub(super) fn write_head(frame: &mut Vec<u8>, kind: SubscriptionKind, pattern: Option<&[u8]>) {
    match pattern {
        Some(pattern) => {
            frame.extend_from_slice(b"*4\r\n$8\r\npmessage\r\n");
            write_bulk(frame, pattern);
        }
        None if kind == Shard => frame.extend_from_slice(b"*3\r\n$8\r\nsmessage\r\n"),
        None => frame.extend_from_slice(b"*3\r\n$7\r\nmessage\r\n"),
    }
}
