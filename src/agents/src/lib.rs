//! What a server offers to agents beside the Kubernetes API. `coracle_remote::protocol` has the messages.

mod join;
mod names;
mod views;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use coracle_api::{Status, User};
use coracle_apiserver::{Api, Door};
use coracle_client::Client;
use coracle_remote::protocol;
use coracle_remote::tunnel::{Link, Tunnel};
use hyper_util::rt::TokioIo;
pub use join::BOOTSTRAP_GROUP;
use tokio::sync::watch;
use tokio::time::Instant;

pub struct Config {
    /// The digests of the secrets that admit new nodes.
    pub tokens: watch::Receiver<Vec<[u8; 32]>>,
    /// That all nodes share, by the name of their flag.
    pub options: BTreeMap<String, Vec<String>>,
    pub advertised: watch::Receiver<SocketAddr>,
    /// The names and addresses of the API, for which no node gets a certificate.
    pub api_hosts: Box<dyn Fn() -> Vec<String> + Send + Sync>,
}

pub struct Agents {
    config: Config,
    api: Arc<Api>,
    client: Arc<dyn Client>,
    started: Instant,
    links: watch::Sender<HashMap<String, Arc<Link>>>,
}

fn node_name(user: Option<&User>) -> Result<&str, Status> {
    let user = user.ok_or_else(Status::unauthorized)?;
    let name = user.name.strip_prefix("system:node:").filter(|_| user.in_group("system:nodes"));
    name.ok_or_else(|| Status::new(403, "Forbidden", "this path is for nodes"))
}

impl Agents {
    pub fn start(config: Config, api: &Arc<Api>) -> Arc<Self> {
        let client = api.client(User::new("system:apiserver", &[User::MASTERS]), "coracle");
        let own = Arc::new(Self {
            config,
            api: api.clone(),
            client,
            started: Instant::now(),
            links: watch::Sender::default(),
        });
        api.open_door(own.clone());
        own
    }

    /// The nodes that have a tunnel to this server, by name.
    pub fn connected(&self) -> BTreeMap<String, Arc<Link>> {
        let links = self.links.borrow();
        links.iter().filter(|(_, link)| link.is_connected()).map(|(name, link)| (name.clone(), link.clone())).collect()
    }

    /// Waits until some node has opened a tunnel.
    pub async fn first_arrival(&self) {
        self.links.subscribe().wait_for(|links| !links.is_empty()).await.ok();
    }

    async fn check_no_rival(&self, name: &str, instance: &str) -> Result<(), Status> {
        let link = self.links.borrow().get(name).cloned();
        match link {
            Some(link) if link.has_rival_of(instance).await => Err(names::clash(format!(
                "another machine is the node {name:?} and is running. If this one is its clone, give it another host name or --node-name, and remove agent/password from its data folder"
            ))),
            _ => Ok(()),
        }
    }

    async fn open_tunnel(&self, name: &str, mut head: Parts) -> Result<Response, Status> {
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
        let [asked, instance, password] = ["upgrade", protocol::INSTANCE_HEADER, protocol::PASSWORD_HEADER].map(header);
        let upgrade =
            head.extensions.remove::<hyper::upgrade::OnUpgrade>().filter(|_| asked == protocol::TUNNEL_PROTOCOL);
        let upgrade = upgrade
            .ok_or_else(|| Status::bad_request(format!("ask for an upgrade to {}", protocol::TUNNEL_PROTOCOL)))?;
        self.check_holder(name, &password).await?;
        self.check_no_rival(name, &instance).await?;
        let mut link = Arc::new(Link::new(name));
        self.links.send_modify(|all| link = all.entry(name.into()).or_insert(link.clone()).clone());
        self.api.connect_node(name, link.clone());
        tokio::spawn(async move {
            link.add(Tunnel::over(Box::new(TokioIo::new(upgrade.await?)), instance).await?);
            anyhow::Ok(())
        });
        let headers = [("connection", "upgrade"), ("upgrade", protocol::TUNNEL_PROTOCOL)];
        Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
    }
}

#[async_trait::async_trait]
impl Door for Agents {
    fn leads_to(&self, path: &str) -> bool {
        path == protocol::AUTHORITY || path.starts_with(protocol::PREFIX)
    }

    async fn answer(&self, user: Option<&User>, head: Parts, body: Body) -> Result<Response, Status> {
        let (uri, store) = (head.uri.clone(), self.api.store());
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let mut values = query.map(|(_, value)| value.into_owned());
        match (&head.method, uri.path()) {
            (&Method::GET, protocol::AUTHORITY) => {
                Ok(self.api.authorities().server.certificate_pem.clone().into_response())
            }
            (&Method::POST, protocol::JOIN) => self.join(body).await,
            (&Method::GET, protocol::TUNNEL) => self.open_tunnel(node_name(user)?, head).await,
            (&Method::GET, protocol::LAST_CHANGES) => {
                views::last_changes(store, node_name(user).map(|_| values.collect())?).await
            }
            (&Method::GET, path) => {
                let name = path.strip_prefix(protocol::VIEW).filter(|name| protocol::VIEWS.contains(name));
                views::serve(store, node_name(user).and(name.ok_or_else(Status::no_such_path))?, values.next()).await
            }
            _ => Err(Status::method_not_allowed()),
        }
    }
}
