//! A server that a user has named, by URL or by Service: a webhook or an aggregated API.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use axum::body::Body;
use axum::http::{Request, Uri};
use coracle_api::json::{self, Json};
use coracle_api::{Key, names};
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

const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_IDLE_CONNECTIONS: usize = 8;
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// The name in the certificate with which this server vouches for users.
const FRONT_PROXY: &str = "system:auth-proxy";

pub struct Remote {
    /// A `clientConfig`, or the spec of an APIService.
    config: Value,
    vouches: bool,
    tls: OnceLock<Result<Arc<ClientConfig>, String>>,
    idle: Mutex<Vec<(SocketAddr, Instant, SendRequest<Body>)>>,
}

/// Why a Service leads nowhere, with the reason that an APIService's condition gives for that.
#[derive(Debug)]
pub struct NoRoute(pub &'static str, pub String);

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
        let mut found = Vec::new();
        for slice in mirror.all("endpointslices.discovery.k8s.io", namespace) {
            if slice.meta.labels.get("kubernetes.io/service-name").is_some_and(|owner| owner == name) {
                let slice = slice.value();
                let target = slice["ports"].items().iter().find(|own| own["name"].text() == port_name);
                let ready =
                    slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
                found
                    .extend(ready.filter_map(|it| {
                        Some((it["addresses"][0].as_str()?.to_owned(), target?["port"].int() as u16))
                    }));
            }
        }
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

    async fn exchange(&self, api: &Api, path: &str, body: Option<bytes::Bytes>) -> anyhow::Result<Value> {
        let url = self.url()?;
        let address = self.address(api, &url).await?;
        let request = || {
            let mut request = Request::builder()
                .method(if body.is_some() { "POST" } else { "GET" })
                .uri(path)
                .header("host", url.authority().map_or("", |authority| authority.as_str()))
                .header("content-type", "application/json")
                .header("accept", "application/json");
            if self.vouches {
                request = request
                    .header("x-remote-user", "system:kube-aggregator")
                    .header("x-remote-group", coracle_api::User::MASTERS);
            }
            request.body(body.clone().map_or(Body::empty(), Body::from))
        };
        let mut answered = None;
        // The server may have closed an idle connection just now, which is no reason to fail.
        if let Some(mut sender) = self.reuse(address) {
            answered = sender.send_request(request()?).await.ok().map(|response| (sender, response));
        }
        let (sender, response) = match answered {
            Some(answered) => answered,
            None => {
                let (mut sender, connection) =
                    http1::handshake(TokioIo::new(self.dial(api, &url, address).await?)).await?;
                tokio::spawn(connection);
                let response = sender.send_request(request()?).await?;
                (sender, response)
            }
        };
        let (head, body) = response.into_parts();
        let body = axum::body::to_bytes(Body::new(body), MAX_ANSWER_BYTES).await?;
        if let mut idle = self.idle.lock()
            && idle.len() < MAX_IDLE_CONNECTIONS
        {
            idle.push((address, Instant::now(), sender));
        }
        if !head.status.is_success() {
            bail!("it answered {}: {}", head.status, String::from_utf8_lossy(&body[..body.len().min(512)]).trim());
        }
        serde_json::from_slice(&body).context("its answer is not JSON")
    }

    /// A POST if there is a body, and otherwise a GET.
    pub async fn call(&self, api: &Api, path: &str, body: Option<&Value>, limit: Duration) -> Result<Value, String> {
        let outcome =
            tokio::time::timeout(limit, self.exchange(api, path, body.map(|body| json::to_bytes(body).into()))).await;
        let authority = self.url().ok().and_then(|url| url.authority().map(ToString::to_string)).unwrap_or_default();
        let method = if body.is_some() { "Post" } else { "Get" };
        outcome
            .unwrap_or_else(|_| Err(anyhow!("context deadline exceeded")))
            .map_err(|why| format!("{method} \"https://{authority}{path}\": {why:#}"))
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
        let mut answer = self.call(api, &path, Some(&review), limit).await?;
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
