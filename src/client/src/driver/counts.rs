//! How often steps have run, for `/metrics`.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// A series of a counter. The driver adds the label `status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub metric: &'static str,
    pub help: &'static str,
    pub reason: &'static str,
}

static COUNTS: Mutex<BTreeMap<(Series, &str), u64>> = Mutex::new(BTreeMap::new());

pub(super) fn count(series: Series, succeeded: bool) {
    *COUNTS.lock().entry((series, if succeeded { "succeeded" } else { "failed" })).or_default() += 1;
}

/// By series and status, for all controllers of the process.
pub fn step_counts() -> BTreeMap<(Series, &'static str), u64> {
    COUNTS.lock().clone()
}
