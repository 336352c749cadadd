use coracle_api::json::Json;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::rules::cells;
use crate::{Field, Hooks};

pub const HOOKS: Hooks = Hooks {
    validate,
    columns: &[
        columns::NAME,
        Column::text("Controller", |revision, _| controller(revision)),
        Column::text("Revision", |revision, _| revision["revision"].clone()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

fn validate(revision: &Field) {
    revision.at("revision").not_negative();
    let data = revision.at("data");
    data.immutable();
    if revision.old.is_none() && !data.is_object() {
        data.required("must be a JSON object");
    }
}

fn controller(revision: &Value) -> Value {
    let owner = revision["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"].flag());
    owner.map_or("<none>".into(), |owner| {
        let (group, _) = owner["apiVersion"].text().split_once('/').unwrap_or_default();
        format!("{}/{}", cells::in_group(owner["kind"].text(), group).to_lowercase(), owner["name"].text()).into()
    })
}
