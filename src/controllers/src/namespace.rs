//! Empties a namespace that is being deleted, and then lets it go.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::Namespace;
use coracle_api::{Change, Key, Object, Resource, Typed};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Request, Snapshot};
use serde_json::Value;

use crate::aggregated::{Holdings, api_services, is_aggregated};
use crate::conditions::Condition;

const FINALIZER: &str = "kubernetes";
/// Nothing tells when an aggregated server has let an object go, or answers again.
const RECHECK_SECONDS: i64 = 5;

pub struct Namespaces;

type Content<'a> = (&'a Arc<Resource>, Arc<Object>);

pub fn is_alive(key: &Key, snapshot: &Snapshot) -> bool {
    snapshot.cache(Namespace::resource()).get(key).is_some_and(|namespace| namespace.meta.deleted.is_none())
}

impl Controller for Namespaces {
    fn name(&self) -> &'static str {
        "namespace-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Namespace::resource(), api_services()]
    }

    fn discovers(&self) -> Option<fn(&Resource) -> bool> {
        Some(|resource| resource.namespaced && resource.allows("delete") && !is_aggregated(resource))
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        if Arc::ptr_eq(resource, api_services()) {
            return Vec::new();
        }
        let key = &change.object.meta.key;
        let namespace = if resource.namespaced { Key::cluster(&key.namespace) } else { key.clone() };
        Vec::from_iter((!is_alive(&namespace, snapshot)).then_some(namespace))
    }

    /// A namespace that has gone is emptied too: a create that was admitted in time may land after it.
    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        if is_alive(key, snapshot) {
            return Plan::default();
        }
        let namespaced = snapshot.caches().iter().filter(|cache| cache.resource.namespaced);
        let mut content: Vec<Content> = namespaced
            .flat_map(|cache| cache.list(&key.name).into_iter().map(|object| (&cache.resource, object)))
            .collect();
        // Pods go first, so that none runs without the policies and secrets that it was started with.
        let has_pods = content.iter().any(|(resource, _)| resource.is("", "pods"));
        let options = DeleteOptions::in_background();
        let mut deletions: Vec<_> = content
            .iter()
            .filter(|(resource, _)| !has_pods || resource.is("", "pods"))
            .filter(|(_, object)| object.meta.deleted.is_none() && object.meta.revision <= snapshot.horizon)
            .map(|(resource, object)| Request::delete(resource, &object.meta, options.clone()))
            .collect();
        let Some(namespace) = snapshot.cache(Namespace::resource()).get(key) else { return Plan::of(deletions) };
        let elsewhere = if has_pods { Holdings::default() } else { Holdings::of(&key.name, snapshot) };
        if !elsewhere.questions.is_empty() {
            return Plan::asking(elsewhere.questions);
        }
        let staying = elsewhere.objects.iter().filter(|(_, object)| object.meta.deleted.is_none());
        deletions.extend(staying.map(|(resource, object)| Request::delete(resource, &object.meta, options.clone())));
        content.extend(elsewhere.objects.iter().map(|(resource, object)| (resource, object.clone())));
        let silent = elsewhere.failures.join(", ");
        let is_empty = content.is_empty() && silent.is_empty();
        let failure = snapshot.last_failure.as_ref().filter(|error| !error.is_conflict() && !deletions.is_empty());
        let mut value = namespace.value();
        let kept: Vec<_> =
            value["spec"]["finalizers"].texts().filter(|name| *name != FINALIZER).map(Value::from).collect();
        let is_last_to_let_go = is_empty && kept.is_empty() && namespace.meta.finalizers.is_empty();
        // Only a deletion that has to wait is worth explaining.
        let report = if (deletions.is_empty() || failure.is_some()) && !is_last_to_let_go {
            let failure = failure.map_or("", |error| &error.message);
            Request::edit_status(Namespace::resource(), &namespace, |status| {
                explain(status, &content, &silent, failure, now)
            })
        } else {
            None
        };
        if report.is_none() && is_empty && kept.len() < value["spec"]["finalizers"].items().len() {
            value["spec"]["finalizers"] = kept.into();
            return Plan::of([Request::update(Namespace::resource(), value).at("finalize")]);
        }
        let awaits_others = !elsewhere.objects.is_empty() || !silent.is_empty();
        Plan::of(deletions.into_iter().chain(report))
            .waking_at(awaits_others.then(|| time::after(now, RECHECK_SECONDS)))
    }
}

fn tally(names: impl Iterator<Item = String>, relation: &str) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    Vec::from_iter(counts.iter().map(|(name, count)| format!("{name} {relation} {count} resource instances")))
        .join(", ")
}

fn explain(status: &mut Value, content: &[Content], silent: &str, failure: &str, now: Timestamp) {
    let kinds = tally(content.iter().map(|(resource, _)| format!("{}.{}", resource.plural, resource.group)), "has");
    let finalizers = tally(content.iter().flat_map(|(_, object)| object.meta.finalizers.clone()), "in");
    let understood = "Every group and version is understood";
    Condition::new("NamespaceDeletionGroupVersionParsingFailure", false, "ParsedGroupVersions", understood)
        .set(status, now);
    for (kind, (good_reason, good), (bad_reason, bad), detail) in [
        (
            "NamespaceDeletionDiscoveryFailure",
            ("ResourcesDiscovered", "Every served kind is known"),
            ("DiscoveryFailed", "An aggregated API may hold objects here; mend it, or delete its APIService"),
            silent,
        ),
        (
            "NamespaceDeletionContentFailure",
            ("ContentDeleted", "No deletion has failed"),
            ("ContentDeletionFailed", "A deletion failed"),
            failure,
        ),
        (
            "NamespaceContentRemaining",
            ("ContentRemoved", "Nothing is left"),
            ("SomeResourcesRemain", "Some resources are remaining"),
            &kinds,
        ),
        (
            "NamespaceFinalizersRemaining",
            ("ContentHasNoFinalizers", "No finalizer holds any content"),
            ("SomeFinalizersRemain", "Some content in the namespace has finalizers remaining"),
            &finalizers,
        ),
    ] {
        match detail {
            "" => Condition::new(kind, false, good_reason, good).set(status, now),
            _ => Condition::new(kind, true, bad_reason, &format!("{bad}: {detail}")).set(status, now),
        };
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    fn leaving() -> Value {
        let rest = json!({"metadata": {"deletionTimestamp": stamp(0)}, "spec": {"finalizers": ["kubernetes"]}});
        cluster_object("v1/Namespace/ns", rest)
    }

    #[test]
    fn pods_go_first_and_the_namespace_last() {
        let objects = [leaving(), object("v1/Secret/s", json!({})), object("v1/Pod/p", json!({}))];
        let steps = [3, 2, 1].map(|count| summary(&plan(&Namespaces, &Key::cluster("ns"), &objects[..count], at(0))));
        assert_eq!(steps, [["delete pods/p"], ["delete secrets/s"], ["update namespaces/ns finalize"]]);
    }

    #[test]
    fn what_holds_it_up_is_named() {
        let held = object("v1/Pod/p", json!({"metadata": {"deletionTimestamp": stamp(0), "finalizers": ["a/b"]}}));
        let plan = plan(&Namespaces, &Key::cluster("ns"), &[leaving(), held], at(0));
        let message = &condition(written(&plan, "namespaces")[0], "NamespaceFinalizersRemaining")["message"];
        assert!(message.text().ends_with("a/b in 1 resource instances"), "{message}");
    }
}
