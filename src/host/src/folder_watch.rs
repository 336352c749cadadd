//! Waits for changes to the entries of a folder.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::Path;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::unix::AsyncFd;

use crate::files::{self, At};

/// Editors and copies take several steps.
const SETTLE: Duration = Duration::from_millis(100);

struct Events(Inotify);

impl AsRawFd for Events {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

pub struct FolderWatch(AsyncFd<Events>);

impl FolderWatch {
    pub fn new() -> io::Result<Self> {
        files::readiness(Events(Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?)).map(Self)
    }

    /// Hears of each write to a file in `folder`, and of nothing else.
    pub fn of_writes(folder: &Path) -> io::Result<Self> {
        let watch = Self::new().at("inotify (raise fs.inotify.max_user_instances)")?;
        watch.0.get_ref().0.add_watch(folder, AddWatchFlags::IN_MODIFY).at(folder)?;
        Ok(watch)
    }

    /// Call it before each reading, since a folder may have been replaced. For one that is missing, the nearest
    /// parent is watched.
    pub fn add(&self, folder: &Path) -> io::Result<()> {
        use AddWatchFlags as On;
        let events = On::IN_CREATE | On::IN_CLOSE_WRITE | On::IN_DELETE | On::IN_MOVE | On::IN_MOVE_SELF;
        let existing = folder.ancestors().find(|part| part.is_dir()).unwrap_or(Path::new("."));
        self.0.get_ref().0.add_watch(existing, events).map(drop).at(existing)
    }

    /// Safe to cancel.
    pub async fn changed(&self) -> io::Result<()> {
        let mut ready = self.0.readable().await?;
        tokio::time::sleep(SETTLE).await;
        while ready.get_inner().0.read_events().is_ok() {}
        ready.clear_ready();
        Ok(())
    }
}
