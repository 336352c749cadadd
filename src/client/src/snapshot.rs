use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::{Key, Object, Resource, Revision, Status, Typed, View};
use serde_json::Value;

use crate::driver::{Memo, Question};
use crate::{Cache, Collections};

/// What a planner may read: the collections that its controller named as inputs.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) caches: Arc<[Arc<Cache>]>,
    pub(crate) served: Collections,
    /// Every change up to this revision is visible. Later ones may be, in some collections and not in others.
    pub horizon: Revision,
    /// Why the previous plan for this key failed, if it did.
    pub last_failure: Option<Status>,
    /// What the previous plan for this key wanted remembered.
    pub memo: Option<Memo>,
    /// To the questions that the planner has just asked, by [`Question::path`].
    pub answers: HashMap<String, Result<Value, Status>>,
}

impl Snapshot {
    pub(crate) fn over(caches: Arc<[Arc<Cache>]>, served: Collections) -> Self {
        Self { caches, served, horizon: Revision::MAX, last_failure: None, memo: None, answers: HashMap::new() }
    }

    /// A snapshot of every built-in kind that holds just `objects`, for tests of planners.
    pub fn from_objects(objects: &[Value]) -> Self {
        let caches = Resource::builtin().iter().map(|resource| Arc::new(Cache::new(resource))).collect();
        let snapshot = Self::over(caches, Resource::builtin().into());
        objects.iter().for_each(|object| snapshot.change(object, false));
        snapshot
    }

    /// For a snapshot made by [`Self::from_objects`].
    pub fn change(&self, object: &Value, deleted: bool) {
        let is_of_kind = |it: &Resource| object["kind"] == it.kind && object["apiVersion"] == it.api_version;
        let caches = self.caches.iter().filter(|cache| is_of_kind(&cache.resource));
        caches.for_each(|cache| cache.apply(Object::from_value(object), deleted));
    }

    /// Absent if the previous plan left no memo, and after a restart or a jump of the clock.
    pub fn recall<T: Any>(&self) -> Option<&T> {
        self.memo.as_ref()?.downcast_ref()
    }

    /// Absent until a plan has asked.
    pub fn answer(&self, question: &Question) -> Option<&Result<Value, Status>> {
        self.answers.get(&question.path())
    }

    /// The collection of a kind, which need not be an input. The version in `api_version` does not matter.
    pub fn collection_of(&self, api_version: &str, kind: &str) -> Option<&Arc<Resource>> {
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        self.served.iter().find(|resource| resource.kind == kind && resource.group == group)
    }

    pub fn caches(&self) -> &[Arc<Cache>] {
        &self.caches
    }

    /// Panics if the controller did not name `resource` as an input.
    pub fn cache(&self, resource: &Arc<Resource>) -> &Cache {
        let cache = self.caches.iter().find(|cache| Arc::ptr_eq(&cache.resource, resource));
        cache.unwrap_or_else(|| panic!("{resource} is not an input of this controller"))
    }

    pub fn get<K: Typed>(&self, key: &Key) -> Option<View<K>> {
        View::of(&self.cache(K::resource()).get(key)?)
    }

    /// The pods, or other objects with `spec.nodeName`, of one node.
    pub fn on_node<K: Typed>(&self, node: &str) -> Vec<View<K>> {
        self.cache(K::resource()).on_node(node).iter().filter_map(View::of).collect()
    }

    /// The objects of `namespace`, or of all if that is empty.
    pub fn list<K: Typed>(&self, namespace: &str) -> Vec<View<K>> {
        self.cache(K::resource()).list(namespace).iter().filter_map(View::of).collect()
    }
}
