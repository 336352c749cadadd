//! A container's environment variables, and the values that the downward API offers.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::bail;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{ConfigMap, Container, EnvVarSource, Pod, ResourceFieldSelector, Secret, Service};
use coracle_api::{Key, Quantity, Typed, View, pod};
use coracle_client::{Request, Verb};

use super::containers;
use crate::{Kubelet, machine, qos};

/// Bounds what references to references can expand to. Linux allows one variable no more.
const MAX_EXPANDED: usize = 128 << 10;

/// What values are drawn from.
pub struct Sources<'a> {
    pub kubelet: &'a Kubelet,
    pub pod: &'a View<Pod>,
    /// The version of it whose resources count.
    pub granted: &'a Pod,
    pub addresses: Vec<IpAddr>,
}

/// Replaces `$(NAME)`. `$$` is a dollar sign, and a reference to an unknown name stays as it is.
pub fn expand(text: &str, variables: &[(String, String)]) -> anyhow::Result<String> {
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        out += before;
        rest = if let Some((name, after)) = after.strip_prefix('(').and_then(|inner| inner.split_once(')')) {
            match variables.iter().rfind(|(own, _)| own == name) {
                Some((_, value)) if out.len() + value.len() > MAX_EXPANDED => {
                    bail!("$({name}) expands to more than {MAX_EXPANDED} bytes")
                }
                Some((_, value)) => out += value,
                None => out += &format!("$({name})"),
            }
            after
        } else {
            out.push('$');
            after.strip_prefix('$').unwrap_or(after)
        };
    }
    Ok(out + rest)
}

impl Sources<'_> {
    /// Later entries override earlier ones.
    pub async fn environment(&self, container: &Container) -> anyhow::Result<Vec<(String, String)>> {
        let mut variables = self.service_links().await;
        for source in container.env_from.or_empty() {
            let entries = match (&source.config_map_ref, &source.secret_ref) {
                (Some(map), _) => self.config_map(&map.name, map.optional, false).await?,
                (_, Some(secret)) => self.secret(&secret.name, secret.optional).await?,
                _ => BTreeMap::new(),
            };
            let prefixed = |(key, value): (String, Vec<u8>)| {
                (format!("{}{key}", source.prefix.or_empty()), String::from_utf8_lossy(&value).into())
            };
            variables.extend(entries.into_iter().map(prefixed));
        }
        for variable in container.env.or_empty() {
            let value = match &variable.value_from {
                Some(source) => self.value_from(source, container).await?,
                None => Some(expand(variable.value.or_empty(), &variables)?),
            };
            variables.extend(value.map(|value| (variable.name.clone(), value)));
        }
        Ok(variables)
    }

    async fn value_from(&self, source: &EnvVarSource, container: &Container) -> anyhow::Result<Option<String>> {
        let (mut entries, name, key, optional) = match source {
            EnvVarSource { field_ref: Some(field), .. } => return self.field(&field.field_path).map(Some),
            EnvVarSource { resource_field_ref: Some(field), .. } => {
                return self.resource(field, &container.name).map(Some);
            }
            EnvVarSource { config_map_key_ref: Some(it), .. } => {
                (self.config_map(&it.name, it.optional, false).await?, &it.name, &it.key, it.optional)
            }
            EnvVarSource { secret_key_ref: Some(it), .. } => {
                (self.secret(&it.name, it.optional).await?, &it.name, &it.key, it.optional)
            }
            _ => return Ok(None),
        };
        match entries.remove(key) {
            None if optional != Some(true) => bail!("couldn't find key {key} in {}", self.key(name)),
            value => Ok(value.map(|value| String::from_utf8_lossy(&value).into())),
        }
    }

    fn key(&self, name: &str) -> Key {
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

    /// The variables that Docker's links had. The API's own Service is always among them.
    async fn service_links(&self) -> Vec<(String, String)> {
        let cache = self.kubelet.caches.of(Service::resource());
        if self.kubelet.config.has_api || !crate::static_pods::is_static(self.pod) {
            cache.synced().await;
        }
        let mut services = Vec::from_iter(cache.get(&Key::new("default", "kubernetes")));
        if self.pod.spec.or_empty().enable_service_links != Some(false) {
            services.extend(cache.list(&self.pod.meta().key.namespace));
        }
        let shout = |name: &str| name.to_uppercase().replace('-', "_");
        let mut variables = Vec::new();
        for service in services.iter().filter_map(View::<Service>::of) {
            let Ok(address) = service.spec.or_empty().cluster_ip.or_empty().parse::<IpAddr>() else { continue };
            let mut set = |suffix: &str, value: String| {
                variables.push((format!("{}_{suffix}", shout(&service.meta().key.name)), value))
            };
            set("SERVICE_HOST", address.to_string());
            for (index, port) in service.spec.or_empty().ports.or_empty().iter().enumerate() {
                let (number, protocol) = (port.port.to_string(), port.protocol.or_empty());
                let url =
                    format!("{}://{}", protocol.to_lowercase(), std::net::SocketAddr::new(address, port.port as u16));
                if index == 0 {
                    set("SERVICE_PORT", number.clone());
                    set("PORT", url.clone());
                }
                port.name.iter().for_each(|name| set(&format!("SERVICE_PORT_{}", shout(name)), number.clone()));
                for (suffix, value) in [
                    ("", url),
                    ("_PROTO", protocol.to_lowercase()),
                    ("_PORT", number.clone()),
                    ("_ADDR", address.to_string()),
                ] {
                    set(&format!("PORT_{number}_{protocol}{suffix}"), value);
                }
            }
        }
        variables
    }
}
