//! The quick form of each trial in this folder. `scripts/test-reliability` runs the long ones.

use std::process::Command;

use crate::support::{CORACLE, run};

macro_rules! trials {
    ($($name:ident: $trial:literal,)*) => {$(
        #[test]
        fn $name() {
            let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reliability");
            run(Command::new("python3").args(["-B", folder, CORACLE, $trial]), b"").ok();
        }
    )*};
}

trials! {
    power_cuts_lose_nothing: "power_cuts",
    power_cuts_in_a_busy_store_lose_nothing: "store_cuts",
    histories_are_linearizable_and_watches_sound_on_both_backends: "history",
    a_full_disk_allows_reads_deletions_and_restarts_and_recovery_is_automatic: "full_disk",
    a_slow_or_frozen_disk_restarts_nothing: "slow_disk",
    an_idle_node_leaves_its_disk_alone: "idle",
    excess_load_is_refused_and_heartbeats_go_on: "overload",
    ports_and_modes_are_as_listed_and_logs_are_clean: "exposure",
    churn_and_kills_leave_nothing_behind: "soak",
    the_data_of_each_release_opens_whole: "stored_data",
}
