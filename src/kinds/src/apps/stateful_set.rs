use coracle_api::json::Json;
use coracle_api::names;
use serde_json::{Value, json};

use super::workload;
use crate::columns::{self, Column};
use crate::rules::cells;
use crate::{Field, Hooks, core, rules};

const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";
const FIXED: [&str; 4] = ["podManagementPolicy", "selector", "serviceName", "volumeClaimTemplates"];

pub const HOOKS: Hooks = Hooks {
    name: names::dns_label,
    generation: &["spec"],
    prepare: |new, _| {
        rules::drop_fields(new, &["spec.updateStrategy.rollingUpdate.maxUnavailable"]);
    },
    validate,
    parts: &[rules::status(|set| {
        workload::validate_counts(&set.at("status"), &["currentReplicas", "updatedReplicas"]);
        workload::validate_collisions(&set.at("status"));
    })],
    columns: &[
        columns::NAME,
        Column::text("Ready", |set, _| {
            format!("{}/{}", cells::shown(&set["status"]["readyReplicas"], "0"), set["spec"]["replicas"]).into()
        }),
        columns::AGE,
        super::CONTAINERS,
        super::IMAGES,
    ],
    ..Hooks::PLAIN
};

pub fn defaults(spec: &mut Value) {
    spec.or_set("podManagementPolicy", "OrderedReady");
    spec.or_set("replicas", 1);
    spec.or_set("revisionHistoryLimit", 10);
    spec[RETENTION].or_set("whenDeleted", "Retain");
    spec[RETENTION].or_set("whenScaled", "Retain");
    let strategy = &mut spec["updateStrategy"];
    if strategy["type"].is_null() || (strategy["type"] == "RollingUpdate" && !strategy["rollingUpdate"].is_null()) {
        strategy.put("type", "RollingUpdate".into());
        strategy["rollingUpdate"].or_set("partition", 0);
    }
    for claim in spec.items_mut("volumeClaimTemplates") {
        claim.put("apiVersion", "v1".into());
        claim.put("kind", "PersistentVolumeClaim".into());
    }
}

fn validate(set: &Field) {
    let spec = set.at("spec");
    if set.old.is_none() {
        spec.at("serviceName").check_optional(names::dns_label);
        rules::each_at(&spec.at("volumeClaimTemplates"), "spec").for_each(|claim| core::claim::validate_spec(&claim));
    } else if FIXED.iter().any(|name| spec.at(name).changed()) {
        spec.forbidden(
            "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', 'updateStrategy', \
             'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and 'minReadySeconds' are forbidden",
        );
    }
    if !matches!(spec["podManagementPolicy"].text(), "OrderedReady" | "Parallel") {
        spec.at("podManagementPolicy").invalid("must be 'OrderedReady' or 'Parallel'");
    }
    let rolling = spec.at("updateStrategy.rollingUpdate");
    match spec["updateStrategy"]["type"].text() {
        "RollingUpdate" => rolling.at("partition").not_negative(),
        "OnDelete" if rolling.is_null() => {}
        "OnDelete" => rolling.invalid("only allowed for updateStrategy 'RollingUpdate'"),
        _ => spec.at("updateStrategy").invalid("must be 'RollingUpdate' or 'OnDelete'"),
    }
    for name in ["whenDeleted", "whenScaled"] {
        spec.at(RETENTION).at(name).one_of(&["Retain", "Delete"]);
    }
    rules::none_negative(&spec, &["replicas", "minReadySeconds", "ordinals.start"]);
    if spec["revisionHistoryLimit"].int() < 0 {
        spec.at("revisionHistoryLimit").warn("a negative value keeps every revision; prefer 0 or more");
    }
    if workload::validate_needed_selector(&spec) {
        let (new, old) = (effective_template(&spec), spec.old.map(effective_template));
        let mut template = spec.at("template").with_value(&new);
        template.old = old.as_ref();
        core::pod::validate_template(&template);
    }
    workload::validate_endless(&spec);
}

/// The template as the controller completes it: it names the host, and adds a volume for each claim.
fn effective_template(spec: &Value) -> Value {
    let mut template = spec["template"].clone();
    rules::drop_fields(&mut template, &["spec.hostname", "spec.subdomain"]);
    let mut seen = std::collections::HashSet::new();
    let claims = spec["volumeClaimTemplates"].items().iter().map(|claim| claim["metadata"]["name"].text());
    let mut volumes: Vec<_> = claims
        .filter(|name| seen.insert(*name))
        .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))
        .collect();
    volumes.extend(template["spec"]["volumes"].items().iter().filter(|it| !seen.contains(it["name"].text())).cloned());
    template["spec"].put("volumes", (!volumes.is_empty()).then_some(volumes).into());
    template
}
