//! What probes and hooks do: run a command, fetch a URL, open a connection or wait.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use coracle_api::IntOrString;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, HTTPGetAction, LifecycleHandler, Probe};
use coracle_host::resolver;
use coracle_runtime::Runtime;

pub const USER_AGENT: &str = "kube-probe/1.34";
const MAX_QUOTED_BYTES: usize = 512;

/// A running container.
#[derive(Clone)]
pub struct Target {
    pub runtime: Arc<dyn Runtime>,
    pub sandbox: String,
    pub id: String,
    pub container: Container,
    pub address: IpAddr,
}

impl Target {
    pub async fn perform(&self, action: &LifecycleHandler) -> anyhow::Result<()> {
        match action {
            LifecycleHandler { exec: Some(exec), .. } => self.run(exec.command.or_empty().to_vec()).await,
            LifecycleHandler { http_get: Some(request), .. } => self.fetch(request).await.map(drop),
            LifecycleHandler { tcp_socket: Some(socket), .. } => {
                let host = match &socket.host {
                    Some(host) => resolver::resolve(host).await?,
                    None => self.address,
                };
                let address = SocketAddr::new(host, self.port(&socket.port)?);
                tokio::net::TcpStream::connect(address).await.map(drop).with_context(|| format!("dial tcp {address}"))
            }
            LifecycleHandler { sleep: Some(sleep), .. } => {
                tokio::time::sleep(Duration::from_secs(sleep.seconds.clamp(0, u32::MAX.into()) as u64)).await;
                Ok(())
            }
            _ => bail!("it names no action"),
        }
    }

    async fn run(&self, words: Vec<String>) -> anyhow::Result<()> {
        let (code, printed) = self.runtime.run(&self.sandbox, &self.id, words).await?;
        ensure!(code == 0, "the command exited with {code}: {}", String::from_utf8_lossy(&printed).trim());
        Ok(())
    }

    /// A success may come with a warning.
    pub async fn probe(&self, probe: &Probe) -> anyhow::Result<Option<String>> {
        let Probe { exec, http_get, tcp_socket, grpc, .. } = probe.clone();
        match (http_get, grpc) {
            (Some(request), _) => return self.fetch(&request).await,
            (_, Some(call)) => {
                super::grpc::check(SocketAddr::new(self.address, call.port.try_into()?), call.service.or_empty())
                    .await?
            }
            _ => self.perform(&LifecycleHandler { exec, tcp_socket, ..LifecycleHandler::default() }).await?,
        }
        Ok(None)
    }

    fn port(&self, port: &IntOrString) -> anyhow::Result<u16> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let named = self.container.ports.or_empty().iter().find(|port| port.name.as_ref() == Some(name));
                named.with_context(|| format!("the container has no port named {name:?}"))?.container_port
            }
        };
        Ok(number.try_into()?)
    }

    /// Returns a warning if the answer is a redirect that was not followed.
    async fn fetch(&self, action: &HTTPGetAction) -> anyhow::Result<Option<String>> {
        static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(client);
        let (scheme, path) = (action.scheme.or_empty().to_lowercase(), action.path.or_empty());
        let own = SocketAddr::new(self.address, self.port(&action.port)?);
        let mut url = reqwest::Url::parse(&format!("{scheme}://{own}/{}", path.strip_prefix('/').unwrap_or(path)))?;
        if let Some(host) = &action.host {
            let set = host.parse().map_or(Err(()), |address| url.set_ip_host(address));
            set.or_else(|()| url.set_host(Some(host)))
                .with_context(|| format!("the host {host:?} is not a name or an address"))?;
        }
        let mut request = CLIENT.as_ref().map_err(|error| anyhow!("{error}"))?.get(url);
        for header in action.http_headers.or_empty() {
            request = request.header(&header.name, &header.value);
        }
        let mut response = request.send().await?;
        let code = response.status().as_u16();
        ensure!((200..400).contains(&code), "HTTP probe failed with statuscode: {code}");
        if code < 300 {
            return Ok(None);
        }
        let mut body = Vec::new();
        while body.len() < MAX_QUOTED_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk.iter().take(MAX_QUOTED_BYTES - body.len()));
        }
        Ok(Some(format!("Probe terminated redirects, Response body: {}", String::from_utf8_lossy(&body))))
    }
}

/// Pods have no certificate that could be checked, and a redirect is followed only on the same host.
fn client() -> reqwest::Result<reqwest::Client> {
    let redirects = reqwest::redirect::Policy::custom(|attempt| match attempt.previous() {
        earlier if earlier.len() >= 10 => attempt.error("stopped after 10 redirects"),
        [first, ..] if first.host() == attempt.url().host() => attempt.follow(),
        _ => attempt.stop(),
    });
    let builder = reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .dns_resolver(resolver::ForHttp)
        .redirect(redirects)
        .no_proxy();
    builder.danger_accept_invalid_certs(true).pool_max_idle_per_host(0).build()
}
