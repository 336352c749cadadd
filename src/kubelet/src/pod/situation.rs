//! Where a pod stands: which of its containers should run, and when.

use std::collections::HashMap;

use coracle_api::access::OrEmpty;
use coracle_api::pod::{self, is_sidecar};
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Container, Pod};
use coracle_runtime::{ContainerState, SandboxState};

use super::probes::{Findings, Health};
use super::{Ending, Setback};

/// A container that ran this long has its back-off forgotten.
const STABLE_AFTER_SECONDS: i64 = 600;

/// Everything that a decision about a pod rests on.
pub struct Situation<'a> {
    pub pod: &'a Pod,
    pub ephemeral: &'a [Container],
    pub sandbox: &'a SandboxState,
    pub setbacks: &'a HashMap<String, Setback>,
    pub findings: Findings,
    /// The pod is being deleted, or has been.
    pub terminating: bool,
    /// Its object is gone, so it gets no grace period.
    pub is_forced: bool,
    pub ending: Option<&'a Ending>,
    pub now: Timestamp,
}

impl Situation<'_> {
    pub fn init_containers(&self) -> &[Container] {
        self.pod.spec.or_empty().init_containers.or_empty()
    }

    pub fn containers(&self) -> &[Container] {
        &self.pod.spec.or_empty().containers
    }

    /// In the order in which they start.
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Container> {
        self.init_containers().iter().chain(self.containers())
    }

    /// Newest first.
    pub fn attempts<'a>(&'a self, container: &'a Container) -> impl Iterator<Item = &'a ContainerState> {
        self.sandbox.containers.iter().rev().filter(|state| state.labels.name == container.name)
    }

    /// The attempt whose exits delay the next one. A new image starts afresh.
    pub fn last_of_same_image<'a>(&'a self, container: &'a Container) -> Option<&'a ContainerState> {
        self.attempts(container).next().filter(|last| last.labels.image == container.image.or_empty())
    }

    /// What an init container set up in an earlier sandbox went with it.
    fn last_here<'a>(&'a self, container: &'a Container) -> Option<&'a ContainerState> {
        self.attempts(container).next().filter(|last| last.sandbox_generation == self.sandbox.generation)
    }

    fn if_running<'a>(&'a self, container: &'a Container) -> Option<(&'a Container, &'a ContainerState)> {
        Some((container, self.attempts(container).next().filter(|last| last.exit.is_none())?))
    }

    /// Without the ephemeral containers, which keep no pod alive.
    pub fn running(&self) -> impl DoubleEndedIterator<Item = (&Container, &ContainerState)> {
        self.all().filter_map(|container| self.if_running(container))
    }

    pub fn running_ephemeral(&self) -> impl Iterator<Item = (&Container, &ContainerState)> {
        self.ephemeral.iter().filter_map(|container| self.if_running(container))
    }

    pub fn health(&self, container: &Container, state: &ContainerState) -> Health {
        self.findings.get(&state.id).cloned().unwrap_or_else(|| Health::initial(container))
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        Some(time::after(
            self.pod.status.or_empty().start_time.as_ref()?.0,
            self.pod.spec.or_empty().active_deadline_seconds?,
        ))
    }

    pub fn is_overdue(&self) -> bool {
        !pod::is_finished(self.pod) && self.deadline().is_some_and(|deadline| deadline <= self.now)
    }

    /// Nothing more is started, and what runs is stopped.
    pub fn is_ending(&self) -> bool {
        self.terminating || self.ending.is_some() || self.is_overdue() || pod::is_finished(self.pod)
    }

    /// Whether a container other than a sidecar is to run (again).
    fn is_due(&self, container: &Container, is_init: bool) -> bool {
        let Some(last) = self.attempts(container).next() else { return true };
        let Some(exit) = &last.exit else { return false };
        match self.pod.spec.or_empty().restart_policy.or_empty() {
            _ if is_init && exit.code == 0 => self.last_here(container).is_none(),
            _ if last.labels.image != container.image.or_empty() => true,
            "Never" => false,
            "OnFailure" => exit.code != 0 || self.health(container, last).failure.is_some(),
            _ => true,
        }
    }

    /// How many init containers are behind the pod: they have succeeded, or as sidecars have started.
    pub fn initialized(&self) -> usize {
        let is_behind = |container: &Container| match self.last_here(container) {
            Some(last) if is_sidecar(container) => last.exit.is_none() && self.health(container, last).started,
            last => last.and_then(|last| last.exit.as_ref()).is_some_and(|exit| exit.code == 0),
        };
        // A container that has been started shows that all before it were behind the pod once.
        let reached = self
            .all()
            .enumerate()
            .filter(|(_, container)| self.last_here(container).is_some())
            .last()
            .map_or(0, |(index, _)| index);
        let inits = self.init_containers();
        (reached..inits.len()).find(|index| !is_behind(&inits[*index])).unwrap_or(inits.len())
    }

    /// Whether the pod has work left, which its sidecars then serve.
    pub fn has_work(&self) -> bool {
        let will_run = match self.init_containers().get(self.initialized()) {
            _ if self.is_ending() => false,
            Some(init) => is_sidecar(init) || self.is_due(init, true),
            None => self.containers().iter().any(|container| self.is_due(container, false)),
        };
        will_run || self.running().any(|(container, _)| !is_sidecar(container))
    }

    /// The containers that should be started now, or once their back-off is over.
    pub fn due(&self) -> Vec<&Container> {
        if self.is_ending() || !self.has_work() {
            return Vec::new();
        }
        let (inits, initialized) = (self.init_containers(), self.initialized());
        let is_down = |sidecar: &Container| self.attempts(sidecar).next().is_none_or(|last| last.exit.is_some());
        let sidecars = inits.iter().take(initialized + 1).filter(|init| is_sidecar(init) && is_down(init));
        let next = inits.get(initialized).map_or(self.containers(), std::slice::from_ref);
        sidecars
            .chain(
                next.iter()
                    .filter(|container| !is_sidecar(container) && self.is_due(container, initialized < inits.len())),
            )
            .chain(self.ephemeral.iter().filter(|container| self.attempts(container).next().is_none()))
            .collect()
    }

    /// Nothing runs, and nothing ever will again.
    pub fn is_over(&self) -> bool {
        self.running().chain(self.running_ephemeral()).next().is_none() && !self.has_work()
    }
}

/// How many quick exits the attempt after `last` has behind it.
pub fn quick_exits_after(last: &ContainerState) -> u32 {
    let was_stable = last.exit.as_ref().is_some_and(|exit| exit.at >= time::after(last.started, STABLE_AFTER_SECONDS));
    if was_stable { 1 } else { last.labels.quick_exits + 1 }
}

/// The first restart is immediate. Then the wait is ten seconds, doubling up to five minutes.
pub fn restart_delay(last: &ContainerState) -> i64 {
    match quick_exits_after(last) {
        0 | 1 => 0,
        exits => (10 << (exits - 2).min(5)).min(300),
    }
}

/// An exit that lies ahead of `now` is from before the clock was set back, and holds nothing up.
pub fn restart_time(last: &ContainerState, now: Timestamp) -> Option<Timestamp> {
    let exit = last.exit.as_ref().filter(|exit| restart_delay(last) > 0 && exit.at <= time::after(now, 60));
    exit.map(|exit| time::after(exit.at, restart_delay(last)))
}
