//! Changes a running pod's resources to those of its spec.

use anyhow::ensure;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, ResourceRequirements};
use coracle_runtime::{ContainerState, Limits, SandboxState, cgroups};
use tokio::task::spawn_blocking;

use super::Worker;
use crate::pod::containers;
use crate::pod::probes::Failure;
use crate::qos;

const RETRY_SECONDS: i64 = 5;

fn needs_restart(container: &Container, from: &ResourceRequirements, to: &ResourceRequirements) -> bool {
    let amounts =
        |own: &ResourceRequirements, name| [&own.requests, &own.limits].map(|all| all.or_empty().get(name).cloned());
    let mut policies =
        container.resize_policy.or_empty().iter().filter(|policy| policy.restart_policy == "RestartContainer");
    policies.any(|policy| amounts(from, &policy.resource_name) != amounts(to, &policy.resource_name))
}

/// Limits that hold both the old containers and the new.
fn roomier(one: &Limits, other: &Limits) -> Limits {
    let more = |one: Option<i64>, other: Option<i64>| Some(one?.max(other?));
    Limits {
        cpu_limit_millis: more(one.cpu_limit_millis, other.cpu_limit_millis),
        memory_bytes: more(one.memory_bytes, other.memory_bytes),
        ..other.clone()
    }
}

impl Worker {
    /// Returns whether the new size waits for other pods to give up resources.
    pub(super) async fn resize(&mut self, sandbox: &SandboxState) -> anyhow::Result<bool> {
        // Those that ran before the daemon's restart have what the status says.
        self.note_sizes(sandbox);
        let settings = &self.kubelet.config.settings;
        self.pod_limits.get_or_insert_with(|| qos::pod_limits(&self.granted, settings));
        let pending = if containers::have_same_resources(&self.pod, &self.granted) { None } else { self.regrant()? };
        if let Some((reason, why)) = pending.as_ref().filter(|_| pending != self.sizing.pending) {
            self.warn("", if *reason == "Deferred" { "ResizeDeferred" } else { "ResizeInfeasible" }, why.clone());
        }
        self.sizing.pending = pending;
        if self.sizing.in_progress.is_some() {
            self.sizing.in_progress = match self.apply_sizes(sandbox).await {
                Ok(true) => None,
                Ok(false) => Some(("", String::new())),
                Err(error) => {
                    self.retry_in(RETRY_SECONDS);
                    Some(("Error", format!("{error:#}")))
                }
            };
            if self.sizing.in_progress.is_none() {
                self.note("", "ResizeCompleted", "Pod resize completed".into());
            }
        }
        Ok(self.sizing.pending.as_ref().is_some_and(|(reason, _)| *reason == "Deferred"))
    }

    /// A container that is new to the worker has the resources that are granted now.
    fn note_sizes(&mut self, sandbox: &SandboxState) {
        for state in &sandbox.containers {
            let granted = || containers::resources(&self.granted, &state.labels.name).clone();
            self.sizing.applied.entry(state.id.clone()).or_insert_with(granted);
        }
    }

    fn regrant(&mut self) -> anyhow::Result<Option<(&'static str, String)>> {
        let refusal = match self.pinned_resize() {
            None => self.kubelet.regrant(&self.pod)?,
            refusal => refusal,
        };
        if refusal.is_none() {
            (self.granted, self.sizing.in_progress) = (self.pod.clone(), Some(("", String::new())));
            self.volumes.mark_stale();
        }
        Ok(refusal)
    }

    /// Returns whether all is done. The kernel keeps a container's limits within its pod's at every step.
    async fn apply_sizes(&mut self, sandbox: &SandboxState) -> anyhow::Result<bool> {
        if !sandbox.running {
            return Ok(true);
        }
        let (wanted, mut is_done) = (qos::pod_limits(&self.granted, &self.kubelet.config.settings), true);
        self.limit_pod(roomier(self.pod_limits.as_ref().unwrap_or(&wanted), &wanted)).await?;
        for state in sandbox.containers.iter().filter(|state| state.sandbox_generation == sandbox.generation) {
            is_done &= self.resize_container(state).await?;
        }
        if is_done {
            self.limit_pod(wanted).await?;
            self.weigh_classes().await?;
        }
        Ok(is_done)
    }

    pub(super) async fn limit_pod(&mut self, limits: Limits) -> anyhow::Result<()> {
        let (cgroup, own) = (qos::cgroup(&self.pod, &self.kubelet.config.settings), limits.clone());
        spawn_blocking(move || cgroups::apply(&cgroup, &own)).await??;
        self.pod_limits = Some(limits);
        Ok(())
    }

    /// False while it waits for the container's restart.
    async fn resize_container(&mut self, state: &ContainerState) -> anyhow::Result<bool> {
        let (name, is_running) = (&state.labels.name, state.exit.is_none());
        let wanted = containers::resources(&self.granted, name).clone();
        let Some(applied) = self.sizing.applied.get(&state.id).filter(|applied| **applied != wanted) else {
            return Ok(true);
        };
        if is_running && self.container(name).is_some_and(|(_, container)| needs_restart(container, applied, &wanted)) {
            let failure = Some(Failure { why: "resize requires restart", grace_seconds: None });
            self.running
                .findings
                .send_modify(|all| all.get_mut(&state.id).map_or((), |health| health.failure = failure));
            return Ok(false);
        }
        let limits = self.limits(name, &wanted);
        if let Some(limit) = limits.memory_bytes.filter(|_| is_running) {
            let usage = self.kubelet.runtime.usage(self.uid(), false).await?.containers;
            let used = usage.iter().find(|own| own.state.id == state.id).map_or(0, |own| own.usage.working_set_bytes);
            ensure!(
                (used as i64) < limit,
                "cannot decrease memory limits: attempting to set container {name:?} memory limit ({limit}) below current usage ({used})"
            );
        }
        self.kubelet.runtime.update_container(self.uid(), &state.id, limits).await?;
        self.sizing.applied.insert(state.id.clone(), wanted);
        Ok(true)
    }
}
