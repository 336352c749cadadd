//! Pods from the manifest folder and the manifest URL. The API only has a mirror of each.

mod manifest;

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_api::View;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Pod;
use coracle_host::folder_watch::FolderWatch;
use coracle_host::{files, resolver};
pub use coracle_kinds::pod_references::MIRROR;
use parking_lot::Mutex;

use crate::Kubelet;

const SOURCE: &str = "kubernetes.io/config.source";
const HASH: &str = "kubernetes.io/config.hash";
const MAX_MANIFEST_BYTES: usize = 3 << 20;
const FETCH_LIMIT: Duration = Duration::from_secs(10);

/// Every object from the API has a time of creation, so nobody can pass a pod off as static.
pub fn is_static(pod: &Pod) -> bool {
    pod.metadata.creation_timestamp.is_none() && pod.metadata.annotations.or_empty().contains_key(SOURCE)
}

/// For a mirror, the UID of its static pod.
pub fn mirrored_uid(pod: &Pod) -> Option<&str> {
    pod.metadata.annotations.or_empty().get(MIRROR).map(String::as_str)
}

struct Sources {
    kubelet: Arc<Kubelet>,
    /// By file or URL. One that has become unreadable keeps its last good pods.
    found: Mutex<BTreeMap<String, Vec<View<Pod>>>>,
}

/// The pods are known when this returns, so that none that runs is taken for an orphan.
pub fn start(kubelet: &Arc<Kubelet>) {
    let sources = Arc::new(Sources { kubelet: kubelet.clone(), found: Mutex::default() });
    if let Some(url) = kubelet.config.settings.manifest_url.clone() {
        if let Ok(text) = std::fs::read(sources.saved_answer()) {
            sources.take("http", &url, Ok(text));
        }
        let sources = sources.clone();
        kubelet.tasks.spawn_using_files("manifest-url", move || sources.clone().follow_url(url.clone()));
    }
    sources.read_folder();
    kubelet.tasks.spawn_using_files("manifest-folder", move || sources.clone().follow_folder());
}

fn read_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut text = Vec::new();
    std::fs::File::open(path)?.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut text)?;
    ensure!(text.len() <= MAX_MANIFEST_BYTES, "it is larger than {MAX_MANIFEST_BYTES} bytes");
    Ok(text)
}

impl Sources {
    /// Returns whether `text` was good.
    fn take(&self, source: &str, origin: &str, text: anyhow::Result<Vec<u8>>) -> bool {
        let parsed = text.and_then(|text| manifest::parse(&text, source, origin, &self.kubelet.config.node_name));
        let shown = if source == "file" { origin } else { "at manifest-url" };
        let warn = |error: &anyhow::Error| {
            self.kubelet
                .warn_of_node("InvalidStaticPod", format!("cannot use the static pod manifest {shown}: {error:#}"));
        };
        parsed.inspect_err(warn).map(|pods| self.found.lock().insert(origin.to_owned(), pods)).is_ok()
    }

    fn publish(&self) {
        let (mut names, found) = (HashSet::new(), self.found.lock());
        let (pods, repeats): (Vec<_>, Vec<_>) =
            found.values().flatten().cloned().partition(|pod| names.insert(pod.meta().key.clone()));
        for repeat in repeats {
            let message = format!("two manifests name the static pod {}; only the first is used", repeat.meta().key);
            self.kubelet.warn_of_node("InvalidStaticPod", message);
        }
        self.kubelet.static_pods.send_if_modified(|known| {
            let has_changed = known.iter().map(|pod| &pod.meta().uid).ne(pods.iter().map(|pod| &pod.meta().uid));
            *known = pods;
            has_changed
        });
    }

    fn read_folder(&self) {
        let settings = &self.kubelet.config.settings;
        match files::list(&settings.manifest_folder) {
            Err(error) => {
                self.kubelet.warn_of_node("InvalidStaticPod", format!("cannot read the manifest folder {error}"))
            }
            Ok(paths) => {
                let paths = paths.iter().filter(|path| path.is_file() && !files::name_of(path).starts_with('.'));
                let origins: Vec<_> = paths.filter_map(|path| path.to_str()).collect();
                self.found
                    .lock()
                    .retain(|origin, _| origins.contains(&&**origin) || settings.manifest_url.as_ref() == Some(origin));
                origins.iter().for_each(|origin| _ = self.take("file", origin, read_file(Path::new(origin))));
            }
        }
        self.publish();
    }

    async fn follow_folder(self: Arc<Self>) -> anyhow::Result<()> {
        let watch = FolderWatch::new()?;
        loop {
            watch.add(&self.kubelet.config.settings.manifest_folder)?;
            self.read_folder();
            watch.changed().await?;
        }
    }

    /// It lets the URL's pods run after a restart while the URL does not answer.
    fn saved_answer(&self) -> PathBuf {
        self.kubelet.config.root.join("manifest-url.yaml")
    }

    async fn follow_url(self: Arc<Self>, url: String) -> anyhow::Result<()> {
        let client = reqwest::Client::builder().dns_resolver(resolver::ForHttp).timeout(FETCH_LIMIT).build()?;
        loop {
            let answer = self.fetch(&client, &url).await;
            let text = answer.as_ref().ok().cloned().unwrap_or_default();
            if self.take("http", &url, answer) && std::fs::read(self.saved_answer()).ok().as_ref() != Some(&text) {
                files::replace_durably(&self.saved_answer(), text, 0o600)?;
            }
            self.publish();
            tokio::time::sleep(self.kubelet.config.settings.manifest_url_period).await;
        }
    }

    async fn fetch(&self, client: &reqwest::Client, url: &str) -> anyhow::Result<Vec<u8>> {
        let headers = self.kubelet.config.settings.manifest_url_headers.iter();
        let sent = headers.fold(client.get(url), |request, (name, value)| request.header(name, value)).send().await;
        // The URL may hold a secret, and events are widely readable.
        let mut response = sent.and_then(reqwest::Response::error_for_status).map_err(reqwest::Error::without_url)?;
        let mut text = Vec::new();
        while let Some(part) =
            response.chunk().await.map_err(reqwest::Error::without_url).context("the answer broke off")?
        {
            text.extend(part);
            ensure!(text.len() <= MAX_MANIFEST_BYTES, "it is larger than {MAX_MANIFEST_BYTES} bytes");
        }
        Ok(text)
    }
}
