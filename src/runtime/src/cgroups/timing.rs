//! How long this process's changes to cgroups take.

use std::sync::LazyLock;
use std::time::Instant;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

static SECONDS: LazyLock<Family<[(&str, &str); 1], Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(BUCKETS)));

/// `operation` is `create`, `update` or `destroy`.
pub(super) fn timed<T>(operation: &'static str, work: impl FnOnce() -> T) -> T {
    let (began, outcome) = (Instant::now(), work());
    SECONDS.get_or_create(&[("operation_type", operation)]).observe(began.elapsed().as_secs_f64());
    outcome
}

/// As Prometheus metrics, under the kubelet's name for them.
pub fn timings() -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register("kubelet_cgroup_manager_duration_seconds", "Time to change a cgroup", SECONDS.clone());
    prometheus_client::encoding::text::encode_registry(&mut text, &registry).ok();
    text
}
