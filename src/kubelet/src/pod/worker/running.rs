//! What goes on beside a running container: its probes, its hooks and its stop.

use std::collections::HashMap;
use std::time::Duration;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, ContainerStatus};
use coracle_host::tasks::may_block;
use coracle_runtime::SandboxState;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::Worker;
use crate::pod::actions::Target;
use crate::pod::containers;
use crate::pod::plan::MIN_GRACE;
use crate::pod::probes::{Failure, Findings, Health, Prober};

/// The maps are by container id.
#[derive(Default)]
pub struct Running {
    pub findings: watch::Sender<Findings>,
    /// Each set has one task, which ends when the set is dropped.
    probers: HashMap<String, JoinSet<()>>,
    /// Each set has the task of a preStop hook, until the container's stop takes it.
    pre_stops: HashMap<String, JoinSet<()>>,
    /// When each container that is being stopped gets killed.
    deadlines: HashMap<String, Instant>,
    stops: JoinSet<anyhow::Result<()>>,
}

impl Running {
    /// Waits for a stop to end. After one fails, all are begun again.
    pub async fn next_stopped(&mut self) -> anyhow::Result<()> {
        let Some(outcome) = self.stops.join_next().await else { return std::future::pending().await };
        outcome?.inspect_err(|_| self.deadlines.clear())
    }
}

impl Worker {
    fn target(&self, container: &Container, id: &str) -> Target {
        let (runtime, sandbox) = (self.kubelet.runtime.clone(), self.uid().to_owned());
        Target { runtime, sandbox, id: id.to_owned(), container: container.clone(), address: self.addresses()[0] }
    }

    /// Gives each running container its prober, and forgets the containers that have gone.
    pub(super) fn follow_probes(&mut self, sandbox: &SandboxState) {
        let state_of = |id: &String| sandbox.containers.iter().find(|state| state.id == *id);
        self.running.probers.retain(|id, _| state_of(id).is_some_and(|state| state.exit.is_none()));
        self.running.pre_stops.retain(|id, _| state_of(id).is_some());
        self.running.deadlines.retain(|id, _| state_of(id).is_some());
        self.running.findings.send_modify(|all| all.retain(|id, _| state_of(id).is_some()));
        for state in sandbox.containers.iter().filter(|state| state.exit.is_none()) {
            let is_new = !self.running.findings.borrow().contains_key(&state.id);
            let Some((_, container)) = self.container(&state.labels.name).filter(|_| is_new) else { continue };
            // After a restart of the daemon, a container that was ready stays so until a probe says otherwise.
            let resumed = |status: &ContainerStatus| Health { started: true, ready: status.ready, failure: None };
            let is_this = |status: &&ContainerStatus| {
                status.started == Some(true) && status.container_id.or_empty().ends_with(&state.id)
            };
            let known =
                containers::statuses(&self.pod).find(is_this).map_or_else(|| Health::initial(container), resumed);

            let (target, findings) = (self.target(container, &state.id), self.running.findings.clone());
            findings.send_modify(|all| _ = all.insert(state.id.clone(), known.clone()));
            let prober = Prober {
                target,
                started_at: state.started,
                findings,
                warn: Box::new(self.warner(&container.name, "Unhealthy")),
                caution: Box::new(self.warner(&container.name, "ProbeWarning")),
            };
            self.running.probers.entry(state.id.clone()).or_default().spawn(may_block(prober.run(known)));
        }
    }

    /// The next container waits for the hook; a deletion does not.
    pub(super) async fn run_post_start(&self, container: &Container) {
        let Some(hook) = container.lifecycle.as_ref().and_then(|hooks| hooks.post_start.as_ref()) else { return };
        let Some(id) = self.newest(&container.name).map(|state| state.id) else { return };
        let (target, mut desired) = (self.target(container, &id), self.desired.clone());
        let deleted =
            async move { desired.wait_for(|now| now.removed || now.pod.meta().deleted.is_some()).await.map(drop) };
        let outcome = tokio::select! {
            outcome = target.perform(hook) => outcome,
            _ = deleted => Ok(()),
        };
        if let Err(error) = outcome {
            self.warn(&container.name, "FailedPostStartHook", format!("PostStartHook failed: {error:#}"));
            let health = Health {
                started: false,
                ready: false,
                failure: Some(Failure { why: "failed postStart hook", grace_seconds: None }),
            };
            self.running.findings.send_modify(|all| _ = all.insert(id, health));
        }
    }

    /// Runs the container's hook, if it has one, at most once.
    pub(super) fn begin_pre_stop(&mut self, id: &str, name: &str) {
        let is_new = !self.running.pre_stops.contains_key(id);
        let Some((_, container)) = self.container(name).filter(|_| is_new) else { return };
        let Some(hook) = container.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.clone()) else { return };
        let (target, warn) = (self.target(container, id), self.warner(name, "FailedPreStopHook"));
        self.running.pre_stops.entry(id.to_owned()).or_default().spawn(may_block(async move {
            if let Err(error) = target.perform(&hook).await {
                warn(format!("PreStopHook failed: {error:#}"));
            }
        }));
    }

    /// A stop that is under way is only ever hastened.
    pub(super) fn begin_stop(&mut self, id: String, name: &str, grace: Duration, message: String) {
        let (deadline, earlier) = (Instant::now() + grace, self.running.deadlines.get(&id).copied());
        let is_sooner = earlier.is_none_or(|earlier| deadline + Duration::from_secs(1) < earlier);
        let Some((_, container)) = self.container(name).filter(|_| is_sooner) else { return };
        let target = self.target(container, &id);
        if earlier.is_none() {
            self.note(name, "Killing", message);
        }
        self.begin_pre_stop(&id, name);
        let mut hook = self.running.pre_stops.get_mut(&id).map(std::mem::take).unwrap_or_default();
        self.running.deadlines.insert(id, deadline);
        self.running.stops.spawn(may_block(async move {
            timeout_at(deadline, hook.join_next()).await.ok();
            drop(hook);
            target.runtime.stop_container(&target.sandbox, &target.id, (deadline - Instant::now()).max(MIN_GRACE)).await
        }));
    }
}
