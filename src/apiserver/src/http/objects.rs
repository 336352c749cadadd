//! Requests about objects and collections.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::HeaderValue;
use axum::response::Response;
use coracle_api::json::Json;
use coracle_api::{Filter, Status};
use coracle_client::{Request, Verb};
use serde_json::{Value, json};

use super::input::{caller, decode, delete_options, patch, read_body};
use super::query::invalid_option;
use super::render::{self, Renderer};
use super::{Exchange, connect, watch};
use crate::pipeline::{Caller, Effect, ListOptions, Listing, Outcome, parse_revision};
use crate::registry::Kind;

/// For every request but watches and streams.
const TIMEOUT: Duration = Duration::from_secs(60);
/// A list that costs more bytes is rendered on a thread of its own.
const HEAVY: usize = 1 << 20;

pub(super) async fn serve(exchange: Exchange, body: Body) -> Result<Response, Status> {
    let (attributes, key) = (&exchange.route.attributes, exchange.route.key());
    let kind = exchange.api.registry.find(&exchange.route.api_version, &attributes.resource)?;
    let (resource, verb) = (&kind.resource, attributes.verb.as_str());
    let spans_namespaces = resource.namespaced && key.namespace.is_empty();
    if (!resource.namespaced && !key.namespace.is_empty()) || (spans_namespaces && !key.name.is_empty()) {
        return Err(Status::no_such_path());
    }
    if resource.subresource(&attributes.subresource).is_some() && connect::is_stream(&attributes.subresource) {
        return Box::pin(connect::serve(exchange, &kind, body)).await;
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
        return Box::pin(watch::serve(exchange, kind)).await;
    }
    let limit = exchange.query.duration("timeout")?.map_or(TIMEOUT, |asked| asked.min(TIMEOUT));
    let only_reads = matches!(verb, "get" | "list");
    let work = Box::pin(async move {
        let reading = read_body(body, &exchange.api.budgets.requests);
        let (body, _share) = tokio::time::timeout(TIMEOUT, reading).await.map_err(|_| timed_out())??;
        let mut caller = caller(&exchange)?;
        let mut response =
            answer(&exchange, &kind, &mut caller, &body).await.unwrap_or_else(|status| render::failure(&status));
        let notes = caller.audit_notes.into_inner();
        if !notes.0.is_empty() {
            response.extensions_mut().insert(notes);
        }
        for warning in caller.warnings.into_inner() {
            let text = warning.replace('\\', "\\\\").replace('"', "\\\"");
            response.headers_mut().extend(
                HeaderValue::try_from(format!("299 - \"{text}\"")).map(|value| (axum::http::header::WARNING, value)),
            );
        }
        Ok(response)
    });
    // A write gets a task of its own, so that a client that hangs up cannot stop it between its steps.
    let work = async { if only_reads { work.await } else { tokio::spawn(work).await.map_err(Status::internal)? } };
    tokio::time::timeout(limit, work).await.map_err(|_| timed_out())?
}

fn timed_out() -> Status {
    Status::new(504, "Timeout", "Timeout: request did not complete within the allotted timeout")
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
    resource
        .deprecation()
        .or(kind.version().and_then(|version| version.deprecation.as_deref()))
        .into_iter()
        .for_each(|warning| caller.warn(warning));
    let schema = resource.schema_at(&attributes.subresource);
    let verb = match attributes.verb.as_str() {
        "list" => {
            let listing = list(exchange, kind).await?;
            // Not so for a deletion in pages, which needs nothing of what it has removed.
            if listing.continue_token.is_some() {
                exchange.api.store.mirror.keep_for_next_page(&kind.collection);
            }
            return answer_list(exchange, renderer, listing).await;
        }
        "create" => Verb::Create(decode(exchange, body, schema, caller)?),
        "update" => Verb::Update(decode(exchange, body, schema, caller)?),
        "patch" => patch(exchange, body, kind.custom.is_none(), caller)?,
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
        return answer_list(exchange, renderer, listing).await;
    }
    let request = Request::new(resource, &exchange.route.key(), verb).at(&attributes.subresource);
    let Outcome { object, effect } = exchange.api.call(caller, request).await?;
    let success = |field: &str, value: Value| json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", field: value});
    Ok(match effect {
        Effect::Acted => render::json(201, &success("code", json!(201))),
        Effect::Deleted if !kind.hooks.returns_deleted => {
            let mut details = json!({"name": *object.meta.key.name, "kind": resource.plural, "uid": object.meta.uid});
            details.put("group", Some(resource.group.as_str()).filter(|group| !group.is_empty()).into());
            render::json(200, &success("details", details))
        }
        _ => {
            let (budget, cost) = (&exchange.api.budgets.answers, renderer.cost(std::slice::from_ref(&object)));
            // A write has happened by now, so it cannot be refused.
            let share =
                if attributes.verb == "get" { budget.take_or_refuse(cost).await? } else { budget.take(cost).await };
            let packed = renderer.pack(renderer.object(&object));
            packed.respond(if effect == Effect::Created { 201 } else { 200 }, exchange, share)
        }
    })
}

async fn answer_list(exchange: &Exchange, renderer: Renderer, listing: Listing) -> Result<Response, Status> {
    let cost = renderer.cost(&listing.objects);
    let share = exchange.api.budgets.answers.take_or_refuse(cost).await?;
    let render = move || renderer.pack(renderer.list(&listing));
    // Health checks and heartbeats need the runtime's few threads.
    let packed =
        if cost > HEAVY { tokio::task::spawn_blocking(render).await.map_err(Status::internal)? } else { render() };
    Ok(packed.respond(200, exchange, share))
}
