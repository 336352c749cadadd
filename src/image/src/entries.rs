//! Reads tar archives that anyone may have made, within limits.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::ensure;
use tar::{Archive, Entry};

use crate::ids;

/// The most that one layer or archive may expand to.
const MAX_EXPANDED: u64 = 64 << 30;
/// Of an entry's long names and attributes, which the tar crate holds in memory.
const MAX_HEADER: u64 = 1 << 20;

/// Undoes gzip or zstd, whichever the first bytes show.
pub fn decompress<'a>(content: impl Read + Send + 'a) -> io::Result<impl Read + Send + 'a> {
    let mut content = BufReader::with_capacity(256 << 10, content);
    let plain: Box<dyn Read + Send> = match content.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(content)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(content)?)
        }
        _ => Box::new(content),
    };
    Ok(plain.take(MAX_EXPANDED))
}

/// Fails beyond the place by which the next entry's content must have begun.
pub struct Fenced<'a, R> {
    content: R,
    position: u64,
    fence: &'a Cell<u64>,
}

impl<R: Read> Read for Fenced<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        self.position += count as u64;
        if self.position > self.fence.get() { Err(io::Error::other(long_header())) } else { Ok(count) }
    }
}

fn long_header() -> String {
    format!("an entry's name and attributes take more than {} MiB", MAX_HEADER >> 20)
}

pub fn each<R: Read>(
    content: R,
    mut visit: impl FnMut(&mut Entry<Fenced<R>>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let fence = Cell::new(MAX_HEADER);
    let mut archive = Archive::new(Fenced { content, position: 0, fence: &fence });
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(!ids::in_user_namespace());
    for entry in archive.entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        let stored = if kind.is_gnu_sparse() { entry.header().entry_size()? } else { entry.size() };
        let end = entry.raw_file_position().saturating_add(stored);
        ensure!(end.saturating_add(MAX_HEADER) < MAX_EXPANDED, "it expands to more than {} GiB", MAX_EXPANDED >> 30);
        let is_header = kind.is_pax_global_extensions() || kind.is_pax_local_extensions();
        ensure!(!is_header || stored <= MAX_HEADER, long_header());
        fence.set(end + MAX_HEADER);
        visit(&mut entry)?;
    }
    Ok(())
}

#[test]
fn a_huge_entry_or_name_is_refused_before_it_is_read() {
    use tar::EntryType::{GNULongName, Regular, XGlobalHeader, XHeader};
    let cases = [(Regular, "64 GiB"), (GNULongName, "1 MiB"), (XHeader, "1 MiB"), (XGlobalHeader, "1 MiB")];
    for (kind, limit) in cases {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(if kind == Regular { MAX_EXPANDED } else { 1 << 30 });
        header.set_cksum();
        let mut endless = header.as_bytes().chain(io::repeat(b'a')).take(u64::MAX);
        let error = each(&mut endless, |_| Ok(())).unwrap_err();
        assert!(error.to_string().contains(limit) && u64::MAX - endless.limit() < 4 * MAX_HEADER, "{error}");
    }
}
