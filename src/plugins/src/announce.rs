//! Keeps the API in step with the drivers that have registered: the CSINode, the Node's labels and ids, and no
//! ResourceSlices of a driver that has gone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::{FieldSelector, Key, Object, Resource, Status};
use coracle_client::{DeleteOptions, Request, Verb};
use coracle_host::tasks::back_off;
use coracle_protocols::csi::NodeInfo;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::Plugins;
use crate::registry::Kind;

/// Long enough for a driver's pod to be replaced.
const GRACE: Duration = Duration::from_secs(30);
const NODE_IDS: &str = "csi.volume.kubernetes.io/nodeid";

struct Presence {
    started: Instant,
    /// Absent for a driver that is here.
    left: HashMap<(Kind, String), Option<Instant>>,
}

impl Presence {
    fn has_gone(&self, kind: Kind, name: &str) -> bool {
        let left = self.left.get(&(kind, name.into())).copied().unwrap_or(Some(self.started));
        left.is_some_and(|left| left.elapsed() >= GRACE)
    }

    fn next_deadline(&self, after: Instant) -> Option<Instant> {
        self.left.values().flatten().chain([&self.started]).map(|left| *left + GRACE).filter(|it| *it > after).min()
    }
}

fn entry(name: &str, info: &NodeInfo) -> Value {
    let keys = Vec::from_iter(info.accessible_topology.iter().flat_map(|topology| topology.segments.keys()));
    let mut entry = json!({"name": name, "nodeID": info.node_id, "topologyKeys": (!keys.is_empty()).then_some(keys)});
    if info.max_volumes_per_node > 0 {
        entry["allocatable"] = json!({"count": info.max_volumes_per_node.min(i32::MAX.into())});
    }
    entry
}

impl Plugins {
    pub(crate) async fn announce(self: Arc<Self>) -> anyhow::Result<()> {
        let (mut drivers, mut failures) = (self.registry.0.subscribe(), 0);
        let mut presence = Presence { started: Instant::now(), left: HashMap::new() };
        loop {
            let (now, present) = (Instant::now(), drivers.borrow_and_update().clone());
            presence.left.values_mut().for_each(|left| _ = left.get_or_insert(now));
            presence.left.extend(present.values().map(|driver| ((driver.kind, driver.name.clone()), None)));
            let of_volumes = present.values().filter(|driver| driver.kind == Kind::Volumes);
            let nodes = of_volumes.map(|driver| (&*driver.name, &driver.node)).collect();
            let outcome = self.list_drivers(&nodes, &presence).await.and(self.remove_slices(&presence).await);
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            if let (Err(error), 5) = (outcome, failures) {
                tracing::warn!("cannot show the node's drivers in the API: {error}");
            }
            let retry = (failures > 0).then(|| now + back_off(failures, Duration::from_millis(100), GRACE));
            let deadline = presence.next_deadline(now).into_iter().chain(retry).min();
            tokio::select! {
                changed = drivers.changed() => changed?,
                () = tokio::time::sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {}
            }
        }
    }

    async fn list_drivers(&self, present: &BTreeMap<&str, &NodeInfo>, presence: &Presence) -> Result<(), Status> {
        let (key, resource) = (Key::cluster(&self.config.node_name), Resource::named("storage.k8s.io/v1", "csinodes"));
        let node = self.client.call(Request::new(Resource::named("v1", "nodes"), &key, Verb::Get)).await?;
        let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": *key.name, "uid": node.meta.uid}]);
        let mut stored = match self.client.call(Request::new(resource, &key, Verb::Get)).await {
            Err(error) if error.is_not_found() => {
                let new = json!({"metadata": {"name": *key.name, "ownerReferences": owners}, "spec": {"drivers": []}});
                self.client.call(Request::create(resource, new)).await?
            }
            found => found?,
        }
        .value();
        let stays = |old: &&Value| match present.get(old["name"].text()) {
            Some(info) => {
                let new = entry(old["name"].text(), info);
                ["nodeID", "topologyKeys", "allocatable"].iter().all(|field| old[field] == new[field])
            }
            None => !presence.has_gone(Kind::Volumes, old["name"].text()),
        };
        let kept = Vec::from_iter(stored["spec"]["drivers"].items().iter().filter(stays).cloned());
        let is_new = |(name, _): &(&&str, _)| kept.iter().all(|old| old["name"] != **name);
        let all = kept.iter().cloned().chain(present.iter().filter(is_new).map(|(name, info)| entry(name, info)));
        let all = Vec::from_iter(all);
        self.label_node(&node, &all, present).await?;
        // An entry cannot be changed, only removed and added.
        for drivers in [kept, all] {
            if stored["spec"]["drivers"].items() != drivers || stored["metadata"]["ownerReferences"] != owners {
                (stored["spec"]["drivers"], stored["metadata"]["ownerReferences"]) = (drivers.into(), owners.clone());
                stored = self.client.call(Request::update(resource, stored)).await?.value();
            }
        }
        Ok(())
    }

    async fn label_node(
        &self,
        node: &Object,
        all: &[Value],
        present: &BTreeMap<&str, &NodeInfo>,
    ) -> Result<(), Status> {
        let ids = Value::from_iter(all.iter().map(|entry| (entry["name"].text(), entry["nodeID"].clone())));
        let ids = json!((!all.is_empty()).then(|| ids.to_string()));
        let labels = present.values().flat_map(|info| &info.accessible_topology).flat_map(|it| &it.segments);
        let labels = BTreeMap::from_iter(labels.filter(|(key, value)| node.meta.labels.get(*key) != Some(value)));
        if !labels.is_empty() || node.value()["metadata"]["annotations"][NODE_IDS] != ids {
            let patch =
                Verb::Patch(PatchKind::Merge, json!({"metadata": {"labels": labels, "annotations": {NODE_IDS: ids}}}));
            self.client.call(Request::new(Resource::named("v1", "nodes"), &node.meta.key, patch)).await?;
        }
        Ok(())
    }

    /// Pods must not be sent to devices that nobody can prepare.
    async fn remove_slices(&self, presence: &Presence) -> Result<(), Status> {
        if presence.started.elapsed() < GRACE {
            return Ok(());
        }
        let resource = Resource::named("resource.k8s.io/v1", "resourceslices");
        let fields = format!("spec.nodeName={}", FieldSelector::escape(&self.config.node_name));
        for slice in self.client.list(resource, &fields).await?.0 {
            if presence.has_gone(Kind::Claims, slice.value()["spec"]["driver"].text()) {
                self.client.call(Request::delete(resource, &slice.meta, DeleteOptions::default())).await?;
            }
        }
        Ok(())
    }
}
