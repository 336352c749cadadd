use std::fmt;
use std::sync::Arc;

use crate::schema::{self, Type};

/// A row of the kind table: one collection in one version of the API.
#[derive(Clone, Debug, Default)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub api_version: String,
    pub plural: String,
    pub singular: String,
    pub kind: String,
    pub list_kind: String,
    pub namespaced: bool,
    pub verbs: Vec<String>,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    pub subresources: Vec<Subresource>,
    /// The dotted paths by which a custom resource can be selected.
    pub selectable_paths: Vec<String>,
    /// Custom resources have none.
    pub schema: Option<&'static Type>,
}

#[derive(Clone, Debug)]
pub struct Subresource {
    pub name: String,
    pub api_version: String,
    pub kind: String,
    pub verbs: Vec<String>,
    pub schema: Option<&'static Type>,
}

/// Beside these, every kind has `metadata.name` and `metadata.namespace`. `label=path` renames a field; of
/// `path|path`, the first that is set counts.
const SELECTABLE: &[(&str, &[&str])] = &[
    (
        "v1/pods",
        &[
            "spec.nodeName",
            "spec.restartPolicy",
            "spec.schedulerName",
            "spec.serviceAccountName",
            "spec.hostNetwork",
            "status.phase",
            "status.podIP",
            "status.nominatedNodeName",
        ],
    ),
    (
        "v1/events",
        &[
            "involvedObject.kind",
            "involvedObject.namespace",
            "involvedObject.name",
            "involvedObject.uid",
            "involvedObject.apiVersion",
            "involvedObject.resourceVersion",
            "involvedObject.fieldPath",
            "reason",
            "reportingComponent",
            "source=source.component|reportingComponent",
            "type",
        ],
    ),
    ("v1/namespaces", &["status.phase"]),
    ("v1/nodes", &["spec.unschedulable"]),
    ("v1/replicationcontrollers", &["status.replicas"]),
    ("v1/secrets", &["type"]),
    ("v1/services", &["spec.clusterIP", "spec.type"]),
    ("apps/v1/replicasets", &["status.replicas"]),
    ("batch/v1/jobs", &["status.successful=status.succeeded"]),
    ("certificates.k8s.io/v1/certificatesigningrequests", &["spec.signerName"]),
    ("certificates.k8s.io/v1beta1/clustertrustbundles", &["spec.signerName"]),
    ("resource.k8s.io/v1/resourceslices", &["spec.nodeName", "spec.driver"]),
];

impl Resource {
    /// Every built-in kind, in the order of discovery.
    pub fn builtin() -> &'static [Arc<Resource>] {
        schema::resources()
    }

    /// A built-in kind that the code names. Panics if there is none.
    pub fn named(api_version: &str, plural: &str) -> &'static Arc<Resource> {
        let found = Self::builtin().iter().find(|own| own.plural == plural && own.api_version == api_version);
        found.unwrap_or_else(|| panic!("{api_version} has no {plural}"))
    }

    pub fn allows(&self, verb: &str) -> bool {
        self.verbs.iter().any(|own| own == verb)
    }

    pub fn subresource(&self, name: &str) -> Option<&Subresource> {
        self.subresources.iter().find(|subresource| subresource.name == name)
    }

    /// The type of the bodies at `subresource`, which is empty for the object itself.
    pub fn schema_at(&self, subresource: &str) -> Option<&'static Type> {
        self.subresource(subresource).map_or(self.schema, |part| part.schema)
    }

    /// Whether this is the collection `plural` of `group`, in any version.
    pub fn is(&self, group: &str, plural: &str) -> bool {
        self.plural == plural && self.group == group
    }

    /// The warning that every request for this kind gets.
    pub fn deprecation(&self) -> Option<&'static str> {
        match (self.api_version.as_str(), self.kind.as_str()) {
            ("v1", "Endpoints") => Some("v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"),
            ("v1", "ComponentStatus") => Some("v1 ComponentStatus is deprecated in v1.19+"),
            _ => None,
        }
    }

    /// The fields that a selector may name, as (label, path in the object).
    pub fn selectable_fields(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        let row = SELECTABLE.iter().find(|(id, _)| id.rsplit_once('/') == Some((&self.api_version, &self.plural)));
        row.into_iter().flat_map(|(_, fields)| *fields).map(|field| field.split_once('=').unwrap_or((field, field)))
    }
}

/// `pods` or `deployments.apps`: the same in every version.
impl fmt::Display for Resource {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.group.is_empty() { out.write_str(&self.plural) } else { write!(out, "{}.{}", self.plural, self.group) }
    }
}
