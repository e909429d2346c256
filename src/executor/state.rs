//! The parts of the server that a command can reach. Each owns its data and none calls another.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::sync::Notify;

use super::call_timer::CallTimer;
use super::eviction_state::Eviction;
use super::latency::LatencyMonitor;
use super::oom_score::OomScore;
use super::script_errors::ScriptErrors;
use super::shared::Shared;
use super::slowlog::SlowLog;
use super::stats::Stats;
use super::timer::Timer;
use crate::clients::{Clients, Outbox, OutboxMark};
use crate::commands::CommandResult;
use crate::config::{Config, EventClass};
use crate::dataset::{DataSavepoint, Dataset};
use crate::durability::Durability;
use crate::memory;
use crate::random_id::random_id;
use crate::replication::{Replication, events};
use crate::store::stream::Retention;
use crate::store::{self, Compaction, PackLimits};

pub struct State {
    pub data: Dataset,
    pub outbox: Outbox,
    pub clients: Clients,
    pub durability: Durability,
    pub replication: Replication,
    pub config: Config,
    pub shared: Arc<Shared>,
    pub timer: Timer,
    /// Notified by a CLOCK command, which then waits for its move.
    pub has_clock_moves: Arc<Notify>,
    pub stats: Stats,
    pub slowlog: SlowLog,
    pub oom_score: OomScore,
    pub call_timer: CallTimer,
    pub script_errors: ScriptErrors,
    pub latency: LatencyMonitor,
    pub eviction: Eviction,
    pub compaction: Compaction,
    /// Whether the data was past `maxmemory` when the current request came, with no key to evict.
    pub is_out_of_memory: bool,
    /// The current unit has run past `busy-reply-threshold`.
    pub is_busy: bool,
    /// The current unit has changed `replicaof`, which takes effect after it.
    pub has_new_role: bool,
    /// Tells this run of the server from every other.
    pub run_id: String,
    pub started: Instant,
    /// The bytes in use before any script or data was loaded.
    pub startup_memory: usize,
    /// `dbfilename` as it was given. The setting in force says where snapshots really go.
    pub given_dbfilename: String,
    /// The CONFIG SETs that wait for the log to turn on, and are undone if it does not.
    pub pending_config: Vec<PendingConfig>,
}

pub struct PendingConfig {
    /// See [`Durability::turning_log_on`].
    pub attempt: u64,
    pub before: Config,
    pub after: Config,
}

/// A point within a unit that it can go back to. The default is the unit's start.
#[derive(Clone, Copy, Default)]
pub struct UnitSavepoint {
    data: DataSavepoint,
    outbox: OutboxMark,
}

impl State {
    pub fn new(config: Config, stats: Stats, shared: Arc<Shared>) -> Self {
        let clock = &shared.clock;
        let mut state = Self {
            data: Dataset::new(config.databases),
            outbox: Outbox::default(),
            clients: Clients::new(shared.watermark.clone(), clock.clone()),
            durability: Durability::new(shared.watermark.clone(), clock),
            replication: Replication::new(clock),
            config: config.clone(),
            timer: Timer::new(clock.clone(), config.test_clock),
            has_clock_moves: Arc::default(),
            stats,
            slowlog: SlowLog::default(),
            oom_score: OomScore::default(),
            call_timer: CallTimer::default(),
            script_errors: ScriptErrors::default(),
            latency: LatencyMonitor::default(),
            eviction: Eviction::default(),
            compaction: Compaction::default(),
            is_out_of_memory: false,
            is_busy: false,
            has_new_role: false,
            run_id: random_id(),
            started: clock.instant(),
            startup_memory: memory::used(),
            pending_config: Vec::new(),
            given_dbfilename: config.dbfilename.clone(),
            shared,
        };
        state.replication.take_role(&config);
        state.set_config(config);
        state
    }

    /// Makes new settings take effect.
    pub fn set_config(&mut self, mut config: Config) {
        if !config.is_in_group() {
            config.plain_requirepass.clear();
        }
        self.data.tx.max_string_len = config.proto_max_bulk_len;
        self.data.tx.hll_sparse_max_bytes = config.hll_sparse_max_bytes;
        self.data.tx.new_stream_retention = Retention {
            seconds: config.stream_idmp_duration,
            max_records: config.stream_idmp_maxsize,
        };
        self.data.tx.set_pack_limits(PackLimits {
            hash_fields: config.hash_max_listpack_entries,
            hash_string_len: config.hash_max_listpack_value,
            set_ints: config.set_max_intset_entries,
            set_members: config.set_max_listpack_entries,
            set_member_len: config.set_max_listpack_value,
        });
        self.data.tx.set_eviction_policy(&config);
        self.is_out_of_memory &= config.maxmemory > 0;
        self.data.tx.frees_at_once = self.is_out_of_memory;
        self.clients.tracking.configure(&config);
        self.slowlog.configure(&config);
        self.shared.clients.limit_memory(config.maxmemory_clients.bytes(config.maxmemory));
        self.oom_score.configure(&config);
        self.latency.configure(&config);
        self.shared.clients.users.reconfigure(&self.config, &config);
        self.replication.recount_replicas(&config);
        self.replication.group().inspect(|group| group.update(|node| node.configure(&config)));
        self.shared.config.write().clone_from(&config);
        self.config = config;
        self.choose_events();
    }

    /// Changes `replicaof`, which takes effect after the current unit.
    pub fn set_primary(&mut self, primary: Option<(String, u16)>) {
        let mut config = self.config.clone();
        config.replicaof = primary;
        self.set_config(config);
        self.has_new_role = true;
    }

    /// Decides which keyspace events to record: those that are published here, and those for replicas.
    pub fn choose_events(&mut self) {
        let (asked, replication) = (self.config.notify_keyspace_events, &mut self.replication);
        let published =
            if asked.intersects(EventClass::CHANNELS) { asked } else { EventClass::empty() };
        let wants_events =
            events::needs_primary(published) || replication.downstream.is_asked_for_events;
        replication
            .wants_events
            .send_if_modified(|old| std::mem::replace(old, wants_events) != wants_events);
        // The members of a group do not ask. They are expected to have the same settings.
        replication.sends_events = if self.config.is_in_group() {
            wants_events
        } else {
            replication.downstream.is_asked_for_events
        };
        let sent =
            if replication.sends_events { events::needed_classes() } else { EventClass::empty() };
        self.data.tx.record_events(published | sent);
    }

    #[inline]
    pub fn measure_memory(&mut self) {
        if self.config.maxmemory > 0 {
            self.is_out_of_memory = self.excess_bytes() > 0 && !self.data.tx.has_evictable_keys();
            self.data.tx.frees_at_once = self.is_out_of_memory;
        }
    }

    /// How far the data is past `maxmemory`, if that limit applies to this server.
    #[inline]
    pub fn excess_bytes(&self) -> usize {
        let config = &self.config;
        let excess = memory::in_data().saturating_sub(config.maxmemory);
        let is_ignored = || config.replica_ignore_maxmemory && self.replication.is_replica();
        if excess == 0 || config.maxmemory == 0 || is_ignored() {
            0
        } else if config.maxmemory_policy.order().is_some() {
            excess.saturating_sub(store::bytes_being_freed())
        } else {
            excess
        }
    }

    /// The error that every write gets for now, as on a replica or with a full disk.
    #[inline]
    pub fn check_writable(&self) -> CommandResult {
        self.durability.check_writable(&self.config)?;
        self.replication.check_writable(&self.config)
    }

    /// Whether there is a log or a replica to take a unit's effects.
    #[inline]
    pub fn wants_effects(&self) -> bool {
        self.durability.has_log() || self.replication.is_feeding()
    }

    /// Tells the log, snapshots and any group where the replication stream stands. Call it between units.
    #[inline]
    pub fn share_stream_position(&mut self) {
        self.durability.set_stream_position(self.replication.stream_position());
        if let Some(group) = self.replication.group() {
            group.note_position(
                self.replication.group_position(),
                self.shared.watermark.committed(),
            );
        }
    }

    #[inline]
    pub fn savepoint(&self) -> UnitSavepoint {
        UnitSavepoint { data: self.data.savepoint(), outbox: self.outbox.mark() }
    }

    /// Undoes the changes and drops the messages since `savepoint`.
    pub fn roll_back_to(&mut self, savepoint: UnitSavepoint) {
        let had_script_changes = self.data.has_script_changes();
        self.data.roll_back_to(savepoint.data);
        self.outbox.roll_back_to(savepoint.outbox);
        if self.data.tx.change_count() == 0 {
            self.clients.tracking.remember_late_reads();
        }
        if had_script_changes {
            self.share_library_counts();
        }
    }

    /// Call it after any change to the libraries.
    pub fn share_library_counts(&self) {
        let (scripts, catalog) = (&self.shared.scripts, &self.data.catalog);
        scripts.library_count.store(catalog.libraries().len(), Relaxed);
        scripts.function_count.store(catalog.function_count(), Relaxed);
    }
}
