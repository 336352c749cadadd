//! The rules for all of a definition but its schemas.

use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use coracle_cel::Budget;
use coracle_kinds::{Field, rules};
use serde_json::Value;

use super::{status, structure};
use crate::expressions::follow;
use crate::schema::{Schema, Sort};

const MAX_SELECTABLE_FIELDS: usize = 8;

pub fn validate(definition: &Field) {
    let (spec, group) = (definition.at("spec"), definition.at("spec.group"));
    let expected = format!("{}.{}", spec["names"]["plural"].text(), group.text());
    definition
        .at("metadata.name")
        .check_optional(|name| (name != expected).then(|| "must be spec.names.plural+\".\"+spec.group".into()));
    group.check_needed(|group| {
        names::dns_subdomain(group)
            .or((!group.contains('.')).then(|| "should be a domain with at least one dot".into()))
    });
    spec.at("scope").one_of_needed(&["Cluster", "Namespaced"]);
    spec.at("names").need_all(&["plural", "singular", "kind", "listKind"]);
    validate_names(&spec.at("names"));
    spec.at("preserveUnknownFields")
        .optional()
        .inspect(|it| it.invalid("cannot be true; set x-kubernetes-preserve-unknown-fields in the schema instead"));
    validate_versions(&spec);
    validate_conversion(&spec.at("conversion"));
    validate_approval(definition);
    validate_status(definition);
    if definition.old.is_some() {
        let is_established = rules::has_condition(&definition.before()["status"], "Established", "True");
        let once_established = ["scope", "names.kind"].into_iter().filter(|_| is_established);
        ["group", "names.plural"].into_iter().chain(once_established).for_each(|path| spec.at(path).immutable());
    }
}

pub fn validate_status(definition: &Field) {
    validate_names(&definition.at("status.acceptedNames"));
    let (stored, versions) = (definition.at("status.storedVersions"), definition["spec"]["versions"].items());
    if stored.is_empty() {
        return stored.invalid("must have at least one stored version");
    }
    let stored_names: HashSet<_> = stored.texts().collect();
    let names: HashSet<_> = versions.iter().map(|version| version["name"].text()).collect();
    for version in versions.iter().filter(|it| it["storage"].flag() && !stored_names.contains(it["name"].text())) {
        stored.invalid(format_args!("must have the storage version {}", version["name"].text()));
    }
    for name in stored.each().filter(|name| !names.contains(name.text())) {
        name.invalid(
            "must appear in spec.versions until its objects are migrated and it is removed from status.storedVersions",
        );
    }
}

fn validate_names(all: &Field) {
    ["plural", "singular"].into_iter().for_each(|name| all.at(name).check_optional(names::dns_1035_label));
    ["kind", "listKind"]
        .into_iter()
        .for_each(|name| all.at(name).check_optional(|kind| names::dns_1035_label(&kind.to_lowercase())));
    all.at("shortNames").each().chain(all.at("categories").each()).for_each(|name| name.check(names::dns_1035_label));
    all.at("listKind")
        .check_optional(|list| (all["kind"] == list).then(|| "kind and listKind may not be the same".into()));
}

fn validate_approval(definition: &Field) {
    let approval = definition.at("metadata.annotations").key(status::APPROVAL);
    let demand = format!(
        "protected groups must have the annotation {:?}, with a URL or a reason that starts with \"unapproved\"",
        status::APPROVAL
    );
    match approval.text() {
        _ if !status::is_protected(definition["spec"]["group"].text()) || approval.old == Some(approval.value) => {}
        "" => approval.required(demand),
        text if text.starts_with("unapproved") || (text.contains("://") && coracle_cel::formats::fits("uri", text)) => {
        }
        _ => approval.invalid(demand),
    }
}

fn validate_versions(spec: &Field) {
    let versions = spec.at("versions");
    let all = versions.value.items();
    let listed = Value::from_iter(all.iter().map(|version| version["name"].text()));
    if listed.texts().collect::<HashSet<_>>().len() < all.len() {
        versions.with_value(&listed).invalid("must contain unique version names");
    }
    if all.iter().filter(|version| version["storage"].flag()).count() != 1 {
        versions.with_value(&listed).invalid("must have exactly one version marked as storage version");
    }
    versions
        .each()
        .take(1)
        .for_each(|first| first.at("name").reported_as("spec.version").check_optional(names::dns_1035_label));
    let parts = ["schema", "subresources", "additionalPrinterColumns", "selectableFields"];
    let common = Vec::from_iter(parts.into_iter().filter(|name| all.iter().all(|other| other[name] == all[0][name])));
    // A stored schema is not judged again: an earlier release may have asked less of it.
    let stored: HashSet<_> = versions.before().items().iter().map(|old| &old["schema"]["openAPIV3Schema"]).collect();
    let budget = Budget::default();
    for (index, version) in versions.each().enumerate() {
        version.at("name").check(names::dns_1035_label);
        version.at("deprecationWarning").check_given(|text| deprecation_warning(text, version["deprecated"].flag()));
        if version["schema"]["openAPIV3Schema"].is_null() {
            version.at("schema.openAPIV3Schema").required("schemas are required");
        }
        // What all versions share is reported once, under the name that it has inside Kubernetes.
        let part = |name: &str, shared: &str| match common.contains(&name) {
            true => version.given(name).filter(|_| index == 0).map(|it| it.reported_as(spec.path_to(shared))),
            false => version.given(name),
        };
        if let Some(schema) = part("schema", "validation").and_then(|it| it.given("openAPIV3Schema")) {
            structure::validate_root(&schema, !version["subresources"]["status"].is_null());
            if !stored.contains(schema.value) {
                structure::validate(&schema.with_value(schema.value), &budget);
            }
        }
        part("subresources", "subresources").and_then(|it| it.given("scale")).inspect(validate_scale);
        let columns = part("additionalPrinterColumns", "additionalPrinterColumns");
        columns.iter().flat_map(Field::each).for_each(|column| validate_column(&column));
        part("selectableFields", "selectableFields")
            .inspect(|it| validate_selectable(it, &version["schema"]["openAPIV3Schema"]));
    }
}

fn deprecation_warning(text: &str, is_deprecated: bool) -> Problem {
    let is_sound = is_deprecated && (1..=256).contains(&text.len()) && !text.contains(char::is_control);
    (!is_sound).then(|| "must have 1 to 256 printable characters, and can only be set for deprecated versions".into())
}

fn validate_scale(scale: &Field) {
    let under = |roots: &'static [&str]| {
        move |path: &str| {
            (!roots.iter().any(|root| path.starts_with(root)))
                .then(|| format!("should be a json path under {}", roots.join(" or ")))
        }
    };
    scale.at("specReplicasPath").check_needed(under(&[".spec."]));
    scale.at("statusReplicasPath").check_needed(under(&[".status."]));
    scale.at("labelSelectorPath").check_optional(under(&[".spec.", ".status."]));
}

fn validate_column(column: &Field) {
    let among = |allowed: &'static str| {
        move |text: &str| (!allowed.split(',').any(|own| own == text)).then(|| format!("must be one of {allowed}"))
    };
    column.at("name").need();
    column.at("type").check_needed(among("boolean,date,integer,number,string"));
    column.at("format").check_optional(among("byte,date,date-time,double,float,int32,int64,password"));
    column
        .at_as("jsonPath", "JSONPath")
        .check_needed(|path| (!path.starts_with('.')).then(|| "must be a simple json path starting with .".into()));
}

fn validate_selectable(list: &Field, written: &Value) {
    let schema = Schema::root(written);
    list.max_items(MAX_SELECTABLE_FIELDS);
    Field::all_distinct(rules::each_at(list, "jsonPath").filter(|path| !path.is_empty()));
    for path in rules::each_at(list, "jsonPath") {
        path.check_needed(|path| {
            match follow(path, &schema).filter(|_| !path.contains('[')).map(|(_, found)| found.sort) {
                None => Some("is an invalid path: it must name a field of the schema, with dots alone".into()),
                _ if path.starts_with(".metadata.") => Some("must not point to fields in metadata".into()),
                Some(Sort::String | Sort::Boolean | Sort::Integer) => None,
                Some(_) => Some("must point to a field of type string, boolean or integer".into()),
            }
        });
    }
}

fn validate_conversion(conversion: &Field) {
    conversion.at("strategy").one_of_needed(&["None", "Webhook"]);
    let client = conversion.at_as("webhook.clientConfig", "webhookClientConfig");
    let versions = conversion.at_as("webhook.conversionReviewVersions", "conversionReviewVersions");
    if conversion["strategy"] == "Webhook" {
        client.need().inspect(|client| coracle_kinds::validate_webhook_client(client));
        coracle_kinds::validate_review_versions(&versions);
    } else {
        [client, versions]
            .iter()
            .filter_map(Field::optional)
            .for_each(|it| it.forbidden("should not be set when strategy is not set to Webhook"));
    }
}
