//! One pod's life on the node. `plan` and `status` are pure; `worker` does what they say.

mod container;
mod environment;
mod files;
mod plan;
mod status;
mod support;
#[cfg(test)]
mod tests;
mod volumes;
mod worker;

use std::collections::HashMap;

use coracle_api::View;
use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Container, Pod};
use coracle_runtime::{ContainerState, SandboxState};
pub use files::Files;
pub use worker::{remove, work};

/// A container that ran this long has its back-off forgotten.
const STABLE_AFTER_SECONDS: i64 = 600;

#[derive(Clone)]
pub struct Desired {
    pub pod: View<Pod>,
    /// The object is gone from the API.
    pub removed: bool,
}

/// Why a container, or under the empty name the sandbox, could not be started.
#[derive(Clone)]
pub struct Setback {
    reason: &'static str,
    message: String,
    failures: u32,
    retry_at: Timestamp,
}

/// Everything that a decision about a pod rests on.
struct Situation<'a> {
    pod: &'a Pod,
    sandbox: &'a SandboxState,
    setbacks: &'a HashMap<String, Setback>,
    /// The pod is being deleted, or has been.
    terminating: bool,
    now: Timestamp,
}

impl Situation<'_> {
    fn init_containers(&self) -> &[Container] {
        self.pod.spec.or_empty().init_containers.or_empty()
    }

    fn containers(&self) -> &[Container] {
        &self.pod.spec.or_empty().containers
    }

    /// Newest first.
    fn attempts<'a>(&'a self, container: &'a Container) -> impl Iterator<Item = &'a ContainerState> {
        self.sandbox.containers.iter().rev().filter(|state| state.labels.name == container.name)
    }

    fn running(&self) -> impl Iterator<Item = &ContainerState> {
        self.sandbox.containers.iter().filter(|state| state.exit.is_none())
    }

    /// Whether the container, which has not been started or has exited, is to run (again).
    fn is_due(&self, container: &Container, is_init: bool) -> bool {
        let Some(last) = self.attempts(container).next() else { return true };
        let Some(exit) = &last.exit else { return false };
        match self.pod.spec.or_empty().restart_policy.or_empty() {
            // What it set up went with the sandbox.
            _ if is_init && exit.code == 0 => last.sandbox_generation != self.sandbox.generation,
            _ if last.labels.image != container.image.or_empty() => true,
            "Never" => false,
            "OnFailure" => exit.code != 0,
            _ => true,
        }
    }

    /// The first init container that has yet to succeed in this sandbox.
    fn pending_init(&self) -> Option<&Container> {
        let has_succeeded = |init: &Container| {
            let last = self.attempts(init).next().filter(|last| last.sandbox_generation == self.sandbox.generation);
            last.and_then(|last| last.exit.as_ref()).is_some_and(|exit| exit.code == 0)
        };
        self.init_containers().iter().find(|init| !has_succeeded(init))
    }

    /// The containers that should be started now, or once their back-off is over.
    fn due(&self) -> Vec<&Container> {
        match self.pending_init() {
            _ if self.terminating || coracle_api::pod::is_finished(self.pod) => Vec::new(),
            Some(init) => Vec::from_iter(self.is_due(init, true).then_some(init)),
            None => self.containers().iter().filter(|container| self.is_due(container, false)).collect(),
        }
    }

    /// Nothing runs, and nothing ever will again.
    fn is_over(&self) -> bool {
        self.running().next().is_none() && self.due().is_empty()
    }
}

/// How many quick exits the attempt after `last` has behind it.
fn quick_exits_after(last: &ContainerState) -> u32 {
    let was_stable = last.exit.as_ref().is_some_and(|exit| exit.at >= time::after(last.started, STABLE_AFTER_SECONDS));
    if was_stable { 1 } else { last.labels.quick_exits + 1 }
}

/// The first restart is immediate. Then the wait is ten seconds, doubling up to five minutes.
fn restart_delay(last: &ContainerState) -> i64 {
    match quick_exits_after(last) {
        0 | 1 => 0,
        exits => (10 << (exits - 2).min(5)).min(300),
    }
}

fn restart_time(last: &ContainerState) -> Option<Timestamp> {
    last.exit.as_ref().filter(|_| restart_delay(last) > 0).map(|exit| time::after(exit.at, restart_delay(last)))
}
