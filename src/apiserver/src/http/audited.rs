//! Fills a request's audit trail from what passes over HTTP.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::response::Response;
use coracle_api::codec::{Encoding, MAX_BODY};
use coracle_api::json::Json;
use coracle_api::schema::Type;
use coracle_api::{Status, User};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::connect;
use super::listener::Peer;
use crate::Api;
use crate::access::Attributes;
use crate::access::authentication::user_info;
use crate::audit::{Level, Stage, Trail};

const MAX_RECORDED_ANSWER: usize = 16 << 20;

const MAX_HEADER_SHOWN: usize = 1024;

pub(super) struct Audited {
    trail: Trail,
    /// The encoding of the request's body, and as much of it as has been read.
    request: Option<(Encoding, Arc<Mutex<Vec<u8>>>)>,
    request_schema: Option<&'static Type>,
    response_schema: Option<&'static Type>,
    is_long_running: bool,
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let text = headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    &text[..text.len().min(MAX_HEADER_SHOWN)]
}

/// Patches have media types of their own.
fn encoding(headers: &HeaderMap) -> Encoding {
    let media_type = header(headers, "content-type").split(';').next().unwrap_or_default().trim();
    Encoding::from_media_type(media_type).unwrap_or(if media_type.ends_with("yaml") {
        Encoding::Yaml
    } else {
        Encoding::Json
    })
}

impl Audited {
    /// `user` is absent if authentication failed.
    pub fn begin(
        api: &Api,
        user: Option<&User>,
        attributes: &Attributes,
        id: &str,
        head: &mut Parts,
        body: &mut Body,
    ) -> Option<Self> {
        let mut trail = api.config.audit.as_ref()?.begin(user.unwrap_or(&User::default()), attributes)?;
        let forwarded = header(&head.headers, "x-forwarded-for").split(',').flat_map(|address| address.trim().parse());
        let sources: Vec<_> = forwarded.chain(head.extensions.get::<Peer>().map(|peer| peer.address)).collect();
        trail.event.put("auditID", id.into());
        trail.event.put("requestURI", head.uri.path_and_query().map(|uri| uri.as_str()).into());
        trail.event.put("sourceIPs", json!(sources));
        trail.event.put("userAgent", header(&head.headers, "user-agent").into());
        match user {
            Some(_) => trail.record(Stage::RequestReceived),
            None => trail.last_stage = Stage::ResponseStarted,
        }

        // The name of a new object is only in the body.
        let wants_body = trail.level() >= Level::Request || (attributes.verb == "create" && attributes.name.is_empty());
        let request = (wants_body && !attributes.is_about_path()).then(|| (encoding(&head.headers), copy(body)));
        if trail.level() == Level::RequestResponse {
            // The response is read back, which compression would only make dearer.
            head.headers.remove("accept-encoding");
        }
        let api_version = format!("{}/{}", attributes.group, attributes.version);
        let kind = api.registry.find(api_version.trim_start_matches('/'), &attributes.resource).ok();
        let schema = kind.and_then(|kind| kind.resource.schema_at(&attributes.subresource));
        let verb = attributes.verb.as_str();
        Some(Self {
            trail,
            request,
            request_schema: if verb.starts_with("delete") { Type::named("meta.v1.DeleteOptions") } else { schema },
            response_schema: if matches!(verb, "list" | "deletecollection") {
                schema.and_then(Type::list)
            } else {
                schema
            },
            is_long_running: user.is_some() && (verb == "watch" || connect::is_stream(&attributes.subresource)),
        })
    }

    pub fn note_impersonation(&mut self, assumed: &User) {
        self.trail.event.put("impersonatedUser", user_info(assumed));
    }

    pub fn note_decision(&mut self, decision: &Result<Option<Arc<str>>, Status>) {
        let (verdict, reason) = decision.as_ref().map_or(("forbid", None), |reason| ("allow", reason.as_deref()));
        let annotations = json!({"authorization.k8s.io/decision": verdict, "authorization.k8s.io/reason": reason.unwrap_or_default()});
        self.trail.event.put("annotations", annotations);
    }

    pub async fn finish(mut self, response: Response, panicked: bool) -> Response {
        let (head, body) = response.into_parts();
        let (code, is_failure) = (head.status.as_u16(), head.status.as_u16() >= 400);
        self.trail.event.put("responseStatus", json!({"metadata": {}, "code": code}));
        for (key, value) in head.extensions.get::<crate::pipeline::AuditNotes>().into_iter().flat_map(|notes| &notes.0)
        {
            self.trail.event["annotations"].put(key, value.as_str().into());
        }
        self.attach_request();
        if panicked {
            self.trail.last_stage = Stage::Panic;
        } else if self.is_long_running {
            self.trail.record(Stage::ResponseStarted);
        }
        // A failure that a proxied pod answers with may have no end.
        let is_bounded = body.size_hint().upper().is_some_and(|bytes| bytes <= MAX_BODY as u64);
        if self.is_long_running && !(is_failure && is_bounded) {
            // The stream owns the trail, which writes its last stage when the stream is dropped.
            let trail = self.trail;
            return Response::from_parts(head, Body::from_stream(body.into_data_stream().inspect(move |_| _ = &trail)));
        }
        let wants_object = self.trail.level() == Level::RequestResponse && self.request.is_some();
        if !wants_object && !is_failure {
            return Response::from_parts(head, body);
        }
        let bytes = match read_if_small(body).await {
            Ok(bytes) => bytes,
            Err(body) => return Response::from_parts(head, body),
        };
        let object = encoding(&head.headers).decode(&bytes, self.response_schema).unwrap_or_default();
        if object["kind"] == "Status" {
            for field in ["status", "message", "reason", "details"] {
                self.trail.event["responseStatus"].put(field, object[field].clone());
            }
        }
        if wants_object {
            self.trail.attach("responseObject", object);
        }
        Response::from_parts(head, bytes.into())
    }

    fn attach_request(&mut self) {
        let Some((encoding, bytes)) = &self.request else { return };
        let object = encoding.decode(&bytes.lock(), self.request_schema).unwrap_or(Value::Null);
        if let Some(name) = object["metadata"]["name"].as_str() {
            self.trail.event["objectRef"].or_set("name", name);
        }
        if self.trail.level() >= Level::Request {
            self.trail.attach("requestObject", object);
        }
    }
}

/// Otherwise gives back all of it, unread. An aggregated server's answer may have any size.
async fn read_if_small(body: Body) -> Result<Vec<u8>, Body> {
    let (mut rest, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(next) = rest.next().await {
        match next {
            Ok(chunk) if bytes.len() + chunk.len() <= MAX_RECORDED_ANSWER => bytes.extend(chunk),
            next => return Err(Body::from_stream(futures::stream::iter([Ok(bytes.into()), next]).chain(rest))),
        }
    }
    Ok(bytes)
}

/// Makes `body` keep a copy of what is read from it. A refused request's body is never read.
fn copy(body: &mut Body) -> Arc<Mutex<Vec<u8>>> {
    let copy = Arc::new(Mutex::new(Vec::new()));
    let filling = copy.clone();
    *body = Body::from_stream(std::mem::take(body).into_data_stream().inspect(move |chunk| {
        let mut copy = filling.lock();
        if let Some(chunk) = chunk.as_ref().ok().filter(|_| copy.len() <= MAX_BODY) {
            copy.extend_from_slice(chunk);
        }
    }));
    copy
}
