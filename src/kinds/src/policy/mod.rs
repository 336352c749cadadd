use coracle_api::json::Json;
use coracle_api::names;

use crate::columns::{self, Column};
use crate::rules::{self, cells};
use crate::{Field, Group, Hooks, metadata};

pub const GROUP: Group = Group { name: "policy", kinds: &[("v1/poddisruptionbudgets", &BUDGET)], defaults: &[] };

const BUDGET: Hooks = Hooks {
    name: names::path_segment,
    generation: &["spec"],
    unconditional_update: false,
    validate,
    parts: &[rules::status(|budget| {
        let status = budget.at("status");
        rules::conditions(&status.at("conditions"));
        rules::none_negative(&status, &["disruptionsAllowed", "currentHealthy", "desiredHealthy", "expectedPods"]);
    })],
    columns: &[
        columns::NAME,
        Column::text("Min Available", |budget, _| cells::shown(&budget["spec"]["minAvailable"], "N/A").into()),
        Column::text("Max Unavailable", |budget, _| cells::shown(&budget["spec"]["maxUnavailable"], "N/A").into()),
        Column::integer("Allowed Disruptions", |budget, _| budget["status"]["disruptionsAllowed"].int().into()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

fn validate(budget: &Field) {
    let spec = budget.at("spec");
    if let [Some(_), Some(_)] =
        ["minAvailable", "maxUnavailable"].map(|name| spec.given(name).map(|it| rules::share(&it)))
    {
        spec.invalid("minAvailable and maxUnavailable cannot be both set");
    }
    metadata::label_selector(&spec.at("selector"));
    spec.at("unhealthyPodEvictionPolicy").one_of_given(&["AlwaysAllow", "IfHealthyBudget"]);
}
