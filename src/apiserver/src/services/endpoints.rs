//! Where a Service leads.

use coracle_api::Key;
use coracle_api::json::Json;
use serde_json::Value;

use crate::Api;

/// The ready endpoints in the EndpointSlices of `service`, each with its number for the port `port_name`.
pub fn ready_endpoints(api: &Api, service: &Key, port_name: &str) -> Vec<(Value, u16)> {
    let (mut slices, mut found) =
        (api.store.mirror.all("endpointslices.discovery.k8s.io", &service.namespace), Vec::new());
    slices.retain(|it| it.meta.labels.get("kubernetes.io/service-name").is_some_and(|owner| *owner == *service.name));
    for slice in slices.iter().map(|slice| slice.value()) {
        let port = slice["ports"].items().iter().find(|port| port["name"].text() == port_name);
        let Some(port) = port.and_then(|port| u16::try_from(port["port"].as_u64()?).ok()) else { continue };
        let ready = slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
        found.extend(ready.map(|endpoint| (endpoint.clone(), port)));
    }
    found
}
