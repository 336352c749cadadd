//! The default StorageClass: each volume is a folder on the node of its first pod.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{PersistentVolume, PersistentVolumeClaim};
use coracle_api::types::storage::v1::StorageClass;
use coracle_api::volume::{ASKED_OF, PROVISIONED_BY, SELECTED_NODE};
use coracle_api::{Key, Typed, View};
use coracle_client::{Caches, Client, DeleteOptions, Event, Recorder, Request};
use coracle_host::tasks::Tasks;
use serde_json::json;

/// k3s's, so that its users' own classes work.
const PROVISIONER: &str = "rancher.io/local-path";
const MADE_ON: &str = "local.path.provisioner/selected-node";
const RETRY: Duration = Duration::from_secs(15);

/// Makes and removes volumes' folders on any node.
#[async_trait::async_trait]
pub trait Folders: Send + Sync {
    async fn make(&self, node: &str, name: &str) -> anyhow::Result<PathBuf>;

    async fn remove(&self, node: &str, volume: &str, path: &Path) -> anyhow::Result<()>;
}

pub struct LocalPath {
    /// For a class that binds at once, and so names no node.
    pub usual_node: Option<String>,
    pub folders: Arc<dyn Folders>,
    pub client: Arc<dyn Client>,
    pub caches: Caches,
}

pub async fn settle_class(client: &dyn Client, is_on: bool) -> anyhow::Result<()> {
    let metadata =
        json!({"name": "local-path", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let class = json!({"metadata": metadata, "provisioner": PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer"});
    crate::settle(client, StorageClass::resource(), class, is_on).await
}

impl LocalPath {
    pub fn start(self, tasks: &Tasks) {
        let (recorder, own) = (Recorder::start(self.client.clone(), PROVISIONER, "", tasks), Arc::new(self));
        tasks.spawn_using_files("local-path", move || own.clone().run(recorder.clone()));
    }

    async fn run(self: Arc<Self>, recorder: Recorder) -> anyhow::Result<()> {
        let inputs = [PersistentVolumeClaim::resource(), PersistentVolume::resource(), StorageClass::resource()]
            .map(|it| self.caches.of(it));
        let (changed, _subscriptions) = crate::on_change(&inputs.each_ref());
        loop {
            let (snapshot, mut failures) = (self.caches.caught_up(&inputs.to_vec().into()).await?, Vec::new());
            for claim in snapshot.list::<PersistentVolumeClaim>("").iter().filter(|claim| self.is_asked_for(claim)) {
                let class = snapshot.get(&Key::cluster(claim.spec.or_empty().storage_class_name.or_empty()));
                let name = format!("pvc-{}", claim.meta().uid);
                if snapshot.get::<PersistentVolume>(&Key::cluster(&name)).is_none() {
                    let (resource, about) = (PersistentVolumeClaim::resource(), claim.meta());
                    match self.provision(&name, claim, class).await {
                        Ok(()) => recorder.record(Event::normal(
                            resource,
                            about,
                            "ProvisioningSucceeded",
                            format!("Successfully provisioned volume {name}"),
                        )),
                        Err(error) => {
                            failures.push(Event::warning(resource, about, "ProvisioningFailed", format!("{error:#}")))
                        }
                    }
                }
            }
            for volume in snapshot.list::<PersistentVolume>("").iter().filter(|volume| self.is_due_for_deletion(volume))
            {
                if let Err(error) = self.delete(volume).await {
                    failures.push(Event::warning(
                        PersistentVolume::resource(),
                        volume.meta(),
                        "VolumeFailedDelete",
                        format!("{error:#}"),
                    ));
                }
            }
            let pause = if failures.is_empty() { Duration::MAX } else { RETRY };
            failures.into_iter().for_each(|event| recorder.record(event));
            tokio::time::timeout(pause, changed.notified()).await.ok();
        }
    }

    fn is_asked_for(&self, claim: &PersistentVolumeClaim) -> bool {
        let annotations = claim.metadata.annotations.or_empty();
        annotations.get(ASKED_OF).is_some_and(|name| name == PROVISIONER)
            && claim.spec.or_empty().volume_name.is_none()
            && claim.metadata.deletion_timestamp.is_none()
    }

    fn is_due_for_deletion(&self, volume: &PersistentVolume) -> bool {
        let says =
            |name: &str, value: &str| volume.metadata.annotations.or_empty().get(name).is_some_and(|own| own == value);
        says(PROVISIONED_BY, PROVISIONER)
            && volume.status.or_empty().phase.or_empty() == "Released"
            && volume.spec.or_empty().persistent_volume_reclaim_policy.or_empty() == "Delete"
    }

    async fn provision(
        &self,
        name: &str,
        claim: &View<PersistentVolumeClaim>,
        class: Option<View<StorageClass>>,
    ) -> anyhow::Result<()> {
        let (spec, key, class) =
            (claim.spec.or_empty(), &claim.meta().key, class.context("its StorageClass does not exist")?);
        ensure!(spec.volume_mode.or_empty() != "Block", "a folder is no block device; use a local PersistentVolume");
        ensure!(
            spec.access_modes.or_empty().iter().all(|mode| mode.contains("Once")),
            "a folder is on one node; ask for ReadWriteOnce"
        );
        ensure!(
            spec.selector.is_none() && spec.data_source.is_none() && spec.data_source_ref.is_none(),
            "a new folder has no labels and no content; remove selector and dataSource"
        );
        ensure!(
            class.parameters.or_empty().is_empty(),
            "local-path takes no parameters; remove them from the StorageClass"
        );
        let node = claim.metadata.annotations.or_empty().get(SELECTED_NODE).or(self.usual_node.as_ref());
        let node = node.context("it names no node; give its StorageClass volumeBindingMode: WaitForFirstConsumer")?;
        let path = self.folders.make(node, &format!("{name}_{}_{}", key.namespace, key.name)).await?;
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        let volume = json!({
            "metadata": {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER, MADE_ON: node}},
            "spec": {
                "local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
                "capacity": {"storage": spec.resources.or_empty().requests.or_empty().get("storage").map(|amount| &amount.0)},
                "accessModes": spec.access_modes, "storageClassName": spec.storage_class_name,
                "persistentVolumeReclaimPolicy": class.reclaim_policy, "mountOptions": class.mount_options,
                "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": *key.namespace, "name": *key.name, "uid": claim.meta().uid},
            },
        });
        Ok(self.client.call(Request::create(PersistentVolume::resource(), volume)).await.map(drop)?)
    }

    async fn delete(&self, volume: &View<PersistentVolume>) -> anyhow::Result<()> {
        let path = PathBuf::from(&volume.spec.or_empty().local.as_ref().context("it is not a local volume")?.path);
        let node =
            volume.metadata.annotations.or_empty().get(MADE_ON).context("it names no node; delete it by hand")?;
        self.folders.remove(node, &volume.meta().key.name, &path).await?;
        if volume.meta().deleted.is_none() {
            self.client
                .call(Request::delete(PersistentVolume::resource(), volume.meta(), DeleteOptions::default()))
                .await?;
        }
        Ok(())
    }
}
