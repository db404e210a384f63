//! The table's memory and the prefetch: all of the crate's `unsafe`.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicU64;

/// `len` default values, every page touched, so that no page fault lands in a check.
pub(crate) fn resident<T: Default>(len: usize) -> Option<Box<[T]>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).ok()?;
    advise_huge_pages(values.spare_capacity_mut());
    values.resize_with(len, T::default);
    Some(values.into_boxed_slice())
}

/// `len` zero words, whose pages the system supplies only as they are used.
pub(crate) fn zeroed_on_demand(len: usize) -> Option<Box<[AtomicU64]>> {
    if len == 0 {
        return Some(Box::default());
    }
    let layout = Layout::array::<AtomicU64>(len).ok()?;
    // SAFETY: the layout's size is not zero.
    let words = ptr::NonNull::new(unsafe { alloc_zeroed(layout) })?.cast::<AtomicU64>();
    // SAFETY: the global allocator gave this block with the layout that the box will free it
    // with, and zero bytes are a valid `AtomicU64`.
    Some(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(words.as_ptr(), len)) })
}

/// Spares a large table most of its TLB misses.
#[cfg(target_os = "linux")]
fn advise_huge_pages<T>(memory: &mut [MaybeUninit<T>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies inside `memory`, and this advice changes no contents. If the
        // kernel declines, the table works on small pages.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages<T>(_: &mut [MaybeUninit<T>]) {}

/// Starts loading the cache line that `value` begins in.
#[inline(always)]
pub(crate) fn prefetch<T>(value: &T) {
    let address = ptr::from_ref(value);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can see, and x86-64 always has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{}]",
            in(reg) address,
            options(nostack, readonly, preserves_flags),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}
