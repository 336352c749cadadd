use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Key, Object, Resource, Revision, Status, Typed, View};
use serde_json::Value;

use crate::Cache;

/// What a planner may read: the collections that its controller named as inputs.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) caches: Arc<[Arc<Cache>]>,
    /// Every change up to this revision is visible. Later ones may be, in some collections and not in others.
    pub horizon: Revision,
    /// Why the previous plan for this key failed, if it did.
    pub last_failure: Option<Status>,
}

impl Snapshot {
    pub(crate) fn over(caches: Arc<[Arc<Cache>]>) -> Self {
        Self { caches, horizon: Revision::MAX, last_failure: None }
    }

    /// A snapshot of every built-in kind that holds just `objects`, for tests of planners.
    pub fn from_objects(objects: &[Value]) -> Self {
        let fill = |resource: &Arc<Resource>| {
            let cache = Cache::new(resource);
            let of_kind = |object: &&Value| {
                object["kind"].text() == resource.kind && object["apiVersion"].text() == resource.api_version
            };
            objects.iter().filter(of_kind).for_each(|object| cache.apply(Object::from_value(object), false));
            Arc::new(cache)
        };
        Self::over(Resource::builtin().iter().map(fill).collect())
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

    /// The objects of `namespace`, or of all if that is empty.
    pub fn list<K: Typed>(&self, namespace: &str) -> Vec<View<K>> {
        self.cache(K::resource()).list(namespace).iter().filter_map(View::of).collect()
    }
}
