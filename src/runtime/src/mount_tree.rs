//! A copy of a tree of mounts that is attached nowhere yet.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use coracle_host::files::At;
use nix::errno::Errno;

pub struct MountTree(File);

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

impl MountTree {
    /// Of `source` and all that is mounted beneath it.
    pub fn copy(source: &Path) -> io::Result<Self> {
        let path = c_path(source)?;
        let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE as u32;
        // SAFETY: the path outlives the call.
        let opened = Errno::result(unsafe { libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags) });
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        opened.map(|descriptor| Self(unsafe { File::from_raw_fd(descriptor as i32) })).at(source)
    }

    pub fn is_folder(&self) -> io::Result<bool> {
        Ok(self.0.metadata()?.is_dir())
    }

    /// Applies to every mount of the tree.
    pub fn set(&self, attributes: &libc::mount_attr) -> io::Result<()> {
        let (tree, flags, size) =
            (self.0.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(attributes));
        // SAFETY: the kernel reads the empty path and the given size of the attributes.
        Errno::result(unsafe { libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, attributes, size) })?;
        Ok(())
    }

    /// `place` must exist.
    pub fn attach(&self, place: &Path) -> io::Result<()> {
        let (tree, path, flags) = (self.0.as_raw_fd(), c_path(place)?, libc::MOVE_MOUNT_F_EMPTY_PATH);
        // SAFETY: both paths outlive the call.
        let moved =
            unsafe { libc::syscall(libc::SYS_move_mount, tree, c"".as_ptr(), libc::AT_FDCWD, path.as_ptr(), flags) };
        Errno::result(moved).map(drop).at(place)
    }
}
