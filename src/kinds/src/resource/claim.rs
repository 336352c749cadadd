use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use super::devices::{self, MAX_ITEMS};
use crate::columns::{self, Column};
use crate::{Field, Hooks, metadata, rules};

pub const CLAIM: Hooks = Hooks {
    prepare: |claim, _| drop_disabled(&mut claim["spec"]),
    validate: |claim| {
        claim.at("spec").immutable();
        validate_devices(&claim.at("spec.devices"));
    },
    parts: &[super::claim_status::PART],
    columns: &[columns::NAME, Column::text("State", |claim, _| state(claim)), columns::AGE],
    ..super::COMMON
};

pub const TEMPLATE: Hooks = Hooks {
    prepare: |template, _| drop_disabled(&mut template["spec"]["spec"]),
    validate: validate_template,
    ..super::COMMON
};

fn drop_disabled(spec: &mut Value) {
    let paths = ["requests.*.exactly.capacity", "requests.*.firstAvailable.*.capacity"];
    rules::drop_fields(&mut spec["devices"], &paths);
}

fn state(claim: &Value) -> Value {
    let facts = [
        ("metadata", "deletionTimestamp", "deleted"),
        ("status", "allocation", "allocated"),
        ("status", "reservedFor", "reserved"),
    ];
    columns::or(
        columns::join(facts.iter().filter_map(|(part, name, word)| claim[part].get(name).map(|_| *word))),
        "pending",
    )
}

fn validate_template(template: &Field) {
    let inner = template.at("spec.metadata");
    template.at("spec").immutable();
    metadata::labels(&inner.at("labels"));
    metadata::annotations(&inner.at("annotations"));
    for (name, _) in inner.entries().filter(|(name, it)| !it.is_null() && *name != "labels" && *name != "annotations") {
        inner.at(name).forbidden("cannot be set");
    }
    validate_devices(&template.at("spec.spec.devices"));
}

fn validate_devices(claimed: &Field) {
    const EITHER: &str = "exactly one of `exactly` or `firstAvailable` is required";
    devices::named_items(&claimed.at("requests"), MAX_ITEMS, |request| {
        rules::when_given(request, "exactly", validate_request);
        devices::named_items(&request.at("firstAvailable"), 8, validate_request);
        match (request.get("exactly"), request.get("firstAvailable")) {
            (None, None) => request.required(EITHER),
            (Some(_), Some(_)) => request.invalid(EITHER),
            _ => {}
        }
    });
    let (constraints, config) = (claimed.at("constraints"), claimed.at("config"));
    constraints.max_items(MAX_ITEMS);
    for constraint in constraints.each() {
        let Some(attribute) = constraint.given("matchAttribute").or(constraint.given("distinctAttribute")) else {
            constraint.at("matchAttribute").required("");
            continue;
        };
        devices::attribute_name(&attribute, attribute.text());
        attribute.check_optional(|name| (!name.contains('/')).then(|| "must include a domain".into()));
    }
    devices::configurations(&config, MAX_ITEMS);
    devices::request_references(&constraints, claimed);
    devices::request_references(&config, claimed);
}

fn validate_request(request: &Field) {
    request.at("deviceClassName").check_needed(names::dns_subdomain);
    devices::selectors(&request.at("selectors"));
    let count = request.at("count");
    match request["allocationMode"].text() {
        "ExactCount" => rules::at_least(&count, 1),
        "All" if count.is_null() => {}
        "All" => count.invalid("must not be specified when allocationMode is 'All'"),
        _ => request.at("allocationMode").unsupported(&["All", "ExactCount"]),
    }
    for toleration in request.at("tolerations").each() {
        toleration.at("key").check_optional(names::qualified_name);
        toleration.at("effect").one_of_given(&["NoExecute", "NoSchedule"]);
        let value = toleration.at("value");
        match toleration["operator"].text() {
            "Equal" => value.check(names::label_value),
            "Exists" => value.check_optional(|_| Some("must be empty for operator `Exists`".into())),
            _ => toleration.at("operator").unsupported(&["Equal", "Exists"]),
        }
    }
}
