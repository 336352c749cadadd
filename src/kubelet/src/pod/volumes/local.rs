//! Volumes that are folders or files of the node.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::{bail, ensure};
use coracle_api::Quantity;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::HostPathVolumeSource;
use coracle_host::files::{self, At};
use nix::mount::{MsFlags, mount};

pub enum Medium {
    Disk,
    /// With its size limit.
    Memory(Option<i64>),
    /// With the size of a page, and its limit.
    HugePages(i64, Option<i64>),
}

/// For the medium `HugePages` or `HugePages-SIZE`. `granted` is by page size.
pub fn page_size(medium: &str, granted: &BTreeMap<i64, i64>) -> anyhow::Result<i64> {
    let named = medium.strip_prefix("HugePages-").map(|size| size.parse().map_or(0, Quantity::units));
    match Vec::from_iter(granted.keys().filter(|size| named.is_none_or(|named| named == **size)))[..] {
        [size] => Ok(*size),
        _ => bail!("the medium {medium} must match exactly one hugepages resource among the pod's limits"),
    }
}

/// Makes the folder unless it is there. With a `group`, what is created in it belongs to that group.
pub fn ensure_folder(path: &Path, medium: Medium, group: Option<u32>) -> anyhow::Result<()> {
    let mut is_new = !path.exists();
    files::create_folder(path, 0o700)?;
    let size =
        |limit: Option<i64>| limit.filter(|bytes| *bytes > 0).map_or(String::new(), |bytes| format!("size={bytes},"));
    let wanted = match medium {
        Medium::Disk => None,
        Medium::Memory(limit) => Some(("tmpfs", size(limit) + "mode=700")),
        Medium::HugePages(page, limit) => Some(("hugetlbfs", format!("{}pagesize={page}", size(limit)))),
    };
    if let Some((kind, options)) = wanted
        && path.metadata()?.dev() == path.join("..").metadata()?.dev()
    {
        mount(Some(kind), path, Some(kind), MsFlags::MS_NODEV, Some(&*options)).at(path)?;
        is_new = true;
    }
    if is_new {
        chown(path, None, group).at(path)?;
        fs::set_permissions(path, fs::Permissions::from_mode(if group.is_some() { 0o2777 } else { 0o777 })).at(path)?;
    }
    Ok(())
}

pub fn check_host_path(source: &HostPathVolumeSource) -> anyhow::Result<()> {
    let (path, kind) = (Path::new(&source.path), source.type_.or_empty());
    match kind {
        "" | "DirectoryOrCreate" if !path.exists() => files::create_folder(path, 0o755)?,
        "FileOrCreate" if !path.exists() => drop(fs::File::create(path).at(path)?),
        _ => {}
    }
    let found = path.metadata().at(path)?.file_type();
    let fits = match kind.trim_end_matches("OrCreate") {
        "Directory" => found.is_dir(),
        "File" => found.is_file(),
        "Socket" => found.is_socket(),
        "CharDevice" => found.is_char_device(),
        "BlockDevice" => found.is_block_device(),
        _ => true,
    };
    ensure!(fits, "hostPath type check failed: {} is not of type {kind}", path.display());
    Ok(())
}
