//! The log file. A full one is renamed to `NAME-TIME.EXTENSION`, and a new one begun.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use coracle_api::time::{self, Timestamp};
use coracle_host::files::{self, At};

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

#[derive(Clone)]
pub struct AuditFile {
    /// `-` is standard output.
    pub path: PathBuf,
    pub max_bytes: u64,
    /// How many full files to keep; 0 is all.
    pub max_backups: usize,
    /// How long to keep them; 0 is for ever.
    pub max_days: u32,
}

impl AuditFile {
    fn is_standard_output(&self) -> bool {
        self.path == Path::new("-")
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    /// Nothing for standard output.
    pub(super) fn open(&self) -> io::Result<Option<File>> {
        if self.is_standard_output() {
            return Ok(None);
        }
        files::create_folder(self.folder(), 0o700)?;
        File::options().create(true).append(true).mode(0o600).open(&self.path).at(&self.path).map(Some)
    }

    /// `file` is what [`Self::open`] gave.
    pub(super) fn append(&self, file: &mut Option<File>, line: &[u8], now: Timestamp) -> io::Result<()> {
        let Some(file) = file else { return io::stdout().write_all(line) };
        let size = file.metadata()?.len();
        if size > 0 && size + line.len() as u64 > self.max_bytes {
            let (prefix, suffix) = self.around_stamp();
            let backup = self.folder().join(format!("{prefix}{}{suffix}", now.strftime(STAMP)));
            files::optional(fs::rename(&self.path, backup).at(&self.path))?;
            if let Some(new) = self.open()? {
                *file = new;
            }
            return file.write_all(line).and(self.prune(now));
        }
        file.write_all(line)
    }

    fn around_stamp(&self) -> (String, String) {
        let name = files::name_of(&self.path);
        let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
        (format!("{stem}-"), extension.to_owned())
    }

    fn prune(&self, now: Timestamp) -> io::Result<()> {
        let (prefix, suffix) = self.around_stamp();
        let dated = |path: PathBuf| {
            let (day, clock) = files::name_of(&path).strip_prefix(&prefix)?.strip_suffix(&suffix)?.split_once('T')?;
            Some((time::parse(&format!("{day}T{}Z", clock.replace('-', ":")))?, path))
        };
        let mut backups: Vec<_> = files::list(self.folder())?.into_iter().filter_map(dated).collect();
        backups.sort();
        let oldest_kept = time::after(now, -i64::from(self.max_days) * 86_400);
        for (newer, (at, path)) in backups.iter().rev().enumerate() {
            if (self.max_backups > 0 && newer >= self.max_backups) || (self.max_days > 0 && *at < oldest_kept) {
                fs::remove_file(path).at(path)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The files that are left after one full line on each of five days.
    fn survivors(max_backups: usize, max_days: u32) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("audit-notes.log"), "").unwrap();
        let log = AuditFile { path: folder.path().join("audit.log"), max_bytes: 3, max_backups, max_days };
        let mut file = log.open().unwrap();
        for day in 0..5 {
            log.append(&mut file, format!("{day}\n").as_bytes(), time::after(Timestamp::UNIX_EPOCH, day * 86_400))
                .unwrap();
        }
        assert_eq!(fs::read(&log.path).unwrap(), b"4\n");
        let mut names: Vec<_> =
            files::list(folder.path()).unwrap().iter().map(|path| files::name_of(path).to_owned()).collect();
        names.sort();
        names
    }

    #[test]
    fn full_files_are_kept_by_number_and_age_and_other_files_always() {
        assert_eq!(survivors(0, 0).len(), 6);
        assert_eq!(survivors(1, 0), ["audit-1970-01-05T00-00-00.000.log", "audit-notes.log", "audit.log"]);
        assert_eq!(survivors(0, 1).len(), 4);
    }
}
