//! Volumes that a PersistentVolumeClaim stands for.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::types::core::v1::{PersistentVolume, PersistentVolumeClaim, Volume};
use coracle_api::volume::Claim;
use coracle_api::{Key, Typed, View, placement};
use coracle_client::{Request, Verb};
use coracle_host::files::At;

use super::{Ready, csi, local, mounting, ownership};
use crate::pod::sources::Sources;

const GROUP_ANNOTATION: &str = "pv.beta.kubernetes.io/gid";
/// The fields of a PersistentVolume's spec that are objects, but no source.
const NOT_SOURCES: [&str; 3] = ["capacity", "claimRef", "nodeAffinity"];

async fn bound_volume(
    sources: &Sources<'_>,
    volume: &Volume,
    name: &str,
) -> anyhow::Result<(Claim, View<PersistentVolume>)> {
    let (kubelet, claim) =
        (sources.kubelet, sources.get::<PersistentVolumeClaim>(name, None).await?.context("it is not a claim")?);
    let is_own = claim.meta().controller().is_some_and(|owner| owner.uid == sources.pod.meta().uid);
    ensure!(
        volume.ephemeral.is_none() || is_own,
        "the claim {name:?} was not created for this pod; delete it, or rename the volume"
    );
    ensure!(claim.status.or_empty().phase.or_empty() == "Bound", "the claim {name:?} is not bound");
    let key = Key::cluster(claim.spec.or_empty().volume_name.or_empty());
    let found = kubelet.client.call(Request::new(PersistentVolume::resource(), &key, Verb::Get)).await?;
    let found = View::<PersistentVolume>::of(&found).context("it is not a persistent volume")?;
    let spec = found.spec.or_empty();
    let is_bound_back = spec.claim_ref.as_ref().is_some_and(|bound| bound.uid.or_empty() == claim.meta().uid);
    ensure!(is_bound_back, "the persistent volume {key} is bound to another claim");
    if let Some(required) = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_ref()) {
        let is_here = placement::matches_selector(required, &kubelet.fetch_node().await?.meta);
        ensure!(is_here, "the node affinity of the persistent volume {key} does not match this node");
    }
    Ok((claim, found))
}

/// What needs mounting is mounted at `place`. With a `group`, the files are given to it, unless the pod `is_running`.
pub async fn set_up(
    sources: &Sources<'_>,
    volume: &Volume,
    claim: &str,
    place: PathBuf,
    group: Option<u32>,
    is_running: bool,
) -> anyhow::Result<Ready> {
    let (claim, found) = bound_volume(sources, volume, claim).await?;
    let spec = found.spec.or_empty();
    let read_only = volume.persistent_volume_claim.as_ref().is_some_and(|source| source.read_only == Some(true));
    let mut ready = Ready {
        path: place,
        read_only: read_only || spec.nfs.as_ref().is_some_and(|source| source.read_only == Some(true)),
        is_block: spec.volume_mode.or_empty() == "Block",
        group: found.metadata.annotations.or_empty().get(GROUP_ANNOTATION).and_then(|id| id.parse().ok()),
        keeps_labels: spec.local.is_none(),
        look_again: None,
    };
    if let Some(source) = &spec.csi {
        return csi::set_up_persistent(
            sources,
            csi::Persistent { claim: &claim, volume: &found, source },
            ready,
            group,
            is_running,
        )
        .await;
    }
    let options = spec.mount_options.or_empty();
    ensure!(!ready.is_block || spec.local.is_some(), "only a local or CSI persistent volume can have volumeMode Block");
    if let Some(source) = &spec.host_path {
        local::check_host_path(source)?;
        ready.path = source.path.clone().into();
        ensure!(options.is_empty(), "a hostPath volume takes no mountOptions; remove them, or use a local volume");
    } else if let Some(source) = &spec.nfs {
        mounting::nfs(source, options, &ready.path).await?;
    } else if let Some(source) = &spec.local {
        let path = Path::new("/").join(&source.path);
        match (path.metadata().at(&path)?.file_type().is_block_device(), ready.is_block) {
            (true, true) => return Ok(Ready { path, ..ready }),
            (false, true) => bail!("{} is not a block device", path.display()),
            (true, false) => {
                mounting::disk(&path, source.fs_type.as_deref().unwrap_or("ext4"), options, &ready.path).await?
            }
            (false, false) => mounting::folder(&path, options, &ready.path)?,
        }
        if !is_running && !ready.read_only && !options.iter().any(|option| option == "ro") {
            ownership::give_to_pod(sources.pod, &ready.path, group).await?;
        }
    } else {
        let spec = found.object.value()["spec"].take();
        let kind = spec.entries().find(|(name, value)| value.is_object() && !NOT_SOURCES.contains(&name.as_str()));
        bail!(
            "this release of Coracle does not support {} volumes; use csi, local, hostPath or nfs",
            kind.map_or("such", |(name, _)| name)
        );
    }
    Ok(ready)
}
