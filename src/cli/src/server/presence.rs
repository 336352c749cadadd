//! Each of several servers renews a Lease with its address. The leader lists those that do as the `kubernetes` endpoints.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::types::coordination::v1::Lease;
use coracle_api::{Key, Revision, Status, Typed, names, time};
use coracle_client::{Cache, Client, DeleteOptions, Request, Verb};
use coracle_store::Mirror;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use super::certificates::{Certificates, Leaf};

const LABEL: &str = "coracle/server";
/// The names and addresses in a server's certificate, with commas between them.
const HOSTS: &str = "coracle/hosts";
const RENEWAL: Duration = Duration::from_secs(4);
const LIFE: Duration = Duration::from_secs(15);

fn key(name: &str) -> Key {
    Key::new("kube-system", &format!("coracle-server-{}", names::short_hash(name.as_bytes())))
}

pub async fn announce(
    name: String,
    mut advertised: watch::Receiver<SocketAddr>,
    certificates: Arc<Certificates>,
    client: Arc<dyn Client>,
) -> anyhow::Result<()> {
    loop {
        let annotations = json!({HOSTS: certificates.hosts(Leaf::ApiServer).join(",")});
        let (key, address) = (key(&name), advertised.borrow_and_update().ip());
        let lease = json!({
            "metadata": {"name": *key.name, "namespace": *key.namespace, "labels": {LABEL: "true"}, "annotations": annotations},
            "spec": {"holderIdentity": address, "leaseDurationSeconds": LIFE.as_secs(), "renewTime": time::format_micro(time::now())},
        });
        match client.call(Request::new(Lease::resource(), &key, Verb::Patch(PatchKind::Merge, lease.clone()))).await {
            Err(error) if error.is_not_found() => client.call(Request::create(Lease::resource(), lease)).await?,
            other => other?,
        };
        tokio::time::timeout(RENEWAL, advertised.changed()).await.ok();
    }
}

/// By which the servers that run are reached.
pub fn announced_hosts(mirror: &Mirror) -> Vec<String> {
    let mut hosts = Vec::new();
    let leases = mirror.all("leases.coordination.k8s.io", "kube-system");
    for lease in leases.iter().filter(|lease| lease.meta.labels.contains_key(LABEL)) {
        hosts.extend(lease.value()["metadata"]["annotations"][HOSTS].text().split(',').map(String::from));
    }
    hosts
}

pub async fn withdraw(name: &str, client: &dyn Client) -> Result<(), Status> {
    client.call(Request::new(Lease::resource(), &key(name), Verb::Delete(DeleteOptions::default()))).await.map(drop)
}

/// Empties the list when the term ends.
struct Published(watch::Sender<Vec<IpAddr>>);

impl Drop for Published {
    fn drop(&mut self) {
        self.0.send_replace(Vec::new());
    }
}

/// For the leader. It goes by its own clock, and by seeing the Leases change.
pub async fn list_live(
    leases: Arc<Cache>,
    live: watch::Sender<Vec<IpAddr>>,
    client: Arc<dyn Client>,
) -> anyhow::Result<()> {
    let (live, mut seen) = (Published(live), HashMap::<Key, (Revision, Instant)>::new());
    loop {
        let (mut addresses, mut now) = (BTreeSet::new(), HashMap::new());
        for lease in leases.list("kube-system").iter().filter(|lease| lease.meta.labels.contains_key(LABEL)) {
            let unchanged = seen.get(&lease.meta.key).copied().filter(|(revision, _)| *revision == lease.meta.revision);
            let (revision, since) = unchanged.unwrap_or((lease.meta.revision, Instant::now()));
            now.insert(lease.meta.key.clone(), (revision, since));
            if since.elapsed() < LIFE {
                addresses.extend(lease.value()["spec"]["holderIdentity"].text().parse::<IpAddr>());
            } else {
                let if_unchanged = DeleteOptions { revision: Some(revision), ..DeleteOptions::default() };
                client.call(Request::delete(Lease::resource(), &lease.meta, if_unchanged)).await.ok();
            }
        }
        seen = now;
        live.0.send_if_modified(|known| std::mem::replace(known, Vec::from_iter(addresses)) != *known);
        tokio::time::sleep(RENEWAL / 4).await;
    }
}
