//! A dev cluster's further machines. Each has a holder and namespaces of its own, and a link to the first one's bridge.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, ensure};
use coracle_host::files::{self, At};
use coracle_network::links::Links;
use ipnet::IpNet;

use super::cluster::{Cluster, Settings};
use super::isolate::NODE_ADDRESSES;
use super::{lifecycle, up, users};
use crate::server::config;

pub const MAX_MEMBERS: u8 = 100;
const BRIDGE: &str = "lan";

#[derive(clap::Args)]
pub struct Options {
    /// Such as default/agent-3
    #[arg(value_name = "NAME/MACHINE")]
    machine: Cluster,
    /// Run a server there, which needs the --datastore-endpoint of the first
    #[arg(long)]
    server: bool,
    /// Flags for `coracle agent`, or `coracle server`
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let first = options.machine.first().context("write the cluster's name, a slash, and the new machine's")?;
    users::join(first.holder()?)?;
    let _turn = first.take_turn()?;
    let address = add(&options.machine, !options.server, options.flags)?;
    crate::print(format!("{} is up, at {address}\n", options.machine.name()))
}

fn addresses(number: u8) -> [IpNet; 2] {
    let v6 = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x100 + u16::from(number));
    [IpNet::new_assert(Ipv4Addr::new(192, 0, 2, 100 + number).into(), 24), IpNet::new_assert(v6.into(), 64)]
}

/// The caller is in the cluster's user namespace, and has its turn. Returns the machine's address.
pub fn add(machine: &Cluster, is_agent: bool, flags: Vec<String>) -> anyhow::Result<IpAddr> {
    let first = machine.first().context("it belongs to no cluster")?;
    let (model, taken) =
        (first.settings()?, Vec::from_iter(first.members()?.iter().filter_map(|it| it.settings().ok()?.number)));
    let number = (1..=MAX_MEMBERS).find(|number| !taken.contains(number));
    let number = number.with_context(|| format!("a dev cluster has at most {MAX_MEMBERS} further machines"))?;
    let port = config::load(model.server_arguments.iter().map(Into::into).collect())?.https_listen_port;
    let url = format!("https://{}:{port}", NODE_ADDRESSES[0].addr());
    let mut arguments = up::machine_arguments(machine, model.offline)?;
    arguments.extend(model.server_arguments.iter().filter(|it| it.starts_with("--private-registry=")).cloned());
    arguments.push(format!("--token-file={}", first.data_dir().join("server/token").display()));
    arguments.push(if is_agent {
        format!("--server={url}")
    } else {
        format!("--write-kubeconfig={}", machine.kubeconfig().display())
    });
    arguments.extend(flags);
    let words = arguments.iter().map(Into::into).collect();
    let options = if is_agent { config::load_agent(words, &Default::default()) } else { config::load(words) }?;
    ensure!(options.data_dir == machine.data_dir(), "a dev cluster chooses its own --data-dir");
    let mut settings = Settings {
        server_arguments: arguments,
        is_agent,
        number: Some(number),
        working_dir: std::env::current_dir().ok().filter(|folder| folder.to_str().is_some()),
        host_port: 0,
        holder: 0,
        cgroups: Vec::new(),
        ports: Vec::new(),
        merged: Vec::new(),
        ..model
    };
    lifecycle::check(machine, &settings)?;
    ensure!(
        !machine.0.exists(),
        "{} exists; choose another name, or remove it with `coracle dev down`",
        machine.name()
    );
    files::create_folder(&machine.0, 0o700)?;
    let mut start = || {
        files::replace(&machine.kubeconfig(), first.kubeconfig_for(&url)?, 0o600)?;
        lifecycle::launch(machine, &mut settings)
    };
    start().inspect_err(|_| _ = lifecycle::remove(machine)).map(|()| addresses(number)[0].addr())
}

/// The first machine's network. It must be opened while `/proc` is still the host's.
pub fn open_lan(machine: &Cluster) -> anyhow::Result<Option<File>> {
    let open = |first: Cluster| {
        let path = format!("/proc/{}/ns/net", first.holder()?);
        anyhow::Ok(File::open(&path).at(&path)?)
    };
    machine.first().map(open).transpose()
}

/// Gives this thread a network whose `eth0` is on the bridge in `lan`.
pub async fn plug_in(lan: &File, number: u8) -> anyhow::Result<()> {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET)?;
    let (own, there, port) = (Links::connect()?, Links::connect_in(lan)?, format!("machine-{number}"));
    there.add_switch(BRIDGE).await?;
    coracle_host::helper::on_own_thread(|| {
        nix::sched::setns(lan, nix::sched::CloneFlags::CLONE_NEWNET)?;
        // The first machine's own rules and addresses have nothing to do with what merely passes the switch.
        fs::write(format!("/proc/sys/net/ipv6/conf/{BRIDGE}/disable_ipv6"), "1").ok();
        for name in ["iptables", "ip6tables"] {
            fs::write(format!("/proc/sys/net/bridge/bridge-nf-call-{name}"), "0").ok();
        }
        anyhow::Ok(())
    })?;
    // That of an earlier run goes with its namespace, but not at once.
    there.delete(&port).await?;
    own.add_veth("eth0", &port, Some(lan)).await?;
    for name in ["eth0-end", &port] {
        there.attach(name, BRIDGE).await?;
    }
    own.set_up("lo").await?;
    let (link, [v4, v6]) = (own.set_up("eth0").await?, addresses(number));
    own.add_address(link, v4).await?;
    // A kernel may have no IPv6.
    own.add_address(link, v6).await.ok();
    Ok(())
}
