//! Passes one request on to its backend.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::Body;
use coracle_streams::proxy::{host_of, is_upgrade, join, remove_hop_by_hop};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::backends::{self, Pool, Shared};
use super::routes::{Backend, Routes, Scheme};

/// For the head of a backend's answer. A gRPC stream may send none for as long as it likes.
const ANSWER_LIMIT: Duration = Duration::from_secs(300);
const MAX_TRIES: usize = 3;

pub struct Forwarder {
    routes: watch::Receiver<Routes>,
    /// For HTTP/1.1, and for HTTP/2.
    pools: [Pool; 2],
    turn: AtomicUsize,
}

/// A client's connection.
#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    pub is_tls: bool,
    /// Its place among the connections, which it keeps after an upgrade.
    pub permit: Arc<OwnedSemaphorePermit>,
}

fn refusal(code: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body::from(format!("{code}\n")));
    *response.status_mut() = code;
    response
}

/// A backend might resolve them, and so serve a path that another rule was meant to decide on.
fn has_dot_segments(path: &str) -> bool {
    path.to_lowercase().replace("%2e", ".").replace("%2f", "/").split('/').any(|segment| segment == "..")
}

/// Whatever the client says of where it is, only we know.
fn describe_client(headers: &mut HeaderMap, host: &str, peer: &Peer) {
    let claimed: Vec<_> = headers
        .keys()
        .filter(|name| name.as_str().starts_with("x-forwarded-") || *name == "forwarded")
        .cloned()
        .collect();
    claimed.iter().for_each(|name| _ = headers.remove(name));
    let (address, (scheme, port)) =
        (peer.address.to_string(), if peer.is_tls { ("https", "443") } else { ("http", "80") });
    let facts = [
        ("host", host),
        ("x-forwarded-host", host),
        ("x-forwarded-for", &address),
        ("x-real-ip", &address),
        ("x-forwarded-proto", scheme),
        ("x-forwarded-port", port),
    ];
    for (name, value) in facts {
        HeaderValue::from_str(value).map(|value| headers.insert(name, value)).ok();
    }
}

impl Forwarder {
    pub fn new(routes: watch::Receiver<Routes>) -> anyhow::Result<Self> {
        Ok(Self { routes, pools: [backends::pool(false)?, backends::pool(true)?], turn: AtomicUsize::new(0) })
    }

    pub async fn answer(&self, mut request: Request<Incoming>, peer: Peer) -> Response<Body> {
        let upgrade = is_upgrade(request.headers()).then(|| hyper::upgrade::on(&mut request));
        let (mut head, body) = request.into_parts();
        let authority = host_of(&head).parse::<Authority>().ok().filter(|_| !has_dot_segments(head.uri.path()));
        let Some(authority) = authority.filter(|_| head.uri.path().starts_with('/')) else {
            return refusal(StatusCode::BAD_REQUEST);
        };
        let Some(backend) = self.routes.borrow().backend(authority.host(), head.uri.path(), peer.is_tls) else {
            return refusal(StatusCode::NOT_FOUND);
        };
        let content_type = head.headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let is_grpc = head.version == Version::HTTP_2
            && content_type.starts_with(b"application/grpc")
            && !content_type.starts_with(b"application/grpc-web");
        let is_http2 = is_grpc || (backend.scheme == Scheme::H2c && upgrade.is_none());
        // An upgrade to HTTP/2 would carry later requests past the rules.
        let upgrade = upgrade.filter(|_| {
            head.headers
                .get(header::UPGRADE)
                .is_some_and(|to| !to.as_bytes().to_ascii_lowercase().windows(3).any(|it| it == b"h2c"))
        });
        remove_hop_by_hop(&mut head.headers, upgrade.is_some());
        join(&mut head.headers, "cookie", "; ");
        describe_client(&mut head.headers, authority.as_str(), &peer);
        if is_http2 {
            // HTTP/2 names the endpoint in the host's place, and some servers refuse a second name.
            head.headers.remove(header::HOST);
            head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        let limit = if is_grpc { Duration::MAX } else { ANSWER_LIMIT };
        let mut answer =
            match tokio::time::timeout(limit, self.send(&head, Shared::new(body), &backend, is_http2)).await {
                Ok(Ok(answer)) => answer,
                Ok(Err(code)) => return refusal(code),
                Err(_) => return refusal(StatusCode::GATEWAY_TIMEOUT),
            };
        let switches = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
        if switches {
            let Some(client) = upgrade else { return refusal(StatusCode::BAD_GATEWAY) };
            let backend = hyper::upgrade::on(&mut answer);
            tokio::spawn(async move {
                let ((client, backend), _permit) = (tokio::try_join!(client, backend).ok()?, peer.permit);
                tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(backend)).await.ok()
            });
        }
        remove_hop_by_hop(answer.headers_mut(), switches);
        *answer.version_mut() = head.version;
        answer.map(Body::new)
    }

    /// Tries another endpoint where the first cannot have acted on the request, or where acting twice does no harm.
    async fn send(
        &self,
        head: &Parts,
        body: Shared,
        backend: &Backend,
        is_http2: bool,
    ) -> Result<Response<Incoming>, StatusCode> {
        let first = self
            .turn
            .fetch_add(1, Ordering::Relaxed)
            .checked_rem(backend.endpoints.len())
            .ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
        let scheme = if backend.scheme == Scheme::Https { "https" } else { "http" };
        for endpoint in backend.endpoints.iter().cycle().skip(first).take(MAX_TRIES) {
            let target = format!("{scheme}://{endpoint}{}", head.uri.path_and_query().map_or("/", |it| it.as_str()));
            let mut request = Request::builder()
                .method(&head.method)
                .uri(target)
                .body(body.clone())
                .or(Err(StatusCode::BAD_REQUEST))?;
            request.headers_mut().clone_from(&head.headers);
            match self.pools[usize::from(is_http2)].request(request).await {
                Ok(answer) => return Ok(answer),
                Err(error) if !body.is_touched() && (error.is_connect() || head.method.is_safe()) => {}
                Err(_) => break,
            }
        }
        Err(StatusCode::BAD_GATEWAY)
    }
}
