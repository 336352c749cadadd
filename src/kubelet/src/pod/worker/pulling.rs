//! Getting a container's image, by its pull policy.

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, Secret};
use coracle_api::{Key, Typed, View};
use coracle_client::{Request, Verb};
use coracle_image::{Image, ImageName, Keyring};
use tokio::time::Instant;

use super::Worker;
use super::starting::Failure;

impl Worker {
    /// A secret that cannot be used is reported, and the pull is tried without it.
    async fn keyring(&self, container: &Container) -> Keyring {
        let (mut keyring, mut problems) = (Keyring::default(), Vec::new());
        for reference in self.pod.spec.or_empty().image_pull_secrets.or_empty() {
            let key = Key::new(&self.pod.meta().key.namespace, &reference.name);
            let added = async {
                let secret = self.kubelet.client.call(Request::new(Secret::resource(), &key, Verb::Get)).await?;
                let secret = View::<Secret>::of(&secret).context("it is malformed")?;
                let entry = match secret.type_.or_empty() {
                    "kubernetes.io/dockerconfigjson" => ".dockerconfigjson",
                    "kubernetes.io/dockercfg" => ".dockercfg",
                    _ => anyhow::bail!("its type must be kubernetes.io/dockerconfigjson"),
                };
                keyring.add(&secret.data.or_empty().get(entry).context("it is empty")?.0)
            };
            problems.extend(added.await.err().map(|error| format!("{}: {error:#}", reference.name)));
        }
        if !problems.is_empty() {
            let message = format!(
                "Unable to retrieve some image pull secrets ({}); attempting to pull the image may not succeed.",
                problems.join(", ")
            );
            self.warn(&container.name, "FailedToRetrieveImagePullSecret", message);
        }
        keyring
    }

    /// `None` if the pod's spec changed, or it was deleted, during the pull.
    pub(super) async fn image(&mut self, container: &Container) -> Result<Option<Image>, Failure> {
        let (runtime, written) = (self.kubelet.runtime.clone(), container.image.or_empty());
        let handler = self.sandbox.borrow().handler.clone();
        let name: ImageName = written.parse().map_err(|error| ("InvalidImageName", error))?;
        match (
            crate::images::find(&self.kubelet, &name, &handler).await.map_err(|error| ("ImageInspectError", error))?,
            container.image_pull_policy.or_empty(),
        ) {
            (Some(image), "IfNotPresent" | "Never") => {
                self.note(&container.name, "Pulled", format!("Container image {written:?} already present on machine"));
                return Ok(Some(image));
            }
            (None, "Never") => {
                return Err((
                    "ErrImageNeverPull",
                    anyhow::anyhow!(
                        "Container image {written:?} is not present with pull policy of Never; import it first"
                    ),
                ));
            }
            _ => self.note(&container.name, "Pulling", format!("Pulling image {written:?}")),
        }
        let logins = self.keyring(container).await.lookup(&name);
        let (sandbox, began) = (self.sandbox.borrow().clone(), Instant::now());
        self.report(&sandbox, false).await.ok();
        let (mut desired, generation) = (self.desired.clone(), self.pod.meta().generation);
        let outdated = async move {
            desired.wait_for(|now| now.removed || now.pod.meta().generation > generation).await.map(drop)
        };
        let pulled = tokio::select! {
            pulled = async { crate::images::pull(&self.kubelet, &name, &handler, &logins).await?; runtime.image(&name, &handler).await?.context("it is missing after the pull") } => pulled,
            _ = outdated => return Ok(None),
        };
        let cure = |error: anyhow::Error| {
            anyhow::anyhow!(
                "Failed to pull image {written:?}: {error:#}. Check its name, or import it and set imagePullPolicy: IfNotPresent"
            )
        };
        let image = pulled.map_err(|error| ("ErrImagePull", cure(error)))?;
        self.note(
            &container.name,
            "Pulled",
            format!(
                "Successfully pulled image {written:?} in {:.3?}. Image size: {} bytes.",
                began.elapsed(),
                image.record.size
            ),
        );
        Ok(Some(image))
    }
}
