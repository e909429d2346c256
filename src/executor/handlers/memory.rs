//! MEMORY.

use crate::commands::{Access::*, Args, CommandError, CommandResult, Keys, flags::*};
use crate::executor::memory_use::MemoryUse;
use crate::executor::unit::{Handler, Row, Unit};
use crate::info::human_size;
use crate::memory;
use crate::resp::Reply;
use crate::store::Tx;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("memory|usage", Handler::Data(usage)).arity(-3).keys(Keys::SECOND, &[Inspect]).flags(&[READONLY])
        .doc("key [SAMPLES count]", "Estimates the bytes that a key and its value take."),
    Row::new("memory|purge", Handler::Data(|_, _, reply| { memory::release_unused(); reply.ok(); Ok(()) })).arity(2)
        .doc("", "Gives freed memory back to the system."),
    Row::new("memory|stats", Handler::Server(stats)).arity(2)
        .doc("", "Says where the memory goes."),
    Row::new("memory|doctor", Handler::Server(doctor)).arity(2)
        .doc("", "Describes anything unusual in the use of memory."),
    Row::new("memory|malloc-stats", Handler::Server(malloc_stats)).arity(2)
        .doc("", "Gives the allocator's own report."),
];

fn usage(tx: &mut Tx, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let mut options = args.options(3);
    while let Some(word) = options.keyword() {
        if &word[..] != b"SAMPLES" || options.int()? < 0 {
            return Err(CommandError::SYNTAX);
        }
    }
    match tx.peek_in(tx.selected(), args[2]) {
        Some(entry) => reply.count(entry.memory_usage()),
        None => reply.null(),
    }
    Ok(())
}

fn stats(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (memory, keys) = (MemoryUse::of(unit), unit.state.data.key_count());
    let sizes = [
        ("peak.allocated", memory.peak),
        ("total.allocated", memory.used),
        ("startup.allocated", memory.startup),
        ("replication.backlog", memory.backlog),
        ("clients.slaves", memory.replica_buffers),
        ("clients.normal", memory.client_buffers),
        ("aof.buffer", memory.log_buffers),
        ("lua.caches", memory.script_sources),
        ("functions.caches", memory.library_sources),
        ("script.VMs", memory.lua_heap),
        ("overhead.total", memory.overhead()),
        ("keys.count", keys),
        ("keys.bytes-per-key", memory.since_startup().checked_div(keys).unwrap_or(0)),
        ("dataset.bytes", memory.dataset()),
    ];
    let shares = [
        ("dataset.percentage", memory.dataset_percent()),
        ("peak.percentage", memory.percent_of_peak()),
    ];
    let fragmentation = memory.fragmentation();
    reply.map(sizes.len() + memory.tables.len() + shares.len() + fragmentation.map_or(0, |_| 2));
    for (name, size) in sizes {
        reply.bulk(name);
        reply.count(size);
    }
    for (db, table) in &memory.tables {
        reply.bulk(format!("db.{db}"));
        reply.map(1);
        reply.bulk("overhead.hashtable.main");
        reply.count(*table);
    }
    for (name, percent) in shares {
        reply.bulk(name);
        reply.double(percent);
    }
    if let Some((ratio, bytes)) = fragmentation {
        reply.bulk("fragmentation");
        reply.double(ratio);
        reply.bulk("fragmentation.bytes");
        reply.int(bytes);
    }
    Ok(())
}

fn doctor(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let memory = MemoryUse::of(unit);
    let (used, limit) = (memory.used, unit.state.config.maxmemory);
    let data = used.saturating_sub(memory.buffers);
    let mut report = format!("{} are in use.\n", human_size(used));
    let mut note =
        |bytes: usize, what: &str| report += &format!("\n* {} {what}\n", human_size(bytes));
    if limit > 0 && data > limit / 10 * 9 {
        note(data, "count for maxmemory, which is over 90% of it. Raise it, or remove data.");
    }
    // Smaller amounts are usual in any server.
    let is_large = |bytes: usize| bytes > (used / 2).max(64 << 20);
    let unused = memory.resident.unwrap_or(0).saturating_sub(used);
    let findings = [
        (memory.peak - used, "more were in use at the peak. Size the machine for that."),
        (
            unused,
            "are resident but not in use. MEMORY PURGE gives back the pages that are wholly free.",
        ),
        (
            memory.buffers,
            "are in buffers. Look for a large omem in CLIENT LIST, and for replicas that lag.",
        ),
        (memory.lua_heap, "are in Lua's heap. Look for libraries that keep data in their locals."),
        (
            memory.script_sources,
            "are the source of scripts. Pass values as arguments, not in new scripts.",
        ),
    ];
    findings
        .into_iter()
        .filter(|(bytes, _)| is_large(*bytes))
        .for_each(|(bytes, what)| note(bytes, what));
    if report.lines().count() == 1 {
        report += "Nothing about it is unusual.\n";
    }
    reply.verbatim(b"txt", report.as_bytes());
    Ok(())
}

fn malloc_stats(_: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.verbatim(b"txt", &memory::allocator_report());
    Ok(())
}
