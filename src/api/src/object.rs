use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;

use crate::json::{self, Json};
use crate::time::{self, Timestamp};
use crate::{Resource, schema};

pub type Revision = u64;
pub type Labels = BTreeMap<String, String>;

/// An object's place in its collection. The namespace is empty for cluster-scoped kinds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn cluster(name: &str) -> Self {
        Self::new("", name)
    }

    /// Another name in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.namespace.is_empty() {
            out.write_str(&self.name)
        } else {
            write!(out, "{}/{}", self.namespace, self.name)
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

/// The metadata that generic code needs without decoding the object.
#[derive(Clone, Debug, Default)]
pub struct Meta {
    pub key: Key,
    pub uid: String,
    pub revision: Revision,
    pub generation: i64,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub labels: Labels,
    pub owners: Vec<Owner>,
    pub finalizers: Vec<String>,
}

impl Meta {
    fn of(metadata: &Value) -> Self {
        Self {
            key: Key::new(metadata["namespace"].text(), metadata["name"].text()),
            uid: metadata["uid"].text().to_owned(),
            revision: metadata["resourceVersion"].text().parse().unwrap_or_default(),
            generation: metadata["generation"].int(),
            created: time::parse(metadata["creationTimestamp"].text()).unwrap_or_default(),
            deleted: time::parse(metadata["deletionTimestamp"].text()),
            labels: metadata["labels"].entries().map(|(key, value)| (key.clone(), value.text().to_owned())).collect(),
            owners: metadata["ownerReferences"].items().iter().flat_map(Owner::deserialize).collect(),
            finalizers: metadata["finalizers"].texts().map(str::to_owned).collect(),
        }
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }
}

/// An encoded object that lacks only its revision, which the store adds without parsing it again.
#[derive(Clone, Debug)]
pub struct Draft {
    json: Bytes,
    /// Just inside the opening brace of `metadata`.
    revision_at: usize,
    meta: Meta,
}

impl Draft {
    /// Any `resourceVersion` in `value` is left out.
    pub fn new(value: &Value) -> Self {
        fn write_fields<'a>(out: &mut Vec<u8>, fields: impl Iterator<Item = (&'a String, &'a Value)>) {
            for (name, value) in fields {
                if out.last() != Some(&b'{') {
                    out.push(b',');
                }
                serde_json::to_writer(&mut *out, name).expect("writing to memory");
                out.push(b':');
                serde_json::to_writer(&mut *out, value).expect("writing to memory");
            }
        }
        let is_head = |name: &str| name == "apiVersion" || name == "kind";
        let mut out = Vec::with_capacity(2048);
        out.push(b'{');
        write_fields(&mut out, value.entries().filter(|(name, _)| is_head(name)));
        out.extend_from_slice(&b",\"metadata\":{"[usize::from(out.len() == 1)..]);
        let revision_at = out.len();
        write_fields(&mut out, value["metadata"].entries().filter(|(name, _)| *name != "resourceVersion"));
        out.push(b'}');
        write_fields(&mut out, value.entries().filter(|(name, _)| !is_head(name) && *name != "metadata"));
        out.push(b'}');
        Self { json: out.into(), revision_at, meta: Meta::of(&value["metadata"]) }
    }

    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    pub fn size(&self) -> usize {
        self.json.len()
    }

    /// Revision 0 leaves `resourceVersion` out, for objects that are not stored.
    pub fn stamp(self, revision: Revision) -> Object {
        let (head, tail) = self.json.split_at(self.revision_at);
        let comma = if tail.starts_with(b"}") { "" } else { "," };
        let stamp = if revision == 0 { String::new() } else { format!("\"resourceVersion\":\"{revision}\"{comma}") };
        Object::new([head, stamp.as_bytes(), tail].concat().into(), Meta { revision, ..self.meta })
    }
}

/// An object as the cluster holds it: immutable, and shared by the store, the caches and every component.
pub struct Object {
    json: Bytes,
    pub meta: Meta,
    pub(crate) typed: OnceLock<Option<Arc<dyn Any + Send + Sync>>>,
    selectable: OnceLock<Box<[Box<str>]>>,
}

impl Object {
    fn new(json: Bytes, meta: Meta) -> Self {
        Self { json, meta, typed: OnceLock::new(), selectable: OnceLock::new() }
    }

    /// Keeps the revision that `value` has.
    pub fn from_value(value: &Value) -> Arc<Self> {
        let draft = Draft::new(value);
        let revision = draft.meta.revision;
        Arc::new(draft.stamp(revision))
    }

    pub fn parse(json: Bytes) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Value,
        }
        let meta = Meta::of(&serde_json::from_slice::<Head>(&json)?.metadata);
        Ok(Self::new(json, meta))
    }

    pub fn json(&self) -> &Bytes {
        &self.json
    }

    pub fn value(&self) -> Value {
        // Nesting is limited on the way in, so what was encoded parses again.
        serde_json::from_slice(&self.json).unwrap_or_default()
    }

    /// Without its typed form, which is many times the size of the JSON.
    pub fn undecoded(self: &Arc<Self>) -> Arc<Self> {
        match self.typed.get() {
            Some(_) => Arc::new(Self::new(self.json.clone(), self.meta.clone())),
            None => self.clone(),
        }
    }

    /// The same content at another revision.
    pub fn restamped(&self, revision: Revision) -> Arc<Self> {
        Arc::new(Draft::new(&self.value()).stamp(revision))
    }

    /// The value of the `index`th of `resource.selectable_fields()`.
    pub fn selectable(&self, resource: &Resource, index: usize) -> &str {
        let values = self.selectable.get_or_init(|| {
            let value = self.value();
            let text = |path| match json::lookup(&value, path) {
                Value::String(text) => Box::<str>::from(text.as_str()),
                Value::Null => schema::zero_text(resource.schema, path).into(),
                other => other.to_string().into(),
            };
            let first_set = |(_, paths): (_, &'static str)| {
                paths.split('|').map(text).find(|text| !text.is_empty()).unwrap_or_default()
            };
            resource.selectable_fields().map(first_set).collect()
        });
        values.get(index).map_or("", AsRef::as_ref)
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.json))
    }
}

/// One step in a collection's history.
#[derive(Clone, Debug)]
pub struct Change {
    /// Absent when the object is new.
    pub before: Option<Arc<Object>>,
    /// For a deletion, the last content at the revision of the deletion.
    pub object: Arc<Object>,
    pub deleted: bool,
}

impl Change {
    pub fn revision(&self) -> Revision {
        self.object.meta.revision
    }

    /// The object before and after.
    pub fn versions(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.before.iter().chain([&self.object])
    }
}
