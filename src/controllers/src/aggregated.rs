//! Objects that aggregated servers hold. Their caches may lag by any time, so what matters is asked afresh.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Key, Object, Resource};
use coracle_client::Snapshot;
use coracle_client::driver::Question;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

/// More are found once these are gone.
const PAGE: usize = 500;

pub fn api_services() -> &'static Arc<Resource> {
    Resource::named("apiregistration.k8s.io/v1", "apiservices")
}

/// Such a resource is known only from discovery, which names no list kind.
pub fn is_aggregated(resource: &Resource) -> bool {
    resource.schema.is_none() && resource.list_kind.is_empty()
}

fn collection(resource: &Resource, namespace: &str) -> String {
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escaped(namespace)) };
    format!("/apis/{}{scope}/{}", resource.api_version, escaped(&resource.plural))
}

fn escaped(segment: &str) -> String {
    utf8_percent_encode(segment, NON_ALPHANUMERIC).to_string()
}

pub fn object(resource: &Resource, key: &Key) -> Question {
    Question::Aggregated(format!("{}/{}", collection(resource, &key.namespace), escaped(&key.name)))
}

/// What aggregated servers hold in a namespace. It is whole only if there are no questions and no failures.
#[derive(Default)]
pub struct Holdings {
    pub objects: Vec<(Arc<Resource>, Arc<Object>)>,
    pub questions: Vec<Question>,
    pub failures: Vec<String>,
}

impl Holdings {
    pub fn of(namespace: &str, snapshot: &Snapshot) -> Self {
        let (mut this, mut seen) = (Self::default(), HashSet::new());
        for service in snapshot.cache(api_services()).list("") {
            let spec = service.value()["spec"].take();
            let (group, version) = (spec["group"].text(), spec["version"].text());
            // Metrics are not objects, and their servers are often down.
            if spec["service"].is_null() || group.ends_with("metrics.k8s.io") {
                continue;
            }
            let api_version = format!("{group}/{version}");
            for entry in this.listed(format!("/apis/{api_version}"), "resources", &api_version, snapshot) {
                let allows = |verb| entry["verbs"].texts().any(|own| own == verb);
                let is_wanted = entry["namespaced"].flag() && allows("list") && allows("delete");
                let resource = Arc::new(Resource {
                    group: group.into(),
                    version: version.into(),
                    api_version: api_version.clone(),
                    plural: entry["name"].text().into(),
                    namespaced: true,
                    ..Resource::default()
                });
                if is_wanted && !resource.plural.contains('/') && seen.insert(resource.to_string()) {
                    this.add(&resource, namespace, snapshot);
                }
            }
        }
        this
    }

    fn add(&mut self, resource: &Arc<Resource>, namespace: &str, snapshot: &Snapshot) {
        let path = format!("{}?limit={PAGE}", collection(resource, namespace));
        let items = self.listed(path, "items", &resource.api_version, snapshot).iter().map(|item| &item["metadata"]);
        // Without a name or the namespace, a deletion would hit something else.
        let inside = items.filter(|metadata| metadata["namespace"] == namespace && !metadata["name"].text().is_empty());
        self.objects
            .extend(inside.map(|metadata| (resource.clone(), Object::from_value(&json!({"metadata": metadata})))));
    }

    fn listed<'a>(
        &mut self,
        path: String,
        field: &str,
        api_version: &str,
        snapshot: &'a Snapshot,
    ) -> &'a [serde_json::Value] {
        let question = Question::Aggregated(path);
        match snapshot.answer(&question) {
            Some(Ok(list)) => return list[field].items(),
            Some(Err(error)) if matches!(error.code, 404 | 405) => {}
            // The details vary from one try to the next, and are not worth a write each.
            Some(Err(error)) => self.failures.push(format!("{api_version} answers {}", error.code)),
            None => self.questions.push(question),
        }
        &[]
    }
}
