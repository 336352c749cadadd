//! The cluster's tokens, and the options that a server hands to its agents.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use coracle_agents::Agents;
use coracle_apiserver::Api;
use coracle_host::files::{self, At};
use coracle_remote::JoinToken;
use tokio::sync::watch;

use super::certificates::{Certificates, Leaf};
use super::{Identity, Options};

#[derive(clap::Args)]
pub struct JoinOptions {
    /// For an agent: the server to join, as https://HOST:6443
    #[arg(short, long, env = "CORACLE_URL", value_name = "URL", value_parser = crate::kubeconfig::https_url)]
    pub server: Option<String>,
    /// The secret with which machines join [default on a server: a random one, in server/token]
    #[arg(short, long, env = "CORACLE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds it
    #[arg(long, env = "CORACLE_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A second secret, which admits only agents
    #[arg(long, env = "CORACLE_AGENT_TOKEN", hide_env_values = true)]
    agent_token: Option<String>,
    /// A file that holds it
    #[arg(long, env = "CORACLE_AGENT_TOKEN_FILE", value_name = "FILE")]
    agent_token_file: Option<PathBuf>,
    /// For an agent: after a reboot with no server, start the last known pods. Keeps their Secrets on disk
    #[arg(long)]
    pub start_last_pods: bool,
}

fn given(flag: &str, text: &Option<String>, file: &Option<PathBuf>) -> anyhow::Result<Option<JoinToken>> {
    let read = |path: &PathBuf| std::fs::read_to_string(path).at(path).with_context(|| format!("{flag}-file"));
    let text = text.clone().filter(|text| !text.is_empty()).map(Ok).or_else(|| file.as_ref().map(read)).transpose()?;
    text.map(|text| text.parse().map_err(|why| anyhow!("{flag}: {why}"))).transpose()
}

impl JoinOptions {
    pub fn token(&self) -> anyhow::Result<Option<JoinToken>> {
        given("--token", &self.token, &self.token_file)
    }

    pub fn agent_token(&self) -> anyhow::Result<Option<JoinToken>> {
        given("--agent-token", &self.agent_token, &self.agent_token_file)
    }
}

/// The secret of the cluster's token: the one that is given, or else the one in the folder, or else a new one.
pub fn cluster_secret(options: &Options) -> anyhow::Result<String> {
    let path = options.server_folder().join("token");
    let stored = || files::optional(std::fs::read_to_string(&path)).at(&path);
    let token = match options.join.token()? {
        Some(given) => Some(given),
        None => given(&path.display().to_string(), &stored()?, &None)?,
    };
    Ok(token.map_or_else(coracle_pki::new_secret, |token| token.secret))
}

pub struct Tokens {
    folder: PathBuf,
    pin: String,
    for_agents: Option<String>,
    accepted: watch::Sender<Vec<[u8; 32]>>,
}

impl Tokens {
    pub fn long_form(&self, secret: &str) -> String {
        JoinToken { pin: Some(self.pin.clone()), secret: secret.into() }.to_string()
    }

    /// Makes `secret` the cluster's, in place of the last. The files are k3s's.
    pub fn adopt(&self, secret: &str) -> anyhow::Result<()> {
        let for_agents = self.for_agents.as_deref().unwrap_or(secret);
        for (name, user, secret) in
            [("token", "server", secret), ("node-token", "server", secret), ("agent-token", "node", for_agents)]
        {
            let (path, text) = (self.folder.join(name), self.long_form(&format!("{user}:{secret}\n")));
            // Only `token` is read again, so only it must outlast a power cut.
            match name {
                _ if std::fs::read_to_string(&path).is_ok_and(|old| old == text) => {}
                "token" => files::replace_durably(&path, text, 0o600)?,
                _ => files::replace(&path, text, 0o600)?,
            }
        }
        self.accepted.send_replace([secret, for_agents].map(|secret| coracle_pki::sha256(secret.as_bytes())).into());
        Ok(())
    }
}

/// By the name of their flag.
pub fn shared_options(options: &Options) -> BTreeMap<String, Vec<String>> {
    fn texts<T: ToString>(all: impl IntoIterator<Item = T>) -> Vec<String> {
        all.into_iter().map(|item| item.to_string()).collect()
    }
    let network = &options.network;
    let stubs =
        network.dns_stub_domain.iter().map(|(domain, servers)| format!("{domain}={}", texts(servers).join(",")));
    let all = [
        ("cluster-cidr", texts(&network.cluster_cidr)),
        ("service-cidr", texts(&network.service_cidr)),
        ("cluster-dns", texts([network.dns_address()])),
        ("cluster-domain", texts([&network.cluster_domain])),
        ("flannel-backend", texts([&network.flannel_backend])),
        ("dns-stub-domain", texts(stubs)),
        ("dns-host", texts(network.dns_host.iter().map(|(name, address)| format!("{name}={address}")))),
        ("disable", texts(options.is_disabled("coredns").then_some("coredns"))),
        ("disable-kube-proxy", texts([network.disable_kube_proxy])),
        ("disable-network-policy", texts([network.disable_network_policy])),
    ];
    all.into_iter().map(|(name, values)| (name.into(), values)).collect()
}

pub fn start(
    options: &Options,
    secret: &str,
    identity: &Identity,
    certificates: &Arc<Certificates>,
    api: &Arc<Api>,
) -> anyhow::Result<(Tokens, Arc<Agents>)> {
    let tokens = Tokens {
        folder: options.server_folder(),
        pin: coracle_pki::pin(&certificates.authorities.server.certificate_pem),
        for_agents: options.join.agent_token()?.map(|token| token.secret),
        accepted: watch::Sender::default(),
    };
    tokens.adopt(secret)?;
    let (certificates, mirror) = (certificates.clone(), api.store().mirror.clone());
    let config = coracle_agents::Config {
        tokens: tokens.accepted.subscribe(),
        options: shared_options(options),
        advertised: identity.advertised.subscribe(),
        api_hosts: Box::new(move || {
            [certificates.hosts(Leaf::ApiServer), super::presence::announced_hosts(&mirror)].concat()
        }),
    };
    Ok((tokens, Agents::start(config, api)))
}
