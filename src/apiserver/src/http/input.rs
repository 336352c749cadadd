//! Reads the body and the options of a write.

use axum::body::{Body, HttpBody};
use axum::http::header;
use bytes::Bytes;
use coracle_api::Status;
use coracle_api::codec::{Encoding, MAX_BODY};
use coracle_api::json::Json;
use coracle_api::ownership::APPLY_MEDIA_TYPE;
use coracle_api::patch::PatchKind;
use coracle_api::schema::{self, Type};
use coracle_client::{DeleteOptions, Propagation, Verb};
use futures::StreamExt;
use serde_json::{Value, json};

use super::Exchange;
use super::budget::{Budget, Share};
use super::negotiate::unsupported_media_type;
use super::query::invalid_option;
use crate::pipeline::{Caller, FieldValidation};

/// The share is for as long as the request is worked on.
pub(super) async fn read_body(body: Body, budget: &Budget) -> Result<(Bytes, Share), Status> {
    if body.is_end_stream() {
        return Ok(Default::default());
    }
    let most = body.size_hint().exact().map_or(MAX_BODY, |declared| declared.min(MAX_BODY as u64) as usize);
    let (mut chunks, mut bytes, mut size, mut share) = (body.into_data_stream(), Vec::new(), 0, Share::default());
    // Some of an oversized body is read and dropped, or a client that is still sending would miss the answer.
    while let Some(chunk) = chunks.next().await.filter(|_| size <= 4 * MAX_BODY) {
        let chunk = chunk.map_err(|error| Status::bad_request(format!("the body did not arrive whole: {error}")))?;
        size += chunk.len();
        if size <= MAX_BODY {
            if size > share.bytes() {
                share = budget.take_or_refuse(most).await?;
            }
            bytes.extend_from_slice(&chunk);
        }
    }
    if size > MAX_BODY {
        Err(Status::too_large(format!("Request entity too large: limit is {MAX_BODY}")))
    } else {
        share.shrink_to(size);
        Ok((bytes.into(), share))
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

pub(super) fn caller(exchange: &Exchange) -> Result<Caller, Status> {
    let (query, verb) = (&exchange.query, exchange.route.attributes.verb.as_str());
    let field_validation = match query.text("fieldValidation") {
        "" | "Warn" => FieldValidation::Warn,
        "Ignore" => FieldValidation::Ignore,
        "Strict" => FieldValidation::Strict,
        other => return Err(unsupported_option(verb, "fieldValidation", other, "\"Ignore\", \"Strict\", \"Warn\"")),
    };
    let field_manager = match query.text("fieldManager") {
        "" => exchange.header(header::USER_AGENT).split('/').next().unwrap_or_default().chars().take(128).collect(),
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

fn media_type(exchange: &Exchange) -> &str {
    exchange.header(header::CONTENT_TYPE).split(';').next().unwrap_or_default().trim()
}

pub(super) fn decode(
    exchange: &Exchange,
    body: &[u8],
    schema: Option<&Type>,
    caller: &mut Caller,
) -> Result<Value, Status> {
    let encoding = if media_type(exchange).is_empty() {
        Some(Encoding::Json)
    } else {
        Encoding::from_media_type(media_type(exchange))
    };
    let accepted = [Encoding::Json, Encoding::Yaml, Encoding::Protobuf].map(Encoding::media_type);
    let accepted = &accepted[..if schema.is_some() { 3 } else { 2 }];
    let encoding = encoding.filter(|encoding| accepted.contains(&encoding.media_type()));
    decode_as(encoding.ok_or_else(|| unsupported_media_type(accepted))?, body, schema, caller)
}

fn decode_as(encoding: Encoding, body: &[u8], schema: Option<&Type>, caller: &mut Caller) -> Result<Value, Status> {
    let value = encoding.decode(body, schema).map_err(Status::bad_request)?;
    if caller.field_validation != FieldValidation::Ignore {
        caller.body_complaints = encoding.repeated_keys(body);
    }
    Ok(value)
}

pub(super) fn patch(
    exchange: &Exchange,
    body: &[u8],
    has_merge_keys: bool,
    caller: &mut Caller,
) -> Result<Verb, Status> {
    let force = exchange.query.switch("force");
    if media_type(exchange) == APPLY_MEDIA_TYPE {
        if exchange.query.text("fieldManager").is_empty() {
            return Err(invalid_option(
                "PatchOptions",
                "fieldManager",
                "FieldValueRequired",
                "Required value: is required for apply patch",
            ));
        }
        return Ok(Verb::Apply {
            configuration: decode_as(Encoding::Yaml, body, None, caller)?,
            force: force == Some(true),
        });
    }
    let formats = || PatchKind::ALL.into_iter().filter(|format| has_merge_keys || *format != PatchKind::Strategic);
    let format = formats().find(|format| format.media_type() == media_type(exchange));
    let accepted = || formats().map(PatchKind::media_type).chain([APPLY_MEDIA_TYPE]).collect::<Vec<_>>();
    let format = format.ok_or_else(|| unsupported_media_type(&accepted()))?;
    if force.is_some() {
        return Err(invalid_option(
            "PatchOptions",
            "force",
            "FieldValueForbidden",
            "Forbidden: may not be specified for non-apply patch",
        ));
    }
    Ok(Verb::Patch(format, decode_as(Encoding::Json, body, None, caller)?))
}

/// They come in the body, or else in the query.
pub(super) fn delete_options(exchange: &Exchange, body: &[u8], caller: &mut Caller) -> Result<DeleteOptions, Status> {
    let (query, schema) = (&exchange.query, Type::named("meta.v1.DeleteOptions"));
    let mut options = match body {
        [] => json!({
            "gracePeriodSeconds": query.number::<i64>("gracePeriodSeconds")?,
            "propagationPolicy": query.all("propagationPolicy").next(),
            "orphanDependents": query.switch("orphanDependents"),
        }),
        body => decode(exchange, body, schema, caller)?,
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
