//! Where a pod's files lie on the node.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::{fs, io};

use coracle_api::Meta;
use coracle_host::files::{self, At};
use coracle_runtime::{ContainerLabels, ContainerState, Mount};

use crate::Config;

const MAX_TERMINATION_MESSAGE: u64 = 4096;
const MAX_FILE_NAME: usize = 255;

pub struct Files(pub PathBuf);

impl Files {
    pub fn root(config: &Config) -> PathBuf {
        config.root.join("pods")
    }

    pub fn of(config: &Config, uid: &str) -> Self {
        Self(Self::root(config).join(uid))
    }

    pub fn volume(&self, name: &str) -> PathBuf {
        self.0.join("volumes").join(name)
    }

    /// Where the part of a volume that a container's mount of this index names is bound.
    pub fn sub_path(&self, container: &str, index: usize) -> PathBuf {
        self.0.join("subpaths").join(container).join(index.to_string())
    }

    pub fn remove_sub_paths(&self) -> io::Result<()> {
        files::remove_tree(&self.0.join("subpaths"))
    }

    pub fn remove_volumes(&self) -> io::Result<()> {
        files::remove_tree(&self.0.join("volumes"))
    }

    /// Each attempt reuses the file of the last but one, which is as far back as statuses go.
    fn termination_file(&self, labels: &ContainerLabels) -> PathBuf {
        self.0.join("termination").join(format!("{}-{}", labels.name, labels.attempt % 2))
    }

    pub fn termination_mount(&self, labels: &ContainerLabels, at: &str) -> io::Result<Mount> {
        let host = self.termination_file(labels);
        files::create_folder(&self.0.join("termination"), 0o700)?;
        files::replace(&host, "", 0o666)?;
        Ok(Mount { host, container: at.into(), ..Mount::default() })
    }

    /// With `or_log`, the end of the log stands in for an empty message.
    pub fn termination_message(&self, state: &ContainerState, or_log: bool) -> String {
        let message = end_of(&self.termination_file(&state.labels), MAX_TERMINATION_MESSAGE);
        if !message.is_empty() || !or_log {
            return message;
        }
        let log = end_of(&state.log, MAX_TERMINATION_MESSAGE);
        let records = log
            .lines()
            .filter_map(|record| record.split_once(" stdout ").or(record.split_once(" stderr "))?.1.split_once(' '));
        records.map(|(mark, text)| format!("{text}{}", if mark == "F" { "\n" } else { "" })).collect()
    }
}

fn end_of(path: &Path, limit: u64) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = fs::File::open(path) {
        file.seek(SeekFrom::End(-(limit as i64))).ok();
        file.take(limit).read_to_end(&mut bytes).ok();
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Cuts `start` so that both fit in a file's name.
fn fitted(start: &str, end: &str) -> String {
    format!("{}{end}", &start[..start.floor_char_boundary(MAX_FILE_NAME.saturating_sub(end.len()))])
}

/// Log shippers read a pod's names from this path, and from that of each log's link.
pub fn log_folder(config: &Config, pod: &Meta) -> PathBuf {
    let folder = fitted(&format!("{}_{}", pod.key.namespace, pod.key.name), &format!("_{}", pod.uid));
    config.log_root.join("pods").join(folder)
}

pub fn log(config: &Config, pod: &Meta, labels: &ContainerLabels) -> PathBuf {
    log_folder(config, pod).join(&labels.name).join(format!("{}.log", labels.attempt))
}

pub fn log_link(config: &Config, pod: &Meta, state: &ContainerState) -> PathBuf {
    let start = format!("{}_{}_{}", pod.key.name, pod.key.namespace, state.labels.name);
    config.log_root.join("containers").join(fitted(&start, &format!("-{}.log", state.id)))
}

pub fn link_log(config: &Config, pod: &Meta, state: &ContainerState) -> io::Result<()> {
    let link = log_link(config, pod, state);
    files::create_folder(&config.log_root.join("containers"), 0o755)?;
    std::os::unix::fs::symlink(&state.log, &link).at(&link)
}

/// By the UID alone, since the names of a pod that is gone are unknown.
pub fn remove_logs(log_root: &Path, uid: &str) -> io::Result<()> {
    let suffix = format!("_{uid}");
    for folder in files::list(&log_root.join("pods"))?.iter().filter(|it| files::name_of(it).ends_with(&suffix)) {
        for link in files::list(&log_root.join("containers"))? {
            if link.read_link().is_ok_and(|log| log.starts_with(folder)) {
                files::optional(fs::remove_file(&link)).at(&link)?;
            }
        }
        files::optional(fs::remove_dir_all(folder)).at(folder)?;
    }
    Ok(())
}
