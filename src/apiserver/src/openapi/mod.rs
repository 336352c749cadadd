//! OpenAPI v3, made from the schema table when it is asked for. kubectl needs it to validate and to compute patches.

mod schemas;

use coracle_api::json::Json;
use coracle_api::{Resource, Status};
use serde_json::{Value, json};

use crate::Api;

fn root_of(resource: &Resource) -> String {
    format!("{}/{}", if resource.group.is_empty() { "api" } else { "apis" }, resource.api_version)
}

/// `/openapi/v3`
pub fn index(api: &Api) -> Value {
    let entry = |root: String| (root.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{root}")}));
    json!({"paths": api.registry.all().iter().map(|kind| entry(root_of(&kind.resource))).collect::<Value>()})
}

/// `/openapi/v3/ROOT`
pub fn document(api: &Api, root: &str) -> Result<Value, Status> {
    let (mut paths, mut schemas) = (Value::Null, schemas::Schemas::default());
    for kind in api.registry.all().iter().filter(|kind| root_of(&kind.resource) == root) {
        let resource = &kind.resource;
        let identity = json!({"group": resource.group, "version": resource.version, "kind": resource.kind});
        let content = resource.schema.map(|of| json!({"schema": schemas.add_kind(of, &identity)}));
        let collection =
            format!("/{root}/{}{}", if resource.namespaced { "namespaces/{namespace}/" } else { "" }, resource.plural);
        for (verb, method, suffix) in [
            ("create", "post", ""),
            ("get", "get", "/{name}"),
            ("update", "put", "/{name}"),
            ("patch", "patch", "/{name}"),
        ] {
            if !resource.allows(verb) {
                continue;
            }
            let mut operation = json!({
                "x-kubernetes-action": method, "x-kubernetes-group-version-kind": identity,
                "responses": {"200": {"description": "OK", "content": {"application/json": content}}},
            });
            for name in ["dryRun", "fieldManager", "fieldValidation"].into_iter().filter(|_| verb != "get") {
                operation.push("parameters", json!({"name": name, "in": "query", "schema": {"type": "string"}}));
            }
            if verb == "patch" {
                let formats = coracle_api::patch::PatchKind::ALL
                    .map(|format| (format.media_type(), json!({"schema": {"type": "object"}})));
                operation.put("requestBody", json!({"content": Value::from_iter(formats)}));
            }
            paths[format!("{collection}{suffix}")].put(method, operation);
        }
    }
    if paths.is_null() {
        return Err(Status::no_such_path());
    }
    let info = json!({"title": "Kubernetes", "version": coracle_api::full_version()});
    Ok(json!({"openapi": "3.0.0", "info": info, "paths": paths, "components": {"schemas": schemas.0}}))
}
