mod flow_schema;
mod priority_level;

use coracle_api::json::Json;

use crate::{Group, Part, rules};

pub const GROUP: Group = Group {
    name: "flowcontrol.apiserver.k8s.io",
    kinds: &[("v1/flowschemas", &flow_schema::HOOKS), ("v1/prioritylevelconfigurations", &priority_level::HOOKS)],
    defaults: &[
        ("flowcontrol.v1.ExemptPriorityLevelConfiguration", |level| {
            level.or_set("nominalConcurrencyShares", 0);
            level.or_set("lendablePercent", 0);
        }),
        ("flowcontrol.v1.FlowSchemaSpec", |spec| rules::fill_zero(spec, "matchingPrecedence", 1000)),
        ("flowcontrol.v1.LimitedPriorityLevelConfiguration", |level| {
            level.or_set("nominalConcurrencyShares", 30);
            level.or_set("lendablePercent", 0);
        }),
        ("flowcontrol.v1.QueuingConfiguration", |queuing| {
            for (name, default) in [("queues", 64), ("handSize", 8), ("queueLengthLimit", 50)] {
                rules::fill_zero(queuing, name, default);
            }
        }),
    ],
};

const STATUS: Part = rules::bare_status(|object| {
    let conditions = object.at("status.conditions");
    crate::Field::all_distinct(rules::each_at(&conditions, "type").inspect(|kind| _ = kind.need()));
});
