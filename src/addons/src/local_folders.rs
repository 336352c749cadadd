//! The folders of this machine's local volumes. Both operations block.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use coracle_host::files::{self, At};

pub fn make(root: &Path, name: &str) -> anyhow::Result<PathBuf> {
    ensure!(name.starts_with("pvc-") && !name.contains('/'), "{name:?} cannot name a volume's folder");
    let path = root.join(&name[..name.floor_char_boundary(255)]);
    files::create_folder(root, 0o700).and_then(|()| files::create_folder(&path, 0o777))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o777)).at(&path).and_then(|()| files::sync(root))?;
    Ok(path)
}

/// What is mounted there is someone else's data. Links are removed, never followed.
pub fn remove(root: &Path, volume: &str, path: &Path) -> anyhow::Result<()> {
    let is_own = path.parent() == Some(root) && files::name_of(path).starts_with(&format!("{volume}_"));
    ensure!(is_own, "{} is not its folder in {}; delete it by hand", path.display(), root.display());
    let Some(real) = files::optional(path.canonicalize()).at(path)? else { return Ok(()) };
    if let Some(mount) = files::mounts()?.iter().find(|mount| mount.point.starts_with(&real)) {
        anyhow::bail!("something is mounted at {}; unmount it, and the volume will be deleted", mount.point.display());
    }
    Ok(fs::remove_dir_all(path).at(path)?)
}
