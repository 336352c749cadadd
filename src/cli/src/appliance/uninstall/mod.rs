//! `coracle uninstall`. The service's files and the program go last, so that a run that fails can be repeated.

mod remover;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use coracle_host::files::{self, At};
use coracle_network::host::leave;
use coracle_runtime::cgroups;
use remover::Remover;

use super::service::Definition;
use super::{CONFIG_FOLDER, HELPERS_CGROUP, given_files, pods, processes};
use crate::server;

/// In the data folder. Each has a folder for every pod, named by its UID, and all that is mounted there is ours.
const POD_FOLDERS: [&str; 2] = ["agent/sandboxes", "agent/kubelet/pods"];
/// What the installer leaves beside the program when it is cut short.
const INSTALLER_LEFTOVERS: [&str; 3] = [".coracle-new", ".coracle-previous", ".coracle-previous.part"];

#[derive(clap::Args)]
pub struct Options {
    /// Delete the local volumes too
    #[arg(long)]
    purge: bool,
    /// The data folder, if neither the service nor the configuration names it
    #[arg(short, long)]
    data_dir: Option<PathBuf>,
    /// The configuration file, if the service does not name it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    crate::require_root("coracle uninstall")?;
    let mut flags = Vec::new();
    for (name, path) in [("data-dir", &options.data_dir), ("config", &options.config)] {
        let path = path.as_ref().map(std::path::absolute).transpose()?;
        flags.extend(path.map(|path| format!("--{name}={}", path.display())));
    }
    let service = Definition::installed_with(flags)?;
    let is_installed = service.program.is_absolute();
    if is_installed {
        std::env::set_current_dir("/")?;
    }
    let server = service.options().context("nothing was removed, since the configuration says where the data is")?;
    let data_dir = resolved(&server.data_dir);
    refuse_other_cluster(&data_dir)?;

    crate::print("Stopping the pods and the server\n")?;
    pods::stop(Some(&data_dir))?;
    is_installed.then(|| service.init.stop());
    let lock = data_dir.join("lock");
    let servers = || processes::servers().iter().filter(|it| it.has_open(&lock)).map(|server| server.id).collect();
    processes::end(Duration::from_secs(60), servers)?;
    anyhow::ensure!(!super::is_in_use(&data_dir), "a server elsewhere still uses {}; stop it", data_dir.display());
    let uids = pod_uids(&data_dir)?;
    leave_the_kernel(&data_dir, &uids)?;

    let storage = resolved(&server.addons.storage_root(&data_dir)?);
    let mut remover = Remover::sparing((!options.purge).then(|| storage.clone()));
    remove_logs(&uids, &mut remover)?;
    remove_plugin_files(&server, &data_dir)?;
    remove_data(&data_dir, options.purge.then_some(&storage), &mut remover)?;
    remove_kubeconfig(&server)?;
    given_files::remove()?.iter().for_each(|path| remover.note(path, "it has changed since it was installed"));
    remover.remove(CONFIG_FOLDER.as_ref())?;
    if is_installed {
        remove_service(&service, &mut remover)?;
    } else {
        remover.note(&std::env::current_exe()?, "the installer did not put it there");
    }
    if !options.purge && fs::remove_dir(&storage).is_err() && storage.exists() {
        remover.note(&storage, "it holds your volumes");
    } else if fs::remove_dir(&data_dir).is_err() && data_dir.exists() {
        remover.note(&data_dir, "it is a mount, or holds what is not ours to delete");
    }
    crate::print(format!("{}Coracle is uninstalled.\n", remover.notes()))
}

fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or(path.to_owned())
}

/// The links, tables and cgroups are the machine's, whichever data folder their server has.
fn refuse_other_cluster(data_dir: &Path) -> anyhow::Result<()> {
    let (name, cure) = (data_dir.display(), "Nothing was removed; name that folder with --data-dir");
    if let Some(server) = processes::servers().iter().find(|server| !server.has_open(&data_dir.join("lock"))) {
        // One that has only just started has no lock yet.
        std::thread::sleep(Duration::from_secs(2));
        let is_other = |it: &processes::Process| it.id == server.id && !it.has_open(&data_dir.join("lock"));
        let id = server.id;
        anyhow::ensure!(!processes::servers().iter().any(is_other), "the server {id} does not use {name}. {cure}");
    }
    let own = resolved(&data_dir.join(POD_FOLDERS[0]));
    match processes::supervisors().iter().find(|(_, folder)| folder.exists() && !resolved(folder).starts_with(&own)) {
        Some((_, folder)) => anyhow::bail!("a pod runs from {}, not from {name}. {cure}", folder.display()),
        None => Ok(()),
    }
}

fn pod_uids(data_dir: &Path) -> anyhow::Result<Vec<String>> {
    let mut folders: Vec<_> = processes::supervisors().into_iter().map(|(_, folder)| folder).collect();
    for parent in POD_FOLDERS {
        folders.extend(files::list(&data_dir.join(parent))?);
    }
    let uids: BTreeSet<_> = folders.iter().map(|folder| files::name_of(folder).to_owned()).collect();
    Ok(uids.into_iter().filter(|uid| !uid.is_empty()).collect())
}

fn leave_the_kernel(data_dir: &Path, uids: &[String]) -> anyhow::Result<()> {
    let has_run_pods = !cgroups::folders(HELPERS_CGROUP)?.is_empty();
    if has_run_pods {
        pods::remove_cgroups(uids)?;
    }
    let helpers = || processes::supervisors().into_iter().map(|(id, _)| id).chain(processes::keepers()).collect();
    processes::end(Duration::ZERO, helpers)?;
    cgroups::remove(HELPERS_CGROUP)?;
    POD_FOLDERS
        .iter()
        .chain(&["agent/kubelet/plugins", "agent/cni"])
        .try_for_each(|folder| files::unmount_tree(&resolved(&data_dir.join(folder))))?;
    // This fails where AppArmor is off, or no pod has needed the profile.
    has_run_pods.then(|| fs::write("/sys/kernel/security/apparmor/.remove", "coracle-default"));
    crate::block_on(async { leave::remove_links().await.and(leave::remove_tables().await) })
}

fn remove_plugin_files(server: &server::Options, data_dir: &Path) -> anyhow::Result<()> {
    let root = server.node.settings(data_dir)?.plugin_root;
    if root.is_symlink() && resolved(&root).starts_with(data_dir) {
        fs::remove_file(&root).at(&root)?;
    }
    Ok(crate::cni_plugin::remove(&server.node.runtime_settings()?)?)
}

/// Another kubelet's logs lie in the same folders.
fn remove_logs(uids: &[String], remover: &mut Remover) -> anyhow::Result<()> {
    let is_ours = |path: &Path| uids.iter().any(|uid| path.to_string_lossy().contains(&format!("_{uid}")));
    for folder in ["/var/log/containers", "/var/log/pods"].map(Path::new) {
        for entry in files::list(folder)?.iter().filter(|it| is_ours(&it.read_link().unwrap_or(it.to_path_buf()))) {
            remover.remove(entry)?;
        }
        fs::remove_dir(folder).ok();
    }
    Ok(())
}

/// A folder that the user chose, such as a whole disk, may hold other things too, so only what has our names goes.
fn remove_data(data_dir: &Path, storage: Option<&PathBuf>, remover: &mut Remover) -> anyhow::Result<()> {
    match storage {
        Some(storage) if *storage == data_dir.join("storage") => remover.remove(storage)?,
        Some(storage) => {
            let volumes = files::list(storage)?.into_iter().filter(|it| files::name_of(it).starts_with("pvc-"));
            volumes.into_iter().try_for_each(|volume| remover.remove(&volume))?;
            fs::remove_dir(storage).ok();
        }
        None => {}
    }
    // Every server makes the lock first. It goes last.
    let lock = data_dir.join("lock");
    if lock.is_file() || data_dir == Path::new(server::DEFAULT_DATA_DIR) {
        let is_ours = |name: &str| ["agent", "server"].contains(&name) || name.starts_with("server.before-");
        for entry in files::list(data_dir)?.iter().filter(|entry| is_ours(files::name_of(entry))) {
            remover.remove(entry)?;
        }
        remover.remove(&lock)?;
    }
    Ok(())
}

/// One that has other clusters too is somebody's own by now.
fn remove_kubeconfig(server: &server::Options) -> anyhow::Result<()> {
    let path = &server.write_kubeconfig;
    if path.is_file() && fs::read_to_string(path).is_ok_and(|text| text.matches("server: https://").count() == 1) {
        fs::remove_file(path).at(path)?;
    }
    Ok(())
}

fn remove_service(service: &Definition, remover: &mut Remover) -> anyhow::Result<()> {
    let init = service.init;
    init.other_files().into_iter().chain([init.main_file()]).try_for_each(|path| remover.remove(path))?;
    init.forget();
    INSTALLER_LEFTOVERS.iter().try_for_each(|name| remover.remove(&service.program.with_file_name(name)))?;
    fs::remove_file(&service.program).unwrap_or_else(|error| remover.note(&service.program, &error.to_string()));
    Ok(())
}
