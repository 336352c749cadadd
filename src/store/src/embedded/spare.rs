//! Space that is set aside while there is some. It takes the batches while sled cannot, so that deletions go on.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use coracle_host::files::At;

use super::record::Records;

const JOURNAL_BYTES: u64 = 4 << 20;
/// After the journal. A start on a full disk takes one step of it, since opening sled writes a file.
const BALLAST_BYTES: u64 = 4 * BALLAST_STEP;
pub const BALLAST_STEP: u64 = 512 << 10;
const HEAD_BYTES: u64 = 8;

pub struct Entry {
    /// The last batch that sled had taken.
    pub base: u64,
    pub batch: u64,
    pub records: Records,
}

impl Entry {
    fn encode(&self) -> Vec<u8> {
        let mut body = [self.base.to_be_bytes(), self.batch.to_be_bytes()].concat();
        for (key, record) in &self.records {
            for part in [key.as_bytes(), record.as_deref().unwrap_or_default()] {
                body.extend((part.len() as u32).to_be_bytes());
                body.extend(part);
            }
        }
        [&(body.len() as u32).to_be_bytes()[..], &crc32fast::hash(&body).to_be_bytes(), &body].concat()
    }

    fn decode(body: &[u8]) -> Option<Self> {
        let (base, rest) = body.split_first_chunk()?;
        let (batch, mut rest) = rest.split_first_chunk()?;
        let mut next = || {
            let length = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
            rest.split_off(..length as usize).map(<[u8]>::to_vec)
        };
        let mut records = Records::new();
        while let Some(key) = next() {
            records.insert(String::from_utf8(key).ok()?, Some(next()?).filter(|record| !record.is_empty()));
        }
        Some(Self { base: u64::from_be_bytes(*base), batch: u64::from_be_bytes(*batch), records })
    }
}

pub struct Spare {
    file: File,
    /// Where the next entry goes.
    end: u64,
}

impl Spare {
    /// Also returns the entries that it holds, oldest first. They may be from a time that is over.
    pub fn open(root: &Path) -> io::Result<(Self, Vec<Entry>)> {
        let path = root.join("spare");
        let file = File::options().create(true).read(true).write(true).truncate(false).mode(0o600).open(&path);
        let (mut spare, mut entries) = (Self { file: file.at(&path)?, end: 0 }, Vec::<Entry>::new());
        while let Some((entry, size)) = spare.read_next()
            && entries.last().is_none_or(|last| last.batch < entry.batch)
        {
            spare.end += size;
            entries.push(entry);
        }
        Ok((spare, entries))
    }

    fn read_next(&self) -> Option<(Entry, u64)> {
        let mut head = [0; HEAD_BYTES as usize];
        self.file.read_exact_at(&mut head, self.end).ok()?;
        let [length, checksum] = [head.first_chunk()?, head.last_chunk()?].map(|it| u32::from_be_bytes(*it));
        let mut body = vec![0; u64::from(length).min(JOURNAL_BYTES) as usize];
        self.file.read_exact_at(&mut body, self.end + HEAD_BYTES).ok()?;
        let entry = (crc32fast::hash(&body) == checksum).then(|| Entry::decode(&body))??;
        Some((entry, HEAD_BYTES + u64::from(length)))
    }

    /// For when sled has all that it holds. Takes back the space that it lacks, if there is any.
    pub fn reset(&mut self) {
        self.end = 0;
        nix::fcntl::posix_fallocate(self.file.as_raw_fd(), 0, (JOURNAL_BYTES + BALLAST_BYTES) as i64).ok();
    }

    pub fn shed_ballast(&self) -> io::Result<()> {
        match self.file.metadata()?.len().checked_sub(BALLAST_STEP).filter(|less| *less >= JOURNAL_BYTES) {
            Some(less) => self.file.set_len(less).and_then(|()| self.file.sync_all()),
            None => Ok(()),
        }
    }

    pub fn is_half_used(&self) -> bool {
        self.end > JOURNAL_BYTES / 2
    }

    /// Returns once the entry is on stable storage.
    pub fn append(&mut self, entry: &Entry) -> io::Result<()> {
        let bytes = entry.encode();
        if self.end + bytes.len() as u64 > JOURNAL_BYTES {
            return Err(io::Error::other("the space that was set aside is used up"));
        }
        self.file.write_all_at(&bytes, self.end).and_then(|()| self.file.sync_data())?;
        self.end += bytes.len() as u64;
        Ok(())
    }
}
