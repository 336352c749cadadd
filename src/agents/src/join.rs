//! Admits an agent: checks its token or password, registers its Node, and issues its certificates.

use std::net::IpAddr;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use coracle_api::json::Json;
use coracle_api::{Key, Object, Resource, Status, names};
use coracle_client::Request;
use coracle_pki::Role;
use coracle_remote::protocol::{Admission, Application, Cluster};
use serde_json::json;

use crate::Agents;
use crate::names::clash;

/// Bootstrap tokens admit agents only if they have this group.
pub const BOOTSTRAP_GROUP: &str = "system:bootstrappers:coracle:default-node-token";
const MAX_APPLICATION: usize = 64 << 10;
const READ_LIMIT: Duration = Duration::from_secs(10);
const RANGE_LIMIT: Duration = Duration::from_secs(10);
/// After a server's start, nodes that run have this long to show that they do, before a rebooted one may have the name.
const RETURN_TIME: Duration = Duration::from_secs(10);
/// Slows down guessing.
const REFUSAL_DELAY: Duration = Duration::from_millis(500);

async fn read(body: Body) -> Result<Application, Status> {
    let bytes =
        tokio::time::timeout(READ_LIMIT, axum::body::to_bytes(body, MAX_APPLICATION)).await.ok().and_then(Result::ok);
    let bytes = bytes.ok_or_else(|| Status::bad_request("send at most 64 KiB, within ten seconds"))?;
    let application: Application =
        serde_json::from_slice(&bytes).map_err(|why| Status::bad_request(why.to_string()))?;
    match names::dns_subdomain(&application.name) {
        Some(why) => Err(Status::bad_request(format!("the node's name is invalid: {why}"))),
        None if application.password.len() < 32 => {
            Err(Status::bad_request("the node's password is damaged; remove agent/password"))
        }
        None => Ok(application),
    }
}

impl Agents {
    pub(crate) async fn join(&self, body: Body) -> Result<Response, Status> {
        let application = read(body).await?;
        let (name, standing) = (&application.name, self.standing(&application.name).await?);
        let is_known = standing.is_held_with(&application.password);
        if !is_known && !self.is_good_token(&application.token).await {
            tracing::warn!("a machine tried to join as {name} with a wrong token");
            tokio::time::sleep(REFUSAL_DELAY).await;
            let why = "the token is wrong or has expired; use server/node-token from the server's data folder, or `coracle token create`";
            return Err(Status::new(401, "Unauthorized", why));
        }
        self.check_no_rival(name, &application.instance).await?;
        if !is_known && !standing.is_free() {
            return Err(clash(format!(
                "the node {name:?} belongs to another installation. If this machine replaces it, run `kubectl delete node {name}` and start the agent again; if not, choose another --node-name"
            )));
        }
        let last_boot =
            standing.node.as_ref().map(|node| node.value()["status"]["nodeInfo"]["bootID"].text().to_owned());
        if last_boot.is_some_and(|last| !last.is_empty() && last != application.boot_id)
            && self.started.elapsed() < RETURN_TIME
        {
            tokio::time::sleep_until(self.started + RETURN_TIME).await;
            self.check_no_rival(name, &application.instance).await?;
        }
        let node = self.register(&application, standing).await?;
        let admission = self.admission(&application, self.pod_ranges(&node).await?).map_err(Status::bad_request)?;
        Ok(serde_json::to_string(&admission).map_err(Status::internal)?.into_response())
    }

    async fn is_good_token(&self, token: &str) -> bool {
        if self.config.tokens.borrow().contains(&coracle_pki::sha256(token.as_bytes())) {
            return true;
        }
        // Only those that look like a bootstrap token, so that no other authenticator hears of this secret.
        let review = json!({"metadata": {}, "spec": {"token": token}});
        let request = Request::create(Resource::named("authentication.k8s.io/v1", "tokenreviews"), review);
        token.len() == 23
            && self
                .client
                .call(request)
                .await
                .is_ok_and(|it| it.value()["status"]["user"]["groups"].texts().any(|it| it == BOOTSTRAP_GROUP))
    }

    /// Waits for the controller that hands them out.
    async fn pod_ranges(&self, node: &Object) -> Result<Vec<String>, Status> {
        let mirror = &self.api.store().mirror;
        let mut changes = mirror.watch(&"nodes".into(), mirror.revision());
        let wait = async {
            loop {
                let spec =
                    mirror.get("nodes", &node.meta.key).map(|node| node.value()["spec"].take()).unwrap_or_default();
                if !spec["podCIDRs"].items().is_empty() {
                    return Some(spec["podCIDRs"].texts().map(String::from).collect());
                }
                changes.next().await.ok()?;
            }
        };
        let none =
            || Status::unavailable("the node has no pod range yet; `kubectl describe node` says if they are used up");
        tokio::time::timeout(RANGE_LIMIT, wait).await.ok().flatten().ok_or_else(none)
    }

    /// Clients trust the server's authority, so a node must never get a certificate by which it could pass for a server.
    fn hosts_of(&self, application: &Application) -> Vec<String> {
        let mut reserved = (self.config.api_hosts)();
        let slice = self.api.store().mirror.get("endpointslices.discovery.k8s.io", &Key::new("default", "kubernetes"));
        let endpoints = slice.map(|slice| slice.value()["endpoints"].take()).unwrap_or_default();
        reserved.extend(endpoints.items().iter().flat_map(|endpoint| endpoint["addresses"].texts()).map(String::from));
        let addresses = application.addresses.iter().map(IpAddr::to_canonical).filter(|address| !address.is_loopback());
        let name = Some(application.name.clone()).filter(|name| name.parse::<IpAddr>().is_err());
        let all = name.into_iter().chain(addresses.take(32).map(|address| address.to_string()));
        all.filter(|host| !reserved.iter().any(|own| own.eq_ignore_ascii_case(host))).collect()
    }

    fn admission(&self, application: &Application, pod_ranges: Vec<String>) -> Result<Admission, String> {
        let (authorities, user) = (self.api.authorities(), format!("system:node:{}", application.name));
        let key = BASE64_STANDARD.decode(&application.public_key).unwrap_or_default();
        let unusable = |why| format!("the node's key is unusable: {why}");
        let hosts = self.hosts_of(application);
        Ok(Admission {
            client_certificate: authorities
                .client
                .certify(&user, Role::Client("system:nodes"), &key)
                .map_err(unusable)?,
            serving_certificate: authorities.server.certify(&user, Role::Server(&hosts), &key).map_err(unusable)?,
            advertised: format!("https://{}", *self.config.advertised.borrow()),
            cluster: Cluster {
                server_authority: authorities.server.certificate_pem.clone(),
                client_authority: authorities.client.certificate_pem.clone(),
                options: self.config.options.clone(),
                pod_ranges,
            },
        })
    }
}
