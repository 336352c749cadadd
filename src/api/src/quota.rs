//! What an object takes from a ResourceQuota. Admission and the controller that reports usage count alike.

use serde_json::{Value, json};

use crate::json::{self, Json};
use crate::pod::{self, Amounts};
use crate::time::{self, Timestamp};
use crate::types::core::v1::Pod;
use crate::{Quantity, Resource, Typed, names};

/// The resources that count objects or their ports.
pub const COUNTS: [&str; 9] = [
    "configmaps",
    "persistentvolumeclaims",
    "pods",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
    "services.loadbalancers",
    "services.nodeports",
];
pub const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
const BY_STORAGE_CLASS: &str = ".storageclass.storage.k8s.io/";
const BY_DEVICE_CLASS: &str = ".deviceclass.resource.k8s.io/devices";
/// The most that a request for all devices can be given.
const ALL_DEVICES: i64 = 32;

fn is_compute(name: &str) -> bool {
    let (requested, limited) = (name.strip_prefix("requests."), name.strip_prefix("limits."));
    matches!(requested.or(limited).unwrap_or(name), "cpu" | "memory" | "ephemeral-storage")
        || requested.unwrap_or(name).starts_with("hugepages-")
}

/// Whether a quota may name this resource without a domain.
pub fn is_standard(name: &str) -> bool {
    is_compute(name) || COUNTS.contains(&name) || name == "requests.storage"
}

/// A resource of a vendor's, such as `example.com/gpu`.
pub fn is_extended(name: &str) -> bool {
    name.contains('/')
        && !name.contains("kubernetes.io/")
        && !name.starts_with("requests.")
        && names::qualified_name(&format!("requests.{name}")).is_none()
}

pub fn amounts(list: &Value) -> Amounts {
    list.entries().map(|(name, text)| (name.clone(), text.text().parse().unwrap_or_default())).collect()
}

/// The requests and the limits of a whole pod, from its spec.
pub fn pod_totals(spec: &Value) -> (Amounts, Amounts) {
    let mut counted = json!({"resources": spec["resources"], "overhead": spec["overhead"]});
    for list in ["containers", "initContainers"] {
        let outline = |it: &Value| json!({"resources": it["resources"], "restartPolicy": it["restartPolicy"]});
        counted[list] = spec[list].items().iter().map(outline).collect();
    }
    let mut spec =
        Pod::decode(&json::to_bytes(&json!({"spec": counted}))).ok().and_then(|pod| pod.spec).unwrap_or_default();
    let requests = pod::requests(&spec);
    // Overhead raises a limit, but does not make one.
    let mut overhead = pod::amounts(&spec.overhead.take());
    let mut limits = pod::limits(&spec);
    overhead.retain(|name, _| limits.contains_key(name));
    pod::add(&mut limits, &overhead);
    (requests, limits)
}

pub fn quality_of_service(spec: &Value) -> &'static str {
    let amount = |list: &Value, name: &str| {
        list[name].text().parse::<Quantity>().ok().filter(|amount| *amount > Quantity::default())
    };
    let pairs_of = |owner: &Value| {
        ["cpu", "memory"]
            .map(|name| (amount(&owner["resources"]["requests"], name), amount(&owner["resources"]["limits"], name)))
    };
    let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
    let pairs: Vec<_> =
        if spec["resources"].is_null() { containers.flat_map(pairs_of).collect() } else { pairs_of(spec).into() };
    if pairs.iter().all(|pair| *pair == (None, None)) {
        "BestEffort"
    } else if pairs.iter().all(|(request, limit)| limit.is_some() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

/// The class of a PersistentVolume or of a claim.
pub fn storage_class(object: &Value) -> &str {
    object["metadata"]["annotations"][CLASS_ANNOTATION].as_str().unwrap_or(object["spec"]["storageClassName"].text())
}

/// Whether objects of `resource` count towards the quota's resource `name`.
pub fn is_used_by(name: &str, resource: &Resource) -> bool {
    if let Some(counted) = name.strip_prefix("count/") {
        return counted == resource.to_string();
    }
    match (resource.group.as_str(), resource.plural.as_str()) {
        ("", plural) if COUNTS.contains(&name) => name.split('.').next() == Some(plural),
        ("", "pods") => is_compute(name) || name.strip_prefix("requests.").is_some_and(is_extended),
        ("", "persistentvolumeclaims") => name == "requests.storage" || name.contains(BY_STORAGE_CLASS),
        ("resource.k8s.io", "resourceclaims") => name.ends_with(BY_DEVICE_CLASS),
        _ => false,
    }
}

/// Whether what an object of `resource` uses depends on its content.
pub fn is_measured(resource: &Resource) -> bool {
    ["pods", "services", "persistentvolumeclaims"].iter().any(|plural| resource.is("", plural))
        || resource.is("resource.k8s.io", "resourceclaims")
}

/// When a pod that is being deleted stops counting, should its node never confirm the end.
pub fn written_off_at(pod: &Value) -> Option<Timestamp> {
    let metadata = &pod["metadata"];
    Some(time::after(time::parse(metadata["deletionTimestamp"].text())?, metadata["deletionGracePeriodSeconds"].int()))
}

/// What `object` takes from `quota`, by the names of all the resources that a quota could limit.
/// The object may be null where its resource is not [measured](is_measured).
pub fn usage(quota: &Value, resource: &Resource, object: &Value, now: Timestamp) -> Amounts {
    if !is_in_scope(&quota["spec"], resource, object) {
        return Amounts::new();
    }
    let one = Quantity::from_units(1);
    let mut used = Amounts::from([(format!("count/{resource}"), one)]);
    if resource.group.is_empty() {
        used.insert(resource.plural.clone(), one);
    }
    let spec = &object["spec"];
    match resource.plural.as_str() {
        _ if !is_measured(resource) => {}
        "pods" => {
            let has_ended = matches!(object["status"]["phase"].text(), "Succeeded" | "Failed");
            if has_ended || written_off_at(object).is_some_and(|end| end <= now) {
                used.remove("pods");
            } else {
                used.extend(pod_usage(spec));
            }
        }
        "services" => used.extend(service_usage(spec)),
        "persistentvolumeclaims" => used.extend(claim_usage(object)),
        _ => used.extend(device_usage(spec)),
    }
    used
}

fn pod_usage(spec: &Value) -> impl Iterator<Item = (String, Quantity)> {
    let (requests, limits) = pod_totals(spec);
    let requested =
        requests.into_iter().flat_map(|(name, amount)| [(format!("requests.{name}"), amount), (name, amount)]);
    requested.chain(limits.into_iter().map(|(name, amount)| (format!("limits.{name}"), amount)))
}

fn service_usage(spec: &Value) -> [(String, Quantity); 2] {
    let is_balanced = spec["type"] == "LoadBalancer";
    let allocates = spec["type"] == "NodePort" || (is_balanced && spec["allocateLoadBalancerNodePorts"] != false);
    let node_ports = spec["ports"].items().iter().filter(|port| allocates || port.get("nodePort").is_some()).count();
    [("services.loadbalancers", is_balanced.into()), ("services.nodeports", node_ports as i64)]
        .map(|(name, count)| (name.to_owned(), Quantity::from_units(count)))
}

fn claim_usage(claim: &Value) -> Amounts {
    let size_in = |list: &Value| list["storage"].text().parse::<Quantity>().unwrap_or_default();
    let size = size_in(&claim["status"]["allocatedResources"]).max(size_in(&claim["spec"]["resources"]["requests"]));
    let size = if size.is_whole() { size } else { Quantity::from_bytes(size.units()) };
    let class = storage_class(claim);
    Amounts::from([
        ("requests.storage".into(), size),
        (format!("{class}{BY_STORAGE_CLASS}requests.storage"), size),
        (format!("{class}{BY_STORAGE_CLASS}persistentvolumeclaims"), Quantity::from_units(1)),
    ])
}

/// Of a request's alternatives, the largest of each class counts.
fn device_usage(spec: &Value) -> Amounts {
    let mut total = Amounts::new();
    for request in spec["devices"]["requests"].items() {
        let mut largest = Amounts::new();
        for choice in request.get("exactly").into_iter().chain(request["firstAvailable"].items()) {
            let count = if choice["allocationMode"] == "All" { ALL_DEVICES } else { choice["count"].int() };
            let entry = largest.entry(format!("{}{BY_DEVICE_CLASS}", choice["deviceClassName"].text())).or_default();
            *entry = Quantity::from_units(count).max(*entry);
        }
        pod::add(&mut total, &largest);
    }
    total
}

fn is_in_scope(quota_spec: &Value, resource: &Resource, object: &Value) -> bool {
    let plain = quota_spec["scopes"].texts().map(|scope| (scope, "Exists", &Value::Null));
    let selected = quota_spec["scopeSelector"]["matchExpressions"].items().iter();
    let mut rules =
        plain.chain(selected.map(|rule| (rule["scopeName"].text(), rule["operator"].text(), &rule["values"])));
    let (spec, status) = (&object["spec"], &object["status"]);
    rules.all(|(scope, operator, values)| {
        let selects = |name: &Value| match operator {
            "In" | "NotIn" => values.items().contains(name) == (operator == "In"),
            _ => name.text().is_empty() != (operator == "Exists"),
        };
        match scope {
            "VolumeAttributesClass" if resource.is("", "persistentvolumeclaims") => {
                let target = &status["modifyVolumeStatus"]["targetVolumeAttributesClassName"];
                let classes = [&spec["volumeAttributesClassName"], &status["currentVolumeAttributesClassName"], target];
                let named: Vec<_> = classes.into_iter().filter(|class| !class.text().is_empty()).collect();
                if named.is_empty() { selects(&Value::Null) } else { named.into_iter().any(selects) }
            }
            _ if !resource.is("", "pods") => false,
            "Terminating" | "NotTerminating" => spec["activeDeadlineSeconds"].is_null() != (scope == "Terminating"),
            "BestEffort" | "NotBestEffort" => (quality_of_service(spec) == "BestEffort") == (scope == "BestEffort"),
            "PriorityClass" => selects(&spec["priorityClassName"]),
            "CrossNamespacePodAffinity" => looks_at_other_namespaces(&spec["affinity"]),
            _ => false,
        }
    })
}

fn looks_at_other_namespaces(affinity: &Value) -> bool {
    let lists = ["podAffinity", "podAntiAffinity"].into_iter().flat_map(|kind| affinity[kind].entries());
    let mut terms = lists.flat_map(|(_, terms)| terms.items()).map(|term| term.get("podAffinityTerm").unwrap_or(term));
    terms.any(|term| term.get("namespaces").or(term.get("namespaceSelector")).is_some())
}

/// What `objects` take together from `quota`, under the names that they count towards.
pub fn total_usage(
    quota: &Value,
    resource: &Resource,
    objects: impl IntoIterator<Item = std::sync::Arc<crate::Object>>,
    now: Timestamp,
) -> Amounts {
    let mut total = Amounts::new();
    for object in objects {
        let content = if is_measured(resource) { object.value() } else { Value::Null };
        pod::add(&mut total, &usage(quota, resource, &content, now));
    }
    total.retain(|name, _| is_used_by(name, resource));
    total
}
