//! The ControllerRevisions in which StatefulSets and DaemonSets keep their past templates.

use std::sync::Arc;

use coracle_api::json::{self, Json};
use coracle_api::types::core::v1::Pod;
use coracle_api::{LabelSelector, Object, Resource, Typed, View, names};
use coracle_client::{DeleteOptions, Request, Snapshot};
use serde_json::{Value, json};

use crate::{ownership, pods};

/// On pods, it names their revision.
pub const REVISION_LABEL: &str = "controller-revision-hash";

pub fn resource() -> &'static Arc<Resource> {
    Resource::named("apps/v1", "controllerrevisions")
}

pub fn label_of(pod: &View<Pod>) -> &str {
    pod.meta().labels.get(REVISION_LABEL).map_or("", String::as_str)
}

pub struct Revision {
    object: Arc<Object>,
    number: i64,
    pub template: Value,
    pub hash: String,
}

impl Revision {
    pub fn name(&self) -> &str {
        &self.object.meta.key.name
    }
}

pub struct History {
    /// Has the owner's template.
    pub latest: Revision,
    /// Oldest first.
    pub earlier: Vec<Revision>,
}

impl History {
    /// Or the writes that must come first. `hash_label` is where a revision carries its hash.
    pub fn of<K: Typed>(
        owner: &View<K>,
        selector: &LabelSelector,
        hash_label: &str,
        snapshot: &Snapshot,
    ) -> Result<Self, Vec<Request>> {
        let read = |object: Arc<Object>| {
            let mut value = object.value();
            let mut template = json::lookup(&value, "data.spec.template").clone();
            template.remove("$patch");
            // Older clients spell out a missing time.
            if let Some(metadata) = template.get_mut("metadata") {
                metadata.remove("creationTimestamp");
            }
            let hash = object.meta.labels.get(hash_label).cloned().unwrap_or_default();
            Revision { number: value["revision"].take().int(), template, hash, object }
        };
        let mut earlier: Vec<_> =
            ownership::claim_objects(owner, resource(), &|it| selector.matches(&it.labels), snapshot)?
                .into_iter()
                .map(read)
                .collect();
        earlier.sort_by_key(|revision| revision.number);
        let (template, next) =
            (pods::template_of(owner), earlier.last().map_or(1, |last| last.number.saturating_add(1)));
        match earlier.iter().rposition(|revision| revision.template == template) {
            Some(place) if place + 1 == earlier.len() => Ok(Self { latest: earlier.remove(place), earlier }),
            _ if owner.meta().deleted.is_some() => Err(Vec::new()),
            Some(place) => {
                Err(vec![Request::patch(resource(), &earlier[place].object.meta, json!({"revision": next}))])
            }
            None => Err(Vec::from_iter(record(owner, template, next, hash_label, snapshot))),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Revision> {
        self.earlier.iter().chain([&self.latest])
    }

    /// Deletes the oldest of the revisions that are not in use, beyond `limit`.
    pub fn prune(&self, limit: Option<i32>, is_in_use: impl Fn(&Revision) -> bool) -> Vec<Request> {
        let limit = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        let unused = self.earlier.iter().rev().filter(|old| old.object.meta.deleted.is_none() && !is_in_use(old));
        unused.skip(limit).map(|old| Request::delete(resource(), &old.object.meta, DeleteOptions::default())).collect()
    }
}

/// Creates the revision or, if its name is taken, counts the collision, which changes the name.
fn record<K: Typed>(
    owner: &View<K>,
    mut template: Value,
    number: i64,
    hash_label: &str,
    snapshot: &Snapshot,
) -> Option<Request> {
    let (value, key) = (owner.object.value(), &owner.meta().key);
    let collisions = value["status"]["collisionCount"].int();
    let hash = names::short_hash(&json::to_bytes(&json!([template, collisions])));
    let name = format!("{}-{hash}", &key.name[..key.name.floor_char_boundary(223)]);
    if snapshot.cache(resource()).get(&key.sibling(&name)).is_some() {
        return Request::edit_status(K::resource(), &owner.object, |status| {
            status["collisionCount"] = (collisions + 1).into();
        });
    }
    let mut labels = template["metadata"]["labels"].clone();
    labels.put(hash_label, hash.into());
    // `kubectl rollout undo` sends the data back as a patch.
    template.put("$patch", "replace".into());
    let metadata = json!({
        "name": name, "namespace": *key.namespace, "labels": labels, "annotations": value["metadata"]["annotations"],
        "ownerReferences": [ownership::controller_reference(owner)],
    });
    let revision = json!({"metadata": metadata, "data": {"spec": {"template": template}}, "revision": number});
    Some(Request::create(resource(), revision))
}
