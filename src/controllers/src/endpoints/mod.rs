//! Where a Service's traffic goes: EndpointSlices, the older Endpoints, and slices that mirror a user's Endpoints.

mod hints;
pub mod legacy;
pub mod mirroring;
pub mod slices;
#[cfg(test)]
mod tests;
mod writing;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Pod, Service, ServicePort};
use coracle_api::{Change, IntOrString, Key, LabelSelector, Labels, Resource, Typed, View, pod};
use coracle_client::Snapshot;
use serde_json::{Value, json};

use crate::pods::lasting_containers;

fn endpoints() -> &'static Arc<Resource> {
    Resource::named("v1", "endpoints")
}

/// Absent for a Service whose endpoints are someone else's to write.
fn selector(service: &Service) -> Option<LabelSelector> {
    let spec = service.spec.or_empty();
    spec.selector.as_ref().filter(|_| spec.type_.or_empty() != "ExternalName").map(LabelSelector::from_labels)
}

fn services_of_pod(change: &Change, snapshot: &Snapshot) -> Vec<Key> {
    let selects = |service: &&View<Service>| {
        selector(service).is_some_and(|own| change.versions().any(|pod| own.matches(&pod.meta.labels)))
    };
    snapshot.list(&change.object.meta.key.namespace).iter().filter(selects).map(|it| it.meta().key.clone()).collect()
}

fn labels_of(service: &View<Service>) -> Labels {
    let mut labels = service.meta().labels.clone();
    if service.spec.or_empty().cluster_ip.or_empty() == "None" {
        labels.insert("service.kubernetes.io/headless".into(), String::new());
    }
    labels
}

/// A pod that a Service selects.
struct Backend {
    pod: View<Pod>,
    address: String,
    hostname: Option<String>,
    is_ready: bool,
}

impl Backend {
    fn reference(&self) -> Value {
        let meta = self.pod.meta();
        json!({"kind": "Pod", "namespace": *meta.key.namespace, "name": *meta.key.name, "uid": meta.uid})
    }
}

/// The pods with an address of `family`, in groups that resolve the Service's ports to the same numbers.
fn backends(service: &View<Service>, family: &str, snapshot: &Snapshot) -> Vec<(Value, Vec<Backend>)> {
    let (spec, selector) = (service.spec.or_empty(), selector(service));
    let mut pods = snapshot.cache(Pod::resource()).list(&service.meta().key.namespace);
    pods.retain(|pod| selector.as_ref().is_some_and(|own| own.matches(&pod.meta.labels)));
    let mut groups = BTreeMap::<Vec<Option<i32>>, Vec<Backend>>::new();
    for pod in pods.iter().filter_map(View::<Pod>::of).filter(|pod| !pod::is_finished(pod)) {
        let mut addresses =
            pod.status.or_empty().pod_ips.or_empty().iter().filter_map(|own| own.ip.parse::<IpAddr>().ok());
        let Some(address) = addresses.find(|address| address.is_ipv4() == (family == "IPv4")) else { continue };
        let own = pod.spec.or_empty();
        groups.entry(spec.ports.or_empty().iter().map(|port| target_port(port, &pod)).collect()).or_default().push(
            Backend {
                address: address.to_string(),
                hostname: own.hostname.clone().filter(|_| own.subdomain == service.metadata.name),
                is_ready: (pod::is_ready(&pod) && pod::is_active(&pod))
                    || spec.publish_not_ready_addresses == Some(true),
                pod,
            },
        );
    }
    let describe = |(port, number): (&ServicePort, Option<i32>)| {
        Some(
            json!({"name": port.name.or_empty(), "port": number?, "protocol": port.protocol, "appProtocol": port.app_protocol}),
        )
    };
    let ports = |numbers: Vec<_>| spec.ports.or_empty().iter().zip(numbers).filter_map(describe).collect();
    groups.into_iter().map(|(numbers, members)| (ports(numbers), members)).collect()
}

fn target_port(port: &ServicePort, pod: &Pod) -> Option<i32> {
    match port.target_port.as_ref()? {
        IntOrString::Int(number) => Some(*number),
        IntOrString::String(name) => {
            let mut declared = lasting_containers(pod).flat_map(|container| container.ports.or_empty());
            Some(declared.find(|own| own.name.as_ref() == Some(name) && own.protocol == port.protocol)?.container_port)
        }
    }
}
