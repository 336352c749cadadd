//! A second store that several stores share, named by the link `cache` in each. Files are hard links on both sides, so
//! a layer takes its space once, and either side may drop it at any time.

use std::fs::{self, File, FileTimes};
use std::io;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;
use std::time::Duration;

use coracle_host::files::{self, At};

use crate::manifest::Config;
use crate::store::{Source, Staging};
use crate::{ImageName, Store};

const LINK: &str = "cache";
const KEPT_UNUSED: Duration = Duration::from_secs(30 * 86_400);

impl Store {
    /// `cache` must be on the same mount to be of use. It need not exist.
    pub fn use_cache(&self, cache: &Store) -> io::Result<()> {
        let link = self.root().join(LINK);
        files::create_folder(self.root(), 0o700)?;
        files::optional(fs::remove_file(&link)).and_then(|_| symlink(cache.root(), &link)).at(&link)
    }

    fn cache(&self) -> Option<Store> {
        self.root().join(LINK).read_link().ok().map(|root| Store::new(&root))
    }

    /// Makes the layer appear at `target`, if the cache has it.
    pub(crate) fn take_cached_layer(&self, diff_id: &str, target: &Path) -> anyhow::Result<bool> {
        let Some(cache) = self.cache().filter(|cache| cache.layer_path(diff_id).is_ok_and(|it| it.exists())) else {
            return Ok(false);
        };
        let taken = cache.stage().and_then(|_held| link_layer(&cache.layer_path(diff_id)?, target));
        Ok(taken.inspect_err(|error| tracing::warn!("the image cache is of no use for {diff_id}: {error:#}")).is_ok())
    }

    /// Stores what another store has pulled under this name, if one has. An import is its own store's business.
    pub(crate) fn take_cached_image(&self, name: &ImageName) -> anyhow::Result<bool> {
        let Some(cache) = self.cache().filter(|cache| cache.root().exists()) else { return Ok(false) };
        let _held = cache.stage()?;
        let Some(record) = cache.find(name)?.map(|image| image.record) else { return Ok(false) };
        let Some(origin) = record.origin else { return Ok(false) };
        let (config, staging) = (fs::read(cache.config_path(&record.id)?)?, self.stage()?);
        staging.link_layers(&cache, &config)?;
        staging.commit(&config, &[name.to_string()], Source::Registry(origin), record.size).map(|()| true)
    }

    /// Puts an image of this store into the cache, and drops what has lost its name there or is long unused.
    pub(crate) fn share(&self, config: &[u8], names: &[String], source: Source, size: u64) -> anyhow::Result<()> {
        let Some(cache) = self.cache() else { return Ok(()) };
        let staging = cache.stage()?;
        staging.link_layers(self, config)?;
        staging.commit(config, names, source, size)?;
        drop(staging);
        let stale = cache.list()?.into_iter().filter(|record| record.replaced || record.idle > KEPT_UNUSED);
        cache.sweep()?;
        cache.remove(&stale.map(|record| record.name).collect::<Vec<_>>()).map(drop)
    }
}

impl Staging {
    fn link_layers(&self, from: &Store, config: &[u8]) -> anyhow::Result<()> {
        for layer in Config::parse(config)?.rootfs.diff_ids {
            if !self.has_layer(&layer)? {
                link_layer(&from.layer_path(&layer)?, &self.layer_path(&layer)?)?;
            }
        }
        Ok(())
    }
}

/// `target` appears whole or not at all.
fn link_layer(source: &Path, target: &Path) -> anyhow::Result<()> {
    let partial = target.with_extension("partial");
    let (mut pending, mut made) = (vec![(source.to_owned(), partial.clone())], Vec::new());
    while let Some((from, to)) = pending.pop() {
        fs::create_dir(&to).at(&to)?;
        for entry in fs::read_dir(&from).at(&from)? {
            let entry = entry?;
            let (path, place) = (entry.path(), to.join(entry.file_name()));
            if entry.file_type()?.is_dir() {
                pending.push((path, place));
            } else {
                fs::hard_link(&path, &place).at(&path)?;
            }
        }
        made.push((from, to));
    }
    made.iter().try_for_each(|(from, to)| copy_attributes(from, to).at(to))?;
    Ok(fs::rename(&partial, target).at(target)?)
}

fn copy_attributes(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    lchown(to, Some(found.uid()), Some(found.gid()))?;
    for name in xattr::list(from).into_iter().flatten() {
        if [&b"user."[..], b"trusted."].iter().any(|kind| name.as_encoded_bytes().starts_with(kind)) {
            xattr::set(to, &name, &xattr::get(from, &name)?.unwrap_or_default())?;
        }
    }
    fs::set_permissions(to, found.permissions())?;
    File::open(to)?.set_times(FileTimes::new().set_modified(found.modified()?))
}
