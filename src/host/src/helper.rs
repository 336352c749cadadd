//! Helpers are this same binary, started again under another name.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::files::At;

/// This binary, opened through a read-only mount. A container that reaches `/proc/self/exe` of a process
/// started from it cannot overwrite the file.
pub struct SealedBinary(File);

impl SealedBinary {
    /// Needs root. `scratch` is a folder in which to make a mount point.
    pub fn open(scratch: &Path) -> io::Result<Self> {
        let point = tempfile::NamedTempFile::new_in(scratch).at(scratch)?;
        let (point, none) = (point.path(), None::<&str>);
        // The mount is made in a namespace of one thread's, so that no crash can leave it behind.
        let seal = || {
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
            mount(Some(&std::env::current_exe()?), point, none, MsFlags::MS_BIND, none)?;
            let inherited = statvfs(point)?.flags() & (FsFlags::ST_NOSUID | FsFlags::ST_NODEV);
            let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
            mount(none, point, none, flags | MsFlags::from_bits_truncate(inherited.bits()), none)?;
            let file = File::open(point)?;
            umount2(point, MntFlags::MNT_DETACH)?;
            io::Result::Ok(Self(file))
        };
        on_own_thread(seal).at("a read-only mount of this binary")
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(format!("/proc/self/fd/{}", self.0.as_raw_fd()));
        command.arg0(name);
        command
    }
}

/// Runs `work` on a thread that ends with it, so that it may change that thread's namespaces.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Sets the name that `ps` and `top` show, which would otherwise be a descriptor's number.
pub fn set_process_name(name: &str) {
    if let Ok(name) = std::ffi::CString::new(name) {
        nix::sys::prctl::set_name(&name).ok();
    }
}

/// Looks beyond `PATH`, which often lacks the `sbin` folders.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}
