//! The part of OpenAPI v2 that an aggregated server gives.

use std::collections::BTreeMap;

use bytes::Bytes;
use coracle_api::json::{self, Json};
use coracle_api::names;
use serde_json::Value;

/// Kept encoded, which takes a fraction of the memory.
#[derive(Default)]
pub struct Foreign {
    pub fingerprint: String,
    encoded: Bytes,
}

impl Foreign {
    /// Takes the paths of one group version from `document`, and the definitions that they need. Clients refuse a
    /// whole document for one reference that leads nowhere, so that is an error.
    pub fn new(api_version: &str, document: &Value) -> Result<Self, String> {
        let root = format!("/apis/{api_version}/");
        let (mut paths, mut room) = (BTreeMap::new(), MAX_SHARED_BYTES);
        for (path, item) in document["paths"].entries().filter(|(path, _)| path.starts_with(&root)) {
            paths.insert(path.as_str(), with_parameters(item, &document["parameters"], &mut room)?);
        }
        let (mut definitions, mut wanted) = (BTreeMap::new(), Vec::new());
        paths.values().for_each(|item| references(item, &mut wanted));
        while let Some(reference) = wanted.pop() {
            let name = reference.strip_prefix("#/definitions/").unwrap_or_default();
            let found = document["definitions"].get(name).ok_or_else(|| format!("{reference:?} leads nowhere"))?;
            if definitions.insert(name, found).is_none() {
                references(found, &mut wanted);
            }
        }
        let encoded = json::to_bytes(&serde_json::json!([paths, definitions]));
        Ok(Self { fingerprint: names::short_hash(&encoded), encoded: encoded.into() })
    }

    /// Its paths, and its definitions.
    pub(super) fn sections(&self) -> [Value; 2] {
        serde_json::from_slice(&self.encoded).unwrap_or_default()
    }
}

/// Of the shared parameters that are written out in one document.
const MAX_SHARED_BYTES: usize = 16 << 20;

/// A path item with its references to shared parameters written out, since our document has no such section.
fn with_parameters(item: &Value, shared: &Value, room: &mut usize) -> Result<Value, String> {
    let mut item = item.clone();
    let mut write_out = |holder: &mut Value| {
        for parameter in holder.get_mut("parameters").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(found) =
                parameter["$ref"].text().strip_prefix("#/parameters/").and_then(|name| shared.get(name))
            {
                *room = room.checked_sub(found.to_string().len()).ok_or("its parameters are too large")?;
                *parameter = found.clone();
            }
        }
        Ok::<_, String>(())
    };
    write_out(&mut item)?;
    item.as_object_mut().into_iter().flat_map(|methods| methods.values_mut()).try_for_each(write_out)?;
    Ok(item)
}

fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value["$ref"].as_str());
    value.entries().map(|(_, part)| part).chain(value.items()).for_each(|part| references(part, found));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_its_own_paths_are_taken_and_all_that_they_need() {
        let link = |name| json!({"$ref": format!("#/definitions/{name}")});
        let item = json!({"parameters": [{"$ref": "#/parameters/pretty"}], "get": {"responses": {"200": {"schema": link("List")}}}});
        let mut document = json!({
            "paths": {"/apis/far/v1/things": item, "/api/v1/pods": {"get": link("Pod")}},
            "parameters": {"pretty": {"name": "pretty"}},
            "definitions": {"List": {"items": link("Thing")}, "Thing": {"items": link("Thing")}, "Pod": {}},
        });
        let [paths, definitions] = Foreign::new("far/v1", &document).unwrap().sections();
        assert_eq!(paths["/apis/far/v1/things"]["parameters"], json!([{"name": "pretty"}]));
        assert_eq!(
            Vec::from_iter(paths.entries().chain(definitions.entries()).map(|(name, _)| name)),
            ["/apis/far/v1/things", "List", "Thing"]
        );
        document["definitions"].remove("Thing");
        assert!(Foreign::new("far/v1", &document).is_err_and(|why| why.contains("Thing")));
    }
}
