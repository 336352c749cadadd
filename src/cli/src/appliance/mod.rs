//! Coracle on a machine of its own: whether it can run there, its service, and its removal.

mod check;
mod given_files;
mod pods;
mod processes;
mod service;
mod uninstall;

use std::path::Path;
use std::sync::LazyLock;

use coracle_keeper::Keeper;
use coracle_runtime::cgroups;

const CONFIG_FOLDER: &str = "/etc/coracle";
/// Where the runtime puts the pods' supervisors, which a service manager that stops the server leaves alone.
const HELPERS_CGROUP: &str = "coracle-pods";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether this machine can run the server, and how to cure each problem
    Check {
        /// Flags of `coracle server`, beside those of the installed service
        #[arg(value_name = "SERVER FLAGS", trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<String>,
    },
    /// Stop all pods, and remove the cluster, its service and this program from the machine
    Uninstall(uninstall::Options),
    /// The steps that the installer and the service's files call
    #[command(subcommand, hide = true)]
    Service(service::Command),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Check { flags } => check::run(&service::Definition::installed_with(flags)?.options()?),
        Command::Uninstall(options) => uninstall::run(options),
        Command::Service(command) => service::run(command),
    }
}

pub fn helper(program: &str) -> Option<fn() -> anyhow::Result<i32>> {
    (program == coracle_keeper::process::NAME).then_some(coracle_keeper::process::main)
}

/// Opens the sockets that must outlast this server.
pub fn keeper() -> &'static Keeper {
    static KEEPER: LazyLock<Keeper> = LazyLock::new(|| Keeper::adopt(join_helpers));
    &KEEPER
}

fn join_helpers(pid: u32) -> anyhow::Result<()> {
    // The runtime does the same, but may not have got that far.
    cgroups::host::delegate(Path::new(cgroups::ROOT))?;
    cgroups::create(HELPERS_CGROUP)?;
    Ok(cgroups::folders(HELPERS_CGROUP)?.iter().try_for_each(|folder| cgroups::join(folder, pid))?)
}

/// Whether a server runs on the folder. Asking creates nothing.
fn is_in_use(data_dir: &Path) -> bool {
    std::fs::File::open(data_dir.join("lock")).is_ok_and(|lock| lock.try_lock_shared().is_err())
}
