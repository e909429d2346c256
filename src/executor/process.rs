//! What Linux knows about this process. Elsewhere INFO leaves these figures out.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{LazyLock, OnceLock};

/// A file under /proc. It stays open, since opening it takes longer than reading it.
struct ProcFile(&'static str, OnceLock<Option<File>>);

impl ProcFile {
    const fn new(path: &'static str) -> Self {
        Self(path, OnceLock::new())
    }

    fn read_start(&self) -> Option<String> {
        let (file, mut start) = (self.1.get_or_init(|| File::open(self.0).ok()), [0; 512]);
        let len = file.as_ref()?.read_at(&mut start, 0).ok()?;
        Some(String::from_utf8_lossy(&start[..len]).into())
    }
}

pub fn resident_bytes() -> Option<usize> {
    static STATM: ProcFile = ProcFile::new("/proc/self/statm");
    let pages: usize = STATM.read_start()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

/// The machine's memory.
pub fn system_bytes() -> Option<usize> {
    static BYTES: LazyLock<Option<usize>> = LazyLock::new(|| {
        let all = ProcFile::new("/proc/meminfo").read_start()?;
        let kilobytes = all.strip_prefix("MemTotal:")?.split_whitespace().next()?;
        Some(kilobytes.parse::<usize>().ok()? * 1024)
    });
    *BYTES
}

/// The time spent in user mode and in the kernel.
pub fn cpu_seconds() -> Option<(f64, f64)> {
    static STAT: ProcFile = ProcFile::new("/proc/self/stat");
    let stat = STAT.read_start()?;
    // Fields 14 and 15. The second field is a name in brackets, which may hold anything.
    let mut ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11);
    let per_second = rustix::param::clock_ticks_per_second() as f64;
    let mut seconds = || Some(ticks.next()?.parse::<f64>().ok()? / per_second);
    Some((seconds()?, seconds()?))
}
