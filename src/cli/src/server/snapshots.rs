//! The folder of snapshots, and the schedule that fills it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_api::Revision;
use coracle_api::schedule::Schedule;
use coracle_api::time::{self, Timestamp};
use coracle_client::driver::clock;
use coracle_host::files::{self, At};
use coracle_host::tasks::Tasks;
use coracle_store::Mirror;
use coracle_store::snapshot::{Snapshot, is_plain_name};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::Options;

/// After a start, for a machine that was off at the scheduled time.
const CATCH_UP_SECONDS: i64 = 300;

#[derive(clap::Args)]
pub struct SnapshotOptions {
    /// When to take a snapshot, in cron's form and the machine's time zone
    #[arg(long, alias = "etcd-snapshot-schedule-cron", default_value = "0 */12 * * *", value_parser = schedule)]
    snapshot_schedule_cron: Arc<Schedule>,
    /// How many scheduled snapshots to keep
    #[arg(long, alias = "etcd-snapshot-retention", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub snapshot_retention: u16,
    /// Where to keep snapshots [default: server/snapshots, in the data folder]
    #[arg(long, alias = "etcd-snapshot-dir", value_name = "FOLDER")]
    pub(super) snapshot_dir: Option<PathBuf>,
    /// The name that scheduled snapshots begin with
    #[arg(long, alias = "etcd-snapshot-name", default_value = "scheduled", value_parser = series_name)]
    snapshot_name: String,
    /// Take no scheduled snapshots
    #[arg(long, alias = "etcd-disable-snapshots")]
    disable_snapshots: bool,
}

fn schedule(text: &str) -> Result<Arc<Schedule>, String> {
    text.parse().map(Arc::new)
}

pub fn series_name(text: &str) -> Result<String, &'static str> {
    (is_plain_name(text) && text.len() <= 100)
        .then(|| text.into())
        .ok_or("use up to 100 letters, digits, dots and dashes")
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub path: PathBuf,
    pub name: String,
    pub created: Timestamp,
    pub revision: Revision,
    pub bytes: u64,
    #[serde(skip)]
    fingerprint: String,
}

/// Oldest first, by revision, since a clock may have been wrong. Files that are no snapshots are left out.
pub fn list(folder: &Path) -> anyhow::Result<Vec<Entry>> {
    let entry = |path: PathBuf| {
        let (header, bytes) = (Snapshot::header_of(&path).ok()?, path.metadata().ok()?.len());
        let (name, created, revision, fingerprint) = (header.name, header.created, header.revision, header.fingerprint);
        Some(Entry { path, name, created, revision, bytes, fingerprint })
    };
    let whole = files::list(folder)?.into_iter().filter(|path| path.is_file() && is_plain_name(files::name_of(path)));
    let mut all: Vec<_> = whole.filter_map(entry).collect();
    all.sort_by_key(|entry| (entry.revision, entry.created));
    Ok(all)
}

/// Removes all but the newest `kept` of a series. Returns what went.
pub fn prune(folder: &Path, name: &str, kept: usize) -> anyhow::Result<Vec<PathBuf>> {
    let old = list(folder)?.into_iter().rev().filter(|entry| entry.name == name).skip(kept);
    Ok(old.map(|entry| fs::remove_file(&entry.path).at(&entry.path).map(|()| entry.path)).collect::<Result<_, _>>()?)
}

pub struct Snapshots {
    options: Arc<Options>,
    mirror: Arc<Mirror>,
    writing: Mutex<()>,
    failure: Mutex<Option<String>>,
}

impl Snapshots {
    pub fn new(options: &Arc<Options>, mirror: &Arc<Mirror>) -> Arc<Self> {
        Arc::new(Self {
            options: options.clone(),
            mirror: mirror.clone(),
            writing: Mutex::new(()),
            failure: Mutex::default(),
        })
    }

    /// Of the last scheduled one.
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    pub async fn save(self: &Arc<Self>, name: String, folder: Option<PathBuf>) -> anyhow::Result<PathBuf> {
        let (own, name) = (self.clone(), series_name(&name).map_err(anyhow::Error::msg)?);
        spawn_blocking(move || own.write(&own.take(&name)?, &folder.unwrap_or(own.options.snapshot_folder()))).await?
    }

    fn take(&self, name: &str) -> anyhow::Result<Snapshot> {
        Ok(Snapshot::take(name, &self.mirror, super::datastore::read_authorities(&self.options.tls_folder())?))
    }

    fn write(&self, snapshot: &Snapshot, folder: &Path) -> anyhow::Result<PathBuf> {
        let (_alone, header) = (self.writing.lock(), &snapshot.header);
        files::create_folder(folder, 0o700)?;
        let path_at = |second| folder.join(format!("{}-{second}.snapshot", header.name));
        let path = (header.created.as_second()..).map(path_at).find(|path| !path.exists()).unwrap_or_default();
        snapshot.write(&path)?;
        Ok(path)
    }

    fn newest_scheduled(&self) -> Option<Entry> {
        let all = list(&self.options.snapshot_folder()).ok()?;
        all.into_iter().rfind(|entry| entry.name == self.options.snapshots.snapshot_name)
    }

    fn save_if_changed(&self) -> anyhow::Result<()> {
        let (settings, folder) = (&self.options.snapshots, self.options.snapshot_folder());
        let snapshot = self.take(&settings.snapshot_name)?;
        // One that has decayed is no reason to skip this one.
        let is_same =
            |last: Entry| last.fingerprint == snapshot.header.fingerprint && Snapshot::read(&last.path).is_ok();
        if self.newest_scheduled().is_some_and(is_same) {
            tracing::debug!("nothing has changed since the last snapshot");
            return Ok(());
        }
        tracing::info!("saved the snapshot {}", self.write(&snapshot, &folder)?.display());
        prune(&folder, &settings.snapshot_name, settings.snapshot_retention.into()).map(drop)
    }

    pub fn start_schedule(self: &Arc<Self>, tasks: &Tasks) {
        if !self.options.snapshots.disable_snapshots {
            let own = self.clone();
            tasks.spawn_using_files("snapshots", move || own.clone().follow_schedule());
        }
    }

    async fn follow_schedule(self: Arc<Self>) -> anyhow::Result<()> {
        let zone = super::control::local_zone();
        let after = |time| self.options.snapshots.snapshot_schedule_cron.next(time, &zone).unwrap_or(Timestamp::MAX);
        let is_overdue = self.newest_scheduled().is_none_or(|last| after(last.created) <= time::now());
        let mut due = if is_overdue { time::after(time::now(), CATCH_UP_SECONDS) } else { Timestamp::MAX };
        loop {
            // The clock may have been set back.
            due = due.min(after(time::now()));
            clock::reach_or_jump(due).await?;
            if time::now() >= due {
                let own = self.clone();
                // A full disk must not make the server unready, so this is no failure of the task.
                let failure = spawn_blocking(move || own.save_if_changed()).await?.err();
                let failure = failure.map(|error| format!("the scheduled snapshot failed: {error:#}"));
                *self.failure.lock() = failure.inspect(|failure| tracing::error!("{failure}"));
                due = Timestamp::MAX;
            }
        }
    }
}
