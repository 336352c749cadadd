//! Tells load balancers whether to send traffic here: for the node as a whole, and for each Service with a local policy.
//! The metrics are served in the same way.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::Key;
use coracle_api::time::{self, Timestamp};
use hyper::Response;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::metrics::Metrics;

/// The proxy is unhealthy once a change has waited this long.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct State {
    pub last_updated: Timestamp,
    /// When the oldest change came that is not in the rules.
    pub waiting_since: Option<Instant>,
    /// The node is about to leave the cluster.
    pub is_leaving: bool,
    pub metrics: Metrics,
    local_endpoints: HashMap<Key, usize>,
}

#[derive(Default)]
pub struct Health {
    pub state: Arc<Mutex<State>>,
    /// Each set has one task, which ends when the set is dropped.
    listeners: HashMap<Key, (u16, JoinSet<()>)>,
}

/// By the request's path.
type Answer = Arc<dyn Fn(&str) -> Option<Response<String>> + Send + Sync>;
/// A socket on IPv6's takes IPv4 too.
const EVERYWHERE: [IpAddr; 2] = [IpAddr::V6(Ipv6Addr::UNSPECIFIED), IpAddr::V4(Ipv4Addr::UNSPECIFIED)];

impl State {
    fn is_healthy(&self) -> bool {
        self.waiting_since.is_none_or(|since| since.elapsed() < PATIENCE)
    }
}

impl Health {
    pub async fn serve_node(&mut self, port: u16) -> std::io::Result<()> {
        let state = self.state.clone();
        let answer = move |path: &str| {
            let state = state.lock();
            let (is_eligible, counts) = match path {
                "/healthz" => (Some(!state.is_leaving), &state.metrics.healthz),
                "/livez" => (None, &state.metrics.livez),
                _ => return None,
            };
            let times = [state.last_updated, time::now()].map(time::format_micro);
            let mut body = json!({"lastUpdated": times[0], "currentTime": times[1], "healthy": state.is_healthy()});
            is_eligible.inspect(|it| body["nodeEligible"] = (*it).into());
            let response = verdict(state.is_healthy() && is_eligible != Some(false), body);
            counts.get_or_create(&[("code", response.status().as_u16())]).inc();
            Some(response)
        };
        self.listen(Key::cluster("health"), &EVERYWHERE, port, Arc::new(answer)).await
    }

    pub async fn serve_metrics(&mut self, port: u16) -> std::io::Result<()> {
        let state = self.state.clone();
        let answer = move |path: &str| {
            let (kind, text) = match path {
                "/metrics" => {
                    ("application/openmetrics-text; version=1.0.0; charset=utf-8", state.lock().metrics.text())
                }
                "/proxyMode" => ("text/plain", "nftables".into()),
                _ => return None,
            };
            Response::builder().header("content-type", kind).body(text).ok()
        };
        self.listen(Key::cluster("metrics"), &[Ipv4Addr::LOCALHOST.into()], port, Arc::new(answer)).await
    }

    /// `check` is the Service's port, if it has one, and its number of ready endpoints here.
    pub async fn serve_service(&mut self, service: &Key, check: Option<(u16, usize)>) -> std::io::Result<()> {
        let Some((port, count)) = check else {
            self.state.lock().local_endpoints.remove(service);
            if let Some((_, mut task)) = self.listeners.remove(service) {
                // Another Service may want the port next.
                task.shutdown().await;
            }
            return Ok(());
        };
        self.state.lock().local_endpoints.insert(service.clone(), count);
        let (state, key) = (self.state.clone(), service.clone());
        let answer = move |_: &str| {
            let state = state.lock();
            let (count, name) =
                (*state.local_endpoints.get(&key)?, json!({"namespace": *key.namespace, "name": *key.name}));
            Some(verdict(
                count > 0 && state.is_healthy(),
                json!({"service": name, "localEndpoints": count, "serviceProxyHealthy": state.is_healthy()}),
            ))
        };
        self.listen(service.clone(), &EVERYWHERE, port, Arc::new(answer)).await
    }

    /// On the first of `addresses` that the kernel knows.
    async fn listen(&mut self, key: Key, addresses: &[IpAddr], port: u16, answer: Answer) -> std::io::Result<()> {
        if self.listeners.get(&key).is_some_and(|(own, _)| *own == port) {
            return Ok(());
        }
        let candidates = Vec::from_iter(addresses.iter().map(|address| std::net::SocketAddr::new(*address, port)));
        let listener = TcpListener::bind(&candidates[..]).await;
        let mut task = JoinSet::new();
        task.spawn(serve(listener?, answer));
        self.listeners.insert(key, (port, task));
        Ok(())
    }
}

async fn serve(listener: TcpListener, answer: Answer) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let answer = answer.clone();
        let service = hyper::service::service_fn(move |request| {
            let not_found = || Response::builder().status(404).body(String::new()).unwrap_or_default();
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path()).unwrap_or_else(not_found)))
        });
        let connection = hyper::server::conn::http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (tokio::time::timeout(CONNECTION_LIMIT, connection).await.ok(), permit) });
    }
}

fn verdict(is_well: bool, body: Value) -> Response<String> {
    let code = if is_well { 200 } else { 503 };
    let mut response = Response::builder().status(code).header("content-type", "application/json");
    if let Some(count) = body["localEndpoints"].as_u64() {
        response = response.header("x-load-balancing-endpoint-weight", count);
    }
    response.body(body.to_string()).unwrap_or_default()
}
