//! The parts of the OCI and Docker image formats that are needed to run an image.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use serde::Deserialize;

/// The largest manifest or configuration.
pub const MAX_DOCUMENT: u64 = 4 << 20;
/// How deeply indexes may refer to indexes.
pub const MAX_INDEX_DEPTH: usize = 4;
const MAX_LAYERS: usize = 256;

/// An image's manifest, or an index of them.
#[derive(Deserialize)]
pub struct Manifest {
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
    pub manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: String,
    pub size: u64,
    platform: Option<Platform>,
    pub annotations: Option<HashMap<String, String>>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

impl Descriptor {
    pub fn runs_here(&self) -> bool {
        self.platform.as_ref().is_none_or(|platform| platform.os == "linux" && platform.architecture == architecture())
    }
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        ensure!(bytes.len() as u64 <= MAX_DOCUMENT, "a manifest is larger than {MAX_DOCUMENT} bytes");
        let manifest: Self = serde_json::from_slice(bytes).context("a manifest is malformed")?;
        ensure!(
            manifest.config.is_some() || manifest.manifests.is_some(),
            "a manifest is in neither the OCI nor the Docker schema 2 format"
        );
        Ok(manifest)
    }

    /// For an index, the digest of the entry for this machine.
    pub fn entry_for_here(&self) -> anyhow::Result<&str> {
        let entry = self.manifests.iter().flatten().find(|entry| entry.runs_here());
        Ok(&entry.with_context(|| format!("the image has no build for linux/{}", architecture()))?.digest)
    }
}

#[derive(Deserialize)]
pub struct Config {
    pub config: Option<RunConfig>,
    pub rootfs: RootFs,
}

#[derive(Deserialize)]
pub struct RootFs {
    /// The digests of the uncompressed layers, lowest first.
    #[serde(default)]
    pub diff_ids: Vec<String>,
}

/// How the image wants to be run.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RunConfig {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub stop_signal: Option<String>,
}

impl Config {
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        serde_json::from_slice(bytes).context("the image's configuration is malformed")
    }

    /// The configuration's layer digests, for a manifest that lists `count` layers.
    pub fn layers(bytes: &[u8], count: usize) -> anyhow::Result<Vec<String>> {
        let layers = Self::parse(bytes)?.rootfs.diff_ids;
        ensure!(
            layers.len() == count,
            "the image's manifest has {count} layers and its configuration {}",
            layers.len()
        );
        ensure!(count <= MAX_LAYERS, "the image has {count} layers; the limit is {MAX_LAYERS}");
        Ok(layers)
    }
}
