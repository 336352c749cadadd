//! What this process consumes.

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

pub struct Usage {
    pub cpu_seconds: f64,
    pub resident_bytes: i64,
    pub open_descriptors: i64,
}

impl Usage {
    pub fn of_this_process() -> Option<Self> {
        let (times, status) =
            (getrusage(UsageWho::RUSAGE_SELF).ok()?, std::fs::read_to_string("/proc/self/status").ok()?);
        let resident_kib: i64 =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok())?;
        Some(Self {
            cpu_seconds: (times.user_time() + times.system_time()).num_microseconds() as f64 / 1e6,
            resident_bytes: resident_kib << 10,
            open_descriptors: std::fs::read_dir("/proc/self/fd").ok()?.count() as i64,
        })
    }
}
