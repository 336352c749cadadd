//! Finds the way through a log's files, which may be rotated at any moment.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use coracle_host::files::{self, At};

const BLOCK: u64 = 64 << 10;

pub struct LogFile {
    pub file: File,
    pub inode: u64,
    /// What is to be read. It ends where the file did when it was opened.
    pub part: Range<u64>,
}

/// Oldest first. With `after`, only those that are newer than the file with that inode.
pub fn open(log: &Path, after: Option<u64>) -> io::Result<VecDeque<LogFile>> {
    let (mut found, mut missing) = (VecDeque::<LogFile>::new(), 0);
    // Rotation moves files the way that this goes, so one may be met twice but none is missed. It leaves one gap.
    for path in (0..).map(|age| coracle_runtime::older_log(log, age)) {
        match files::optional(File::open(&path)).at(&path)? {
            None if missing == 1 => break,
            None => missing = 1,
            Some(file) => {
                let (inode, size) = file.metadata().map(|found| (found.ino(), found.len()))?;
                if Some(inode) == after {
                    break;
                }
                found.retain(|own| own.inode != inode);
                found.push_front(LogFile { file, inode, part: 0..size });
                missing = 0;
            }
        }
    }
    Ok(found)
}

/// Leaves only the last `lines` to be read. It goes backwards, so a long log costs nothing.
pub fn keep_tail(files: &mut VecDeque<LogFile>, mut lines: usize) -> io::Result<()> {
    let mut is_last = true;
    for (index, file) in files.iter_mut().enumerate().rev() {
        let start = find_backwards(file, |record| {
            // A line ends with a full record, or with the log.
            let ends_line = std::mem::take(&mut is_last) || record.split(|byte| *byte == b' ').nth(2) != Some(b"P");
            ends_line && lines.checked_sub(1).map(|fewer| lines = fewer).is_none()
        })?;
        if let Some(start) = start {
            file.part.start = start;
            files.drain(..index);
            break;
        }
    }
    Ok(())
}

/// Where the last whole record that `is_wanted` ends.
fn find_backwards(
    LogFile { file, part, .. }: &LogFile,
    mut is_wanted: impl FnMut(&[u8]) -> bool,
) -> io::Result<Option<u64>> {
    let mut end = part.end;
    while end > 0 {
        let start = end.saturating_sub(BLOCK);
        let mut block = vec![0; (end - start) as usize];
        file.read_exact_at(&mut block, start)?;
        for record in block.split_inclusive(|byte| *byte == b'\n').rev() {
            // The block's first record may have begun before it. No record fills a block.
            if start > 0 && end - record.len() as u64 == start && record.len() < block.len() {
                break;
            } else if record.ends_with(b"\n") && is_wanted(record) {
                return Ok(Some(end));
            }
            end -= record.len() as u64;
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_counts_lines_across_records_blocks_and_files() {
        let folder = tempfile::tempdir().unwrap();
        let (log, long) = (folder.path().join("0.log"), "x".repeat(16_000));
        let line = |number| format!("t stdout P {long}\nt stdout F {number}\n");
        let lines: Vec<_> = (0..20).map(line).chain(["t stdout P unended\n".into()]).collect();
        for (age, part) in [(3, &lines[..9]), (1, &lines[9..18]), (0, &lines[18..])] {
            std::fs::write(coracle_runtime::older_log(&log, age), part.concat()).unwrap();
        }
        for count in 0..=lines.len() + 1 {
            let mut files = open(&log, None).unwrap();
            keep_tail(&mut files, count).unwrap();
            let rest = |it: &LogFile| io::read_to_string(&it.file).unwrap().split_off(it.part.start as usize);
            let text: String = files.iter().map(rest).collect();
            assert!(text == lines[lines.len().saturating_sub(count)..].concat(), "{count}");
        }
    }
}
