//! The number of the last durable batch, kept outside sled, which takes a damaged log for a shorter one.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use coracle_api::Revision;
use coracle_host::files::At;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

const NAME: &str = "witness";

#[derive(Clone, Copy)]
pub struct Mark {
    pub batch: u64,
    /// That of the batch's counter.
    pub revision: Revision,
}

pub struct Witness(File);

impl Witness {
    /// A mark that fails its check proves nothing either way.
    pub fn read(root: &Path) -> Option<Mark> {
        let mut bytes = [0; 20];
        File::open(root.join(NAME)).ok()?.read_exact_at(&mut bytes, 0).ok()?;
        let (content, checksum) = bytes.split_last_chunk()?;
        let [batch, revision] = [content.first_chunk()?, content.last_chunk()?].map(|it| u64::from_be_bytes(*it));
        (crc32fast::hash(content) == u32::from_be_bytes(*checksum)).then_some(Mark { batch, revision })
    }

    pub fn open(root: &Path) -> io::Result<Self> {
        let path = root.join(NAME);
        File::options().create(true).write(true).truncate(false).mode(0o600).open(&path).map(Self).at(&path)
    }

    /// For a batch that is durable. It sends the mark to the disk and does not wait: an older one is still true.
    pub fn note(&self, mark: Mark) {
        // A whole block, so that the kernel need not read it first.
        let mut block = [mark.batch.to_be_bytes(), mark.revision.to_be_bytes()].concat();
        block.extend(crc32fast::hash(&block).to_be_bytes());
        block.resize(4096, 0);
        if self.0.write_all_at(&block, 0).is_ok() {
            posix_fadvise(self.0.as_raw_fd(), 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).ok();
        }
    }
}
