use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::ensure;
use coracle_api::names;
use ipnet::Ipv4Net;

use super::apiserver_args::ApiServerArgs;

pub const DEFAULT_DATA_DIR: &str = "/var/lib/coracle";

/// The server's whole configuration. Names and defaults are k3s's.
#[derive(clap::Parser)]
#[command(name = "coracle server", args_override_self = true)]
pub struct Options {
    /// Where the cluster's state is kept
    #[arg(short, long, env = "CORACLE_DATA_DIR", default_value = DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,
    /// Where to write the admin's kubeconfig
    #[arg(short = 'o', long, env = "CORACLE_KUBECONFIG_OUTPUT", default_value = "/etc/coracle/coracle.yaml")]
    pub write_kubeconfig: PathBuf,
    /// That file's mode, in octal
    #[arg(long, env = "CORACLE_KUBECONFIG_MODE", default_value = "600", value_parser = mode)]
    pub write_kubeconfig_mode: u32,
    /// The address that the API listens on
    #[arg(long, default_value = "0.0.0.0")]
    pub bind_address: IpAddr,
    /// The API's port
    #[arg(long, default_value_t = 6443, value_parser = clap::value_parser!(u16).range(1..))]
    pub https_listen_port: u16,
    /// Where pods reach the API [default: the node's address]
    #[arg(long)]
    pub advertise_address: Option<Ipv4Addr>,
    /// Another name or address for the API's certificate
    #[arg(long, value_delimiter = ',')]
    pub tls_san: Vec<String>,
    /// The addresses of pods
    #[arg(long, default_value = "10.42.0.0/16", value_parser = range)]
    pub cluster_cidr: Ipv4Net,
    /// The addresses of Services
    #[arg(long, default_value = "10.43.0.0/16", value_parser = range)]
    pub service_cidr: Ipv4Net,
    /// The ports of NodePort Services
    #[arg(long, default_value = "30000-32767", value_parser = ports)]
    pub service_node_port_range: RangeInclusive<u16>,
    /// The address of cluster DNS [default: the tenth of the Service range]
    #[arg(long)]
    pub cluster_dns: Option<Ipv4Addr>,
    /// The cluster's DNS domain
    #[arg(long, default_value = "cluster.local", value_parser = dns_name)]
    pub cluster_domain: String,
    /// The node's name [default: the host name]
    #[arg(long, env = "CORACLE_NODE_NAME", value_parser = dns_name)]
    pub node_name: Option<String>,
    /// The node's address [default: that of the default route]
    #[arg(short = 'i', long)]
    pub node_ip: Option<Ipv4Addr>,
    /// Names the resolvers for everything outside the cluster
    #[arg(long, env = "CORACLE_RESOLV_CONF", default_value = "/etc/resolv.conf")]
    pub resolv_conf: PathBuf,
    /// Encrypt Secrets on disk
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true", action = clap::ArgAction::Set)]
    pub secrets_encryption: bool,
    /// A setting of the API server, under kube-apiserver's name for it; may be repeated
    #[arg(long, value_name = "NAME=VALUE", allow_hyphen_values = true)]
    pub kube_apiserver_arg: Vec<String>,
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
    /// Log details
    #[arg(long, env = "CORACLE_DEBUG")]
    pub debug: bool,
    /// For a dev cluster: standard input is a second listening socket for the API
    #[arg(long, hide = true)]
    pub listen_on_stdin: bool,
    /// For a dev cluster: the folder of the socket through which to pull and resolve
    #[arg(long, hide = true)]
    pub host_side: Option<PathBuf>,
}

fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777).ok_or("write an octal mode, such as 644")
}

fn range(text: &str) -> Result<Ipv4Net, &'static str> {
    let range = text.parse::<Ipv4Net>().ok().filter(|range| (8..=28).contains(&range.prefix_len()));
    range.map(|range| range.trunc()).ok_or("write one IPv4 range between /8 and /28, such as 10.42.0.0/16")
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let ports = text.split_once('-').and_then(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?));
    ports.filter(|ports| *ports.start() > 0 && !ports.is_empty()).ok_or("write FIRST-LAST, such as 30000-32767")
}

fn dns_name(text: &str) -> Result<String, String> {
    names::dns_subdomain(text).map_or(Ok(text.to_owned()), Err)
}

impl Options {
    pub fn check(&self) -> anyhow::Result<()> {
        let (pods, services, dns) = (self.cluster_cidr, self.service_cidr, self.dns_address());
        ensure!(
            !pods.contains(&services) && !services.contains(&pods),
            "--cluster-cidr {pods} and --service-cidr {services} overlap; change one"
        );
        ensure!(
            services.contains(&dns) && dns > self.service_address(1),
            "--cluster-dns {dns} must lie in --service-cidr {services}, after its first address"
        );
        self.node.settings(&self.data_dir)?;
        super::control::settings(self)?;
        self.apiserver_args().map(drop)
    }

    pub(super) fn apiserver_args(&self) -> anyhow::Result<ApiServerArgs> {
        ApiServerArgs::parse(&self.kube_apiserver_arg, &self.cluster_domain)
    }

    pub fn service_address(&self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.service_cidr.network().to_bits() + offset)
    }

    pub fn dns_address(&self) -> Ipv4Addr {
        self.cluster_dns.unwrap_or(self.service_address(10))
    }

    /// The server's own node has the first /24 of the cluster's range.
    pub fn pod_range(&self) -> Ipv4Net {
        Ipv4Net::new_assert(self.cluster_cidr.network(), self.cluster_cidr.prefix_len().max(24))
    }

    pub fn resolve_node_name(&self) -> anyhow::Result<String> {
        let host = nix::unistd::gethostname()?.to_string_lossy().to_lowercase();
        let name = self.node_name.clone().map_or_else(|| dns_name(&host), Ok);
        name.map_err(|why| anyhow::anyhow!("the host name {host:?} cannot name a node ({why}); set --node-name"))
    }
}
