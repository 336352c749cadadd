use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use coracle_api::names;
use coracle_network::Family;
use coracle_pki::Authorities;

use super::apiserver_args::ApiServerArgs;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/coracle";
pub const DEFAULT_KUBECONFIG: &str = "/etc/coracle/coracle.yaml";
/// In the server's folder: the keys that encrypt Secrets.
pub const KEYS: &str = "secrets.keys";

/// The server's whole configuration. Names and defaults are k3s's.
#[derive(clap::Parser)]
#[command(name = "coracle server", args_override_self = true)]
pub struct Options {
    /// A file of these options, without the dashes; FILE.d holds its drop-ins [default: /etc/coracle/config.yaml]
    #[arg(short, long, env = "CORACLE_CONFIG_FILE", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the cluster's state is kept
    #[arg(short, long, env = "CORACLE_DATA_DIR", default_value = DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,
    /// Where to write the admin's kubeconfig
    #[arg(short = 'o', long, env = "CORACLE_KUBECONFIG_OUTPUT", default_value = DEFAULT_KUBECONFIG)]
    pub write_kubeconfig: PathBuf,
    /// That file's mode, in octal
    #[arg(long, env = "CORACLE_KUBECONFIG_MODE", default_value = "600", value_parser = mode)]
    pub write_kubeconfig_mode: u32,
    /// That file's group, by name or number
    #[arg(long, env = "CORACLE_KUBECONFIG_GROUP", value_name = "GROUP", value_parser = group)]
    pub write_kubeconfig_group: Option<u32>,
    /// The address that the API listens on [default: all of the cluster's families]
    #[arg(long)]
    bind_address: Option<IpAddr>,
    /// The API's port
    #[arg(long, default_value_t = 6443, value_parser = clap::value_parser!(u16).range(1..))]
    pub https_listen_port: u16,
    /// Where pods reach the API [default: the node's address]
    #[arg(long)]
    pub advertise_address: Option<IpAddr>,
    /// And on which port [default: the API's]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub advertise_port: Option<u16>,
    /// How long the server's own certificates last; they are renewed after two thirds of that
    #[arg(long, default_value = "8760h", value_parser = lifetime)]
    pub certificate_lifetime: Duration,
    /// Another name or address for the API's certificate
    #[arg(long, value_delimiter = ',')]
    pub tls_san: Vec<String>,
    /// The ports of NodePort Services
    #[arg(long, default_value = "30000-32767", value_parser = ports)]
    pub service_node_port_range: RangeInclusive<u16>,
    /// The node's name [default: the host name]
    #[arg(long, env = "CORACLE_NODE_NAME", value_parser = dns_name)]
    pub node_name: Option<String>,
    /// Add to that name a suffix that tells this machine from others of the same name
    #[arg(long)]
    with_node_id: bool,
    /// Encrypt Secrets on disk
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    pub secrets_encryption: bool,
    /// A setting of the API server, under kube-apiserver's name for it; may be repeated
    #[arg(long, value_name = "NAME=VALUE", allow_hyphen_values = true)]
    pub kube_apiserver_arg: Vec<String>,
    #[command(flatten)]
    pub network: super::network_options::NetworkOptions,
    /// A built-in service, or a file of the manifests folder, to do without; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub disable: Vec<String>,
    #[command(flatten)]
    pub addons: super::addons::AddonOptions,
    #[command(flatten)]
    pub node: super::kubelet_args::NodeOptions,
    #[command(flatten)]
    pub control: super::control::ControlOptions,
    #[command(flatten)]
    pub pulls: super::pulls::PullOptions,
    /// Run no node: only the API, the controllers and the scheduler
    #[arg(long)]
    pub disable_agent: bool,
    /// Run no controllers
    #[arg(long)]
    pub disable_controller_manager: bool,
    /// Run no scheduler
    #[arg(long)]
    pub disable_scheduler: bool,
    #[command(flatten)]
    pub join: super::joining::JoinOptions,
    #[command(flatten)]
    pub datastore: super::datastore::DatastoreOptions,
    #[command(flatten)]
    pub snapshots: super::snapshots::SnapshotOptions,
    #[command(flatten)]
    pub logs: crate::logging::LogOptions,
    /// What the operator should know of the options: those that are unknown or not applied.
    #[arg(skip)]
    pub notes: Vec<String>,
    #[arg(skip)]
    pub is_agent: bool,
    /// For a dev cluster: standard input is a second listening socket for the API
    #[arg(long, hide = true)]
    pub listen_on_stdin: bool,
    /// For a dev cluster: the folder of the socket through which to pull and resolve
    #[arg(long, hide = true)]
    pub host_side: Option<PathBuf>,
}

fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim_start_matches("0o"), 8)
        .ok()
        .filter(|mode| *mode <= 0o777)
        .ok_or("write an octal mode, such as 644")
}

/// A static binary has no name service, so names come from the file alone.
fn group(text: &str) -> Result<u32, &'static str> {
    let table = std::fs::read_to_string("/etc/group").unwrap_or_default();
    let listed = table.lines().find_map(|line| line.strip_prefix(text)?.strip_prefix(':')?.split(':').nth(1));
    listed.unwrap_or(text).parse().or(Err("/etc/group has no such group; create it, or give its number"))
}

pub fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let seconds = super::arguments::seconds(text).filter(|seconds| (10..=100 * 365 * 86_400).contains(seconds));
    seconds.map(|seconds| Duration::from_secs(seconds as u64)).ok_or("write a duration between 10s and 876000h")
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let ports = text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    ports.filter(|ports| *ports.start() > 0 && !ports.is_empty()).ok_or("write FIRST-LAST, such as 30000-32767")
}

pub(super) fn dns_name(text: &str) -> Result<String, String> {
    names::dns_subdomain(text).map_or(Ok(text.to_owned()), Err)
}

impl Options {
    fn check_agent(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.join.server.is_some(), "an agent needs --server https://HOST:6443, or CORACLE_URL");
        let has_joined = self.data_dir.join("agent/joined.json").exists();
        anyhow::ensure!(
            self.join.token()?.is_some() || has_joined,
            "an agent needs --token, or CORACLE_TOKEN; server/node-token in the server's data folder holds it"
        );
        self.node.settings(&self.data_dir).map(drop)
    }

    pub fn check(&self) -> anyhow::Result<()> {
        if self.is_agent {
            return self.check_agent();
        }
        anyhow::ensure!(
            self.join.server.is_none() && !self.join.start_last_pods,
            "--server and --start-last-pods are for `coracle agent`; servers share a cluster through --datastore-endpoint"
        );
        self.join.token().and(self.join.agent_token())?;
        self.datastore.endpoints()?;
        self.network.check()?;
        let is_foreign = |address: &IpAddr| address.is_ipv4() != self.network.service_cidr[0].addr().is_ipv4();
        if let Some(address) = self.advertise_address.filter(is_foreign) {
            anyhow::bail!("--advertise-address {address} must be of the same family as the first --service-cidr");
        }
        self.node.settings(&self.data_dir)?;
        super::control::settings(self)?;
        self.apiserver_args().map(drop)
    }

    pub(super) fn apiserver_args(&self) -> anyhow::Result<ApiServerArgs> {
        ApiServerArgs::parse(&self.kube_apiserver_arg, &self.network.cluster_domain)
    }

    pub fn bind_address(&self) -> IpAddr {
        self.bind_address.unwrap_or(self.every_address())
    }

    /// If it is one address, and not all.
    pub fn bound_address(&self) -> Option<IpAddr> {
        self.bind_address.filter(|address| !address.is_unspecified())
    }

    pub fn local_url(&self) -> String {
        format!(
            "https://{}",
            SocketAddr::new(self.bound_address().unwrap_or(Ipv4Addr::LOCALHOST.into()), self.https_listen_port)
        )
    }

    pub fn server_folder(&self) -> PathBuf {
        self.data_dir.join("server")
    }

    pub fn tls_folder(&self) -> PathBuf {
        self.server_folder().join("tls")
    }

    pub fn store_folder(&self) -> PathBuf {
        self.server_folder().join("db")
    }

    pub fn snapshot_folder(&self) -> PathBuf {
        self.snapshots.snapshot_dir.clone().unwrap_or(self.server_folder().join("snapshots"))
    }

    pub fn existing_authorities(&self) -> anyhow::Result<Authorities> {
        let missing = || format!("no cluster is in {}; use sudo, or check --data-dir", self.data_dir.display());
        self.tls_folder().metadata().with_context(missing)?;
        Ok(Authorities::load(&self.tls_folder())?)
    }

    /// A socket on IPv6's takes IPv4 too.
    pub fn every_address(&self) -> IpAddr {
        let has_v6 = self.network.cluster_cidr.iter().any(|range| range.addr().is_ipv6());
        if has_v6 { Family::V6 } else { Family::V4 }.everything().addr()
    }

    pub fn is_disabled(&self, name: &str) -> bool {
        self.disable.iter().any(|own| own == name)
    }

    pub fn resolve_node_name(&self) -> anyhow::Result<String> {
        let host = nix::unistd::gethostname()?.to_string_lossy().to_lowercase();
        let name = self.node_name.clone().map_or_else(|| dns_name(&host), Ok);
        let name =
            name.map_err(|why| anyhow::anyhow!("the host name {host:?} cannot name a node ({why}); set --node-name"))?;
        if !self.with_node_id {
            return Ok(name);
        }
        let id = std::fs::read("/etc/machine-id").ok().filter(|id| id.len() >= 32);
        let id = id.context("--with-node-id needs /etc/machine-id; create it, or set --node-name instead")?;
        dns_name(&format!("{name}-{}", names::short_hash(&id))).map_err(anyhow::Error::msg)
    }
}
