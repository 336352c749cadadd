use coracle_api::json::Json;

use crate::columns::{self, Column};
use crate::rules::{self, cells};
use crate::{Field, Group, Hooks};

pub const GROUP: Group = Group {
    name: "scheduling.k8s.io",
    kinds: &[("v1/priorityclasses", &PRIORITY_CLASS)],
    defaults: &[("scheduling.v1.PriorityClass", |class| class.or_set("preemptionPolicy", "PreemptLowerPriority"))],
};

const HIGHEST_FOR_USERS: i64 = 1_000_000_000;
pub const SYSTEM_PRIORITY_CLASSES: [(&str, i64); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

const PRIORITY_CLASS: Hooks = Hooks {
    // The value cannot change, so the generation stays 1.
    generation: &["value"],
    validate,
    columns: &[
        columns::NAME,
        Column::integer("Value", |class, _| class["value"].clone()),
        cells::boolean("Global-Default", |class, _| class["globalDefault"].flag().into()),
        columns::AGE,
        Column::text("PreemptionPolicy", |class, _| class["preemptionPolicy"].clone()),
    ],
    ..Hooks::PLAIN
};

fn validate(class: &Field) {
    let (name, value, policy) = (class.at("metadata.name"), class.at("value"), class.at("preemptionPolicy"));
    if class.old.is_some() {
        rules::frozen(&value);
        return policy.immutable();
    }
    if !name.text().starts_with("system-") {
        if value.int() > HIGHEST_FOR_USERS {
            value.forbidden(format_args!("maximum allowed value of a user defined priority is {HIGHEST_FOR_USERS}"));
        }
    } else if class["globalDefault"].flag() || !SYSTEM_PRIORITY_CLASSES.contains(&(name.text(), value.int())) {
        name.forbidden("priority class names with 'system-' prefix are reserved for system use only");
    }
    policy.one_of_needed(&["PreemptLowerPriority", "Never"]);
}
