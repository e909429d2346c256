//! The keyspace events of a unit, which are published if it commits.
//!
//! The primitives of [`Tx`] raise the events that are the same for every command: `new`, `del`,
//! `expire`, `persist`, `expired`, `keymiss`, and those of a rename or a move. A handler names
//! only its own event, after the write:
//!
//! - `tx.edit_as("sadd", key, |set| ...)` raises it if the collection has changed.
//! - `edit.notify("xtrim")`, or `hash.notify_field("hset", field)`, raises it from within an edit.
//! - `tx.notify(EventClass::STRING, "setbit", key)` raises any other.

use std::ops::Range;

use super::db::Key;
use super::{Edit, Kind, Tx, Variant, WrongType};
use crate::config::EventClass;

/// The room that the lists keep between units.
const SPARE_EVENTS: usize = 1024;
const SPARE_BYTES: usize = 64 * 1024;

/// Something that happened to a key.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub class: EventClass,
    pub name: &'a [u8],
    pub db: usize,
    pub key: &'a [u8],
    fields: &'a [Range<usize>],
    bytes: &'a [u8],
}

impl<'a> Event<'a> {
    /// The fields of a hash that it happened to, if subkey notifications are on.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + use<'a> {
        let bytes = self.bytes;
        self.fields.iter().map(move |field| &bytes[field.clone()])
    }
}

/// An [`Event`] whose parts are places in [`Events::bytes`].
struct Stored {
    class: EventClass,
    name: Range<usize>,
    db: usize,
    key: Range<usize>,
    fields: Vec<Range<usize>>,
}

#[derive(Default)]
pub struct Events {
    /// Empty while nobody wants any.
    wanted: EventClass,
    list: Vec<Stored>,
    bytes: Vec<u8>,
    /// The names and fields that the current edit has raised. They follow the `new` of its key.
    of_edit: Vec<(&'static str, Vec<Range<usize>>)>,
}

impl Events {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Event<'_>> {
        self.list.iter().map(|stored| Event {
            class: stored.class,
            name: &self.bytes[stored.name.clone()],
            db: stored.db,
            key: &self.bytes[stored.key.clone()],
            fields: &stored.fields,
            bytes: &self.bytes,
        })
    }

    #[inline]
    pub(super) fn wants(&self, class: EventClass) -> bool {
        self.wanted.intersects(class)
    }

    #[inline]
    pub(super) fn wants_any(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub(super) fn has(&self, class: EventClass) -> bool {
        self.list.iter().any(|event| event.class == class)
    }

    /// Notes that a database with no keys was flushed, which leaves no other trace.
    pub(super) fn add_empty_flush(&mut self, db: usize) {
        self.push(EventClass::EMPTY_FLUSH, &[], (db, &[]), Vec::new());
    }

    /// Keeps the first `len` events.
    pub(super) fn truncate(&mut self, len: usize) {
        self.of_edit.clear();
        self.list.truncate(len);
        if len == 0 {
            self.bytes.clear();
            self.list.shrink_to(SPARE_EVENTS);
            self.bytes.shrink_to(SPARE_BYTES);
        }
    }

    #[inline]
    pub(super) fn add(&mut self, class: EventClass, name: &str, db: usize, key: &[u8]) {
        if self.wants(class) {
            self.push(class, name.as_bytes(), (db, key), Vec::new());
        }
    }

    #[inline(never)]
    fn push(
        &mut self,
        class: EventClass,
        name: &[u8],
        (db, key): (usize, &[u8]),
        fields: Vec<Range<usize>>,
    ) {
        let (name, key) = (self.keep(name), self.keep(key));
        self.list.push(Stored { class, name, db, key, fields });
    }

    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    #[inline(never)]
    fn add_to_edit(&mut self, name: &'static str, field: Option<&[u8]>) {
        let known = self.of_edit.iter().position(|(known, _)| *known == name);
        let at = known.unwrap_or_else(|| {
            self.of_edit.push((name, Vec::new()));
            self.of_edit.len() - 1
        });
        if let Some(field) = field.filter(|_| self.wants(EventClass::SUBKEY_CHANNELS)) {
            let field = self.keep(field);
            self.of_edit[at].1.push(field);
        }
    }
}

impl Kind {
    /// The class of the events that only values of this type have.
    #[inline]
    pub const fn event_class(self) -> EventClass {
        match self {
            Self::String => EventClass::STRING,
            Self::Hash => EventClass::HASH,
            Self::List => EventClass::LIST,
            Self::Set => EventClass::SET,
            Self::SortedSet => EventClass::SORTED_SET,
            Self::Stream => EventClass::STREAM,
        }
    }
}

impl<T: Variant> Edit<'_, T> {
    /// Raises an event about this key, in the class of its type. In one edit, the calls with one
    /// name make one event.
    #[inline]
    pub fn notify(&mut self, name: &'static str) {
        if self.journal.events.wants(T::KIND.event_class()) {
            self.journal.events.add_to_edit(name, None);
        }
    }

    /// The same about one field.
    #[inline]
    pub fn notify_field(&mut self, name: &'static str, field: &[u8]) {
        if self.journal.events.wants(T::KIND.event_class()) {
            self.journal.events.add_to_edit(name, Some(field));
        }
    }
}

impl Tx {
    /// Says which events to record from now on.
    pub fn record_events(&mut self, wanted: EventClass) {
        self.journal.events.wanted = wanted;
    }

    /// Whether any events are recorded. Ask before doing work that only an event needs.
    #[inline]
    pub fn records_events(&self) -> bool {
        self.journal.events.wants_any()
    }

    /// The unit's events so far.
    #[inline]
    pub fn events(&self) -> &Events {
        &self.journal.events
    }

    /// Raises an event about a key of the selected database.
    #[inline]
    pub fn notify(&mut self, class: EventClass, name: &str, key: &[u8]) {
        self.notify_in(self.selected, class, name, key);
    }

    #[inline]
    pub fn notify_in(&mut self, db: usize, class: EventClass, name: &str, key: &[u8]) {
        if self.journal.events.wants(class) {
            self.notify_after_reads(db, class, name, key);
        }
    }

    #[inline(never)]
    fn notify_after_reads(&mut self, db: usize, class: EventClass, name: &str, key: &[u8]) {
        self.remove_lazily_expired();
        self.journal.events.add(class, name, db, key);
    }

    /// Raises the events for a whole value of type `new` taking the place of one of type `old`, if any.
    #[inline]
    pub fn notify_overwrite(&mut self, db: usize, key: &[u8], old: Option<Kind>, new: Kind) {
        if let Some(old) = old {
            self.notify_in(db, EventClass::OVERWRITTEN, "overwritten", key);
            if old != new {
                self.notify_in(db, EventClass::TYPE_CHANGED, "type_changed", key);
            }
        }
    }

    /// Raises the events for a key that was copied or restored. Redis calls it new even if it was not.
    #[inline]
    pub fn notify_arrival(
        &mut self,
        db: usize,
        name: &str,
        key: &[u8],
        old: Option<Kind>,
        new: Kind,
    ) {
        self.notify_in(db, EventClass::NEW, "new", key);
        self.notify_in(db, EventClass::GENERIC, name, key);
        self.notify_overwrite(db, key, old, new);
    }

    /// [`Self::notify_overwrite`] before a string is written in place of whatever `key` holds.
    #[inline]
    pub fn notify_overwrite_with_string(&mut self, key: &[u8]) {
        if self.journal.events.wants(EventClass::OVERWRITTEN | EventClass::TYPE_CHANGED) {
            let old = self.peek_in(self.selected, key).map(|old| old.value().kind());
            self.notify_overwrite(self.selected, key, old, Kind::String);
        }
    }

    /// Raises `keymiss` if there is no such key, for a command that does not read it with [`Self::entry`].
    #[inline]
    pub fn notify_if_missing(&self, key: &[u8]) {
        if self.journal.events.wants(EventClass::KEY_MISS)
            && self.peek_in(self.selected, key).is_none()
        {
            self.note_miss(key);
        }
    }

    /// Drops the unit's events so far, for a replica that is given those of its primary.
    pub fn forget_events(&mut self) {
        self.journal.events.truncate(0);
    }

    pub fn notify_as_primary_did(
        &mut self,
        class: EventClass,
        name: &[u8],
        place: (usize, &[u8]),
        fields: &[&[u8]],
    ) {
        let events = &mut self.journal.events;
        if events.wants(class) {
            let fields = fields.iter().map(|field| events.keep(field)).collect();
            events.push(class, name, place, fields);
        }
    }

    /// Puts the events at the positions `events` after all later ones.
    #[inline]
    pub fn postpone_events(&mut self, events: Range<usize>) {
        if !events.is_empty() {
            self.journal.events.list[events.start..].rotate_left(events.len());
        }
    }

    /// [`Self::edit`], which raises the event `name` if it changes anything.
    #[inline]
    pub fn edit_as<T: Variant, R>(
        &mut self,
        name: &'static str,
        key: &[u8],
        change: impl FnOnce(&mut Edit<'_, T>) -> R,
    ) -> Result<R, WrongType> {
        self.edit(key, |edit| {
            let result = change(edit);
            if edit.has_changed() {
                edit.notify(name);
            }
            result
        })
    }

    /// Raises what comes before a write to `key`: that it has expired, and that it is new.
    #[inline(never)]
    pub(super) fn notify_if_new(&mut self, db: usize, key: Key<'_>) {
        match self.dbs[db].get(key).map(|entry| entry.is_expired(self.expiry_cutoff)) {
            Some(false) => return,
            Some(true) => self.remove_expired(db, key),
            None => {}
        }
        self.notify_in(db, EventClass::NEW, "new", key.bytes);
    }

    /// Raises the events of an edit that has just ended.
    #[inline(never)]
    pub(super) fn notify_edit(&mut self, key: &[u8], kind: Kind, is_new: bool, is_emptied: bool) {
        // The command may yet fail, and its reads must then keep their events.
        if !is_new && !is_emptied && self.journal.events.of_edit.is_empty() {
            return;
        }
        // Removing expired fields is an edit too, which must not find this one's events.
        let mut named = std::mem::take(&mut self.journal.events.of_edit);
        self.remove_lazily_expired();
        let (db, events) = (self.selected, &mut self.journal.events);
        if is_new {
            events.add(EventClass::NEW, "new", db, key);
        }
        for (name, fields) in named.drain(..) {
            events.push(kind.event_class(), name.as_bytes(), (db, key), fields);
        }
        events.of_edit = named;
        if is_emptied {
            events.add(EventClass::GENERIC, "del", db, key);
        }
    }
}
