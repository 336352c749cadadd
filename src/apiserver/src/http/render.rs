//! Objects and lists as bytes, in the form and encoding that was agreed.

use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use coracle_api::codec::{Encoding, protobuf, yaml};
use coracle_api::json::{self, Json};
use coracle_api::schema::Type;
use coracle_api::{Object, Status, time};
use coracle_kinds::columns::Column;
use serde_json::{Value, json};

use super::Exchange;
use super::budget::{FREE_BYTES, Share};
use super::negotiate::{self, Form, Format};
use super::outflow::{self, Outflow};
use crate::pipeline::Listing;
use crate::registry::Kind;

/// Smaller answers are not worth the processor's time.
const GZIP_FROM: usize = 128 << 10;
/// A tree of JSON values takes about this many times the size of its text.
const TREE_FACTOR: usize = 4;

fn gzip(body: &[u8]) -> Option<Bytes> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, body).and_then(|()| encoder.finish()).ok().map(Bytes::from)
}

pub fn response(code: u16, media_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    // With room for those that every answer gets.
    response.headers_mut().reserve(6);
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub fn json(code: u16, value: &Value) -> Response {
    let mut bytes = json::to_bytes(value);
    bytes.push(b'\n');
    response(code, Encoding::Json.media_type(), bytes.into())
}

/// Always JSON: every client reads a `Status` by its content type.
pub fn failure(status: &Status) -> Response {
    let mut response = json(status.code, &status.to_json());
    if let Some(seconds) = status.details["retryAfterSeconds"].as_u64() {
        response.headers_mut().insert("retry-after", seconds.into());
    }
    response
}

/// A body as it goes on the wire.
pub struct Packed {
    body: Bytes,
    encoding: Encoding,
    is_gzip: bool,
}

impl Packed {
    /// `share` is given back once the client has the body, or has been cut off.
    pub(super) fn respond(self, code: u16, exchange: &Exchange, mut share: Share) -> Response {
        let Self { body, encoding, is_gzip } = self;
        let coding = is_gzip.then_some([("content-encoding", "gzip"), ("vary", "Accept-Encoding")]);
        if body.len() <= FREE_BYTES {
            return (coding, response(code, encoding.media_type(), body.into())).into_response();
        }
        let ((outflow, pieces), length) = (Outflow::new(exchange, &exchange.api.budgets.answers), body.len());
        share.shrink_to(length);
        tokio::spawn(async move { outflow.send(body, &share).await });
        let answer = response(code, encoding.media_type(), outflow::body_of(pieces));
        (coding, [("content-length", length)], answer).into_response()
    }
}

pub struct Renderer {
    pub format: Format,
    kind: Arc<Kind>,
    schema: Option<&'static Type>,
    columns: &'static [Column],
    /// What each row of a table carries: `None`, `Metadata` or `Object`.
    row_object: String,
    accepts_gzip: bool,
    pretty: bool,
}

impl Renderer {
    pub(super) fn new(exchange: &Exchange, kind: &Arc<Kind>) -> Result<Self, Status> {
        let part = kind
            .resource
            .subresource(&exchange.route.attributes.subresource)
            .filter(|part| part.kind != kind.resource.kind);
        let schema = part.map_or(kind.resource.schema, |part| part.schema);
        let row_object = exchange.query.text("includeObject").to_owned();
        if !["", "None", "Metadata", "Object"].contains(&row_object.as_str()) {
            return Err(Status::bad_request(format!("unrecognized includeObject value: {row_object:?}")));
        }
        let columns = if part.is_some() {
            coracle_kinds::Hooks::PLAIN.columns
        } else if kind.custom.is_some() {
            &[coracle_kinds::columns::NAME]
        } else {
            kind.hooks.columns
        };
        Ok(Self {
            format: negotiate::format(exchange.header(header::ACCEPT), schema.is_some(), kind.resource.allows("get"))?,
            kind: kind.clone(),
            schema,
            columns,
            row_object,
            pretty: exchange.query.flag("pretty"),
            accepts_gzip: exchange.header(header::ACCEPT_ENCODING).split(',').any(|coding| coding.trim() == "gzip"),
        })
    }

    /// About how much memory it takes to render `objects`.
    pub fn cost(&self, objects: &[Arc<Object>]) -> usize {
        let is_direct =
            matches!(self.format.form, Form::Whole) && self.format.encoding != Encoding::Yaml && !self.pretty;
        objects.iter().map(|object| object.json().len()).sum::<usize>() * if is_direct { 1 } else { TREE_FACTOR }
    }

    pub fn pack(&self, body: Bytes) -> Packed {
        let indented = || serde_json::to_vec_pretty(&serde_json::from_slice::<Value>(&body).ok()?).ok();
        let body =
            (self.pretty && self.format.encoding == Encoding::Json).then(indented).flatten().map_or(body, Bytes::from);
        let compressed = (self.accepts_gzip && body.len() > GZIP_FROM).then(|| gzip(&body)).flatten();
        Packed { is_gzip: compressed.is_some(), body: compressed.unwrap_or(body), encoding: self.format.encoding }
    }

    pub fn encode(&self, value: &Value, schema: Option<&Type>) -> Bytes {
        match (self.format.encoding, schema) {
            (Encoding::Protobuf, Some(schema)) => protobuf::encode(value, schema).into(),
            (Encoding::Yaml, _) => yaml::encode(value).into(),
            _ => json::to_bytes(value).into(),
        }
    }

    pub fn object(&self, object: &Arc<Object>) -> Bytes {
        match self.format.form {
            Form::Whole if self.format.encoding == Encoding::Json => object.json().clone(),
            Form::Whole => self.encode(&object.value(), self.schema),
            Form::Metadata => {
                self.encode(&self.metadata_of(object.value()), Type::named("meta.v1.PartialObjectMetadata"))
            }
            Form::Table => {
                self.table(std::slice::from_ref(object), json!({"resourceVersion": object.meta.revision.to_string()}))
            }
        }
    }

    pub fn list(&self, listing: &Listing) -> Bytes {
        let mut metadata = json!({"resourceVersion": listing.revision.to_string()});
        metadata.put("continue", listing.continue_token.as_deref().into());
        metadata.put("remainingItemCount", listing.remaining.into());
        let resource = &self.kind.resource;
        let head = json!({"apiVersion": resource.api_version, "kind": resource.list_kind, "metadata": metadata});
        let values = listing.objects.iter().map(|object| object.value());
        match (self.format.form, self.format.encoding, self.schema.zip(self.schema.and_then(Type::list))) {
            (Form::Table, ..) => self.table(&listing.objects, metadata),
            (Form::Metadata, ..) => {
                let items: Vec<_> = values.map(|value| self.metadata_of(value)).collect();
                let list = json!({"apiVersion": self.format.meta_version, "kind": "PartialObjectMetadataList", "metadata": metadata, "items": items});
                self.encode(&list, Type::named("meta.v1.PartialObjectMetadataList"))
            }
            (Form::Whole, Encoding::Json, _) => self.json_list(&head, &listing.objects),
            (Form::Whole, Encoding::Protobuf, Some((item, list))) => {
                protobuf::envelope(&resource.api_version, head["kind"].text(), |out| {
                    protobuf::write_struct(out, &head, list);
                    values.for_each(|value| out.message(2, |out| protobuf::write_struct(out, &value, item)));
                })
                .into()
            }
            (Form::Whole, ..) => {
                let mut list = head;
                list.put("items", values.collect());
                self.encode(&list, None)
            }
        }
    }

    /// Joins the stored bytes. Items of built-in kinds carry no `apiVersion` and `kind`.
    fn json_list(&self, head: &Value, objects: &[Arc<Object>]) -> Bytes {
        let resource = &self.kind.resource;
        let item_head = format!("{{\"apiVersion\":\"{}\",\"kind\":\"{}\",", resource.api_version, resource.kind);
        let mut out = json::to_bytes(head);
        out.reserve(objects.iter().map(|object| object.json().len()).sum::<usize>() + 16);
        out.pop();
        out.extend(b",\"items\":[");
        for (index, object) in objects.iter().enumerate() {
            out.extend(if index == 0 { &b"{"[..] } else { b",{" });
            let json = object.json();
            out.extend(json.strip_prefix(item_head.as_bytes()).filter(|_| self.schema.is_some()).unwrap_or(&json[1..]));
        }
        out.extend(b"]}\n");
        out.into()
    }

    fn metadata_of(&self, mut object: Value) -> Value {
        json!({"apiVersion": self.format.meta_version, "kind": "PartialObjectMetadata", "metadata": object["metadata"].take()})
    }

    fn table(&self, objects: &[Arc<Object>], metadata: Value) -> Bytes {
        let now = time::now();
        let define = |column: &Column| json!({"name": column.name, "type": column.kind, "format": column.format, "description": "", "priority": u8::from(column.wide)});
        let custom = self.kind.version().filter(|_| self.schema.is_none()).map_or(&[][..], |version| &version.columns);
        let row = |object: &Arc<Object>| {
            let value = object.value();
            // Columns are written for the stored version.
            let mut stored = self.kind.hooks.conversion.as_ref().map(|_| value.clone());
            stored.iter_mut().for_each(|stored| self.kind.rearrange_to_stored(stored));
            let cells: Vec<_> = self
                .columns
                .iter()
                .map(|column| (column.cell)(stored.as_ref().unwrap_or(&value), now))
                .chain(custom.iter().map(|column| column.cell(&value, now)))
                .collect();
            let carried = match self.row_object.as_str() {
                "None" => Value::Null,
                "Object" => value,
                _ => self.metadata_of(value),
            };
            Value::from_iter([("cells", cells.into()), ("object", carried)])
        };
        let mut table = json!({"apiVersion": self.format.meta_version, "kind": "Table", "metadata": metadata});
        table.put(
            "columnDefinitions",
            self.columns.iter().map(define).chain(custom.iter().map(|column| column.heading.clone())).collect(),
        );
        table.put("rows", objects.iter().map(row).collect());
        self.encode(&table, None)
    }
}
