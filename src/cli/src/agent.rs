//! `coracle agent`: joins a cluster and runs a node of it.

use std::ffi::OsString;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Context;
use coracle_api::time::{self, Timestamp};
use coracle_client::Caches;
use coracle_host::tasks::Tasks;
use coracle_kubelet::Kubelet;
use coracle_network::{AddressChanges, host};
use coracle_remote::protocol::{Application, Cluster};
use coracle_remote::tunnel::NodeEnd;
use coracle_remote::{Applicant, Membership, Memory};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::admin::{self, Request};
use crate::server::node::{self, Access, Node};
use crate::server::{self, Identity, Options, config};
use crate::status::Report;

pub struct Agent {
    pub options: Arc<Options>,
    pub started: Timestamp,
    pub membership: Arc<Membership>,
    pub caches: Caches,
    pub tasks: Tasks,
    kubelet: Arc<Kubelet>,
}

pub fn run(arguments: Vec<OsString>) -> anyhow::Result<()> {
    let options = config::load_agent(arguments.clone(), &Default::default())?;
    options.check()?;
    server::check_node_support()?;
    let _lock = server::lock_data_folder(&options.data_dir)?;
    server::prepare_process(&options)?;
    server::in_runtime(async {
        let (stop, tasks) = (crate::stop_signal()?, Tasks::default());
        let outcome = tokio::select! {
            failed = serve(options, arguments, &tasks) => failed,
            () = stop => Ok(()),
        };
        tracing::info!("stopping; pods keep running");
        tokio::time::timeout(server::STOP_LIMIT, tasks.stop()).await.ok();
        outcome
    })
}

/// Those by which the node may be called, for its certificate.
fn follow_addresses(options: &Options, tasks: &Tasks) -> anyhow::Result<watch::Receiver<Vec<IpAddr>>> {
    let (changes, given) = (
        Arc::new(AddressChanges::subscribe()?),
        [&options.network.node_ip[..], &options.network.node_external_ip].concat(),
    );
    let look = move || {
        Vec::from_iter(std::collections::BTreeSet::from_iter(host::addresses().into_iter().chain(given.clone())))
    };
    let (sender, receiver) = watch::channel(look());
    tasks.spawn("addresses", move || {
        let (changes, sender, look) = (changes.clone(), sender.clone(), look.clone());
        async move {
            loop {
                changes.next().await?;
                sender.send_if_modified(|known| std::mem::replace(known, look()) != *known);
            }
        }
    });
    Ok(receiver)
}

async fn join(options: &Options, tasks: &Tasks) -> anyhow::Result<(Arc<Membership>, Cluster)> {
    let (name, folder) = (options.resolve_node_name()?, options.data_dir.join("agent"));
    let settings = options.node.settings(&folder)?;
    let applicant = Applicant {
        url: options.join.server.clone().unwrap_or_default(),
        token: options.join.token()?,
        application: Application {
            labels: settings.labels_of(&name),
            taints: settings.node_taints,
            name,
            ..Application::default()
        },
        addresses: follow_addresses(options, tasks)?,
        folder,
    };
    Membership::start(applicant, tasks).await.context("cannot join")
}

async fn serve(first: Options, arguments: Vec<OsString>, tasks: &Tasks) -> anyhow::Result<()> {
    let (is_new, folder) = (!first.data_dir.join("agent/kubelet").exists(), first.data_dir.join("agent"));
    let (membership, cluster) = join(&first, tasks).await?;
    let options = Arc::new(config::load_agent(arguments, &cluster.options)?);
    options.network.check()?;
    options.network.assign(&cluster.pod_ranges)?;
    if is_new {
        options.network.check_apart_from_host().context("the cluster's ranges do not suit this machine")?;
    }
    let client = Memory::start(membership.remote.clone(), folder.join("memory"), options.join.start_last_pods, tasks)?;
    let (caches, has_api) = (Caches::new(client.clone(), tasks), membership.credentials.borrow().is_some());
    if !has_api {
        tracing::warn!("no server answers; starting with what this node knows");
    }
    let (certificate, client_authority) = (membership.serving.clone(), cluster.client_authority.clone());
    let access = Access { client, caches: caches.clone(), is_agent: true, has_api, certificate, client_authority };
    let node = node::start(&options, &Identity::follow(&options, tasks)?, access, tasks).await?;
    open_tunnels(&membership, &node, &caches, tasks);

    let (tasks, kubelet) = (tasks.clone(), node.kubelet);
    let agent = Arc::new(Agent { options, started: time::now(), membership, caches, tasks, kubelet });
    let own = agent.clone();
    admin::serve(&folder, &agent.tasks, move |request| own.clone().answer(request))?;
    tracing::info!("Coracle's agent is up and running");
    server::announce_ready();
    agent.membership.outdated(&cluster).await;
    anyhow::bail!(
        "the cluster's settings have changed; the agent stops, so that its service starts it with the new ones"
    )
}

fn open_tunnels(membership: &Arc<Membership>, node: &Node, caches: &Caches, tasks: &Tasks) {
    let link = coracle_kubelet::server::link(&node.kubelet);
    let end = Arc::new(NodeEnd {
        node: link,
        services: node.services.clone(),
        credentials: membership.credentials.subscribe(),
    });
    let parts = (end, membership.clone(), caches.clone());
    tasks.spawn("tunnels", move || {
        let ((end, membership, caches), servers) = (parts.clone(), watch::Sender::default());
        async move {
            tokio::select! {
                () = node::follow_servers(&caches, |urls| membership.learn_servers(urls)) => Ok(()),
                () = membership.list_servers(&servers) => Ok(()),
                failed = end.serve(servers.subscribe()) => failed,
            }
        }
    });
}

impl Agent {
    async fn answer(self: Arc<Self>, request: Request) -> anyhow::Result<Value> {
        match request {
            Request::Report => Ok(serde_json::to_value(Report::of_agent(&self))?),
            Request::StopPods => Ok(json!(self.kubelet.stop_pods().await?)),
            _ => anyhow::bail!("this machine is an agent; run that on a server"),
        }
    }
}
