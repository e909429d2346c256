//! The keys that one client watches, each with the version that it saw.

use hashbrown::HashTable;

use crate::store::{Millis, Observed, ObservedKey, Tx};

/// Between transactions, a connection keeps room for this many.
const REUSED_WATCHES: usize = 16;

struct WatchedKey {
    key: ObservedKey,
    version: u64,
    /// A key or a field that expires has changed, even before anything removes it.
    expiry: Option<Millis>,
}

#[derive(Default)]
pub struct Watches {
    active: HashTable<WatchedKey>,
    /// Dropped without the executor's lock, and still to be released.
    dropped: Vec<ObservedKey>,
}

impl Watches {
    pub fn len(&self) -> usize {
        self.active.len()
    }

    /// Watches a key of the selected database, unless it is watched already.
    pub fn add(&mut self, tx: &mut Tx, name: &[u8]) {
        let expiry = tx.next_expiry(name);
        // A key that has already expired goes now, or its removal would look like a change.
        let earlier_changes = tx.changed_keys().len();
        tx.remove_lazily_expired();
        // The log may yet refuse the removal, and a later write must not pass for it.
        tx.trip_watchers(earlier_changes);
        let key = tx.observed.acquire(tx.selected(), name);
        let version = tx.observed.version(key);
        self.insert(WatchedKey { key, version, expiry }, &mut tx.observed);
    }

    /// Watches a key for commits alone, without looking at the data.
    pub fn add_as_it_is(&mut self, observed: &mut Observed, db: usize, name: &[u8]) {
        let key = observed.acquire(db, name);
        self.insert(WatchedKey { key, version: observed.version(key), expiry: None }, observed);
    }

    #[inline]
    fn insert(&mut self, watch: WatchedKey, observed: &mut Observed) {
        if self.has(watch.key) {
            return observed.release(watch.key);
        }
        observed.note_watch(watch.key);
        self.active.insert_unique(watch.key.spread(), watch, |watch| watch.key.spread());
    }

    #[inline]
    pub fn has(&self, key: ObservedKey) -> bool {
        self.active.find(key.spread(), |watch| watch.key == key).is_some()
    }

    /// The watched keys that have changed or expired.
    #[inline]
    pub fn changed<'a>(&'a self, tx: &'a Tx) -> impl Iterator<Item = ObservedKey> + 'a {
        let has_changed = |watch: &&WatchedKey| {
            tx.observed.version(watch.key) != watch.version
                || watch.expiry.is_some_and(|expiry| expiry < tx.now())
        };
        self.active.iter().filter(has_changed).map(|watch| watch.key)
    }

    pub fn drop_one(&mut self, key: ObservedKey) {
        if let Ok(entry) = self.active.find_entry(key.spread(), |watch| watch.key == key) {
            self.dropped.push(entry.remove().0.key);
        }
    }

    #[inline]
    pub fn drop_all(&mut self) {
        if !self.active.is_empty() {
            self.dropped.extend(self.active.drain().map(|watch| watch.key));
            self.active.shrink_to(REUSED_WATCHES, |watch| watch.key.spread());
        }
    }

    #[inline]
    pub fn release_dropped(&mut self, observed: &mut Observed) {
        if !self.dropped.is_empty() {
            self.dropped.drain(..).for_each(|key| observed.release_watch(key));
            self.dropped.shrink_to(REUSED_WATCHES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Expiry, Savepoint, Text};

    #[test]
    fn a_write_trips_the_watch_of_an_expired_key_even_if_the_log_refused_its_removal() {
        for is_refused in [false, true] {
            let (mut tx, [mut earlier, mut watches]) = (Tx::new(1, 0), <[Watches; 2]>::default());
            tx.set_string(b"lock", Text::Int(1), Expiry::At(5));
            tx.commit();
            earlier.add(&mut tx, b"lock");
            tx.set_clock(10);
            watches.add(&mut tx, b"lock");
            if is_refused {
                tx.roll_back_to(Savepoint::start());
            }
            tx.commit();
            assert_eq!(watches.changed(&tx).count(), 0);
            tx.set_string(b"lock", Text::Int(2), Expiry::Never);
            tx.commit();
            assert_eq!(watches.changed(&tx).count(), 1);
        }
    }
}
