//! A container's environment variables.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::bail;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, EnvVarSource, Service};
use coracle_api::{Key, Typed, View};

use super::sources::Sources;

/// Bounds what references to references can expand to. Linux allows one variable no more.
const MAX_EXPANDED: usize = 128 << 10;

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
