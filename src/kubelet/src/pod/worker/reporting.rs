//! Writes the pod's status, and the events that follow from its changes.

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{ContainerStatus, Pod, PodStatus};
use coracle_api::{Typed, View, pod};
use coracle_client::{Event, Request};
use coracle_runtime::SandboxState;

use super::Worker;
use crate::pod::status::Facts;
use crate::pod::{Files, containers, full_name, with_status};
use crate::static_pods::is_static;

fn waiting_reason(status: &ContainerStatus) -> &str {
    status.state.or_empty().waiting.as_ref().map_or("", |waiting| waiting.reason.or_empty())
}

impl Worker {
    /// False if the pod has changed meanwhile; the watch brings that change.
    pub(super) async fn report(&mut self, sandbox: &SandboxState, terminating: bool) -> anyhow::Result<bool> {
        // The status of a pod that has ended is final, and the records that it came from may be gone.
        let shows_life = containers::statuses(&self.pod).any(|status| status.state.or_empty().running.is_some());
        let status = (!pod::is_finished(&self.pod) || shows_life).then(|| self.status(sandbox, terminating));
        if let Some(status) = status.filter(|status| self.pod.status.as_ref() != Some(status)) {
            let before = self.pod.clone();
            let written = if is_static(&self.pod) {
                with_status(&self.pod, status)
            } else {
                match self
                    .kubelet
                    .client
                    .call(Request::update_status(&Pod { status: Some(status), ..self.pod.edit() }))
                    .await
                {
                    Err(error) if error.is_conflict() || error.is_not_found() => return Ok(false),
                    // The pod's containers must be looked after all the same.
                    Err(error) if error.code == 503 => {
                        self.retry_in(2);
                        return Ok(false);
                    }
                    written => View::of(&written?),
                }
            };
            self.learn(written);
            self.announce(&before);
        }
        if is_static(&self.pod) {
            self.keep_mirror().await;
        }
        Ok(true)
    }

    fn status(&self, sandbox: &SandboxState, terminating: bool) -> PodStatus {
        let (files, mut sandbox) = (Files::of(&self.kubelet.config, self.uid()), sandbox.clone());
        for state in sandbox.containers.iter_mut().filter(|state| state.exit.is_some()) {
            let policy = self.container(&state.labels.name).map(|(_, it)| it.termination_message_policy.or_empty());
            let has_failed = state.exit.as_ref().is_some_and(|exit| exit.code != 0);
            let message = files.termination_message(state, has_failed && policy == Some("FallbackToLogsOnError"));
            state.exit.iter_mut().for_each(|exit| exit.message += &message);
        }
        let version = self.kubelet.runtime.version();
        let facts = Facts {
            node_addresses: &self.kubelet.config.addresses(),
            runtime: version.split(':').next().unwrap_or_default(),
            features: &self.kubelet.features,
            granted: &self.granted,
            sizing: &self.sizing,
        };
        self.situation(&sandbox, terminating).status(&facts)
    }

    fn announce(&self, before: &Pod) {
        for status in containers::statuses(&self.pod) {
            let (name, reason) = (&status.name, waiting_reason(status));
            let was_known = |old: &ContainerStatus| {
                (&old.name, old.restart_count, waiting_reason(old)) == (name, status.restart_count, reason)
            };
            match reason {
                _ if containers::statuses(before).any(was_known) => {}
                "CrashLoopBackOff" => {
                    self.warn(
                        name,
                        "BackOff",
                        format!("Back-off restarting failed container {name} in pod {}", full_name(&self.pod)),
                    );
                }
                "ImagePullBackOff" => self.note(name, "BackOff", format!("Back-off pulling image {:?}", status.image)),
                _ => {}
            }
        }
        let now = self.pod.status.or_empty();
        if let Some(reason) = now.reason.clone().filter(|_| !pod::is_finished(before) && pod::is_finished(&self.pod)) {
            self.kubelet.recorder.record(Event::warning(
                Pod::resource(),
                self.pod.meta(),
                reason,
                now.message.or_empty(),
            ));
        }
    }
}
