//! Asks the kernel by trying, in namespaces that end with the trial.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use coracle_host::files::At;
use coracle_host::helper::on_own_thread;
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};

/// The first with `pidfd_open`.
const OLDEST: [u32; 2] = [5, 3];
const NO_NAMESPACES: &str = "cannot create namespaces; in a container, this needs --privileged";

pub fn is_recent() -> anyhow::Result<()> {
    let release = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();
    let numbers = release.split(|it: char| !it.is_ascii_digit()).map_while(|number| number.parse::<u32>().ok());
    ensure!(numbers.take(2).ge(OLDEST), "Linux {release} is too old; install {}.{} or later", OLDEST[0], OLDEST[1]);
    Ok(())
}

pub fn has_seccomp() -> anyhow::Result<()> {
    ensure!(
        fs::read_to_string("/proc/self/status").at("/proc/self/status")?.contains("\nSeccomp:"),
        "pods that ask for a profile cannot start; use a kernel with CONFIG_SECCOMP_FILTER"
    );
    Ok(())
}

pub fn in_new_network<F>(trial: impl FnOnce() -> F + Send) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>>,
{
    on_own_thread(|| unshare(CloneFlags::CLONE_NEWNET).context(NO_NAMESPACES).and_then(|()| crate::block_on(trial())))
}

/// Not every file system can hold a container's writable layer.
pub fn mounts_overlay(folder: &Path) -> anyhow::Result<()> {
    let scratch = tempfile::Builder::new().prefix(".coracle-check").tempdir_in(folder).at(folder)?;
    on_own_thread(|| {
        let none = None::<&str>;
        unshare(CloneFlags::CLONE_NEWNS).context(NO_NAMESPACES)?;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).context(NO_NAMESPACES)?;
        // Only this thread moves. Relative names keep the folder's own out of the mount's options.
        std::env::set_current_dir(scratch.path())?;
        ["lower", "upper", "work", "root"].iter().try_for_each(fs::create_dir)?;
        let layers = "lowerdir=lower,upperdir=upper,workdir=work";
        let mounted = mount(Some("overlay"), "root", Some("overlay"), MsFlags::empty(), Some(layers));
        ensure!(mounted != Err(Errno::ENODEV), "the kernel lacks it; load the module of CONFIG_OVERLAY_FS");
        let written = mounted.map_err(Into::into).and_then(|()| fs::write("root/trial", ""));
        umount2("root", MntFlags::MNT_DETACH).ok();
        written.map_err(|error| {
            let (name, cure) = (folder.display(), "choose a --data-dir on ext4, XFS or Btrfs");
            anyhow::anyhow!("the file system at {name} cannot hold containers' layers ({error}); {cure}")
        })
    })
}
