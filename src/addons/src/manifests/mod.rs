//! Applies the manifests folder, at the start and whenever it changes. A ConfigMap for each file records its objects.

mod files;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use coracle_api::json::Json;
use coracle_api::types::core::v1::ConfigMap;
use coracle_api::{Key, Meta, Resource, Typed, names, schema};
use coracle_client::{Client, DeleteOptions, Event, Recorder, Request, Verb};
use coracle_host::folder_watch::FolderWatch;
use coracle_host::tasks::Tasks;
use serde_json::{Value, json};

const RETRY: Duration = Duration::from_secs(15);

pub struct Manifests {
    pub folder: PathBuf,
    /// Names of files, up to their first dot.
    pub disabled: Vec<String>,
    pub client: Arc<dyn Client>,
}

/// The group, kind, namespace and name of each object.
type Inventory = BTreeSet<[String; 4]>;

/// What is known of a file.
#[derive(Default)]
struct Seen {
    /// Of the text that was last applied in full.
    digest: Option<String>,
    objects: Inventory,
    problem: Option<String>,
}

impl Manifests {
    pub fn start(self, tasks: &Tasks) {
        let (recorder, own) = (Recorder::start(self.client.clone(), "deploy", "", tasks), Arc::new(self));
        tasks.spawn_using_files("manifests", move || own.clone().run(recorder.clone()));
    }

    async fn run(self: Arc<Self>, recorder: Recorder) -> anyhow::Result<()> {
        coracle_host::files::create_folder(&self.folder, 0o700)?;
        let (watch, mut kinds, mut seen) =
            (FolderWatch::new()?, self.client.collections(), HashMap::<PathBuf, Seen>::new());
        loop {
            kinds.mark_unchanged();
            let paths = files::find(&self.folder, 0, &watch)?;
            seen.retain(|path, _| paths.contains(path));
            let mut outcomes = Vec::new();
            for path in &paths {
                outcomes.push(self.apply_file(path, seen.entry(path.clone()).or_default()).await);
            }
            // Only now, so that an object which has moved to another file is not deleted on the way.
            let wanted: Inventory = seen.values().flat_map(|file| file.objects.clone()).collect();
            for (path, outcome) in paths.iter().zip(outcomes) {
                let (file, about) =
                    (seen.entry(path.clone()).or_default(), Meta { key: self.record_key(path), ..Meta::default() });
                let outcome = match outcome {
                    Ok(None) => continue,
                    Ok(Some(digest)) => {
                        self.record(path, &file.objects, Some(&wanted)).await.map(|()| file.digest = Some(digest))
                    }
                    Err(error) => self.record(path, &file.objects, None).await.and(Err(error)),
                };
                let problem = outcome.err().map(|error| format!("cannot apply {}: {error:#}", path.display()));
                match problem.as_ref() {
                    Some(_) if problem == file.problem => {}
                    Some(problem) => {
                        tracing::warn!("{problem}");
                        recorder.record(Event::warning(ConfigMap::resource(), &about, "ApplyManifestFailed", problem));
                    }
                    None => recorder.record(Event::normal(
                        ConfigMap::resource(),
                        &about,
                        "AppliedManifest",
                        format!("Applied {}", path.display()),
                    )),
                }
                file.problem = problem;
            }
            let has_failed = seen.values().any(|file| file.problem.is_some());
            tokio::select! {
                changed = watch.changed() => changed?,
                _ = kinds.changed(), if has_failed => {}
                () = tokio::time::sleep(RETRY), if has_failed => {}
            }
        }
    }

    fn record_key(&self, path: &Path) -> Key {
        let relative = path.strip_prefix(&self.folder).unwrap_or(path);
        Key::new("kube-system", &format!("manifest-{}", names::short_hash(relative.as_os_str().as_encoded_bytes())))
    }

    /// Returns the digest of what it applied, or `None` if there was nothing to do.
    async fn apply_file(&self, path: &Path, file: &mut Seen) -> anyhow::Result<Option<String>> {
        let name = coracle_host::files::name_of(path).split('.').next().unwrap_or_default();
        let is_disabled = self.disabled.iter().any(|own| own == name);
        // A file with no bytes is most likely about to be written, or was lost in a power cut.
        let is_skipped = path.with_added_extension("skip").exists() || path.metadata()?.len() == 0;
        if is_skipped && !is_disabled {
            (file.problem, file.digest) = (None, None);
            return Ok(None);
        }
        let text = if is_disabled { String::new() } else { files::read(path)? };
        let digest = names::short_hash(text.as_bytes());
        if file.digest.as_ref() == Some(&digest) {
            return Ok(None);
        }
        file.digest = None;
        let (objects, mut outcome) = (files::objects(&text)?, Ok(()));
        file.objects.clear();
        for (line, object) in objects {
            outcome = outcome
                .and(self.apply(object, &mut file.objects).await.with_context(|| format!("the object at line {line}")));
        }
        outcome.map(|()| Some(digest))
    }

    /// In the version that is asked for, or in any.
    fn resource(&self, group: &str, version: Option<&str>, kind: &str) -> Option<Arc<Resource>> {
        let is_it = |it: &&Arc<Resource>| it.group == group && it.kind == kind;
        let served = self.client.collections().borrow().iter().find(is_it).cloned()?;
        let Some(version) = version.filter(|version| *version != served.version) else { return Some(served) };
        let built_in = Resource::builtin().iter().filter(is_it).find(|it| it.version == version).cloned();
        built_in.or_else(|| {
            Some(Arc::new(Resource {
                version: version.into(),
                api_version: format!("{group}/{version}"),
                ..(*served).clone()
            }))
        })
    }

    async fn apply(&self, mut object: Value, applied: &mut Inventory) -> anyhow::Result<()> {
        let (api_version, kind, name) =
            (object["apiVersion"].text(), object["kind"].text(), object["metadata"]["name"].text());
        ensure!(![api_version, kind, name].contains(&""), "it needs apiVersion, kind and metadata.name");
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let resource = self
            .resource(group, Some(version), kind)
            .with_context(|| format!("no {kind} of {api_version} is served"))?;
        if let Some(of) = resource.schema {
            let unknown =
                schema::normalize(&mut object.clone(), of).map_err(|it| anyhow!("{}: {}", it.path, it.problem))?;
            ensure!(unknown.is_empty(), "it has unknown fields: {}", unknown.join(", "));
        }
        let namespace =
            if resource.namespaced { object["metadata"]["namespace"].as_str().unwrap_or("default") } else { "" };
        let (key, id) = (Key::new(namespace, name), [group, kind, namespace, name].map(String::from));
        object["metadata"].put("namespace", json!(resource.namespaced.then_some(&*key.namespace)));
        self.client.call(Request::new(&resource, &key, Verb::Apply { configuration: object, force: true })).await?;
        applied.insert(id);
        Ok(())
    }

    /// With `wanted`, deletes what the file once had and no file has now. Without, the record only grows.
    async fn record(&self, path: &Path, objects: &Inventory, wanted: Option<&Inventory>) -> anyhow::Result<()> {
        let key = self.record_key(path);
        let mut earlier: Inventory = match self.client.call(Request::new(ConfigMap::resource(), &key, Verb::Get)).await
        {
            Err(error) if error.is_not_found() => Inventory::new(),
            stored => serde_json::from_str(stored?.value()["data"]["objects"].text()).unwrap_or_default(),
        };
        if let Some(wanted) = wanted {
            for [group, kind, namespace, name] in std::mem::take(&mut earlier).difference(wanted) {
                let Some(resource) = self.resource(group, None, kind) else { continue };
                let delete = Verb::Delete(DeleteOptions::in_background());
                match self.client.call(Request::new(&resource, &Key::new(namespace, name), delete)).await {
                    Err(error) if !error.is_not_found() => {
                        return Err(error).context(format!("cannot delete the {kind} {name}"));
                    }
                    _ => {}
                }
            }
        }
        let data = json!({"file": path.to_string_lossy(), "objects": json!(Vec::from_iter(earlier.union(objects))).to_string()});
        let metadata =
            json!({"name": *key.name, "namespace": *key.namespace, "labels": {crate::OWN_LABEL: "manifests"}});
        let configuration = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        Ok(self
            .client
            .call(Request::new(ConfigMap::resource(), &key, Verb::Apply { configuration, force: true }))
            .await
            .map(drop)?)
    }
}
