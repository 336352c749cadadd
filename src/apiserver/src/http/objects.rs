//! Requests about objects and collections.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::HeaderValue;
use axum::response::Response;
use bytes::Bytes;
use coracle_api::codec::{Encoding, MAX_BODY};
use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::schema::{self, Type};
use coracle_api::{Filter, Status};
use coracle_client::{DeleteOptions, Propagation, Request, Verb};
use futures::StreamExt;
use serde_json::{Value, json};

use super::negotiate::unsupported_media_type;
use super::query::invalid_option;
use super::render::{self, Renderer};
use super::{Exchange, connect, watch};
use crate::pipeline::{Caller, Effect, FieldValidation, ListOptions, Listing, Outcome, parse_revision};
use crate::registry::Kind;

/// For every request but watches and streams.
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) async fn serve(exchange: Exchange, body: Body) -> Result<Response, Status> {
    let (attributes, key) = (&exchange.route.attributes, exchange.route.key());
    let kind = exchange.api.registry.find(&exchange.route.api_version, &attributes.resource)?;
    let (resource, verb) = (&kind.resource, attributes.verb.as_str());
    let spans_namespaces = resource.namespaced && key.namespace.is_empty();
    if (!resource.namespaced && !key.namespace.is_empty()) || (spans_namespaces && !key.name.is_empty()) {
        return Err(Status::no_such_path());
    }
    if resource.subresource(&attributes.subresource).is_some() && connect::is_stream(&attributes.subresource) {
        return connect::serve(exchange, &kind).await;
    }
    let fits_path = match verb {
        "list" | "watch" => attributes.subresource.is_empty() && resource.allows(verb),
        "deletecollection" => !spans_namespaces && resource.allows(verb),
        "create" => !spans_namespaces && key.name.is_empty() == attributes.subresource.is_empty(),
        "get" | "update" | "patch" | "delete" => !key.name.is_empty(),
        _ => false,
    };
    if !exchange.route.rest.is_empty() {
        return Err(Status::no_such_path());
    } else if !fits_path {
        return Err(Status::method_not_allowed());
    } else if verb == "watch" {
        return watch::serve(&exchange, kind).await;
    }
    // On a task of its own, so that a client that hangs up cannot stop a write between its steps.
    let work = tokio::spawn(async move {
        let body = tokio::time::timeout(TIMEOUT, read_body(body)).await.map_err(|_| timed_out())??;
        let mut caller = caller(&exchange)?;
        let mut response =
            answer(&exchange, &kind, &mut caller, &body).await.unwrap_or_else(|status| render::failure(&status));
        for warning in caller.warnings.into_inner() {
            let text = warning.replace('\\', "\\\\").replace('"', "\\\"");
            response.headers_mut().extend(
                HeaderValue::try_from(format!("299 - \"{text}\"")).map(|value| (axum::http::header::WARNING, value)),
            );
        }
        Ok(response)
    });
    tokio::time::timeout(TIMEOUT, work).await.map_err(|_| timed_out())?.map_err(Status::internal)?
}

fn timed_out() -> Status {
    Status::new(504, "Timeout", format!("Timeout: request did not complete within {TIMEOUT:?}"))
}

async fn read_body(body: Body) -> Result<Bytes, Status> {
    let (mut chunks, mut bytes, mut size) = (body.into_data_stream(), Vec::new(), 0);
    // Some of an oversized body is read and dropped, or a client that is still sending would miss the answer.
    while let Some(chunk) = chunks.next().await.filter(|_| size <= 4 * MAX_BODY) {
        let chunk = chunk.map_err(|error| Status::bad_request(format!("the body did not arrive whole: {error}")))?;
        size += chunk.len();
        if size <= MAX_BODY {
            bytes.extend_from_slice(&chunk);
        }
    }
    if size > MAX_BODY {
        Err(Status::too_large(format!("Request entity too large: limit is {MAX_BODY}")))
    } else {
        Ok(bytes.into())
    }
}

fn options_kind(verb: &str) -> &'static str {
    match verb {
        "create" => "CreateOptions",
        "update" => "UpdateOptions",
        "patch" => "PatchOptions",
        _ => "DeleteOptions",
    }
}

fn unsupported_option(verb: &str, field: &str, value: &str, supported: &str) -> Status {
    let message = format!("Unsupported value: {value:?}: supported values: {supported}");
    invalid_option(options_kind(verb), field, "FieldValueNotSupported", message)
}

fn is_dry_run<'a>(verb: &str, mut values: impl Iterator<Item = &'a str>) -> Result<bool, Status> {
    values.try_fold(false, |_, value| {
        if value == "All" { Ok(true) } else { Err(unsupported_option(verb, "dryRun", value, "\"All\"")) }
    })
}

fn caller(exchange: &Exchange) -> Result<Caller, Status> {
    let (query, verb) = (&exchange.query, exchange.route.attributes.verb.as_str());
    let field_validation = match query.text("fieldValidation") {
        "" | "Warn" => FieldValidation::Warn,
        "Ignore" => FieldValidation::Ignore,
        "Strict" => FieldValidation::Strict,
        other => return Err(unsupported_option(verb, "fieldValidation", other, "\"Ignore\", \"Strict\", \"Warn\"")),
    };
    let field_manager = match query.text("fieldManager") {
        "" => exchange.header("user-agent").split('/').next().unwrap_or_default().chars().take(128).collect(),
        given if given.len() > 128 => {
            return Err(invalid_option(
                options_kind(verb),
                "fieldManager",
                "FieldValueTooLong",
                "Too long: may not be more than 128 bytes",
            ));
        }
        given => given.to_owned(),
    };
    let dry_run = is_dry_run(verb, query.all("dryRun"))?;
    Ok(Caller { user: exchange.user.clone(), field_manager, field_validation, dry_run, ..Caller::default() })
}

pub(super) fn filter(exchange: &Exchange, kind: &Kind) -> Result<Filter, Status> {
    let (key, mut fields) = (exchange.route.key(), exchange.query.text("fieldSelector").to_owned());
    if !key.name.is_empty() {
        fields += &format!(",metadata.name={}", coracle_api::FieldSelector::escape(&key.name));
    }
    kind.filter(&key.namespace, exchange.query.text("labelSelector"), &fields)
}

async fn list(exchange: &Exchange, kind: &Kind) -> Result<Listing, Status> {
    let query = &exchange.query;
    let (revision, limit) = (parse_revision(query.text("resourceVersion"))?, query.number::<i64>("limit")?);
    let limit = limit.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0);
    let refuse =
        |field, why| Err(invalid_option("ListOptions", field, "FieldValueForbidden", format!("Forbidden: {why}")));
    let exact = match query.text("resourceVersionMatch") {
        _ if query.has("sendInitialEvents") => {
            return refuse("sendInitialEvents", "sendInitialEvents is forbidden for list");
        }
        "" => limit.is_some(),
        _ if query.text("resourceVersion").is_empty() || !query.text("continue").is_empty() => {
            return refuse(
                "resourceVersionMatch",
                "resourceVersionMatch needs a resourceVersion, and no continue token",
            );
        }
        "Exact" if revision.is_none() => {
            return refuse("resourceVersionMatch", "\"Exact\" is forbidden for resourceVersion \"0\"");
        }
        "Exact" => true,
        "NotOlderThan" => false,
        other => {
            let message = format!("Unsupported value: {other:?}: supported values: \"Exact\", \"NotOlderThan\", \"\"");
            return Err(invalid_option("ListOptions", "resourceVersionMatch", "FieldValueNotSupported", message));
        }
    };
    let options = ListOptions { revision, exact, limit, continue_token: query.text("continue").to_owned() };
    exchange.api.list(kind, &filter(exchange, kind)?, &options).await
}

async fn answer(exchange: &Exchange, kind: &Arc<Kind>, caller: &mut Caller, body: &[u8]) -> Result<Response, Status> {
    let (attributes, resource) = (&exchange.route.attributes, &kind.resource);
    let renderer = Renderer::new(exchange, kind)?;
    let schema = resource.subresource(&attributes.subresource).map_or(resource.schema, |part| part.schema);
    let verb = match attributes.verb.as_str() {
        "list" => return Ok(renderer.respond(200, renderer.list(&list(exchange, kind).await?))),
        "create" => Verb::Create(decode(exchange, body, schema)?),
        "update" => Verb::Update(decode(exchange, body, schema)?),
        "patch" => patch(exchange, body)?,
        "delete" | "deletecollection" => Verb::Delete(delete_options(exchange, body, caller)?),
        _ => Verb::Get,
    };
    if attributes.verb == "deletecollection" {
        let listing = list(exchange, kind).await?;
        for batch in listing.objects.chunks(64) {
            let deletes = batch
                .iter()
                .map(|object| exchange.api.call(caller, Request::new(resource, &object.meta.key, verb.clone())));
            let results = futures::future::join_all(deletes).await;
            results.into_iter().filter_map(Result::err).find(|error| !error.is_not_found()).map_or(Ok(()), Err)?;
        }
        return Ok(renderer.respond(200, renderer.list(&listing)));
    }
    let request = Request::new(resource, &exchange.route.key(), verb).at(&attributes.subresource);
    let Outcome { object, effect } = exchange.api.call(caller, request).await?;
    let mut success = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"});
    Ok(match effect {
        Effect::Acted => {
            success.put("code", 201.into());
            render::json(201, &success)
        }
        Effect::Deleted if !kind.hooks.returns_deleted => {
            success["details"] =
                json!({"name": *object.meta.key.name, "kind": resource.plural, "uid": object.meta.uid});
            success["details"].put("group", Some(resource.group.as_str()).filter(|group| !group.is_empty()).into());
            render::json(200, &success)
        }
        _ => renderer.respond(if effect == Effect::Created { 201 } else { 200 }, renderer.object(&object)),
    })
}

fn media_type(exchange: &Exchange) -> &str {
    exchange.header("content-type").split(';').next().unwrap_or_default().trim()
}

fn decode(exchange: &Exchange, body: &[u8], schema: Option<&Type>) -> Result<Value, Status> {
    let encoding = if media_type(exchange).is_empty() {
        Some(Encoding::Json)
    } else {
        Encoding::from_media_type(media_type(exchange))
    };
    let accepted = [Encoding::Json, Encoding::Yaml, Encoding::Protobuf].map(Encoding::media_type);
    encoding.ok_or_else(|| unsupported_media_type(&accepted))?.decode(body, schema).map_err(Status::bad_request)
}

fn patch(exchange: &Exchange, body: &[u8]) -> Result<Verb, Status> {
    let format = PatchKind::ALL.into_iter().find(|format| format.media_type() == media_type(exchange));
    let format = format.ok_or_else(|| unsupported_media_type(&PatchKind::ALL.map(PatchKind::media_type)))?;
    Ok(Verb::Patch(format, Encoding::Json.decode(body, None).map_err(Status::bad_request)?))
}

/// They come in the body, or else in the query.
fn delete_options(exchange: &Exchange, body: &[u8], caller: &mut Caller) -> Result<DeleteOptions, Status> {
    let (query, schema) = (&exchange.query, Type::named("meta.v1.DeleteOptions"));
    let mut options = match body {
        [] => json!({
            "gracePeriodSeconds": query.number::<i64>("gracePeriodSeconds")?,
            "propagationPolicy": query.all("propagationPolicy").next(),
            "orphanDependents": query.switch("orphanDependents"),
        }),
        body => decode(exchange, body, schema)?,
    };
    if let Some(Err(mismatch)) = schema.map(|schema| schema::normalize(&mut options, schema)) {
        return Err(Status::bad_request(format!("the body is not DeleteOptions: {mismatch}")));
    }
    caller.dry_run |= is_dry_run("delete", options["dryRun"].texts())?;
    let propagation = match (options["propagationPolicy"].as_str(), options["orphanDependents"].as_bool()) {
        (None, None) => None,
        (Some("Orphan"), None) | (None, Some(true)) => Some(Propagation::Orphan),
        (Some("Background"), None) | (None, Some(false)) => Some(Propagation::Background),
        (Some("Foreground"), None) => Some(Propagation::Foreground),
        (Some(other), None) => {
            return Err(unsupported_option(
                "delete",
                "propagationPolicy",
                other,
                "\"Foreground\", \"Background\", \"Orphan\"",
            ));
        }
        (Some(_), Some(_)) => {
            let message = "Invalid value: orphanDependents and deletionPropagation cannot be both set";
            return Err(invalid_option("DeleteOptions", "propagationPolicy", "FieldValueInvalid", message));
        }
    };
    let preconditions = &options["preconditions"];
    Ok(DeleteOptions {
        grace_seconds: options["gracePeriodSeconds"].as_i64(),
        propagation,
        uid: preconditions["uid"].as_str().map(str::to_owned),
        // A version that is no number matches no object.
        revision: preconditions["resourceVersion"].as_str().map(|text| text.parse().unwrap_or(0)),
    })
}
