use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::meta::ObjectMeta;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{ObjectReference, Pod, Service, ServicePort};
use coracle_api::types::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use coracle_api::{Change, IntOrString, Key, LabelSelector, Resource, Typed, View, names, pod};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Request, Snapshot};

use crate::ownership;

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: (&str, &str) = ("endpointslice.kubernetes.io/managed-by", "endpointslice-controller.k8s.io");
const ENDPOINTS_PER_SLICE: usize = 100;

pub struct EndpointSlices;

/// Absent for a Service whose endpoints are someone else's to write.
fn selector(service: &Service) -> Option<LabelSelector> {
    let spec = service.spec.or_empty();
    spec.selector.as_ref().filter(|_| spec.type_.or_empty() != "ExternalName").map(LabelSelector::from_labels)
}

impl Controller for EndpointSlices {
    fn name(&self) -> &'static str {
        "endpointslice-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Service::resource(), Pod::resource(), EndpointSlice::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        match resource.kind.as_str() {
            "Service" => vec![key.clone()],
            "Pod" => {
                let selects = |service: &View<Service>| {
                    selector(service).is_some_and(|own| change.versions().any(|pod| own.matches(&pod.meta.labels)))
                };
                snapshot
                    .list(&key.namespace)
                    .into_iter()
                    .filter(selects)
                    .map(|service| service.meta().key.clone())
                    .collect()
            }
            _ => {
                change.versions().filter_map(|slice| Some(key.sibling(slice.meta.labels.get(SERVICE_NAME)?))).collect()
            }
        }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        // The garbage collector takes the slices of a Service that has gone.
        let Some(service) = snapshot.get::<Service>(key).filter(|service| service.meta().deleted.is_none()) else {
            return Plan::default();
        };
        let mut wanted = Vec::new();
        if let Some(selector) = selector(&service) {
            let pods = snapshot.cache(Pod::resource()).list(&key.namespace);
            let pods: Vec<_> =
                pods.iter().filter(|pod| selector.matches(&pod.meta.labels)).filter_map(View::of).collect();
            wanted.extend(
                service
                    .spec
                    .or_empty()
                    .ip_families
                    .or_empty()
                    .iter()
                    .flat_map(|family| slices(&service, family, &pods)),
            );
        }
        let names: HashSet<_> = wanted.iter().filter_map(|slice| slice.metadata.name.clone()).collect();
        let write =
            |slice: EndpointSlice| match snapshot.get::<EndpointSlice>(&key.sibling(slice.metadata.name.or_empty())) {
                None => Some(Request::create(EndpointSlice::resource(), slice.encode())),
                Some(old) => {
                    let metadata = ObjectMeta { labels: slice.metadata.labels.clone(), ..old.metadata.clone() };
                    Some(EndpointSlice { metadata, ..slice })
                        .filter(|new| *new != *old)
                        .map(|new| Request::update(EndpointSlice::resource(), new.encode()))
                }
            };
        let owned = snapshot.cache(EndpointSlice::resource()).owned_by(&service.meta().uid);
        let is_ours =
            |labels: &coracle_api::Labels| labels.get(MANAGED_BY.0).is_some_and(|manager| manager == MANAGED_BY.1);
        let unwanted =
            owned.iter().filter(|slice| is_ours(&slice.meta.labels) && !names.contains(&*slice.meta.key.name));
        Plan::of(wanted.into_iter().filter_map(write)).then(
            unwanted.map(|slice| Request::delete(EndpointSlice::resource(), &slice.meta, DeleteOptions::default())),
        )
    }
}

/// Pods that resolve the Service's ports to the same numbers share slices. A Service with no pods has one empty slice.
fn slices(service: &View<Service>, family: &str, pods: &[View<Pod>]) -> Vec<EndpointSlice> {
    let (ports, meta) = (service.spec.or_empty().ports.or_empty(), service.meta());
    let mut groups = BTreeMap::<Vec<Option<i32>>, Vec<Endpoint>>::new();
    for (pod, endpoint) in pods.iter().filter_map(|pod| Some((pod, endpoint(service, pod, family)?))) {
        groups.entry(ports.iter().map(|port| target_port(port, pod)).collect()).or_default().push(endpoint);
    }
    let mut parts: Vec<(&[_], &[_])> = groups
        .iter()
        .flat_map(|(numbers, all)| all.chunks(ENDPOINTS_PER_SLICE).map(|chunk| (&numbers[..], chunk)))
        .collect();
    if parts.is_empty() {
        parts.push((&[], &[]));
    }
    let mut labels = meta.labels.clone();
    labels.extend([(SERVICE_NAME.into(), meta.key.name.to_string()), (MANAGED_BY.0.into(), MANAGED_BY.1.into())]);
    labels.extend(
        (service.spec.or_empty().cluster_ip.or_empty() == "None")
            .then(|| ("service.kubernetes.io/headless".into(), String::new())),
    );

    let slice = |(index, (numbers, endpoints)): (usize, (&[Option<i32>], &[Endpoint]))| {
        let describe = |(port, number): (&ServicePort, &Option<i32>)| {
            let (name, protocol, app_protocol) =
                (Some(port.name.or_empty().into()), port.protocol.clone(), port.app_protocol.clone());
            Some(EndpointPort { port: Some((*number)?), name, protocol, app_protocol })
        };
        let ports: Vec<_> = ports.iter().zip(numbers).filter_map(describe).collect();
        let metadata = ObjectMeta {
            name: Some(format!(
                "{}-{}",
                meta.key.name,
                &names::short_hash(format!("{} {family} {index}", meta.uid).as_bytes())[..5]
            )),
            namespace: service.metadata.namespace.clone(),
            labels: Some(labels.clone()),
            owner_references: Some(vec![ownership::controller_reference(service)]),
            ..ObjectMeta::default()
        };
        EndpointSlice {
            metadata,
            address_type: family.into(),
            endpoints: endpoints.to_vec(),
            ports: (!ports.is_empty()).then_some(ports),
        }
    };
    parts.into_iter().enumerate().map(slice).collect()
}

fn target_port(port: &ServicePort, pod: &Pod) -> Option<i32> {
    match port.target_port.as_ref()? {
        IntOrString::Int(number) => Some(*number),
        IntOrString::String(name) => {
            let spec = pod.spec.or_empty();
            let serving = spec
                .containers
                .iter()
                .chain(spec.init_containers.or_empty().iter().filter(|init| pod::is_sidecar(init)));
            let mut declared = serving.flat_map(|container| container.ports.or_empty());
            Some(declared.find(|own| own.name.as_ref() == Some(name) && own.protocol == port.protocol)?.container_port)
        }
    }
}

fn endpoint(service: &View<Service>, pod: &View<Pod>, family: &str) -> Option<Endpoint> {
    let (spec, addresses) = (pod.spec.or_empty(), pod.status.or_empty().pod_ips.or_empty());
    let address = addresses
        .iter()
        .filter_map(|own| own.ip.parse::<IpAddr>().ok())
        .find(|address| address.is_ipv4() == (family == "IPv4"))?;
    let (serving, terminating) = (pod::is_ready(pod), pod.meta().deleted.is_some());
    let ready = (serving && !terminating) || service.spec.or_empty().publish_not_ready_addresses == Some(true);
    let ObjectMeta { name, namespace, uid, .. } = &pod.metadata;
    (!pod::is_finished(pod)).then(|| Endpoint {
        addresses: vec![address.to_string()],
        conditions: Some(EndpointConditions {
            ready: Some(ready),
            serving: Some(serving),
            terminating: Some(terminating),
        }),
        hostname: spec.hostname.clone().filter(|_| spec.subdomain == service.metadata.name),
        node_name: spec.node_name.clone(),
        target_ref: Some(ObjectReference {
            kind: Some("Pod".into()),
            name: name.clone(),
            namespace: namespace.clone(),
            uid: uid.clone(),
            ..ObjectReference::default()
        }),
        ..Endpoint::default()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::*;

    #[test]
    fn a_named_port_splits_pods_by_its_number_and_a_second_plan_is_empty() {
        let spec = json!({"selector": {"app": "web"}, "ipFamilies": ["IPv4"], "ports": [{"port": 80, "protocol": "TCP", "targetPort": "http"}]});
        let pod = |host: u8, port: u16| {
            let containers =
                json!([{"name": "c", "ports": [{"name": "http", "protocol": "TCP", "containerPort": port}]}]);
            let status = json!({"podIPs": [{"ip": format!("10.0.0.{host}")}]});
            object(
                &format!("v1/Pod/p{host}"),
                json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}, "status": status}),
            )
        };
        let mut objects = vec![object("v1/Service/web", json!({"spec": spec})), pod(1, 80), pod(2, 8080), pod(3, 80)];
        let first = plan(&EndpointSlices, &Key::new("ns", "web"), &objects, at(0));
        let slices = written(&first, "endpointslices");
        let shape =
            |slice: &Value| (slice["ports"][0]["port"].as_i64().unwrap(), slice["endpoints"].as_array().unwrap().len());
        assert_eq!(slices.iter().copied().map(shape).collect::<Vec<_>>(), [(80, 2), (8080, 1)]);
        objects.extend(slices.into_iter().cloned());
        assert_eq!(summary(&plan(&EndpointSlices, &Key::new("ns", "web"), &objects, at(0))), [""; 0]);
    }
}
