//! Stops every pod before the machine goes down.

use std::time::Duration;

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Pod;
use tokio::sync::watch;

use crate::{Kubelet, qos};

/// Beyond a pod's grace period, for killing it and for its last status.
const MARGIN: Duration = Duration::from_secs(15);

/// The order to halt, for ordinary pods and for critical ones. A worker drops its receiver once it has obeyed.
#[derive(Default)]
pub struct Halt([watch::Sender<bool>; 2]);

impl Halt {
    pub fn subscribe(&self, pod: &Pod) -> watch::Receiver<bool> {
        self.0[usize::from(qos::is_critical(pod))].subscribe()
    }
}

impl Kubelet {
    /// Stops all pods within their grace periods, the critical ones last. None starts until the kubelet does again.
    pub async fn stop_pods(&self) -> anyhow::Result<()> {
        let grace = |pod: &Pod| pod.spec.or_empty().termination_grace_period_seconds.unwrap_or(30).clamp(0, 86_400);
        // A pod's sidecars get their own time after its other containers.
        let patience = Duration::from_secs(2 * self.pods().iter().map(|pod| grace(pod)).max().unwrap_or(0) as u64);
        let mut outcome = Ok(());
        for order in &self.halt.0 {
            order.send_replace(true);
            outcome = outcome.and(tokio::time::timeout(patience + MARGIN, order.closed()).await);
        }
        outcome.context("some pods have outlasted their grace periods")
    }
}
