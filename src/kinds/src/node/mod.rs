use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names;

use crate::columns::{self, Column};
use crate::core::pod;
use crate::{Field, Group, Hooks, metadata, rules};

pub const GROUP: Group = Group { name: "node.k8s.io", kinds: &[("v1/runtimeclasses", &RUNTIME_CLASS)], defaults: &[] };

const RUNTIME_CLASS: Hooks = Hooks {
    create_on_update: true,
    unconditional_update: false,
    validate,
    columns: &[columns::NAME, Column::text("Handler", |class, _| class["handler"].clone()), columns::AGE],
    ..Hooks::PLAIN
};

fn validate(class: &Field) {
    class.at("handler").check(names::dns_label);
    class.at("handler").immutable();
    pod::resource_list(&class.at("overhead.podFixed").reported_as("overhead"));
    let (selector, tolerations) = (class.at("scheduling.nodeSelector"), class.at("scheduling.tolerations"));
    metadata::labels(&selector);
    selector.entries().for_each(|(key, _)| rules::advise_node_label(&selector, key));
    pod::tolerations(&tolerations.reported_as(tolerations.path_to("tolerations")));
    let mut seen = HashSet::new();
    for toleration in tolerations.each() {
        if !seen.insert(["key", "operator", "value", "effect"].map(|name| toleration.value[name].text())) {
            toleration.duplicate();
        }
    }
}
