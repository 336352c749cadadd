//! Keeps a pod's containers on their CPUs, under the `static` policy.

use coracle_api::types::core::v1::ResourceRequirements;
use coracle_plugins::cpus;
use coracle_runtime::{Limits, SandboxState};

use super::{Standing, Worker};
use crate::pod::containers;
use crate::qos;

const RETRY_SECONDS: i64 = 10;

impl Worker {
    pub(super) fn limits(&self, container: &str, resources: &ResourceRequirements) -> Limits {
        let cpus = self.kubelet.plugins.cpus.as_ref().map(|cpus| cpus.of_container(self.uid(), container));
        Limits { cpus, ..qos::container_limits(&self.granted, resources) }
    }

    /// Why the pod cannot be given its new size.
    pub(super) fn pinned_resize(&self) -> Option<(&'static str, String)> {
        let counts = |pod| Vec::from_iter(containers::planned(pod).map(|container| cpus::exclusive(pod, container)));
        let changes = self.kubelet.plugins.cpus.is_some() && counts(&self.pod) != counts(&self.granted);
        changes.then(|| {
            ("Infeasible", "Resize is infeasible for Guaranteed Pods alongside CPU Manager static policy".into())
        })
    }

    /// The shared CPUs change as pinned pods come and go.
    pub(super) async fn follow_cpus(&mut self, sandbox: &SandboxState) {
        if self.kubelet.plugins.cpus.is_none() || self.standing != Standing::Admitted {
            return;
        }
        // A pod that was admitted under another policy runs on the shared CPUs if there are none for it.
        if self.cpu_sets.is_empty() {
            self.kubelet.plugins.pin_cpus(&self.granted).unwrap_or_else(|(reason, why)| self.warn("", reason, why));
        }
        let running = || sandbox.containers.iter().filter(|state| state.exit.is_none());
        self.cpu_sets.retain(|id, _| running().any(|state| state.id == *id));
        for state in running() {
            let Some(resources) = self.sizing.applied.get(&state.id) else { continue };
            let limits = self.limits(&state.labels.name, resources);
            let Some(wanted) = limits.cpus.clone().filter(|it| self.cpu_sets.get(&state.id) != Some(it)) else {
                continue;
            };
            match self.kubelet.runtime.update_container(self.uid(), &state.id, limits).await {
                Ok(()) => _ = self.cpu_sets.insert(state.id.clone(), wanted),
                Err(error) => {
                    self.warn(&state.labels.name, "FailedPinning", format!("{error:#}"));
                    self.retry_in(RETRY_SECONDS);
                }
            }
        }
    }
}
