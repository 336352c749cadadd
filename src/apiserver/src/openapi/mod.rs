//! OpenAPI v2 and v3, made from the schema table when they are asked for. Each path and definition is encoded as soon
//! as it is made, and nothing is kept: clients cache the documents by their fingerprints.

mod custom;
mod foreign;
mod gnostic;
mod operations;
mod paths;
mod schemas;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{json, names};
pub use foreign::Foreign;
use serde_json::{Value, json};

use crate::Api;
use crate::discovery::root_of;
use crate::registry::Kind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    V2,
    V3,
}

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Paths,
    Definitions,
}

/// The kinds that this server stores, with those of a group version together.
pub fn described(api: &Api) -> Vec<Arc<Kind>> {
    let mut kinds = api.registry.all();
    kinds.retain(|kind| api.remote_of(&kind.resource).is_none());
    kinds.sort_by(|one, other| one.resource.api_version.cmp(&other.resource.api_version));
    kinds
}

/// What the aggregated servers that are available add to OpenAPI v2.
pub async fn foreign(api: &Api) -> Vec<Arc<Foreign>> {
    let services = api.api_services();
    let available = services.iter().filter(|service| service.available().is_ok());
    futures::future::join_all(available.map(|service| service.description(api))).await
}

/// Changes whenever the document about `resources` does: the rest of what goes into it is part of the release.
pub fn fingerprint(resources: &[Arc<Kind>]) -> String {
    let facts: Vec<_> = resources
        .iter()
        .map(|kind| (&kind.resource, kind.custom.as_ref().map(|(it, _)| (&it.meta().uid, it.meta().generation))))
        .collect();
    names::short_hash(format!("{} {facts:?}", coracle_api::full_version()).as_bytes()).to_uppercase()
}

/// Where the v3 document of one group version is, for as long as it stays the same.
pub fn lasting_url(root: &str, fingerprint: &str) -> String {
    format!("/openapi/v3/{root}?hash={fingerprint}")
}

/// `/openapi/v3`
pub fn index(api: &Api) -> Value {
    let (resources, services) = (described(api), api.api_services());
    let entry = |members: &[Arc<Kind>]| {
        let root = root_of(&members[0].resource);
        let url = lasting_url(&root, &fingerprint(members));
        (root, json!({"serverRelativeURL": url}))
    };
    let remote = services
        .iter()
        .filter(|service| service.available().is_ok())
        .map(|service| format!("apis/{}", service.api_version));
    let remote = remote.map(|root| (root.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{root}")})));
    let own = resources.chunk_by(|one, next| one.resource.api_version == next.resource.api_version).map(entry);
    json!({"paths": own.chain(remote).collect::<Value>()})
}

/// Of two definitions with one name the first stays, so no other server can alter ours.
fn describe(
    resources: &[Arc<Kind>],
    foreign: &[Arc<Foreign>],
    dialect: Dialect,
    mut emit: impl FnMut(Section, &str, &Value),
) {
    let mut defined = HashSet::new();
    let mut emit = |section, name: &str, value: &Value| {
        if section == Section::Paths || defined.insert(name.to_owned()) {
            emit(section, name, value);
        }
    };
    describe_own(resources, dialect, &mut emit);
    for part in foreign {
        for (section, members) in [Section::Paths, Section::Definitions].into_iter().zip(part.sections()) {
            members.entries().for_each(|(name, value)| emit(section, name, value));
        }
    }
}

fn describe_own(resources: &[Arc<Kind>], dialect: Dialect, mut emit: impl FnMut(Section, &str, &Value)) {
    let mut schemas = schemas::Schemas::new(dialect);
    let mut write = |routes: Vec<paths::Route>| {
        let mut items = BTreeMap::<_, Value>::new();
        for route in &routes {
            let item = items.entry(&route.path).or_insert_with(|| operations::path_item(&route.path, dialect));
            item[route.method] = operations::operation(route, &mut schemas);
        }
        items.iter().for_each(|(path, item)| emit(Section::Paths, path, item));
    };
    for members in resources.chunk_by(|one, next| one.resource.api_version == next.resource.api_version) {
        write(vec![paths::resource_list(&members[0].resource)]);
        members.iter().for_each(|kind| write(paths::routes(kind)));
    }
    let texts = coracle_descriptions::Descriptions::unpack();
    for version in resources.iter().filter_map(|kind| kind.version()) {
        custom::definitions(version, &mut schemas, &texts)
            .iter()
            .for_each(|(name, schema)| emit(Section::Definitions, name, schema));
    }
    schemas.define_all(&texts, |name, schema| emit(Section::Definitions, name, schema));
}

fn info() -> Value {
    json!({"title": "Kubernetes", "version": coracle_api::full_version()})
}

pub fn as_json(resources: &[Arc<Kind>], foreign: &[Arc<Foreign>], dialect: Dialect) -> Vec<u8> {
    let mut sections = [Vec::new(), Vec::new()];
    describe(resources, foreign, dialect, |section, name, value| {
        let out = &mut sections[section as usize];
        out.extend((!out.is_empty()).then_some(b','));
        out.extend(format!("{}:", json!(name)).bytes().chain(json::to_bytes(value)));
    });
    let (version, open, close) = match dialect {
        Dialect::V2 => (r#""swagger":"2.0""#, r#"},"definitions":{"#, "}}"),
        Dialect::V3 => (r#""openapi":"3.0.0""#, r#"},"components":{"schemas":{"#, "}}}"),
    };
    let head = format!(r#"{{{version},"info":{},"paths":{{"#, info());
    [head.as_bytes(), &sections[0], open.as_bytes(), &sections[1], close.as_bytes()].concat()
}

/// OpenAPI v2, as helm and older clients ask for it.
pub fn as_protobuf(resources: &[Arc<Kind>], foreign: &[Arc<Foreign>]) -> Vec<u8> {
    let mut document = gnostic::Document::default();
    describe(resources, foreign, Dialect::V2, |section, name, value| match section {
        Section::Paths => document.add_path(name, value),
        Section::Definitions => document.add_definition(name, value),
    });
    document.finish(&info())
}
