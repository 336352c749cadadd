//! Deletes folders without following a link or entering a mount, and lists what stays.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use coracle_host::files::{self, At};

pub struct Remover {
    spared: Option<PathBuf>,
    notes: String,
}

impl Remover {
    pub fn sparing(spared: Option<PathBuf>) -> Self {
        Self { spared, notes: String::new() }
    }

    pub fn note(&mut self, path: &Path, why: &str) {
        self.notes += &format!("Kept {}: {why}\n", path.display());
    }

    pub fn notes(&self) -> &str {
        &self.notes
    }

    /// `path` may be missing.
    pub fn remove(&mut self, path: &Path) -> anyhow::Result<()> {
        self.remove_at(path, path)
    }

    /// `handle` leads to `path` through its open parent, so it is short at any depth, and no rename can divert it.
    fn remove_at(&mut self, handle: &Path, path: &Path) -> anyhow::Result<()> {
        let Some(found) = files::optional(handle.symlink_metadata()).at(path)? else { return Ok(()) };
        if self.spared.as_deref() == Some(path) {
            return Ok(());
        }
        // A bind mount may have its parent's device number. The kernel knows better: it refuses to remove any mount
        // point with EBUSY, before it looks whether the folder is empty.
        match if found.is_dir() { fs::remove_dir(handle) } else { fs::remove_file(handle) } {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => self.note(path, "something is mounted there"),
            Err(error) if matches!(error.kind(), ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists) => {
                let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
                let open = File::options().read(true).custom_flags(flags).open(handle).at(path)?;
                for entry in files::list(format!("/proc/self/fd/{}", open.as_raw_fd()).as_ref())? {
                    self.remove_at(&entry, &path.join(entry.file_name().unwrap_or_default()))?;
                }
                // It stays if anything in it does.
                fs::remove_dir(handle).ok();
            }
            other => other.at(path)?,
        }
        Ok(())
    }
}
