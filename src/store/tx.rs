//! The one way to read and change data.
//!
//! Each primitive notes the key for its observers, records how to undo the change, and appends
//! its effect. Nothing is final until [`Tx::commit`].

use std::cell::{Cell, RefCell};
use std::convert::Infallible;

use super::db::{Key, OwnedKey};
use super::entry::{Contents, MAX_INLINE_BYTES};
use super::eviction::EvictionQueue;
use super::expiry::{Missed, Round};
use super::journal::{Journal, OldString, Undo};
use super::local_expiry::LocalExpiries;
use super::snapshot::Snapshots;
use super::stream::Retention;
use super::usage::UsageTracker;
use super::value::{Patch, Step};
use super::{
    Db, Effects, Entry, EventClass, ExpiryMode, Kind, Millis, Observed, PackLimits, Text, Value,
    ValueRef, Variant, WrongType,
};
use crate::resp::number::spell_int;
use crate::shared_string::LentString;

/// What happens to a key's expiry time when its value is replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expiry {
    Never,
    Keep,
    At(Millis),
}

#[derive(Debug, Default)]
pub struct Counters {
    /// The undo steps of committed units. It never goes down.
    pub changes: u64,
    /// See [`Tx::total_dirty_count`].
    pub(super) dirty_count: u64,
    pub expired: u64,
    pub expired_fields: u64,
    pub hits: Cell<u64>,
    pub misses: Cell<u64>,
}

pub struct Tx {
    pub observed: Observed,
    pub counters: Counters,
    /// Whether large values are freed before the commit returns, as they must be when memory is short.
    pub frees_at_once: bool,
    /// The longest string that a command may build.
    pub max_string_len: usize,
    /// The size past which a HyperLogLog turns dense.
    pub hll_sparse_max_bytes: usize,
    /// How a new stream remembers idempotent appends.
    pub new_stream_retention: Retention,
    pub(super) dbs: Vec<Db>,
    pub(super) selected: usize,
    pub(super) journal: Journal,
    pub(super) snapshots: Snapshots,
    pub(super) now: Millis,
    /// Keys whose expiry time is before this count as expired.
    pub(super) expiry_cutoff: Millis,
    pub(super) expiry_mode: ExpiryMode,
    /// The expired and missing keys that reads have come across during the current command.
    pub(super) lazily_expired: RefCell<Vec<Missed>>,
    pub(super) sweep_round: Option<Round>,
    pub(super) local_expiries: LocalExpiries,
    /// The hashes with expired fields that the round has found, with their databases.
    pub(super) hashes_to_sweep: Vec<(usize, OwnedKey)>,
    pub(super) pack_limits: PackLimits,
    pub(super) usage: UsageTracker,
    pub(super) eviction: EvictionQueue,
    seeds: RefCell<fastrand::Rng>,
}

/// Set-up and reading. Expired keys read as missing.
impl Tx {
    pub fn new(databases: usize, seed: u64) -> Self {
        Self {
            observed: Observed::default(),
            counters: Counters::default(),
            frees_at_once: false,
            max_string_len: 512 << 20,
            hll_sparse_max_bytes: 3000,
            new_stream_retention: Retention::default(),
            dbs: std::iter::repeat_with(Db::default).take(databases).collect(),
            selected: 0,
            journal: Journal::default(),
            snapshots: Snapshots::default(),
            now: 0,
            expiry_cutoff: 0,
            expiry_mode: ExpiryMode::default(),
            lazily_expired: RefCell::default(),
            sweep_round: None,
            local_expiries: LocalExpiries::default(),
            hashes_to_sweep: Vec::new(),
            pack_limits: PackLimits::DEFAULT,
            usage: UsageTracker::default(),
            eviction: EvictionQueue::default(),
            seeds: RefCell::new(fastrand::Rng::with_seed(seed)),
        }
    }

    /// Turns effects on or off, between units.
    pub fn record_effects(&mut self, wanted: bool) {
        self.journal.wants_effects = wanted;
    }

    pub fn pack_limits(&self) -> &PackLimits {
        &self.pack_limits
    }

    /// The limits apply to a collection from its next write on.
    pub fn set_pack_limits(&mut self, limits: PackLimits) {
        self.pack_limits = limits.clamped();
    }

    pub fn dbs(&self) -> &[Db] {
        &self.dbs
    }

    #[inline]
    pub fn selected(&self) -> usize {
        self.selected
    }

    #[inline]
    pub fn select(&mut self, db: usize) {
        self.selected = db;
    }

    /// Random numbers for one command.
    pub fn rng(&self) -> fastrand::Rng {
        self.seeds.borrow_mut().fork()
    }

    /// Swaps the source of [`Self::rng`], so that a command's random choices can be made again.
    pub fn replace_seeds(&mut self, seeds: fastrand::Rng) -> fastrand::Rng {
        self.seeds.replace(seeds)
    }

    /// Looks a key up on behalf of a read, which counts as a hit or a miss unless it is replayed.
    #[inline]
    pub fn entry(&self, key: &[u8]) -> Option<&Entry> {
        self.count_lookup(key, self.peek(key))
    }

    /// The same for a look that is no use of the key, as by EXISTS or TTL.
    #[inline]
    pub fn inspect(&self, key: &[u8]) -> Option<&Entry> {
        self.count_lookup(key, self.peek_in(self.selected, key))
    }

    /// The same without a `keymiss` event, for OBJECT.
    pub fn inspect_silently(&self, key: &[u8]) -> Option<&Entry> {
        self.count_hit_or_miss(self.peek_in(self.selected, key))
    }

    #[inline]
    fn count_lookup<'a>(&self, key: &[u8], entry: Option<&'a Entry>) -> Option<&'a Entry> {
        if entry.is_none() && self.journal.events.wants(EventClass::KEY_MISS) {
            self.note_miss(key);
        }
        self.count_hit_or_miss(entry)
    }

    #[inline]
    fn count_hit_or_miss<'a>(&self, entry: Option<&'a Entry>) -> Option<&'a Entry> {
        let counter = if entry.is_some() { &self.counters.hits } else { &self.counters.misses };
        counter.set(counter.get() + u64::from(self.expiry_mode != ExpiryMode::Ignore));
        entry
    }

    /// Looks a key up on behalf of a write, which is a use of the key but neither a hit nor a miss.
    #[inline]
    pub fn peek(&self, key: &[u8]) -> Option<&Entry> {
        let key = Key::new(key);
        let entry = self.live(self.selected, self.dbs[self.selected].get(key)?)?;
        self.usage.note_use(key, entry);
        Some(entry)
    }

    /// Looks a key up and leaves no trace.
    #[inline]
    pub fn peek_in(&self, db: usize, key: &[u8]) -> Option<&Entry> {
        self.live(db, self.dbs[db].get(Key::new(key))?)
    }

    #[inline]
    pub fn string(&self, key: &[u8]) -> Result<Option<Text<'_>>, WrongType> {
        self.entry(key).map(Entry::text).transpose()
    }

    /// The long string that was just read at `key`, in a form that outlives later changes to it.
    pub fn share_string(&mut self, key: &[u8]) -> Option<LentString> {
        self.dbs[self.selected].get_mut(Key::new(key))?.held_string_mut()?.share_string()
    }

    /// The collection at `key`: `tx.get::<Hash>(key)?`.
    #[inline]
    pub fn get<T: Variant>(&self, key: &[u8]) -> Result<Option<&T>, WrongType> {
        self.entry(key).map(|entry| T::of(entry.value()).ok_or(WrongType)).transpose()
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.dbs[self.selected].iter().filter_map(|entry| self.live(self.selected, entry))
    }

    /// See [`Table::scan`](super::Table::scan).
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(&'a Entry)) -> u64 {
        let db = self.selected;
        self.dbs[db]
            .entries
            .scan(cursor, count, |entry| self.live(db, entry).into_iter().for_each(&mut visit))
    }

    pub fn random_entry(&self) -> Option<&Entry> {
        let (db, mut rng) = (self.selected, self.rng());
        let mut tries = std::iter::from_fn(|| self.dbs[db].entries.random(&mut rng)).take(100);
        tries.find_map(|entry| self.live(db, entry)).or_else(|| self.entries().next())
    }
}

impl Entry {
    #[inline]
    pub fn text(&self) -> Result<Text<'_>, WrongType> {
        match self.value() {
            ValueRef::String(text) => Ok(text),
            _ => Err(WrongType),
        }
    }
}

/// The primitive changes to keys and strings. [`Tx::edit`] has those to collections.
impl Tx {
    /// Makes `key` a string, whatever it was.
    #[inline]
    pub fn set_string(&mut self, key: &[u8], text: Text<'_>, expiry: Expiry) {
        let Ok(()) = self.replace_string(key, expiry, |_| Ok::<_, Infallible>(text));
    }

    /// Makes `key` the string that `make` derives from its entry, with one lookup. An error
    /// leaves the key as it was.
    #[inline(always)]
    pub fn replace_string<'t, E>(
        &mut self,
        key: &[u8],
        expiry: Expiry,
        make: impl FnOnce(Option<&Entry>) -> Result<Text<'t>, E>,
    ) -> Result<(), E> {
        let (key, db) = (Key::new(key), self.selected);
        let walk = self.dbs[db].walk;
        let mut entry = self.dbs[db].get_mut(key);
        if self.journal.events.wants_any()
            && entry.as_deref().is_none_or(|entry| entry.is_expired(self.expiry_cutoff))
        {
            self.notify_if_new(db, key);
            entry = self.dbs[db].get_mut(key);
        }
        let live = entry.as_deref().filter(|entry| !entry.is_expired(self.expiry_cutoff));
        let text = make(live)?;
        self.journal.dirty_count += 1;
        let contents = Contents::from(text);
        let old_expiry = entry.as_deref().and_then(Entry::expiry);
        let expiry = match expiry {
            Expiry::Never => None,
            Expiry::At(time) => Some(time),
            Expiry::Keep => live.and(old_expiry),
        };
        match entry {
            // Counters and locks are rewritten all the time, and a new entry would be cold memory.
            Some(entry) if entry.fits(&contents, expiry) => {
                self.snapshots.before_write(walk, entry);
                self.usage.note_use(key, entry);
                let old = match entry.text().expect("only a string fits") {
                    Text::Int(number) => OldString::Int(number),
                    Text::Bytes(bytes) => OldString::Short(self.journal.copy_for_undo(bytes)),
                };
                entry.overwrite(contents, expiry);
                self.dbs[db].note_expiry(key.hash, old_expiry, expiry);
                let key = self.journal.copy_for_undo(key.bytes);
                self.journal.push_undo(db, || Undo::Overwritten { key, old, expiry: old_expiry });
            }
            _ => self.place(db, key, contents, expiry),
        }
        self.journal.touch(&self.observed, db, key, true);
        if let Some(effects) = self.journal.effects(db) {
            match expiry {
                None => effects.command(&[b"SET", key.bytes, &text.bytes()]),
                Some(time) => {
                    effects.command(&[b"SET", key.bytes, &text.bytes(), b"PXAT", &spell_int(time)])
                }
            }
        }
        Ok(())
    }

    /// Writes `patch` into a string at `offset`, padding with zeros, and gives the new length.
    /// The caller has checked that length against [`Self::max_string_len`].
    pub fn patch_string(
        &mut self,
        key: &[u8],
        offset: usize,
        patch: &[u8],
    ) -> Result<usize, WrongType> {
        let (key, db) = (Key::new(key), self.selected);
        if self.records_events() && !patch.is_empty() {
            self.notify_if_new(db, key);
        }
        let entry = self.entry_for_write(db, key);
        let text = entry.map(Entry::text).transpose()?;
        if patch.is_empty() {
            return Ok(text.map_or(0, Text::len));
        }
        let end = offset + patch.len();
        if !entry.is_some_and(Entry::is_held) {
            let expiry = entry.and_then(Entry::expiry);
            let bytes = text.map_or(Vec::new(), |text| text.bytes().to_vec());
            self.place(db, key, Contents::Value(Value::String(bytes)), expiry);
        }
        let value = self.dbs[db].get_mut(key).and_then(Entry::held_string_mut);
        let bytes = value.and_then(Value::string_mut).expect("it was just made a growable string");
        let old_len = bytes.len();
        let old = self.journal.copy_for_undo(&bytes[offset.min(old_len)..end.min(old_len)]);
        if end > bytes.capacity() {
            // Room to grow makes a run of APPENDs linear; a jump far past the end gets none.
            bytes.reserve_exact(end.max(old_len + old_len / 2) - old_len);
        }
        bytes.resize(end.max(old_len), 0);
        bytes[offset..end].copy_from_slice(patch);
        let step = Step::String(Patch { offset, old, old_len });
        let undo = Undo::Edited { key: self.journal.copy_for_undo(key.bytes), step };
        self.finish(db, key, undo, |effects| {
            effects.command(&[b"SETRANGE", key.bytes, &spell_int(offset as i64), patch]);
        });
        Ok(end.max(old_len))
    }

    /// Makes a whole value the key's, in database `db`. `describe` gives the effects that do the
    /// same, run in the selected database, including the removal of any old value.
    /// Gives the type of that value. It raises no event, since their order depends on the command.
    pub fn put(
        &mut self,
        db: usize,
        key: &[u8],
        value: Value,
        expiry: Option<Millis>,
        describe: impl FnOnce(&Value, &mut Effects),
    ) -> Option<Kind> {
        self.journal.dirty_count += 1;
        let key = Key::new(key);
        let old = self.entry_for_write(db, key).map(|old| old.value().kind());
        if let Some(effects) = self.journal.effects(self.selected) {
            describe(&value, effects);
            effects.close();
        }
        match value {
            Value::String(bytes) if bytes.len() <= MAX_INLINE_BYTES => {
                self.place(db, key, Text::Bytes(&bytes).into(), expiry);
            }
            value => self.place(db, key, Contents::Value(value), expiry),
        }
        self.journal.touch(&self.observed, db, key, true);
        old
    }

    /// Removes a key, and says whether it existed.
    #[inline]
    pub fn delete(&mut self, key: &[u8]) -> bool {
        self.delete_as(EventClass::GENERIC, "del", key)
    }

    /// The same with another event than `del`.
    #[inline]
    pub fn delete_as(&mut self, class: EventClass, event: &str, key: &[u8]) -> bool {
        let (key, db) = (Key::new(key), self.selected);
        let existed = self.entry_for_write(db, key).is_some();
        if existed {
            self.journal.dirty_count += 1;
            self.remove(db, key);
            self.notify(class, event, key.bytes);
        }
        existed
    }

    /// Sets or clears the expiry time of a key, if it exists. A time in the past deletes it.
    pub fn set_expiry(&mut self, key: &[u8], expiry: Option<Millis>) {
        let (key, db) = (Key::new(key), self.selected);
        if self.entry_for_write(db, key).is_none() {
            return;
        }
        if expiry.is_some_and(|time| self.is_past(time)) {
            self.journal.dirty_count += 1;
            self.remove(db, key);
            return self.notify(EventClass::GENERIC, "del", key.bytes);
        }
        let old = self.dbs[db].set_expiry(key, expiry);
        let undo = Undo::Expiry { key: self.journal.copy_for_undo(key.bytes), old };
        self.finish(db, key, undo, |effects| match expiry {
            Some(time) => effects.command(&[b"PEXPIREAT", key.bytes, &spell_int(time)]),
            None => effects.command(&[b"PERSIST", key.bytes]),
        });
        let event = if expiry.is_some() { "expire" } else { "persist" };
        self.notify(EventClass::GENERIC, event, key.bytes);
    }

    /// Gives a key that exists another name, in place of any key of that name.
    pub fn rename(&mut self, key: &[u8], to_key: &[u8]) {
        let events = ["rename_from", "rename_to"];
        self.relocate(key, self.selected, to_key, &[b"RENAME", key, to_key], events);
    }

    /// Moves a key that exists to a database that lacks it.
    pub fn move_to(&mut self, key: &[u8], to_db: usize) {
        let events = ["move_from", "move_to"];
        self.relocate(key, to_db, key, &[b"MOVE", key, &spell_int(to_db as i64)], events);
    }

    pub fn flush(&mut self, db: usize) {
        self.journal.dirty_count += self.dbs[db].len() as u64;
        if self.dbs[db].is_empty() {
            return self.journal.events.add_empty_flush(db);
        }
        self.touch_existing(db, &[db]);
        let old = std::mem::take(&mut self.dbs[db]);
        self.journal.push_undo(db, || Undo::Flushed(Box::new(old)));
        if let Some(effects) = self.journal.effects(db) {
            effects.command(&[b"FLUSHDB"]);
        }
    }

    pub fn swap(&mut self, db: usize, with: usize) {
        self.journal.dirty_count += 1;
        if db == with {
            return;
        }
        self.touch_existing(db, &[db, with]);
        self.touch_existing(with, &[db, with]);
        self.dbs.swap(db, with);
        self.journal.push_undo(db, || Undo::Swapped { with });
        self.add_effect(&[b"SWAPDB", &spell_int(db as i64), &spell_int(with as i64)]);
    }

    /// Adds an effect that is not about one database, such as loading a function.
    pub fn add_effect(&mut self, args: &[&[u8]]) {
        if self.journal.wants_effects {
            self.journal.effects.command(args);
        }
    }

    /// Stores an entry outside any unit, with no undo and no effect, to load a snapshot.
    /// False means that it replaced one.
    pub fn load(&mut self, db: usize, key: &[u8], value: Value, expiry: Option<Millis>) -> bool {
        self.load_contents(db, key, Contents::Value(value), expiry)
    }

    /// [`Self::load`] for a string.
    pub fn load_string(
        &mut self,
        db: usize,
        key: &[u8],
        text: Text<'_>,
        expiry: Option<Millis>,
    ) -> bool {
        self.load_contents(db, key, text.into(), expiry)
    }

    /// Takes over the databases of `loaded`, as a replica does after a full sync. There is no
    /// effect and no snapshot may be under way. Commit afterwards, so that observers hear of it.
    pub fn replace_data(&mut self, loaded: Self) {
        assert_eq!(loaded.dbs.len(), self.dbs.len());
        // Loaded entries carry the snapshot id of their own keyspace.
        self.snapshots.id = loaded.snapshots.id;
        self.usage.restart_at(self.now);
        for (db, new) in loaded.dbs.into_iter().enumerate() {
            self.touch_existing(db, &[db]);
            let old = std::mem::replace(&mut self.dbs[db], new);
            self.journal.push_undo(db, || Undo::Flushed(Box::new(old)));
            self.touch_existing(db, &[db]);
        }
    }
}

/// The steps that primitives are made of.
impl Tx {
    /// The entry that a write may go on to change. An expired one is removed first.
    #[inline]
    fn entry_for_write(&mut self, db: usize, key: Key<'_>) -> Option<&Entry> {
        if self.dbs[db].get(key)?.is_expired(self.expiry_cutoff) {
            self.remove_expired(db, key);
            return None;
        }
        let entry = self.dbs[db].get(key)?;
        self.snapshots.before_write(self.dbs[db].walk, entry);
        Some(entry)
    }

    #[inline]
    pub(super) fn place(
        &mut self,
        db: usize,
        key: Key<'_>,
        contents: Contents<'_>,
        expiry: Option<Millis>,
    ) {
        let entry = Entry::new(key.bytes, contents, expiry, self.marks_for(db, key));
        match self.dbs[db].put(key.hash, entry) {
            Some(old) => self.keep_displaced(db, old),
            None => {
                let key = self.journal.copy_for_undo(key.bytes);
                self.journal.push_undo(db, || Undo::Created { key });
            }
        }
    }

    #[inline]
    pub(super) fn displace(&mut self, db: usize, key: Key<'_>) {
        if let Some(old) = self.dbs[db].remove(key) {
            self.keep_displaced(db, old);
        }
    }

    #[inline]
    fn keep_displaced(&mut self, db: usize, old: Entry) {
        self.snapshots.before_write(self.dbs[db].walk, &old);
        self.journal.push_undo(db, || Undo::Displaced(old));
    }

    pub(super) fn remove(&mut self, db: usize, key: Key<'_>) {
        self.displace(db, key);
        self.journal.touch(&self.observed, db, key, true);
        if let Some(effects) = self.journal.effects(db) {
            effects.command(&[b"DEL", key.bytes]);
        }
    }

    #[inline(always)]
    fn finish(&mut self, db: usize, key: Key<'_>, undo: Undo, describe: impl FnOnce(&mut Effects)) {
        self.journal.dirty_count += 1;
        self.journal.push_undo(db, || undo);
        self.journal.touch(&self.observed, db, key, true);
        self.journal.effects(db).map(describe);
    }

    fn relocate(
        &mut self,
        key: &[u8],
        to_db: usize,
        to_key: &[u8],
        effect: &[&[u8]],
        [from_event, to_event]: [&str; 2],
    ) {
        let (db, key, to_key) = (self.selected, Key::new(key), Key::new(to_key));
        if self.entry_for_write(db, key).is_none() || (db, key.bytes) == (to_db, to_key.bytes) {
            return;
        }
        let old = self.entry_for_write(to_db, to_key).map(|old| old.value().kind());
        self.displace(to_db, to_key);
        let mut entry = self.dbs[db].remove(key).expect("it was just found");
        let kind = entry.value().kind();
        entry.rename(to_key.bytes);
        entry.set_saved_by(self.snapshots.id);
        entry.set_usage(self.usage.fresh());
        self.dbs[to_db].put(to_key.hash, entry);
        let (from, to) =
            (self.journal.copy_for_undo(key.bytes), self.journal.copy_for_undo(to_key.bytes));
        self.finish(db, key, Undo::Moved { key: from, to_db, to_key: to }, |effects| {
            effects.command(effect)
        });
        self.journal.touch(&self.observed, to_db, to_key, true);
        self.notify_in(to_db, EventClass::NEW, "new", to_key.bytes);
        self.notify(EventClass::GENERIC, from_event, key.bytes);
        self.notify_in(to_db, EventClass::GENERIC, to_event, to_key.bytes);
        self.notify_overwrite(to_db, to_key.bytes, old, kind);
    }

    /// Touches each key observed in `db` that exists in any of `sources`.
    fn touch_existing(&mut self, db: usize, sources: &[usize]) {
        for (observed, key) in self.observed.in_db(db) {
            let mut found = sources.iter().filter_map(|&source| self.dbs[source].get(key));
            if found.any(|entry| !entry.is_expired(self.expiry_cutoff)) {
                self.journal.touch_observed(observed, true);
            }
        }
    }

    fn load_contents(
        &mut self,
        db: usize,
        key: &[u8],
        contents: Contents<'_>,
        expiry: Option<Millis>,
    ) -> bool {
        let entry = Entry::new(key, contents, expiry, self.fresh_marks());
        self.dbs[db].put(Key::new(key).hash, entry).is_none()
    }
}
