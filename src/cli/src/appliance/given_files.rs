//! Files that the installer put among other people's: kubectl, completions and kubeconfigs. Each is listed with its
//! checksum, and stays ours only while it has that.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use coracle_host::files::{self, At};
use nix::unistd::{Gid, Uid, setegid, seteuid, setgroups};

/// In the format of `sha256sum`.
const LIST: &str = "/etc/coracle/installed-files";

fn listed() -> anyhow::Result<BTreeMap<PathBuf, String>> {
    let text = files::optional(fs::read_to_string(LIST)).at(LIST)?.unwrap_or_default();
    Ok(text.lines().filter_map(|line| line.split_once("  ")).map(|(sum, path)| (path.into(), sum.into())).collect())
}

fn checksum(path: &Path) -> Option<String> {
    let mut file = path.symlink_metadata().ok()?.is_file().then(|| fs::File::open(path))?.ok()?;
    let (mut sum, mut block) = (ring::digest::Context::new(&ring::digest::SHA256), vec![0; 1 << 16]);
    while let length @ 1.. = file.read(&mut block).ok()? {
        sum.update(&block[..length]);
    }
    Some(hex::encode(sum.finish()))
}

pub fn record(path: &Path) -> anyhow::Result<()> {
    let mut all = listed()?;
    all.insert(path.into(), checksum(path).with_context(|| format!("cannot read {}", path.display()))?);
    let text: String = all.iter().map(|(path, sum)| format!("{sum}  {}\n", path.display())).collect();
    Ok(files::replace_durably(LIST.as_ref(), text, 0o600)?)
}

/// Writes it as the user, and never over a file of theirs. Returns where.
pub fn give_kubeconfig(kubeconfig: &[u8], user: Uid, group: Gid, home: &Path) -> anyhow::Result<PathBuf> {
    let (all, folder) = (listed()?, home.join(".kube"));
    let write = || {
        let is_ours = |path: &PathBuf| all.get(path).is_some_and(|sum| checksum(path).as_ref() == Some(sum));
        let places = ["config", "coracle.yaml"].map(|name| folder.join(name));
        let path = places.into_iter().find(|path| is_ours(path) || path.symlink_metadata().is_err());
        let path = path.with_context(|| format!("{} has a config and a coracle.yaml already", folder.display()))?;
        files::create_folder(&folder, 0o700)?;
        files::replace_durably(&path, kubeconfig, 0o600)?;
        anyhow::Ok(path)
    };
    setgroups(&[]).and_then(|()| setegid(group)).and_then(|()| seteuid(user))?;
    let written = write();
    seteuid(Uid::from_raw(0)).and_then(|()| setegid(Gid::from_raw(0)))?;
    written.and_then(|path| record(&path).map(|()| path))
}

/// Returns those that stay, since somebody has changed them.
pub fn remove() -> anyhow::Result<Vec<PathBuf>> {
    let mut changed = Vec::new();
    for (path, sum) in listed()?.into_iter().filter(|(path, _)| path.exists()) {
        if checksum(&path) == Some(sum) {
            fs::remove_file(&path).at(&path)?;
            path.parent().filter(|folder| folder.ends_with(".kube")).map(fs::remove_dir);
        } else {
            changed.push(path);
        }
    }
    Ok(changed)
}
