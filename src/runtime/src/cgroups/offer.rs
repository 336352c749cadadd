//! What the cgroups offer. The host's root has all that a node needs; a user namespace may have part of it, or nothing.

use std::path::Path;
use std::sync::LazyLock;

use coracle_image::ids;
use nix::unistd::{AccessFlags, access};

use super::{ROOT, is_v2};

/// A node without cgroups has cgroup v2 mounted read-only, which libcontainer then leaves alone.
pub fn are_usable() -> bool {
    static USABLE: LazyLock<bool> =
        LazyLock::new(|| !ids::in_user_namespace() || !is_v2() || access(ROOT, AccessFlags::W_OK).is_ok());
    *USABLE
}

/// Whether the controller was delegated to the node.
pub fn can_limit(controller: &str) -> bool {
    !ids::in_user_namespace() || !is_v2() || (are_usable() && offers(Path::new(ROOT), controller))
}

/// For a folder of cgroup v2.
pub fn offers(folder: &Path, controller: &str) -> bool {
    let listed = std::fs::read_to_string(folder.join("cgroup.controllers")).unwrap_or_default();
    listed.split_whitespace().any(|own| own == controller)
}
