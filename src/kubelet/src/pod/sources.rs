//! What a pod's variables and volumes draw their values from: objects in its namespace, and the downward API.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::bail;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{ConfigMap, Pod, ResourceFieldSelector, Secret};
use coracle_api::{Key, Quantity, Typed, View, pod};
use coracle_client::{Request, Verb};

use super::containers;
use crate::{Kubelet, machine, qos};

pub struct Sources<'a> {
    pub kubelet: &'a Kubelet,
    pub pod: &'a View<Pod>,
    /// The version of it whose resources count.
    pub granted: &'a Pod,
    pub addresses: Vec<IpAddr>,
}

impl Sources<'_> {
    pub fn key(&self, name: &str) -> Key {
        self.pod.meta().key.sibling(name)
    }

    pub async fn get<K: Typed>(&self, name: &str, optional: Option<bool>) -> anyhow::Result<Option<View<K>>> {
        match self.kubelet.client.call(Request::new(K::resource(), &self.key(name), Verb::Get)).await {
            Err(error) if error.is_not_found() && optional == Some(true) => Ok(None),
            Err(error) if error.is_not_found() => bail!("{} {name:?} not found", K::resource().kind.to_lowercase()),
            found => Ok(View::of(&found?)),
        }
    }

    pub async fn config_map(
        &self,
        name: &str,
        optional: Option<bool>,
        with_binary: bool,
    ) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
        let Some(map) = self.get::<ConfigMap>(name, optional).await? else { return Ok(BTreeMap::new()) };
        let binary = map
            .binary_data
            .or_empty()
            .iter()
            .filter(|_| with_binary)
            .map(|(key, value)| (key.clone(), value.0.clone()));
        Ok(map
            .data
            .or_empty()
            .iter()
            .map(|(key, value)| (key.clone(), value.clone().into_bytes()))
            .chain(binary)
            .collect())
    }

    pub async fn secret(&self, name: &str, optional: Option<bool>) -> anyhow::Result<BTreeMap<String, Vec<u8>>> {
        let secret = self.get::<Secret>(name, optional).await?;
        Ok(secret
            .iter()
            .flat_map(|secret| secret.data.or_empty())
            .map(|(key, value)| (key.clone(), value.0.clone()))
            .collect())
    }

    pub fn field(&self, path: &str) -> anyhow::Result<String> {
        let (metadata, spec) = (&self.pod.metadata, self.pod.spec.or_empty());
        let (field, key) = path
            .strip_suffix("']")
            .and_then(|path| path.split_once("['"))
            .map_or((path, None), |(field, key)| (field, Some(key)));
        let of_map = |map: &Option<BTreeMap<String, String>>| match key {
            Some(key) => map.or_empty().get(key).cloned().unwrap_or_default(),
            None => map
                .or_empty()
                .iter()
                .map(|(key, value)| format!("{key}={}", serde_json::Value::from(value.as_str())))
                .collect::<Vec<_>>()
                .join("\n"),
        };
        let listed = |all: &[IpAddr], most| Vec::from_iter(all.iter().take(most).map(ToString::to_string)).join(",");
        Ok(match field {
            "metadata.name" => metadata.name.or_empty().into(),
            "metadata.namespace" => metadata.namespace.or_empty().into(),
            "metadata.uid" => metadata.uid.or_empty().into(),
            "metadata.labels" => of_map(&metadata.labels),
            "metadata.annotations" => of_map(&metadata.annotations),
            "spec.nodeName" => spec.node_name.or_empty().into(),
            "spec.serviceAccountName" => spec.service_account_name.or_empty().into(),
            "status.hostIP" => listed(&self.kubelet.config.addresses(), 1),
            "status.hostIPs" => listed(&self.kubelet.config.addresses(), 2),
            "status.podIP" => listed(&self.addresses, 1),
            "status.podIPs" => listed(&self.addresses, 2),
            _ => bail!("unsupported fieldPath: {path}"),
        })
    }

    /// With no limit set, a container may use all that the node has.
    pub fn resource(&self, selector: &ResourceFieldSelector, own_container: &str) -> anyhow::Result<String> {
        let name = selector.container_name.as_deref().unwrap_or(own_container);
        let is_known = name == own_container || containers::planned(self.pod).any(|container| container.name == name);
        anyhow::ensure!(is_known, "the pod has no container {name:?}");
        let resources = containers::resources(self.granted, name);
        let amount = match selector.resource.split_once('.') {
            Some(("requests", resource)) => pod::amounts(&resources.requests).remove(resource).unwrap_or_default(),
            Some(("limits", resource)) => {
                let of_node = || {
                    machine::allocatable(&self.kubelet.config)
                        .remove(resource)
                        .filter(|_| !resource.starts_with("hugepages-"))
                };
                qos::limit_amounts(self.granted, resources).remove(resource).or_else(of_node).unwrap_or_default()
            }
            _ => bail!("unsupported container resource: {}", selector.resource),
        };
        let divisor = selector
            .divisor
            .as_ref()
            .and_then(|text| text.0.parse::<Quantity>().ok())
            .filter(|divisor| divisor.millis() > 0);
        Ok(amount
            .millis()
            .unsigned_abs()
            .div_ceil(divisor.map_or(1000, |divisor| divisor.millis().unsigned_abs()))
            .to_string())
    }
}
