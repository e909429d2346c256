//! The pages that blocks are cut from. A page holds blocks of one class until it is empty again.
//!
//! Pages are mapped a region at a time and never unmapped. An empty page's memory goes back to the
//! system, and the page is used again later. All that is known about a page is kept outside it.

use std::alloc::{Layout, handle_alloc_error};
use std::collections::{BTreeMap, BTreeSet};
use std::ptr::{self, NonNull};

use parking_lot::Mutex;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::classes::{CLASSES, Class, PAGE_BYTES};

const REGION_BYTES: usize = 32 << 20;
const PAGES_IN_A_REGION: usize = REGION_BYTES / PAGE_BYTES;
const HUGE_PAGE_BYTES: usize = 2 << 20;

static PAGES: Mutex<Pages> = Mutex::new(Pages {
    regions: Regions(BTreeMap::new()),
    with_room: [const { Vec::new() }; CLASSES],
    empty: BTreeSet::new(),
    released: BTreeSet::new(),
    growing: None,
    counts: PageCounts { in_blocks: 0, in_pages: 0 },
});

/// Free blocks, each of which holds the address of the next. The last holds 0.
pub struct FreeList(usize);

impl FreeList {
    pub const EMPTY: Self = Self(0);

    /// # Safety
    /// The block must be of the list's class, and belongs to the list from now on.
    #[inline]
    pub unsafe fn push(&mut self, block: NonNull<u8>) {
        // SAFETY: every block has room for an address.
        unsafe { block.cast().write_unaligned(self.0) };
        self.0 = block.addr().get();
    }

    #[inline]
    pub fn pop(&mut self) -> Option<NonNull<u8>> {
        let block = NonNull::new(at(self.0))?;
        // SAFETY: `push` wrote an address there, and the list has owned the block since.
        self.0 = unsafe { block.cast().read_unaligned() };
        Some(block)
    }
}

/// A pointer into a region, whose provenance was exposed when it was mapped.
#[inline]
fn at(address: usize) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address)
}

/// Sizes in bytes.
struct PageCounts {
    /// The blocks that are in use, or that threads keep.
    in_blocks: usize,
    /// The pages that those lie in.
    in_pages: usize,
}

/// Pages are named by their addresses.
struct Pages {
    regions: Regions,
    /// For each class, the pages that are neither full nor empty. The last one is filled first.
    with_room: [Vec<usize>; CLASSES],
    empty: BTreeSet<usize>,
    /// The empty pages that take no memory.
    released: BTreeSet<usize>,
    /// The region that released pages are being taken from, so that it may have huge pages.
    growing: Option<usize>,
    counts: PageCounts,
}

/// By their addresses.
struct Regions(BTreeMap<usize, Vec<Page>>);

struct Page {
    freed: FreeList,
    /// How many of its blocks are in use. If none is in `freed`, they are its first ones.
    used: usize,
    /// Its index in `with_room`, while it is there.
    place: usize,
}

impl Page {
    const UNUSED: Self = Self { freed: FreeList::EMPTY, used: 0, place: 0 };
}

impl Regions {
    fn start_of(&self, address: usize) -> usize {
        *self.0.range(..=address).next_back().expect("every page is in a region").0
    }

    fn page(&mut self, address: usize) -> &mut Page {
        let region = self.0.range_mut(..=address).next_back();
        let (start, pages) = region.expect("every page is in a region");
        &mut pages[(address - start) / PAGE_BYTES]
    }
}

impl Pages {
    fn add_with_room(&mut self, class: Class, address: usize) {
        let with_room = &mut self.with_room[class.index()];
        self.regions.page(address).place = with_room.len();
        with_room.push(address);
    }

    fn retire(&mut self, class: Class, address: usize) {
        let with_room = &mut self.with_room[class.index()];
        let place = std::mem::replace(self.regions.page(address), Page::UNUSED).place;
        with_room.swap_remove(place);
        if let Some(&moved) = with_room.get(place) {
            self.regions.page(moved).place = place;
        }
        self.empty.insert(address);
        self.counts.in_pages -= PAGE_BYTES;
    }

    fn take_empty_page(&mut self) -> usize {
        self.counts.in_pages += PAGE_BYTES;
        if let Some(address) = self.empty.pop_first() {
            return address;
        }
        if self.released.is_empty() {
            let start = map_region();
            self.regions.0.insert(start, (0..PAGES_IN_A_REGION).map(|_| Page::UNUSED).collect());
            self.released.extend((start..start + REGION_BYTES).step_by(PAGE_BYTES));
        }
        let address = self.released.pop_first().expect("a region has pages");
        let region = self.regions.start_of(address);
        if self.growing.replace(region) != Some(region) {
            allow_huge_pages(region, true);
        }
        address
    }
}

/// Takes `count` blocks.
pub fn take(class: Class, count: usize) -> FreeList {
    let (pages, mut blocks, mut left) = (&mut *PAGES.lock(), FreeList::EMPTY, count);
    let (size, capacity) = (class.block_bytes(), class.blocks_in_a_page());
    while left > 0 {
        let Some(&address) = pages.with_room[class.index()].last() else {
            let address = pages.take_empty_page();
            pages.add_with_room(class, address);
            continue;
        };
        let page = pages.regions.page(address);
        while left > 0 && page.used < capacity {
            let block = page.freed.pop().or(NonNull::new(at(address + page.used * size)));
            // SAFETY: the block was free, or is the first one of the page that was never used.
            unsafe { blocks.push(block.expect("no page is at address 0")) };
            (page.used, left) = (page.used + 1, left - 1);
        }
        if page.used == capacity {
            pages.with_room[class.index()].pop();
        }
    }
    pages.counts.in_blocks += count * size;
    blocks
}

pub fn give_back(class: Class, mut blocks: FreeList) {
    if blocks.0 == 0 {
        return;
    }
    let (pages, capacity) = (&mut *PAGES.lock(), class.blocks_in_a_page());
    while let Some(block) = blocks.pop() {
        let address = block.addr().get() / PAGE_BYTES * PAGE_BYTES;
        let page = pages.regions.page(address);
        // SAFETY: the block has just left a list of this class, and lies in this page.
        unsafe { page.freed.push(block) };
        page.used -= 1;
        match page.used {
            0 => pages.retire(class, address),
            used if used == capacity - 1 => pages.add_with_room(class, address),
            _ => {}
        }
        pages.counts.in_blocks -= class.block_bytes();
    }
}

/// The bytes of unused room that moving blocks could free, and those of the blocks themselves.
pub fn slack_and_block_bytes() -> (usize, usize) {
    let Pages { with_room, counts, .. } = &*PAGES.lock();
    // However the blocks are moved, each class keeps one page that is partly filled.
    let kept = with_room.iter().filter(|pages| !pages.is_empty()).count() * PAGE_BYTES;
    ((counts.in_pages - counts.in_blocks).saturating_sub(kept), counts.in_blocks)
}

/// Blocks that are then allocated anew end up side by side, which leaves whole huge pages empty.
pub fn fill_low_pages_first() {
    let Pages { with_room, regions, .. } = &mut *PAGES.lock();
    for addresses in with_room {
        addresses.sort_unstable_by(|a, b| b.cmp(a));
        for (place, &address) in addresses.iter().enumerate() {
            regions.page(address).place = place;
        }
    }
}

/// Gives the memory of empty pages back to the system. Other threads may allocate meanwhile.
pub fn release_empty_pages() {
    let mut left = PAGES.lock().empty.len();
    while left > 0 {
        let mut pages = PAGES.lock();
        let Some(last) = pages.empty.pop_last() else { return };
        let (region, end, mut start) = (pages.regions.start_of(last), last + PAGE_BYTES, last);
        while !start.is_multiple_of(HUGE_PAGE_BYTES) && pages.empty.remove(&(start - PAGE_BYTES)) {
            start -= PAGE_BYTES;
        }
        pages.growing = None;
        drop(pages);
        // The kernel would fill the gaps again, to make huge pages.
        allow_huge_pages(region, false);
        // SAFETY: the pages hold no block, and are in no list that another thread takes from.
        let _ = unsafe { mm::madvise(at(start).cast(), end - start, DISCARD) };
        PAGES.lock().released.extend((start..end).step_by(PAGE_BYTES));
        left = left.saturating_sub((end - start) / PAGE_BYTES);
    }
}

#[cfg(target_os = "linux")]
const DISCARD: Advice = Advice::LinuxDontNeed;
#[cfg(not(target_os = "linux"))]
const DISCARD: Advice = Advice::DontNeed;

fn map_region() -> usize {
    let (bytes, access) = (REGION_BYTES + HUGE_PAGE_BYTES, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the kernel chooses an address at which nothing is mapped.
    let mapped = unsafe { mm::mmap_anonymous(ptr::null_mut(), bytes, access, MapFlags::PRIVATE) };
    let Ok(mapped) = mapped else { handle_alloc_error(Layout::new::<[u8; REGION_BYTES]>()) };
    mapped.expose_provenance().next_multiple_of(HUGE_PAGE_BYTES)
}

/// They are still off while [`crate::memory`] keeps the whole process off them.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn allow_huge_pages(region: usize, allowed: bool) {
    #[cfg(target_os = "linux")]
    {
        let advice = if allowed { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
        // SAFETY: this advice changes no contents. Failing costs only some memory or some speed.
        let _ = unsafe { mm::madvise(at(region).cast(), REGION_BYTES, advice) };
    }
}
