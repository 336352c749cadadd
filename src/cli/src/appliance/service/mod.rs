//! The steps of `scripts/install.sh` that must know the server's flags. An installer may be older or newer than the
//! binary that it installs, so these keep their meaning like any other command.

mod definition;
mod flags;
mod init;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use coracle_host::files;
pub use definition::Definition;
pub use init::Init;

use super::{check, given_files, pods};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print what would be installed, as NAME=VALUE lines, and change nothing
    Plan(Request),
    /// Check the machine for that
    Check(Request),
    /// Write the service's files
    Write(Request),
    /// Have `uninstall` remove a file, unless it has changed by then
    Own { file: PathBuf },
    /// Give a user the kubeconfig on standard input, and print its path
    GiveKubeconfig { user: u32, group: u32, home: PathBuf },
    /// Stop every pod, even if the server is down
    PowerOff,
}

#[derive(clap::Args)]
pub struct Request {
    init: Init,
    program: PathBuf,
    /// Forget the flags and variables of the installed service
    #[arg(long)]
    reset: bool,
    /// The role and flags, after those of INSTALL_CORACLE_EXEC
    #[arg(last = true)]
    words: Vec<String>,
}

impl Request {
    fn wanted(&self) -> anyhow::Result<Definition> {
        let exec = std::env::var("INSTALL_CORACLE_EXEC").unwrap_or_default();
        let words = shlex::split(&exec).context("INSTALL_CORACLE_EXEC has a quote that is not closed")?;
        let installed = Definition::installed().or_else(|error| if self.reset { Ok(None) } else { Err(error) })?;
        let mut service = installed.unwrap_or_default();
        let earlier = (service.program.clone(), service.flags.clone());
        if self.reset {
            (service.role, service.flags, service.variables) = Default::default();
        }
        (service.init, service.program) = (self.init, self.program.clone());
        let wanted = service.updated([words, self.words.clone()].concat())?;
        match wanted.overruled_by.as_ref().filter(|_| (&wanted.program, &wanted.flags) != (&earlier.0, &earlier.1)) {
            Some(path) => anyhow::bail!("{} sets the service's command line; change it there", path.display()),
            None => Ok(wanted),
        }
    }
}

pub fn run(command: Command) -> anyhow::Result<()> {
    crate::require_root("coracle service")?;
    // As for the service, so that a relative path means the same.
    std::env::set_current_dir("/")?;
    match command {
        Command::Plan(request) => plan(&request.wanted()?),
        Command::Check(request) => check::run(&request.wanted()?.options()?),
        Command::Write(request) => write(&request.wanted()?),
        Command::Own { file } => given_files::record(&file),
        Command::GiveKubeconfig { user, group, home } => {
            let mut kubeconfig = Vec::new();
            ensure!(std::io::stdin().take(1 << 20).read_to_end(&mut kubeconfig)? > 0, "there is no kubeconfig to give");
            let path = given_files::give_kubeconfig(&kubeconfig, user.into(), group.into(), &home)?;
            crate::print(format!("{}\n", path.display()))
        }
        Command::PowerOff => {
            // Pods must stop even if somebody has broken the configuration since the server started.
            let options = Definition::installed_with(Vec::new()).and_then(|service| service.options());
            pods::stop(options.as_ref().ok().map(|options| &*options.data_dir))
        }
    }
}

fn plan(wanted: &Definition) -> anyhow::Result<()> {
    let has_cluster = |folder: &Path| folder.join("server/tls").exists();
    let earlier = Definition::installed().ok().flatten().and_then(|earlier| earlier.options().ok());
    let options = wanted.options()?;
    options.check()?;
    let folder = &options.data_dir;
    if let Some(earlier) = earlier.filter(|earlier| has_cluster(&earlier.data_dir) && !has_cluster(folder)) {
        anyhow::bail!(
            "the cluster is in {}, and {} would start an empty one. Stop the pods and the service and move the folder \
             first, or keep --data-dir as it was",
            earlier.data_dir.display(),
            folder.display()
        );
    }
    let contents = wanted.files(folder)?;
    let is_changed = contents.iter().any(|file| std::fs::read_to_string(&file.path).ok().as_ref() != Some(&file.text));
    crate::print(format!(
        "command={}\ndata_dir={}\nhas_cluster={}\nis_in_use={}\nis_changed={is_changed}\nhas_node={}\nis_agent={}\nhas_joined={}\n",
        wanted.summary(),
        folder.display(),
        has_cluster(folder),
        super::is_in_use(folder),
        !options.disable_agent,
        options.is_agent,
        folder.join("agent/joined.json").exists(),
    ))
}

fn write(wanted: &Definition) -> anyhow::Result<()> {
    files::create_folder(super::CONFIG_FOLDER.as_ref(), 0o755)?;
    for file in wanted.files(&wanted.options()?.data_dir)? {
        file.path.parent().map_or(Ok(()), |folder| files::create_folder(folder, 0o755))?;
        files::replace_durably(&file.path, file.text, file.mode)?;
    }
    Ok(())
}
