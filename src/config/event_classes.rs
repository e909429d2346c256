//! The letters of `notify-keyspace-events`.

use super::format::{Format, Parsed};

bitflags::bitflags! {
    /// Which keyspace events are published, and on which kinds of channel.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct EventClass: u32 {
        const GENERIC = 1 << 0;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const SORTED_SET = 1 << 5;
        const EXPIRED = 1 << 6;
        const EVICTED = 1 << 7;
        const STREAM = 1 << 8;
        /// No key here is of a module's type or an array, so these two have no events.
        const MODULE = 1 << 9;
        const ARRAY = 1 << 10;
        const NEW = 1 << 11;
        const OVERWRITTEN = 1 << 12;
        const TYPE_CHANGED = 1 << 13;
        const KEY_MISS = 1 << 14;

        const KEYSPACE = 1 << 15;
        const KEYEVENT = 1 << 16;
        const SUBKEYSPACE = 1 << 17;
        const SUBKEYEVENT = 1 << 18;
        const SUBKEYSPACE_ITEM = 1 << 19;
        const SUBKEYSPACE_EVENT = 1 << 20;

        /// A flush that found no keys. It has no letter, since it is only for client tracking.
        const EMPTY_FLUSH = 1 << 21;
        /// Added to an event's class where Redis passes the command on as SET, which its replicas report.
        const SET_ON_REPLICAS = 1 << 22;
        /// Added to an event's class where Redis's replicas report nothing in its place.
        const NONE_ON_REPLICAS = 1 << 23;
    }
}

impl EventClass {
    /// What `A` stands for.
    const USUAL: Self = Self::from_bits_retain(Self::NEW.bits() - 1);
    pub const SUBKEY_CHANNELS: Self = Self::SUBKEYSPACE
        .union(Self::SUBKEYEVENT)
        .union(Self::SUBKEYSPACE_ITEM)
        .union(Self::SUBKEYSPACE_EVENT);
    pub const CHANNELS: Self = Self::KEYSPACE.union(Self::KEYEVENT).union(Self::SUBKEY_CHANNELS);
}

/// In the order in which CONFIG GET gives them.
const LETTERS: [(u8, EventClass); 22] = [
    (b'A', EventClass::USUAL),
    (b'g', EventClass::GENERIC),
    (b'$', EventClass::STRING),
    (b'l', EventClass::LIST),
    (b's', EventClass::SET),
    (b'h', EventClass::HASH),
    (b'z', EventClass::SORTED_SET),
    (b'x', EventClass::EXPIRED),
    (b'e', EventClass::EVICTED),
    (b't', EventClass::STREAM),
    (b'd', EventClass::MODULE),
    (b'a', EventClass::ARRAY),
    (b'n', EventClass::NEW),
    (b'o', EventClass::OVERWRITTEN),
    (b'c', EventClass::TYPE_CHANGED),
    (b'K', EventClass::KEYSPACE),
    (b'E', EventClass::KEYEVENT),
    (b'm', EventClass::KEY_MISS),
    (b'S', EventClass::SUBKEYSPACE),
    (b'T', EventClass::SUBKEYEVENT),
    (b'I', EventClass::SUBKEYSPACE_ITEM),
    (b'V', EventClass::SUBKEYSPACE_EVENT),
];

pub struct EventLetters;

impl Format<EventClass> for EventLetters {
    fn parse(&self, text: &[u8], _: &EventClass) -> Parsed<EventClass> {
        let class_of = |given| LETTERS.iter().find(|(letter, _)| letter == given).map(|it| it.1);
        let classes: Option<_> = text.iter().map(class_of).collect();
        classes.ok_or("Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.".into())
    }

    /// Redis leaves out `n`, `o` and `c` after `A`, so that CONFIG REWRITE loses them. This does not.
    fn show(&self, value: &EventClass) -> Vec<u8> {
        let (mut rest, mut text) = (*value, Vec::new());
        for (letter, class) in LETTERS {
            if rest.contains(class) {
                rest -= class;
                text.push(letter);
            }
        }
        text
    }
}
