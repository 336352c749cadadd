//! A reverse proxy for one request, over a connection that the caller has made. It passes upgrades through.

mod html;
mod links;
pub mod tls;

use std::net::IpAddr;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, header};
use axum::response::Response;
use coracle_api::Status;
use coracle_host::session::Socket;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
pub use links::Links;

pub use crate::connection::is_upgrade;
use crate::connection::{IDLE_LIMIT, listed, reserve};

const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub fn unreachable(why: impl std::fmt::Display) -> Status {
    Status::unavailable(format!("error trying to reach service: {why}"))
}

/// The host that the client asked for.
pub fn host_of(head: &Parts) -> &str {
    let in_header = || head.headers.get(header::HOST)?.to_str().ok();
    head.uri.authority().map(|authority| authority.as_str()).or_else(in_header).unwrap_or_default()
}

/// A request on its way to a backend.
pub struct Forward {
    /// Holds none of the client's credentials. What is added here is sent whatever the client's `Connection` names.
    pub request: Request<Body>,
    upgrade: Option<OnUpgrade>,
}

impl Forward {
    /// `path` replaces that of the request. The query stays.
    pub fn new(mut head: Parts, body: Body, path: &str, client: Option<IpAddr>) -> Result<Self, Status> {
        let invalid = |why: &dyn std::fmt::Display| Status::bad_request(format!("cannot pass the request on: {why}"));
        let target = head.uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
        let host = HeaderValue::try_from(host_of(&head)).map_err(|why| invalid(&why))?;
        let upgrade = head.extensions.remove::<OnUpgrade>().filter(|_| is_upgrade(&head.headers));
        let mut headers = head.headers;
        remove_hop_by_hop(&mut headers, upgrade.is_some());
        let is_for_us = |name: &&HeaderName| {
            matches!(name.as_str(), "authorization" | "expect") || name.as_str().starts_with("impersonate-")
        };
        for name in headers.keys().filter(is_for_us).cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
        headers.insert(header::HOST, host);
        // HTTP/2 may split cookies, which HTTP/1.1 wants on one line.
        join(&mut headers, "cookie", "; ");
        if let Some(address) = client.and_then(|address| HeaderValue::try_from(address.to_string()).ok()) {
            headers.append("x-forwarded-for", address);
            join(&mut headers, "x-forwarded-for", ", ");
        }
        let mut request = Request::builder().method(head.method).uri(target).body(body).map_err(|why| invalid(&why))?;
        *request.headers_mut() = headers;
        Ok(Self { request, upgrade })
    }

    /// Speaks HTTP/1.1 on `backend`. Returns once the head of the response has come.
    pub async fn send(self, backend: Socket) -> Result<Response, Status> {
        let upgrade = self.upgrade.map(|upgrade| reserve().map(|permit| (upgrade, permit))).transpose()?;
        let mut builder = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) =
            builder.title_case_headers(true).handshake(TokioIo::new(backend)).await.map_err(unreachable)?;
        tokio::spawn(connection.with_upgrades());
        let answer = tokio::time::timeout(IDLE_LIMIT, sender.send_request(self.request)).await;
        let mut answer = answer.map_err(unreachable)?.map_err(unreachable)?;
        let switches = answer.status() == StatusCode::SWITCHING_PROTOCOLS;
        if switches {
            let (client, permit) = upgrade.ok_or_else(|| unreachable("it switched protocols unasked"))?;
            let backend = hyper::upgrade::on(&mut answer);
            tokio::spawn(async move {
                let (client, backend) = tokio::try_join!(client, backend).ok()?;
                let _permit = permit;
                tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(backend)).await.ok()
            });
        }
        let (head, body) = answer.into_parts();
        let mut response = Response::new(if switches { Body::empty() } else { Body::new(body) });
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
        remove_hop_by_hop(response.headers_mut(), switches);
        Ok(response)
    }
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let upgrade = headers.get(header::UPGRADE).cloned().filter(|_| keep_upgrade);
    for name in listed(headers, "connection").chain(HOP_BY_HOP).map(str::to_owned).collect::<Vec<_>>() {
        headers.remove(name);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

pub fn join(headers: &mut HeaderMap, name: &'static str, separator: &str) {
    let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
    if values.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&values.join(separator.as_bytes()))
    {
        headers.insert(name, joined);
    }
}
