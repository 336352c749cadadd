//! The paths that describe the API: version, discovery and OpenAPI.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use coracle_api::codec::Encoding;
use coracle_api::{Status, json, names};
use tokio::sync::Semaphore;

use super::{Exchange, render};
use crate::discovery;
use crate::openapi::{self, Dialect};

const JSON: &str = "application/json";
/// Clients also ask for this with `@` before the version, which is not allowed in a media type.
const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
const AGGREGATED: [(&str, &str); 2] = [
    ("v2", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"),
    ("v2beta1", "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList"),
];

/// An OpenAPI document takes megabytes while it is made, so they are made one at a time.
static WORKSHOP: Semaphore = Semaphore::const_new(1);

pub(super) async fn serve(exchange: &Exchange, segments: &[&str]) -> Result<Response, Status> {
    let api = &exchange.api;
    let document = match *segments {
        [""] => discovery::paths(api),
        ["version"] => discovery::version(),
        [root @ ("api" | "apis")] => match (aggregated_form(exchange), root) {
            (Some((form, media_type)), _) => {
                let body = json::to_bytes(&discovery::aggregated(api, root == "api", form));
                return unless_cached(exchange, names::short_hash(&body), media_type, move || body).await;
            }
            (None, "api") => discovery::core_versions(api),
            (None, _) => discovery::groups(api),
        },
        ["api", version] => discovery::resource_list(api, version)?,
        ["apis", group] => discovery::group(api, group)?,
        ["apis", group, version] => discovery::resource_list(api, &format!("{group}/{version}"))?,
        ["openapi", "v2"] => return openapi_v2(exchange).await,
        ["openapi", "v3"] => openapi::index(api),
        ["openapi", "v3", ref root @ ..] => return openapi_v3(exchange, &root.join("/")).await,
        _ => return Err(Status::no_such_path()),
    };
    Ok(render::json(200, &document))
}

/// The media ranges of the `Accept` header, each as its type and parameters.
fn offers(exchange: &Exchange) -> impl Iterator<Item = Vec<&str>> {
    exchange.header(header::ACCEPT).split(',').map(|range| range.split(';').map(str::trim).collect())
}

fn takes_json(offer: &[&str]) -> bool {
    matches!(offer[0], "" | "*/*" | "application/*" | JSON)
}

/// The aggregated form that the client prefers to the plain one, if any.
fn aggregated_form(exchange: &Exchange) -> Option<(&'static str, &'static str)> {
    let choice = |offer: Vec<&str>| {
        let form =
            AGGREGATED.into_iter().find(|(_, media_type)| media_type.split(';').all(|part| offer.contains(&part)));
        let is_plain = takes_json(&offer) && !offer.iter().any(|part| part.starts_with("as="));
        (form.is_some() || is_plain).then_some(form)
    };
    offers(exchange).find_map(choice)?
}

fn not_acceptable(accepted: &[&str]) -> Status {
    Status::new(406, "NotAcceptable", format!("only the following media types are accepted: {}", accepted.join(", ")))
}

async fn openapi_v2(exchange: &Exchange) -> Result<Response, Status> {
    let choice = |offer: Vec<&str>| {
        takes_json(&offer)
            .then_some(Encoding::Json)
            .or((offer[0].replace('@', ".") == V2_PROTOBUF).then_some(Encoding::Protobuf))
    };
    let encoding = offers(exchange).find_map(choice).ok_or_else(|| not_acceptable(&[JSON, V2_PROTOBUF]))?;
    let (resources, foreign) = (openapi::described(&exchange.api), openapi::foreign(&exchange.api).await);
    let of_foreign: String = foreign.iter().map(|part| part.fingerprint.as_str()).collect();
    let tag = format!("{}{}-{encoding:?}", openapi::fingerprint(&resources), names::short_hash(of_foreign.as_bytes()));
    match encoding {
        Encoding::Protobuf => {
            unless_cached(exchange, tag, V2_PROTOBUF, move || openapi::as_protobuf(&resources, &foreign)).await
        }
        _ => unless_cached(exchange, tag, JSON, move || openapi::as_json(&resources, &foreign, Dialect::V2)).await,
    }
}

async fn openapi_v3(exchange: &Exchange, root: &str) -> Result<Response, Status> {
    let mut resources = openapi::described(&exchange.api);
    resources.retain(|kind| discovery::root_of(&kind.resource) == root);
    if resources.is_empty() {
        return Err(Status::no_such_path());
    } else if !offers(exchange).any(|offer| takes_json(&offer)) {
        return Err(not_acceptable(&[JSON]));
    }
    let (current, asked) = (openapi::fingerprint(&resources), exchange.query.text("hash"));
    if !asked.is_empty() && asked != current {
        return Ok(
            (StatusCode::MOVED_PERMANENTLY, [("location", openapi::lasting_url(root, &current))]).into_response()
        );
    }
    let lasting = (asked == current).then_some([("cache-control", "public, immutable, max-age=31536000")]);
    let document =
        unless_cached(exchange, current, JSON, move || openapi::as_json(&resources, &[], Dialect::V3)).await?;
    Ok((lasting, document).into_response())
}

/// Makes the body only if the client lacks the version that `tag` names.
async fn unless_cached(
    exchange: &Exchange,
    tag: String,
    media_type: &'static str,
    make: impl FnOnce() -> Vec<u8> + Send + 'static,
) -> Result<Response, Status> {
    let tag = format!("\"{tag}\"");
    let is_cached =
        exchange.header(header::IF_NONE_MATCH).split(',').any(|own| own.trim().trim_start_matches("W/") == tag);
    let headers = [("etag", tag), ("vary", "Accept".into()), ("cache-control", "public".into())];
    if is_cached {
        return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
    }
    // The turn goes with the work, which carries on if the client leaves.
    let turn = WORKSHOP.acquire().await.map_err(Status::internal)?;
    let (body, _turn) = tokio::task::spawn_blocking(move || (make(), turn)).await.map_err(Status::internal)?;
    Ok((headers, render::response(200, media_type, body.into())).into_response())
}
