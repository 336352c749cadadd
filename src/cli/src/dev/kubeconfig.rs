//! A cluster's entries in the user's own kubeconfig. Each bears the cluster's folder, and no other is ever changed.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use coracle_api::codec::yaml;
use coracle_api::json::Json;
use coracle_host::files::{self, At};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cluster::{Cluster, Settings};

/// Each list, and the field of an entry that holds its content.
const LISTS: [(&str, &str); 3] = [("clusters", "cluster"), ("users", "user"), ("contexts", "context")];
const CURRENT: &str = "current-context";
const LOCK_PAUSE: Duration = Duration::from_millis(50);
const LOCK_ATTEMPTS: u32 = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Merged {
    file: PathBuf,
    /// The current context before the merge.
    former_context: String,
}

/// Where kubectl would add an entry.
pub fn users_file() -> anyhow::Result<PathBuf> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    let usual = || Some(PathBuf::from(std::env::var_os("HOME").filter(|home| !home.is_empty())?).join(".kube/config"));
    let file = listed.iter().find(|path| path.exists()).or(listed.last()).cloned().or_else(usual);
    Ok(std::path::absolute(file.context("neither KUBECONFIG nor HOME is set; set one of them")?)?)
}

pub fn context_name(cluster: &Cluster) -> String {
    format!("coracle-{}", cluster.name())
}

fn mark(cluster: &Cluster) -> Value {
    json!({"name": "coracle", "extension": {"folder": cluster.0.to_string_lossy()}})
}

fn is_own(entry: &Value, field: &str, cluster: &Cluster) -> bool {
    entry["name"] == context_name(cluster) && entry[field]["extensions"].items().contains(&mark(cluster))
}

/// Adds the entries, and makes the context the current one.
pub fn merge(cluster: &Cluster, settings: &mut Settings, file: &Path) -> anyhow::Result<()> {
    let name = context_name(cluster);
    let change = |config: &mut Value| {
        put_entries(config, cluster)?;
        // Noted before the file is written, so that `down` knows of every file that may have the entries.
        if config[CURRENT] != name || settings.merged.iter().all(|merged| merged.file != file) {
            settings.merged.retain(|merged| merged.file != file);
            settings.merged.push(Merged { file: file.into(), former_context: config[CURRENT].text().into() });
            cluster.save(settings)?;
        }
        config[CURRENT] = json!(name);
        Ok(())
    };
    edit(file, change).with_context(|| format!("cannot merge into {}, which is unchanged", file.display()))
}

/// For when the API's port has changed.
pub fn refresh(cluster: &Cluster, settings: &Settings) {
    edit_merged(settings, |config, _| put_entries(config, cluster));
}

pub fn withdraw(cluster: &Cluster, settings: &Settings) {
    edit_merged(settings, |config, merged| {
        for (list, field) in LISTS {
            if let Some(entries) = config.get_mut(list).and_then(Value::as_array_mut) {
                entries.retain(|entry| !is_own(entry, field, cluster));
            }
        }
        let has = |name: &str| config["contexts"].items().iter().any(|context| context["name"] == name);
        if config[CURRENT] == context_name(cluster) && !has(&context_name(cluster)) {
            config[CURRENT] = json!(if has(&merged.former_context) { &merged.former_context } else { "" });
        }
        Ok(())
    });
}

/// A file that cannot be changed must not hold the cluster up.
fn edit_merged(settings: &Settings, change: impl Fn(&mut Value, &Merged) -> anyhow::Result<()>) {
    for merged in settings.merged.iter().filter(|merged| merged.file.exists()) {
        if let Err(error) = edit(&merged.file, |config| change(config, merged)) {
            eprintln!(
                "coracle: warning: the cluster's entries in {} are out of date: {error:#}",
                merged.file.display()
            );
        }
    }
}

fn put_entries(config: &mut Value, cluster: &Cluster) -> anyhow::Result<()> {
    let (name, own) = (context_name(cluster), cluster.host_kubeconfig()?);
    let mut own = yaml::decode(own.as_bytes()).map_err(anyhow::Error::msg)?;
    own["contexts"] = json!([{"context": {"cluster": name, "user": name}}]);
    for (list, field) in LISTS {
        let mut content = own[list][0][field].clone();
        ensure!(content.is_object(), "the cluster's own kubeconfig is damaged; `coracle dev restart` writes it anew");
        content["extensions"] = json!([mark(cluster)]);
        match config.items_mut(list).iter_mut().find(|entry| entry["name"] == name) {
            // The user may have chosen a namespace there.
            Some(entry) if is_own(entry, field, cluster) => {
                content.entries().for_each(|(key, value)| entry[field][key] = value.clone());
            }
            Some(_) => bail!("it has another {field} named {name}; remove that: kubectl config delete-{field} {name}"),
            None => config.push(list, json!({"name": name, field: content})),
        }
    }
    Ok(())
}

/// The file that kubectl makes beside a kubeconfig while it writes.
struct Lock(PathBuf);

impl Lock {
    fn take(file: &Path) -> anyhow::Result<Self> {
        let path = file.with_added_extension("lock");
        for _ in 0..LOCK_ATTEMPTS {
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => std::thread::sleep(LOCK_PAUSE),
                other => return Ok(other.at(&path).map(|_| Self(path))?),
            }
        }
        bail!("it is locked; if no kubectl is writing it, remove {}", path.display())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// The file keeps its mode and owner, and a link to it stays one.
fn edit(file: &Path, change: impl FnOnce(&mut Value) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let found = files::optional(file.metadata()).at(file)?;
    ensure!(found.as_ref().is_none_or(fs::Metadata::is_file), "it is no regular file; name one in KUBECONFIG");
    file.parent().map_or(Ok(()), |folder| files::create_folder(folder, 0o700))?;
    let _lock = Lock::take(file)?;
    // Through a link that leads nowhere yet, this makes its target.
    let mut options = File::options();
    std::os::unix::fs::OpenOptionsExt::mode(options.create(true).append(true), 0o600).open(file).at(file)?;
    let file = file.canonicalize().at(file)?;
    let (found, before) = (file.metadata()?, parse(&fs::read(&file).at(&file)?)?);
    let mut config = before.clone();
    change(&mut config)?;
    if config != before {
        let text = Some(yaml::encode(&config)).filter(|text| yaml::decode(text.as_bytes()).as_ref() == Ok(&config));
        // JSON is YAML too, and has no value that reads back as another.
        files::replace_durably(&file, text.unwrap_or_else(|| format!("{config:#}\n")), found.mode() & 0o777)?;
        std::os::unix::fs::chown(&file, Some(found.uid()), Some(found.gid())).ok();
    }
    Ok(())
}

fn parse(bytes: &[u8]) -> anyhow::Result<Value> {
    let config = yaml::decode(bytes).map_err(|why| anyhow!("{why}; repair it, or name another in KUBECONFIG"))?;
    if config.is_null() {
        return Ok(json!({"apiVersion": "v1", "kind": "Config"}));
    }
    let has_lists = LISTS.iter().all(|(list, _)| config[list].is_null() || config[list].is_array());
    ensure!(
        config.is_object() && has_lists && ["", "Config"].contains(&config["kind"].text()),
        "it is no kubeconfig; name another in KUBECONFIG"
    );
    Ok(config)
}
