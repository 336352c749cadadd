//! The kinds HelmChart and HelmChartConfig, with the fields that k3s gives them.

use coracle_api::json::Json;
use serde_json::{Value, json};

pub const GROUP: &str = "helm.cattle.io";
/// These configure the Job that k3s runs helm in. Here there is none.
const REFUSED: [(&str, &str); 3] =
    [("jobImage", "string"), ("podSecurityContext", "object"), ("securityContext", "object")];

fn object(fields: &[(&str, Value)]) -> Value {
    let each = fields.iter().flat_map(|(names, schema)| names.split(' ').map(move |name| (name, schema.clone())));
    json!({"type": "object", "properties": each.collect::<Value>()})
}

fn definition(kind: &str, spec: Value, columns: &[(&str, &str)]) -> Value {
    let (plural, text) = (kind.to_lowercase() + "s", json!({"type": "string"}));
    let condition = object(&[("type status reason message lastTransitionTime", text.clone())]);
    let status = object(&[("conditions", json!({"type": "array", "items": condition})), ("inputs namespace", text)]);
    let column = |(name, path): &(&str, &str)| json!({"name": name, "type": "string", "jsonPath": path});
    let version = json!({
        "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": object(&[("spec", spec), ("status", status)])},
        "additionalPrinterColumns": columns.iter().map(column).collect::<Value>(),
    });
    json!({
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

pub fn all() -> [Value; 2] {
    let (text, flag) = (json!({"type": "string"}), json!({"type": "boolean"}));
    let secret = object(&[
        ("name", text.clone()),
        ("keys", json!({"type": "array", "items": text})),
        ("ignoreUpdates", flag.clone()),
    ]);
    let shared = [
        ("valuesContent", text.clone()),
        ("valuesSecrets", json!({"type": "array", "items": secret})),
        ("failurePolicy", json!({"type": "string", "enum": ["abort", "reinstall"]})),
    ];
    let own = [
        ("chart chartContent repo repoCA targetNamespace timeout version", text.clone()),
        ("authPassCredentials bootstrap createNamespace insecureSkipTLSVerify plainHTTP takeOwnership", flag),
        ("authSecret dockerRegistrySecret repoCAConfigMap", object(&[("name", text)])),
        ("backOffLimit", json!({"type": "integer", "minimum": 0})),
        ("helmVersion", json!({"type": "string", "enum": ["v3"]})),
        ("set", json!({"type": "object", "additionalProperties": {"x-kubernetes-int-or-string": true}})),
    ];
    let mut chart = object(&[&shared[..], &own].concat());
    for (name, sort) in REFUSED {
        let rule = json!({"rule": "false", "message": "is not supported: helm runs on the server, not in a Job; remove the field"});
        chart["properties"].put(name, json!({"type": sort, "x-kubernetes-validations": [rule]}));
    }
    let columns = [("Chart", ".spec.chart"), ("Version", ".spec.version"), ("State", ".status.conditions[0].reason")];
    [definition("HelmChart", chart, &columns), definition("HelmChartConfig", object(&shared), &[])]
}
