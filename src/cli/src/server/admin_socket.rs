//! The running server's side of the commands that look after it.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use coracle_agents::Agents;
use coracle_api::User;
use coracle_api::time::Timestamp;
use coracle_apiserver::Api;
use coracle_client::Client;
use coracle_host::tasks::Tasks;
use coracle_kubelet::Kubelet;
use coracle_store::Etcd;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::Options;
use super::certificates::Certificates;
use super::joining::Tokens;
use super::leading::Leadership;
use super::snapshots::Snapshots;
use crate::admin::{self, Request};
use crate::status::Report;

/// A server's parts.
pub struct Running {
    pub options: Arc<Options>,
    pub started: Timestamp,
    pub api: Arc<Api>,
    pub certificates: Arc<Certificates>,
    pub snapshots: Arc<Snapshots>,
    /// Among several servers. It is the same after a restart, and differs between clones.
    pub name: String,
    pub etcd: Option<Etcd>,
    pub leadership: Leadership,
    /// The addresses of the live servers, while this one leads several.
    pub live_servers: watch::Sender<Vec<IpAddr>>,
    pub tokens: Tokens,
    pub agents: Arc<Agents>,
    pub kubelet: OnceLock<Arc<Kubelet>>,
    pub tasks: Tasks,
}

impl Running {
    pub fn serve_commands(self: &Arc<Self>) -> anyhow::Result<()> {
        let own = self.clone();
        admin::serve(&self.options.server_folder(), &self.tasks, move |request| own.clone().answer(request))
    }

    /// With every right.
    pub fn client(&self) -> Arc<dyn Client> {
        self.api.client(User::new("system:apiserver", &[User::MASTERS]), "coracle")
    }

    async fn answer(self: Arc<Self>, request: Request) -> anyhow::Result<Value> {
        Ok(match request {
            Request::Status => self.encryption(),
            Request::RotateKeys => self.api.store().backend.rotate_key().await.map(|()| self.encryption())?,
            Request::Report => serde_json::to_value(Report::of(&self))?,
            Request::RotateCertificates(leaves) => json!(self.certificates.renew(&leaves)?),
            Request::SaveSnapshot { name, folder } => serde_json::to_value(self.snapshots.save(name, folder).await?)?,
            Request::Token(command) => crate::token::answer(&self, command).await?.into(),
            Request::StopPods => match self.kubelet.get() {
                Some(kubelet) => json!(kubelet.stop_pods().await?),
                None if self.options.disable_agent => Value::Null,
                None => anyhow::bail!("the node is still starting; try again"),
            },
        })
    }

    fn encryption(&self) -> Value {
        match self.api.store().backend.encryption_key() {
            Some(id) => format!(
                "Encryption Status: Enabled\nCurrent Rotation Stage: reencrypt_finished\nActive Key: {id} (AES-256-GCM)\n"
            )
            .into(),
            None => "Encryption Status: Disabled\n".into(),
        }
    }
}
