//! The claims of a StatefulSet's pods. The retention policy is carried out by owner references.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::{Json, lookup};
use coracle_api::types::apps::v1::StatefulSet;
use coracle_api::types::core::v1::{PersistentVolumeClaim, Pod};
use coracle_api::{Object, Owner, Typed, View};
use coracle_client::driver::Step;
use coracle_client::{Cache, Event, Request, Snapshot};
use serde_json::{Value, json};

use crate::ownership::{controller_reference, edit_owners};

pub struct Claims<'a> {
    set: &'a View<StatefulSet>,
    stored: &'a Cache,
    templates: Vec<Value>,
    go_with_set: bool,
    go_with_scaled_pod: bool,
}

fn claim_name(template: &Value, pod: &str) -> String {
    format!("{}-{pod}", template["metadata"]["name"].text())
}

impl<'a> Claims<'a> {
    pub fn new(set: &'a View<StatefulSet>, snapshot: &'a Snapshot) -> Self {
        let value = set.object.value();
        let policy = lookup(&value, "spec.persistentVolumeClaimRetentionPolicy");
        Self {
            set,
            stored: snapshot.cache(PersistentVolumeClaim::resource()),
            templates: value["spec"]["volumeClaimTemplates"].items().to_vec(),
            go_with_set: policy["whenDeleted"] == "Delete",
            go_with_scaled_pod: policy["whenScaled"] == "Delete",
        }
    }

    fn find(&self, template: &Value, pod: &str) -> Option<Arc<Object>> {
        self.stored.get(&self.set.meta().key.sibling(&claim_name(template, pod)))
    }

    /// A claim takes the place of a volume of the same name.
    pub fn mount(&self, pod: &str, spec: &mut Value) {
        let is_kept = |volume: &&Value| self.templates.iter().all(|it| it["metadata"]["name"] != volume["name"]);
        let claimed = |template: &Value| json!({"name": template["metadata"]["name"], "persistentVolumeClaim": {"claimName": claim_name(template, pod)}});
        spec["volumes"] =
            self.templates.iter().map(claimed).chain(spec["volumes"].items().iter().filter(is_kept).cloned()).collect();
    }

    /// For a pod that does not exist.
    pub fn are_leaving(&self, pod: &str) -> bool {
        let is_earlier_pod = |owner: &Owner| self.go_with_scaled_pod && owner.kind == "Pod" && owner.name == pod;
        let mut claims = self.templates.iter().filter_map(|template| self.find(template, pod));
        claims.any(|claim| claim.meta.deleted.is_some() || claim.meta.owners.iter().any(is_earlier_pod))
    }

    pub fn missing(&self, pod: &str) -> impl Iterator<Item = Step> {
        self.templates.iter().filter(move |template| self.find(template, pod).is_none()).map(move |template| {
            let (set, given) = (self.set.meta(), &template["metadata"]);
            let mut metadata = json!({
                "name": claim_name(template, pod), "namespace": *set.key.namespace,
                "labels": given["labels"], "annotations": given["annotations"], "finalizers": given["finalizers"],
                "ownerReferences": self.go_with_set.then(|| [controller_reference(self.set)]),
            });
            for (label, value) in self.set.spec.or_empty().selector.match_labels.or_empty() {
                metadata["labels"].put(label, value.as_str().into());
            }
            Request::create(PersistentVolumeClaim::resource(), json!({"metadata": metadata, "spec": template["spec"]}))
                .announced(Event::normal(StatefulSet::resource(), set, "SuccessfulCreate", "Created claim: {name}"))
                .or_warn(Event::warning(StatefulSet::resource(), set, "FailedCreate", "Error creating a claim: "))
        })
    }

    pub fn follow_policy(&self, pod: &View<Pod>, is_wanted: bool) -> impl Iterator<Item = Request> {
        self.templates.iter().filter_map(move |template| {
            let claim = self.find(template, &pod.meta().key.name)?;
            let is_ours = |uid: &str| uid == self.set.meta().uid || uid == pod.meta().uid;
            let owner = match claim.meta.controller() {
                Some(other) if !is_ours(&other.uid) => None,
                _ if self.go_with_scaled_pod && !is_wanted => Some(controller_reference(pod)),
                _ => self.go_with_set.then(|| controller_reference(self.set)),
            };
            let present = claim.meta.owners.iter().filter(|it| is_ours(&it.uid)).map(|it| (&it.uid, it.controller));
            (!present.eq(owner.iter().map(|owner| (&owner.uid, true)))).then(|| {
                edit_owners(PersistentVolumeClaim::resource(), &claim, |owners| {
                    owners.retain(|owner| !is_ours(owner["uid"].text()));
                    owners.extend(owner.map(|owner| json!(owner)));
                })
            })
        })
    }
}
