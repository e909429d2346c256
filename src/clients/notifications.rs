//! Keyspace notifications: the channels and messages that stand for a unit's events.

use super::outbox::Outbox;
use super::pubsub::{PubSub, SubscriptionKind};
use crate::config::EventClass;
use crate::resp::number::spell_int;
use crate::store::Events;

/// Puts the messages for the events that `wanted` selects in the outbox.
pub fn publish(events: &Events, wanted: EventClass, pubsub: &PubSub, outbox: &mut Outbox) {
    for event in events.iter().filter(|event| wanted.intersects(event.class)) {
        let (name, key, db) = (event.name, event.key, spell_int(event.db as i64));
        let mut send = |kind, prefix: &[u8], subject: &[&[u8]], message: &[&[u8]]| {
            if wanted.contains(kind) {
                let channel = [prefix, &db, b"__:", &subject.concat()].concat();
                pubsub.publish(SubscriptionKind::Channel, &channel, &message.concat(), outbox);
            }
        };
        send(EventClass::KEYSPACE, b"__keyspace@", &[key], &[name]);
        send(EventClass::KEYEVENT, b"__keyevent@", &[name], &[key]);
        if event.fields().len() == 0 {
            continue;
        }
        let fields = event.fields().map(with_length).collect::<Vec<_>>().join(&b',');
        send(EventClass::SUBKEYSPACE, b"__subkeyspace@", &[key], &[name, b"|", &fields]);
        send(
            EventClass::SUBKEYEVENT,
            b"__subkeyevent@",
            &[name],
            &[&with_length(key), b"|", &fields],
        );
        // A subscriber could not tell where a key with a line feed ends.
        for field in event.fields().filter(|_| !key.contains(&b'\n')) {
            send(
                EventClass::SUBKEYSPACE_ITEM,
                b"__subkeyspaceitem@",
                &[key, b"\n", field],
                &[name],
            );
        }
        send(EventClass::SUBKEYSPACE_EVENT, b"__subkeyspaceevent@", &[name, b"|", key], &[&fields]);
    }
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&spell_int(bytes.len() as i64), &b":"[..], bytes].concat()
}
