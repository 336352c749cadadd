//! Gives freed memory back to the kernel. By itself glibc gives back only the end of a heap.

use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(15);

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
