//! Writes a container's output in CRI's log format: `TIME STREAM F|P TEXT`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use coracle_host::files::At;
use jiff::Timestamp;

const MAX_LINE: usize = 16 << 10;
const MAX_FILE: usize = 10 << 20;

/// The one older file that is kept.
pub fn rotated(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

pub struct Log {
    path: PathBuf,
    file: File,
    size: usize,
}

impl Log {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::options().create(true).append(true).mode(0o640).open(path).at(path)?;
        Ok(Self { path: path.to_owned(), file, size: 0 })
    }

    /// Writes the whole lines of `pending` and leaves the rest in it, unless the stream has `ended`.
    /// A full disk loses lines; it never stops the container.
    pub fn write(&mut self, stream: &str, pending: &mut Vec<u8>, ended: bool) {
        let (now, mut out, mut rest) = (Timestamp::now(), Vec::new(), &pending[..]);
        while !rest.is_empty() {
            let (length, mark) = match rest.iter().take(MAX_LINE).position(|byte| *byte == b'\n') {
                Some(length) => (length, 'F'),
                None if ended || rest.len() >= MAX_LINE => (rest.len().min(MAX_LINE), 'P'),
                None => break,
            };
            out.extend(
                format!("{now:.9} {stream} {mark} ").bytes().chain(rest[..length].iter().copied()).chain([b'\n']),
            );
            rest = &rest[length + usize::from(mark == 'F')..];
        }
        *pending = rest.to_vec();
        if self.size >= MAX_FILE
            && let Ok(fresh) = fs::rename(&self.path, rotated(&self.path)).and_then(|()| Self::create(&self.path))
        {
            *self = fresh;
        }
        self.size += out.len();
        self.file.write_all(&out).ok();
    }
}
