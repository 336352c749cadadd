//! Pulls from OCI registries.

mod client;
mod credentials;
mod registries;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, bail, ensure};
use client::{Client, Refusal};
use coracle_host::locks::Locks;
pub use credentials::{Credential, Keyring};
use futures::{StreamExt, TryStreamExt};
use registries::{Endpoint, Registries};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::manifest::{Config, Descriptor, MAX_DOCUMENT, MAX_INDEX_DEPTH, Manifest};
use crate::store::{Source, Staging};
use crate::{ImageName, Puller, Store, builtin, digest};

const LAYERS_AT_ONCE: usize = 3;
const IMAGES_AT_ONCE: usize = 4;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PullSettings {
    /// `registries.yaml`. Each pull reads it anew.
    pub registries: PathBuf,
    /// A registry that has mirrors is not asked itself.
    pub only_mirrors: bool,
}

impl PullSettings {
    pub fn check(&self) -> anyhow::Result<()> {
        Registries::load(&self.registries).map(drop)
    }
}

/// Pulls in this process, from its network.
pub struct Downloader {
    pub store: Store,
    pub settings: PullSettings,
}

#[async_trait::async_trait]
impl Puller for Downloader {
    async fn pull(&self, name: &ImageName, logins: &[Credential]) -> anyhow::Result<()> {
        // Pulls of one name take turns, so that the replicas of a workload download it once.
        static UNDER_WAY: LazyLock<Locks> = LazyLock::new(Locks::default);
        let _turn = UNDER_WAY.take(&name.to_string()).await;
        if name.registry() == builtin::REGISTRY {
            let (store, name) = (self.store.clone(), name.clone());
            return spawn_blocking(move || builtin::build(&store, &name)).await?;
        }
        let (mut failures, mut was_answered) = (Vec::new(), false);
        for endpoint in Registries::load(&self.settings.registries)?.endpoints(name, self.settings.only_mirrors)? {
            let Err(error) = self.pull_from(&endpoint, name, logins).await else {
                failures.iter().for_each(|failure| tracing::warn!("{name} came from {}, not {failure}", endpoint.root));
                return Ok(());
            };
            was_answered |= !error.is::<reqwest::Error>();
            failures.push(format!("{}/{}: {error:#}", endpoint.root, endpoint.repository));
        }
        // A node that has the image and pulls it all the same wants the registry's word.
        if !was_answered && self.store.find(name)?.is_none() {
            let (store, wanted) = (self.store.clone(), name.clone());
            if spawn_blocking(move || store.take_cached_image(&wanted)).await?? {
                tracing::warn!("{name} came from the image cache, not {}", failures.join("; "));
                return Ok(());
            }
        }
        bail!(failures.join("; "))
    }
}

impl Downloader {
    /// Tries the pod's logins, then the endpoint's own or none.
    async fn pull_from(&self, endpoint: &Endpoint, name: &ImageName, logins: &[Credential]) -> anyhow::Result<()> {
        let mut refusals = Vec::new();
        let logins: Vec<_> = logins.iter().map(Some).chain([endpoint.login.as_ref()]).collect();
        for login in logins {
            let client = Client::new(endpoint, login)?;
            match resolve(&client, name).await {
                Ok((manifest, digest)) => return self.fetch(&client, name, manifest, name.with_digest(&digest)).await,
                Err(error) if error.is::<Refusal>() => refusals.push(error),
                Err(error) => return Err(error),
            }
        }
        // A login that was accepted got the most telling answer.
        refusals.sort_by_key(|error| error.downcast_ref().is_some_and(Refusal::is_of_login));
        Err(refusals.swap_remove(0))
    }

    async fn fetch(
        &self,
        client: &Client<'_>,
        name: &ImageName,
        manifest: Manifest,
        origin: String,
    ) -> anyhow::Result<()> {
        static ROOM: Semaphore = Semaphore::const_new(IMAGES_AT_ONCE);
        if self.store.find(name)?.is_some_and(|image| image.record.origin.as_ref() == Some(&origin)) {
            return Ok(());
        }
        let _room = ROOM.acquire().await?;
        let (described, layers) =
            (manifest.config.context("the manifest has no configuration")?, manifest.layers.unwrap_or_default());
        ensure!(described.size <= MAX_DOCUMENT, "the image's configuration is larger than {MAX_DOCUMENT} bytes");
        let store = self.store.clone();
        let staging = Arc::new(spawn_blocking(move || store.stage()).await??);
        let config_path = staging.folder.path().join("config");
        client.download(&described, &config_path).await.context("cannot download the image's configuration")?;
        let config = std::fs::read(config_path)?;

        let size = layers.iter().fold(0_u64, |size, layer| size.saturating_add(layer.size));
        let wanted: BTreeMap<_, _> = Config::layers(&config, layers.len())?.into_iter().zip(layers).collect();
        let fetches: Vec<_> =
            wanted.into_iter().map(|(diff_id, layer)| fetch_layer(client, staging.clone(), diff_id, layer)).collect();
        futures::stream::iter(fetches).buffer_unordered(LAYERS_AT_ONCE).try_collect::<()>().await?;
        let names = [name.to_string()];
        spawn_blocking(move || staging.commit(&config, &names, Source::Registry(origin), size)).await?
    }
}

/// The manifest for this machine, and the digest that the name itself has.
async fn resolve(client: &Client<'_>, name: &ImageName) -> anyhow::Result<(Manifest, String)> {
    let (mut expected, mut top_digest) = (name.0.digest().map(String::from), None);
    for _ in 0..MAX_INDEX_DEPTH {
        expected.as_deref().map(digest::hex).transpose()?;
        let bytes = client.manifest(expected.as_deref().or(name.0.tag()).unwrap_or("latest")).await?;
        let (manifest, actual) = (Manifest::parse(&bytes)?, digest::of(&bytes));
        expected.map_or(Ok(()), |expected| digest::verify(&expected, &actual))?;
        let top = top_digest.get_or_insert(actual);
        if manifest.config.is_some() {
            return Ok((manifest, top.clone()));
        }
        expected = Some(manifest.entry_for_here()?.to_owned());
    }
    bail!("the image's indexes nest more than {MAX_INDEX_DEPTH} deep")
}

async fn fetch_layer(
    client: &Client<'_>,
    staging: Arc<Staging>,
    diff_id: String,
    layer: Descriptor,
) -> anyhow::Result<()> {
    let (asked, wanted) = (staging.clone(), diff_id.clone());
    if spawn_blocking(move || asked.find_layer(&wanted)).await?? {
        return Ok(());
    }
    let path = tempfile::NamedTempFile::new_in(staging.folder.path())?.into_temp_path();
    client.download(&layer, &path).await.with_context(|| format!("cannot download layer {:.71}", layer.digest))?;
    spawn_blocking(move || staging.add_layer(&diff_id, File::open(&path)?)).await?
}
