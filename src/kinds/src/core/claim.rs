//! PersistentVolumeClaims.

use coracle_api::json::Json;
use coracle_api::names;
use coracle_api::quota::CLASS_ANNOTATION;
use serde_json::{Value, json};

use super::{resources, volume};
use crate::columns::{self, Column};
use crate::defaults::round_resources;
use crate::{Field, Hooks, Part, metadata};

pub const HOOKS: Hooks = Hooks {
    prepare,
    validate,
    parts: &[Part { validate: validate_status, ..Part::STATUS }],
    returns_deleted: true,
    columns: COLUMNS,
    ..Hooks::PLAIN
};

const RESIZE_STATES: &[&str] = &[
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
    "NodeResizePending",
];

pub fn defaults(claim: &mut Value) {
    claim["status"].or_set("phase", "Pending");
    round_resources(&mut claim["status"], &["capacity", "allocatedResources"]);
}

/// `dataSource` and its successor `dataSourceRef` always show the same.
fn prepare(new: &mut Value, old: Option<&Value>) {
    if old.is_none() {
        new["status"] = json!({"phase": "Pending"});
    }
    let had_source = old.is_some_and(|old| !old["spec"]["dataSourceRef"].is_null());
    let spec = &mut new["spec"];
    let (source, reference) = (spec.remove("dataSource").unwrap_or_default(), spec.remove("dataSourceRef"));
    // Sources in other namespaces are a feature that is switched off.
    let reference = reference.filter(|reference| had_source || reference["namespace"].text().is_empty());
    let is_known = matches!(
        (source["apiGroup"].text(), source["kind"].text()),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    if is_known || had_source || reference.is_some() {
        let mut local = reference.clone().unwrap_or_default();
        local.remove("namespace");
        spec.put("dataSourceRef", reference.unwrap_or_else(|| source.clone()));
        spec.put("dataSource", if source.is_null() { local } else { source });
    }
}

/// A PersistentVolumeClaimSpec.
pub fn validate_spec(spec: &Field) {
    volume::access_modes(&spec.at("accessModes"));
    metadata::label_selector(&spec.at("selector"));
    spec.at_as("resources.requests", "resources")
        .key("storage")
        .need()
        .inspect(|size| resources::positive_amount(size));
    resources::warn_of_fractional_bytes(&spec.at("resources.requests"));
    resources::warn_of_fractional_bytes(&spec.at("resources.limits"));
    spec.at("storageClassName").check_optional(names::dns_subdomain);
    spec.at("volumeAttributesClassName").check_optional(names::dns_subdomain);
    spec.at("volumeMode").one_of_given(volume::VOLUME_MODES);
    let (local, reference) = (spec.given("dataSource"), spec.given("dataSourceRef"));
    local.iter().chain(&reference).for_each(data_source);
    spec.at("dataSourceRef.namespace").check_optional(names::dns_label);
    if let Some((local, reference)) = local.zip(reference) {
        let differs = ["apiGroup", "kind", "name"].iter().any(|name| local[name] != reference[name]);
        if differs || !reference["namespace"].text().is_empty() {
            local.reported_as(&spec.path).invalid("dataSource must match dataSourceRef");
        }
    }
}

fn data_source(source: &Field) {
    source.need_all(&["name", "kind"]);
    let group = source.at("apiGroup");
    if group.is_empty() && source["kind"] != "PersistentVolumeClaim" {
        source.invalid("must be 'PersistentVolumeClaim' when referencing the default apiGroup");
    }
    if source.before()["apiGroup"].is_null() {
        group.check_optional(names::dns_subdomain);
    }
}

fn validate(claim: &Field) {
    validate_spec(&claim.at("spec"));
    volume::warn_of_class_annotation(&claim.at("metadata.annotations"));
    if claim.old.is_some() {
        validate_update(claim);
    }
}

fn validate_update(claim: &Field) {
    let (spec, status) = (claim.at("spec"), claim.at("status"));
    let (class, annotations) = (spec.at("storageClassName"), claim.at("metadata.annotations"));
    let annotated = annotations.key(CLASS_ANNOTATION).reported_as(annotations.path_to(CLASS_ANNOTATION));
    // A class may be chosen late, or move from the annotation into the field.
    let gains_class = class.before().is_null() && (annotated.before().is_null() || annotated.before() == class.value);
    if annotated.text() != annotated.before().text() && !(gains_class && annotated.is_null()) {
        annotated.invalid("field is immutable");
    }

    let is_bound = status["phase"] == "Bound";
    let fixed_part = |whole: &Value| {
        let mut rest = whole.clone();
        let free = [
            ("storageClassName", gains_class),
            ("volumeName", spec.before()["volumeName"].is_null()),
            ("volumeAttributesClassName", is_bound),
        ];
        free.iter().filter(|(_, is_free)| *is_free).for_each(|(name, _)| drop(rest.remove(name)));
        if is_bound {
            rest["resources"]["requests"].remove("storage");
        }
        rest
    };
    if !resources::same(&fixed_part(&spec), &fixed_part(spec.before())) {
        spec.forbidden(
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims",
        );
    }
    let size = spec.at("resources.requests").key("storage");
    let before = size.with_value(size.before()).amount();
    if size.amount() < before && size.amount() <= status.at("capacity").key("storage").amount() {
        size.reported_as("spec.resources.requests.storage").forbidden("field can not be less than status.capacity");
    }
    spec.at("volumeMode").reported_as("volumeMode").immutable();
    let attributes = spec.at("volumeAttributesClassName");
    if attributes.changed() && attributes.is_empty() && status.get("currentVolumeAttributesClassName").is_some() {
        attributes.forbidden("may not be cleared while status.currentVolumeAttributesClassName is set");
    }
}

fn validate_status(claim: &Field) {
    let [capacity, allocated, states] =
        ["capacity", "allocatedResources", "allocatedResourceStatuses"].map(|name| claim.at("status").at(name));
    capacity.each_entry().chain(allocated.each_entry()).for_each(|(_, amount)| resources::amount("storage", &amount));
    states.each_entry().for_each(|(_, state)| state.reported_as(&states.path).one_of(RESIZE_STATES));
    for list in [&allocated, &states] {
        for (name, _) in list.entries() {
            metadata::check_text(list, name, names::qualified_name);
            if names::qualified_name(name).is_none() && resources::is_native(name) {
                list.with_value(&name.as_str().into()).one_of(&["storage"]);
            }
        }
    }
}

fn if_bound(claim: &Value, cell: Value) -> Value {
    if claim["spec"]["volumeName"].is_null() { "".into() } else { cell }
}

const COLUMNS: &[Column] = &[
    columns::NAME,
    volume::STATUS,
    Column::text("Volume", |it, _| it["spec"]["volumeName"].text().into()),
    Column::text("Capacity", |it, _| if_bound(it, columns::or(it["status"]["capacity"]["storage"].text(), "0"))),
    Column::text("Access Modes", |it, _| if_bound(it, volume::short_modes(&it["status"]["accessModes"]))),
    volume::CLASS,
    volume::ATTRIBUTES_CLASS,
    columns::AGE,
    volume::MODE,
];
