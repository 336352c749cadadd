//! Gives Services their cluster addresses and node ports, and takes them back.

mod addresses;
mod endpoints;
mod families;
mod node_port_repair;
mod node_ports;

use std::net::IpAddr;
use std::sync::Arc;

pub use addresses::nth_address;
use coracle_api::json::Json;
use coracle_api::{Cause, Object, Status};
pub use endpoints::ready_endpoints;
pub use node_ports::NodePorts;
use serde_json::Value;

use crate::Api;
use crate::pipeline::Call;

/// What a Service holds, or what one request took for it.
#[derive(Default)]
#[must_use = "claims must be settled"]
pub struct Claims {
    addresses: Vec<IpAddr>,
    ports: Vec<u16>,
}

impl Claims {
    fn of(service: &Value) -> Self {
        let spec = &service["spec"];
        let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
        Self {
            addresses: spec["clusterIPs"].texts().filter_map(|text| text.parse().ok()).collect(),
            ports: ports.filter_map(|port| port.as_u64()?.try_into().ok()).collect(),
        }
    }

    /// After the write: frees what `old` held and `written` does not; or, if nothing was written, what the request took.
    pub async fn settle(self, call: &Call<'_>, old: Option<&Object>, written: Option<&Object>) {
        if !applies(call) {
            return;
        }
        let Some(written) = written else { return self.free(call.api).await };
        let (mut held, kept) = (old.map(|old| Self::of(&old.value())).unwrap_or_default(), Self::of(&written.value()));
        held.addresses.retain(|address| !kept.addresses.contains(address));
        held.ports.retain(|port| !kept.ports.contains(port));
        held.free(call.api).await;
    }

    async fn free(self, api: &Api) {
        api.node_ports.free(&self.ports);
        for address in self.addresses {
            addresses::free(api, address).await;
        }
    }
}

/// A dry run takes nothing, so it has nothing to free.
fn applies(call: &Call) -> bool {
    call.kind.resource.is("", "services") && !call.caller.dry_run
}

/// Fills in and takes whatever `object` needs and `old` did not hold. Other kinds need nothing.
pub async fn claim(call: &Call<'_>, object: &mut Value, old: Option<&Value>) -> Result<Claims, Status> {
    let mut taken = Claims::default();
    if !call.kind.resource.is("", "services") || !call.subresource.is_empty() {
        return Ok(taken);
    }
    let (spec, old_spec) = (&mut object["spec"], old.map_or(&Value::Null, |old| &old["spec"]));
    let held = old.map(Claims::of).unwrap_or_default();
    if call.api.store.backend.is_shared() && node_ports::are_needed(spec) {
        node_ports::read_anew(call.api).await?;
    }
    let outcome = match addresses::claim(call, spec, old_spec, &mut taken.addresses).await {
        Ok(()) => node_ports::claim(call, spec, old_spec, &held.ports, &mut taken.ports),
        refused => refused,
    };
    match outcome {
        Ok(()) => Ok(taken),
        Err(error) => {
            taken.settle(call, None, None).await;
            Err(error)
        }
    }
}

/// Frees what a deleted object held.
pub async fn release(call: &Call<'_>, deleted: &Object) {
    if applies(call) {
        Claims::of(&deleted.value()).free(call.api).await;
    }
}

/// Makes the records of addresses and ports agree with the stored Services, as a crash may have left them apart.
/// Node ports are kept so from then on.
pub async fn repair(api: &Arc<Api>) -> Result<(), Status> {
    let mut owners = Vec::new();
    for service in api.store.mirror.all("services", "") {
        let held = Claims::of(&service.value());
        api.node_ports.hold(&held.ports);
        owners.extend(held.addresses.into_iter().map(|address| (address, service.meta.key.clone())));
    }
    node_port_repair::start(api);
    addresses::repair(api, owners.into_iter().collect()).await
}

fn refusal(call: &Call, field: &str, value: &Value, why: impl std::fmt::Display) -> Status {
    let cause = Cause {
        reason: "FieldValueInvalid",
        field: field.to_owned(),
        message: format!("Invalid value: {value}: {why}"),
    };
    Status::invalid("", "Service", &call.key.name, &[cause])
}

/// The offsets of a range in the order to try them: from a random place in the upper part, then the lowest
/// `reserved`, which are left to those who ask for them by number for as long as possible.
fn search_order(size: u128, reserved: u128) -> impl Iterator<Item = u128> {
    let reserved = reserved.min(size);
    let start = if reserved < size { rand::random_range(reserved..size) } else { size };
    (start..size).chain(reserved..start).chain(0..reserved)
}
