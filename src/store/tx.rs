//! [`Tx`], the one way to read and change data, and its reads. No change is final until [`Tx::commit`].

use std::cell::{Cell, RefCell};

use super::db::{Key, OwnedKey};
use super::eviction::EvictionQueue;
use super::expiry::{Missed, Round};
use super::journal::Journal;
use super::local_expiry::LocalExpiries;
use super::snapshot::Snapshots;
use super::stream::Retention;
use super::usage::UsageTracker;
use super::{
    Db, Entry, EventClass, ExpiryMode, Millis, Observed, PackLimits, Text, ValueRef, Variant,
    WrongType,
};
use crate::shared_string::LentString;

#[derive(Debug, Default)]
pub struct Counters {
    /// How many changes have been committed, counted in undo steps. It never goes down.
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

    /// Looks a key up for a read that does not update its LRU or LFU data, such as EXISTS or TTL.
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

    /// A random one of the wanted keys, however few they are. If draws find none, it makes one pass
    /// over the database.
    pub fn random_entry_among(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Option<&Entry> {
        let (db, mut rng) = (&self.dbs[self.selected], self.rng());
        let if_wanted =
            |entry| is_wanted(Entry::key(entry)).then(|| self.live(self.selected, entry))?;
        // The draws cost less than the pass, and seldom fail if a hundred keys are wanted.
        let mut draws = std::iter::from_fn(|| db.entries.random(&mut rng)).take(db.len() / 16);
        draws
            .find_map(if_wanted)
            .or_else(|| rng.choice(Vec::from_iter(db.iter().filter_map(if_wanted))))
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
