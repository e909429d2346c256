//! The tracking table: which clients may have each key in their caches.

use smallvec::SmallVec;

use crate::memory::BufferBytes;
use crate::store::chunked::Chunked;
use crate::store::dense::Dense;
use crate::store::{free_in_background, hash_bytes};

/// However many keys are allowed, the table may take this many bytes for each, or [`MIN_BYTES`].
const BYTES_PER_KEY: usize = 256;
const MIN_BYTES: usize = 64 << 20;

/// Client ids, in order.
pub type Readers = SmallVec<[u64; 2]>;

pub struct ReadKey {
    pub key: SmallVec<[u8; 24]>,
    pub readers: Readers,
}

fn held_bytes(readers: &Readers) -> usize {
    usize::from(readers.spilled()) * readers.capacity() * size_of::<u64>()
}

/// As in Redis, it knows keys by name alone, whatever their database.
#[derive(Default)]
pub struct ReadKeys {
    keys: Dense,
    /// For each key, at the same position.
    readers: Chunked<Readers>,
    reader_count: usize,
    /// What the keys and their lists of readers have allocated.
    held_bytes: usize,
    counted: BufferBytes,
}

impl ReadKeys {
    #[inline]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// The sum of each key's readers.
    pub fn reader_count(&self) -> usize {
        self.reader_count
    }

    /// Whether it is past the limits that `tracking-table-max-keys` sets.
    #[inline]
    pub fn is_over(&self, max_keys: usize) -> bool {
        max_keys > 0
            && (self.len() > max_keys
                || self.bytes() > max_keys.saturating_mul(BYTES_PER_KEY).max(MIN_BYTES))
    }

    /// A key's readers for which `is_tracking` fails are dropped before its list grows.
    pub fn add(&mut self, key: &[u8], reader: u64, is_tracking: impl Fn(u64) -> bool) {
        let hash = hash_bytes(key);
        let at = self.keys.find(hash, key).unwrap_or_else(|| {
            self.held_bytes += key.len();
            self.keys.push_hashed(hash, (key, &[][..]));
            self.readers.push(Readers::new());
            self.keys.len() - 1
        });
        let readers = self.readers.get_mut(at);
        if readers.binary_search(&reader).is_ok() {
            return;
        }
        let (old_bytes, old_count) = (held_bytes(readers), readers.len());
        if old_count == readers.capacity() {
            readers.retain(|reader| is_tracking(*reader));
            // At least half of the room is free afterwards, so that this is seldom done.
            readers.reserve_exact(readers.len());
        }
        readers.insert(readers.partition_point(|other| *other < reader), reader);
        self.reader_count = self.reader_count + readers.len() - old_count;
        self.held_bytes = self.held_bytes + held_bytes(readers) - old_bytes;
        self.counted.set(self.bytes());
    }

    /// Forgets a key, and gives its readers.
    #[inline]
    pub fn remove(&mut self, key: &[u8]) -> Readers {
        if self.keys.is_empty() {
            return Readers::new();
        }
        let hash = hash_bytes(key);
        self.keys.find(hash, key).map_or_else(Readers::new, |at| self.remove_at(hash, at))
    }

    /// The table must not be empty.
    pub fn remove_any(&mut self) -> ReadKey {
        let at = fastrand::usize(..self.len());
        let key = SmallVec::from_slice(self.keys.name(at));
        ReadKey { readers: self.remove_at(hash_bytes(&key), at), key }
    }

    pub fn clear(&mut self) {
        if !self.keys.is_empty() {
            free_in_background(std::mem::take(self));
        }
    }

    fn remove_at(&mut self, hash: u64, at: usize) -> Readers {
        let removed = self.readers.swap_remove(at);
        self.reader_count -= removed.len();
        self.held_bytes -= self.keys.name(at).len() + held_bytes(&removed);
        self.keys.swap_remove_hashed(hash, at);
        self.counted.set(self.bytes());
        removed
    }

    #[inline]
    fn bytes(&self) -> usize {
        const TABLE_BYTES_PER_KEY: usize = 16;
        self.len() * (size_of::<Readers>() + TABLE_BYTES_PER_KEY) + self.held_bytes
    }
}
