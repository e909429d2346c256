//! Keyspace notifications: the channels and messages that stand for a unit's events.

use smallvec::SmallVec;

use super::outbox::{self, Outbox};
use super::pubsub::{PubSub, SubscriptionKind};
use crate::config::{Config, EventClass, OutputLimit};
use crate::resp::number::spell_int;
use crate::resp::{write_bulk, write_header};
use crate::store::{Event, Events};

/// Between messages, the buffer for them keeps this much room.
const SPARE_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Notifications {
    frame: Vec<u8>,
}

impl Notifications {
    /// Sends the events of a unit that has committed, and the messages that it published between them.
    #[inline(never)]
    pub fn deliver(
        &mut self,
        events: &Events,
        pubsub: &PubSub,
        outbox: &mut Outbox,
        config: &Config,
    ) {
        if !pubsub.has_channel_listeners() {
            return;
        }
        let (wanted, limit) =
            (config.notify_keyspace_events, config.client_output_buffer_limit.pubsub);
        let mut sender = Sender { wanted, limit, pubsub, frame: &mut self.frame };
        let mut published = outbox.take_messages().peekable();
        for (at, event) in events.iter().enumerate() {
            while let Some(message) = published.next_if(|message| message.events_before <= at) {
                message.deliver(limit);
            }
            if wanted.intersects(event.class) {
                sender.send_all_forms(event);
            }
        }
        published.for_each(|message| message.deliver(limit));
        self.frame.clear();
        self.frame.shrink_to(SPARE_BYTES);
    }
}

struct Sender<'a> {
    wanted: EventClass,
    limit: OutputLimit,
    pubsub: &'a PubSub,
    frame: &'a mut Vec<u8>,
}

impl Sender<'_> {
    fn send_all_forms(&mut self, event: Event<'_>) {
        let (name, key, wanted) = (event.name, event.key, self.wanted);
        if wanted.contains(EventClass::KEYSPACE) {
            self.send(event, "__keyspace@", &[key], name);
        }
        if wanted.contains(EventClass::KEYEVENT) {
            self.send(event, "__keyevent@", &[name], key);
        }
        if event.fields().len() == 0 {
            return;
        }
        let fields = with_lengths(event.fields());
        if wanted.contains(EventClass::SUBKEYSPACE) {
            self.send(event, "__subkeyspace@", &[key], &[name, b"|", &fields].concat());
        }
        if wanted.contains(EventClass::SUBKEYEVENT) {
            let message = [&with_lengths([key].into_iter()), &b"|"[..], &fields].concat();
            self.send(event, "__subkeyevent@", &[name], &message);
        }
        // A subscriber could not tell where a key with a line feed ends.
        if wanted.contains(EventClass::SUBKEYSPACE_ITEM) && !key.contains(&b'\n') {
            for field in event.fields() {
                self.send(event, "__subkeyspaceitem@", &[key, b"\n", field], name);
            }
        }
        if wanted.contains(EventClass::SUBKEYSPACE_EVENT) {
            self.send(event, "__subkeyspaceevent@", &[name, b"|", key], &fields);
        }
    }

    /// Publishes `message` on the channel `<prefix><db>__:<subject>`, to those who may read the key.
    fn send(&mut self, event: Event<'_>, prefix: &str, subject: &[&[u8]], message: &[u8]) {
        let mut channel = SmallVec::<[u8; 128]>::from_slice(prefix.as_bytes());
        channel.extend_from_slice(&spell_int(event.db as i64));
        channel.extend_from_slice(b"__:");
        subject.iter().for_each(|part| channel.extend_from_slice(part));
        for (pattern, listeners) in self.pubsub.matching(SubscriptionKind::Channel, &channel) {
            let frame = &mut *self.frame;
            frame.clear();
            write_header(frame, b'*', 3 + i64::from(pattern.is_some()));
            write_bulk(frame, if pattern.is_some() { b"pmessage" } else { b"message" });
            pattern.into_iter().chain([&channel[..], message]).for_each(|it| write_bulk(frame, it));
            for client in listeners.values().filter(|client| client.may_read(event.key)) {
                outbox::push_to(client, frame, &[], self.limit);
            }
        }
    }
}

/// `1:a,2:bc`
fn with_lengths<'a>(items: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut text = Vec::with_capacity(64);
    for item in items {
        for part in [&spell_int(item.len() as i64), &b":"[..], item, b","] {
            text.extend_from_slice(part);
        }
    }
    text.pop();
    text
}
