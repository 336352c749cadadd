use std::collections::{BTreeMap, BTreeSet};

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::{Field, Hooks, rules};

const MAX_PARAMETERS: usize = 512;

pub const STORAGE_CLASS: Hooks = Hooks {
    validate: validate_storage_class,
    returns_deleted: true,
    columns: &[
        Column { cell: |class, _| marked_name(class), ..columns::NAME },
        Column::text("Provisioner", |class, _| class["provisioner"].clone()),
        Column::text("ReclaimPolicy", |class, _| class["reclaimPolicy"].clone()),
        Column::text("VolumeBindingMode", |class, _| class["volumeBindingMode"].clone()),
        Column::text("AllowVolumeExpansion", |class, _| class["allowVolumeExpansion"].flag().into()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

pub const ATTRIBUTES_CLASS: Hooks = Hooks {
    validate: |class| {
        validate_driver(class, "driverName");
        class.at("parameters").need();
    },
    returns_deleted: true,
    columns: &[columns::NAME, Column::text("DriverName", |class, _| class["driverName"].clone()), columns::AGE],
    ..Hooks::PLAIN
};

fn marked_name(class: &Value) -> Value {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    let is_default = marks.iter().any(|mark| class["metadata"]["annotations"][mark] == "true");
    format!("{}{}", class["metadata"]["name"].text(), if is_default { " (default)" } else { "" }).into()
}

/// The driver in the field `name`, and its parameters.
fn validate_driver(class: &Field, name: &str) {
    let (driver, parameters) = (class.at(name), class.at("parameters"));
    driver.check_needed(|name| names::qualified_name(&name.to_lowercase()));
    rules::frozen(&driver);
    rules::frozen(&parameters);
    if parameters.entries().count() > MAX_PARAMETERS {
        return parameters.too_long(MAX_PARAMETERS);
    }
    if parameters.get("").is_some() {
        parameters.invalid("a key may not be empty");
    }
    super::limit_size(&parameters);
}

fn validate_storage_class(class: &Field) {
    validate_driver(class, "provisioner");
    let (reclaim, binding) = (class.at("reclaimPolicy"), class.at("volumeBindingMode"));
    reclaim.optional().inspect(|policy| policy.one_of(&["Delete", "Retain"]));
    rules::frozen(&reclaim);
    binding.one_of(&["Immediate", "WaitForFirstConsumer"]);
    binding.immutable();
    let mut seen = BTreeSet::new();
    for term in rules::each_at(&class.at("allowedTopologies"), "matchLabelExpressions") {
        Field::all_distinct(rules::each_at(&term, "key"));
        let mut meaning = BTreeMap::new();
        for (key, values) in term.each().map(|requirement| (requirement.at("key"), requirement.at("values"))) {
            key.check(names::qualified_name);
            rules::advise_node_label(&key, key.text());
            values.need();
            Field::all_distinct(values.each());
            meaning.insert(key.text(), values.value.texts().collect::<BTreeSet<_>>());
        }
        // An empty term adds nothing either.
        if meaning.is_empty() || !seen.insert(meaning) {
            term.duplicate();
        }
    }
}
