//! The on-disk format, and making sled durable. `docs/storage.md` describes both.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_api::{Key, Object, Revision};
use coracle_host::files::{self, At};

use crate::Error;
use crate::keyring::{Keyring, PLAIN};

const FORMAT: u8 = 1;
const FORMAT_FILE: &str = "format";
const OBJECT_PREFIX: &str = "object/";
const COUNTER_KEY: &str = "counter";
const SECRET_PREFIX: &str = "object/secrets/";

/// Where the revisions stand.
#[derive(Clone, Copy)]
pub enum Counter {
    /// A server runs, or crashed. It hands out no revision above this one.
    Reserved(Revision),
    /// The server stopped cleanly at this revision.
    Stopped(Revision),
}

pub struct Contents {
    pub counter: Counter,
    pub objects: Vec<(Arc<str>, Arc<Object>)>,
}

/// A revision and a payload.
type Record = (Revision, Vec<u8>);

/// Records by key. A key with none is removed.
#[derive(Default)]
pub struct Batch(Vec<(String, Option<Record>)>);

impl Batch {
    pub fn set(&mut self, collection: &str, key: &Key, object: Option<&Object>) {
        let record = object.map(|object| (object.meta.revision, object.json().to_vec()));
        self.0.push((format!("{OBJECT_PREFIX}{collection}/{}/{}", key.namespace, key.name), record));
    }

    pub fn set_counter(&mut self, counter: Counter) {
        let record = match counter {
            Counter::Reserved(revision) => (revision, b"reserved".into()),
            Counter::Stopped(revision) => (revision, b"stopped".into()),
        };
        self.0.push((COUNTER_KEY.into(), Some(record)));
    }
}

fn seal(key_id: u32, revision: Revision, payload: &[u8]) -> Vec<u8> {
    let mut record = [&[FORMAT][..], &key_id.to_be_bytes(), &revision.to_be_bytes(), payload].concat();
    record.extend(crc32fast::hash(&record).to_be_bytes());
    record
}

fn unseal(record: &[u8]) -> Option<(u32, Revision, &[u8])> {
    let (content, checksum) = record.split_last_chunk()?;
    let (key_id, rest) = content.strip_prefix(&[FORMAT])?.split_first_chunk()?;
    let (revision, payload) = rest.split_first_chunk()?;
    (crc32fast::hash(content) == u32::from_be_bytes(*checksum)).then_some((
        u32::from_be_bytes(*key_id),
        Revision::from_be_bytes(*revision),
        payload,
    ))
}

fn open_sled(folder: &Path) -> sled::Result<sled::Db> {
    sled::Config::new().path(folder).cache_capacity(2 << 20).flush_every_ms(None).open()
}

/// The highest revision that the store in `root` may have handed out, if it exists and can still tell.
pub fn last_revision(root: &Path) -> Option<Revision> {
    let folder = Some(root.join("sled")).filter(|folder| folder.exists())?;
    let read = || unseal(&open_sled(&folder).ok()?.get(COUNTER_KEY).ok()??).map(|(_, revision, _)| revision);
    std::panic::catch_unwind(read).ok().flatten()
}

pub struct Disk {
    db: sled::Db,
    folder: PathBuf,
    log: File,
    synced_blobs: HashSet<PathBuf>,
    keyring: Keyring,
}

impl Disk {
    pub fn open(root: &Path, keyring: Keyring) -> Result<(Self, Contents), Error> {
        let (folder, format_file) = (root.join("sled"), root.join(FORMAT_FILE));
        files::create_folder(root, 0o700)?;
        let format = files::optional(fs::read_to_string(&format_file)).at(&format_file)?;
        if let Some(format) = format.as_deref().map(str::trim).filter(|format| *format != FORMAT.to_string()) {
            let path = root.display();
            return Err(Error::Storage(format!(
                "{path} has store format {format:?}, but this build reads format {FORMAT}. Run the newer build that wrote it"
            )));
        }
        let db = open_sled(&folder).map_err(|error| damaged(&folder, error))?;
        let log = File::open(folder.join("db")).at(&folder)?;
        let mut disk = Self { db, folder, log, synced_blobs: HashSet::new(), keyring };
        // The format file comes last, so a first start that was cut short is simply done again.
        if format.is_none() && disk.db.is_empty() {
            let mut batch = Batch::default();
            batch.set_counter(Counter::Stopped(1));
            disk.write(batch)?;
        }
        let contents = disk.read()?;
        if format.is_none() {
            files::sync(&disk.folder.join("conf"))?;
            files::sync(&disk.folder)?;
            files::replace_durably(&format_file, format!("{FORMAT}\n"), 0o600)?;
            root.parent().map_or(Ok(()), files::sync)?;
        }
        disk.reencrypt(false)?;
        Ok((disk, contents))
    }

    /// Calls `visit` with the key, the encryption key's id, the revision and the plain payload of each record.
    fn scan(
        &self,
        prefix: &str,
        mut visit: impl FnMut(&str, u32, Revision, Vec<u8>) -> Option<()>,
    ) -> Result<(), Error> {
        for entry in self.db.scan_prefix(prefix) {
            let (key, record) = entry.map_err(|error| damaged(&self.folder, error))?;
            let name = String::from_utf8_lossy(&key);
            let bad_record = || damaged(&self.folder, format!("the record {name} fails its check"));
            let (key_id, revision, payload) = unseal(&record).ok_or_else(bad_record)?;
            visit(&name, key_id, revision, self.keyring.decrypt(key_id, &key, payload)?).ok_or_else(bad_record)?;
        }
        Ok(())
    }

    fn read(&self) -> Result<Contents, Error> {
        let (mut counter, mut objects) = (None, Vec::new());
        self.scan("", |key, _, revision, payload| {
            if let Some((collection, _)) = key.strip_prefix(OBJECT_PREFIX).and_then(|key| key.split_once('/')) {
                objects.push((collection.into(), Arc::new(Object::parse(payload.into()).ok()?)));
            } else if key == COUNTER_KEY {
                counter =
                    Some(if payload == b"stopped" { Counter::Stopped(revision) } else { Counter::Reserved(revision) });
            }
            Some(())
        })?;
        Ok(Contents {
            counter: counter.ok_or_else(|| damaged(&self.folder, "its revision counter is missing"))?,
            objects,
        })
    }

    /// Brings every Secret to the current key, or to a new one. A crash in between is made good at the next start.
    pub fn reencrypt(&mut self, with_new_key: bool) -> Result<(), Error> {
        if with_new_key || self.keyring.lacks_a_key() {
            self.keyring.add_key()?;
        }
        let mut batch = Batch::default();
        self.scan(SECRET_PREFIX, |key, key_id, revision, payload| {
            batch.0.extend((key_id != self.keyring.current()).then(|| (key.to_owned(), Some((revision, payload)))));
            Some(())
        })?;
        self.write(batch)?;
        self.keyring.drop_old_keys()
    }

    pub fn encryption_key(&self) -> Option<u32> {
        Some(self.keyring.current()).filter(|id| *id != PLAIN)
    }

    /// Writes the whole batch or none of it, and returns once it is on stable storage.
    pub fn write(&mut self, batch: Batch) -> Result<(), Error> {
        let mut records = sled::Batch::default();
        for (key, record) in batch.0 {
            match record {
                Some((revision, payload)) if key.starts_with(SECRET_PREFIX) => {
                    records.insert(
                        key.as_bytes(),
                        seal(self.keyring.current(), revision, &self.keyring.encrypt(key.as_bytes(), payload)?),
                    );
                }
                Some((revision, payload)) => records.insert(key.as_bytes(), seal(PLAIN, revision, &payload)),
                None => records.remove(key.as_bytes()),
            }
        }
        let flushed = self.db.apply_batch(records).and_then(|()| self.db.flush());
        flushed.map_err(|error| Error::Storage(format!("cannot write to {}: {error}", self.folder.display())))?;
        // sled's flush only calls sync_file_range, and never syncs the files that hold large values.
        let blob_folder = self.folder.join("blobs");
        let blobs: HashSet<_> = files::list(&blob_folder)?.into_iter().collect();
        if !blobs.is_subset(&self.synced_blobs) {
            for blob in blobs.difference(&self.synced_blobs) {
                files::optional(files::sync(blob))?;
            }
            files::sync(&blob_folder)?;
        }
        self.synced_blobs = blobs;
        Ok(self.log.sync_data().at(&self.folder)?)
    }
}

fn damaged(folder: &Path, why: impl std::fmt::Display) -> Error {
    Error::Storage(format!(
        "cannot read the store in {}: {why}. `coracle snapshot restore` goes back to the newest snapshot, and keeps these files",
        folder.display()
    ))
}
