//! What the machine has, and how much of it pods may have.

use std::path::Path;

use coracle_api::Quantity;
use coracle_api::pod::Amounts;
use coracle_host::files::DiskUsage;
use coracle_runtime::cgroups;

use crate::Config;
use crate::eviction::Signal;

pub fn cpus() -> i64 {
    nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1)
}

pub fn memory() -> i64 {
    nix::sys::sysinfo::sysinfo().map_or(0, |machine| machine.ram_total() as i64)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

/// Threads count too.
pub fn max_processes() -> i64 {
    let limits = ["/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max"];
    limits.iter().filter_map(|file| read(file).parse().ok()).min().unwrap_or(0)
}

/// Of a file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub bytes: i64,
    pub available_bytes: i64,
    pub inodes: i64,
    pub free_inodes: i64,
}

impl Space {
    pub fn used(&self) -> DiskUsage {
        DiskUsage { bytes: (self.bytes - self.available_bytes) as u64, inodes: (self.inodes - self.free_inodes) as u64 }
    }
}

pub fn space(path: &Path) -> Space {
    let count = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    nix::sys::statvfs::statvfs(path).map_or(Space::default(), |disk| Space {
        bytes: count(disk.blocks().saturating_mul(disk.fragment_size())),
        available_bytes: count(disk.blocks_available().saturating_mul(disk.fragment_size())),
        inodes: count(disk.files()),
        free_inodes: count(disk.files_free()),
    })
}

pub fn has_selinux() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

pub fn capacity(config: &Config) -> Amounts {
    let basics = [
        ("cpu", Quantity::from_units(cpus())),
        ("memory", Quantity::from_bytes(memory())),
        ("ephemeral-storage", Quantity::from_bytes(space(&config.root).bytes)),
        ("pods", Quantity::from_units(config.settings.max_pods)),
    ];
    let pool = |(size, bytes)| (format!("hugepages-{}", Quantity::from_bytes(size)), Quantity::from_bytes(bytes));
    let pools = cgroups::huge_page_pools().into_iter().map(pool);
    basics.map(|(name, amount)| (name.to_owned(), amount)).into_iter().chain(pools).collect()
}

/// The capacity, less the reservations and what eviction keeps free.
pub fn allocatable(config: &Config) -> Amounts {
    let (capacity, settings) = (capacity(config), &config.settings);
    let pools = capacity.iter().filter(|(name, _)| name.starts_with("hugepages-"));
    let huge_pages: i64 = pools.map(|(_, pool)| pool.units()).sum();
    let kept_free = |signal, total: Quantity| {
        let thresholds = settings.eviction_thresholds.iter().filter(|it| it.signal == signal && it.grace.is_none());
        thresholds.map(|threshold| threshold.amount(total.units())).max().unwrap_or(0)
    };
    let left = |(name, total): (&String, &Quantity)| {
        let withheld = match name.as_str() {
            "memory" => kept_free(Signal::Memory, *total).saturating_add(huge_pages),
            "ephemeral-storage" => kept_free(Signal::Disk, *total),
            _ => 0,
        };
        let reserved = settings.reserved.get(name).copied().unwrap_or_default();
        (name.clone(), (*total - reserved - Quantity::from_bytes(withheld)).max(Quantity::default()))
    };
    capacity.iter().map(left).collect()
}
