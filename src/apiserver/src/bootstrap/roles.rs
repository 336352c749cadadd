//! The default roles and bindings. What is missing from one is put back; what was added stays.

use coracle_api::json::Json;
use serde_json::{Value, json};

use super::Required;
use crate::access::{Rule, default_roles};

pub fn required() -> impl Iterator<Item = Required> {
    default_roles::objects().into_iter().map(|object| {
        let plural = format!("{}s", object["kind"].text().to_lowercase());
        Required { repair, ..Required::new("rbac.authorization.k8s.io/v1", &plural, object) }
    })
}

fn repair(stored: &mut Value, required: &Value) {
    // A binding of that name to another role is someone else's, and must not gain our subjects.
    if stored["metadata"]["annotations"][default_roles::AUTOUPDATE] == "false"
        || stored["roleRef"] != required["roleRef"]
    {
        return;
    }
    for (label, value) in required["metadata"]["labels"].entries() {
        stored["metadata"]["labels"].or_set(label, value.clone());
    }
    let (held, wanted) = (Rule::all_of(stored), Rule::all_of(required));
    for rule in wanted.iter().filter(|rule| !held.contains(rule) && rule.beyond(&held).next().is_some()) {
        stored.push("rules", json!(rule));
    }
    add_missing(stored, required, "subjects");
    if let Some(aggregation) = required.get("aggregationRule") {
        add_missing(&mut stored["aggregationRule"], aggregation, "clusterRoleSelectors");
    }
}

fn add_missing(stored: &mut Value, required: &Value, list: &str) {
    for item in required[list].items() {
        if !stored[list].items().contains(item) {
            stored.push(list, item.clone());
        }
    }
}
