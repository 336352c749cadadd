//! File operations that survive a power cut, and errors that name their path.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub trait At<T> {
    /// Puts `path` into the error's message.
    fn at(self, path: impl AsRef<Path>) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("{}: {error}", path.as_ref().display()))
        })
    }
}

/// Turns "no such file" into `None`.
pub fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Creates `path` and its parents; those that are new get `mode`.
pub fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(mode).create(path).at(path)
}

/// The entries of a folder, which may be missing.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = optional(fs::read_dir(folder)).at(folder)?.into_iter().flatten();
    entries.map(|entry| Ok(entry.at(folder)?.path())).collect()
}

pub fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Flushes a file's content, or a folder's entries.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

/// Replaces `path` so that readers see the old or the new content, never a part.
pub fn replace(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> io::Result<()> {
    staged(path, content.as_ref(), mode)?.persist(path).map(drop).at(path)
}

/// Like [`replace`], and the content is on stable storage when this returns.
pub fn replace_durably(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> io::Result<()> {
    let file = staged(path, content.as_ref(), mode)?;
    file.as_file().sync_all().at(path)?;
    file.persist(path).at(path)?;
    sync(parent(path))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn staged(path: &Path, content: &[u8], mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(parent(path)).at(path)?;
    file.write_all(content).at(path)?;
    file.as_file().set_permissions(fs::Permissions::from_mode(mode)).at(path)?;
    Ok(file)
}

/// Takes the exclusive lock on `path`, or returns `None` if another process has it. It lasts while the file is open.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(path).at(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(error).at(path),
    }
}

pub struct Mount {
    pub point: PathBuf,
    /// The folder of the file system that is mounted there.
    pub root: PathBuf,
    pub kind: String,
    pub options: String,
    /// Mounts beneath it are passed to its peers and slaves.
    pub is_shared: bool,
    pub is_slave: bool,
}

/// The mounts that this thread sees, oldest first.
pub fn mounts() -> io::Result<Vec<Mount>> {
    const TABLE: &str = "/proc/thread-self/mountinfo";
    let parse = |line: &str| {
        let (own, file_system) = line.split_once(" - ")?;
        let (is_shared, is_slave) = (own.contains(" shared:"), own.contains(" master:"));
        let (mut own, mut file_system) = (own.split(' ').skip(3).map(unescape), file_system.split(' '));
        let (root, point) = (own.next()?, own.next()?);
        Some(Mount {
            point,
            root,
            kind: file_system.next()?.into(),
            options: file_system.nth(1)?.into(),
            is_shared,
            is_slave,
        })
    };
    Ok(String::from_utf8_lossy(&fs::read(TABLE).at(TABLE)?).lines().filter_map(parse).collect())
}

fn unescape(field: &str) -> PathBuf {
    let mut parts = field.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for (octal, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(octal, 8).ok().into_iter().chain(rest.bytes()));
    }
    std::ffi::OsString::from_vec(bytes).into()
}

/// Removes a folder, which may be missing. Whatever is mounted inside is detached first, so that it loses nothing.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let Some(path) = optional(path.canonicalize()).at(path)? else { return Ok(()) };
    unmount_tree(&path)?;
    optional(fs::remove_dir_all(&path)).map(drop).at(&path)
}

/// Detaches all that is mounted at `path`, which must have no links in it, or beneath it.
pub fn unmount_tree(path: &Path) -> io::Result<()> {
    use nix::mount::{MntFlags, MsFlags, mount, umount2};
    let none = None::<&str>;
    // One that is hidden shows once what hides it is gone, so look again each time.
    loop {
        let inside = mounts()?.into_iter().filter(|own| own.point.starts_with(path));
        let Some(outermost) = inside.map(|own| own.point).min_by_key(|point| point.components().count()) else {
            return Ok(());
        };
        // Unmounting beneath a bind mount that is still a peer of its source would unmount there too.
        mount(none, &outermost, none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).at(&outermost)?;
        umount2(&outermost, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW).at(&outermost)?;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DiskUsage {
    pub bytes: u64,
    pub inodes: u64,
}

impl std::iter::Sum for DiskUsage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts
            .fold(Self::default(), |sum, part| Self { bytes: sum.bytes + part.bytes, inodes: sum.inodes + part.inodes })
    }
}

/// What lies at and beneath `path` on its own file system. What goes meanwhile is left out.
pub fn disk_usage(path: &Path) -> DiskUsage {
    let (mut usage, mut pending, mut device, mut linked) =
        (DiskUsage::default(), vec![path.to_owned()], None, HashSet::new());
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let is_repeat = !found.is_dir() && found.nlink() > 1 && !linked.insert(found.ino());
        if *device.get_or_insert(found.dev()) == found.dev() && !is_repeat {
            (usage.bytes, usage.inodes) = (usage.bytes + found.blocks() * 512, usage.inodes + 1);
            pending.extend(found.is_dir().then(|| list(&path).unwrap_or_default()).into_iter().flatten());
        }
    }
    usage
}

/// A name for the socket `name` in `folder` that fits in a socket address however long the folder's path is.
/// It is valid while the returned file is open.
pub fn socket_path(folder: &Path, name: &str) -> io::Result<(File, PathBuf)> {
    let open = File::open(folder).at(folder)?;
    let path = format!("/proc/self/fd/{}/{name}", std::os::fd::AsRawFd::as_raw_fd(&open));
    Ok((open, path.into()))
}

/// Lets tasks wait until `file`, which must not block, is ready.
pub fn readiness<T: std::os::fd::AsRawFd>(file: T) -> io::Result<tokio::io::unix::AsyncFd<T>> {
    // SAFETY: every caller passes a value that owns its one descriptor until it is dropped.
    Ok(unsafe { tokio::io::unix::AsyncFd::register(file) }?)
}
