//! Dev clusters: the same server, in namespaces and cgroups of its own.

mod cache;
mod cgroup;
mod cluster;
mod egress;
mod holder;
mod host_loopback;
mod host_side;
mod isolate;
mod kubeconfig;
mod lifecycle;
mod members;
mod ports;
mod relay;
mod up;
mod users;
mod volumes;

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Command as Process;
use std::time::Duration;

use anyhow::Context;
use cluster::Cluster;
use coracle_host::files::At;
pub use host_side::{HostPuller, HostSide};

const DEFAULT_NAME: &str = "default";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a cluster, and wait until it takes pods
    Up(up::Options),
    /// Add a machine to a cluster; other commands then take NAME/MACHINE
    Add(members::Options),
    /// Run a command on the cluster's network, with KUBECONFIG set
    Exec {
        name: Cluster,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Load an OCI or docker archive
    Import {
        name: Cluster,
        #[command(flatten)]
        archive: crate::image::Import,
    },
    /// Stop the daemon and start it again; pods keep running
    Restart {
        #[arg(default_value = DEFAULT_NAME)]
        name: Cluster,
        /// Stop it with SIGKILL instead of SIGTERM
        #[arg(long)]
        kill: bool,
    },
    /// Stop a cluster and its pods, and keep its state
    Stop {
        #[arg(default_value = DEFAULT_NAME)]
        name: Cluster,
        /// How long pods may take to end
        #[arg(long, value_name = "SECONDS", default_value_t = 10)]
        grace_period: u16,
    },
    /// Start a cluster that `stop` or a reboot has stopped
    Start {
        #[arg(default_value = DEFAULT_NAME)]
        name: Cluster,
    },
    /// Forward ports of the host's loopback to the node; with none, show those that are forwarded
    Publish {
        #[arg(default_value = DEFAULT_NAME)]
        name: Cluster,
        #[arg(value_name = ports::FORM)]
        ports: Vec<ports::Port>,
    },
    /// Close published ports
    Unpublish {
        name: Cluster,
        #[arg(required = true, value_name = "HOST_PORT[/udp]")]
        ports: Vec<ports::Port>,
    },
    /// Manage the image cache that the clusters share
    #[command(subcommand)]
    Cache(cache::Command),
    /// Show the clusters
    List,
    /// Print a kubeconfig that works from the host
    Kubeconfig {
        #[arg(default_value = DEFAULT_NAME)]
        name: Cluster,
        /// Add it to your kubeconfig as the current context instead, until `down`
        #[arg(long)]
        merge: bool,
    },
    /// Print the daemon's log
    Logs {
        #[arg(default_value = DEFAULT_NAME)]
        name: Cluster,
    },
    /// Stop a cluster and remove all of it
    Down {
        #[arg(default_value = DEFAULT_NAME)]
        name: Cluster,
    },
}

pub fn helper(program: &str) -> Option<fn() -> anyhow::Result<i32>> {
    match program {
        holder::NAME => Some(holder::main),
        users::MAPPER => Some(users::mapper_main),
        _ => None,
    }
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Up(options) => up::run(options),
        Command::Add(options) => members::run(options),
        Command::Exec { name, command } => exec(&name, &command),
        Command::Import { name, archive } => {
            users::enter_as_before(name.settings()?.ids.as_ref())?;
            let machines = [name.clone()].into_iter().chain(name.members()?);
            crate::image::import(
                &Vec::from_iter(machines.map(|it| crate::server::image_store(&it.data_dir()))),
                archive,
            )
        }
        Command::Restart { name, kill } => holder::start_daemon(&name, kill, name.log_size()),
        Command::Stop { name, grace_period } => lifecycle::stop(&name, Duration::from_secs(grace_period.into())),
        Command::Start { name } => lifecycle::start(&name),
        Command::Publish { name, .. } if name.first().is_some() => {
            anyhow::bail!("ports lead to the first machine; leave out the slash")
        }
        Command::Publish { name, ports } => ports::publish(&name, ports),
        Command::Unpublish { name, ports } => ports::unpublish(&name, ports),
        Command::Cache(command) => cache::run(command),
        Command::List => list(),
        Command::Kubeconfig { name, merge: false } => crate::print(name.host_kubeconfig()?),
        Command::Kubeconfig { name, merge: true } => {
            let ((_turn, mut settings), file) = (name.take_turn()?, kubeconfig::users_file()?);
            kubeconfig::merge(&name, &mut settings, &file)?;
            crate::print(format!("The current context of {} is {}\n", file.display(), kubeconfig::context_name(&name)))
        }
        Command::Logs { name } => {
            name.settings()?;
            crate::print(fs::read(name.log()).at(name.log())?)
        }
        Command::Down { name } => lifecycle::down(&name),
    }
}

fn exec(cluster: &Cluster, command: &[OsString]) -> anyhow::Result<()> {
    let holder = cluster.holder()?;
    let namespace = format!("/proc/{holder}/ns/net");
    // Root may enter a user's network as it is.
    let is_root = nix::unistd::geteuid().is_root();
    if !is_root {
        users::join(holder)?;
    }
    nix::sched::setns(File::open(&namespace).at(&namespace)?, nix::sched::CloneFlags::CLONE_NEWNET).at(&namespace)?;
    let (program, arguments) = command.split_first().context("no command")?;
    // The user is root in there, whose clusters are elsewhere.
    let home = (!is_root).then(|| ("CORACLE_DEV_HOME", cluster.home()));
    let error = Process::new(program).args(arguments).env("KUBECONFIG", cluster.kubeconfig()).envs(home).exec();
    eprintln!("coracle: cannot run {}: {error}", program.display());
    std::process::exit(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}

fn list() -> anyhow::Result<()> {
    let with_members = |first: Cluster| first.members().map(|members| [vec![first], members].concat());
    let clusters = Cluster::all()?.into_iter().map(with_members).collect::<Result<Vec<_>, _>>()?.concat();
    let width = clusters.iter().map(|cluster| cluster.full_name().len()).max().unwrap_or(0).max(4);
    let mut table = format!("{:width$}  STATE    API\n", "NAME");
    for cluster in clusters {
        let (state, url) = match cluster.holder().and_then(|_| cluster.settings()) {
            Ok(settings) if settings.is_agent => ("running", "-".into()),
            Ok(settings) => ("running", settings.host_url()),
            Err(_) => ("stopped", "-".into()),
        };
        table += &format!("{:width$}  {state}  {url}\n", cluster.full_name());
    }
    crate::print(table)
}
