//! `coracle check`: each thing that the server needs of the machine, and the cure for what is missing.

mod boot_line;
mod kernel;

use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener};
use std::path::Path;

use anyhow::{Context, ensure};
use coracle_host::helper::find_program;
use coracle_network::host;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};

use super::processes;
use crate::server::Options;

const MIB: u64 = 1 << 20;
const ROOM_FOR_IMAGES: u64 = 500 * MIB;

#[derive(Default)]
struct Report {
    text: String,
    problems: usize,
}

impl Report {
    /// Without this, the server cannot run.
    fn need(&mut self, subject: &str, outcome: anyhow::Result<()>) {
        self.problems += usize::from(outcome.is_err());
        self.line("problem", subject, outcome);
    }

    fn want(&mut self, subject: &str, outcome: anyhow::Result<()>) {
        self.line("warning", subject, outcome);
    }

    fn line(&mut self, gravity: &str, subject: &str, outcome: anyhow::Result<()>) {
        self.text += &match outcome {
            Ok(()) => format!("ok       {subject}\n"),
            Err(error) => format!("{gravity}  {subject}: {error:#}\n"),
        };
    }
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let mut report = Report::default();
    let nearest = options.data_dir.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("/"));
    report.need("settings", options.check().and_then(|()| options.resolve_node_name().map(drop)));
    options.notes.iter().for_each(|note| report.want("settings", Err(anyhow::Error::msg(note.clone()))));
    report.need("data folder", is_writable(nearest));
    report.want("disk space", has_room(nearest));
    // A server that runs has the ports itself.
    let is_running = super::is_in_use(&options.data_dir);
    if !is_running && !options.is_agent {
        let cure = "or choose another with --https-listen-port";
        report.need("the API's port", is_free(options.bind_address(), options.https_listen_port, cure));
    }
    if !options.disable_agent {
        check_node(options, nearest, &mut report);
        if !is_running {
            check_node_ports(options, &mut report);
        }
    }
    let cure = "it is not on PATH; install the official one to use the cluster from this machine";
    report.want("kubectl", find_program("kubectl").map(drop).context(cure));
    crate::print(&report.text)?;
    ensure!(report.problems == 0, "the server cannot run here until each problem above is cured");
    crate::print("The server can run here.\n")
}

fn check_node(options: &Options, nearest: &Path, report: &mut Report) {
    let ranges = &options.network.cluster_cidr;
    report.need("kernel", kernel::is_recent());
    report.want("seccomp", kernel::has_seccomp());
    // A cluster's ranges cannot change, so the server only warns once it has them.
    let judge = if options.data_dir.join("agent").exists() { Report::want } else { Report::need };
    judge(report, "address ranges", options.network.check_apart_from_host());
    if let Err(error) = crate::require_root("running pods, and checking for them,") {
        return report.need("root", Err(error));
    }
    let cgroups = coracle_runtime::cgroups::host::check();
    report.need("cgroups", cgroups.map_err(|error| boot_line::diagnosis().map_or(error, anyhow::Error::msg)));
    if options.node.settings(&options.data_dir).is_ok_and(|kubelet| kubelet.cgroup_driver.name() == "systemd") {
        report.need("cgroup driver", coracle_runtime::cgroups::systemd::check());
    }
    report.need("overlayfs", kernel::mounts_overlay(nearest));
    report.need("pod links", kernel::in_new_network(|| host::trial::links(ranges)));
    report.need("nftables", kernel::in_new_network(|| host::trial::rules(ranges)));
    let findings = crate::block_on(async { Ok(host::firewall::findings(ranges).await) }).unwrap_or_default();
    if findings.is_empty() {
        report.want("firewall", Ok(()));
    }
    findings.into_iter().for_each(|finding| report.want("firewall", Err(anyhow::Error::msg(finding))));
}

fn check_node_ports(options: &Options, report: &mut Report) {
    if let Ok(kubelet) = options.node.settings(&options.data_dir) {
        let cure = "such as the kubelet of k3s, or choose another with --kubelet-arg=port=NUMBER";
        report.need("the kubelet's port", is_free(options.bind_address(), kubelet.port, cure));
    }
    if !options.is_disabled("traefik") && processes::keepers().is_empty() {
        for port in coracle_addons::ingress::PORTS {
            let cure = "or do without the ingress: --disable=traefik";
            report.want(&format!("the ingress's port {port}"), is_free(options.every_address(), port, cure));
        }
    }
}

fn is_free(address: IpAddr, port: u16, cure: &str) -> anyhow::Result<()> {
    TcpListener::bind((address, port)).map(drop).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow::anyhow!("port {port} is in use; stop the program that `ss -ltnp sport = {port}` names, {cure}")
        }
        ErrorKind::PermissionDenied => anyhow::anyhow!("port {port} needs root; run this with sudo"),
        _ => anyhow::anyhow!("cannot listen on {address} ({error}); check --bind-address and --cluster-cidr"),
    })
}

fn is_writable(folder: &Path) -> anyhow::Result<()> {
    let (name, cure) = (folder.display(), "choose another with --data-dir");
    ensure!(folder.is_dir(), "{name} is no folder; {cure}");
    access(folder, AccessFlags::W_OK)
        .map_err(|error| anyhow::anyhow!("cannot write to {name} ({}); run with sudo, or {cure}", error.desc()))
}

fn has_room(folder: &Path) -> anyhow::Result<()> {
    let disk = statvfs(folder)?;
    let free = disk.blocks_available() * disk.fragment_size();
    ensure!(
        free >= ROOM_FOR_IMAGES,
        "only {} MiB are free at {}, so pods may be evicted; make room, or choose another --data-dir",
        free / MIB,
        folder.display()
    );
    Ok(())
}
