//! Issues the server's own certificates, and renews them as they age or the machine's addresses change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use coracle_api::User;
use coracle_api::time::{self, Timestamp};
use coracle_client::driver::clock;
use coracle_host::files;
use coracle_host::tasks::Tasks;
use coracle_pki::{AUTHORITY_NAMES, Authorities, Credential, Presented, Summary};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Identity, Options};

const WARNING_SECONDS: i64 = 120 * 86_400;
const RETRY_SECONDS: i64 = 60;

/// Under k3s's names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
pub enum Leaf {
    Admin,
    ApiServer,
    Kubelet,
}

impl Leaf {
    pub const ALL: [Self; 3] = [Self::Admin, Self::ApiServer, Self::Kubelet];

    fn name(self) -> &'static str {
        ["admin", "api-server", "kubelet"][self as usize]
    }
}

#[derive(Serialize, Deserialize)]
pub struct Dated {
    pub name: String,
    pub subject: String,
    pub expires: Timestamp,
}

impl Dated {
    fn new(name: &str, summary: Summary) -> Self {
        Self { name: name.into(), subject: summary.common_name, expires: summary.not_after }
    }

    pub fn of_authorities(authorities: &Authorities) -> Vec<Self> {
        let named = authorities.named().into_iter();
        named.filter_map(|(name, own)| Some(Self::new(name, Summary::of_pem(&own.certificate_pem)?))).collect()
    }

    /// Leaves renew themselves, so only an authority can need the operator.
    pub fn warning(&self) -> Option<String> {
        let is_near =
            AUTHORITY_NAMES.contains(&&*self.name) && self.expires < time::after(time::now(), WARNING_SECONDS);
        is_near.then(|| {
            format!(
                "the authority {} is valid until {}; replace it with `coracle certificate rotate-ca --path FOLDER`",
                self.name,
                time::format(self.expires)
            )
        })
    }
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::StorageFull)
}

struct Issued {
    summary: Summary,
    renew_at: Timestamp,
    hosts: Vec<String>,
}

pub struct Certificates {
    options: Arc<Options>,
    identity: Identity,
    pub authorities: Arc<Authorities>,
    pub api: Arc<Presented>,
    pub kubelet: Arc<Presented>,
    issued: Mutex<BTreeMap<Leaf, Issued>>,
}

impl Certificates {
    pub fn start(options: &Arc<Options>, identity: &Identity, tasks: &Tasks) -> anyhow::Result<Arc<Self>> {
        let mut authorities = Authorities::load_or_create(&options.tls_folder())?;
        (authorities.server.leaf_life, authorities.client.leaf_life) =
            (options.certificate_lifetime, options.certificate_lifetime);
        let own = Arc::new(Self {
            options: options.clone(),
            identity: identity.clone(),
            authorities: authorities.into(),
            api: Arc::default(),
            kubelet: Arc::default(),
            issued: Mutex::default(),
        });
        own.renew(&Leaf::ALL)?;
        let for_task = own.clone();
        tasks.spawn_using_files("certificates", move || for_task.clone().keep_fresh());
        Ok(own)
    }

    pub fn all(&self) -> Vec<Dated> {
        let mut all = Dated::of_authorities(&self.authorities);
        all.extend(self.issued.lock().iter().map(|(leaf, issued)| Dated::new(leaf.name(), issued.summary.clone())));
        all
    }

    /// Each gets a new key.
    pub fn renew(&self, leaves: &[Leaf]) -> anyhow::Result<()> {
        for leaf in leaves.iter().filter(|leaf| **leaf != Leaf::Kubelet || !self.options.disable_agent) {
            let (hosts, Authorities { server, client, .. }) = (self.hosts(*leaf), &*self.authorities);
            let credential = match leaf {
                Leaf::Admin => client.issue_client("admin", User::MASTERS)?,
                Leaf::ApiServer => server.issue_server("kube-apiserver", &hosts)?,
                Leaf::Kubelet => server.issue_server(&self.identity.name, &hosts)?,
            };
            let mut seconds = self.options.certificate_lifetime.as_secs() as i64 * 2 / 3;
            match leaf {
                Leaf::Admin => match self.write_kubeconfig(&credential) {
                    // The server is needed to make room.
                    Err(error) if is_disk_full(&error) => {
                        tracing::warn!("the kubeconfig is not renewed yet: {}", error.root_cause());
                        seconds = RETRY_SECONDS;
                    }
                    outcome => outcome?,
                },
                Leaf::ApiServer => self.api.replace(&credential)?,
                Leaf::Kubelet => self.kubelet.replace(&credential)?,
            }
            let summary = Summary::of_pem(&credential.certificate_pem).context("cannot read a new certificate")?;
            let renew_at = time::after(time::now(), seconds);
            self.issued.lock().insert(*leaf, Issued { summary, renew_at, hosts });
        }
        Ok(())
    }

    async fn keep_fresh(self: Arc<Self>) -> anyhow::Result<()> {
        let mut addresses = self.identity.all.subscribe();
        loop {
            let now = time::now();
            let is_due = |(leaf, issued): &(&Leaf, &Issued)| {
                !(issued.summary.not_before..issued.renew_at).contains(&now) || issued.hosts != self.hosts(**leaf)
            };
            let due = Vec::from_iter(self.issued.lock().iter().filter(is_due).map(|(leaf, _)| *leaf));
            // One that fails, such as a kubeconfig on a read-only disk, must not hold up the others.
            let outcomes = Vec::from_iter(due.iter().map(|leaf| self.renew(&[*leaf])));
            outcomes.into_iter().collect::<anyhow::Result<()>>()?;
            let next = self.issued.lock().values().map(|issued| issued.renew_at).min().unwrap_or(Timestamp::MAX);
            tokio::select! {
                reached = clock::reach_or_jump(next) => reached?,
                _ = addresses.changed() => {}
            }
        }
    }

    pub fn hosts(&self, leaf: Leaf) -> Vec<String> {
        let network = &self.options.network;
        let mut hosts = BTreeSet::from(["localhost", "127.0.0.1", "::1", &self.identity.name].map(String::from));
        hosts.extend(self.identity.all.borrow().iter().map(ToString::to_string));
        match leaf {
            Leaf::Admin => hosts.clear(),
            Leaf::Kubelet => {}
            Leaf::ApiServer => {
                let whole = format!("kubernetes.default.svc.{}", network.cluster_domain);
                hosts.extend(["kubernetes", "kubernetes.default", "kubernetes.default.svc", &whole].map(String::from));
                hosts.insert(coracle_network::nth_address(network.service_cidr[0], 1).to_string());
                hosts.extend(self.options.tls_san.clone());
            }
        }
        Vec::from_iter(hosts)
    }

    fn write_kubeconfig(&self, admin: &Credential) -> anyhow::Result<()> {
        let (options, path) = (&self.options, &self.options.write_kubeconfig);
        let write = || {
            path.parent().map_or(Ok(()), |folder| files::create_folder(folder, 0o755))?;
            let text = coracle_pki::kubeconfig(&options.local_url(), &self.authorities.server, admin);
            files::replace(path, text, options.write_kubeconfig_mode)?;
            options.write_kubeconfig_group.map_or(Ok(()), |group| std::os::unix::fs::chown(path, None, Some(group)))
        };
        write().context("cannot write the kubeconfig; choose another place with --write-kubeconfig")
    }
}
