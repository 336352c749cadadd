use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use coracle_host::files::{self, At};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::manifest::{Config, RunConfig};
use crate::{ImageName, digest, unpack};

/// Layers and configurations are on stable storage before a name refers to them, so an image is whole or absent.
#[derive(Clone)]
pub struct Store {
    root: PathBuf,
}

/// What a name stands for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    /// The digest of the configuration.
    pub id: String,
    /// `repository@digest`, for an image from a registry. One without cannot be pulled again.
    pub origin: Option<String>,
    /// Of the layers as they arrived.
    pub size: u64,
    /// It was imported, or listed in the images folder, so collection leaves it alone.
    #[serde(default)]
    pub pinned: bool,
    /// Its tag has moved to another image. It is kept under its digest for the containers that still run it.
    #[serde(default)]
    pub replaced: bool,
    /// Since it was stored or last used.
    #[serde(skip)]
    pub idle: Duration,
    /// The runtime handler that it was pulled for, where a runtime tells them apart.
    #[serde(skip)]
    pub handler: String,
}

/// Where an image came from.
#[derive(Clone)]
pub(crate) enum Source {
    Archive,
    Builtin,
    /// `repository@digest`.
    Registry(String),
}

#[derive(Clone, Debug)]
pub struct Image {
    pub record: Record,
    pub run: RunConfig,
    /// Lowest first.
    pub layers: Vec<PathBuf>,
}

/// A place to assemble an image. Dropping it removes what was not committed.
pub(crate) struct Staging {
    store: Store,
    pub folder: TempDir,
    /// Held shared, so that `sweep` leaves work in progress alone.
    _in_use: File,
}

impl Store {
    /// Creates nothing until something is stored.
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn record_path(&self, name: &str) -> anyhow::Result<PathBuf> {
        Ok(self.root.join("names").join(digest::hex(&digest::of(name.as_bytes()))?))
    }

    pub(crate) fn config_path(&self, id: &str) -> anyhow::Result<PathBuf> {
        Ok(self.root.join("configs").join(digest::hex(id)?))
    }

    pub(crate) fn layer_path(&self, diff_id: &str) -> anyhow::Result<PathBuf> {
        Ok(self.root.join("layers").join(digest::hex(diff_id)?))
    }

    fn read_record(path: &Path) -> anyhow::Result<Option<Record>> {
        let Some(mut file) = files::optional(File::open(path)).at(path)? else { return Ok(None) };
        let record = serde_json::from_str(&std::io::read_to_string(&mut file).at(path)?)
            .with_context(|| format!("{} is damaged; remove it", path.display()))?;
        Ok(Some(Record { idle: file.metadata()?.modified()?.elapsed().unwrap_or_default(), ..record }))
    }

    fn write_record(&self, record: &Record) -> anyhow::Result<()> {
        Ok(files::replace_durably(&self.record_path(&record.name)?, serde_json::to_vec(record)?, 0o600)?)
    }

    /// Gives a name to an image. A name that was pinned stays so.
    fn assign(&self, mut record: Record) -> anyhow::Result<()> {
        if let Ok(Some(former)) = Self::read_record(&self.record_path(&record.name)?) {
            record.pinned |= former.pinned;
            let name = former.origin.clone().unwrap_or(former.id.clone());
            let is_same = former.id == record.id && former.origin == record.origin;
            if !is_same && !self.record_path(&name)?.exists() {
                self.write_record(&Record { name, pinned: false, replaced: true, ..former })?;
            }
        }
        self.write_record(&record)
    }

    pub fn pin(&self, name: &ImageName) -> anyhow::Result<()> {
        let record = self.find(name)?.with_context(|| format!("{name} is not in the store"))?.record;
        self.write_record(&Record { name: name.to_string(), pinned: true, replaced: false, ..record })
    }

    /// Collection takes the images that were used least recently.
    pub fn mark_used(&self, record: &Record) -> anyhow::Result<()> {
        use nix::sys::stat::{UtimensatFlags, utimensat};
        let (path, now) = (self.record_path(&record.name)?, nix::sys::time::TimeSpec::UTIME_NOW);
        Ok(utimensat(None, &path, &now, &now, UtimensatFlags::FollowSymlink).at(&path)?)
    }

    pub fn find(&self, name: &ImageName) -> anyhow::Result<Option<Image>> {
        let name = name.to_string();
        let record = match Self::read_record(&self.record_path(&name)?)? {
            None if name.contains('@') => self.list()?.into_iter().find(|record| record.origin.as_ref() == Some(&name)),
            found => found,
        };
        record.map(|record| self.load(record)).transpose()
    }

    pub(crate) fn load(&self, record: Record) -> anyhow::Result<Image> {
        let path = self.config_path(&record.id)?;
        let config = Config::parse(&fs::read(&path).at(&path)?)?;
        let layers = config.rootfs.diff_ids.iter().map(|layer| self.layer_path(layer)).collect::<Result<_, _>>()?;
        Ok(Image { record, run: config.config.unwrap_or_default(), layers })
    }

    pub fn list(&self) -> anyhow::Result<Vec<Record>> {
        let paths =
            files::list(&self.root.join("names"))?.into_iter().filter(|path| !files::name_of(path).starts_with('.'));
        let mut records =
            paths.filter_map(|path| Self::read_record(&path).transpose()).collect::<Result<Vec<_>, _>>()?;
        records.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(records)
    }

    /// Removes what interrupted pulls and imports left behind, unless one is under way.
    pub fn sweep(&self) -> anyhow::Result<()> {
        if self.root.exists()
            && let Some(_alone) = files::try_lock(&self.root.join("lock"))?
        {
            files::remove_tree(&self.root.join("staging"))?;
        }
        Ok(())
    }

    pub(crate) fn stage(&self) -> anyhow::Result<Staging> {
        files::create_folder(&self.root, 0o700)?;
        let lock = self.root.join("lock");
        // Closing a file that was open for writing would wake whoever watches the folder.
        let in_use = File::open(&lock).or_else(|_| File::create(&lock)).at(&lock)?;
        in_use.lock_shared().at(&lock)?;
        for folder in ["names", "configs", "layers", "staging"] {
            files::create_folder(&self.root.join(folder), 0o700)?;
        }
        let folder = TempDir::new_in(self.root.join("staging")).at(&self.root)?;
        Ok(Staging { store: self.clone(), folder, _in_use: in_use })
    }
}

impl Staging {
    pub fn layer_path(&self, diff_id: &str) -> anyhow::Result<PathBuf> {
        Ok(self.folder.path().join(digest::hex(diff_id)?))
    }

    pub fn has_layer(&self, diff_id: &str) -> anyhow::Result<bool> {
        Ok(self.store.layer_path(diff_id)?.exists() || self.layer_path(diff_id)?.exists())
    }

    /// Whether the layer is here, once the cache has been asked. This blocks.
    pub fn find_layer(&self, diff_id: &str) -> anyhow::Result<bool> {
        Ok(self.has_layer(diff_id)? || self.store.take_cached_layer(diff_id, &self.layer_path(diff_id)?)?)
    }

    /// `content` is a tar archive, which may be compressed.
    pub fn add_layer(&self, diff_id: &str, content: impl Read + Send) -> anyhow::Result<()> {
        if self.has_layer(diff_id)? {
            return Ok(());
        }
        let actual = unpack::layer(content, &self.layer_path(diff_id)?)
            .with_context(|| format!("cannot unpack layer {diff_id}"))?;
        digest::verify(diff_id, &actual)
    }

    /// Makes the image known under each of `names`. Every layer must have been added.
    pub fn commit(&self, config: &[u8], names: &[String], source: Source, size: u64) -> anyhow::Result<()> {
        let (store, id) = (&self.store, digest::of(config));
        for layer in Config::parse(config)?.rootfs.diff_ids {
            let (staged, stored) = (self.layer_path(&layer)?, store.layer_path(&layer)?);
            if staged.exists() {
                nix::unistd::syncfs(File::open(&staged).at(&staged)?.as_raw_fd()).at(&staged)?;
                // Another pull may have brought the same layer meanwhile.
                fs::rename(&staged, &stored)
                    .or_else(|error| if stored.exists() { Ok(()) } else { Err(error) })
                    .at(&stored)?;
            }
        }
        files::sync(&store.root.join("layers"))?;
        files::sync(&store.root)?;
        files::replace_durably(&store.config_path(&id)?, config, 0o600)?;
        let (origin, pinned) = match source.clone() {
            Source::Archive => (None, true),
            Source::Builtin => (None, false),
            Source::Registry(origin) => (Some(origin), false),
        };
        let record = Record { id, origin, size, pinned, ..Record::default() };
        for name in names {
            store.assign(Record { name: name.clone(), ..record.clone() })?;
        }
        // A built-in image is another with each build of the binary.
        if !matches!(source, Source::Builtin)
            && let Err(error) = store.share(config, names, source, size)
        {
            tracing::warn!("cannot add {} to the image cache: {error:#}", names.join(", "));
        }
        Ok(())
    }
}
