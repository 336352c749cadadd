//! Shows folders of the host at other places on the node. The node has the host's whole tree, and no mount point may be
//! made in that, so a folder that lacks one is replaced by a copy in memory whose entries are mounts.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, ensure};
use coracle_host::files::{self, At};
use coracle_runtime::MountTree;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde::{Deserialize, Serialize};

use super::cluster::Cluster;

const NONE: Option<&str> = None;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    source: PathBuf,
    destination: PathBuf,
    read_only: bool,
}

impl FromStr for Volume {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (source, destination, read_only) = match text.split(':').collect::<Vec<_>>()[..] {
            [source, destination] | [source, destination, "rw"] => (source, Path::new(destination), false),
            [source, destination, "ro"] => (source, Path::new(destination), true),
            _ => return Err("write SRC:DEST or SRC:DEST:ro; neither path may hold a colon".into()),
        };
        if !destination.is_absolute() || destination.components().any(|part| part == Component::ParentDir) {
            return Err("DEST must be an absolute path without `..`".into());
        }
        let source = std::path::absolute(source).map_err(|error| format!("SRC: {error}"))?;
        Ok(Self { source, destination: destination.components().collect(), read_only })
    }
}

/// The deepest part of `path` that exists, with no links in it, and the whole path from there.
fn resolve(path: &Path) -> (PathBuf, PathBuf) {
    let split = |part: &Path| Some((part.canonicalize().ok()?, path.strip_prefix(part).ok()?));
    let (existing, rest) = path.ancestors().find_map(split).unwrap_or(("/".into(), path));
    let whole = existing.join(rest).components().collect();
    (existing, whole)
}

pub fn check(Volume { source, destination, .. }: &Volume, cluster: &Cluster) -> anyhow::Result<()> {
    let found = source.metadata().at(source).context("the source of a --volume must exist; create it")?;
    let ((_, place), shown) = (resolve(destination), destination.display());
    let own = [resolve(&cluster.0).1, std::env::current_exe()?, "/var/log".into()];
    let hidden = own.iter().find(|own| own.starts_with(&place)).map(PathBuf::as_path);
    let kernels = ["/proc", "/sys", "/var/log"].map(Path::new).into_iter().find(|own| place.starts_with(own));
    if let Some(needed) = hidden.or(kernels).or(Some(Path::new("/dev")).filter(|dev| place == *dev)) {
        anyhow::bail!(
            "a volume at {shown} would disturb {}, which the node needs; choose another place",
            needed.display()
        );
    }
    ensure!(
        place.metadata().ok().is_none_or(|there| there.is_dir() == found.is_dir()),
        "one of {} and {shown} is a folder and the other is not; choose another place",
        source.display()
    );
    Ok(())
}

/// Plug-ins find the kubelet at a fixed path, so each node needs a folder of its own there.
pub fn for_plugins(cluster: &Cluster) -> io::Result<Volume> {
    let source = cluster.0.join("var-lib-kubelet");
    files::create_folder(&source, 0o755)?;
    Ok(Volume { source, destination: coracle_plugins::USUAL_ROOT.into(), read_only: false })
}

/// In a mount namespace of the cluster's own, before its mounts are shared.
pub fn mount_all(volumes: &[Volume], cluster: &Cluster) -> anyhow::Result<()> {
    // Every source is taken first, since one volume may hide another's.
    let trees = volumes.iter().map(|volume| Ok((copy_tree(volume)?, &volume.destination)));
    let mut trees = trees.collect::<io::Result<Vec<_>>>()?;
    trees.sort_by_key(|(_, destination)| destination.components().count());
    let (working_dir, mut replaced) = (std::env::current_dir(), Vec::new());
    for (tree, destination) in trees {
        let mut attach = || {
            let (existing, place) = resolve(destination);
            if existing != place {
                let is_ours =
                    existing.starts_with(resolve(&cluster.0).1) || replaced.contains(&existing.metadata()?.dev());
                if !is_ours {
                    replace_folder(&existing, &cluster.0.join("stage"))?;
                    replaced.push(existing.metadata()?.dev());
                }
                make_mount_point(&place, tree.is_folder()?)?;
            }
            tree.attach(&place)
        };
        attach()
            .with_context(|| format!("cannot mount a volume at {}; choose another place", destination.display()))?;
    }
    working_dir.and_then(std::env::set_current_dir).ok();
    Ok(())
}

fn make_mount_point(place: &Path, is_folder: bool) -> io::Result<()> {
    files::create_folder(if is_folder { place } else { place.parent().unwrap_or(place) }, 0o755)?;
    if is_folder { Ok(()) } else { File::create_new(place).map(drop).at(place) }
}

fn replace_folder(folder: &Path, stage: &Path) -> io::Result<()> {
    let entries = files::list(folder)?;
    files::create_folder(stage, 0o755)?;
    let mode = format!("mode={:o}", folder.metadata()?.mode() & 0o7777);
    mount(Some("tmpfs"), stage, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(&*mode)).at(stage)?;
    // It may lie beneath one of the entries.
    mount(NONE, stage, NONE, MsFlags::MS_UNBINDABLE, NONE)?;
    for entry in entries {
        let place = stage.join(entry.file_name().unwrap_or_default());
        let copy = |found: fs::Metadata| match found.is_symlink() {
            true => symlink(entry.read_link()?, &place),
            false => make_mount_point(&place, found.is_dir())
                .and_then(|()| Ok(mount(Some(&entry), &place, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)),
        };
        // One may go meanwhile, or be another user's FUSE mount.
        match entry.symlink_metadata().and_then(copy) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {}
            other => other.at(&entry)?,
        }
    }
    mount(NONE, stage, NONE, MsFlags::MS_PRIVATE, NONE)?;
    if folder != Path::new("/") {
        return mount(Some(stage), folder, NONE, MsFlags::MS_MOVE, NONE).at(folder);
    }
    nix::unistd::chdir(stage)?;
    nix::unistd::pivot_root(".", ".").and_then(|()| umount2(".", MntFlags::MNT_DETACH)).at("pivot_root")?;
    Ok(nix::unistd::chdir("/")?)
}

fn copy_tree(volume: &Volume) -> io::Result<MountTree> {
    let tree = MountTree::copy(&volume.source)?;
    if volume.read_only {
        let wish = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
        tree.set(&wish).at(&volume.source)?;
    }
    Ok(tree)
}
