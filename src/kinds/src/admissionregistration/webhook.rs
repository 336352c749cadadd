use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use super::{expressions, matching};
use crate::columns::{self, Column};
use crate::rules::{self, grammar};
use crate::{Field, Hooks};

pub const HOOKS: Hooks = Hooks {
    validate: |configuration| {
        let hooks = configuration.at("webhooks");
        Field::all_distinct(rules::each_at(&hooks, "name").filter(|name| !name.is_empty()));
        hooks.each().for_each(|hook| validate(&hook));
    },
    columns: &[columns::NAME, Column::integer("Webhooks", |it, _| it["webhooks"].items().len().into()), columns::AGE],
    ..super::COMMON
};

pub fn defaults(hook: &mut Value) {
    matching::defaults(hook);
    hook.or_set("failurePolicy", "Fail");
    hook.or_set("timeoutSeconds", 10);
}

fn validate(hook: &Field) {
    hook.at("name").check_needed(|name| {
        let is_short = name.split('.').count() < 3;
        names::dns_subdomain(name).or(is_short.then(|| "should be a domain with at least three segments".into()))
    });
    matching::validate_selectors(hook);
    hook.at("rules").each().for_each(|rule| matching::validate_rule(&rule));
    hook.at("failurePolicy").one_of(super::FAILURE_POLICIES);
    match hook.given("sideEffects") {
        Some(effects) => effects.one_of(&["None", "NoneOnDryRun"]),
        None => hook.at("sideEffects").required("must specify one of None, NoneOnDryRun"),
    }
    hook.at("timeoutSeconds").in_range(1..=30);
    // Only a mutating webhook has this field.
    if hook.get("reinvocationPolicy").is_some() {
        hook.at("reinvocationPolicy").one_of(&["IfNeeded", "Never"]);
    }
    validate_client(&hook.at("clientConfig"));
    validate_review_versions(&hook.at("admissionReviewVersions"));
    expressions::validate_match_conditions(&hook.at("matchConditions"), false);
}

pub fn validate_review_versions(versions: &Field) {
    let mut seen = HashSet::new();
    for version in versions.each() {
        let is_repeat = !seen.insert(version.text());
        version.check(|text| is_repeat.then(|| "duplicate version".into()).or(names::dns_1035_label(text)));
    }
    if versions.need().is_some() && !seen.contains("v1") && !seen.contains("v1beta1") {
        versions.invalid("must include at least one of v1, v1beta1");
    }
}

pub fn validate_client(client: &Field) {
    match (client.given("url"), client.given("service")) {
        (Some(url), None) if is_malformed(url.text()) => url.required("must be a valid URL: https://host[/path]"),
        (Some(url), None) => url.check(plain_https),
        (None, Some(service)) => {
            // Upstream reports each of these two under the other's name.
            service.at("name").reported_as(service.path_to("namespace")).need();
            service.at("namespace").reported_as(service.path_to("name")).need();
            service.at("port").in_range(1..=65535);
            service.at("path").check_optional(service_path);
        }
        _ => client.required("exactly one of url or service is required"),
    }
}

fn authority(url: &str) -> Option<&str> {
    url.split_once("://")?.1.split(['/', '?', '#']).next()
}

fn is_malformed(url: &str) -> bool {
    let is_escape = |rest: &str| rest.get(..2).is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let host = authority(url).and_then(|authority| authority.rsplit('@').next()).unwrap_or_default();
    let port = host.rsplit(']').next().and_then(|rest| rest.rsplit_once(':')).map_or("", |(_, port)| port);
    let scheme = url.split(['/', '?', '#']).next().and_then(|first| first.split_once(':')).map(|(scheme, _)| scheme);
    let is_scheme = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_alphabetic())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
    };
    url.contains(|next: char| next.is_ascii_control())
        || !url.split('?').next().unwrap_or_default().split('%').skip(1).all(is_escape)
        || !scheme.is_none_or(is_scheme)
        || host.contains([' ', '\\', '^', '`', '{', '|', '}'])
        || !(port.is_empty() || grammar::is_digits(port))
}

fn plain_https(url: &str) -> Problem {
    let valid = url.get(..8).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https://"))
        && authority(url).is_some_and(|host| !host.is_empty() && !host.contains('@'))
        && !url.trim_end_matches(['?', '#']).contains(['?', '#']);
    (!valid).then(|| "must have the form https://host[/path], with no user, query or fragment".into())
}

fn service_path(path: &str) -> Problem {
    match path.strip_prefix('/') {
        Some(rest) => rest.split_terminator('/').find_map(names::dns_subdomain).map(|it| format!("in a segment, {it}")),
        None => Some("must start with a '/'".into()),
    }
}
