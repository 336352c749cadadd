//! The store's folder. Batches go to sled, or to the spare file while sled cannot take them. A tree that has failed or
//! grown too large is never repaired: a new one is written from memory and takes its place.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use coracle_api::{Object, Revision};
use coracle_host::files::{self, At};

use super::record::{self, Batch, COUNTER_KEY, Counter, FORMAT, Tally};
use super::spare::{BALLAST_STEP, Entry, Spare};
use super::tree::{self, Tree};
use super::witness::{Mark, Witness};
use crate::keyring::{Keyring, PLAIN};
use crate::mirror::Filed;
use crate::{Error, Write};

const FORMAT_FILE: &str = "format";
const TREE: &str = "sled";
const NEXT_TREE: &str = "sled.new";
const FORMER_TREE: &str = "sled.old";
/// With less free space the disk counts as full.
const MIN_FREE_BYTES: u64 = 2 << 20;
/// A tree is written anew once it takes this many times its live bytes, and [`SLACK_BYTES`] more.
const MAX_GROWTH: u64 = 6;
const SLACK_BYTES: u64 = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// Of an update that the spare file takes.
const SMALL_OBJECT: usize = 64 << 10;

pub struct Disk {
    root: PathBuf,
    /// Or why there is none to write to.
    tree: Result<Tree, String>,
    spare: Spare,
    witness: Witness,
    keyring: Keyring,
    pub counter: Counter,
    /// The number of the last batch that was tried, and of the last that the tree took.
    batch: u64,
    base: u64,
    /// Some Secret is not under the current key.
    has_stale_secrets: bool,
    /// [`MAX_GROWTH`], or more if a new tree was not far below that.
    growth_limit: u64,
    next_rewrite: Instant,
}

/// The highest revision that the store in `root` may have handed out, if it exists and can still tell.
pub fn last_revision(root: &Path) -> Option<Revision> {
    let in_tree = || Tree::open(&Some(root.join(TREE)).filter(|folder| folder.exists())?).ok()?.counter().ok();
    // The witness may be one reservation behind.
    Witness::read(root).map(|mark| mark.revision + super::BLOCK).or_else(|| Some(in_tree()?.0.revision()))
}

/// As `df` counts it. A file system that does not say has enough.
fn free_bytes(path: &Path) -> u64 {
    let report = nix::sys::statvfs::statvfs(path).ok().filter(|report| report.blocks() > 0);
    report.map_or(u64::MAX, |report| report.blocks_available().saturating_mul(report.fragment_size()))
}

/// Returns whether the folder has its format's file.
fn check_format(root: &Path) -> Result<bool, Error> {
    let path = root.join(FORMAT_FILE);
    let Some(text) = files::optional(fs::read(&path)).at(&path)? else { return Ok(false) };
    match String::from_utf8_lossy(&text).trim().parse::<u32>() {
        Ok(format) if format == u32::from(FORMAT) => Ok(true),
        Ok(format) if format > u32::from(FORMAT) => Err(Error::Storage(format!(
            "{} has store format {format}, but this build reads format {FORMAT}. Run the newer build that wrote it",
            root.display()
        ))),
        _ => Err(damaged(root, "its file `format` names no format")),
    }
}

/// Finishes or undoes a change of trees that was cut short.
fn settle_trees(root: &Path) -> io::Result<()> {
    let [tree, next, former] = [TREE, NEXT_TREE, FORMER_TREE].map(|name| root.join(name));
    if former.exists() && !tree.exists() {
        fs::rename(&former, &tree).at(&tree)?;
        files::sync(root)?;
    }
    [next, former].iter().try_for_each(|folder| files::optional(fs::remove_dir_all(folder)).map(drop).at(folder))
}

impl Disk {
    /// Founds a store if `root` has none.
    pub fn open(root: &Path, keyring: Keyring) -> Result<(Self, Vec<Filed>), Error> {
        files::create_folder(root, 0o700)?;
        let (has_format, mark) = (check_format(root)?, Witness::read(root));
        settle_trees(root)?;
        let (spare, entries) = Spare::open(root)?;
        if free_bytes(root) < BALLAST_STEP {
            spare.shed_ballast().at(root)?;
        }
        let mut disk = Self {
            root: root.into(),
            tree: Err("it is new".into()),
            spare,
            witness: Witness::open(root)?,
            keyring,
            counter: Counter::Stopped(1),
            batch: entries.last().map(|last| last.batch).max(mark.map(|mark| mark.batch)).unwrap_or(0),
            base: 0,
            has_stale_secrets: false,
            growth_limit: MAX_GROWTH,
            next_rewrite: Instant::now(),
        };
        let is_new = !has_format && mark.is_none() && !root.join(TREE).exists();
        let objects = if is_new { Vec::new() } else { disk.read(&entries, mark)? };
        if disk.keyring.lacks_a_key() {
            disk.keyring.add_key()?;
        }
        // Without a tally in the tree, nothing could tell which of the spare file's entries belong to it.
        if disk.base == 0 {
            disk.rewrite(&objects)?;
        } else if !disk.has_stale_secrets {
            disk.keyring.drop_old_keys().ok();
        }
        if !has_format {
            files::replace_durably(&root.join(FORMAT_FILE), format!("{FORMAT}\n"), 0o600)?;
            root.parent().map_or(Ok(()), files::sync)?;
        }
        disk.tend(|| objects.clone());
        Ok((disk, objects))
    }

    fn read(&mut self, entries: &[Entry], mark: Option<Mark>) -> Result<Vec<Filed>, Error> {
        let folder = self.root.join(TREE);
        match self.read_tree(&folder, entries, mark) {
            Err(no_room @ Error::NoRoom(_)) => {
                let copy = tree::copy_in_memory(&folder).map_err(|_| no_room)?;
                let objects = self.read_tree(copy.path(), entries, mark);
                self.tree = Err(full_disk(&self.root));
                objects
            }
            outcome => outcome,
        }
    }

    fn read_tree(&mut self, folder: &Path, entries: &[Entry], mark: Option<Mark>) -> Result<Vec<Filed>, Error> {
        let root = self.root.clone();
        let unreadable = |error: io::Error| match error.kind() {
            io::ErrorKind::StorageFull => Error::NoRoom(format!("cannot open the store: {}", full_disk(&root))),
            _ => damaged(&root, error),
        };
        if !folder.join("db").exists() {
            return Err(damaged(&root, "its database is missing"));
        }
        let mut tree = Tree::open(folder).map_err(unreadable)?;
        let (counter, tally) = tree.counter().map_err(unreadable)?;
        (self.counter, self.base) = (counter, tally.map_or(0, |tally| tally.batch));
        // sled may hold any part of the batch at which it failed.
        let later = Vec::from_iter(entries.iter().filter(|entry| tally.is_some() && entry.batch >= self.base));
        let last = later.last().map_or(self.base, |entry| entry.batch);
        let is_behind = mark.is_some_and(|mark| mark.batch > last) || later.iter().any(|entry| entry.base > self.base);
        if tally.is_some() && is_behind {
            return Err(damaged(&root, "writes that were acknowledged are missing"));
        }
        self.batch = self.batch.max(last);

        let mut newer = record::Records::new();
        later.into_iter().for_each(|entry| newer.extend(entry.records.clone()));
        let counter = newer.remove(COUNTER_KEY).flatten().and_then(|record| Counter::unseal(&record));
        let mut objects = Vec::new();
        tree.read(|key, record| objects.extend((!newer.contains_key(key)).then(|| self.decode(key, record))))
            .map_err(unreadable)?;
        objects.extend(newer.iter().filter_map(|(key, record)| Some(self.decode(key, record.as_ref()?))));
        match counter {
            Some((counter, _)) => (self.counter, self.tree) = (counter, Err(full_disk(&root))),
            None if tally.is_some_and(|tally| tally.sum != tree.sum) => {
                return Err(damaged(&root, "its objects do not match their checksum"));
            }
            None => {
                self.tree = Ok(tree);
                self.spare.reset();
            }
        }
        objects.into_iter().collect()
    }

    fn decode(&mut self, key: &str, record: &[u8]) -> Result<Filed, Error> {
        let bad_record = || damaged(&self.root, format!("the record {key} fails its check"));
        let (key_id, _, payload) = record::unseal(record).ok_or_else(bad_record)?;
        let object = Object::parse(self.keyring.decrypt(key_id, key.as_bytes(), payload)?.into());
        let filed = record::collection_of(key).map(Arc::from).zip(object.ok().map(Arc::new)).ok_or_else(bad_record)?;
        self.has_stale_secrets |=
            record::is_secret(key) && (key_id != self.keyring.current() || self.keyring.lacks_a_key());
        Ok(filed)
    }

    /// Leaves a tree whose disk is full, and writes a new one where that is due and possible.
    pub fn tend(&mut self, everything: impl FnOnce() -> Vec<Filed>) {
        let free = free_bytes(&self.root);
        if free < MIN_FREE_BYTES {
            return self.leave_tree(full_disk(&self.root));
        }
        let is_fit = |tree: &Tree| tree.bytes_on_disk() < self.growth_limit * tree.live_bytes + SLACK_BYTES;
        if self.tree.as_ref().is_ok_and(is_fit) && !self.has_stale_secrets || Instant::now() < self.next_rewrite {
            return;
        }
        let (objects, was_in_trouble) = (everything(), self.tree.is_err());
        let outcome = (free > room_for(&objects)).then(|| self.rewrite(&objects));
        match outcome {
            Some(Ok(())) if was_in_trouble => tracing::info!("the store takes all writes again"),
            Some(Ok(())) => {}
            _ => self.next_rewrite = Instant::now() + RETRY_PAUSE,
        }
    }

    fn leave_tree(&mut self, why: String) {
        if self.tree.is_ok() {
            tracing::error!("{why}. Until then the store takes only deletions and small updates");
        }
        self.tree = Err(why);
    }

    /// Puts a tree with just `objects` in place of the present one.
    pub fn rewrite(&mut self, objects: &[Filed]) -> Result<(), Error> {
        let root = self.root.clone();
        let [folder, next, former] = [TREE, NEXT_TREE, FORMER_TREE].map(|name| root.join(name));
        settle_trees(&root)?;
        self.batch += 1;
        let written = self.write_tree(&next, objects).and_then(|tree| {
            let place = || {
                self.tree = Err(format!("cannot replace {}", folder.display()));
                files::optional(fs::rename(&folder, &former)).at(&former)?;
                fs::rename(&next, &folder).at(&folder)?;
                files::sync(&root)
            };
            Ok(tree.move_to(&folder, place)?)
        });
        settle_trees(&root).ok();
        let tree = written?;
        self.growth_limit = MAX_GROWTH.max(2 * tree.bytes_on_disk() / tree.live_bytes.max(SLACK_BYTES));
        (self.tree, self.base, self.has_stale_secrets) = (Ok(tree), self.batch, false);
        self.witness.note(Mark { batch: self.batch, revision: self.counter.revision() });
        self.spare.reset();
        self.keyring.drop_old_keys()
    }

    fn write_tree(&self, folder: &Path, objects: &[Filed]) -> Result<Tree, Error> {
        let mut tree = Tree::open(folder)?;
        // The empty one leaves the counter in a tree with no objects.
        for chunk in objects.chunks(64).chain([&[][..]]) {
            let mut batch = Batch::default();
            chunk.iter().for_each(|(collection, object)| batch.set(collection, &object.meta.key, Some(object)));
            tree.apply(&batch.seal(&self.keyring)?, self.counter, self.batch)?;
        }
        Ok(tree)
    }

    /// Brings every Secret to a new key. A crash in between is made good at the next start.
    pub fn rotate_key(&mut self, objects: &[Filed]) -> Result<(), Error> {
        self.keyring.add_key()?;
        self.has_stale_secrets = true;
        self.rewrite(objects)
    }

    pub fn encryption_key(&self) -> Option<u32> {
        Some(self.keyring.current()).filter(|id| *id != PLAIN)
    }

    /// Why writes are restricted, if they are.
    pub fn trouble(&self) -> Option<&str> {
        self.tree.as_ref().err().map(String::as_str)
    }

    /// The spare file is for what makes room, and for the updates with which components get there.
    pub fn admit(&self, write: &Write) -> Result<(), Error> {
        let Some(trouble) = self.trouble() else { return Ok(()) };
        let is_leaving = write.delete || write.draft.meta().deleted.is_some();
        let is_small_update = write.expected.is_some() && write.draft.size() < SMALL_OBJECT;
        match is_leaving || is_small_update && !self.spare.is_half_used() {
            true => Ok(()),
            false => Err(Error::NoRoom(trouble.into())),
        }
    }

    /// Writes the whole batch or none of it, and returns once it is on stable storage.
    pub fn write(&mut self, batch: Batch) -> Result<(), Error> {
        // A batch that fails may reach the disk after all, so its number is not used again.
        (self.counter, self.batch) = (batch.counter.unwrap_or(self.counter), self.batch + 1);
        let mut records = batch.seal(&self.keyring)?;
        if let Ok(tree) = &mut self.tree {
            match tree.apply(&records, self.counter, self.batch).and_then(|()| tree.sync()) {
                Ok(()) => self.base = self.batch,
                Err(error) if error.kind() == io::ErrorKind::StorageFull => self.leave_tree(full_disk(&self.root)),
                Err(error) => {
                    self.leave_tree(format!("cannot write to {}: {error}; check the disk", self.root.display()))
                }
            }
        }
        if let Err(trouble) = &self.tree {
            records.insert(COUNTER_KEY.into(), Some(self.counter.seal(Tally::default())));
            let mut entry = Entry { base: self.base, batch: self.batch, records };
            if let Err(error) = self.spare.append(&entry) {
                // The next start must still learn that sled has failed.
                entry.records.retain(|key, _| key == COUNTER_KEY);
                self.spare.append(&entry).ok();
                return Err(Error::NoRoom(format!("{trouble} ({error})")));
            }
        }
        self.witness.note(Mark { batch: self.batch, revision: self.counter.revision() });
        Ok(())
    }
}

/// The free space with which a new tree is worth trying.
fn room_for(objects: &[Filed]) -> u64 {
    3 * objects.iter().map(|(_, object)| object.json().len() as u64).sum::<u64>() + 4 * MIN_FREE_BYTES
}

fn full_disk(root: &Path) -> String {
    format!("the disk of {} is full; free some space", root.display())
}

fn damaged(root: &Path, why: impl std::fmt::Display) -> Error {
    Error::Storage(format!(
        "cannot read the store in {}: {why}. `coracle snapshot restore` goes back to the newest snapshot, and keeps these files",
        root.display()
    ))
}
