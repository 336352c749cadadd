//! Pulls from OCI registries.

use std::fs::File;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use tokio::io::AsyncWriteExt;
use tokio::task::spawn_blocking;

use crate::manifest::{Config, Descriptor, MAX_DOCUMENT, MAX_INDEX_DEPTH, Manifest};
use crate::store::Staging;
use crate::{ImageName, Store, digest};

const LAYERS_AT_ONCE: usize = 3;
const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The process must have a default TLS provider.
fn client(registry: &str) -> anyhow::Result<Client> {
    let config = ClientConfig {
        protocol: if is_loopback(registry) { ClientProtocol::Http } else { ClientProtocol::Https },
        connect_timeout: Some(Duration::from_secs(30)),
        read_timeout: Some(Duration::from_secs(120)),
        user_agent: concat!("coracle/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    };
    Client::try_from(config).context("cannot set up HTTPS; is the ca-certificates package installed?")
}

pub async fn pull(store: &Store, name: &ImageName) -> anyhow::Result<()> {
    let registry = Registry { client: client(name.registry())?, reference: name.0.clone() };
    let (manifest, top_digest) = registry.resolve().await?;
    let origin = name.with_digest(&top_digest);
    if store.find(name)?.is_some_and(|image| image.record.origin.as_ref() == Some(&origin)) {
        return Ok(());
    }
    let (described, layers) =
        (manifest.config.context("the manifest has no configuration")?, manifest.layers.unwrap_or_default());
    ensure!(described.size <= MAX_DOCUMENT, "the image's configuration is larger than {MAX_DOCUMENT} bytes");
    let staging = Arc::new(store.stage()?);
    let config_path = staging.folder.path().join("config");
    registry.download(&described, &config_path).await?;
    let config = std::fs::read(config_path)?;

    let size = layers.iter().fold(0_u64, |size, layer| size.saturating_add(layer.size));
    let mut wanted: Vec<_> = Config::layers(&config, layers.len())?.into_iter().zip(layers).collect();
    wanted.sort_by(|one, other| one.0.cmp(&other.0));
    wanted.dedup_by(|one, other| one.0 == other.0);
    let fetches: Vec<_> =
        wanted.into_iter().map(|(diff_id, layer)| registry.fetch_layer(staging.clone(), diff_id, layer)).collect();
    futures::stream::iter(fetches).buffer_unordered(LAYERS_AT_ONCE).try_collect::<()>().await?;
    let names = [name.to_string()];
    spawn_blocking(move || staging.commit(&config, &names, Some(origin), size)).await?
}

struct Registry {
    client: Client,
    reference: Reference,
}

impl Registry {
    /// The manifest for this machine, and the digest that the name itself has.
    async fn resolve(&self) -> anyhow::Result<(Manifest, String)> {
        let (mut reference, mut top_digest) = (self.reference.clone(), None);
        for _ in 0..MAX_INDEX_DEPTH {
            let (bytes, _) =
                self.client.pull_manifest_raw(&reference, &RegistryAuth::Anonymous, &MANIFEST_TYPES).await?;
            let (manifest, actual) = (Manifest::parse(&bytes)?, digest::of(&bytes));
            reference.digest().map_or(Ok(()), |expected| digest::verify(expected, &actual))?;
            let top = top_digest.get_or_insert(actual);
            if manifest.config.is_some() {
                return Ok((manifest, top.clone()));
            }
            digest::hex(manifest.entry_for_here()?)?;
            reference = reference.clone_with_digest(manifest.entry_for_here()?.to_owned());
        }
        bail!("the image's indexes nest more than {MAX_INDEX_DEPTH} deep")
    }

    /// The stream checks the digest as it ends.
    async fn download(&self, blob: &Descriptor, path: &Path) -> anyhow::Result<()> {
        digest::hex(&blob.digest)?;
        let mut chunks = self.client.pull_blob_stream(&self.reference, blob.digest.as_str()).await?;
        let (mut file, mut size) = (tokio::fs::File::create(path).await?, 0);
        while let Some(chunk) = chunks.try_next().await.with_context(|| format!("cannot download {}", blob.digest))? {
            size += chunk.len() as u64;
            ensure!(
                size <= blob.size,
                "{} is larger than the {} bytes that its manifest states",
                blob.digest,
                blob.size
            );
            file.write_all(&chunk).await?;
        }
        Ok(file.flush().await?)
    }

    async fn fetch_layer(&self, staging: Arc<Staging>, diff_id: String, layer: Descriptor) -> anyhow::Result<()> {
        if staging.has_layer(&diff_id)? {
            return Ok(());
        }
        let path = tempfile::NamedTempFile::new_in(staging.folder.path())?.into_temp_path();
        self.download(&layer, &path).await?;
        spawn_blocking(move || staging.add_layer(&diff_id, File::open(&path)?)).await?
    }
}
