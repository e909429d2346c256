//! What the history so far tells about each key, field and member.
//!
//! A history holds no replies, so whether a key exists is worked out from the writes to it. Keys
//! and values are kept only as hashes.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::finding::Act;
use super::patterns::{PatternId, Patterns};
use super::recent::Recent;
use crate::tools::races::command::{Effect, Expiry, Touch};

/// Between this many keys and fields and twice as many are remembered.
const REMEMBERED: usize = 114_688;
/// This close to its expiry time, a key may be there or not.
const EXPIRY_MARGIN_MICROS: u64 = 2_000;
const NEVER: u64 = u64::MAX;

/// The hashes of a key, and of the field or member in it. For a whole key both are the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub key: u64,
    pub part: u64,
}

impl Place {
    pub fn of(db: u32, touch: &Touch) -> Self {
        let key = xxh3_64_with_seed(touch.key, db.into());
        Self { key, part: touch.part.map_or(key, |part| xxh3_64_with_seed(part, key)) }
    }

    pub fn is_whole(self) -> bool {
        self.key == self.part
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value {
    hash: u64,
    /// A number that could be a count or an amount. Larger ones are mostly times and identifiers.
    count: Option<i32>,
}

impl Value {
    pub fn of(bytes: &[u8]) -> Self {
        let text = str::from_utf8(bytes).ok().filter(|_| bytes.len() <= 24);
        let number =
            text.and_then(|text| text.parse::<f64>().ok()).filter(|number| number.abs() < 1e9);
        Self { hash: xxh3_64_with_seed(bytes, 0), count: number.map(|number| number as i32) }
    }

    pub fn is_count(self) -> bool {
        self.count.is_some()
    }

    pub fn is_one_step_from(self, other: Self) -> bool {
        self.count.zip(other.count).is_some_and(|(own, other)| own.abs_diff(other) == 1)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Presence {
    #[default]
    Unknown,
    Absent,
    Present,
}

#[derive(Default)]
struct Slot {
    /// The latest change. For a key, that includes changes to its parts.
    change: Option<Act>,
    value: Option<Value>,
    /// The position in the history of the latest read.
    read_at: u64,
    presence: Presence,
    /// In microseconds. Zero if it is not known.
    expires: u64,
    // The rest is used only for keys.
    /// The latest write that WATCH would notice, even if it stored the same value.
    write: Option<Act>,
    /// Reads that no write has followed yet, from any connection.
    open_reads: u32,
    pattern: PatternId,
    created_at: u64,
    /// When the key was last replaced or removed as a whole.
    replaced_at: u64,
    removed_at: u64,
    is_lock: bool,
}

impl Slot {
    fn presence(&self, now: u64) -> Presence {
        match self.expires {
            0 | NEVER => self.presence,
            time if now >= time => Presence::Absent,
            time if now + EXPIRY_MARGIN_MICROS >= time => Presence::Unknown,
            _ => self.presence,
        }
    }
}

/// What is known about a place at one moment.
pub struct State<'a> {
    pub presence: Presence,
    pub value: Option<Value>,
    pub change: Option<&'a Act>,
    pub read_at: u64,
    pub created_at: u64,
    pub removed_at: u64,
    pub has_expiry: bool,
    pub is_lock: bool,
}

pub struct Keys(Recent<Slot>);

impl Keys {
    pub fn new() -> Self {
        Self(Recent::new(REMEMBERED))
    }

    pub fn forget_all(&mut self) {
        self.0.clear();
    }

    /// Starts to remember the key if it is new, and gives its pattern.
    pub fn meet(&mut self, place: Place, key: &[u8], patterns: &mut Patterns) -> PatternId {
        let new = || Slot { pattern: patterns.id_of(key), ..Slot::default() };
        self.0.get_or_insert_with(place.key, new).pattern
    }

    pub fn state(&self, place: Place, now: u64) -> State<'_> {
        const UNKNOWN: &Slot = &Slot {
            change: None,
            value: None,
            read_at: 0,
            write: None,
            open_reads: 0,
            pattern: 0,
            presence: Presence::Unknown,
            expires: 0,
            created_at: 0,
            replaced_at: 0,
            removed_at: 0,
            is_lock: false,
        };
        let key = self.0.get(place.key).unwrap_or(UNKNOWN);
        let presence = key.presence(now);
        let mut state = State {
            presence,
            value: key.value.filter(|_| presence == Presence::Present),
            change: key.change.as_ref(),
            read_at: key.read_at,
            created_at: key.created_at,
            removed_at: key.removed_at,
            has_expiry: !matches!(key.expires, 0 | NEVER),
            is_lock: key.is_lock,
        };
        if place.is_whole() {
            return state;
        }
        let part = self.0.get(place.part).unwrap_or(UNKNOWN);
        let changed_at = part.change.as_ref().map_or(0, |change| change.position);
        if changed_at >= key.replaced_at {
            state.change = part.change.as_ref();
        } else if state.change.is_some_and(|change| change.position != key.replaced_at) {
            // The key's latest change was to another part.
            state.change = None;
        }
        if presence == Presence::Present {
            let is_current = changed_at >= key.replaced_at.max(key.created_at);
            state.presence = if is_current { part.presence(now) } else { Presence::Unknown };
            state.has_expiry |= is_current && !matches!(part.expires, 0 | NEVER);
        }
        state.value = part.value.filter(|_| state.presence == Presence::Present);
        state
    }

    pub fn latest_write(&self, place: Place) -> Option<&Act> {
        self.0.get(place.key)?.write.as_ref()
    }

    pub fn note_read(&mut self, place: Place, position: u64) {
        let key = self.0.get_or_insert_with(place.key, Slot::default);
        (key.read_at, key.open_reads) = (position, key.open_reads.saturating_add(1));
    }

    /// Matches a write with a read of the key from any connection. `None` for a key's first write,
    /// whose read may have come before the history began.
    pub fn close_read(&mut self, place: Place) -> Option<bool> {
        let key = self.0.get_or_insert_with(place.key, Slot::default);
        let had_read = key.open_reads > 0;
        key.open_reads -= u32::from(had_read);
        (had_read || key.write.is_some()).then_some(had_read)
    }

    pub fn note_write(&mut self, place: Place, touch: &Touch, act: &Act) {
        let before = self.state(place, act.micros);
        let (presence, value) = (before.presence, touch.value.map(Value::of));
        // Rewriting a value changes nothing, and a SET NX counts only if it surely succeeded.
        let is_change = match touch.effect {
            Effect::SetExpiry => false,
            Effect::Create => presence == Presence::Absent,
            Effect::Remove => presence != Presence::Absent,
            _ => value.is_none() || value != before.value,
        };
        let key = self.0.get_or_insert_with(place.key, Slot::default);
        let key_presence = key.presence(act.micros);
        let fails = match touch.effect {
            Effect::Create => presence == Presence::Present,
            Effect::SetExpiry | Effect::CheckedWrite => presence == Presence::Absent,
            _ => false,
        };
        if fails && value.is_none_or(|_| touch.effect == Effect::Create) {
            return;
        }
        key.write = Some(act.clone());
        if key_presence == Presence::Absent {
            key.expires = NEVER;
        }
        let micros = |millis: i64| (millis.max(0) as u64).saturating_mul(1000);
        let expires = match touch.expiry {
            Expiry::Keep => None,
            Expiry::Never => Some(NEVER),
            Expiry::In(millis) => Some(act.micros.saturating_add(micros(millis)).max(1)),
            Expiry::At(millis) => Some(micros(millis).max(1)),
        };
        let timed_place = if place.is_whole() { place.key } else { place.part };
        let timed = self.0.get_or_insert_with(timed_place, Slot::default);
        timed.expires =
            expires.unwrap_or(if presence == Presence::Absent { NEVER } else { timed.expires });
        let key = self.0.get_or_insert_with(place.key, Slot::default);
        let presence_after = match touch.effect {
            Effect::SetExpiry => return,
            Effect::Remove => Presence::Absent,
            Effect::CheckedWrite if value.is_none() => Presence::Unknown,
            _ => Presence::Present,
        };
        if touch.effect == Effect::Remove || touch.expiry == Expiry::At(0) {
            key.removed_at = act.position;
        }
        if presence_after == Presence::Present && key_presence != Presence::Present {
            key.created_at = act.position;
        }
        if place.is_whole() || presence_after == Presence::Present {
            key.presence = presence_after;
        }
        key.value = value.filter(|_| place.is_whole());
        if is_change {
            key.change = Some(act.clone());
        }
        if place.is_whole() {
            if matches!(touch.effect, Effect::Overwrite | Effect::Create | Effect::Remove) {
                key.replaced_at = act.position;
            }
            key.is_lock = match touch.effect {
                Effect::Create => true,
                Effect::Overwrite => false,
                _ => key.is_lock,
            };
        } else {
            let part = self.0.get_or_insert_with(place.part, Slot::default);
            (part.presence, part.value) = (presence_after, value);
            if is_change {
                part.change = Some(act.clone());
            }
        }
    }
}
