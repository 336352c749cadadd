//! A sled database, with what it lacks: flushes that are durable, and a checksum of all that it holds.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use coracle_host::files::{self, At};

use super::record::{COUNTER_KEY, Counter, Records, Tally, weight};

/// sled's files of large values.
const BLOBS: &str = "blobs";
/// A second link to each of those that the last durable state needs. sled removes one before what replaces it is durable.
const HELD: &str = "held";

pub struct Tree {
    /// Absent only while it is dropped.
    db: Option<sled::Db>,
    folder: PathBuf,
    log: File,
    /// The sizes of the blobs that are durable, by name.
    blobs: HashMap<String, u64>,
    /// Of the weights of its objects.
    pub sum: u64,
    /// The bytes of all keys and records.
    pub live_bytes: u64,
    /// Once sled has failed to write a blob, every flush waits for ever, also the one that closes it.
    may_hang: Cell<bool>,
}

/// sled panics on some damage, and on some errors of the disk.
fn guarded<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(io::Error::other("sled panicked")))
}

fn open_sled(folder: &Path) -> sled::Result<sled::Db> {
    let open = || sled::Config::new().path(folder).cache_capacity(2 << 20).flush_every_ms(None).open();
    // sled's own threads keep its lock for a moment after it is dropped.
    for _ in 0..2000 {
        match open() {
            Err(error) if error.to_string().contains("acquire lock") => std::thread::sleep(Duration::from_millis(5)),
            outcome => return outcome,
        }
    }
    open()
}

/// sled writes as it opens and reads. A copy in memory can be read where the disk has no room for that.
pub fn copy_in_memory(folder: &Path) -> io::Result<tempfile::TempDir> {
    let copy = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in("/dev/shm")?;
    for part in ["", BLOBS, HELD] {
        fs::create_dir_all(copy.path().join(part))?;
        for file in files::list(&folder.join(part))?.iter().filter(|path| path.is_file()) {
            let name = files::name_of(file);
            if part != HELD || !copy.path().join(BLOBS).join(name).exists() {
                fs::copy(file, copy.path().join(part).join(name)).at(file)?;
            }
        }
    }
    Ok(copy)
}

impl Tree {
    /// Creates one if `folder` is missing. To write to one that was there, [`Self::read`] it first.
    pub fn open(folder: &Path) -> io::Result<Self> {
        for held in files::list(&folder.join(HELD))? {
            let blob = folder.join(BLOBS).join(files::name_of(&held));
            if !blob.exists() {
                fs::hard_link(&held, &blob).at(&blob)?;
            }
        }
        files::create_folder(&folder.join(HELD), 0o700)?;
        let db = Some(guarded(|| Ok(open_sled(folder)?))?);
        let log = File::open(folder.join("db")).at(folder)?;
        let mut blobs = HashMap::new();
        for held in files::list(&folder.join(HELD))? {
            // sled has removed those of an unfinished batch, and will use their names again.
            match files::optional(folder.join(BLOBS).join(files::name_of(&held)).metadata())? {
                Some(blob) => _ = blobs.insert(files::name_of(&held).into(), blob.len()),
                None => fs::remove_file(&held).at(&held)?,
            }
        }
        Ok(Self { db, folder: folder.into(), log, blobs, sum: 0, live_bytes: 0, may_hang: Cell::new(false) })
    }

    fn db(&self) -> io::Result<sled::Db> {
        self.db.clone().ok_or_else(|| io::Error::other("it is closed"))
    }

    /// A read may finish a merge of pages, and so write a blob too.
    fn reading<T>(&self, outcome: sled::Result<T>) -> io::Result<T> {
        outcome.map_err(io::Error::from).inspect_err(|error| {
            self.may_hang.set(self.may_hang.get() || error.kind() == io::ErrorKind::StorageFull);
        })
    }

    pub fn counter(&self) -> io::Result<(Counter, Option<Tally>)> {
        let record = guarded(|| self.reading(self.db()?.get(COUNTER_KEY)))?;
        record.and_then(|it| Counter::unseal(&it)).ok_or_else(|| io::Error::other("its revision counter is missing"))
    }

    /// Calls `visit` with each object's key and record.
    pub fn read(&mut self, mut visit: impl FnMut(&str, &[u8])) -> io::Result<()> {
        guarded(|| {
            for entry in self.db()?.iter() {
                let (key, record) = self.reading(entry)?;
                if key != COUNTER_KEY {
                    self.count_in(&key, &record);
                    visit(&String::from_utf8_lossy(&key), &record);
                }
            }
            Ok(())
        })
    }

    fn count_in(&mut self, key: &[u8], record: &[u8]) {
        self.sum = self.sum.wrapping_add(weight(key, record));
        self.live_bytes += (key.len() + record.len()) as u64;
    }

    /// All or nothing, and not durable before [`Self::sync`]. After an error the tree is of no further use.
    pub fn apply(&mut self, records: &Records, counter: Counter, batch: u64) -> io::Result<()> {
        guarded(|| {
            let (db, mut changes) = (self.db()?, sled::Batch::default());
            for (key, record) in records {
                let key = key.as_bytes();
                if let Some(old) = db.get(key)? {
                    self.sum = self.sum.wrapping_sub(weight(key, &old));
                    self.live_bytes = self.live_bytes.saturating_sub((key.len() + old.len()) as u64);
                }
                match record {
                    Some(record) => {
                        self.count_in(key, record);
                        changes.insert(key, &record[..]);
                    }
                    None => changes.remove(key),
                }
            }
            changes.insert(COUNTER_KEY, counter.seal(Tally { batch, sum: self.sum }));
            Ok(db.apply_batch(changes)?)
        })
        .inspect_err(|_| self.may_hang.set(true))
    }

    /// sled's flush only calls `sync_file_range`, and never syncs a blob. The blobs come first: sled passes over one that
    /// is missing, and would take the rest of its batch for all of it.
    pub fn sync(&mut self) -> io::Result<()> {
        let (blobs, held) = (self.folder.join(BLOBS), self.folder.join(HELD));
        let (mut gone, mut has_new) = (std::mem::take(&mut self.blobs), false);
        for path in files::list(&blobs)? {
            let name = files::name_of(&path);
            let size = match gone.remove(name) {
                Some(size) => size,
                None => {
                    let Some(blob) = files::optional(File::open(&path)).at(&path)? else { continue };
                    blob.sync_all().at(&path)?;
                    // Some file systems have no links.
                    fs::hard_link(&path, held.join(name)).ok();
                    has_new = true;
                    blob.metadata()?.len()
                }
            };
            self.blobs.insert(name.into(), size);
        }
        if has_new {
            files::sync(&blobs)?;
        }
        guarded(|| Ok(self.db()?.flush()?))?;
        self.log.sync_data().at(&self.folder)?;
        gone.keys().try_for_each(|name| files::optional(fs::remove_file(held.join(name))).map(drop).at(&held))
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.log.metadata().map_or(0, |log| log.len()) + self.blobs.values().sum::<u64>()
    }

    /// Makes a new tree durable, and opens it again once `place` has moved it to `folder`.
    pub fn move_to(mut self, folder: &Path, place: impl FnOnce() -> io::Result<()>) -> io::Result<Self> {
        self.sync()?;
        files::sync(&self.folder.join("conf"))?;
        files::sync(&self.folder)?;
        let (sum, live_bytes) = (self.sum, self.live_bytes);
        drop(self);
        place()?;
        let mut moved = Self::open(folder)?;
        (moved.sum, moved.live_bytes) = (sum, live_bytes);
        Ok(moved)
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let db = self.db.take();
        if self.may_hang.get() {
            return std::mem::forget(db);
        }
        catch_unwind(AssertUnwindSafe(|| drop(db))).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_that_could_not_write_a_large_value_can_be_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let mut tree = Tree::open(folder.path()).unwrap();
        fs::remove_dir(folder.path().join(BLOBS)).unwrap();
        let records = Records::from([("large".into(), Some(vec![1; 1 << 20]))]);
        assert!(tree.apply(&records, Counter::Stopped(1), 1).is_err());
        let (dropped, done) = std::sync::mpsc::sync_channel(1);
        std::thread::spawn(move || {
            drop(tree);
            dropped.send(())
        });
        assert_eq!(done.recv_timeout(Duration::from_secs(60)), Ok(()));
    }
}
