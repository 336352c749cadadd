//! Gives freed memory back to the kernel. By itself glibc gives back only the end of a heap.

use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(15);

/// Beside one for each core: enough that the store's thread, which starts after sled's seven, waits for no other's lock.
const SPARE_ARENAS: usize = 14;

/// Every arena keeps slack of its own, and glibc would make eight for each core. Call this before any thread starts.
pub fn limit_arenas() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // SAFETY: this only sets a limit of the allocator.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, (cores + SPARE_ARENAS) as libc::c_int) };
}

pub fn give_back() {
    // SAFETY: this only returns free memory to the kernel.
    unsafe { libc::malloc_trim(0) };
}

pub async fn keep_giving_back() {
    loop {
        tokio::time::sleep(PERIOD).await;
        give_back();
    }
}
