//! Keys and values as they lie on disk. `docs/storage.md` describes them.

use std::collections::BTreeMap;

use coracle_api::{Key, Object, Revision};

use crate::Error;
use crate::keyring::{Keyring, PLAIN};

pub const FORMAT: u8 = 1;
pub const COUNTER_KEY: &str = "counter";
const OBJECT_PREFIX: &str = "object/";
const SECRET_PREFIX: &str = "object/secrets/";

/// Where the revisions stand.
#[derive(Clone, Copy)]
pub enum Counter {
    /// A server runs, or crashed. It hands out no revision above this one.
    Reserved(Revision),
    /// The server stopped cleanly at this revision.
    Stopped(Revision),
}

/// What the store must hold after a batch. sled drops what it cannot read without a word, and this shows the loss.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The number of the batch.
    pub batch: u64,
    /// The sum of each object's [`weight`].
    pub sum: u64,
}

impl Counter {
    pub fn revision(self) -> Revision {
        let (Self::Reserved(revision) | Self::Stopped(revision)) = self;
        revision
    }

    pub fn seal(self, Tally { batch, sum }: Tally) -> Vec<u8> {
        let state = if matches!(self, Self::Stopped(_)) { "stopped" } else { "reserved" };
        seal(PLAIN, self.revision(), format!("{state} {batch} {sum}").as_bytes())
    }

    /// Earlier releases wrote no tally.
    pub fn unseal(record: &[u8]) -> Option<(Self, Option<Tally>)> {
        let (_, revision, payload) = unseal(record)?;
        let words: Vec<_> = str::from_utf8(payload).ok()?.split(' ').collect();
        let counter = if words[0] == "stopped" { Self::Stopped(revision) } else { Self::Reserved(revision) };
        let [_, batch, sum] = words[..] else { return Some((counter, None)) };
        Some((counter, Some(Tally { batch: batch.parse().ok()?, sum: sum.parse().ok()? })))
    }
}

/// A record ends in its own checksum, so that and the key stand for all of it.
pub fn weight(key: &[u8], record: &[u8]) -> u64 {
    u64::from(crc32fast::hash(key)) << 24 ^ record.last_chunk().map_or(0, |end| u32::from_be_bytes(*end).into())
}

/// Sealed records by key. A key with none is removed.
pub type Records = BTreeMap<String, Option<Vec<u8>>>;

/// Objects by key, each as its revision and its JSON.
#[derive(Default)]
pub struct Batch {
    objects: BTreeMap<String, Option<(Revision, bytes::Bytes)>>,
    pub counter: Option<Counter>,
}

impl Batch {
    pub fn set(&mut self, collection: &str, key: &Key, object: Option<&Object>) {
        let content = object.map(|object| (object.meta.revision, object.json().clone()));
        self.objects.insert(format!("{OBJECT_PREFIX}{collection}/{}/{}", key.namespace, key.name), content);
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.counter.is_none()
    }

    pub fn seal(self, keyring: &Keyring) -> Result<Records, Error> {
        let seal_one = |key: &str, (revision, json): (Revision, bytes::Bytes)| match is_secret(key) {
            true => Ok(seal(keyring.current(), revision, &keyring.encrypt(key.as_bytes(), json.into())?)),
            false => Ok::<_, Error>(seal(PLAIN, revision, &json)),
        };
        let sealed = self.objects.into_iter().map(|(key, content)| {
            let record = content.map(|content| seal_one(&key, content)).transpose()?;
            Ok((key, record))
        });
        sealed.collect()
    }
}

pub fn is_secret(key: &str) -> bool {
    key.starts_with(SECRET_PREFIX)
}

pub fn collection_of(key: &str) -> Option<&str> {
    Some(key.strip_prefix(OBJECT_PREFIX)?.split_once('/')?.0)
}

fn seal(key_id: u32, revision: Revision, payload: &[u8]) -> Vec<u8> {
    let mut record = [&[FORMAT][..], &key_id.to_be_bytes(), &revision.to_be_bytes(), payload, &[0; 4]].concat();
    let end = record.len() - 4;
    let checksum = crc32fast::hash(&record[..end]);
    record[end..].copy_from_slice(&checksum.to_be_bytes());
    record
}

/// The encryption key's id, the revision and the payload.
pub fn unseal(record: &[u8]) -> Option<(u32, Revision, &[u8])> {
    let (content, checksum) = record.split_last_chunk()?;
    let (key_id, rest) = content.strip_prefix(&[FORMAT])?.split_first_chunk()?;
    let (revision, payload) = rest.split_first_chunk()?;
    (crc32fast::hash(content) == u32::from_be_bytes(*checksum)).then_some((
        u32::from_be_bytes(*key_id),
        Revision::from_be_bytes(*revision),
        payload,
    ))
}
