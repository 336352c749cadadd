//! How many requests of each sort there were, and how long they took.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::http::{Method, StatusCode};
use coracle_api::Resource;
use prometheus_client::encoding::{EncodeLabelSet, LabelSetEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::{Query, Route};
use crate::Api;

const SECONDS: [f64; 13] = [0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.6, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0];
static REQUESTS: LazyLock<Family<Labels, Counter>> = LazyLock::new(Family::default);
static DURATIONS: LazyLock<Family<Labels, Histogram>> =
    LazyLock::new(|| Family::new_with_constructor(|| Histogram::new(SECONDS)));

/// Every request makes one and looks it up twice, so it copies and hashes little text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Labels {
    code: Option<StatusCode>,
    is_dry_run: bool,
    resource: ByName,
    scope: &'static str,
    subresource: String,
    verb: &'static str,
}

#[derive(Clone, Debug)]
struct ByName(Arc<Resource>);

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.0.plural == other.0.plural && self.0.api_version == other.0.api_version
    }
}

impl Eq for ByName {}

impl std::hash::Hash for ByName {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.0.plural.hash(hasher);
    }
}

impl EncodeLabelSet for Labels {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        let Resource { group, plural, version, .. } = &*self.resource.0;
        let code = self.code.as_ref().map(|code| ("code", code.as_str()));
        let others = [
            ("component", "apiserver"),
            ("dry_run", if self.is_dry_run { "All" } else { "" }),
            ("group", group),
            ("resource", plural),
            ("scope", self.scope),
            ("subresource", &self.subresource),
            ("verb", self.verb),
            ("version", version),
        ];
        Vec::from_iter(code.into_iter().chain(others)).encode(encoder)
    }
}

/// Only what is served has labels, so that requests cannot make up new series without end.
pub(super) fn labels(api: &Api, method: &Method, route: &Route, query: &Query) -> Option<Labels> {
    let attributes = &route.attributes;
    let resource = api.registry.find(&route.api_version, &attributes.resource).ok()?.resource.clone();
    let verb = match attributes.verb.as_str() {
        "list" => "LIST",
        "watch" => "WATCH",
        _ => ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"].into_iter().find(|known| method == *known)?,
    };
    let scope = if !attributes.name.is_empty() || verb == "POST" {
        "resource"
    } else if attributes.namespace.is_empty() {
        "cluster"
    } else {
        "namespace"
    };
    let subresource = match attributes.subresource.as_str() {
        "" => String::new(),
        name => resource.subresource(name)?.name.clone(),
    };
    Some(Labels { code: None, is_dry_run: query.has("dryRun"), resource: ByName(resource), scope, subresource, verb })
}

/// `taken` ends when the answer begins.
pub(super) fn observe(labels: Labels, code: StatusCode, taken: Duration) {
    DURATIONS.get_or_create(&labels).observe(taken.as_secs_f64());
    REQUESTS.get_or_create(&Labels { code: Some(code), ..labels }).inc();
}

pub(super) fn register(registry: &mut Registry) {
    registry.register("apiserver_request", "Requests, by what they asked for and their status code", REQUESTS.clone());
    registry.register("apiserver_request_duration_seconds", "The time until an answer began", DURATIONS.clone());
}
