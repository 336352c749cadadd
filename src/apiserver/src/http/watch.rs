//! Watches: a collection's changes as a stream of events.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{FromRequestParts, WebSocketUpgrade};
use axum::http::header;
use axum::response::Response;
use bytes::Bytes;
use coracle_api::codec::Encoding;
use coracle_api::codec::wire::Writer;
use coracle_api::json::Json;
use coracle_api::schema::Type;
use coracle_api::{Change, Filter, Object, Status};
use coracle_store::Watcher;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::budget::Share;
use super::outflow::{self, Outflow, PIECE, STALL_LIMIT};
use super::query::invalid_option;
use super::render::{self, Renderer};
use super::{Exchange, objects};
use crate::Api;
use crate::pipeline::{ListOptions, parse_revision, store_error};
use crate::registry::Kind;

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// A watch that is behind takes this many changes from the history at a time.
const MAX_CHANGES: usize = 1000;

pub(super) async fn serve(mut exchange: Exchange, kind: Arc<Kind>) -> Result<Response, Status> {
    let upgrade = WebSocketUpgrade::from_request_parts(&mut exchange.head, &()).await.ok();
    let exchange = &exchange;
    let (api, query) = (&exchange.api, &exchange.query);
    let place = api.budgets.begin_watch()?;
    let (renderer, filter) = (Renderer::new(exchange, &kind)?, objects::filter(exchange, &kind)?);
    let media_type = match renderer.format.encoding {
        Encoding::Json => Encoding::Json.media_type(),
        Encoding::Protobuf => "application/vnd.kubernetes.protobuf;stream=watch",
        Encoding::Yaml => return Err(Status::new(406, "NotAcceptable", "a watch is served as JSON or protobuf")),
    };
    let (revision, send_initial) = (parse_revision(query.text("resourceVersion"))?, query.switch("sendInitialEvents"));
    if query.text("resourceVersionMatch") != send_initial.map_or("", |_| "NotOlderThan") {
        let why = "Forbidden: in a watch, sendInitialEvents and resourceVersionMatch=NotOlderThan go together";
        return Err(invalid_option("ListOptions", "resourceVersionMatch", "FieldValueForbidden", why));
    }
    let (initial, after) = if send_initial.unwrap_or(revision.is_none()) {
        let listing = api.list(&kind, &filter, &ListOptions { revision, ..ListOptions::default() }).await?;
        (listing.objects, listing.revision)
    } else {
        (Vec::new(), revision.unwrap_or_else(|| api.store.mirror.revision()))
    };
    // Left open, watches end at different times, so that their clients do not all come back at once.
    let seconds = query
        .number::<u32>("timeoutSeconds")?
        .filter(|seconds| *seconds > 0)
        .unwrap_or_else(|| rand::random_range(1800..3600));

    let (outflow, receiver) = Outflow::new(exchange, &api.budgets.events);
    let watcher = api.store.mirror.watch(&kind.collection, after).at_most(MAX_CHANGES);
    let mut stream = Stream {
        api: api.clone(),
        kind,
        filter,
        renderer,
        watcher,
        outflow,
        pending: Vec::new(),
        share: Share::default(),
        one_per_chunk: upgrade.is_some(),
        bookmarks: query.flag("allowWatchBookmarks"),
    };
    tokio::spawn(api.tasks.stopping().clone().run_until_cancelled_owned(async move {
        let _place = place;
        stream.run(initial, send_initial == Some(true), Instant::now() + Duration::from_secs(seconds.into())).await
    }));
    if let Some(upgrade) = upgrade {
        // A browser fails the connection unless one of the subprotocols that it offered is chosen.
        let offered =
            exchange.header(header::SEC_WEBSOCKET_PROTOCOL).split(',').next().unwrap_or_default().trim().to_owned();
        let is_text = media_type == Encoding::Json.media_type();
        let upgrade = upgrade.protocols([offered]).max_message_size(PIECE).read_buffer_size(4096);
        return Ok(upgrade.on_upgrade(move |socket| relay(socket, receiver, is_text)));
    }
    Ok(render::response(200, media_type, outflow::body_of(receiver)))
}

async fn relay(mut socket: WebSocket, mut events: mpsc::Receiver<Bytes>, is_text: bool) {
    loop {
        let event = tokio::select! {
            event = events.recv() => event,
            received = socket.recv() => if matches!(received, Some(Ok(_))) { continue } else { return },
        };
        let is_last = event.is_none();
        // The event is kept until its copy is sent, which is how its sender tells that it has left memory.
        let message = event.clone().map_or(Message::Close(None), |event| {
            if is_text { Message::text(&*String::from_utf8_lossy(&event)) } else { Message::Binary(event) }
        });
        if !matches!(tokio::time::timeout(STALL_LIMIT, socket.send(message)).await, Ok(Ok(()))) || is_last {
            return;
        }
    }
}

struct Stream {
    api: Arc<Api>,
    kind: Arc<Kind>,
    filter: Filter,
    renderer: Renderer,
    watcher: Watcher,
    outflow: Outflow,
    pending: Vec<u8>,
    /// Pays for `pending`.
    share: Share,
    /// A WebSocket frames the events itself.
    one_per_chunk: bool,
    bookmarks: bool,
}

/// The methods return `None` once the client is gone.
impl Stream {
    async fn run(&mut self, initial: Vec<Arc<Object>>, mark_end_of_initial: bool, end: Instant) -> Option<()> {
        for object in initial {
            self.send_object("ADDED", &object).await?;
        }
        if mark_end_of_initial {
            self.bookmark(json!({"k8s.io/initial-events-end": "true"})).await?;
        }
        let mut next_bookmark = Instant::now() + BOOKMARK_INTERVAL;
        loop {
            self.flush().await?;
            let due = if self.bookmarks { next_bookmark.min(end) } else { end };
            let mut is_outdated = false;
            let changes = tokio::select! {
                changes = self.watcher.next() => changes,
                () = sleep_until(due) => self.watcher.poll(),
                () = self.api.registry.outdated(&self.kind) => {
                    is_outdated = true;
                    self.watcher.poll()
                }
                () = self.outflow.closed() => return None,
            };
            let served =
                async { self.api.served_changes(&self.kind, &self.filter, &changes.map_err(store_error)?).await };
            match served.await {
                Ok(changes) => self.send_changes(&changes).await?,
                Err(error) => {
                    self.send("ERROR", &self.renderer.encode(&error.to_json(), Type::named("meta.v1.Status"))).await?;
                    return self.flush().await;
                }
            }
            if is_outdated {
                return self.flush().await;
            }
            if Instant::now() >= due {
                next_bookmark = Instant::now() + BOOKMARK_INTERVAL;
                self.bookmark(serde_json::Value::Null).await?;
                if due == end {
                    return self.flush().await;
                }
            }
        }
    }

    async fn send_changes(&mut self, changes: &[Change]) -> Option<()> {
        for change in changes {
            let kind = if change.deleted {
                "DELETED"
            } else if change.before.is_some() {
                "MODIFIED"
            } else {
                "ADDED"
            };
            self.send_object(kind, &change.object).await?;
        }
        Some(())
    }

    /// Small events are gathered as far as that is free. A large one is not rendered before it is paid for.
    async fn send_object(&mut self, kind: &str, object: &Arc<Object>) -> Option<()> {
        let size = object.json().len();
        if self.pending.len() + size > self.share.bytes() {
            self.flush().await?;
            self.share = self.outflow.budget.take(size).await;
        }
        self.send(kind, &self.renderer.object(object)).await
    }

    async fn bookmark(&mut self, annotations: serde_json::Value) -> Option<()> {
        if !self.bookmarks {
            return Some(());
        }
        let resource = &self.kind.resource;
        let mut object = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"resourceVersion": self.watcher.bookmark().to_string()}});
        object["metadata"].put("annotations", annotations);
        // Typed clients insist on a kind's required fields, even here.
        resource.schema.map(|schema| coracle_api::schema::normalize(&mut object, schema));
        self.send("BOOKMARK", &self.renderer.object(&Object::from_value(&object))).await
    }

    async fn send(&mut self, kind: &str, object: &[u8]) -> Option<()> {
        if self.renderer.format.encoding == Encoding::Protobuf {
            let mut event = Writer::default();
            event.bytes(1, kind);
            event.message(2, |raw| raw.bytes(1, object));
            self.pending
                .extend((!self.one_per_chunk).then(|| (event.0.len() as u32).to_be_bytes()).into_iter().flatten());
            self.pending.extend(event.0);
        } else {
            for part in [b"{\"type\":\"", kind.as_bytes(), b"\",\"object\":", object, b"}\n"] {
                self.pending.extend_from_slice(part);
            }
        }
        if self.one_per_chunk { self.flush().await } else { Some(()) }
    }

    async fn flush(&mut self) -> Option<()> {
        if self.pending.is_empty() {
            return Some(());
        }
        let (bytes, share) = (std::mem::take(&mut self.pending).into(), std::mem::take(&mut self.share));
        match self.one_per_chunk {
            true => self.outflow.send_whole(bytes, &share).await,
            false => self.outflow.send(bytes, &share).await,
        }
    }
}
