//! Whether the pod may run here, and giving back what it held.

use std::collections::BTreeMap;

use coracle_api::time::Timestamp;
use coracle_runtime::{SandboxState, cgroups};
use tokio::task::spawn_blocking;

use super::{Standing, Worker};
use crate::admission::{Verdict, rejection};
use crate::pod::{Files, Setback, support, unenforced};
use crate::{Kubelet, machine, qos};

fn standstill(reason: &'static str, message: String) -> Setback {
    Setback { reason, message, failures: 0, retry_at: Timestamp::MAX }
}

/// Has the plug-ins undo their part. Only then may the pod's files, which it returns, be removed.
pub async fn give_back(kubelet: &Kubelet, uid: &str) -> anyhow::Result<Files> {
    let files = Files::of(&kubelet.config, uid);
    let files = spawn_blocking(move || files.remove_sub_paths().map(|()| files)).await??;
    Box::pin(kubelet.plugins.release(uid)).await.map(|()| files)
}

impl Worker {
    /// Returns whether the pod waits for others to go.
    pub(super) async fn admit(&mut self) -> anyhow::Result<bool> {
        if self.standing != Standing::New {
            return Ok(false);
        }
        self.checked_generation = None;
        match self.kubelet.admit(&self.pod).await? {
            Verdict::Wait => {
                let why = "waiting for pods that are stopping to give up their resources and ports";
                self.setbacks.insert(String::new(), standstill("ContainerCreating", why.into()));
                return Ok(true);
            }
            Verdict::Admitted => {
                (self.standing, self.granted) = (Standing::Admitted, self.pod.clone());
                self.ending =
                    self.kubelet.plugins.pin_cpus(&self.pod).err().map(|(reason, why)| rejection(reason, why));
            }
            Verdict::Rejected(ending) => self.ending = Some(ending),
        }
        self.setbacks.remove("");
        Ok(false)
    }

    /// Keeps what asks for the impossible from starting. The pod stays Pending: were it failed, its controller would
    /// make another without end.
    pub(super) fn refuse_unsupported(&mut self, sandbox: &SandboxState) {
        let generation = Some(self.pod.meta().generation);
        if self.standing != Standing::Admitted
            || std::mem::replace(&mut self.checked_generation, generation) == generation
        {
            return;
        }
        let spec = self.pod.object.value()["spec"].take();
        for message in unenforced::of_spec(&spec, &self.kubelet.config.settings) {
            self.warn("", unenforced::REASON, message);
        }
        if let Some(message) = unenforced::refusal(&spec).or(support::beyond_runtime(&spec, &self.kubelet.features)) {
            self.warn("", "UnsupportedField", message.into());
            self.setbacks.insert(String::new(), standstill("UnsupportedField", message.into()));
        }
        let mut by_container = BTreeMap::<String, Vec<String>>::new();
        for refusal in support::unsupported(&spec) {
            if refusal.is_of_selinux() && !machine::has_selinux() {
                self.warn("", "NoSELinux", format!("{} has no effect, since this node has no SELinux", refusal.path));
            } else if !refusal.is_of_selinux() {
                by_container.entry(refusal.ephemeral.unwrap_or_default()).or_default().push(refusal.path);
            } else if !self.kubelet.features.selinux {
                let message = format!(
                    "{}: the built-in runtime cannot label containers; remove it, or run the node on containerd or \
                     CRI-O with --container-runtime-endpoint",
                    refusal.path
                );
                let container = refusal.ephemeral.unwrap_or_default();
                self.warn(&container, "UnsupportedField", message.clone());
                self.setbacks.insert(container, standstill("UnsupportedField", message));
            }
        }
        for (container, paths) in by_container {
            let message =
                format!("this release of Coracle does not support {}; remove it from the pod's spec", paths.join(", "));
            self.warn(&container, "UnsupportedField", message.clone());
            if !container.is_empty() || !sandbox.running {
                self.setbacks.insert(container, standstill("UnsupportedField", message));
            }
        }
    }

    /// It comes before the last status, on which the scheduler may at once send another pod.
    pub(super) async fn release(&mut self) -> anyhow::Result<()> {
        let cgroup = qos::cgroup(&self.pod, &self.kubelet.config.settings);
        spawn_blocking(move || cgroups::remove(&cgroup)).await??;
        let files = give_back(&self.kubelet, self.uid()).await?;
        spawn_blocking(move || files.remove_volumes()).await??;
        (self.standing, self.volumes) = (Standing::Released, Default::default());
        // The next eviction waits until this pod's files are gone too.
        if self.ending.as_ref().is_none_or(|ending| ending.reason != "Evicted") {
            self.kubelet.release(self.uid());
        }
        self.weigh_classes().await
    }

    pub(super) async fn weigh_classes(&self) -> anyhow::Result<()> {
        let kubelet = self.kubelet.clone();
        if qos::class(&self.pod) == "Burstable" {
            spawn_blocking(move || kubelet.weigh_classes()).await?
        } else {
            Ok(())
        }
    }
}
