//! The proxy's Prometheus metrics, under kube-proxy's names.

use std::time::Duration;

use coracle_api::time::{self, Timestamp};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// By the code of the answer.
type Checks = Family<[(&'static str, u16); 1], Counter>;

pub struct Metrics {
    registry: Registry,
    sync_seconds: Histogram,
    programming_seconds: Histogram,
    last_sync: Gauge,
    sync_failures: Counter,
    pub healthz: Checks,
    pub livez: Checks,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.001, 2.0, 15));
        let (sync_seconds, programming_seconds) = (seconds(), seconds());
        let (last_sync, sync_failures) = (Gauge::default(), Counter::default());
        let (healthz, livez, mut registry) = (Checks::default(), Checks::default(), Registry::with_prefix("kubeproxy"));
        registry.register("sync_proxy_rules_duration_seconds", "Time to update the rules", sync_seconds.clone());
        registry.register(
            "network_programming_duration_seconds",
            "Time from a change reaching the proxy until the rules have it",
            programming_seconds.clone(),
        );
        registry.register("sync_proxy_rules_last_timestamp_seconds", "When the rules were updated", last_sync.clone());
        registry.register("sync_proxy_rules_nftables_sync_failures", "Failed updates", sync_failures.clone());
        registry.register("proxy_healthz", "Answers of /healthz", healthz.clone());
        registry.register("proxy_livez", "Answers of /livez", livez.clone());
        Self { registry, sync_seconds, programming_seconds, last_sync, sync_failures, healthz, livez }
    }
}

impl Metrics {
    /// `waited` is the age of the oldest change that the update brought. Returns the present time.
    pub fn note_sync(&self, took: Duration, waited: Option<Duration>) -> Timestamp {
        let now = time::now();
        self.sync_seconds.observe(took.as_secs_f64());
        waited.inspect(|waited| self.programming_seconds.observe(waited.as_secs_f64()));
        self.last_sync.set(now.as_second());
        now
    }

    pub fn note_failure(&self) {
        self.sync_failures.inc();
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).ok();
        text
    }
}
