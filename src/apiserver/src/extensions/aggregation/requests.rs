//! Passes the requests of this process's components on to an aggregated server.

use std::sync::Arc;

use coracle_api::json::{self, Json};
use coracle_api::ownership::APPLY_MEDIA_TYPE;
use coracle_api::{Object, Status};
use coracle_client::{Request, Verb};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{ApiService, TIMEOUT};
use crate::Api;
use crate::extensions::remote::{JSON, Message};
use crate::pipeline::Caller;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

pub(super) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn path(request: &Request) -> String {
    let Request { resource, key, subresource, verb } = request;
    let scope = if key.namespace.is_empty() { "" } else { "namespaces" };
    let name = if matches!(verb, Verb::Create(_)) && subresource.is_empty() { "" } else { &*key.name };
    let segments = [scope, &key.namespace, &resource.plural, name, subresource].into_iter().filter(|it| !it.is_empty());
    format!("/apis/{}/{}", resource.api_version, Vec::from_iter(segments.map(escaped)).join("/"))
}

impl ApiService {
    pub async fn call(&self, api: &Api, caller: &Caller, request: Request) -> Result<Arc<Object>, Status> {
        let mut path = format!("{}?fieldManager={}", path(&request), escaped(&caller.field_manager));
        let (method, media_type, mut body) = match request.verb {
            Verb::Get => ("GET", JSON, Value::Null),
            Verb::Create(object) => ("POST", JSON, object),
            Verb::Update(object) => ("PUT", JSON, object),
            Verb::Patch(kind, patch) => ("PATCH", kind.media_type(), patch),
            Verb::Apply { configuration, force } => {
                path += &format!("&force={force}");
                ("PATCH", APPLY_MEDIA_TYPE, configuration)
            }
            Verb::Delete(options) => {
                let version = options.revision.filter(|revision| *revision > 0).map(|revision| revision.to_string());
                let options = json!({
                    "apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": options.grace_seconds,
                    "propagationPolicy": options.propagation.map(|policy| format!("{policy:?}")),
                    "preconditions": {"uid": options.uid, "resourceVersion": version},
                });
                ("DELETE", JSON, options)
            }
        };
        // A version that is no number has been read as zero.
        if body["metadata"]["resourceVersion"] == "0" {
            body["metadata"].remove("resourceVersion");
        }
        let body = (!body.is_null()).then(|| (media_type, json::to_bytes(&body).into()));
        let message = Message { method, path: &path, body, user: &caller.user.name };
        let answer = self.available()?.send(api, &message, TIMEOUT).await?;
        Ok(Object::from_value(&if answer["metadata"].is_object() { answer } else { json!({"metadata": {}}) }))
    }
}
