//! Takes images out of the store.

use std::collections::HashSet;
use std::fs;

use coracle_host::files::{self, At};

use crate::Store;

impl Store {
    /// Forgets `names`, then deletes what no name refers to. Returns the bytes that were freed.
    ///
    /// A pull or import that is under way may count on any layer, so nothing is deleted then, and `None` is returned.
    /// A later call makes up for it.
    pub fn remove(&self, names: &[String]) -> anyhow::Result<Option<u64>> {
        for name in names {
            let path = self.record_path(name)?;
            files::optional(fs::remove_file(&path)).at(&path)?;
        }
        let staging = self.root().join("staging");
        if !self.root().join("names").exists() {
            return Ok(Some(0));
        }
        let Some(_alone) = files::try_lock(&self.root().join("lock"))? else { return Ok(None) };
        files::sync(&self.root().join("names"))?;
        let mut needed = HashSet::new();
        for record in self.list()? {
            needed.insert(self.config_path(&record.id)?);
            needed.extend(self.load(record)?.layers);
        }
        for config in files::list(&self.root().join("configs"))?.iter().filter(|path| !needed.contains(*path)) {
            fs::remove_file(config).at(config)?;
        }
        // Moved first, so that a crash leaves no half of a layer under its name.
        files::create_folder(&staging, 0o700)?;
        let doomed = tempfile::tempdir_in(&staging).at(&staging)?;
        for layer in files::list(&self.root().join("layers"))?.iter().filter(|path| !needed.contains(*path)) {
            fs::rename(layer, doomed.path().join(files::name_of(layer))).at(layer)?;
        }
        files::sync(&self.root().join("layers"))?;
        let freed = files::list(doomed.path())?.iter().map(|layer| files::disk_usage(layer).bytes).sum();
        files::remove_tree(doomed.path())?;
        Ok(Some(freed))
    }
}
