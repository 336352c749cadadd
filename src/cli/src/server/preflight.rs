//! What must hold before a server changes anything.

use std::fs::File;
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Context;
use coracle_host::files;

use super::Options;

/// Whether this machine can run pods.
pub fn check_node_support() -> anyhow::Result<()> {
    crate::require_root("running pods")?;
    coracle_network::nft::find_program()?;
    // A user namespace runs pods with whatever was delegated to it, and tells those that ask for more.
    if coracle_image::ids::in_user_namespace() && coracle_runtime::cgroups::is_v2() {
        return Ok(());
    }
    coracle_runtime::cgroups::host::check()
}

/// It lasts while the file is open.
pub fn lock_data_folder(folder: &std::path::Path) -> anyhow::Result<File> {
    let lock = || once_released(|| files::try_lock(&folder.join("lock")), |held| matches!(held, Ok(None)));
    let opened = files::create_folder(folder, 0o700).and_then(|()| lock());
    let held = opened.context("cannot use the data folder; run with sudo, or choose another with --data-dir")?;
    held.with_context(|| {
        format!("another server is using {}; stop it, or choose another folder with --data-dir", folder.display())
    })
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    once_released(
        || TcpListener::bind(address),
        |bound| bound.as_ref().is_err_and(|it| it.kind() == ErrorKind::AddrInUse),
    )
}

/// Tries for two seconds. A process that the last server had just forked holds that server's port and lock until it has
/// started its own program.
fn once_released<T>(take: impl Fn() -> T, is_held: impl Fn(&T) -> bool) -> T {
    for _ in 0..100 {
        match take() {
            outcome if is_held(&outcome) => std::thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
    take()
}

/// Takes the data folder and the API's port. The folder is made last, so that a refusal leaves nothing behind.
pub fn claim(options: &Options) -> anyhow::Result<(File, Vec<TcpListener>)> {
    if !options.disable_agent {
        check_node_support()?;
        match options.network.check_apart_from_host() {
            // A cluster's ranges cannot change, and one that has been moved to such a network had better run.
            Err(overlap) if options.data_dir.join("agent").exists() => eprintln!("coracle: warning: {overlap}"),
            outcome => outcome?,
        }
    }
    let folder = &options.data_dir;
    let lock = || lock_data_folder(folder);
    let existing = folder.exists().then(lock).transpose()?;
    let address = SocketAddr::new(options.bind_address(), options.https_listen_port);
    let mut listeners = vec![listen(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow::anyhow!(
            "port {} is in use; stop what listens there, or choose another with --https-listen-port",
            address.port()
        ),
        _ => anyhow::anyhow!("cannot listen on {address}: {error}. Check --bind-address and --https-listen-port"),
    })?];
    if options.listen_on_stdin {
        listeners.push(std::io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    Ok((existing.map_or_else(lock, Ok)?, listeners))
}

/// Sets what a daemon must not inherit, and starts its log.
pub fn prepare_process(options: &Options) -> anyhow::Result<()> {
    // Files that pods read must not depend on the mask of whoever started the daemon.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    // Each watch and each pod takes descriptors.
    crate::raise_descriptor_limit()?;
    options.logs.start()?;
    options.notes.iter().for_each(|note| tracing::warn!("{note}"));
    Ok(())
}

#[test]
fn a_lock_that_is_held_for_a_moment_is_waited_for() {
    let folder = tempfile::tempdir().unwrap();
    let inherited = lock_data_folder(folder.path()).unwrap();
    assert!(lock_data_folder(folder.path()).is_err());
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_millis(50));
        drop(inherited);
    });
    lock_data_folder(folder.path()).unwrap();
}
