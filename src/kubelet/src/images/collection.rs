//! Removes pulled images that no pod uses.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_image::{Credential, Image, ImageName, Record};
use coracle_runtime::SandboxState;
use tokio::sync::{Notify, RwLock};

use crate::pod::CONTAINER_LISTS;
use crate::{Kubelet, machine};

/// An image whose tag has just moved on may be about to start in a pod that found it before.
const KEEP_REPLACED: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Collector {
    /// Held for writing from the choice of images until their removal. So a pod either is seen to use an image, or
    /// finds it gone and pulls it.
    lookups: RwLock<()>,
    pulled: Notify,
}

pub(crate) async fn find(kubelet: &Kubelet, name: &ImageName, handler: &str) -> anyhow::Result<Option<Image>> {
    let _shared = kubelet.collector.lookups.read().await;
    kubelet.runtime.image(name, handler).await
}

pub(crate) async fn pull(
    kubelet: &Kubelet,
    name: &ImageName,
    handler: &str,
    logins: &[Credential],
) -> anyhow::Result<()> {
    let outcome = kubelet.runtime.pull(name, handler, logins).await;
    // It may have failed for want of room.
    kubelet.collector.pulled.notify_one();
    outcome
}

/// Only pulls add images that may go, so the disk is looked at after each. Eviction sees to whatever else fills it.
pub(crate) async fn collect(kubelet: Arc<Kubelet>) -> anyhow::Result<()> {
    loop {
        if let Err(error) = make_room(&kubelet).await {
            kubelet.warn_of_node("ImageGCFailed", format!("cannot remove unused images: {error:#}"));
        }
        kubelet.collector.pulled.notified().await;
    }
}

async fn make_room(kubelet: &Kubelet) -> anyhow::Result<()> {
    let is_fuller_than = |percent: u32| {
        let space = machine::space(kubelet.runtime.image_folder());
        i128::from(space.bytes - space.available_bytes) * 100 > i128::from(space.bytes) * i128::from(percent)
    };
    let mut threshold = kubelet.config.settings.image_gc_high_threshold;
    while is_fuller_than(threshold) {
        let _alone = kubelet.collector.lookups.write().await;
        let Some(image) = unused(kubelet).await?.into_iter().next() else { break };
        tracing::info!("removing the unused image {}, since the disk is over {threshold}% full", image.name);
        // While a pull is under way nothing is freed, and going on would take every image for no gain.
        if kubelet.runtime.remove_images(vec![image]).await?.is_none() {
            break;
        }
        threshold = kubelet.config.settings.image_gc_low_threshold;
    }
    Ok(())
}

/// Removes every pulled image that no pod uses. Returns the bytes that were freed.
pub async fn reclaim(kubelet: &Kubelet) -> anyhow::Result<u64> {
    let _alone = kubelet.collector.lookups.write().await;
    Ok(kubelet.runtime.remove_images(unused(kubelet).await?).await?.unwrap_or(0))
}

/// The images that may go, least recently used first.
async fn unused(kubelet: &Kubelet) -> anyhow::Result<Vec<Record>> {
    let mut records = kubelet.runtime.images().await?;
    let state_of = |id: String| {
        let state = kubelet.runtime.watch(&id).borrow().clone();
        (id, state)
    };
    let sandboxes = HashMap::<_, _>::from_iter(kubelet.runtime.sandboxes().into_iter().map(state_of));
    // With its handler, if that is known yet.
    let mut used = HashSet::<(String, Option<String>)>::new();
    for pod in kubelet.pods().iter().filter(|pod| !coracle_api::pod::is_finished(pod)) {
        let spec = pod.object.value()["spec"].take();
        let lists = CONTAINER_LISTS.map(|list| spec[list].items());
        let names = lists.into_iter().flatten().filter_map(|it| it["image"].text().parse::<ImageName>().ok());
        let state = sandboxes.get(&pod.meta().uid).filter(|state| state.generation > 0);
        let handler = state.map(|state| state.handler.clone());
        used.extend(names.map(|name| (name.to_string(), handler.clone())));
    }
    for SandboxState { containers, handler, .. } in sandboxes.into_values() {
        used.extend(
            containers.into_iter().filter(|it| it.exit.is_none()).map(|it| (it.labels.image_id, Some(handler.clone()))),
        );
    }
    let is_needed = |record: &Record| {
        let names = || [&record.name, &record.id].into_iter().chain(&record.origin);
        // A runtime that does not tell handlers apart has one form for all.
        let serves = |handler: &String| record.handler.is_empty() || record.handler == *handler;
        let is_used =
            used.iter().any(|(name, handler)| names().any(|own| own == name) && handler.as_ref().is_none_or(serves));
        is_used || record.pinned || (record.replaced && record.idle < KEEP_REPLACED)
    };
    records.retain(|record| !is_needed(record));
    records.sort_by_key(|record| std::cmp::Reverse(record.idle));
    Ok(records)
}
