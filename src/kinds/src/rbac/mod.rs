use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::rules::{self, cells};
use crate::{Field, Group, Hooks, metadata};

const NAME: &str = "rbac.authorization.k8s.io";

pub const GROUP: Group = Group {
    name: NAME,
    kinds: &[
        ("v1/clusterrolebindings", &Hooks { validate: |binding| validate_binding(binding, false), ..BINDING }),
        ("v1/clusterroles", &Hooks { validate: validate_cluster_role, ..COMMON }),
        ("v1/rolebindings", &Hooks { validate: |binding| validate_binding(binding, true), ..BINDING }),
        ("v1/roles", &Hooks { validate: |role| validate_rules(role, true), ..COMMON }),
    ],
    defaults: &[
        ("rbac.v1.RoleRef", |role| rules::fill_zero(role, "apiGroup", NAME)),
        ("rbac.v1.Subject", |subject| {
            subject.or_set("apiGroup", matches!(subject["kind"].text(), "User" | "Group").then_some(NAME));
        }),
    ],
};

const COMMON: Hooks = Hooks { name: names::path_segment, create_on_update: true, ..Hooks::PLAIN };

const BINDING: Hooks = Hooks {
    columns: &[
        columns::NAME,
        Column::text("Role", |binding, _| cells::pair(&binding["roleRef"], ["kind", "name"], "")),
        columns::AGE,
        Column::text("Users", |binding, _| subjects(binding, "User")).wide(),
        Column::text("Groups", |binding, _| subjects(binding, "Group")).wide(),
        Column::text("ServiceAccounts", |binding, _| subjects(binding, "ServiceAccount")).wide(),
    ],
    ..COMMON
};

fn subjects(binding: &Value, kind: &str) -> Value {
    let shown = |subject: &Value| match kind {
        "ServiceAccount" => format!("{}/{}", subject["namespace"].text(), subject["name"].text()),
        _ => subject["name"].text().to_owned(),
    };
    binding["subjects"].items().iter().filter(|it| it["kind"] == kind).map(shown).collect::<Vec<_>>().join(", ").into()
}

fn validate_rules(role: &Field, namespaced: bool) {
    for rule in role.at("rules").each() {
        rule.at("verbs").need();
        let names_resources = ["apiGroups", "resources", "resourceNames"].iter().any(|name| !rule.at(name).is_empty());
        match rule.given("nonResourceURLs") {
            Some(urls) if namespaced => urls.invalid("namespaced rules cannot apply to non-resource URLs"),
            Some(urls) if names_resources => {
                urls.invalid("a rule cannot apply to both resources and non-resource URLs")
            }
            Some(_) => {}
            None => {
                rule.at("apiGroups").need();
                rule.at("resources").need();
            }
        }
    }
}

fn validate_cluster_role(role: &Field) {
    validate_rules(role, false);
    let Some(selectors) = role.given("aggregationRule").map(|rule| rule.at("clusterRoleSelectors")) else { return };
    selectors.need();
    for selector in selectors.each().filter(|selector| !rules::is_valid_selector(selector)) {
        metadata::label_selector(&selector);
        selector.invalid("invalid label selector");
    }
}

fn validate_binding(binding: &Field, namespaced: bool) {
    let role = binding.at("roleRef");
    role.at("apiGroup").one_of(&[NAME]);
    role.at("kind").one_of(if namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] });
    role.at("name").check_needed(names::path_segment);
    if role.changed() {
        role.invalid("cannot change roleRef");
    }
    for subject in binding.at("subjects").each() {
        subject.at("name").need();
        match subject["kind"].text() {
            "User" | "Group" => subject.at("apiGroup").one_of(&[NAME]),
            "ServiceAccount" => {
                subject.at("apiGroup").one_of(&[""]);
                subject.at("name").check_optional(names::dns_subdomain);
                if !namespaced {
                    subject.at("namespace").need();
                }
            }
            _ => subject.at("kind").unsupported(&["ServiceAccount", "User", "Group"]),
        }
    }
}
