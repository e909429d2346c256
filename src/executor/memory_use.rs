//! Where the memory goes, for INFO and MEMORY STATS alike.

use super::process;
use super::unit::Unit;
use crate::memory;

/// Sizes are in bytes.
pub struct MemoryUse {
    pub used: usize,
    pub peak: usize,
    pub resident: Option<usize>,
    /// What was in use before any script or data was loaded.
    pub startup: usize,
    /// All buffers, among them the next four.
    pub buffers: usize,
    pub client_buffers: usize,
    pub log_buffers: usize,
    pub backlog: usize,
    /// The part of the replication stream that is kept only because replicas have yet to take it.
    pub replica_buffers: usize,
    /// Lua's heap, garbage included.
    pub lua_heap: usize,
    pub script_sources: usize,
    pub library_sources: usize,
    /// The number of each database that has keys, and the size of its table.
    pub tables: Vec<(usize, usize)>,
}

impl MemoryUse {
    pub fn of(Unit { state, vm, .. }: &Unit<'_>) -> Self {
        let (used, catalog) = (memory::used(), &state.data.catalog);
        let stream = state.replication.downstream.stream_bytes();
        let backlog = stream.min(state.config.backlog_size());
        let dbs = state.data.tx.dbs().iter().enumerate().filter(|(_, db)| !db.is_empty());
        Self {
            used,
            peak: state.stats.gauges.peak_memory.max(used),
            resident: process::resident_bytes(),
            startup: state.startup_memory,
            buffers: memory::in_buffers(),
            client_buffers: memory::in_client_buffers(),
            log_buffers: state.durability.log_buffer_bytes(),
            backlog,
            replica_buffers: stream - backlog,
            lua_heap: vm.as_ref().map_or(state.stats.gauges.lua_heap, |vm| vm.heap_bytes()),
            script_sources: catalog.scripts().map(|script| script.source.len()).sum(),
            library_sources: catalog.libraries().map(|library| library.source.len()).sum(),
            tables: dbs.map(|(number, db)| (number, db.table_bytes())).collect(),
        }
    }

    /// All that is neither a key, a value nor something that a script or library keeps.
    pub fn overhead(&self) -> usize {
        let tables: usize = self.tables.iter().map(|(_, bytes)| bytes).sum();
        let sources = self.script_sources + self.library_sources;
        (self.startup + self.buffers + sources + tables).min(self.used)
    }

    pub fn dataset(&self) -> usize {
        self.used - self.overhead()
    }

    pub fn since_startup(&self) -> usize {
        self.used.saturating_sub(self.startup)
    }

    pub fn dataset_percent(&self) -> f64 {
        100.0 * ratio(self.dataset(), self.since_startup())
    }

    pub fn percent_of_peak(&self) -> f64 {
        100.0 * ratio(self.used, self.peak)
    }

    /// Resident memory against what is in use: their ratio, and their difference.
    pub fn fragmentation(&self) -> Option<(f64, i64)> {
        let resident = self.resident?;
        Some((ratio(resident, self.used), resident as i64 - self.used as i64))
    }
}

fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}
