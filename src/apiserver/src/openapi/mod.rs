//! OpenAPI v2 and v3, made from the schema table when they are asked for. Each path and definition is encoded as soon
//! as it is made, and nothing is kept: clients cache the documents by their fingerprints.

mod gnostic;
mod operations;
mod paths;
mod schemas;

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{Resource, json, names};
use serde_json::{Value, json};

use crate::discovery::root_of;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    V2,
    V3,
}

#[derive(Clone, Copy)]
enum Section {
    Paths,
    Definitions,
}

/// Changes whenever the document about `resources` does: the rest of what goes into it is part of the release.
pub fn fingerprint(resources: &[Arc<Resource>]) -> String {
    names::short_hash(format!("{} {resources:?}", coracle_api::full_version()).as_bytes()).to_uppercase()
}

/// Where the v3 document of one group version is, for as long as it stays the same.
pub fn lasting_url(root: &str, fingerprint: &str) -> String {
    format!("/openapi/v3/{root}?hash={fingerprint}")
}

/// `/openapi/v3`
pub fn index(resources: &[Arc<Resource>]) -> Value {
    let entry = |members: &[Arc<Resource>]| {
        let root = root_of(&members[0]);
        let url = lasting_url(&root, &fingerprint(members));
        (root, json!({"serverRelativeURL": url}))
    };
    json!({"paths": resources.chunk_by(|one, next| one.api_version == next.api_version).map(entry).collect::<Value>()})
}

fn describe(resources: &[Arc<Resource>], dialect: Dialect, mut emit: impl FnMut(Section, &str, &Value)) {
    let mut schemas = schemas::Schemas::new(dialect);
    let mut write = |routes: Vec<paths::Route>| {
        let mut items = BTreeMap::<_, Value>::new();
        for route in &routes {
            let item = items.entry(&route.path).or_insert_with(|| operations::path_item(&route.path, dialect));
            item[route.method] = operations::operation(route, &mut schemas);
        }
        items.iter().for_each(|(path, item)| emit(Section::Paths, path, item));
    };
    for members in resources.chunk_by(|one, next| one.api_version == next.api_version) {
        write(vec![paths::resource_list(&members[0])]);
        members.iter().for_each(|resource| write(paths::routes(resource)));
    }
    schemas.define_all(|name, schema| emit(Section::Definitions, name, schema));
}

fn info() -> Value {
    json!({"title": "Kubernetes", "version": coracle_api::full_version()})
}

pub fn as_json(resources: &[Arc<Resource>], dialect: Dialect) -> Vec<u8> {
    let mut sections = [Vec::new(), Vec::new()];
    describe(resources, dialect, |section, name, value| {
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
pub fn as_protobuf(resources: &[Arc<Resource>]) -> Vec<u8> {
    let mut document = gnostic::Document::default();
    describe(resources, Dialect::V2, |section, name, value| match section {
        Section::Paths => document.add_path(name, value),
        Section::Definitions => document.add_definition(name, value),
    });
    document.finish(&info())
}
