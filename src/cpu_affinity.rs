//! Which CPUs each kind of thread runs on. A process has one such choice, made at its start.

use std::sync::OnceLock;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Serving,
    /// The log, the history and freeing memory.
    Background,
    Snapshots,
}

static CPUS: OnceLock<[CpuSet; 3]> = OnceLock::new();

/// Takes a list for each kind of [`Work`], where an empty one means the CPUs that the process has now.
/// The calling thread is pinned for serving, and so are the threads that it goes on to start.
pub fn start(lists: [&[usize]; 3]) {
    if lists.iter().all(|list| list.is_empty()) {
        return;
    }
    let given = sched_getaffinity(None).unwrap_or_default();
    let _ = CPUS.set(lists.map(|list| {
        let mut set = if list.is_empty() { given } else { CpuSet::new() };
        list.iter().for_each(|&cpu| set.set(cpu));
        set
    }));
    pin(Work::Serving);
}

/// Moves the calling thread to the CPUs for this work.
fn pin(work: Work) {
    if let Some(Err(error)) = CPUS.get().map(|sets| sched_setaffinity(None, &sets[work as usize])) {
        tracing::warn!("Cannot move a thread to the CPUs listed for {work:?}: {error}");
    }
}

/// `job` as the body of a new thread for this work.
pub fn pinned<T>(work: Work, job: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
    move || {
        pin(work);
        job()
    }
}
