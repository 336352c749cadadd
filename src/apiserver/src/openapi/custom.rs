//! The definitions of a custom resource and of its list.

use coracle_api::Resource;
use coracle_api::json::Json;
use coracle_api::schema::Type;
use coracle_custom::{Version, publish};
use coracle_descriptions::Descriptions;
use serde_json::{Value, json};

use super::Dialect;
use super::paths::identity;
use super::schemas::Schemas;

/// Such as `com.example.v1.Widget`.
pub fn name(resource: &Resource, kind: &str) -> String {
    resource.group.rsplit('.').chain([resource.version.as_str(), kind]).collect::<Vec<_>>().join(".")
}

pub fn definitions(version: &Version, schemas: &mut Schemas, texts: &Descriptions) -> [(String, Value); 2] {
    let (resource, is_v2) = (&version.resource, schemas.dialect == Dialect::V2);
    let mut headers = |metadata: &str| {
        let reference = schemas.refer_to(Type::named(metadata));
        let metadata = if is_v2 { reference } else { json!({"allOf": [reference]}) };
        let mut all = json!({"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": metadata});
        for field in ["apiVersion", "kind", "metadata"] {
            all[field].put("description", texts.of_field("io.k8s.api.core.v1.Pod", field).into());
        }
        all
    };
    let object = publish::schema(version, &headers("meta.v1.ObjectMeta"), is_v2);
    let mut list = json!({"type": "object", "required": ["items"], "properties": headers("meta.v1.ListMeta")});
    list.put("description", format!("A list of {} objects.", resource.kind).into());
    list["properties"].put("items", json!({"type": "array", "items": schemas.link(&name(resource, &resource.kind))}));
    [(&resource.kind, object), (&resource.list_kind, list)].map(|(kind, mut schema)| {
        schema.put("x-kubernetes-group-version-kind", json!([identity(&resource.api_version, kind)]));
        (name(resource, kind), schema)
    })
}
