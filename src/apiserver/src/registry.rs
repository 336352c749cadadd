//! The kind table: each served resource with its rules and its place in the store.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{FieldSelector, Filter, Object, Resource, Status, schema};
use coracle_client::Collections;
use coracle_kinds::Hooks;
use serde_json::Value;
use tokio::sync::watch;

pub struct Kind {
    pub resource: Arc<Resource>,
    pub hooks: &'static Hooks,
    /// The version that the store holds.
    pub stored: Arc<Resource>,
    pub collection: Arc<str>,
}

impl Kind {
    /// A stored object in this version.
    pub fn served(&self, stored: &Arc<Object>) -> Arc<Object> {
        if self.hooks.conversion.is_some() { Object::from_value(&self.served_value(stored)) } else { stored.clone() }
    }

    pub fn served_value(&self, stored: &Object) -> Value {
        let mut value = stored.value();
        if let Some(conversion) = &self.hooks.conversion {
            convert(&mut value, conversion.from_stored, &self.resource);
        }
        value
    }

    pub fn stored_value(&self, mut served: Value) -> Value {
        if let Some(conversion) = &self.hooks.conversion {
            convert(&mut served, conversion.to_stored, &self.stored);
        }
        served
    }

    /// A filter on stored objects, from selectors written for this version.
    pub fn filter(&self, namespace: &str, labels: &str, fields: &str) -> Result<Filter, Status> {
        let renamed = |term: &str| {
            let mut renames = self.hooks.conversion.iter().flat_map(|conversion| conversion.field_labels);
            renames
                .find_map(|(own, stored)| Some(format!("{stored}{}", term.strip_prefix(own)?)))
                .unwrap_or(term.to_owned())
        };
        let fields = FieldSelector::parse(&fields.split(',').map(renamed).collect::<Vec<_>>().join(","), &self.stored)?;
        Ok(Filter { namespace: namespace.to_owned(), labels: labels.parse()?, fields })
    }
}

fn convert(value: &mut Value, rearrange: fn(&mut Value), to: &Resource) {
    rearrange(value);
    value.put("apiVersion", to.api_version.as_str().into());
    if let Some(Err(mismatch)) = to.schema.map(|of| schema::normalize(value, of)) {
        tracing::error!("converting to {to} in {} went wrong: {mismatch}", to.version);
    }
}

pub struct Registry {
    /// In the order of discovery.
    all: Vec<Arc<Kind>>,
    by_version: HashMap<String, HashMap<String, Arc<Kind>>>,
    /// What garbage collection, namespace deletion and quota follow.
    pub collections: watch::Sender<Collections>,
}

impl Registry {
    pub fn builtin() -> Self {
        let row = |resource: &Arc<Resource>| {
            let hooks = coracle_kinds::hooks(resource);
            let stored = hooks
                .conversion
                .as_ref()
                .map_or(resource, |conversion| Resource::named(conversion.stored_as, &resource.plural));
            Arc::new(Kind {
                resource: resource.clone(),
                hooks,
                stored: stored.clone(),
                collection: stored.to_string().into(),
            })
        };
        let (all, mut seen) = (Vec::from_iter(Resource::builtin().iter().map(row)), HashSet::new());
        let watched = all.iter().filter(|kind| kind.resource.allows("watch") && seen.insert(kind.collection.clone()));
        let collections = watch::Sender::new(watched.map(|kind| kind.resource.clone()).collect());
        let mut registry = Self { all, by_version: HashMap::new(), collections };
        for kind in &registry.all {
            let version = registry.by_version.entry(kind.resource.api_version.clone()).or_default();
            version.insert(kind.resource.plural.clone(), kind.clone());
        }
        registry
    }

    pub fn all(&self) -> Vec<Arc<Kind>> {
        self.all.clone()
    }

    pub fn find(&self, api_version: &str, plural: &str) -> Result<Arc<Kind>, Status> {
        self.by_version.get(api_version).and_then(|kinds| kinds.get(plural)).cloned().ok_or_else(Status::no_such_path)
    }

    pub fn of(&self, resource: &Resource) -> Result<Arc<Kind>, Status> {
        self.find(&resource.api_version, &resource.plural)
    }
}
