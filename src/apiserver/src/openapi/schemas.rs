use coracle_api::json::Json;
use coracle_api::schema::{Field, Shape, Type};
use serde_json::{Map, Value, json};

/// The definitions that a document refers to, by name.
#[derive(Default)]
pub struct Schemas(pub Map<String, Value>);

fn definition_name(of: &Type) -> String {
    let prefix = match of.name.split('.').next() {
        Some("meta") => "apimachinery.pkg.apis",
        Some("apiextensions") => "apiextensions-apiserver.pkg.apis",
        Some("apiregistration") => "kube-aggregator.pkg.apis",
        _ => "api",
    };
    format!("io.k8s.{prefix}.{}", of.name)
}

impl Schemas {
    /// Returns a reference to the kind.
    pub fn add_kind(&mut self, of: &Type, identity: &Value) -> Value {
        let reference = self.add(of);
        self.0[&definition_name(of)].push("x-kubernetes-group-version-kind", identity.clone());
        reference
    }

    fn add(&mut self, of: &Type) -> Value {
        let name = definition_name(of);
        if !self.0.contains_key(&name) {
            // Types may refer to themselves.
            self.0.insert(name.clone(), Value::Null);
            let mut schema = json!({"type": "object"});
            for header in ["apiVersion", "kind"].into_iter().filter(|_| of.top_level) {
                schema["properties"].put(header, json!({"type": "string"}));
            }
            for field in &of.fields {
                schema["properties"].put(field.name, self.property(field));
                if field.required {
                    schema.push("required", field.name);
                }
            }
            self.0[&name] = schema;
        }
        json!({"$ref": format!("#/components/schemas/{name}")})
    }

    fn property(&mut self, field: &Field) -> Value {
        let mut schema = self.shape(&field.shape);
        for (name, value) in
            [("x-kubernetes-patch-strategy", field.patch_strategy), ("x-kubernetes-patch-merge-key", field.merge_key)]
        {
            schema.put(name, (!value.is_empty()).then_some(value).into());
        }
        schema
    }

    fn shape(&mut self, shape: &Shape) -> Value {
        match shape {
            Shape::String => json!({"type": "string"}),
            Shape::Bool => json!({"type": "boolean"}),
            Shape::Int32 => json!({"type": "integer", "format": "int32"}),
            Shape::Int64 => json!({"type": "integer", "format": "int64"}),
            Shape::Double => json!({"type": "number", "format": "double"}),
            Shape::Bytes => json!({"type": "string", "format": "byte"}),
            Shape::Time | Shape::MicroTime => json!({"type": "string", "format": "date-time"}),
            Shape::Quantity => json!({"oneOf": [{"type": "string"}, {"type": "number"}]}),
            Shape::IntOrString => {
                json!({"format": "int-or-string", "oneOf": [{"type": "integer"}, {"type": "string"}]})
            }
            Shape::Raw | Shape::SchemaOr(_) => json!({}),
            Shape::Strings => json!({"type": "array", "items": {"type": "string"}}),
            Shape::List(inner) => json!({"type": "array", "items": self.shape(inner)}),
            Shape::Map(inner) => json!({"type": "object", "additionalProperties": self.shape(inner)}),
            Shape::Struct(id) => json!({"allOf": [self.add(id.get())]}),
        }
    }
}
