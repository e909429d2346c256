//! What Linux knows about this process. Elsewhere INFO leaves these figures out.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A file under /proc. It stays open, since opening it takes longer than reading it.
struct ProcFile<T> {
    path: &'static str,
    parse: fn(&str) -> Option<T>,
    file: OnceLock<Option<File>>,
    latest: Mutex<Option<(Instant, T)>>,
}

impl<T: Copy> ProcFile<T> {
    /// A reading serves for this long, since it takes as long as the rest of MEMORY STATS.
    const FRESH_FOR: Duration = Duration::from_millis(1);

    const fn new(path: &'static str, parse: fn(&str) -> Option<T>) -> Self {
        Self { path, parse, file: OnceLock::new(), latest: Mutex::new(None) }
    }

    fn read(&self) -> Option<T> {
        let (mut latest, now) = (self.latest.lock(), Instant::now());
        if latest.is_none_or(|(read_at, _)| now - read_at >= Self::FRESH_FOR) {
            let (file, mut start) =
                (self.file.get_or_init(|| File::open(self.path).ok()), [0; 512]);
            let len = file.as_ref()?.read_at(&mut start, 0).ok()?;
            *latest = Some((now, (self.parse)(&String::from_utf8_lossy(&start[..len]))?));
        }
        latest.map(|(_, value)| value)
    }
}

pub fn executable() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_exe().unwrap_or_default());
    &PATH
}

pub fn resident_bytes() -> Option<usize> {
    static STATM: ProcFile<usize> = ProcFile::new("/proc/self/statm", |statm| {
        Some(statm.split(' ').nth(1)?.parse::<usize>().ok()? * rustix::param::page_size())
    });
    STATM.read()
}

/// The machine's memory.
pub fn system_bytes() -> Option<usize> {
    static BYTES: LazyLock<Option<usize>> = LazyLock::new(|| {
        let total = |all: &str| {
            let kilobytes = all.strip_prefix("MemTotal:")?.split_whitespace().next()?;
            Some(kilobytes.parse::<usize>().ok()? * 1024)
        };
        ProcFile::new("/proc/meminfo", total).read()
    });
    *BYTES
}

/// The time spent in user mode and in the kernel.
pub fn cpu_seconds() -> Option<(f64, f64)> {
    static STAT: ProcFile<(f64, f64)> = ProcFile::new("/proc/self/stat", |stat| {
        // Fields 14 and 15. The second field is a name in brackets, which may hold anything.
        let mut ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11);
        let per_second = rustix::param::clock_ticks_per_second() as f64;
        let mut seconds = || Some(ticks.next()?.parse::<f64>().ok()? / per_second);
        Some((seconds()?, seconds()?))
    });
    STAT.read()
}
