//! Keeps an agent connected to one of the cluster's servers. Each connection begins with a join, which brings new
//! certificates, so none is kept on disk and none can be too old.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::*;
use coracle_api::time::{self, Timestamp};
use coracle_client::driver::clock;
use coracle_host::files::{self, At};
use coracle_host::tasks::{Tasks, back_off};
use coracle_host::tls::{Trust, client_config};
use coracle_pki::{Credential, Presented, Summary};
use hyper::Method;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::connection::{Connection, body_of};
use crate::protocol::{self, Admission, Application, Cluster};
use crate::tunnel::Credentials;
use crate::{JoinToken, Remote};

const JOIN_LIMIT: Duration = Duration::from_secs(20);
const MAX_ANSWER: usize = 1 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub struct Applicant {
    pub url: String,
    pub token: Option<JoinToken>,
    /// With the node's name, labels and taints.
    pub application: Application,
    pub addresses: watch::Receiver<Vec<IpAddr>>,
    /// The agent's own.
    pub folder: PathBuf,
}

/// The file `joined.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Known {
    cluster: Option<Cluster>,
    servers: Vec<String>,
}

enum Failure {
    /// Trying again may help.
    Passing(anyhow::Error),
    /// Someone has to act.
    Refused(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Passing(error.into())
    }
}

pub struct Membership {
    applicant: Applicant,
    known: watch::Sender<Known>,
    pub remote: Arc<Remote>,
    /// For the kubelet's API.
    pub serving: Arc<Presented>,
    /// Absent until the first join of this run.
    pub credentials: watch::Sender<Option<Credentials>>,
    /// The URL in use, and the one that its server advertises.
    current: watch::Sender<Option<[String; 2]>>,
    /// When the certificates began, and when they are to be replaced.
    validity: watch::Sender<[Timestamp; 2]>,
}

fn password(folder: &std::path::Path) -> anyhow::Result<String> {
    let path = folder.join("password");
    if !path.try_exists().at(&path)? {
        files::create_folder(folder, 0o700)?;
        files::replace_durably(&path, coracle_pki::new_secret(), 0o600)?;
    }
    Ok(std::fs::read_to_string(&path).at(&path)?.trim().to_owned())
}

impl Membership {
    /// Returns once a server has admitted the node or, if it has joined before, once none has answered.
    pub async fn start(mut applicant: Applicant, tasks: &Tasks) -> anyhow::Result<(Arc<Self>, Cluster)> {
        let application = &mut applicant.application;
        (application.password, application.instance) = (password(&applicant.folder)?, coracle_api::names::new_uid());
        application.boot_id =
            std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into();
        application.token = applicant.token.as_ref().map(|token| token.secret.clone()).unwrap_or_default();
        let path = applicant.folder.join("joined.json");
        let known =
            files::optional(std::fs::read(&path)).at(&path)?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let own = Arc::new(Self {
            applicant,
            known: watch::Sender::new(known.unwrap_or_default()),
            remote: Remote::new(None, true),
            serving: Arc::default(),
            credentials: watch::Sender::default(),
            current: watch::Sender::default(),
            validity: watch::Sender::default(),
        });
        let cluster = own.first_contact().await?;
        let parts = (own.clone(), tasks.clone());
        tasks.spawn("server-connection", move || parts.0.clone().stay_connected(parts.1.clone()));
        Ok((own, cluster))
    }

    async fn first_contact(&self) -> anyhow::Result<Cluster> {
        let mut last = String::new();
        for failures in 1.. {
            let outcome = self.try_each().await;
            match (outcome, self.known.borrow().cluster.clone()) {
                (Err(Failure::Refused(why)), _) => return Err(why),
                (_, Some(cluster)) => return Ok(cluster),
                (Err(Failure::Passing(why)), None) if last != format!("{why:#}") => {
                    last = format!("{why:#}");
                    tracing::warn!("cannot join yet, and keeps trying: {last}");
                }
                _ => {}
            }
            tokio::time::sleep(back_off(failures, Duration::from_millis(100), LONGEST_PAUSE)).await;
        }
        anyhow::bail!("no server answers")
    }

    async fn stay_connected(self: Arc<Self>, tasks: Tasks) -> anyhow::Result<()> {
        let (mut addresses, mut failures) = (self.applicant.addresses.clone(), 0);
        loop {
            if let Ok(connection) = self.remote.current() {
                let [began, renew_at] = *self.validity.borrow();
                tokio::select! {
                    () = connection.ended.cancelled() => {}
                    Ok(()) = addresses.changed() => {}
                    reached = clock::reach_or_jump(renew_at) => if reached.is_ok() && (began..renew_at).contains(&time::now()) {
                        continue;
                    },
                }
                // Agents that lose a server together must not all come back in the same instant.
                tokio::time::sleep(Duration::from_millis(rand::random_range(100..500))).await;
            }
            let problem =
                self.try_each().await.err().map(|(Failure::Passing(why) | Failure::Refused(why))| format!("{why:#}"));
            failures = if problem.is_some() { failures + 1 } else { 0 };
            if let Some(problem) = problem.as_ref().filter(|_| failures == 1) {
                tracing::warn!("no server takes this node; its pods keep running: {problem}");
            }
            tasks.report("server-connection", problem);
            if failures > 0 {
                tokio::time::sleep(back_off(failures, Duration::from_millis(200), LONGEST_PAUSE)).await;
            }
        }
    }

    /// The server that was in use comes last.
    async fn try_each(&self) -> Result<(), Failure> {
        let mut urls = self.known.borrow().servers.clone();
        rand::seq::SliceRandom::shuffle(&mut urls[..], &mut rand::rng());
        urls.retain(|url| *url != self.applicant.url);
        urls.insert(0, self.applicant.url.clone());
        urls.sort_by_key(|url| self.current.borrow().as_ref().is_some_and(|names| names.contains(url)));
        let mut problems = Vec::new();
        for url in urls {
            match tokio::time::timeout(JOIN_LIMIT, self.join(&url)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(()) => return Ok(()),
                Err(Failure::Refused(why)) if problems.is_empty() => return Err(Failure::Refused(why.context(url))),
                Err(Failure::Passing(why) | Failure::Refused(why)) => problems.push(format!("{url}: {why:#}")),
            }
        }
        Err(anyhow!(problems.join("; ")).into())
    }

    /// No secret is sent until the server has proved itself by the authority of the last join, or else by the token's.
    async fn open_trusted(&self, url: &str) -> Result<Connection, Failure> {
        let trusting =
            |pem: String| async move { Connection::open(url, client_config(Trust::Only(pem.as_bytes()), None)?).await };
        let known = self.known.borrow().cluster.as_ref().map(|cluster| cluster.server_authority.clone());
        let pin = self.applicant.token.as_ref().and_then(|token| token.pin.as_ref());
        if let Some(pem) = known {
            match trusting(pem).await {
                Err(why) if pin.is_some() && is_unknown_issuer(&why) => {}
                outcome => return outcome.map_err(explain),
            }
        }
        let blind = Connection::open(url, client_config(Trust::Anyone, None)?).await?;
        let offered =
            body_of(blind.send(blind.request(Method::GET, protocol::AUTHORITY), String::new()).await?, MAX_ANSWER)
                .await?;
        let offered = String::from_utf8_lossy(&offered).into_owned();
        let pem = pin.map_or(offered.clone(), |pin| coracle_pki::pinned(&offered, pin));
        if pem.is_empty() {
            let why = "its authority is not the one that the token pins, so the token was not sent. Check --server, and take the token from that server";
            return Err(Failure::Refused(anyhow!(why)));
        } else if pin.is_none() {
            tracing::warn!(
                "the token pins no authority, so whoever answers at {url} is trusted; the long form prevents that"
            );
        }
        trusting(pem).await.map_err(explain)
    }

    async fn join(&self, url: &str) -> Result<(), Failure> {
        let ((key_pem, public_key), door) = (coracle_pki::new_key()?, self.open_trusted(url).await?);
        let application = Application {
            public_key: BASE64_STANDARD.encode(public_key),
            addresses: self.applicant.addresses.borrow().clone(),
            ..self.applicant.application.clone()
        };
        let answer = match door
            .send(door.request(Method::POST, protocol::JOIN), serde_json::to_string(&application)?)
            .await
        {
            Err(refusal) if refusal.code < 500 && refusal.code != 429 => return Err(Failure::Refused(refusal.into())),
            answer => body_of(answer?, MAX_ANSWER).await?,
        };
        let Admission { client_certificate, serving_certificate, advertised, cluster } =
            serde_json::from_slice(&answer)?;
        let dates = Summary::of_pem(&client_certificate).context("the server sent no certificate")?;
        let identity = Some((client_certificate.as_bytes(), key_pem.as_bytes()));
        let tls = client_config(Trust::Only(cluster.server_authority.as_bytes()), identity)?;
        let connection = Connection::open(url, tls.clone()).await?;

        self.serving.replace(&Credential { certificate_pem: serving_certificate, key_pem })?;
        self.remember(|known| known.cluster = Some(cluster));
        let renew_at =
            time::after(time::now(), ((dates.not_after.as_second() - time::now().as_second()) * 2 / 3).max(5));
        self.validity.send_replace([dates.not_before, renew_at]);
        self.credentials.send_replace(Some(Credentials {
            tls,
            instance: application.instance,
            password: application.password,
        }));
        if self.current.send_replace(Some([url.into(), advertised])).is_none_or(|[before, _]| before != url) {
            tracing::info!("connected to {url}");
        }
        if let Some(replaced) = self.remote.connection.send_replace(Some(connection)) {
            replaced.ended.cancel();
        }
        Ok(())
    }

    /// A disk that is full must not keep the node from its server.
    fn remember(&self, change: impl FnOnce(&mut Known)) {
        let mut known = self.known.borrow().clone();
        change(&mut known);
        if *self.known.borrow() != known {
            let (path, text) =
                (self.applicant.folder.join("joined.json"), serde_json::to_vec(&known).unwrap_or_default());
            files::replace_durably(&path, text, 0o600)
                .unwrap_or_else(|why| tracing::error!("cannot note the servers: {why}"));
            self.known.send_replace(known);
        }
    }

    /// `urls` are those of the `kubernetes` endpoints.
    pub fn learn_servers(&self, urls: Vec<String>) {
        self.remember(|known| known.servers = if urls.is_empty() { known.servers.clone() } else { urls });
    }

    pub fn server_url(&self) -> String {
        self.current.borrow().as_ref().map_or(&self.applicant.url, |[url, _]| url).clone()
    }

    /// Keeps `out` filled with one URL for each server. The one in use is called as it was reached.
    pub async fn list_servers(&self, out: &watch::Sender<Vec<String>>) {
        let (mut known, mut current) = (self.known.subscribe(), self.current.subscribe());
        loop {
            if let Some([url, advertised]) = current.borrow_and_update().clone() {
                let others = known.borrow_and_update().servers.clone().into_iter().filter(|own| *own != advertised);
                out.send_replace(others.chain([url]).collect());
            }
            tokio::select! {
                _ = known.changed() => {}
                _ = current.changed() => {}
            }
        }
    }

    /// Resolves when a join brings other settings than the node runs with.
    pub async fn outdated(&self, running: &Cluster) {
        let differs =
            |now: &Cluster| Cluster { server_authority: running.server_authority.clone(), ..now.clone() } != *running;
        self.known.subscribe().wait_for(|known| known.cluster.as_ref().is_some_and(differs)).await.ok();
    }
}

fn certificate_error(error: &anyhow::Error) -> Option<&rustls::CertificateError> {
    match error.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(why) => Some(why),
        _ => None,
    }
}

fn is_unknown_issuer(error: &anyhow::Error) -> bool {
    matches!(
        certificate_error(error),
        Some(rustls::CertificateError::UnknownIssuer | rustls::CertificateError::BadSignature)
    )
}

fn explain(error: anyhow::Error) -> Failure {
    use rustls::CertificateError::{ExpiredContext, NotValidForNameContext, NotValidYetContext};
    match certificate_error(&error) {
        Some(NotValidForNameContext { .. }) => {
            Failure::Refused(error.context("the server does not know itself by this name; give it --tls-san"))
        }
        Some(ExpiredContext { .. } | NotValidYetContext { .. }) => {
            error.context("this machine's clock or the server's is wrong").into()
        }
        _ if is_unknown_issuer(&error) => Failure::Refused(error.context(
            "it has another authority than this node's cluster; check --server, or give that server's long token",
        )),
        _ => error.into(),
    }
}
