//! The allocator, with the counts behind `maxmemory` and `script-maxmemory`.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

use mimalloc::MiMalloc;

/// The allocator's name, for INFO.
pub const ALLOCATOR: &str = "mimalloc";

/// A thread reports to the shared total in steps of this size, so that counting costs no atomics.
const REPORT_STEP: usize = 32 * 1024;

/// Partly used huge pages waste some 5 MiB, which stops mattering at this size.
const HUGE_PAGES_FROM: isize = 256 << 20;

static TOTAL: AtomicIsize = AtomicIsize::new(0);
/// The most that was in use since [`has_shrunk`] last looked, and since it last said yes.
static RECENT_PEAK: AtomicIsize = AtomicIsize::new(0);
static EARLIER_PEAK: AtomicIsize = AtomicIsize::new(0);
static HUGE_PAGES_WAIT: AtomicBool = AtomicBool::new(false);

thread_local! {
    static BALANCE: Cell<isize> = const { Cell::new(0) };
    static REPORTED: Cell<isize> = const { Cell::new(0) };
}

/// The bytes that the process has allocated, to within 32 KiB for each other thread.
#[inline]
pub fn used() -> usize {
    (TOTAL.load(Relaxed) + BALANCE.get() - REPORTED.get()).max(0) as usize
}

/// The bytes that this thread has allocated less those it has freed. Only differences mean anything.
#[inline]
pub fn thread_balance() -> isize {
    BALANCE.get()
}

/// Whether use has stayed well below its earlier peak since the last call. Buffers that come and
/// go all the time do not count, since their pages would only have to be fetched again.
pub fn has_shrunk() -> bool {
    const WORTH_RETURNING: isize = 16 << 20;
    let recent = RECENT_PEAK.swap(TOTAL.load(Relaxed), Relaxed);
    let earlier = EARLIER_PEAK.fetch_max(recent, Relaxed);
    let has_shrunk = earlier - recent > WORTH_RETURNING.max(earlier / 4);
    if has_shrunk {
        EARLIER_PEAK.store(recent, Relaxed);
    }
    has_shrunk
}

/// Gives freed pages back to the system.
pub fn release_unused() {
    // SAFETY: collecting has no preconditions and touches only the allocator's own state.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

/// Keeps the whole process off transparent huge pages until it holds much data.
pub fn put_off_huge_pages() {
    HUGE_PAGES_WAIT.store(true, Relaxed);
    allow_huge_pages(false);
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn allow_huge_pages(allowed: bool) {
    // Failing costs only some memory or some speed.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(!allowed);
}

#[cold]
fn report(change: isize) {
    let total = TOTAL.fetch_add(change, Relaxed) + change;
    if total > RECENT_PEAK.load(Relaxed) {
        RECENT_PEAK.store(total, Relaxed);
    }
    if total > HUGE_PAGES_FROM && HUGE_PAGES_WAIT.swap(false, Relaxed) {
        allow_huge_pages(true);
    }
}

#[inline]
fn count(change: isize) {
    let balance = BALANCE.get() + change;
    BALANCE.set(balance);
    let unreported = balance - REPORTED.get();
    if unreported.unsigned_abs() >= REPORT_STEP {
        report(unreported);
        REPORTED.set(balance);
    }
}

struct Counting;

#[global_allocator]
static GLOBAL: Counting = Counting;

// SAFETY: every call goes to mimalloc unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract is passed on.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract is passed on.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's contract is passed on.
        unsafe { MiMalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size as isize - layout.size() as isize);
        // SAFETY: the caller's contract is passed on.
        unsafe { MiMalloc.realloc(block, layout, new_size) }
    }
}
