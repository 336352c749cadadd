//! The images folder: archives to import, and `.txt` lists of names to pull. It is the top of the store's folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_host::files::{self, At};
use coracle_host::folder_watch::FolderWatch;
use coracle_host::tasks::back_off;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::manifest::MAX_DOCUMENT;
use crate::{Credential, ImageName, Puller, Store};

const LEDGER: &str = ".imported.json";
const ARCHIVES: [&str; 5] = [".tar", ".tar.gz", ".tgz", ".tar.zst", ".tzst"];

/// Size and time of modification.
type Stamp = (u64, i64, i64);

/// What came of a file.
#[derive(Serialize, Deserialize)]
struct Outcome {
    stamp: Stamp,
    names: Vec<String>,
}

pub struct Folder {
    store: Store,
    puller: Arc<dyn Puller>,
    is_importing: watch::Sender<bool>,
}

impl Folder {
    pub fn new(store: Store, puller: Arc<dyn Puller>) -> Self {
        Self { store, puller, is_importing: watch::Sender::new(true) }
    }

    /// Takes in each new or changed file, for ever. `report` hears of those that fail.
    pub async fn follow(&self, report: impl Fn(String)) -> anyhow::Result<()> {
        let (root, ledger_path) = (self.store.root(), self.store.root().join(LEDGER));
        let opened = files::create_folder(root, 0o700).and_then(|()| FolderWatch::new());
        let changes = opened.inspect_err(|_| _ = self.is_importing.send_replace(false))?;
        let saved = fs::read(&ledger_path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let mut done: BTreeMap<String, Outcome> = saved.unwrap_or_default();
        done.retain(|file, outcome| root.join(file).exists() && outcome.names.iter().all(|name| self.has(name)));
        let (mut broken, mut rounds_failed) = (BTreeMap::<PathBuf, Stamp>::new(), 0);
        loop {
            changes.add(root)?;
            let mut pending = self.files();
            pending.retain(|(path, stamp)| {
                done.get(files::name_of(path)).is_none_or(|it| it.stamp != *stamp) && broken.get(path) != Some(stamp)
            });
            let mut retry = false;
            pending.retain(|(path, _)| !is_being_written(path));
            for (path, stamp) in pending {
                self.is_importing.send_replace(!is_list(&path));
                match if is_list(&path) { self.pull_list(&path).await } else { self.import(&path).await } {
                    Ok(names) => {
                        tracing::info!("took in {}: {}", path.display(), names.join(", "));
                        done.insert(files::name_of(&path).into(), Outcome { stamp, names });
                        let saved = files::replace(&ledger_path, serde_json::to_vec(&done)?, 0o600);
                        saved.unwrap_or_else(|error| tracing::warn!("the next start imports again: {error}"));
                    }
                    Err(error) => {
                        report(format!("{}: {error:#}", path.display()));
                        // A registry may come back, but an archive stays as it is.
                        retry |= is_list(&path);
                        broken.extend((!is_list(&path)).then_some((path, stamp)));
                    }
                }
            }
            self.is_importing.send_replace(false);
            rounds_failed = if retry { rounds_failed + 1 } else { 0 };
            let pause = back_off(rounds_failed, Duration::from_secs(10), Duration::from_secs(300));
            tokio::select! {
                changed = changes.changed() => changed?,
                () = tokio::time::sleep(pause), if retry => {}
            }
        }
    }

    fn has(&self, name: &str) -> bool {
        name.parse().and_then(|name| self.store.find(&name)).is_ok_and(|image| image.is_some())
    }

    /// Archives first, since lists may wait for the network.
    fn files(&self) -> Vec<(PathBuf, Stamp)> {
        let stamped = files::list(self.store.root()).unwrap_or_default().into_iter().filter_map(|path| {
            let is_ours = files::name_of(&path).starts_with('.') || files::name_of(&path) == "lock";
            let found = path.metadata().ok().filter(|found| found.is_file() && !is_ours)?;
            Some((path, (found.size(), found.mtime(), found.mtime_nsec())))
        });
        let mut all: Vec<_> = stamped.collect();
        all.sort_by_key(|(path, _)| (is_list(path), path.clone()));
        all
    }

    async fn import(&self, path: &Path) -> anyhow::Result<Vec<String>> {
        let is_archive = ARCHIVES.iter().any(|ending| files::name_of(path).ends_with(ending));
        ensure!(is_archive, "it is skipped, since its name ends in none of .txt {}", ARCHIVES.join(" "));
        let (store, mut file) = (self.store.clone(), File::open(path)?);
        spawn_blocking(move || store.import(&mut file, None))
            .await?
            .context("cannot import it; put a whole archive there")
    }

    async fn pull_list(&self, path: &Path) -> anyhow::Result<Vec<String>> {
        ensure!(path.metadata()?.len() <= MAX_DOCUMENT, "it is larger than {MAX_DOCUMENT} bytes");
        let (text, mut names, mut failures) = (fs::read_to_string(path).at(path)?, Vec::new(), Vec::new());
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let pinned = async {
                let name: ImageName = line.parse()?;
                if !self.has(line) {
                    self.puller.pull(&name, &[]).await?;
                }
                self.store.pin(&name).map(|()| name.to_string())
            };
            match pinned.await {
                Ok(name) => names.push(name),
                Err(error) => failures.push(format!("cannot pull {line}: {error:#}")),
            }
        }
        ensure!(failures.is_empty(), failures.join("; "));
        Ok(names)
    }
}

/// The kernel grants no lease on a file that is open for writing.
fn is_being_written(path: &Path) -> bool {
    const F_SETSIG: libc::c_int = 10;
    let Ok(file) = File::open(path) else { return false };
    // SAFETY: the descriptor is open. The lease ends with it, and breaking it sends a signal that is ignored.
    let leased = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG);
        libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK)
    };
    nix::errno::Errno::result(leased) == Err(nix::errno::Errno::EAGAIN)
}

fn is_list(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "txt")
}

/// A pod does not fail for an image that is still on its way in from an archive.
#[async_trait::async_trait]
impl Puller for Folder {
    async fn pull(&self, name: &ImageName, logins: &[Credential]) -> anyhow::Result<()> {
        let was_missing = !self.has(&name.to_string());
        let mut importing = self.is_importing.subscribe();
        let Err(error) = self.puller.pull(name, logins).await else { return Ok(()) };
        let has_come = || was_missing && self.has(&name.to_string());
        importing.wait_for(|is_importing| !is_importing || !was_missing || has_come()).await.ok();
        if has_come() { Ok(()) } else { Err(error) }
    }
}
