//! Reads what a cgroup, or the whole machine, consumes.

use std::path::Path;
use std::{fs, io};

use coracle_host::files::At;

use super::{folder, is_v2};
use crate::Usage;

fn read(path: impl AsRef<Path>) -> io::Result<String> {
    fs::read_to_string(&path).at(path)
}

/// The number after `name` in a table of lines.
fn entry(table: &str, name: &str) -> u64 {
    let value = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|own| *own == name).and(words.next())?.parse().ok()
    };
    table.lines().find_map(value).unwrap_or(0)
}

/// Nothing, on a node that was given no memory controller.
pub fn usage(path: &str) -> io::Result<Usage> {
    if !super::can_limit("memory") {
        return Ok(Usage::default());
    }
    let text = |controller: &str, file: &str| read(folder(controller, path).join(file));
    let number = |controller, file| text(controller, file).map(|text| text.trim().parse::<u64>().unwrap_or(0));
    let cpu = text("cpu", "cpu.stat").unwrap_or_default();
    let (cpu_nanos, memory_bytes) = if is_v2() {
        (entry(&cpu, "usage_usec") * 1000, number("memory", "memory.current")?)
    } else {
        (number("cpuacct", "cpuacct.usage").unwrap_or(0), number("memory", "memory.usage_in_bytes")?)
    };
    let [prefix, anonymous, cache] = if is_v2() { ["", "anon", "file"] } else { ["total_", "rss", "cache"] };
    let memory = text("memory", "memory.stat")?;
    let stat = |name: &str| entry(&memory, &format!("{prefix}{name}"));
    Ok(Usage {
        cpu_nanos,
        memory_bytes,
        working_set_bytes: memory_bytes.saturating_sub(stat("inactive_file")),
        rss_bytes: stat(anonymous),
        cache_bytes: stat(cache),
        cpu_periods: entry(&cpu, "nr_periods"),
        throttled_periods: entry(&cpu, "nr_throttled"),
        throttled_nanos: if is_v2() { entry(&cpu, "throttled_usec") * 1000 } else { entry(&cpu, "throttled_time") },
        page_faults: stat("pgfault"),
        major_page_faults: stat("pgmajfault"),
        processes: number("pids", "pids.current").unwrap_or(0),
    })
}

/// From `/proc`, since the root cgroup has no such counters on v2, and in a container is not the machine.
pub fn machine_usage() -> io::Result<Usage> {
    const NANOS_PER_TICK: u64 = 10_000_000;
    let (memory, faults, times, load) =
        (read("/proc/meminfo")?, read("/proc/vmstat")?, read("/proc/stat")?, read("/proc/loadavg")?);
    let bytes = |name| entry(&memory, name) << 10;
    // User, nice and system; then idle and waiting, which do not count; then interrupts, hard and soft.
    let ticks = times.split_whitespace().skip(1).take(7).enumerate().filter(|(column, _)| ![3, 4].contains(column));
    Ok(Usage {
        cpu_nanos: ticks.filter_map(|(_, ticks)| ticks.parse::<u64>().ok()).sum::<u64>() * NANOS_PER_TICK,
        memory_bytes: bytes("MemTotal:").saturating_sub(bytes("MemFree:")),
        working_set_bytes: bytes("MemTotal:").saturating_sub(bytes("MemAvailable:")),
        rss_bytes: bytes("AnonPages:"),
        cache_bytes: bytes("Cached:"),
        page_faults: entry(&faults, "pgfault"),
        major_page_faults: entry(&faults, "pgmajfault"),
        processes: load.split([' ', '/']).nth(4).and_then(|threads| threads.parse().ok()).unwrap_or(0),
        ..Usage::default()
    })
}
