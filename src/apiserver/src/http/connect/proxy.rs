//! The `proxy` subresource of pods, Services and nodes. The object is named `[SCHEME:]NAME[:PORT]`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::body::Body;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use coracle_api::json::Json;
use coracle_api::{Key, Status};
use coracle_client::NodeApi;
use coracle_host::session::Socket;
use coracle_streams::is_upgrade;
use coracle_streams::proxy::{self, Forward, Links, tls};
use rand::seq::SliceRandom;
use serde_json::{Value, json};

use super::{admit, node_named, node_of, read};
use crate::Api;
use crate::access::Attributes;
use crate::http::Exchange;
use crate::http::listener::Peer;
use crate::registry::Kind;
use crate::services::ready_endpoints;

struct Target<'a> {
    is_https: bool,
    name: &'a str,
    /// Empty if none is given.
    port: &'a str,
}

struct Backend {
    node: Arc<dyn NodeApi>,
    /// Absent for the kubelet's own API.
    address: Option<SocketAddr>,
}

pub(super) async fn serve(exchange: Exchange, kind: &Kind, body: Body) -> Result<Response, Status> {
    let (Exchange { api, head, route, user, .. }, resource) = (&exchange, &kind.resource);
    let target = Target::parse(&route.attributes.name)?;
    let uri = head.uri.clone();
    let (prefix, path) = split_path(uri.path(), if resource.namespaced { 7 } else { 5 });
    admit(&exchange, kind, json!({"path": path})).await?;
    let object = read(&exchange, kind, route.key().sibling(target.name)).await?;
    let backend = match resource.plural.as_str() {
        "pods" => target.in_pod(api, &object)?,
        "services" => target.in_service(api, &object)?,
        _ => target.on_node(api, &object)?,
    };
    if backend.address.is_none() && is_upgrade(&head.headers) {
        // A WebSocket opens with GET, yet those who may only read must not run commands through the kubelet.
        api.authorize(user, &Attributes { verb: "create".into(), ..route.attributes.clone() })?;
    }
    // Relative links work only below a path that ends in a slash.
    if path.is_empty() && matches!(head.method, Method::GET | Method::HEAD) && !is_upgrade(&head.headers) {
        let location = format!("{prefix}/{}", uri.query().map(|query| format!("?{query}")).unwrap_or_default());
        return Ok((StatusCode::MOVED_PERMANENTLY, [(header::LOCATION, location)]).into_response());
    }
    let links = Links {
        prefix: prefix.to_owned(),
        backend: backend.address.map(|address| address.to_string()).unwrap_or_default(),
        public_host: proxy::host_of(head).to_owned(),
    };
    let (socket, client) = (backend.dial(target.is_https).await?, head.extensions.get::<Peer>().map(|it| it.address));
    let mut forward = Forward::new(exchange.head, body, if path.is_empty() { "/" } else { path }, client)?;
    forward.request.headers_mut().insert("x-forwarded-uri", uri.path().try_into().map_err(Status::internal)?);
    links.rewrite(forward.send(socket).await?).await
}

/// Cuts after that many segments, and leaves the rest as it was sent.
fn split_path(path: &str, segments: usize) -> (&str, &str) {
    let leading = path.len() - path.trim_start_matches('/').len();
    path.split_at(path.match_indices('/').nth(leading + segments - 1).map_or(path.len(), |(place, _)| place))
}

/// Whoever may write an object's status must not reach the node's loopback or a cloud's metadata service by it.
fn allowed_address(text: &str) -> Result<IpAddr, Status> {
    let is_global = |address: &IpAddr| {
        let is_local = match address {
            IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        !(is_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
    };
    let address = text.parse().ok().map(|address: IpAddr| address.to_canonical());
    address.filter(is_global).ok_or_else(|| Status::bad_request("address not allowed"))
}

impl<'a> Target<'a> {
    fn parse(text: &'a str) -> Result<Self, Status> {
        match text.split(':').collect::<Vec<_>>()[..] {
            [name] => Some((false, name, "")),
            [name, port] | ["" | "http", name, port] => Some((false, name, port)),
            ["https", name, port] => Some((true, name, port)),
            _ => None,
        }
        .filter(|(_, name, _)| !name.is_empty())
        .map(|(is_https, name, port)| Self { is_https, name, port })
        .ok_or_else(|| Status::bad_request(format!("invalid proxy request {text:?}: write [http:|https:]NAME[:PORT]")))
    }

    fn port_number(&self) -> Result<Option<u16>, Status> {
        let refusal = |_| Status::bad_request(format!("the port {:?} must be a number up to 65535", self.port));
        Some(self.port).filter(|port| !port.is_empty()).map(|port| port.parse().map_err(refusal)).transpose()
    }

    fn in_pod(&self, api: &Api, pod: &Value) -> Result<Backend, Status> {
        let mut declared = pod["spec"]["containers"].items().iter().flat_map(|container| container["ports"].items());
        let first = declared.next().map(|port| port["containerPort"].int() as u16);
        let port = self.port_number()?.or(first).unwrap_or(if self.is_https { 443 } else { 80 });
        let address = allowed_address(pod["status"]["podIP"].text())?;
        Ok(Backend { node: node_of(api, pod)?, address: Some((address, port).into()) })
    }

    fn on_node(&self, api: &Api, node: &Value) -> Result<Backend, Status> {
        let (status, link) = (&node["status"], node_named(api, self.name)?);
        let kubelet_port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"].int();
        let Some(port) = self.port_number()?.filter(|port| i64::from(*port) != kubelet_port) else {
            return Ok(Backend { node: link, address: None });
        };
        let internal = status["addresses"].items().iter().find(|address| address["type"] == "InternalIP");
        let address = allowed_address(internal.map_or("", |address| address["address"].text()))?;
        Ok(Backend { node: link, address: Some((address, port).into()) })
    }

    /// One of the ready endpoints that are pods, at random.
    fn in_service(&self, api: &Api, service: &Value) -> Result<Backend, Status> {
        let port_name = match self.port.parse::<i64>() {
            Ok(number) => {
                let missing =
                    || Status::unavailable(format!("no service port {number} found for service {:?}", self.name));
                let port = service["spec"]["ports"].items().iter().find(|port| port["port"] == number);
                port.ok_or_else(missing)?["name"].text()
            }
            Err(_) => self.port,
        };
        let key = Key::new(service["metadata"]["namespace"].text(), self.name);
        let mut candidates = ready_endpoints(api, &key, port_name);
        candidates.shuffle(&mut rand::rng());
        let reach = |(endpoint, port): (Value, u16)| {
            let (reference, address) = (&endpoint["targetRef"], &endpoint["addresses"][0]);
            let key = Key::new(reference["namespace"].text(), reference["name"].text());
            let pod = api.store.mirror.get("pods", &key).filter(|_| reference["kind"] == "Pod")?.value();
            pod["status"]["podIPs"].items().iter().find(|own| own["ip"] == *address)?;
            let address = Some((allowed_address(address.text()).ok()?, port).into());
            Some(Backend { node: node_of(api, &pod).ok()?, address })
        };
        let none = || Status::unavailable(format!("no endpoints available for service {:?}", self.name));
        candidates.into_iter().find_map(reach).ok_or_else(none)
    }
}

impl Backend {
    async fn dial(&self, is_https: bool) -> Result<Socket, Status> {
        let Some(address) = self.address else { return self.node.dial_kubelet().await };
        let socket = self.node.dial(address).await.map_err(|why| proxy::unreachable(why.message))?;
        if is_https { tls::secure(socket, address.ip()).await } else { Ok(socket) }
    }
}
