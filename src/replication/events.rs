//! Keyspace events in the replication stream.
//!
//! A unit's effects do not say which commands caused them: INCR reaches a replica as SET. So while a
//! replica publishes notifications, it asks its primary to send each unit's events after the effects.

use crate::config::EventClass;
use crate::leb128;
use crate::store::{Event, Tx};

/// To any other server this is a command that does nothing.
const CARRIER: [&[u8]; 3] = [b"SCRIPT", b"EXISTS", b"tidelock-events"];

/// If a unit's events take more bytes than this, they are not sent, and replicas derive events from
/// the unit's effects instead.
const MAX_BYTES: usize = 16 << 20;

/// Whether a replica that publishes these classes needs its primary's events.
pub fn needs_primary(published: EventClass) -> bool {
    let never_sent = EventClass::EXPIRED | EventClass::EVICTED | EventClass::KEY_MISS;
    !(published - never_sent - EventClass::CHANNELS).is_empty()
}

/// What a primary must record for such a replica.
pub fn needed_classes() -> EventClass {
    EventClass::all() - EventClass::KEY_MISS
}

/// Hands `send` the request that carries the current unit's events, named as a replica of Redis would
/// name them. False means that there is none.
#[inline(never)]
pub fn write(tx: &Tx, send: impl FnOnce(&[&[u8]])) -> bool {
    if tx.effects().is_empty() || tx.events().is_empty() {
        return false;
    }
    let (mut bytes, mut follows_new) = (Vec::with_capacity(64), false);
    for event in tx.events().iter() {
        let mut push = |class, name| push(&mut bytes, class, name, event);
        // Redis passes these changes on as other commands.
        match (event.class, event.name) {
            (EventClass::KEY_MISS | EventClass::EMPTY_FLUSH, _) => {}
            (EventClass::EXPIRED | EventClass::EVICTED, _) => push(EventClass::GENERIC, b"del"),
            (class, _) if class.contains(EventClass::NONE_ON_REPLICAS) => {}
            (class, _) if class.contains(EventClass::SET_ON_REPLICAS) => {
                if !follows_new {
                    push(EventClass::OVERWRITTEN, b"overwritten");
                }
                push(EventClass::STRING, b"set");
            }
            (class, b"spop") => push(class, b"srem"),
            (class, b"hexpired") => push(class, b"hdel"),
            (class, b"hincrbyfloat") => push(class, b"hset"),
            (class, name) => push(class, name),
        }
        follows_new = event.class == EventClass::NEW;
        if bytes.len() > MAX_BYTES {
            return false;
        }
    }
    send(&[CARRIER[0], CARRIER[1], CARRIER[2], &bytes]);
    true
}

fn push(bytes: &mut Vec<u8>, class: EventClass, name: &[u8], event: Event<'_>) {
    for number in [class.bits().into(), event.db as u64, event.fields().len() as u64] {
        leb128::push(bytes, number);
    }
    for text in [name, event.key].into_iter().chain(event.fields()) {
        leb128::push(bytes, text.len() as u64);
        bytes.extend_from_slice(text);
    }
}

/// If `request` carries events, puts them in place of those that the unit's effects have raised.
#[inline]
pub fn take_if_carried(request: &[&[u8]], tx: &mut Tx) -> bool {
    let Some((carrier, [bytes])) = request.split_first_chunk() else { return false };
    let is_carrier = *carrier == CARRIER;
    if is_carrier {
        tx.forget_events();
        let mut bytes = *bytes;
        while take(&mut bytes, tx).is_some() {}
    }
    is_carrier
}

fn take(bytes: &mut &[u8], tx: &mut Tx) -> Option<()> {
    let class = EventClass::from_bits_truncate(leb128::take(bytes)? as u32);
    let (db, field_count) = (leb128::take(bytes)? as usize, leb128::take(bytes)?);
    let mut text = || {
        let len = leb128::take(bytes)? as usize;
        bytes.split_off(..len)
    };
    let (name, key) = (text()?, text()?);
    let fields: Vec<_> = (0..field_count).map(|_| text()).collect::<Option<_>>()?;
    tx.notify_as_primary_did(class, name, (db, key), &fields);
    Some(())
}
