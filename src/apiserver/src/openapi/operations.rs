//! The parameters, body and answers of each route.

use coracle_api::json::Json;
use coracle_api::ownership::APPLY_MEDIA_TYPE;
use coracle_api::patch::PatchKind;
use coracle_api::schema::{Shape, Type};
use serde_json::{Value, json};

use super::Dialect;
use super::paths::Route;
use super::schemas::{PATCH, Schemas};

const ENCODINGS: [&str; 3] = ["application/json", "application/yaml", "application/vnd.kubernetes.protobuf"];

/// Query parameters: each one's name, type and meaning.
type Parameters = &'static [(&'static str, &'static str, &'static str)];

const DRY_RUN: (&str, &str, &str) = ("dryRun", "string", "With All, check the request but store nothing.");
const WRITING: Parameters = &[
    DRY_RUN,
    ("fieldManager", "string", "Who is recorded as the owner of the fields that are set."),
    ("fieldValidation", "string", "What to do about unknown or repeated fields: Ignore, Warn or Strict."),
];
const PATCHING: Parameters = &[("force", "boolean", "In an apply, take over fields that others own.")];
const SELECTING: Parameters = &[
    ("continue", "string", "The token from the previous page."),
    ("fieldSelector", "string", "Only objects whose fields match."),
    ("labelSelector", "string", "Only objects whose labels match."),
    ("limit", "integer", "The most objects in a page."),
    ("resourceVersion", "string", "The revision to read at, or to watch from."),
    ("resourceVersionMatch", "string", "How to treat resourceVersion: Exact or NotOlderThan."),
    ("sendInitialEvents", "boolean", "Begin a watch with the objects that exist, then a bookmark."),
    ("timeoutSeconds", "integer", "End the request after this long."),
];
const WATCHING: Parameters = &[
    ("allowWatchBookmarks", "boolean", "Send events that only advance the revision."),
    ("watch", "boolean", "Stream changes instead of listing."),
];
const DELETING: Parameters = &[
    DRY_RUN,
    ("gracePeriodSeconds", "integer", "How long the object has to shut down."),
    ("orphanDependents", "boolean", "The older form of propagationPolicy."),
    ("propagationPolicy", "string", "What becomes of dependents: Background, Foreground or Orphan."),
];
const LOGGING: Parameters = &[
    ("container", "string", "Whose log to read, if there are several containers."),
    ("follow", "boolean", "Keep sending new lines."),
    ("limitBytes", "integer", "Stop after this many bytes."),
    ("previous", "boolean", "Read the log of the container's previous run."),
    ("sinceSeconds", "integer", "Only lines newer than this."),
    ("tailLines", "integer", "Only this many of the last lines."),
    ("timestamps", "boolean", "Begin each line with its time."),
];

fn parameter(name: &str, place: &str, kind: &str, meaning: &str, dialect: Dialect) -> Value {
    let mut parameter = json!({"name": name, "in": place});
    parameter.put("description", (!meaning.is_empty()).then_some(meaning).into());
    parameter.put("required", (place == "path").then_some(true).into());
    match dialect {
        Dialect::V2 => parameter.put("type", kind.into()),
        Dialect::V3 => parameter.put("schema", json!({"type": kind})),
    }
    parameter
}

/// The parameters that all methods of a path share.
pub fn path_item(path: &str, dialect: Dialect) -> Value {
    let variables = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let variables = variables.map(|name| parameter(name, "path", "string", "", dialect));
    let pretty = parameter("pretty", "query", "string", "With true, indent the answer.", dialect);
    json!({"parameters": variables.chain([pretty]).collect::<Value>()})
}

fn query(route: &Route, dialect: Dialect) -> Vec<Value> {
    let lists: &[Parameters] = match route.action {
        "post" | "put" => &[WRITING],
        "patch" => &[WRITING, PATCHING],
        "list" | "watch" | "watchlist" => &[SELECTING, WATCHING],
        "delete" => &[DELETING],
        "deletecollection" => &[SELECTING, DELETING],
        "get" if route.path.ends_with("}/log") => &[LOGGING],
        _ => &[],
    };
    let options = route.schema.filter(|_| route.action == "connect").into_iter().flat_map(|options| &options.fields);
    let options = options.map(|field| (field.name, if field.shape == Shape::Bool { "boolean" } else { "string" }, ""));
    let all = lists.iter().copied().flatten().copied().chain(options);
    all.map(|(name, kind, meaning)| parameter(name, "query", kind, meaning, dialect)).collect()
}

/// A schema, and the media types in which it travels.
struct Content(Value, Vec<&'static str>);

impl Content {
    fn by_media_type(&self) -> Value {
        self.1.iter().map(|media_type| (*media_type, json!({"schema": self.0}))).collect()
    }
}

/// `index` is 0 for an object and 1 for a list.
fn custom(route: &Route, schemas: &Schemas, index: usize) -> Option<Content> {
    let names = route.custom.as_ref().filter(|_| route.schema.is_none())?;
    Some(Content(schemas.link(&names[index]), ENCODINGS[..2].into()))
}

fn body(route: &Route, schemas: &mut Schemas) -> Option<Content> {
    Some(match route.action {
        "post" | "put" => {
            custom(route, schemas, 0).unwrap_or_else(|| Content(schemas.refer_to(route.schema), ENCODINGS.into()))
        }
        "delete" | "deletecollection" => {
            Content(schemas.refer_to(Type::named("meta.v1.DeleteOptions")), ENCODINGS.into())
        }
        "patch" => {
            let formats = PatchKind::ALL.into_iter().filter(|it| route.schema.is_some() || *it != PatchKind::Strategic);
            Content(
                schemas.refer_to_leaf(PATCH),
                formats.map(PatchKind::media_type).chain([APPLY_MEDIA_TYPE]).collect(),
            )
        }
        _ => return None,
    })
}

fn answer(route: &Route, schemas: &mut Schemas) -> Content {
    let of = match route.action {
        "connect" => return Content(json!({"type": "string"}), vec!["*/*"]),
        _ if route.path.ends_with("}/log") => return Content(json!({"type": "string"}), vec!["text/plain"]),
        "list" => route.schema.and_then(Type::list),
        "watch" | "watchlist" => Type::named("meta.v1.WatchEvent"),
        "delete" if route.returns_deleted => route.schema,
        "delete" | "deletecollection" => Type::named("meta.v1.Status"),
        _ => route.schema,
    };
    let own = custom(route, schemas, usize::from(route.action == "list")).filter(|_| of.is_none());
    own.unwrap_or_else(|| Content(schemas.refer_to(of), ENCODINGS.into()))
}

pub fn operation(route: &Route, schemas: &mut Schemas) -> Value {
    let mut operation = json!({"operationId": route.id, "tags": [route.tag], "description": route.summary});
    operation.put("x-kubernetes-action", (!route.action.is_empty()).then_some(route.action).into());
    operation.put("x-kubernetes-group-version-kind", route.identity.clone());
    query(route, schemas.dialect).into_iter().for_each(|parameter| operation.push("parameters", parameter));
    let required = route.method != "delete";
    match (body(route, schemas), schemas.dialect) {
        (None, _) => {}
        (Some(Content(schema, media_types)), Dialect::V2) => {
            operation.put("consumes", media_types.into());
            operation.push("parameters", json!({"name": "body", "in": "body", "required": required, "schema": schema}));
        }
        (Some(body), Dialect::V3) => {
            operation.put("requestBody", json!({"content": body.by_media_type(), "required": required}))
        }
    }
    let answer = answer(route, schemas);
    let success = |description: &str| match schemas.dialect {
        Dialect::V2 => json!({"description": description, "schema": answer.0}),
        Dialect::V3 => json!({"description": description, "content": answer.by_media_type()}),
    };
    operation["responses"] = json!({"200": success("OK"), "401": {"description": "Unauthorized"}});
    match route.action {
        "post" | "put" | "patch" => operation["responses"].put("201", success("Created")),
        "delete" => operation["responses"].put("202", success("Accepted")),
        _ => {}
    }
    operation.put("produces", (schemas.dialect == Dialect::V2).then_some(answer.1).into());
    operation
}
