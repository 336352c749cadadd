//! Environment variables, and the references to a pod's own fields that volumes share with them.

use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names;

use crate::Field;
use crate::metadata::check_text;

pub const VOLUME_FIELDS: &[&str] =
    &["metadata.annotations", "metadata.labels", "metadata.name", "metadata.namespace", "metadata.uid"];
const VARIABLE_FIELDS: &[&str] = &[
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
/// Known, though nothing may refer to them.
const OTHER_FIELDS: &[&str] = &["spec.restartPolicy", "spec.schedulerName", "status.phase"];
const RESOURCES: &[&str] = &[
    "limits.cpu",
    "limits.ephemeral-storage",
    "limits.memory",
    "requests.cpu",
    "requests.ephemeral-storage",
    "requests.memory",
];
const BYTE_DIVISORS: &[&str] = &["1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"];

pub fn validate(container: &Field) {
    let mut defined = HashSet::new();
    for variable in container.at("env").each() {
        let (name, value) = (variable.at("name"), variable["value"].text());
        name.check_needed(names::env_name);
        variable.given("valueFrom").inspect(|source| value_from(source, value));
        let reference = || format!("$({})", name.text());
        if !defined.insert(name.text()) && (value == reference() || !value.contains(&reference())) {
            variable
                .warn(format!("hides previous definition of {}, which may be dropped when using apply", name.value));
        }
    }
    let list = container.at("envFrom");
    for entry in list.each() {
        entry.at("prefix").check_optional(names::env_name);
        let sources: Vec<_> = ["configMapRef", "secretRef"].iter().filter_map(|name| entry.given(name)).collect();
        for source in &sources {
            source.at("name").check_needed(|name| names::dns_subdomain(&names::as_prefix(name)));
        }
        if sources.len() != 1 {
            list.invalid("must specify exactly one of: `configMapRef` or `secretRef`");
        }
    }
}

fn value_from(source: &Field, value: &str) {
    source.given("fieldRef").inspect(|reference| field_reference(reference, VARIABLE_FIELDS));
    source.given("resourceFieldRef").inspect(|reference| resource_reference(reference, false));
    for reference in ["configMapKeyRef", "secretKeyRef"].iter().filter_map(|name| source.given(name)) {
        reference.at("name").check(names::dns_subdomain);
        reference.at("key").check_needed(names::config_key);
    }
    if source.entries().count() != 1 {
        source.invalid(
            "must specify exactly one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`",
        );
    } else if !value.is_empty() {
        source.invalid("may not be specified when `value` is not empty");
    }
}

pub fn field_reference(reference: &Field, supported: &[&str]) {
    let field = reference.at("fieldPath");
    let Some(path) = field.need().map(Field::text) else { return };
    let path = if path == "spec.host" { "spec.nodeName" } else { path };
    match path.strip_suffix("']").and_then(|rest| rest.split_once("['")) {
        _ if reference["apiVersion"] != "v1" => field.invalid("error converting fieldPath: the apiVersion must be v1"),
        Some(("metadata.labels", key)) => check_text(reference, key, names::qualified_name),
        Some(("metadata.annotations", key)) => check_text(reference, &key.to_lowercase(), names::qualified_name),
        _ if supported.contains(&path) => {}
        _ if [VOLUME_FIELDS, VARIABLE_FIELDS, OTHER_FIELDS].concat().contains(&path) => field.unsupported(supported),
        _ => field.invalid(format!("error converting fieldPath: field label not supported: {path}")),
    }
}

/// A volume belongs to no container, so there the reference must name one.
pub fn resource_reference(reference: &Field, in_volume: bool) {
    let (resource, divisor) = (reference.at("resource"), reference.at("divisor"));
    let name = resource.text();
    let is_known =
        RESOURCES.contains(&name) || name.starts_with("limits.hugepages-") || name.starts_with("requests.hugepages-");
    if (!in_volume || reference.at("containerName").need().is_some()) && resource.need().is_some() && !is_known {
        resource.unsupported(RESOURCES);
    }
    let divisors = if name.ends_with(".cpu") { &["1m", "1"] } else { BYTE_DIVISORS };
    if is_known && !divisor.amount().is_zero() && !divisors.contains(&divisor.text()) {
        divisor.invalid(format!("only the divisors {} are supported with {name}", divisors.join(", ")));
    }
}
