//! A server that a user has named, by URL or by Service: a webhook or an aggregated API.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use axum::body::Body;
use axum::http::{Request, Response, StatusCode, Uri};
use bytes::Bytes;
use coracle_api::json::{self, Json};
use coracle_api::{Key, Status, User, names};
use coracle_host::resolver::resolve;
use coracle_host::tls::{Trust, client_config};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use rustls::ClientConfig;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::Api;
use crate::services::ready_endpoints;

const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_IDLE_CONNECTIONS: usize = 8;
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// The name in the certificate with which this server vouches for users.
const FRONT_PROXY: &str = "system:auth-proxy";
pub const JSON: &str = "application/json";

pub struct Remote {
    /// A `clientConfig`, or the spec of an APIService.
    config: Value,
    vouches: bool,
    tls: OnceLock<Result<Arc<ClientConfig>, String>>,
    idle: Mutex<Vec<(SocketAddr, Instant, SendRequest<Body>)>>,
}

/// A connection that can be used again once its answer is read.
type Idle = (SocketAddr, SendRequest<Body>);

/// Why a Service leads nowhere, with the reason that an APIService's condition gives for that.
#[derive(Debug)]
pub struct NoRoute(pub &'static str, pub String);

/// A request of this server's own.
pub struct Message<'a> {
    pub method: &'static str,
    /// With its query.
    pub path: &'a str,
    /// With its media type.
    pub body: Option<(&'static str, Bytes)>,
    /// Whom an aggregated server is told that it is from. It has every right, as in this process.
    pub user: &'a str,
}

impl<'a> Message<'a> {
    pub fn get(path: &'a str) -> Self {
        Self { method: "GET", path, body: None, user: "system:kube-aggregator" }
    }
}

impl Remote {
    pub fn webhook(config: &Value) -> Self {
        Self { config: config.clone(), vouches: false, tls: OnceLock::new(), idle: Mutex::default() }
    }

    pub fn api_service(spec: &Value) -> Self {
        Self { vouches: true, ..Self::webhook(spec) }
    }

    fn url(&self) -> anyhow::Result<Uri> {
        let service = &self.config["service"];
        let (name, namespace) = (service["name"].text(), service["namespace"].text());
        let of_service = || format!("https://{name}.{namespace}.svc:{}{}", service["port"], service["path"].text());
        Ok(self.config["url"].as_str().map_or_else(of_service, str::to_owned).parse()?)
    }

    /// The hosts and ports behind the Service. Going there directly does not depend on the Service proxy.
    pub fn backends(&self, api: &Api) -> Result<Vec<(String, u16)>, NoRoute> {
        let (mirror, reference) = (&api.store.mirror, &self.config["service"]);
        let (name, namespace, port) = (reference["name"].text(), reference["namespace"].text(), &reference["port"]);
        let missing = || NoRoute("ServiceNotFound", format!("service {name:?} not found in {namespace:?}"));
        let service = mirror.get("services", &Key::new(namespace, name)).ok_or_else(missing)?.value();
        if let Some(host) =
            service["spec"]["externalName"].as_str().filter(|_| service["spec"]["type"] == "ExternalName")
        {
            return Ok(vec![(host.into(), port.int() as u16)]);
        }
        let is_it = |own: &&Value| own["port"] == *port && own["protocol"] == "TCP";
        let deaf = || {
            NoRoute("ServicePortError", format!("service {name:?} in {namespace:?} is not listening on port {port}"))
        };
        let port_name = service["spec"]["ports"].items().iter().find(is_it).ok_or_else(deaf)?["name"].text();
        let ready = ready_endpoints(api, &Key::new(namespace, name), port_name);
        let address = |(endpoint, port): &(Value, u16)| Some((endpoint["addresses"][0].as_str()?.to_owned(), *port));
        let found: Vec<_> = ready.iter().filter_map(address).collect();
        if found.is_empty() {
            Err(NoRoute("MissingEndpoints", format!("no endpoints available for service {name:?}")))
        } else {
            Ok(found)
        }
    }

    async fn address(&self, api: &Api, url: &Uri) -> anyhow::Result<SocketAddr> {
        let (host, port) = match self.config.get("service") {
            Some(_) => {
                self.backends(api).map_err(|why| anyhow!(why.1))?.choose(&mut rand::rng()).cloned().unwrap_or_default()
            }
            None => (host_of(url).to_owned(), url.port_u16().unwrap_or(443)),
        };
        Ok(SocketAddr::new(resolve(&host).await?, port))
    }

    fn tls(&self, api: &Api) -> anyhow::Result<ClientConfig> {
        let bundle = self.config["caBundle"].as_str().and_then(coracle_api::codec::decode_base64);
        let trust = match &bundle {
            _ if self.config["insecureSkipTLSVerify"].flag() => Trust::Anyone,
            Some(bundle) => Trust::Only(bundle),
            None => Trust::Authorities(None),
        };
        let own =
            self.vouches.then(|| api.authorities.front_proxy.issue_client(FRONT_PROXY, FRONT_PROXY)).transpose()?;
        client_config(trust, own.as_ref().map(|own| (own.certificate_pem.as_bytes(), own.key_pem.as_bytes())))
    }

    async fn dial(&self, api: &Api, url: &Uri, address: SocketAddr) -> anyhow::Result<TlsStream<TcpStream>> {
        let config = self.tls.get_or_init(|| self.tls(api).map(Arc::new).map_err(|why| format!("caBundle: {why:#}")));
        let connector = TlsConnector::from(config.clone().map_err(anyhow::Error::msg)?);
        let socket =
            crate::host_loopback::connect(address).await.with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        connector.connect(host_of(url).to_owned().try_into()?, socket).await.context("the TLS handshake failed")
    }

    /// A connection of the caller's own.
    pub async fn connect(&self, api: &Api) -> anyhow::Result<TlsStream<TcpStream>> {
        let url = self.url()?;
        self.dial(api, &url, self.address(api, &url).await?).await
    }

    fn reuse(&self, address: SocketAddr) -> Option<SendRequest<Body>> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, since, sender)| since.elapsed() < IDLE_LIMIT && !sender.is_closed());
        let index = idle.iter().position(|(own, _, sender)| *own == address && sender.is_ready())?;
        Some(idle.swap_remove(index).2)
    }

    fn request(&self, url: &Uri, message: &Message) -> Result<Request<Body>, axum::http::Error> {
        let (media_type, body) = message.body.clone().unwrap_or((JSON, Bytes::new()));
        let mut request = Request::builder()
            .method(message.method)
            .uri(message.path)
            .header("host", url.authority().map_or("", |authority| authority.as_str()))
            .header("content-type", media_type)
            .header("accept", JSON);
        if self.vouches {
            request = request.header("x-remote-user", message.user).header("x-remote-group", User::MASTERS);
        }
        request.body(body.into())
    }

    /// Returns once the head of the answer has come.
    async fn begin(&self, api: &Api, message: &Message<'_>) -> anyhow::Result<(Idle, Response<Body>)> {
        let url = self.url()?;
        let address = self.address(api, &url).await?;
        // The server may have closed an idle connection just now, which is no reason to fail.
        if let Some(mut sender) = self.reuse(address)
            && let Ok(response) = sender.send_request(self.request(&url, message)?).await
        {
            return Ok(((address, sender), response.map(Body::new)));
        }
        let (mut sender, connection) = http1::handshake(TokioIo::new(self.dial(api, &url, address).await?)).await?;
        tokio::spawn(connection);
        let response = sender.send_request(self.request(&url, message)?).await?;
        Ok(((address, sender), response.map(Body::new)))
    }

    /// The body of a GET that may go on for long.
    pub async fn stream(&self, api: &Api, path: &str) -> anyhow::Result<Body> {
        let (_, response) = self.begin(api, &Message::get(path)).await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(response.into_body())
    }

    async fn exchange(&self, api: &Api, message: &Message<'_>) -> anyhow::Result<(StatusCode, Bytes)> {
        let ((address, sender), response) = self.begin(api, message).await?;
        let (head, body) = response.into_parts();
        let body = axum::body::to_bytes(body, MAX_ANSWER_BYTES).await?;
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push((address, Instant::now(), sender));
        }
        Ok((head.status, body))
    }

    /// A refusal keeps its code, and the reason and details that the server gave.
    pub async fn send(&self, api: &Api, message: &Message<'_>, limit: Duration) -> Result<Value, Status> {
        let failure = |why: &dyn std::fmt::Display| {
            let authority =
                self.url().ok().and_then(|url| url.authority().map(ToString::to_string)).unwrap_or_default();
            let (initial, rest) = message.method.split_at(1);
            format!("{initial}{} \"https://{authority}{}\": {why:#}", rest.to_lowercase(), message.path)
        };
        let outcome = tokio::time::timeout(limit, self.exchange(api, message)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("context deadline exceeded")));
        let (code, body) = outcome.map_err(|why| Status::unavailable(failure(&why)))?;
        let answer = serde_json::from_slice::<Value>(&body);
        if code.is_success() {
            return answer.map_err(|why| Status::unavailable(failure(&format_args!("its answer is not JSON: {why}"))));
        }
        let (answer, start) = (answer.unwrap_or_default(), String::from_utf8_lossy(&body[..body.len().min(512)]));
        let message = failure(&format_args!("it answered {code}: {}", start.trim()));
        Err(Status {
            details: answer["details"].clone().into(),
            ..Status::new(code.into(), answer["reason"].text(), message)
        })
    }

    /// Sends a review, given as its group, the versions that the webhook knows and its kind. Returns the response.
    pub async fn review(
        &self,
        api: &Api,
        (group, versions, kind): (&str, &Value, &str),
        mut request: Value,
        limit: Duration,
    ) -> Result<Value, String> {
        let version = versions.texts().find(|version| matches!(*version, "v1" | "v1beta1")).unwrap_or("v1");
        let (api_version, uid) = (format!("{group}/{version}"), names::new_uid());
        request.put("uid", uid.as_str().into());
        let mut review = json!({"apiVersion": api_version, "kind": kind});
        review.put("request", request);
        let path = format!("{}?timeout={}s", self.url().map_err(|why| why.to_string())?.path(), limit.as_secs());
        let message =
            Message { method: "POST", body: Some((JSON, json::to_bytes(&review).into())), ..Message::get(&path) };
        let mut answer = self.send(api, &message, limit).await.map_err(|why| why.message)?;
        let response = answer.remove("response").filter(Value::is_object).ok_or("its answer has no response")?;
        let check = || {
            ensure!(
                answer["apiVersion"] == api_version && answer["kind"] == kind,
                "expected a response of {api_version}, Kind={kind}"
            );
            ensure!(response["uid"] == uid, "expected response.uid={uid:?}, got {}", response["uid"]);
            Ok(())
        };
        // The beta reviews never had to say what they answer.
        if version == "v1" {
            check().map_err(|why| why.to_string())?;
        }
        Ok(response)
    }
}

fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}
