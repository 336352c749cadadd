//! The task that carries out a pod's plans and reports its status.

mod admitting;
mod halting;
mod mirror;
mod pinning;
mod pulling;
mod reporting;
mod resizing;
mod running;
mod starting;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Container, Pod};
use coracle_api::{Typed, View};
use coracle_client::driver::clock;
use coracle_client::{DeleteOptions, Event, Request};
use coracle_host::tasks::{back_off, catch_panic};
use coracle_runtime::{Limits, SandboxState, cgroups};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::plan::Step;
use super::situation::Situation;
use super::status::Sizing;
use super::volumes::Volumes;
use super::{Desired, Ending, Files, Setback, containers, files};
use crate::static_pods::is_static;
use crate::{Kubelet, qos};

/// Returns once the pod is deleted and nothing of it is left on the node. A pod with `granted` is admitted already.
pub async fn work(
    kubelet: Arc<Kubelet>,
    desired: watch::Receiver<Desired>,
    sandbox: watch::Receiver<SandboxState>,
    granted: Option<View<Pod>>,
) {
    let Desired { pod, mirror, .. } = desired.borrow().clone();
    // Its mirror remembers what a static pod's status was before the daemon's restart.
    let pod = mirror.and_then(|mirror| super::with_status(&pod, mirror.status.clone()?)).unwrap_or(pod);
    let mut worker = Worker {
        standing: if granted.is_some() { Standing::Admitted } else { Standing::New },
        granted: granted.unwrap_or(pod.clone()),
        ephemeral: containers::ephemeral(&pod),
        kubelet,
        desired,
        sandbox,
        pod,
        ending: None,
        setbacks: HashMap::new(),
        running: running::Running::default(),
        checked_generation: None,
        sizing: Sizing::default(),
        pod_limits: None,
        cpu_sets: HashMap::new(),
        retry_at: None,
        next_mirror_at: Timestamp::MIN,
        volumes: Volumes::default(),
        clock: clock::Setting::now(),
    };
    let mut halt = worker.kubelet.halt.subscribe(&worker.pod);
    // Whatever is cut short here is taken up at the next start, as after any stop of the daemon.
    tokio::select! {
        biased;
        _ = async { halt.wait_for(|is_ordered| *is_ordered).await.map(drop) } => {}
        () = worker.persist() => return,
    }
    if let Err(error) = Box::pin(worker.halt()).await {
        tracing::warn!("cannot stop the pod {}: {error:#}", worker.pod.meta().key);
    }
    drop(halt);
    std::future::pending().await
}

/// Removes everything that the node has of a pod.
pub async fn remove(kubelet: &Kubelet, uid: &str) -> anyhow::Result<()> {
    kubelet.runtime.remove_sandbox(uid).await?;
    let (groups, Files(folder)) = (qos::possible_cgroups(uid), admitting::give_back(kubelet, uid).await?);
    let (log_root, uid) = (kubelet.config.log_root.clone(), uid.to_owned());
    let clean = move || {
        groups.iter().try_for_each(|group| cgroups::remove(group))?;
        files::remove_logs(&log_root, &uid).and_then(|()| coracle_host::files::remove_tree(&folder))
    };
    Ok(spawn_blocking(clean).await??)
}

#[derive(PartialEq)]
enum Standing {
    New,
    Admitted,
    /// It is over, and has given back its resources and volumes.
    Released,
}

struct Worker {
    kubelet: Arc<Kubelet>,
    desired: watch::Receiver<Desired>,
    sandbox: watch::Receiver<SandboxState>,
    /// The newest version known, from the watch or from a write.
    pod: View<Pod>,
    ephemeral: Vec<Container>,
    standing: Standing,
    /// The version of the pod whose resources are set aside.
    granted: View<Pod>,
    ending: Option<Ending>,
    setbacks: HashMap<String, Setback>,
    running: running::Running,
    /// Of the spec whose fields were last checked.
    checked_generation: Option<i64>,
    sizing: Sizing,
    /// What the pod's cgroup has, once that is known.
    pod_limits: Option<Limits>,
    /// Under the `static` CPU policy: where each container was last told to run, by its id.
    cpu_sets: HashMap<String, String>,
    /// For what has failed without holding up the pod.
    retry_at: Option<Timestamp>,
    next_mirror_at: Timestamp,
    volumes: Volumes,
    clock: clock::Setting,
}

impl Worker {
    async fn persist(&mut self) {
        for failures in 1.. {
            let problem = match catch_panic(self.run()).await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => format!("{error:#}"),
                Err(panic) => panic,
            };
            tracing::warn!("pod {}: {problem}", self.pod.meta().key);
            self.warn("", "FailedSync", problem);
            sleep(back_off(failures, Duration::from_millis(200), Duration::from_secs(60))).await;
        }
    }

    async fn run(&mut self) -> anyhow::Result<()> {
        loop {
            let Desired { pod, removed, ending, .. } = self.desired.borrow_and_update().clone();
            self.learn(Some(pod));
            self.follow_clock();
            (self.ending, self.retry_at) = (self.ending.take().or(ending), None);
            let (sandbox, mut freed) = (self.sandbox.borrow_and_update().clone(), self.kubelet.freed.subscribe());
            let mut shared_cpus = self.kubelet.plugins.cpus.as_ref().map(|cpus| cpus.changed.subscribe());
            let terminating = removed || self.pod.meta().deleted.is_some();
            let goes_on = !self.situation(&sandbox, terminating).is_ending();
            let waits_for_room = goes_on && Box::pin(self.prepare(&sandbox)).await?;
            self.follow_probes(&sandbox);
            let mut findings = self.running.findings.subscribe();
            let situation = self.situation(&sandbox, terminating);
            let (plan, is_over) = (situation.plan(), situation.is_over());
            let mut acted = false;
            for step in plan.steps {
                acted |= Box::pin(self.take(step)).await?;
            }
            if acted {
                continue;
            }
            if is_over && self.standing != Standing::Released {
                self.release().await?;
            }
            let is_reported = removed || Box::pin(self.report(&sandbox, terminating)).await?;
            if terminating && is_over && is_reported {
                return self.finish().await;
            }
            if is_reported && self.discard_if_evicted(&sandbox).await? {
                continue;
            }
            let follows_volumes = goes_on && !is_over && (sandbox.running || !self.volumes.is_stale());
            let wake_at = plan.wake_at.into_iter().chain(self.retry_at).min();
            tokio::select! {
                _ = self.desired.changed() => {}
                // What a volume was waiting for may have come.
                () = self.volumes.go_stale(), if follows_volumes => {
                    self.setbacks.retain(|name, setback| !name.is_empty() || setback.retry_at == Timestamp::MAX);
                }
                changed = self.sandbox.changed() => changed.context("the sandbox was removed")?,
                () = sleep(wake_at.map_or(Duration::MAX, |deadline| time::until(deadline, time::now()))) => {}
                _ = findings.changed() => {}
                Some(Ok(())) = async { Some(shared_cpus.as_mut()?.changed().await) } => {}
                _ = freed.changed(), if waits_for_room => {}
                stopped = self.running.next_stopped() => stopped?,
            }
        }
    }

    /// Brings the pod's surroundings up to its spec. Returns whether it waits for others to give up resources.
    async fn prepare(&mut self, sandbox: &SandboxState) -> anyhow::Result<bool> {
        let is_held_back = self.admit().await?;
        self.refuse_unsupported(sandbox);
        let is_deferred = self.standing == Standing::Admitted && self.resize(sandbox).await?;
        self.follow_cpus(sandbox).await;
        if sandbox.running && self.volumes.is_stale() {
            self.sync_volumes().await.unwrap_or_else(|error| self.warn("", "FailedMount", format!("{error:#}")));
        }
        Ok(is_held_back || is_deferred)
    }

    fn situation<'a>(&'a self, sandbox: &'a SandboxState, terminating: bool) -> Situation<'a> {
        Situation {
            pod: &self.pod,
            ephemeral: &self.ephemeral,
            sandbox,
            setbacks: &self.setbacks,
            findings: self.running.findings.borrow().clone(),
            terminating,
            is_forced: self.desired.borrow().removed && !is_static(&self.pod),
            ending: self.ending.as_ref(),
            now: time::now(),
        }
    }

    /// After a jump, tokens may be invalid and a retry may seem years away.
    fn follow_clock(&mut self) {
        if self.clock.has_jumped() {
            (self.clock, self.next_mirror_at) = (clock::Setting::now(), Timestamp::MIN);
            self.setbacks.retain(|_, setback| setback.retry_at == Timestamp::MAX);
            self.volumes.forget_tokens();
        }
    }

    fn retry_in(&mut self, seconds: i64) {
        self.retry_at = self.retry_at.into_iter().chain([time::after(time::now(), seconds)]).min();
    }

    fn learn(&mut self, pod: Option<View<Pod>>) {
        if let Some(newer) = pod.filter(|pod| pod.meta().revision > self.pod.meta().revision) {
            // A corrected spec deserves a new try at once.
            if newer.meta().generation != self.pod.meta().generation {
                self.setbacks.clear();
                self.ephemeral = containers::ephemeral(&newer);
                self.volumes.mark_stale();
            }
            if (&newer.metadata.labels, &newer.metadata.annotations)
                != (&self.pod.metadata.labels, &self.pod.metadata.annotations)
            {
                self.volumes.mark_stale();
            }
            // Holding an old version for no reason would double the pod's memory.
            if containers::have_same_resources(&newer, &self.granted) {
                self.granted = newer.clone();
                self.kubelet.refresh_grant(&newer);
            }
            self.pod = newer;
        }
    }

    fn uid(&self) -> &str {
        &self.pod.meta().uid
    }

    fn container(&self, name: &str) -> Option<(&'static str, &Container)> {
        let spec = self.pod.spec.or_empty();
        let lists = [
            ("containers", &spec.containers[..]),
            ("initContainers", spec.init_containers.or_empty()),
            ("ephemeralContainers", &self.ephemeral),
        ];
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

    /// Returns whether anything has changed by the time it returns.
    async fn take(&mut self, step: Step) -> anyhow::Result<bool> {
        let (runtime, uid) = (self.kubelet.runtime.clone(), self.uid().to_owned());
        match step {
            Step::RunSandbox => {
                let outcome = self.run_sandbox().await;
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
            Step::Forewarn { id, name } => {
                self.begin_pre_stop(&id, &name);
                return Ok(false);
            }
            Step::Remove { id } => self.remove_container(&id).await?,
            Step::StopSandbox => runtime.stop_sandbox(&uid).await?,
        }
        Ok(true)
    }

    async fn remove_container(&mut self, id: &str) -> anyhow::Result<()> {
        let state = self.sandbox.borrow().containers.iter().find(|state| state.id == id).cloned();
        state.inspect(|state| _ = std::fs::remove_file(files::log_link(&self.kubelet.config, self.pod.meta(), state)));
        self.sizing.applied.remove(id);
        self.kubelet.runtime.remove_container(self.uid(), id).await
    }

    /// What an evicted pod wrote is why it was evicted. Returns whether anything was removed.
    async fn discard_if_evicted(&mut self, sandbox: &SandboxState) -> anyhow::Result<bool> {
        if self.standing != Standing::Released || self.pod.status.or_empty().reason.or_empty() != "Evicted" {
            return Ok(false);
        }
        for state in &sandbox.containers {
            self.remove_container(&state.id).await?;
        }
        self.kubelet.release(self.uid());
        Ok(!sandbox.containers.is_empty())
    }

    async fn finish(&self) -> anyhow::Result<()> {
        remove(&self.kubelet, self.uid()).await?;
        self.kubelet.release(self.uid());
        // The dispatcher deletes the mirror of a static pod.
        if is_static(&self.pod) {
            return Ok(());
        }
        match self
            .kubelet
            .client
            .call(Request::delete(Pod::resource(), self.pod.meta(), DeleteOptions::at_once()))
            .await
        {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error.into()),
            _ => Ok(()),
        }
    }
}
