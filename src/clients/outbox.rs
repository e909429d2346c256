//! What the current unit has to tell others. Nothing leaves before the unit commits.

use std::sync::Arc;

use super::client::Client;
use crate::config::OutputLimit;
use crate::resp::{Protocol, write_request};

/// Between units, the lists keep room for this many.
const REUSED_ITEMS: usize = 1024;

/// One frame in RESP2, for those who were listening when it was made.
pub struct Message {
    pub frame: Vec<u8>,
    /// The rest of the frame, which all the patterns that match one PUBLISH share.
    pub tail: Option<Arc<Vec<u8>>>,
    pub recipients: Vec<Arc<Client>>,
    /// How many of the unit's keyspace events go before it.
    pub events_before: usize,
}

impl Message {
    pub(super) fn deliver(mut self, limit: OutputLimit) {
        let tail = self.tail.as_deref().map_or(&[][..], Vec::as_slice);
        self.recipients.iter().for_each(|client| push_to(client, &mut self.frame, tail, limit));
    }
}

/// Sends a RESP2 frame, as a push if the client speaks RESP3.
pub(super) fn push_to(client: &Client, frame: &mut [u8], tail: &[u8], limit: OutputLimit) {
    if let kind @ (b'*' | b'>') = &mut frame[0] {
        let is_resp3 = client.profile.lock().protocol == Protocol::Resp3;
        *kind = if is_resp3 { b'>' } else { b'*' };
    }
    client.deliver([frame, tail], limit);
}

#[derive(Default)]
pub struct Outbox {
    messages: Vec<Message>,
    /// The unit's PUBLISH requests, for the replication stream.
    published: Vec<Vec<u8>>,
}

/// A point within a unit that the outbox can go back to.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct OutboxMark {
    messages: usize,
    published: usize,
}

impl Outbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.published.is_empty()
    }

    #[inline]
    pub fn mark(&self) -> OutboxMark {
        OutboxMark { messages: self.messages.len(), published: self.published.len() }
    }

    pub fn roll_back_to(&mut self, mark: OutboxMark) {
        self.messages.truncate(mark.messages);
        self.published.truncate(mark.published);
    }

    pub(super) fn push(&mut self, message: Message) {
        self.messages.push(message);
    }

    /// Puts a frame ahead of all that was added since `mark`.
    pub fn insert(&mut self, mark: OutboxMark, frame: Vec<u8>, recipients: Vec<Arc<Client>>) {
        let at = mark.messages.min(self.messages.len());
        self.messages.insert(at, Message { frame, tail: None, recipients, events_before: 0 });
    }

    /// [`Self::pass_to_replicas`], ahead of the unit's other requests.
    pub fn pass_to_replicas_first(&mut self, request: &[&[u8]]) {
        self.pass_to_replicas(request);
        self.published.rotate_right(1);
    }

    pub fn take_back_first_for_replicas(&mut self) {
        self.published.remove(0);
    }

    pub fn pass_to_replicas(&mut self, request: &[&[u8]]) {
        let mut frame = Vec::with_capacity(request.iter().map(|arg| arg.len() + 24).sum());
        write_request(&mut frame, request);
        self.published.push(frame);
    }

    #[inline]
    pub fn published(&self) -> &[Vec<u8>] {
        &self.published
    }

    pub(super) fn take_messages(&mut self) -> impl Iterator<Item = Message> {
        self.messages.drain(..)
    }

    /// Sends everything.
    pub fn deliver(&mut self, limit: OutputLimit) {
        self.take_messages().for_each(|message| message.deliver(limit));
        self.published.clear();
        self.messages.shrink_to(REUSED_ITEMS);
        self.published.shrink_to(REUSED_ITEMS);
    }
}
