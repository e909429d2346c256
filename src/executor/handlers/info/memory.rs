//! INFO about memory and the keys in it.

use crate::clock::NANOS_PER_SECOND;
use crate::executor::memory_use::MemoryUse;
use crate::executor::process;
use crate::executor::unit::Unit;
use crate::info::Info;
use crate::{memory, store};

pub fn memory(unit: &Unit<'_>, info: &mut Info) {
    let (state, memory) = (&*unit.state, MemoryUse::of(unit));
    info.size("used_memory", memory.used);
    info.size("used_memory_peak", memory.peak);
    info.field("used_memory_peak_time", state.stats.gauges.peak_memory_at / NANOS_PER_SECOND);
    info.field("used_memory_peak_perc", format_args!("{:.2}%", memory.percent_of_peak()));
    info.field("used_memory_overhead", memory.overhead());
    info.field("used_memory_startup", memory.startup);
    info.field("used_memory_dataset", memory.dataset());
    info.field("used_memory_dataset_perc", format_args!("{:.2}%", memory.dataset_percent()));
    if let Some((resident, (ratio, bytes))) = memory.resident.zip(memory.fragmentation()) {
        info.size("used_memory_rss", resident);
        info.decimal("mem_fragmentation_ratio", ratio);
        info.field("mem_fragmentation_bytes", bytes);
    }
    process::system_bytes().inspect(|&bytes| info.size("total_system_memory", bytes));
    // Scripts and functions share one VM.
    info.size("used_memory_lua", memory.lua_heap);
    info.field("used_memory_vm_eval", memory.lua_heap);
    info.size("used_memory_vm_total", memory.lua_heap);
    info.field("used_memory_scripts_eval", memory.script_sources);
    info.field("used_memory_functions", memory.library_sources);
    info.size("used_memory_scripts", memory.script_sources + memory.library_sources);
    info.field("number_of_cached_scripts", state.data.catalog.scripts().len());
    info.field("number_of_functions", state.data.catalog.function_count());
    info.field("number_of_libraries", state.data.catalog.libraries().len());
    info.field("mem_not_counted_for_evict", memory.buffers);
    info.field("mem_replication_backlog", memory.backlog);
    info.field("mem_total_replication_buffers", memory.backlog + memory.replica_buffers);
    info.field("mem_clients_slaves", memory.replica_buffers);
    info.field("mem_clients_normal", memory.client_buffers);
    info.field("mem_aof_buffer", memory.log_buffers);
    info.size("maxmemory", state.config.maxmemory);
    info.field("maxmemory_policy", state.config.maxmemory_policy.name());
    info.field("active_defrag_running", u8::from(state.compaction.is_running()));
    info.field("mem_allocator", memory::ALLOCATOR);
    let (pending, freed) = store::lazy_free_counts();
    info.field("lazyfree_pending_objects", pending);
    info.field("lazyfreed_objects", freed);
}

pub fn keyspace(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    /// The average is an estimate from this many keys, which come in order of their hashes.
    const SAMPLE: usize = 256;
    for (number, db) in state.data.tx.dbs().iter().enumerate().filter(|(_, db)| !db.is_empty()) {
        let sample = if db.expiring() > 0 { SAMPLE } else { 0 };
        let expiries = db.iter().take(sample).filter_map(|entry| entry.expiry());
        let (count, total) = expiries.fold((0, 0), |(count, total), expiry| {
            (count + 1, total + i128::from(expiry.saturating_sub(state.data.tx.now()).max(0)))
        });
        let (keys, expires, average) = (db.len(), db.expiring(), total / count.max(1));
        let hashes = db.expiring_hashes();
        info.field(
            format_args!("db{number}"),
            format_args!("keys={keys},expires={expires},avg_ttl={average},subexpiry={hashes}"),
        );
    }
}
