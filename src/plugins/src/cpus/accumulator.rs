//! Chooses CPUs that lie close together, and leaves large units whole for later.

use std::collections::BTreeSet;

use super::topology::{Cpu, CpuSet};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub whole_cores_only: bool,
    pub across_cores: bool,
    pub across_memory_nodes: bool,
    pub align_by_cache: bool,
    /// Containers without CPUs of their own stay off the reserved ones.
    pub strict_reservation: bool,
}

type Level = fn(&Cpu) -> u32;

const CORE: Level = |cpu| cpu.core;
const CACHE: Level = |cpu| cpu.cache;
const MEMORY_NODE: Level = |cpu| cpu.memory_node;
const SOCKET: Level = |cpu| cpu.socket;

fn units(machine: &[Cpu], level: Level) -> BTreeSet<u32> {
    machine.iter().map(level).collect()
}

pub fn threads_per_core(machine: &[Cpu]) -> usize {
    machine.len().div_ceil(units(machine, CORE).len().max(1)).max(1)
}

/// The free CPUs whose whole core is free.
pub fn on_free_cores(machine: &[Cpu], free: &CpuSet) -> CpuSet {
    let broken = BTreeSet::from_iter(machine.iter().filter(|cpu| !free.contains(&cpu.id)).map(CORE));
    machine.iter().filter(|cpu| !broken.contains(&cpu.core)).map(|cpu| cpu.id).collect()
}

struct Accumulator<'a> {
    machine: &'a [Cpu],
    free: Vec<Cpu>,
    taken: CpuSet,
    needed: usize,
}

impl Accumulator<'_> {
    /// Within each of `levels`, the larger first: the unit with the fewest free CPUs, then that with the lowest id.
    fn sort(&mut self, levels: &[Level]) {
        let free = self.free.clone();
        let rank =
            |cpu: &Cpu, level: &Level| (free.iter().filter(|other| level(other) == level(cpu)).count(), level(cpu));
        self.free.sort_by_cached_key(|cpu| (Vec::from_iter(levels.iter().map(|level| rank(cpu, level))), cpu.id));
    }

    /// The first of the free ones that pass `test`, for as long as more are needed.
    fn take(&mut self, test: impl Fn(&Cpu) -> bool) {
        let chosen = Vec::from_iter(self.free.extract_if(.., |cpu| test(cpu)).take(self.needed));
        self.needed -= chosen.len();
        self.taken.extend(chosen.iter().map(|cpu| cpu.id));
    }

    fn take_whole(&mut self, parents: &[Level], level: Level) {
        self.sort(&[parents, &[level]].concat());
        for unit in Vec::from_iter(self.free.iter().map(level)) {
            let [size, free] =
                [self.machine, &self.free].map(|all| all.iter().filter(|cpu| level(cpu) == unit).count());
            if free == size && size <= self.needed {
                self.take(|cpu| level(cpu) == unit);
            }
        }
    }

    /// Puts all the rest beneath one cache, if one has room.
    fn narrow_to_one_cache(&mut self, parents: &[Level]) {
        self.sort(&[parents, &[CACHE]].concat());
        let has_room = |cache: &u32| self.free.iter().filter(|cpu| cpu.cache == *cache).count() >= self.needed;
        if let Some(cache) = self.free.iter().map(CACHE).find(has_room) {
            self.free.retain(|cpu| cpu.cache == cache);
        }
    }
}

fn packed(machine: &[Cpu], free: &CpuSet, needed: usize, options: Options) -> CpuSet {
    let free = machine.iter().filter(|cpu| free.contains(&cpu.id)).copied().collect();
    let mut state = Accumulator { machine, free, taken: CpuSet::new(), needed };
    let has_larger_sockets = units(machine, MEMORY_NODE).len() >= units(machine, SOCKET).len();
    let [larger, smaller] = if has_larger_sockets { [SOCKET, MEMORY_NODE] } else { [MEMORY_NODE, SOCKET] };
    state.take_whole(&[], larger);
    state.take_whole(&[larger], smaller);
    if options.align_by_cache {
        state.take_whole(&[larger, smaller], CACHE);
        state.narrow_to_one_cache(&[larger, smaller]);
    }
    if options.across_cores {
        state.sort(&[larger, smaller]);
        let earlier = state.free.clone();
        let thread = |cpu: &Cpu| earlier.iter().filter(|other| other.core == cpu.core && other.id < cpu.id).count();
        let unit = |cpu: &Cpu| earlier.iter().position(|other| other.socket == cpu.socket);
        state.free.sort_by_cached_key(|cpu| (unit(cpu), thread(cpu)));
    } else {
        state.take_whole(&[larger, smaller], CORE);
        state.sort(&[larger, smaller, CORE]);
    }
    state.take(|_| true);
    state.taken
}

/// Even shares from as few memory nodes as will do, the emptiest first.
fn spread(machine: &[Cpu], free: &CpuSet, needed: usize, options: Options) -> Option<CpuSet> {
    let step = if options.whole_cores_only { threads_per_core(machine) } else { 1 };
    let of_node = |node| CpuSet::from_iter(machine.iter().filter(|cpu| cpu.memory_node == node).map(|cpu| cpu.id));
    let mut nodes = Vec::from_iter(units(machine, MEMORY_NODE).into_iter().map(|node| &of_node(node) & free));
    nodes.sort_by_key(|free| std::cmp::Reverse(free.len()));
    (1..=nodes.len()).filter(|_| needed.is_multiple_of(step)).find_map(|count| {
        let steps = needed / step;
        let shares =
            || nodes.iter().zip((0..count).map(|place| step * (steps / count + usize::from(place < steps % count))));
        let fits = shares().all(|(free, share)| free.len() >= share);
        fits.then(|| shares().flat_map(|(free, share)| packed(machine, free, share, options)).collect())
    })
}

pub fn take(machine: &[Cpu], free: &CpuSet, needed: usize, options: Options) -> Result<CpuSet, String> {
    if needed > free.len() {
        return Err(format!(
            "not enough cpus available to satisfy request: requested={needed}, available={}",
            free.len()
        ));
    }
    let even = options.across_memory_nodes.then(|| spread(machine, free, needed, options)).flatten();
    Ok(even.unwrap_or_else(|| packed(machine, free, needed, options)))
}
