//! The task that carries out a pod's plans and reports its status.

mod pulling;
mod running;
mod starting;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Container, Pod};
use coracle_api::{Typed, View, pod};
use coracle_client::{DeleteOptions, Event, Request};
use coracle_host::tasks::{back_off, catch_panic};
use coracle_runtime::{SandboxState, cgroups};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::plan::Step;
use super::situation::Situation;
use super::volumes::Volumes;
use super::{Desired, Files, Setback, support};
use crate::{Kubelet, qos};

/// Returns once the pod is deleted and nothing of it is left on the node.
pub async fn work(kubelet: Arc<Kubelet>, desired: watch::Receiver<Desired>, sandbox: watch::Receiver<SandboxState>) {
    let pod = desired.borrow().pod.clone();
    let mut worker = Worker {
        kubelet,
        desired,
        sandbox,
        pod,
        setbacks: HashMap::new(),
        running: running::Running::default(),
        refused: Vec::new(),
        volumes: Volumes::default(),
    };
    for failures in 1.. {
        let problem = match catch_panic(worker.run()).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => format!("{error:#}"),
            Err(panic) => panic,
        };
        tracing::warn!("pod {}: {problem}", worker.pod.meta().key);
        worker.warn("", "FailedSync", problem);
        sleep(back_off(failures, Duration::from_millis(200), Duration::from_secs(60))).await;
    }
}

/// Removes everything that the node has of a pod.
pub async fn remove(kubelet: &Kubelet, uid: &str) -> anyhow::Result<()> {
    kubelet.runtime.remove_sandbox(uid).await?;
    let (groups, Files(folder)) = (qos::possible_cgroups(uid), Files::of(&kubelet.config, uid));
    Ok(spawn_blocking(move || {
        groups
            .iter()
            .try_for_each(|group| cgroups::remove(group))
            .and_then(|()| coracle_host::files::remove_tree(&folder))
    })
    .await??)
}

struct Worker {
    kubelet: Arc<Kubelet>,
    desired: watch::Receiver<Desired>,
    sandbox: watch::Receiver<SandboxState>,
    /// The newest version known, from the watch or from a write.
    pod: View<Pod>,
    setbacks: HashMap<String, Setback>,
    running: running::Running,
    /// The fields that have been reported as unsupported.
    refused: Vec<String>,
    volumes: Volumes,
}

impl Worker {
    async fn run(&mut self) -> anyhow::Result<()> {
        loop {
            let Desired { pod, removed } = self.desired.borrow_and_update().clone();
            self.learn(Some(pod));
            let mut sandbox = self.sandbox.borrow_and_update().clone();
            let terminating = removed || self.pod.meta().deleted.is_some();
            if !terminating && !pod::is_finished(&self.pod) {
                self.refuse_unsupported(&sandbox);
            }
            if sandbox.running && !terminating && self.volumes.is_stale() {
                self.sync_volumes().await.unwrap_or_else(|error| self.warn("", "FailedMount", format!("{error:#}")));
            }
            self.follow_probes(&sandbox);
            let mut findings = self.running.findings.subscribe();
            let situation = self.situation(&sandbox, terminating);
            let (plan, is_over) = (situation.plan(), situation.is_over());
            let mut acted = false;
            for step in plan.steps {
                acted |= self.take(step).await?;
            }
            if acted {
                continue;
            }
            self.add_termination_messages(&mut sandbox);
            let is_reported = removed || self.report(&sandbox, terminating).await?;
            if terminating && is_over && is_reported {
                return self.finish().await;
            }
            let follows_volumes = !terminating && !is_over && (sandbox.running || !self.volumes.is_stale());
            tokio::select! {
                _ = self.desired.changed() => {}
                // What a volume was waiting for may have come.
                () = self.volumes.go_stale(), if follows_volumes => {
                    self.setbacks.remove("");
                }
                changed = self.sandbox.changed() => changed.context("the sandbox was removed")?,
                () = sleep(plan.wake_at.map_or(Duration::MAX, |deadline| time::until(deadline, time::now()))) => {}
                _ = findings.changed() => {}
                stopped = self.running.next_stopped() => stopped?,
            }
        }
    }

    fn situation<'a>(&'a self, sandbox: &'a SandboxState, terminating: bool) -> Situation<'a> {
        Situation {
            pod: &self.pod,
            sandbox,
            setbacks: &self.setbacks,
            findings: self.running.findings.borrow().clone(),
            terminating,
            now: time::now(),
        }
    }

    fn learn(&mut self, pod: Option<View<Pod>>) {
        if let Some(newer) = pod.filter(|pod| pod.meta().revision > self.pod.meta().revision) {
            // A corrected spec deserves a new try at once.
            if newer.meta().generation != self.pod.meta().generation {
                self.setbacks.clear();
            }
            if (&newer.metadata.labels, &newer.metadata.annotations)
                != (&self.pod.metadata.labels, &self.pod.metadata.annotations)
            {
                self.volumes.mark_stale();
            }
            self.pod = newer;
        }
    }

    fn uid(&self) -> &str {
        &self.pod.meta().uid
    }

    fn container(&self, name: &str) -> Option<(&'static str, &Container)> {
        let spec = self.pod.spec.or_empty();
        let lists = [("containers", &spec.containers[..]), ("initContainers", spec.init_containers.or_empty())];
        lists
            .into_iter()
            .find_map(|(list, containers)| Some((list, containers.iter().find(|container| container.name == name)?)))
    }

    /// About a container, or for the empty name about the pod.
    fn event(&self, container: &str, event: Event) -> Event {
        self.container(container)
            .map_or(event.clone(), |(list, _)| event.in_field(&format!("spec.{list}{{{container}}}")))
    }

    fn note(&self, container: &str, reason: &'static str, message: String) {
        self.kubelet
            .recorder
            .record(self.event(container, Event::normal(Pod::resource(), self.pod.meta(), reason, message)));
    }

    fn warn(&self, container: &str, reason: &'static str, message: String) {
        self.warner(container, reason)(message);
    }

    /// For tasks that outlive this borrow.
    fn warner(&self, container: &str, reason: &'static str) -> impl Fn(String) + Send + Sync + use<> {
        let (recorder, blank) = (
            self.kubelet.recorder.clone(),
            self.event(container, Event::warning(Pod::resource(), self.pod.meta(), reason, "")),
        );
        move |message| {
            let mut event = blank.clone();
            event.message = message;
            recorder.record(event);
        }
    }

    /// Keeps a pod that asks for what cannot be done from starting.
    fn refuse_unsupported(&mut self, sandbox: &SandboxState) {
        let fields = support::unsupported(&self.pod.object.value()["spec"]);
        let message =
            format!("this release of Coracle does not support {}; remove it from the pod's spec", fields.join(", "));
        if !fields.is_empty() && fields != self.refused {
            self.warn("", "UnsupportedField", message.clone());
        }
        // It stays Pending: were it failed, its controller would make another without end.
        if !fields.is_empty() && !sandbox.running {
            self.setbacks.insert(
                String::new(),
                Setback { reason: "UnsupportedField", message, failures: 0, retry_at: Timestamp::MAX },
            );
        }
        self.refused = fields;
    }

    /// Returns whether anything has changed by the time it returns.
    async fn take(&mut self, step: Step) -> anyhow::Result<bool> {
        let (runtime, uid) = (self.kubelet.runtime.clone(), self.uid().to_owned());
        match step {
            Step::RunSandbox => {
                let outcome = match self.sync_volumes().await {
                    Ok(()) => self.run_sandbox().await.map_err(|error| ("FailedCreatePodSandBox", error)),
                    Err(error) => Err(("FailedMount", error)),
                };
                self.settle("", outcome);
            }
            Step::Start(labels) => {
                let name = labels.name.clone();
                let outcome = self.start(labels).await;
                self.settle(&name, outcome);
            }
            Step::Stop { id, name, grace, message } => {
                self.begin_stop(id, &name, grace, message);
                return Ok(false);
            }
            Step::Remove { id } => runtime.remove_container(&uid, &id).await?,
            Step::StopSandbox => runtime.stop_sandbox(&uid).await?,
        }
        Ok(true)
    }

    fn add_termination_messages(&self, sandbox: &mut SandboxState) {
        let files = Files::of(&self.kubelet.config, self.uid());
        for state in &mut sandbox.containers {
            if let (Some(exit), Some((_, container))) = (&mut state.exit, self.container(&state.labels.name)) {
                let or_log =
                    exit.code != 0 && container.termination_message_policy.or_empty() == "FallbackToLogsOnError";
                exit.message += &files.termination_message(&state.labels, or_log);
            }
        }
    }

    /// False if the pod has changed meanwhile; the watch brings that change.
    async fn report(&mut self, sandbox: &SandboxState, terminating: bool) -> anyhow::Result<bool> {
        // The records of a pod that ended before a restart of the node may be gone, and its status is final.
        if pod::is_finished(&self.pod) && sandbox.containers.is_empty() {
            return Ok(true);
        }
        let runtime = self.kubelet.runtime.version();
        let status = self
            .situation(sandbox, terminating)
            .status(self.kubelet.config.node_address, runtime.split(':').next().unwrap_or_default());
        if self.pod.status.as_ref() != Some(&status) {
            match self
                .kubelet
                .client
                .call(Request::update_status(&Pod { status: Some(status), ..self.pod.edit() }))
                .await
            {
                Err(error) if error.is_conflict() || error.is_not_found() => return Ok(false),
                written => self.learn(View::of(&written?)),
            }
        }
        Ok(true)
    }

    async fn finish(&self) -> anyhow::Result<()> {
        remove(&self.kubelet, self.uid()).await?;
        let at_once = DeleteOptions { grace_seconds: Some(0), ..DeleteOptions::default() };
        match self.kubelet.client.call(Request::delete(Pod::resource(), self.pod.meta(), at_once)).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }
}
