//! glibc's allocator, except that large zeroed blocks cost no memory until they are used.
//!
//! Each sled database has 6 MiB of page tables, nearly all of which stay zero. Where the heap has a hole of that size,
//! as it does after a burst, `calloc` would put them there and touch every page.

use std::alloc::{GlobalAlloc, Layout, System};

const LARGE: usize = 1 << 20;
/// A multiple of every page size that Linux has on the supported processors.
const STRIDE: usize = 64 << 10;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

// SAFETY: every block comes from `System` and goes back to it with the same layout.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller has the same duties.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller has the same duties.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller has the same duties.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if layout.size() < LARGE {
            // SAFETY: the caller has the same duties.
            return unsafe { System.alloc_zeroed(layout) };
        }
        // SAFETY: the caller has the same duties, and a block that is not null is new and of that size.
        unsafe {
            let block = System.alloc(layout);
            if !block.is_null() {
                clear(block, layout.size());
            }
            block
        }
    }
}

/// # Safety
/// `block` is `size` bytes of the heap, at least [`LARGE`], that nobody else uses.
unsafe fn clear(block: *mut u8, size: usize) {
    let head = block.addr().next_multiple_of(STRIDE) - block.addr();
    let middle = (size - head) / STRIDE * STRIDE;
    // SAFETY: all three parts lie in the block. The heap is private and anonymous, so dropped pages come back as zeros.
    unsafe {
        let is_dropped = libc::madvise(block.add(head).cast(), middle, libc::MADV_DONTNEED) == 0;
        let rest = if is_dropped { head + middle } else { head };
        block.write_bytes(0, head);
        block.add(rest).write_bytes(0, size - rest);
    }
}

#[test]
fn a_used_block_is_cleared_and_its_neighbours_are_not() {
    for (start, size) in [(1, LARGE), (4096, LARGE + 5), (STRIDE - 1, 2 * LARGE - 1)] {
        let mut heap = vec![1_u8; 3 * LARGE];
        // SAFETY: that part lies in `heap`.
        unsafe { clear(heap.as_mut_ptr().add(start), size) };
        assert!(heap.iter().enumerate().all(|(index, byte)| (*byte == 0) == (start..start + size).contains(&index)));
    }
}
