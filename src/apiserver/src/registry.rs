//! The kind table: each served resource with its rules and its place in the store.

use std::ops::Deref;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{FieldSelector, Filter, Resource, Status, schema};
use coracle_client::Collections;
use coracle_custom::{Definition, Version};
use coracle_kinds::Hooks;
use coracle_store::Mirror;
use foldhash::HashMap;
use serde_json::Value;
use tokio::sync::watch;

use crate::extensions::{Derived, Remote};

pub const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// What all custom resources have in common.
const CUSTOM: Hooks = Hooks { unconditional_update: false, ..Hooks::PLAIN };

/// A definition, with the way to its conversion webhook.
pub struct Defined {
    definition: Definition,
    pub converter: Option<Remote>,
}

impl Deref for Defined {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

pub struct Kind {
    pub resource: Arc<Resource>,
    pub hooks: &'static Hooks,
    /// The version that the store holds.
    pub stored: Arc<Resource>,
    pub collection: Arc<str>,
    /// For a custom resource: its definition, and which of the versions this is.
    pub custom: Option<(Arc<Defined>, usize)>,
}

impl Kind {
    pub fn custom(definition: &Arc<Defined>, index: usize) -> Self {
        let resource = definition.versions[index].resource.clone();
        Self {
            stored: resource.clone(),
            resource,
            hooks: &CUSTOM,
            collection: definition.meta().key.name.clone(),
            custom: Some((definition.clone(), index)),
        }
    }

    pub fn version(&self) -> Option<&Version> {
        self.custom.as_ref().map(|(definition, index)| &definition.versions[*index])
    }

    /// Converts an object of a built-in kind to this version.
    pub fn rearrange_from_stored(&self, value: &mut Value) {
        if let Some(conversion) = &self.hooks.conversion {
            convert(value, conversion.from_stored, &self.resource);
        }
    }

    pub fn rearrange_to_stored(&self, value: &mut Value) {
        if let Some(conversion) = &self.hooks.conversion {
            convert(value, conversion.to_stored, &self.stored);
        }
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
    mirror: Arc<Mirror>,
    definitions: Derived<Defined>,
    /// In the order of discovery.
    builtin: Vec<Arc<Kind>>,
    by_version: HashMap<String, HashMap<String, Arc<Kind>>>,
    /// What garbage collection, namespace deletion and quota follow.
    pub collections: watch::Sender<Collections>,
}

impl Registry {
    pub fn new(mirror: Arc<Mirror>) -> Self {
        let row = |resource: &Arc<Resource>| {
            let hooks = if resource.to_string() == DEFINITIONS {
                &coracle_custom::definition::HOOKS
            } else {
                coracle_kinds::hooks(resource)
            };
            let stored = hooks
                .conversion
                .as_ref()
                .map_or(resource, |conversion| Resource::named(conversion.stored_as, &resource.plural));
            Arc::new(Kind {
                resource: resource.clone(),
                hooks,
                stored: stored.clone(),
                collection: stored.to_string().into(),
                custom: None,
            })
        };
        let defined = |stored: &_| {
            let definition = Definition::new(stored);
            Defined { converter: definition.webhook.get("clientConfig").map(Remote::webhook), definition }
        };
        let mut registry = Self {
            mirror,
            definitions: Derived::new(DEFINITIONS, defined),
            builtin: Resource::builtin().iter().map(row).collect(),
            by_version: HashMap::default(),
            collections: watch::Sender::new(Arc::new([])),
        };
        for kind in &registry.builtin {
            let version = registry.by_version.entry(kind.resource.api_version.clone()).or_default();
            version.insert(kind.resource.plural.clone(), kind.clone());
        }
        registry
    }

    pub fn definitions(&self) -> Arc<[Arc<Defined>]> {
        self.definitions.all(&self.mirror)
    }

    pub fn definition(&self, name: &str) -> Option<Arc<Defined>> {
        let all = self.definitions();
        all.binary_search_by(|own| (*own.meta().key.name).cmp(name)).ok().map(|index| all[index].clone())
    }

    /// The built-in kinds, and then each definition's versions with the preferred one first.
    pub fn all(&self) -> Vec<Arc<Kind>> {
        self.builtin.iter().cloned().chain(self.definitions().iter().flat_map(served_versions)).collect()
    }

    pub fn versions_of(&self, kind: &Kind) -> Vec<Arc<Kind>> {
        match &kind.custom {
            Some((definition, _)) => served_versions(definition),
            None => self.builtin.iter().filter(|other| other.collection == kind.collection).cloned().collect(),
        }
    }

    pub fn by_kind(&self, api_version: &str, name: &str) -> Option<Arc<Kind>> {
        let is_it = |kind: &Arc<Kind>| kind.resource.api_version == api_version && kind.resource.kind == name;
        self.builtin.iter().find(|kind| is_it(kind)).cloned().or_else(|| self.all().into_iter().find(is_it))
    }

    pub fn find(&self, api_version: &str, plural: &str) -> Result<Arc<Kind>, Status> {
        let custom = || {
            let definition = self.definition(&format!("{plural}.{}", api_version.split_once('/')?.0))?;
            served_versions(&definition).into_iter().find(|kind| kind.resource.api_version == api_version)
        };
        self.by_version
            .get(api_version)
            .and_then(|kinds| kinds.get(plural))
            .cloned()
            .or_else(custom)
            .ok_or_else(Status::no_such_path)
    }

    /// Returns once `kind` is no longer what its definition describes, which is never if it is built in.
    pub async fn outdated(&self, kind: &Kind) {
        let Some((old, _)) = &kind.custom else { return std::future::pending().await };
        loop {
            let mut watcher = self.mirror.watch(&DEFINITIONS.into(), self.mirror.revision());
            let now = self.definition(&kind.collection);
            // The start of a deletion raises the generation too, but watchers must see the objects go.
            let is_same =
                |now: &Defined| now.meta().generation == old.meta().generation || now.meta().deleted.is_some();
            if !now.is_some_and(|now| now.meta().uid == old.meta().uid && is_same(&now)) {
                return;
            }
            watcher.next().await.ok();
        }
    }

    pub fn of(&self, resource: &Resource) -> Result<Arc<Kind>, Status> {
        self.find(&resource.api_version, &resource.plural)
    }
}

fn served_versions(definition: &Arc<Defined>) -> Vec<Arc<Kind>> {
    let served =
        (0..definition.versions.len()).filter(|index| definition.is_established && definition.versions[*index].served);
    let mut kinds: Vec<_> = served.map(|index| Arc::new(Kind::custom(definition, index))).collect();
    kinds.sort_by_key(|kind| coracle_custom::version_rank(&kind.resource.version));
    kinds
}
