//! Binds a part of a volume. Containers may change the volume at any moment, so the part is reached through
//! descriptors, and no link can lead out.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::{ffi::OsStr, io};

use anyhow::{Context, ensure};
use coracle_host::files::{self, At};
use nix::fcntl::OFlag;
use nix::mount::{MsFlags, mount};

/// A path that names just what `open` does, whatever has been renamed since.
pub fn pinned(open: &File) -> PathBuf {
    format!("/proc/self/fd/{}", open.as_raw_fd()).into()
}

/// Opens a file of any type without reading it. A link is opened itself.
pub fn locate(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags((OFlag::O_PATH | OFlag::O_NOFOLLOW).bits()).open(path)
}

/// Folders that are missing are made, with the volume's mode.
pub fn bind(volume: &Path, part: &str, place: &Path) -> anyhow::Result<()> {
    let open = open_within(volume, Path::new(part))?;
    let parent = place.parent().context("no folder")?;
    files::create_folder(parent, 0o700)?;
    // The last attempt's may show a file that has been replaced since.
    files::unmount_tree(&parent.canonicalize()?.join(files::name_of(place)))?;
    fs::remove_dir(place).or_else(|_| fs::remove_file(place)).ok();
    if open.metadata()?.is_dir() { fs::create_dir(place) } else { fs::write(place, "") }.at(place)?;
    Ok(mount(Some(&pinned(&open)), place, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>).at(place)?)
}

fn open_within(volume: &Path, part: &Path) -> anyhow::Result<File> {
    let is_plain = part.components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir));
    ensure!(is_plain, "the subPath {part:?} must be relative, and must not contain '..'");
    let root = volume.canonicalize().at(volume)?;
    // Links are resolved by name first. The walk then follows none, so one that is planted meanwhile is refused.
    let whole = root.join(part);
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(whole.strip_prefix(start).ok()?));
    let resolved = whole.ancestors().find_map(resolve).context("the volume is gone")?;
    let within =
        resolved.strip_prefix(&root).ok().with_context(|| format!("the subPath {part:?} leads out of its volume"))?;
    let start = locate(&root).at(&root)?;
    let mode = start.metadata()?.permissions();
    within.iter().try_fold(start, |folder, name| step(&folder, name, &mode).with_context(|| format!("at {name:?}")))
}

fn step(folder: &File, name: &OsStr, mode: &fs::Permissions) -> anyhow::Result<File> {
    let path = pinned(folder).join(name);
    let is_new = path.symlink_metadata().is_err() && fs::create_dir(&path).is_ok();
    let open = locate(&path)?;
    let found = open.metadata()?;
    ensure!(!found.is_symlink(), "it is a link that leads nowhere");
    if is_new && found.is_dir() {
        fs::set_permissions(pinned(&open), fs::Permissions::from_mode(mode.mode() & 0o7777))?;
    }
    Ok(open)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_within_the_volume_and_never_out_of_it() {
        let scratch = tempfile::tempdir().unwrap();
        let volume = scratch.path().canonicalize().unwrap().join("volume");
        fs::create_dir_all(volume.join("real")).unwrap();
        for (name, target) in [("near", "real"), ("up", ".."), ("far", "/etc"), ("dangling", "../new")] {
            symlink(target, volume.join(name)).unwrap();
        }
        let reached =
            |part: &str| open_within(&volume, Path::new(part)).ok().map(|open| pinned(&open).read_link().unwrap());
        assert_eq!(reached("near/a/b"), Some(volume.join("real/a/b")));
        assert_eq!(
            ["up", "up/new", "far", "dangling", "dangling/a", "../new", "/etc"].map(reached),
            [const { None }; 7]
        );
        assert_eq!(files::list(scratch.path()).unwrap().len(), 1);
    }
}
