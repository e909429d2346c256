//! INFO about memory and the keys in it.

use crate::executor::process;
use crate::executor::unit::Unit;
use crate::info::Info;
use crate::memory;

pub fn memory(Unit { state, vm, .. }: &Unit<'_>, info: &mut Info) {
    let used = memory::used();
    let lua_heap = vm.as_ref().map_or(state.stats.gauges.lua_heap, |vm| vm.heap_bytes());
    info.size("used_memory", used);
    info.size("used_memory_peak", state.stats.gauges.peak_memory.max(used));
    if let Some(resident) = process::resident_bytes() {
        info.size("used_memory_rss", resident);
        let ratio = resident as f64 / used.max(1) as f64;
        info.field("mem_fragmentation_ratio", format_args!("{ratio:.2}"));
    }
    info.size("used_memory_lua", lua_heap);
    info.size("used_memory_vm_total", lua_heap);
    info.size("used_memory_scripts", state.data.catalog.source_bytes());
    info.field("number_of_cached_scripts", state.data.catalog.scripts().len());
    info.field("number_of_functions", state.data.catalog.function_count());
    info.field("number_of_libraries", state.data.catalog.libraries().len());
    info.field("mem_not_counted_for_evict", memory::in_buffers());
    info.size("maxmemory", state.config.maxmemory);
    info.field("maxmemory_policy", "noeviction");
    info.field("mem_allocator", memory::ALLOCATOR);
}

pub fn keyspace(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    /// The average is an estimate from this many keys, which come in order of their hashes.
    const SAMPLE: usize = 256;
    for (number, db) in state.data.tx.dbs().iter().enumerate().filter(|(_, db)| !db.is_empty()) {
        let expiries = db.iter().take(SAMPLE).filter_map(|entry| entry.expiry());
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
