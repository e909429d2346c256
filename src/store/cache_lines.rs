//! Asks the processor to load memory, without waiting for it.
#![allow(unsafe_code)]

const LINE_BYTES: usize = 64;

/// The line that holds this address.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch_at(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, whatever the address, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

/// The lines that hold the first `max_bytes` of these items.
#[inline(always)]
pub fn prefetch<T>(items: &[T], max_bytes: usize) {
    let (start, len) = (items.as_ptr().cast::<u8>(), size_of_val(items).min(max_bytes));
    (0..len).step_by(LINE_BYTES).for_each(|offset| prefetch_at(start.wrapping_add(offset)));
    prefetch_at(start.wrapping_add(len.saturating_sub(1)));
}
