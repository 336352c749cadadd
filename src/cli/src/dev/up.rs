//! `coracle dev up`: from flags to a new cluster's settings.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use coracle_host::files::{self, At};

use super::cluster::{Cluster, Settings, user_folder};
use super::ports::{self, Port};
use super::volumes::Volume;
use super::{DEFAULT_NAME, kubeconfig, lifecycle, members, users};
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
    /// Add this many agents, named agent-1 and so on
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "api_only", value_parser = clap::value_parser!(u8).range(..=i64::from(members::MAX_MEMBERS)))]
    agents: u8,
    /// Keep image pulls and DNS inside the cluster's own network too
    #[arg(long)]
    offline: bool,
    /// Give the node and its pods a route out, through slirp4netns
    #[arg(long, conflicts_with = "offline")]
    egress: bool,
    /// Forward a port of the host's loopback to one of the node; may be repeated
    #[arg(short, long, value_name = ports::FORM)]
    publish: Vec<Port>,
    /// Show a folder or file of the host at another place on the node; may be repeated
    #[arg(short, long, value_name = "SRC:DEST[:ro]", conflicts_with_all = ["api_only", "no_node"])]
    volume: Vec<Volume>,
    /// Add the cluster to your kubeconfig as its current context, until `down`
    #[arg(long)]
    merge_kubeconfig: bool,
    /// Flags for `coracle server`
    #[arg(last = true, value_name = "SERVER FLAGS")]
    server_flags: Vec<String>,
}

fn path(path: PathBuf) -> anyhow::Result<String> {
    path.into_os_string().into_string().ok().context("CORACLE_DEV_HOME is not UTF-8")
}

/// For a server or an agent.
pub fn machine_arguments(machine: &Cluster, offline: bool) -> anyhow::Result<Vec<String>> {
    Ok(vec![
        format!("--data-dir={}", path(machine.data_dir())?),
        format!("--node-name={}", machine.name()),
        "--listen-on-stdin".into(),
        // Loading a profile would change the host.
        "--kubelet-arg=apparmor-default=false".into(),
        if offline { "--resolv-conf=/dev/null".into() } else { format!("--host-side={}", path(machine.0.clone())?) },
    ])
}

impl Options {
    fn server_arguments(&self) -> anyhow::Result<Vec<String>> {
        let mut arguments = machine_arguments(&self.name, self.offline)?;
        arguments.push(format!("--write-kubeconfig={}", path(self.name.kubeconfig())?));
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
    let (cluster, name, mut server_arguments) = (&options.name, options.name.name(), options.server_arguments()?);
    // For `--help`, and the usual complaint about a flag.
    let flags = server::config::Flags::<false>::augment_args(clap::Command::new("coracle server"));
    flags.no_binary_name(true).get_matches_from(&server_arguments);
    ensure!(cluster.0.parent() == Some(&super::cluster::home()?), "`coracle dev add` starts a further machine");
    let server = server::config::load(server_arguments.iter().map(Into::into).collect())?;
    server.check()?;
    let is_in_place = server.data_dir == cluster.data_dir() && server.write_kubeconfig == cluster.kubeconfig();
    ensure!(
        is_in_place,
        "a dev cluster chooses its own --data-dir and --write-kubeconfig; set CORACLE_DEV_HOME to move them"
    );
    // The machine's own file may hold logins, and be root's alone.
    if !nix::unistd::geteuid().is_root()
        && server.pulls.settings().registries == Path::new(server::pulls::DEFAULT_REGISTRIES)
        && let Some(folder) = user_folder("XDG_CONFIG_HOME", ".config")
    {
        server_arguments.insert(0, format!("--private-registry={}", folder.join("coracle/registries.yaml").display()));
    }
    let merge_into = options.merge_kubeconfig.then(kubeconfig::users_file).transpose()?;
    let entered = users::enter_widest()?;
    let mut settings = Settings {
        server_arguments,
        offline: options.offline,
        ids: entered.as_ref().map(|entered| entered.ids.clone()),
        working_dir: std::env::current_dir().ok().filter(|folder| folder.to_str().is_some()),
        egress: options.egress,
        ports: options.publish,
        volumes: options.volume,
        ..Settings::default()
    };
    lifecycle::check(cluster, &settings)?;
    files::create_folder(cluster.home(), 0o700)?;
    match fs::create_dir(&cluster.0) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
            let or_start =
                if cluster.holder().is_ok() { "".into() } else { format!(" run `coracle dev start {name}`,") };
            bail!(
                "the dev cluster {name} exists;{or_start} choose another name, or remove it with `coracle dev down {name}`"
            )
        }
        other => other.at(&cluster.0)?,
    }
    let mut start = || {
        cluster.save(&settings)?;
        let _turn = cluster.take_turn()?;
        lifecycle::launch(cluster, &mut settings)?;
        for number in 1..=options.agents {
            members::add(&cluster.member(&format!("agent-{number}")), true, Vec::new())?;
        }
        merge_into.as_ref().map_or(Ok(()), |file| kubeconfig::merge(cluster, &mut settings, file))
    };
    start().inspect_err(|_| _ = lifecycle::remove(cluster))?;
    lifecycle::warn_of_limits(&settings, entered.as_ref().and_then(|entered| entered.why_single.as_deref()));
    let kubectl = if merge_into.is_some() { "kubectl".into() } else { format!("coracle dev exec {name} -- kubectl") };
    crate::print(format!("The dev cluster {name} is up. Use it:  {kubectl} get all\n{}", ports::table(&settings.ports)))
}
