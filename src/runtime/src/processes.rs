//! Finds a container's processes where no cgroup lists or measures them: they have a root mount that bears its id.

use std::fs;
use std::path::Path;

use coracle_host::files;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::{Usage, cgroups};

/// What the container's root is mounted as.
pub fn mount_source(container: &str) -> &str {
    if cgroups::can_limit("memory") { "overlay" } else { container }
}

fn of(container: &str) -> Vec<i32> {
    let mark = format!(" - overlay {container} ");
    let has_mark = |pid: &i32| {
        fs::read(format!("/proc/{pid}/mountinfo")).is_ok_and(|table| String::from_utf8_lossy(&table).contains(&mark))
    };
    let all = files::list(Path::new("/proc")).unwrap_or_default();
    all.iter().filter_map(|folder| files::name_of(folder).parse().ok()).filter(has_mark).collect()
}

/// Does nothing on a node with cgroups, which see to it.
pub fn kill_strays(container: &str) {
    const ROUNDS: usize = 20;
    if cgroups::are_usable() {
        return;
    }
    // Those that are forking just now have children for the next round.
    let mut killed = Vec::new();
    for _ in 0..ROUNDS {
        let found: Vec<_> = of(container).into_iter().filter(|pid| !killed.contains(pid)).collect();
        if found.is_empty() {
            return;
        }
        found.iter().for_each(|pid| _ = kill(Pid::from_raw(*pid), Signal::SIGKILL));
        killed.extend(found);
    }
}

/// Memory is the sum of the resident sets, in which shared pages count once for each process.
pub fn usage(container: &str) -> Usage {
    const NANOS_PER_TICK: u64 = 10_000_000;
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().unwrap_or(0) as u64;
    let measure = |pid| {
        let line = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<u64> = line.rsplit_once(") ")?.1.split(' ').map(|field| field.parse().unwrap_or(0)).collect();
        // By their numbers in proc_pid_stat(5). Each counter has a twin for the children that have ended.
        let sum = |numbers: &[usize]| numbers.iter().filter_map(|number| fields.get(number - 3)).sum::<u64>();
        let bytes = sum(&[24]) * page;
        Some(Usage {
            cpu_nanos: sum(&[14, 15, 16, 17]) * NANOS_PER_TICK,
            memory_bytes: bytes,
            working_set_bytes: bytes,
            rss_bytes: bytes,
            page_faults: sum(&[10, 11, 12, 13]),
            major_page_faults: sum(&[12, 13]),
            processes: sum(&[20]),
            ..Usage::default()
        })
    };
    total(of(container).into_iter().filter_map(measure))
}

pub fn total(parts: impl Iterator<Item = Usage>) -> Usage {
    parts.fold(Usage::default(), |sum, part| Usage {
        cpu_nanos: sum.cpu_nanos + part.cpu_nanos,
        memory_bytes: sum.memory_bytes + part.memory_bytes,
        working_set_bytes: sum.working_set_bytes + part.working_set_bytes,
        rss_bytes: sum.rss_bytes + part.rss_bytes,
        page_faults: sum.page_faults + part.page_faults,
        major_page_faults: sum.major_page_faults + part.major_page_faults,
        processes: sum.processes + part.processes,
        ..sum
    })
}
