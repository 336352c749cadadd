//! Getting a container's image, by its pull policy.

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Container;
use coracle_image::{Image, ImageName};
use tokio::time::Instant;

use super::Worker;
use super::starting::Failure;

impl Worker {
    /// `None` if the pod's spec changed, or it was deleted, during the pull.
    pub(super) async fn image(&mut self, container: &Container) -> Result<Option<Image>, Failure> {
        let (runtime, written) = (self.kubelet.runtime.clone(), container.image.or_empty());
        let name: ImageName = written.parse().map_err(|error| ("InvalidImageName", error))?;
        match (
            runtime.image(&name).await.map_err(|error| ("ImageInspectError", error))?,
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
        let (sandbox, began) = (self.sandbox.borrow().clone(), Instant::now());
        self.report(&sandbox, false).await.ok();
        let (mut desired, generation) = (self.desired.clone(), self.pod.meta().generation);
        let outdated = async move {
            desired.wait_for(|now| now.removed || now.pod.meta().generation > generation).await.map(drop)
        };
        let pulled = tokio::select! {
            pulled = async { runtime.pull(&name).await?; runtime.image(&name).await?.context("it is missing after the pull") } => pulled,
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
            format!("Successfully pulled image {written:?} in {:.3?}", began.elapsed()),
        );
        Ok(Some(image))
    }
}
