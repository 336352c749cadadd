//! The mounts that libcontainer starts from. They are in a namespace that only the container keeps, so they go when it does.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use anyhow::Context;
use coracle_host::files::{self, At};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use serde_json::Value;

use super::holder::Users;
use super::protocol::Start;
use crate::{MountTree, Propagation};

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

/// A detached copy of the mounts at `source`, in which the host's root appears as that of `users`.
fn copy(source: &Path, propagation: Propagation, users: Option<&Users>) -> anyhow::Result<MountTree> {
    let tree = MountTree::copy(source)?;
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
    tree.set(&attributes).at(source).context(match users {
        Some(_) => {
            "cannot map a mount's owners; hostUsers: false needs Linux 6.3 and a file system with ID-mapped mounts"
        }
        None => "cannot set a mount's propagation",
    })?;
    Ok(tree)
}

fn attach(tree: &MountTree, place: &Path) -> io::Result<()> {
    if tree.is_folder()? { fs::create_dir(place) } else { fs::write(place, "") }.at(place)?;
    tree.attach(place)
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
    // A user namespace may set no `trusted.` attribute.
    let attributes = if coracle_image::ids::in_user_namespace() { ",userxattr" } else { "" };
    let options = format!("lowerdir={},upperdir=upper,workdir=work,index=off{attributes}", lower.join(":"));
    let source = crate::processes::mount_source(&start.state.id);
    let overlay = |options: &str| mount(Some(source), "rootfs", Some("overlay"), MsFlags::empty(), Some(options));
    // Without `volatile` (Linux 5.10), every container's exit flushes the whole disk.
    let mounted = overlay(&format!("{options},volatile")).or_else(|_| overlay(&options));
    mounted.context(
        "cannot mount the image with overlayfs; the data folder must be on ext4, xfs, btrfs or tmpfs, \
         and a node without root needs Linux 5.12",
    )?;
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
