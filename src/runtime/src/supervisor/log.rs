//! Writes a container's output in CRI's log format: `TIME STREAM F|P TEXT`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use coracle_host::files::{self, At};
use jiff::Timestamp;

use crate::Rotation;

const MAX_LINE: usize = 16 << 10;

/// The file that has been rotated `age` times.
pub fn older(path: &Path, age: u32) -> PathBuf {
    if age == 0 { path.to_owned() } else { path.with_added_extension(age.to_string()) }
}

/// The current file and the older ones that exist.
pub fn all_files(path: &Path) -> Vec<PathBuf> {
    [path.to_owned()].into_iter().chain((1..).map(|age| older(path, age)).take_while(|file| file.exists())).collect()
}

/// Makes each file one older, and so frees the current one's name.
pub fn shift(path: &Path, rotation: Rotation) -> io::Result<()> {
    (1..rotation.max_files)
        .rev()
        .try_for_each(|age| files::optional(fs::rename(older(path, age - 1), older(path, age))).map(drop))
}

pub struct Log {
    path: PathBuf,
    rotation: Rotation,
    file: File,
    size: u64,
}

impl Log {
    pub fn create(path: &Path, rotation: Rotation) -> io::Result<Self> {
        let file = File::options().create(true).append(true).mode(0o640).open(path).at(path)?;
        Ok(Self { path: path.to_owned(), rotation, file, size: 0 })
    }

    fn rotate(&self) -> io::Result<Self> {
        shift(&self.path, self.rotation)?;
        Self::create(&self.path, self.rotation)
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
        if self.size >= self.rotation.max_bytes
            && let Ok(fresh) = self.rotate()
        {
            *self = fresh;
        }
        self.size += out.len() as u64;
        self.file.write_all(&out).ok();
    }
}
