//! The rules for a PodSpec, in a pod or in a template.

use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use super::container::{self, Surroundings};
use super::{annotations, operating_system, scheduling, security, volumes};
use crate::core::{network, resources};
use crate::{Field, metadata};

/// A PodTemplateSpec.
pub fn validate_template(template: &Field) {
    let (spec, notes) = (template.at("spec"), template.at_as("metadata.annotations", "annotations"));
    metadata::labels(&template.at_as("metadata.labels", "labels"));
    metadata::annotations(&notes);
    annotations::validate(&notes, &spec);
    validate(&spec, None);
    annotations::agree_with_fields(&notes, &spec);
    spec.forbid_all(&["ephemeralContainers"], "ephemeral containers not allowed in pod template");
    if spec["terminationGracePeriodSeconds"].int() < 0 {
        spec.at("terminationGracePeriodSeconds").warn("must be >= 0; negative values will be treated as 1");
    }
}

/// `metadata` is a pod's; a template has none that matters here.
pub fn validate(spec: &Field, metadata: Option<&Value>) {
    let pod = Surroundings {
        spec: spec.value,
        volumes: volumes::validate(&spec.at("volumes"), metadata.map_or("", |metadata| metadata["name"].text())),
        claims: spec.value["resourceClaims"].items().iter().map(|claim| claim["name"].text()).collect(),
    };
    let is_mirror =
        metadata.is_some_and(|metadata| metadata["annotations"].get(crate::pod_references::MIRROR).is_some());
    resource_claims(&spec.at("resourceClaims"), is_mirror);
    container::validate_all(spec, &pod);
    if spec.get("resources").is_some() && spec["os"]["name"] != "windows" {
        pod_level_resources(spec, &pod);
    }
    spec.given("overhead").inspect(resources::resource_list);
    spec.at("restartPolicy").one_of_needed(&["Always", "OnFailure", "Never"]);
    if let Some(policy) = spec.given("preemptionPolicy") {
        policy.one_of_needed(&["PreemptLowerPriority", "Never"]);
    }
    for name in ["serviceAccountName", "nodeName", "priorityClassName", "runtimeClassName"] {
        spec.at(name).check_given(names::dns_subdomain);
    }
    spec.given("activeDeadlineSeconds").inspect(|seconds| seconds.in_range(1..=i32::MAX.into()));
    spec.at("readinessGates").each().for_each(|gate| gate.at("conditionType").check(names::qualified_name));
    networking(spec, metadata.is_some());
    dns(spec);
    security::pod(spec);
    scheduling::validate(spec);
    operating_system::validate(spec);
    warn_of_repeats(&spec.at("hostAliases"), "ip");
    warn_of_repeats(&spec.at("imagePullSecrets"), "name");
    for name in spec.at("imagePullSecrets").each().map(|secret| secret.at("name")).filter(Field::is_empty) {
        name.warn("invalid empty name \"\"");
    }
}

fn warn_of_repeats(list: &Field, key: &str) {
    let mut seen = HashSet::new();
    for field in list.each().map(|item| item.at(key)).filter(|field| !seen.insert(field.value)) {
        field.warn(format!("duplicate {key} {:?}", field.text()));
    }
}

fn resource_claims(claims: &Field, is_mirror: bool) {
    if is_mirror && !claims.is_empty() {
        return claims.reported_as("[]").forbidden("static pods do not support resource claims");
    }
    for claim in claims.each() {
        claim.at("name").check_needed(names::dns_label);
        let sources: Vec<_> =
            ["resourceClaimName", "resourceClaimTemplateName"].iter().filter_map(|name| claim.given(name)).collect();
        sources.iter().for_each(|name| name.check(names::dns_subdomain));
        if sources.len() != 1 {
            claim.invalid("must specify exactly one of: `resourceClaimName`, `resourceClaimTemplateName`");
        }
    }
    Field::all_distinct(claims.each().map(|claim| claim.at("name")).filter(|name| !name.is_empty()));
}

fn pod_level_resources(spec: &Field, pod: &Surroundings) {
    let own = spec.at("resources");
    own.forbid_all(&["claims"], "claims may not be set for Resources at pod-level");
    resources::requirements(&own, true);
    container::claims(&own.at("claims"), pod);
    let (requests, mut limits) = resources::container_totals(spec);
    limits.retain(|name, _| resources::is_huge_page(name));
    for (list, totals) in [("requests", requests), ("limits", limits)] {
        for (name, amount) in own.at(list).each_entry() {
            if let Some(total) = totals.get(name).filter(|total| **total > amount.amount()) {
                amount.invalid(format!("must be greater than or equal to aggregate container {list} of {total}"));
            }
        }
    }
    for (index, container) in spec.at("containers").each().enumerate() {
        for (name, limit) in container.at("resources.limits").each_entry() {
            let ceiling = own.at("limits").key(name);
            if !ceiling.is_null() && limit.amount() > ceiling.amount() {
                let limit = limit.reported_as(own.path_to(&format!("containers[{index}][{name}].limits")));
                limit.invalid(format!("must be less than or equal to pod limits of {}", ceiling.text()));
            }
        }
    }
}

fn networking(spec: &Field, is_pod: bool) {
    spec.at("hostname").check_optional(names::dns_label);
    spec.at("subdomain").check_optional(names::dns_label);
    for alias in spec.at("hostAliases").each() {
        network::ip(&alias.at("ip"));
        alias.at("hostnames").each().for_each(|name| name.check(names::dns_subdomain));
    }
    let containers = spec.at("containers").each().filter(|_| spec["hostNetwork"].flag());
    for port in containers.flat_map(|container| container.at("ports").each()) {
        let on_host = port.at("hostPort");
        if (is_pod || !on_host.is_null()) && on_host.int() != port["containerPort"].int() {
            on_host.invalid("must match `containerPort` when `hostNetwork` is true");
        }
    }
}

/// Each label may start with an underscore and have more inside, as those of SRV records do.
fn search_domain(text: &str) -> Problem {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label =
        |label: &str| names::dns_subdomain(&label.strip_prefix('_').unwrap_or(label).replace('_', "-")).is_none();
    let is_valid = text == "." || (name.len() <= 253 && name.split('.').all(is_label));
    (!is_valid).then(|| "must be a domain of at most 253 characters: a-z, 0-9, '-', '_' and '.'".into())
}

fn dns(spec: &Field) {
    spec.at("dnsPolicy").one_of_needed(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    let config = spec.at("dnsConfig");
    let (servers, searches) = (config.at("nameservers"), config.at("searches"));
    if spec["dnsPolicy"] == "None" && servers.is_empty() {
        let missing = if config.is_null() { config } else { servers };
        return missing.required("must provide at least one DNS nameserver when `dnsPolicy` is None");
    }
    if servers.items().len() > 3 {
        servers.invalid("must not have more than 3 nameservers");
    }
    servers.each().for_each(|server| _ = network::ip(&server));
    if searches.items().len() > 32 || searches.texts().map(|text| text.len() + 1).sum::<usize>() > 2049 {
        searches.invalid("must not have more than 32 search paths, or 2048 characters with the spaces between");
    }
    searches.each().for_each(|search| search.check(search_domain));
    config.at("options").each().for_each(|option| _ = option.at("name").reported_as(&option.path).need());
}
