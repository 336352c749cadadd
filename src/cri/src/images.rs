use std::path::Path;
use std::time::{Duration, Instant};

use coracle_image::{Credential, Image, ImageName, Record, RunConfig};
use coracle_protocols::cri;
use coracle_runtime::Images;

use crate::{CALL_LIMIT, Cri, NO_LIMIT, unless_gone};

fn spec(image: impl ToString, handler: &str) -> Option<cri::ImageSpec> {
    Some(cri::ImageSpec { image: image.to_string(), runtime_handler: handler.into(), ..Default::default() })
}

impl Cri {
    /// One for each of its tags.
    fn records(&self, image: &cri::Image) -> Vec<Record> {
        let sandbox_image = self.sandbox_image.parse::<ImageName>().map(|name| name.to_string()).unwrap_or_default();
        let origin = image.repo_digests.first().cloned();
        let record = Record {
            name: origin.clone().unwrap_or(image.id.clone()),
            id: image.id.clone(),
            size: image.size,
            // One that came from no registry cannot be pulled again.
            pinned: image.pinned || origin.is_none() || image.repo_tags.contains(&sandbox_image),
            replaced: false,
            idle: self.last_used.lock().get(&image.id).map_or(Duration::MAX, Instant::elapsed),
            handler: image.spec.as_ref().map(|spec| spec.runtime_handler.clone()).unwrap_or_default(),
            origin,
        };
        let tagged = image.repo_tags.iter().map(|name| Record { name: name.clone(), ..record.clone() });
        tagged.chain(image.repo_tags.is_empty().then(|| record.clone())).collect()
    }
}

#[async_trait::async_trait]
impl Images for Cri {
    fn image_folder(&self) -> &Path {
        &self.image_folder
    }

    async fn image(&self, name: &ImageName, handler: &str) -> anyhow::Result<Option<Image>> {
        let answer: cri::ImageStatusResponse =
            self.images.call("ImageStatus", &cri::ImageRequest { image: spec(name, handler) }, CALL_LIMIT).await?;
        Ok(answer.image.and_then(|image| {
            self.last_used.lock().insert(image.id.clone(), Instant::now());
            let user = image
                .uid
                .map(|id| id.value.to_string())
                .or(Some(image.username.clone()).filter(|name| !name.is_empty()));
            Some(Image {
                record: self.records(&image).pop()?,
                run: RunConfig { user, ..RunConfig::default() },
                layers: Vec::new(),
            })
        }))
    }

    async fn images(&self) -> anyhow::Result<Vec<Record>> {
        let answer: cri::Images = self.images.call("ListImages", &(), CALL_LIMIT).await?;
        Ok(answer.images.iter().flat_map(|image| self.records(image)).collect())
    }

    /// CRI removes an image with all of its names, so one that has another name in use stays.
    async fn remove_images(&self, mut images: Vec<Record>) -> anyhow::Result<Option<u64>> {
        let (all, mut freed) = (self.images().await?, 0);
        let is_same = |one: &Record, other: &Record| (&one.id, &one.handler) == (&other.id, &other.handler);
        while let Some(image) = images.pop() {
            let others = images.extract_if(.., |other| is_same(other, &image)).count();
            if all.iter().filter(|other| is_same(other, &image)).count() <= others + 1 {
                let request = cri::ImageRequest { image: spec(&image.id, &image.handler) };
                unless_gone(self.images.call("RemoveImage", &request, CALL_LIMIT).await)?;
                self.last_used.lock().remove(&image.id);
                freed += image.size;
            }
        }
        Ok(Some(freed))
    }

    async fn pull(&self, name: &ImageName, handler: &str, logins: &[Credential]) -> anyhow::Result<()> {
        let auths = logins.iter().cloned().map(|Credential { username, password, identity_token }| {
            Some(cri::Auth { username, password, identity_token })
        });
        let mut problems = Vec::new();
        for auth in auths.chain(logins.is_empty().then_some(None)) {
            match self
                .images
                .call::<()>("PullImage", &cri::PullImageRequest { image: spec(name, handler), auth }, NO_LIMIT)
                .await
            {
                Ok(()) => return Ok(()),
                Err(error) => problems.push(error.to_string()),
            }
        }
        anyhow::bail!(problems.join("; "))
    }
}
