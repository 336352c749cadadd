//! The image cache that the clusters of one home share.

use std::path::PathBuf;

use anyhow::Context;
use coracle_host::files;
use coracle_image::Store;

use super::cluster::{self, Cluster, Settings};
use super::users;

/// No cluster can have this name.
const FOLDER: &str = ".image-cache";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the cached images
    List,
    /// Empty the cache; clusters keep the images that they have
    Clear,
}

/// Unpacked files have their owners, so there is one cache for each set of ids.
pub fn attach(cluster: &Cluster, settings: &Settings) -> anyhow::Result<()> {
    let ids = coracle_api::names::short_hash(&serde_json::to_vec(&settings.ids)?);
    let cache = Store::new(&cluster.home().join(FOLDER).join(ids));
    if settings.runs_pods() {
        crate::server::image_store(&cluster.data_dir()).use_cache(&cache)?;
    }
    Ok(())
}

pub fn run(command: Command) -> anyhow::Result<()> {
    let folders: Vec<PathBuf> = files::list(&cluster::home()?.join(FOLDER))?;
    let caches = || folders.iter().map(|folder| Store::new(folder));
    match command {
        Command::List => crate::image::list(&caches().map(|it| it.list()).collect::<Result<Vec<_>, _>>()?.concat()),
        Command::Clear => {
            users::enter_widest()?;
            caches().try_for_each(|cache| {
                let names: Vec<_> = cache.list()?.into_iter().map(|record| record.name).collect();
                cache.sweep()?;
                cache.remove(&names)?.map(drop).context("a pull or import is under way; try again once it has ended")
            })
        }
    }
}
