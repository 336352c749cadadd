//! Gives a persistent volume's files to a pod's `fsGroup`. Other pods may be changing them, so no link is followed.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Pod;
use coracle_host::files::{self, At};

use super::sub_path::{locate, pinned};

/// Owner and group read and write; what is made in a folder gets its group.
fn needed_mode(found: &Metadata) -> u32 {
    if found.is_dir() { 0o2770 } else { 0o660 }
}

fn is_given(found: &Metadata, group: u32) -> bool {
    found.gid() == group && found.mode() & needed_mode(found) == needed_mode(found)
}

fn give(open: &File, group: u32) -> io::Result<()> {
    let found = open.metadata()?;
    if found.is_symlink() || is_given(&found, group) {
        return Ok(());
    }
    chown(pinned(open), None, Some(group))?;
    // Read again, since the change of group has cleared the set-id bits of a program.
    fs::set_permissions(
        pinned(open),
        fs::Permissions::from_mode(open.metadata()?.mode() & 0o7777 | needed_mode(&found)),
    )
}

pub async fn give_to_pod(pod: &Pod, root: &Path, group: Option<u32>) -> anyhow::Result<()> {
    let Some(group) = group else { return Ok(()) };
    let policy = pod.spec.or_empty().security_context.or_empty().fs_group_change_policy.or_empty();
    let (root, trust_root) = (root.to_owned(), policy == "OnRootMismatch");
    tokio::task::spawn_blocking(move || give_tree(&root, group, trust_root)).await?.context("cannot apply fsGroup")
}

/// A folder is changed after its content, so the root shows that the whole walk has ended. This blocks.
fn give_tree(root: &Path, group: u32, trust_root: bool) -> io::Result<()> {
    let enter = |open: File| {
        let entries = if open.metadata()?.is_dir() { files::list(&pinned(&open))? } else { Vec::new() };
        io::Result::Ok((open, entries))
    };
    if trust_root && is_given(&root.metadata().at(root)?, group) {
        return Ok(());
    }
    let mut walk = vec![enter(locate(root).at(root)?)?];
    while let Some((open, entries)) = walk.last_mut() {
        if let Some(entry) = entries.pop() {
            walk.extend(files::optional(locate(&entry))?.map(enter).transpose()?);
        } else {
            give(open, group).at(root)?;
            walk.pop();
        }
    }
    Ok(())
}
