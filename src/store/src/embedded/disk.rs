//! The on-disk format, and making sled durable. `docs/storage.md` describes both.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_api::{Key, Object, Revision};
use coracle_host::files::{self, At};

use crate::Error;

const FORMAT: u8 = 1;
const FORMAT_FILE: &str = "format";
const OBJECT_PREFIX: &str = "object/";
const COUNTER_KEY: &str = "counter";
/// The id of the encryption key of a record that is not encrypted.
const PLAIN: u32 = 0;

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

#[derive(Default)]
pub struct Batch(sled::Batch);

impl Batch {
    pub fn set(&mut self, collection: &str, key: &Key, object: Option<&Object>) {
        let key = format!("{OBJECT_PREFIX}{collection}/{}/{}", key.namespace, key.name).into_bytes();
        match object {
            Some(object) => self.0.insert(key, seal(object.meta.revision, object.json())),
            None => self.0.remove(key),
        }
    }

    pub fn set_counter(&mut self, counter: Counter) {
        let record = match counter {
            Counter::Reserved(revision) => seal(revision, b"reserved"),
            Counter::Stopped(revision) => seal(revision, b"stopped"),
        };
        self.0.insert(COUNTER_KEY, record);
    }
}

fn seal(revision: Revision, payload: &[u8]) -> Vec<u8> {
    let mut record = [&[FORMAT][..], &PLAIN.to_be_bytes(), &revision.to_be_bytes(), payload].concat();
    record.extend(crc32fast::hash(&record).to_be_bytes());
    record
}

fn unseal(record: &[u8]) -> Option<(Revision, &[u8])> {
    let (content, checksum) = record.split_last_chunk()?;
    let (revision, payload) =
        content.strip_prefix(&[FORMAT])?.strip_prefix(&PLAIN.to_be_bytes())?.split_first_chunk()?;
    (crc32fast::hash(content) == u32::from_be_bytes(*checksum)).then_some((Revision::from_be_bytes(*revision), payload))
}

pub struct Disk {
    db: sled::Db,
    folder: PathBuf,
    log: File,
    synced_blobs: HashSet<PathBuf>,
}

impl Disk {
    pub fn open(root: &Path) -> Result<(Self, Contents), Error> {
        let (folder, format_file) = (root.join("sled"), root.join(FORMAT_FILE));
        files::create_folder(root, 0o700)?;
        let format = files::optional(fs::read_to_string(&format_file)).at(&format_file)?;
        if let Some(format) = format.as_deref().map(str::trim).filter(|format| *format != FORMAT.to_string()) {
            let path = root.display();
            return Err(Error::Storage(format!(
                "{path} has store format {format:?}, but this build reads format {FORMAT}. Run the newer build that wrote it"
            )));
        }
        let config = sled::Config::new().path(&folder).cache_capacity(2 << 20).flush_every_ms(None);
        let db = config.open().map_err(|error| damaged(&folder, error))?;
        let log = File::open(folder.join("db")).at(&folder)?;
        let mut disk = Self { db, folder, log, synced_blobs: HashSet::new() };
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
        Ok((disk, contents))
    }

    fn read(&self) -> Result<Contents, Error> {
        let (mut counter, mut objects) = (None, Vec::new());
        for entry in self.db.iter() {
            let (key, record) = entry.map_err(|error| damaged(&self.folder, error))?;
            let key = String::from_utf8_lossy(&key);
            let bad_record = || damaged(&self.folder, format!("the record {key} fails its check"));
            let (revision, payload) = unseal(&record).ok_or_else(bad_record)?;
            if let Some((collection, _)) = key.strip_prefix(OBJECT_PREFIX).and_then(|key| key.split_once('/')) {
                let object = Object::parse(payload.to_vec().into()).map_err(|_| bad_record())?;
                objects.push((collection.into(), Arc::new(object)));
            } else if key == COUNTER_KEY {
                counter =
                    Some(if payload == b"stopped" { Counter::Stopped(revision) } else { Counter::Reserved(revision) });
            }
        }
        Ok(Contents {
            counter: counter.ok_or_else(|| damaged(&self.folder, "its revision counter is missing"))?,
            objects,
        })
    }

    /// Writes the whole batch or none of it, and returns once it is on stable storage.
    pub fn write(&mut self, batch: Batch) -> Result<(), Error> {
        let flushed = self.db.apply_batch(batch.0).and_then(|()| self.db.flush());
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
        "cannot read the store in {}: {why}. Keep the folder, and restore it from a backup",
        folder.display()
    ))
}
