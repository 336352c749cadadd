use coracle_api::json::Json;
use coracle_api::{names, time};
use serde_json::{Value, json};

use crate::columns::{self, Column};
use crate::rules::{self, cells};
use crate::{Field, Group, Hooks};

pub const GROUP: Group = Group {
    name: "apiregistration.k8s.io",
    kinds: &[("v1/apiservices", &API_SERVICE)],
    defaults: &[("apiregistration.v1.ServiceReference", |service| service.or_set("port", 443))],
};

const API_SERVICE: Hooks = Hooks {
    name: names::path_segment,
    unconditional_update: false,
    prepare,
    validate,
    parts: &[rules::bare_status(|api| {
        rules::each_at(&api.at("status.conditions"), "status").for_each(|it| it.one_of(rules::CONDITION_STATUSES));
    })],
    columns: &[
        columns::NAME,
        Column::text("Service", |api, _| cells::pair(&api["spec"]["service"], ["namespace", "name"], "Local")),
        Column::text("Available", |api, _| {
            let available = cells::condition(api, "Available");
            match (available["status"].as_str().unwrap_or("Unknown"), available["reason"].text()) {
                (state @ "True", _) | (state, "") => state.into(),
                (state, reason) => format!("{state} ({reason})").into(),
            }
        }),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

fn prepare(api: &mut Value, old: Option<&Value>) {
    if old.is_none() && api["spec"]["service"].is_null() {
        let available = json!({
            "type": "Available", "status": "True", "lastTransitionTime": time::format(time::now()),
            "reason": "Local", "message": "Local APIServices are always available",
        });
        api["status"].push("conditions", available);
    }
}

fn validate(api: &Field) {
    let (spec, group, version) = (api.at("spec"), api.at("spec.group"), api.at("spec.version"));
    let expected = format!("{}.{}", version.text(), group.text());
    for name in ["metadata.name", "metadata.generateName"].map(|path| api.at(path)) {
        name.check_optional(|name| {
            (name != expected).then(|| format!("must be `spec.version+\".\"+spec.group`: {expected:?}"))
        });
    }
    if version.text() != "v1" {
        group.need();
    }
    group.check_optional(names::dns_subdomain);
    version.check(names::dns_1035_label);
    spec.at("groupPriorityMinimum").in_range(1..=20_000);
    spec.at("versionPriority").in_range(1..=1000);
    let (bundle, insecure) = (spec.at("caBundle"), spec.at("insecureSkipTLSVerify"));
    let Some(service) = spec.given("service") else {
        return [bundle, insecure].iter().filter_map(Field::optional).for_each(|it| it.invalid("needs a service"));
    };
    service.at("namespace").need();
    service.at("name").need();
    service.at("port").in_range(1..=65535);
    if insecure.flag() && !bundle.is_empty() {
        insecure.invalid("may not be true if caBundle is present");
    }
}
