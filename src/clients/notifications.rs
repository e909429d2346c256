//! Keyspace notifications: the channels and messages that stand for a unit's events.

use super::outbox::{self, Outbox};
use super::pubsub::{self, PubSub, SubscriptionKind};
use crate::config::{Config, EventClass, OutputLimit};
use crate::resp::number::format_int;
use crate::resp::write_bulk;
use crate::store::{Event, Events};

/// Between units, the buffers for them keep at most this much room.
const SPARE_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Notifications {
    channel: Vec<u8>,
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
        let mut sender = Sender { wanted, limit, pubsub, buffers: self };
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
        if self.channel.capacity() + self.frame.capacity() > SPARE_BYTES {
            *self = Self::default();
        }
    }
}

struct Sender<'a> {
    wanted: EventClass,
    limit: OutputLimit,
    pubsub: &'a PubSub,
    buffers: &'a mut Notifications,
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
    #[inline]
    fn send(&mut self, event: Event<'_>, prefix: &str, subject: &[&[u8]], message: &[u8]) {
        let Notifications { channel, frame } = &mut *self.buffers;
        channel.clear();
        channel.extend_from_slice(prefix.as_bytes());
        match event.db {
            db @ 0..10 => channel.push(b'0' + db as u8),
            db => channel.extend_from_slice(&format_int(db as i64)),
        }
        channel.extend_from_slice(b"__:");
        subject.iter().for_each(|part| channel.extend_from_slice(part));
        self.pubsub.for_each_match(SubscriptionKind::Channel, channel, |pattern, listeners| {
            frame.clear();
            pubsub::write_head(frame, SubscriptionKind::Channel, pattern);
            write_bulk(frame, channel);
            write_bulk(frame, message);
            for client in listeners.values().filter(|client| client.may_read(event.key)) {
                outbox::push_to(client, frame, &[], self.limit);
            }
        });
    }
}

/// `1:a,2:bc`
fn with_lengths<'a>(items: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut text = Vec::with_capacity(64);
    for item in items {
        for part in [&format_int(item.len() as i64), &b":"[..], item, b","] {
            text.extend_from_slice(part);
        }
    }
    text.pop();
    text
}
