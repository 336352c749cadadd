use std::io::{self, Read};

use anyhow::{Context, ensure};
use ring::digest::{self, SHA256};

pub struct Hash(digest::Context);

impl Default for Hash {
    fn default() -> Self {
        Self(digest::Context::new(&SHA256))
    }
}

impl Hash {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> String {
        format!("sha256:{}", hex::encode(self.0.finish()))
    }
}

pub fn of(bytes: &[u8]) -> String {
    let mut hash = Hash::default();
    hash.update(bytes);
    hash.finish()
}

/// The digits of a digest, which are safe as a file name.
pub fn hex(digest: &str) -> anyhow::Result<&str> {
    let is_hex =
        |digits: &&str| digits.len() == 64 && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    digest.strip_prefix("sha256:").filter(is_hex).with_context(|| format!("{digest:?} is not a SHA-256 digest"))
}

pub fn verify(expected: &str, actual: &str) -> anyhow::Result<()> {
    ensure!(expected == actual, "content that should have digest {expected} has {actual}");
    Ok(())
}

/// Hashes what is read through it.
pub struct Hashing<R> {
    reader: R,
    hash: Hash,
}

impl<R: Read> Hashing<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, hash: Hash::default() }
    }

    /// Reads the rest.
    pub fn finish(mut self) -> io::Result<String> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(self.hash.finish())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}
