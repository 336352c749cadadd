//! From Ingresses, Services and Secrets to what a request is matched against.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::types::core::v1::{Secret, Service};
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Key, Object, Typed, View};
use coracle_client::Snapshot;
use rustls::sign::CertifiedKey;
use serde_json::Value;

const ANNOTATION_PREFIX: &str = "traefik.ingress.kubernetes.io/";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    Http,
    /// HTTP/2 without TLS.
    H2c,
    Https,
}

#[derive(Debug)]
pub struct Backend {
    pub scheme: Scheme,
    pub endpoints: Vec<SocketAddr>,
}

struct Route {
    path: String,
    is_exact: bool,
    /// Whether it answers over plain HTTP, and over TLS.
    ports: [bool; 2],
    backend: Arc<Backend>,
}

/// The maps are by host: a name, a wildcard, or for routes the empty name that matches all.
#[derive(Default)]
pub struct Routes {
    by_host: HashMap<String, Vec<Route>>,
    fallbacks: Vec<Route>,
    certificates: HashMap<String, Arc<CertifiedKey>>,
}

/// The keys that may stand for `host`, the most specific first. A wildcard covers one label.
fn spellings(host: &str) -> impl Iterator<Item = String> {
    let host = host.trim_end_matches('.').to_lowercase();
    let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
    [host].into_iter().chain(wildcard).chain([String::new()])
}

impl Route {
    fn matches(&self, path: &str) -> bool {
        if self.is_exact {
            return path == self.path;
        }
        path.strip_prefix(self.path.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl Routes {
    pub fn backend(&self, host: &str, path: &str, is_tls: bool) -> Option<Arc<Backend>> {
        let mut routes = spellings(host).filter_map(|key| self.by_host.get(&key)).flatten().chain(&self.fallbacks);
        routes.find(|route| route.ports[usize::from(is_tls)] && route.matches(path)).map(|it| it.backend.clone())
    }

    pub fn certificate(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        spellings(host).find_map(|key| self.certificates.get(&key).cloned())
    }

    /// Where two Ingresses claim the same, the one added first wins. Returns what is wrong with this one.
    pub fn add(&mut self, ingress: &Object, snapshot: &Snapshot) -> Vec<String> {
        let (object, key, mut problems) = (ingress.value(), &ingress.meta.key, Vec::new());
        let ports = match ports(&object["metadata"]["annotations"]) {
            Ok(ports) => ports,
            Err(why) => return vec![why],
        };
        let mut route = |path: &Value, target: &Value| {
            let unusable = |why| {
                problems.push(why);
                Backend { scheme: Scheme::Http, endpoints: Vec::new() }
            };
            let backend = Arc::new(backend(key, target, snapshot).unwrap_or_else(unusable));
            Route { path: path["path"].text().into(), is_exact: path["pathType"] == "Exact", ports, backend }
        };
        self.fallbacks.extend(object["spec"].get("defaultBackend").map(|target| route(&Value::Null, target)));
        for rule in object["spec"]["rules"].items() {
            let routes = self.by_host.entry(rule["host"].text().into()).or_default();
            routes.extend(rule["http"]["paths"].items().iter().map(|path| route(path, &path["backend"])));
            routes.sort_by_key(|route| (std::cmp::Reverse(route.path.trim_end_matches('/').len()), !route.is_exact));
        }
        for tls in object["spec"]["tls"].items().iter().filter(|tls| tls.get("secretName").is_some()) {
            let of_rules = object["spec"]["rules"].items().iter().map(|rule| rule["host"].text());
            let hosts: Vec<_> =
                if tls.get("hosts").is_some() { tls["hosts"].texts().collect() } else { of_rules.collect() };
            match certificate(&key.sibling(tls["secretName"].text()), snapshot) {
                Ok(found) => {
                    hosts.into_iter().for_each(|host| _ = self.certificates.entry(host.into()).or_insert(found.clone()))
                }
                Err(why) => problems
                    .push(format!("the Secret {} {why}; the node's own certificate is served", tls["secretName"])),
            }
        }
        problems
    }
}

/// An annotation of Traefik's may be what guards the backend, so an Ingress with one that is unknown is not served.
fn ports(annotations: &Value) -> Result<[bool; 2], String> {
    let mut ports = [true; 2];
    for (name, value) in annotations.entries() {
        match (name.strip_prefix(ANNOTATION_PREFIX), value.text()) {
            (None, _) | (Some("router.tls"), "false") => {}
            (Some("router.tls"), "true") => ports[0] = false,
            (Some("router.entrypoints"), listed)
                if listed.split(',').all(|name| ["web", "websecure"].contains(&name.trim())) =>
            {
                ports = [(0, "web"), (1, "websecure")]
                    .map(|(index, own)| ports[index] && listed.split(',').any(|name| name.trim() == own));
            }
            _ => {
                return Err(format!(
                    "it is not served, since {name} needs Traefik itself; remove that, or start with --disable=traefik and install Traefik"
                ));
            }
        }
    }
    Ok(ports)
}

fn certificate(key: &Key, snapshot: &Snapshot) -> Result<Arc<CertifiedKey>, String> {
    let secret = snapshot.get::<Secret>(key).ok_or("does not exist")?;
    let part = |name: &str| secret.data.or_empty().get(name).map(|bytes| &bytes.0[..]).ok_or(format!("has no {name}"));
    super::tls::certified(part("tls.crt")?, part("tls.key")?).map_err(|error| format!("is unusable: {error:#}"))
}

fn backend(ingress: &Key, target: &Value, snapshot: &Snapshot) -> Result<Backend, String> {
    let name = target["service"]["name"].as_str().ok_or("only a Service can be a backend")?;
    let service =
        snapshot.get::<Service>(&ingress.sibling(name)).ok_or(format!("the Service {name:?} does not exist"))?;
    let (spec, wanted) = (service.spec.or_empty(), &target["service"]["port"]);
    if spec.type_.or_empty() == "ExternalName" {
        return Err(format!(
            "the Service {name:?} is an ExternalName, which could lead anywhere; give it an EndpointSlice instead"
        ));
    }
    let mut ports = spec.ports.or_empty().iter().filter(|port| port.protocol.or_empty() == "TCP");
    let port = ports.find(|port| wanted["number"] == port.port || wanted["name"] == port.name.or_empty());
    let port = port.ok_or(format!("the Service {name:?} has no TCP port {wanted}"))?;
    let annotated = service.metadata.annotations.or_empty().get(&format!("{ANNOTATION_PREFIX}service.serversscheme"));
    let scheme = match annotated.or(port.app_protocol.as_ref()).map(String::as_str) {
        Some("h2c" | "kubernetes.io/h2c" | "grpc") => Scheme::H2c,
        Some("https" | "kubernetes.io/wss") => Scheme::Https,
        None if port.port == 443 || port.name.or_empty().starts_with("https") => Scheme::Https,
        _ => Scheme::Http,
    };
    let all = snapshot.cache(EndpointSlice::resource()).list(&ingress.namespace);
    let own =
        all.iter().filter(|slice| slice.meta.labels.get("kubernetes.io/service-name").is_some_and(|own| own == name));
    let family = spec.ip_families.or_empty().first().map_or("IPv4", String::as_str);
    let slices: Vec<_> =
        own.filter_map(View::<EndpointSlice>::of).filter(|slice| slice.address_type == family).collect();
    Ok(Backend { scheme, endpoints: coracle_network::proxy::usable_endpoints(&slices, port) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_specific_host_and_the_longest_path_win() {
        let paths = [
            ("a.test", "/", "Prefix"),
            ("a.test", "/api/", "Prefix"),
            ("a.test", "/api", "Exact"),
            ("*.test", "/w", "Prefix"),
            ("", "/any", "Prefix"),
        ];
        let rule = |(host, path, kind)| json!({"host": host, "http": {"paths": [{"path": path, "pathType": kind, "backend": {}}]}});
        let mut routes = Routes::default();
        routes.add(
            &Object::from_value(&json!({"metadata": {"name": "i"}, "spec": {"rules": paths.map(rule)}})),
            &Snapshot::from_objects(&[]),
        );
        let chosen = |(host, path)| {
            let found = routes.backend(host, path, false)?;
            routes
                .by_host
                .values()
                .flatten()
                .find(|route| Arc::ptr_eq(&route.backend, &found))
                .map(|route| &*route.path)
        };
        let requests = [
            ("A.test", "/api"),
            ("a.test", "/api/v1"),
            ("a.test", "/apiary"),
            ("b.test", "/w/x"),
            ("c.b.test", "/w"),
            ("b.test", "/any"),
        ];
        assert_eq!(requests.map(chosen), [Some("/api"), Some("/api/"), Some("/"), Some("/w"), None, Some("/any")]);
    }
}
