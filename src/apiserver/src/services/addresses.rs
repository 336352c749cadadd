//! Cluster addresses come from ServiceCIDR objects. Creating an IPAddress object is what takes one.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Key, Resource, Status};
use coracle_client::{DeleteOptions, Request, Verb};
use futures::FutureExt;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{families, refusal, search_order};
use crate::Api;
use crate::pipeline::{Call, Caller};

const RECORDS: &str = "ipaddresses.networking.k8s.io";
const MANAGED_BY: (&str, &str) = ("ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io");

fn records() -> &'static Arc<Resource> {
    Resource::named("networking.k8s.io/v1", "ipaddresses")
}

fn family_of(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "IPv4" } else { "IPv6" }
}

/// The address `offset` places after the start of `range`.
pub fn nth_address(range: IpNet, offset: u128) -> IpAddr {
    match range.network() {
        IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits().wrapping_add(offset as u32)).into(),
        IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits().wrapping_add(offset)).into(),
    }
}

/// How many addresses follow the network's own, less the broadcast address of IPv4.
fn usable(range: IpNet) -> u128 {
    let size = 1_u128 << (range.max_prefix_len() - range.prefix_len()).min(64);
    size.saturating_sub(if range.addr().is_ipv4() { 2 } else { 1 })
}

/// The ranges of one family that are not being deleted.
fn ranges(api: &Api, family: &str) -> Vec<IpNet> {
    let objects = api.store.mirror.all("servicecidrs.networking.k8s.io", "").into_iter();
    let parsed = |spec: Value| spec["cidrs"].texts().filter_map(|text| text.parse::<IpNet>().ok()).collect::<Vec<_>>();
    let all =
        objects.filter(|object| object.meta.deleted.is_none()).flat_map(|object| parsed(object.value()["spec"].take()));
    all.filter(|range| family_of(range.addr()) == family).collect()
}

pub(super) async fn claim(
    call: &Call<'_>,
    spec: &mut Value,
    old: &Value,
    taken: &mut Vec<IpAddr>,
) -> Result<(), Status> {
    if spec["type"] == "ExternalName" {
        return Ok(());
    }
    let configured: Vec<_> = call.api.config.service_ranges.iter().map(|range| family_of(range.addr())).collect();
    families::settle(spec, old, &configured)
        .map_err(|causes| Status::invalid("", "Service", &call.key.name, &causes))?;
    if spec["clusterIP"] == "None" {
        return Ok(());
    }
    // Validation refuses an address that was changed.
    for index in old["clusterIPs"].items().len()..spec["ipFamilies"].items().len() {
        let address = match spec["clusterIPs"][index].as_str().map(str::parse) {
            Some(Ok(address)) => take_named(call, address, &spec["clusterIPs"]).await?,
            Some(Err(_)) => {
                let field = format!("spec.clusterIPs[{index}]");
                return Err(refusal(call, &field, &spec["clusterIPs"][index], "must not have leading 0s"));
            }
            None => {
                let address = take_any(call, spec["ipFamilies"][index].text()).await?;
                spec.or_set("clusterIP", address.to_string());
                spec.push("clusterIPs", address.to_string());
                address
            }
        };
        taken.push(address);
    }
    Ok(())
}

async fn take_named(call: &Call<'_>, address: IpAddr, shown: &Value) -> Result<IpAddr, Status> {
    let offers = |range: &IpNet| {
        range.contains(&address) && address != range.network() && (address.is_ipv6() || address != range.broadcast())
    };
    let why = if !ranges(call.api, family_of(address)).iter().any(offers) {
        "the provided network does not match the current range"
    } else if !try_take(call.api, address, &call.key, call.caller.dry_run).await? {
        "provided IP is already allocated"
    } else {
        return Ok(address);
    };
    Err(refusal(call, "spec.clusterIPs", shown, format!("failed to allocate IP {address}: {why}")))
}

async fn take_any(call: &Call<'_>, family: &str) -> Result<IpAddr, Status> {
    for range in ranges(call.api, family) {
        for offset in search_order(usable(range), ((usable(range) + 2) / 16).clamp(16, 256)) {
            let address = nth_address(range, offset + 1);
            if try_take(call.api, address, &call.key, call.caller.dry_run).await? {
                return Ok(address);
            }
        }
    }
    Err(Status::internal("failed to allocate a serviceIP: range is full"))
}

/// False if the address is taken.
async fn try_take(api: &Api, address: IpAddr, service: &Key, dry_run: bool) -> Result<bool, Status> {
    let is_free = api.store.mirror.get(RECORDS, &Key::cluster(&address.to_string())).is_none();
    if dry_run || !is_free {
        return Ok(is_free);
    }
    let record = json!({
        "metadata": {"name": address, "labels": {"ipaddress.kubernetes.io/ip-family": family_of(address), MANAGED_BY.0: MANAGED_BY.1}},
        "spec": {"parentRef": {"resource": "services", "namespace": *service.namespace, "name": *service.name}},
    });
    match call_as_server(api, Request::create(records(), record)).await {
        Err(error) if error.is_conflict() => Ok(false),
        other => other.map(|()| true),
    }
}

pub(super) async fn free(api: &Api, address: IpAddr) {
    let request = Request::new(records(), &Key::cluster(&address.to_string()), Verb::Delete(DeleteOptions::default()));
    if let Some(error) = call_as_server(api, request).await.err().filter(|error| !error.is_not_found()) {
        tracing::warn!("the Service address {address} stays taken for now: {error}");
    }
}

/// Boxed, since the pipeline calls itself here.
fn call_as_server(api: &Api, request: Request) -> futures::future::BoxFuture<'_, Result<(), Status>> {
    async move { api.call(&Caller::server(), request).await.map(drop) }.boxed()
}

pub(super) async fn repair(api: &Api, owners: HashMap<IpAddr, Key>) -> Result<(), Status> {
    for record in api.store.mirror.all(RECORDS, "") {
        let is_ours = record.meta.labels.get(MANAGED_BY.0).is_some_and(|manager| manager == MANAGED_BY.1);
        if let Some(address) =
            record.meta.key.name.parse().ok().filter(|address| is_ours && !owners.contains_key(address))
        {
            free(api, address).await;
        }
    }
    for (address, service) in owners {
        try_take(api, address, &service, false).await?;
    }
    Ok(())
}
