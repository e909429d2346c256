//! The primitive changes to keys and strings. [`Tx::edit`] has those to collections.
//!
//! Each one notes the key for its observers, records how to undo the change, and appends its effect.

use std::convert::Infallible;

use super::db::Key;
use super::entry::{Contents, MAX_INLINE_BYTES};
use super::journal::{OldString, Undo};
use super::value::{Patch, Step};
use super::{Effects, Entry, EventClass, Kind, Millis, Text, Tx, Value, WrongType};
use crate::resp::number::format_int;

/// What happens to a key's expiry time when its value is replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expiry {
    Never,
    Keep,
    At(Millis),
}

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
                entry.overwrite(&contents, expiry);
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
                    effects.command(&[b"SET", key.bytes, &text.bytes(), b"PXAT", &format_int(time)])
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
            effects.command(&[b"SETRANGE", key.bytes, &format_int(offset as i64), patch]);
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
            Some(time) => effects.command(&[b"PEXPIREAT", key.bytes, &format_int(time)]),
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
        self.relocate(key, to_db, key, &[b"MOVE", key, &format_int(to_db as i64)], events);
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
        self.add_effect(&[b"SWAPDB", &format_int(db as i64), &format_int(with as i64)]);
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
