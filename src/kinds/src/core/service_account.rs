use coracle_api::json::Json;
use serde_json::{Value, json};

use crate::columns::{self, Column};
use crate::{Field, Hooks};

pub const HOOKS: Hooks = Hooks {
    prepare,
    validate,
    returns_deleted: true,
    columns: &[columns::NAME, Column::text("Secrets", |it, _| it["secrets"].items().len().into()), columns::AGE],
    ..Hooks::PLAIN
};

/// An account's secrets are in its own namespace, so only their names are kept.
fn prepare(new: &mut Value, _: Option<&Value>) {
    new.items_mut("secrets").iter_mut().for_each(|secret| *secret = json!({"name": secret["name"]}));
}

fn validate(account: &Field) {
    let enforcement = account.at("metadata.annotations").key("kubernetes.io/enforce-mountable-secrets");
    if !enforcement.is_null() && enforcement.before().is_null() {
        enforcement.warn("deprecated; prefer separate namespaces to isolate access to mounted secrets");
    }
}
