use std::collections::BTreeSet;

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use crate::columns::{self, Column};
use crate::core::network::{self, not_an_address};
use crate::rules::{self, grammar};
use crate::{Field, Hooks};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    validate,
    parts: &[rules::status(validate_status)],
    columns: &[
        columns::NAME,
        Column::text("Class", |ingress, _| columns::or_none(ingress["spec"]["ingressClassName"].text())),
        Column::text("Hosts", |ingress, _| hosts(ingress["spec"]["rules"].items())),
        Column::text("Address", |ingress, _| {
            let points = ingress["status"]["loadBalancer"]["ingress"].items().iter();
            let names = points.filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str()));
            columns::join(names.collect::<BTreeSet<_>>()).into()
        }),
        Column::text("Ports", |ingress, _| if ingress["spec"]["tls"].is_null() { "80" } else { "80, 443" }.into()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

fn hosts(rules: &[Value]) -> Value {
    let mut unseen = rules.iter();
    let shown = columns::join(unseen.by_ref().filter_map(|rule| rule["host"].as_str()).take(3));
    if unseen.len() > 0 { format!("{shown} + {} more...", rules.len() - 3).into() } else { columns::or(shown, "*") }
}

fn validate(ingress: &Field) {
    let (spec, class) = (ingress.at("spec"), ingress.at("spec.ingressClassName"));
    if spec["rules"].is_null() && spec["defaultBackend"].is_null() {
        spec.invalid("either `defaultBackend` or `rules` must be specified");
    }
    rules::when_given(&spec, "defaultBackend", validate_backend);
    for rule in spec.at("rules").each() {
        rule.at("host").check_optional(|host| not_an_address(host).or_else(|| grammar::wildcard_host(host)));
        rules::when_given(&rule, "http", |http| {
            http.at("paths").need().iter().flat_map(|paths| paths.each()).for_each(|path| validate_path(&path));
        });
    }
    for tls in spec.at("tls").each() {
        tls.at("hosts").each().for_each(|host| host.check(grammar::wildcard_host));
        tls.at("secretName").check_optional(names::dns_subdomain);
    }
    if !class.is_null() {
        class.check(names::dns_subdomain);
    }
    let annotation = ingress.at("metadata.annotations").key(CLASS_ANNOTATION);
    if ingress.old.is_none() && !annotation.is_null() {
        if class.is_null() {
            annotation.warn("deprecated; use 'spec.ingressClassName' instead");
        } else if *class != *annotation {
            let annotation = annotation.reported_as(format!("annotations.{CLASS_ANNOTATION}"));
            annotation.invalid("must match `ingressClassName` when both are specified");
        }
    }
}

fn absolute(path: &str) -> Problem {
    (!path.starts_with('/')).then(|| "must be an absolute path".into())
}

/// Controllers and backends must not be able to disagree about what a path means.
fn unambiguous(path: &str) -> Problem {
    let inner = ["//", "/./", "/../", "%2f", "%2F"].into_iter().find(|part| path.contains(part));
    let last = ["/..", "/."].into_iter().find(|part| path.ends_with(part));
    absolute(path).or(inner.or(last).map(|part| format!("must not contain '{part}'")))
}

fn validate_path(entry: &Field) {
    let kind = entry.at("pathType");
    match kind.as_str() {
        None => return kind.required("pathType must be specified"),
        Some("Exact" | "Prefix") => entry.at("path").check(unambiguous),
        Some("ImplementationSpecific") => entry.at("path").check_optional(absolute),
        Some(_) => kind.unsupported(&["Exact", "ImplementationSpecific", "Prefix"]),
    }
    validate_backend(&entry.at("backend"));
}

fn validate_backend(backend: &Field) {
    match (backend.given("service"), backend.given("resource")) {
        (None, Some(resource)) => validate_reference(&resource),
        (Some(service), None) => {
            service.at("name").check_needed(names::dns_1035_label);
            match (service.given("port.name"), service.given("port.number")) {
                (Some(name), None) => name.check(names::port_name),
                (None, Some(number)) => number.in_range(1..=65535),
                (None, None) => backend.required("port name or number is required"),
                (Some(_), Some(_)) => backend.invalid("cannot set both port name & port number"),
            }
        }
        _ => backend.invalid("must have exactly one of service and resource"),
    }
}

pub fn validate_reference(reference: &Field) {
    reference.at("apiGroup").check_given(names::dns_subdomain);
    reference.at("kind").check_needed(names::path_segment);
    reference.at("name").check_needed(names::path_segment);
}

fn validate_status(ingress: &Field) {
    for point in ingress.at("status.loadBalancer.ingress").each() {
        point.given("ip").as_ref().map(network::ip);
        point.at("hostname").check_optional(|host| not_an_address(host).or_else(|| names::dns_subdomain(host)));
    }
}
