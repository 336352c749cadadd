//! The audit log: one line of JSON for each stage of each request that the policy selects.

mod file;
mod policy;

use std::fs::File;
use std::io;
use std::sync::Arc;

use coracle_api::json::{self, Json};
use coracle_api::{User, time};
pub use file::AuditFile;
use parking_lot::Mutex;
pub use policy::{AuditPolicy, Level, Stage};
use serde_json::{Value, json};

use crate::access::Attributes;
use crate::access::authentication::user_info;

pub struct Audit {
    policy: AuditPolicy,
    destination: AuditFile,
    /// The open file, and whether the last write to it failed.
    output: Mutex<(Option<File>, bool)>,
}

impl Audit {
    pub fn open(policy: AuditPolicy, destination: AuditFile) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { output: Mutex::new((destination.open()?, false)), policy, destination }))
    }

    /// `None` if the policy wants nothing of this request.
    pub(crate) fn begin(self: &Arc<Self>, user: &User, attributes: &Attributes) -> Option<Trail> {
        let verdict = self.policy.verdict(user, attributes)?;
        let mut event = json!({
            "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": verdict.level, "verb": attributes.verb,
            "user": user_info(user), "requestReceivedTimestamp": time::format_micro(time::now()),
        });
        let Attributes { resource, namespace, name, group, version, subresource, .. } = attributes;
        let fields = ["resource", "namespace", "name", "apiGroup", "apiVersion", "subresource"];
        for (field, value) in fields.into_iter().zip([resource, namespace, name, group, version, subresource]) {
            if !value.is_empty() {
                event["objectRef"].put(field, value.as_str().into());
            }
        }
        Some(Trail { audit: self.clone(), verdict, event, last_stage: Stage::ResponseComplete })
    }

    /// A log that cannot be written does not stop the API.
    fn write(&self, event: &Value) {
        let mut line = json::to_bytes(event);
        line.push(b'\n');
        let (file, was_failing) = &mut *self.output.lock();
        let written = self.destination.append(file, &line, time::now());
        if let (Err(error), false) = (&written, *was_failing) {
            tracing::error!("audit events are lost until {} can be written: {error}", self.destination.path.display());
        }
        *was_failing = written.is_err();
    }
}

/// The record of one request. Its last stage is written when it is dropped, so hanging up hides nothing.
pub struct Trail {
    audit: Arc<Audit>,
    verdict: policy::Verdict,
    pub event: Value,
    pub last_stage: Stage,
}

impl Trail {
    pub fn level(&self) -> Level {
        self.verdict.level
    }

    /// `field` is `requestObject` or `responseObject`.
    pub fn attach(&mut self, field: &str, mut object: Value) {
        if self.verdict.omit_managed_fields {
            let strip = |object: &mut Value| drop(object.get_mut("metadata").map(|own| own.remove("managedFields")));
            strip(&mut object);
            object.items_mut("items").iter_mut().for_each(strip);
        }
        self.event.put(field, object);
    }

    pub fn record(&mut self, stage: Stage) {
        if !self.verdict.omit_stages.contains(&stage) {
            self.event.put("stage", json!(stage));
            self.event.put("stageTimestamp", time::format_micro(time::now()).into());
            coracle_host::tasks::blocking(|| self.audit.write(&self.event));
        }
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        self.record(self.last_stage);
    }
}
