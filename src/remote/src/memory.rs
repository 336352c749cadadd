//! Lets an agent go on without its servers: what it has read is read again from memory, or after a reboot from disk.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::{Key, Object, Resource, Revision, Status};
use coracle_client::{Changes, Client, Collections, Request, Verb};
use coracle_host::files;
use coracle_host::tasks::Tasks;
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use crate::Remote;
use crate::connection::lost;

/// Changes that come together are written together.
const WRITE_DELAY: Duration = Duration::from_secs(2);
/// What static pods need, and so is always on disk.
const ESSENTIAL: [&str; 2] = ["nodes", "networkpolicies"];

/// The answer to one question. A get that found nothing has no objects.
#[derive(Default)]
struct Answer {
    objects: BTreeMap<Key, Arc<Object>>,
    /// It is forgotten once none of the node's pods mentions this name or UID.
    needed_for: Option<String>,
    is_unwritten: bool,
}

#[derive(Default)]
struct Shelf {
    /// By question, which begins with the kind's plural.
    answers: Mutex<HashMap<String, Answer>>,
    changed: Notify,
}

pub struct Memory {
    remote: Arc<Remote>,
    shelf: Arc<Shelf>,
    folder: PathBuf,
    keeps_pods: bool,
}

fn collect_texts(value: Value, out: &mut HashSet<String>) {
    match value {
        Value::String(text) => _ = out.insert(text),
        Value::Array(items) => items.into_iter().for_each(|item| collect_texts(item, out)),
        Value::Object(fields) => fields.into_iter().for_each(|(_, item)| collect_texts(item, out)),
        _ => {}
    }
}

impl Shelf {
    fn keep(&self, question: &str, objects: &[Arc<Object>], needed_for: Option<String>) {
        let mut answers = self.answers.lock();
        let is_same = |old: &Answer| old.objects.values().map(|it| it.json()).eq(objects.iter().map(|it| it.json()));
        if !answers.get(question).is_some_and(is_same) {
            let objects = objects.iter().map(|object| (object.meta.key.clone(), object.clone())).collect();
            answers.insert(question.into(), Answer { objects, needed_for, is_unwritten: true });
            self.changed.notify_one();
        }
    }

    fn recall(&self, question: &str) -> Option<Vec<Arc<Object>>> {
        Some(self.answers.lock().get(question)?.objects.values().cloned().collect())
    }

    fn forget_unused(&self) {
        let mut answers = self.answers.lock();
        let is_source = |question: &str| {
            question.starts_with("pods list spec.") || question.starts_with("persistentvolumeclaims get")
        };
        let mut mentioned = HashSet::new();
        for (_, answer) in answers.iter().filter(|(question, _)| is_source(question)) {
            for mut object in answer.objects.values().map(|object| object.value()) {
                let uid = (object["kind"] == "Pod").then(|| object["metadata"]["uid"].take());
                collect_texts(json!([object["spec"].take(), uid]), &mut mentioned);
            }
        }
        answers.retain(|_, answer| {
            let mut owners = answer.objects.values().flat_map(|object| &object.meta.owners);
            answer.needed_for.as_ref().is_none_or(|it| mentioned.contains(it))
                || owners.any(|it| mentioned.contains(&it.uid))
        });
    }
}

impl Memory {
    /// With `keeps_pods`, the node's pods and all that they use are kept in `folder` too, Secrets included.
    pub fn start(remote: Arc<Remote>, folder: PathBuf, keeps_pods: bool, tasks: &Tasks) -> anyhow::Result<Arc<Self>> {
        files::create_folder(&folder, 0o700)?;
        let own = Arc::new(Self { remote, shelf: Arc::default(), folder, keeps_pods });
        for path in files::list(&own.folder)? {
            let stored: Value =
                std::fs::read(&path).ok().and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
            if own.is_written(stored["question"].text()) {
                let objects = Vec::from_iter(stored["objects"].items().iter().map(Object::from_value));
                own.shelf.keep(stored["question"].text(), &objects, stored["neededFor"].as_str().map(String::from));
            }
        }
        own.shelf.answers.lock().values_mut().for_each(|answer| answer.is_unwritten = false);
        own.shelf.changed.notify_one();
        let for_task = own.clone();
        tasks.spawn("memory", move || {
            let own = for_task.clone();
            async move {
                loop {
                    own.shelf.changed.notified().await;
                    tokio::time::sleep(WRITE_DELAY).await;
                    let own = own.clone();
                    tokio::task::spawn_blocking(move || own.write()).await??;
                }
            }
        });
        Ok(own)
    }

    fn is_written(&self, question: &str) -> bool {
        question.split_once(' ').is_some_and(|(plural, _)| self.keeps_pods || ESSENTIAL.contains(&plural))
    }

    fn write(&self) -> anyhow::Result<()> {
        self.shelf.forget_unused();
        let (mut wanted, mut unwritten) = (HashSet::new(), Vec::new());
        for (question, answer) in self.shelf.answers.lock().iter_mut().filter(|(question, _)| self.is_written(question))
        {
            let path = self.folder.join(&coracle_pki::sha256_hex(question.as_bytes())[..32]);
            if std::mem::take(&mut answer.is_unwritten) || !path.exists() {
                unwritten.push((path.clone(), question.clone(), answer.needed_for.clone(), answer.objects.clone()));
            }
            wanted.insert(path);
        }
        for (path, question, needed_for, objects) in unwritten {
            let objects =
                Vec::from_iter(objects.values().map(|object| String::from_utf8_lossy(object.json()))).join(",");
            let text = format!(
                r#"{{"question":{},"neededFor":{},"objects":[{objects}]}}"#,
                json!(question),
                json!(needed_for)
            );
            // An old answer must not stay in the place of one that could not be written.
            files::replace_durably(&path, text, 0o600).inspect_err(|_| _ = std::fs::remove_file(&path))?;
        }
        let stale = files::list(&self.folder)?.into_iter().filter(|path| !wanted.contains(path));
        Ok(stale.into_iter().try_for_each(std::fs::remove_file)?)
    }
}

fn is_outage(error: &Status) -> bool {
    error.code >= 500 || error.code == 401
}

#[async_trait::async_trait]
impl Client for Memory {
    async fn call(&self, request: Request) -> Result<Arc<Object>, Status> {
        let (resource, key) = (request.resource.clone(), request.key.clone());
        let (question, needed_for) = match &request.verb {
            Verb::Get => {
                (format!("{} get {key}", resource.plural), (resource.plural != "nodes").then(|| key.name.to_string()))
            }
            Verb::Create(asked) if request.subresource == "token" => {
                let pod = asked["spec"]["boundObjectRef"]["uid"].text().to_owned();
                (format!("tokens get {key} {}", asked["spec"]), Some(pod))
            }
            _ => return self.remote.call(request).await,
        };
        let outcome = self.remote.call(request).await;
        match &outcome {
            Ok(object) => self.shelf.keep(&question, std::slice::from_ref(object), needed_for),
            Err(error) if error.is_not_found() => self.shelf.keep(&question, &[], needed_for),
            Err(error) if is_outage(error) => {
                if let Some(mut known) = self.shelf.recall(&question) {
                    return known.pop().ok_or_else(|| Status::not_found(&resource, &key.name));
                }
            }
            Err(_) => {}
        }
        outcome
    }

    /// With no server and no earlier answer, it waits.
    async fn list(&self, resource: &Arc<Resource>, fields: &str) -> Result<(Vec<Arc<Object>>, Revision), Status> {
        let question = format!("{} list {fields}", resource.plural);
        let named =
            fields.split_once("metadata.name=").filter(|_| resource.namespaced).map(|(_, name)| name.to_owned());
        loop {
            match self.remote.list(resource, fields).await {
                Err(error) if is_outage(&error) && self.remote.current().is_err() => match self.shelf.recall(&question)
                {
                    Some(known) => return Ok((known, 0)),
                    // What waits for a claim can do without, since a node may not list one anyway.
                    None if resource.plural == "persistentvolumeclaims" => return Ok((Vec::new(), 0)),
                    None => self.remote.connected().await,
                },
                outcome => return outcome.inspect(|(objects, _)| self.shelf.keep(&question, objects, named)),
            }
        }
    }

    /// After a list from memory, it ends when a server is back.
    async fn watch(&self, resource: &Arc<Resource>, fields: &str, after: Revision) -> Result<Changes, Status> {
        if after == 0 || self.remote.current().is_err() {
            let remote = self.remote.clone();
            return Ok(futures::stream::once(async move {
                remote.connected().await;
                Err(lost("it is back, and must be asked anew"))
            })
            .boxed());
        }
        let (shelf, question) = (self.shelf.clone(), format!("{} list {fields}", resource.plural));
        let matters = self.is_written(&question) || question.starts_with("pods list spec.");
        let note = move |batch: &Result<Vec<coracle_api::Change>, Status>| {
            let mut answers = shelf.answers.lock();
            let Some((answer, changes)) = answers.get_mut(&question).zip(batch.as_ref().ok()) else { return };
            for change in changes {
                match change.deleted {
                    true => answer.objects.remove(&change.object.meta.key),
                    false => answer.objects.insert(change.object.meta.key.clone(), change.object.clone()),
                };
                answer.is_unwritten = true;
                matters.then(|| shelf.changed.notify_one());
            }
        };
        Ok(self.remote.watch(resource, fields, after).await?.inspect(note).boxed())
    }

    /// With no server, the caches are as current as they can be.
    async fn last_changes(&self, resources: &[&Arc<Resource>]) -> Result<(Revision, Vec<Revision>), Status> {
        let outcome = self.remote.last_changes(resources).await;
        outcome.or_else(|error| if is_outage(&error) { Ok((0, vec![0; resources.len()])) } else { Err(error) })
    }

    fn collections(&self) -> watch::Receiver<Collections> {
        self.remote.collections()
    }

    async fn get_aggregated(&self, path_and_query: &str) -> Result<Value, Status> {
        self.remote.get_aggregated(path_and_query).await
    }
}
