//! The server's state apart from the Lua VM, and the start and end of a unit.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::admin::Admin;
use super::blocking::Blocked;
use super::persistence::Persistence;
use super::pubsub::PubSub;
use super::replication::Replication;
use super::stats::Stats;
use super::{Busy, Shared};
use crate::commands::{CommandError, CommandResult};
use crate::config::Config;
use crate::memory;
use crate::script::{Catalog, CatalogMark};
use crate::store::{Savepoint, Tx};

pub struct State {
    pub tx: Tx,
    pub catalog: Catalog,
    pub shared: Arc<Shared>,
    /// The error that every write gets for now, as on a replica or with a full disk.
    pub write_refusal: Option<CommandError>,
    pub replication: Replication,
    pub(super) config: Config,
    pub(super) stats: Stats,
    /// The size of the Lua heap, as housekeeping last saw it.
    pub(super) lua_heap: usize,
    /// When housekeeping last looked for pages to give back.
    pub(super) pages_checked: u64,
    pub(super) admin: Admin,
    pub(super) blocked: Blocked,
    pub(super) pubsub: PubSub,
    pub(super) persistence: Persistence,
    /// The latest reading of the clock, in nanoseconds since the Unix epoch.
    pub(super) clock: u64,
    /// Commands have run since that reading.
    pub(super) is_clock_stale: bool,
    /// The reading that the current unit started with.
    pub(super) unit_clock: u64,
    is_late: bool,
}

/// A point within a unit that it can go back to.
#[derive(Clone, Copy, Default)]
pub struct UnitSavepoint {
    tx: Savepoint,
    pub(super) held_messages: usize,
    catalog: CatalogMark,
}

#[inline]
pub(super) fn read_clock() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_secs() * 1_000_000_000 + u64::from(since_epoch.subsec_nanos())
}

impl State {
    pub(super) fn new(config: Config, shared: Arc<Shared>) -> Self {
        let mut state = Self {
            tx: Tx::new(config.databases, fastrand::u64(..)),
            catalog: Catalog::default(),
            shared,
            write_refusal: None,
            replication: Replication::default(),
            config: config.clone(),
            stats: Stats::default(),
            lua_heap: 0,
            pages_checked: 0,
            admin: Admin::default(),
            blocked: Blocked::default(),
            pubsub: PubSub::default(),
            persistence: Persistence::default(),
            clock: read_clock(),
            is_clock_stale: false,
            unit_clock: 0,
            is_late: false,
        };
        state.set_config(config);
        state.take_role();
        state
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Makes new settings take effect.
    pub fn set_config(&mut self, config: Config) {
        self.tx.max_string_len = config.proto_max_bulk_len;
        self.tx.frees_at_once = false;
        self.admin.configure(&config);
        self.shared.config.write().clone_from(&config);
        self.config = config;
    }

    /// Reads the clock, and gives the nanoseconds since the last reading.
    #[inline]
    pub fn tick(&mut self) -> u64 {
        self.is_clock_stale = false;
        let before = std::mem::replace(&mut self.clock, read_clock());
        self.clock.saturating_sub(before)
    }

    /// Starts a unit at the time of the latest [`Self::tick`].
    #[inline]
    pub fn begin_unit(&mut self, db: usize) {
        self.unit_clock = self.clock;
        self.tx.set_clock((self.clock / 1_000_000) as i64);
        self.tx.select(db);
    }

    #[inline]
    pub fn savepoint(&self) -> UnitSavepoint {
        UnitSavepoint {
            tx: self.tx.savepoint(),
            held_messages: self.pubsub.held_count(),
            catalog: self.catalog.mark(),
        }
    }

    /// Undoes the changes and drops the messages since `savepoint`.
    pub fn roll_back_to(&mut self, savepoint: UnitSavepoint) {
        self.tx.roll_back_to(savepoint.tx);
        self.pubsub.drop_held_after(savepoint.held_messages);
        if savepoint.catalog != self.catalog.mark() {
            self.catalog.roll_back(savepoint.catalog);
            self.publish_library_counts();
        }
    }

    /// Ends the unit, then serves the clients that were waiting for what it did.
    /// An error means that the log refused the unit, which was rolled back.
    #[inline]
    pub fn end_unit(&mut self) -> CommandResult {
        let committed = self.commit();
        if self.blocked.has_ready_keys() {
            self.serve_blocked();
        }
        if self.is_late | self.replication.has_new_role {
            self.end_unusual_unit();
        }
        committed
    }

    #[cold]
    fn end_unusual_unit(&mut self) {
        if std::mem::take(&mut self.is_late) {
            self.shared.set_busy(None);
        }
        if self.replication.has_new_role {
            self.take_role();
        }
    }

    /// Publishes everything that the unit did, at once, or rolls it back if the log refuses it.
    #[inline]
    pub(super) fn commit(&mut self) -> CommandResult {
        if self.tx.has_changes() {
            if let Err(refusal) = self.log_unit() {
                self.roll_back_to(UnitSavepoint::default());
                self.refresh_write_rules();
                return Err(refusal);
            }
            if self.replication.is_feeding {
                self.feed_replicas();
            }
            self.tx.commit(|key| self.blocked.note_change(key));
        } else if self.pubsub.held_count() > 0 {
            self.feed_replicas();
        }
        self.catalog.commit();
        if self.pubsub.held_count() > 0 {
            self.pubsub.deliver_held(self.config.client_output_buffer_limit.pubsub);
        }
        Ok(())
    }

    /// Makes other clients get BUSY until the unit ends. Call it on the script's own thread.
    pub fn announce_late(&mut self, busy: Busy) {
        self.is_late = true;
        self.sync_earlier_batches();
        self.shared.set_busy(Some(busy));
    }

    /// Whether memory is past `maxmemory`.
    #[inline]
    pub fn is_out_of_memory(&self) -> bool {
        self.config.maxmemory > 0 && memory::used() > self.config.maxmemory
    }
}
