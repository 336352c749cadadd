//! A cluster in one checksummed file, which needs no backend to be read. `docs/snapshots.md` describes the format.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64::prelude::*;
use coracle_api::time::{self, Timestamp};
use coracle_api::{Object, Revision};
use coracle_host::files::{self, At};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::mirror::Filed;
use crate::{Error, Mirror};

const MAGIC: &str = "coracle-snapshot";
const FORMAT: &str = "1";
const MAX_LINE: u64 = 16 << 20;
/// They change on an idle cluster too.
const RESTLESS: [&str; 2] = ["events", "leases.coordination.k8s.io"];
/// More revisions than a cluster uses between a snapshot and its restore, in case the store cannot say how many it did.
const LEAP: Revision = 1 << 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    /// Of the series that the snapshot belongs to.
    pub name: String,
    pub created: Timestamp,
    pub revision: Revision,
    pub objects: usize,
    /// The same for two snapshots that differ only in Events and Leases.
    pub fingerprint: String,
}

pub struct Snapshot {
    pub header: Header,
    /// The authorities' files, by name.
    pub files: BTreeMap<String, Vec<u8>>,
    pub(crate) objects: Vec<Filed>,
}

impl Snapshot {
    /// At one revision. It copies no object.
    pub fn take(name: &str, mirror: &Mirror, files: BTreeMap<String, Vec<u8>>) -> Self {
        let ((revision, objects), mut digest) = (mirror.everything(), Context::new(&SHA256));
        files.values().for_each(|content| digest.update(content));
        for (_, object) in objects.iter().filter(|(collection, _)| !RESTLESS.contains(&&**collection)) {
            digest.update(object.meta.uid.as_bytes());
            digest.update(&object.meta.revision.to_be_bytes());
        }
        let (name, created, fingerprint) = (name.to_owned(), time::now(), hex::encode(digest.finish()));
        Self { header: Header { name, created, revision, objects: objects.len(), fingerprint }, files, objects }
    }

    /// Where a restored store's revisions go on, so that clients never see them go back.
    pub fn next_revision(&self, last_used: Option<Revision>) -> Revision {
        self.header.revision.saturating_add(LEAP).max(last_used.unwrap_or(0) + 1)
    }

    /// The file is whole and on stable storage, or absent. Only one process may write to a folder at a time.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let partial = path.with_file_name(".partial");
        let written = self.write_to(&partial).and_then(|()| fs::rename(&partial, path));
        written.inspect_err(|_| _ = fs::remove_file(&partial)).at(path)?;
        Ok(path.parent().map_or(Ok(()), files::sync)?)
    }

    fn write_to(&self, path: &Path) -> std::io::Result<()> {
        files::optional(fs::remove_file(path))?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        let (mut out, mut digest) = (BufWriter::new(GzEncoder::new(file, Compression::fast())), Context::new(&SHA256));
        let mut line = |words: &[&[u8]]| {
            let line = [&words.join(&b' ')[..], b"\n"].concat();
            digest.update(&line);
            out.write_all(&line)
        };
        line(&[MAGIC.as_bytes(), FORMAT.as_bytes(), &serde_json::to_vec(&self.header)?])?;
        for (name, content) in &self.files {
            line(&[b"file", name.as_bytes(), BASE64_STANDARD.encode(content).as_bytes()])?;
        }
        for (collection, object) in &self.objects {
            line(&[b"object", collection.as_bytes(), object.json()])?;
        }
        writeln!(out, "sha256 {} end", hex::encode(digest.finish()))?;
        out.into_inner()?.finish()?.sync_all()
    }

    /// Reads no more than the first line.
    pub fn header_of(path: &Path) -> Result<Header, Error> {
        Reader::open(path)?.header()
    }

    /// Fails unless every byte is as it was written.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut reader = Reader::open(path)?;
        let mut snapshot = Self { header: reader.header()?, files: BTreeMap::new(), objects: Vec::new() };
        loop {
            let so_far = reader.digest.clone();
            let [kind, name, content] = reader.line()?;
            match kind.as_str() {
                "file" if is_plain_name(&name) => {
                    let content = BASE64_STANDARD.decode(content).map_err(|why| reader.damaged(why))?;
                    snapshot.files.insert(name, content);
                }
                "object" => {
                    let object = Object::parse(content.into_bytes().into()).map_err(|why| reader.damaged(why))?;
                    snapshot.objects.push((name.into(), object.into()));
                }
                "sha256" if name == hex::encode(so_far.finish()) => return Ok(snapshot),
                _ => return Err(reader.damaged("it fails its checksum")),
            }
        }
    }
}

/// Whether a file of this name stays in its folder, and fits in a line.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric) && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
}

struct Reader<'a> {
    path: &'a Path,
    lines: BufReader<GzDecoder<File>>,
    digest: Context,
}

impl<'a> Reader<'a> {
    fn open(path: &'a Path) -> Result<Self, Error> {
        Ok(Self {
            path,
            lines: BufReader::new(GzDecoder::new(File::open(path).at(path)?)),
            digest: Context::new(&SHA256),
        })
    }

    fn damaged(&self, why: impl std::fmt::Display) -> Error {
        Error::Storage(format!(
            "{} is damaged, or no snapshot of Coracle's: {why}. Choose another",
            self.path.display()
        ))
    }

    fn line(&mut self) -> Result<[String; 3], Error> {
        let mut line = String::new();
        (&mut self.lines).take(MAX_LINE).read_line(&mut line).map_err(|why| self.damaged(why))?;
        self.digest.update(line.as_bytes());
        let words = Vec::from_iter(line.strip_suffix('\n').unwrap_or_default().splitn(3, ' ').map(String::from));
        words.try_into().map_err(|_| self.damaged("it ends too early"))
    }

    fn header(&mut self) -> Result<Header, Error> {
        match self.line()? {
            [magic, ..] if magic != MAGIC => Err(self.damaged("it begins with something else")),
            [_, format, _] if format != FORMAT => Err(Error::Storage(format!(
                "{} has snapshot format {format:?}, but this build reads format {FORMAT}. Run the newer build that wrote it",
                self.path.display()
            ))),
            [.., header] => serde_json::from_str(&header).map_err(|why| self.damaged(why)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(lease_revision: Revision) -> Snapshot {
        let object = |name: &str, revision: Revision| {
            let metadata = serde_json::json!({"name": name, "uid": name, "resourceVersion": revision.to_string()});
            Object::from_value(&serde_json::json!({"metadata": metadata, "data": {"text": "two\nlines"}}))
        };
        let objects = vec![("configmaps".into(), object("a", 2)), (RESTLESS[1].into(), object("b", lease_revision))];
        Snapshot::take("test", &Mirror::new(9, objects), [("ca.crt".into(), b"pem".to_vec())].into())
    }

    #[test]
    fn a_renewed_lease_is_no_change() {
        assert_eq!(sample(3).header.fingerprint, sample(4).header.fingerprint);
    }

    #[test]
    fn no_flipped_bit_or_missing_end_changes_what_is_read() {
        let (folder, original) = (tempfile::tempdir().unwrap(), sample(3));
        let path = folder.path().join("snapshot");
        original.write(&path).unwrap();
        let whole = fs::read(&path).unwrap();
        let content = |it: &Snapshot| {
            (it.files.clone(), Vec::from_iter(it.objects.iter().map(|(kind, it)| (kind.clone(), it.value()))))
        };
        assert_eq!(content(&Snapshot::read(&path).unwrap()), content(&original));
        let mut refused = 0;
        for index in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[index] ^= 1 << (index % 8);
            for damaged in [&flipped[..], &whole[..index]] {
                fs::write(&path, damaged).unwrap();
                match Snapshot::read(&path) {
                    Ok(read) => assert_eq!(content(&read), content(&original), "byte {index}"),
                    Err(_) => refused += 1,
                }
            }
        }
        assert!(refused > whole.len());
    }
}
