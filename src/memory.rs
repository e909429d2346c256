//! The allocator, with the counts behind `maxmemory` and `script-maxmemory`.
//!
//! `maxmemory` judges data, which is all that is in use except the [`BufferBytes`]. Buffers for
//! clients, replicas, the log and snapshots have limits of their own.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

use mimalloc::MiMalloc;
use rustix::mm::{Advice, madvise};

/// The allocator's name, for INFO.
pub const ALLOCATOR: &str = "mimalloc";

/// A thread reports to the shared total in steps of this size, so that counting costs no atomics.
const REPORT_STEP: usize = 32 * 1024;

/// Partly used huge pages waste some 5 MiB, which stops mattering at this size.
const HUGE_PAGES_FROM: isize = 256 << 20;

/// The allocator unmaps a block larger than this as soon as it is freed.
const MAPPED_BYTES: usize = 32 << 20;
/// A thread that frees in the background lets others run after this much, which takes about 0.3 ms.
const FREED_PER_TURN: usize = 512 << 10;

static TOTAL: AtomicIsize = AtomicIsize::new(0);
/// The most that was in use since [`has_shrunk`] last looked, and since it last said yes.
static RECENT_PEAK: AtomicIsize = AtomicIsize::new(0);
static EARLIER_PEAK: AtomicIsize = AtomicIsize::new(0);
static HUGE_PAGES_AT: AtomicIsize = AtomicIsize::new(HUGE_PAGES_FROM);
static HUGE_PAGES_WAIT: AtomicBool = AtomicBool::new(false);
static HUGE_PAGES_BEGUN: AtomicBool = AtomicBool::new(false);
static HUGE_PAGES_PAUSED: AtomicBool = AtomicBool::new(false);
static BUFFERS: AtomicIsize = AtomicIsize::new(0);
static CLIENT_BUFFERS: AtomicIsize = AtomicIsize::new(0);
static LUA_HEAPS: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static BALANCE: Cell<isize> = const { Cell::new(0) };
    static REPORTED: Cell<isize> = const { Cell::new(0) };
    /// 0 until the thread's first report and after its last, so that nothing stays unreported.
    static STEP: Cell<usize> = const { Cell::new(0) };
    static LAST_REPORT: ReportAtExit = const { ReportAtExit };
    /// After [`yield_while_freeing`]: the balance at the thread's last yield.
    static YIELDED_AT: Cell<Option<isize>> = const { Cell::new(None) };
}

struct ReportAtExit;

impl Drop for ReportAtExit {
    fn drop(&mut self) {
        STEP.set(0);
        count(0);
    }
}

macro_rules! share_of {
    ($total:ident, $(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Default)]
        pub struct $name(usize);

        impl $name {
            #[inline]
            pub fn of(bytes: usize) -> Self {
                let mut counted = Self(0);
                counted.set(bytes);
                counted
            }

            pub fn get(&self) -> usize {
                self.0
            }

            #[inline]
            pub fn set(&mut self, bytes: usize) {
                if bytes != self.0 {
                    $total.fetch_add(bytes as isize - self.0 as isize, Relaxed);
                    self.0 = bytes;
                }
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                self.set(0);
            }
        }
    };
}

share_of! {
    BUFFERS,
    /// The size of one owner's buffers, which `maxmemory` leaves out until this is dropped.
    BufferBytes
}

share_of! {
    CLIENT_BUFFERS,
    /// The same for the buffers of connections, which INFO also gives by themselves.
    ClientBufferBytes
}

share_of! {
    LUA_HEAPS,
    /// What one Lua VM keeps between runs. LuaJIT has its own allocator, which nothing else counts.
    LuaHeapBytes
}

/// The bytes that the process has in use, to within 32 KiB for each other thread.
#[inline]
pub fn used() -> usize {
    (TOTAL.load(Relaxed) + BALANCE.get() - REPORTED.get() + LUA_HEAPS.load(Relaxed)).max(0) as usize
}

/// The part of [`used`] that is in buffers.
#[inline]
pub fn in_buffers() -> usize {
    BUFFERS.load(Relaxed) as usize + in_client_buffers()
}

#[inline]
pub fn in_client_buffers() -> usize {
    CLIENT_BUFFERS.load(Relaxed) as usize
}

/// What `maxmemory` judges.
#[inline]
pub fn in_data() -> usize {
    used().saturating_sub(in_buffers())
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

/// Gives freed pages back to the system. That takes up to 50 ms for each gigabyte.
pub fn release_unused() {
    collect(true);
}

/// From now on only [`release_unused`] gives pages back, but for those of huge blocks. The
/// allocator would do it in whichever thread allocates next, and that may be serving clients.
pub fn release_only_when_asked() {
    const A_YEAR_IN_MS: std::ffi::c_long = 365 * 24 * 3_600_000;
    // SAFETY: the options are numbers, which the allocator reads each time that it frees a page.
    unsafe {
        libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_purge_delay, A_YEAR_IN_MS);
        // In KiB. By default only whole huge pages go back, and scattered deletions empty none.
        libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_arena_purge_min_size, 64);
    }
}

/// Makes this thread give up its core now and then as it frees memory. A thread that serves clients
/// would otherwise wait behind it for a whole tick of the scheduler.
pub fn yield_while_freeing() {
    YIELDED_AT.set(Some(BALANCE.get()));
}

/// Gives the pages of a huge block back a few at a time. Unmapping them all at once would lock the
/// address space for 30 ms a gigabyte, against every thread that starts, ends or maps memory.
///
/// # Safety
/// The block's bytes must not be read again.
#[cold]
unsafe fn release_in_pieces(block: *mut u8, size: usize) {
    const PIECE: usize = 4 << 20;
    for offset in (block.align_offset(PIECE)..size - PIECE).step_by(PIECE) {
        // SAFETY: the piece is whole pages within the block. A failure only leaves them in place.
        let _ = unsafe { madvise(block.add(offset).cast(), PIECE, Advice::LinuxDontNeed) };
        if YIELDED_AT.get().is_some() {
            std::thread::yield_now();
        }
    }
}

/// Takes back the blocks that this thread allocated and others have freed. Until it does, their
/// pages cannot be released.
pub fn gather_freed_blocks() {
    collect(false);
}

fn collect(releases_pages: bool) {
    // SAFETY: collecting has no preconditions and touches only the allocator's own state.
    unsafe { libmimalloc_sys::mi_collect(releases_pages) }
}

/// mimalloc's statistics, as it prints them.
pub fn allocator_report() -> Vec<u8> {
    unsafe extern "C" fn append(text: *const c_char, report: *mut c_void) {
        // SAFETY: mimalloc passes a C string, and the pointer that it was given below.
        unsafe { (*report.cast::<Vec<u8>>()).extend_from_slice(CStr::from_ptr(text).to_bytes()) }
    }
    let mut report = Vec::with_capacity(16 << 10);
    // SAFETY: `append` is called only during this call, while `report` is alive.
    unsafe { libmimalloc_sys::mi_stats_print_out(Some(append), (&raw mut report).cast()) };
    report
}

/// Keeps the whole process off transparent huge pages until it holds much data.
pub fn put_off_huge_pages() {
    HUGE_PAGES_WAIT.store(true, Relaxed);
    allow_huge_pages(false);
}

/// The same after data has been compacted, until it has grown by a quarter. The kernel would
/// otherwise make huge pages by filling the gaps that were just released.
pub fn put_off_huge_pages_again() {
    if HUGE_PAGES_BEGUN.swap(false, Relaxed) || HUGE_PAGES_WAIT.load(Relaxed) {
        HUGE_PAGES_AT.store(HUGE_PAGES_FROM.max(in_data() as isize / 4 * 5), Relaxed);
        put_off_huge_pages();
    }
}

/// While paused, fresh memory comes in small pages. The first touch of a huge one can hold a
/// thread for 4 ms in a virtual machine, which is longer than a snapshot may make a client wait.
pub fn pause_huge_pages(is_paused: bool) {
    if HUGE_PAGES_PAUSED.swap(is_paused, Relaxed) != is_paused && HUGE_PAGES_BEGUN.load(Relaxed) {
        allow_huge_pages(!is_paused);
    }
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn allow_huge_pages(allowed: bool) {
    // Failing costs only some memory or some speed.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(!allowed);
}

#[cold]
fn report(balance: isize) {
    let change = balance - REPORTED.replace(balance);
    // The first use arranges for the thread's last report. It fails once that is under way.
    if STEP.get() == 0 && LAST_REPORT.try_with(|_| ()).is_ok() {
        STEP.set(REPORT_STEP);
    }
    if YIELDED_AT.get().is_some_and(|at| at.abs_diff(balance) >= FREED_PER_TURN) {
        YIELDED_AT.set(Some(balance));
        std::thread::yield_now();
    }
    let total = TOTAL.fetch_add(change, Relaxed) + change;
    if total > RECENT_PEAK.load(Relaxed) {
        RECENT_PEAK.store(total, Relaxed);
    }
    if total - in_buffers() as isize > HUGE_PAGES_AT.load(Relaxed)
        && HUGE_PAGES_WAIT.swap(false, Relaxed)
    {
        HUGE_PAGES_BEGUN.store(true, Relaxed);
        allow_huge_pages(!HUGE_PAGES_PAUSED.load(Relaxed));
    }
}

/// Counts bytes that were allocated or freed. The slab calls it too, for blocks of its own.
#[inline]
pub(crate) fn count(change: isize) {
    let balance = BALANCE.get() + change;
    BALANCE.set(balance);
    if balance.abs_diff(REPORTED.get()) >= STEP.get() {
        report(balance);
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
        if layout.size() > MAPPED_BYTES {
            // SAFETY: the caller is done with the block.
            unsafe { release_in_pieces(block, layout.size()) };
        }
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
