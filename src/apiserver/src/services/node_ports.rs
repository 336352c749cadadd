use std::collections::HashMap;

use coracle_api::Status;
use coracle_api::json::Json;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Claims, refusal, search_order};
use crate::Api;
use crate::pipeline::Call;

/// The node ports in use. The stored Services are the record; this is their index.
#[derive(Default)]
pub struct NodePorts {
    /// Each with when it was taken.
    pub(super) used: Mutex<HashMap<u16, Instant>>,
    /// A request takes a port before it stores its Service, and may never get that far.
    pub(super) taken: Notify,
}

impl NodePorts {
    pub(super) fn hold(&self, ports: &[u16]) {
        self.used.lock().extend(ports.iter().map(|port| (*port, Instant::now())));
    }

    pub(super) fn free(&self, ports: &[u16]) {
        let mut used = self.used.lock();
        ports.iter().for_each(|port| _ = used.remove(port));
    }
}

pub(super) fn are_needed(spec: &Value) -> bool {
    matches!(spec["type"].text(), "NodePort" | "LoadBalancer")
}

/// Other servers take and free ports too. The store itself refuses one that two of them take at once.
pub(super) async fn read_anew(api: &Api) -> Result<(), Status> {
    api.store.backend.catch_up().await.map_err(|why| Status::unavailable(why.to_string()))?;
    let stored = api.store.mirror.all("services", "").into_iter().flat_map(|it| Claims::of(&it.value()).ports);
    *api.node_ports.used.lock() = stored.map(|port| (port, Instant::now())).collect();
    Ok(())
}

pub(super) fn claim(
    call: &Call,
    spec: &mut Value,
    old: &Value,
    held: &[u16],
    taken: &mut Vec<u16>,
) -> Result<(), Status> {
    if !are_needed(spec) {
        return Ok(());
    }
    let (range, mut used) = (&call.api.config.node_ports, call.api.node_ports.used.lock());
    let mut take = |asked: &Value, field: &str, shareable: bool| {
        let is_free = |port: &u16| !used.contains_key(port) && !taken.contains(port);
        let port = if asked.is_null() {
            let size = range.len() as u128;
            let mut ports = search_order(size, (size / 32).clamp(16, 128)).map(|offset| range.start() + offset as u16);
            ports.find(is_free).ok_or_else(|| Status::internal("failed to allocate a nodePort: range is full"))?
        } else {
            let Ok(port) = u16::try_from(asked.int()) else {
                let refused = refusal(call, field, asked, "must be between 1 and 65535, inclusive");
                return if call.caller.dry_run { Ok(asked.clone()) } else { Err(refused) };
            };
            if held.contains(&port) || (shareable && taken.contains(&port)) {
                return Ok(asked.clone());
            } else if !range.contains(&port) {
                let (first, last) = (range.start(), range.end());
                let why =
                    format!("provided port is not in the valid range. The range of valid ports is {first}-{last}");
                if !call.caller.dry_run {
                    return Err(refusal(call, field, asked, why));
                }
                // Kubernetes lets this pass in a dry run.
                call.caller.warn(format!("{field}: {why}"));
            } else if !is_free(&port) {
                return Err(refusal(call, field, asked, "provided port is already allocated"));
            }
            port
        };
        taken.push(port);
        if !call.caller.dry_run {
            used.insert(port, Instant::now());
            call.api.node_ports.taken.notify_one();
        }
        Ok(Value::from(port))
    };

    let allocates = spec["type"] == "NodePort" || spec["allocateLoadBalancerNodePorts"].flag();
    let ports = spec.items_mut("ports");
    // Those asked for by number go first, so that none of them is handed out at random.
    for (index, port) in ports.iter().enumerate().filter(|(_, port)| !port["nodePort"].is_null()) {
        take(&port["nodePort"], &format!("spec.ports[{index}].nodePort"), true)?;
    }
    for index in (0..ports.len()).filter(|_| allocates) {
        if ports[index].get("nodePort").is_none() {
            // The same port in another protocol shares its node port.
            let twin = ports
                .iter()
                .filter(|other| other["port"] == ports[index]["port"])
                .find_map(|other| other.get("nodePort"));
            let number = twin.cloned().map_or_else(|| take(&Value::Null, "", false), Ok)?;
            ports[index].put("nodePort", number);
        }
    }
    // Validation refuses a change to a health check port.
    if spec["type"] == "LoadBalancer"
        && spec["externalTrafficPolicy"] == "Local"
        && old["healthCheckNodePort"].is_null()
    {
        let number = take(&spec["healthCheckNodePort"], "spec.healthCheckNodePort", false)?;
        spec.put("healthCheckNodePort", number);
    }
    Ok(())
}
