use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::{Field, Hooks, Part, metadata};

/// Removed by the namespace controller once the namespace is empty.
const FINALIZER: &str = "kubernetes";

pub const HOOKS: Hooks = Hooks {
    name: names::dns_label,
    prepare,
    validate: |namespace| namespace.at("spec.finalizers").each_unnumbered().for_each(finalizer),
    parts: &[
        Part { validate: validate_status, ..Part::STATUS },
        Part {
            name: "finalize",
            prepare: |new, old| new.put("status", old["status"].clone()),
            validate: |namespace| namespace.at("spec.finalizers").each().for_each(finalizer),
        },
    ],
    begin_deletion: |namespace| namespace["status"].put("phase", "Terminating".into()),
    is_held: |namespace| !namespace["spec"]["finalizers"].items().is_empty(),
    returns_deleted: true,
    columns: &[
        columns::NAME,
        Column::text("Status", |namespace, _| namespace["status"]["phase"].clone()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

pub fn defaults(namespace: &mut Value) {
    if let name @ Value::String(_) = namespace["metadata"]["name"].clone() {
        namespace["metadata"]["labels"].put("kubernetes.io/metadata.name", name);
    }
    namespace["status"].or_set("phase", "Active");
}

fn prepare(new: &mut Value, old: Option<&Value>) {
    match old {
        Some(old) => new.put("spec", old["spec"].clone()),
        None if new["spec"]["finalizers"].texts().any(|name| name == FINALIZER) => {}
        None => new["spec"].push("finalizers", FINALIZER),
    }
    // A generated name is known only now.
    defaults(new);
}

fn finalizer(name: Field) {
    name.check(|name| names::qualified_name(name).or_else(|| metadata::owned_finalizer(name)));
}

fn validate_status(namespace: &Field) {
    let (expected, state) =
        if namespace["metadata"]["deletionTimestamp"].is_null() { ("Active", "empty") } else { ("Terminating", "set") };
    if namespace["status"]["phase"] != expected {
        let phase = namespace.at_as("status.phase", "status.Phase");
        phase.invalid(format!("may only be '{expected}' if `deletionTimestamp` is {state}"));
    }
}
