use coracle_api::Typed;
use serde_json::json;

use super::*;

/// Two threads for each core, numbered as Linux does: all first threads, then all second ones.
fn machine(cores: u32, per_socket: u32, per_node: u32, per_cache: u32) -> Vec<Cpu> {
    let cpu = |id| {
        let core = id % cores;
        Cpu { id, core, cache: core / per_cache, memory_node: core / per_node, socket: core / per_socket }
    };
    (0..2 * cores).map(cpu).collect()
}

fn take(machine: &[Cpu], free: &str, needed: usize, options: Options) -> String {
    accumulator::take(machine, &parse_set(free).unwrap(), needed, options)
        .map_or_else(|why| why, |set| format_set(&set))
}

#[test]
fn whole_units_go_first_and_broken_ones_are_filled_up() {
    let two_sockets = machine(8, 4, 4, 4);
    for (free, needed, expected) in [
        ("0-15", 1, "0"),
        ("0-15", 2, "0,8"),
        ("1-15", 1, "8"),
        ("1-15", 2, "1,9"),
        ("1-15", 3, "1,8-9"),
        ("1-15", 8, "4-7,12-15"),
        ("1-15", 10, "1,4-7,9,12-15"),
        ("0-3,7-11,15", 2, "7,15"),
        ("0-2", 4, "not enough cpus available to satisfy request: requested=4, available=3"),
    ] {
        assert_eq!(take(&two_sockets, free, needed, Options::default()), expected, "{needed} of {free}");
    }
}

#[test]
fn the_larger_of_socket_and_memory_node_is_taken_whole() {
    assert_eq!(take(&machine(8, 4, 2, 4), "1-15", 4, Options::default()), "2-3,10-11");
    assert_eq!(take(&machine(8, 2, 4, 2), "1-15", 8, Options::default()), "4-7,12-15");
}

#[test]
fn options_change_the_choice() {
    let (usual, one_socket) = (Options::default(), machine(8, 8, 8, 4));
    assert_eq!(take(&one_socket, "0-15", 3, Options { across_cores: true, ..usual }), "0-2");
    assert_eq!(take(&one_socket, "3-7,11-15", 4, usual), "3-4,11-12");
    assert_eq!(take(&one_socket, "3-7,11-15", 4, Options { align_by_cache: true, ..usual }), "4-5,12-13");
    let even = Options { across_memory_nodes: true, ..usual };
    assert_eq!(take(&machine(8, 4, 4, 4), "0-15", 12, even), "0-2,4-6,8-10,12-14");
}

#[test]
fn every_choice_has_the_size_asked_for_and_only_free_cpus() {
    let machine = machine(6, 3, 2, 1);
    for mask in (0..1_u32 << 12).step_by(37) {
        let free = CpuSet::from_iter((0..12).filter(|id| mask >> id & 1 == 1));
        for (needed, flags) in (0..=free.len()).flat_map(|needed| (0..8).map(move |flags| (needed, flags))) {
            let [across_cores, across_memory_nodes, align_by_cache] = [1, 2, 4].map(|bit| flags & bit > 0);
            let options = Options { across_cores, across_memory_nodes, align_by_cache, ..Options::default() };
            let taken = accumulator::take(&machine, &free, needed, options).unwrap();
            assert!(taken.len() == needed && taken.is_subset(&free), "{needed} of {free:?} with {options:?}");
        }
    }
}

fn pod(uid: &str, init: &str, main: &str) -> Pod {
    let container = |name, cpu| json!([{"name": name, "resources": {"requests": {"cpu": cpu}}}]);
    let spec = json!({"initContainers": container("init", init), "containers": container("main", main)});
    let pod = json!({"metadata": {"uid": uid}, "spec": spec, "status": {"qosClass": "Guaranteed"}});
    Pod::decode(pod.to_string().as_bytes()).unwrap()
}

#[test]
fn assignments_last_and_the_others_share_the_rest() {
    let state = tempfile::tempdir().unwrap();
    let options = Options { whole_cores_only: true, ..Options::default() };
    let settings = Settings { reserved_count: 1, options, ..Settings::default() };
    let start = |settings: &Settings| Manager::new(machine(4, 4, 4, 4), settings, state.path()).unwrap();
    assert_eq!(start(&settings).assign(&pod("a", "2", "4")), Ok(true));

    let manager = start(&settings);
    assert_eq!(["init", "main"].map(|name| manager.of_container("a", name)), ["1,5", "1-2,5-6"]);
    assert_eq!(manager.assign(&pod("b", "500m", "1500m")), Ok(false));
    assert_eq!(manager.of_container("b", "main"), "0,3-4,7");
    assert_eq!(manager.assign(&pod("c", "0", "1")).unwrap_err().0, "SMTAlignmentError");

    let moved = start(&Settings { reserved: [1].into(), ..settings });
    assert_eq!((moved.holders().len(), &*moved.of_container("a", "main")), (0, "0-7"));
}
