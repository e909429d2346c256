//! What Linux knows about this process. Elsewhere INFO leaves these figures out.

use std::fs;

pub fn resident_bytes() -> Option<usize> {
    let pages: usize =
        fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

/// The time spent in user mode and in the kernel.
pub fn cpu_seconds() -> Option<(f64, f64)> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // Fields 14 and 15. The second field is a name in brackets, which may hold anything.
    let mut ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11);
    let per_second = rustix::param::clock_ticks_per_second() as f64;
    let mut seconds = || Some(ticks.next()?.parse::<f64>().ok()? / per_second);
    Some((seconds()?, seconds()?))
}
