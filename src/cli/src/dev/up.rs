use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;

use anyhow::Context;
use clap::Parser;
use coracle_host::files::{self, At};
use coracle_runtime::cgroups;

use super::cluster::{Cluster, Settings};
use super::{DEFAULT_NAME, holder};
use crate::server;

#[derive(clap::Args)]
pub struct Options {
    #[arg(default_value = DEFAULT_NAME)]
    name: Cluster,
    /// Run the API alone, with no controllers and no node
    #[arg(long, conflicts_with = "no_node")]
    api_only: bool,
    /// Run the API and the controllers, with no node
    #[arg(long)]
    no_node: bool,
    /// Keep image pulls and DNS inside the cluster's own network too
    #[arg(long)]
    offline: bool,
    /// Flags for `coracle server`
    #[arg(last = true, value_name = "SERVER FLAGS")]
    server_flags: Vec<String>,
}

impl Options {
    fn server_arguments(&self) -> anyhow::Result<Vec<String>> {
        let cluster = &self.name;
        let path = |path: std::path::PathBuf| {
            path.into_os_string().into_string().ok().context("CORACLE_DEV_HOME is not UTF-8")
        };
        let mut arguments = vec![
            format!("--data-dir={}", path(cluster.data_dir())?),
            format!("--write-kubeconfig={}", path(cluster.kubeconfig())?),
            format!("--node-name={}", cluster.name()),
            "--listen-on-stdin".into(),
            // Loading a profile would change the host.
            "--kubelet-arg=apparmor-default=false".into(),
            if self.offline {
                "--resolv-conf=/dev/null".into()
            } else {
                format!("--host-side={}", path(cluster.0.clone())?)
            },
        ];
        arguments.extend((self.api_only || self.no_node).then(|| "--disable-agent".into()));
        arguments.extend(
            ["--disable-controller-manager", "--disable-scheduler"]
                .map(String::from)
                .into_iter()
                .filter(|_| self.api_only),
        );
        Ok([arguments, self.server_flags.clone()].concat())
    }
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let (cluster, name, server_arguments) = (&options.name, options.name.name(), options.server_arguments()?);
    let server =
        server::Options::parse_from(["coracle server"].into_iter().chain(server_arguments.iter().map(String::as_str)));
    server.check()?;
    let is_in_place = server.data_dir == cluster.data_dir() && server.write_kubeconfig == cluster.kubeconfig();
    anyhow::ensure!(
        is_in_place,
        "a dev cluster chooses its own --data-dir and --write-kubeconfig; set CORACLE_DEV_HOME to move them"
    );
    if !server.disable_agent {
        server::check_node_support()?;
    }
    cluster.0.parent().map_or(Ok(()), |home| files::create_folder(home, 0o700))?;
    match fs::create_dir(&cluster.0) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
            anyhow::bail!(
                "the dev cluster {name} exists; choose another name, or remove it with `coracle dev down {name}`"
            )
        }
        other => other.at(&cluster.0)?,
    }
    let settings = Settings { server_arguments, offline: options.offline, ..Settings::default() };
    if let Err(error) = start(cluster, settings, !server.disable_agent) {
        cluster.remove().ok();
        return Err(error);
    }
    crate::print(format!("The dev cluster {name} is up. Use it:  coracle dev exec {name} -- kubectl get all\n"))
}

fn start(cluster: &Cluster, mut settings: Settings, runs_pods: bool) -> anyhow::Result<()> {
    cluster.save(&settings)?;
    let api = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .context("cannot listen on the loopback address; is the link lo up?")?;
    settings.host_port = api.local_addr()?.port();
    if runs_pods {
        // Clusters of one name may exist under several homes.
        let unique = format!(
            "coracle-dev-{}-{}",
            cluster.name(),
            coracle_api::names::short_hash(cluster.0.as_os_str().as_encoded_bytes())
        );
        settings.cgroups = cgroups::host::memberships()?.into_iter().map(|own| own.folder.join(&unique)).collect();
    }
    cluster.save(&settings)?;
    settings.cgroups.iter().try_for_each(|folder| create_cgroup(folder))?;

    let (_open, socket) = files::socket_path(&cluster.0, holder::SOCKET)?;
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.arg0(holder::NAME).arg(&cluster.0).stderr(File::options().create(true).append(true).open(cluster.log())?);
    // It gets both sockets ready made, so the first request needs no retry.
    command.stdin(OwnedFd::from(UnixListener::bind(socket)?)).stdout(OwnedFd::from(api));
    let spawned = coracle_host::helper::on_own_thread(move || {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWPID)?;
        command.spawn()
    });
    settings.holder = spawned.context("cannot create namespaces; in a container, this needs --privileged")?.id() as i32;
    cluster.save(&settings)?;
    holder::start_daemon(cluster, false)
}

fn create_cgroup(folder: &std::path::Path) -> anyhow::Result<()> {
    let parent = folder.parent().context("a cgroup has no parent")?;
    files::create_folder(folder, 0o755)?;
    cgroups::host::delegate(parent)?;
    // A v1 cpuset takes no process until it has CPUs and memory nodes.
    for file in
        ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|file| !cgroups::is_v2() && folder.join(file).exists())
    {
        fs::write(folder.join(file), fs::read(parent.join(file))?).at(folder)?;
    }
    Ok(())
}
