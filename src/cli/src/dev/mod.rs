//! Dev clusters: the same server, in namespaces and cgroups of its own.

mod cluster;
mod holder;
mod host_side;
mod isolate;
mod up;

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;

use anyhow::Context;
use cluster::Cluster;
use coracle_host::files::At;
pub use host_side::{HostPuller, HostSide};

const DEFAULT_NAME: &str = "default";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a cluster, and wait until it takes pods
    Up(up::Options),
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
    /// Show the clusters
    List,
    /// Print a kubeconfig that works from the host
    Kubeconfig {
        #[arg(default_value = DEFAULT_NAME)]
        name: Cluster,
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
    (program == holder::NAME).then_some(holder::main)
}

pub fn run(command: Command) -> anyhow::Result<()> {
    crate::require_root("coracle dev")?;
    match command {
        Command::Up(options) => up::run(options),
        Command::Exec { name, command } => exec(&name, &command),
        Command::Import { name, archive } => {
            name.settings()?;
            crate::image::import(&crate::server::image_store(&name.data_dir()), archive)
        }
        Command::Restart { name, kill } => holder::start_daemon(&name, kill),
        Command::List => list(),
        Command::Kubeconfig { name } => crate::print(name.host_kubeconfig()?),
        Command::Logs { name } => {
            name.settings()?;
            crate::print(fs::read(name.log()).at(name.log())?)
        }
        Command::Down { name } => name.remove(),
    }
}

fn exec(cluster: &Cluster, command: &[OsString]) -> anyhow::Result<()> {
    let namespace = format!("/proc/{}/ns/net", cluster.holder()?);
    nix::sched::setns(File::open(&namespace).at(&namespace)?, nix::sched::CloneFlags::CLONE_NEWNET).at(&namespace)?;
    let (program, arguments) = command.split_first().context("no command")?;
    let error = std::process::Command::new(program).args(arguments).env("KUBECONFIG", cluster.kubeconfig()).exec();
    eprintln!("coracle: cannot run {}: {error}", program.display());
    std::process::exit(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}

fn list() -> anyhow::Result<()> {
    let clusters = Cluster::all()?;
    let width = clusters.iter().map(|cluster| cluster.name().len()).max().unwrap_or(0).max(4);
    let mut table = format!("{:width$}  STATE    API\n", "NAME");
    for cluster in clusters {
        let (state, url) = match cluster.holder().and_then(|_| cluster.settings()) {
            Ok(settings) => ("running", settings.host_url()),
            Err(_) => ("stopped", "-".into()),
        };
        table += &format!("{:width$}  {state}  {url}\n", cluster.name());
    }
    crate::print(table)
}
