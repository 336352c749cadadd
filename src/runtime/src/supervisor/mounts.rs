//! The mounts that libcontainer starts from. They are in a namespace that only the container keeps, so they go when it does.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use anyhow::Context;
use coracle_host::files::{self, At};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use serde_json::Value;

use super::holder::Users;
use super::protocol::Start;
use crate::Propagation;

/// Any folder would do that every host has, every user can reach, and no data folder is in.
const STAGE: &str = "/dev/pts";
const NONE: Option<&str> = None;

/// While this lives, the bundle's configuration points at the stage.
pub struct Staged {
    file: PathBuf,
    original: Vec<u8>,
    _namespaces: Vec<File>,
}

impl Drop for Staged {
    fn drop(&mut self) {
        fs::write(&self.file, &self.original).ok();
    }
}

/// libcontainer neither maps owners nor sets a bind mount's propagation, and the root of a pod with its own users cannot
/// enter the data folder. Such a container's mounts are therefore copied, set up, and offered at [`STAGE`].
pub fn prepare(bundle: &Path, start: &Start, users: Option<&Users>) -> anyhow::Result<Option<Staged>> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    if users.is_none() && start.volumes.iter().all(|(_, propagation)| *propagation == Propagation::None) {
        return mount_root(bundle, start, None).map(|()| None);
    }
    let file = bundle.join("config.json");
    let original = fs::read(&file)?;
    let mut config: Value = serde_json::from_slice(&original)?;
    let mut trees = Vec::new();
    for (index, bind) in
        config["mounts"].as_array_mut().into_iter().flatten().enumerate().filter(|(_, own)| own["type"] == "bind")
    {
        let place = Path::new(STAGE).join(index.to_string());
        let source = std::mem::replace(&mut bind["source"], place.to_string_lossy().into());
        let volume = start.volumes.iter().rfind(|(at, _)| at.to_str() == bind["destination"].as_str());
        let propagation = volume.map_or(Propagation::None, |(_, propagation)| *propagation);
        trees.push((
            copy(Path::new(source.as_str().unwrap_or_default()), propagation, users.filter(|_| volume.is_some()))?,
            place,
        ));
    }
    mount_root(bundle, start, users)?;
    let root = Path::new(STAGE).join("root");
    config["root"]["path"] = root.to_string_lossy().into();
    trees.push((copy(&bundle.join("rootfs"), Propagation::None, None)?, root));
    mount(Some("stage"), STAGE, Some("tmpfs"), MsFlags::empty(), Some("mode=755")).at(STAGE)?;
    trees.iter().try_for_each(|(tree, place)| attach(tree, place))?;

    // That root may not look at the supervisor either, only at its own descriptors.
    let mut namespaces = Vec::new();
    for namespace in config["linux"]["namespaces"].as_array_mut().into_iter().flatten() {
        if let Some(open) = namespace["path"].as_str().map(File::open).transpose()? {
            namespace["path"] = format!("/proc/self/fd/{}", open.as_raw_fd()).into();
            namespaces.push(open);
        }
    }
    fs::write(&file, config.to_string())?;
    Ok(Some(Staged { file, original, _namespaces: namespaces }))
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// A detached copy of the mounts at `source`, in which the host's root appears as that of `users`.
fn copy(source: &Path, propagation: Propagation, users: Option<&Users>) -> anyhow::Result<File> {
    let (path, flags) = (c_path(source)?, libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE as u32);
    // SAFETY: the path outlives the call.
    let descriptor = Errno::result(unsafe { libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags) })
        .at(source)?;
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    let tree = unsafe { File::from_raw_fd(descriptor as i32) };
    let attributes = libc::mount_attr {
        attr_set: users.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: match propagation {
            Propagation::None => libc::MS_PRIVATE,
            Propagation::HostToContainer => libc::MS_SLAVE,
            Propagation::Bidirectional => libc::MS_SHARED,
        },
        userns_fd: users.map_or(0, |users| users.namespace.as_raw_fd() as u64),
    };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel reads the empty path and the given size of the attributes.
    let set = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size_of_val(&attributes),
        )
    };
    Errno::result(set).at(source).context(match users {
        Some(_) => {
            "cannot map a mount's owners; hostUsers: false needs Linux 6.3 and a file system with ID-mapped mounts"
        }
        None => "cannot set a mount's propagation",
    })?;
    Ok(tree)
}

fn attach(tree: &File, place: &Path) -> io::Result<()> {
    if tree.metadata()?.is_dir() { fs::create_dir(place) } else { fs::write(place, "") }.at(place)?;
    let (path, flags) = (c_path(place)?, libc::MOVE_MOUNT_F_EMPTY_PATH);
    // SAFETY: both paths outlive the call.
    let moved = unsafe {
        libc::syscall(libc::SYS_move_mount, tree.as_raw_fd(), c"".as_ptr(), libc::AT_FDCWD, path.as_ptr(), flags)
    };
    Errno::result(moved).map(drop).at(place)
}

/// From here on, nothing that is mounted reaches the host.
fn mount_root(bundle: &Path, start: &Start, users: Option<&Users>) -> anyhow::Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    // Short relative names keep the options within a page, and free of characters that they cannot hold.
    std::env::set_current_dir(bundle)?;
    for folder in ["lower", "lower/empty", "upper", "work", "rootfs"] {
        files::create_folder(Path::new(folder), 0o755)?;
    }
    let (layers, owner, mut lower) = (&start.layers, users.map(|users| users.first_id), Vec::new());
    chown("upper", owner, owner)?;
    // overlayfs refuses a folder twice; only its highest place matters.
    for (index, layer) in layers.iter().enumerate().rev().filter(|(index, layer)| !layers[index + 1..].contains(layer))
    {
        let place = format!("lower/{index}");
        match users {
            Some(_) => attach(&copy(layer, Propagation::None, users)?, Path::new(&place))?,
            None => std::os::unix::fs::symlink(layer, &place)?,
        }
        lower.push(place);
    }
    lower.push("lower/empty".into());
    let options = format!("lowerdir={},upperdir=upper,workdir=work,index=off", lower.join(":"));
    let overlay = |options: &str| mount(Some("overlay"), "rootfs", Some("overlay"), MsFlags::empty(), Some(options));
    // Without `volatile` (Linux 5.10), every container's exit flushes the whole disk.
    let mounted = overlay(&format!("{options},volatile")).or_else(|_| overlay(&options));
    mounted.context("cannot mount the image with overlayfs; the data folder must be on ext4, xfs, btrfs or tmpfs")?;
    create_inside(&bundle.join("rootfs"), &start.working_dir, owner).context("cannot create the working directory")
}

/// Links in the image are followed within `root`, never to the host.
fn create_inside(root: &Path, folder: &Path, owner: Option<u32>) -> anyhow::Result<()> {
    let host = File::open("/")?;
    nix::unistd::chroot(root)?;
    nix::unistd::chdir("/")?;
    let missing: Vec<_> = folder.ancestors().filter(|part| !part.exists()).collect();
    let created =
        files::create_folder(folder, 0o755).and_then(|()| missing.iter().try_for_each(|new| chown(new, owner, owner)));
    nix::unistd::fchdir(host.as_raw_fd())?;
    nix::unistd::chroot(".")?;
    Ok(created?)
}
