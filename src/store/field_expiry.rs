//! Removing the fields of hashes that have expired.
//!
//! As with keys, a read only hides such a field, and removing it is a write with an HDEL among the
//! effects. A hash whose fields have all expired counts as an expired key.
//!
//! The key table lists a hash under the soonest time among its fields, as it lists a key under its
//! own. So active expiry finds it at the same cost, and then takes its fields in short steps.

use super::db::{Key, OwnedKey};
use super::hash::Hash;
use super::journal::Undo;
use super::{Collection, Db, Edit, Entry, EventClass, Millis, Tx, WrongType};

/// One step of active expiry removes at most this many fields of a hash.
const FIELDS_IN_A_STEP: usize = 128;
/// A read that comes across an expired field removes at most this many.
pub(super) const FIELDS_AFTER_A_READ: usize = 32;

impl Entry {
    /// The soonest time at which the key or one of its fields expires.
    #[inline]
    pub(super) fn soonest_expiry(&self) -> Option<Millis> {
        match self.expiring_hash().and_then(Hash::soonest_expiry) {
            Some(time) => Some(self.expiry().map_or(time, |own| own.min(time))),
            None => self.expiry(),
        }
    }

    /// The same among the times that are not before `now`.
    pub fn next_expiry(&self, now: Millis) -> Option<Millis> {
        let of_field = self.expiring_hash().and_then(|it| it.nth_expiry(it.count_expired(now)));
        self.expiry().filter(|&time| time >= now).into_iter().chain(of_field).min()
    }
}

impl Hash {
    #[inline(never)]
    pub(super) fn has_only_expired_fields(&self, cutoff: Millis) -> bool {
        self.count_expired(cutoff) == self.len()
    }
}

impl Db {
    /// Follows a change to the soonest time among the fields of the hash at `key`.
    pub(super) fn note_field_expiry(&mut self, key: Key<'_>) {
        let entry = self.get_mut(key).expect("the hash was just changed");
        let was_expiring = entry.expiring_hash().is_some();
        entry.classify_hash();
        let (is_expiring, deadline) = (entry.expiring_hash().is_some(), entry.soonest_expiry());
        self.expiring_hashes += usize::from(is_expiring);
        self.expiring_hashes -= usize::from(was_expiring);
        if let Some(deadline) = deadline {
            self.entries.note_deadline(key.hash, deadline);
        }
    }
}

impl Tx {
    /// Whether any stored hash has a field with an expiry time.
    pub fn has_expiring_fields(&self) -> bool {
        self.dbs.iter().any(|db| db.expiring_hashes > 0)
    }

    /// [`Self::edit`] for a change to these fields of a hash. Those that have expired go first.
    #[inline]
    pub fn edit_fields<'f, R>(
        &mut self,
        key: &[u8],
        fields: impl IntoIterator<Item = &'f [u8]>,
        change: impl FnOnce(&mut Edit<'_, Hash>) -> R,
    ) -> Result<R, WrongType> {
        let (may_expire, mut removed) = (self.dbs[self.selected].expiring_hashes > 0, 0);
        let result = self.edit::<Hash, _>(key, |hash| {
            if may_expire && hash.has_expired_fields(hash.expiry_cutoff) {
                removed = fields.into_iter().filter(|field| hash.remove_if_expired(field)).count();
            }
            change(hash)
        });
        if removed > 0 {
            self.count_expired_fields(self.selected, removed, 0);
        }
        result
    }

    /// When the key next changes by itself, for WATCH. What has expired already is removed after
    /// the command, as it is after a read.
    pub fn next_expiry(&self, key: &[u8]) -> Option<Millis> {
        let entry = self.peek_in(self.selected, key)?;
        if entry.expiring_hash().is_some_and(|hash| hash.has_expired_fields(self.expiry_cutoff)) {
            self.note_expired(self.selected, key);
        }
        entry.next_expiry(self.expiry_cutoff)
    }

    /// Whether `key` is a hash with fields that expire, and has not passed its own expiry time.
    #[inline]
    pub(super) fn expires_by_fields(&self, db: usize, key: Key<'_>) -> bool {
        self.dbs[db].expiring_hashes > 0
            && self.dbs[db].get(key).is_some_and(|entry| {
                entry.expiring_hash().is_some()
                    && entry.expiry().is_none_or(|time| time >= self.expiry_cutoff)
            })
    }

    /// Leaves a hash that active expiry has found to the next calls of [`Self::sweep_fields`].
    pub(super) fn queue_for_sweep(&mut self, db: usize, key: Key<'_>) {
        // The table has taken it off its list, and the key may get another name meanwhile.
        self.dbs[db].note_field_expiry(key);
        self.hashes_to_sweep.push((db, OwnedKey::from_slice(key.bytes)));
    }

    /// Takes one step on a hash that is queued, and gives the number of fields that it removed one
    /// by one. `None` means that no hash is.
    pub(super) fn sweep_fields(&mut self) -> Option<usize> {
        let (db, key) = self.hashes_to_sweep.pop()?;
        let removed = self.remove_expired_fields(db, Key::new(&key), FIELDS_IN_A_STEP);
        if removed == FIELDS_IN_A_STEP {
            self.hashes_to_sweep.push((db, key));
        }
        Some(removed)
    }

    /// Removes up to `limit` expired fields one by one, and counts them. If all have expired, it
    /// removes the key instead, unless an event must name each field.
    pub(super) fn remove_expired_fields(&mut self, db: usize, key: Key<'_>, limit: usize) -> usize {
        let Some(hash) = self.dbs[db].get(key).and_then(Entry::expiring_hash) else { return 0 };
        let (expired, steps) = (hash.count_expired(self.expiry_cutoff), self.journal.undo.len());
        if expired == 0 {
            return 0;
        } else if expired == hash.len() && !self.journal.events.wants(EventClass::SUBKEY_CHANNELS) {
            self.remove(db, key);
            self.journal.events.add(EventClass::HASH, "hexpired", db, key.bytes);
            self.journal.events.add(EventClass::GENERIC, "del", db, key.bytes);
            self.count_expired_fields(db, expired, self.journal.undo.len() - steps);
            return 0;
        }
        // The edit must find the hash even if all its fields have expired.
        let (count, outer) = (expired.min(limit), (self.selected, self.expiry_cutoff));
        let usage = self.dbs[db].get(key).map(|entry| entry.marks().usage);
        (self.selected, self.expiry_cutoff) = (db, Millis::MIN);
        let edited = self.edit::<Hash, _>(key.bytes, |hash| hash.remove_expired(count, expired));
        (self.selected, self.expiry_cutoff) = outer;
        edited.expect("it is a hash");
        // Expiry is no use of the key, and must not keep it from being evicted.
        if let Some((entry, usage)) = self.dbs[db].get(key).zip(usage) {
            entry.set_usage(usage);
        }
        self.count_expired_fields(db, count, self.journal.undo.len() - steps);
        count
    }

    fn count_expired_fields(&mut self, db: usize, fields: usize, steps: usize) {
        self.journal.undo.push((db, Undo::FieldsExpired { fields, steps }));
    }
}
