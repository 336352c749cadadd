//! `coracle status`: a running server on one screen.

use std::collections::BTreeMap;
use std::path::PathBuf;

use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use coracle_api::{Resource, Revision};
use coracle_host::files;
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::admin::{self, Place, Request};
use crate::agent::Agent;
use crate::server::certificates::Dated;
use crate::server::{Running, snapshots};
use crate::table::{columns, relative, row};

const NODES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    place: Place,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    version: String,
    pub url: String,
    started: Timestamp,
    healthy: bool,
    /// With what is wrong with each.
    components: BTreeMap<String, Option<String>>,
    nodes: Vec<Node>,
    pub certificates: Vec<Dated>,
    /// An agent has none.
    store: Option<Store>,
    pub snapshot_folder: PathBuf,
    last_snapshot: Option<snapshots::Entry>,
    warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Node {
    name: String,
    ready: bool,
    address: String,
    /// Such as `DiskPressure`.
    problems: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Store {
    is_etcd: bool,
    /// On this machine.
    bytes: u64,
    objects: usize,
    revision: Revision,
}

impl Node {
    fn of(node: Value) -> Self {
        let holding = node["status"]["conditions"].items().iter().filter(|condition| condition["status"] == "True");
        let (ready, problems): (Vec<_>, _) =
            holding.map(|condition| condition["type"].text().to_owned()).partition(|kind| kind == "Ready");
        Self {
            name: node["metadata"]["name"].text().into(),
            ready: !ready.is_empty(),
            address: node["status"]["addresses"][0]["address"].text().into(),
            problems,
        }
    }
}

impl Report {
    pub fn of(server: &Running) -> Self {
        let (options, mirror, components) = (&server.options, &server.api.store().mirror, server.tasks.health());
        let certificates = server.certificates.all();
        let warnings = options.notes.iter().cloned().chain(certificates.iter().filter_map(Dated::warning));
        Self {
            version: crate::version().into(),
            url: options.local_url(),
            started: server.started,
            healthy: components.values().all(Option::is_none),
            nodes: mirror.all("nodes", "").iter().map(|node| Node::of(node.value())).collect(),
            store: Some(Store {
                is_etcd: server.etcd.is_some(),
                bytes: files::disk_usage(&options.store_folder()).bytes,
                objects: mirror.total(),
                revision: mirror.revision(),
            }),
            snapshot_folder: options.snapshot_folder(),
            last_snapshot: snapshots::list(&options.snapshot_folder()).ok().and_then(|mut all| all.pop()),
            warnings: warnings.chain(server.snapshots.failure()).chain(server.api.store().backend.trouble()).collect(),
            components,
            certificates,
        }
    }

    pub fn of_agent(agent: &Agent) -> Self {
        let (components, name) = (agent.tasks.health(), agent.options.resolve_node_name().unwrap_or_default());
        let own = agent.caches.filtered(Resource::named("v1", "nodes"), &format!("metadata.name={name}")).list("");
        Self {
            version: crate::version().into(),
            url: agent.membership.server_url(),
            started: agent.started,
            healthy: components.values().all(Option::is_none),
            nodes: own.iter().map(|node| Node::of(node.value())).collect(),
            certificates: Vec::new(),
            store: None,
            snapshot_folder: agent.options.snapshot_folder(),
            last_snapshot: None,
            warnings: agent.options.notes.clone(),
            components,
        }
    }

    fn node_lines(&self) -> Vec<String> {
        let mut nodes = Vec::from_iter(&self.nodes);
        nodes.sort_by_key(|node| node.ready && node.problems.is_empty());
        let cells = |node: &&Node| {
            row(&[&node.name, if node.ready { "Ready" } else { "NotReady" }, &node.address, &node.problems.join(", ")])
        };
        let count = format!("{} of {} ready", nodes.iter().filter(|node| node.ready).count(), nodes.len());
        [count]
            .into_iter()
            .chain(columns(nodes.iter().take(NODES_SHOWN).map(cells)).lines().map(String::from))
            .collect()
    }

    fn text(&self) -> String {
        let failing =
            self.components.iter().filter_map(|(name, problem)| Some(format!("{name}: {}", problem.as_ref()?)));
        let failing = Vec::from_iter(failing);
        let count = format!("{} of {} running", self.components.len() - failing.len(), self.components.len());
        let certificates =
            columns(self.certificates.iter().map(|it| row(&[&it.name, &format!("expires {}", relative(it.expires))])));
        let store = self.store.iter().map(|it| {
            format!(
                "{}, {} objects, revision {}",
                if it.is_etcd { "etcd".into() } else { HumanBytes(it.bytes).to_string() },
                it.objects,
                it.revision
            )
        });
        let snapshot = self.last_snapshot.as_ref().map(|it| format!("{}, {}", it.path.display(), relative(it.created)));
        let sections = [
            ("Coracle", vec![format!("{} at {}, started {}", self.version, self.url, relative(self.started))]),
            ("Components", [vec![count], failing].concat()),
            ("Nodes", self.node_lines()),
            ("Certificates", certificates.lines().map(String::from).collect()),
            ("Store", store.collect()),
            ("Last snapshot", Vec::from_iter(snapshot.or(self.store.as_ref().map(|_| "none yet".into())))),
            ("Warnings", self.warnings.clone()),
        ];
        columns(sections.iter().flat_map(|(title, lines)| {
            lines.iter().enumerate().map(move |(index, line)| row(&[if index == 0 { title } else { "" }, line]))
        }))
    }
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let report: Report = admin::ask(&options.place.options()?, &Request::Report)?;
    crate::print(if options.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.text() })?;
    anyhow::ensure!(report.healthy, "a component is failing; the server's log has more");
    Ok(())
}
