//! A Deployment's ReplicaSets, and the writes to them.

use coracle_api::access::{OrEmpty, scaled};
use coracle_api::meta::ObjectMeta;
use coracle_api::types::apps::v1::{Deployment, DeploymentSpec, ReplicaSet, ReplicaSetSpec, ReplicaSetStatus};
use coracle_api::types::core::v1::PodTemplateSpec;
use coracle_api::{Labels, Typed, View, json, names};
use coracle_client::driver::Step;
use coracle_client::{DeleteOptions, Event, Request};

use crate::ownership;

const HASH_LABEL: &str = "pod-template-hash";
const OWN_ANNOTATIONS: &str = "deployment.kubernetes.io/";
pub const REVISION: &str = "deployment.kubernetes.io/revision";
const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";
pub const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
const MAX_HISTORY_ANNOTATION: usize = 2000;

pub struct Rollout {
    pub deployment: View<Deployment>,
    /// The one with the Deployment's template.
    pub new: Option<View<ReplicaSet>>,
    /// Oldest first.
    pub old: Vec<View<ReplicaSet>>,
}

pub fn size(set: &ReplicaSet) -> i64 {
    set.spec.or_empty().replicas.unwrap_or(1).into()
}

pub fn available(set: &ReplicaSet) -> i64 {
    set.status.or_empty().available_replicas.unwrap_or(0).into()
}

pub fn annotation(set: &ReplicaSet, key: &str) -> Option<i64> {
    set.metadata.annotations.or_empty().get(key)?.parse().ok()
}

fn with_hash(template: &PodTemplateSpec, hash: &str) -> PodTemplateSpec {
    let mut template = template.clone();
    template.metadata.get_or_insert_default().labels.get_or_insert_default().insert(HASH_LABEL.into(), hash.into());
    template
}

impl Rollout {
    pub fn new(deployment: View<Deployment>, mut old: Vec<View<ReplicaSet>>) -> Self {
        let template = with_hash(&deployment.spec.or_empty().template, "");
        let new = old
            .iter()
            .position(|set| with_hash(set.spec.or_empty().template.or_empty(), "") == template)
            .map(|index| old.remove(index));
        // Creation times are whole seconds, so revisions tell the order better.
        old.sort_by_key(|set| annotation(set, REVISION));
        Self { deployment, new, old }
    }

    pub fn spec(&self) -> &DeploymentSpec {
        self.deployment.spec.or_empty()
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &View<ReplicaSet>> {
        self.old.iter().chain(&self.new)
    }

    pub fn total(&self, count: impl Fn(&ReplicaSetStatus) -> Option<i32>) -> i32 {
        self.all().filter_map(|set| count(set.status.or_empty())).fold(0, i32::saturating_add)
    }

    pub fn replicas(&self) -> i64 {
        self.spec().replicas.unwrap_or(1).into()
    }

    pub fn is_paused(&self) -> bool {
        self.spec().paused == Some(true)
    }

    pub fn is_rolling(&self) -> bool {
        self.spec().strategy.or_empty().type_.or_empty() != "Recreate"
    }

    /// How many pods there may be above the replica count, and how many may be unavailable below it.
    pub fn leeway(&self) -> (i64, i64) {
        let (limits, replicas) = (self.spec().strategy.or_empty().rolling_update.or_empty(), self.replicas() as i32);
        match (
            scaled(limits.max_surge.as_ref(), replicas, true),
            scaled(limits.max_unavailable.as_ref(), replicas, false),
        ) {
            _ if !self.is_rolling() => (0, 0),
            (0, 0) => (0, 1.min(replicas).into()),
            (surge, unavailable) => (surge.into(), unavailable.min(replicas).into()),
        }
    }

    pub fn is_complete(&self) -> bool {
        let is_full = |set: &View<ReplicaSet>| size(set) == self.replicas() && available(set) == self.replicas();
        self.new.as_ref().is_some_and(is_full)
            && i64::from(self.total(|status| Some(status.replicas))) == self.replicas()
    }

    /// That of the new ReplicaSet, which is always the highest.
    pub fn revision(&self) -> i64 {
        let next = self.old.iter().filter_map(|set| annotation(set, REVISION)).max().unwrap_or(0).saturating_add(1);
        self.new.as_ref().and_then(|set| annotation(set, REVISION)).map_or(next, |own| own.max(next))
    }

    fn hash(&self) -> String {
        let collisions = self.deployment.status.or_empty().collision_count;
        names::short_hash(&json::to_bytes(&serde_json::json!([
            self.deployment.object.value()["spec"]["template"],
            collisions
        ])))
    }

    pub fn new_name(&self) -> String {
        let name = &self.deployment.meta().key.name;
        self.new.as_ref().map_or_else(
            || format!("{}-{}", &name[..name.floor_char_boundary(242)], self.hash()),
            |set| set.meta().key.name.to_string(),
        )
    }

    fn note_sizes(&self, annotations: &mut Labels) {
        annotations.insert(DESIRED_REPLICAS.into(), self.replicas().to_string());
        annotations.insert(MAX_REPLICAS.into(), (self.replicas() + self.leeway().0).to_string());
    }

    /// The new ReplicaSet carries the Deployment's annotations, so that a rollback can restore them.
    fn note_revision(&self, annotations: &mut Labels) {
        let own = self.deployment.metadata.annotations.or_empty().clone().into_iter();
        annotations.extend(own.filter(|(key, _)| {
            !key.starts_with(OWN_ANNOTATIONS) && key != "kubectl.kubernetes.io/last-applied-configuration"
        }));
        let revision = self.revision().to_string();
        if let Some(earlier) =
            annotations.insert(REVISION.into(), revision.clone()).filter(|earlier| *earlier != revision)
        {
            let history =
                annotations.entry(REVISION_HISTORY.into()).and_modify(|history| history.push(',')).or_default();
            *history += &earlier;
            while let Some(comma) = history.find(',').filter(|_| history.len() > MAX_HISTORY_ANNOTATION) {
                history.drain(..=comma);
            }
        }
    }

    fn announce_scaling(&self, request: Request, from: i64, to: i64) -> Step {
        let message =
            format!("Scaled {} replica set {{name}} from {from} to {to}", if to > from { "up" } else { "down" });
        let event = Event::normal(Deployment::resource(), self.deployment.meta(), "ScalingReplicaSet", message);
        Step { on_success: (from != to).then_some(event), ..request.into() }
    }

    pub fn create(&self, replicas: i64) -> Step {
        let (hash, mut selector, mut annotations) = (self.hash(), self.spec().selector.clone(), Labels::new());
        selector.match_labels.get_or_insert_default().insert(HASH_LABEL.into(), hash.clone());
        self.note_sizes(&mut annotations);
        self.note_revision(&mut annotations);
        let template = with_hash(&self.spec().template, &hash);
        let metadata = ObjectMeta {
            name: Some(self.new_name()),
            namespace: self.deployment.metadata.namespace.clone(),
            labels: template.metadata.or_empty().labels.clone(),
            annotations: Some(annotations),
            owner_references: Some(vec![ownership::controller_reference(&self.deployment)]),
            ..ObjectMeta::default()
        };
        let spec = ReplicaSetSpec {
            replicas: replicas.try_into().ok(),
            min_ready_seconds: self.spec().min_ready_seconds,
            selector,
            template: Some(template),
        };
        let request =
            Request::create(ReplicaSet::resource(), ReplicaSet { metadata, spec: Some(spec), status: None }.encode());
        let failure = Event::warning(
            Deployment::resource(),
            self.deployment.meta(),
            "ReplicaSetCreateError",
            "Failed to create new replica set: ",
        );
        self.announce_scaling(request, 0, replicas).or_warn(failure)
    }

    /// `None` if the ReplicaSet is as it should be.
    pub fn update(&self, set: &View<ReplicaSet>, replicas: i64) -> Option<Step> {
        let mut updated = set.edit();
        let (spec, annotations) =
            (updated.spec.get_or_insert_default(), updated.metadata.annotations.get_or_insert_default());
        spec.replicas = Some(replicas.try_into().unwrap_or(i32::MAX));
        if replicas > 0 || size(set) > 0 {
            self.note_sizes(annotations);
        }
        if self.new.as_ref().is_some_and(|new| new.meta().uid == set.meta().uid) {
            self.note_revision(annotations);
            spec.min_ready_seconds = self.spec().min_ready_seconds;
        }
        updated.metadata.annotations.take_if(|annotations| annotations.is_empty());
        (updated != **set).then(|| {
            self.announce_scaling(Request::update(ReplicaSet::resource(), updated.encode()), size(set), replicas)
        })
    }

    pub fn prune_history(&self) -> impl Iterator<Item = Request> {
        let limit =
            self.spec().revision_history_limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
        let beyond = self.old.iter().rev().filter(|set| set.meta().deleted.is_none()).skip(limit);
        let is_empty = |set: &&View<ReplicaSet>| size(set) == 0 && set.status.or_empty().replicas == 0;
        beyond.filter(is_empty).map(|set| Request::delete(ReplicaSet::resource(), set.meta(), DeleteOptions::default()))
    }
}
