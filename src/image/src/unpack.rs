//! Turns a layer's tar archive into a folder that overlayfs can stack.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::path::{Component, Path, PathBuf};

use anyhow::Context;
use coracle_host::files;
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use tar::{Entry, EntryType};

use crate::digest::Hashing;
use crate::entries::{self, decompress};
use crate::ids::{self, GROUPS, USERS};

/// Unpacks into the new folder `target`. Returns the digest of the uncompressed archive.
pub fn layer(content: impl Read + Send, target: &Path) -> anyhow::Result<String> {
    let mut content = Hashing::new(decompress(content)?);
    files::create_folder(target, 0o755)?;
    // The thread will have no /proc to read these from.
    _ = (&*USERS, &*GROUPS);
    // The thread's root is the folder, so no name or link in the archive leads out of it.
    coracle_host::helper::on_own_thread(|| {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS)?;
        nix::unistd::chroot(target).context("unpacking an image needs root; use sudo")?;
        nix::unistd::chdir("/")?;
        nix::sys::stat::umask(Mode::empty());
        fs::set_permissions("/", fs::Permissions::from_mode(0o755))?;
        entries::each(BufReader::with_capacity(256 << 10, &mut content), |entry| {
            let path = rooted(&entry.path()?);
            place(entry, &path).with_context(|| path.display().to_string())
        })
    })?;
    Ok(content.finish()?)
}

/// The absolute path, with `.` and `..` resolved by name.
pub fn rooted(path: &Path) -> PathBuf {
    let mut rooted = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => rooted.push(name),
            Component::ParentDir => _ = rooted.pop(),
            _ => {}
        }
    }
    rooted
}

fn place(entry: &mut Entry<impl Read>, path: &Path) -> anyhow::Result<()> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let kind = entry.header().entry_type();
    files::create_folder(parent, 0o755)?;
    if name == ".wh..wh..opq" {
        return Ok(make_opaque(parent)?);
    } else if let Some(hidden) = name.as_bytes().strip_prefix(b".wh.") {
        // A whiteout hides what lower layers have, never what this one brings.
        let hidden = parent.join(OsStr::from_bytes(hidden));
        match hidden.symlink_metadata() {
            Ok(own) if own.is_dir() => make_opaque(&hidden)?,
            Ok(_) => {}
            Err(_) => mknod(&hidden, SFlag::S_IFCHR, Mode::empty(), 0)?,
        }
        return Ok(());
    }
    let replaced = path.symlink_metadata().ok().filter(|existing| !(existing.is_dir() && kind.is_dir()));
    if let Some(existing) = &replaced {
        if existing.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
    }
    match kind {
        EntryType::Link => return Ok(fs::hard_link(rooted(&entry.link_name()?.unwrap_or_default()), path)?),
        // A user namespace may make no device.
        EntryType::Char | EntryType::Block if ids::in_user_namespace() => return Ok(()),
        EntryType::Char => make_node(entry.header(), path, SFlag::S_IFCHR)?,
        EntryType::Block => make_node(entry.header(), path, SFlag::S_IFBLK)?,
        EntryType::Fifo => make_node(entry.header(), path, SFlag::S_IFIFO)?,
        _ => drop(entry.unpack(path)?),
    }
    if ids::in_user_namespace() {
        give_to_existing_owner(entry.header(), path)?;
    }
    if replaced.is_some() && kind.is_dir() {
        make_opaque(path)?;
    }
    copy_attributes(entry, path)
}

fn make_opaque(folder: &Path) -> io::Result<()> {
    xattr::set(folder, if ids::in_user_namespace() { "user.overlay.opaque" } else { "trusted.overlay.opaque" }, b"y")
}

/// A program that would run as an owner who does not exist must not run as root instead.
fn give_to_existing_owner(header: &tar::Header, path: &Path) -> anyhow::Result<()> {
    // An entry such as a global header makes no file.
    let Some(found) = files::optional(path.symlink_metadata())? else { return Ok(()) };
    let (user, group) = (header.uid()?.try_into()?, header.gid()?.try_into()?);
    lchown(path, Some(USERS.fit(user)), Some(GROUPS.fit(group)))?;
    let lost = if USERS.has(user) { 0 } else { libc::S_ISUID } | if GROUPS.has(group) { 0 } else { libc::S_ISGID };
    if found.is_file() {
        fs::set_permissions(path, fs::Permissions::from_mode(found.permissions().mode() & 0o7777 & !lost))?;
    }
    Ok(())
}

fn make_node(header: &tar::Header, path: &Path, kind: SFlag) -> anyhow::Result<()> {
    let number = |part: io::Result<Option<u32>>| part.ok().flatten().unwrap_or(0).into();
    mknod(
        path,
        kind,
        Mode::from_bits_truncate(header.mode()?),
        makedev(number(header.device_major()), number(header.device_minor())),
    )?;
    Ok(lchown(path, Some(USERS.fit(header.uid()?.try_into()?)), Some(GROUPS.fit(header.gid()?.try_into()?)))?)
}

/// File capabilities and user attributes. The others belong to the machine that built the image, or steer overlayfs.
fn copy_attributes(entry: &mut Entry<impl Read>, path: &Path) -> anyhow::Result<()> {
    let takes_user_attributes = matches!(entry.header().entry_type(), EntryType::Regular | EntryType::Directory);
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        let name = extension.key().ok().and_then(|key| key.strip_prefix("SCHILY.xattr.")).unwrap_or_default();
        if name == "security.capability"
            || (takes_user_attributes && name.starts_with("user.") && !name.starts_with("user.overlay."))
        {
            match xattr::set(path, name, extension.value_bytes()) {
                Err(error) if error.kind() == io::ErrorKind::Unsupported => {}
                other => other?,
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};

    use super::*;

    /// Entries are (name, type, link target). Names are written raw, as a hostile archive would have them.
    fn archive(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, kind, link) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o4755);
            header.set_uid(7);
            header.set_gid(8);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn nothing_lands_outside_the_folder() {
        let outside = tempfile::tempdir().unwrap();
        let (target, secret) = (outside.path().join("layer"), outside.path().join("secret"));
        fs::write(&secret, "kept").unwrap();
        let entries = [
            ("../a", EntryType::Regular, ""),
            ("up", EntryType::Symlink, ".."),
            ("up/b", EntryType::Regular, ""),
            ("up/.wh.secret", EntryType::Regular, ""),
        ];
        layer(&archive(&entries)[..], &target).unwrap();
        assert!(target.join("a").exists() && target.join("b").exists());
        assert!(layer(&archive(&[("c", EntryType::Link, secret.to_str().unwrap())])[..], &target).is_err());
        assert_eq!(
            (files::list(outside.path()).unwrap().len(), fs::read_to_string(secret).unwrap()),
            (2, "kept".into())
        );
    }

    #[test]
    fn fuzz_layers_stay_in_their_folder() {
        let outside = tempfile::tempdir().unwrap();
        let (target, secret) = (outside.path().join("layer"), outside.path().join("secret"));
        fs::write(&secret, "kept").unwrap();
        let examples = [
            "dir a/;file a/../../b;symlink up ..;file up/secret;file up/.wh.secret;link c b",
            "symlink a ../secret;file a;file .wh...;fifo d/e;file d/.wh..wh..opq;symlink f /;dir f/g;link h f/a",
        ];
        coracle_fuzz::texts(300, &examples, |text| {
            let entries = Vec::from_iter(text.split(';').take(20).map(|line| {
                let mut words = line.split(' ').filter(|word| word.len() < 100);
                let kind = match words.next().unwrap_or_default() {
                    "dir" => EntryType::Directory,
                    "symlink" => EntryType::Symlink,
                    "link" => EntryType::Link,
                    "fifo" => EntryType::Fifo,
                    _ => EntryType::Regular,
                };
                (words.next().unwrap_or_default(), kind, words.next().unwrap_or_default())
            }));
            let outcome = layer(&archive(&entries)[..], &target);
            fs::remove_dir_all(&target).unwrap();
            let kept = secret.metadata().unwrap();
            assert_eq!((files::list(outside.path()).unwrap().len(), kept.len(), kept.uid()), (1, 4, 0));
            outcome.is_ok()
        });
    }

    #[test]
    fn whiteouts_owners_and_modes_are_kept() {
        let target = tempfile::tempdir().unwrap();
        let content = archive(&[
            ("etc/.wh.gone", EntryType::Regular, ""),
            ("var/.wh..wh..opq", EntryType::Regular, ""),
            ("tool", EntryType::Regular, ""),
        ]);
        assert_eq!(layer(&content[..], target.path()).unwrap(), crate::digest::of(&content));
        assert!(target.path().join("etc/gone").metadata().unwrap().file_type().is_char_device());
        assert_eq!(xattr::get(target.path().join("var"), "trusted.overlay.opaque").unwrap().unwrap(), b"y");
        let tool = target.path().join("tool").metadata().unwrap();
        assert_eq!((tool.uid(), tool.gid(), tool.mode() & 0o7777), (7, 8, 0o4755));
    }
}
