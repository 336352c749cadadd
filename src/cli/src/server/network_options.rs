//! The cluster's ranges and addresses, and its DNS.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{bail, ensure};
use coracle_network::{Family, PodRanges, host, nth_address};
use ipnet::IpNet;

use super::options::dns_name;

#[derive(clap::Args)]
pub struct NetworkOptions {
    /// The addresses of pods: one range, or one of each family
    #[arg(long, default_value = "10.42.0.0/16", value_delimiter = ',', value_parser = range)]
    pub cluster_cidr: Vec<IpNet>,
    /// The addresses of Services, in the same families
    #[arg(long, default_value = "10.43.0.0/16", value_delimiter = ',', value_parser = range)]
    pub service_cidr: Vec<IpNet>,
    /// The address of cluster DNS [default: the tenth of the first Service range]
    #[arg(long)]
    cluster_dns: Option<IpAddr>,
    /// The cluster's DNS domain
    #[arg(long, default_value = "cluster.local", value_parser = dns_name)]
    pub cluster_domain: String,
    /// The node's address, or one of each family [default: that of the default route]
    #[arg(short = 'i', long, value_delimiter = ',')]
    pub node_ip: Vec<IpAddr>,
    /// The node's address as the world outside sees it; load balancers list it
    #[arg(long, value_delimiter = ',')]
    pub node_external_ip: Vec<IpAddr>,
    /// The link whose addresses are the node's
    #[arg(long, value_name = "LINK")]
    flannel_iface: Option<String>,
    /// Names the resolvers for everything outside the cluster
    #[arg(long, env = "CORACLE_RESOLV_CONF", default_value = "/etc/resolv.conf")]
    pub resolv_conf: PathBuf,
    /// A domain with DNS servers of its own; may be repeated
    #[arg(long, value_name = "DOMAIN=SERVER[,SERVER]", value_parser = stub_domain)]
    pub dns_stub_domain: Vec<(String, Vec<SocketAddr>)>,
    /// A name that cluster DNS answers with this address; may be repeated
    #[arg(long, value_name = "NAME=ADDRESS", value_parser = extra_host)]
    pub dns_host: Vec<(String, IpAddr)>,
    /// Leave Services to another proxy
    #[arg(long)]
    pub disable_kube_proxy: bool,
    /// Enforce no NetworkPolicies
    #[arg(long)]
    pub disable_network_policy: bool,
    /// How pods' packets travel between nodes: vxlan, host-gw for plain routes on one link, or none for your own CNI plug-ins
    #[arg(long, default_value = "vxlan", value_parser = backend)]
    pub flannel_backend: String,
    /// The MTU of the network between the nodes [default: as the routes say, and checked by ping]
    #[arg(long, value_parser = clap::value_parser!(u32).range(700..=9000))]
    pub node_mtu: Option<u32>,
    /// The node's share of the pod ranges, where the cluster has handed it out.
    #[arg(skip)]
    assigned: OnceLock<Vec<IpNet>>,
}

fn backend(text: &str) -> Result<String, &'static str> {
    let why = "the built-in network is vxlan or host-gw, and does not encrypt; for that, run the nodes over a VPN and name its link with --flannel-iface, or choose none and bring a CNI plug-in";
    ["vxlan", "host-gw", "none"].contains(&text).then(|| text.into()).ok_or(why)
}

pub fn range(text: &str) -> Result<IpNet, &'static str> {
    let is_fit = |range: &IpNet| if range.addr().is_ipv4() { 8..=28 } else { 32..=124 }.contains(&range.prefix_len());
    let range = text.parse().ok().filter(is_fit).map(|range| range.trunc());
    range.ok_or("write an IPv4 range between /8 and /28, such as 10.42.0.0/16, or an IPv6 range between /32 and /124")
}

fn stub_domain(text: &str) -> Result<(String, Vec<SocketAddr>), String> {
    let form = "write a domain and its servers, such as corp.example=10.0.0.53,10.0.0.54:5353";
    let (domain, servers) = text.split_once('=').ok_or(form)?;
    let server = |text: &str| text.parse().ok().or(text.parse().ok().map(|address| SocketAddr::new(address, 53)));
    Ok((dns_name(domain)?, servers.split(',').map(server).collect::<Option<_>>().ok_or(form)?))
}

fn extra_host(text: &str) -> Result<(String, IpAddr), String> {
    let parts = text.split_once('=').and_then(|(name, address)| Some((name, address.parse().ok()?)));
    let (name, address) = parts.ok_or("write a name and an address, such as printer.lan=192.168.1.9")?;
    Ok((dns_name(name)?, address))
}

pub fn families(flag: &str, addresses: impl Iterator<Item = IpAddr>) -> anyhow::Result<Vec<Family>> {
    let all: Vec<_> = addresses.map(Family::of).collect();
    ensure!(all.len() < 2 || (all.len() == 2 && all[0] != all[1]), "{flag} takes one value, or one of each family");
    Ok(all)
}

impl NetworkOptions {
    pub fn check(&self) -> anyhow::Result<()> {
        let of_pods = families("--cluster-cidr", self.cluster_cidr.iter().map(IpNet::addr))?;
        ensure!(
            of_pods == families("--service-cidr", self.service_cidr.iter().map(IpNet::addr))?,
            "--cluster-cidr and --service-cidr must have the same families in the same order; give both"
        );
        ensure!(
            families("--node-ip", self.node_ip.iter().copied())?.iter().all(|family| of_pods.contains(family)),
            "--node-ip has an address of a family that --cluster-cidr lacks; remove it, or add a range"
        );
        for (pods, services) in self.cluster_cidr.iter().zip(&self.service_cidr) {
            let overlap = pods.contains(services) || services.contains(pods);
            ensure!(!overlap, "--cluster-cidr {pods} and --service-cidr {services} overlap; change one");
        }
        let (dns, services) = (self.dns_address(), self.service_cidr[0]);
        ensure!(
            services.contains(&dns) && dns > nth_address(services, 1),
            "--cluster-dns {dns} must lie in --service-cidr {services}, after its first address"
        );
        Ok(())
    }

    pub fn check_apart_from_host(&self) -> anyhow::Result<()> {
        for (flag, ranges) in [("--cluster-cidr", &self.cluster_cidr), ("--service-cidr", &self.service_cidr)] {
            if let Some((range, (subnet, link))) = ranges.iter().find_map(|range| Some((range, host::overlap(*range)?)))
            {
                bail!(
                    "{flag} {range} overlaps this machine's network ({subnet} on {link}) and would cut it off; choose another range"
                );
            }
        }
        Ok(())
    }

    pub fn dns_address(&self) -> IpAddr {
        self.cluster_dns.unwrap_or(nth_address(self.service_cidr[0], 10))
    }

    /// Gives the node the ranges of its Node object.
    pub fn assign(&self, ranges: &[String]) -> anyhow::Result<()> {
        let ranges = ranges.iter().map(|range| range.parse()).collect::<Result<Vec<IpNet>, _>>()?;
        let fits = ranges.len() == self.cluster_cidr.len()
            && ranges.iter().zip(&self.cluster_cidr).all(|(own, all)| all.contains(own));
        ensure!(
            fits,
            "the node's pod ranges {ranges:?} are not within {:?}; start with the --cluster-cidr that the cluster was made with",
            self.cluster_cidr
        );
        self.assigned.get_or_init(|| ranges);
        Ok(())
    }

    /// A node that has been assigned none has the first /24 or /64 of each of the cluster's ranges.
    pub fn pod_ranges(&self) -> PodRanges {
        let first_block = |range: &IpNet| {
            IpNet::new_assert(range.network(), range.prefix_len().max(if range.addr().is_ipv4() { 24 } else { 64 }))
        };
        let node = self.assigned.get().cloned().unwrap_or_else(|| self.cluster_cidr.iter().map(first_block).collect());
        PodRanges { cluster: self.cluster_cidr.clone(), node, is_foreign: self.flannel_backend == "none" }
    }

    /// One for each of the cluster's families. With no network at all, it is the address that pods use for the node.
    pub fn node_addresses(&self, of_machine: &[IpAddr]) -> Vec<IpAddr> {
        let on_link = self.flannel_iface.as_deref().map(host::addresses_on);
        let choose = |gateway| {
            *self
                .node_ip
                .iter()
                .chain(on_link.as_deref().unwrap_or(of_machine))
                .find(|own| Family::of(gateway).has(own))
                .unwrap_or(&gateway)
        };
        self.pod_ranges().gateways().into_iter().map(choose).collect()
    }
}
