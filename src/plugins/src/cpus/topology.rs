//! Which CPUs share a core, a cache, a memory node and a socket.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context;
use coracle_host::files::{self, At};

pub type CpuSet = BTreeSet<u32>;

const MAX_CPU: u32 = 8191;

/// Each id is unique in the machine.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub id: u32,
    pub core: u32,
    /// The last level's.
    pub cache: u32,
    pub memory_node: u32,
    pub socket: u32,
}

/// A list such as `0-2,5`.
pub fn parse_set(text: &str) -> Option<CpuSet> {
    let number = |text: &str| text.parse().ok().filter(|id| *id <= MAX_CPU);
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())
    };
    text.trim().split(',').try_fold(CpuSet::new(), |all, part| Some(all.into_iter().chain(range(part)?).collect()))
}

pub fn format_set(set: &CpuSet) -> String {
    let all = Vec::from_iter(set.iter().copied());
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(all.chunk_by(|one, next| one + 1 == *next).map(run)).join(",")
}

/// `folder` is `/sys/devices/system/cpu`.
pub fn read(folder: &Path) -> anyhow::Result<Vec<Cpu>> {
    let online = parse_set(&std::fs::read_to_string(folder.join("online")).at(folder)?).context("no CPU is online")?;
    let describe = |id: u32| {
        let own = folder.join(format!("cpu{id}"));
        // A group goes by its lowest number.
        let lowest = |file: &str| parse_set(&std::fs::read_to_string(own.join(file)).ok()?)?.pop_first();
        let socket = lowest("topology/physical_package_id").unwrap_or(0);
        let node = files::list(&own)
            .ok()
            .and_then(|all| all.iter().find_map(|it| files::name_of(it).strip_prefix("node")?.parse().ok()));
        Cpu {
            id,
            core: lowest("topology/thread_siblings_list").unwrap_or(id),
            cache: lowest("cache/index3/shared_cpu_list").or(lowest("topology/core_siblings_list")).unwrap_or(0),
            memory_node: node.unwrap_or(0),
            socket,
        }
    };
    Ok(online.into_iter().map(describe).collect())
}

#[test]
fn lists_of_cpus_are_read_and_written() {
    assert_eq!(format_set(&parse_set("5,0-2,7-8\n").unwrap()), "0-2,5,7-8");
    assert!(["", "2-1", "a", "0-99999999", "1,,2"].iter().all(|text| parse_set(text).is_none()));
}
