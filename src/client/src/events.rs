use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::time::{self, Timestamp};
use coracle_api::{Key, Meta, Resource, Status};
use coracle_host::tasks::Tasks;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};

use crate::{Client, Request, Verb};

const MAX_QUEUED: usize = 2048;
/// How many distinct events are remembered, so that a repeat raises a count.
const MAX_REMEMBERED: usize = 1024;

/// Something that `kubectl describe` should show.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    about: Value,
    warning: bool,
    pub reason: String,
    pub message: String,
}

impl Event {
    pub fn normal(resource: &Resource, about: &Meta, reason: impl Into<String>, message: impl Into<String>) -> Self {
        let about = json!({
            "apiVersion": resource.api_version, "kind": resource.kind,
            "namespace": *about.key.namespace, "name": *about.key.name, "uid": about.uid,
        });
        Self { about, warning: false, reason: reason.into(), message: message.into() }
    }

    pub fn warning(resource: &Resource, about: &Meta, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(resource, about, reason, message) }
    }

    /// Narrows the event to a part of the object, such as `spec.containers{web}`.
    pub fn in_field(mut self, path: &str) -> Self {
        self.about.put("fieldPath", path.into());
        self
    }

    fn key(&self, first_written: Timestamp) -> Key {
        let (name, namespace) = (self.about["name"].text(), self.about["namespace"].text());
        let name = name[..name.floor_char_boundary(230)].trim_end_matches(['.', '-']);
        let namespace = if namespace.is_empty() { "default" } else { namespace };
        Key::new(namespace, &format!("{name}.{:x}", first_written.as_nanosecond()))
    }
}

/// Writes events in the background. When the API cannot keep up, events are dropped and work is not held back.
#[derive(Clone)]
pub struct Recorder(mpsc::Sender<Event>);

impl Recorder {
    /// `host` is empty for components that belong to no node.
    pub fn start(client: Arc<dyn Client>, component: &str, host: &str, tasks: &Tasks) -> Self {
        let (sender, queue) = mpsc::channel(MAX_QUEUED);
        let source = json!({"component": component, "host": host});
        let writer = Arc::new(Mutex::new((queue, Writer { client, source, written: HashMap::new() })));
        tasks.spawn("events", move || {
            let writer = writer.clone();
            async move {
                let (queue, writer) = &mut *writer.lock().await;
                while let Some(event) = queue.recv().await {
                    if let Err(error) = writer.write(event).await {
                        tracing::debug!("an event was not recorded: {error}");
                    }
                }
                Ok(())
            }
        });
        Self(sender)
    }

    pub fn record(&self, event: Event) {
        self.0.try_send(event).ok();
    }
}

struct Writer {
    client: Arc<dyn Client>,
    source: Value,
    /// When each event was first written, and how often, by its hash. Whole events would outlive all that was allocated
    /// beside them, and keep those pages from the kernel.
    written: HashMap<u64, (Timestamp, i32)>,
}

impl Writer {
    async fn write(&mut self, event: Event) -> Result<(), Status> {
        let (events, now) = (Resource::named("v1", "events"), time::now());
        let hash = self.written.hasher().hash_one(&event);
        if let Some((first_written, count)) = self.written.get_mut(&hash) {
            *count = count.saturating_add(1);
            let patch = json!({"count": count, "lastTimestamp": time::format(now)});
            let repeat = Request::new(events, &event.key(*first_written), Verb::Patch(PatchKind::Merge, patch));
            match self.client.call(repeat).await {
                Err(error) if error.is_not_found() => {}
                other => return other.map(drop),
            }
        }
        let key = event.key(now);
        let object = json!({
            "metadata": {"name": *key.name, "namespace": *key.namespace},
            "involvedObject": event.about, "reason": event.reason, "message": event.message,
            "type": if event.warning { "Warning" } else { "Normal" },
            "count": 1, "firstTimestamp": time::format(now), "lastTimestamp": time::format(now),
            "source": self.source, "reportingComponent": self.source["component"], "reportingInstance": self.source["host"],
        });
        self.client.call(Request::create(events, object)).await?;
        if self.written.len() >= MAX_REMEMBERED {
            self.written.clear();
        }
        self.written.insert(hash, (now, 1));
        Ok(())
    }
}
